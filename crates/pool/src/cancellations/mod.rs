//! The cancels and purges that may still meet a task: one that is in a lane or a delay tier, or that
//! a cancel has overtaken. Each is remembered, and journaled, for as long as it can. This part also
//! takes each purge through its steps, from the command to the answer.

mod cancels;

use std::collections::BTreeMap;

use tds_scheduler::{Micros, SECOND};
use tds_wire::{DomainName, record::Task};

use self::cancels::Cancels;
use crate::{
    batch::AfterAcks,
    context::{Context, Event, LINGER, PREDECESSOR_GONE},
    keys::{DomainKey, Table},
    lifecycle::Cancellation,
    record::{CancelCutoff, CancelRecord, Change, Claimant, Scope},
};

/// Once a pool remembers this many cancels, only domains with few of their own may add more.
pub(crate) const MAX_CANCELS: usize = 200_000;
const FEW_CANCELS: usize = 100;
/// At this many, none may.
const HARD_MAX_CANCELS: usize = MAX_CANCELS + MAX_CANCELS / 2;
/// A cancel that overtook a domain's first task makes the pool remember the domain, up to this many.
const MAX_CANCEL_ONLY_DOMAINS: usize = 20_000;
/// A purge is answered when its tasks in memory are dead letters, or else after this long.
const PURGE_PATIENCE: Micros = 3 * SECOND / 2;

#[derive(Debug, Default)]
pub(crate) struct Cancellations {
    domains: Table<Box<DomainCancellations>>,
    /// The load of all domains' cancels.
    load: usize,
    /// Until then, a delay tier may hold copies of tasks that a crash kept out of the count.
    uncounted_until: Micros,
    /// Purges that have not begun, each with the token of its command.
    requested: Vec<(u64, Option<DomainName>)>,
    /// Purges that have begun are kept by their stamps.
    unanswered: BTreeMap<u64, PurgeCommand>,
}

#[derive(Debug, Default)]
struct DomainCancellations {
    cancels: Cancels,
    purge: Option<Purge>,
}

#[derive(Clone, Copy, Debug)]
struct Purge {
    /// These two are as in a [`Scope`].
    before: u64,
    delays_end: Micros,
    /// It ends no task until a crash can no longer undo it.
    is_pending: bool,
    /// Since when it has had no task left to meet.
    idle_since: Option<Micros>,
}

#[derive(Debug)]
struct PurgeCommand {
    token: u64,
    tasks: u64,
    domains: Vec<DomainKey>,
    began: Micros,
    /// Once it has ended the tasks in memory: how many endings had been put off by then.
    last_ending: Option<u64>,
}

impl Cancellations {
    pub(crate) fn new(uncounted_until: Micros) -> Self {
        Self { uncounted_until, ..Self::default() }
    }

    pub(crate) fn uncounted_until(&self) -> Micros {
        self.uncounted_until
    }

    fn of(&mut self, domain: DomainKey) -> &mut DomainCancellations {
        self.domains.place(domain).get_or_insert_default()
    }

    fn purge(&self, domain: DomainKey) -> Option<Purge> {
        self.domains.get(domain)?.purge
    }

    pub(crate) fn covering(&self, domain: DomainKey, task: &Task) -> Option<Cancellation> {
        let purge = self.domains.get(domain)?.purge.filter(|purge| !purge.is_pending);
        let cancel = self.cancel_of(domain, task);
        Cancellation::covering(task, purge.map(|it| it.before), cancel.map(|it| it.before))
    }

    /// Whether a cancel or a purge may cover a task that has yet to meet it.
    pub(crate) fn may_cover(&self, domain: DomainKey, task: &Claimant) -> bool {
        let Some((own, arrived)) = self.domains.get(domain).zip(task.arrived()) else {
            return false;
        };
        own.purge.is_some_and(|purge| arrived < purge.before)
            || (!own.cancels.is_empty()
                && own.cancels.get(&task.id()).is_some_and(|it| arrived < it.before))
    }

    /// The last cancel with the task's id, whether or not it covers the task.
    pub(crate) fn cancel_of(&self, domain: DomainKey, task: &Task) -> Option<CancelCutoff> {
        self.domains.get(domain).filter(|it| !it.cancels.is_empty())?.cancels.get(&task.id())
    }

    pub(crate) fn has_cancels(&self, domain: DomainKey) -> bool {
        self.domains.get(domain).is_some_and(|it| !it.cancels.is_empty())
    }

    /// Whether a pool with this many domains may add one that has only sent a cancel.
    pub(crate) fn has_room_for_new_domain(&self, domains: usize) -> bool {
        self.load < MAX_CANCELS && domains.min(self.load) < MAX_CANCEL_ONLY_DOMAINS
    }

    pub(crate) fn has_room(&self, domain: DomainKey) -> bool {
        let is_few = self.domains.get(domain).is_none_or(|it| it.cancels.load() < FEW_CANCELS);
        self.load < if is_few { HARD_MAX_CANCELS } else { MAX_CANCELS }
    }

    /// Cancels must come in the order of their stamps.
    pub(crate) fn remember(&mut self, domain: DomainKey, cancel: CancelRecord, cx: &mut Context) {
        self.load += self.of(domain).cancels.insert(&cancel.id, cancel.scope.clone());
        cx.changes.records.push(Change::Cancel(cancel));
    }

    /// A cancel or a purge that has had no task to meet since this moment can be forgotten.
    pub(crate) fn idle_by(&self, lanes_may_hold_uncounted: bool, cx: &Context) -> Micros {
        let may_meet_copy = cx.now < self.uncounted_until.max(cx.began + PREDECESSOR_GONE);
        if may_meet_copy || lanes_may_hold_uncounted { 0 } else { cx.now - LINGER }
    }

    /// Forgets the domain's oldest batch of cancels, if that has not been needed since `idle_by`.
    pub(crate) fn forget_cancels(
        &mut self,
        domain: DomainKey,
        now: Micros,
        idle_by: Micros,
        is_needed: impl Fn(&Scope) -> bool,
    ) -> bool {
        let own = self.domains.get_mut(domain);
        let freed = own.map_or(0, |it| it.cancels.forget_oldest(now, idle_by, is_needed));
        self.load -= freed;
        freed > 0
    }

    /// The records of the first batch of cancels that began after `stamp`, and the stamp to go on from.
    pub(crate) fn cancels_after(
        &self,
        domain: DomainKey,
        name: &str,
        stamp: u64,
    ) -> Option<(u64, Vec<CancelRecord>)> {
        self.domains.get(domain)?.cancels.records_after(stamp, name)
    }

    pub(crate) fn request_purge(&mut self, token: u64, domain: Option<DomainName>) {
        self.requested.push((token, domain));
    }

    pub(crate) fn has_requested_purges(&self) -> bool {
        !self.requested.is_empty()
    }

    pub(crate) fn take_requested_purges(&mut self) -> Vec<(u64, Option<DomainName>)> {
        std::mem::take(&mut self.requested)
    }

    /// Has [`AfterAcks::Purge`] come once no crash can undo the purge, which covers this many `tasks`.
    pub(crate) fn begin_purge(
        &mut self,
        (token, tasks): (u64, u64),
        stamp: u64,
        domains: Vec<DomainKey>,
        cx: &mut Context,
    ) {
        cx.after_commit.after_acks.push(AfterAcks::Purge(stamp));
        let command = PurgeCommand { token, tasks, domains, began: cx.now, last_ending: None };
        self.unanswered.insert(stamp, command);
    }

    /// Replaces the domain's purge. The scope's places are for the backlogs to keep.
    pub(crate) fn set_purge(
        &mut self,
        domain: DomainKey,
        scope: &Scope,
        is_pending: bool,
        cx: &mut Context,
    ) {
        let Scope { before, delays_end, .. } = *scope;
        self.of(domain).purge = Some(Purge { before, delays_end, is_pending, idle_since: None });
        cx.changes.domains.insert(domain);
        cx.emit(Event::DomainChanged(domain));
    }

    /// The domains of the purge with this stamp that have had no later one.
    pub(crate) fn take_purged_domains(&mut self, stamp: u64) -> Vec<DomainKey> {
        let command = self.unanswered.get_mut(&stamp);
        let mut domains = command.map(|it| std::mem::take(&mut it.domains)).unwrap_or_default();
        domains.retain(|&domain| self.purge(domain).is_some_and(|it| it.before == stamp));
        domains
    }

    /// The purge has ended its tasks in memory, and `last_ending` endings have been put off so far.
    pub(crate) fn end_purge(&mut self, stamp: u64, last_ending: u64) {
        self.unanswered.entry(stamp).and_modify(|it| it.last_ending = Some(last_ending));
    }

    /// `endings_sent` is how many of the endings that were put off have been sent.
    pub(crate) fn answer_purges(&mut self, endings_sent: u64, cx: &mut Context) {
        self.unanswered.retain(|_, purge| {
            let is_over = |last| endings_sent >= last || cx.has_come(purge.began + PURGE_PATIENCE);
            let is_over = purge.last_ending.is_some_and(is_over);
            cx.after_commit.answers.extend(is_over.then_some((purge.token, purge.tasks)));
            !is_over
        });
    }

    pub(crate) fn is_purge_pending(&self, domain: DomainKey) -> bool {
        self.purge(domain).is_some_and(|purge| purge.is_pending)
    }

    pub(crate) fn is_after_purge(&self, domain: DomainKey, task: &Task) -> bool {
        self.purge(domain).is_some_and(|purge| task.arrived_us >= purge.before)
    }

    /// The scope of the domain's purge, with the backlogs' `places`.
    pub(crate) fn purge_scope(
        &self,
        domain: DomainKey,
        places: impl FnOnce() -> Vec<i64>,
    ) -> Option<Scope> {
        let Purge { before, delays_end, .. } = self.purge(domain)?;
        Some(Scope { before, places: places(), delays_end, overtakes_below: 0 })
    }

    /// Forgets the domain's purge if it has not been needed since `idle_by`. Returns whether it did.
    pub(crate) fn forget_purge(
        &mut self,
        domain: DomainKey,
        is_needed: bool,
        idle_by: Micros,
        cx: &mut Context,
    ) -> bool {
        let forgotten = self.of(domain).purge.take_if(|it| {
            it.idle_since = it.idle_since.or(Some(cx.now)).filter(|_| !is_needed && !it.is_pending);
            it.idle_since.is_some_and(|since| since <= idle_by)
        });
        cx.changes.domains.extend(forgotten.map(|_| domain));
        forgotten.is_some()
    }

    pub(crate) fn remove_domain(&mut self, domain: DomainKey) {
        self.domains.remove(domain);
    }

    pub(crate) fn shrink_domains(&mut self) {
        self.domains.shrink();
    }

    pub(crate) fn check(&self) {
        assert_eq!(self.load, self.domains.iter().map(|(_, it)| it.cancels.load()).sum::<usize>());
        assert!(self.load <= HARD_MAX_CANCELS + 3);
    }
}

#[cfg(test)]
mod tests;
