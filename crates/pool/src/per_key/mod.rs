//! The limits and holds of keys. A task whose key is blocked when it comes to the front of its
//! backlog is set aside, in a side backlog of that key, so that the tasks behind it go on. This part
//! says which tasks those are, and which side backlog goes next. The backlogs keep them.

mod key;
mod memory;
mod records;

use std::collections::{BTreeMap, BTreeSet};

use tds_config::DomainSettings;
use tds_scheduler::{Micros, SECOND};
use tds_wire::status::{KeyStatus, WaitReason};

pub(crate) use self::{key::SideBacklog, records::KEYS_PER_RECORD};
use self::{
    key::{Key, KeyLimits},
    memory::Memory,
};
use crate::{
    context::{Context, Event},
    keys::{DomainKey, KeyHash, Table, TaskKey},
    share,
};

/// These are for the pool. A domain that has used its share of either starts no task of a new key.
const MAX_ACTIVE: usize = 50_000;
const MAX_REMEMBERED: usize = 1_300_000;
/// With this many side backlogs ready, a domain serves only those. Otherwise it would set aside
/// all that it has.
const ENOUGH_READY: usize = 16;
/// A side backlog that can go on within this time keeps tasks in memory.
const SOON: Micros = SECOND / 2;

#[derive(Debug, Default)]
pub(crate) struct PerKey {
    /// Only domains that have had a task with a key are here.
    domains: Table<Box<DomainKeys>>,
    /// The key that each task has taken.
    takers: Table<Taker>,
    alarms: BTreeSet<(Micros, DomainKey, KeyHash)>,
    active: usize,
    remembered: usize,
}

#[derive(Debug, Default)]
struct DomainKeys {
    limits: KeyLimits,
    active: BTreeMap<KeyHash, Box<Key>>,
    memory: Memory,
    /// For each priority, the keys whose next task could start, by turn.
    ready: [BTreeMap<u64, KeyHash>; 3],
    turns: u64,
    /// Whether a side backlog had the last turn.
    side_went_last: bool,
    /// For each priority, whether the task at the front waits for room in the tables.
    lacks_room: [bool; 3],
    /// The tasks that are set aside and could start, and the keys that have none of those.
    runnable: u64,
    blocked: u64,
}

#[derive(Clone, Copy, Debug)]
struct Taker {
    domain: DomainKey,
    key: KeyHash,
    /// `None` while it has no token of the key's rate limit. Then, whether its start is counted.
    token: Option<bool>,
}

/// What becomes of the task at the front of a backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Front {
    MayStart,
    GoesAside,
    LacksRoom,
}

impl PerKey {
    /// Call it before anything else about one of the domain's keys.
    pub(crate) fn add_domain(&mut self, domain: DomainKey, settings: &DomainSettings) {
        let new = || Box::new(DomainKeys { limits: settings.into(), ..DomainKeys::default() });
        self.domains.place(domain).get_or_insert_with(new);
    }

    pub(crate) fn knows(&self, domain: DomainKey) -> bool {
        self.domains.get(domain).is_some()
    }

    pub(crate) fn configure(
        &mut self,
        domain: DomainKey,
        settings: &DomainSettings,
        cx: &mut Context,
    ) {
        let Some(keys) = self.domains.get_mut(domain).filter(|it| it.limits != settings.into())
        else {
            return;
        };
        keys.limits = settings.into();
        for (&hash, key) in &mut keys.active {
            key.rate_limit.configure(keys.limits.rate, cx.now);
            cx.emit(Event::KeyChanged(domain, hash));
        }
    }

    fn activate(&mut self, domain: DomainKey, hash: KeyHash, now: Micros) -> &mut Key {
        let keys = &mut *self.domains[domain];
        keys.active.entry(hash).or_insert_with(|| {
            self.active += 1;
            Box::new(Key::new(keys.limits, keys.memory.get(hash).unwrap_or_default(), now))
        })
    }

    /// The task at the front of one of the domain's backlogs has this key.
    pub(crate) fn judge_front(&mut self, domain: DomainKey, hash: KeyHash, now: Micros) -> Front {
        let keys = &self.domains[domain];
        let is_free = |key: &Key| key.side.tasks == 0 && key.blocker(keys.limits, now).is_none();
        let is_free = match (keys.active.get(&hash), keys.memory.get(hash)) {
            (Some(key), _) => is_free(key),
            _ if !share::has_room(keys.active.len(), self.active, MAX_ACTIVE) => {
                return Front::LacksRoom;
            }
            (None, Some(memory)) => is_free(&Key::new(keys.limits, memory, now)),
            _ if share::has_room(keys.memory.len(), self.remembered, MAX_REMEMBERED) => true,
            _ => return Front::LacksRoom,
        };
        if is_free {
            return Front::MayStart;
        }
        self.activate(domain, hash, now);
        Front::GoesAside
    }

    pub(crate) fn set_lacks_room(&mut self, domain: DomainKey, rank: usize, lacks_room: bool) {
        self.domains[domain].lacks_room[rank] = lacks_room;
    }

    /// For each priority, whether the domain has a task that its key lets start. `fronts` says which
    /// of its backlogs have a task at hand.
    pub(crate) fn heads(&self, domain: DomainKey, fronts: [bool; 3]) -> [bool; 3] {
        let Some(keys) = self.domains.get(domain) else { return fronts };
        [0, 1, 2].map(|it| (fronts[it] && !keys.lacks_room[it]) || !keys.ready[it].is_empty())
    }

    /// The key whose side backlog goes next, unless it is the turn of the priority's own backlog.
    pub(crate) fn next_side(
        &self,
        domain: DomainKey,
        rank: usize,
        has_front: bool,
    ) -> Option<KeyHash> {
        let keys = self.domains.get(domain)?;
        let front_may_go = has_front && !keys.lacks_room[rank];
        let is_fronts_turn = keys.side_went_last && keys.ready[rank].len() < ENOUGH_READY;
        keys.ready[rank].values().next().copied().filter(|_| !(front_may_go && is_fronts_turn))
    }

    /// The domain's turn has gone to a side backlog, or to another.
    pub(crate) fn count_turn(&mut self, domain: DomainKey, to_side: bool) {
        self.domains.get_mut(domain).into_iter().for_each(|keys| keys.side_went_last = to_side);
    }

    /// The task has left its backlog. It counts as running until it [releases](Self::release) the key.
    pub(crate) fn take(
        &mut self,
        task: TaskKey,
        domain: DomainKey,
        hash: KeyHash,
        cx: &mut Context,
    ) {
        let key = self.activate(domain, hash, cx.now);
        key.taken += 1;
        // The key's next task waits for the other keys' turns.
        if let Some((rank, turn)) = key.ready.take() {
            self.domains[domain].ready[rank].remove(&turn);
        }
        *self.takers.place(task) = Some(Taker { domain, key: hash, token: None });
        cx.emit(Event::KeyChanged(domain, hash));
    }

    /// Whether the domain's tasks that have a key take a token of its rate limit.
    pub(crate) fn is_rate_limited(&self, domain: DomainKey) -> bool {
        self.domains.get(domain).is_some_and(|keys| keys.limits.rate.is_some())
    }

    fn taken_by(&mut self, task: TaskKey) -> Option<(&mut Taker, &mut Key)> {
        let taker = self.takers.get_mut(task)?;
        let key = self.domains[taker.domain].active.get_mut(&taker.key)?;
        Some((taker, key))
    }

    /// The task is forwarded. Returns whether that has to wait until the journal has its token.
    pub(crate) fn grant(&mut self, task: TaskKey, cx: &mut Context) -> bool {
        let Some((taker, key)) = self.taken_by(task) else { return false };
        key.hold.count_start(cx.now);
        taker.token = key.rate_limit.pass(cx.now, cx.now).map(|_| false);
        let (taker, is_slow) = (*taker, key.rate_limit.needs_journal());
        if is_slow {
            self.journal(taker.domain, taker.key, cx);
        }
        is_slow
    }

    /// An earlier owner has forwarded the task with a token, and it may yet start.
    pub(crate) fn expect_start(&mut self, task: TaskKey, now: Micros) {
        if let Some((taker, key)) = self.taken_by(task) {
            key.rate_limit.expect_start(now);
            taker.token = Some(false);
        }
    }

    pub(crate) fn awaits_start(&self, task: TaskKey) -> bool {
        self.takers.get(task).is_some_and(|taker| taker.token == Some(false))
    }

    /// Tells the key's rate limit that the task started no later than `latest`.
    pub(crate) fn count_start(&mut self, task: TaskKey, latest: Micros, cx: &mut Context) {
        let Some((taker, key)) = self.taken_by(task).filter(|it| it.0.token == Some(false)) else {
            return;
        };
        taker.token = Some(true);
        key.rate_limit.count_start(latest);
        cx.changes.tasks.push(task);
        let (taker, is_bunched) = (*taker, key.rate_limit.is_bunched(cx.now));
        if is_bunched {
            self.journal(taker.domain, taker.key, cx);
        }
    }

    /// The task never started, so its token comes back.
    pub(crate) fn refund(&mut self, task: TaskKey, cx: &mut Context) {
        let Some((taker, key)) = self.taken_by(task) else { return };
        let Some(was_counted) = taker.token.take() else { return };
        key.rate_limit.refund(was_counted);
        let (taker, is_slow) = (*taker, key.rate_limit.needs_journal());
        if is_slow {
            self.journal(taker.domain, taker.key, cx);
        }
    }

    /// The task gives back its key, if it has one. A key that runs in order is [free](Self::free) only
    /// once the journal knows that the task `is_over`, or a crash could repeat it after the next one.
    pub(crate) fn release(&mut self, task: TaskKey, is_over: bool, cx: &mut Context) {
        let Some(Taker { domain, key, .. }) = self.takers.remove(task) else { return };
        if is_over && self.domains[domain].limits.max_running == Some(1) {
            cx.after_commit.freed_keys.push((domain, key));
        } else {
            self.free(domain, key, cx);
        }
    }

    pub(crate) fn free(&mut self, domain: DomainKey, hash: KeyHash, cx: &mut Context) {
        self.activate(domain, hash, cx.now).taken -= 1;
        cx.emit(Event::KeyChanged(domain, hash));
    }

    /// Whether another task has taken the same key as this one.
    pub(crate) fn is_shared(&mut self, task: TaskKey) -> bool {
        self.taken_by(task).is_some_and(|(_, key)| key.taken > 1)
    }

    pub(crate) fn have_same_key(&self, one: TaskKey, other: TaskKey) -> bool {
        let key = |task| self.takers.get(task).map(|it: &Taker| (it.domain, it.key));
        key(one) == key(other)
    }

    /// Holds the task's key. Returns whether it was free until now, unless this changes nothing.
    pub(crate) fn hold(&mut self, task: TaskKey, until: Micros, cx: &mut Context) -> Option<bool> {
        let (&mut taker, key) = self.taken_by(task)?;
        let was_free = key.hold.remaining(cx.now).is_none();
        key.hold.extend(until).then_some(())?;
        self.journal(taker.domain, taker.key, cx);
        cx.emit(Event::KeyChanged(taker.domain, taker.key));
        Some(was_free)
    }

    /// Returns whether the domain may have had a hold on a key.
    pub(crate) fn lift_holds(&mut self, domain: DomainKey, cx: &mut Context) -> bool {
        let Some(keys) = self.domains.get_mut(domain).filter(|it| it.memory.held() > 0) else {
            return false;
        };
        keys.memory.lift_holds(cx.now);
        for (&hash, key) in &mut keys.active {
            if key.hold.lift(cx.now) {
                cx.emit(Event::KeyChanged(domain, hash));
            }
        }
        true
    }

    /// Works out whether the key's next task could start. Returns whether it can do so soon.
    pub(crate) fn reconsider(
        &mut self,
        domain: DomainKey,
        hash: KeyHash,
        side: SideBacklog,
        now: Micros,
    ) -> bool {
        self.activate(domain, hash, now).side = side;
        let keys = &mut *self.domains[domain];
        let Some(key) = keys.active.get_mut(&hash) else { return false };
        let (runnable, waits_until) = (key.room(keys.limits, now), key.waits_until(now));
        let may_start = key.blocker(keys.limits, now).is_none();
        let is_blocked = side.tasks > 0 && !may_start;
        keys.runnable = keys.runnable + runnable - std::mem::replace(&mut key.runnable, runnable);
        keys.blocked += u64::from(is_blocked);
        keys.blocked -= u64::from(std::mem::replace(&mut key.is_blocked, is_blocked));

        let rank = side.rank.filter(|_| may_start);
        if let Some((rank, turn)) = key.ready.take_if(|(earlier, _)| Some(*earlier) != rank) {
            keys.ready[rank].remove(&turn);
        }
        if let Some(rank) = rank.filter(|_| key.ready.is_none()) {
            keys.turns += 1;
            key.ready = Some((rank, keys.turns));
            keys.ready[rank].insert(keys.turns, hash);
        }

        let is_idle = key.is_idle(now);
        let alarm = waits_until.filter(|_| !is_idle && (side.tasks > 0 || key.taken == 0));
        if let Some(earlier) = std::mem::replace(&mut key.alarm, alarm) {
            self.alarms.remove(&(earlier, domain, hash));
        }
        self.alarms.extend(alarm.map(|moment| (moment, domain, hash)));
        if is_idle {
            self.remember(domain, hash, now);
            self.domains[domain].active.remove(&hash);
            self.active -= 1;
        }
        waits_until.is_none_or(|moment| moment < now + SOON)
    }

    pub(crate) fn next_alarm(&self) -> Option<Micros> {
        self.alarms.first().map(|&(moment, ..)| moment)
    }

    pub(crate) fn wake_due_keys(&mut self, cx: &mut Context) {
        for &(_, domain, hash) in self.alarms.range(..(cx.now + 1, 0, 0)) {
            cx.emit(Event::KeyChanged(domain, hash));
        }
    }

    pub(crate) fn tidy(&mut self, domain: DomainKey, now: Micros) {
        if let Some(keys) = self.domains.get_mut(domain) {
            self.remembered -= keys.memory.len();
            keys.memory.tidy(now);
            self.remembered += keys.memory.len();
        }
    }

    pub(crate) fn has_keys(&self, domain: DomainKey) -> bool {
        self.domains.get(domain).is_some_and(|it| !it.active.is_empty() || it.memory.len() > 0)
    }

    pub(crate) fn remove_domain(&mut self, domain: DomainKey) {
        self.domains.remove(domain);
    }

    pub(crate) fn shrink(&mut self) {
        self.domains.shrink();
        self.takers.shrink();
    }

    /// How many of the domain's tasks their keys would let start, if `unsorted` are not set aside.
    pub(crate) fn runnable(&self, domain: DomainKey, unsorted: u64) -> u64 {
        let Some(keys) = self.domains.get(domain) else { return unsorted };
        keys.runnable + if keys.lacks_room.contains(&true) { 0 } else { unsorted }
    }

    /// Why one of the domain's keys is blocked.
    pub(crate) fn wait_reason(&self, domain: DomainKey, now: Micros) -> Option<WaitReason> {
        let keys = self.domains.get(domain)?;
        let blocked = keys.active.values().filter(|key| key.is_blocked);
        let when_full = match keys.limits {
            KeyLimits { rate: Some(_), .. } => WaitReason::RateLimitPerKey,
            KeyLimits { max_running: Some(_), .. } if keys.memory.held() == 0 => {
                WaitReason::MaxRunningPerKey
            }
            _ => WaitReason::KeyHold,
        };
        let when_full = keys.lacks_room.contains(&true).then_some(when_full);
        blocked.filter_map(|key| key.blocker(keys.limits, now)).next().or(when_full)
    }

    /// What keeps this key from starting a task, if anything does.
    pub(crate) fn blocker(
        &self,
        domain: DomainKey,
        key: KeyHash,
        now: Micros,
    ) -> Option<WaitReason> {
        let keys = self.domains.get(domain)?;
        keys.active.get(&key)?.blocker(keys.limits, now)
    }

    /// Only the counts of keys are filled in.
    pub(crate) fn status(&self, domain: DomainKey) -> KeyStatus {
        let counts = self.domains.get(domain).map(|keys| (keys.blocked, keys.memory.held()));
        let (blocked, held) = counts.unwrap_or_default();
        KeyStatus { blocked, held, ..KeyStatus::default() }
    }

    /// `freeing` are the keys that wait for the journal. Returns the tasks that have taken a key.
    pub(crate) fn check(
        &self,
        freeing: impl Iterator<Item = (DomainKey, KeyHash)>,
    ) -> Vec<TaskKey> {
        let mut taken = BTreeMap::<_, u32>::new();
        for key in self.takers.iter().map(|(_, it)| (it.domain, it.key)).chain(freeing) {
            *taken.entry(key).or_default() += 1;
        }
        let (mut active, mut remembered, mut alarms) = (0, 0, 0);
        for (domain, keys) in self.domains.iter() {
            for (&hash, key) in &keys.active {
                assert_eq!(key.taken, taken.remove(&(domain, hash)).unwrap_or(0));
                assert!(key.ready.is_none_or(|(rank, turn)| keys.ready[rank][&turn] == hash));
                let is_awaited = key.ready.is_some() || key.alarm.is_some() || key.taken > 0;
                assert!(is_awaited || key.side.rank.is_none(), "the key {hash} was left asleep");
            }
            let sum =
                |figure: fn(&Key) -> u64| keys.active.values().map(|it| figure(it)).sum::<u64>();
            assert_eq!(
                (sum(|it| it.runnable), sum(|it| it.is_blocked.into())),
                (keys.runnable, keys.blocked)
            );
            assert_eq!(
                sum(|it| it.ready.is_some().into()),
                keys.ready.iter().flatten().count() as u64
            );
            alarms += sum(|it| it.alarm.is_some().into()) as usize;
            (active, remembered) = (active + keys.active.len(), remembered + keys.memory.len());
        }
        assert!(taken.is_empty());
        assert_eq!((active, remembered, alarms), (self.active, self.remembered, self.alarms.len()));
        self.takers.iter().map(|(task, _)| task).collect()
    }
}

#[cfg(test)]
mod tests;
