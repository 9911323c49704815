//! Reading task queues that clients already have.

use std::time::Duration;

use lapin::{BasicProperties, options::QueueDeleteOptions};

use crate::support::{Amqp, Metrics, Starts, System, Task, holds_for, text};

fn source(queue: &str, domain: &str) -> String {
    format!("[[queue_sources]]\nqueue = '{queue}'\npool = 'work'\ndomain = '{domain}'\n")
}

/// Publishes as a client that knows nothing of tds but its result queue, and returns the ids.
async fn fill(amqp: &Amqp, queue: &str, count: usize) -> Vec<String> {
    let ids: Vec<_> = (0..count).map(|number| format!("{queue}-{number}")).collect();
    for id in &ids {
        let properties = BasicProperties::default().with_message_id(id.as_str().into());
        let properties = properties.with_reply_to("tds.results.web".into());
        amqp.publish("", queue, properties, b"0").await.unwrap();
    }
    ids
}

#[tokio::test]
async fn classic_and_quorum_queues_are_domains_whose_backlog_stays_where_it_is() {
    let system = System::new().await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    client.amqp.declare("old", &[]).await;
    client.amqp.declare("new", &[("x-queue-type", text("quorum"))]).await;
    let (old, new) = tokio::join!(fill(&client.amqp, "old", 100), fill(&client.amqp, "new", 100));
    let config = source("old", "a") + &source("new", "b") + "[pools.work]\nprefetch_count = 20";
    let mut dispatcher = system.serve(&config).await;
    let direct = client.submit(Task::new("c.work.default", "0")).await;
    // One more waits in the worker queue.
    let counted = [("tds_input_tasks", 200)];
    Metrics::reach(&[&dispatcher], &counted).await;

    // Long enough for what was read ahead to be journaled and acknowledged, more than once.
    let is_mostly_unread = async || {
        client.amqp.depth("old").await >= Some(50) && client.amqp.depth("new").await >= Some(50)
    };
    holds_for(Duration::from_secs(3), "most tasks are in their queues", is_mostly_unread).await;
    dispatcher.terminate().await.success();
    dispatcher.restart().await;
    Metrics::reach(&[&dispatcher], &counted).await;
    for queue in ["old", "new"] {
        let depth = client.amqp.depth(queue).await.unwrap();
        assert!(depth >= 50, "{queue} has {depth}");
    }

    let _worker = starts.plain(system.worker("work", 4).await);
    assert!(client.results(201).await.iter().all(|result| result.status == "completed"));
    assert!(starts.place_of(&direct) < 10);
    for (domain, ids) in [("a", old), ("b", new)] {
        assert_eq!(starts.of(domain).into_iter().map(|start| start.id).collect::<Vec<_>>(), ids);
    }
}

#[tokio::test]
async fn a_queue_that_is_missing_is_not_declared_and_is_read_whenever_it_exists() {
    let system = System::new().await;
    let dispatcher = system.serve(&source("late", "acme")).await;
    let mut client = system.client("web").await;
    let _worker = system.worker("work", 2).await.echo();
    assert!(dispatcher.wait_for_log("cannot read a queue source").await.contains("late"));
    client.submit(Task::new("other.work.default", "")).await;
    assert_eq!(client.result().await.domain, "other");

    for kind in ["classic", "quorum"] {
        assert_eq!(client.amqp.depth("late").await, None);
        client.amqp.declare("late", &[("x-queue-type", text(kind))]).await;
        fill(&client.amqp, "late", 3).await;
        assert!(client.results(3).await.iter().all(|result| result.domain == "acme"));
        let options = QueueDeleteOptions::default();
        client.amqp.channel.queue_delete("late".into(), options).await.unwrap();
    }
    assert_eq!(dispatcher.log().matches("took the pool").count(), 1);
}

#[tokio::test]
async fn a_source_that_a_reload_adds_is_read_and_one_that_it_removes_is_left_alone() {
    let system = System::new().await;
    let dispatcher = system.serve(&source("first", "a")).await;
    let mut client = system.client("web").await;
    let _worker = system.worker("work", 2).await.echo();
    for queue in ["first", "second"] {
        client.amqp.declare(queue, &[]).await;
        fill(&client.amqp, queue, 1).await;
    }
    assert_eq!(client.result().await.domain, "a");

    dispatcher.rewrite_config(&source("second", "b"));
    assert_eq!(client.result().await.domain, "b");
    fill(&client.amqp, "second", 1).await;
    client.result().await;
    fill(&client.amqp, "first", 2).await;
    assert!(client.result_within(Duration::from_millis(500)).await.is_none());
    assert_eq!(client.amqp.depth("first").await, Some(2));
}
