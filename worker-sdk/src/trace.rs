//! Running a handler in its task's OpenTelemetry trace.

use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
use tds_wire::trace::{TRACESTATE, TraceParent};

use crate::Context;

impl Context {
    /// The task's trace, if it has a valid `traceparent`. It is the current context in a handler
    /// of a [`Worker`](crate::Worker), so only a task that the handler spawns needs this.
    pub fn trace_context(&self) -> Option<opentelemetry::Context> {
        let TraceParent { trace_id, span_id, is_sampled } = TraceParent::of(self.headers())?;
        let state = self.header(TRACESTATE).and_then(|text| text.parse().ok()).unwrap_or_default();
        let flags = TraceFlags::default().with_sampled(is_sampled);
        let parent = SpanContext::new(trace_id.into(), span_id.into(), flags, true, state);
        Some(opentelemetry::Context::new().with_remote_span_context(parent))
    }
}
