//! Each verdict, provoked on a real broker.

use futures::StreamExt;
use lapin::{BasicProperties, options::BasicConsumeOptions, types::FieldTable};

use super::*;

const TASK_TIME: Duration = Duration::from_millis(100);

/// What the doctor says of the pool `render`, once that passes `test`.
async fn finding_when(system: &System, test: impl Fn(&Value) -> bool) -> Value {
    eventually_some("the doctor's finding", async || {
        let report = system.run(&["doctor", "--json"]).await.json();
        println!("{report}");
        Some(named(&report["pools"], "pool", "render").clone()).filter(&test)
    })
    .await
}

async fn advice_for(system: &System, bottleneck: &str) -> String {
    let finding = finding_when(system, |finding| finding["bottleneck"] == bottleneck).await;
    finding["advice"].as_str().unwrap().into()
}

async fn note_with(system: &System, text: &str) -> String {
    let finding = finding_when(system, |finding| finding["notes"].to_string().contains(text)).await;
    finding["notes"].to_string()
}

#[tokio::test]
async fn the_verdict_follows_a_backlog_from_no_workers_to_workers_to_clients() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.render]").await;
    let mut client = system.client("web").await;
    client.submit_many(tasks("acme.render.default", 40)).await;
    let wants_40 = |finding: &Value| finding["advice"].to_string().contains("40 slots");
    assert_eq!(finding_when(&system, wants_40).await["bottleneck"], "no-workers");

    let mut worker = system.worker("render", 1).await;
    let first = worker.next().await;
    assert!(advice_for(&system, "workers").await.starts_with("Add "));

    first.complete("").await;
    let _worker = worker.echo();
    client.results(40).await;
    advice_for(&system, "clients").await;
    let text = system.run(&["doctor"]).await;
    assert!(text.success().starts_with("Pool render\n  Bottleneck  clients\n"), "{text:?}");
}

#[tokio::test]
async fn slow_workers_are_blamed_under_either_throttle_ahead_and_the_flood_is_named() {
    for (throttle_ahead, is_plain) in [("auto", true), ("auto", false), ("3s", true)] {
        let system = System::new().await;
        let config = format!("[pools.render]\nthrottle_ahead = '{throttle_ahead}'");
        let _dispatcher = system.serve(&config).await;
        let _workers = match is_plain {
            true => (Some(plain_worker_taking(TASK_TIME, system.worker("render", 2).await)), None),
            false => (None, Some(sdk_worker_taking(TASK_TIME, &system, "render", 2))),
        };
        let mut client = system.client("web").await;
        client.submit_many(tasks("flood.render.default", 1000)).await;
        let quiet = client.submit(Task::new("quiet.render.default", "")).await;
        client.result_of(&quiet).await;
        client.results(20).await;

        let names_the_flood = |finding: &Value| {
            finding["bottleneck"] == "workers"
                && finding["noisy_domains"] == serde_json::json!(["flood"])
        };
        let finding = finding_when(&system, names_the_flood).await;
        assert!(finding["advice"].as_str().unwrap().contains("slot"), "{finding}");
    }
}

#[tokio::test]
async fn a_small_prefetch_count_makes_the_dispatcher_the_bottleneck() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.render]\nprefetch_count = 1").await;
    let _worker = sdk_worker_taking(Duration::ZERO, &system, "render", 16);
    let client = system.client("web").await;
    // However fast the machine, tasks keep coming faster than one at a time can be read.
    let feed = async {
        loop {
            poll(async || {
                (client.amqp.depth("tds.intake.render").await < Some(1000)).then_some(())
            })
            .await;
            client.submit_many(tasks("acme.render.default", 500).map(Task::without_result)).await;
        }
    };
    let blames_prefetch =
        |finding: &Value| finding["advice"].to_string().contains("Raise prefetch_count to 100");
    tokio::select! {
        finding = finding_when(&system, blames_prefetch) => assert_eq!(finding["bottleneck"], "dispatcher"),
        () = feed => {}
    }
}

#[tokio::test]
async fn a_limit_is_blamed_and_what_it_holds_wants_no_slots() {
    let limits = [
        ("[pools.render.domains.acme]\nrate_limit = '1/s'", "rate_limit to", "for the domain acme"),
        ("[pools.render]\nmax_running = 1", "max_running to", "for the pool"),
    ];
    for (config, key, whose) in limits {
        let system = System::new().await;
        let dispatcher = system.serve(config).await;
        let _worker = sdk_worker_taking(3 * TASK_TIME, &system, "render", 8);
        let mut client = system.client("web").await;
        client.submit_many(tasks("acme.render.default", 300)).await;
        client.result().await;

        let advice = advice_for(&system, "limit").await;
        assert!(advice.contains(key) && advice.contains(whose), "{advice}");
        eventually("a backlog that wants no slots", async || {
            let metrics = Metrics::of([&dispatcher]).await;
            metrics.sum("tds_input_tasks") > Some(50.0)
                && metrics.sum("tds_wanted_slots").unwrap() <= 2.0
        })
        .await;
    }
}

#[tokio::test]
async fn a_pause_is_blamed_with_the_command_that_ends_it() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.render]").await;
    let _worker = system.worker("render", 1).await.echo();
    dispatcher.takes("render").await;
    system.run(&["pause", "render", "--domain", "acme"]).await.success();
    system.client("web").await.submit_many(tasks("acme.render.default", 5)).await;
    assert!(advice_for(&system, "paused").await.contains("`tds resume render --domain acme`"));
    let held = [("tds_input_tasks", 5), ("tds_runnable_tasks", 0), ("tds_wanted_slots", 0)];
    Metrics::reach(&[&dispatcher], &held).await;

    system.run(&["pause", "render"]).await.success();
    assert!(advice_for(&system, "paused").await.contains("`tds resume render`"));
}

#[tokio::test]
async fn shadow_decisions_lead_to_a_suggested_limit() {
    let system = System::new().await;
    let config = "[pools.render.each_domain]\nrate_limit = '1/h'\nshadow = true";
    let dispatcher = system.serve(config).await;
    let _worker = system.worker("render", 4).await.echo();
    let mut client = system.client("web").await;
    client.submit_many(tasks("acme.render.default", 30)).await;
    client.results(30).await;

    let note = note_with(&system, "acme would have throttled 29 of 30 tasks").await;
    assert!(note.contains("set rate_limit = "), "{note}");
    let decisions = [
        ("tds_limiter_allowed_total domain=acme", 1),
        ("tds_limiter_throttled_total domain=acme", 29),
    ];
    Metrics::reach(&[&dispatcher], &decisions).await;
}

#[tokio::test]
async fn each_shadow_limit_gets_its_own_note_beside_an_enforced_one() {
    let system = System::new().await;
    let config = "[pools.render]\nrate_limit = '1/h'\nshadow = true\n\
                  [pools.render.domains.held]\nrate_limit = '20/s'\nburst = 1\nshadow = false\n\
                  [pools.render.domains.trial]\nrate_limit = '1000/s'\nshadow = true";
    let _dispatcher = system.serve(config).await;
    let _worker = system.worker("render", 4).await.echo();
    let mut client = system.client("web").await;
    client.submit_many(tasks("held.render.default", 10)).await;
    client.submit_many(tasks("trial.render.default", 5)).await;
    client.results(15).await;

    note_with(&system, "the pool would have throttled 14 of 15 tasks").await;
    note_with(&system, "trial would have throttled none of 5 tasks").await;
}

#[tokio::test]
async fn workers_that_ack_without_replying_are_named() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.render]").await;
    let mut worker = system.worker("render", 1).await;
    system.client("web").await.submit_many(tasks("acme.render.default", 100)).await;
    let swallow = async {
        loop {
            if let Some(attempt) = worker.next_within(DEADLINE).await {
                attempt.ack().await;
            }
        }
    };
    tokio::select! {
        _ = note_with(&system, "group shared seem to ack without replying") => {}
        () = swallow => {}
    }
}

#[tokio::test]
async fn a_worker_with_auto_ack_is_named_with_the_calls_to_change() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.render]").await;
    system.client("web").await.submit_many(tasks("acme.render.default", 500)).await;
    let (amqp, queue) = (system.amqp().await, "tds.work.render.shared");
    eventually("a forward", async || amqp.depth(queue).await > Some(0)).await;
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consume =
        amqp.channel.basic_consume(queue.into(), "".into(), options, FieldTable::default());
    let mut attempts = consume.await.unwrap();
    let work = async {
        loop {
            let attempt = attempts.next().await.unwrap().unwrap().properties;
            tokio::time::sleep(10 * TASK_TIME).await;
            let reply = BasicProperties::default()
                .with_app_id("hoarder".into())
                .with_correlation_id(attempt.correlation_id().clone().unwrap());
            amqp.publish("", attempt.reply_to().as_ref().unwrap().as_str(), reply, b"")
                .await
                .unwrap();
        }
    };
    tokio::select! {
        note = note_with(&system, "auto_ack=False") => {
            assert!(note.contains(queue) && note.contains("hoarder"), "{note}");
        }
        () = work => {}
    }
}

#[tokio::test]
async fn a_refused_reload_is_a_problem_until_the_file_is_mended() {
    let system = System::new().await;
    let dispatcher = system.serve("").await;
    dispatcher.rewrite_config("[pools.render]\nmax_runing = 1");
    Metrics::reach(&[&dispatcher], &[("tds_config_reload_refused", 1)]).await;
    assert!(system.run(&["doctor"]).await.success().contains("max_runing"));

    dispatcher.rewrite_config("[pools.render]\nmax_running = 1");
    Metrics::reach(&[&dispatcher], &[("tds_config_reload_refused", 0)]).await;
    assert_eq!(system.run(&["doctor", "--json"]).await.json()["problems"], serde_json::json!([]));
}

#[tokio::test]
async fn a_queue_with_other_arguments_is_named_as_the_pools_problem() {
    let system = System::new().await;
    let intake = tds_wire::topology::intake("broken").name;
    system.amqp().await.declare(&intake, &[]).await;
    let dispatcher = system.serve("").await;
    dispatcher.rewrite_config("[pools.broken]");
    Metrics::reach(&[&dispatcher], &[("tds_pool_trouble pool=broken", 1)]).await;

    let output = system.run(&["doctor", "broken"]).await;
    let text = output.success();
    assert!(text.contains("The pool broken cannot run") && text.contains(&intake), "{text}");
}

#[tokio::test]
async fn a_worker_with_no_prefetch_limit_is_told_what_to_change() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.render]").await;
    system.client("web").await.submit_many(tasks("acme.render.default", 500)).await;
    let one_at_a_time = std::sync::Arc::new(tokio::sync::Mutex::new(()));
    let _worker = system.worker("render", 0).await.run(move |_| {
        let lock = one_at_a_time.clone();
        async move {
            let _turn = lock.lock().await;
            tokio::time::sleep(5 * TASK_TIME).await;
            Outcome::completed("")
        }
    });
    assert!(note_with(&system, "basic_qos").await.contains("tds.work.render.shared"));
}

#[tokio::test]
async fn a_limit_that_is_not_reached_hides_no_backlog_and_long_tasks_count_as_busy() {
    let system = System::new().await;
    // What max_running would let through in 30 s shrinks as the tasks turn out longer. This one
    // covers the whole backlog until they have run for 90 s.
    let config = "[pools.render]\nrate_limit = '1000/s'\neach_domain.max_running = 150";
    let dispatcher = system.serve(config).await;
    let (starts, mut client) = (Starts::default(), system.client("web").await);
    let _worker = starts.plain(system.worker("render", 3).await);
    client.submit_many(naps("acme.render.default", 100, 0)).await;
    client.results(100).await;
    client.submit_many(naps("acme.render.default", 200, 3_600_000)).await;
    eventually("the signals to show the backlog", async || {
        let metrics = Metrics::of([&dispatcher]).await;
        let sum = |name| metrics.sum(name).unwrap();
        sum("tds_runnable_tasks") + sum("tds_worker_tasks") == 197.0
            && sum("tds_wanted_slots") > 10.0
    })
    .await;
    let is_full =
        |finding: &Value| finding["evidence"].to_string().contains("has 3 of 3 slots busy");
    assert_eq!(finding_when(&system, is_full).await["bottleneck"], "workers");
}
