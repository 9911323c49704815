//! One tenant in one pool. It exists only while there is something to remember about it.

use std::{collections::BTreeMap, sync::Arc};

use tds_config::DomainSettings;
use tds_scheduler::{Account, Micros, PriorityShare, RunTimes, SECOND, Spent};
use tds_wire::{Name, record::Task, status::WaitReason, topology::DELAY_TIERS_MS};

use crate::{
    backlog::Backlog,
    journal::{DomainRecord, Mark},
    throttle::Throttle,
};

/// An idle domain is kept this long, with its debt and what its tasks cost.
const LINGER: Micros = 10 * SECOND;

#[derive(Debug)]
pub(crate) struct Domain {
    pub(crate) name: Name,
    pub(crate) settings: Arc<DomainSettings>,
    pub(crate) group: usize,
    pub(crate) account: Account,
    pub(crate) priorities: PriorityShare,
    pub(crate) cost: RunTimes,
    backlogs: [Option<Box<Backlog>>; 3],
    pub(crate) throttle: Throttle,
    /// Whether a timer will look at it again when its next token is there.
    pub(crate) awaits_token: bool,
    pub(crate) paused: bool,
    /// Its tasks in the owner's memory, whatever their state.
    pub(crate) held: usize,
    pub(crate) in_flight: u32,
    pub(crate) sleeping: u64,
    /// Its tasks in the delay tiers. A crash can put this a little off.
    pub(crate) delayed: u64,
    /// By then every one of those has come back at least once.
    pub(crate) delays_end: Micros,
    pub(crate) purge: Option<Mark>,
    pub(crate) cancels: BTreeMap<String, Mark>,
    pub(crate) last_active: Micros,
}

/// Why a task that comes back from a lane or a delay must not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Withdrawal {
    Cancelled,
    Purged,
}

impl Withdrawal {
    /// The reason in the result, and whether the task is kept as a dead letter.
    pub(crate) fn ending(self) -> (&'static str, bool) {
        match self {
            Self::Cancelled => ("it was cancelled", false),
            Self::Purged => ("its backlog was purged", true),
        }
    }
}

impl Mark {
    /// A task that was running at the purge was not part of the backlog.
    pub(crate) fn purges(&self, task: &Task) -> bool {
        task.history.last().map_or(0, |attempt| attempt.ended_us).max(task.arrived_us) < self.before
    }
}

impl Domain {
    pub(crate) fn new(
        name: Name,
        settings: Arc<DomainSettings>,
        group: usize,
        now: Micros,
    ) -> Self {
        Self {
            name,
            group,
            account: Account::new(settings.weight),
            priorities: PriorityShare::default(),
            cost: RunTimes::default(),
            backlogs: Default::default(),
            throttle: Throttle::new(settings.rate_limit, Spent::default(), now),
            awaits_token: false,
            paused: false,
            held: 0,
            in_flight: 0,
            sleeping: 0,
            delayed: 0,
            delays_end: 0,
            purge: None,
            cancels: BTreeMap::new(),
            last_active: now,
            settings,
        }
    }

    pub(crate) fn backlog(&mut self, rank: usize) -> &mut Backlog {
        self.backlogs[rank].get_or_insert_default()
    }

    pub(crate) fn backlogs(&self) -> impl Iterator<Item = (usize, &Backlog)> {
        (0..3).filter_map(|rank| Some((rank, self.backlogs[rank].as_deref()?)))
    }

    pub(crate) fn backlogs_mut(&mut self) -> impl Iterator<Item = (usize, &mut Backlog)> {
        let ranked = self.backlogs.iter_mut().enumerate();
        ranked.filter_map(|(rank, backlog)| Some((rank, backlog.as_deref_mut()?)))
    }

    /// For each priority, whether a task is at hand.
    pub(crate) fn heads(&self) -> [bool; 3] {
        self.backlogs
            .each_ref()
            .map(|backlog| backlog.as_ref().is_some_and(|b| b.first().is_some()))
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.backlogs().map(|(_, backlog)| backlog.len()).sum()
    }

    /// Waiting or delayed.
    pub(crate) fn unstarted(&self) -> u64 {
        self.waiting() + self.sleeping + self.delayed
    }

    pub(crate) fn running_room(&self) -> u64 {
        self.settings
            .max_running
            .map_or(u64::MAX, |most| most.saturating_sub(self.in_flight).into())
    }

    /// Which of its own limits keeps it from starting a task.
    pub(crate) fn blocker(&self, now: Micros) -> Option<WaitReason> {
        if self.paused {
            Some(WaitReason::Paused)
        } else if self.running_room() == 0 {
            Some(WaitReason::MaxRunning)
        } else {
            self.throttle.holds_until(now).map(|_| WaitReason::RateLimit)
        }
    }

    /// Whether it has tasks that only the broker holds, so that a cancel must be remembered.
    pub(crate) fn has_tasks_away(&self, now: Micros) -> bool {
        self.delayed > 0 || now <= self.delays_end || self.backlogs().any(|(_, b)| b.in_lane() > 0)
    }

    /// Covers every task that arrived before `stamp`.
    pub(crate) fn mark(&self, stamp: u64) -> Mark {
        let mut places = vec![i64::MIN; 3];
        self.backlogs().for_each(|(rank, backlog)| places[rank] = backlog.middle.write);
        Mark { before: stamp, places, delays_end: self.delays_end }
    }

    /// Whether the lane still holds a task of this priority that `mark` may cover.
    fn is_ahead(mark: &Mark, rank: usize, backlog: &Backlog) -> bool {
        backlog.in_lane() > 0
            && (backlog.middle.shaken || backlog.is_read_below(mark.places.get(rank)))
    }

    pub(crate) fn withdrawal(&self, task: &Task) -> Option<Withdrawal> {
        if self.purge.as_ref().is_some_and(|purge| purge.purges(task)) {
            return Some(Withdrawal::Purged);
        }
        if self.cancels.is_empty() {
            return None;
        }
        let cancel = self.cancels.get(&task.id())?;
        (task.arrived_us < cancel.before).then_some(Withdrawal::Cancelled)
    }

    /// Its next tasks should not be taken for cheap until a long one has ended.
    pub(crate) fn note_still_running(&mut self, so_far: Micros) {
        if self.cost.mean().is_none_or(|estimate| so_far > estimate.saturating_mul(4)) {
            self.cost.add(so_far);
        }
    }

    /// A task leaves for a delay tier.
    pub(crate) fn note_delay(&mut self, now: Micros, until: Micros) {
        let longest_tier = DELAY_TIERS_MS[DELAY_TIERS_MS.len() - 1] * 1000;
        self.delayed += 1;
        self.delays_end = self.delays_end.max(until.min(now + longest_tier));
    }

    /// Drops the marks that can meet no more tasks. Whatever was to come back from the delay tiers
    /// by `surely_back` has done so. Returns whether its record changed.
    pub(crate) fn expire(&mut self, now: Micros, surely_back: Micros) -> bool {
        let miscounted = self.delayed > 0 && self.delays_end < surely_back;
        if miscounted {
            self.delayed = 0;
        }
        let (purge, mut cancels) = (self.purge.take(), std::mem::take(&mut self.cancels));
        let is_needed = |mark: &Mark| {
            let horizon = if self.delayed == 0 { now } else { surely_back };
            mark.delays_end >= horizon
                || mark.before.saturating_add(LINGER) >= now
                || self.backlogs().any(|(rank, backlog)| Self::is_ahead(mark, rank, backlog))
        };
        cancels.retain(|_, mark| is_needed(mark));
        let purge_ended = purge.as_ref().is_some_and(|mark| !is_needed(mark));
        (self.purge, self.cancels) = (purge.filter(|_| !purge_ended), cancels);
        miscounted || purge_ended
    }

    pub(crate) fn is_forgettable(&self, now: Micros) -> bool {
        self.held == 0
            && now > self.last_active + LINGER
            && self.cancels.is_empty()
            && !self.awaits_token
            && self.waiting() == 0
            && self.record(now).is_blank()
    }

    /// What a later owner needs to know, apart from the cancels.
    pub(crate) fn record(&self, now: Micros) -> DomainRecord {
        let spilled = self.backlogs().filter(|(_, backlog)| backlog.in_lane() > 0);
        DomainRecord {
            name: self.name.to_string(),
            paused: self.paused,
            delayed: self.delayed,
            delays_end: if self.delayed > 0 || now <= self.delays_end {
                self.delays_end
            } else {
                0
            },
            spent: self.throttle.owed(now).map(Into::into),
            purge: self.purge.clone(),
            middles: spilled.map(|(_, backlog)| backlog.middle).collect(),
        }
    }

    pub(crate) fn restore(&mut self, record: DomainRecord, now: Micros) {
        self.paused = record.paused;
        (self.delayed, self.delays_end) = (record.delayed, record.delays_end);
        self.throttle =
            Throttle::new(self.settings.rate_limit, record.spent.unwrap_or_default().into(), now);
        self.purge = record.purge;
        for middle in record.middles {
            self.backlog(middle.rank as usize).middle = middle;
        }
    }
}
