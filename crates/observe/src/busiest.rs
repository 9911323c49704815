//! Which names get series of their own.
//!
//! The first [`NAMED`] names get one at once. Later ones are counted together, while a
//! Misra-Gries summary watches for one that is twice as busy as the least busy name. That one takes
//! over. The series that it displaces stands still and stays for a while, so no count ever moves
//! or is lost to a scraper.

use std::{borrow::Cow, time::Duration};

// Every table here is small, so names that collide on purpose cost little.
use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use tds_wire::DomainName;

/// The label value of everything that has no series of its own.
pub(crate) const OTHER: &str = "(other)";

/// A name's label value. One that could be taken for [`OTHER`] gets a second pair of brackets.
pub(crate) fn label(name: &str) -> Cow<'_, str> {
    let is_like_other = name.contains(OTHER) && name.trim_matches(['(', ')']) == "other";
    if is_like_other { format!("({name})").into() } else { name.into() }
}

const NAMED: usize = 50;
/// This includes the names that were displaced.
const MAX_SERIES: usize = 100;
const MAX_CANDIDATES: usize = 256;
/// Less busy than this, a name displaces no other.
const LOWEST_BAR: u64 = 32;
const HALF_LIFE: Duration = Duration::from_secs(30);
const DISPLACED_STAYS: Duration = Duration::from_secs(600);
const IDLE_STAYS: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default)]
pub(crate) struct BusiestNames<T> {
    named: IndexMap<DomainName, Entry<T>, RandomState>,
    displaced: HashMap<DomainName, Entry<T>>,
    other: Option<T>,
    candidates: HashMap<DomainName, u64>,
    /// No candidate below this can be busy enough. It spares most of them the search.
    bar: u64,
    aged_at: Duration,
}

#[derive(Clone, Debug, Default)]
struct Entry<T> {
    value: T,
    busyness: u64,
    used_at: Duration,
}

impl<T: Default> BusiestNames<T> {
    /// Where to count `events` more events of this name.
    pub(crate) fn entry(&mut self, name: &DomainName, events: u64, now: Duration) -> &mut T {
        self.age(now);
        let place = self.named.get_index_of(name).or_else(|| self.consider(name, events, now));
        let Some(place) = place else { return self.other() };
        let entry = &mut self.named[place];
        entry.busyness += events;
        entry.used_at = now;
        &mut entry.value
    }

    pub(crate) fn other(&mut self) -> &mut T {
        self.other.get_or_insert_default()
    }

    pub(crate) fn named(&self) -> impl Iterator<Item = (&DomainName, &T)> {
        self.named.iter().map(|(name, entry)| (name, &entry.value))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let entries = self.named.values_mut().chain(self.displaced.values_mut());
        entries.map(|entry| &mut entry.value).chain(&mut self.other)
    }

    /// Every label value, in order.
    pub(crate) fn series(&self) -> Vec<(Cow<'_, str>, &T)> {
        let entries = self.named.iter().chain(&self.displaced);
        let mut series: Vec<_> = entries.map(|(name, entry)| (label(name), &entry.value)).collect();
        series.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        series.extend(self.other.iter().map(|other| (OTHER.into(), other)));
        series
    }

    pub(crate) fn age(&mut self, now: Duration) {
        let halvings = now.saturating_sub(self.aged_at).as_secs() / HALF_LIFE.as_secs();
        if halvings == 0 {
            return;
        }
        (self.aged_at, self.bar) = (now, 0);
        let halvings = halvings.min(63);
        self.named.retain(|_, entry| {
            entry.busyness >>= halvings;
            now < entry.used_at + IDLE_STAYS
        });
        self.displaced.retain(|_, entry| now < entry.used_at + DISPLACED_STAYS);
        self.candidates.retain(|_, busyness| {
            *busyness >>= halvings;
            *busyness > 0
        });
    }

    /// The name's place, if it gets one.
    fn consider(&mut self, name: &DomainName, events: u64, now: Duration) -> Option<usize> {
        let has_room = self.named.len() + self.displaced.len() < MAX_SERIES
            || self.displaced.contains_key(name);
        let is_chosen = has_room
            && (self.named.len() < NAMED || self.outdoes_the_least_busy(name, events, now));
        is_chosen.then(|| {
            let mut entry = self.displaced.remove(name).unwrap_or_default();
            entry.busyness = self.candidates.remove(name).unwrap_or_default();
            self.named.insert_full(name.clone(), entry).0
        })
    }

    /// If the name is busy enough, this also displaces the least busy one.
    fn outdoes_the_least_busy(&mut self, name: &DomainName, events: u64, now: Duration) -> bool {
        let busyness = self.count_candidate(name, events);
        if busyness < self.bar.max(LOWEST_BAR) {
            return false;
        }
        let least = self.named.iter().min_by_key(|(_, entry)| entry.busyness);
        let Some((least, entry)) = least else { return true };
        self.bar = 2 * entry.busyness;
        if busyness < self.bar {
            return false;
        }
        let displaced = self.named.swap_remove_entry(&least.clone());
        self.displaced
            .extend(displaced.map(|(name, entry)| (name, Entry { used_at: now, ..entry })));
        true
    }

    fn count_candidate(&mut self, name: &DomainName, events: u64) -> u64 {
        if let Some(busyness) = self.candidates.get_mut(name) {
            *busyness += events;
            return *busyness;
        }
        if self.candidates.len() >= MAX_CANDIDATES {
            self.candidates.retain(|_, busyness| {
                *busyness = busyness.saturating_sub(events);
                *busyness > 0
            });
            return 0;
        }
        self.candidates.insert(name.clone(), events);
        events
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn count(names: &mut BusiestNames<u64>, name: &str, secs: u64) {
        *names.entry(&DomainName::new(name).unwrap(), 1, Duration::from_secs(secs)) += 1;
    }

    fn counts(names: &BusiestNames<u64>) -> BTreeMap<String, u64> {
        names.series().into_iter().map(|(label, &count)| (label.into(), count)).collect()
    }

    #[test]
    fn no_name_shares_a_label_with_another_or_with_the_rest() {
        let mut names = BusiestNames::default();
        ["other", "(other)", "((other))"].iter().for_each(|name| count(&mut names, name, 0));
        *names.other() += 5;
        let labels = [("other", 1), ("((other))", 1), ("(((other)))", 1), (OTHER, 5)];
        assert_eq!(counts(&names), labels.map(|(label, count)| (label.into(), count)).into());
    }

    #[test]
    fn a_busy_latecomer_is_named_among_thousands_of_strays() {
        let mut names = BusiestNames::default();
        for stray in 0..20_000 {
            count(&mut names, &format!("stray{stray}"), 0);
            if stray > 1000 && stray % 20 == 0 {
                count(&mut names, "busy", 0);
            }
        }
        let counts = counts(&names);
        assert!(counts["busy"] > 850, "{counts:?}");
        assert_eq!(counts.len(), NAMED + 2);
        assert!(names.candidates.len() <= MAX_CANDIDATES);
    }

    #[test]
    fn no_count_moves_or_vanishes_while_names_displace_each_other() {
        let mut names = BusiestNames::default();
        let (mut before, mut total) = (BTreeMap::new(), 0);
        for turn in 0..400 {
            for _ in 0..turn {
                count(&mut names, &format!("d{}", turn % 170), turn);
            }
            total += turn;
            let after = counts(&names);
            assert!(before.iter().all(|(label, count)| after[label] >= *count));
            assert_eq!(after.values().sum::<u64>(), total);
            assert!(after.len() <= MAX_SERIES + 1);
            before = after;
        }
        assert!(!names.displaced.is_empty());
    }

    #[test]
    fn names_that_fall_silent_make_room_for_a_quiet_one() {
        let mut names = BusiestNames::default();
        (0..NAMED).for_each(|old| count(&mut names, &format!("old{old}"), 0));
        count(&mut names, "new", 60);
        count(&mut names, "new", IDLE_STAYS.as_secs());
        assert_eq!(counts(&names), [("new".into(), 1), (OTHER.into(), 1)].into());
    }
}
