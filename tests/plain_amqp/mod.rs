//! What a client or worker that has only an AMQP library can rely on.

mod clients;
mod domains;
mod floods;
mod numbers;
mod pools;
mod rejections;
mod replies;
mod results;
mod submitting;
mod working;

use crate::support::Amqp;

async fn await_dead_letters(amqp: &Amqp, pool: &str, count: usize) {
    amqp.await_depth(&format!("tds.dead.{pool}"), count.try_into().unwrap()).await;
}
