//! What the journal has of the texts of unique tasks.

use std::{collections::BTreeMap, num::NonZeroU64};

use bytes::Bytes;
use prost::Message;
use tds_scheduler::Micros;
use tds_wire::record::{Task, Uid};

/// The task that has a text. There can be a million, so it is small.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Claimant {
    pub(crate) uid: Uid,
    pub(crate) given_id: Box<str>,
    /// Its arrival stamp. Once it has completed, it is the negative of when the text comes free.
    time: i64,
    pub(crate) deadline: Option<NonZeroU64>,
}

impl Claimant {
    pub(crate) fn of(task: &Task) -> Self {
        Self {
            uid: task.uid,
            given_id: task.given_id.as_str().into(),
            time: task.arrived_us.cast_signed(),
            deadline: task.deadline_us.and_then(NonZeroU64::new),
        }
    }

    pub(crate) fn id(&self) -> String {
        self.uid.id(&self.given_id)
    }

    /// `None` once it has completed.
    pub(crate) fn arrived(&self) -> Option<Micros> {
        self.time.try_into().ok()
    }

    pub(crate) fn kept_until(&self) -> Option<Micros> {
        (self.time < 0).then_some(self.time.unsigned_abs())
    }

    pub(crate) fn keep_until(&mut self, moment: Micros) {
        self.time = -moment.cast_signed();
    }
}

/// The debounced tasks of one text that wait for it to settle.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settling {
    /// The others are duplicates of this one, which may have left them by now.
    pub(crate) newest: Option<Claimant>,
    /// When the first came that the newest stands for. It is 0 once the newest has left.
    pub(crate) since: Micros,
    pub(crate) tasks: u64,
}

/// All that is known of one domain's texts, by their hashes.
#[derive(Debug, Default)]
pub(crate) struct DomainClaims {
    pub(crate) holders: BTreeMap<u64, Claimant>,
    pub(crate) settling: BTreeMap<u64, Settling>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ClaimsRecord {
    #[prost(string, tag = "1")]
    pub(crate) domain: String,
    /// [`ClaimRecord`]s, each after its length. They stay encoded while a successor reads the journal.
    #[prost(bytes = "bytes", tag = "2")]
    claims: Bytes,
    /// Some of the domain's tasks are lost, so no unfinished one has a claim any more.
    #[prost(bool, tag = "3")]
    voids_unfinished: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ClaimRecord {
    #[prost(fixed64, tag = "1")]
    text: u64,
    #[prost(message, optional, tag = "2")]
    holder: Option<ClaimantRecord>,
    #[prost(message, optional, tag = "3")]
    newest: Option<ClaimantRecord>,
    #[prost(uint64, tag = "4")]
    settling_since: u64,
    #[prost(uint64, tag = "5")]
    settling_tasks: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ClaimantRecord {
    #[prost(message, required, tag = "1")]
    uid: Uid,
    #[prost(string, tag = "2")]
    given_id: String,
    #[prost(sint64, tag = "3")]
    time: i64,
    #[prost(uint64, tag = "4")]
    deadline: u64,
}

impl ClaimsRecord {
    pub(crate) fn new<'a>(
        domain: &str,
        entries: impl Iterator<Item = (u64, Option<&'a Claimant>, Option<&'a Settling>)>,
    ) -> Self {
        let record_of = |it: &Claimant| ClaimantRecord {
            uid: it.uid,
            given_id: it.given_id.to_string(),
            time: it.time,
            deadline: it.deadline.map_or(0, NonZeroU64::get),
        };
        let mut claims = Vec::new();
        for (text, holder, settling) in entries {
            let record = ClaimRecord {
                text,
                holder: holder.map(record_of),
                newest: settling.and_then(|it| it.newest.as_ref()).map(record_of),
                settling_since: settling.map_or(0, |it| it.since),
                settling_tasks: settling.map_or(0, |it| it.tasks),
            };
            record.encode_length_delimited(&mut claims).expect("a vector grows");
        }
        Self { domain: domain.to_owned(), claims: claims.into(), voids_unfinished: false }
    }

    pub(crate) fn voiding(domain: &str) -> Self {
        Self { domain: domain.to_owned(), voids_unfinished: true, ..Self::default() }
    }

    /// A claim that cannot be read is left out, so that its next task runs.
    pub(crate) fn apply_to(mut self, known: &mut DomainClaims) {
        if self.voids_unfinished {
            known.holders.retain(|_, holder| holder.kept_until().is_some());
            known.settling.clear();
        }
        let claimant = |it: ClaimantRecord| Claimant {
            uid: it.uid,
            given_id: it.given_id.into(),
            time: it.time,
            deadline: NonZeroU64::new(it.deadline),
        };
        while let Ok(record) = ClaimRecord::decode_length_delimited(&mut self.claims) {
            match record.holder {
                Some(holder) => known.holders.insert(record.text, claimant(holder)),
                None => known.holders.remove(&record.text),
            };
            let (newest, since) = (record.newest.map(claimant), record.settling_since);
            match record.settling_tasks {
                0 => known.settling.remove(&record.text),
                tasks => known.settling.insert(record.text, Settling { newest, since, tasks }),
            };
        }
    }
}
