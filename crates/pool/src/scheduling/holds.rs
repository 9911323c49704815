//! Holds on a domain, or with no domain on the whole pool.

use tds_scheduler::{Hold, Micros};

use super::Scheduling;
use crate::{
    context::{Context, Event},
    keys::DomainKey,
};

impl Scheduling {
    /// Returns whether it was free until now, unless this changes nothing.
    pub(crate) fn hold(
        &mut self,
        domain: Option<DomainKey>,
        until: Micros,
        cx: &mut Context,
    ) -> Option<bool> {
        let was_free = self.held_for(domain, cx.now).is_none();
        self.change_hold(domain, |hold| hold.extend(until), cx).then_some(was_free)
    }

    pub(crate) fn lift_hold(&mut self, domain: Option<DomainKey>, cx: &mut Context) {
        let now = cx.now;
        self.change_hold(domain, |hold| hold.lift(now), cx);
    }

    pub(crate) fn held_for(&self, domain: Option<DomainKey>, now: Micros) -> Option<Micros> {
        domain.map_or(&self.hold, |key| &self.domains[key].hold).remaining(now)
    }

    fn change_hold(
        &mut self,
        domain: Option<DomainKey>,
        change: impl FnOnce(&mut Hold) -> bool,
        cx: &mut Context,
    ) -> bool {
        let has_changed = change(domain.map_or(&mut self.hold, |key| &mut self.domains[key].hold));
        cx.changes.pool |= has_changed && domain.is_none();
        if let Some(key) = domain.filter(|_| has_changed) {
            cx.changes.domains.insert(key);
            cx.emit(Event::DomainChanged(key));
        }
        has_changed
    }
}
