//! `tds status` and `tds top`.

use super::*;

#[tokio::test]
async fn status_shows_each_worker_and_why_each_domain_waits() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.render.domains.capped]\nmax_running = 1").await;
    let _worker = sdk_worker_taking(DEADLINE * 2, &system, "render", 3);
    let client = system.client("web").await;
    client.submit_many(tasks("capped.render.default", 5)).await;
    let reason_of = async |domain, reason| {
        eventually_some(reason, async || {
            let status = system.run(&["status", "render", "--json"]).await.json();
            let pool = &status["pools"][0];
            // A worker can have tasks before the owner has heard its announcement.
            let is_so = pool["groups"][0]["sdk_workers"][0].is_object()
                && named(&pool["domains"], "domain", domain)["backlog"]["waits_for"] == reason;
            is_so.then(|| pool.clone())
        })
        .await
    };
    reason_of("capped", "max-running").await;
    client.submit_many(tasks("bulk.render.default", 50)).await;
    let pool = reason_of("bulk", "free-slot").await;

    let worker = &pool["groups"][0]["sdk_workers"][0];
    assert_eq!(worker["slots"], 3);
    let output = system.run(&["status", "--domain", "capped"]).await;
    let text = output.success();
    assert!(text.contains(worker["host"].as_str().unwrap()) && text.contains(" s ago"), "{text}");
    assert!(text.contains("its max_running") && !text.contains("bulk"), "{text}");
}

#[tokio::test]
async fn status_and_top_cover_all_dispatchers() {
    let system = System::new().await;
    let _dispatchers = two_dispatchers(&system).await;
    let mut top = system.spawn(&["top"]);
    top.wait_for_log_times("tds top: 4 pools on 2 dispatchers", 2).await;
    top.terminate().await.success();

    let status = system.run(&["status", "--json"]).await.json();
    let owners = status["pools"].as_array().unwrap().iter().map(|pool| pool["owner"].to_string());
    assert_eq!(owners.collect::<std::collections::HashSet<_>>().len(), 2);
}

#[tokio::test]
async fn top_gives_the_terminal_back_when_it_quits() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.render]").await;
    let mut terminal = tools::python();
    terminal.arg(tools::repository("tests/operator/terminal.py"));
    terminal.args([env!("CARGO_BIN_EXE_tds"), "top"]).env("TDS_BROKER", system.url());
    let output = Process::spawn(&mut terminal).wait().await;
    let screen = output.success();
    assert!(
        screen.contains("BOTTLENECK") && screen.ends_with("\x1b[?25h\x1b[?1049l"),
        "{screen:?}"
    );
}

#[tokio::test]
async fn a_missing_dispatcher_or_pool_is_an_error() {
    let system = System::new().await;
    for command in ["status", "top", "doctor"] {
        assert!(system.run(&[command]).await.failure(1).contains("no dispatcher answers"));
        system.run(&[command, "not.a.name"]).await.failure(2);
    }
    let _dispatcher = system.serve("").await;
    for command in ["status", "top", "doctor"] {
        assert!(system.run(&[command, "nope"]).await.failure(1).contains("nope does not exist"));
    }
}
