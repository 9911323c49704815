//! Making records, and gathering them into chunks.

use prost::Message as _;
use tds_config::PoolSettings;
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{
    Action, DomainName, Route,
    lookup::{MAX_KEPT_INPUT, MAX_KEPT_OUTPUT},
    record::{Finished, OutputFormat, Status, Task},
};

use super::{
    Chunk, Record, Search, Whereabouts,
    record::{self, Over},
    shares::Shares,
};
use crate::clock::Clock;

/// A chunk is sent when it is this large or this old. A crash loses what has not been sent.
const CHUNK_BYTES: usize = 192 << 10;
const CHUNK_AGE: Micros = 50 * MILLISECOND;
/// With this much unconfirmed, heavy domains' inputs and outputs are left out. With twice as much,
/// all new records are.
const BEHIND: usize = 12 << 20;
/// A task in a shorter tier is back soon enough to be started then, and needs no copy.
const SHORTEST_COPIED_TIER: Micros = 4 * SECOND;
const MAX_COPY: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct IndexWriter {
    is_on: bool,
    is_passthrough: bool,
    keys: Vec<u8>,
    records: Vec<u8>,
    /// When the first of those was written.
    since: Micros,
    full: Vec<Chunk>,
    unconfirmed: usize,
    last_stamp: u64,
    /// Records up to the first stamp were an earlier owner's. Some up to the second may be lost.
    inherited: u64,
    lost: u64,
    shares: Shares,
}

impl IndexWriter {
    /// Earlier owners' stamps are no higher than `stamp`.
    pub(crate) fn new(stamp: u64) -> Self {
        Self {
            is_on: false,
            is_passthrough: false,
            keys: Vec::new(),
            records: Vec::new(),
            since: 0,
            full: Vec::new(),
            unconfirmed: 0,
            last_stamp: stamp,
            inherited: stamp,
            lost: 0,
            shares: Shares::default(),
        }
    }

    pub(crate) fn configure(&mut self, settings: &PoolSettings) {
        self.is_on = settings.remember.is_some();
        self.is_passthrough = settings.passthrough_queue.is_some();
    }

    pub(crate) fn note_in_lane(&mut self, task: &Task, place: i64, now: Micros) {
        if self.has_room(now) {
            self.write_new(self.describe(task), false, Some(Whereabouts::Lane(place)), now);
        }
    }

    /// It goes to the delay tier that takes `tier`.
    pub(crate) fn note_in_tier(&mut self, task: &Task, tier: Micros, now: Micros) {
        if !self.has_room(now) {
            return;
        }
        let is_copied = tier >= SHORTEST_COPIED_TIER
            && task.encoded_len() <= MAX_COPY
            && self.takes_payloads(&task.domain);
        let task = if is_copied { task.clone() } else { self.describe(task) };
        self.write_new(task, is_copied, Some(Whereabouts::Tier(now + tier)), now);
    }

    pub(crate) fn note_over(
        &mut self,
        finished: &Finished,
        format: &OutputFormat,
        clock: Clock,
        now: Micros,
    ) {
        if !is_a_task(finished) || !self.has_room(now) {
            return;
        }
        let Finished { task, status, error, output, duplicate_of, .. } = finished;
        let is_completed = status == Status::Completed.as_str();
        let status = if is_completed { String::new() } else { status.clone() };
        let (error, duplicate_of) = (error.clone(), duplicate_of.clone());
        let mut over = Over { status, error, duplicate_of, ..Over::default() };
        if task.keeps_output && output.len() <= MAX_KEPT_OUTPUT && self.takes_payloads(&task.domain)
        {
            over.output = Some(output.clone());
            over.content_type.clone_from(&format.content_type);
            over.output_properties = format.properties.clone();
        }
        let mut task = Task { due_us: 0, deadline_us: None, order: 0, ..self.describe(task) };
        clock.task_to_pool_time(&mut task);
        // Whether a framework's worker has run it, tds never hears.
        let is_known = !(is_completed && self.is_passthrough);
        self.write_new(task, false, is_known.then_some(Whereabouts::Over(over)), now);
    }

    /// Writes an expiring record again, if its domain has the room. It must still be true.
    pub(crate) fn renew(&mut self, mut record: Record, now: Micros) {
        let is_finished = matches!(record.whereabouts, Some(Whereabouts::Over(_)));
        if !is_finished && !self.shares.is_light(&record.task.domain) {
            record.drop_input();
        }
        let bytes = record.encoded_len() + size_of::<u64>();
        if self.shares.renew(&record.task.domain, bytes, is_finished) {
            let stamp = self.next_stamp(now);
            record.stamp = if is_finished { record.stamp } else { stamp };
            self.write(&record, now);
        }
    }

    /// Whether something that happened at or after this moment may have left no record, because the
    /// stream did not take it.
    pub(crate) fn has_lost_since(&self, moment: Micros) -> bool {
        self.lost >= moment
    }

    /// Whether an earlier owner had the pool at this moment. Its last records may be lost.
    pub(crate) fn is_inherited(&self, moment: Micros) -> bool {
        self.inherited >= moment
    }

    /// Has the search read what has not been taken yet.
    pub(crate) fn search_unsent(&self, search: &mut Search) {
        self.full.iter().for_each(|chunk| search.read(chunk));
        search.read_parts(&self.keys, &self.records);
    }

    /// When the records that are not yet in a chunk should be.
    pub(crate) fn chunk_due(&self) -> Option<Micros> {
        (!self.keys.is_empty()).then_some(self.since + CHUNK_AGE)
    }

    /// Makes a chunk of the records that are not yet in one.
    pub(crate) fn close_chunk(&mut self) {
        let (keys, records) = (std::mem::take(&mut self.keys), std::mem::take(&mut self.records));
        let chunk =
            Chunk { keys: keys.into(), records: records.into(), last_stamp: self.last_stamp };
        self.unconfirmed += chunk.size();
        self.full.push(chunk);
    }

    pub(crate) fn take_chunks(&mut self) -> Vec<Chunk> {
        std::mem::take(&mut self.full)
    }

    pub(crate) fn note_stored(&mut self, bytes: usize) {
        self.unconfirmed = self.unconfirmed.saturating_sub(bytes);
    }

    pub(crate) fn note_lost(&mut self, bytes: usize, now: Micros) {
        self.note_stored(bytes);
        self.lost = self.next_stamp(now);
    }

    fn has_room(&mut self, now: Micros) -> bool {
        let has_room = self.is_on && self.unconfirmed < 2 * BEHIND;
        if !has_room {
            self.note_lost(0, now);
        }
        has_room
    }

    fn takes_payloads(&self, domain: &str) -> bool {
        self.unconfirmed < BEHIND || self.shares.is_light(domain)
    }

    /// A task that keeps its output also keeps its type and a small input, to make sense of it.
    fn describe(&self, task: &Task) -> Task {
        let mut outline = record::outline(task);
        if task.keeps_output && self.takes_payloads(&task.domain) {
            outline.properties = task.properties.clone();
            if task.body.len() <= MAX_KEPT_INPUT {
                (outline.body, outline.keeps_output) = (task.body.clone(), true);
            }
        }
        outline
    }

    fn next_stamp(&mut self, now: Micros) -> u64 {
        self.last_stamp = now.max(self.last_stamp.saturating_add(1));
        self.last_stamp
    }

    fn write_new(
        &mut self,
        task: Task,
        is_whole: bool,
        whereabouts: Option<Whereabouts>,
        now: Micros,
    ) {
        // A search reads back only as far as the arrival of what it has found.
        let stamp = self.next_stamp(now.max(task.arrived_us.min(now + SECOND)));
        self.write(&Record { task, is_whole, stamp, whereabouts }, now);
    }

    fn write(&mut self, record: &Record, now: Micros) {
        let before = self.keys.len() + self.records.len();
        if before == 0 {
            self.since = now;
        }
        self.keys.extend(record::key_of(&record.task).to_le_bytes());
        record.encode_length_delimited(&mut self.records).expect("a vector grows as needed");
        self.shares
            .count_written(&record.task.domain, self.keys.len() + self.records.len() - before);
        if self.records.len() >= CHUNK_BYTES {
            self.close_chunk();
        }
    }

    pub(crate) fn check(&self) {
        self.shares.check();
    }
}

/// A cancel or a question that was rejected has an id too, and must not be taken for that task.
fn is_a_task(finished: &Finished) -> bool {
    let Some(key) = &finished.routing_key else { return !finished.task.domain.is_empty() };
    DomainName::new(&finished.task.domain).is_ok()
        && !key.parse::<Route>().is_ok_and(|route| !matches!(route.action, Action::Submit(_)))
}
