//! Changes of the configuration neither lose records nor orphan them.

use super::*;
use crate::support::{PlainClient, Task};

async fn run_task(client: &mut PlainClient, domain: &str, id: &str) {
    client.submit(Task::new(&format!("{domain}.echo.default"), "").id(id)).await;
    client.result().await;
}

#[tokio::test]
async fn a_disabled_archive_costs_nothing_and_a_paused_one_catches_up() {
    let system = System::new().await;
    let store = uri(&system, "store");
    let dispatcher = system.serve(&config("disabled", &store, "")).await;
    let _worker = system.worker("echo", 1).await.echo();
    let mut client = system.client("web").await;
    run_task(&mut client, "acme", "while-disabled").await;
    for queue in ["tds.archive.history", "tds.archive.visibility", "tds.archive.ledger"] {
        assert_eq!(client.amqp.depth(queue).await, None, "{queue}");
    }

    reload(&dispatcher, &config("paused", &store, "")).await;
    run_task(&mut client, "acme", "while-paused").await;
    metric_reaches(&dispatcher, "tds_archive_waiting_records", 2).await;
    assert!(!directory(&system, "store").exists());

    reload(&dispatcher, &config("enabled", &store, "")).await;
    assert_eq!(listed_ids(&system, &dispatcher, "acme", 1).await, ["while-paused"]);
    metric_reaches(&dispatcher, "tds_archive_waiting_records", 0).await;
}

#[tokio::test]
async fn waiting_records_are_written_after_a_restart_without_any_archive_table() {
    let system = System::new().await;
    let own = format!("[domains.acme.archive]\nuri = '{}'", uri(&system, "own"));
    let mut dispatcher = system.serve(&config("paused", &uri(&system, "store"), &own)).await;
    let _worker = system.worker("echo", 1).await.echo();
    let mut client = system.client("web").await;
    run_task(&mut client, "acme", "a").await;
    run_task(&mut client, "other", "b").await;
    metric_reaches(&dispatcher, "tds_archive_waiting_records", 4).await;
    dispatcher.terminate().await.success();

    dispatcher.rewrite_config(POOL);
    dispatcher.restart().await;
    let both = || ["own/history/acme", "store/history/other"].map(|d| directory(&system, d));
    eventually("both stores", async || both().iter().all(|folder| folder.exists())).await;
    poll_gently("the records", async || {
        let list = ["archive", "list", "--domain", "acme", "--json"];
        system.run(&list).await.stdout.contains(r#""id":"a""#).then_some(())
    })
    .await;
}

#[tokio::test]
async fn waiting_records_follow_a_domain_that_gets_a_store_of_its_own() {
    let system = System::new().await;
    let store = uri(&system, "store");
    let dispatcher = system.serve(&config("paused", &store, "")).await;
    let _worker = system.worker("echo", 1).await.echo();
    let mut client = system.client("web").await;
    run_task(&mut client, "acme", "a").await;
    run_task(&mut client, "other", "b").await;

    let own = format!("[domains.acme.archive]\nuri = '{}'", uri(&system, "own"));
    reload(&dispatcher, &config("enabled", &store, &own)).await;
    assert_eq!(listed_ids(&system, &dispatcher, "acme", 1).await, ["a"]);
    assert_eq!(listed_ids(&system, &dispatcher, "other", 1).await, ["b"]);
    assert!(objects(&system, "visibility", "acme").is_empty());
}

#[tokio::test]
async fn a_uri_in_use_changes_only_through_relocate() {
    let system = System::new().await;
    let [old, new] = ["store", "new"].map(|store| uri(&system, store));
    let mut dispatcher = system.serve(&config("enabled", &old, "")).await;
    let _worker = system.worker("echo", 1).await.echo();
    let mut client = system.client("web").await;
    run_task(&mut client, "acme", "before").await;
    metric_reaches(&dispatcher, "tds_archive_written_total", 2).await;
    metric_reaches(&dispatcher, "tds_archive_waiting_records", 0).await;

    dispatcher.rewrite_config(&config("enabled", &new, ""));
    let reload_refusal = dispatcher.wait_for_log("would orphan").await;
    let own = format!("[domains.acme.archive]\nuri = '{new}'");
    let mut other = Dispatcher::spawn(system.command(&["serve"]), &config("enabled", &old, &own));
    let start = other.wait().await;
    for refusal in [&reload_refusal, start.failure(1)] {
        assert!([&old, &new, "acme"].iter().all(|part| refusal.contains(part)), "{refusal}");
    }

    dispatcher.terminate().await.success();
    std::fs::rename(directory(&system, "store"), directory(&system, "new")).unwrap();
    system.run(&["archive", "relocate", "--from", &old, "--to", &new]).await.success();
    dispatcher.restart().await;
    run_task(&mut client, "acme", "after").await;
    assert_eq!(listed_ids(&system, &dispatcher, "acme", 2).await, ["after", "before"]);
}

#[tokio::test]
async fn a_failing_store_holds_up_no_other_and_its_uri_can_be_corrected() {
    let system = System::new().await;
    system.write("a-file", "");
    let with_own = |store| {
        let own = format!("[domains.acme.archive]\nuri = '{}'", uri(&system, store));
        config("enabled", &uri(&system, "store"), &own)
    };
    let dispatcher = system.serve(&with_own("a-file")).await;
    let _worker = system.worker("echo", 1).await.echo();
    let mut client = system.client("web").await;
    run_task(&mut client, "acme", "a").await;
    metric_reaches(&dispatcher, "tds_archive_failing", 2).await;
    run_task(&mut client, "other", "b").await;
    assert_eq!(listed_ids(&system, &dispatcher, "other", 1).await, ["b"]);

    reload(&dispatcher, &with_own("own")).await;
    assert_eq!(listed_ids(&system, &dispatcher, "acme", 1).await, ["a"]);
    metric_reaches(&dispatcher, "tds_archive_failing", 0).await;
}
