//! Changes of the configuration neither lose records nor orphan them.

use tds_dev_broker::Permissions;

use super::*;
use crate::support::{PlainClient, Task};

const ERASE: [&str; 4] = ["erase", "--domain", "acme", "--yes"];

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
    eventually_some("the records", async || {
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

/// A dispatcher that has archived one task of `acme` in `store`.
async fn archive_of_one_task(system: &System) -> Dispatcher {
    let dispatcher = system.serve(&config("enabled", &uri(system, "store"), "")).await;
    let _worker = system.worker("echo", 1).await.echo();
    run_task(&mut system.client("web").await, "acme", "a").await;
    metric_reaches(&dispatcher, "tds_archive_written_total", 2).await;
    metric_reaches(&dispatcher, "tds_archive_waiting_records", 0).await;
    dispatcher
}

#[tokio::test]
async fn commands_find_and_erase_the_records_after_a_refused_change_of_uri() {
    let system = System::new().await;
    let dispatcher = archive_of_one_task(&system).await;
    std::fs::create_dir(directory(&system, "new")).unwrap();
    dispatcher.rewrite_config(&config("enabled", &uri(&system, "new"), ""));
    dispatcher.wait_for_log("would orphan").await;

    assert_eq!(list(&system, &dispatcher, "acme").await.len(), 1);
    let erase = archive(&system, &dispatcher, &ERASE).await;
    assert!(erase.success().contains("Erased 1 history record"), "{erase:?}");
    assert!(["store", "new"].iter().all(|store| erase.stderr.contains(&uri(&system, store))));
    assert!(["history", "visibility"].iter().all(|kind| objects(&system, kind, "acme").is_empty()));
}

#[tokio::test]
async fn an_erasure_reaches_the_store_that_a_domain_was_moved_away_from() {
    let system = System::new().await;
    let mut dispatcher = archive_of_one_task(&system).await;
    dispatcher.terminate().await.success();
    let [old, new] = ["store", "new"].map(|store| uri(&system, store));
    std::fs::create_dir(directory(&system, "new")).unwrap();
    system.run(&["archive", "relocate", "--from", &old, "--to", &new]).await.success();
    dispatcher.rewrite_config(&config("enabled", &new, ""));

    let erase = archive(&system, &dispatcher, &ERASE).await;
    assert!(erase.success().contains(&format!("1 history record of the domain acme in {old}")));
    assert!(objects(&system, "history", "acme").is_empty());
}

#[tokio::test]
async fn an_erasure_covers_records_that_wait_for_another_store_than_its_file_names() {
    let system = System::new().await;
    let store = uri(&system, "store");
    let dispatcher = system.serve(&config("paused", &store, "")).await;
    let _worker = system.worker("echo", 1).await.echo();
    run_task(&mut system.client("web").await, "acme", "a").await;
    metric_reaches(&dispatcher, "tds_archive_waiting_records", 2).await;
    for name in ["store", "other"] {
        std::fs::create_dir(directory(&system, name)).unwrap();
    }
    system.write("other.toml", config("enabled", &uri(&system, "other"), ""));
    system.run(&[&["archive", "--config", "other.toml"], &ERASE[..]].concat()).await.success();

    reload(&dispatcher, &config("enabled", &store, "")).await;
    metric_reaches(&dispatcher, "tds_archive_written_total", 2).await;
    assert!(list(&system, &dispatcher, "acme").await.is_empty());
}

#[tokio::test]
async fn an_erasure_fails_where_the_uri_leads_to_another_disk() {
    let system = System::new().await;
    let mut dispatcher = archive_of_one_task(&system).await;
    dispatcher.terminate().await.success();
    std::fs::rename(directory(&system, "store"), directory(&system, "unmounted")).unwrap();
    std::fs::create_dir(directory(&system, "store")).unwrap();
    assert!(archive(&system, &dispatcher, &ERASE).await.failure(1).contains("looks unused"));
}

#[tokio::test]
async fn a_uri_that_the_ledger_has_lost_is_restored_from_the_store() {
    let system = System::new().await;
    let mut dispatcher = archive_of_one_task(&system).await;
    dispatcher.terminate().await.success();
    let channel = system.amqp().await.channel;
    channel
        .queue_delete(tds_wire::topology::ARCHIVE_LEDGER.into(), Default::default())
        .await
        .unwrap();
    dispatcher.restart().await;

    system.write("other.toml", config("enabled", &uri(&system, "other"), ""));
    let list = ["archive", "list", "--config", "other.toml", "--domain", "acme"];
    let finds_it = async || system.run(&list).await.stdout.contains("completed").then_some(());
    eventually_some("the ledger to overrule the file", finds_it).await;
}

#[tokio::test]
async fn without_the_ledger_the_files_store_is_used_and_an_erasure_is_in_doubt() {
    let system = System::new().await;
    let dispatcher = archive_of_one_task(&system).await;
    let nothing = Permissions { configure: "^$", write: "^$", read: "^$" };
    let user = system.vhost.add_user(nothing).await.unwrap();
    let run = async |call: &[&str]| {
        archive(&system, &dispatcher, &[call, &["--broker", user.url()]].concat()).await
    };

    let list = run(&["list", "--domain", "acme"]).await;
    assert!(list.success().contains("completed") && list.stderr.contains("cannot confirm"));
    assert!(run(&ERASE).await.failure(1).contains("may remain in another store"));
    assert!(objects(&system, "history", "acme").is_empty());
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
