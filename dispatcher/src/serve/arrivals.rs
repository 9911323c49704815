//! New tasks that have come from the broker, and that a pool's owner or the router has yet to take.
//!
//! They hold the gate of a connection that all pools share. A reader that is stuck must not keep
//! that shut: the connection would soon miss its heartbeats, and take every pool with it.

use std::{collections::VecDeque, time::Duration};

use tds_wire::amqp;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::subscription::Event;

/// What waits for a reader that has taken nothing for this long is set aside.
const STUCK_AFTER: Duration = Duration::from_secs(1);
const SET_ASIDE_EVERY: Duration = Duration::from_millis(50);
/// If there is no room for that, the reader has to give up.
const GIVES_UP_AFTER: Duration = Duration::from_secs(6);

pub(super) struct Arrivals {
    pub(super) sender: mpsc::UnboundedSender<Event>,
    events: mpsc::UnboundedReceiver<Event>,
    /// Older than all of `events`.
    aside: VecDeque<Event>,
    pause: Option<Pause>,
}

struct Pause {
    since: Instant,
    next_look: Instant,
}

impl Default for Arrivals {
    fn default() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self { sender, events, aside: VecDeque::new(), pause: None }
    }
}

impl Arrivals {
    /// While nothing is wanted, it returns only to fail. Safe to cancel.
    pub(super) async fn next(&mut self, is_wanted: bool) -> Event {
        if !is_wanted {
            return Event::Failed(self.keep_aside().await);
        }
        self.pause = None;
        match self.aside.pop_front() {
            Some(event) => event,
            None => self.events.recv().await.expect("it has a sender of its own"),
        }
    }

    /// The next one, if it is there already.
    pub(super) fn at_hand(&mut self) -> Option<Event> {
        self.aside.pop_front().or_else(|| self.events.try_recv().ok())
    }

    /// Awaits `work`, during which none is taken.
    pub(super) async fn meanwhile<T>(
        &mut self,
        work: impl Future<Output = amqp::Result<T>>,
    ) -> amqp::Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            error = self.keep_aside() => Err(error),
        }
    }

    async fn keep_aside(&mut self) -> amqp::Error {
        let now = Instant::now();
        let pause = self.pause.get_or_insert(Pause { since: now, next_look: now + STUCK_AFTER });
        loop {
            sleep_until(pause.next_look).await;
            pause.next_look = Instant::now() + SET_ASIDE_EVERY;
            self.aside.extend(std::iter::from_fn(|| self.events.try_recv().ok()));
            let mut is_in_the_way = false;
            for event in &mut self.aside {
                if let Event::Delivered(.., Some(pass)) = event {
                    pass.set_aside();
                    is_in_the_way |= pass.is_in_the_way();
                }
            }
            if is_in_the_way && pause.since.elapsed() > GIVES_UP_AFTER {
                return amqp::Error::Timeout("putting new tasks away");
            }
        }
    }
}
