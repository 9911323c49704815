//! Tasks that end outside their pool's owner.

use super::*;
use crate::support::{Outcome, Task};

#[tokio::test]
async fn tasks_that_the_router_rejects_are_archived_under_their_domain() {
    let system = System::new().await;
    let config = config("enabled", &uri(&system, "store"), "");
    let dispatcher = system.serve(&format!("auto_create_pools = false\n{config}")).await;
    // More than the router ends at once.
    let keys = ["acme.typo.default", "acme.no/pool.default", "acme.typo.urgent"].repeat(10);
    let tasks = keys.into_iter().map(|key| Task::new(key, ""));
    let mut ids = system.client("web").await.submit_many(tasks).await;
    ids.sort();

    assert_eq!(listed_ids(&system, &dispatcher, "acme", ids.len()).await, ids);
    let listed = list(&system, &dispatcher, "acme").await;
    assert!(listed.iter().all(|task| task["status"] == "rejected"), "{listed:?}");
}

#[tokio::test]
async fn a_task_that_a_drain_ends_is_archived_with_its_last_attempt() {
    is_archived_after_a_drain(true).await;
}

#[tokio::test]
async fn it_is_archived_too_if_the_drain_is_not_given_the_configuration() {
    is_archived_after_a_drain(false).await;
}

async fn is_archived_after_a_drain(with_config: bool) {
    let system = System::new().await;
    let mut dispatcher = system.serve(&config("enabled", &uri(&system, "store"), "")).await;
    let mut client = system.client("web").await;
    let id = client.submit(Task::new("acme.echo.default", "")).await;
    let mut worker = system.worker("echo", 1).await;
    let attempt = worker.next().await;
    eventually("the ledger", async || {
        client.amqp.depth(tds_wire::topology::ARCHIVE_LEDGER).await.is_some()
    })
    .await;
    dispatcher.terminate().await.success();
    attempt.reply(Outcome::failed("out of ink")).await;

    let file = dispatcher.config_path().to_str().unwrap();
    let mut drain = vec!["pool", "drain", "echo", "--to", "out"];
    drain.extend(with_config.then_some(["--config", file]).into_iter().flatten());
    system.run(&drain).await.success();
    assert_eq!(client.result().await.status, "failed");
    dispatcher.restart().await;
    let task = shown(&system, &dispatcher, ["acme", &id], 1).await.remove(0);
    let attempts = task["history"].as_array().unwrap();
    assert_eq!((attempts.len(), &attempts[0]["error"]), (1, &"out of ink".into()), "{task}");
}
