//! Keeping memory bounded, by moving waiting tasks to lanes.

use std::cmp::Reverse;

use rand::RngExt;
use tds_scheduler::{Micros, SECOND};
use tds_wire::{pack, record::Task};

use super::{
    Backlogs, Readiness,
    backlog::Entry,
    message_load,
    middle::{MAX_STRETCHES, Middle, Stretch},
};
use crate::{
    Segment,
    context::Context,
    keys::{BacklogId, TaskKey},
};

/// A head that could run is given up only if finding it again takes at most this many messages.
const SHORT_LANE: u64 = 50;
const WARN_EVERY: Micros = 60 * SECOND;

/// Tasks that are counted as being in a lane. [`Backlogs::write`] puts them there.
#[derive(Debug)]
pub(crate) struct Spill {
    lane: usize,
    place: i64,
    entries: Vec<Entry>,
    segment_load: usize,
    message_load: usize,
}

/// How far to go in making room. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pressure {
    /// Only what can go to a lane in order.
    Mild,
    /// Also heads, which then have to be found again behind the rest of their lane.
    Heads,
    /// Also the only task of a domain that could run.
    Everything,
}

/// A backlog with tasks in memory.
#[derive(Clone, Copy)]
struct BacklogInMemory {
    id: BacklogId,
    is_blocked: bool,
}

impl Backlogs {
    /// Making room looks at every task in memory, so it waits for enough new load to pay for that.
    pub(crate) fn needs_relief(&self, cx: &Context) -> bool {
        let most = cx.settings.max_in_memory;
        self.load >= cx.settings.spill_at
            && self.load >= most.min(self.load_after_relief + most / 40)
    }

    /// `in_memory` are the backlogs that have a task there.
    pub(crate) fn relieve(
        &mut self,
        in_memory: &[(BacklogId, Readiness)],
        cx: &mut Context,
    ) -> Vec<Spill> {
        let (load, most) = (self.load, cx.settings.max_in_memory);
        let mut spills = self.make_room(Pressure::Mild, in_memory, cx);
        if self.load >= most - most / 20 && load >= most {
            if self.last_warning.is_none_or(|warned| cx.now > warned + WARN_EVERY) {
                self.last_warning = Some(cx.now);
                tracing::warn!(pool = %cx.pool, max_in_memory = most, "too many tasks wait in memory: new ones go to lanes");
            }
            spills.extend(self.make_room(Pressure::Everything, in_memory, cx));
        }
        spills
    }

    /// Makes room for a lane that has long waited for it.
    pub(crate) fn give_up_heads(
        &mut self,
        in_memory: &[(BacklogId, Readiness)],
        cx: &mut Context,
    ) -> Vec<Spill> {
        self.make_room(Pressure::Heads, in_memory, cx)
    }

    fn make_room(
        &mut self,
        pressure: Pressure,
        in_memory: &[(BacklogId, Readiness)],
        cx: &mut Context,
    ) -> Vec<Spill> {
        let all =
            in_memory.iter().map(|&(id, it)| BacklogInMemory { id, is_blocked: it.is_blocked() });
        let mut loaded = Vec::from_iter(all.filter(|it| self.get(it.id).load() > 0));
        let target = (cx.settings.spill_at * 3 / 4)
            .min(cx.settings.max_in_memory.saturating_sub(message_load(cx)));
        let share = (target / (2 * loaded.len().max(1))).clamp(1, 2 * message_load(cx));
        loaded.sort_by_cached_key(|it| {
            let load = self.get(it.id).load();
            Reverse((load > share, it.is_blocked, load))
        });
        let mut spills = self.shrink(&loaded, target, false, |_| share, cx);
        if pressure >= Pressure::Heads {
            // A head that is given up costs a turn of its whole lane.
            let short = SHORT_LANE * message_load(cx) as u64;
            let has_short_lane = self.lanes.iter().any(|lane| lane.tasks <= short);
            loaded
                .retain(|it| it.is_blocked || has_short_lane || self.get(it.id).middle.is_empty());
            loaded.sort_by_cached_key(|it| (!it.is_blocked, self.get(it.id).middle.len()));
            let keep = |it: &BacklogInMemory| if it.is_blocked { 0 } else { share };
            spills.extend(self.shrink(&loaded, target, true, keep, cx));
        }
        if pressure >= Pressure::Everything {
            loaded.retain(|it| !it.is_blocked);
            loaded.sort_by_cached_key(|it| Reverse(self.get(it.id).newest_order()));
            // The oldest stays, so that even a task larger than the whole bound gets to run.
            loaded.pop();
            spills.extend(self.shrink(&loaded, target, true, |_| 0, cx));
        }
        self.load_after_relief = self.load;
        spills
    }

    /// Cuts backlogs down to `keep`, one after another, until the load is at `target`.
    fn shrink(
        &mut self,
        loaded: &[BacklogInMemory],
        target: usize,
        heads_too: bool,
        keep: impl Fn(&BacklogInMemory) -> usize,
        cx: &mut Context,
    ) -> Vec<Spill> {
        let mut spills = Vec::new();
        for it in loaded {
            if self.load <= target {
                break;
            }
            cx.note_changed(it.id);
            let backlog = self.get(it.id);
            let (is_spilled, tail) = (!backlog.middle.is_empty(), backlog.take_tail());
            let head = (heads_too || !is_spilled).then(|| backlog.take_head_beyond(keep(it)));
            spills.extend(self.spill(it.id, tail, false, cx));
            spills.extend(self.spill(it.id, head.unwrap_or_default(), is_spilled, cx));
        }
        spills
    }

    /// Finds a lane for tasks that were taken from a backlog. They go after its middle, or `before` it.
    pub(super) fn spill(
        &mut self,
        id: BacklogId,
        entries: Vec<Entry>,
        before: bool,
        cx: &mut Context,
    ) -> Option<Spill> {
        let (&Entry { due_us, order: first_order, .. }, last_order) =
            (entries.first()?, entries.last()?.order);
        let (tasks, middle) = (entries.len() as u64, &mut self.get(id).middle);
        if middle.is_empty() {
            // A crash can leave segments that nobody counts, and their places must not come up again.
            let is_new = middle.write() == 0;
            let first = if is_new { cx.random.random_range(1..1 << 46) } else { middle.write() };
            middle.start_at(first, due_us);
            (middle.first_order, middle.since) = (first_order, cx.now);
            (middle.read_order, middle.inherited_read_order) = (0, 0);
        }
        middle.first_order = middle.first_order.min(first_order);
        middle.is_marked &= entries.iter().all(|entry| entry.needs_mark);
        let place = if before { middle.read() - tasks.cast_signed() } else { middle.write() };
        let next_to = if before { middle.stretches().first() } else { middle.stretches().last() };
        let (usual, is_full) =
            (next_to.map(|it| it.lane), middle.stretches().len() >= MAX_STRETCHES);
        let lane =
            usual.filter(|_| is_full).unwrap_or_else(|| self.choose_lane(id, place, usual, cx));
        let add = |middle: &mut Middle| match before {
            true => {
                middle.push_front(Stretch { lane, tasks });
                middle.due_us = due_us;
            }
            false => {
                middle.push_back(Stretch { lane, tasks });
                middle.last_order = last_order;
            }
        };
        self.change_middle(id, add, cx);
        if before {
            self.get(id).lowest_passed = None;
            self.lanes[lane].move_debt += tasks;
        }
        entries.iter().for_each(|&entry| self.count_out_of_memory(id, entry, cx));
        let (segment_load, message_load) = (self.segment_load(cx), message_load(cx));
        Some(Spill { lane, place, entries, segment_load, message_load })
    }

    /// `take` removes a task from memory.
    pub(crate) fn write(
        &mut self,
        spill: Spill,
        mut take: impl FnMut(TaskKey, &mut Context) -> Task,
        cx: &mut Context,
    ) {
        let Spill { lane, mut place, entries, segment_load, message_load } = spill;
        let mut entries = entries.into_iter().peekable();
        while entries.peek().is_some() {
            let (mut segment, mut load, mut bytes) =
                (Segment { place, ..Segment::default() }, 0, 0);
            while let Some(entry) = entries.next_if(|next| {
                load == 0
                    || (load + next.load <= segment_load
                        && bytes < pack::TARGET_BYTES
                        && next.load < 64)
            }) {
                segment.mark = segment.mark.or_else(|| entry.needs_mark.then(|| cx.next_mark()));
                let task = take(entry.key, cx);
                cx.index.note_in_lane(&task, place + segment.tasks.len() as i64, cx.now);
                (load, bytes) = (load + entry.load, bytes + prost::Message::encoded_len(&task));
                segment.tasks.push(task);
            }
            place += segment.tasks.len() as i64;
            self.lanes[lane].write(&segment, load, message_load);
        }
    }
}
