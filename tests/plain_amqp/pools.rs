//! Which tasks may create a pool.

use super::{await_dead_letters, rejections::assert_rejected};
use crate::support::{System, Task};

#[tokio::test]
async fn without_auto_create_pools_only_configured_pools_take_tasks() {
    let system = System::new().await;
    let _dispatcher = system.serve("auto_create_pools = false\n[pools.known]").await;
    let mut client = system.client("web").await;
    client.submit(Task::new("acme.known.default", "")).await;
    assert_rejected(&mut client, Task::new("acme.typo.default", ""), "auto_create_pools").await;

    await_dead_letters(&client.amqp, "_unrouted", 1).await;
    assert_eq!(client.amqp.depth("tds.work.typo.shared").await, None);
    let _worker = system.worker("known", 1).await.echo();
    assert_eq!(client.result().await.status, "completed");
}

#[tokio::test]
async fn no_pool_is_created_past_max_pools_even_after_a_restart() {
    let system = System::new().await;
    let mut dispatcher = system.serve("max_pools = 2\n[pools.configured]").await;
    let mut client = system.client("web").await;
    dispatcher.takes("configured").await;
    client.submit(Task::new("acme.second.default", "")).await;
    assert_rejected(&mut client, Task::new("acme.third.default", ""), "max_pools").await;

    dispatcher.terminate().await.success();
    dispatcher.restart().await;
    assert_rejected(&mut client, Task::new("acme.fourth.default", ""), "max_pools").await;
    let _worker = system.worker("second", 1).await.echo();
    assert_eq!(client.result().await.status, "completed");
}
