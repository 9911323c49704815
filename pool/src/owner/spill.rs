//! Keeping memory bounded: moving waiting tasks to lanes.

use std::cmp::Reverse;

use tds_scheduler::{Micros, SECOND};
use tds_wire::pack;

use super::Owner;
use crate::{
    MAX_LANES, Output,
    backlog::{Entry, Middle},
    held::DomainKey,
    lane::{Lane, Segment},
};

const MAX_MESSAGE_LOAD: usize = 1000;
/// Each dispatched task pays for moving this many within the lanes.
const MOVES_PER_DISPATCH: u64 = 2;
/// A head that could run is given up only if finding it again takes at most this many messages.
const SHORT_LANE: u64 = 50;
const WARN_EVERY: Micros = 60 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Memory {
    /// The waiting tasks in memory, and their load.
    pub(super) tasks: usize,
    pub(super) load: usize,
    pub(super) spilled_backlogs: usize,
    /// Tasks that were moved from a lane to its own end, or back out of memory, and not yet paid
    /// for. While there is a debt, fairness within a shared lane yields to getting work done.
    pub(super) move_debt: u64,
    /// Since when a lane has had to wait for room.
    pub(super) starved_since: Option<Micros>,
    load_after_relief: usize,
    warned: Option<Micros>,
}

impl Memory {
    pub(super) fn add(&mut self, load: usize) {
        (self.tasks, self.load) = (self.tasks + 1, self.load + load);
    }

    pub(super) fn remove(&mut self, load: usize) {
        (self.tasks, self.load) = (self.tasks - 1, self.load - load);
        self.load_after_relief = self.load_after_relief.min(self.load);
    }

    pub(super) fn note_dispatch(&mut self) {
        self.move_debt = self.move_debt.saturating_sub(MOVES_PER_DISPATCH);
    }
}

/// How far to go in making room. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pressure {
    /// Only what can go to a lane in order.
    Mild,
    /// Also heads, which then have to be found again behind the rest of their lane.
    Heads,
    /// Also the only task of a domain that could run.
    Everything,
}

#[derive(Clone, Copy)]
struct Resident {
    domain: DomainKey,
    rank: usize,
    blocked: bool,
}

impl Owner {
    /// The most that one lane message holds.
    pub(super) fn message_load(&self) -> usize {
        (self.settings.max_in_memory / 10).clamp(1, MAX_MESSAGE_LOAD)
    }

    /// The most that one segment holds: small enough for every backlog to have a few in memory.
    pub(super) fn segment_load(&self) -> usize {
        (self.settings.spill_at / (8 * self.memory.spilled_backlogs.max(1)))
            .clamp(1, self.message_load())
    }

    pub(super) fn spill_full_tail(&mut self, domain: DomainKey, rank: usize) {
        let enough = self.segment_load();
        let backlog = self.domains[domain].backlog(rank);
        if backlog.tail_load() >= enough {
            let entries = backlog.take_tail();
            self.spill(domain, rank, entries, false);
        }
    }

    /// Call it after arrivals.
    pub(super) fn relieve_memory(&mut self) {
        let (load, most) = (self.memory.load, self.settings.max_in_memory);
        // Making room looks at every task in memory, so it waits for enough new load to pay for that.
        if load < self.settings.spill_at
            || (load < most && load < self.memory.load_after_relief + most / 40)
        {
            return;
        }
        self.make_room(Pressure::Mild);
        if self.memory.load >= most - most / 20 && load >= most {
            if self.memory.warned.is_none_or(|warned| self.now > warned + WARN_EVERY) {
                self.memory.warned = Some(self.now);
                tracing::warn!(pool = %self.pool, max_in_memory = most, "too many tasks wait in memory: new ones go to lanes");
            }
            self.make_room(Pressure::Everything);
        }
    }

    pub(super) fn make_room(&mut self, pressure: Pressure) {
        let mut residents = self.residents();
        let target = (self.settings.spill_at * 3 / 4)
            .min(self.settings.max_in_memory.saturating_sub(self.message_load()));
        let share = (target / (2 * residents.len().max(1))).clamp(1, 2 * self.message_load());
        let load = |owner: &mut Self, it: &Resident| {
            let backlog = owner.domains[it.domain].backlog(it.rank);
            backlog.head_load() + backlog.tail_load()
        };
        residents
            .sort_by_cached_key(|it| Reverse((load(self, it) > share, it.blocked, load(self, it))));
        self.shrink(&residents, target, false, |_| share);
        if pressure >= Pressure::Heads {
            // A head that is given up costs a turn of its whole lane.
            residents.retain(|it| it.blocked || !self.is_in_long_lane(it));
            residents.sort_by_cached_key(|it| {
                (!it.blocked, self.domains[it.domain].backlog(it.rank).in_lane())
            });
            self.shrink(&residents, target, true, |it| if it.blocked { 0 } else { share });
        }
        if pressure >= Pressure::Everything {
            residents.retain(|it| !it.blocked);
            residents.sort_by_cached_key(|it| {
                Reverse(self.domains[it.domain].backlog(it.rank).newest_order())
            });
            // The oldest stays, so that even a task larger than the whole bound gets to run.
            residents.pop();
            self.shrink(&residents, target, true, |_| 0);
        }
        self.memory.load_after_relief = self.memory.load;
    }

    fn is_in_long_lane(&mut self, resident: &Resident) -> bool {
        let short = SHORT_LANE * self.message_load() as u64;
        let backlog = self.domains[resident.domain].backlog(resident.rank);
        backlog.in_lane() > 0 && self.lanes[backlog.middle.lane as usize].tasks > short
    }

    fn residents(&self) -> Vec<Resident> {
        // By way of the tasks, which are bounded, while the domains are not.
        let mut present: Vec<DomainKey> = self.tasks.iter().map(|(_, held)| held.domain).collect();
        present.sort_unstable();
        present.dedup();
        let residents = present.into_iter().flat_map(|key| {
            let domain = &self.domains[key];
            let blocked = self.is_blocked(domain);
            let loaded = domain.backlogs().filter(|(_, it)| it.head_load() + it.tail_load() > 0);
            loaded.map(move |(rank, _)| Resident { domain: key, rank, blocked })
        });
        residents.collect()
    }

    /// Cuts backlogs down to `keep`, one after another, until the load is at `target`.
    fn shrink(
        &mut self,
        residents: &[Resident],
        target: usize,
        heads_too: bool,
        keep: impl Fn(&Resident) -> usize,
    ) {
        for resident in residents {
            if self.memory.load <= target {
                return;
            }
            let Resident { domain, rank, .. } = *resident;
            let backlog = self.domains[domain].backlog(rank);
            let (is_spilled, tail) = (backlog.in_lane() > 0, backlog.take_tail());
            let head = if heads_too || !is_spilled {
                backlog.take_head_beyond(keep(resident))
            } else {
                Vec::new()
            };
            self.spill(domain, rank, tail, false);
            self.spill(domain, rank, head, is_spilled);
            self.refresh(domain);
        }
    }

    /// Writes tasks that were taken from a backlog to its lane: after its middle, or `before` it.
    fn spill(&mut self, domain: DomainKey, rank: usize, entries: Vec<Entry>, before: bool) {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        let (count, due_us) = (entries.len() as i64, self.tasks[first.key].task.due_us);
        if self.domains[domain].backlog(rank).in_lane() == 0 {
            let lane = self.assign_lane() as u32;
            let middle = &mut self.domains[domain].backlog(rank).middle;
            *middle = Middle {
                rank: rank as u32,
                lane,
                read: middle.write,
                due_us,
                shaken: false,
                ..*middle
            };
        }
        let backlog = self.domains[domain].backlog(rank);
        let middle = &mut backlog.middle;
        let mut place = middle.write;
        if before {
            (middle.read, middle.due_us) = (middle.read - count, due_us);
            (place, backlog.lowest_passed) = (middle.read, None);
            self.memory.move_debt += count.cast_unsigned();
        } else {
            (middle.write, middle.last_order) = (middle.write + count, last.order);
        }
        let lane = backlog.middle.lane as usize;
        self.lanes[lane].tasks += count.cast_unsigned();
        self.unwritten.domains.insert(domain);

        let (segment_load, message_load) = (self.segment_load(), self.message_load());
        let mut entries = entries.into_iter().peekable();
        while entries.peek().is_some() {
            let (mut segment, mut load, mut bytes) = (Segment { place, tasks: Vec::new() }, 0, 0);
            while let Some(entry) = entries.next_if(|next| {
                load == 0
                    || (load + next.load <= segment_load
                        && bytes < pack::TARGET_BYTES
                        && next.load < 64)
            }) {
                self.memory.remove(entry.load);
                let task = self.let_go(entry.key);
                (load, bytes) = (load + entry.load, bytes + prost::Message::encoded_len(&task));
                segment.tasks.push(task);
            }
            place += segment.tasks.len() as i64;
            self.lanes[lane].write(&segment, load, message_load);
        }
    }

    /// An empty lane if there is one, else the one with the fewest tasks.
    fn assign_lane(&mut self) -> usize {
        // One more is declared ahead of need, because a new queue cannot be relied on at once.
        while self.lanes.len() < MAX_LANES
            && self.lanes.iter().filter(|lane| lane.backlogs == 0).count() < 2
        {
            self.add_lane();
        }
        let emptiest =
            (0..self.lanes.len()).min_by_key(|&number| self.lanes[number].tasks).unwrap_or(0);
        self.lanes[emptiest].backlogs += 1;
        self.memory.spilled_backlogs += 1;
        emptiest
    }

    pub(super) fn add_lane(&mut self) {
        self.outputs.push(Output::DeclareLane(self.lanes.len()));
        self.lanes.push(Lane::new(&self.pool, self.lanes.len()));
    }
}
