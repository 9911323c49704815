//! What has been submitted and not yet confirmed. No I/O.
//!
//! Each domain and pool has a line of batches, and a batch is one message. Nothing waits to be
//! filled: a line with nothing unconfirmed sends at once, and what arrives until the confirm is
//! packed. Lines take turns, so one domain's flood does not hold up another's task.
//!
//! Every caller waits for its confirm, and a batch that nobody waits for is dropped. So the outbox
//! holds only what its callers would otherwise hold, and that wait is the back-pressure.

mod batch;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    sync::Mutex,
    time::Duration,
};

use bytes::Bytes;
use tds_wire::{Action, Name, Priority, Route, record::Submission};
use tokio::{sync::Notify, time::Instant};

use self::batch::Batch;
pub(crate) use self::batch::{Confirmation, Content};
use crate::{Error, Result, lock, result_queues::ReplyTo};

/// The most unconfirmed batches of one line, and so the most that another line waits behind.
const LINE_WINDOW: usize = 4;
/// How far back a task looks for a batch to join.
const LOOK_BACK: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LineKey {
    pub(crate) domain: Name,
    pub(crate) pool: Name,
}

impl LineKey {
    pub(crate) fn route(&self, action: Action) -> Route {
        Route { domain: self.domain.clone(), pool: self.pool.clone(), action }
    }
}

/// Names a batch that is on its way.
#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub(crate) line: LineKey,
    number: u64,
}

pub(crate) struct Outbox {
    pub(crate) timeout: Duration,
    state: Mutex<State>,
    flushed: Notify,
}

#[derive(Default)]
struct State {
    lines: HashMap<LineKey, Line>,
    /// The lines whose `has_turn` is set.
    turns: VecDeque<LineKey>,
    batches_sent: u64,
    closed: bool,
}

#[derive(Default)]
struct Line {
    sent: VecDeque<(u64, Batch)>,
    waiting: VecDeque<Batch>,
    has_turn: bool,
    last_confirm: Option<Instant>,
}

impl Line {
    /// The last batch may still grow, so it waits for the confirms of the others.
    fn may_send(&self) -> bool {
        match self.waiting.len() {
            0 => false,
            1 => self.sent.is_empty(),
            _ => self.sent.len() < LINE_WINDOW,
        }
    }

    fn ask_for_turn(&mut self, key: &LineKey, turns: &mut VecDeque<LineKey>) {
        if !self.has_turn && self.may_send() {
            self.has_turn = true;
            turns.push_back(key.clone());
        }
    }

    fn is_idle(&self) -> bool {
        self.sent.is_empty() && self.waiting.is_empty() && !self.has_turn
    }
}

impl Outbox {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, state: Mutex::default(), flushed: Notify::new() }
    }

    pub(crate) fn push_task(
        &self,
        key: LineKey,
        priority: Priority,
        reply_to: ReplyTo,
        task: &Submission,
    ) -> Confirmation {
        // A batch times out as a whole, so one that has long been waiting takes no newcomer.
        let young = self.timeout / 10;
        self.push(key, |waiting| {
            let mut recent = waiting.iter_mut().rev().take(LOOK_BACK);
            match recent.find(|batch| batch.must_precede(priority)) {
                Some(batch)
                    if batch.has_room_for(priority, reply_to, task)
                        && batch.created.elapsed() < young =>
                {
                    batch.add(task)
                }
                _ => waiting.push_back_mut(Batch::tasks(priority, reply_to)).add(task),
            }
        })
    }

    pub(crate) fn push_cancel(&self, key: LineKey, id: &str) -> Confirmation {
        self.push(key, |waiting| waiting.push_back_mut(Batch::cancel(id)).confirmation.clone())
    }

    fn push(
        &self,
        key: LineKey,
        add: impl FnOnce(&mut VecDeque<Batch>) -> Confirmation,
    ) -> Confirmation {
        let State { lines, turns, closed, .. } = &mut *lock(&self.state);
        if *closed {
            return Confirmation::new(Err(Error::Closed).into());
        }
        let line = lines.entry(key.clone()).or_default();
        let confirmation = add(&mut line.waiting);
        line.ask_for_turn(&key, turns);
        confirmation
    }

    /// Tells the sender that there may be something to send.
    pub(crate) fn flush(&self) {
        self.flushed.notify_one();
    }

    pub(crate) async fn flushed(&self) {
        self.flushed.notified().await;
    }

    /// The next batch to publish. It stays here until it is settled.
    pub(crate) fn take(&self) -> Option<(Sent, Content, Bytes)> {
        let State { lines, turns, batches_sent, .. } = &mut *lock(&self.state);
        while let Some(key) = turns.pop_front() {
            let Some(line) = lines.get_mut(&key) else { continue };
            line.has_turn = false;
            while line.waiting.pop_front_if(|batch| batch.is_abandoned()).is_some() {}
            let Some(mut batch) = line.waiting.pop_front() else { continue };
            let (content, body) = (batch.content.clone(), batch.seal());
            *batches_sent += 1;
            line.sent.push_back((*batches_sent, batch));
            line.ask_for_turn(&key, turns);
            return Some((Sent { line: key, number: *batches_sent }, content, body));
        }
        None
    }

    /// Gives the batch's callers their answer, unless they have timed out.
    pub(crate) fn settle(&self, sent: &Sent, answer: Result<()>) {
        let State { lines, turns, .. } = &mut *lock(&self.state);
        let Some(line) = lines.get_mut(&sent.line) else { return };
        if answer.is_ok() {
            line.last_confirm = Some(Instant::now());
        }
        let place = line.sent.iter().position(|(number, _)| *number == sent.number);
        if let Some((_, batch)) = place.and_then(|place| line.sent.remove(place)) {
            batch.answer(answer);
        }
        line.ask_for_turn(&sent.line, turns);
        if line.is_idle() {
            lines.remove(&sent.line);
        }
    }

    /// Puts every unconfirmed batch back at the head of its line, after the loss of the channel.
    /// `maybe_stored` is false if the broker is known to have taken none of them.
    pub(crate) fn rewind(&self, maybe_stored: bool) {
        let State { lines, turns, .. } = &mut *lock(&self.state);
        for (key, line) in lines {
            while let Some((_, mut batch)) = line.sent.pop_back() {
                batch.maybe_stored |= maybe_stored;
                line.waiting.push_front(batch);
            }
            line.ask_for_turn(key, turns);
        }
    }

    /// Fails the batches that have waited for `patience` with no confirm in their line. Says whether
    /// one of them was on its way.
    pub(crate) fn expire(&self, patience: Duration, cause: impl Fn() -> String) -> bool {
        let State { lines, turns, .. } = &mut *lock(&self.state);
        let mut gave_up_on_sent = false;
        lines.retain(|key, line| {
            let last_confirm = line.last_confirm;
            let expires = |batch: &Batch, maybe_sent| {
                let waited = batch.created.max(last_confirm.unwrap_or(batch.created)).elapsed();
                if waited >= patience {
                    batch.answer(Err(Error::Unconfirmed { waited, cause: cause(), maybe_sent }));
                }
                waited >= patience
            };
            let on_their_way = line.sent.len();
            line.sent.retain(|(_, batch)| !expires(batch, true));
            gave_up_on_sent |= line.sent.len() < on_their_way;
            line.waiting
                .retain(|batch| !batch.is_abandoned() && !expires(batch, batch.maybe_stored));
            line.ask_for_turn(key, turns);
            !line.is_idle()
        });
        gave_up_on_sent
    }

    /// Fails every waiting batch whose route `is_refused`.
    pub(crate) fn refuse(&self, error: &Error, is_refused: impl Fn(&Route) -> bool) {
        for (key, line) in &mut lock(&self.state).lines {
            line.waiting.retain(|batch| {
                let refused = is_refused(&key.route(batch.content.action()));
                if refused {
                    batch.answer(Err(error.clone()));
                }
                !refused
            });
        }
    }

    pub(crate) fn close(&self) {
        lock(&self.state).closed = true;
        self.rewind(true);
        self.refuse(&Error::Closed, |_| true);
    }
}
