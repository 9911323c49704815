//! Putting the journal's records together from the parts, and closing each turn's batch.

use tds_scheduler::Micros;
use tds_wire::Message;

use super::Owner;
use crate::{
    batch::Changes,
    claims::CLAIMS_PER_RECORD,
    context::Phase,
    journal::Cursor,
    keys::{DomainKey, TaskKey},
    load::load,
    per_key::KEYS_PER_RECORD,
    record::{Change, DomainRecord, PoolRecord, RunRecord, Scope, TakenRecord, TaskRecord},
};

/// A snapshot grows by about this many domains, cancels and tasks at a time. A large task counts as several.
const ITEMS_PER_STEP: usize = 1000;
const MOST_STEPS_PER_PART: usize = 16;

impl Owner {
    pub(super) fn commit(&mut self) {
        if !self.is_idle() {
            self.journal.tick(&mut self.cx);
        }
        self.copies.flush(&mut self.cx);
        let entries = self.entries();
        self.endings.flush(&mut self.cx);
        self.backlogs.flush(&mut self.cx);
        self.journal.commit(entries, &mut self.cx);
    }

    /// Entries that put all that this owner knows into a journal that was deleted under it.
    pub fn salvage(mut self) -> Vec<Message> {
        self.whole_snapshot()
    }

    fn entries(&mut self) -> Vec<Message> {
        // Until the first snapshot is whole, a successor would follow none of this owner's entries.
        if self.journal.writer().is_blank() {
            self.cx.wake_at(self.cx.now);
            return self.whole_snapshot();
        }
        let released = self.cx.phase == Phase::Releasing && self.release_if_settled();
        let mut changes = self.take_changes();
        let Some(cursor) = self.journal.snapshot_cursor(self.tasks.is_empty(), &self.cx) else {
            return self.journal.append(changes, released, &self.cx);
        };
        let bytes = self.journal.begin_part(&changes);
        let next = self.describe_part(cursor, bytes, &mut changes);
        self.journal.continue_snapshot(changes, next, &mut self.cx)
    }

    /// Once nothing is under way, puts all that is left in the present batch, which is the last.
    /// Returns whether a successor may start at once.
    fn release_if_settled(&mut self) -> bool {
        let is_fetching = self.backlogs.is_fetching() || self.endings.is_fetching();
        if is_fetching || !self.intake.is_closed() || !self.workers.are_settled() {
            return false;
        }
        self.tasks.journal_older_than(Micros::MAX, &mut self.cx);
        self.scheduling.journal_all_limits(&mut self.cx);
        self.per_key.journal_all_limits(&mut self.cx);
        self.cx.phase = Phase::Released;
        // Otherwise the owner before this one may still hold its lease.
        self.cx.now >= self.journal.writer().lease.starts()
    }

    /// A dispatcher of tds 0.1 follows any start of this list. Domains come first, so that it
    /// forgets no task before it knows which lane that went to.
    fn take_changes(&mut self) -> Vec<Change> {
        let Changes { pool, domains, sides, keys, claims, taken, tasks, records } =
            std::mem::take(&mut self.cx.changes);
        let tasks = self.tasks.journal_changed(tasks);
        let name = |domain| self.domains.name(domain);
        let domains = domains.into_iter().map(|domain| Change::Domain(self.domain_record(domain)));
        let sides = sides
            .into_iter()
            .map(|(domain, key)| self.backlogs.describe_side(domain, key, name(domain)));
        let keys = keys.into_iter().flat_map(|(domain, keys)| {
            let chunks = keys.chunks(KEYS_PER_RECORD);
            Vec::from_iter(chunks.map(|keys| self.per_key.describe(domain, name(domain), keys)))
        });
        let claims = claims.into_iter().flat_map(|(domain, mut texts)| {
            texts.sort_unstable();
            texts.dedup();
            let chunks = texts.chunks(CLAIMS_PER_RECORD);
            Vec::from_iter(chunks.map(|texts| self.claims.describe(domain, name(domain), texts)))
        });
        let taken = taken.into_iter().map(|(domain, ids)| TakenRecord {
            domain: name(domain).to_string(),
            ids,
            is_whole: false,
        });
        let tasks = tasks.into_iter().filter_map(|(key, update)| self.task_record(key, update));
        domains
            .chain(pool.then(|| self.pool_record()))
            .chain(sides.map(Change::Side))
            .chain(tasks.map(Change::Task))
            .chain(records)
            .chain(keys.map(Change::Keys))
            .chain(claims.map(Change::Claims))
            .chain(taken.map(Change::Taken))
            .collect()
    }

    fn whole_snapshot(&mut self) -> Vec<Message> {
        self.cx.changes = Changes::default();
        self.tasks.journal_changed(Vec::new());
        let mut changes = Vec::new();
        self.describe(Cursor::Pool, usize::MAX, &mut changes);
        self.journal.whole_snapshot(changes, &self.cx)
    }

    /// Adds one step to a snapshot, and more until they have `bytes`.
    fn describe_part(
        &self,
        mut cursor: Cursor,
        mut bytes: usize,
        changes: &mut Vec<Change>,
    ) -> Option<Cursor> {
        for _ in 0..MOST_STEPS_PER_PART {
            let from = changes.len();
            cursor = self.describe(cursor, ITEMS_PER_STEP, changes)?;
            bytes = bytes.saturating_sub(changes[from..].iter().map(Change::encoded_len).sum());
            if bytes == 0 {
                break;
            }
        }
        Some(cursor)
    }

    /// Adds to a snapshot until `budget` is used up. Returns where to go on, unless that was all.
    pub(super) fn describe(
        &self,
        mut cursor: Cursor,
        mut budget: usize,
        changes: &mut Vec<Change>,
    ) -> Option<Cursor> {
        while budget > 0 {
            budget -= 1;
            cursor = match cursor {
                Cursor::Pool => {
                    changes.extend([
                        self.pool_record(),
                        Change::Crashes(self.copies.crashes().clone()),
                    ]);
                    changes.extend(self.early_starts.describe());
                    changes.extend(self.copies.describe_unacked().map(Change::Unacked));
                    Cursor::Domain(0)
                }
                Cursor::Domain(key) if key >= self.domains.key_limit() => Cursor::Ticks(None),
                // A domain can be forgotten between two turns of a snapshot.
                Cursor::Domain(key)
                | Cursor::Cancels(key, _)
                | Cursor::Sides(key, _)
                | Cursor::Keys(key, _)
                | Cursor::Claims(key, _)
                    if !self.domains.contains(key) =>
                {
                    Cursor::Domain(key + 1)
                }
                Cursor::Domain(key) => {
                    let record = Some(self.domain_record(key)).filter(|it| !it.is_blank());
                    changes.extend(record.map(Change::Domain));
                    changes.extend(
                        self.copies.describe(key, self.domains.name(key)).map(Change::Taken),
                    );
                    Cursor::Cancels(key, 0)
                }
                Cursor::Cancels(key, stamp) => {
                    match self.cancellations.cancels_after(key, self.domains.name(key), stamp) {
                        Some((stamp, records)) => {
                            budget = budget.saturating_sub(records.len());
                            changes.extend(records.into_iter().map(Change::Cancel));
                            Cursor::Cancels(key, stamp)
                        }
                        None if self.per_key.knows(key) => Cursor::Sides(key, 0),
                        None if self.claims.has_claims(key) => Cursor::Claims(key, 0),
                        None => Cursor::Domain(key + 1),
                    }
                }
                Cursor::Sides(key, first) => {
                    let side = self.backlogs.next_side(key, first);
                    let record =
                        side.map(|it| self.backlogs.describe_side(key, it, self.domains.name(key)));
                    changes.extend(record.filter(|it| !it.middles.is_empty()).map(Change::Side));
                    let next = side.and_then(|side| side.checked_add(1));
                    next.map_or(Cursor::Keys(key, 0), |next| Cursor::Sides(key, next))
                }
                Cursor::Keys(key, first) => {
                    let (record, next) =
                        self.per_key.describe_from(key, self.domains.name(key), first).unzip();
                    budget =
                        budget.saturating_sub(record.as_ref().map_or(0, |it| it.keys.len() / 16));
                    changes.extend(record.map(Change::Keys));
                    next.flatten().map_or(Cursor::Claims(key, 0), |next| Cursor::Keys(key, next))
                }
                Cursor::Claims(key, first) => {
                    let texts = self.claims.texts_from(key, first);
                    budget = budget.saturating_sub(texts.len() / 4);
                    let record = || {
                        Change::Claims(self.claims.describe(key, self.domains.name(key), &texts))
                    };
                    changes.extend((!texts.is_empty()).then(record));
                    let next = texts.last().and_then(|last| last.checked_add(1));
                    next.map_or(Cursor::Domain(key + 1), |next| Cursor::Claims(key, next))
                }
                Cursor::Ticks(after) => {
                    let (id, record) = self.schedules.describe_after(after.as_ref()).unzip();
                    changes.extend(record.map(Change::Tick));
                    id.map_or(Cursor::Task(0), |id| Cursor::Ticks(Some(id)))
                }
                Cursor::Task(key) if key >= self.tasks.key_limit() => return None,
                Cursor::Task(key) => {
                    if let Some(record) = self.task_record(key, false) {
                        budget = budget.saturating_sub(load(&record.task) - 1);
                        changes.push(Change::Task(record));
                    }
                    Cursor::Task(key + 1)
                }
            };
        }
        Some(cursor)
    }

    fn pool_record(&self) -> Change {
        let mut record = PoolRecord {
            clock_offset_us: self.cx.clock.offset(),
            uncounted_until: self.cancellations.uncounted_until(),
            ..PoolRecord::default()
        };
        self.intake.describe_pool(&mut record);
        self.backlogs.describe_pool(&mut record);
        self.scheduling.describe_pool(&mut record, self.cx.now);
        self.workers.describe_pool(&mut record);
        Change::Pool(record)
    }

    /// What a later owner needs to know of the domain, apart from its cancels.
    pub(super) fn domain_record(&self, domain: DomainKey) -> DomainRecord {
        let (name, purge) = (self.domains.name(domain).to_string(), self.purge_scope(domain));
        let mut record = DomainRecord { name, purge, ..DomainRecord::default() };
        self.tasks.describe_domain(domain, &mut record, self.cx.now);
        self.backlogs.describe_domain(domain, &mut record);
        self.scheduling.describe_domain(domain, &mut record, self.cx.now);
        record
    }

    pub(super) fn purge_scope(&self, domain: DomainKey) -> Option<Scope> {
        self.cancellations.purge_scope(domain, || self.backlogs.purged_places(domain))
    }

    fn task_record(&self, key: TaskKey, update: bool) -> Option<Box<TaskRecord>> {
        let run = self.workers.record(key);
        let limited = || self.scheduling.awaits_start(key) || self.per_key.awaits_start(key);
        let run = run.map(|run| RunRecord { limited: limited(), ..run });
        Some(Box::new(TaskRecord { run, ..self.tasks.record(key, update)? }))
    }
}
