//! Emptying a pool without running it: what is left in its queues, and what becomes of each task.
//!
//! A cancel or an outcome comes after its task, so read everything before settling anything.

use std::collections::{BTreeSet, HashMap, HashSet};

use rand::{SeedableRng, rngs::StdRng};
use tds_config::PoolSettings;
use tds_scheduler::Micros;
use tds_wire::{
    Delivery, DomainName, MAX_BODY, Message, Name, header,
    pack::{self, Packs},
    record::{
        Assignment, Cancel, Inbound, InboundKind, Mark, Outcome, OutcomeKind, Task, Ticket, Uid,
    },
    status::AttemptEnd,
    topology::{self, Queue},
};

use crate::{
    OwnershipLost, Segment,
    admission::{Admission, Origin},
    clock::Clock,
    early_starts::EarlyStarts,
    journal::{Contents, Recovery, Writer},
    lifecycle::{self, Cancellation, Cause, Ended, Facts, News, Report, Verdict},
    outbox::{self, Outbox},
    per_key::KEYS_PER_RECORD,
    record::{
        CancelCutoff, Change, DomainRecord, KeysRecord, RunRecord, Scope, TaskRecord, TickRecord,
        amqp_priority,
    },
    stable_hash,
};

/// Clients may choose a uid, so it tells tasks apart only within a domain.
type Identity = (Uid, String);

pub struct Drain {
    pool: Name,
    /// Neither refuses a task for a setting that may not be the pool's real one.
    settings: PoolSettings,
    as_passthrough: PoolSettings,
    /// All times here are UTC. The clock converts those that the pool has stored.
    now: Micros,
    clock: Clock,
    random: StdRng,
    contents: Contents,
    journal: Writer,
    early_starts: EarlyStarts,
    journaled: HashMap<Identity, Option<RunRecord>>,
    /// For each forward, the report that ends its task, with the worker's name and the units that it
    /// used, once one has been read.
    reports: HashMap<Ticket, Option<(Report, String, Option<f64>)>>,
    /// The forwards that have been found where no worker can have started them.
    unstarted: HashSet<Ticket>,
    /// The marks and fingerprints of what has been read, each with its domain.
    taken: HashSet<(String, u64)>,
    /// By domain and id.
    cancels: HashMap<(String, String), CancelCutoff>,
}

/// What one message held.
#[derive(Debug, Default)]
pub struct Leftovers {
    /// Each with its place in the order of arrival.
    pub records: Vec<(u64, Inbound)>,
    /// If so, the message must outlive every task that they may cover.
    pub has_cancels: bool,
}

#[derive(Debug)]
pub enum Drained {
    /// The task is unfinished. The message is as its client would submit it.
    Move { message: Box<Message>, was_running: bool },
    /// The task is over. `stored` is for tds's own queues, and `results` for a client's.
    End { stored: Vec<Message>, results: Vec<Message> },
}

impl Drain {
    pub fn new(recovery: Recovery, settings: &PoolSettings, now: Micros) -> Self {
        let journal = Writer::new(&recovery);
        let Recovery { mut contents, pool, owner, .. } = recovery;
        let clock = Clock::new(now, contents.pool.clock_offset_us, contents.stamp);
        contents.pool.clock_offset_us = clock.offset();
        contents.stamp = clock.utc(contents.stamp).max(now);
        for TaskRecord { task, run, .. } in contents.tasks.values_mut() {
            clock.task_to_utc(task);
            let times = run
                .iter_mut()
                .flat_map(|run| run.started_us.iter_mut().chain([&mut run.forwarded_us]));
            times.for_each(|time| *time = clock.utc(*time));
        }
        for purge in contents.domains.values_mut().filter_map(|domain| domain.purge.as_mut()) {
            purge.before = clock.utc(purge.before);
        }
        let early_starts = EarlyStarts::restore(std::mem::take(&mut contents.early_starts));
        let flushed = contents.pool.flushed.iter().min().copied().unwrap_or(0);
        let reach = |scope: &Scope| {
            let CancelCutoff { before, overtakes_below } = scope.into();
            CancelCutoff {
                before: clock.utc(before),
                overtakes_below: if before > flushed { overtakes_below } else { 0 },
            }
        };
        let tasks = contents.tasks.values();
        let cancels = contents.cancels.iter();
        let lenient = |passthrough_queue| PoolSettings {
            passthrough_queue,
            max_task_size: MAX_BODY,
            ..settings.clone()
        };
        Self {
            early_starts,
            settings: lenient(None),
            as_passthrough: lenient(Some(String::new())),
            random: StdRng::seed_from_u64(owner),
            journaled: tasks.clone().map(|it| (identity(&it.task), it.run.clone())).collect(),
            reports: tasks.filter_map(|it| Some((it.run.as_ref()?.ticket, None))).collect(),
            taken: (contents.taken.iter())
                .flat_map(|(domain, ids)| ids.iter().map(|&id| (domain.clone(), id)))
                .collect(),
            unstarted: HashSet::new(),
            cancels: cancels
                .map(|it| ((it.domain.clone(), it.id.clone()), reach(&it.scope)))
                .collect(),
            pool,
            now,
            clock,
            contents,
            journal,
        }
    }

    /// The groups whose worker queues may hold copies of tasks.
    pub fn groups(&self) -> BTreeSet<Name> {
        let used = self.journaled.values().flatten().filter_map(|run| Name::new(&run.group).ok());
        used.chain(self.settings.groups()).collect()
    }

    /// Both intakes, the one with a domain's earlier tasks first.
    pub fn intakes(&self) -> [Queue; 2] {
        let (first, second) = (topology::intake(&self.pool), topology::flood(&self.pool));
        if self.contents.pool.switching_back == Some(true) {
            [second, first]
        } else {
            [first, second]
        }
    }

    /// The domains that may be bound to the second intake.
    pub fn diverted(&self) -> impl Iterator<Item = DomainName> {
        self.contents.pool.diverted.iter().filter_map(|name| DomainName::new(name).ok())
    }

    /// The forwards that were under way.
    pub fn tickets(&self) -> Vec<Ticket> {
        self.reports.keys().copied().collect()
    }

    pub fn take_journal(&mut self) -> Leftovers {
        let tasks = std::mem::take(&mut self.contents.tasks).into_values();
        let records = tasks.map(|it| (it.task.arrived_us, InboundKind::Task(it.task).into()));
        Leftovers { records: records.collect(), has_cancels: false }
    }

    /// Reads a message that was still in a worker queue.
    pub fn read_forward(&mut self, message: &Message) {
        self.unstarted.extend(Assignment::tickets_in(message));
    }

    pub fn read_outcomes(&mut self, message: &Message) {
        let came_from = message.properties.headers.text(header::LAST_DEATH_QUEUE);
        let is_worker_queue = |queue: &str| {
            let both =
                |group: &Name| [topology::work, topology::packs].map(|q| q(&self.pool, group));
            self.groups().iter().flat_map(both).any(|it| it.name == queue)
        };
        // A forward that came back has its ticket too, and would read as a success.
        if came_from.is_some_and(|queue| is_worker_queue(&queue)) {
            if message.properties.headers.text(header::LAST_DEATH_REASON).as_deref()
                == Some("expired")
            {
                self.read_forward(message);
            }
            return;
        }
        for outcome in Outcome::read(message).unwrap_or_default() {
            let units = outcome.cost;
            self.unstarted
                .extend((outcome.kind() == OutcomeKind::Unstarted).then_some(outcome.ticket));
            if let Some(known) = self.reports.get_mut(&outcome.ticket)
                && let News::Ended(report) = News::of(outcome, &self.settings)
                && matches!(report.end, AttemptEnd::Completed | AttemptEnd::Failed)
            {
                known.get_or_insert((
                    report,
                    message.properties.app_id.clone().unwrap_or_default(),
                    units,
                ));
            }
        }
    }

    pub fn read_lane(&mut self, message: &Message) -> Leftovers {
        let records = pack::unpack::<Segment>(&message.body).map(|mut segments| {
            segments.retain(|it| {
                it.tasks.first().is_some_and(|task| self.is_first_copy(task, it.mark))
            });
            segments.into_iter().flat_map(|it| it.tasks).map(InboundKind::Delayed).collect()
        });
        self.sort_out_stored(message, records)
    }

    pub fn read_inbox(&mut self, message: &Message) -> Leftovers {
        let is_wanted = |record: &InboundKind| match record {
            InboundKind::Delayed(it) => {
                !self.early_starts.of(it).is_some_and(|start| start.is_replaced)
                    && self.is_first_copy(it, it.terms.as_ref().and_then(|it| it.mark))
            }
            _ => true,
        };
        let records = pack::unpack::<Inbound>(&message.body).map(|records| {
            records.into_iter().filter_map(|record| record.kind).filter(is_wanted).collect()
        });
        self.sort_out_stored(message, records)
    }

    fn is_first_copy(&mut self, task: &Task, mark: Option<Mark>) -> bool {
        mark.is_none_or(|mark| {
            !self.contents.crashes.have_undone(mark)
                && self.taken.insert((task.domain.clone(), mark.id()))
        })
    }

    /// Whether an owner has read this at-most-once task before, and died before it acknowledged that.
    fn was_read(&self, task: &Task) -> bool {
        // A plain client may have sent the same message twice, so only one that came back can be a copy.
        let is_known_by_id = !stable_hash::is_plain(task)
            || (!task.given_id.is_empty() && stable_hash::came_back(task));
        task.is_at_most_once()
            && is_known_by_id
            && self.taken.contains(&(task.domain.clone(), stable_hash::fingerprint(task)))
    }

    pub fn read_intake(&mut self, message: &Message) -> Leftovers {
        if topology::is_intake_marker(message) {
            return Leftovers::default();
        }
        let records = self.admit(message, Origin::Exchange);
        self.sort_out(records, Some(amqp_priority(message)))
    }

    /// Reads what a client sent.
    pub fn admit(&mut self, message: &Message, origin: Origin<'_>) -> Vec<InboundKind> {
        self.admission(message, origin).read(message)
    }

    fn admission<'a>(&'a mut self, message: &Message, origin: Origin<'a>) -> Admission<'a, StdRng> {
        let settings =
            if topology::is_for_tds(message) { &self.settings } else { &self.as_passthrough };
        Admission { pool: &self.pool, settings, origin, now: self.now, random: &mut self.random }
    }

    fn sort_out_stored(
        &mut self,
        message: &Message,
        records: Result<Vec<InboundKind>, pack::BrokenPack>,
    ) -> Leftovers {
        let records = records.unwrap_or_else(|error| {
            let reason = format!("it was in one of the pool's own queues, and {error}");
            let mut admission = self.admission(message, Origin::Exchange);
            vec![InboundKind::Rejected(admission.reject(message, &reason))]
        });
        self.sort_out(records, None)
    }

    /// `priority` is that of a message in an intake, where a higher one overtakes a lower.
    fn sort_out(&mut self, records: Vec<InboundKind>, priority: Option<u8>) -> Leftovers {
        let mut leftovers = Leftovers::default();
        for mut record in records {
            self.contents.stamp += 1;
            let mut place = self.contents.stamp;
            match &mut record {
                InboundKind::Task(task) | InboundKind::Delayed(task)
                    if self.journaled.contains_key(&identity(task)) =>
                {
                    continue;
                }
                InboundKind::Task(task) if self.was_read(task) => continue,
                InboundKind::Task(task) => {
                    let cancel = self.cancels.get(&(task.domain.clone(), task.id()));
                    let overtaker =
                        cancel.filter(|it| priority.is_some_and(|own| own < it.overtakes_below));
                    task.arrived_us = overtaker.map_or(place, |it| it.before.saturating_sub(1));
                }
                InboundKind::Delayed(task) => {
                    self.clock.task_to_utc(task);
                    place = task.arrived_us;
                }
                InboundKind::Rejected(_)
                | InboundKind::Discarded(_)
                | InboundKind::ParkedResult(_) => {}
                InboundKind::Cancel(Cancel { domain, id }) => {
                    self.cancels.insert(
                        (domain.clone(), id.clone()),
                        CancelCutoff { before: place, overtakes_below: priority.unwrap_or(0) },
                    );
                    leftovers.has_cancels = true;
                    continue;
                }
                InboundKind::RouterMarker(_) | InboundKind::Rebind(_) | InboundKind::Asked(_) => {
                    continue;
                }
            }
            leftovers.records.push((place, record.into()));
        }
        leftovers
    }

    /// `record` is one of the [`Leftovers`].
    pub fn settle(&mut self, record: Inbound) -> Drained {
        let mut outbox = Outbox::default();
        match record.kind {
            Some(InboundKind::Task(mut task) | InboundKind::Delayed(mut task)) => {
                let run = self.journaled.get(&identity(&task)).cloned().flatten();
                let was_running = run.as_ref().is_some_and(|run| run.started_us.is_some());
                let Verdict::End(ending) = self.judge(&mut task, run, was_running) else {
                    if task.due_us <= self.now {
                        task.due_us = 0;
                    }
                    return Drained::Move {
                        message: task.as_submitted(&self.pool).into(),
                        was_running,
                    };
                };
                outbox.end(&self.settings, ending.close(task, &self.pool, self.now));
            }
            Some(InboundKind::Rejected(it)) => outbox.end(&self.settings, Ended::unrun(it, true)),
            Some(InboundKind::Discarded(it)) => outbox.end(&self.settings, Ended::unrun(it, false)),
            Some(InboundKind::ParkedResult(parked)) => outbox.offer_again(parked),
            _ => {}
        }
        let results = outbox.take_results().into_iter().map(|results| results.message).collect();
        Drained::End { stored: outbox.take_stored(&self.pool), results }
    }

    /// Messages for the pool's inbox that keep these results, which their queues have refused. An
    /// owner or the next drain offers them again.
    pub fn park(&self, refused: &[Message]) -> Vec<Message> {
        let mut packs = Packs::default();
        refused.iter().for_each(|it| packs.push(&Inbound::from(outbox::parked(it, self.now))));
        let inbox = topology::inbox(&self.pool).name;
        let to_inbox = |body| Message::to_queue(&inbox, pack::properties(), body);
        packs.finish().into_iter().map(to_inbox).collect()
    }

    fn judge(&mut self, task: &mut Task, run: Option<RunRecord>, was_running: bool) -> Verdict {
        let mut cause = match &run {
            Some(run) if task.is_at_most_once() && !self.unstarted.contains(&run.ticket) => {
                Cause::Attempted(Report::in_doubt(
                    AttemptEnd::Interrupted,
                    "its pool was drained after its forward",
                ))
            }
            _ => Cause::Returned,
        };
        if let Some(run) = run
            && let Some(Some((report, worker, units))) = self.reports.get(&run.ticket)
        {
            // The outcome does not say when it was sent.
            let started = run.started_us.unwrap_or(run.forwarded_us).min(self.now);
            let ended = started.saturating_add(report.run_us.unwrap_or(Micros::MAX)).min(self.now);
            let units = units.unwrap_or(task.cost());
            lifecycle::record_attempt(task, report, worker, (started, ended), units, true);
            cause = Cause::Attempted(report.clone());
        }
        let purge = self.contents.domains.get(&task.domain).and_then(|it| it.purge.as_ref());
        let purge = purge.filter(|_| !was_running).map(|purge| purge.before);
        let cancel = self.cancels.get(&(task.domain.clone(), task.id())).map(|it| it.before);
        let (cancellation, random) =
            (Cancellation::covering(task, purge, cancel), &mut self.random);
        lifecycle::judge(
            task,
            cause,
            Facts {
                settings: &self.settings,
                now: self.now,
                cancellation,
                keeps_key: false,
                random,
            },
        )
    }

    /// Journal entries that say that the pool has no task. Pauses, holds, spent limits and past ticks stay.
    pub fn seal(&mut self) -> Vec<Message> {
        let domains = self.contents.domains.values().map(|domain| DomainRecord {
            name: domain.name.clone(),
            paused: domain.paused,
            spent: domain.spent,
            spent_units: domain.spent_units,
            held_until: domain.held_until,
            owes: domain.owes,
            ..DomainRecord::default()
        });
        let mut changes = vec![Change::Pool(self.contents.pool.clone())];
        changes.extend(domains.map(Change::Domain));
        let ticks = self.contents.ticks.values().map(|it| TickRecord { uid: None, ..it.clone() });
        changes.extend(ticks.map(Change::Tick).chain(self.early_starts.describe()));
        for (domain, keys) in &self.contents.keys {
            let keys = Vec::from_iter(keys.iter());
            let record = |keys: &[_]| Change::Keys(KeysRecord::new(domain, keys.iter().copied()));
            changes.extend(keys.chunks(KEYS_PER_RECORD).map(record));
        }
        let stamp = self.clock.pool_time(self.contents.stamp);
        let mut entries = self.journal.snapshot(self.now, stamp, changes);
        entries.extend(self.journal.append(stamp, Vec::new(), true));
        entries
    }

    /// Reads a delivery from the journal, and returns the tags that can now be acknowledged.
    pub fn read_journal(&mut self, delivery: &Delivery) -> Result<Vec<u64>, OwnershipLost> {
        self.journal.read(self.now, delivery)
    }

    /// Whether the entries of [`Self::seal`] have come back.
    pub fn is_sealed(&self) -> bool {
        self.journal.echoed() == self.journal.written()
    }
}

fn identity(task: &Task) -> Identity {
    (task.uid, task.domain.clone())
}
