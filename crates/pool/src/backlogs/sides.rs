//! Side backlogs, which hold the tasks of blocked keys.
//!
//! A domain can have tens of thousands, so nothing that happens for each task looks at them all.

use std::collections::BTreeMap;

use tds_scheduler::Micros;
use tds_wire::topology::MAX_LANES;

use super::{Backlogs, Entry, backlog::Backlog, lane::Lane};
use crate::{
    context::Context,
    keys::{BacklogId, DomainKey, KeyHash},
    record::SideRecord,
};

/// One domain's side backlogs.
#[derive(Debug, Default)]
pub(super) struct Sides {
    pub(super) backlogs: BTreeMap<KeyHash, Box<Side>>,
    /// Their tasks that wait and that are purged, and how many of them have tasks in lanes.
    pub(super) waiting: u64,
    pub(super) purged: u64,
    pub(super) spilled: usize,
    /// How many of them want to read each lane. The lanes count those only while the domain `may_read`.
    pub(super) wanting: [usize; MAX_LANES],
    pub(super) may_read: bool,
}

#[derive(Debug, Default)]
pub(super) struct Side {
    pub(super) backlog: Backlog,
    /// What it adds to the counts of the same names.
    waiting: u64,
    purged: u64,
    /// Whether its key lets it go on soon.
    pub(super) is_due_soon: bool,
}

impl Sides {
    pub(super) fn set_may_read(&mut self, may_read: bool, lanes: &mut [Lane]) {
        if std::mem::replace(&mut self.may_read, may_read) != may_read {
            for (lane, wanting) in lanes.iter_mut().zip(self.wanting) {
                lane.wanting =
                    if may_read { lane.wanting + wanting } else { lane.wanting - wanting };
            }
        }
    }
}

impl Backlogs {
    fn side(&self, domain: DomainKey, key: KeyHash) -> Option<&Side> {
        self.sides.get(domain)?.backlogs.get(&key).map(Box::as_ref)
    }

    pub(super) fn sides_of(&self, domain: DomainKey) -> impl Iterator<Item = (KeyHash, &Backlog)> {
        let sides = self.sides.get(domain).into_iter().flat_map(|sides| &sides.backlogs);
        sides.map(|(&key, side)| (key, &side.backlog))
    }

    /// The key's tasks with those that are purged, when the first is due, and that one if it is at hand.
    pub(crate) fn side_front(
        &self,
        domain: DomainKey,
        key: KeyHash,
    ) -> (u64, Micros, Option<Entry>) {
        let Some(Side { backlog, .. }) = self.side(domain, key) else { return (0, 0, None) };
        let due_us =
            backlog.first_due().filter(|_| backlog.purged() == 0 || backlog.first().is_some());
        (backlog.len(), due_us.unwrap_or(0), backlog.first().copied())
    }

    /// Call it after every change to a side backlog. An empty one is dropped.
    pub(crate) fn recount_side(
        &mut self,
        domain: DomainKey,
        key: KeyHash,
        is_due_soon: bool,
        cx: &Context,
    ) {
        let low_water = 2 * self.segment_load(cx) * usize::from(is_due_soon);
        let Some(sides) = self.sides.get_mut(domain) else { return };
        let Some(side) = sides.backlogs.get_mut(&key) else { return };
        let purged = side.backlog.purged();
        let waiting = side.backlog.len() - purged;
        sides.waiting = sides.waiting + waiting - std::mem::replace(&mut side.waiting, waiting);
        sides.purged = sides.purged + purged - std::mem::replace(&mut side.purged, purged);
        side.is_due_soon = is_due_soon;
        let is_low = side.backlog.head_load() < low_water || purged > 0;
        let wants = side.backlog.middle.first_lane().filter(|_| is_low);
        let counts = usize::from(sides.may_read);
        if let Some(lane) = std::mem::replace(&mut side.backlog.wants, wants) {
            sides.wanting[lane] -= 1;
            self.lanes[lane].wanting -= counts;
        }
        if let Some(lane) = wants {
            sides.wanting[lane] += 1;
            self.lanes[lane].wanting += counts;
        }
        if waiting + purged == 0 {
            sides.backlogs.remove(&key);
        }
    }

    /// Whether the key of a side backlog keeps it waiting for a while.
    pub(crate) fn is_held_by_key(&self, id: BacklogId) -> bool {
        id.key().is_some_and(|key| self.side(id.domain, key).is_some_and(|side| !side.is_due_soon))
    }

    /// The domain's waiting tasks that are set aside.
    pub(crate) fn aside(&self, domain: DomainKey) -> u64 {
        self.sides.get(domain).map_or(0, |sides| sides.waiting)
    }

    /// What the domain's side backlogs now have in lanes no longer counts as waiting, and is read to be ended.
    pub(crate) fn purge_sides(&mut self, domain: DomainKey, cx: &mut Context) {
        for (&key, side) in self.sides.get_mut(domain).into_iter().flat_map(|it| &mut it.backlogs) {
            if !side.backlog.middle.is_empty() {
                side.backlog.purge_below(Some(side.backlog.middle.write()));
                cx.note_changed_in_lanes(BacklogId::side(domain, key));
            }
        }
    }

    pub(crate) fn describe_side(&self, domain: DomainKey, key: KeyHash, name: &str) -> SideRecord {
        let backlog = self.side(domain, key).map(|side| &side.backlog);
        SideRecord {
            domain: name.to_owned(),
            key,
            middles: backlog.into_iter().flat_map(|it| it.middle.records(0)).collect(),
            purged_below: backlog.and_then(|it| it.purged_below),
        }
    }

    /// The domain's first key from `first` on that has a side backlog.
    pub(crate) fn next_side(&self, domain: DomainKey, first: KeyHash) -> Option<KeyHash> {
        self.sides.get(domain)?.backlogs.range(first..).next().map(|(&key, _)| key)
    }

    pub(crate) fn restore_side(
        &mut self,
        domain: DomainKey,
        record: &SideRecord,
        after_crash: bool,
        cx: &mut Context,
    ) {
        let id = BacklogId::side(domain, record.key);
        record.middles.iter().for_each(|stored| self.restore_stretch(id, stored, after_crash, cx));
        self.get(id).purge_below(record.purged_below);
    }

    pub(super) fn check_sides(&self) {
        for (domain, sides) in self.sides.iter() {
            let sum = |figure: fn(&Backlog) -> u64| {
                self.sides_of(domain).map(|it| figure(it.1)).sum::<u64>()
            };
            assert_eq!(
                (sum(Backlog::len), sum(Backlog::purged)),
                (sides.waiting + sides.purged, sides.purged)
            );
            assert_eq!(sum(|it| u64::from(!it.middle.is_empty())), sides.spilled as u64);
            assert_eq!(
                sum(|it| it.wants.is_some().into()),
                sides.wanting.iter().sum::<usize>() as u64
            );
        }
    }
}
