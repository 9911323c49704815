//! The routing key `<domain>.<pool>.<priority>` of the exchange `tds.tasks`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{InvalidName, Name};

/// Orders one domain's own tasks. It takes nothing from another domain.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    prost::Enumeration,
)]
#[serde(rename_all = "lowercase")]
#[repr(i32)]
pub enum Priority {
    /// What a task has unless it says otherwise.
    Default = 0,
    /// Ahead of the domain's other tasks.
    High = 1,
    /// Behind them, but never starved.
    Low = 2,
}

impl Priority {
    /// From the most urgent down.
    pub const ALL: [Self; 3] = [Self::High, Self::Default, Self::Low];

    /// The position in [`Self::ALL`].
    pub fn rank(self) -> usize {
        match self {
            Self::High => 0,
            Self::Default => 1,
            Self::Low => 2,
        }
    }

    /// The last word of a routing key.
    pub fn as_str(self) -> &'static str {
        ["high", "default", "low"][self.rank()]
    }
}

impl FromStr for Priority {
    type Err = InvalidRoute;

    fn from_str(word: &str) -> Result<Self, InvalidRoute> {
        let found = Self::ALL.into_iter().find(|priority| priority.as_str() == word);
        found.ok_or_else(|| InvalidRoute::Priority(word.to_owned()))
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Submit(Priority),
    Cancel,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub domain: Name,
    pub pool: Name,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRoute {
    #[error("the routing key {0:?} is not <domain>.<pool>.<priority>")]
    Shape(String),
    #[error("the domain {0}")]
    Domain(InvalidName),
    #[error("the pool {0}")]
    Pool(InvalidName),
    #[error("the pool name _unrouted is reserved")]
    ReservedPool,
    #[error("{0:?} is not a priority: use high, default or low")]
    Priority(String),
}

impl FromStr for Route {
    type Err = InvalidRoute;

    fn from_str(key: &str) -> Result<Self, InvalidRoute> {
        let mut words = key.split('.');
        let (Some(domain), Some(pool), Some(action), None) =
            (words.next(), words.next(), words.next(), words.next())
        else {
            return Err(InvalidRoute::Shape(key.to_owned()));
        };
        let domain = Name::new(domain).map_err(InvalidRoute::Domain)?;
        let pool = Name::new(pool).map_err(InvalidRoute::Pool)?;
        if pool.is_unrouted_pool() {
            return Err(InvalidRoute::ReservedPool);
        }
        let action = match action {
            "cancel" => Action::Cancel,
            priority => Action::Submit(priority.parse()?),
        };
        Ok(Self { domain, pool, action })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.action {
            Action::Submit(priority) => priority.as_str(),
            Action::Cancel => "cancel",
        };
        write!(f, "{}.{}.{action}", self.domain, self.pool)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_back_as_written() {
        for key in ["acme.render.high", "a.b.default", "eu:1.x@y.low", "acme.render.cancel"] {
            assert_eq!(key.parse::<Route>().unwrap().to_string(), key);
        }
    }

    #[test]
    fn a_bad_key_says_which_part_is_wrong() {
        for (key, reason) in [
            ("acme.render", "<domain>.<pool>.<priority>"),
            ("a.b.c.default", "<domain>.<pool>.<priority>"),
            (".render.high", "the domain \"\""),
            ("acme.a b.high", "the pool \"a b\""),
            ("acme._unrouted.high", "reserved"),
            ("acme.render.urgent", "\"urgent\" is not a priority"),
        ] {
            let error = key.parse::<Route>().unwrap_err().to_string();
            assert!(error.contains(reason), "{key}: {error}");
        }
    }
}
