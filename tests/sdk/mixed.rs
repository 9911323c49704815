//! Packs of many domains, from a client that may act for all of them.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, future::join_all};
use lapin::{BasicProperties, ExchangeKind, options::ExchangeDeclareOptions, types::FieldTable};
use serde_json::{Value, json};
use tds_client::{Client, Error, Request, Status};
use tds_dev_broker::Permissions;
use tds_wire::{
    mixed::{Part, Shard},
    pack::Pack,
    record::{Submission, Uid},
};
use tds_worker::Worker;

use super::{Running, finished, job, output};
use crate::faults::permissions::user;
use crate::support::{Dispatcher, PlainClient, System, Task, eventually};

const POOL: &str = "[pools.jobs]";
pub(super) const INTAKE: &str = "tds.intake.jobs";
const DOMAINS: usize = 300;

/// Answers each task with its domain and input.
fn worker(system: &System) -> Running {
    let answer = async |input: tds_worker::Bytes, cx: tds_worker::Context| {
        Ok(format!("{} {}", cx.domain(), String::from_utf8_lossy(&input)))
    };
    Running::start(Worker::new(system.url()).slots(8).handle_raw("jobs", answer))
}

/// The keys by which an exchange leads to a queue.
async fn bindings(system: &System, exchange: &str, queue: &str) -> Vec<String> {
    let path = ["queues", system.vhost.name(), queue, "bindings"];
    let all: Vec<Value> = system.vhost.management().get(&path).await.unwrap_or_default();
    let own = all.iter().filter(|binding| binding["source"] == exchange);
    own.map(|binding| binding["routing_key"].as_str().unwrap().to_owned()).collect()
}

async fn has_exchange(system: &System) -> bool {
    system
        .vhost
        .management()
        .get::<Value>(&["exchanges", system.vhost.name(), "tds.mixed"])
        .await
        .is_ok()
}

pub(super) async fn serve_until_mixing(system: &System, config: &str) -> Dispatcher {
    let dispatcher = system.serve(config).await;
    eventually("the way for mixed packs", async || {
        has_exchange(system).await && !bindings(system, "tds.mixed.pools", INTAKE).await.is_empty()
    })
    .await;
    dispatcher
}

/// Submits a task for each of many domains at once, and checks that each ran as its own domain's.
async fn call_for_all(client: &Client, input: &'static str) {
    join_all((0..DOMAINS).map(async |number| {
        let domain = client.domain(&format!("shop.{number}")).unwrap();
        let handle = domain.submit(job(input)).await.unwrap();
        assert_eq!(output(handle).await, format!("shop.{number} {input}"));
    }))
    .await;
}

async fn send_for_all(client: &Client) -> Vec<Result<(), Error>> {
    let send =
        async |number| client.domain(&format!("shop.{number}"))?.send(job("")).await.map(drop);
    join_all((0..DOMAINS).map(send)).await
}

/// A client that has found out that it may mix. No dispatcher may be reading the intake.
async fn mixing_client(system: &System) -> Client {
    let url = user(system, "web").await;
    let (client, amqp) = (Client::connect(&url, "web").await.unwrap(), system.amqp().await);
    eventually("many domains in a few messages", async || {
        let before = amqp.depth(INTAKE).await.unwrap();
        assert!(send_for_all(&client).await.iter().all(Result::is_ok));
        amqp.depth(INTAKE)
            .await
            .unwrap()
            .checked_sub(before)
            .is_some_and(|sent| (1..=10).contains(&sent))
    })
    .await;
    client
}

async fn serve_with_mixing_client(system: &System) -> (Dispatcher, Client) {
    let mut dispatcher = serve_until_mixing(system, POOL).await;
    dispatcher.terminate().await.success();
    let client = mixing_client(system).await;
    dispatcher.restart().await;
    (dispatcher, client)
}

/// The body of a mixed pack with one task of each domain, which has that domain as its id.
fn mixed_pack(domains: &[&str], input: &[u8]) -> Vec<u8> {
    let mut pack = Pack::default();
    for domain in domains {
        let (uid, id, body) = (Uid::random(), domain.to_string(), input.to_vec().into());
        let task = Pack::single(&Submission { uid, id, body, ..Submission::default() });
        pack.push(&Part { routing_key: format!("{domain}.jobs.default"), pack: task });
    }
    pack.finish().into()
}

/// Waits for that many different outputs.
async fn outputs(client: &mut PlainClient, count: usize) -> BTreeSet<String> {
    let mut outputs = BTreeSet::new();
    while outputs.len() < count {
        let result = client.result().await;
        assert_eq!(result.status, "completed", "{result:?}");
        outputs.insert(result.text().to_owned());
    }
    outputs
}

fn pack_properties(reply_to: &str) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert("tds-pack".into(), 1.into());
    BasicProperties::default()
        .with_delivery_mode(2)
        .with_headers(headers)
        .with_reply_to(reply_to.into())
}

#[tokio::test]
async fn many_domains_share_a_message_and_each_task_keeps_its_domain_and_its_cancel() {
    let system = System::new().await;
    let (_dispatcher, client) = serve_with_mixing_client(&system).await;
    let handles = join_all((0..DOMAINS).map(async |number| {
        let domain = client.domain(&format!("shop.{number}")).unwrap();
        let first = domain.submit(job("first").id("same")).await.unwrap();
        if number % 2 == 0 {
            first.cancel().await.unwrap();
        }
        (first, domain.submit(job("second").id("same")).await.unwrap())
    }))
    .await;
    let (cancelled, kept): (Vec<_>, Vec<_>) =
        handles.into_iter().enumerate().partition(|(number, _)| number % 2 == 0);
    let mut to_run = Vec::new();
    for (number, (first, second)) in cancelled {
        assert_eq!(finished(first).await.status(), Status::Cancelled);
        to_run.push((second, format!("shop.{number} second")));
    }
    to_run.extend(
        kept.into_iter().map(|(number, (first, _))| (first, format!("shop.{number} first"))),
    );
    let _worker = worker(&system);
    for (handle, expected) in to_run {
        assert_eq!(output(handle).await, expected);
    }
}

#[tokio::test]
async fn a_user_with_no_permission_to_mix_stays_confined_and_its_sdk_works() {
    let system = System::new().await;
    let _dispatcher = serve_until_mixing(&system, POOL).await;
    let _worker = worker(&system);
    let own = r"^tds\.results\.web(\.|$)";
    let permissions = Permissions { configure: own, write: r"^tds\.tasks$", read: own };
    let user = system.vhost.add_user(permissions).await.unwrap();
    system.vhost.set_topic_permissions(&user, "tds.tasks", "^shop%2E", "^$").await.unwrap();
    let client = Client::connect(user.url(), "web").await.unwrap();
    for input in ["while it asks", "afterwards"] {
        call_for_all(&client, input).await;
    }
    let (own, other) = (client.domain("shop.1").unwrap(), client.domain("bank").unwrap());
    let (own, other) = tokio::join!(own.send(job("")), other.send(job("")));
    assert!(own.is_ok() && other.unwrap_err().to_string().contains("refused"));
}

#[tokio::test]
async fn a_mixed_pack_that_comes_by_another_exchange_acts_for_no_other_domain() {
    let system = System::new().await;
    let _dispatcher = serve_until_mixing(&system, POOL).await;
    let (_worker, mut client) = (worker(&system), system.client("web").await);
    for key in ["~all.jobs.1", "acme.jobs.default"] {
        let forged = Task::new(key, mixed_pack(&["bank"], b"")).header("tds-pack", 1);
        client.submit(forged.header("x-tds-mixed", 1)).await;
        assert_eq!(client.result().await.status, "rejected", "{key}");
    }
}

#[tokio::test]
async fn the_client_goes_on_when_the_exchange_is_gone_as_under_the_first_release() {
    let system = System::new().await;
    let mut dispatcher = serve_until_mixing(&system, POOL).await;
    dispatcher.terminate().await.success();
    let client = mixing_client(&system).await;
    system
        .vhost
        .management()
        .delete(&["exchanges", system.vhost.name(), "tds.mixed"])
        .await
        .unwrap();
    let newcomer = Client::connect(system.url(), "web").await.unwrap();
    for client in [&client, &newcomer] {
        assert!(send_for_all(client).await.iter().all(Result::is_ok));
    }
    dispatcher.restart().await;
    let _worker = worker(&system);
    call_for_all(&client, "later").await;
}

#[tokio::test]
async fn a_flood_in_mixed_packs_moves_to_the_second_intake_and_every_domain_keeps_its_order() {
    let system = System::new().await;
    let (_dispatcher, client) = serve_with_mixing_client(&system).await;
    let (amqp, mut serial) = (system.amqp().await, 0);
    let flood = mixed_pack(&["noisy"], &vec![0; 900 << 10]);
    eventually("a diversion", async || {
        for _ in 0..8 {
            serial += 1;
            let key = Shard::All.routing_key("jobs", serial);
            let _ = amqp.publish("tds.mixed", &key, pack_properties(""), &flood).await;
        }
        bindings(&system, "tds.tasks", "tds.flood.jobs").await == ["noisy.jobs.*"]
            && bindings(&system, "tds.mixed.pools", INTAKE).await.len() == 15
    })
    .await;
    let open = bindings(&system, "tds.mixed.pools", INTAKE).await;
    assert!(!open.contains(&format!("{}.jobs.*", Shard::of("noisy"))), "{open:?}");

    // The broker returns this client's packs for all domains, and then those for one shard.
    let names = (0..40).map(|number| format!("d{number}")).chain(["noisy".into()]);
    let domains: Vec<_> = names.map(|name| client.domain(&name).unwrap()).collect();
    let rounds = (0..20).flat_map(|round| domains.iter().map(move |domain| (domain, round)));
    // The stream polls the calls in turn, so those of one domain are made in the order of their rounds.
    let calls = rounds
        .map(|(domain, round): (_, u32)| domain.send(Request::raw("jobs", round.to_string())));
    let _: Vec<_> = futures::stream::iter(calls).buffered(100).try_collect().await.unwrap();
    let mut worker = system.worker("jobs", 1).await;
    let (mut next, mut left) = (BTreeMap::<String, u32>::new(), 20 * domains.len());
    while left > 0 {
        let attempt = worker.next().await;
        if let Ok(round) = attempt.text().parse::<u32>() {
            let expected = next.entry(attempt.header("tds-domain").unwrap()).or_default();
            assert_eq!(round, std::mem::replace(expected, round + 1));
            left -= 1;
        }
        attempt.complete("").await;
    }
}

#[tokio::test]
async fn under_a_harmful_policy_a_mixed_pack_gets_a_nack_and_is_not_stored() {
    let system = System::new().await;
    let (mut dispatcher, client) = serve_with_mixing_client(&system).await;
    let policy = json!({"pattern": ".*", "apply-to": "queues", "definition": {"max-age": "1D"}});
    system.vhost.management().put(&["policies", system.vhost.name(), "all"], policy).await.unwrap();
    eventually("the refusal", async || {
        !bindings(&system, "tds.mixed", "tds.refusal").await.is_empty()
    })
    .await;
    dispatcher.terminate().await.success();
    let amqp = system.amqp().await;
    let before = amqp.depth(INTAKE).await;
    for answer in send_for_all(&client).await {
        assert!(answer.as_ref().is_err_and(|it| it.to_string().contains("refused")), "{answer:?}");
    }
    assert!(amqp.depth(INTAKE).await <= before);
}

#[tokio::test]
async fn a_mixed_pack_that_expires_in_the_intake_is_read_by_the_router() {
    let system = System::new().await;
    let mut dispatcher = serve_until_mixing(&system, POOL).await;
    dispatcher.terminate().await.success();
    let mut client = system.client("web").await;
    let properties = pack_properties(&client.result_queue).with_expiration("1".into());
    client
        .amqp
        .publish("tds.mixed", "~all.jobs.1", properties, &mixed_pack(&["a", "b"], b""))
        .await
        .unwrap();
    eventually("its expiry", async || client.amqp.depth("tds.expired").await == Some(1)).await;
    dispatcher.restart().await;
    let mut ended: Vec<_> =
        client.results(2).await.into_iter().map(|it| (it.id, it.status)).collect();
    ended.sort();
    assert_eq!(ended, ["a", "b"].map(|id| (id.to_owned(), "expired".to_owned())));
}

#[tokio::test]
async fn a_drain_moves_each_task_of_a_mixed_pack_under_its_own_key() {
    let system = System::new().await;
    let mut dispatcher = serve_until_mixing(&system, POOL).await;
    dispatcher.terminate().await.success();
    let amqp = system.amqp().await;
    amqp.publish("tds.mixed", "~all.jobs.1", pack_properties(""), &mixed_pack(&["a", "b"], b""))
        .await
        .unwrap();
    amqp.declare("moved", &[]).await;
    system.run(&["pool", "drain", "jobs", "--to", "moved"]).await.success();
    for domain in ["a", "b"] {
        let moved = amqp.get("moved").await.unwrap();
        assert_eq!(moved.routing_key, format!("{domain}.jobs.default"));
    }
}

#[tokio::test]
async fn a_pool_is_not_deleted_while_its_intake_has_a_mixed_pack() {
    let system = System::new().await;
    let mut dispatcher = serve_until_mixing(&system, POOL).await;
    dispatcher.terminate().await.success();
    let mut client = system.client("web").await;
    let (properties, pack) = (pack_properties(&client.result_queue), mixed_pack(&["a", "b"], b""));
    client.amqp.publish("tds.mixed", "~all.jobs.1", properties, &pack).await.unwrap();
    system.run(&["pool", "delete", "jobs"]).await.failure(1);
    dispatcher.restart().await;
    let _worker = worker(&system);
    assert_eq!(outputs(&mut client, 2).await, ["a ", "b "].map(String::from).into());
}

#[tokio::test]
async fn the_exchange_is_declared_only_when_no_dispatcher_of_the_first_release_is_left() {
    let system = System::new().await;
    let amqp = system.amqp().await;
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    let peers = amqp.channel.exchange_declare(
        "tds.peers".into(),
        ExchangeKind::Fanout,
        durable,
        FieldTable::default(),
    );
    peers.await.unwrap();
    amqp.declare("greetings", &[]).await;
    let binding = amqp.channel.queue_bind(
        "greetings".into(),
        "tds.peers".into(),
        "".into(),
        Default::default(),
        FieldTable::default(),
    );
    binding.await.unwrap();
    let greet = async |leaving: bool| {
        let greeting = json!({"dispatcher": "old", "pools": 1, "leaving": leaving}).to_string();
        amqp.publish("tds.peers", "", BasicProperties::default(), greeting.as_bytes())
            .await
            .unwrap();
    };
    // The new dispatcher greets every second, and once more for the old one.
    let mut greetings_of_the_new = 0;
    let _dispatcher = Dispatcher::spawn(system.command(&["serve"]), POOL);
    eventually("four seconds of both", async || {
        greet(false).await;
        while let Some(greeting) = amqp.get("greetings").await {
            greetings_of_the_new += usize::from(greeting.text().contains("reads_mixed"));
        }
        greetings_of_the_new >= 5
    })
    .await;
    assert!(!has_exchange(&system).await);
    greet(true).await;
    eventually("the exchange", async || has_exchange(&system).await).await;
}
