//! Picking the record that answers a question.

use tds_scheduler::Micros;
use tds_wire::{DomainName, lookup::Which};

use super::{Block, Chunk, Filter, Record, chunk, record};

/// Finds the latest record of the task that arrived last, whatever the order in which it reads them.
#[derive(Clone, Debug)]
pub struct Search {
    pub(crate) number: u64,
    domain: DomainName,
    which: Which,
    key: u64,
    /// No record with a lower stamp can matter.
    since: Micros,
    best: Option<Record>,
}

impl Search {
    pub(crate) fn new(number: u64, domain: DomainName, which: Which, since: Micros) -> Self {
        Self {
            number,
            key: record::key_of_id(&domain, &which.id),
            domain,
            which,
            since,
            best: None,
        }
    }

    pub fn domain(&self) -> &DomainName {
        &self.domain
    }

    /// Whether this block or an earlier one can change what it has found.
    pub fn reaches(&self, block: &Block) -> bool {
        block.last_stamp >= self.since
    }

    /// Whether it has to read the block that has this filter.
    pub fn wants(&self, filter: &Filter) -> bool {
        filter.may_have(self.key)
    }

    pub fn read(&mut self, chunk: &Chunk) {
        self.read_parts(&chunk.keys, &chunk.records);
    }

    pub(super) fn read_parts(&mut self, keys: &[u8], records: &[u8]) {
        chunk::with_key(self.key, keys, records).into_iter().for_each(|record| self.offer(record));
    }

    /// Takes on what a copy of it has found.
    pub(crate) fn merge(&mut self, other: Self) {
        other.best.into_iter().for_each(|record| self.offer(record));
    }

    pub(crate) fn into_found(self) -> Option<Record> {
        self.best
    }

    fn offer(&mut self, record: Record) {
        let (task, rank) = (&record.task, |it: &Record| (it.task.arrived_us, it.stamp));
        if self.best.as_ref().is_none_or(|best| rank(best) <= rank(&record))
            && self.which.uid.map_or(!record.is_duplicate_of(&self.which.id), |it| it == task.uid)
            && task.domain == *self.domain
            && task.id() == self.which.id
        {
            // A task that arrived later has no record from before then.
            self.since = self.since.max(task.arrived_us.min(record.stamp));
            self.best = Some(record);
        }
    }
}
