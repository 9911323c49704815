//! `tds archive`: look up, search and erase the records of finished tasks.

mod erase;
mod text;
mod usage;

use std::io::{self, BufWriter, Write};

use anyhow::{bail, ensure};
use tds_archive::{DomainArchive, Location, Query, Search, Time, Unreadable};
use tds_config::{ArchiveKind, Config, SecretsOf};
use tds_observe::words::counted;
use tds_wire::DomainName;

use super::{Globals, WrongCall, printable};

/// A table is laid out in parts of this many rows, so that a long one needs no more memory.
const ROWS_AT_ONCE: usize = 10_000;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show the history of every task that had an id, newest first
    Show {
        id: String,
        #[arg(long)]
        domain: DomainName,
        /// Print JSON, a task a line
        #[arg(long)]
        json: bool,
    },
    /// Search a domain's finished tasks, newest first
    List {
        #[arg(long)]
        domain: DomainName,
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
    /// Add up the worker seconds and units of a domain's finished tasks, by pool
    Usage {
        #[arg(long)]
        domain: DomainName,
        /// Such as "close_time >= '2026-12-01' AND close_time < '2027-01-01'"
        #[arg(short, long)]
        query: Option<String>,
        /// Print JSON, a pool a line
        #[arg(long)]
        json: bool,
    },
    /// Remove a domain's records for good
    Erase {
        #[arg(long)]
        domain: DomainName,
        /// Only those that closed before this time; UTC unless it has a zone
        #[arg(long, value_name = "TIME")]
        before: Option<Time>,
        /// Do not ask first. Needed when there is no terminal
        #[arg(long, short)]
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
        domain: Option<DomainName>,
    },
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Show { id, domain, json } => show(globals, &domain, &id, json).await,
        Command::List { domain, query, limit, json } => {
            list(globals, &domain, parse(query)?, limit, json).await
        }
        Command::Usage { domain, query, json } => {
            let mut search =
                search(globals, ArchiveKind::Visibility, &domain, parse(query)?).await?;
            usage::print(&mut search, json).await?;
            require_none(search.unreadable(), "the sums are too low")
        }
        Command::Erase { domain, before, yes } => erase::run(globals, &domain, before, yes).await,
        Command::Relocate { from, to, domain } => relocate(globals, domain, &from, &to).await,
    }
}

fn parse(query: Option<String>) -> Result<Query, WrongCall> {
    query.unwrap_or_default().parse::<Query>().map_err(|error| WrongCall(error.to_string()))
}

async fn show(globals: &Globals, domain: &DomainName, id: &str, json: bool) -> anyhow::Result<()> {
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
    domain: &DomainName,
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
        eprintln!("tds: no archived task of the domain {} matches", printable(domain));
    }
    require_none(search.unreadable(), "the answer is incomplete")
}

fn print_json(out: &mut impl Write, record: &[u8]) -> io::Result<()> {
    out.write_all(record)?;
    out.write_all(b"\n")
}

async fn relocate(
    globals: &Globals,
    domain: Option<DomainName>,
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

async fn locate(
    globals: &Globals,
    kind: ArchiveKind,
    domain: &DomainName,
) -> anyhow::Result<Location> {
    let config = globals.load_config_with(&[SecretsOf::Archive])?.unwrap_or_default();
    let location =
        tds_archive::locate(&globals.broker_urls()?, &config.archive, kind, domain).await?;
    if let Some(warning) = &location.warning {
        let (kind, uri) = (kind.as_str(), &location.uri);
        eprintln!("tds: {}", printable(&format!("using {uri} for the {kind} records: {warning}")));
    }
    Ok(location)
}

async fn search(
    globals: &Globals,
    kind: ArchiveKind,
    domain: &DomainName,
    query: Query,
) -> anyhow::Result<Search> {
    let location = locate(globals, kind, domain).await?;
    let archive = DomainArchive::open(&location.uri, &location.options, kind, domain)?;
    if !location.read {
        bail!("the configuration has `read = false` for the {} of {domain}", kind.as_str());
    }
    if archive.lacks_directory() {
        eprintln!("tds: {}", missing_directory(kind));
    }
    Ok(archive.search(query).await?)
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
