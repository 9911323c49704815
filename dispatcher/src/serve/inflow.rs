//! What a pool's subscriptions have received, and its owner has not yet taken.

use std::{collections::VecDeque, time::Duration};

use tds_pool::Source;
use tds_wire::amqp;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::subscription::{self, Event};

/// An owner that has taken no task for this long must not keep other pools from getting theirs.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// If it still does, it gives up. A connection that is not read would soon miss its heartbeats, and
/// take every pool with it.
const GIVES_UP_AFTER: Duration = Duration::from_secs(6);

struct Mailbag {
    sender: mpsc::UnboundedSender<Event>,
    events: mpsc::UnboundedReceiver<Event>,
}

impl Default for Mailbag {
    fn default() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self { sender, events }
    }
}

#[derive(Default)]
pub(super) struct Inflow {
    outcomes: Mailbag,
    arrivals: Arrivals,
}

impl Inflow {
    pub(super) fn sender_for(&self, source: &Source) -> mpsc::UnboundedSender<Event> {
        match subscription::is_gated(source) {
            true => self.arrivals.mailbag.sender.clone(),
            false => self.outcomes.sender.clone(),
        }
    }

    /// Picks at random when there are both outcomes and tasks, so that neither can starve the
    /// other. Safe to cancel.
    pub(super) async fn next(&mut self, takes_tasks: bool) -> Event {
        self.arrivals.refused_since = match takes_tasks {
            true => None,
            false => self.arrivals.refused_since.or_else(|| Some(Instant::now())),
        };
        tokio::select! {
            Some(event) = self.outcomes.events.recv() => event,
            Some(event) = self.arrivals.next() => event,
        }
    }
}

#[derive(Default)]
struct Arrivals {
    mailbag: Mailbag,
    /// Older than all that is in the mailbag.
    aside: VecDeque<Event>,
    refused_since: Option<Instant>,
}

impl Arrivals {
    async fn next(&mut self) -> Option<Event> {
        let Some(refused_since) = self.refused_since else {
            return match self.aside.pop_front() {
                None => self.mailbag.events.recv().await,
                event => event,
            };
        };
        sleep_until(refused_since + STUCK_AFTER).await;
        // An owner asks at least twice a second, so this needs no timer.
        let is_in_the_way =
            |it: &Event| matches!(it, Event::Delivered(.., Some(pass)) if pass.is_in_the_way());
        if refused_since.elapsed() > GIVES_UP_AFTER && self.aside.iter().any(is_in_the_way) {
            return Some(Event::Failed(amqp::Error::Timeout("putting new tasks away")));
        }
        loop {
            let mut event = self.mailbag.events.recv().await?;
            if let Event::Delivered(.., Some(pass)) = &mut event {
                pass.set_aside();
            }
            self.aside.push_back(event);
        }
    }
}
