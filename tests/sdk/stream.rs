//! The durable stream of results.

use std::collections::BTreeSet;

use tds_client::{Client, Received, Results};
use tds_dev_broker::Permissions;

use super::{Double, Running, acme, doubler};
use crate::support::{System, within_deadline};

async fn next(results: &mut Results) -> Received {
    within_deadline("a result", results.next()).await.unwrap()
}

#[tokio::test]
async fn a_result_comes_again_until_it_is_acknowledged() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let _worker = Running::start(doubler(system.url()));
    acme(&system).await.submit_all_for_stream(&[Double(1), Double(2)]).await.unwrap();

    let client = Client::connect(system.url(), "web").await.unwrap();
    let mut results = client.results().await.unwrap();
    let (unacknowledged, acknowledged) = (next(&mut results).await, next(&mut results).await);
    acknowledged.ack();
    results.close().await;

    let mut results = client.results().await.unwrap();
    assert_eq!(next(&mut results).await.ack(), *unacknowledged);
    let last = client.domain("acme").unwrap().submit_for_stream(&Double(3)).await.unwrap();
    assert_eq!(next(&mut results).await.uid(), last.uid());
}

#[tokio::test]
async fn a_plain_client_can_read_the_stream() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let _worker = Running::start(doubler(system.url()));
    let mut plain = system.client("web").await;
    let tasks: Vec<_> = (0..50).map(Double).collect();
    let receipts = acme(&system).await.submit_all_for_stream(&tasks).await.unwrap();
    for (number, receipt) in receipts.iter().enumerate() {
        assert_eq!(plain.result_of(&receipt.id()).await.text(), (2 * number).to_string());
    }
}

#[tokio::test]
async fn a_client_that_may_declare_nothing_reads_packs_from_a_queue_that_an_operator_made() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let _worker = Running::start(doubler(system.url()));
    system.amqp().await.declare("tds.results.web", &[]).await;
    let permissions =
        Permissions { configure: "^$", write: r"^tds\.tasks$", read: r"^tds\.results\.web$" };
    let user = system.vhost.add_user(permissions).await.unwrap();
    let client = Client::builder(user.url(), "web").pack_stream(true).connect().await.unwrap();

    let tasks: Vec<_> = (0..500).map(Double).collect();
    client.domain("acme").unwrap().submit_all_for_stream(&tasks).await.unwrap();
    let mut results = client.results().await.unwrap();
    let mut outputs = BTreeSet::new();
    while outputs.len() < tasks.len() {
        outputs.insert(next(&mut results).await.ack().output::<u64>().unwrap());
    }
    assert!(outputs.into_iter().eq((0..500).map(|number| 2 * number)));
}
