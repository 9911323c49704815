//! An OTLP collector on loopback.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::eventually_some;

pub(super) struct Collector {
    pub(super) url: String,
    spans: Arc<Mutex<Vec<Span>>>,
    _server: AbortOnDropHandle<()>,
}

/// Ids are in hexadecimal.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub(super) name: String,
    pub(super) trace: String,
    pub(super) id: String,
    pub(super) parent: String,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) error: String,
    /// With those of its resource, and the headers of its request.
    attributes: BTreeMap<String, String>,
}

impl Span {
    pub(super) fn get(&self, attribute: &str) -> &str {
        self.attributes.get(attribute).map_or("", String::as_str)
    }
}

impl Collector {
    pub(super) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let spans = Arc::<Mutex<Vec<Span>>>::default();
        let kept = spans.clone();
        let take = async move |headers: HeaderMap, body: Bytes| {
            kept.lock().extend(read(&headers, body));
        };
        let routes = Router::new().route("/v1/traces", post(take));
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, spans, _server: AbortOnDropHandle::new(server) }
    }

    pub(super) fn spans(&self) -> Vec<Span> {
        self.spans.lock().clone()
    }

    /// The spans of a task once it has ended: that of the whole task, and then the rest as they came.
    pub(super) async fn of_task(&self, id: &str) -> (Span, Vec<Span>) {
        let is_it =
            |it: &Span| it.name.starts_with("task ") && it.get("messaging.message.id") == id;
        let found = async || self.spans().into_iter().find(is_it);
        let task = eventually_some(&format!("the span of the task {id}"), found).await;
        let parts = self.spans().into_iter().filter(|span| span.parent == task.id).collect();
        (task, parts)
    }
}

fn read(headers: &HeaderMap, body: Bytes) -> Vec<Span> {
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let mut spans = Vec::new();
    for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
        let mut shared = texts(batch.resource.unwrap().attributes);
        shared.extend(headers.iter().map(|(k, v)| (k.to_string(), v.to_str().unwrap().into())));
        spans.extend(batch.scope_spans.into_iter().flat_map(|it| it.spans).map(|span| Span {
            name: span.name,
            trace: hex(span.trace_id),
            id: hex(span.span_id),
            parent: hex(span.parent_span_id),
            start_ns: span.start_time_unix_nano,
            end_ns: span.end_time_unix_nano,
            error: span.status.unwrap_or_default().message,
            attributes: texts(span.attributes).into_iter().chain(shared.clone()).collect(),
        }));
    }
    spans
}

fn texts(attributes: Vec<KeyValue>) -> BTreeMap<String, String> {
    let text = |attribute: KeyValue| match attribute.value.unwrap().value.unwrap() {
        Value::StringValue(text) => (attribute.key, text),
        Value::IntValue(number) => (attribute.key, number.to_string()),
        other => panic!("{other:?}"),
    };
    attributes.into_iter().map(text).collect()
}
