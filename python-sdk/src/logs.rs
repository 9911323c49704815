//! The SDKs' log lines, kept until Python fetches them.

use std::{fmt, fmt::Write, mem, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{Event, Level, Metadata, Subscriber, field::Field};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

/// Python may not run for a long time. Later lines are then left out.
const MAX_LINES: usize = 1000;

/// The name of its logger, its level in `logging`, and its text.
pub(crate) type Line = (&'static str, u8, String);

#[derive(Default)]
pub(crate) struct Log {
    lines: Mutex<Vec<Line>>,
    pub(crate) arrived: Notify,
}

impl Log {
    pub(crate) fn subscriber(self: &Arc<Self>) -> impl Subscriber + use<> {
        tracing_subscriber::registry().with(Writer(self.clone()))
    }

    pub(crate) fn take(&self) -> Vec<Line> {
        mem::take(&mut self.lines.lock())
    }
}

struct Writer(Arc<Log>);

impl<S: Subscriber> Layer<S> for Writer {
    /// The AMQP library's own lines can hold the password.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.is_event() && metadata.target().starts_with("tds")
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let metadata = event.metadata();
        let is_of_worker = metadata.target().starts_with("tds_worker");
        let level = match *metadata.level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let mut lines = self.0.lines.lock();
        if lines.len() < MAX_LINES {
            lines.push((if is_of_worker { "tds.worker" } else { "tds.client" }, level, text));
            self.0.arrived.notify_one();
        }
    }
}
