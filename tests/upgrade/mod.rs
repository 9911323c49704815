//! This build opens all that the release stored. `released/capture.rs` made the snapshots, and tells
//! the story of each task in them.

mod restore;
#[allow(dead_code, reason = "the program that captures snapshots uses the other half")]
mod snapshot;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use lapin::BasicProperties;
use serde_json::Value;

use self::restore::Restored;
use crate::support::{Dispatcher, Outcome, PlainClient, eventually};

/// Each task's id, its status, and the attempts that this build starts.
type Fate = (&'static str, &'static str, &'static [u32]);

const NOT_HELD: [Fate; 20] = [
    ("done", "completed", &[]),
    ("unfiled", "completed", &[]),
    ("metered-1", "completed", &[]),
    ("broken", "failed", &[]),
    ("malformed", "rejected", &[]),
    ("unroutable", "rejected", &[]),
    ("purged", "cancelled", &[]),
    ("running", "completed", &[]),
    ("answered", "completed", &[]),
    ("interrupted", "completed", &[2]),
    ("interrupted-pack", "completed", &[2]),
    ("retried", "completed", &[2]),
    ("forwarded", "completed", &[1]),
    ("delayed", "completed", &[1]),
    ("delayed-cancelled", "cancelled", &[]),
    ("delayed-purged", "cancelled", &[]),
    ("after-purge", "completed", &[1]),
    ("overdue", "expired", &[]),
    ("unread", "completed", &[1]),
    ("unrouted", "completed", &[1]),
];
/// Behind a pool's pause and a spent rate limit, besides the paused domain's backlog.
const HELD: [Fate; 2] = [("halted", "completed", &[1]), ("metered-2", "cancelled", &[])];
const BACKLOG: u32 = 40;
const CANCELLED_IN_BACKLOG: [u32; 3] = [3, 25, 30];

/// The id and number of each attempt that started, in order.
type Starts = Arc<Mutex<Vec<(String, u32)>>>;

#[tokio::test]
async fn what_a_released_dispatcher_left_when_it_was_stopped_opens_whole() {
    opens_whole("stopped").await;
}

#[tokio::test]
async fn what_a_released_dispatcher_left_when_it_was_killed_opens_whole() {
    opens_whole("killed").await;
}

async fn opens_whole(ending: &str) {
    let old = Restored::from_snapshot(ending).await;
    let config = old.config.replace("state = 'paused'", "state = 'enabled'");
    let mut dispatcher = Dispatcher::spawn(old.command(&["serve"]), &config);
    dispatcher.ready().await;
    let (starts, mut workers) = (Starts::default(), Vec::new());
    for pool in ["work", "packed", "halted", "later"] {
        let starts = starts.clone();
        workers.push(old.system.worker(pool, 1).await.run(move |attempt| {
            starts.lock().unwrap().push((attempt.id.clone(), attempt.number));
            std::future::ready(Outcome::completed(attempt.body.clone()))
        }));
    }
    let mut client = PlainClient::with_queue(old.system.url(), "tds.results.web").await;

    tasks_end_as_they_should(&old, &mut client, &starts).await;
    let mut full = PlainClient::with_queue(old.system.url(), "tds.results.full").await;
    assert_eq!(full.result_of("parked").await.text(), "parked");
    the_archive_has_old_and_new_records(&old).await;
    dead_letters_list_and_replay(&old, &mut client).await;
}

async fn tasks_end_as_they_should(old: &Restored, client: &mut PlainClient, starts: &Starts) {
    let [delivery] = &old.running[..] else { panic!("one task was left running") };
    let ticket = delivery.correlation_id().clone().unwrap();
    let reply = BasicProperties::default().with_correlation_id(ticket);
    let outcomes = delivery.reply_to().as_ref().unwrap().as_str();
    client.amqp.publish("", outcomes, reply, b"running").await.unwrap();
    for (id, status, _) in NOT_HELD {
        expect(client, id, status).await;
    }
    // From an SDK's pack that wants no result.
    let has_pack_run = async || starts.lock().unwrap().iter().any(|(id, _)| id == "unread-pack");
    eventually("the unread pack to run", has_pack_run).await;
    let started = |fates: &[Fate]| {
        let each = fates.iter().flat_map(|(id, _, runs)| runs.iter().map(|n| ((*id).into(), *n)));
        each.collect::<Vec<(String, u32)>>()
    };
    let mut expected = [started(&NOT_HELD), vec![("unread-pack".into(), 1)]].concat();
    let mut so_far = std::mem::take(&mut *starts.lock().unwrap());
    expected.sort();
    so_far.sort();
    assert_eq!(so_far, expected, "a pause, a cancel or the limit did not hold");

    old.run("resume work --domain backlog").await.success();
    let mut in_order = Vec::new();
    for number in 0..BACKLOG {
        let (id, runs) = (format!("backlog-{number}"), !CANCELLED_IN_BACKLOG.contains(&number));
        expect(client, &id, if runs { "completed" } else { "cancelled" }).await;
        in_order.extend(runs.then_some((id, 1)));
    }
    old.run("resume halted").await.success();
    client.cancel("metered", "work", "metered-2").await;
    for (id, status, _) in HELD {
        expect(client, id, status).await;
    }
    assert_eq!(*starts.lock().unwrap(), [in_order, started(&HELD)].concat());
}

/// Each task's input is its id, and so is its output.
async fn expect(client: &mut PlainClient, id: &str, status: &str) {
    let result = client.result_of(id).await;
    assert_eq!(result.status, status, "{result:?}");
    assert!(status != "completed" || result.text() == id, "{result:?}");
}

fn statuses(records: &[Value]) -> BTreeMap<&str, &str> {
    records.iter().map(|it| (it["id"].as_str().unwrap(), it["status"].as_str().unwrap())).collect()
}

async fn the_archive_has_old_and_new_records(old: &Restored) {
    // From the old objects, from this build, and from the old feed of a paused archive.
    for (domain, id, status) in [
        ("acme", "done", "completed"),
        ("acme", "broken", "failed"),
        ("acme", "retried", "completed"),
        ("unfiled", "unfiled", "completed"),
    ] {
        for command in [format!("list --domain {domain}"), format!("show {id} --domain {domain}")] {
            eventually(&format!("{id} in `archive {command}`"), async || {
                let output = old.run(&format!("archive {command} --json")).await;
                output.status.success() && statuses(&output.json_lines()).get(id) == Some(&status)
            })
            .await;
        }
    }
}

async fn dead_letters_list_and_replay(old: &Restored, client: &mut PlainClient) {
    let letters = old.run("dead list work --json").await.json_lines();
    let expected = [
        ("broken", "failed"),
        ("delayed-purged", "cancelled"),
        ("malformed", "rejected"),
        ("purged", "cancelled"),
    ];
    assert_eq!(statuses(&letters), expected.into());
    let broken = letters.iter().find(|letter| letter["id"] == "broken").unwrap();
    assert_eq!((&broken["input"], &broken["error"]), (&"broken".into(), &"out of ink".into()));
    let unrouted = old.run("dead list _unrouted --json").await.json_lines();
    assert_eq!(statuses(&unrouted), [("unroutable", "rejected")].into());

    old.run("dead replay work").await.success();
    for (id, _) in expected {
        expect(client, id, "completed").await;
    }
}
