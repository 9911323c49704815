//! What is heard of a task after its forward: workers' replies, what their queues dead-letter, and
//! silence.

use tds_scheduler::{MILLISECOND, Micros, SECOND, micros};
use tds_wire::{
    Message,
    control::Signal,
    header, pack,
    record::{Assignment, Outcome, Ticket},
    status::AttemptEnd,
};

use super::{Forward, Start, Workers};
use crate::{
    WorkerQueueId,
    context::Context,
    keys::TaskKey,
    lifecycle::{News, Report, Timing},
};

const WARN_EVERY: Micros = 10 * SECOND;
/// An SDK worker enforces the timeout itself, and has this long to say so.
const SDK_GRACE: Micros = 2 * SECOND;
/// After a break in its ownership, an owner first reads the outcomes that have piled up.
const CATCH_UP: Micros = 2 * SECOND;
/// A forward that expired is reported within this, so one that is not has really started.
const SURELY_STARTED: Micros = 300 * MILLISECOND;
/// A forward that may never have been sent is given up after this long without a sign.
const DOUBT: Micros = 10 * SECOND;

/// How far a task has come that a worker has taken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    /// The best guess at how long it has run.
    pub(crate) age: Micros,
    /// When the worker was known to have it.
    pub(crate) taken_by: Micros,
    pub(crate) has_surely_started: bool,
    pub(crate) is_with_sdk_worker: bool,
}

impl Workers {
    /// If a worker queue has dead-lettered this message: its tasks, and what that means for each.
    pub(crate) fn read_returned(
        &mut self,
        message: &Message,
        cx: &mut Context,
    ) -> Option<Vec<(TaskKey, News)>> {
        let headers = &message.properties.headers;
        let came_from = headers.text(header::LAST_DEATH_QUEUE)?;
        self.queues().find(|queue| queue.name == came_from)?;
        let reason = headers.text(header::LAST_DEATH_REASON)?;
        // RabbitMQ 4.3 keeps what a worker gives back until it expires. Such a forward had left its
        // queue long before that.
        let was_taken = |run: &Forward| {
            run.start.zip(run.expires).is_some_and(|(it, end)| it.certain + SECOND < end)
                || (run.is_at_most_once && run.has_reported && run.start.is_some())
        };
        let tasks = self.tasks_in(message).into_iter().map(|task| match &*reason {
            "expired" if !was_taken(&self.forwards[task]) => (task, News::Unstarted),
            // A worker of tds 0.1 cannot read it, and has not yet been heard of.
            "rejected" if pack::compressed::was_compressed(message) => (task, News::Unstarted),
            "rejected" => {
                (task, News::Ended(Report::new(AttemptEnd::Retry, "the worker rejected it")))
            }
            _ => (task, News::Interrupted),
        });
        let tasks = Vec::from_iter(tasks);
        tasks.iter().for_each(|&(task, _)| self.mark_task_taken(task, cx));
        Some(tasks)
    }

    /// The tasks of a forward that are still in flight, in the order of their backlogs.
    pub(super) fn tasks_in(&self, message: &Message) -> Vec<TaskKey> {
        let tickets = Assignment::tickets_in(message);
        let mut tasks =
            Vec::from_iter(tickets.iter().filter_map(|it| self.tickets.get(it)).copied());
        tasks.sort_unstable_by_key(|&task| (self.forwards[task].order, task));
        tasks.dedup();
        tasks
    }

    /// The outcomes in a worker's reply. One that cannot be read is an outcome of no task.
    pub(crate) fn read_reply(&mut self, message: &Message, cx: &Context) -> Vec<Outcome> {
        if let Some(flaw) = Outcome::flaw(message)
            && cx.now >= self.next_reply_warning
        {
            let worker = message.properties.app_id.as_deref().unwrap_or_default();
            tracing::warn!(pool = %cx.pool, worker, flaw, "a header of a worker's reply was ignored");
            self.next_reply_warning = cx.now + WARN_EVERY;
        }
        Outcome::read(message).unwrap_or_else(|_| vec![Outcome::default()])
    }

    /// The task that a worker has sent an outcome for, unless that comes too late.
    pub(crate) fn hear_from(
        &mut self,
        worker: &str,
        outcome: &Outcome,
        cx: &mut Context,
    ) -> Option<TaskKey> {
        let task = *self.tickets.get(&outcome.ticket)?;
        self.mark_task_taken(task, cx);
        let run = &mut self.forwards[task];
        (run.units, run.may_repeat) =
            (outcome.cost.or(run.units), run.may_repeat || outcome.may_repeat);
        run.has_reported = true;
        if !outcome.progress.is_empty() {
            run.progress = Some(outcome.progress.as_str().into());
        }
        if std::mem::take(&mut run.may_be_unsent) {
            cx.changes.tasks.push(task);
        }
        self.queue_mut(self.forwards[task].queue).hear_from(worker);
        Some(task)
    }

    /// The units that the task's worker says that it has used.
    pub(crate) fn reported_units(&self, task: TaskKey) -> Option<f64> {
        self.forwards[task].units
    }

    /// Whether the task's worker has said that it is safe to repeat.
    pub(crate) fn may_repeat(&self, task: TaskKey) -> bool {
        self.forwards[task].may_repeat
    }

    /// Whether the task went to a plain worker that has said nothing of it.
    pub(crate) fn is_unreported(&self, task: TaskKey) -> bool {
        !self.forwards[task].has_reported && !self.queue(self.forwards[task].queue).is_packed()
    }

    /// Returns the latest moment at which the task can have started.
    pub(crate) fn hear_heartbeat(
        &mut self,
        task: TaskKey,
        run_us: Option<Micros>,
        now: Micros,
    ) -> Micros {
        self.forwards[task].last_sign = now;
        now.saturating_sub(run_us.unwrap_or(0)).max(self.forwards[task].forwarded)
    }

    /// Something was heard of this task, so it and all before it have left their queue.
    pub(super) fn mark_task_taken(&mut self, task: TaskKey, cx: &mut Context) {
        let Forward { queue, number, start, .. } = self.forwards[task];
        if start.is_none() {
            self.mark_taken(queue, number, cx);
        }
    }

    /// The queue's messages up to this number have left it.
    pub(super) fn mark_taken(&mut self, id: WorkerQueueId, number: u64, cx: &mut Context) {
        while let Some(forward) = self.queue_mut(id).pop_through(number) {
            let start = Start { likely: forward.likely_start.unwrap_or(cx.now), certain: cx.now };
            for &task in forward.tickets.iter().filter_map(|ticket| self.tickets.get(ticket)) {
                (self.forwards[task].start, self.forwards[task].last_sign) = (Some(start), cx.now);
                cx.changes.tasks.push(task);
            }
        }
    }

    /// Each task in flight, with its progress if a worker has taken it.
    pub(crate) fn all_progress(
        &self,
        now: Micros,
    ) -> impl Iterator<Item = (TaskKey, Option<Progress>)> {
        let mut tasks = Vec::from_iter(self.tickets.values().copied());
        tasks.sort_unstable();
        tasks.into_iter().map(move |task| (task, self.progress(task, now)))
    }

    pub(crate) fn progress(&self, task: TaskKey, now: Micros) -> Option<Progress> {
        let run = self.forwards.get(task)?;
        let Start { likely, certain } = run.start?;
        Some(Progress {
            age: now.saturating_sub(likely),
            taken_by: certain,
            has_surely_started: now > certain + SURELY_STARTED,
            is_with_sdk_worker: self.queue(run.queue).is_packed(),
        })
    }

    /// The tasks in flight that do not run yet. Workers that announce their slots may have taken
    /// more tasks than that, and start them in order.
    pub(crate) fn unstarted(&self) -> Vec<TaskKey> {
        let mut unstarted = Vec::new();
        for id in self.queue_ids() {
            let forwards = self.tickets.values().map(|&task| (task, &self.forwards[task]));
            let mut own = Vec::from_iter(forwards.filter(|(_, run)| run.queue == id));
            own.sort_unstable_by_key(|&(task, run)| {
                (!run.has_reported, run.number, run.order, task)
            });
            let queue = self.queue(id);
            let slots =
                if queue.has_announced_slots() { queue.slots() as usize } else { own.len() };
            let waiting = own.into_iter().enumerate().filter(|&(place, (_, run))| {
                run.start.is_none() || (place >= slots && !run.has_reported)
            });
            unstarted.extend(waiting.map(|(_, (task, _))| task));
        }
        unstarted.sort_unstable();
        unstarted
    }

    pub(crate) fn reported_progress(&self, task: TaskKey) -> Option<&str> {
        self.forwards[task].progress.as_deref()
    }

    pub(crate) fn task_with(&self, ticket: Ticket) -> Option<TaskKey> {
        self.tickets.get(&ticket).copied()
    }

    /// The ticket of the task's forward, and how long ago that was.
    pub(crate) fn ticket_and_age(&self, task: TaskKey, now: Micros) -> (Ticket, Micros) {
        (self.forwards[task].ticket, now.saturating_sub(self.forwards[task].forwarded))
    }

    /// Whether the start of the task's attempt has yet to be observed. It counts as observed from now on.
    pub(crate) fn take_start(&mut self, task: TaskKey) -> bool {
        !std::mem::replace(&mut self.forwards[task].is_start_observed, true)
    }

    /// The report for an attempt that has run or been silent for too long.
    pub(crate) fn timeout(&self, task: TaskKey, cx: &Context) -> Option<Report> {
        let (run, silence) = (&self.forwards[task], cx.settings.heartbeat_timeout);
        let ran = cx.now.saturating_sub(run.start?.certain);
        let grace = if self.queue(run.queue).is_packed() { SDK_GRACE } else { 0 };
        if cx.now < self.last_cut_off + CATCH_UP {
            None
        } else if cx.settings.timeout.is_some_and(|it| ran > micros(it).saturating_add(grace)) {
            Some(Report::timed_out(&cx.settings))
        } else if run.may_be_unsent && cx.now > run.last_sign + DOUBT {
            Some(Report::in_doubt(
                AttemptEnd::TimedOut,
                "a dispatcher stopped while it forwarded it",
            ))
        } else {
            let reason =
                || format!("its worker was silent for the heartbeat_timeout of {silence:?}");
            let is_silent = cx.now.saturating_sub(run.last_sign) > micros(silence);
            is_silent.then(|| Report::in_doubt(AttemptEnd::TimedOut, reason()))
        }
    }

    /// When the task's attempt began and how long it took, if it ends now.
    pub(crate) fn timing(&self, task: TaskKey, reported: Option<Micros>, now: Micros) -> Timing {
        let Forward { queue, forwarded, start, .. } = self.forwards[task];
        let taken = start.map(|start| start.likely);
        let guess = now.saturating_sub(taken.unwrap_or(forwarded));
        // A worker's clock cannot make a task older than its forward.
        let run_us = reported.unwrap_or(guess).min(now.saturating_sub(forwarded));
        // A plain worker is taken to start what it has, while an SDK worker may keep it waiting.
        let started_by =
            start.filter(|_| !self.queue(queue).is_packed()).map_or(now, |it| it.certain);
        let latest_start = if reported.is_some() { now - run_us } else { started_by };
        Timing { forwarded, taken, latest_start, run_us }
    }

    /// Gives up the task's ticket, and returns its group. With `ran`, a worker has had it for that
    /// long, and the slot is free again.
    pub(crate) fn finish(&mut self, task: TaskKey, ran: Option<Micros>, now: Micros) -> usize {
        let Forward { ticket, queue: id, forwarded, in_flight_then, is_long, .. } =
            self.forwards[task];
        self.forwards.remove(task);
        self.tickets.remove(&ticket);
        let queue = self.queue_mut(id);
        queue.in_flight -= 1;
        queue.long_in_flight -= u32::from(is_long);
        ran.into_iter()
            .for_each(|run_us| queue.count_finished(now, run_us, forwarded, in_flight_then));
        id.group
    }

    /// The task's worker has gone away. Returns whether it surely died, and did not just give the task back.
    pub(crate) fn note_interruption(&mut self, task: TaskKey) -> bool {
        let queue = self.queue_mut(self.forwards[task].queue);
        queue.probe.hasten();
        queue.is_packed()
    }

    /// Tells the task's worker, if it is one that listens, that its attempt no longer counts.
    pub(crate) fn abandon(&mut self, task: TaskKey, cx: &Context) {
        let Forward { ticket, queue, .. } = self.forwards[task];
        self.stopped.extend(self.queue(queue).has_announced_slots().then_some(ticket));
        if !self.queue(queue).is_packed() {
            let longest = micros(cx.settings.heartbeat_timeout);
            self.queue_mut(queue).counted.excused_until = cx.now.saturating_add(longest);
        }
    }

    pub(crate) fn signal_stops(&mut self, cx: &mut Context) {
        if !self.stopped.is_empty() {
            cx.send_notice(Signal::Stop(std::mem::take(&mut self.stopped)).to_message(&cx.pool));
        }
    }
}
