//! Keeping the names of the result queues in the broker, because AMQP cannot list queues and the
//! metrics have to know them after a restart.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tds_amqp::{self as amqp, Backoff, Channel};
use tds_observe::Observer;
use tds_wire::{Message, Properties, control::to_json, topology};

use super::connections::BrokerConnections;

const VERSION: u32 = 1;
/// A dispatcher keeps figures for no more.
const MOST_QUEUES: usize = 500;

#[derive(Serialize, Deserialize)]
struct List {
    version: u32,
    queues: BTreeSet<String>,
}

/// Never returns. A lost connection is for others to notice.
pub(super) async fn keep_listed(broker: BrokerConnections, observer: Observer) {
    let mut backoff = Backoff::default();
    loop {
        match merge(&broker, &observer).await {
            Ok(()) => {
                backoff.reset();
                observer.new_result_queue().await;
            }
            Err(error) => {
                tracing::debug!(%error, "cannot list the result queues");
                backoff.pause().await;
            }
        }
    }
}

/// Tells the observer of the listed queues, and the list of the observer's.
async fn merge(broker: &BrokerConnections, observer: &Observer) -> amqp::Result<()> {
    let queue = topology::clients();
    if broker.declarations.probe(&queue.name).await?.is_none() {
        if observer.result_queues().is_empty() {
            return Ok(());
        }
        broker.declarations.declare(&queue).await?;
    }
    let channel = broker.consuming.channel().await?;
    let merged = replace_lists(broker, observer, &channel, queue.name).await;
    channel.close_after_acks().await;
    merged
}

/// Dispatchers that do this at the same moment each leave a list, and the next one joins those.
async fn replace_lists(
    broker: &BrokerConnections,
    observer: &Observer,
    channel: &Channel,
    queue: String,
) -> amqp::Result<()> {
    let (mut listed, mut tags) = (BTreeSet::new(), Vec::new());
    while let Some(delivery) = channel.get(&queue).await? {
        match serde_json::from_slice::<List>(&delivery.message.body) {
            Ok(list) if list.version > VERSION => continue,
            Ok(list) => listed.extend(list.queues),
            Err(_) => {}
        }
        tags.push(delivery.tag);
    }
    let known = observer.result_queues();
    for name in listed.difference(&known).take(MOST_QUEUES) {
        // One that is gone, exclusive or forbidden has no figures, and leaves the list.
        match broker.declarations.probe(name).await {
            Ok(Some(_)) => observer.know_result_queue(name),
            Ok(None) | Err(amqp::Error::Locked(_) | amqp::Error::AccessRefused(_)) => {}
            Err(amqp::Error::Invalid(_)) => {}
            Err(error) => return Err(error),
        }
    }
    let queues = observer.result_queues();
    if queues != listed || tags.len() > 1 {
        let list = to_json(&List { version: VERSION, queues });
        let publisher = broker.publisher().await?;
        let message = Message::to_queue(queue, Properties::persistent(), list);
        broker.with_deadline(publisher.store_all(vec![message])).await?;
        tags.into_iter().for_each(|tag| channel.ack(tag));
    }
    Ok(())
}
