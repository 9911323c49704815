//! OpenTelemetry traces, as a collector receives them.

mod collector;

use std::{collections::BTreeSet, time::Duration};

use opentelemetry::{
    Context,
    context::FutureExt,
    trace::{TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tds_client::{Client, Request};
use tds_worker::Worker;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use self::collector::{Collector, Span};
use crate::{
    secrets::Mount,
    support::{Dispatcher, System, Task, eventually, holds_for, text, within_deadline},
};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CLIENT_SPAN: &str = "b7ad6b7169203331";
const CONFIG: &str = "[pools.jobs]\nretry = { count = 1, backoff = 'fixed', delay = '50ms' }\n";

async fn serve(system: &System, endpoint: &str, variables: &[(&str, &str)]) -> Dispatcher {
    let mut command = system.command(&["serve"]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).envs(variables.iter().copied());
    let mut dispatcher = Dispatcher::spawn(command, CONFIG);
    dispatcher.ready().await;
    dispatcher
}

fn job(id: &str) -> Task {
    Task::new("acme.jobs.default", "input").id(id)
}

fn with_parent(task: Task, flags: &str) -> Task {
    task.header("traceparent", text(&format!("00-{TRACE}-{CLIENT_SPAN}-{flags}")))
}

/// Each span's name, attempt, and reason or outcome.
fn story(spans: &[Span]) -> Vec<String> {
    let line = |span: &Span| {
        let facts = ["tds.attempt", "tds.wait.reason", "tds.outcome"].map(|it| span.get(it));
        format!("{} {} {}{}", span.name, facts[0], facts[1], facts[2]).trim().to_owned()
    };
    spans.iter().map(line).collect()
}

#[tokio::test]
async fn a_trace_shows_the_submit_each_wait_with_its_reason_and_each_attempt() {
    let (system, collector) = (System::new().await, Collector::start().await);
    let variables = [("OTEL_SERVICE_NAME", "queue"), ("OTEL_EXPORTER_OTLP_HEADERS", "api-key=k1")];
    let _dispatcher = serve(&system, &collector.url, &variables).await;
    let (client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    client.submit(with_parent(job("export"), "01")).await;
    let first = worker.next().await;
    first.retry("the disk is full").await;
    let second = worker.next().await;
    second.complete("").await;

    let (task, parts) = collector.of_task("export").await;
    assert_eq!((&*task.trace, &*task.parent), (TRACE, CLIENT_SPAN));
    let facts = ["tds.status", "tds.domain", "tds.uid", "service.name", "api-key"];
    assert_eq!(facts.map(|it| task.get(it)), ["completed", "acme", &first.uid, "queue", "k1"]);
    let (story, of) = (story(&parts), |name| parts.iter().filter(move |it| it.name == name));
    assert_eq!(story[0], "submit jobs");
    assert!(story[1].starts_with("wait jobs 1 ") && !story[1].contains("unknown"), "{story:?}");
    assert_eq!(story[2..4], ["attempt jobs 1 retry", "wait jobs 2 retry"]);
    assert_eq!(story.last().unwrap(), "attempt jobs 2 completed");
    assert!(of("attempt jobs").map(|it| &*it.error).eq(["the disk is full", ""]));
    for (span, attempt) in of("attempt jobs").zip([first, second]) {
        assert_eq!(attempt.header("traceparent").unwrap(), format!("00-{TRACE}-{}-01", span.id));
    }
    assert!(parts.iter().all(|it| it.trace == TRACE && it.start_ns <= it.end_ns));
    assert_eq!(BTreeSet::from_iter(parts.iter().map(|it| &it.id)).len(), parts.len());
}

#[tokio::test]
async fn a_trace_goes_on_under_the_next_dispatcher_and_names_what_held_the_task() {
    let (system, collector) = (System::new().await, Collector::start().await);
    let mut dispatcher = serve(&system, &collector.url, &[]).await;
    system.run(&["pause", "jobs", "--domain", "acme"]).await.success();
    let mut client = system.client("web").await;
    client.submit(job("held")).await;
    eventually("the submit's span", async || !collector.spans().is_empty()).await;
    dispatcher.terminate().await.success();
    dispatcher.restart().await;
    // The new owner notes the reason no later than this task's end.
    client.submit(job("late").header("tds-deadline", 1)).await;
    client.result_of("late").await;
    client.cancel("acme", "jobs", "held").await;

    let (task, parts) = collector.of_task("held").await;
    assert_eq!((task.get("tds.status"), task.get("tds.uid")), ("cancelled", &*task.trace));
    assert_eq!(story(&parts), ["submit jobs", "wait jobs 1 paused"]);
    assert_ne!(parts[0].get("service.instance.id"), task.get("service.instance.id"));
}

#[tokio::test]
async fn the_sampler_decides_and_other_tasks_keep_their_header() {
    let (system, collector) = (System::new().await, Collector::start().await);
    let sampler = [("OTEL_TRACES_SAMPLER", "parentbased_always_off")];
    let _dispatcher = serve(&system, &collector.url, &sampler).await;
    let (client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    for task in [job("bare"), with_parent(job("unsampled"), "00"), with_parent(job("bad"), "1")] {
        client.submit(task).await;
        let attempt = worker.next().await;
        assert!(attempt.header("traceparent").is_none_or(|it| it.contains(CLIENT_SPAN)));
        attempt.complete("").await;
    }
    client.submit(with_parent(job("sampled"), "01")).await;
    worker.next().await.complete("").await;
    let (task, _) = collector.of_task("sampled").await;
    assert!(collector.spans().iter().all(|span| span.get("tds.uid") == task.get("tds.uid")));
}

#[tokio::test]
async fn variables_that_turn_traces_off_or_cannot_be_followed_leave_tasks_alone() {
    let (system, collector) = (System::new().await, Collector::start().await);
    let mut client = system.client("web").await;
    for (name, value, complaint) in [
        ("OTEL_SDK_DISABLED", "TRUE", ""),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "speaks only \"http/protobuf\""),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "ada:secret@collector", "must be a URL"),
    ] {
        let mut dispatcher = serve(&system, &collector.url, &[(name, value)]).await;
        let mut worker = system.worker("jobs", 1).await;
        client.submit(with_parent(job(name), "01")).await;
        let attempt = worker.next().await;
        assert!(attempt.header("traceparent").unwrap().contains(CLIENT_SPAN));
        attempt.complete("").await;
        client.result_of(name).await;
        worker.die().await;
        dispatcher.terminate().await.success();
        let log = dispatcher.log();
        assert!(log.contains(complaint) && !log.contains("secret"), "{log}");
    }
    holds_for(Duration::from_millis(100), "no span came", async || collector.spans().is_empty())
        .await;
}

#[tokio::test]
async fn a_sampled_flood_is_traced_in_part_and_a_quiet_domain_in_full() {
    let (system, collector) = (System::new().await, Collector::start().await);
    let _dispatcher = serve(&system, &collector.url, &[]).await;
    let client = Client::connect(system.url(), "web").await.unwrap();
    let task = Request::raw("jobs", "").traceparent(format!("00-{TRACE}-{CLIENT_SPAN}-01"));
    let expired = task.deadline(std::time::UNIX_EPOCH + Duration::from_secs(1));
    client.domain("flood").unwrap().send_all(vec![expired.clone(); 3000]).await.unwrap();
    client.domain("quiet").unwrap().send(expired.id("quiet")).await.unwrap();
    collector.of_task("quiet").await;
    let is_of_flood = |it: &&Span| it.name == "task jobs" && it.get("tds.domain") == "flood";
    let traced = || collector.spans().iter().filter(is_of_flood).count();
    eventually("spans of the flood", async || traced() > 0).await;
    assert!(traced() < 3000);
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_task_and_no_exit() {
    let system = System::new().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://ada:secret@{}", silent.local_addr().unwrap());
    let mut dispatcher = serve(&system, &url, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "500")]).await;
    let _worker = system.worker("jobs", 1).await.echo();
    let mut client = system.client("web").await;
    for id in ["before", "after"] {
        client.submit(job(id)).await;
        assert_eq!(client.result().await.status, "completed");
        dispatcher.wait_for_log("spans were dropped").await;
    }
    dispatcher.terminate().await.success();
    assert!(!dispatcher.log().contains("secret"));
}

#[tokio::test]
async fn the_rust_sdks_carry_the_current_span_to_the_task_and_into_its_handler() {
    let (system, collector) = (System::new().await, Collector::start().await);
    let _dispatcher = serve(&system, &collector.url, &[]).await;
    let worker = Worker::new(system.url()).handle_raw("jobs", async |_, _| {
        Ok(Context::current().span().span_context().span_id().to_string())
    });
    let _worker =
        AbortOnDropHandle::new(tokio::spawn(worker.run_until(std::future::pending::<()>())));
    let acme = Client::connect(system.url(), "web").await.unwrap().domain("acme").unwrap();
    let tracer = SdkTracerProvider::builder().build().tracer("shop");
    let checkout = Context::current_with_span(tracer.start("checkout"));
    let submit = acme.submit(Request::raw("jobs", "").id("order"));
    let handle = submit.with_context(checkout.clone()).await.unwrap();
    let in_handler = within_deadline("the output", handle.result()).await.unwrap();

    let (task, parts) = collector.of_task("order").await;
    let client = checkout.span().span_context().clone();
    assert_eq!(task.trace, client.trace_id().to_string());
    assert_eq!(task.parent, client.span_id().to_string());
    assert_eq!(in_handler, parts.last().unwrap().id);
}

#[tokio::test]
async fn the_collector_gets_the_last_good_headers_of_a_rotated_file() {
    let (system, collector) = (System::new().await, Collector::start().await);
    let mount = Mount::new(&system, "headers", "x-key=hunter2-old\n");
    let variable = ("OTEL_EXPORTER_OTLP_HEADERS_FILE", mount.path().to_str().unwrap());
    let dispatcher = serve(&system, &collector.url, &[variable]).await;
    let _worker = system.worker("jobs", 1).await.echo();
    let client = system.client("web").await;
    let key_sent_with = async |id: &str| {
        client.submit(job(id)).await;
        collector.of_task(id).await.0.get("x-key").to_owned()
    };

    mount.rotate("hunter2-alone");
    dispatcher.wait_for_log("headers: write each header as NAME=VALUE").await;
    assert_eq!(key_sent_with("first").await, "hunter2-old");
    mount.rotate("x-team=a\nx-key=Bearer%20hunter2-new\n");
    dispatcher.wait_for_log("took the new secret").await;
    assert_eq!(key_sent_with("second").await, "Bearer hunter2-new");
    assert!(!dispatcher.log().contains("hunter2"));
}
