//! Slots for quiet domains beside long tasks.

use serde_json::Value;

use crate::support::*;

const HOUR_MS: u64 = 3_600_000;

async fn status(system: &System) -> Value {
    system.run(&["status", "render", "--json"]).await.json()["pools"][0].take()
}

#[tokio::test]
async fn a_quiet_domain_finds_a_slot_beside_more_long_tasks_than_there_are_slots() {
    for is_plain in [true, false] {
        let system = System::new().await;
        let _dispatcher = system.serve("[pools.render]").await;
        let (starts, mut client) = (Starts::default(), system.client("web").await);
        let _workers = match is_plain {
            true => (Some(starts.plain(system.worker("render", 8).await)), None),
            false => (None, Some(starts.sdk(&system, "render", "shared", 8))),
        };
        // Plain workers have to be full once for their slots to be known.
        client.submit_many(naps("busy.render.default", 24, 1100)).await;
        client.results(24).await;
        let quiet = || Task::new("quiet.render.default", "0");
        client.submit(quiet()).await;
        client.result().await;

        client.submit_many(naps("busy.render.default", 30, HOUR_MS)).await;
        starts.reach(24 + 1 + 7).await;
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
        assert_eq!(starts.of("busy").len(), 24 + 7);
    }
}
