//! Checkpoints, from plain workers, the Rust SDK and `tds worker exec`.

use tds_worker::{Failure, Worker};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::support::{Outcome, text};

const RETRIES: &str = "retry = { count = 5, backoff = 'fixed', delay = '10ms' }";

fn saving(word: &str, checkpoint: &str) -> Outcome {
    Outcome::named(word).header("tds-checkpoint", text(checkpoint))
}

#[tokio::test]
async fn the_next_attempt_gets_the_last_checkpoint_until_an_empty_one_removes_it() {
    let system = System::new().await;
    let dispatcher = system.serve(&jobs(RETRIES)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    client.submit(task("acme", "export")).await;
    let largest = "x".repeat(32 << 10);
    let mut expected = None;
    for (outcome, next) in [
        (saving("retry", "page 1"), Some("page 1")),
        (Outcome::retry("keeps it"), Some("page 1")),
        (saving("defer", &largest).header("tds-delay-ms", 400), Some(&*largest)),
        (saving("retry", &format!("{largest}y")), Some(&*largest)),
        (saving("retry", ""), None),
        (Outcome::completed(""), None),
    ] {
        let attempt = worker.next().await;
        assert_eq!(attempt.header("tds-checkpoint").as_deref(), expected);
        attempt.finish(outcome).await;
        expected = next;
    }
    assert_eq!(ending(&client.result().await), ("completed", 6));
    dispatcher.wait_for_log("tds-checkpoint must be").await;
}

#[tokio::test]
async fn a_heartbeats_checkpoint_outlives_its_dispatcher_and_its_worker() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs(RETRIES)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 2).await);
    client.submit_many([task("acme", "export"), task("acme", "other")]).await;
    let (export, other) = (worker.next().await, worker.next().await);
    export.reply(saving("heartbeat", "page 7")).await;
    export.heartbeat().await;
    // Its result shows that the outcomes before it have been read.
    other.complete("").await;
    client.result_of("other").await;
    system.await_journal("jobs").await;
    dispatcher.kill().await;
    worker.die().await;
    dispatcher.restart().await;

    let answer = async |attempt: crate::support::Attempt| {
        Outcome::completed(attempt.header("tds-checkpoint").unwrap_or_default())
    };
    let _worker = system.worker("jobs", 2).await.run(answer);
    assert_eq!(client.result_of("export").await.text(), "page 7");
}

#[tokio::test]
async fn an_sdk_handler_resumes_after_a_retry_and_after_a_timeout() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs(&format!("{RETRIES}\ntimeout = '2s'"))).await;
    let worker = Worker::new(system.url()).handle_raw("jobs", async |_, cx| {
        let done: u32 = cx.checkpoint().map_or(Ok(0), serde_json::from_slice)?;
        for page in done + 1..=done + 1000 {
            cx.report_progress(format!("page {page}"));
            cx.save_checkpoint(page.to_string())?;
        }
        match done {
            0 => Err(Failure::retry("the disk is full")),
            1000 => std::future::pending().await,
            _ => Ok(format!("{done} {}", cx.save_checkpoint(vec![0; 40_000]).unwrap_err())),
        }
    });
    let _worker =
        AbortOnDropHandle::new(tokio::spawn(worker.run_until(std::future::pending::<()>())));
    let mut client = system.client("web").await;
    client.submit(task("acme", "export")).await;
    assert_says(client.result().await.text(), "2000 the checkpoint has 40000 bytes");
}

#[tokio::test]
async fn a_program_resumes_after_its_worker_was_killed() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs(RETRIES)).await;
    let script = r#"[ -n "$TDS_CHECKPOINT" ] && exec echo "$TDS_CHECKPOINT"
        printf 'checkpoint=page 6\ncheckpoint=page 7\nprogress=70%%\ncheckpoint=pa' >> "$TDS_REPORT"
        sleep 600"#;
    let exec = || system.spawn(&["worker", "exec", "jobs", "--", "sh", "-c", script]);
    let (mut client, mut worker) = (system.client("web").await, exec());
    client.submit(task("acme", "export")).await;
    eventually("the progress", async || {
        let show = ["task", "show", "jobs", "export", "--domain", "acme", "--json"];
        system.run(&show).await.stdout.contains("70%")
    })
    .await;
    worker.kill().await;
    let _worker = exec();
    assert_eq!(client.result().await.text(), "page 7\n");
}
