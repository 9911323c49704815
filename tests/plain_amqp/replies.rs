//! What a task or a reply says of itself reaches the other side.

use futures::StreamExt;
use lapin::{
    BasicProperties,
    options::BasicConsumeOptions,
    types::{AMQPValue, FieldTable},
};

use crate::support::{
    Amqp, Attempt, Message, Outcome, System, Task, eventually, text, within_deadline,
};

const KEY: &str = "acme.echo.default";

async fn reply_with(amqp: &Amqp, attempt: &Attempt, properties: BasicProperties) {
    let (ticket, queue) = (attempt.properties.correlation_id(), attempt.properties.reply_to());
    let properties = properties.with_correlation_id(ticket.clone().unwrap());
    amqp.publish("", queue.as_ref().unwrap().as_str(), properties, b"output").await.unwrap();
    attempt.ack().await;
}

#[tokio::test]
async fn a_replys_properties_reach_the_client_also_after_its_queue_was_full() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let (amqp, mut worker) = (system.amqp().await, system.worker("echo", 1).await);
    let full = [("x-max-length", 1.into()), ("x-overflow", text("reject-publish"))];
    amqp.declare("tds.results.small", &full).await;
    let mut client = system.client("web").await;
    let mut headers = FieldTable::default();
    headers.insert("schema-version".into(), AMQPValue::ShortInt(2));
    headers.insert("tds-domain".into(), text("forged"));
    let reply = BasicProperties::default()
        .with_content_type("application/json".into())
        .with_content_encoding("gzip".into())
        .with_type("invoice.total".into())
        .with_expiration("60000".into())
        .with_headers(headers);

    // The second result is refused and parked, as the third shows by overtaking it.
    for queue in ["tds.results.small", "tds.results.small", "tds.results.web"] {
        client.submit(Task::new(KEY, "").properties(|it| it.with_reply_to(queue.into()))).await;
        reply_with(&amqp, &worker.next().await, reply.clone()).await;
    }
    let mut results = vec![Message::clone(&*client.result().await)];
    eventually("both results", async || {
        results.extend(amqp.get("tds.results.small").await);
        results.len() == 3
    })
    .await;
    for result in results {
        let got = &result.properties;
        assert_eq!(
            (got.content_type(), got.content_encoding(), got.kind()),
            (reply.content_type(), reply.content_encoding(), reply.kind())
        );
        assert_eq!(
            got.headers().as_ref().unwrap().inner()["schema-version"],
            AMQPValue::ShortInt(2)
        );
        assert_eq!(
            (result.header("tds-domain").unwrap().as_str(), got.expiration()),
            ("acme", &None)
        );
    }
}

#[tokio::test]
async fn a_reply_whose_headers_are_too_large_fails_its_task() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("echo", 1).await);
    client.submit(Task::new(KEY, "")).await;
    worker
        .next()
        .await
        .finish(Outcome::completed("").header("big", text(&"x".repeat(70_000))))
        .await;
    let result = client.result().await;
    assert_eq!(result.status, "failed");
    assert!(result.error.unwrap().contains("properties and headers take"));
}

#[tokio::test]
async fn a_worker_sees_where_a_task_was_dead_lettered_before() {
    let system = System::new().await;
    let amqp = system.amqp().await;
    amqp.declare("jobs", &[]).await;
    let to_jobs = [
        ("x-message-ttl", 0.into()),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text("jobs")),
    ];
    amqp.declare("jobs.wait", &to_jobs).await;
    let config =
        "queue_sources = [{ queue = 'jobs', pool = 'echo', domain = 'acme' }]\n[pools.echo]";
    let _dispatcher = system.serve(config).await;
    amqp.publish("", "jobs.wait", BasicProperties::default(), b"").await.unwrap();

    // A worker that dies makes the broker add deaths of tds's own, which the next must not see.
    for number in [1, 2] {
        let mut worker = system.worker("echo", 1).await;
        let attempt = worker.next().await;
        let deaths = attempt.header("x-death").unwrap();
        assert_eq!((attempt.number, deaths.matches("\"count\"").count()), (number, 1), "{deaths}");
        assert_eq!(attempt.header("x-first-death-queue").unwrap(), "jobs.wait");
        assert_eq!(attempt.header("x-last-death-queue").unwrap(), "jobs.wait");
        worker.die().await;
    }
}

#[tokio::test]
async fn forged_deaths_cannot_make_a_reply_that_echoes_them_look_dropped() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("echo", 1).await);
    let forged = Task::new(KEY, "")
        .header("x-last-death-queue", text("tds.work.echo.shared"))
        .header("x-last-death-reason", text("expired"));
    client.submit_many([forged, Task::new(KEY, "").header("x-death", text("not a list"))]).await;

    let attempt = worker.next().await;
    reply_with(&client.amqp, &attempt, attempt.properties.clone()).await;
    assert_eq!(client.result().await.status, "completed");
    worker.next().await;
    worker.die().await;
    let _worker = system.worker("echo", 1).await.echo();
    assert_eq!(client.result().await.attempt, 2);
}

#[tokio::test]
async fn direct_reply_to_gets_results_and_rejections() {
    const DIRECT: &str = "amq.rabbitmq.reply-to";
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let _worker = system.worker("echo", 1).await.echo();
    let client = system.client("web").await;
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consume =
        client.amqp.channel.basic_consume(DIRECT.into(), "".into(), options, FieldTable::default());
    let mut replies = consume.await.unwrap();

    let task =
        |key, queue: &str| Task::new(key, "").properties(|it| it.with_reply_to(queue.into()));
    client.submit(task(KEY, "amq.rabbitmq.reply-to.leads.nowhere")).await;
    for (key, status) in [(KEY, "completed"), ("acme.echo.soon", "rejected"), ("acme", "rejected")]
    {
        client.submit(task(key, DIRECT)).await;
        let reply = within_deadline("a direct reply", replies.next()).await.unwrap().unwrap();
        assert_eq!(Message::from(&reply).header("tds-status").unwrap(), status);
    }
}
