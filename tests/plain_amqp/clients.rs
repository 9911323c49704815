//! The domain key `clients`.

use super::{await_dead_letters, rejections::assert_rejected};
use crate::support::{PlainWorker, System, Task};

const CONFIG: &str = "defaults.each_domain.clients = ['web', '{domain}']\n[pools.echo]\n";

fn answered_in(key: &str, queue: &str) -> Task {
    Task::new(key, "").properties(|it| it.with_reply_to(queue.into()))
}

#[tokio::test]
async fn neither_a_result_nor_a_rejection_reaches_a_client_that_is_not_listed() {
    let system = System::new().await;
    let _dispatcher = system.serve(&format!("auto_create_pools = false\n{CONFIG}")).await;
    let _worker = system.worker("echo", 1).await.echo();
    let victim = system.client("victim").await;
    let in_the_pool = ["acme.echo.default", "acme.echo.soon", "acme.echo.cancel"];
    let in_the_router = ["acme.unknown.default", "acme.victim.echo.default", "acme."];
    for key in in_the_pool.into_iter().chain(in_the_router) {
        let task =
            Task::new(key, "x").properties(|it| it.with_reply_to("tds.results.victim".into()));
        victim.submit(task).await;
    }

    for name in ["web", "acme", "acme.1"] {
        let mut client = system.client(name).await;
        client.submit(Task::new("acme.echo.default", "")).await;
        assert_eq!(client.result().await.status, "completed");
        assert_rejected(&mut client, Task::new("acme.a.b.c", ""), "more words").await;
    }
    await_dead_letters(&victim.amqp, "echo", in_the_pool.len()).await;
    assert_eq!(victim.amqp.depth("tds.results.victim").await, Some(0));
    assert!(
        system
            .run(&["dead", "list", "echo", "--json"])
            .await
            .success()
            .contains("the domain's clients")
    );
}

#[tokio::test]
async fn a_framework_is_not_made_to_answer_into_a_queue_of_tds_or_of_another_client() {
    let system = System::new().await;
    let client = system.client("web").await;
    client.amqp.declare("celery", &[]).await;
    let _dispatcher = system.serve(&format!("{CONFIG}passthrough_queue = 'celery'")).await;
    let forbidden = ["tds.results.victim", "tds.inbox.echo", "tds.results._kafka.0"];
    for queue in forbidden.into_iter().chain(["a-queue-of-the-framework"]) {
        client.submit(answered_in("acme.echo.default", queue)).await;
    }

    let mut worker = PlainWorker::connect(system.url(), "celery", 1).await;
    let reply_to = worker.next().await.properties.reply_to().clone();
    assert_eq!(reply_to.unwrap().as_str(), "a-queue-of-the-framework");
    await_dead_letters(&client.amqp, "echo", forbidden.len()).await;
}

#[tokio::test]
async fn submit_does_not_wait_for_a_result_that_it_may_not_have() {
    let system = System::new().await;
    let _dispatcher = system.serve(CONFIG).await;
    let refused = system.run(&["submit", "echo", "hi", "--domain", "acme", "--wait"]).await;
    assert!(refused.failure(1).contains("--client"), "{refused:?}");
}
