//! Stock Celery and Dramatiq workers behind a passthrough pool, set up by the released recipes.

mod app;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::app::{App, CELERY, DRAMATIQ, Framework, Route};
use crate::support::{Metrics, Process, System, eventually, tools};

fn jobs(domain: &str, count: usize, more: Value) -> Vec<Value> {
    let job = |number| {
        let mut job = more.clone();
        job["name"] = format!("{domain}-{number}").into();
        job["domain"] = domain.into();
        job
    };
    (0..count).map(job).collect()
}

fn names<'a>(jobs: impl IntoIterator<Item = &'a Value>) -> BTreeSet<&'a str> {
    jobs.into_iter().map(|job| job["name"].as_str().unwrap()).collect()
}

async fn quiet_task_passes_the_flood(framework: Framework) {
    let system = System::new().await;
    let app = App::new(&system, framework);
    let dispatcher = app.serve().await;
    let tasks = [jobs("noisy", 100, json!({"seconds": 0.01})), jobs("quiet", 1, json!({}))];
    app.send(Route::Tds, &tasks.concat()).await;
    eventually("tds to hold the flood", async || {
        Metrics::of([&dispatcher]).await.sum("tds_input_tasks") >= Some(90.0)
    })
    .await;

    let _worker = app.worker(Route::Direct);
    let ledger = app.ledger_with(101).await;
    let place = ledger.iter().position(|job| job["domain"] == "quiet").unwrap();
    assert!(place < 50, "the quiet task ran after {place} others");
}

#[tokio::test]
async fn a_quiet_celery_task_passes_a_flood() {
    quiet_task_passes_the_flood(CELERY).await;
}

/// Its producer does not declare the queue, so that is missing until the worker starts.
#[tokio::test]
async fn a_quiet_dramatiq_task_passes_a_flood_that_waited_for_its_queue() {
    quiet_task_passes_the_flood(DRAMATIQ).await;
}

/// Three tasks make five runs, of which `through_tds` are forwarded by tds.
async fn follow_up_tasks_run(framework: Framework, worker_route: Route, through_tds: u32) {
    let system = System::new().await;
    let app = App::new(&system, framework);
    let dispatcher = app.serve().await;
    let _worker = app.worker(worker_route);
    let tasks = [
        json!({"name": "flaky", "domain": "acme", "fails_once": true}),
        json!({"name": "parent", "domain": "acme", "has_child": true}),
        json!({"name": "later", "domain": "acme", "delay": 1}),
    ];
    app.send(Route::Tds, &tasks).await;

    let ledger = app.ledger_with(4).await;
    assert_eq!(names(&ledger), ["flaky", "later", "parent", "parent-child"].into());
    let later = ledger.iter().find(|job| job["name"] == "later").unwrap();
    assert!(later["start"].as_f64().unwrap() - later["sent"].as_f64().unwrap() > 0.99);
    Metrics::reach(&[&dispatcher], &[("tds_dispatched_total domain=acme", through_tds)]).await;
}

#[tokio::test]
async fn retries_and_children_of_a_stock_celery_worker_bypass_tds() {
    follow_up_tasks_run(CELERY, Route::Direct, 3).await;
}

#[tokio::test]
async fn retries_and_children_of_a_celery_worker_with_the_router_go_through_tds() {
    follow_up_tasks_run(CELERY, Route::Tds, 5).await;
}

#[tokio::test]
async fn retries_children_and_delays_of_a_stock_dramatiq_worker_bypass_tds() {
    follow_up_tasks_run(DRAMATIQ, Route::Direct, 2).await;
}

#[tokio::test]
async fn retries_children_and_delays_of_a_dramatiq_worker_with_the_broker_go_through_tds() {
    follow_up_tasks_run(DRAMATIQ, Route::Tds, 5).await;
}

async fn move_in_and_back_out(framework: Framework) {
    let system = System::new().await;
    let app = App::new(&system, framework);
    let _worker = app.worker(Route::Direct);
    let brief = json!({"seconds": 0.005});
    let (before, moved) = (jobs("before", 200, brief.clone()), jobs("moved", 50, brief.clone()));
    let (held, after) =
        (jobs("held", 200, json!({"waits_for_gate": true})), jobs("after", 50, brief));

    let mut dispatcher = app.serve().await;
    tokio::join!(app.send(Route::Direct, &before), app.send(Route::Tds, &moved));
    app.ledger_with(250).await;

    // These block the worker, so most of them are still in tds when it goes.
    app.send(Route::Tds, &held).await;
    dispatcher.terminate().await.success();
    let left = system.amqp().await.depth(framework.queue).await.unwrap();
    assert!(left < 150, "tds had already forwarded {left}");
    system.write("gate-is-open", "");
    tokio::join!(app.drain(), app.send(Route::Direct, &after));

    let sent = [before, moved, held, after].concat();
    assert_eq!(names(&app.ledger_with(sent.len()).await), names(&sent));
}

#[tokio::test]
async fn celery_moves_in_and_backs_out_under_load_with_nothing_lost() {
    move_in_and_back_out(CELERY).await;
}

#[tokio::test]
async fn dramatiq_moves_in_and_backs_out_under_load_with_nothing_lost() {
    move_in_and_back_out(DRAMATIQ).await;
}

/// Once the pool has an owner.
async fn pause(system: &System) {
    eventually("a pause", async || system.run(&["pause", "emails"]).await.status.success()).await;
}

#[tokio::test]
async fn a_celery_task_can_be_retried_after_a_drain() {
    let system = System::new().await;
    let app = App::new(&system, CELERY);
    let mut dispatcher = app.serve().await;
    pause(&system).await;
    app.send(Route::Tds, &jobs("acme", 1, json!({"fails_once": true}))).await;
    dispatcher.terminate().await.success();
    app.drain().await;
    let _worker = app.worker(Route::Direct);
    assert_eq!(names(&app.ledger_with(1).await), ["acme-0"].into());
}

#[tokio::test]
async fn direct_traffic_that_never_lets_the_queue_drain_does_not_starve_tds() {
    let system = System::new().await;
    let app = App::new(&system, DRAMATIQ);
    let dispatcher = app.serve().await;
    // More than the worker can do before the test's deadline.
    app.send(Route::Direct, &jobs("direct", 700, json!({"seconds": 0.2}))).await;
    app.send(Route::Tds, &jobs("moved", 5, json!({}))).await;
    let _worker = app.worker(Route::Direct);

    Metrics::reach(&[&dispatcher], &[("tds_dispatched_total", 5)]).await;
    assert!(system.amqp().await.depth(DRAMATIQ.queue).await > Some(100));
}

#[tokio::test]
async fn the_measuring_script_compares_both_sides() {
    let system = System::new().await;
    let script = tools::repository("tools/bench/frameworks/passthrough.py");
    let mut measure = system.python(&[script.to_str().unwrap(), "dramatiq"]);
    measure.args(["--tds", env!("CARGO_BIN_EXE_tds"), "--slots", "2", "--backlog", "10"]);
    let report = Process::spawn(&mut measure).wait().await.json();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(names(rows), ["throughput", "wait"].into());
    assert!(rows.iter().all(|row| row["ratio"].as_f64() > Some(0.0)), "{report}");
}
