use std::collections::VecDeque;

use tds_config::PoolSettings;
use tds_wire::{Message, pack, record::Task};

use super::*;
use crate::{Fetch, Segment};

const READY: Readiness = Readiness { can_start: true, paced: 0 };

/// Backlogs with their lanes. A task's key is also its order.
struct Rig {
    backlogs: Backlogs,
    cx: Context,
    lanes: Vec<VecDeque<Message>>,
}

fn id(domain: DomainKey) -> BacklogId {
    BacklogId::of_priority(domain, 1)
}

impl Rig {
    fn new() -> Self {
        let settings = PoolSettings { max_in_memory: 100, spill_at: 90, ..PoolSettings::default() };
        let backlogs = Backlogs::new("pool", 2, &PoolRecord::default());
        Self { backlogs, cx: Context::for_test(settings), lanes: vec![VecDeque::new(); MAX_LANES] }
    }

    fn insert(&mut self, domain: DomainKey, key: TaskKey) {
        let entry = Entry { key, order: key as u64, load: 1, due_us: 0, needs_mark: false };
        let mut spills = Vec::from_iter(self.backlogs.insert(id(domain), entry, &mut self.cx));
        if self.backlogs.needs_relief(&self.cx) {
            spills.extend(
                self.backlogs.relieve(&[(id(0), READY), (id(1), Readiness::BLOCKED)], &mut self.cx),
            );
        }
        for spill in spills {
            self.backlogs.write(
                spill,
                |key, _| Task { order: key as u64, ..Task::default() },
                &mut self.cx,
            );
        }
        self.backlogs.flush(&mut self.cx);
        for message in self.cx.outbox.take_stored("pool") {
            let lane: usize = message.routing_key.rsplit('.').next().unwrap().parse().unwrap();
            self.lanes[lane].push_back(message);
        }
    }

    /// Reads what domain 0, which must be the only one, wants from the lanes.
    fn refill(&mut self) {
        self.backlogs.set_readiness(0, Some(READY), &self.cx);
        self.backlogs.fetch(false, &mut self.cx);
        for output in std::mem::take(&mut self.cx.outputs) {
            let Output::Fetch(Fetch::Lane(lane), _) = output else { continue };
            self.backlogs.begin_message(lane, false);
            for mut segment in
                pack::unpack::<Segment>(&self.lanes[lane].pop_front().unwrap().body).unwrap()
            {
                let taken =
                    self.backlogs.offer(lane, id(0), &mut segment, READY, &mut self.cx).unwrap();
                segment.tasks.iter().for_each(|task| self.insert(0, task.order as usize));
                self.backlogs.count_as_read(taken, &mut self.cx);
                self.backlogs.set_readiness(0, Some(READY), &self.cx);
            }
        }
    }
}

#[test]
fn a_backlog_far_larger_than_memory_comes_back_whole_and_in_order() {
    let mut rig = Rig::new();
    (1..=1000).for_each(|key| rig.insert(0, key));
    assert_eq!(rig.backlogs.waiting(0), 1000);
    for key in 1..=1000 {
        rig.refill();
        assert!(rig.backlogs.check().len() <= 100);
        assert_eq!(rig.backlogs.pop(id(0), &mut rig.cx), Some(key));
    }
    assert_eq!((rig.backlogs.waiting(0), rig.backlogs.lanes_in_use()), (0, 0));
}

#[test]
fn a_flood_goes_to_a_lane_and_a_small_backlog_beside_it_stays_in_memory() {
    let mut rig = Rig::new();
    (1..=5).for_each(|key| rig.insert(0, key));
    (6..=1000).for_each(|key| rig.insert(1, key));
    assert_eq!([0, 1].map(|domain| rig.backlogs.has_tasks_in_lanes(domain)), [false, true]);
    assert!(rig.cx.changes.domains.contains(&1) && !rig.cx.changes.domains.contains(&0));
}

#[test]
fn a_purge_covers_what_was_in_the_lanes_and_not_what_is_written_later() {
    let mut rig = Rig::new();
    (1..=500).for_each(|key| rig.insert(1, key));
    let (places, in_memory) = (rig.backlogs.end_places(1), rig.backlogs.in_memory() as u64);
    rig.backlogs.set_purged(1, &places, &mut rig.cx);
    (501..=700).for_each(|key| rig.insert(1, key));
    assert_eq!(rig.backlogs.waiting(1), in_memory + 200);
    assert!(rig.backlogs.may_hold(1, &Scope { places, ..Scope::default() }));
}

#[test]
fn tasks_are_reported_missing_only_once_their_lane_has_long_been_empty() {
    let mut rig = Rig::new();
    (1..=500).for_each(|key| rig.insert(0, key));
    let in_lane = 500 - rig.backlogs.in_memory() as u64;
    for (writes_are_stuck, missing) in [(false, 0), (true, 0), (false, 0), (false, in_lane)] {
        rig.backlogs.found_empty(0, writes_are_stuck, &mut rig.cx);
        assert_eq!((rig.backlogs.missing(), rig.backlogs.waiting(0)), (missing, 500 - missing));
        rig.cx.now += 60 * SECOND;
    }
}
