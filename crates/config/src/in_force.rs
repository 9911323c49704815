//! A pool's settings with what the broker stores laid over those of the file.

use std::{borrow::Cow, sync::Arc};

use tds_wire::{DomainName, Name, stored::DomainReport};

use crate::{
    ArchiveFeed, Clients, DomainSettings, PoolSettings, Stored,
    layer::Settings,
    plans::PLAN,
    settings::tables::{DomainTables, Source},
    stored::ScopeLayers,
};

/// How some settings differ from earlier ones of the same pool.
#[derive(Debug, PartialEq, Eq)]
pub enum Difference {
    /// At most in the stored settings of these domains, and in schedules. They need no new queue.
    Domains(Vec<DomainName>),
    Pool,
}

impl PoolSettings {
    /// For a domain that has stored settings this takes some microseconds, so keep the answer.
    pub fn domain(&self, name: &str) -> Arc<DomainSettings> {
        let Some(stored) = self.stored_layers(name) else { return self.in_file(name).clone() };
        let settings = DomainSettings {
            archive: self.archive_of(name).to_vec(),
            ..self.tables.file.resolve(name, &stored)
        };
        // Most domains have just a plan, and can share its memory.
        let of_plan = settings.plan.as_ref().and_then(|plan| self.plans.get(plan));
        of_plan.filter(|it| ***it == settings).cloned().unwrap_or_else(|| settings.into())
    }

    /// The domain's `archive`, quickly enough for each task.
    pub fn archive_of(&self, domain: &str) -> &[ArchiveFeed] {
        &self.in_file(domain).archive
    }

    /// The domain's `clients`, quickly enough for each task.
    pub fn clients_of(&self, domain: &str) -> Cow<'_, Clients> {
        let DomainTables { file, stored, .. } = &self.tables;
        if stored.text(domain).is_some_and(|it| file.plans_set_clients || it.contains("clients")) {
            return Cow::Owned(self.domain(domain).clients.clone());
        }
        Cow::Borrowed(&self.in_file(domain).clients)
    }

    /// The settings of every domain that has none stored, and those of each plan.
    pub fn all_domains(&self) -> impl Iterator<Item = &DomainSettings> {
        let named = self.domains.values().chain(self.plans.values());
        std::iter::once(&self.each_domain).chain(named).map(Arc::as_ref)
    }

    /// Every group that a task of this pool can go to, sorted.
    pub fn groups(&self) -> Vec<Name> {
        let in_file = self.all_domains().flat_map(|domain| &domain.groups);
        let mut groups: Vec<Name> = in_file.chain(self.stored_groups()).cloned().collect();
        groups.sort();
        groups.dedup();
        groups
    }

    /// It takes time only for what has changed.
    pub fn difference_from(&self, earlier: &Self) -> Difference {
        let own_keys = |it: &Self| Self {
            tables: DomainTables::default(),
            schedules: Default::default(),
            ..it.clone()
        };
        if !self.tables.has_same_file(&earlier.tables) || own_keys(self) != own_keys(earlier) {
            return Difference::Pool;
        }
        if !self.tables.stored.has_same_groups(&earlier.tables.stored) {
            let known = earlier.groups();
            if self.stored_groups().any(|group| known.binary_search(group).is_err()) {
                return Difference::Pool;
            }
        }
        let domains = self.tables.stored.changed_since(&earlier.tables.stored);
        Difference::Domains(domains.map(|(name, ..)| name.clone()).collect())
    }

    /// Without `pool`, only what is stored for every pool counts.
    pub(crate) fn with_domains_of(mut self, stored: &Stored, pool: Option<&Name>) -> Self {
        (self.tables.stored, self.tables.pool) = (stored.domains.clone(), pool.cloned());
        self
    }

    /// The domain's settings, and where each comes from.
    pub(crate) fn report(&self, domain: &DomainName) -> DomainReport {
        let DomainTables { file, stored, pool } = &self.tables;
        let layers = self.stored_layers(domain).unwrap_or_default();
        let tables = file.ranked(domain, &layers);
        let settings = self.domain(domain).to_table(file.is_passthrough);
        let source_of = |path: &str| {
            let source: Option<Source> = match path {
                PLAN => file.choose_plan(&tables).map(|(source, _)| source),
                _ => tables.iter().find(|(_, it)| it.sets_path(path)).map(|(source, _)| *source),
            };
            let is_the_pools = path == "groups" && file.base != DomainSettings::default();
            let otherwise = if is_the_pools { "pool" } else { "default" };
            source.map_or(otherwise.to_owned(), |source| source.to_string())
        };
        let paths = crate::layer::flatten(&settings).into_keys();
        let sources = paths.map(|path| (path.clone(), source_of(&path))).collect();
        DomainReport {
            domain: domain.to_string(),
            pool: pool.as_ref().map(Name::to_string),
            settings: settings.as_object().cloned().unwrap_or_default(),
            sources,
            stored: stored.as_changes(domain),
        }
    }

    fn in_file(&self, domain: &str) -> &Arc<DomainSettings> {
        self.domains.get(domain).unwrap_or(&self.each_domain)
    }

    fn stored_layers(&self, domain: &str) -> Option<ScopeLayers> {
        self.tables.stored.layers(domain, self.tables.pool.as_ref())
    }

    fn stored_groups(&self) -> impl Iterator<Item = &Name> {
        let groups = self.tables.stored.groups_in(self.tables.pool.as_ref());
        groups.filter(|_| !self.tables.file.is_passthrough)
    }
}
