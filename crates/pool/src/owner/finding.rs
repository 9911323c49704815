//! Saying where a task is, from memory or from a record that the owner can vouch for.

use tds_config::RateLimit;
use tds_scheduler::{Micros, micros, seconds};
use tds_wire::{
    DomainName,
    lookup::{AttemptInfo, MAX_KEPT_INPUT, MAX_LISTED, Moment, TaskInfo, TaskList, Which},
    record::{Status, Task},
    status::WaitReason,
};

use super::{Owner, status::per_second};
use crate::{
    backlogs::Doubt,
    context::SURELY_BACK,
    index::{Record, Whereabouts},
    keys::{BacklogId, DomainKey, TaskKey},
    lifecycle::{self, Cause, Facts, Verdict},
    tasks::State,
};

pub(super) enum Found {
    InMemory(TaskKey),
    Recorded(Box<Record>),
}

/// The forwarded tasks that no worker has started, sorted.
type Unstarted = [TaskKey];

impl Owner {
    /// The newest such task in memory.
    pub(super) fn find_in_memory(&mut self, domain: &DomainName, which: &Which) -> Option<TaskKey> {
        let keys = self.tasks.with_id(self.domains.find(domain)?, &which.id, self.cx.now);
        keys.into_iter().rfind(|&key| which.uid.is_none_or(|uid| uid == self.tasks.get(key).uid))
    }

    /// `record` is the latest of the newest such task that has one.
    pub(super) fn choose(
        &self,
        in_memory: Option<TaskKey>,
        record: Option<Record>,
    ) -> Option<Found> {
        let is_newer = |record: &Record| {
            in_memory.map(|key| self.tasks.get(key)).is_none_or(|task| {
                task.uid != record.task.uid && task.arrived_us < record.task.arrived_us
            })
        };
        // An older task that is still in memory is better than none, once the newer is forgotten.
        match record.filter(|record| is_newer(record) && self.is_true(record, false)) {
            Some(record) => Some(Found::Recorded(record.into())),
            None => in_memory.map(Found::InMemory),
        }
    }

    /// Whether the record says where its task is now. Unless it `may_be_old`, the index has no later one.
    pub(super) fn is_true(&self, record: &Record, may_be_old: bool) -> bool {
        let (Record { task, stamp, .. }, index, now) = (record, &self.cx.index, self.cx.now);
        let doubt_since = |moment| match may_be_old || index.has_lost_since(moment) {
            true => Some(Doubt::Any),
            false => index.is_inherited(moment).then_some(Doubt::Inherited),
        };
        match (&record.whereabouts, self.domains.find(&task.domain)) {
            (Some(Whereabouts::Over(_)), _) => self.is_remembered(*stamp),
            (Some(Whereabouts::Lane(_)), Some(domain)) => {
                let backlog = BacklogId::of(domain, task);
                self.backlogs.has_in_lane(backlog, task.order, *stamp, doubt_since(*stamp))
            }
            (&Some(Whereabouts::Tier(back)), Some(domain)) => {
                let is_unread =
                    doubt_since(back).is_none() && now < back.saturating_add(SURELY_BACK);
                let mark = task.terms.as_ref().and_then(|terms| terms.mark);
                (now < back || is_unread)
                    && self.tasks.may_be_in_tiers(domain, now)
                    && !self.early_starts.of(task).is_some_and(|it| it.is_replaced)
                    && !mark.is_some_and(|mark| self.copies.crashes().have_undone(mark))
            }
            _ => false,
        }
    }

    /// Whether a task that ended at this moment can still be found.
    pub(super) fn is_remembered(&self, ended: Micros) -> bool {
        self.cx.settings.remember.is_some_and(|it| self.cx.now.saturating_sub(ended) <= micros(it))
    }

    pub(super) fn task_info(&mut self, found: &Found, with_input: bool) -> TaskInfo {
        let (info, task, has_input) = match found {
            &Found::InMemory(key) => {
                (self.info_from_memory(key, &self.workers.unstarted()), self.tasks.get(key), true)
            }
            Found::Recorded(record) => {
                (self.info_from_record(record), &record.task, record.has_input())
            }
        };
        let input = (with_input && has_input && task.body.len() <= MAX_KEPT_INPUT)
            .then(|| str::from_utf8(&task.body).ok().map(str::to_owned));
        TaskInfo { input: input.flatten(), ..info }
    }

    /// Of the domain, or else of the whole pool.
    pub(super) fn task_list(&self, name: Option<&DomainName>) -> TaskList {
        let mut domains = match name {
            Some(name) => Vec::from_iter(self.domains.find(name)),
            None => self.tasks.iter().map(|(_, domain, _)| domain).collect(),
        };
        domains.sort_unstable();
        domains.dedup();
        // Forwarded tasks come first. After them the domains take turns.
        let (mut running, mut next, unstarted) = (Vec::new(), Vec::new(), self.workers.unstarted());
        for (key, progress) in self.workers.all_progress(self.cx.now) {
            match progress.filter(|_| unstarted.binary_search(&key).is_err()) {
                _ if domains.binary_search(&self.tasks.domain(key)).is_err() => {}
                Some(progress) => running.push((usize::MAX - progress.age as usize, key)),
                None => next.push((0, key)),
            }
        }
        for domain in domains {
            next.extend((1..).zip(self.backlogs.next_in_line(domain, MAX_LISTED)));
        }
        let [running, next] = [running, next].map(|mut tasks: Vec<(usize, TaskKey)>| {
            tasks.sort_unstable_by_key(|&(turn, key)| (turn, self.tasks.get(key).order));
            let first = tasks.into_iter().take(MAX_LISTED);
            first.map(|(_, key)| self.info_from_memory(key, &unstarted)).collect()
        });
        TaskList { running, next }
    }

    fn of_domain(&self, tasks: &[TaskKey], domain: DomainKey) -> impl Iterator<Item = &Task> {
        let own = tasks.iter().filter(move |&&key| self.tasks.domain(key) == domain);
        own.map(|&key| self.tasks.get(key))
    }

    fn info_from_memory(&self, key: TaskKey, unstarted: &Unstarted) -> TaskInfo {
        let (task, domain, now) = (self.tasks.get(key), self.tasks.domain(key), self.cx.now);
        let progress = self.workers.progress(key, now);
        if let Some(progress) = progress.filter(|_| unstarted.binary_search(&key).is_err()) {
            return TaskInfo {
                state: TaskInfo::RUNNING.into(),
                attempt: task.attempts.saturating_add(1),
                started: Some(self.moment(now - progress.age)),
                progress: self.workers.reported_progress(key).map(str::to_owned),
                ..self.outline(task)
            };
        }
        match self.tasks.state(key) {
            State::Waiting => self.in_backlog(task, domain, None, unstarted),
            State::Forwarded => {
                let ahead = self.of_domain(unstarted, domain).filter(|it| it.order < task.order);
                let reason = match self.workers.has_workers(self.scheduling.group_of(domain)) {
                    true => WaitReason::FreeSlot,
                    false => WaitReason::NoWorkers,
                };
                self.in_line(task, domain, ahead.count() as u64, reason)
            }
            _ => self.not_in_line(task, task.due_us),
        }
    }

    fn info_from_record(&mut self, Record { task, stamp, whereabouts, .. }: &Record) -> TaskInfo {
        if let Some(Whereabouts::Over(over)) = whereabouts {
            let status =
                if over.status.is_empty() { Status::Completed.as_str() } else { &over.status };
            return TaskInfo {
                closed: Some(self.moment(*stamp)),
                duplicate_of: over.duplicate_of.as_ref().map(|it| it.id.clone()),
                has_output: over.output.is_some() && over.duplicate_of.is_none(),
                ..self.over(task, status, &over.error)
            };
        }
        let domain = self.domains.find(&task.domain);
        // A cancel, a purge or a deadline ends it only when it is next read, but it will never start.
        let facts = Facts {
            settings: &self.cx.settings,
            now: self.cx.now,
            cancellation: domain.and_then(|domain| self.cancellations.covering(domain, task)),
            keeps_key: false,
            random: &mut self.cx.random,
        };
        match (lifecycle::judge(&mut task.clone(), Cause::Returned, facts), whereabouts, domain) {
            (Verdict::End(ending), ..) => self.over(task, ending.status.as_str(), &ending.error),
            (_, &Some(Whereabouts::Lane(place)), Some(domain)) => {
                self.in_backlog(task, domain, Some(place), &self.workers.unstarted())
            }
            _ => self
                .not_in_line(task, self.early_starts.of(task).map_or(task.due_us, |it| it.back_us)),
        }
    }

    fn over(&self, task: &Task, status: &str, error: &str) -> TaskInfo {
        let error = Some(error.to_owned()).filter(|it| !it.is_empty());
        TaskInfo { state: status.to_owned(), error, ..self.outline(task) }
    }

    fn not_in_line(&self, task: &Task, due: Micros) -> TaskInfo {
        let wait = due.checked_sub(self.cx.now).filter(|&it| it > 0);
        TaskInfo {
            state: if wait.is_some() { TaskInfo::DELAYED } else { TaskInfo::WAITING }.into(),
            due: Some(self.moment(due)),
            starts_in_secs: wait.map(seconds),
            ..self.outline(task)
        }
    }

    fn in_backlog(
        &self,
        task: &Task,
        domain: DomainKey,
        place: Option<i64>,
        unstarted: &Unstarted,
    ) -> TaskInfo {
        // Only one that keeps its key waits for its retry here.
        if task.due_us > self.cx.now && task.attempts > 0 {
            return self.not_in_line(task, task.due_us);
        }
        let backlog = BacklogId::of(domain, task);
        let forwarded = self.of_domain(unstarted, domain).filter(|_| backlog.key().is_none());
        let ahead = forwarded.count() as u64 + self.backlogs.ahead(backlog, task.order, place);
        let of_key = backlog.key().and_then(|key| self.per_key.blocker(domain, key, self.cx.now));
        let reason = match self.waits_for(domain) {
            Some(pause @ (WaitReason::Paused | WaitReason::PoolPaused)) => pause,
            of_domain => of_key.or(of_domain).unwrap_or(WaitReason::FreeSlot),
        };
        self.in_line(task, domain, ahead, reason)
    }

    fn in_line(&self, task: &Task, domain: DomainKey, ahead: u64, reason: WaitReason) -> TaskInfo {
        use WaitReason::{KeyHold, NoWorkers, Paused, PoolPaused};
        let has_end = !matches!(reason, PoolPaused | Paused | NoWorkers | KeyHold);
        let holds = [None, Some(domain)].map(|it| self.scheduling.held_for(it, self.cx.now));
        let held = seconds(holds.into_iter().flatten().max().unwrap_or(0));
        let pace = self.pace(task, domain).filter(|_| has_end);
        TaskInfo {
            state: TaskInfo::WAITING.into(),
            due: Some(self.moment(task.due_us)),
            waits_for: Some(reason),
            ahead: Some(ahead),
            // It starts when those ahead have, and one more has made way.
            starts_in_secs: pace.map(|pace| held + (ahead + 1) as f64 / pace),
            ..self.outline(task)
        }
    }

    /// How many of the tasks ahead of this one start in a second, if there is any way to tell.
    fn pace(&self, task: &Task, domain: DomainKey) -> Option<f64> {
        let (pool, own) = (&self.cx.settings, self.domains.settings(domain));
        let is_aside = BacklogId::of(domain, task).key().is_some();
        let for_key = own.max_running_per_key.filter(|_| is_aside).map_or(u64::MAX, u64::from);
        let slots = self.scheduling.in_flight(domain).min(self.workers.all_slots()).min(for_key);
        let run_time = self.scheduling.domain_limits(domain, self.cx.now).run_time;
        let rate = |limit: Option<RateLimit>| limit.filter(|it| !it.shadow).map(per_second);
        let by_rate =
            [pool.rate_limit, own.rate_limit, own.rate_limit_per_key.filter(|_| is_aside)];
        let by_cost = [pool.cost_limit, own.cost_limit].map(|it| Some(rate(it)? / task.cost()));
        let by_slots = run_time.map(|time| slots.max(1) as f64 / seconds(time.max(1)));
        by_rate.map(rate).into_iter().chain(by_cost).chain([by_slots]).flatten().reduce(f64::min)
    }

    fn outline(&self, task: &Task) -> TaskInfo {
        let history = task.history.iter().filter(|it| it.outcome != Status::Completed.as_str());
        TaskInfo {
            id: task.id(),
            uid: task.uid,
            domain: task.domain.clone(),
            pool: self.cx.pool.to_string(),
            attempt: task.attempts,
            error: task.history.last().map(|it| it.error.clone()).filter(|it| !it.is_empty()),
            priority: task.priority(),
            key: task.key().map(str::to_owned),
            task_type: task.decoded_properties().kind,
            arrived: Some(self.moment(task.arrived_us)),
            history: history.map(|it| AttemptInfo::of(it, |time| self.moment(time))).collect(),
            ..TaskInfo::default()
        }
    }

    pub(super) fn moment(&self, pool_time: Micros) -> Moment {
        Moment::from_micros(self.cx.clock.utc(pool_time))
    }
}
