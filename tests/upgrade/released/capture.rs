//! Has the release store something of every kind, and keeps it as the snapshots in `../fixtures`.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::{StreamExt, future::join_all};
use lapin::{
    options::{BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    Build::Old,
    snapshot::{self, Item},
    support::{Amqp, Outcome, PlainClient, Process, System, Task, eventually, text},
};

/// The ledger keeps the archive's URI, so that has to be right in any working directory.
const CONFIG: &str = "
[pools.work]
max_in_memory = 20
domains.metered.rate_limit = '1/day'

[pools.packed]

[archive]
state = 'enabled'
uri = 'file:///proc/self/cwd/archive'
payloads = true

[domains.unfiled.archive]
state = 'paused'
";
/// Nearly all of it is spent in one tier, where the capture has to find the task.
const DELAY_MS: i64 = 16_500;
const TIER: &str = "tds.delay.16000";
const WORK: &str = "tds.work.work.shared";
/// An owner has journaled what it has held for this long.
const JOURNALED: Duration = Duration::from_millis(1200);
/// Longer than a parked result stays in its tier.
const QUEUE_IS_READ: Duration = Duration::from_secs(3);

#[tokio::test]
async fn capture() {
    for ending in ["stopped", "killed"] {
        let items = play(ending).await;
        for (queue, id) in [
            ("tds.journal.work", "running"),
            ("tds.journal.work", "backlog-25"),
            ("tds.lane.work.0", "backlog-25"),
            ("tds.inbox.work", "parked"),
            (WORK, "forwarded"),
            (TIER, "retried"),
            (TIER, "delayed-purged"),
            (TIER, "after-purge"),
        ] {
            let has_it = |item: &Item| {
                matches!(item, Item::Message { queue: name, body, .. }
                    if name == queue && String::from_utf8_lossy(&body.bytes()).contains(id))
            };
            assert!(items.iter().any(has_it), "{id} was not in {queue}: try a calmer machine");
        }
        let lines = items.iter().map(|item| serde_json::to_string(item).unwrap() + "\n");
        fs::write(snapshot::path(ending), lines.collect::<String>()).unwrap();
    }
}

/// Its input is its id.
fn task(id: &str, domain: &str, pool: &str) -> Task {
    Task::new(&format!("{domain}.{pool}.default"), id).id(id)
}

async fn play(ending: &str) -> Vec<Item> {
    let system = &System::new().await;
    let mut dispatcher = Old.serve(system, CONFIG).await;
    let client = &system.client("web").await;
    end_some(system, client).await;
    hold_some(system, client).await;

    let sdk_worker = ["worker", "exec", "packed", "--", "sh", "-c", "touch started; sleep 600"];
    let mut sdk_worker = Process::spawn(&mut Old.command(system, &sdk_worker));
    client.submit(task("interrupted-pack", "acme", "packed")).await;
    eventually("the SDK's start", async || system.directory().join("started").exists()).await;
    let take = async |id| {
        let mut worker = system.worker("work", 1).await;
        client.submit(task(id, "acme", "work")).await;
        (worker.next().await, worker)
    };
    let (running, _its_worker) = take("running").await;
    let (answered, answering_worker) = take("answered").await;
    let (_, interrupted_worker) = take("interrupted").await;
    let (retried, retrying_worker) = take("retried").await;
    let mut items = vec![Item::Config(CONFIG.into())];
    items.extend(topology(system).await);

    retried.finish(Outcome::retry("not yet").header("tds-delay-ms", DELAY_MS)).await;
    retrying_worker.die().await;
    delay_some(system, client).await;
    client.submit(task("forwarded", "acme", "work")).await;
    sleep(JOURNALED).await;
    match ending {
        "killed" => dispatcher.kill().await,
        _ => drop(dispatcher.terminate().await.success()),
    }
    let clock = Item::Clock(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs());
    let tier = messages(system, TIER);

    // What happens while no dispatcher runs.
    let rest = async {
        // Taken first, or the worker that is about to have room would get it.
        let mut messages_left = messages(system, WORK).await;
        answered.complete("answered").await;
        answering_worker.die().await;
        interrupted_worker.die().await;
        sdk_worker.kill().await;
        client.submit(task("unread", "acme", "work")).await;
        client.submit(task("unrouted", "acme", "later")).await;
        client.cancel("backlog", "work", "backlog-30").await;
        Old.run(system, "submit work unread-pack --domain acme --id unread-pack").await;
        let others = items.iter().filter_map(|item| match item {
            Item::Queue { name, .. } if name != TIER && name != WORK => Some(name),
            _ => None,
        });
        let others = join_all(others.map(|queue| messages(system, queue))).await;
        messages_left.extend(others.into_iter().flatten());
        messages_left
    };
    let (tier, rest) = tokio::join!(tier, rest);
    files(system.directory(), "archive".as_ref(), &mut items);
    items.extend(rest.into_iter().chain(tier).chain([clock]));
    items.push(Item::Running((&running.properties).into()));
    items
}

/// Makes results, dead letters and archive records, parks a result and spends a limit.
async fn end_some(system: &System, client: &PlainClient) {
    let full = PlainClient::with_queue(system.url(), "tds.results.full").await;
    let room_for_one = [("x-max-length", 1.into()), ("x-overflow", text("reject-publish"))];
    full.amqp.declare(&full.result_queue, &room_for_one).await;
    let mut worker = system.worker("work", 1).await;
    for (client, id, domain) in [
        (client, "done", "acme"),
        (client, "unfiled", "unfiled"),
        (client, "metered-1", "metered"),
        (&full, "filler", "acme"),
        (client, "broken", "acme"),
        (&full, "parked", "acme"),
    ] {
        client.submit(task(id, domain, "work")).await;
        let attempt = worker.next().await;
        if id == "broken" { attempt.fail("out of ink").await } else { attempt.complete(id).await }
    }
    worker.die().await;
    client.submit(task("malformed", "acme", "work").header("tds-unheard-of", 1)).await;
    client.submit(Task::new("nonsense", "unroutable").id("unroutable")).await;
    eventually("the archive's objects", async || {
        let listed = Old.run(system, "archive list --domain acme --json").await;
        listed.json_lines().len() == 5
    })
    .await;
}

/// Leaves tasks behind a spent limit, a pool's pause and a domain's, the last mostly in a lane.
async fn hold_some(system: &System, client: &PlainClient) {
    client.submit(task("metered-2", "metered", "work")).await;
    // Only the registry knows of this pool.
    client.submit(task("halted", "acme", "halted")).await;
    let exists = async || client.amqp.depth("tds.intake.halted").await.is_some();
    eventually("the new pool", exists).await;
    Old.run(system, "pause halted").await;
    Old.run(system, "pause work --domain backlog").await;
    client.submit_many((0..40).map(|n| task(&format!("backlog-{n}"), "backlog", "work"))).await;
    client.cancel("backlog", "work", "backlog-3").await;
    client.cancel("backlog", "work", "backlog-25").await;
    Old.run(system, "pause work --domain purged").await;
    client.submit(task("purged", "purged", "work")).await;
}

/// Sends tasks into a delay tier, and leaves a cancel and a purge waiting for two of them.
async fn delay_some(system: &System, client: &PlainClient) {
    let delayed = |id, domain| task(id, domain, "work").header("tds-delay-ms", DELAY_MS);
    client.submit(delayed("delayed", "acme")).await;
    client.submit(delayed("delayed-cancelled", "acme")).await;
    client.cancel("acme", "work", "delayed-cancelled").await;
    client.submit(delayed("delayed-purged", "purged")).await;
    let expiration = DELAY_MS.to_string().into();
    let overdue = task("overdue", "acme", "halted");
    client.submit(overdue.properties(|it| it.with_expiration(expiration))).await;
    Old.run(system, "purge work --domain purged --yes").await;
    Old.run(system, "resume work --domain purged").await;
    client.submit(delayed("after-purge", "purged")).await;
}

async fn topology(system: &System) -> Vec<Item> {
    let path = ["definitions", system.vhost.name()];
    let definitions: Value = system.vhost.management().get(&path).await.unwrap();
    let mut items = Vec::new();
    for kind in ["exchange", "queue", "binding"] {
        let all = definitions[format!("{kind}s")].as_array().unwrap().iter();
        let lasting = all.filter(|it| !it.to_string().contains("amq.gen-"));
        items.extend(lasting.map(|it| serde_json::from_value::<Item>(json!({kind: it})).unwrap()));
    }
    items
}

/// Reads a queue to its end. The messages stay unacknowledged, so none expires or comes again.
async fn messages(system: &System, queue: &str) -> Vec<Item> {
    let Amqp { connection, channel } = system.amqp().await;
    channel.basic_qos(u16::MAX, BasicQosOptions::default()).await.unwrap();
    let mut arguments = FieldTable::default();
    if ["tds.registry", "tds.archive.ledger"].contains(&queue) {
        arguments.insert("x-stream-offset".into(), text("first"));
    }
    let options = BasicConsumeOptions::default();
    let consumer = channel.basic_consume(queue.into(), "".into(), options, arguments).await;
    let (mut consumer, mut items) = (consumer.unwrap(), Vec::new());
    while let Ok(delivery) = timeout(QUEUE_IS_READ, consumer.next()).await {
        let delivery = delivery.unwrap().unwrap();
        items.push(Item::Message {
            queue: queue.into(),
            exchange: delivery.exchange.to_string(),
            key: delivery.routing_key.to_string(),
            properties: (&delivery.properties).into(),
            body: delivery.data[..].into(),
        });
    }
    std::mem::forget((connection, channel, consumer));
    items
}

fn files(root: &Path, folder: &Path, items: &mut Vec<Item>) {
    for entry in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        let path = folder.join(entry.file_name());
        if entry.path().is_dir() {
            files(root, &path, items);
        } else {
            items.push(Item::File { path, content: fs::read(entry.path()).unwrap()[..].into() });
        }
    }
}
