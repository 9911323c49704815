//! The names of domains, pools, groups and clients.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

const MAX_LEN: usize = 64;
const UNROUTED: &str = "_unrouted";

/// Matches `[A-Za-z0-9_:@-]{1,64}`. With no dot or wildcard in it, a name is safe in any routing
/// key or queue name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a valid name: use 1 to 64 of the characters A-Z a-z 0-9 _ : @ -")]
pub struct InvalidName(String);

impl Name {
    pub fn new(text: &str) -> Result<Self, InvalidName> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_:@-".contains(&byte);
        if (1..=MAX_LEN).contains(&text.len()) && text.bytes().all(allowed) {
            Ok(Self(text.into()))
        } else {
            Err(InvalidName(text.chars().take(2 * MAX_LEN).collect()))
        }
    }

    /// The group of workers that name no other.
    pub fn shared_group() -> Self {
        Self("shared".into())
    }

    /// Stands for the pool of a dead letter that names no usable one. No real pool has this name.
    pub fn unrouted_pool() -> Self {
        Self(UNROUTED.into())
    }

    pub fn is_unrouted_pool(&self) -> bool {
        self.as_str() == UNROUTED
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        Self::new(text)
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        Self::new(&text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_carry_routing_syntax() {
        for bad in ["", "a.b", "*", "#", "a b", "../x", "é", &"a".repeat(65)] {
            assert!(Name::new(bad).is_err(), "{bad:?}");
        }
        for good in ["acme", "eu:Acme@2-b_c", &"a".repeat(64)] {
            assert_eq!(Name::new(good).unwrap().as_str(), good);
        }
    }
}
