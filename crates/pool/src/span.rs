//! A stretch of a sampled task's life.

use std::ops::Range;

use bytes::Bytes;
use tds_scheduler::Micros;
use tds_wire::{
    DomainName, Name, Properties,
    record::{Status, Task, Uid},
    status::AttemptEnd,
    trace::{TRACEPARENT, Trace, TraceParent},
};

/// The span of the whole task is the parent of the others.
const WHOLE_TASK: u64 = 0;
const SUBMIT: u64 = 1;

/// The spans that each attempt has an id for.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Delay,
    Wait,
    Attempt,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub trace_id: u128,
    pub id: u64,
    /// It is 0 for the root of a trace.
    pub parent: u64,
    /// In UTC.
    pub time: Range<Micros>,
    pub pool: Name,
    pub domain: DomainName,
    pub uid: Uid,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// From its arrival to its end.
    Task {
        id: String,
        task_type: Option<String>,
        status: Status,
        attempts: u32,
        error: String,
    },
    /// Its arrival.
    Submit {
        id: String,
        bytes: usize,
    },
    Wait {
        attempt: u32,
        reason: &'static str,
    },
    Attempt {
        attempt: u32,
        end: AttemptEnd,
        group: Name,
        worker: String,
        error: String,
    },
}

/// The ids of a span and of its parent. `part` tells the two kinds of wait apart.
pub(crate) fn ids(trace: Trace, stage: &Stage, part: Part) -> (u64, u64) {
    let number = match *stage {
        Stage::Task { .. } => return (trace.span(WHOLE_TASK), trace.client_span),
        Stage::Submit { .. } => SUBMIT,
        Stage::Wait { attempt, .. } | Stage::Attempt { attempt, .. } => number_of(attempt, part),
    };
    (trace.span(number), trace.span(WHOLE_TASK))
}

fn number_of(attempt: u32, part: Part) -> u64 {
    3 * u64::from(attempt) + part as u64
}

/// Names the span of the task's next attempt as the parent of whatever its worker traces.
pub(crate) fn pass_on(task: &Task, properties: &mut Properties) {
    if let Some(trace) = task.trace() {
        let span_id = trace.span(number_of(task.attempts.saturating_add(1), Part::Attempt));
        let parent = TraceParent { trace_id: trace.id(), span_id, is_sampled: true };
        properties.headers.set_text(TRACEPARENT, parent.to_string());
    }
}

/// The task's encoded properties, after [`pass_on`].
pub(crate) fn passed_on(task: &Task) -> Bytes {
    let changed = task.trace().and_then(|_| {
        let mut properties = task.decoded_properties();
        pass_on(task, &mut properties);
        properties.encode().ok()
    });
    changed.unwrap_or_else(|| task.properties.clone())
}
