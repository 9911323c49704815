//! `tds archive erase`

use std::io::{self, Write};

use anyhow::ensure;
use tds_archive::{DomainArchive, Error, OtherStore, Time, Unreadable, UriWarning};
use tds_config::ArchiveKind;
use tds_observe::words::counted;
use tds_wire::DomainName;

use super::{missing_directory, require_none};
use crate::cli::{Globals, printable, terminal::confirm};

struct Erasure<'a> {
    domain: &'a DomainName,
    before: Time,
    report: Vec<String>,
    unreadable: Vec<Unreadable>,
    failures: Vec<String>,
}

pub(super) async fn run(
    globals: &Globals,
    domain: &DomainName,
    before: Option<Time>,
    yes: bool,
) -> anyhow::Result<()> {
    if !yes {
        let when = before.map(|time| format!(" from before {time}")).unwrap_or_default();
        let question = format!("Erase all records of the domain {domain}{when}, for good?");
        confirm(&question, "nothing was erased")?;
    }
    let mut erasure = Erasure {
        domain,
        before: before.unwrap_or(Time::MAX),
        report: Vec::new(),
        unreadable: Vec::new(),
        failures: Vec::new(),
    };
    let mut no_store = None;
    // One kind's trouble must not keep the other's records alive.
    for kind in ArchiveKind::ALL {
        match erasure.erase_kind(globals, kind).await {
            Ok(()) => {}
            Err(error) if matches!(error.downcast_ref(), Some(Error::NoStore { .. })) => {
                no_store = Some(error);
            }
            Err(error) => {
                erasure.failures.push(format!("{} records may remain: {error}", kind.as_str()));
            }
        }
    }
    let Erasure { report, unreadable, failures, .. } = erasure;
    let printed = report.iter().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)));
    require_none(&unreadable, "records may remain in them")?;
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    match no_store {
        Some(error) if report.is_empty() => Err(error),
        _ => Ok(printed?),
    }
}

impl Erasure<'_> {
    async fn erase_kind(&mut self, globals: &Globals, kind: ArchiveKind) -> anyhow::Result<()> {
        let location = super::locate(globals, kind, self.domain).await?;
        if let Some(UriWarning::Unconfirmed(_)) = location.warning {
            self.failures.push(format!("{} records may remain in another store", kind.as_str()));
        }
        for other in &location.others {
            let Err(error) = self.erase_other(kind, other).await else { continue };
            let trouble = format!("{} records may remain in {}: {error}", kind.as_str(), other.uri);
            match other.is_in_use {
                true => self.failures.push(trouble),
                // It may be long gone, and that must not fail every erasure from now on.
                false => eprintln!("tds: {}", printable(&trouble)),
            }
        }
        let archive = DomainArchive::open(&location.uri, &location.options, kind, self.domain)?;
        ensure!(!archive.lacks_directory(), "{}", missing_directory(kind));
        // The same URI leads elsewhere with another endpoint, or on another machine.
        ensure!(
            !location.was_written || !archive.store_looks_unused().await?,
            "dispatchers have written to {}, and from here it looks unused: check the endpoint \
             or the disk",
            location.uri
        );
        self.erase(&archive, kind, "").await
    }

    async fn erase_other(&mut self, kind: ArchiveKind, store: &OtherStore) -> anyhow::Result<()> {
        let archive = DomainArchive::open(&store.uri, &store.options, kind, self.domain)?;
        if store.is_in_use {
            ensure!(!archive.lacks_directory(), "{}", missing_directory(kind));
        } else if archive.is_empty().await? {
            return Ok(());
        }
        self.erase(&archive, kind, &format!(" in {}", store.uri)).await
    }

    async fn erase(
        &mut self,
        archive: &DomainArchive,
        kind: ArchiveKind,
        place: &str,
    ) -> anyhow::Result<()> {
        let erased = archive.erase(self.before).await?;
        let records = counted(erased.records, &format!("{} record", kind.as_str()));
        self.report.push(format!("Erased {records} of the domain {}{place}.", self.domain));
        self.unreadable.extend(erased.unreadable);
        Ok(())
    }
}
