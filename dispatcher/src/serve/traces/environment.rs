//! What the standard `OTEL_*` variables ask for. The libraries read most of them.

use std::{collections::HashMap, env, sync::Arc};

use anyhow::bail;
use opentelemetry::{
    Context, KeyValue,
    trace::{SpanKind, TraceContextExt},
};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{Config, SamplingDecision, SpanExporter as _},
};
use tds_pool::Sampler;
use tds_wire::secret::{self, Rotating, Source};
use url::Url;

use super::spans::span_context;

pub(super) enum Exporter {
    Fixed(Arc<SpanExporter>),
    /// It is made anew when the file with its headers changes.
    Rotating(Arc<Rotating<Arc<SpanExporter>>>),
}

impl Exporter {
    pub(super) fn current(&self) -> Arc<SpanExporter> {
        match self {
            Self::Fixed(exporter) => exporter.clone(),
            Self::Rotating(exporter) => exporter.current(),
        }
    }
}

/// `None` if nobody has asked for traces.
pub(super) fn exporter(dispatcher: &str) -> anyhow::Result<Option<Exporter>> {
    let endpoint = for_traces("ENDPOINT");
    let kinds = variable("OTEL_TRACES_EXPORTER").map(|text| text.to_lowercase());
    let is_disabled =
        variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    match kinds.as_deref() {
        _ if is_disabled => return Ok(None),
        None if endpoint.is_none() => return Ok(None),
        Some("none") => return Ok(None),
        Some(kinds) if !kinds.split(',').any(|kind| kind.trim() == "otlp") => {
            bail!("OTEL_TRACES_EXPORTER is {kinds:?}, and tds has only \"otlp\"")
        }
        _ => {}
    }
    if let Some((name, protocol)) = for_traces("PROTOCOL").filter(|it| it.1 != "http/protobuf") {
        bail!(
            "{name} is {protocol:?}, and tds speaks only \"http/protobuf\", usually on port 4318"
        );
    }
    if let Some((name, _)) = endpoint.filter(|(_, url)| !is_http_url(url)) {
        bail!("{name} must be a URL such as http://collector:4318");
    }
    // An error only says that a provider is installed already.
    #[allow(deprecated, reason = "ring is the provider that the whole workspace links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let resource = resource(dispatcher);
    let Some((_, path)) = for_traces("HEADERS_FILE").filter(|_| for_traces("HEADERS").is_none())
    else {
        return Ok(Some(Exporter::Fixed(build(HashMap::new(), &resource)?)));
    };
    let exporter = Rotating::new(Source::File(path.into()), |it| with_headers(it, &resource))?;
    let exporter = Arc::new(exporter);
    crate::rotation::follow((exporter.clone(), resource), |(exporter, resource)| {
        exporter.renew(|text| with_headers(text, resource));
    });
    Ok(Some(Exporter::Rotating(exporter)))
}

fn with_headers(text: &str, resource: &Resource) -> anyhow::Result<Arc<SpanExporter>> {
    build(secret::headers_of(text).map_err(anyhow::Error::msg)?, resource)
}

fn build(
    headers: HashMap<String, String>,
    resource: &Resource,
) -> anyhow::Result<Arc<SpanExporter>> {
    // The library's own complaint may quote the URL, with any password in it.
    let Ok(mut exporter) = SpanExporter::builder().with_http().with_headers(headers).build() else {
        bail!("the endpoint is no valid URL, or the compression is neither \"gzip\" nor unset");
    };
    exporter.set_resource(resource);
    Ok(exporter.into())
}

pub(super) fn sampler() -> Sampler {
    let sampler = Config::default().sampler;
    Arc::new(move |parent, trace_id| {
        let parent = parent.map(|it| {
            let span = span_context(it.trace_id, it.span_id, it.is_sampled, true);
            Context::new().with_remote_span_context(span)
        });
        let (id, kind) = (trace_id.into(), SpanKind::Internal);
        let answer = sampler.should_sample(parent.as_ref(), id, "task", &kind, &[], &[]);
        answer.decision == SamplingDecision::RecordAndSample
    })
}

fn resource(dispatcher: &str) -> Resource {
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let name = variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name));
    // Each step overrides those before it.
    Resource::builder_empty()
        .with_service_name("tds")
        .with_attributes([version, KeyValue::new("service.instance.id", dispatcher.to_owned())])
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(name)
        .build()
}

fn is_http_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// The name and value of an exporter's variable: that for traces, or else that for all signals.
fn for_traces(setting: &str) -> Option<(String, String)> {
    let names = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}
