//! What an operator can do by command.

use futures::{StreamExt, stream::FuturesUnordered};
use lapin::options::QueueDeclareOptions;

use super::*;

#[tokio::test]
async fn an_operator_watches_pauses_resumes_and_purges() {
    let system = System::new().await;
    let dispatcher = system.serve("pools.jobs.domains.acme.weight = 3").await;
    let operator = Caller::new(&system, &dispatcher, "operator").await;
    let mut client = system.client("web").await;
    dispatcher.takes("jobs").await;
    operator.post("/pools/jobs/pause").await.is(200);
    client
        .submit_many(
            ["acme", "acme", "other"].map(|it| Task::new(&format!("{it}.jobs.default"), "")),
        )
        .await;
    let _worker = system.worker("jobs", 1).await.echo();
    eventually("the paused backlog", async || {
        let pool = operator.get("/status?pool=jobs&domain=acme").await.is(200)["pools"][0].take();
        let domains = pool["domains"].as_array().unwrap();
        pool["bottleneck"] == "paused"
            && domains.len() == 1
            && domains[0]["backlog"]["waiting"] == 2
    })
    .await;
    assert_eq!(operator.get("/pools/jobs/settings?domain=acme").await.is(200)["weight"], 3);

    operator.post("/pools/jobs/purge?domian=acme").await.refuses(400, "unknown field `domian`");
    operator.post("/pools/jobs/purge?domain=").await.refuses(400, "the domain");
    operator.post("/pools/nope/purge").await.refuses(404, "nope does not exist");
    operator.submit(&[], "").await.is(403);
    assert_eq!(operator.post("/pools/jobs/purge?domain=acme").await.is(200)["tasks"], 2);
    assert!(client.results(2).await.iter().all(|result| result.status == "cancelled"));
    operator.post("/pools/jobs/resume").await.is(200);
    assert_eq!(client.result().await.status, "completed");
    dispatcher.wait_for_log(&format!("user={:?} command=Purge", operator.user)).await;
}

#[tokio::test]
async fn dead_letters_are_listed_grouped_replayed_and_dropped() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.jobs]").await;
    let operator = Caller::new(&system, &dispatcher, "operator").await;
    let mut client = system.client("web").await;
    let mut worker = system.worker("jobs", 1).await;
    for (domain, id, error) in
        [("a", "1", "no disk"), ("b", "2", "x & y"), ("b", "3", "x & y"), ("a", "4", "x & y")]
    {
        client.submit(Task::new(&format!("{domain}.jobs.default"), id).id(id)).await;
        worker.next().await.fail(error).await;
        client.result().await;
    }
    system.amqp().await.await_depth("tds.dead.jobs", 4).await;
    let letters =
        async |rest: &str| operator.get(&format!("/pools/jobs/dead-letters{rest}")).await.is(200);

    let errors = letters("/errors").await["errors"].take();
    assert_eq!((&errors[0]["error"], &errors[0]["count"]), (&json!("x & y"), &json!(3)));
    assert_eq!((&errors[0]["domains"], &errors[1]["count"]), (&json!(["a", "b"]), &json!(1)));
    let part = letters("?offset=1&limit=2").await;
    assert_eq!((&part["total"], &part["next_offset"]), (&json!(4), &json!(3)));
    let printed = system.run(&["dead", "list", "jobs", "--json"]).await.json_lines();
    assert_eq!(part["letters"], json!(printed[1..3]));

    let replay = "/pools/jobs/dead-letters/replay?domain=a&error=x+%26+y";
    operator.post(replay).await.refuses(403, "docs/security.md#replaying-dead-letters");
    let stronger = Caller::new(&system, &dispatcher, "replayer").await;
    assert_eq!(stronger.post(replay).await.is(200), json!({"replayed": 1, "left": []}));
    assert_eq!(worker.next().await.id, "4");
    assert_eq!(operator.post("/pools/jobs/dead-letters/drop?domain=b").await.is(200)["dropped"], 2);
    let left = letters("").await;
    assert_eq!((&left["total"], &left["letters"][0]["id"]), (&json!(1), &json!("1")));
}

#[tokio::test]
async fn only_an_operator_changes_plans_settings_and_schedules() {
    let system = System::new().await;
    let dispatcher =
        system.serve("plans.free.weight = 1\nplans.pro.weight = 5\n[pools.jobs]").await;
    let operator = Caller::new(&system, &dispatcher, "operator").await;
    let acme = Caller::new(&system, &dispatcher, "acme").await;
    let path = "/domains/acme/settings";
    let change = async |caller: &Caller, method, path: &str, body: Value| {
        send(caller.request(method, path).json(&body)).await
    };
    let weight_is = async |weight: u32| {
        let shown = async || operator.get("/pools/jobs/settings?domain=acme").await.is(200);
        eventually("the weight to act", async || shown().await["weight"] == weight).await;
    };
    assert_eq!(operator.get("/plans").await.is(200)["plans"], json!(["free", "pro"]));

    change(&acme, Method::PATCH, path, json!({"plan": "pro"})).await.is(403);
    change(&operator, Method::PATCH, path, json!({"plan": "gold"})).await.refuses(409, "pro");
    change(&operator, Method::PATCH, path, json!({"domain": "other"})).await.refuses(409, "domain");
    change(&operator, Method::PATCH, path, json!([1])).await.refuses(400, "a JSON object");
    assert_eq!(operator.get("/domains").await.is(200)["domains"], json!([]));

    change(&operator, Method::PATCH, path, json!({"plan": "pro", "weight": 7})).await.is(200);
    weight_is(7).await;
    change(&operator, Method::PATCH, path, json!({"weight": null})).await.is(200);
    weight_is(5).await;
    assert_eq!(operator.get(path).await.is(200)["settings"]["plan"], "pro");
    let stored = operator.get("/domains").await.is(200);
    assert_eq!(stored["domains"], json!([{"domain": "acme", "plan": "pro"}]));
    change(&operator, Method::PUT, path, json!({})).await.is(200);
    weight_is(1).await;

    let (digest, daily) =
        ("/pools/jobs/domains/acme/schedules/digest", json!({"cron": "0 7 * * *"}));
    change(&acme, Method::PUT, digest, daily.clone()).await.is(403);
    change(&operator, Method::PUT, digest, json!({"cron": "daily at 7"}))
        .await
        .refuses(409, "cron");
    change(&operator, Method::PUT, digest, daily).await.is(200);
    let listed = operator.get("/schedules?domain=acme").await.is(200);
    assert_eq!(listed["schedules"][0]["definition"]["name"], "digest");
    operator.post(&format!("{digest}/run")).await.is(202);
    assert!(system.worker("jobs", 1).await.next().await.id.starts_with("digest@"));
    send(operator.request(Method::DELETE, digest)).await.is(200);
    send(operator.request(Method::DELETE, digest)).await.is(404);
}

#[tokio::test]
async fn a_user_past_its_share_of_calls_is_refused_at_once_and_another_is_not() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.jobs]").await;
    let eager = Caller::new(&system, &dispatcher, "operator").await;
    let other = Caller::new(&system, &dispatcher, "operator").await;
    dispatcher.takes("jobs").await;
    // Each list waits for this lock, and so stays under way.
    let reader = system.amqp().await;
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let lock = "tds.lock.dead.jobs".into();
    reader.channel.queue_declare(lock, exclusive, Default::default()).await.unwrap();

    let mut lists: FuturesUnordered<_> =
        (0..9).map(|_| eager.get("/pools/jobs/dead-letters")).collect();
    let first = lists.next().await.unwrap();
    assert_eq!(first.headers["retry-after"], "1");
    first.refuses(429, "at most 8 operator's calls");
    other.get("/pools/jobs/settings").await.is(200);
    reader.connection.close(200, "".into()).await.unwrap();
    while let Some(list) = lists.next().await {
        assert_eq!(list.is(200)["total"], 0);
    }
}
