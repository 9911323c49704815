//! The results for one queue.
//!
//! A result that is overdue is answered as refused, so that its pool can park it and go on. The queue
//! may still take it, so it is recognised when the parked copy is offered.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use tds_amqp::{self as amqp, LentChannel};
use tds_wire::{Confirm, Message, header, pack::compressed, topology};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::{Instant, sleep_until},
};

use super::Shared;
use crate::serve::publishing::ConfirmSender;

/// A result is overdue once a message that was sent this much later has been confirmed.
const LAG: Duration = Duration::from_millis(500);
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// When channels are short, a queue that has confirmed nothing for this long gives up its own.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// Longer than the longest delay tier, in which a parked copy may be.
const REMEMBERED: Duration = Duration::from_hours(2);
const MOST_REMEMBERED_QUEUES: usize = 1024;
const MOST_REMEMBERED_RESULTS: usize = 16_384;

pub(super) struct Unsent {
    pub(super) message: Message,
    pub(super) answer: ConfirmSender,
    pub(super) since: Instant,
}

struct Sent {
    at: Instant,
    state: State,
}

enum State {
    Awaited(Box<Message>, ConfirmSender),
    /// It was answered as refused. This is its fingerprint.
    Overdue(u64),
}

struct BorrowedChannel {
    lent: LentChannel<Sent>,
    /// A slow queue has none, so that it keeps no other waiting.
    turn: Option<OwnedSemaphorePermit>,
    is_used: bool,
}

pub(super) struct ResultQueue {
    queue: String,
    shared: Arc<Shared>,
    waiting: VecDeque<Unsent>,
    channel: Option<BorrowedChannel>,
    borrowing: Option<BoxFuture<'static, amqp::Result<BorrowedChannel>>>,
    /// While it is set, every result is overdue from the start.
    is_slow: bool,
    /// By fingerprint: whether the queue has stored that overdue result by now.
    overdue: HashMap<u64, bool>,
    hasher: RandomState,
    /// Since when there has been no alarm, and this process has not been stopped.
    watching_since: Instant,
}

impl ResultQueue {
    pub(super) fn new(queue: String, shared: Arc<Shared>) -> Self {
        Self {
            queue,
            shared,
            waiting: VecDeque::new(),
            channel: None,
            borrowing: None,
            is_slow: false,
            overdue: HashMap::new(),
            hasher: RandomState::new(),
            watching_since: Instant::now(),
        }
    }

    pub(super) async fn run(mut self, mut unsent: mpsc::UnboundedReceiver<Unsent>) {
        let mut check = std::pin::pin!(sleep_until(Instant::now() + CHECK_EVERY));
        let mut was_idle = false;
        loop {
            let mut was_long_idle = false;
            let confirmed = self.channel.as_mut().map(|it| it.lent.window.confirmed());
            tokio::select! {
                biased;
                Some((sent, confirm)) = OptionFuture::from(confirmed) => self.confirmed(sent, confirm),
                Some(channel) = OptionFuture::from(self.borrowing.as_mut()) => {
                    (self.borrowing, self.channel) = (None, channel.ok());
                    if self.channel.is_none() {
                        self.refuse(self.waiting.len());
                    }
                }
                () = &mut check => {
                    was_long_idle = was_idle;
                    self.check(check.deadline());
                    check.as_mut().reset(Instant::now() + CHECK_EVERY);
                }
                Some(next) = unsent.recv() => self.accept(next),
            }
            std::iter::from_fn(|| unsent.try_recv().ok()).for_each(|next| self.accept(next));
            self.send();
            let is_idle = self.channel.is_none() && self.waiting.is_empty();
            if is_idle && self.leave(&unsent, was_long_idle) {
                return;
            }
            if is_idle || was_idle {
                check
                    .as_mut()
                    .reset(Instant::now() + if is_idle { REMEMBERED } else { CHECK_EVERY });
            }
            was_idle = is_idle;
        }
    }

    /// Takes the queue off the publisher's list, unless it has something to send or to remember.
    fn leave(&self, unsent: &mpsc::UnboundedReceiver<Unsent>, was_long_idle: bool) -> bool {
        let mut queues = self.shared.queues.lock();
        let remembers = (self.is_slow || !self.overdue.is_empty())
            && !was_long_idle
            && queues.len() <= MOST_REMEMBERED_QUEUES;
        !remembers && unsent.is_empty() && queues.remove(&self.queue).is_some()
    }

    fn accept(&mut self, next: Unsent) {
        if !self.overdue.is_empty() {
            let fingerprint = fingerprint(&self.hasher, &next.message);
            match self.overdue.get(&fingerprint) {
                Some(true) => {
                    self.overdue.remove(&fingerprint);
                    return answer(next.answer, Confirm::Stored);
                }
                Some(false) => return answer(next.answer, Confirm::Refused),
                None => {}
            }
        }
        self.waiting.push_back(next);
    }

    fn send(&mut self) {
        if let Some(BorrowedChannel { lent: LentChannel { window, .. }, is_used, .. }) =
            &mut self.channel
        {
            // A busy queue has to run dry now and then, so that the others get its channel.
            let must_yield = !self.is_slow
                && *is_used
                && (self.shared.turns.available_permits() == 0 || self.shared.channels.is_short());
            let has_sent = !must_yield && !self.waiting.is_empty() && window.has_room();
            *is_used = true;
            while !must_yield
                && window.has_room()
                && let Some(Unsent { mut message, answer, .. }) = self.waiting.pop_front()
            {
                let state = State::Awaited(message.clone().into(), answer);
                if topology::takes_compressed_results(&self.queue) {
                    compressed::compress(&mut message);
                }
                window.send(message, Sent { at: Instant::now(), state });
            }
            if self.is_slow {
                self.refuse(self.waiting.len());
                if has_sent {
                    self.give_up_on_sent();
                }
            }
            self.channel.take_if(|channel| channel.lent.window.is_empty());
        } else if self.is_slow && self.shared.channels.is_short() {
            self.refuse(self.waiting.len());
        }
        if self.waiting.is_empty() {
            self.borrowing = None;
        } else if self.channel.is_none() && self.borrowing.is_none() {
            self.borrowing = Some(borrow(self.shared.clone(), self.is_slow).boxed());
        }
    }

    fn confirmed(&mut self, Sent { at, state }: Sent, confirm: amqp::Result<Confirm>) {
        if self.is_slow {
            self.is_slow = self.is_overdue(self.oldest_sent().map_or(at, |oldest| oldest.min(at)));
        }
        match state {
            State::Awaited(_, answer) => drop(answer.send(confirm)),
            State::Overdue(fingerprint) if matches!(confirm, Ok(Confirm::Stored)) => {
                if self.overdue.len() > MOST_REMEMBERED_RESULTS {
                    self.overdue.retain(|_, is_stored| !*is_stored);
                }
                self.overdue.insert(fingerprint, true);
            }
            State::Overdue(fingerprint) => drop(self.overdue.remove(&fingerprint)),
        }
    }

    /// Refuses what is overdue. This was meant to happen at `due`.
    fn check(&mut self, due: Instant) {
        let now = Instant::now();
        if now > due + 2 * LAG || self.shared.channels.connection().is_blocked() {
            self.watching_since = now;
        }
        self.refuse(self.waiting.partition_point(|next| self.is_overdue(next.since)));
        let Some(oldest) = self.oldest_sent() else { return };
        if !self.is_slow && self.is_overdue(oldest) {
            tracing::warn!(queue = self.queue, "a result queue is slow or stuck");
            self.is_slow = true;
            self.give_up_on_sent();
        } else if self.is_slow && now > oldest + STUCK_AFTER && self.shared.channels.is_short() {
            self.channel = None;
            self.overdue.retain(|_, is_stored| *is_stored);
        }
    }

    fn is_overdue(&self, since: Instant) -> bool {
        self.shared.progress.latest() > since + LAG
            || since.max(self.watching_since).elapsed() > self.shared.patience
    }

    fn oldest_sent(&self) -> Option<Instant> {
        Some(self.channel.as_ref()?.lent.window.oldest()?.at)
    }

    /// Refuses this many of those that wait.
    fn refuse(&mut self, count: usize) {
        self.waiting.drain(..count).for_each(|next| answer(next.answer, Confirm::Refused));
    }

    fn give_up_on_sent(&mut self) {
        let Some(channel) = &mut self.channel else { return };
        channel.turn = None;
        for Sent { state, .. } in channel.lent.window.notes_mut() {
            let State::Awaited(message, _) = state else { continue };
            let fingerprint = fingerprint(&self.hasher, message);
            self.overdue.insert(fingerprint, false);
            if let State::Awaited(_, asker) = std::mem::replace(state, State::Overdue(fingerprint))
            {
                answer(asker, Confirm::Refused);
            }
        }
    }
}

async fn borrow(shared: Arc<Shared>, is_slow: bool) -> amqp::Result<BorrowedChannel> {
    let turn = if is_slow { None } else { shared.turns.clone().acquire_owned().await.ok() };
    Ok(BorrowedChannel { lent: shared.channels.lend().await?, turn, is_used: false })
}

/// A pack names its tasks in its body, and a plain result in its properties.
fn fingerprint(hasher: &RandomState, Message { properties, body, .. }: &Message) -> u64 {
    let task = [header::UID, header::DOMAIN, header::STATUS].map(|it| properties.headers.bytes(it));
    hasher.hash_one((task, &properties.correlation_id, body))
}

/// The asker may be gone.
fn answer(asker: ConfirmSender, confirm: Confirm) {
    let _ = asker.send(Ok(confirm));
}
