//! The background task that brings results to their handles.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use tds_amqp as amqp;
use tds_amqp::{Backoff, Connection};
use tds_wire::{Message, record::TaskResult};

use crate::{Error, result_queues, shared::Shared};

const PREFETCH: u16 = 512;
/// The queue expires by itself, so its deletion is not worth a long wait.
const DELETE_DEADLINE: Duration = Duration::from_secs(3);

pub(crate) async fn run(shared: Arc<Shared>) {
    let mut connection = None;
    shared.closing.run_until_cancelled(keep_listening(&shared, &mut connection)).await;
    shared.waiters.fail_all(&Error::Closed);
    if shared.waiters.has_queue() {
        let _ = tokio::time::timeout(DELETE_DEADLINE, delete_queue(&shared, connection)).await;
    }
}

async fn keep_listening(shared: &Shared, connection: &mut Option<Connection>) {
    shared.waiters.wait_for_queue().await;
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = listen(shared, connection, &mut backoff).await;
        if let amqp::Error::AccessRefused(_) = error {
            shared.waiters.fail_all(&error.clone().into());
        }
        if let Some(lost) = connection.take() {
            tracing::warn!(%error, "cannot read results; reconnecting");
            lost.prefer_next_node();
            lost.close().await;
        }
        backoff.pause().await;
    }
}

async fn listen(
    shared: &Shared,
    connection: &mut Option<Connection>,
    backoff: &mut Backoff,
) -> amqp::Result<Infallible> {
    let queue = &shared.queues.handles;
    let connection = connection.insert(shared.connect("handles").await?);
    if result_queues::ensure(connection, queue).await? {
        shared.waiters.fail_all(&Error::ResultLost(queue.name.clone()));
    }
    let channel = connection.channel().await?;
    let consumer = channel.consume(&queue.name, PREFETCH).await?.watched();
    let mut arrivals =
        consumer.ready_chunks(PREFETCH.into()).take_until(shared.given_up(connection));
    backoff.reset();
    while let Some(deliveries) = arrivals.next().await {
        let mut last_tag = 0;
        for delivery in deliveries {
            let delivery = delivery?;
            shared.waiters.resolve(read(&delivery.message));
            last_tag = delivery.tag;
        }
        channel.ack_through(last_tag);
    }
    Err(arrivals.take_result().unwrap_or(amqp::Error::Cancelled))
}

fn read(message: &Message) -> Vec<TaskResult> {
    TaskResult::read(message).unwrap_or_else(|error| {
        tracing::error!(%error, "dropped a message in the result queue");
        Vec::new()
    })
}

async fn delete_queue(shared: &Shared, connection: Option<Connection>) -> amqp::Result<()> {
    let connection = match connection {
        Some(connection) => connection,
        None => shared.connect("handles").await?,
    };
    connection.channel().await?.delete(&shared.queues.handles.name).await?;
    connection.close().await;
    Ok(())
}
