//! One message of the stream: a line of JSON that says what it is, then a line for each record.

use serde::{Deserialize, Serialize};
use tds_wire::control::to_json;

use super::record::Record;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Head {
    version: u32,
    /// The offset from which its writer knew that all that is stored can be read.
    pub(super) base: Option<i64>,
    pub(super) kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// A stream has no end to find, so a reader writes one.
    Marker(u64),
    /// It counts only if it is the first in the stream that follows that revision.
    Change {
        id: u64,
        follows: u64,
        user: String,
    },
    Page(Page),
}

/// A part of a snapshot. Other entries may come between the parts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Page {
    pub(super) snapshot: u64,
    pub(super) revision: u64,
    /// Every change that the snapshot lacks is at this offset or after it.
    pub(super) from: i64,
    pub(super) number: u32,
    pub(super) is_last: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnreadableEntry {
    #[error(
        "a later tds has written the stored settings, in format {0}, and this one reads format \
         {VERSION}: upgrade it"
    )]
    Later(u32),
    #[error("an entry of the stored settings is damaged: {0}")]
    Damaged(String),
}

impl From<serde_json::Error> for UnreadableEntry {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub(super) head: Head,
    /// The records are parsed only if they are needed.
    lines: Vec<u8>,
}

impl Entry {
    pub(super) fn new(kind: Kind, base: Option<i64>) -> Self {
        Self { head: Head { version: VERSION, base, kind }, lines: Vec::new() }
    }

    pub fn parse(body: &[u8]) -> Result<Self, UnreadableEntry> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let end = body.iter().position(|&byte| byte == b'\n').unwrap_or(body.len());
        let (head, lines) = body.split_at(end);
        match serde_json::from_slice::<Versioned>(head)?.version {
            VERSION => Ok(Self { head: serde_json::from_slice(head)?, lines: lines.to_vec() }),
            later => Err(UnreadableEntry::Later(later)),
        }
    }

    pub fn to_body(&self) -> Vec<u8> {
        [&to_json(&self.head), &self.lines[..]].concat()
    }

    pub(super) fn push(&mut self, record: &Record) {
        self.lines.push(b'\n');
        self.lines.extend(to_json(record));
    }

    pub(super) fn size(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn records(&self) -> Result<Vec<Record>, UnreadableEntry> {
        let records = serde_json::Deserializer::from_slice(&self.lines).into_iter();
        Ok(records.collect::<Result<_, _>>()?)
    }
}
