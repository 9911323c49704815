//! Unique and debounced tasks.

use std::{collections::BTreeSet, time::Instant};

use super::*;
use crate::support::{Outcome, PlainClient, text};

fn unique(id: &str, claim: &str) -> Task {
    task("acme", id).header("tds-unique", text(claim))
}

fn debounced(id: &str, millis: i64) -> Task {
    unique(id, "index").header("tds-debounce-ms", millis)
}

/// Submits a task with that text, and returns the id of the one that has the claim.
async fn holder(client: &mut PlainClient, claim: &str) -> String {
    let id = client.submit(unique(&rand::random::<u64>().to_string(), claim)).await;
    let result = client.result_of(&id).await;
    assert_eq!(ending(&result), ("duplicate", 0));
    result.header("tds-duplicate-of").unwrap()
}

#[tokio::test]
async fn a_claim_holds_wherever_its_task_is_and_through_a_kill_and_a_hand_over() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs(LITTLE_MEMORY)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    client.submit(unique("completed", "completed").header("tds-unique-ms", HOUR_MS)).await;
    worker.next().await.complete("").await;
    client.result_of("completed").await;
    client.submit(unique("running", "running")).await;
    let _running = worker.next().await;
    client.submit(unique("delayed", "delayed").header("tds-delay-ms", HOUR_MS)).await;
    client.submit(unique("waiting", "waiting")).await;
    client.submit_many(numbered("acme", 100)).await;
    client.submit(unique("spilled", "spilled")).await;
    client.submit_many(numbered("acme", 100)).await;

    for step in ["kill", "hand over", "end"] {
        for place in ["completed", "running", "delayed", "waiting", "spilled"] {
            assert_eq!(holder(&mut client, place).await, place, "before the {step}");
        }
        match step {
            "kill" => dispatcher.kill().await,
            "hand over" => drop(dispatcher.terminate().await),
            _ => break,
        }
        dispatcher.restart().await;
    }
}

#[tokio::test]
async fn of_many_clients_one_wins_each_text_in_each_domain() {
    let system = System::new().await;
    let _dispatchers = system.serve_many(2, &jobs("")).await;
    let _worker = system.worker("jobs", 8).await.echo();
    let submit = async |name: &str| {
        let mut client = system.client(name).await;
        let tasks = ["acme", "globex"].into_iter().flat_map(|domain| {
            (0..25).map(move |number| {
                let task = task(domain, &format!("{domain}/{number}/{name}"));
                task.header("tds-unique", text(&number.to_string()))
                    .header("tds-unique-ms", HOUR_MS)
            })
        });
        client.submit_many(tasks).await;
        client.results(50).await
    };
    let results = futures::future::join_all(["a", "b", "c"].map(submit)).await.concat();
    let (ran, left_out): (Vec<_>, Vec<_>) = results.iter().partition(|it| it.status == "completed");
    let claim = |id: &str| id.rsplit_once('/').unwrap().0.to_owned();
    assert_eq!(
        (ran.len(), BTreeSet::from_iter(ran.iter().map(|it| claim(&it.id))).len()),
        (50, 50)
    );
    for duplicate in left_out {
        let winner = ran.iter().find(|it| claim(&it.id) == claim(&duplicate.id)).unwrap();
        assert_eq!(duplicate.header("tds-duplicate-of").unwrap(), winner.id);
    }
}

#[tokio::test]
async fn a_text_is_free_once_its_task_is_over_unless_it_completed_and_asked_to_keep_it() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs(LITTLE_MEMORY)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    let kept = |id| unique(id, "report").header("tds-unique-ms", HOUR_MS);
    client.submit(kept("cancelled").header("tds-delay-ms", HOUR_MS)).await;
    client.cancel("acme", "jobs", "cancelled").await;
    client.submit(kept("purged").header("tds-delay-ms", HOUR_MS)).await;
    assert_eq!(holder(&mut client, "report").await, "purged");
    system.run(&["purge", "jobs", "--domain", "acme", "--yes"]).await.success();

    for (task, id, outcome) in [
        (kept("failed"), "failed", Outcome::failed("no")),
        (unique("completed", "report"), "completed", Outcome::completed("")),
        (
            unique("briefly", "report").header("tds-unique-ms", 200),
            "briefly",
            Outcome::completed(""),
        ),
    ] {
        client.submit(task).await;
        let attempt = worker.next().await;
        assert_eq!(attempt.id, id);
        attempt.finish(outcome).await;
        client.result_of(id).await;
    }
    let _worker = worker.echo();
    eventually("the text to be free", async || {
        client.submit(unique("later", "report")).await;
        client.result_of("later").await.status == "completed"
    })
    .await;
}

#[tokio::test]
async fn a_task_is_no_duplicate_of_itself_after_a_resend_a_retry_or_a_crash() {
    use tds_wire::{
        Properties,
        pack::Pack,
        record::{Submission, Uid},
    };

    let system = System::new().await;
    let retry = "retry = { count = 5, backoff = 'fixed', delay = '400ms' }";
    let mut dispatcher = system.serve(&jobs(retry)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    let (mut properties, mut pack) = (Properties::default(), Pack::default());
    properties.headers.set_text("tds-unique", "report");
    let properties = properties.encode().unwrap();
    pack.push(&Submission {
        uid: Uid::random(),
        id: "sent".into(),
        properties,
        ..Default::default()
    });
    let packed = Task::new("acme.jobs.default", pack.finish()).header("tds-pack", 1);
    client.submit_many([packed.clone(), packed, unique("plain", "other")]).await;
    worker.next().await.retry("later").await;
    dispatcher.kill().await;
    worker.die().await;
    dispatcher.restart().await;
    let _worker = system.worker("jobs", 1).await.echo();
    for id in ["sent", "plain"] {
        let result = client.result_of(id).await;
        assert_eq!(result.status, "completed", "{result:?}");
    }
}

#[tokio::test]
async fn debounce_runs_the_newest_after_a_quiet_time_and_one_more_after_the_run() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs("")).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 2).await);
    // They are all at hand when the pool is next read, however slow this test is.
    dispatcher.terminate().await.success();
    client.submit_many(["first", "second", "newest"].map(|id| debounced(id, 2000))).await;
    let began = Instant::now();
    dispatcher.restart().await;
    let running = worker.next().await;
    assert_eq!(running.id, "newest");
    assert!(began.elapsed() >= Duration::from_secs(2));
    for id in ["first", "second"] {
        assert_eq!(client.result_of(id).await.status, "duplicate");
    }

    client.submit(debounced("during", 50)).await;
    assert!(worker.next_within(A_WHILE).await.is_none(), "two of one text ran at once");
    running.complete("").await;
    assert_eq!(worker.next().await.id, "during");
}

#[tokio::test]
async fn a_steady_stream_is_not_put_off_for_ever_and_its_last_input_runs_despite_a_crash() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs("")).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    let mut sent = 0;
    eventually("a run while tasks keep coming", async || {
        sent += 1;
        client.submit(debounced(&sent.to_string(), 300)).await;
        let Some(attempt) = worker.next_within(Duration::from_millis(10)).await else {
            return false;
        };
        attempt.complete("").await;
        true
    })
    .await;
    client.submit_many([debounced("replaced", 1000), debounced("last", 1000)]).await;
    let _worker = worker.echo();
    client.result_of("replaced").await;
    dispatcher.kill().await;
    dispatcher.restart().await;
    assert_eq!(client.result_of("last").await.status, "completed");
}

#[tokio::test]
async fn a_time_without_a_text_is_rejected() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let mut client = system.client("web").await;
    client.submit(task("acme", "no text").header("tds-debounce-ms", 100)).await;
    let result = client.result().await;
    assert_eq!(result.status, "rejected");
    assert_says(&result.error.unwrap(), "need a tds-unique");
}
