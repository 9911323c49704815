//! Libraries differ in the AMQP type that they give a number.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use lapin::types::{AMQPValue, DecimalValue};

use super::rejections::assert_rejected;
use crate::support::{Outcome, System, Task, text};

const KEY: &str = "acme.echo.default";
const DELAY: Duration = Duration::from_millis(1200);

fn delays() -> [AMQPValue; 4] {
    let decimal = DecimalValue { scale: 2, value: 120_050 };
    [AMQPValue::Double(1200.37), AMQPValue::Float(1200.5), decimal.into(), text("1200.5")]
}

#[tokio::test]
async fn a_tasks_times_can_be_of_any_numeric_type_or_timestamps() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let mut client = system.client("web").await;
    let _worker = system.worker("echo", 1).await.echo();
    client.submit(Task::new(KEY, "")).await;
    client.result().await;

    let (began, now) = (Instant::now(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap());
    let delayed = delays().map(|delay| Task::new(KEY, "").header("tds-delay-ms", delay));
    let moments = [
        AMQPValue::Timestamp(now.as_secs() + 3),
        AMQPValue::Double(now.as_secs_f64() * 1e3 + 1300.0),
    ];
    let timed = moments.map(|moment| Task::new(KEY, "").header("tds-not-before", moment));
    client.submit_many(delayed.into_iter().chain(timed)).await;
    for _ in 0..6 {
        assert_eq!(client.result().await.status, "completed");
        assert!(began.elapsed() >= DELAY);
    }
    for (seconds, status) in [(now.as_secs() + 3600, "completed"), (now.as_secs(), "expired")] {
        client
            .submit(Task::new(KEY, "").header("tds-deadline", AMQPValue::Timestamp(seconds)))
            .await;
        assert_eq!(client.result().await.status, status);
    }
    for bad in [
        AMQPValue::Double(-0.5),
        AMQPValue::Double(1e300),
        text("NaN"),
        true.into(),
        AMQPValue::Timestamp(5),
    ] {
        let task = Task::new(KEY, "").header("tds-delay-ms", bad);
        assert_rejected(&mut client, task, "tds-delay-ms must be a number").await;
    }
}

#[tokio::test]
async fn a_workers_delay_can_be_of_any_numeric_type() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let (client, mut worker) = (system.client("web").await, system.worker("echo", 4).await);
    client.submit(Task::new(KEY, "")).await;
    let mut attempt = worker.next().await;
    for delay in delays() {
        let began = Instant::now();
        attempt.finish(Outcome::named("defer").header("tds-delay-ms", delay.clone())).await;
        attempt = worker.next().await;
        assert!(began.elapsed() >= DELAY, "{delay:?}");
    }
}

#[tokio::test]
async fn a_workers_number_that_cannot_be_read_is_reported() {
    let system = System::new().await;
    let dispatcher = system.serve("pools.echo.retry.count = 0").await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("echo", 1).await);
    client.submit_many([Task::new(KEY, ""), Task::new(KEY, "")]).await;

    worker.next().await.finish(Outcome::completed("").header("tds-run-us", text("fast"))).await;
    assert_eq!(client.result().await.status, "completed");
    dispatcher.wait_for_log("tds-run-us").await;
    worker.next().await.finish(Outcome::named("defer").header("tds-delay-ms", text("5s"))).await;
    assert!(client.result().await.error.unwrap().contains("tds-delay-ms is not a number"));
}
