//! Applying the reserve: which domains may take the last slots of their group.
//!
//! `capacity` is always the most tasks that the group can run at once, if that is known.

use tds_scheduler::{Micros, SECOND};

use super::{Domain, Group, Scheduling};
use crate::{context::Context, keys::DomainKey};

/// This many quiet domains are remembered while they are idle. One is enough to keep a reserve.
pub(super) const MAX_REMEMBERED: usize = 256;
/// The journal is told of a quiet domain's activity this often.
const RENEW_QUIET: Micros = 60 * SECOND;

/// How many of `slots` are kept free, when these groups share them. A domain keeps none from itself.
fn reserve_of(groups: &[Group], slots: u32, is_quiet_itself: bool, cx: &Context) -> u32 {
    let quiet = || groups.iter().map(|group| group.quiet_domains).sum::<usize>();
    match cx.settings.reserve {
        Some(fixed) => fixed.min(slots.saturating_sub(1)),
        None if quiet() <= usize::from(is_quiet_itself) => 0,
        None => groups.iter().map(|group| group.reserve.size(cx.now, slots)).max().unwrap_or(0),
    }
}

impl Group {
    /// Replaces what the domain adds to the counts.
    pub(super) fn recount(&mut self, domain: &mut Domain, untrusted: u32, is_quiet: bool) {
        self.untrusted = self.untrusted + untrusted - domain.untrusted;
        self.quiet_domains =
            self.quiet_domains + usize::from(is_quiet) - usize::from(domain.is_quiet);
        (domain.untrusted, domain.is_quiet) = (untrusted, is_quiet);
    }
}

impl Scheduling {
    pub(crate) fn reserve(
        &self,
        group: usize,
        capacity: Option<u32>,
        is_quiet_itself: bool,
        cx: &Context,
    ) -> u32 {
        reserve_of(&self.groups[group..=group], capacity.unwrap_or(0), is_quiet_itself, cx)
    }

    /// Whether only the reserve is left for domains that are not trusted.
    fn is_down_to_reserve(
        &self,
        group: usize,
        capacity: Option<u32>,
        is_quiet_itself: bool,
        cx: &Context,
    ) -> bool {
        let is_down = |groups: &[Group], slots| {
            let reserve = reserve_of(groups, slots, is_quiet_itself, cx);
            reserve > 0 && groups.iter().map(|it| it.untrusted).sum::<u32>() >= slots - reserve
        };
        let is_near = |&slots: &u32| {
            cx.settings.reserve.is_some() || self.groups[group].untrusted >= slots - slots / 4
        };
        // Several groups share the pool's `max_running`, so that has a reserve of its own.
        let shared = cx.settings.max_running.filter(|_| self.groups.len() > 1);
        capacity.filter(is_near).is_some_and(|slots| is_down(&self.groups[group..=group], slots))
            || shared.is_some_and(|slots| is_down(&self.groups, slots))
    }

    /// The domain whose turn it is in the group.
    pub(crate) fn next_domain(
        &mut self,
        group: usize,
        capacity: Option<u32>,
        cx: &Context,
    ) -> Option<DomainKey> {
        if !self.is_down_to_reserve(group, capacity, false, cx) {
            let turns = &self.groups[group].turns;
            return if self.debt.is_some() { turns.next_unbarred() } else { turns.next() };
        }
        loop {
            let key = self.groups[group].turns.next_unbarred()?;
            let domain = &self.domains[key];
            let trusted_from = domain.habits.trusted_from(cx.now, &self.groups[group].reserve);
            if trusted_from.is_some_and(|from| from <= cx.now)
                || !self.is_down_to_reserve(group, capacity, domain.is_quiet, cx)
            {
                return Some(key);
            }
            self.groups[group].turns.bar(key, &mut self.domains[key].account);
            trusted_from.into_iter().for_each(|from| self.set_wake_up(key, from));
        }
    }

    pub(super) fn update_habits(&mut self, key: DomainKey, waiting: u64, now: Micros) {
        let domain = &mut *self.domains[key];
        let group = &mut self.groups[domain.group];
        if domain.paused || self.paused {
            domain.habits.excuse();
        }
        domain.habits.has(now, waiting, domain.in_flight.into());
        let trusted_from = domain.habits.trusted_from(now, &group.reserve);
        let untrusted =
            if trusted_from.is_some_and(|from| from <= now) { 0 } else { domain.in_flight };
        let is_quiet = domain.habits.is_quiet(now) && !domain.paused;
        group.recount(domain, untrusted, is_quiet);
        // During a debt, a barred domain gets no turn even if slots are free.
        if trusted_from.is_some() || self.debt.is_some() {
            // If it is not trusted yet, its next turn sets a wake-up.
            group.turns.unbar(key, &mut domain.account);
        }
    }

    /// Keeps some quiet domains in memory and in the journal, so that the reserve outlasts a hand-over.
    pub(crate) fn remember_if_quiet(&mut self, key: DomainKey, cx: &mut Context) {
        let domain = &mut self.domains[key];
        let (was_remembered, active) = (domain.quiet_since > 0, domain.habits.last_active());
        let matters = cx.settings.reserve.is_none() && cx.settings.passthrough_queue.is_none();
        let has_room = was_remembered || self.remembered < MAX_REMEMBERED;
        let remembers = domain.is_quiet && matters && has_room;
        if remembers != was_remembered || (remembers && active > domain.quiet_since + RENEW_QUIET) {
            domain.quiet_since = if remembers { active } else { 0 };
            self.remembered =
                self.remembered + usize::from(remembers) - usize::from(was_remembered);
            cx.changes.domains.insert(key);
        }
    }
}
