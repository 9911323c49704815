//! The routing key `<domain>.<pool>.<priority>` of the exchange `tds.tasks`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{DomainName, InvalidDomain, InvalidName, MAX_KEY, Name, domain_name::key_word};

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
    /// Every priority, from the most urgent down.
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
    /// These two carry a [question](crate::lookup). Only the second may change anything.
    Find,
    Start,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub domain: DomainName,
    pub pool: Name,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRoute {
    #[error("the routing key {0:?} is not <domain>.<pool>.<priority>")]
    Shape(String),
    #[error(
        "the routing key {key:?} has more words than <domain>.<pool>.<priority>: write each dot \
         in a domain as %2E, as in {right}"
    )]
    TooManyWords { key: String, right: String },
    #[error(
        "the routing key for the domain {domain:?} would take {bytes} bytes, and AMQP allows \
         {MAX_KEY}: each byte outside A-Z a-z 0-9 _ : @ - takes three"
    )]
    TooLong { domain: String, bytes: usize },
    #[error("the domain {0}")]
    Domain(InvalidDomain),
    #[error("the pool {0}")]
    Pool(InvalidName),
    #[error("the pool name _unrouted is reserved")]
    ReservedPool,
    #[error("{0:?} is not a priority: use high, default or low")]
    Priority(String),
}

impl Route {
    /// The routing key, if AMQP can carry it.
    pub fn to_key(&self) -> Result<String, InvalidRoute> {
        let key = self.to_string();
        match key.len() {
            ..=MAX_KEY => Ok(key),
            bytes => Err(InvalidRoute::TooLong { domain: self.domain.to_string(), bytes }),
        }
    }

    /// The domain that a key belongs to, even if its pool or priority is wrong. With too many or
    /// too few words it has none, because its first word may be only a part of the sender's name.
    pub fn domain_of(key: &str) -> Option<DomainName> {
        let [domain, _, _] = words(key)?;
        DomainName::from_key_word(domain).ok()
    }
}

fn words(key: &str) -> Option<[&str; 3]> {
    let mut words = key.split('.');
    let three = [words.next()?, words.next()?, words.next()?];
    words.next().is_none().then_some(three)
}

pub(crate) fn key(domain: &str, pool: &str, action: Action) -> String {
    let action = match action {
        Action::Submit(priority) => priority.as_str(),
        Action::Cancel => "cancel",
        Action::Find => "find",
        Action::Start => "start",
    };
    format!("{}.{pool}.{action}", key_word(domain))
}

/// Takes the extra words of a key for parts of its domain.
fn explain_shape(key: &str) -> InvalidRoute {
    let [action, pool, domain] = key.rsplitn(3, '.').collect::<Vec<_>>()[..] else {
        return InvalidRoute::Shape(key.to_owned());
    };
    let domain = percent_encoding::percent_decode_str(domain).decode_utf8_lossy();
    let right = format!("{}.{pool}.{action}", key_word(&domain));
    InvalidRoute::TooManyWords { key: key.to_owned(), right: right.escape_debug().to_string() }
}

impl FromStr for Route {
    type Err = InvalidRoute;

    fn from_str(key: &str) -> Result<Self, InvalidRoute> {
        let [domain, pool, action] = words(key).ok_or_else(|| explain_shape(key))?;
        let domain = DomainName::from_key_word(domain).map_err(InvalidRoute::Domain)?;
        let pool = Name::new(pool).map_err(InvalidRoute::Pool)?;
        if pool.is_unrouted_pool() {
            return Err(InvalidRoute::ReservedPool);
        }
        let action = match action {
            "cancel" => Action::Cancel,
            "find" => Action::Find,
            "start" => Action::Start,
            priority => Action::Submit(priority.parse()?),
        };
        Ok(Self { domain, pool, action })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&key(&self.domain, &self.pool, self.action))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_back_as_written() {
        for key in ["acme.render.high", "a%2Eb.c.default", "eu:1.x@y.low", "acme.render.cancel"] {
            assert_eq!(key.parse::<Route>().unwrap().to_string(), key);
        }
    }

    #[test]
    fn only_a_key_of_three_words_belongs_to_a_domain() {
        assert_eq!(Route::domain_of("a%2Eb.render.urgent").as_deref(), Some("a.b"));
        for key in ["shop.example.render.default", "shop.example", "%61.render.low"] {
            assert_eq!(Route::domain_of(key), None, "{key}");
        }
    }

    #[test]
    fn a_key_has_at_most_255_bytes() {
        let key = |pool: &str| format!("{}.{pool}.low", "%2F".repeat(83));
        assert_eq!(key("p").parse::<Route>().unwrap().to_key().unwrap().len(), 255);
        let error = key("pp").parse::<Route>().unwrap().to_key().unwrap_err();
        assert!(matches!(error, InvalidRoute::TooLong { bytes: 256, .. }));
    }

    #[test]
    fn a_bad_key_says_which_part_is_wrong() {
        for (key, reason) in [
            ("acme.render", "<domain>.<pool>.<priority>"),
            ("a.b.c.default", "<domain>.<pool>.<priority>"),
            ("ana@shop.example/é.render.low", "as in ana@shop%2Eexample%2F%C3%A9.render.low"),
            ("shop%2eexample.render.low", "must be written shop%2Eexample"),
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
