//! A bad task harms only itself.

use super::await_dead_letters;
use crate::support::{PlainClient, System, Task, text};

const KEY: &str = "acme.echo.default";

pub(super) async fn assert_rejected(client: &mut PlainClient, task: Task, reason: &str) {
    let id = client.submit(task).await;
    let result = client.result_of(&id).await;
    assert_eq!(result.status, "rejected", "{result:?}");
    assert!(result.error.as_ref().unwrap().contains(reason), "no {reason:?} in {result:?}");
}

#[tokio::test]
async fn a_malformed_routing_key_is_rejected_and_kept() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let mut client = system.client("web").await;
    let _worker = system.worker("echo", 1).await.echo();
    let too_long = "x".repeat(65);
    let without_a_pool = [
        ("", "<domain>.<pool>.<priority>"),
        ("acme.echo", "<domain>.<pool>.<priority>"),
        ("acme.echo.default.extra", "<domain>.<pool>.<priority>"),
        ("acme..default", "pool"),
        ("acme.#.default", "pool"),
        (&format!("acme.{too_long}.default"), "pool"),
        ("acme._unrouted.default", "reserved"),
        ("acme.unheard-of.urgent", "urgent"),
    ];
    let of_the_pool = [
        ("acme.echo.urgent", "urgent"),
        ("acme.echo.HIGH", "HIGH"),
        (".echo.default", "domain"),
        ("a cme.echo.default", "domain"),
        ("äcme.echo.default", "domain"),
        (&format!("{too_long}{too_long}.echo.default"), "domain"),
    ];
    for (key, reason) in without_a_pool.iter().chain(&of_the_pool) {
        assert_rejected(&mut client, Task::new(key, "input"), reason).await;
    }

    await_dead_letters(&client.amqp, "_unrouted", without_a_pool.len()).await;
    await_dead_letters(&client.amqp, "echo", of_the_pool.len()).await;
    assert_eq!(client.amqp.depth("tds.work.unheard-of.shared").await, None);
    client.submit(Task::new(KEY, "")).await;
    assert_eq!(client.result().await.status, "completed");
}

#[tokio::test]
async fn a_reserved_header_or_an_oversized_input_is_rejected_and_kept() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]\nmax_task_size = '1KiB'").await;
    let mut client = system.client("web").await;
    let _worker = system.worker("echo", 1).await.echo();
    let reserved = ["tds-future", "tds-domain", "tds-user", "tds-attempt", "tds-uid"];
    for name in reserved {
        assert_rejected(&mut client, Task::new(KEY, "").header(name, text("1")), name).await;
    }
    assert_rejected(&mut client, Task::new(KEY, [0; 1025]), "max_task_size").await;

    await_dead_letters(&client.amqp, "echo", reserved.len() + 1).await;
    client.submit(Task::new(KEY, [0; 1024])).await;
    assert_eq!(client.result().await.status, "completed");
}

#[tokio::test]
async fn a_forbidden_reply_to_is_rejected_and_nothing_is_sent_there() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let mut client = system.client("web").await;
    let forbidden = ["orders", "tds.results.", "tds.results.a.b.c", "tds.resultsweb"];
    for queue in forbidden {
        client.amqp.declare(queue, &[]).await;
        client.submit(Task::new(KEY, "").properties(|it| it.with_reply_to(queue.into()))).await;
    }
    let good = client.submit(Task::new(KEY, "")).await;

    let attempt = system.worker("echo", 1).await.next().await;
    assert_eq!(attempt.id, good);
    attempt.complete("").await;
    assert_eq!(client.result().await.id, good);
    await_dead_letters(&client.amqp, "echo", forbidden.len()).await;
    for queue in forbidden {
        assert_eq!(client.amqp.depth(queue).await, Some(0), "{queue}");
    }
}

#[tokio::test]
async fn a_broken_pack_is_rejected_and_kept() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let mut client = system.client("web").await;
    let broken = Task::new(KEY, [1, 0xff, 0xff, 0xff]).header("tds-pack", 1);
    assert_rejected(&mut client, broken, "the pack is damaged").await;
    await_dead_letters(&client.amqp, "echo", 1).await;
}
