//! `max_backlog`.

use crate::support::{System, Task, naps};

const KEY: &str = "acme.work.default";

#[tokio::test]
async fn tasks_past_max_backlog_are_rejected_and_not_kept_until_there_is_room() {
    let system = System::new().await;
    // A task that has moved on to the worker queue no longer counts, so none may.
    let config = "[pools.work]\nmax_in_memory = 10\nmax_running = 1\ndomains.acme.max_backlog = 30";
    let mut dispatcher = system.serve(config).await;
    let mut client = system.client("web").await;
    let mut worker = system.worker("work", 1).await;
    client.submit_many(naps("other.work.default", 40, 0)).await;
    let occupying = worker.next().await;
    let ids = client.submit_many(naps(KEY, 40, 0)).await;

    let last = client.result_of(&ids[39]).await;
    assert_eq!(last.status, "rejected");
    assert!(last.error.unwrap().contains("max_backlog"));
    dispatcher.terminate().await.success();
    dispatcher.restart().await;
    let late = client.submit_many(naps(KEY, 5, 0)).await;
    assert_eq!(client.result_of(&late[4]).await.status, "rejected");

    occupying.complete("").await;
    let _worker = worker.echo();
    let results = client.results(83).await;
    let completed = |domain| {
        results.iter().filter(|it| it.domain == domain && it.status == "completed").count()
    };
    assert_eq!((completed("other"), completed("acme")), (40, 30));
    client.submit(Task::new(KEY, "")).await;
    assert_eq!(client.result().await.status, "completed");
    assert_eq!(client.amqp.depth("tds.dead.work").await, Some(0));
}
