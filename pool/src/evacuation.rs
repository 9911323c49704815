//! Emptying a pool without running it: what is left in its queues, and what becomes of each task.
//!
//! A cancel or an outcome comes after its task, so read everything before settling anything.

use std::collections::{BTreeSet, HashMap};

use rand::{SeedableRng, rngs::StdRng};
use tds_config::PoolSettings;
use tds_scheduler::Micros;
use tds_wire::{
    Delivery, MAX_BODY, Message, Name, header, pack,
    record::{
        Cancel, Finished, Inbound, InboundKind, Outcome, OutcomeKind, Status, Task, TaskResult,
        Ticket, Uid,
    },
    topology::{self, Queue},
};

use crate::{
    Deposed, Segment,
    admission::{Admission, Origin},
    domain::Withdrawal,
    held::EXPIRED,
    journal::{Change, Contents, DomainRecord, Recovery, RunRecord, Writer},
    outbox::Outbox,
};

/// Clients may choose a uid, so it tells tasks apart only within a domain.
type Identity = (Uid, String);

pub struct Evacuation {
    pool: Name,
    /// Neither refuses a task for a setting that may not be the pool's real one.
    settings: PoolSettings,
    as_passthrough: PoolSettings,
    now: Micros,
    random: StdRng,
    contents: Contents,
    journal: Writer,
    journaled: HashMap<Identity, Option<RunRecord>>,
    /// For each forward, the outcome that ends its task, once one has been read.
    endings: HashMap<Ticket, Option<Outcome>>,
    /// By domain and id: the stamp before which tasks are covered.
    cancels: HashMap<(String, String), u64>,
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
pub enum Fate {
    /// The task is unfinished. The message is as its client would submit it.
    Move { message: Box<Message>, was_running: bool },
    /// The task is over. `stored` is for tds's own queues, and `results` for a client's.
    End { stored: Vec<Message>, results: Vec<Message> },
}

impl Evacuation {
    pub fn new(recovery: Recovery, settings: &PoolSettings, now: Micros) -> Self {
        let journal = Writer::new(&recovery);
        let Recovery { mut contents, pool, owner, .. } = recovery;
        contents.stamp = contents.stamp.max(now);
        let tasks = contents.tasks.values();
        let cancels = contents.cancels.iter();
        let lenient = |passthrough_queue| PoolSettings {
            passthrough_queue,
            max_task_size: MAX_BODY,
            ..settings.clone()
        };
        Self {
            settings: lenient(None),
            as_passthrough: lenient(Some(String::new())),
            random: StdRng::seed_from_u64(owner),
            journaled: tasks.clone().map(|it| (identity(&it.task), it.run.clone())).collect(),
            endings: tasks.filter_map(|it| Some((it.run.as_ref()?.ticket, None))).collect(),
            cancels: cancels
                .map(|it| ((it.domain.clone(), it.id.clone()), it.mark.before))
                .collect(),
            pool,
            now,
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
    pub fn diverted(&self) -> &[String] {
        &self.contents.pool.diverted
    }

    /// The forwards that were under way.
    pub fn tickets(&self) -> Vec<Ticket> {
        self.endings.keys().copied().collect()
    }

    pub fn take_journal(&mut self) -> Leftovers {
        let tasks = std::mem::take(&mut self.contents.tasks).into_values();
        let records = tasks.map(|it| (it.task.arrived_us, InboundKind::Task(it.task).into()));
        Leftovers { records: records.collect(), has_cancels: false }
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
            return;
        }
        for outcome in Outcome::read(message).unwrap_or_default() {
            if matches!(outcome.kind(), OutcomeKind::Completed | OutcomeKind::Failed)
                && let Some(ending) = self.endings.get_mut(&outcome.ticket)
            {
                ending.get_or_insert(outcome);
            }
        }
    }

    pub fn read_lane(&mut self, message: &Message) -> Leftovers {
        let records = pack::unpack::<Segment>(&message.body).map(|segments| {
            segments.into_iter().flat_map(|it| it.tasks).map(InboundKind::Delayed).collect()
        });
        self.sort_out_stored(message, records)
    }

    pub fn read_inbox(&mut self, message: &Message) -> Leftovers {
        let records = pack::unpack::<Inbound>(&message.body)
            .map(|records| records.into_iter().filter_map(|record| record.kind).collect());
        self.sort_out_stored(message, records)
    }

    pub fn read_intake(&mut self, message: &Message) -> Leftovers {
        if topology::is_intake_marker(message) {
            return Leftovers::default();
        }
        let records = self.admit(message, Origin::Exchange);
        self.sort_out(records)
    }

    /// Reads what a client sent.
    pub fn admit(&mut self, message: &Message, origin: Origin<'_>) -> Vec<InboundKind> {
        self.admission(message, origin).read(message)
    }

    fn admission<'a>(&'a mut self, message: &Message, origin: Origin<'a>) -> Admission<'a, StdRng> {
        let is_for_tds =
            message.properties.reply_to.as_deref().is_none_or(topology::is_source_results)
                || topology::result_queue(message).is_some();
        let settings = if is_for_tds { &self.settings } else { &self.as_passthrough };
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
        self.sort_out(records)
    }

    fn sort_out(&mut self, records: Vec<InboundKind>) -> Leftovers {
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
                InboundKind::Task(task) => task.arrived_us = place,
                InboundKind::Delayed(task) => place = task.arrived_us,
                InboundKind::Rejected(_) | InboundKind::ParkedResult(_) => {}
                InboundKind::Cancel(Cancel { domain, id }) => {
                    self.cancels.insert((domain.clone(), id.clone()), place);
                    leftovers.has_cancels = true;
                    continue;
                }
                InboundKind::RouterMarker(_) | InboundKind::Rebind(_) => continue,
            }
            leftovers.records.push((place, record.into()));
        }
        leftovers
    }

    /// `record` is one of the [`Leftovers`].
    pub fn settle(&self, record: Inbound) -> Fate {
        let results = match record.kind {
            Some(InboundKind::Task(task) | InboundKind::Delayed(task)) => return self.judge(task),
            Some(InboundKind::Rejected(rejection)) => return self.end(rejection, "", true),
            Some(InboundKind::ParkedResult(parked)) => {
                parked.results.into_iter().map(|result| result.into_plain(&parked.queue)).collect()
            }
            _ => Vec::new(),
        };
        Fate::End { stored: Vec::new(), results }
    }

    fn judge(&self, mut task: Task) -> Fate {
        let run = self.journaled.get(&identity(&task)).and_then(Option::as_ref);
        let was_running = run.is_some_and(|run| run.started_us.is_some());
        let close = |task, status: Status, error: &str| Finished {
            task,
            pool: self.pool.to_string(),
            status: status.to_string(),
            error: error.to_owned(),
            closed_us: self.now,
            ..Finished::default()
        };
        if let Some(outcome) = run.and_then(|run| self.endings.get(&run.ticket)?.as_ref()) {
            task.attempts = task.attempts.saturating_add(1);
            let failed = outcome.kind() == OutcomeKind::Failed;
            let finished = match failed {
                true => close(task, Status::Failed, &outcome.error),
                false => close(task, Status::Completed, ""),
            };
            let output = outcome.output.clone();
            return self.end(Finished { output, ..finished }, &outcome.content_type, failed);
        }
        if let Some(withdrawal) = self.withdrawal(&task, was_running) {
            let (reason, keep) = withdrawal.ending();
            return self.end(close(task, Status::Cancelled, reason), "", keep);
        }
        if task.deadline_us.is_some_and(|deadline| self.now > deadline) {
            return self.end(close(task, Status::Expired, EXPIRED), "", true);
        }
        if task.due_us <= self.now {
            task.due_us = 0;
        }
        Fate::Move { message: task.as_submitted(&self.pool).into(), was_running }
    }

    fn withdrawal(&self, task: &Task, was_running: bool) -> Option<Withdrawal> {
        let purge = self.contents.domains.get(&task.domain).and_then(|it| it.purge.as_ref());
        if !was_running && purge.is_some_and(|purge| purge.purges(task)) {
            return Some(Withdrawal::Purged);
        }
        let before = self.cancels.get(&(task.domain.clone(), task.id()))?;
        (task.arrived_us < *before).then_some(Withdrawal::Cancelled)
    }

    fn end(&self, finished: Finished, content_type: &str, keep: bool) -> Fate {
        let mut outbox = Outbox::default();
        outbox.store(keep.then(|| finished.to_dead_letter(self.settings.retention)));
        for domain in Name::new(&finished.task.domain).iter() {
            let feeds = &self.settings.domain(domain).archive;
            feeds.iter().for_each(|feed| outbox.archive(feed, &finished));
        }
        let result = finished.into_result().map(|(queue, result)| {
            TaskResult { content_type: content_type.to_owned(), ..result }.into_plain(queue)
        });
        Fate::End { stored: outbox.take_stored(&self.pool), results: Vec::from_iter(result) }
    }

    /// Journal entries that say that the pool has no task. Pauses and spent rate limits stay.
    pub fn seal(&mut self) -> Vec<Message> {
        let domains = self.contents.domains.values().map(|domain| DomainRecord {
            name: domain.name.clone(),
            paused: domain.paused,
            spent: domain.spent,
            ..DomainRecord::default()
        });
        let mut changes = vec![Change::Pool(self.contents.pool.clone())];
        changes.extend(domains.map(Change::Domain));
        let mut entries = self.journal.snapshot(self.now, self.contents.stamp, changes);
        entries.extend(self.journal.append(self.contents.stamp, Vec::new(), true));
        entries
    }

    /// Reads a delivery from the journal, and returns the tags that can now be acknowledged.
    pub fn read_journal(&mut self, delivery: &Delivery) -> Result<Vec<u64>, Deposed> {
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
