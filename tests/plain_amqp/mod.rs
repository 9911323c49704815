//! What a client or worker that has only an AMQP library can rely on.

mod pools;
mod rejections;
mod results;
mod submitting;
mod working;

use crate::support::{Amqp, eventually};

async fn await_dead_letters(amqp: &Amqp, pool: &str, count: usize) {
    let (queue, count) = (format!("tds.dead.{pool}"), u32::try_from(count).ok());
    eventually(&format!("{count:?} messages in {queue}"), async || {
        amqp.depth(&queue).await == count
    })
    .await;
}
