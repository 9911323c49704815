//! Which names get series of their own.
//!
//! The first [`NAMED`] names get one at once. Later ones are counted together, while a
//! Misra-Gries summary watches for one that is twice as busy as the least busy name. That one takes
//! over. The series that it displaces stands still and stays for a while, so no count ever moves
//! or is lost to a scraper.

use std::{collections::HashMap, time::Duration};

use tds_wire::Name;

/// The label value of everything that has no series of its own. No name has brackets.
pub(crate) const OTHER: &str = "(other)";

const NAMED: usize = 50;
/// Displaced names included.
const MAX_SERIES: usize = 100;
const MAX_CANDIDATES: usize = 256;
/// Less busy than this, a name displaces no other.
const LOWEST_BAR: u64 = 32;
const HALF_LIFE: Duration = Duration::from_secs(30);
const DISPLACED_STAYS: Duration = Duration::from_secs(600);
const IDLE_STAYS: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default)]
pub(crate) struct Roster<T> {
    named: HashMap<Name, Entry<T>>,
    displaced: HashMap<Name, Entry<T>>,
    other: Option<T>,
    candidates: HashMap<Name, u64>,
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

impl<T: Default> Roster<T> {
    /// Where to count `events` more events of this name.
    pub(crate) fn entry(&mut self, name: &Name, events: u64, now: Duration) -> &mut T {
        self.age(now);
        if !self.named.contains_key(name) {
            self.consider(name, events, now);
        }
        match self.named.get_mut(name) {
            Some(entry) => {
                entry.busyness += events;
                entry.used_at = now;
                &mut entry.value
            }
            None => self.other.get_or_insert_default(),
        }
    }

    pub(crate) fn other(&mut self) -> &mut T {
        self.other.get_or_insert_default()
    }

    pub(crate) fn named(&self) -> impl Iterator<Item = (&Name, &T)> {
        self.named.iter().map(|(name, entry)| (name, &entry.value))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let entries = self.named.values_mut().chain(self.displaced.values_mut());
        entries.map(|entry| &mut entry.value).chain(&mut self.other)
    }

    /// Every label value, in order.
    pub(crate) fn series(&self) -> Vec<(&str, &T)> {
        let entries = self.named.iter().chain(&self.displaced);
        let mut series: Vec<_> = entries.map(|(name, entry)| (&**name, &entry.value)).collect();
        series.sort_unstable_by_key(|&(label, _)| label);
        series.extend(self.other.iter().map(|other| (OTHER, other)));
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

    fn consider(&mut self, name: &Name, events: u64, now: Duration) {
        let has_room = self.named.len() + self.displaced.len() < MAX_SERIES
            || self.displaced.contains_key(name);
        if !has_room {
            return;
        }
        if self.named.len() < NAMED || self.outdoes_the_least_busy(name, events, now) {
            let mut entry = self.displaced.remove(name).unwrap_or_default();
            entry.busyness = self.candidates.remove(name).unwrap_or_default();
            self.named.insert(name.clone(), entry);
        }
    }

    /// If so, it displaces that one.
    fn outdoes_the_least_busy(&mut self, name: &Name, events: u64, now: Duration) -> bool {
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
        let displaced = self.named.remove_entry(&least.clone());
        self.displaced
            .extend(displaced.map(|(name, entry)| (name, Entry { used_at: now, ..entry })));
        true
    }

    fn count_candidate(&mut self, name: &Name, events: u64) -> u64 {
        if self.candidates.len() >= MAX_CANDIDATES && !self.candidates.contains_key(name) {
            self.candidates.retain(|_, busyness| {
                *busyness = busyness.saturating_sub(events);
                *busyness > 0
            });
            return 0;
        }
        let busyness = self.candidates.entry(name.clone()).or_default();
        *busyness += events;
        *busyness
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn count(roster: &mut Roster<u64>, name: &str, secs: u64) {
        *roster.entry(&Name::new(name).unwrap(), 1, Duration::from_secs(secs)) += 1;
    }

    fn counts(roster: &Roster<u64>) -> BTreeMap<String, u64> {
        roster.series().into_iter().map(|(label, &count)| (label.into(), count)).collect()
    }

    #[test]
    fn a_busy_latecomer_is_named_among_thousands_of_strays() {
        let mut roster = Roster::default();
        for stray in 0..20_000 {
            count(&mut roster, &format!("stray{stray}"), 0);
            if stray > 1000 && stray % 20 == 0 {
                count(&mut roster, "busy", 0);
            }
        }
        let counts = counts(&roster);
        assert!(counts["busy"] > 850, "{counts:?}");
        assert_eq!(counts.len(), NAMED + 2);
        assert!(roster.candidates.len() <= MAX_CANDIDATES);
    }

    #[test]
    fn no_count_moves_or_vanishes_while_names_displace_each_other() {
        let mut roster = Roster::default();
        let (mut before, mut total) = (BTreeMap::new(), 0);
        for turn in 0..400 {
            for _ in 0..turn {
                count(&mut roster, &format!("d{}", turn % 170), turn);
            }
            total += turn;
            let after = counts(&roster);
            assert!(before.iter().all(|(label, count)| after[label] >= *count));
            assert_eq!(after.values().sum::<u64>(), total);
            assert!(after.len() <= MAX_SERIES + 1);
            before = after;
        }
        assert!(!roster.displaced.is_empty());
    }

    #[test]
    fn names_that_fall_silent_make_room_for_a_quiet_one() {
        let mut roster = Roster::default();
        (0..NAMED).for_each(|old| count(&mut roster, &format!("old{old}"), 0));
        count(&mut roster, "new", 60);
        count(&mut roster, "new", IDLE_STAYS.as_secs());
        assert_eq!(counts(&roster), [("new".into(), 1), (OTHER.into(), 1)].into());
    }
}
