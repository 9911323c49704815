//! A slot: one long-lived task that runs one attempt after another.

use std::sync::Arc;

use tokio::{task::coop::consume_budget, time::Instant};

use super::Session;
use crate::{submitted::LastSubmitted, task_table::Start};

pub(crate) async fn run(session: Arc<Session>) {
    let setup = &session.setup;
    let mut last_submitted = LastSubmitted::default();
    loop {
        // Handlers that never wait would otherwise keep the thread to themselves.
        consume_budget().await;
        let start = next(&session).await;
        let handlers = &setup.pools[start.pool];
        let (input, cx, seat) = session.open_attempt(start, &mut last_submitted);
        let answer = handlers.call(input, cx, &seat.attempt, setup.grace).await;
        let ended = Instant::now();
        if session.table().finish(&seat, answer, ended) {
            session.reports_due.notify_one();
        }
    }
}

/// A pack wakes one slot, and each slot that wakes to find more than its own task wakes another.
/// So tiny tasks are run by a few slots, and do not wake one each.
async fn next(session: &Session) -> Start {
    let mut has_slept = false;
    loop {
        let mut arrival = std::pin::pin!(session.tasks_arrived.notified());
        {
            let now = Instant::now();
            let mut table = session.table();
            if let Some(start) = table.start(now) {
                if has_slept && table.has_waiting() {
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
