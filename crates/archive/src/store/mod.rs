//! Where records go. The scheme of a URI picks the store.

mod bucket;
mod connect;
#[cfg(feature = "kafka")]
mod kafka;

use std::{collections::BTreeMap, sync::Arc};

use tds_config::{Archive, ArchiveKind, ArchiveState, Options};
use tds_wire::DomainName;

pub(crate) use self::bucket::Bucket;
use crate::{
    Error, Result,
    record::{Lines, RecordLine},
};

/// No chunk or object holds more JSON than this, unless a single record is larger.
pub(crate) const MAX_CHUNK_BYTES: usize = 8 << 20;

pub(crate) enum Store {
    Bucket(Bucket),
    /// tds can write to it, but cannot read it.
    #[cfg(feature = "kafka")]
    Topic(kafka::Topic),
}

impl Store {
    pub(crate) fn bucket(&self) -> Option<&Bucket> {
        match self {
            Self::Bucket(bucket) => Some(bucket),
            #[cfg(feature = "kafka")]
            Self::Topic(_) => None,
        }
    }
}

/// Checks the URI and the options, but not whether the store can be reached.
pub(crate) fn open(uri: &str, options: &Options) -> Result<Store> {
    match uri.strip_prefix("kafka://") {
        #[cfg(feature = "kafka")]
        Some(address) => kafka::Topic::open(uri, address, options).map(Store::Topic),
        #[cfg(not(feature = "kafka"))]
        Some(_) => Err(Error::setup(uri, "this tds was built without the feature `kafka`")),
        None => Bucket::open(uri, options).map(Store::Bucket),
    }
}

/// Fails for an option that its store does not have. It opens no store, so it needs no credentials.
pub fn check_options(archive: &Archive) -> Result<()> {
    for target in archive.targets().filter(|target| target.state != ArchiveState::Disabled) {
        if let Some(uri) = &target.uri
            && let Some((scheme, _)) = uri.split_once("://")
            && let Some(key) =
                target.options.0.keys().find(|key| connect::refuses_option(scheme, key))
        {
            return Err(Error::setup(uri, format!("it has no option {key:?}")));
        }
    }
    Ok(())
}

/// Records of one kind and one domain that closed within one hour.
#[derive(Debug)]
pub(crate) struct Chunk {
    pub(crate) kind: ArchiveKind,
    pub(crate) domain: DomainName,
    pub(crate) lines: Arc<Lines>,
}

/// Sorts records by domain and hour.
#[derive(Default)]
pub(crate) struct Chunks(BTreeMap<DomainName, BTreeMap<i64, Lines>>);

impl Chunks {
    /// `None` if `domain` is no name of a domain.
    pub(crate) fn push(&mut self, domain: &str, line: RecordLine) -> Option<()> {
        let hours = match self.0.get_mut(domain) {
            Some(hours) => hours,
            None => self.0.entry(DomainName::new(domain).ok()?).or_default(),
        };
        hours.entry(line.key.close_time.hour()).or_default().push(line);
        Some(())
    }

    /// The chunks of one domain are next to each other.
    pub(crate) fn finish(self, kind: ArchiveKind) -> Vec<Chunk> {
        let mut chunks = Vec::new();
        for (domain, hours) in self.0 {
            for lines in hours.into_values().flat_map(|lines| lines.split(MAX_CHUNK_BYTES)) {
                chunks.push(Chunk { kind, domain: domain.clone(), lines: lines.into() });
            }
        }
        chunks
    }
}

/// Takes the credentials out of the errors of a store's library, which may quote a request.
#[derive(Clone, Debug)]
struct Redactor {
    uri: String,
    options: Options,
}

impl Redactor {
    const SECRET_WORDS: [&str; 6] = ["key", "secret", "token", "password", "sas", "credential"];
    const MAX_CAUSE: usize = 600;

    fn new(uri: &str, options: &Options) -> Self {
        Self { uri: uri.to_owned(), options: options.clone() }
    }

    fn setup(&self, error: &dyn std::error::Error) -> Error {
        Error::setup(&self.uri, self.describe(error))
    }

    fn failure(&self, error: &dyn std::error::Error) -> Error {
        Error::Store { uri: self.uri.clone(), cause: self.describe(error) }
    }

    fn describe(&self, error: &dyn std::error::Error) -> String {
        let mut text = error.to_string();
        let root = std::iter::successors(error.source(), |error| error.source()).last();
        if let Some(root) = root.map(ToString::to_string).filter(|root| !text.contains(root)) {
            text = format!("{text}: {root}");
        }
        for (key, value) in self.options.iter().filter(|(_, value)| !value.is_empty()) {
            if Self::SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word)) {
                text = text.replace(value, "***");
            }
        }
        let words: Vec<String> = text.split_whitespace().map(without_user_and_query).collect();
        tds_wire::truncate(&words.join(" "), Self::MAX_CAUSE).to_owned()
    }
}

fn without_user_and_query(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let rest = rest.split('?').next().unwrap_or_default();
    format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_its_cause_and_loses_its_credentials() {
        let options = [("secret_access_key", "hunter2"), ("region", "eu-1")];
        let options = Options(options.map(|(key, value)| (key.into(), value.into())).into());
        let error = std::io::Error::other("PUT https://u:pw@host/b?sig=abc in eu-1:\n bad hunter2");
        assert_eq!(
            Redactor::new("s3://b", &options).failure(&error).to_string(),
            "the archive s3://b failed: PUT https://host/b in eu-1: bad ***"
        );
    }

    #[test]
    fn a_misspelt_option_is_refused_by_name() {
        let options = Options([("endpiont".into(), "http://127.0.0.1:9".into())].into());
        for uri in ["s3://b", "gs://b", "az://b", "file:///b"] {
            let error = open(uri, &options).err().unwrap().to_string();
            assert!(error.contains(uri) && error.contains("endpiont"), "{error}");
        }
    }
}
