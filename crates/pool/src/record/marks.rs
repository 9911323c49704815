//! What the journal has for knowing the second copy of a task.

use tds_wire::record::Mark;

/// The marks and fingerprints of what a domain's owner has read.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TakenRecord {
    #[prost(string, tag = "1")]
    pub(crate) domain: String,
    #[prost(fixed64, repeated, tag = "2")]
    pub(crate) ids: Vec<u64>,
    /// It replaces the earlier ones. Otherwise it adds to them.
    #[prost(bool, tag = "3")]
    pub(crate) is_whole: bool,
}

/// The fingerprints of plain tasks whose deliveries the broker may not have had acknowledged.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct UnackedRecord {
    /// Each with a stamp.
    #[prost(fixed64, repeated, tag = "1")]
    pub(crate) ids: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    pub(crate) stamps: Vec<u64>,
    /// Those with a stamp up to this one have surely been acknowledged.
    #[prost(uint64, tag = "3")]
    pub(crate) acknowledged: u64,
}

/// The latest owners that crashed.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Crashes {
    /// For each, the last stamp of a batch that reached the journal.
    #[prost(message, repeated, tag = "1")]
    pub(crate) last_journaled: Vec<Mark>,
}

impl Crashes {
    const MOST: usize = 256;

    pub(crate) fn add(&mut self, last_journaled: Mark) {
        if self.last_journaled.iter().all(|it| it.owner != last_journaled.owner) {
            self.last_journaled.push(last_journaled);
            self.last_journaled.drain(..self.last_journaled.len().saturating_sub(Self::MOST));
        }
    }

    /// Whether this was written by a batch that never reached the journal. Its tasks are then still
    /// where they were before.
    pub(crate) fn have_undone(&self, mark: Mark) -> bool {
        self.last_journaled.iter().any(|last| last.owner == mark.owner && last.stamp < mark.stamp)
    }
}
