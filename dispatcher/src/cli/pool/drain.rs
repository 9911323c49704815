//! `tds pool drain`
//!
//! Nothing is acknowledged before the broker has confirmed what replaces it, and the journal is
//! emptied last. So a drain that is interrupted can repeat tasks, and cannot lose one.

use anyhow::{Context, ensure};
use tds_amqp::{self as amqp, Channel};
use tds_observe::words::counted;
use tds_pool::Drained;
use tds_wire::{
    Confirm, Message, Name, Route,
    control::Signal,
    header, pack,
    record::{Inbound, InboundKind, TaskResult},
    topology::{self, Queue},
};

use super::{
    broker::BrokerAccess,
    contents::{MessageIndex, PoolContents, UnackedMessages},
    takeover::PoolTakeover,
};
use crate::{
    cli::{
        Globals, WrongCall, batch::PublishBatch, disk_sorter::DiskSorter, print_line, printable,
    },
    serve::ResultPublisher,
};

#[derive(Default)]
struct DrainCounts {
    moved: u64,
    running: u64,
    ended: u64,
    /// Results that their queues refused, and the messages in the pool's inbox that keep them.
    parked: u64,
    parked_messages: u64,
}

pub(super) async fn run(globals: &Globals, pool: &Name, target: &str) -> anyhow::Result<()> {
    if !(1..=255).contains(&target.len()) || target.starts_with("tds.") {
        let rule = "--to takes a queue of your own: 1 to 255 bytes that do not start with \"tds.\"";
        return Err(WrongCall(rule.into()).into());
    }
    let broker = BrokerAccess::connect(globals, "pool drain").await?;
    let mut takeover = PoolTakeover::take(globals, &broker, pool).await?;
    let channel = broker.consuming.channel().await?;
    let exchange = declare_exchange_to(&broker, &channel, pool, target).await?;
    recall_forwards(&broker, &mut takeover).await?;
    let PoolContents { tasks, mut unacked } = PoolContents::take(&broker, &mut takeover).await?;

    let emptied = async {
        // It would show the delayed tasks as still here, and has copies from which they could start.
        channel.delete(&topology::index(pool).name).await?;
        let counts =
            move_out(&broker, &mut takeover, tasks, &mut unacked, &exchange, target).await?;
        takeover.seal(&broker).await?;
        unacked.remove_the_rest().await?;
        let arrivals =
            unacked.arrivals(&broker, pool).await?.saturating_sub(counts.parked_messages);
        anyhow::Ok((counts, arrivals))
    };
    let (emptied, released) = (emptied.await, unacked.release().await);
    let closed = channel.delete_exchange(&exchange).await;
    let (counts, arrivals) = emptied.context("the drain stopped and lost nothing; run it again")?;
    released.and(closed.map_err(Into::into))?;
    // SDK workers drop what they still run. Nobody may be listening.
    let _ = broker.publisher.confirm(Signal::Stop(takeover.drain.tickets()).to_message(pool)).await;
    takeover.release().await;
    broker.close().await;

    counts.print(target)?;
    ensure!(
        arrivals == 0,
        "{} came during the drain: stop the pool's clients, and run it again",
        counted(arrivals, "more message")
    );
    Ok(())
}

/// An exchange that leads to the target alone, through which a task keeps its routing key.
async fn declare_exchange_to(
    broker: &BrokerAccess,
    channel: &Channel,
    pool: &Name,
    target: &str,
) -> amqp::Result<String> {
    broker.declare_missing(&[Queue::durable(target, "quorum")]).await?;
    let exchange = topology::drain(pool);
    // One that an interrupted drain left may lead elsewhere.
    channel.delete_exchange(&exchange.name).await?;
    channel.declare_exchange(&exchange).await?;
    channel.bind(target, &exchange.name, "").await?;
    Ok(exchange.name)
}

/// Empties the worker queues, which hold only copies. Closing the channel sends these to the
/// outcomes queue, so that an owner forwards them again should the drain be interrupted.
async fn recall_forwards(broker: &BrokerAccess, takeover: &mut PoolTakeover) -> amqp::Result<()> {
    let channel = broker.consuming.channel().await?;
    for group in &takeover.groups {
        for queue in topology::worker_queues(&takeover.pool, group) {
            if broker.channels.probe(&queue.name).await?.is_some() {
                while let Some(delivery) = channel.get(&queue.name).await? {
                    takeover.drain.read_forward(&delivery.message);
                }
            }
        }
    }
    channel.close().await;
    Ok(())
}

async fn move_out(
    broker: &BrokerAccess,
    takeover: &mut PoolTakeover,
    tasks: DiskSorter<(u64, MessageIndex)>,
    unacked: &mut UnackedMessages,
    exchange: &str,
    target: &str,
) -> anyhow::Result<DrainCounts> {
    let (mut batch, mut counts) = (PublishBatch::new(&broker.publisher), DrainCounts::default());
    let (result_publisher, mut unsent_results) = (broker.result_publisher(), Vec::new());
    let mut tasks = tasks.into_sorted()?.peekable();
    while let Some(task) = tasks.next() {
        let ((_, origin), record) = task?;
        let record: Inbound = pack::unpack(&record)?.remove(0);
        let is_task = !matches!(record.kind, Some(InboundKind::ParkedResult(_)));
        match takeover.drain.settle(record) {
            Drained::Move { message, was_running } => {
                counts.moved += 1;
                counts.running += u64::from(was_running);
                batch.push(origin, vec![address(*message, exchange, target)]);
            }
            Drained::End { stored, results } => {
                counts.ended += u64::from(is_task);
                batch.push(origin, stored);
                batch.make_room_for(&results);
                unsent_results.extend(results);
            }
        }
        if batch.is_full() || tasks.peek().is_none() {
            // Results go first, so that a failure among them leaves no task moved and unacknowledged.
            let refused = offer(&result_publisher, std::mem::take(&mut unsent_results)).await?;
            let parked = takeover.drain.park(&refused);
            counts.parked += refused.iter().flat_map(TaskResult::read).flatten().count() as u64;
            counts.parked_messages += parked.len() as u64;
            amqp::in_time("keeping results", broker.publisher.store_all(parked)).await?;
            unacked.settled(batch.send().await?).await?;
        }
    }
    Ok(counts)
}

/// Returns the results that their queues refused. Those whose queue is gone are dropped.
async fn offer(
    result_publisher: &ResultPublisher,
    mut results: Vec<Message>,
) -> amqp::Result<Vec<Message>> {
    let confirms = result_publisher.confirm_each(results.clone());
    let mut confirms = amqp::in_time("confirming results", confirms).await?.into_iter();
    results.retain(|_| confirms.next() == Some(Confirm::Refused));
    Ok(results)
}

/// A framework sends a retry to the exchange and key that its task came by, and this exchange is
/// soon gone. So a task that names a queue of its framework's for the reply goes straight to the
/// target.
fn address(mut task: Message, exchange: &str, target: &str) -> Message {
    if topology::is_for_tds(&task) {
        return Message { exchange: exchange.into(), ..task };
    }
    if let Some(domain) = Route::domain_of(&task.routing_key) {
        task.properties.headers.set_text(header::DOMAIN, domain.as_str());
    }
    Message::to_queue(target, task.properties, task.body)
}

impl DrainCounts {
    fn print(&self, target: &str) -> anyhow::Result<()> {
        let Self { moved, running, ended, parked, .. } = *self;
        print_line(format!("moved {} to {}", counted(moved, "task"), printable(target)))?;
        if running > 0 {
            print_line(format!("{running} of them had started, and may also finish on a worker"))?;
        }
        if ended > 0 {
            let ended = counted(ended, "task");
            print_line(format!("ended {ended}: finished, cancelled, expired or rejected"))?;
        }
        if parked > 0 {
            print_line(format!(
                "kept {} in the pool, for queues that are full or stuck: a dispatcher or another \
                 drain offers them again",
                counted(parked, "result")
            ))?;
        }
        Ok(())
    }
}
