//! The tasks in the owner's memory. Each has one state, and one home in which a successor would find
//! it: the unacknowledged delivery that it came in, or the journal. This part also keeps the tasks
//! that are due soon, and counts those that are away in the delay tiers.

mod deliveries;
mod homes;
mod id_index;

use std::collections::{BTreeSet, HashMap, VecDeque};

use bytes::Bytes;
use slab::Slab;
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{
    record::{InboundKind, Task, Uid},
    topology::DELAY_TIERS_MS,
};

pub(crate) use self::deliveries::DeliveryId;
use self::{deliveries::UnackedDeliveries, id_index::IdIndex};
use crate::{
    context::{Context, Event, LINGER, PREDECESSOR_GONE},
    keys::{BacklogId, DomainKey, Table, TaskKey},
    load::load,
    outbox::tier_for,
    record::{Change, DomainRecord},
};

const SHORTEST_TIER: Micros = DELAY_TIERS_MS[0] * MILLISECOND;
pub(crate) const LONGEST_TIER: Micros = DELAY_TIERS_MS[DELAY_TIERS_MS.len() - 1] * MILLISECOND;
/// Past the bound on tasks that sleep in memory, each domain may still have this many.
const FEW_SLEEPERS: u64 = 16;
const FORGET_ID_INDEX: Micros = 60 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct Tasks {
    entries: Slab<Entry>,
    domains: Table<Box<DomainTasks>>,
    sleepers: BTreeSet<(Micros, TaskKey)>,
    sleeping_load: usize,
    /// The deadlines of the tasks in backlogs.
    deadlines: BTreeSet<(Micros, TaskKey)>,
    ids: Option<IdIndex>,
    deliveries: UnackedDeliveries,
    /// Deliveries whose tasks must be in the journal after this turn, whatever their age.
    urgent: Vec<DeliveryId>,
    /// The last journal key that was given out, and the last that the journal has a record for.
    last_journal_key: u64,
    last_written_key: u64,
    /// Tasks that were found in the journal, by which to know a redelivered copy.
    recovered: HashMap<Uid, TaskKey>,
}

#[derive(Debug)]
struct Entry {
    task: Task,
    domain: DomainKey,
    home: Home,
    state: State,
    /// How many attempts it had made when it was last forwarded.
    forwarded_after: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Home {
    Delivery(DeliveryId),
    /// The journal has it under this key.
    Journal(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// It is being moved to another state. No task is loose when a turn ends.
    Loose,
    /// It is in its backlog.
    Waiting,
    /// It is due at this moment, which is sooner than the shortest delay tier would bring it back.
    Sleeping(Micros),
    /// Its worker went away, and it waits to be judged or to have its last chance.
    Interrupted,
    Forwarded,
}

#[derive(Debug, Default)]
struct DomainTasks {
    in_memory: usize,
    sleeping: u64,
    /// Its tasks in the delay tiers. A crash can put this a little off.
    delayed: u64,
    /// By then every one of those has come back at least once.
    delays_end: Micros,
    last_active: Micros,
    /// Deliveries that brought several of its tasks, and may still be unacknowledged.
    packs: VecDeque<DeliveryId>,
    /// When a new task last came from each intake, and from any other source.
    arrivals: [Micros; 3],
}

impl Tasks {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// No key is as high as this.
    pub(crate) fn key_limit(&self) -> TaskKey {
        self.entries.capacity()
    }

    pub(crate) fn get(&self, key: TaskKey) -> &Task {
        &self.entries[key].task
    }

    /// Only a loose task may change, so that its next state tells the journal.
    pub(crate) fn get_mut(&mut self, key: TaskKey) -> &mut Task {
        debug_assert_eq!(self.entries[key].state, State::Loose);
        &mut self.entries[key].task
    }

    pub(crate) fn domain(&self, key: TaskKey) -> DomainKey {
        self.entries[key].domain
    }

    pub(crate) fn state(&self, key: TaskKey) -> State {
        self.entries[key].state
    }

    pub(crate) fn backlog(&self, key: TaskKey) -> BacklogId {
        BacklogId::of(self.domain(key), self.get(key))
    }

    /// Whether its next attempt has been forwarded before, and came back unstarted.
    pub(crate) fn was_forwarded(&self, key: TaskKey) -> bool {
        self.entries[key].forwarded_after == Some(self.get(key).attempts)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TaskKey, DomainKey, State)> {
        self.entries.iter().map(|(key, entry)| (key, entry.domain, entry.state))
    }

    pub(crate) fn in_order_of_arrival(&self, keys: impl Iterator<Item = TaskKey>) -> Vec<TaskKey> {
        let mut keys = Vec::from_iter(keys);
        keys.sort_unstable_by_key(|&key| self.get(key).arrived_us);
        keys
    }

    pub(crate) fn with_id(&mut self, domain: DomainKey, id: &str, now: Micros) -> Vec<TaskKey> {
        let index = self.ids.get_or_insert_with(|| {
            let mut index = IdIndex::default();
            self.entries.iter().for_each(|(key, it)| index.insert(key, it.domain, &it.task));
            index
        });
        index.last_used = now;
        let candidates = Vec::from_iter(index.candidates(domain, id));
        let is_it = |&key: &TaskKey| self.domain(key) == domain && self.get(key).id() == id;
        self.in_order_of_arrival(candidates.into_iter().filter(is_it))
    }

    /// Takes a task into memory, loose. Its home is the delivery that it came in.
    pub(crate) fn insert(
        &mut self,
        task: Task,
        domain: DomainKey,
        delivery: DeliveryId,
        cx: &mut Context,
    ) -> TaskKey {
        let key = self.insert_at_home(task, domain, Home::Delivery(delivery), cx);
        self.deliveries.attach(delivery, key);
        key
    }

    /// The same for a task that the owner has made, whose home is the journal from the start.
    pub(crate) fn insert_own(
        &mut self,
        task: Task,
        domain: DomainKey,
        cx: &mut Context,
    ) -> TaskKey {
        self.last_journal_key += 1;
        self.insert_at_home(task, domain, Home::Journal(self.last_journal_key), cx)
    }

    /// The next attempt of a task that is in flight gets this, also after a crash.
    pub(crate) fn set_checkpoint(&mut self, key: TaskKey, checkpoint: Bytes, cx: &mut Context) {
        self.entries[key].task.terms.get_or_insert_default().checkpoint = checkpoint;
        self.urgent.extend(self.delivery(key));
        cx.changes.tasks.push(key);
    }

    fn insert_at_home(
        &mut self,
        task: Task,
        domain: DomainKey,
        home: Home,
        cx: &mut Context,
    ) -> TaskKey {
        let entry = Entry { task, domain, home, state: State::Loose, forwarded_after: None };
        let key = self.entries.insert(entry);
        self.ids.iter_mut().for_each(|ids| ids.insert(key, domain, &self.entries[key].task));
        let own = &mut self.domains[domain];
        (own.in_memory, own.last_active, cx.last_active) = (own.in_memory + 1, cx.now, cx.now);
        key
    }

    /// Drops a task from memory. The present batch must store whatever becomes of it.
    pub(crate) fn remove(&mut self, key: TaskKey, cx: &mut Context) -> Task {
        self.loosen(key);
        let Entry { task, domain, home, .. } = self.entries.remove(key);
        self.ids.iter_mut().for_each(|ids| ids.remove(key, domain, &task));
        match home {
            Home::Delivery(delivery) => self.release_delivery(delivery, cx),
            Home::Journal(key) => cx.changes.records.push(Change::Gone(key)),
        }
        let own = &mut self.domains[domain];
        (own.in_memory, own.last_active, cx.last_active) = (own.in_memory - 1, cx.now, cx.now);
        task
    }

    /// Returns the state that the task had.
    pub(crate) fn loosen(&mut self, key: TaskKey) -> State {
        let Entry { task, domain, state, .. } = &mut self.entries[key];
        match (*state, task.deadline_us) {
            (State::Waiting, Some(deadline)) => _ = self.deadlines.remove(&(deadline, key)),
            (State::Sleeping(until), _) => {
                self.sleepers.remove(&(until, key));
                self.domains[*domain].sleeping -= 1;
                self.sleeping_load -= load(task);
            }
            _ => {}
        }
        std::mem::replace(state, State::Loose)
    }

    /// Gives a loose task its next state.
    pub(crate) fn set_state(&mut self, key: TaskKey, state: State, cx: &mut Context) {
        let entry = &mut self.entries[key];
        entry.state = state;
        match state {
            // The journal may call it running only once the broker has confirmed the forward.
            State::Forwarded => return entry.forwarded_after = Some(entry.task.attempts),
            State::Waiting => self.deadlines.extend(entry.task.deadline_us.map(|it| (it, key))),
            State::Sleeping(until) => {
                self.sleepers.insert((until, key));
                self.domains[entry.domain].sleeping += 1;
                self.sleeping_load += load(&entry.task);
            }
            State::Loose | State::Interrupted => {}
        }
        cx.changes.tasks.push(key);
    }

    /// Puts a loose task to sleep, or sends it to a delay tier. For want of room, a task that is due
    /// soon goes through the shortest tier, and starts a little late.
    pub(crate) fn delay(&mut self, key: TaskKey, until: Micros, cx: &mut Context) {
        let (domain, wait, most) =
            (self.domain(key), until - cx.now, cx.settings.max_in_memory / 4);
        let room =
            if self.domains[domain].sleeping < FEW_SLEEPERS { 2 * most.max(1) } else { most };
        if wait < SHORTEST_TIER && self.sleeping_load < room {
            return self.set_state(key, State::Sleeping(until), cx);
        }
        let task = self.remove(key, cx);
        cx.index.note_in_tier(&task, tier_for(wait), cx.now);
        cx.outbox.delay(InboundKind::Delayed(task), wait);
        let own = &mut self.domains[domain];
        own.delayed += 1;
        own.delays_end = own.delays_end.max(until.min(cx.now + LONGEST_TIER));
        cx.changes.domains.insert(domain);
    }

    pub(crate) fn count_back_from_tier(&mut self, domain: DomainKey, cx: &mut Context) {
        self.domains[domain].delayed = self.domains[domain].delayed.saturating_sub(1);
        cx.changes.domains.insert(domain);
    }

    pub(crate) fn next_to_wake(&self, now: Micros) -> Option<TaskKey> {
        self.sleepers.first().filter(|(until, _)| *until <= now).map(|&(_, key)| key)
    }

    pub(crate) fn next_overdue(&self, now: Micros) -> Option<TaskKey> {
        self.deadlines.first().filter(|(deadline, _)| now > *deadline).map(|&(_, key)| key)
    }

    /// When the next sleeper wakes, or the next deadline passes.
    pub(crate) fn next_due(&self) -> Option<Micros> {
        let expiry = self.deadlines.first().map(|(deadline, _)| deadline.saturating_add(1));
        expiry.into_iter().chain(self.sleepers.first().map(|&(until, _)| until)).min()
    }

    pub(crate) fn tidy(&mut self, is_idle: bool, cx: &Context) {
        if cx.now > cx.began + PREDECESSOR_GONE {
            self.recovered = HashMap::new();
        }
        self.ids.take_if(|index| cx.now > index.last_used + FORGET_ID_INDEX);
        if is_idle {
            self.entries.shrink_to_fit();
        }
    }

    pub(crate) fn add_domain(&mut self, domain: DomainKey, now: Micros) {
        let own = DomainTasks { last_active: now, ..DomainTasks::default() };
        *self.domains.place(domain) = Some(own.into());
    }

    pub(crate) fn remove_domain(&mut self, domain: DomainKey) {
        self.domains.remove(domain);
    }

    pub(crate) fn shrink_domains(&mut self) {
        self.domains.shrink();
    }

    /// Whether the domain has a task in memory, or had one lately.
    pub(crate) fn is_active(&self, domain: DomainKey, now: Micros) -> bool {
        self.domains[domain].in_memory > 0 || now <= self.domains[domain].last_active + LINGER
    }

    pub(crate) fn in_memory(&self, domain: DomainKey) -> usize {
        self.domains[domain].in_memory
    }

    /// The domain's tasks that are not yet due.
    pub(crate) fn delayed(&self, domain: DomainKey) -> u64 {
        self.domains[domain].delayed + self.domains[domain].sleeping
    }

    pub(crate) fn may_be_in_tiers(&self, domain: DomainKey, now: Micros) -> bool {
        self.domains[domain].delayed > 0 || now <= self.delays_end(domain)
    }

    /// By then each of the domain's tasks that is in a delay tier now has come back at least once.
    pub(crate) fn delays_end(&self, domain: DomainKey) -> Micros {
        self.domains[domain].delays_end
    }

    /// All of the domain's tasks that were to leave the tiers before this moment have been read.
    pub(crate) fn back_from_tiers_by(&self, domain: DomainKey, cx: &Context) -> Micros {
        if self.domains[domain].delayed == 0 { cx.now } else { cx.surely_back() }
    }

    /// Stops counting delayed tasks that can no longer come back.
    pub(crate) fn correct_delayed(&mut self, domain: DomainKey, cx: &mut Context) {
        let own = &mut self.domains[domain];
        if own.delayed > 0 && own.delays_end < cx.surely_back() {
            own.delayed = 0;
            cx.emit(Event::TasksLost(domain));
            cx.changes.domains.insert(domain);
        }
    }

    pub(crate) fn describe_domain(&self, key: DomainKey, record: &mut DomainRecord, now: Micros) {
        if self.may_be_in_tiers(key, now) {
            (record.delayed, record.delays_end) = (self.domains[key].delayed, self.delays_end(key));
        }
    }

    pub(crate) fn restore_domain(&mut self, key: DomainKey, record: &DomainRecord) {
        let own = &mut self.domains[key];
        (own.delayed, own.delays_end) = (record.delayed, record.delays_end);
    }

    pub(crate) fn check(&self) {
        let mut counts = Table::<(usize, u64)>::default();
        let (mut deadlines, mut sleeping_load) = (0, 0);
        for (_, Entry { task, domain, home, state, .. }) in &self.entries {
            assert_ne!(*state, State::Loose);
            assert!(!matches!(home, Home::Delivery(it) if !self.deliveries.is_open(*it)));
            let (in_memory, sleeping) = counts.place(*domain).get_or_insert_default();
            *in_memory += 1;
            deadlines += usize::from(*state == State::Waiting && task.deadline_us.is_some());
            if let State::Sleeping(_) = state {
                (*sleeping, sleeping_load) = (*sleeping + 1, sleeping_load + load(task));
            }
        }
        assert_eq!((deadlines, sleeping_load), (self.deadlines.len(), self.sleeping_load));
        for (key, own) in self.domains.iter() {
            assert_eq!((own.in_memory, own.sleeping), counts.get(key).copied().unwrap_or_default());
        }
    }
}

#[cfg(test)]
mod tests;
