//! What has been submitted and not yet confirmed. No I/O.
//!
//! Each domain and pool has a line of batches. Nothing waits to be filled: a line with nothing
//! unconfirmed sends at once, and what arrives until the confirm is packed. Lines take turns, so one
//! domain's flood does not hold up another's task. A batch is one message, or else a part of a
//! mixed pack with the small batches of other domains.
//!
//! Every caller waits for its confirm, and a batch that nobody waits for is dropped. So the outbox
//! holds only what its callers would otherwise hold, and that wait is the back-pressure.

mod batch;
#[cfg(test)]
mod tests;
mod turns;

use std::{collections::VecDeque, sync::Mutex, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use tds_amqp::Distance;
use tds_wire::{
    Action, DomainName, Name, Route,
    mixed::Part,
    pack::{Pack, TARGET_BYTES},
    record::Submission,
};
use tokio::{
    sync::{Notify, SetOnce},
    time::Instant,
};

pub(crate) use self::batch::{Class, Confirmation, Content};
use self::{
    batch::{Batch, MAX_TASKS},
    turns::{Group, Turn, Turns},
};
use crate::{Error, Result, lock, result_queues::ReplyTo};

/// The most unconfirmed batches of one line, and so the most that another line waits behind.
const LINE_WINDOW: usize = 4;
/// How far back a task looks for a batch to join.
const LOOK_BACK: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LineKey {
    pub(crate) domain: DomainName,
    pub(crate) pool: Name,
}

impl LineKey {
    pub(crate) fn route(&self, action: Action) -> Route {
        Route { domain: self.domain.clone(), pool: self.pool.clone(), action }
    }
}

/// Names a message that is on its way.
#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub(crate) pool: Name,
    /// It has a batch of each of these lines.
    lines: Vec<LineKey>,
    pub(crate) number: u64,
    pub(crate) kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// A message of one domain.
    Own(Route, Content),
    Mixed(Group),
}

impl Kind {
    pub(crate) fn reply_to(&self) -> ReplyTo {
        match *self {
            Self::Own(_, Content::Tasks(Class { reply_to, .. }))
            | Self::Mixed(Group { reply_to, .. }) => reply_to,
            Self::Own(_, Content::Cancel { .. }) => ReplyTo::Nobody,
        }
    }
}

pub(crate) struct Outbox {
    pub(crate) timeout: Duration,
    state: Mutex<State>,
    flushed: Notify,
    several_domains: SetOnce<()>,
}

#[derive(Default)]
struct State {
    lines: HashMap<LineKey, Line>,
    /// The lines whose `has_turn` is set.
    turns: Turns,
    messages_sent: u64,
    first_domain: Option<DomainName>,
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
    /// The last batch may still grow, so it waits for the confirms of the others, unless those are
    /// only slow because the broker is far.
    fn may_send(&self, distance: Distance) -> bool {
        let in_transit = distance.messages_in_transit();
        match self.waiting.len() {
            0 => false,
            // Nothing may overtake a batch that the broker may yet return.
            _ if self.sent.front().is_some_and(|(_, batch)| batch.is_mixed) => false,
            1 => self.sent.len() <= in_transit,
            _ => self.sent.len() < LINE_WINDOW + in_transit,
        }
    }

    fn ask_for_turn(&mut self, key: &LineKey, turns: &mut Turns) {
        if !self.has_turn && self.may_send(turns.distance) {
            self.has_turn = true;
            turns.push(key.clone(), self.small());
        }
    }

    /// Where the results of its next batch go, if that may join a mixed pack.
    fn small(&self) -> Option<ReplyTo> {
        self.waiting.front().filter(|_| self.sent.is_empty())?.small()
    }

    fn begin_turn(&mut self) {
        self.has_turn = false;
        let is_over = |batch: &mut Batch| batch.is_abandoned() || batch.fail_if_in_doubt();
        while self.waiting.pop_front_if(is_over).is_some() {}
    }

    /// Moves its next batch to those that are on their way.
    fn send(&mut self, number: u64, is_mixed: bool) -> Option<&mut Batch> {
        let mut batch = self.waiting.pop_front()?;
        batch.is_mixed = is_mixed;
        Some(&mut self.sent.push_back_mut((number, batch)).1)
    }

    fn take_sent(&mut self, number: u64) -> Option<Batch> {
        let place = self.sent.iter().position(|(sent, _)| *sent == number)?;
        self.sent.remove(place).map(|(_, batch)| batch)
    }

    fn is_idle(&self) -> bool {
        self.sent.is_empty() && self.waiting.is_empty() && !self.has_turn
    }
}

impl State {
    fn send_alone(&mut self, key: LineKey) -> Option<(Sent, Bytes)> {
        let line = self.lines.get_mut(&key)?;
        line.begin_turn();
        self.messages_sent += 1;
        let batch = line.send(self.messages_sent, false)?;
        let (kind, body) =
            (Kind::Own(key.route(batch.content.action()), batch.content.clone()), batch.seal());
        line.ask_for_turn(&key, &mut self.turns);
        Some((
            Sent { pool: key.pool.clone(), lines: vec![key], number: self.messages_sent, kind },
            body,
        ))
    }

    /// A group of one line needs no mixed pack.
    fn send_together(&mut self, pool: Name, group: Group) -> Option<(Sent, Bytes)> {
        let waiting = self.turns.lines_of(&pool, group)?;
        let (sent, body, is_full) = if waiting.len() == 1 {
            let key = waiting.pop_front()?;
            self.send_alone(key).map(|(sent, body)| (sent, body, false))?
        } else {
            self.mix(pool, group)?
        };
        if !is_full {
            self.turns.sent_unfilled(&sent.pool, group, sent.number);
        }
        Some((sent, body))
    }

    /// Also says whether the pack is full.
    fn mix(&mut self, pool: Name, group: Group) -> Option<(Sent, Bytes, bool)> {
        self.messages_sent += 1;
        let waiting = self.turns.lines_of(&pool, group)?;
        let (mut pack, mut tasks, mut is_full) = (Pack::default(), 0, false);
        let (mut lines, mut unfit) = (Vec::new(), Vec::new());
        while !is_full && let Some(key) = waiting.pop_front() {
            let Some(line) = self.lines.get_mut(&key) else { continue };
            line.begin_turn();
            if line.small() == Some(group.reply_to)
                && let Some(batch) = line.send(self.messages_sent, true)
            {
                let routing_key = key.route(batch.content.action()).to_string();
                pack.push(&Part { routing_key, pack: batch.seal() });
                tasks += batch.tasks;
                is_full = tasks >= MAX_TASKS || pack.bytes() >= TARGET_BYTES;
                lines.push(key);
            } else {
                unfit.push(key);
            }
        }
        unfit.iter().for_each(|key| self.renew_turn(key));
        let sent = Sent { pool, lines, number: self.messages_sent, kind: Kind::Mixed(group) };
        (!pack.is_empty()).then(|| (sent, pack.finish(), is_full))
    }

    /// For a line that has left the turns without sending.
    fn renew_turn(&mut self, key: &LineKey) {
        if let Some(line) = self.lines.get_mut(key) {
            line.has_turn = false;
            line.ask_for_turn(key, &mut self.turns);
        }
    }
}

impl Outbox {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            state: Mutex::default(),
            flushed: Notify::new(),
            several_domains: SetOnce::new(),
        }
    }

    pub(crate) fn push_task(&self, key: LineKey, class: Class, task: &Submission) -> Confirmation {
        // A batch times out as a whole, so one that has long been waiting takes no newcomer.
        let young = self.timeout / 10;
        self.push(key, |waiting| {
            let mut recent = waiting.iter_mut().rev().take(LOOK_BACK);
            match recent.find(|batch| batch.must_precede(class.priority)) {
                Some(batch)
                    if batch.has_room_for(class, task) && batch.created.elapsed() < young =>
                {
                    batch.add(task)
                }
                _ => waiting.push_back_mut(Batch::tasks(class)).add(task),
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
        let State { lines, turns, closed, first_domain, .. } = &mut *lock(&self.state);
        if *closed {
            return Confirmation::new(Err(Error::Closed).into());
        }
        if !self.several_domains.initialized()
            && *first_domain.get_or_insert_with(|| key.domain.clone()) != key.domain
        {
            let _ = self.several_domains.set(());
        }
        let line = match lines.get_mut(&key) {
            Some(line) => line,
            None => lines.entry(key.clone()).or_default(),
        };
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

    /// Returns once a second domain has been submitted for.
    pub(crate) async fn several_domains(&self) {
        self.several_domains.wait().await;
    }

    /// Turning it off holds for all lines only from the next [`Self::rewind`].
    pub(crate) fn set_mixing(&self, may_mix: bool) {
        lock(&self.state).turns.may_mix = may_mix;
    }

    pub(crate) fn set_distance(&self, distance: Distance) {
        lock(&self.state).turns.distance = distance;
    }

    /// The next message to publish, for a pool that has room. Its batches stay here until they are
    /// settled.
    pub(crate) fn take(&self, has_room: impl Fn(&Name) -> bool) -> Option<(Sent, Bytes)> {
        let mut state = lock(&self.state);
        loop {
            let message = match state.turns.next(&has_room)? {
                Turn::Alone(key) => state.send_alone(key),
                Turn::Together(pool, group) => state.send_together(pool, group),
            };
            if message.is_some() {
                return message;
            }
        }
    }

    /// Gives the message's callers their answer, unless they have timed out.
    pub(crate) fn settle(&self, sent: &Sent, answer: Result<()>) {
        let (now, mut batches) = (Instant::now(), Vec::with_capacity(sent.lines.len()));
        {
            let State { lines, turns, .. } = &mut *lock(&self.state);
            turns.answered(&sent.pool, sent.number);
            for key in &sent.lines {
                let Some(line) = lines.get_mut(key) else { continue };
                if answer.is_ok() {
                    line.last_confirm = Some(now);
                }
                batches.extend(line.take_sent(sent.number));
                line.ask_for_turn(key, turns);
                if line.is_idle() {
                    lines.remove(key);
                }
            }
        }
        // The callers that wake may submit again at once, so the lock is free by now.
        batches.iter().for_each(|batch| batch.answer(answer.clone()));
    }

    /// The broker has returned a mixed pack. Its batches go again, in narrower packs or alone.
    pub(crate) fn take_back(&self, sent: &Sent, group: Group) {
        let mut state = lock(&self.state);
        state.turns.answered(&sent.pool, sent.number);
        let waiting = state.turns.close(&sent.pool, group.shard);
        let State { lines, turns, .. } = &mut *state;
        for key in &sent.lines {
            let Some(line) = lines.get_mut(key) else { continue };
            if let Some(batch) = line.take_sent(sent.number) {
                line.waiting.push_front(batch);
            }
            line.ask_for_turn(key, turns);
        }
        waiting.iter().for_each(|key| state.renew_turn(key));
    }

    /// Puts every unconfirmed batch back at the head of its line, after the loss of the channel.
    /// `maybe_stored` is false if the broker is known to have taken none of them.
    pub(crate) fn rewind(&self, maybe_stored: bool) {
        let State { lines, turns, .. } = &mut *lock(&self.state);
        turns.clear();
        for (key, line) in lines {
            while let Some((_, mut batch)) = line.sent.pop_back() {
                batch.maybe_stored |= maybe_stored;
                line.waiting.push_front(batch);
            }
            line.has_turn = false;
            line.ask_for_turn(key, turns);
        }
    }

    /// Fails the batches that have waited for `patience` with no confirm in their line. Says whether
    /// one of them was on its way.
    pub(crate) fn expire(&self, patience: Duration, cause: impl Fn() -> String) -> bool {
        let State { lines, turns, .. } = &mut *lock(&self.state);
        let mut gave_up_on_sent = false;
        turns.expire(patience);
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
