//! New tasks that have come from the broker, and that a pool's owner or the router has yet to take.
//!
//! They count against their connection's read limit. A reader that is stuck must not keep that limit
//! reached: the connection would soon miss its heartbeats, and take every pool with it. So what waits
//! for such a reader is set aside. If there is no room for that, it is dropped, and the broker delivers
//! it again once the reader has acknowledged all that came before.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tds_pool::Source;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::subscription::{Event, TAG_BITS};

/// What waits for a reader that has taken nothing for this long is set aside.
const STUCK_AFTER: Duration = Duration::from_secs(1);
const SET_ASIDE_EVERY: Duration = Duration::from_millis(50);
/// If there is no room for that, it is dropped after this long.
const DROPPED_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Arrivals {
    pub(super) sender: mpsc::UnboundedSender<Event>,
    events: mpsc::UnboundedReceiver<Event>,
    /// Older than all of `events`.
    waiting: Waiting,
    pause: Option<Pause>,
    gaps: BTreeMap<Source, Gap>,
}

/// The second intake takes turns with the other sources, so that its flood is not ahead of them.
#[derive(Default)]
struct Waiting {
    /// The others, and the second intake.
    lists: [VecDeque<Event>; 2],
    turn: usize,
}

struct Pause {
    since: Instant,
    next_check: Instant,
}

/// A channel whose deliveries are dropped from some tag on.
struct Gap {
    first_tag: u64,
    is_returned: bool,
}

impl Default for Arrivals {
    fn default() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self { sender, events, waiting: Waiting::default(), pause: None, gaps: BTreeMap::new() }
    }
}

impl Arrivals {
    /// It never returns while nothing is wanted. Safe to cancel.
    pub(super) async fn next(&mut self, is_wanted: bool) -> Event {
        if !is_wanted {
            return self.keep_aside().await;
        }
        self.pause = None;
        loop {
            if let Some(event) = self.at_hand() {
                return event;
            }
            let event = self.events.recv().await.expect("it has a sender of its own");
            self.receive(event);
        }
    }

    /// The next one, if it is there already.
    pub(super) fn at_hand(&mut self) -> Option<Event> {
        self.receive_all();
        self.waiting.pop()
    }

    /// Awaits `work`, during which none is taken.
    pub(super) async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = self.keep_aside() => never,
        }
    }

    /// The sources whose subscriptions must start over now, to get their dropped deliveries again.
    /// Ask only while tasks are wanted. `is_settled` tells whether all of a source's deliveries
    /// before a tag are acknowledged.
    pub(super) fn take_due_returns(
        &mut self,
        is_settled: impl Fn(&Source, u64) -> bool,
    ) -> Vec<Source> {
        let mut due = Vec::new();
        for (source, gap) in &mut self.gaps {
            if !gap.is_returned && is_settled(source, gap.first_tag) {
                gap.is_returned = true;
                due.push(source.clone());
            }
        }
        due
    }

    fn receive_all(&mut self) {
        while let Ok(event) = self.events.try_recv() {
            self.receive(event);
        }
    }

    fn receive(&mut self, event: Event) {
        if let Event::Delivered(source, delivery, _) = &event {
            if self.gaps.get(source).is_some_and(|gap| gap.covers(delivery.tag)) {
                return;
            }
            // A gap lasts until its channel is replaced.
            self.gaps.remove(source);
        }
        self.waiting.push(event);
    }

    async fn keep_aside<T>(&mut self) -> T {
        let now = Instant::now();
        loop {
            let pause =
                self.pause.get_or_insert(Pause { since: now, next_check: now + STUCK_AFTER });
            sleep_until(pause.next_check).await;
            pause.next_check = Instant::now() + SET_ASIDE_EVERY;
            let may_drop = pause.since.elapsed() > DROPPED_AFTER;
            self.receive_all();
            let mut is_in_the_way = false;
            for event in self.waiting.lists.iter_mut().flatten() {
                if let Event::Delivered(.., Some(held)) = event {
                    held.set_aside();
                    is_in_the_way |= held.is_in_the_way();
                }
            }
            if is_in_the_way && may_drop {
                self.drop_deliveries();
            }
        }
    }

    fn drop_deliveries(&mut self) {
        tracing::warn!(
            "no room for new tasks that cannot be put away yet: they stay in their queue"
        );
        let mut keep = |event: &Event| {
            let Event::Delivered(source, delivery, _) = event else { return true };
            if !self.gaps.get(source).is_some_and(|gap| gap.covers(delivery.tag)) {
                self.gaps
                    .insert(source.clone(), Gap { first_tag: delivery.tag, is_returned: false });
            }
            false
        };
        self.waiting.lists.iter_mut().for_each(|list| list.retain(&mut keep));
    }
}

impl Waiting {
    fn push(&mut self, event: Event) {
        let is_flood = matches!(
            event,
            Event::Opened(Source::Flood, ..)
                | Event::Delivered(Source::Flood, ..)
                | Event::Unsubscribed(Source::Flood)
        );
        self.lists[usize::from(is_flood)].push_back(event);
    }

    fn pop(&mut self) -> Option<Event> {
        self.turn ^= 1;
        self.lists[self.turn].pop_front().or_else(|| self.lists[self.turn ^ 1].pop_front())
    }
}

impl Gap {
    fn covers(&self, tag: u64) -> bool {
        tag >> TAG_BITS == self.first_tag >> TAG_BITS
    }
}
