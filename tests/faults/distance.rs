//! A broker that is a network away.

use std::{collections::HashSet, time::Duration};

use serde_json::json;
use tds_client::{Client, Request};
use tds_dev_broker::Proxy;

use crate::support::System;

/// Several times the window of the shared connection.
const SLOTS: usize = 600;

#[tokio::test]
async fn a_busy_pool_moves_to_its_own_connection_and_keeps_the_order_of_its_tasks() {
    let system = System::new().await;
    let proxy = Proxy::with_delay(system.url(), Duration::from_millis(5)).await.unwrap();
    let dispatcher = system.serve_with("[pools.far]", &["--broker", proxy.url()]).await;
    dispatcher.takes("far").await;
    let client = Client::connect(system.url(), "web").await.unwrap();
    let (amqp, mut worker) = (system.amqp().await, system.worker("far", u16::MAX).await);
    let presence = json!({
        "worker": "w", "host": "", "pool": "far", "group": "shared", "slots": SLOTS, "plain": true,
    });

    let (mut first, mut seen, mut rounds_since_move) = (0, HashSet::new(), 0);
    while rounds_since_move < 2 {
        assert!(first < 30 * SLOTS, "the pool stayed on the shared connection");
        let body = presence.to_string();
        amqp.publish("tds.presence", "", Default::default(), body.as_bytes()).await.unwrap();
        let tasks = (first..first + SLOTS).map(|it| Request::raw("far", "").id(it.to_string()));
        client.domain("acme").unwrap().send_all(tasks).await.unwrap();
        while seen.len() < first + SLOTS {
            let attempt = worker.next().await;
            if seen.insert(attempt.id.clone()) {
                assert_eq!(attempt.id, (seen.len() - 1).to_string());
            }
            tokio::spawn(async move { attempt.complete("").await });
        }
        first += SLOTS;
        rounds_since_move += usize::from(dispatcher.log().contains("has its own connection"));
    }
}
