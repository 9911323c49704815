//! Slots for quiet domains beside long tasks.

use serde_json::Value;

use crate::support::*;

const HOUR_MS: u64 = 3_600_000;

async fn status(system: &System) -> Value {
    system.run(&["status", "render", "--json"]).await.json()["pools"][0].take()
}

/// A plain worker's slots are known once it has been full. While tasks end, a slow broker blurs them.
async fn once_full(system: &System, client: &mut PlainClient) -> PlainWorker {
    let mut worker = system.worker("render", 8).await;
    client.submit(Task::new("quiet.render.default", "")).await;
    worker.next().await.complete("").await;
    let ids = client.submit_many(naps("busy.render.default", 9, 0)).await;
    let mut held = Vec::new();
    for _ in 0..8 {
        held.push(worker.next().await);
    }
    eventually("a reserve", async || status(system).await["groups"][0]["reserve"] == 1).await;
    client.cancel("busy", "render", &ids[8]).await;
    client.results(2).await;
    client.amqp.await_depth("tds.work.render.shared", 0).await;
    for attempt in held {
        attempt.complete("").await;
    }
    client.results(8).await;
    worker
}

#[tokio::test]
async fn a_quiet_domain_finds_a_slot_beside_more_long_tasks_than_there_are_slots() {
    for is_plain in [true, false] {
        let system = System::new().await;
        let _dispatcher = system.serve("[pools.render]").await;
        let (starts, mut client) = (Starts::default(), system.client("web").await);
        let quiet = || Task::new("quiet.render.default", "0");
        let _workers = match is_plain {
            true => (Some(starts.plain(once_full(&system, &mut client).await)), None),
            false => (None, Some(starts.sdk(&system, "render", "shared", 8))),
        };
        client.submit_many(naps("busy.render.default", 4, 1100)).await;
        client.results(4).await;
        client.submit(quiet()).await;
        client.result().await;

        client.submit_many(naps("busy.render.default", 30, HOUR_MS)).await;
        starts.reach(4 + 1 + 7).await;
        for _ in 0..3 {
            client.submit(quiet()).await;
            assert_eq!(client.result().await.domain, "quiet");
        }
        eventually("the busy domain to wait for the reserve", async || {
            let status = status(&system).await;
            let busy =
                status["domains"].as_array().unwrap().iter().find(|it| it["domain"] == "busy");
            status["groups"][0]["reserve"] == 1
                && busy.unwrap()["backlog"]["waits_for"] == "reserve"
        })
        .await;
        assert_eq!(starts.of("busy").len(), 4 + 7);
    }
}
