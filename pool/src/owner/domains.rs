//! Keeping each domain where it belongs: in its group, awake or resting, and wanting its lane or not.

use std::{cmp::Reverse, sync::Arc};

use tds_config::{DomainSettings, PoolSettings};
use tds_scheduler::Account;
use tds_wire::Name;

use super::Owner;
use crate::{domain::Domain, group::Group, held::DomainKey};

impl Owner {
    /// Finds or creates the domain. `None` only for a name that tds would never have stored.
    pub(super) fn domain_key(&mut self, name: &str) -> Option<DomainKey> {
        if let Some(&key) = self.domain_keys.get(name) {
            return Some(key);
        }
        let name = Name::new(name).ok()?;
        let settings = self.settings.domain(&name).clone();
        let group = self.group_for(&settings);
        let key = self.domains.insert(Domain::new(name.clone(), settings, group, self.now).into());
        self.domain_keys.insert(name, key);
        Some(key)
    }

    /// Finds or creates the group. One that the settings no longer name stays, with no domains.
    pub(super) fn group_index(&mut self, name: &Name) -> usize {
        self.groups.iter().position(|group| group.name == *name).unwrap_or_else(|| {
            let passthrough = self.settings.passthrough_queue.as_deref();
            self.groups.push(Group::new(&self.pool, name.clone(), passthrough));
            self.groups.len() - 1
        })
    }

    /// The first of a domain's groups that has a worker, else the last.
    fn group_for(&self, settings: &DomainSettings) -> usize {
        let index = |name: &Name| self.groups.iter().position(|group| group.name == *name);
        let mut indexes = settings.groups.iter().filter_map(index);
        indexes
            .clone()
            .find(|&group| self.groups[group].is_live())
            .or(indexes.next_back())
            .unwrap_or(0)
    }

    /// Whether the domain could not start a task now even if it were its turn.
    pub(super) fn is_blocked(&self, domain: &Domain) -> bool {
        domain.blocker(self.now).is_some() || self.is_stranded(domain.group)
    }

    /// What `max_backlog` limits and a purge covers. With no worker, a forwarded task still waits.
    pub(super) fn backlog_of(&self, key: DomainKey) -> u64 {
        let domain = &self.domains[key];
        let untaken = if self.groups[domain.group].is_live() { 0 } else { domain.in_flight };
        domain.unstarted() + u64::from(untaken)
    }

    /// Whether the group has no worker, while another has.
    pub(super) fn is_stranded(&self, group: usize) -> bool {
        !self.groups[group].is_live() && self.groups.iter().any(Group::is_live)
    }

    /// Call it after any change to the domain's tasks, limits or group.
    pub(super) fn refresh(&mut self, key: DomainKey) {
        let blocked = self.is_blocked(&self.domains[key]);
        let low_water = 2 * self.segment_load();
        let domain = &mut self.domains[key];
        let queue = &mut self.groups[domain.group].domains;
        if domain.blocker(self.now).is_none() && domain.heads().contains(&true) {
            queue.wake(key, &mut domain.account);
        } else {
            queue.rest(&mut domain.account);
        }
        if let Some(token) = domain.throttle.holds_until(self.now).filter(|_| domain.waiting() > 0)
        {
            domain.throttle.note_hold(self.now);
            if !std::mem::replace(&mut domain.awaits_token, true) {
                self.token_timers.push(Reverse((token, key)));
            }
        }
        let purge = domain.purge.clone();
        for (rank, backlog) in domain.backlogs_mut() {
            let is_purged =
                purge.as_ref().is_some_and(|mark| backlog.is_read_below(mark.places.get(rank)));
            let runs_low = !blocked && backlog.head_load() < low_water;
            let wants = backlog.in_lane() > 0 && (runs_low || is_purged);
            if std::mem::replace(&mut backlog.wants, wants) != wants {
                let wanting = &mut self.lanes[backlog.middle.lane as usize].wanting;
                *wanting = if wants { *wanting + 1 } else { *wanting - 1 };
            }
        }
    }

    /// Wakes the domains whose token has come.
    pub(super) fn wake_throttled(&mut self) {
        while let Some(&Reverse((token, key))) = self.token_timers.peek() {
            if !self.has_come(token) {
                break;
            }
            self.token_timers.pop();
            if let Some(domain) = self.domains.get_mut(key) {
                domain.awaits_token = false;
                self.refresh(key);
            }
        }
    }

    /// Moves every domain to the group that it should now be in.
    pub(super) fn regroup(&mut self) {
        let keys: Vec<DomainKey> = self.domains.iter().map(|(key, _)| key).collect();
        for key in keys {
            let group = self.group_for(&self.domains[key].settings);
            let domain = &mut self.domains[key];
            if group != domain.group {
                self.groups[domain.group].domains.rest(&mut domain.account);
                // Usage is comparable only within a group.
                (domain.group, domain.account) = (group, Account::new(domain.settings.weight));
            }
            self.refresh(key);
        }
    }

    pub(super) fn configure(&mut self, settings: Arc<PoolSettings>) {
        self.throttle.configure(settings.rate_limit, self.now);
        self.settings = settings;
        for group in self.settings.groups() {
            self.group_index(&group);
        }
        self.token_timers.clear();
        for (_, domain) in &mut self.domains {
            domain.settings = self.settings.domain(&domain.name).clone();
            domain.throttle.configure(domain.settings.rate_limit, self.now);
            domain.awaits_token = false;
            self.groups[domain.group]
                .domains
                .set_weight(&mut domain.account, domain.settings.weight);
        }
        self.regroup();
        self.watch_depths();
        // What was forwarded under the old settings has not started, and need not.
        self.outlet_ids().for_each(|outlet| self.recall(outlet));
    }
}
