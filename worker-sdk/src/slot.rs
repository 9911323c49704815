//! A slot: one long-lived task that runs one attempt after another.

use std::{mem, sync::Arc};

use bytes::Bytes;
use tds_wire::Properties;
use tokio::{task::coop::consume_budget, time::Instant};

use crate::{Context, board::Start, session::Session};

pub(crate) async fn run(session: Arc<Session>, slot: usize) {
    let setup = &session.setup;
    let mut properties = PropertiesCache::default();
    loop {
        // Handlers that never wait would otherwise keep the thread to themselves.
        consume_budget().await;
        let Start { pool, mut assignment, stop } = next(&session, slot).await;
        let handlers = &setup.pools[pool];
        let body = mem::take(&mut assignment.body);
        let properties = properties.decode(mem::take(&mut assignment.properties));
        let cx = Context::new(handlers.pool.clone(), assignment, properties, stop);
        let answer = handlers.call(body, cx, setup.grace).await;
        let ended = Instant::now();
        session.board().finish(slot, answer, ended);
        session.reports_due.notify_one();
    }
}

/// A pack wakes one slot, and each slot that wakes to find more than its own task wakes another.
/// So tiny tasks are run by a few slots, and do not wake one each.
async fn next(session: &Session, slot: usize) -> Start {
    let mut has_slept = false;
    loop {
        let mut arrival = std::pin::pin!(session.tasks_arrived.notified());
        {
            let mut board = session.board();
            if let Some(start) = board.start(slot, Instant::now()) {
                if has_slept && board.has_waiting() {
                    session.tasks_arrived.notify_one();
                }
                return start;
            }
            // Under the lock, so that a pack that arrives next counts this slot among the sleepers.
            arrival.as_mut().enable();
        }
        session.held_acks.release();
        arrival.await;
        has_slept = true;
    }
}

/// Tasks that follow each other mostly have the same properties.
#[derive(Default)]
struct PropertiesCache {
    encoded: Bytes,
    decoded: Arc<Properties>,
}

impl PropertiesCache {
    fn decode(&mut self, encoded: Bytes) -> Arc<Properties> {
        // Most have none, and `memcmp` is very slow on an empty slice that points nowhere.
        if !encoded.iter().eq(&self.encoded) {
            // The dispatcher checked them on arrival.
            let mut decoded = Properties::decode(&encoded).unwrap_or_default();
            decoded.disarm();
            *self = Self { encoded, decoded: Arc::new(decoded) };
        }
        self.decoded.clone()
    }
}
