//! Floods of tasks that the router has to reject.

use std::collections::BTreeSet;

use lapin::BasicProperties;
use tds_client::{Client, Request};

use crate::support::{
    PlainClient, System, Task, eventually, eventually_some, text, within_deadline,
};

const CONFIG: &str = "max_pools = 1";
const DEAD: &str = "tds.dead._unrouted";
const BAD_KEY: &str = "noisy.no/pool.default";

/// A pack of empty tasks, a byte for each.
fn pack_of(tasks: usize) -> Task {
    Task::new(BAD_KEY, [vec![1], vec![0; tasks]].concat()).header("tds-pack", 1)
}

#[tokio::test]
async fn a_new_pool_and_another_clients_rejection_do_not_wait_for_a_flood_of_rejections() {
    const PACKS: u32 = 250;
    let system = System::new().await;
    let mut dispatcher = system.serve(CONFIG).await;
    dispatcher.terminate().await.success();
    let (noisy, mut quiet) = (system.client("noisy").await, system.client("quiet").await);
    noisy.submit_many((0..PACKS).map(|_| pack_of(4096).without_result())).await;
    let rejected = quiet.submit(Task::new("quiet.no-priority", "")).await;
    let first = quiet.submit(Task::new("quiet.new.default", "")).await;

    dispatcher.restart().await;
    let _worker = system.worker("new", 1).await.echo();
    assert_eq!(quiet.result_of(&rejected).await.status, "rejected");
    assert_eq!(quiet.result_of(&first).await.status, "completed");
    // Only an owner that has its marker back reads the intake.
    let later = quiet.submit(Task::new("quiet.new.default", "")).await;
    quiet.result_of(&later).await;
    assert!(noisy.amqp.depth(DEAD).await < Some(PACKS * 4096));
}

#[tokio::test]
async fn each_rejection_of_a_flood_ends_once_across_a_graceful_restart() {
    let system = System::new().await;
    let mut dispatcher = system.serve(CONFIG).await;
    let client = system.client("web").await;
    let plain = (0..200).map(|_| Task::new(BAD_KEY, "").header("pad", text(&"x".repeat(9000))));
    let large = (0..20).map(|_| Task::new(BAD_KEY, vec![0; 300 << 10]));
    client.submit_many(plain.chain(large).chain([1500, 1500].map(pack_of))).await;
    eventually("some dead letters", async || client.amqp.depth(DEAD).await > Some(100)).await;
    dispatcher.terminate().await.success();
    dispatcher.restart().await;
    client.amqp.publish("", "tds.inbox._unrouted", BasicProperties::default(), b"?").await.unwrap();

    // The damaged message is the last to end.
    eventually("all dead letters", async || client.amqp.depth(DEAD).await >= Some(3221)).await;
    dispatcher.terminate().await.success();
    assert_eq!(client.amqp.depth(DEAD).await, Some(3221));
    assert_eq!(client.amqp.depth(&client.result_queue).await, Some(3220));
}

#[tokio::test]
async fn the_results_of_rejections_are_offered_until_a_full_queue_takes_them() {
    let system = System::new().await;
    let _dispatcher = system.serve(CONFIG).await;
    let mut full = PlainClient::with_queue(system.url(), "tds.results.full").await;
    let limit = [("x-max-length", 10.into()), ("x-overflow", text("reject-publish"))];
    full.amqp.declare(&full.result_queue, &limit).await;
    let tasks = (0..30).map(|_| Task::new(BAD_KEY, ""));
    let mut owed = BTreeSet::from_iter(full.submit_many(tasks).await);
    eventually("all dead letters", async || full.amqp.depth(DEAD).await == Some(30)).await;

    while !owed.is_empty() {
        assert!(owed.remove(&full.result().await.id));
    }
}

#[tokio::test]
async fn an_sdk_client_gets_the_results_of_its_rejections_in_packs() {
    const TASKS: usize = 500;
    let system = System::new().await;
    let _dispatcher = system.serve("auto_create_pools = false").await;
    let client = Client::connect(system.url(), "web").await.unwrap();
    let domain = client.domain("acme").unwrap();
    let handles = domain.submit_all((0..TASKS).map(|_| Request::raw("typo", ""))).await.unwrap();
    for handle in handles {
        let error = within_deadline("a result", handle.result()).await.unwrap_err();
        assert!(error.to_string().contains("auto_create_pools"), "{error}");
    }

    let plain = system.client("plain").await;
    // Two records, each of which asks for a packed result.
    plain.submit(Task::new(BAD_KEY, [1, 2, 0x28, 1, 2, 0x28, 1]).header("tds-pack", 1)).await;
    let result = async || plain.amqp.get(&plain.result_queue).await;
    let pack = eventually_some("a result", result).await;
    assert_eq!(pack.header("tds-pack").as_deref(), Some("1"));
}
