//! Delayed tasks.

use std::collections::HashSet;

use lapin::types::AMQPValue;

use super::*;
use crate::support::text;

const YEAR_MS: i64 = 365 * 24 * HOUR_MS;

#[tokio::test]
async fn a_delayed_task_never_starts_early_also_across_a_restart() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs("")).await;
    let (client, mut worker) = (system.client("web").await, system.worker("jobs", 16).await);
    // Each id is the task's earliest start.
    let submit = async |delays: &[i64]| {
        for &millis in delays {
            let due = now_ms() + millis;
            client.submit(delayed("acme", &due.to_string(), millis)).await;
            client
                .submit(
                    task("acme", &due.to_string()).header("tds-not-before", text(&due.to_string())),
                )
                .await;
        }
    };
    let mut expect = async |count| {
        for _ in 0..count {
            let attempt = worker.next().await;
            assert!(now_ms() >= attempt.id.parse().unwrap(), "{} at {}", attempt.id, now_ms());
            attempt.complete("").await;
        }
    };
    client.submit(delayed("acme", &i64::MAX.to_string(), YEAR_MS)).await;
    tokio::join!(submit(&[0, 1, 40, 249, 251, 999, 1300]), expect(14));

    submit(&[200, 1500, 4200]).await;
    let restart = async {
        dispatcher.terminate().await.success();
        dispatcher.restart().await;
    };
    tokio::join!(restart, expect(6));
    await_counts(&system, &[("delayed", 1), ("waiting", 0), ("in_flight", 0)]).await;
}

#[tokio::test]
async fn delayed_tasks_wait_in_the_broker_and_hold_up_no_other() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("")).await;
    let (mut client, _worker) = (system.client("web").await, system.worker("jobs", 1).await.echo());
    let later = || Task::new("acme.jobs.default", [b'x'; 10_000]).header("tds-delay-ms", HOUR_MS);
    client.submit_many((0..1000).map(|_| later())).await;
    client.submit(task("acme", "now")).await;
    assert_eq!(client.result().await.id, "now");
    await_counts(&system, &[("delayed", 1000), ("in_memory", 0), ("waiting", 0), ("in_flight", 0)])
        .await;
    let tier = async |millis| client.amqp.depth(&format!("tds.delay.{millis}")).await.unwrap();
    eventually("a delay tier to hold them", async || {
        tier(1_024_000).await + tier(HOUR_MS).await > 0
    })
    .await;
}

#[tokio::test]
async fn tasks_that_fall_due_while_the_dispatcher_is_killed_all_run() {
    const TASKS: usize = 1500;
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs("max_in_memory = 200")).await;
    let (mut client, _worker) =
        (system.client("web").await, system.worker("jobs", 50).await.echo());
    let due = now_ms() + 3000;
    let spread = |(number, task): (i64, Task)| task.header("tds-not-before", due + number % 1000);
    let mut missing: HashSet<String> = client
        .submit_many((0..).zip(numbered("acme", TASKS)).map(spread))
        .await
        .into_iter()
        .collect();
    for left_at_kill in [TASKS - 1, TASKS * 3 / 4, TASKS / 2] {
        while missing.len() > left_at_kill {
            missing.remove(&client.result().await.id);
        }
        dispatcher.kill().await;
        dispatcher.restart().await;
    }
    while !missing.is_empty() {
        let result = client.result().await;
        assert_eq!(result.status, "completed");
        missing.remove(&result.id);
    }
}

#[tokio::test]
async fn a_bad_time_is_rejected_with_the_allowed_range() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("")).await;
    let mut client = system.client("web").await;
    for header in ["tds-delay-ms", "tds-not-before", "tds-deadline"] {
        let values: [AMQPValue; 6] =
            [(-1).into(), i64::MAX.into(), (-1.5f64).into(), true.into(), text("soon"), text("")];
        let ids = client
            .submit_many(values.map(|it| Task::new("acme.jobs.default", "").header(header, it)))
            .await;
        for id in ids {
            let result = client.result_of(&id).await;
            assert_eq!(ending(&result), ("rejected", 0));
            let range = format!("{header} must be a number of milliseconds from 0 to ");
            assert_says(result.error.as_ref().unwrap(), &range);
        }
    }
}
