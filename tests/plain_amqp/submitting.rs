//! What becomes of each part of a submitted message.

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use tds_dev_broker::Permissions;

use crate::support::{PlainClient, System, Task, text};

const KEY: &str = "acme.echo.default";

#[tokio::test]
async fn the_id_is_the_correlation_id_else_the_message_id_else_generated() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let mut client = system.client("web").await;
    let with = |properties: BasicProperties| Task::new(KEY, "").properties(|_| properties);
    let message_id = BasicProperties::default().with_message_id("message".into());
    let longest = "é".repeat(127) + "x";
    let tasks = [
        with(message_id.clone()).id("correlation"),
        with(message_id),
        Task::new(KEY, "").id("twin"),
        Task::new(KEY, "").id("twin"),
        Task::new(KEY, "").id(&longest),
        with(BasicProperties::default()),
        with(BasicProperties::default()),
    ];
    client.submit_many(tasks).await;

    let mut worker = system.worker("echo", 1).await;
    let (mut ids, mut uids) = (Vec::new(), Vec::new());
    for _ in 0..7 {
        let attempt = worker.next().await;
        attempt.complete("").await;
        let result = client.result().await;
        assert_eq!((&result.id, &result.uid), (&attempt.id, &attempt.uid));
        assert!(!result.id.is_empty() && !uids.contains(&result.uid), "{result:?}");
        ids.push(result.id);
        uids.push(result.uid);
    }
    assert_eq!(ids[..5], ["correlation", "message", "twin", "twin", &longest]);
    assert_ne!(ids[5], ids[6]);
}

#[tokio::test]
async fn body_headers_and_properties_reach_the_worker_unchanged_on_every_attempt() {
    let system = System::new().await;
    let _dispatcher = system.serve("[defaults.retry]\ndelay = '0s'").await;
    let client = system.client("web").await;
    let mut nested = FieldTable::default();
    nested.insert("depth".into(), AMQPValue::LongInt(2));
    let headers = [
        ("traceparent", text("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")),
        ("x-custom", text("naïve")),
        ("count", AMQPValue::LongLongInt(-1 << 40)),
        ("small", AMQPValue::ShortShortInt(-3)),
        ("ratio", AMQPValue::Double(0.25)),
        ("flag", AMQPValue::Boolean(true)),
        ("nothing", AMQPValue::Void),
        ("when", AMQPValue::Timestamp(1_700_000_000)),
        ("bytes", AMQPValue::ByteArray(vec![0, 255].into())),
        ("list", AMQPValue::FieldArray(vec![text("a"), AMQPValue::LongInt(1)].into())),
        ("table", AMQPValue::FieldTable(nested)),
    ];
    let body: Vec<u8> = (0..=255).collect();
    let task = Task::new(KEY, body.clone()).properties(|properties| {
        let typed = properties.with_type("resize".into()).with_content_type("image/png".into());
        typed.with_content_encoding("gzip".into()).with_app_id("shop".into()).with_timestamp(7)
    });
    let task = headers.iter().fold(task, |task, (name, value)| task.header(name, value.clone()));
    let id = client.submit(task).await;

    let mut worker = system.worker("echo", 1).await;
    for number in 1..=4 {
        let attempt = worker.next().await;
        assert_eq!((&attempt.id, attempt.number, &attempt.body), (&id, number, &body));
        let got = &attempt.properties;
        let texts = [got.kind(), got.content_type(), got.content_encoding(), got.app_id()];
        let texts = texts.map(|text| text.as_ref().unwrap().as_str());
        assert_eq!((texts, *got.timestamp()), (["resize", "image/png", "gzip", "shop"], Some(7)));
        for (name, value) in &headers {
            assert_eq!(got.headers().as_ref().unwrap().inner().get(*name), Some(value), "{name}");
        }
        match number {
            1 => attempt.retry("again").await,
            2 => attempt.defer().await,
            _ => attempt.reject(false).await,
        }
    }
}

#[tokio::test]
async fn what_the_broker_would_act_on_is_not_passed_on_and_the_user_arrives_as_a_header() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let everything = Permissions { configure: ".*", write: ".*", read: ".*" };
    let user = system.vhost.add_user(everything).await.unwrap();
    let mut client = PlainClient::connect(user.url(), "web").await;
    client.amqp.declare("bystander", &[]).await;
    let bystander = || AMQPValue::FieldArray(vec![text("bystander")].into());
    let task = Task::new(KEY, "").header("CC", bystander()).header("BCC", bystander());
    let task = task.properties(|properties| {
        let properties = properties.with_user_id(user.name().into()).with_priority(9);
        properties.with_expiration("3600000".into())
    });
    client.submit(task).await;

    let attempt = system.worker("echo", 1).await.next().await;
    assert_eq!(attempt.header("tds-user").as_deref(), Some(user.name()));
    assert_eq!((attempt.header("CC"), attempt.header("BCC")), (None, None));
    assert_eq!((attempt.properties.user_id(), attempt.properties.priority()), (&None, &None));
    assert_ne!(attempt.properties.expiration(), &Some("3600000".into()));
    attempt.complete("").await;
    assert_eq!(client.result().await.status, "completed");
    assert_eq!(client.amqp.depth("bystander").await, Some(0));
}

#[tokio::test]
async fn the_domain_comes_from_the_routing_key_alone_and_may_be_any_name() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let mut client = system.client("web").await;
    let (pool, longest) = ("Eu:pool_1@x-y", "d".repeat(64));
    let other_key = AMQPValue::FieldArray(vec![text(&format!("victim.{pool}.high"))].into());
    let domains = [("acme", "high"), ("Acme", "default"), ("a:b@c-d_0", "low"), (&longest, "low")];
    for (domain, priority) in domains {
        let task = Task::new(&format!("{domain}.{pool}.{priority}"), "").id(domain);
        client.submit(task.header("domain", text("victim")).header("CC", other_key.clone())).await;
    }

    let mut worker = system.worker(pool, 1).await;
    for _ in domains {
        let attempt = worker.next().await;
        assert_eq!(attempt.domain, attempt.id);
        attempt.complete("").await;
        let result = client.result().await;
        assert_eq!((&result.domain, &*result.pool), (&attempt.id, pool));
    }
}
