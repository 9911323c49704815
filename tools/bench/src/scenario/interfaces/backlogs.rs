//! The commands that go through a whole backlog, beside the same on plain AMQP.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use tds_archive::Time;
use tds_client::Request;
use tds_wire::{
    Message, Properties,
    record::{Finished, Status, Task, Uid},
    topology,
};
use tokio::time::sleep;

use super::{Args, DOMAIN, Inputs, echo, plain, seconds};
use crate::{
    report::Row,
    trial::{BenchBroker, Dispatcher, NO_INPUT, Trial},
};

const RETENTION: Duration = Duration::from_hours(24);

pub(super) async fn dead_letters(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for inputs in Inputs::small_and_large(args.size) {
        let name = format!("{} dead letters", inputs.all.len());
        rows.extend(
            broker.trial(&name, async |trial| list_and_replay(trial, &inputs).await).await?,
        );
    }
    Ok(rows)
}

async fn list_and_replay(trial: &Trial, inputs: &Inputs) -> Result<[Row; 2]> {
    let (pool, count) = (trial.name("pool"), inputs.all.len());
    let (dead, channel) = (topology::dead_letters(&pool), plain::channel(trial).await?);
    for queue in [&dead, &topology::inbox(&pool)] {
        trial.remove_afterwards(channel.declare(queue).await?.name);
    }
    let first = plain::new_queue(trial).await?;
    let letter = |input| Message { routing_key: first.clone(), ..dead_letter(&pool, input) };
    plain::publish(trial, inputs.all.iter().map(letter)).await?;
    let shovel = seconds(plain::shovel(trial, &first, &dead.name, count)).await?;
    let browse = seconds(plain::browse(trial, &dead.name, count)).await?;
    plain::expect_depth(trial, &dead.name, count).await?;

    let (command, list) = trial.time_command(&["dead", "list", &pool, "--json"], NO_INPUT).await?;
    let listed = command.lines_printed()?;
    ensure!(listed == count, "it listed {listed} of {count} dead letters");
    plain::expect_depth(trial, &dead.name, count).await?;
    let replay = time(trial, &["dead", "replay", &pool], &format!("replayed {count} ")).await?;
    Ok([
        inputs.row("dead-list", list, "reading the queue", browse),
        inputs.row("dead-replay", replay, "moving the messages", shovel),
    ])
}

fn dead_letter(pool: &str, input: &Bytes) -> Message {
    let closed_us = Time::now().micros().cast_unsigned();
    let task = Task {
        uid: Uid::random(),
        domain: DOMAIN.into(),
        body: input.clone(),
        arrived_us: closed_us,
        attempts: 1,
        ..Task::default()
    };
    let (pool, status, error) = (pool.into(), Status::Failed.to_string(), "exit status 1".into());
    Finished { task, pool, status, error, closed_us, ..Finished::default() }
        .to_dead_letter(RETENTION)
}

pub(super) async fn drain(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for inputs in Inputs::small_and_large(args.size) {
        let name = format!("a drain of {} tasks", inputs.all.len());
        rows.push(broker.trial(&name, async |trial| drain_all(trial, args, &inputs).await).await?);
    }
    Ok(rows)
}

async fn drain_all(trial: &Trial, args: &Args, inputs: &Inputs) -> Result<Row> {
    let (pool, count) = (trial.name("pool"), inputs.all.len());
    let (target, direct) = (plain::new_queue(trial).await?, plain::new_queue(trial).await?);
    let _dispatcher = Dispatcher::start(trial, &format!("[pools.{pool}]")).await?;
    let requests = inputs.all.iter().map(|input| Request::raw(&pool, input.clone()));
    echo::connect(trial).await?.send_all(requests).await?;
    sleep(args.warm_up.warm_up).await;

    let message =
        |input: &Bytes| Message::to_queue(&direct, Properties::persistent(), input.clone());
    let publish = seconds(plain::publish(trial, inputs.all.iter().map(message))).await?;
    let arguments = ["pool", "drain", &pool, "--to", &target];
    let drain = time(trial, &arguments, &format!("moved {count} ")).await?;
    plain::expect_depth(trial, &target, count).await?;
    Ok(inputs.row("drain", drain, "publishing as many", publish))
}

/// The seconds that a command takes, which has to print `expected`.
async fn time(trial: &Trial, arguments: &[&str], expected: &str) -> Result<f64> {
    let (command, seconds) = trial.time_command(arguments, NO_INPUT).await?;
    ensure!(command.output().contains(expected), "{expected:?} is missing{}", command.last_words());
    Ok(seconds)
}
