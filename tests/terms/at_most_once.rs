//! `tds-at-most-once`.

use super::*;

fn once(task: Task) -> Task {
    task.header("tds-at-most-once", true)
}

#[track_caller]
fn assert_ended_once(result: &TaskResult, status: &str) {
    assert_eq!((result.status.as_str(), result.attempt), (status, 1), "{result:?}");
    assert_says(result.error.as_ref().unwrap(), "once");
}

#[tokio::test]
async fn what_would_start_another_task_again_ends_it_and_says_so() {
    let system = System::new().await;
    let config =
        "pools = { work = {}, slow.timeout = '300ms', silent.heartbeat_timeout = '300ms' }";
    let _dispatcher = system.serve(config).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("work", 1).await);
    for how in ["retry", "defer", "reject", "requeue"] {
        client.submit(once(task("acme")).id(how)).await;
        let attempt = worker.next().await;
        assert_eq!(attempt.id, how);
        match how {
            "reject" | "requeue" => attempt.reject(how == "requeue").await,
            word => attempt.finish(Outcome::named(word)).await,
        }
        assert_ended_once(&client.result().await, "failed");
    }
    client.submit(once(task("acme"))).await;
    worker.next().await;
    worker.die().await;
    assert_ended_once(&client.result().await, "failed");

    for (pool, status) in [("slow", "timed-out"), ("silent", "failed")] {
        let _worker = system.worker(pool, 1).await;
        client.submit(once(Task::new(&format!("acme.{pool}.default"), ""))).await;
        assert_ended_once(&client.result().await, status);
    }
    only_a_bystander_runs(&mut client, &mut system.worker("work", 1).await).await;
}

#[tokio::test]
async fn one_that_surely_did_not_start_still_runs() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.work]").await;
    let mut client = system.client("web").await;
    let reporting = || once(task("acme")).header("tds-reports-start", true);
    let ids = client.submit_many(many(3, reporting)).await;
    // It waits for a worker through a restart and a pause.
    arrived(&dispatcher, 3).await;
    restart(&mut dispatcher, Signal::SIGTERM).await;
    for command in ["pause", "resume"] {
        system.run(&[command, "work"]).await.success();
    }

    let mut worker = system.worker("work", 3).await;
    let taken = [worker.next().await, worker.next().await, worker.next().await];
    taken[0].heartbeat().await;
    taken[1].finish(Outcome::named("unstarted")).await;
    worker.die().await;
    let _worker = system.worker("work", 3).await.echo();
    let statuses = statuses(&mut client, &ids).await;
    assert_eq!(taken.map(|it| statuses[&it.id].clone()), ["failed", "completed", "completed"]);

    // Two submits are two tasks, however alike they are.
    client.submit_many(vec![once(task("acme")); 2]).await;
    assert!(client.results(2).await.iter().all(|result| result.status == "completed"));
}

#[tokio::test]
async fn a_message_that_its_client_publishes_again_runs_once() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.work]").await;
    let (client, mut worker) = (system.client("web").await, system.worker("work", 1).await);
    let sent = |send_id| once(task("acme")).id("pay").header("x-tds-send-id", send_id);
    client.submit_many([sent(1), sent(1), sent(2), once(task("acme")).id("last")]).await;
    for id in ["pay", "pay", "last"] {
        let attempt = worker.next().await;
        assert_eq!(attempt.id, id);
        attempt.finish(Outcome::named("completed")).await;
    }
}

#[tokio::test]
async fn a_killed_sdk_worker_fails_it_and_a_killed_dispatcher_does_not() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.work]").await;
    let acme = sdk_domain(&system, "acme").await;
    let script = "echo >> starts; while kill -0 $PPID && ! rm go; do sleep 0.1; done 2>/dev/null";
    let mut worker = system.spawn(&["worker", "exec", "work", "--", "sh", "-c", script]);
    let starts = || std::fs::read(system.directory().join("starts")).unwrap_or_default().len();
    let start = async |count| {
        let handle = acme.submit(Request::raw("work", "").at_most_once()).await.unwrap();
        eventually("the task to start", async || starts() == count).await;
        handle
    };
    let survivor = start(1).await;
    restart(&mut dispatcher, Signal::SIGKILL).await;
    system.write("go", "");
    within_deadline("a result", survivor.result()).await.unwrap();

    let doomed = start(2).await;
    worker.kill().await;
    let _other = system.worker("work", 1).await.echo();
    let error = within_deadline("a result", doomed.result()).await.unwrap_err();
    assert_says(&error.to_string(), "once");
    assert_eq!(starts(), 2);
}

#[tokio::test]
async fn sigkill_of_the_dispatcher_under_load_starts_none_twice_and_loses_none() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.work]\nmax_in_memory = 60").await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _workers =
        (starts.plain(system.worker("work", 4).await), starts.sdk(&system, "work", "shared", 4));
    let packed = sdk_domain(&system, "packed").await;
    let (mut ids, mut handles) = (Vec::new(), Vec::new());
    for after in [1, 30, 100] {
        let requests = (0..80).map(|_| Request::raw("work", "2").at_most_once());
        let enough = starts.count() + after;
        let killing = async {
            starts.reach(enough).await;
            dispatcher.kill().await;
        };
        let delayed = |nth: i64| once(task("plain")).header("tds-delay-ms", nth % 2 * 400);
        let plain = client.submit_many((0..80).map(delayed));
        let (plain, packed, ()) = tokio::join!(plain, packed.submit_all(requests), killing);
        ids.extend(plain);
        handles.extend(packed.unwrap());
        dispatcher.restart().await;
    }

    let statuses = statuses(&mut client, &ids).await;
    for handle in handles {
        within_deadline("a result", handle.finished()).await.unwrap();
    }
    let mut started = BTreeSet::new();
    let twice = Vec::from_iter(starts.ids().into_iter().filter(|id| !started.insert(id.clone())));
    assert_eq!(twice, [""; 0]);
    assert!(statuses.iter().all(|(id, status)| status == "failed" || started.contains(id)));
    // Only what was forwarded in a dispatcher's last moment may be in doubt.
    assert!(started.len() > 240, "{} of 480 started", started.len());
}
