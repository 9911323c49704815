//! The lines that have something to send, in the order in which they will.
//!
//! A line with a small batch waits with others of its pool, and they go in one mixed pack. Only a
//! few such packs are unconfirmed at a time, so that they fill under load.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashMap;
use tds_amqp::Distance;
use tds_wire::{Name, mixed::Shard};
use tokio::time::Instant;

use super::LineKey;
use crate::result_queues::ReplyTo;

/// The most unconfirmed messages of one group that went out before they were full, with a broker
/// that is near.
const GROUP_WINDOW: usize = 2;
/// After the broker has returned a mixed pack, its shard is not tried again for this long.
const CLOSED_FOR: Duration = Duration::from_secs(1);

/// What the lines in one mixed pack have in common, besides their pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub(crate) shard: Shard,
    pub(crate) reply_to: ReplyTo,
}

pub(super) enum Turn {
    Alone(LineKey),
    Together(Name, Group),
}

#[derive(Default)]
pub(super) struct Turns {
    /// By pool, because a pool that has no room must not hold up the others.
    pools: HashMap<Name, PoolTurns>,
    pub(super) may_mix: bool,
    pub(super) distance: Distance,
}

#[derive(Default)]
struct PoolTurns {
    alone: VecDeque<LineKey>,
    together: Vec<(Group, VecDeque<LineKey>)>,
    /// The messages that count toward a group's window: their numbers, and when they were sent.
    unconfirmed: Vec<(Group, u64, Instant)>,
    /// The shards that the broker has returned a pack of, and when.
    closed: Vec<(Shard, Instant)>,
}

impl PoolTurns {
    /// The widest shard that takes the domain.
    fn open_shard(&self, domain: &str) -> Option<Shard> {
        let is_open = |shard: &Shard| self.closed.iter().all(|(closed, _)| closed != shard);
        Some(Shard::All).filter(is_open).or_else(|| Some(Shard::of(domain)).filter(is_open))
    }

    fn next(&mut self, pool: &Name, window: usize) -> Option<Turn> {
        self.together.retain(|(_, lines)| !lines.is_empty());
        let has_room = |group: &Group| {
            self.unconfirmed.iter().filter(|(sent, ..)| sent == group).count() < window
        };
        match self.together.iter().map(|(group, _)| *group).find(has_room) {
            Some(group) => Some(Turn::Together(pool.clone(), group)),
            None => self.alone.pop_front().map(Turn::Alone),
        }
    }

    fn is_empty(&self) -> bool {
        self.alone.is_empty()
            && self.together.is_empty()
            && self.unconfirmed.is_empty()
            && self.closed.is_empty()
    }
}

impl Turns {
    /// `small` is where the results go, if the line's next batch is fit for a mixed pack.
    pub(super) fn push(&mut self, key: LineKey, small: Option<ReplyTo>) {
        let pool = self.pools.entry(key.pool.clone()).or_default();
        let group = small
            .filter(|_| self.may_mix)
            .and_then(|reply_to| Some(Group { shard: pool.open_shard(&key.domain)?, reply_to }));
        let Some(group) = group else { return pool.alone.push_back(key) };
        match pool.together.iter_mut().find(|(waiting, _)| *waiting == group) {
            Some((_, lines)) => lines.push_back(key),
            None => pool.together.push((group, [key].into())),
        }
    }

    /// A group's turn lasts until [`Self::lines_of`] it are taken.
    pub(super) fn next(&mut self, has_room: impl Fn(&Name) -> bool) -> Option<Turn> {
        let window = GROUP_WINDOW + self.distance.messages_in_transit();
        let mut ready = self.pools.iter_mut().filter(|(name, _)| has_room(name));
        ready.find_map(|(name, pool)| pool.next(name, window))
    }

    pub(super) fn lines_of(&mut self, pool: &Name, group: Group) -> Option<&mut VecDeque<LineKey>> {
        let together = &mut self.pools.get_mut(pool)?.together;
        together.iter_mut().find(|(waiting, _)| *waiting == group).map(|(_, lines)| lines)
    }

    pub(super) fn sent_unfilled(&mut self, pool: &Name, group: Group, number: u64) {
        self.pools.entry(pool.clone()).or_default().unconfirmed.push((
            group,
            number,
            Instant::now(),
        ));
    }

    pub(super) fn answered(&mut self, pool: &Name, number: u64) {
        if let Some(pool) = self.pools.get_mut(pool) {
            pool.unconfirmed.retain(|(_, sent, _)| *sent != number);
        }
    }

    /// Gives the lines that were waiting for a pack of that shard. They need new turns.
    pub(super) fn close(&mut self, pool: &Name, shard: Shard) -> Vec<LineKey> {
        let pool = self.pools.entry(pool.clone()).or_default();
        pool.closed.push((shard, Instant::now()));
        let waiting = pool.together.extract_if(.., |(group, _)| group.shard == shard);
        waiting.flat_map(|(_, lines)| lines).collect()
    }

    /// Opens shards again, and forgets messages that have had no answer within `patience`.
    pub(super) fn expire(&mut self, patience: Duration) {
        self.pools.retain(|_, pool| {
            pool.closed.retain(|(_, since)| since.elapsed() < CLOSED_FOR);
            pool.unconfirmed.retain(|(.., sent)| sent.elapsed() < patience);
            !pool.is_empty()
        });
    }

    pub(super) fn clear(&mut self) {
        self.pools.clear();
    }
}
