//! `tds pool drain`
//!
//! Nothing is acknowledged before the broker has confirmed what replaces it, and the journal is
//! emptied last. So a drain that is interrupted can repeat tasks, and cannot lose one.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use tds_observe::words::counted;
use tds_pool::Fate;
use tds_wire::{
    Headers, Message, Name,
    amqp::{self, Channel},
    control::Signal,
    pack,
    topology::{self, Queue},
};

use super::{
    custody::{Broker, Custody},
    inventory::{Held, Inventory, Receipt},
};
use crate::cli::{Globals, WrongCall, batch::Batch, printable, spool::Spool};

#[derive(Default)]
struct Tally {
    moved: u64,
    running: u64,
    ended: u64,
}

pub(super) async fn run(globals: &Globals, pool: &Name, target: &str) -> anyhow::Result<()> {
    if !(1..=255).contains(&target.len()) || target.starts_with("tds.") {
        let rule = "--to takes a queue of your own: 1 to 255 bytes that do not start with \"tds.\"";
        return Err(WrongCall(rule.into()).into());
    }
    let broker = Broker::connect(globals, "pool drain").await?;
    let mut custody = Custody::take(globals, &broker, pool).await?;
    let channel = broker.consuming.channel().await?;
    let exit = open_exit(&broker, &channel, pool, target).await?;
    recall_forwards(&broker, &custody).await?;
    let Inventory { tasks, mut held } = Inventory::take(&broker, &mut custody).await?;

    let emptied = async {
        let tally = move_out(&broker, &custody, tasks, &mut held, &exit).await?;
        custody.seal(&broker).await?;
        held.remove_the_rest().await?;
        anyhow::Ok((tally, held.arrivals(&broker, pool).await?))
    };
    let (emptied, released) = (emptied.await, held.release().await);
    let closed = channel.delete_exchange(&exit).await;
    let (tally, arrivals) = emptied.context("the drain stopped and lost nothing; run it again")?;
    released.and(closed.map_err(Into::into))?;
    // SDK workers drop what they still run. Nobody may be listening.
    let _ =
        broker.publisher.confirm(Signal::Stop(custody.evacuation.tickets()).to_message(pool)).await;
    custody.release().await;
    broker.close().await;

    tally.print(target)?;
    ensure!(
        arrivals == 0,
        "{} came during the drain: stop the pool's clients, and run it again",
        counted(arrivals, "more message")
    );
    Ok(())
}

/// An exchange that leads to the target alone, through which a task keeps its routing key.
async fn open_exit(
    broker: &Broker,
    channel: &Channel,
    pool: &Name,
    target: &str,
) -> amqp::Result<String> {
    let queue = Queue { name: target.to_owned(), durable: true, arguments: Headers::default() };
    broker.provide(&[queue.with_text("x-queue-type", "quorum")]).await?;
    let exit = topology::drain(pool);
    // One that an interrupted drain left may lead elsewhere.
    channel.delete_exchange(&exit.name).await?;
    channel.declare_exchange(&exit).await?;
    channel.bind(target, &exit.name, "").await?;
    Ok(exit.name)
}

/// Empties the worker queues, which hold only copies. Closing the channel sends these to the
/// outcomes queue, so that an owner forwards them again should the drain be interrupted.
async fn recall_forwards(broker: &Broker, custody: &Custody) -> amqp::Result<()> {
    let channel = broker.consuming.channel().await?;
    for group in &custody.groups {
        for queue in [topology::work, topology::packs].map(|queue| queue(&custody.pool, group)) {
            if broker.channels.probe(&queue.name).await?.is_some() {
                while channel.get(&queue.name).await?.is_some() {}
            }
        }
    }
    channel.close().await;
    Ok(())
}

async fn move_out(
    broker: &Broker,
    custody: &Custody,
    tasks: Spool<(u64, Receipt)>,
    held: &mut Held,
    exit: &str,
) -> anyhow::Result<Tally> {
    let (mut batch, mut tally) = (Batch::new(&broker.publisher), Tally::default());
    for task in tasks.into_sorted()? {
        let ((_, receipt), record) = task?;
        match custody.evacuation.settle(pack::unpack(&record)?.remove(0)) {
            Fate::Move { message, was_running } => {
                tally.moved += 1;
                tally.running += u64::from(was_running);
                batch.push(
                    receipt,
                    vec![Message { exchange: exit.into(), ..*message }],
                    Vec::new(),
                );
            }
            Fate::End { stored, results } => {
                tally.ended += 1;
                batch.push(receipt, stored, results);
            }
        }
        if batch.is_full() {
            held.settled(batch.send().await?).await?;
        }
    }
    held.settled(batch.send().await?).await?;
    Ok(tally)
}

impl Tally {
    fn print(&self, target: &str) -> io::Result<()> {
        let mut output = io::stdout();
        writeln!(output, "moved {} to {}", counted(self.moved, "task"), printable(target))?;
        if self.running > 0 {
            writeln!(
                output,
                "{} of them had started, and may also finish on a worker",
                self.running
            )?;
        }
        if self.ended > 0 {
            let ended = counted(self.ended, "task");
            writeln!(output, "ended {ended}: finished, cancelled, expired or rejected")?;
        }
        Ok(())
    }
}
