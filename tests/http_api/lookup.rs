//! Finding a task, and waiting for its output.

use super::*;

#[tokio::test]
async fn a_task_is_found_at_once_started_early_and_its_output_is_waited_for() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.jobs]").await;
    dispatcher.takes("jobs").await;
    let acme = Caller::new(&system, &dispatcher, "acme").await;
    let (task, mut worker) = (format!("{ACME_TASKS}/a%2Fb"), system.worker("jobs", 1).await);
    acme.get(&task).await.refuses(404, "unknown");
    let sent = acme.submit(&[("tds-id", "a/b"), ("tds-delay-ms", "200000")], "").await.is(202);
    let found = acme.get(&task).await.is(200);
    assert_eq!((&found["state"], &found["uid"]), (&json!("delayed"), &sent["uid"]));
    acme.get(&format!("{task}?uid={}", "0".repeat(32))).await.is(404);
    assert_eq!(acme.get(&format!("{task}/output?wait=10ms")).await.is(202)["state"], "delayed");
    acme.get(&format!("{task}/output?wait=1h")).await.refuses(400, "at most 60s");

    assert_eq!(acme.post(&format!("{task}/start")).await.is(200)["was_delayed"], true);
    let attempt = worker.next().await;
    let running = async || acme.get(ACME_TASKS).await.is(200)["running"][0]["id"] == "a/b";
    eventually("the task to be listed", running).await;
    let waiting = acme.request(Method::GET, &format!("{task}/output?wait=50s")).send();
    let (output, ()) = tokio::join!(waiting, attempt.complete(&b"<p>\xff"[..]));
    let output = output.unwrap();
    assert_eq!(output.status(), 200);
    assert!(output.headers()["content-security-policy"].to_str().unwrap().contains("sandbox"));
    assert_eq!(output.bytes().await.unwrap(), &b"<p>\xff"[..]);

    acme.submit(&[("tds-id", "bad")], "").await.is(202);
    worker.next().await.fail("no disk").await;
    acme.get(&format!("{ACME_TASKS}/bad/output?wait=50s")).await.refuses(409, "failed: no disk");

    for rest in ["", "/x", "/x/output"] {
        acme.get(&format!("/pools/jobs/domains/other/tasks{rest}")).await.is(403);
    }
    acme.get("/pools/jobs/tasks").await.is(403);
    let operator = Caller::new(&system, &dispatcher, "operator").await;
    assert_eq!(operator.get(&task).await.is(200)["state"], "completed");
    assert_eq!(operator.get("/pools/jobs/tasks").await.is(200)["next"], json!([]));
    operator.get(&format!("{task}/output")).await.is(403);
}
