//! Passing the current OpenTelemetry span on to a task.

use std::sync::Arc;

use opentelemetry::{Context, trace::TraceContextExt};
use tds_wire::trace::{TRACEPARENT, TRACESTATE, TraceParent};

use crate::template::Template;

/// A `traceparent` that the caller has set stays.
pub(crate) fn in_current_span(mut template: Arc<Template>) -> Arc<Template> {
    Context::map_current(|cx| {
        let span = cx.span();
        let span = span.span_context();
        if !span.is_valid() || template.has_header(TRACEPARENT) {
            return;
        }
        let parent = TraceParent {
            trace_id: u128::from_be_bytes(span.trace_id().to_bytes()),
            span_id: u64::from_be_bytes(span.span_id().to_bytes()),
            is_sampled: span.is_sampled(),
        };
        let headers = &mut Arc::make_mut(&mut template).properties_mut().headers;
        headers.set_text(TRACEPARENT, parent.to_string());
        let state = span.trace_state().header();
        if !state.is_empty() {
            headers.set_text(TRACESTATE, state);
        }
    });
    template
}
