//! The HTTP API.

use serde_json::json;

use super::*;

#[tokio::test]
async fn any_dispatcher_answers_for_every_pool_in_conductors_shapes() {
    let system = System::new().await;
    let dispatchers = two_dispatchers(&system).await;
    let client = system.client("web").await;
    for (pool, count) in [("a", 1), ("b", 2), ("c", 30)] {
        client.submit_many(tasks(&format!("acme.{pool}.default"), count)).await;
    }
    let _workers =
        (sdk_worker_taking(Duration::ZERO, &system, "d", 2), system.worker("d", 1).await);

    let path = "/api/tasks/queue/sizes?taskType=a&taskType=b&taskType=shared:c&taskType=nope";
    for dispatcher in &dispatchers {
        let sizes = json!({ "a": 1, "b": 2, "shared:c": 30, "nope": 0 });
        eventually("the sizes", async || dispatcher.get(path).await.json() == sizes).await;
        let pools = async || dispatcher.get("/api/pools").await.json()["pools"].take();
        eventually("all pools", async || pools().await.as_array().unwrap().len() == 4).await;

        let workers = eventually_some("both workers", async || {
            let workers = dispatcher.get("/api/tasks/queue/polldata?taskType=d").await.json();
            workers.as_array().filter(|workers| workers.len() == 2).cloned()
        });
        for worker in workers.await {
            let keys: Vec<_> = worker.as_object().unwrap().keys().collect();
            assert_eq!(keys.len(), 3, "{worker}");
            assert!(worker["queueName"] == "d" && worker["workerId"].is_string(), "{worker}");
            assert!(worker["lastPollTime"].as_u64() > Some(1_700_000_000_000), "{worker}");
        }
        assert_eq!(dispatcher.get("/api/tasks/queue/polldata?taskType=a").await.json(), json!([]));
        assert_eq!(dispatcher.get("/api/tasks/queue/sizes").await.status, 400);
    }
}
