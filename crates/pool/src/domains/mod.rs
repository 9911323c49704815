//! Which domains the pool knows, and their settings. A domain exists only while there is something
//! to remember about it. All are visited in rounds, a few in each turn, so that no turn grows with
//! their number. A visit applies new settings, forgets what is over, and adds to the pool's totals.

mod totals;

use std::{collections::HashMap, ops::Range, sync::Arc};

use slab::Slab;
use tds_config::{DomainSettings, PoolSettings};
use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::DomainName;

pub(crate) use self::totals::{Demand, Totals};
use crate::{context::Context, keys::DomainKey};

/// Past this, a task for one more domain is rejected.
pub(crate) const MAX_DOMAINS: usize = 2_000_000;
pub(crate) const VISITS_PER_TURN: usize = 512;
const BETWEEN_VISITS: Micros = 5 * MILLISECOND;

#[derive(Debug, Default)]
pub(crate) struct Domains {
    entries: Slab<Domain>,
    keys: HashMap<DomainName, DomainKey>,
    /// It rises when a domain may have to follow new settings, or move to another group.
    revision: u32,
    round: Option<Round>,
    /// Whether someone waits for this round, and whether someone waits for another after it.
    is_hurried: bool,
    wants_another: bool,
    /// Those of the last whole round.
    totals: Totals,
    /// Status commands that wait for a round: the token, the domain if one was named, and when.
    questions: Vec<(u64, Option<DomainName>, Micros)>,
}

#[derive(Debug)]
struct Domain {
    name: DomainName,
    settings: Arc<DomainSettings>,
    revision: u32,
}

#[derive(Debug)]
struct Round {
    next: DomainKey,
    due: Micros,
    totals: Totals,
}

impl Domains {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// No key is as high as this.
    pub(crate) fn key_limit(&self) -> DomainKey {
        self.entries.capacity()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = DomainKey> {
        self.entries.iter().map(|(key, _)| key)
    }

    pub(crate) fn contains(&self, key: DomainKey) -> bool {
        self.entries.contains(key)
    }

    pub(crate) fn find(&self, name: &str) -> Option<DomainKey> {
        self.keys.get(name).copied()
    }

    pub(crate) fn has_room_for(&self, name: &str) -> bool {
        self.len() < MAX_DOMAINS || self.keys.contains_key(name)
    }

    pub(crate) fn name(&self, key: DomainKey) -> &DomainName {
        &self.entries[key].name
    }

    pub(crate) fn settings(&self, key: DomainKey) -> &Arc<DomainSettings> {
        &self.entries[key].settings
    }

    pub(crate) fn add(&mut self, name: DomainName, pool: &PoolSettings) -> DomainKey {
        let (settings, revision) = (pool.domain(&name), self.revision);
        let key = self.entries.insert(Domain { name: name.clone(), settings, revision });
        self.keys.insert(name, key);
        key
    }

    pub(crate) fn remove(&mut self, key: DomainKey) {
        self.keys.remove(&self.entries.remove(key).name);
    }

    /// Gives back memory if most domains have gone. Returns whether they have.
    pub(crate) fn shrink(&mut self) -> bool {
        let is_sparse = self.keys.capacity() > 4 * self.len() + 64;
        if is_sparse {
            self.entries.shrink_to_fit();
            self.keys.shrink_to_fit();
        }
        is_sparse
    }

    /// The settings have changed, or which groups have workers.
    pub(crate) fn outdate_all(&mut self, now: Micros) {
        self.revision = self.revision.wrapping_add(1);
        self.hurry_round(now);
    }

    pub(crate) fn outdate(&mut self, key: DomainKey) {
        self.entries[key].revision = self.revision.wrapping_sub(1);
    }

    /// Brings the domain's settings up to date. Returns whether it was outdated.
    pub(crate) fn revise(&mut self, key: DomainKey, pool: &PoolSettings) -> bool {
        let domain = &mut self.entries[key];
        let was_outdated = std::mem::replace(&mut domain.revision, self.revision) != self.revision;
        if was_outdated {
            domain.settings = pool.domain(&domain.name);
        }
        was_outdated
    }

    pub(crate) fn begin_round(&mut self, now: Micros) {
        self.round.get_or_insert_with(|| Round { next: 0, due: now, totals: Totals::new(now) });
    }

    /// Has every domain visited from now on, as soon as can be.
    fn hurry_round(&mut self, now: Micros) {
        self.round.take_if(|round| round.next == 0);
        (self.is_hurried, self.wants_another) = (true, self.round.is_some());
        self.begin_round(now);
    }

    /// The keys to visit now, and the totals to add them to. Give both to [`Self::end_visits`].
    pub(crate) fn begin_visits(&mut self, cx: &mut Context) -> Option<(Range<DomainKey>, Totals)> {
        let Round { next, totals, .. } =
            self.round.take_if(|round| self.is_hurried || cx.has_come(round.due))?;
        Some((next..self.key_limit().min(next + VISITS_PER_TURN), totals))
    }

    /// Returns whether the round is over.
    pub(crate) fn end_visits(&mut self, next: DomainKey, totals: Totals, cx: &mut Context) -> bool {
        let is_over = next >= self.key_limit();
        if is_over {
            (self.totals, self.is_hurried) = (totals, std::mem::take(&mut self.wants_another));
            if self.is_hurried {
                self.begin_round(cx.now);
            }
        } else {
            self.round = Some(Round { next, due: cx.now + BETWEEN_VISITS, totals });
        }
        if let Some(round) = &self.round {
            cx.wake_at(if self.is_hurried { cx.now } else { round.due });
        }
        is_over
    }

    pub(crate) fn ask_for_status(&mut self, token: u64, domain: Option<DomainName>, now: Micros) {
        self.questions.push((token, domain, now));
        self.hurry_round(now);
    }

    /// The questions that are older than the totals, if the rest `is_known` since they were asked too.
    pub(crate) fn take_answerable(
        &mut self,
        is_known: impl Fn(Micros) -> bool,
    ) -> Vec<(u64, Option<DomainName>)> {
        let answerable =
            self.questions.extract_if(.., |it| self.totals.began >= it.2 && is_known(it.2));
        answerable.map(|(token, domain, _)| (token, domain)).collect()
    }

    pub(crate) fn check(&self) {
        assert!(self.entries.iter().all(|(key, domain)| self.find(&domain.name) == Some(key)));
        assert_eq!(self.entries.len(), self.keys.len());
    }

    pub(crate) fn totals(&self) -> &Totals {
        &self.totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn domains(count: usize, cx: &Context) -> Domains {
        let mut domains = Domains::default();
        (0..count).for_each(|it| _ = domains.add(it.to_string().parse().unwrap(), &cx.settings));
        domains
    }

    /// Returns the first key that was visited, and whether the round is over.
    fn visit(domains: &mut Domains, cx: &mut Context) -> Option<(DomainKey, bool)> {
        let (keys, totals) = domains.begin_visits(cx)?;
        Some((keys.start, domains.end_visits(keys.end, totals, cx)))
    }

    #[test]
    fn a_round_pauses_between_visits_and_a_hurried_one_is_followed_by_a_whole_one() {
        let cx = &mut Context::for_test(PoolSettings::default());
        let domains = &mut domains(1000, cx);
        domains.begin_round(cx.now);
        assert_eq!([visit(domains, cx), visit(domains, cx)], [Some((0, false)), None]);
        assert_eq!(cx.wake, cx.now + BETWEEN_VISITS);

        cx.now += 1;
        domains.hurry_round(cx.now);
        let visits = Vec::from_iter(std::iter::from_fn(|| visit(domains, cx)));
        assert_eq!(visits, [(512, true), (0, false), (512, true)]);
        assert_eq!(domains.totals().began, cx.now);
    }

    #[test]
    fn a_domain_takes_new_settings_once() {
        let cx = &Context::for_test(PoolSettings::default());
        let mut domains = domains(1, cx);
        let each_domain = Arc::new(DomainSettings { weight: 3.0, ..DomainSettings::default() });
        let settings = PoolSettings { each_domain, ..PoolSettings::default() };
        assert!(!domains.revise(0, &settings));
        domains.outdate_all(cx.now);
        assert_eq!([domains.revise(0, &settings), domains.revise(0, &settings)], [true, false]);
        assert_eq!(domains.settings(0).weight, 3.0);
    }
}
