//! `tds archive`: look up, search and erase the records of finished tasks.

mod text;

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{bail, ensure};
use tds_archive::{Doubt, Error, Location, Query, Search, Shelf, Time, Unreadable};
use tds_config::{ArchiveKind, Config};
use tds_observe::words::counted;
use tds_wire::Name;

use super::{Globals, WrongCall, printable};

/// A table is laid out in parts of this many rows, so that a long one needs no more memory.
const ROWS_AT_ONCE: usize = 10_000;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show the history of every task that had an id, newest first
    Show {
        id: String,
        #[arg(long)]
        domain: Name,
        /// Print JSON, a task a line
        #[arg(long)]
        json: bool,
    },
    /// Search a domain's finished tasks, newest first
    List {
        #[arg(long)]
        domain: Name,
        /// Such as "status = 'failed' AND close_time > '2026-12-01' AND run_time > '5s'"
        #[arg(short, long)]
        query: Option<String>,
        /// The most tasks to print
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
        limit: u64,
        /// Print JSON, a task a line
        #[arg(long)]
        json: bool,
    },
    /// Remove a domain's records for good
    Erase {
        #[arg(long)]
        domain: Name,
        /// Only those that closed before this time; UTC unless it has a zone
        #[arg(long, value_name = "TIME")]
        before: Option<Time>,
        /// Do not ask first, as it does on a terminal
        #[arg(long)]
        yes: bool,
    },
    /// Allow a new URI, once you have copied the records there
    Relocate {
        #[arg(long, value_name = "URI")]
        from: String,
        #[arg(long, value_name = "URI")]
        to: String,
        /// Only for this domain
        #[arg(long)]
        domain: Option<Name>,
    },
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Show { id, domain, json } => show(globals, &domain, &id, json).await,
        Command::List { domain, query, limit, json } => {
            let query = query.unwrap_or_default().parse::<Query>();
            let query = query.map_err(|error| WrongCall(error.to_string()))?;
            list(globals, &domain, query, limit, json).await
        }
        Command::Erase { domain, before, yes } => erase(globals, &domain, before, yes).await,
        Command::Relocate { from, to, domain } => relocate(globals, domain, &from, &to).await,
    }
}

async fn show(globals: &Globals, domain: &Name, id: &str, json: bool) -> anyhow::Result<()> {
    let mut search = search(globals, ArchiveKind::History, domain, Query::with_id(id)).await?;
    let mut out = BufWriter::new(io::stdout());
    let mut is_found = false;
    while let Some(record) = search.next().await? {
        if json {
            print_json(&mut out, &record)?;
        } else {
            let gap = if is_found { "\n" } else { "" };
            writeln!(out, "{gap}{}", text::history(&serde_json::from_slice(&record)?).join("\n"))?;
        }
        is_found = true;
    }
    out.flush()?;
    require_none(search.unreadable(), "the answer is incomplete")?;
    ensure!(is_found, "the archive has no task with the id {id:?} in the domain {domain}");
    Ok(())
}

async fn list(
    globals: &Globals,
    domain: &Name,
    query: Query,
    limit: u64,
    json: bool,
) -> anyhow::Result<()> {
    let mut search = search(globals, ArchiveKind::Visibility, domain, query).await?;
    let mut out = BufWriter::new(io::stdout());
    let (mut rows, mut found) = (Vec::new(), 0);
    while found < limit
        && let Some(record) = search.next().await?
    {
        found += 1;
        if json {
            print_json(&mut out, &record)?;
        } else {
            rows.push(serde_json::from_slice(&record)?);
        }
        if rows.len() == ROWS_AT_ONCE {
            text::tasks(rows.drain(..)).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        }
    }
    text::tasks(rows).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    out.flush()?;
    if found == limit {
        eprintln!("tds: these are the newest {limit}; for more, raise --limit");
    } else if found == 0 && !json {
        eprintln!("tds: no archived task of the domain {domain} matches");
    }
    require_none(search.unreadable(), "the answer is incomplete")
}

fn print_json(out: &mut impl Write, record: &[u8]) -> io::Result<()> {
    out.write_all(record)?;
    out.write_all(b"\n")
}

async fn erase(
    globals: &Globals,
    domain: &Name,
    before: Option<Time>,
    yes: bool,
) -> anyhow::Result<()> {
    if !yes && io::stdin().is_terminal() {
        let when = before.map(|time| format!(" from before {time}")).unwrap_or_default();
        super::terminal::confirm(
            &format!("Erase all records of the domain {domain}{when}, for good?"),
            "nothing was erased",
        )?;
    }
    let mut report = Vec::new();
    let (mut unreadable, mut failures, mut no_store) = (Vec::new(), Vec::new(), Vec::new());
    // One kind's trouble must not keep the other's records alive.
    for kind in ArchiveKind::ALL {
        let erased = async {
            let (shelf, location) = shelf(globals, kind, domain).await?;
            if let Some(Doubt::Unconfirmed(_)) = location.doubt {
                failures.push(format!("{} records may remain in another store", kind.as_str()));
            }
            ensure!(!shelf.lacks_directory(), "{}", missing_directory(kind));
            Ok(shelf.erase(before.unwrap_or(Time::MAX)).await?)
        };
        match erased.await {
            Ok(erased) => {
                let records = counted(erased.records, &format!("{} record", kind.as_str()));
                report.push(format!("Erased {records} of the domain {domain}."));
                unreadable.extend(erased.unreadable);
            }
            Err(error) if matches!(error.downcast_ref(), Some(Error::NoStore { .. })) => {
                no_store.push(error);
            }
            Err(error) => failures.push(format!("{} records may remain: {error}", kind.as_str())),
        }
    }
    let printed = report.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"));
    require_none(&unreadable, "records may remain in them")?;
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    if report.is_empty()
        && let Some(error) = no_store.pop()
    {
        return Err(error);
    }
    Ok(printed?)
}

async fn relocate(
    globals: &Globals,
    domain: Option<Name>,
    from: &str,
    to: &str,
) -> anyhow::Result<()> {
    for (option, uri) in [("--from", from), ("--to", to)] {
        Config::parse(&format!("archive.uri = {}", toml::Value::from(uri)))
            .map_err(|error| WrongCall(format!("{option} is not valid as {error}")))?;
    }
    tds_archive::relocate(&globals.broker_urls()?, domain, from, to).await?;
    Ok(writeln!(io::stdout(), "Now write {to} in the configuration. Until then, records wait.")?)
}

async fn shelf(
    globals: &Globals,
    kind: ArchiveKind,
    domain: &Name,
) -> anyhow::Result<(Shelf, Location)> {
    let config = globals.load_config()?.unwrap_or_default();
    let location =
        tds_archive::locate(&globals.broker_urls()?, &config.archive, kind, domain).await?;
    if let Some(doubt) = &location.doubt {
        let (kind, uri) = (kind.as_str(), &location.uri);
        eprintln!("tds: {}", printable(&format!("using {uri} for the {kind} records: {doubt}")));
    }
    Ok((Shelf::open(&location.uri, &location.options, kind, domain)?, location))
}

async fn search(
    globals: &Globals,
    kind: ArchiveKind,
    domain: &Name,
    query: Query,
) -> anyhow::Result<Search> {
    let (shelf, location) = shelf(globals, kind, domain).await?;
    if !location.read {
        bail!("the configuration has `read = false` for the {} of {domain}", kind.as_str());
    }
    if shelf.lacks_directory() {
        eprintln!("tds: {}", missing_directory(kind));
    }
    Ok(shelf.search(query).await?)
}

fn missing_directory(kind: ArchiveKind) -> String {
    format!(
        "this machine does not have the directory of the {} archive: either nothing was written \
         yet, or it is on another disk",
        kind.as_str()
    )
}

/// Names each object, and fails if there is any.
fn require_none<'a>(
    objects: impl IntoIterator<Item = &'a Unreadable>,
    consequence: &str,
) -> anyhow::Result<()> {
    let mut count = 0;
    for object in objects {
        eprintln!("tds: {}", printable(&object.to_string()));
        count += 1;
    }
    ensure!(count == 0, "{} could not be read, so {consequence}", counted(count, "object"));
    Ok(())
}
