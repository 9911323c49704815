//! Choosing the tasks to trace, and making their spans.
//!
//! A task is chosen once, on arrival, and carries the choice with it. So a trace is whole or absent,
//! and a waiting task costs nothing here.

mod quota;
mod reasons;

use std::{collections::HashMap, mem, ops::Range, sync::Arc};

use rand::RngExt;
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{
    DomainName, Name,
    record::{Status, Task},
    status::{AttemptEnd, WaitReason},
    trace::{Trace, TraceParent},
};

pub use self::quota::Quota;
use self::reasons::Reasons;
use crate::{
    context::Context,
    keys::DomainKey,
    lifecycle::{Ending, Report},
    span::{self, Part, Span, Stage},
};

const TASKS_PER_SECOND: usize = 4096;
/// The waits of domains past this many have the reason `unknown`.
const MAX_WATCHED: usize = 2048;
const LOOK_EVERY: Micros = 100 * MILLISECOND;
const MAX_TEXT: usize = 256;

/// Whether to trace a task with this parent, in the trace with this id.
pub type Sampler = Arc<dyn Fn(Option<TraceParent>, u128) -> bool + Send + Sync>;

pub(crate) struct Traces {
    sampler: Sampler,
    quota: Quota<DomainKey>,
    next_reset: Micros,
    watched: HashMap<DomainName, Reasons>,
    /// Those that have had a sampled task or attempt in this turn.
    changed: Vec<DomainName>,
    next_look: Micros,
    spans: Vec<Span>,
}

impl Traces {
    pub(crate) fn new(sampler: Sampler) -> Self {
        Self {
            sampler,
            quota: Quota::new(TASKS_PER_SECOND),
            next_reset: 0,
            watched: HashMap::new(),
            changed: Vec::new(),
            next_look: 0,
            spans: Vec::new(),
        }
    }

    pub(crate) fn take_spans(&mut self) -> Vec<Span> {
        mem::take(&mut self.spans)
    }

    pub(crate) fn arrive(
        &mut self,
        task: &mut Task,
        domain: DomainKey,
        is_replay: bool,
        cx: &mut Context,
    ) {
        if cx.now >= self.next_reset {
            self.next_reset = cx.now + SECOND;
            self.quota.reset();
        }
        // A replayed task is chosen afresh.
        task.terms.iter_mut().for_each(|terms| terms.trace = None);
        if !self.quota.has_room_for(&domain) {
            return;
        }
        let parent = TraceParent::of_encoded(&task.properties);
        let own_id = (u128::from(task.uid.high) << 64 | u128::from(task.uid.low)).max(1);
        let (id, client_span) = parent.map_or((own_id, 0), |it| (it.trace_id, it.span_id));
        if !(self.sampler)(parent, id) {
            return;
        }
        self.quota.count(&domain);
        // A task that is read again after a crash keeps the ids that its worker was given.
        let first_span = if is_replay { cx.random.random() } else { task.uid.low };
        task.terms.get_or_insert_default().trace = Some(Trace::new(id, client_span, first_span));
        let stage = Stage::Submit { id: task.id(), bytes: task.body.len() };
        self.add(task, stage, Part::Attempt, task.arrived_us..task.arrived_us, cx);
    }

    /// The wait for the task's next attempt is over.
    pub(crate) fn end_wait(&mut self, task: &Task, end: Micros, cx: &Context) {
        if task.trace().is_none() {
            return;
        }
        let (last, attempt) = (task.history.last(), task.attempts.saturating_add(1));
        let start = last.map_or(0, |it| it.ended_us).max(task.arrived_us).min(end);
        let due = task.due_us.clamp(start, end);
        if due > start {
            let reason = match last.filter(|_| task.attempts > 0) {
                None => "delay",
                Some(last) if last.outcome == AttemptEnd::Defer.as_str() => "defer",
                Some(_) => "retry",
            };
            self.add(task, Stage::Wait { attempt, reason }, Part::Delay, start..due, cx);
        }
        if due < end || due == start {
            let reason = self.watched.get(&*task.domain).and_then(|it| it.main_one(&(due..end)));
            let reason = reason.map_or("unknown", WaitReason::as_str);
            self.add(task, Stage::Wait { attempt, reason }, Part::Wait, due..end, cx);
        }
    }

    /// The task has counted the attempt already.
    pub(crate) fn end_attempt(
        &mut self,
        task: &Task,
        report: &Report,
        (group, worker): (&Name, &str),
        started: Micros,
        cx: &Context,
    ) {
        if task.trace().is_none() {
            return;
        }
        let (attempt, end, group) = (task.attempts, report.end, group.clone());
        let (worker, error) = (shortened(worker), shortened(&report.error));
        let stage = Stage::Attempt { attempt, end, group, worker, error };
        self.add(task, stage, Part::Attempt, started..cx.now, cx);
    }

    pub(crate) fn end_task(&mut self, task: &Task, ending: &Ending, cx: &Context) {
        if task.trace().is_none() {
            return;
        }
        let since = task.history.last().map_or(0, |it| it.ended_us).max(task.arrived_us);
        let has_run = matches!(ending.status, Status::Completed | Status::Failed);
        if !has_run && since < cx.now {
            self.end_wait(task, cx.now, cx);
        }
        let stage = Stage::Task {
            id: task.id(),
            task_type: task.decoded_properties().kind,
            status: ending.status,
            attempts: task.attempts,
            error: shortened(&ending.error),
        };
        self.add(task, stage, Part::Attempt, task.arrived_us.min(cx.now)..cx.now, cx);
    }

    fn add(&mut self, task: &Task, stage: Stage, part: Part, time: Range<Micros>, cx: &Context) {
        let (Some(trace), Ok(domain)) = (task.trace(), DomainName::new(&task.domain)) else {
            return;
        };
        if self.changed.last() != Some(&domain) {
            self.changed.push(domain.clone());
        }
        let (id, parent) = span::ids(trace, &stage, part);
        let time = cx.clock.utc(time.start)..cx.clock.utc(time.end);
        let (trace_id, pool, uid) = (trace.id(), cx.pool.clone(), task.uid);
        self.spans.push(Span { trace_id, id, parent, time, pool, domain, uid, stage });
    }

    /// Notes why domains wait. `reason` gives `None` for one with no task. The `largest` are
    /// watched too, since their sampled tasks may have arrived under an earlier owner.
    pub(crate) fn look<'a>(
        &mut self,
        now: Micros,
        largest: impl Iterator<Item = &'a DomainName>,
        reason: impl Fn(&DomainName) -> Option<WaitReason>,
    ) {
        if now >= self.next_look {
            self.next_look = now + LOOK_EVERY;
            self.watched.retain(|name, all| reason(name).map(|it| all.note(now, it)).is_some());
            self.changed.extend(largest.filter(|&it| !self.watched.contains_key(it)).cloned());
        }
        for name in self.changed.drain(..) {
            let has_room = self.watched.len() < MAX_WATCHED || self.watched.contains_key(&name);
            if has_room && let Some(reason) = reason(&name) {
                self.watched.entry(name).or_default().note(now, reason);
            }
        }
    }
}

fn shortened(text: &str) -> String {
    tds_wire::truncate(text, MAX_TEXT).to_owned()
}
