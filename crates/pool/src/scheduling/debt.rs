//! Who waits while the pool's cost limit is in debt.
//!
//! The debt of an ordinary task is paid in a moment, and everyone waits for that. A task that costs
//! more than the burst could stop the pool for minutes. So its domain pays for it alone: that domain
//! waits, and the others go on at the pace of their own shares. Their tasks are paid for before they
//! start, so the debt never grows past what the dear task left. Another dear task waits too.

use tds_scheduler::Micros;

use super::Scheduling;
use crate::{context::Context, keys::DomainKey};

#[derive(Debug)]
pub(super) struct Debt {
    since: Micros,
    /// The weight of the domains that owe it.
    weight: f64,
    /// The others have spent what their shares have earned up to this moment.
    spent_until: Micros,
}

/// Whether a domain's next task can be paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Funds {
    Enough,
    /// It waits until the debt is paid, and the next domain has the turn.
    PassedOver,
    NotYet,
}

impl Scheduling {
    pub(super) fn owes(&self, key: DomainKey) -> bool {
        self.debt.as_ref().is_some_and(|debt| self.domains[key].owes_since >= debt.since)
    }

    /// One of the domain's tasks has taken more than the pool's burst.
    pub(super) fn make_debtor(&mut self, key: DomainKey, cx: &mut Context) {
        if self.cost_limit.holds_until(cx.now).is_some() && !self.owes(key) {
            let debt =
                self.debt.get_or_insert(Debt { since: cx.now, weight: 0.0, spent_until: cx.now });
            debt.weight += self.domains[key].settings.weight;
            self.domains[key].owes_since = cx.now;
            cx.changes.domains.insert(key);
        }
    }

    /// It is the domain's turn, and its next task is expected to cost `units`.
    pub(crate) fn check_funds(&mut self, key: DomainKey, units: f64, cx: &mut Context) -> Funds {
        let Some(debt) = &self.debt else { return Funds::Enough };
        if self.owes(key) || self.cost_limit.is_dear(units) {
            let domain = &mut *self.domains[key];
            self.groups[domain.group].turns.bar(key, &mut domain.account);
            return Funds::PassedOver;
        }
        let is_earned =
            cx.has_come(debt.spent_until.saturating_add(self.time_to_earn(units, debt)));
        if is_earned { Funds::Enough } else { Funds::NotYet }
    }

    /// A domain that owes nothing has used that many units.
    pub(super) fn spend_beside_debt(&mut self, units: f64, now: Micros) {
        let Some(debt) = &self.debt else { return };
        let spent_until = debt.spent_until.saturating_add(self.time_to_earn(units, debt));
        let spent_until = spent_until.max(now.saturating_sub(self.cost_limit.time_for_burst()));
        self.debt.iter_mut().for_each(|debt| debt.spent_until = spent_until);
    }

    /// How long the shares of the domains that go on take to earn that many units.
    fn time_to_earn(&self, units: f64, debt: &Debt) -> Micros {
        let turns = self.groups.iter().map(|group| &group.turns);
        let awake: f64 = turns.clone().map(|turns| turns.awake_weight()).sum();
        let barred: f64 = turns.map(|turns| turns.barred_weight()).sum();
        let going_on = Some(awake - barred).filter(|&weight| weight > 1e-6).unwrap_or(debt.weight);
        (self.cost_limit.time_for(units) * (1.0 + barred.max(debt.weight) / going_on)) as Micros
    }
}
