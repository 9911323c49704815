//! The records in one message of the stream.

use bytes::Bytes;
use prost::Message as _;
use tds_wire::pack::{self, Pack};

use super::Record;

/// Its keys stand apart from its records, so that a search decodes only those that it may want.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Chunk {
    /// Eight bytes for each record.
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) keys: Bytes,
    /// Each has its length before it.
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) records: Bytes,
    /// No record in it has a higher stamp.
    #[prost(uint64, tag = "3")]
    pub(super) last_stamp: u64,
}

impl Chunk {
    pub fn to_body(&self) -> Bytes {
        Pack::single(self)
    }

    /// `None` if it is damaged, or of a later version.
    pub fn from_body(body: &Bytes) -> Option<Self> {
        pack::unpack_shared(body).ok()?.pop()
    }

    pub fn size(&self) -> usize {
        self.keys.len() + self.records.len()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = u64> {
        keys(&self.keys)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        encoded(&self.records).filter_map(|record| Record::decode(record).ok())
    }
}

fn keys(keys: &[u8]) -> impl Iterator<Item = u64> {
    keys.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes))
}

/// It stops at damage.
fn encoded(mut records: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = prost::decode_length_delimiter(&mut records).ok()?;
        records.split_off(..length)
    })
}

/// The records that have this key, of a chunk that is given by its parts.
pub(super) fn with_key(key: u64, all_keys: &[u8], records: &[u8]) -> Vec<Record> {
    if !keys(all_keys).any(|it| it == key) {
        return Vec::new();
    }
    let found = keys(all_keys).zip(encoded(records)).filter(|(it, _)| *it == key);
    found.filter_map(|(_, record)| Record::decode(record).ok()).collect()
}
