//! Answers to an operator's questions about what is stored.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use tds_wire::{
    DomainName, Name,
    stored::{
        DomainChange, DomainReport, ListedSchedule, Page, Refusal, ScheduleDefinition,
        ScheduleFilter,
    },
};

use super::{
    Stored,
    names::{domain_and_pool, refusal},
    schedules::{Definition, StoredSchedule},
};
use crate::{Config, Schedule, ScheduleId, ScheduleName, error::quoted, schedule::rfc_3339};

const PAGE_ENTRIES: usize = 2000;
const PAGE_BYTES: usize = 1 << 20;
/// It parts a domain from a schedule's name, and is in neither.
const SEPARATOR: char = '\n';

/// A schedule that is in force.
pub(super) struct Found<'a> {
    pub(super) id: &'a ScheduleId,
    /// It is `None` for one of the file.
    pub(super) stored: Option<&'a StoredSchedule>,
    read: Option<&'a Schedule>,
}

impl Stored {
    pub fn report(
        &self,
        domain: &str,
        pool: Option<&str>,
        config: &Config,
    ) -> Result<DomainReport, Refusal> {
        let (domain, pool) = domain_and_pool(domain, pool)?;
        // No table can have this name.
        let settings = config.shared_pool(pool.as_ref().unwrap_or(&Name::unrouted_pool()));
        Ok((*settings).clone().with_domains_of(self, pool.as_ref()).report(&domain))
    }

    pub fn list_domains(&self, after: Option<&str>) -> Page<DomainChange> {
        let start = after.map_or(Unbounded, Excluded);
        let entries = self.domains.entries.range::<_, str>((start, Unbounded));
        let (domains, last) = first_page(entries, |(_, value)| value.text().len());
        let items =
            domains.iter().flat_map(|(domain, _)| self.domains.as_changes(domain)).collect();
        Page { items, next: last.map(|at| domains[at].0.to_string()) }
    }

    /// `now` is in microseconds since 1970.
    pub fn list_schedules(
        &self,
        filter: &ScheduleFilter,
        after: Option<&str>,
        config: &Config,
        now: u64,
    ) -> Page<ListedSchedule> {
        let after = after.and_then(|text| {
            let (domain, name) = text.split_once(SEPARATOR)?;
            Some(ScheduleId { domain: domain.parse().ok()?, name: name.parse().ok()? })
        });
        let matching = self.matching(filter, after, config);
        let (found, last) = first_page(matching, |it| it.read.map_or(0, Schedule::size));
        let next =
            last.map(|at| format!("{}{SEPARATOR}{}", found[at].id.domain, found[at].id.name));
        Page { items: found.iter().map(|it| it.listed(config, now)).collect(), next }
    }

    /// The one schedule that matches, with its pool.
    pub fn find_schedule(
        &self,
        filter: &ScheduleFilter,
        config: &Config,
    ) -> Result<(ScheduleId, Name), Refusal> {
        let Found { id, read, .. } = self.only_match(filter, config)?;
        let unreadable = || refusal("the dispatcher cannot follow it: see `tds schedule list`");
        Ok((id.clone(), read.ok_or_else(unreadable)?.pool.clone()))
    }

    pub(super) fn only_match<'a>(
        &'a self,
        filter: &'a ScheduleFilter,
        config: &'a Config,
    ) -> Result<Found<'a>, Refusal> {
        let name = quoted(filter.name.as_deref().ok_or_else(|| refusal("name the schedule"))?);
        let mut matching = self.matching(filter, None, config);
        match (matching.next(), matching.next()) {
            (Some(only), None) => Ok(only),
            (Some(one), Some(other)) => Err(refusal(format!(
                "several domains have a schedule {name}, such as {} and {}: name the domain",
                quoted(&one.id.domain),
                quoted(&other.id.domain)
            ))),
            (None, _) => {
                Err(Refusal { is_missing: true, ..refusal(format!("there is no schedule {name}")) })
            }
        }
    }

    /// The stored schedules and the file's, in the order of their ids.
    fn matching<'a>(
        &'a self,
        filter: &'a ScheduleFilter,
        after: Option<ScheduleId>,
        config: &'a Config,
    ) -> impl Iterator<Item = Found<'a>> {
        let range = (after.map_or_else(|| first_id(filter), Excluded), Unbounded);
        let mut stored = self.schedules.entries.range(range.clone()).peekable();
        let mut in_file = config.schedules.range(range).peekable();
        let merged = std::iter::from_fn(move || {
            let next_stored = stored.peek().map(|(id, _)| *id);
            if let Some((id, it)) = in_file.next_if(|(id, _)| next_stored.is_none_or(|it| *id < it))
            {
                return Some(Found { id, stored: None, read: Some(&it.schedule) });
            }
            let (id, it) = stored.next()?;
            in_file.next_if(|(other, _)| *other == id);
            Some(Found { id, stored: Some(it), read: it.read.as_deref().ok() })
        });
        let fits =
            |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|it| it == name);
        let is_exact = filter.domain.is_some() && filter.name.is_some();
        merged
            .take_while(move |it| fits(&filter.domain, &it.id.domain))
            .take(if is_exact { 1 } else { usize::MAX })
            .filter(move |it| fits(&filter.name, &it.id.name))
            .filter(move |it| it.read.is_none_or(|it| fits(&filter.pool, &it.pool)))
    }
}

impl Found<'_> {
    fn listed(&self, config: &Config, now: u64) -> ListedSchedule {
        let mut keys = match (self.stored, config.schedules.get(self.id)) {
            (Some(stored), _) => stored.value.read::<Definition>().keys,
            (None, in_file) => in_file.map(|it| it.keys.clone()).unwrap_or_default(),
        };
        keys.remove("domain");
        let pool = keys.remove("pool").and_then(|it| Some(it.as_str()?.to_owned()));
        let (name, domain) = (self.id.name.to_string(), self.id.domain.to_string());
        ListedSchedule {
            definition: ScheduleDefinition { name, pool: pool.unwrap_or_default(), domain, keys },
            is_stored: self.stored.is_some(),
            next: self.read.and_then(|it| it.next_after(now)).map(rfc_3339),
            last: None,
            result: None,
            skipped: 0,
            problem: self.stored.and_then(|it| Some(it.read.as_ref().err()?.to_string())),
        }
    }
}

/// No schedule before this one matches.
fn first_id(filter: &ScheduleFilter) -> Bound<ScheduleId> {
    let id = filter.domain.as_ref().and_then(|domain| {
        // No name comes before a space.
        let name = ScheduleName::new(filter.name.as_deref().unwrap_or(" ")).ok()?;
        Some(ScheduleId { domain: DomainName::new(domain).ok()?, name })
    });
    id.map_or(Unbounded, Included)
}

/// The entries of one page, and the position of its last if more follow.
fn first_page<T>(
    mut entries: impl Iterator<Item = T>,
    size: impl Fn(&T) -> usize,
) -> (Vec<T>, Option<usize>) {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while page.len() < PAGE_ENTRIES
        && bytes < PAGE_BYTES
        && let Some(entry) = entries.next()
    {
        bytes += size(&entry);
        page.push(entry);
    }
    let last = page.len().checked_sub(1).filter(|_| entries.next().is_some());
    (page, last)
}
