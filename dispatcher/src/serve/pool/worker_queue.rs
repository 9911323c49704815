//! Worker queues that a worker's library has declared, as some do with any queue that they read.
//!
//! Such a queue would drop a forward that expires, and hide a worker's death. AMQP lets nobody
//! change a queue's arguments or declare it with others, so tds cannot share it with that library.

use tds_amqp as amqp;
use tds_wire::topology::Queue;

use crate::serve::{Process, connections::BrokerConnections};

const REMEDY: &str = "In the worker that reads it, remove the call that declares the queue \
                      (queue_declare, assertQueue, QueueDeclare), or make it passive. A framework \
                      that has to declare its queue needs a pool with passthrough_queue";

/// Declares one of a pool's queues, and returns whether it was missing. An empty worker queue that
/// was declared in another way is replaced.
pub(super) async fn ensure(
    process: &Process,
    broker: &BrokerConnections,
    queue: &Queue,
) -> amqp::Result<bool> {
    let cause = match broker.ensure(queue).await {
        Err(amqp::Error::Precondition(cause)) if is_replaceable(broker, &queue.name).await? => {
            cause
        }
        ensured => return ensured,
    };
    let advice = format!(
        "Something other than tds had declared the worker queue {}, so tds has replaced it. {REMEDY}.",
        queue.name
    );
    tracing::warn!(cause, "{advice}");
    process.observer.advise_for_a_while(advice);
    broker.declarations.delete(&queue.name).await?;
    broker.declarations.declare(queue).await.map(|_| true)
}

pub(super) async fn is_replaceable(broker: &BrokerConnections, queue: &str) -> amqp::Result<bool> {
    Ok(queue.starts_with("tds.work.")
        && broker.declarations.probe(queue).await?.is_some_and(|state| state.ready == 0))
}

/// What to do about the broker's complaint that a queue has other arguments.
pub(super) fn remedy(complaint: &str) -> String {
    let deletion = "Move that queue's messages elsewhere, and delete it";
    match complaint.contains("'tds.work.") {
        true => format!("{deletion}. {REMEDY}"),
        false => deletion.into(),
    }
}
