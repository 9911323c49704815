//! What a plain worker's replies mean.

use std::collections::BTreeSet;

use crate::support::{Metrics, Outcome, Starts, System, Task, eventually, naps, text};

const KEY: &str = "acme.echo.default";

#[tokio::test]
async fn each_kind_of_reply_has_its_effect() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo.retry]\ncount = 1\ndelay = '0s'").await;
    let mut client = system.client("web").await;
    let mut worker = system.worker("echo", 1).await;
    let (bare, defer) = (Outcome::completed(""), Outcome::named("defer"));
    let cases = [
        (vec![bare.clone()], "completed", None),
        (vec![Outcome::named("completed").header("tds-run-us", text("12"))], "completed", None),
        (vec![Outcome::failed("broken")], "failed", Some("broken")),
        (vec![bare.clone().header("tds-error", text("implied"))], "failed", Some("implied")),
        (vec![Outcome::retry("first"), Outcome::retry("last")], "failed", Some("last")),
        (vec![Outcome::named("no-such-word"), bare.clone()], "completed", None),
        (vec![defer.clone(), defer, Outcome::retry("once"), bare], "completed", None),
    ];
    for (replies, status, error) in cases {
        let id = client.submit(Task::new(KEY, "")).await;
        for (number, reply) in (1..).zip(&replies) {
            let attempt = worker.next().await;
            assert_eq!((&attempt.id, attempt.number), (&id, number), "{replies:?}");
            attempt.heartbeat().await;
            attempt.finish(reply.clone()).await;
        }
        let result = client.result().await;
        assert_eq!((&result.id, &*result.status, result.error.as_deref()), (&id, status, error));
        assert_eq!(result.attempt as usize, replies.len());
    }
    super::await_dead_letters(&client.amqp, "echo", 3).await;
}

#[tokio::test]
async fn a_task_whose_worker_dies_or_requeues_it_starts_again_and_uses_no_retry() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo.retry]\ncount = 0").await;
    let mut client = system.client("web").await;
    client.submit(Task::new(KEY, "")).await;
    let mut doomed = system.worker("echo", 1).await;
    let first = doomed.next().await;
    doomed.die().await;

    let mut worker = system.worker("echo", 1).await;
    let second = worker.next().await;
    second.reject(true).await;
    let third = worker.next().await;
    third.complete("").await;
    assert_eq!([first.number, second.number, third.number], [1, 2, 3]);
    let result = client.result().await;
    assert_eq!((&*result.status, result.attempt, &result.uid), ("completed", 3, &first.uid));
}

#[tokio::test]
async fn a_second_reply_is_counted_and_gives_no_second_result() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.echo]").await;
    let mut client = system.client("web").await;
    let mut worker = system.worker("echo", 1).await;
    client.submit(Task::new(KEY, "")).await;
    let attempt = worker.next().await;
    attempt.reply(Outcome::completed("first")).await;
    attempt.complete("second").await;
    Metrics::reach(&[&dispatcher], &[("tds_unknown_outcomes_total", 1)]).await;

    client.submit(Task::new(KEY, "")).await;
    worker.next().await.complete("next").await;
    assert_eq!([client.result().await.text(), client.result().await.text()], ["first", "next"]);
}

#[tokio::test]
async fn every_slot_of_a_plain_worker_is_filled_though_no_task_has_ended() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    system.client("web").await.submit_many(naps(KEY, 60, 0)).await;
    let mut worker = system.worker("echo", 40).await;
    for _ in 0..40 {
        assert_eq!(worker.next().await.number, 1);
    }
}

#[tokio::test]
async fn plain_and_sdk_workers_share_a_pool_and_each_task_runs_once() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.echo]").await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _plain = starts.plain(system.worker("echo", 4).await);
    let _sdk = starts.sdk(&system, "echo", "shared", 4);
    eventually("both workers", async || {
        Metrics::of([&dispatcher]).await.sum("tds_workers") == Some(2.0)
    })
    .await;

    let ids = BTreeSet::from_iter(client.submit_many(naps(KEY, 100, 20)).await);
    let results = client.results(100).await;
    assert_eq!(results.iter().map(|it| it.id.clone()).collect::<BTreeSet<_>>(), ids);
    assert_eq!(starts.count(), 100);
    let kinds: BTreeSet<_> = results.iter().map(|result| result.text()).collect();
    assert_eq!(kinds, ["plain", "sdk"].into());
}
