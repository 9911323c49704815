//! The names of pools and groups.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) const MAX_LEN: usize = 64;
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
}

/// Lets a checked name be parsed from text, and be used as text.
macro_rules! as_text {
    ($name:ident, $error:ty) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $error;

            fn from_str(text: &str) -> Result<Self, $error> {
                Self::new(text)
            }
        }

        impl TryFrom<String> for $name {
            type Error = $error;

            fn try_from(text: String) -> Result<Self, $error> {
                Self::new(&text)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use as_text;

as_text!(Name, InvalidName);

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
