//! The RabbitMQ permissions that docs/security.md gives, taken from that page.

use std::time::Duration;

use lapin::{
    BasicProperties,
    options::{BasicGetOptions, QueueBindOptions},
    types::FieldTable,
};
use tds_client::{Client, Request};
use tds_dev_broker::Permissions;
use tds_worker::Worker;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{
    Amqp, Metrics, Outcome, PlainClient, PlainWorker, System, Task, eventually, text,
    within_deadline,
};

const PAGE: &str = include_str!("../../docs/security.md");

/// The URL of a new user who has what the page's commands give to `role`.
pub(crate) async fn user(system: &System, role: &str) -> String {
    let page = PAGE.replace("\\\n", "");
    let arguments = |command: &str| {
        let start = format!("rabbitmqctl {command} -p tds {role} ");
        let rest = page.lines().find_map(|line| line.strip_prefix(&start))?;
        let words: Vec<_> =
            rest.split_whitespace().take(3).map(|word| word.trim_matches('\'')).collect();
        Some(<[&str; 3]>::try_from(words).unwrap())
    };
    let [configure, write, read] = arguments("set_permissions").unwrap();
    let user = system.vhost.add_user(Permissions { configure, write, read }).await.unwrap();
    if let Some([exchange, write, read]) = arguments("set_topic_permissions") {
        system.vhost.set_topic_permissions(&user, exchange, write, read).await.unwrap();
    }
    user.url().to_owned()
}

#[tokio::test]
async fn each_role_does_its_work_with_the_documented_permissions() {
    let system = System::new().await;
    let roles = ["dispatcher", "worker", "plain-worker", "operator"];
    let urls = futures::future::join_all(roles.map(|role| user(&system, role))).await;
    let [serve, worker, plain_worker, operator] = &urls[..] else { unreachable!() };
    let dispatcher = system.serve_with("[pools.plain]", &["--broker", serve]).await;
    let acme = &user(&system, "acme").await;

    let plain_worker = PlainWorker::connect(plain_worker, "tds.work.plain.shared", 1).await;
    let _plain_worker = plain_worker.run(async |attempt| match attempt.text() {
        "bad" => Outcome::failed("it is bad"),
        _ => Outcome::completed("plain"),
    });
    let worker = Worker::new(worker).handle_raw("sdk", async |input, _| Ok(input));
    let _worker =
        AbortOnDropHandle::new(tokio::spawn(worker.run_until(std::future::pending::<()>())));

    let client = Client::connect(acme, "acme").await.unwrap();
    let (domain, mut stream) = (client.domain("acme").unwrap(), client.results().await.unwrap());
    let delayed = Request::raw("sdk", "hello").delay(Duration::from_millis(400));
    let handle = domain.submit(delayed).await.unwrap();
    assert_eq!(within_deadline("a result", handle.result()).await.unwrap(), "hello");
    domain.submit_for_stream(Request::raw("plain", "")).await.unwrap();
    assert_eq!(within_deadline("a result", stream.next()).await.unwrap().ack().body(), "plain");
    let mut plain = PlainClient::connect(acme, "acme.plain").await;
    plain.submit(Task::new("acme.plain.default", "bad")).await;
    assert_eq!(plain.result().await.status, "failed");
    let submit = ["submit", "sdk", "hi", "--domain", "acme", "--client", "acme", "--wait"];
    system.run(&[&submit[..], &["--broker", acme]].concat()).await.success();
    let cancel = system.run(&["cancel", "sdk", "x", "--domain", "acme", "--broker", acme]).await;
    assert!(cancel.success().contains("may not ask"), "{cancel:?}");

    let run = async |command: &str, url: &str| {
        let words = command.split(' ').chain(["--broker", url]);
        system.run(&Vec::from_iter(words)).await
    };
    for command in
        ["status", "doctor", "config show plain", "pause sdk", "resume sdk", "purge sdk --yes"]
    {
        run(command, operator).await.success();
    }
    assert!(run("dead list plain", operator).await.success().contains("it is bad"));
    assert!(run("dead replay plain", operator).await.failure(1).contains("amq.default"));
    run("dead replay plain", &user(&system, "replayer").await).await.success();
    assert_eq!(plain.result().await.status, "failed");
    run("dead drop plain --yes", operator).await.success();
    assert!(run("pause sdk", acme).await.failure(1).contains("refused"));
    assert!(!dispatcher.log().contains("refused"));
}

#[tokio::test]
async fn the_broker_refuses_a_confined_client_all_that_is_not_its_own() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.work]").await;
    let _queues = (
        system.worker("work", 1).await,
        system.client("other").await,
        system.client("acme2").await,
    );
    let url = user(&system, "acme").await;
    let _own = PlainClient::connect(&url, "acme").await;
    // A refusal closes the channel.
    let amqp = async || Amqp::connect(&url).await.unwrap();
    let assert_refused = |what: &str, answer: lapin::Result<()>| {
        assert!(answer.is_err_and(|error| error.to_string().contains("refused")), "{what}");
    };

    for (exchange, key) in [
        ("tds.tasks", "other.work.default"),
        ("tds.tasks", "acme2.work.default"),
        ("tds.tasks", "other.work.cancel"),
        ("tds.pools", "other.work.default"),
        ("tds.unrouted", "other.work.default"),
        ("tds.due", "tds.inbox.work"),
        ("tds.commands", ""),
        ("", "tds.inbox.work"),
    ] {
        assert_refused(
            key,
            amqp().await.publish(exchange, key, BasicProperties::default(), b"").await,
        );
    }
    for header in ["CC", "BCC"] {
        let keys = lapin::types::AMQPValue::FieldArray(vec![text("other.work.default")].into());
        let task = Task::new("acme.work.default", "").header(header, keys);
        let client = PlainClient::with_queue(&url, "tds.results.acme").await;
        assert_refused(header, client.try_submit(task).await.map(drop));
    }
    for queue in ["tds.results.other", "tds.results.acme2", "tds.work.work.shared", "tds.dead.work"]
    {
        let got = amqp().await.channel.basic_get(queue.into(), BasicGetOptions::default()).await;
        assert_refused(queue, got.map(drop));
    }
    let (queue, options) = ("tds.results.acme".into(), QueueBindOptions::default());
    let eavesdropper = amqp().await;
    let bind = eavesdropper.channel.queue_bind(
        queue,
        "tds.tasks".into(),
        "#".into(),
        options,
        FieldTable::default(),
    );
    assert_refused("a binding", bind.await);

    let other = Client::connect(&url, "acme").await.unwrap().domain("other").unwrap();
    let error = other.send(Request::raw("work", "")).await.unwrap_err().to_string();
    assert!(error.contains("refused"), "{error}");
}

#[tokio::test]
async fn what_a_result_queue_dead_letters_neither_submits_nor_cancels_for_another_domain() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.echo]\n[pools.work]").await;
    let _echo = system.worker("echo", 1).await.echo();
    let mut other = system.client("other").await;
    other.submit(Task::new("other.work.default", "genuine").id("target")).await;
    let (url, administrator) = (user(&system, "acme").await, system.amqp().await);

    for action in ["default", "cancel"] {
        let queue = format!("tds.results.acme.{action}");
        let client = PlainClient::with_queue(&url, &queue).await;
        let arguments = [
            ("x-message-ttl", 0.into()),
            ("x-dead-letter-exchange", text("tds.tasks")),
            ("x-dead-letter-routing-key", text(&format!("other.work.{action}"))),
        ];
        client.amqp.declare(&queue, &arguments).await;
        client.submit(Task::new("acme.echo.default", "").id("target")).await;

        // The client cannot choose a result's headers. If it could, the broker would correct them.
        let mut headers = FieldTable::default();
        for name in ["x-first-death-queue", "x-last-death-queue"] {
            headers.insert(name.into(), text("tds.intake.work"));
        }
        let mut death = FieldTable::default();
        death.insert("queue".into(), text("tds.intake.work"));
        death.insert("reason".into(), text("expired"));
        headers.insert(
            "x-death".into(),
            lapin::types::AMQPValue::FieldArray(vec![death.into()].into()),
        );
        let forged =
            BasicProperties::default().with_headers(headers).with_correlation_id("target".into());
        administrator.publish("", &queue, forged, b"").await.unwrap();
    }
    eventually("four rejections", async || administrator.depth("tds.dead.work").await == Some(4))
        .await;

    let _worker = system.worker("work", 1).await.echo();
    let result = other.result().await;
    assert_eq!((result.status.as_str(), result.text()), ("completed", "genuine"));
    Metrics::reach(&[&dispatcher], &[("tds_finished_total pool=work domain=other", 1)]).await;
}

#[tokio::test]
async fn the_recipe_confines_a_domain_that_has_a_dot_and_keeps_it_out_of_others_results() {
    let system = System::new().await;
    system.copy_doc_examples().await;
    let config = std::fs::read_to_string(system.directory().join("confined.toml")).unwrap();
    let _dispatcher = system.serve(&format!("{config}[pools.echo]")).await;
    let _worker = system.worker("echo", 1).await.echo();
    let (url, victim) = (user(&system, "shop").await, system.client("acme").await);

    let intruder = PlainClient::with_queue(&url, &victim.result_queue).await;
    intruder.submit(Task::new("shop%2Eexample.echo.default", "")).await;
    let client = Client::connect(&url, "shop.example").await.unwrap();
    let own = client.domain("shop.example").unwrap().submit(Request::raw("echo", "hi")).await;
    assert_eq!(within_deadline("a result", own.unwrap().result()).await.unwrap(), "hi");
    victim.amqp.await_depth("tds.dead.echo", 1).await;
    assert_eq!(victim.amqp.depth(&victim.result_queue).await, Some(0));

    // The broker's refusal quotes only the start of a long key.
    for other in ["shop", "shopXexample", "shop.example.eu", &"/".repeat(78)] {
        let error = client.domain(other).unwrap().send(Request::raw("echo", "")).await.unwrap_err();
        assert!(matches!(error, tds_client::Error::Broker(_)), "{other}: {error}");
    }
}
