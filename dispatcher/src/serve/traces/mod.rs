//! Sending the pools' spans to an OpenTelemetry collector. A slow or dead one costs only spans.

mod environment;
mod spans;

use std::{mem, sync::Arc, time::Duration};

use opentelemetry_sdk::trace::SpanExporter as _;
use parking_lot::Mutex;
use tds_pool::{Quota, Sampler, Span};
use tds_wire::DomainName;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// As many again may be on their way to the collector.
const MAX_WAITING: usize = 32_768;
const SPANS_PER_REQUEST: usize = 512;
const GATHERING: Duration = Duration::from_millis(200);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(2);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

pub(super) struct Traces {
    pub(super) sampler: Sampler,
    exporter: environment::Exporter,
    waiting: Mutex<Waiting>,
    arrival: Notify,
}

struct Waiting {
    spans: Vec<Span>,
    quota: Quota<DomainName>,
    /// Since the last warning.
    dropped: usize,
    next_warning: Instant,
}

impl Traces {
    /// `None` unless the `OTEL_*` variables ask for traces. They are often set for all of a
    /// cluster's programs at once, so one that tds cannot follow does not stop it.
    pub(super) fn from_environment(dispatcher: &str) -> Option<Arc<Self>> {
        let exporter = environment::exporter(dispatcher)
            .inspect_err(|error| tracing::error!("no traces are sent: {error:#}"))
            .ok()??;
        tracing::info!("sending traces over OTLP");
        let quota = Quota::new(MAX_WAITING);
        let waiting =
            Waiting { spans: Vec::new(), quota, dropped: 0, next_warning: Instant::now() };
        let (sampler, waiting) = (environment::sampler(), waiting.into());
        Some(Arc::new(Self { sampler, exporter, waiting, arrival: Notify::new() }))
    }

    pub(super) fn add(&self, spans: Vec<Span>) {
        if spans.is_empty() {
            return;
        }
        let mut waiting = self.waiting.lock();
        for span in spans {
            if waiting.quota.has_room_for(&span.domain) {
                waiting.quota.count(&span.domain);
                waiting.spans.push(span);
            } else {
                waiting.dropped += 1;
            }
        }
        self.arrival.notify_one();
    }

    /// Sends spans until `work` is done, and then tries briefly to send the last.
    pub(super) async fn beside<T>(traces: Option<Arc<Self>>, work: impl Future<Output = T>) -> T {
        let Some(traces) = traces else { return work.await };
        let stop = CancellationToken::new();
        let sending = super::spawn(traces.run(stop.clone()));
        let outcome = work.await;
        stop.cancel();
        let _ = timeout(PATIENCE_AT_EXIT, sending).await;
        outcome
    }

    async fn run(self: Arc<Self>, stop: CancellationToken) {
        loop {
            let gathering = async {
                self.arrival.notified().await;
                sleep(GATHERING).await;
            };
            let is_last = stop.run_until_cancelled(gathering).await.is_none();
            self.send_waiting().await;
            if is_last {
                return;
            }
        }
    }

    async fn send_waiting(&self) {
        let mut spans = {
            let mut waiting = self.waiting.lock();
            waiting.quota.reset();
            mem::take(&mut waiting.spans).into_iter()
        };
        while let left @ 1.. = spans.len() {
            let batch = spans.by_ref().take(SPANS_PER_REQUEST).map(spans::describe).collect();
            // The exporter has tried again already, where that could help.
            if let Err(error) = self.exporter.current().export(batch).await {
                return self.warn_of_losses(left, &error.to_string());
            }
        }
        self.warn_of_losses(0, "they came faster than the collector took them");
    }

    fn warn_of_losses(&self, more: usize, cause: &str) {
        let mut waiting = self.waiting.lock();
        waiting.dropped += more;
        if waiting.dropped > 0 && Instant::now() >= waiting.next_warning {
            waiting.next_warning = Instant::now() + BETWEEN_WARNINGS;
            let spans = mem::take(&mut waiting.dropped);
            drop(waiting);
            tracing::warn!(spans, cause, "spans were dropped");
        }
    }
}
