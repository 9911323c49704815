//! A pool's span in OpenTelemetry's terms.

use std::time::{Duration, UNIX_EPOCH};

use opentelemetry::{
    InstrumentationScope, KeyValue, Value,
    trace::{self, SpanContext, SpanKind, TraceFlags, TraceState},
};
use opentelemetry_sdk::trace::SpanData;
use tds_pool::{Span, Stage};
use tds_wire::{record::Status, status::AttemptEnd};

pub(super) fn describe(span: Span) -> SpanData {
    let Span { trace_id, id, parent, time, pool, domain, uid, stage } = span;
    let mut attributes = Vec::with_capacity(10);
    let mut set = |key: &'static str, value: Value| {
        if !matches!(&value, Value::String(text) if text.as_str().is_empty()) {
            attributes.push(KeyValue::new(key, value));
        }
    };
    set("messaging.system", "tds".into());
    set("messaging.destination.name", pool.to_string().into());
    set("tds.domain", domain.to_string().into());
    set("tds.uid", uid.to_string().into());
    let parent_span_is_remote = parent != 0 && matches!(stage, Stage::Task { .. });
    let (name, span_kind, error) = match stage {
        Stage::Task { id, task_type, status, attempts, error } => {
            set("messaging.message.id", id.into());
            set("tds.type", task_type.unwrap_or_default().into());
            set("tds.status", status.as_str().into());
            set("tds.attempts", i64::from(attempts).into());
            let is_error = matches!(status, Status::Failed | Status::Rejected | Status::Expired);
            ("task", SpanKind::Internal, is_error.then_some(error))
        }
        Stage::Submit { id, bytes } => {
            set("messaging.message.id", id.into());
            set("messaging.message.body.size", (bytes as i64).into());
            ("submit", SpanKind::Producer, None)
        }
        Stage::Wait { attempt, reason } => {
            set("tds.attempt", i64::from(attempt).into());
            set("tds.wait.reason", reason.into());
            ("wait", SpanKind::Internal, None)
        }
        Stage::Attempt { attempt, end, group, worker, error } => {
            set("tds.attempt", i64::from(attempt).into());
            set("tds.outcome", end.as_str().into());
            set("tds.group", group.to_string().into());
            set("tds.worker", worker.into());
            let is_fine =
                matches!(end, AttemptEnd::Completed | AttemptEnd::Defer | AttemptEnd::Cancelled);
            ("attempt", SpanKind::Consumer, (!is_fine).then_some(error))
        }
    };
    SpanData {
        span_context: span_context(trace_id, id, true, false),
        parent_span_id: parent.into(),
        parent_span_is_remote,
        span_kind,
        name: format!("{name} {pool}").into(),
        start_time: UNIX_EPOCH + Duration::from_micros(time.start),
        end_time: UNIX_EPOCH + Duration::from_micros(time.end),
        attributes,
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: error.map_or(trace::Status::Unset, trace::Status::error),
        instrumentation_scope: InstrumentationScope::builder("tds").build(),
    }
}

pub(super) fn span_context(
    trace: u128,
    span: u64,
    is_sampled: bool,
    is_remote: bool,
) -> SpanContext {
    let flags = TraceFlags::default().with_sampled(is_sampled);
    SpanContext::new(trace.into(), span.into(), flags, is_remote, TraceState::NONE)
}
