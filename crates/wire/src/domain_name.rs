//! The names of domains, and how a routing key spells them.

use std::{borrow::Cow, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{MAX_KEY, name, truncate};

const MAX_LEN: usize = 128;

/// The bytes that a routing key writes as `%XX`, besides all that are not ASCII.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b':').remove(b'@').remove(b'-');

/// A tenant's id: any text of 1 to 128 bytes without control characters.
///
/// It can hold dots, slashes and quotes, so it must be escaped wherever it becomes part of a key, a
/// path or a command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct DomainName(Arc<str>);

/// A client is named like a domain, so that each tenant can have a client of its own name.
pub type ClientName = DomainName;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidDomain {
    #[error("{0:?} is not a valid name: use 1 to 128 bytes of text without control characters")]
    Text(String),
    #[error("{0:?} is not UTF-8 once each %XX is read as a byte")]
    NotUtf8(String),
    #[error("{written:?} must be written {right} in a routing key")]
    Spelling { written: String, right: String },
}

impl DomainName {
    pub fn new(text: &str) -> Result<Self, InvalidDomain> {
        if (1..=MAX_LEN).contains(&text.len()) && !text.contains(char::is_control) {
            Ok(Self(text.into()))
        } else {
            Err(InvalidDomain::Text(truncate(text, 2 * MAX_LEN).to_owned()))
        }
    }

    /// Reads what [`Self::key_word`] writes. Permissions and bindings match that one spelling, so
    /// any other is an error.
    pub fn from_key_word(word: &str) -> Result<Self, InvalidDomain> {
        let text = percent_decode_str(word).decode_utf8();
        let domain = Self::new(&text.map_err(|_| InvalidDomain::NotUtf8(word.to_owned()))?)?;
        let right = domain.key_word();
        if right != word {
            return Err(InvalidDomain::Spelling { written: word.to_owned(), right: right.into() });
        }
        Ok(domain)
    }

    /// The name as one word of a routing key or a queue's name. It can take up to 384 bytes, which
    /// is more than either has room for.
    pub fn key_word(&self) -> Cow<'_, str> {
        key_word(&self.0)
    }

    /// Whether it is so short that no pool or priority can make its routing key too long.
    pub fn fits_every_key(&self) -> bool {
        3 * self.len() + ".".len() + name::MAX_LEN + ".default".len() <= MAX_KEY
    }

    /// The option `--domain`, for a command that a person will paste into a shell.
    pub fn as_option(&self) -> String {
        let quoted = shlex::try_quote(self).expect("a domain has no NUL");
        format!("--domain{}{quoted}", if self.starts_with('-') { '=' } else { ' ' })
    }
}

pub(crate) fn key_word(domain: &str) -> Cow<'_, str> {
    utf8_percent_encode(domain, ESCAPED).into()
}

name::as_text!(DomainName, InvalidDomain);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_is_any_short_text_without_control_characters() {
        for good in ["a", " ", "../x", "ana@shop.example", "*", "東京", &"é".repeat(64)] {
            assert_eq!(DomainName::new(good).unwrap().as_str(), good);
        }
        for bad in ["", "a\nb", "a\0", "\u{7f}", "\u{9b}31m", &"é".repeat(65)] {
            assert!(DomainName::new(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_key_escapes_every_byte_that_a_name_cannot_have() {
        for (text, word) in [
            ("eu:Acme@2-b_c", "eu:Acme@2-b_c"),
            ("shop.example", "shop%2Eexample"),
            ("*# /~", "%2A%23%20%2F%7E"),
            ("50%2E", "50%252E"),
            ("é", "%C3%A9"),
        ] {
            let domain = DomainName::new(text).unwrap();
            assert_eq!(domain.key_word(), word);
            assert_eq!(DomainName::from_key_word(word), Ok(domain));
        }
    }

    #[test]
    fn a_shell_reads_the_option_as_the_name() {
        let words = |text| shlex::split(&DomainName::new(text).unwrap().as_option()).unwrap();
        for text in ["acme", "a b", "o'neil", "x; rm -r ~ #", "\"$(id)\""] {
            assert_eq!(words(text), ["--domain", text]);
        }
        assert_eq!(words("--yes"), ["--domain=--yes"]);
        assert_eq!(DomainName::new("$(id)").unwrap().as_option(), "--domain '$(id)'");
    }

    #[test]
    fn any_other_spelling_is_refused_with_the_right_one() {
        for (written, right) in
            [("a%2eb", "a%2Eb"), ("%61cme", "acme"), ("é", "%C3%A9"), ("5%", "5%25"), ("*", "%2A")]
        {
            let (found, right) = (DomainName::from_key_word(written), right.to_owned());
            assert_eq!(found, Err(InvalidDomain::Spelling { written: written.into(), right }));
        }
        assert!(matches!(DomainName::from_key_word("%FF"), Err(InvalidDomain::NotUtf8(_))));
        assert!(matches!(DomainName::from_key_word("a%0A"), Err(InvalidDomain::Text(_))));
    }
}
