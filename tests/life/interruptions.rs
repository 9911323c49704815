//! Workers that die.

use std::time::Instant;

use super::*;
use crate::support::PlainClient;

const GOOD_TASKS: usize = 50;

async fn submit_poison_among_good_tasks(client: &PlainClient) {
    let mut tasks: Vec<Task> = numbered("acme", GOOD_TASKS).collect();
    tasks.insert(GOOD_TASKS / 2, task("acme", "poison"));
    client.submit_many(tasks).await;
}

/// Keeps `work` going until every task is over.
async fn expect_only_the_poison_to_fail(client: &mut PlainClient, work: impl Future) {
    let results = tokio::select! {
        results = client.results(GOOD_TASKS + 1) => results,
        _ = work => unreachable!("workers are replaced for ever"),
    };
    let failed: Vec<_> = results.iter().filter(|result| result.status != "completed").collect();
    let endings: Vec<_> = failed.iter().map(|result| (&*result.id, ending(result))).collect();
    assert_eq!(endings, [("poison", ("failed", 3))]);
    assert_says(failed[0].error.as_ref().unwrap(), "max_interruptions");
}

#[tokio::test]
async fn a_task_that_kills_plain_workers_fails_alone_and_uses_no_retry() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("max_interruptions = 3\nretry.count = 0")).await;
    let mut client = system.client("web").await;
    submit_poison_among_good_tasks(&client).await;
    expect_only_the_poison_to_fail(&mut client, async {
        loop {
            let mut worker = system.worker("jobs", 8).await;
            loop {
                let attempt = worker.next().await;
                if attempt.id == "poison" {
                    break worker.die().await;
                }
                attempt.complete("").await;
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_task_that_kills_sdk_workers_fails_alone() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("max_interruptions = 3\nretry.count = 0")).await;
    let mut client = system.client("web").await;
    submit_poison_among_good_tasks(&client).await;
    let script = r#"[ "$TDS_TASK_ID" != poison ] || kill -KILL $PPID"#;
    expect_only_the_poison_to_fail(&mut client, async {
        loop {
            let mut worker =
                system.spawn(&["worker", "exec", "jobs", "--slots", "4", "--", "sh", "-c", script]);
            worker.wait().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_task_that_is_given_back_starts_again_at_once_and_then_after_the_backoff() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("max_interruptions = 4\nretry.backoff = 'fixed'")).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    client.submit(task("acme", "hopeless")).await;
    let mut last_nack = Instant::now();
    for number in 1..=4 {
        let attempt = worker.next().await;
        assert_eq!(attempt.number, number);
        assert!(number <= 2 || last_nack.elapsed() >= Duration::from_secs(1));
        last_nack = Instant::now();
        attempt.reject(true).await;
    }
    assert_eq!(ending(&client.result().await), ("failed", 4));
}

#[tokio::test]
async fn long_tasks_all_run_again_after_their_worker_has_died_twice() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("")).await;
    system.client("web").await.submit_many(numbered("acme", 100)).await;
    for _ in 0..3 {
        let mut worker = system.worker("jobs", 100).await;
        let all = async {
            for _ in 0..100 {
                worker.next().await;
            }
        };
        crate::support::within_deadline("all the tasks to run side by side", all).await;
        worker.die().await;
    }
}
