//! Answering operators' requests.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tds_wire::{
    Message, Properties,
    control::{Command, Reply, Request, to_json},
    topology,
};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::Supervisor;
use crate::serve::{lost_pools, pool::Mail};

/// One pool that is stuck must not keep the others out of the reply.
const POOL_DEADLINE: Duration = Duration::from_secs(3);
const LONGEST_ABSENCE_SECS: u64 = 600;

pub(super) fn answer(supervisor: &Supervisor, message: &Message) {
    let Ok(Request { command, pool: only, domain }) = serde_json::from_slice(&message.body) else {
        return;
    };
    let asked = supervisor.pools.iter().filter(|(name, _)| match &only {
        Some(only) => only == *name,
        None => command == Command::Status,
    });
    let answers = FuturesUnordered::new();
    for (name, pool) in asked {
        if let Command::Vacate(seconds) = command {
            pool.send(Mail::Vacate(Duration::from_secs(seconds.min(LONGEST_ABSENCE_SECS))));
        } else if pool.is_owned() {
            let (sender, answer) = oneshot::channel();
            pool.send(Mail::Command(command.clone(), domain.clone(), sender));
            let name = name.clone();
            answers.push(answer.map(|answer| Some((name, answer.ok()?))));
        }
    }
    // An operator must not be able to make the dispatcher write to just any queue.
    let Some(queue) =
        message.properties.reply_to.clone().filter(|queue| topology::is_server_named(queue))
    else {
        return;
    };
    let process = &supervisor.process;
    let mut reply = Reply {
        dispatcher: process.id.to_string(),
        dispatchers: supervisor.peers.count(),
        pools: supervisor.pools.keys().cloned().collect(),
        ..Reply::default()
    };
    if command == Command::Status {
        reply.process = Some(process.observer.answer());
    }
    let properties = Properties {
        correlation_id: message.properties.correlation_id.clone(),
        ..Properties::default()
    };
    let (publisher, broker) = (supervisor.publisher.clone(), supervisor.broker.clone());
    let unknown = only.filter(|pool| !supervisor.pools.contains_key(pool));
    tokio::spawn(async move {
        // The asker then waits for the pool's owner.
        if let Some(pool) = unknown
            && let Ok(Ok(true)) = timeout(POOL_DEADLINE, lost_pools::register(&broker, &pool)).await
        {
            reply.pools.insert(pool);
        }
        reply.answers =
            answers.take_until(sleep(POOL_DEADLINE)).filter_map(std::future::ready).collect().await;
        publisher.publish(Message::to_queue(queue, properties, to_json(&reply))).await
    });
}
