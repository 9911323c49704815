//! A stored setting acts on the tasks that are already waiting.

use std::time::Duration;

use super::{PLANS, domain};
use crate::support::{Metrics, PlainClient, System, Task, eventually, naps};

const A_WHILE: Duration = Duration::from_millis(700);

#[tokio::test]
async fn a_new_plan_acts_on_the_backlog_whichever_dispatcher_owns_the_pool() {
    let system = System::new().await;
    let dispatchers = system.serve_many(2, PLANS).await;
    let (client, mut worker) = (system.client("web").await, system.worker("work", 10).await);
    client.submit_many(naps("acme.work.default", 10, 0)).await;
    client.submit_many(naps("other.work.default", 10, 0)).await;
    let _running = [worker.next().await, worker.next().await];

    domain(&system, "set acme plan=pro").await.success();
    let more = [worker.next().await, worker.next().await];
    assert!(more.iter().all(|attempt| attempt.domain == "acme"));
    assert!(worker.next_within(A_WHILE).await.is_none());
    for dispatcher in &dispatchers {
        dispatcher.wait_for_log("plan: unset -> pro").await;
    }
    let shown = system.run(&["config", "show", "work", "--domain", "acme", "--json"]).await.json();
    assert_eq!((&shown["plan"], &shown["weight"]), (&"pro".into(), &4.into()));
}

#[tokio::test]
async fn a_stored_group_gets_its_queues_and_the_waiting_tasks_and_goes_with_its_pool() {
    let system = System::new().await;
    let mut dispatcher = system.serve("").await;
    let mut client = system.client("web").await;
    client.submit_many(naps("acme.work.default", 5, 0)).await;
    dispatcher.takes("work").await;

    domain(&system, "set acme groups=own").await.success();
    let worker = system.worker_in_group("work", "own", 1).await.echo();
    assert!(client.results(5).await.iter().all(|result| result.status == "completed"));

    drop(worker);
    dispatcher.terminate().await.success();
    system.run(&["pool", "delete", "work"]).await.success();
    assert_eq!(client.amqp.depth("tds.work.work.own").await, None);
}

#[tokio::test]
async fn stored_clients_also_bind_the_router() {
    let system = System::new().await;
    let _dispatcher = system.serve("auto_create_pools = false").await;
    let mut victim = system.client("victim").await;
    domain(&system, "set acme clients={domain}").await.success();

    let intruder = PlainClient::with_queue(system.url(), &victim.result_queue).await;
    intruder.submit(Task::new("acme.absent.default", "")).await;
    victim.amqp.await_depth("tds.dead._unrouted", 1).await;
    let own = victim.submit(Task::new("victim.absent.default", "")).await;
    assert_eq!(victim.result().await.id, own);
}

#[tokio::test]
async fn a_file_that_drops_a_stored_plan_waits_until_its_domains_have_moved() {
    let system = System::new().await;
    let mut dispatcher = system.serve(PLANS).await;
    let plan =
        async || domain(&system, "show acme --json").await.json()["settings"]["plan"].clone();
    domain(&system, "set acme plan=pro").await.success();

    dispatcher.rewrite_config(&PLANS.replace("plans.pro", "plans.gold"));
    assert!(
        dispatcher.wait_for_log("refused").await.contains("plan pro, which is stored for 1 domain")
    );
    assert_eq!(plan().await, "pro");
    domain(&system, "unset acme plan").await.success();
    Metrics::reach(&[&dispatcher], &[("tds_config_reload_refused", 0)]).await;
    eventually("the new plan", async || {
        domain(&system, "set acme plan=gold").await.status.success()
    })
    .await;

    // At a start there is no earlier file to keep.
    dispatcher.kill().await;
    dispatcher.rewrite_config(PLANS);
    dispatcher.restart().await;
    assert!(dispatcher.wait_for_log("lacks a stored plan").await.contains("gold"));
    assert_eq!(plan().await, "free");
}
