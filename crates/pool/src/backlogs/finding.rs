//! Where one task is in its backlog.

use super::{Backlogs, backlog::Backlog};
use crate::keys::{BacklogId, BacklogKind, DomainKey, TaskKey};

/// Why a record that has a task in a lane may not be its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// An earlier owner's later records may be lost.
    Inherited,
    /// Any later record may be.
    Any,
}

impl Backlogs {
    /// Whether a task with this order, which went to a lane at `stamp`, is surely still there.
    pub(crate) fn has_in_lane(
        &self,
        id: BacklogId,
        order: u64,
        stamp: u64,
        doubt: Option<Doubt>,
    ) -> bool {
        self.find(id).is_some_and(|Backlog { middle, .. }| {
            let read = match doubt {
                None => 0,
                Some(Doubt::Inherited) => middle.inherited_read_order,
                Some(Doubt::Any) => middle.read_order,
            };
            !middle.is_empty()
                && stamp >= middle.since
                && read < order
                && order <= middle.last_order
        })
    }

    /// The waiting tasks of its backlog and of higher priorities that are before the task with this
    /// order. It is in memory, or else has a `place` in a lane.
    pub(crate) fn ahead(&self, id: BacklogId, order: u64, place: Option<i64>) -> u64 {
        let is_higher = |rank| matches!(id.kind, BacklogKind::Priority(own) if rank < own);
        let higher = self.of(id.domain).filter(|&(rank, _)| is_higher(rank));
        higher.map(|(_, it)| it.len() - it.purged()).sum::<u64>()
            + self.find(id).map_or(0, |backlog| backlog.ahead(order, place))
    }

    /// Up to `most` of the domain's tasks at hand, as they would start, and then those set aside.
    pub(crate) fn next_in_line(&self, domain: DomainKey, most: usize) -> Vec<TaskKey> {
        let sides = self.sides_of(domain).map(|it| it.1).take(most);
        let heads = self.of(domain).map(|it| it.1).chain(sides).flat_map(Backlog::head);
        heads.map(|entry| entry.key).take(most).collect()
    }

    pub(super) fn find(&self, id: BacklogId) -> Option<&Backlog> {
        match id.kind {
            BacklogKind::Priority(rank) => self.domains.get(id.domain)?[rank].as_deref(),
            BacklogKind::Side(key) => Some(&self.sides.get(id.domain)?.backlogs.get(&key)?.backlog),
        }
    }
}
