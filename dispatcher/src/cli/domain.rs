//! `tds domain`: store, remove, show and list the settings of domains.

use serde_json::{Map, Value, json};
use tds_client::{DomainChange, DomainReport};
use tds_config::{flatten, parse_assignment};
use tds_wire::{DomainName, Name};

use super::{
    Globals, print_line, printable,
    stored::{LineNumbers, Lines, connect, print_lines, wrong_call},
    table::{or_none, table, text},
};

const EXAMPLE_LINE: &str = r#"{"domain": "acme", "plan": "pro"}"#;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Store settings for a domain, or read them as JSON Lines from standard input
    Set {
        /// Without it, each line is like {"domain": "acme", "pool": "render", "plan": "pro"}
        #[arg(requires = "settings")]
        domain: Option<DomainName>,
        /// The keys of a domain's table, such as plan=pro, rate_limit=5/s or groups=gpu,shared
        #[arg(value_name = "KEY=VALUE")]
        settings: Vec<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Remove stored settings, so that the file and the plan decide again
    Unset {
        domain: DomainName,
        /// Without any, all that is stored for the domain is removed
        #[arg(value_name = "KEY")]
        keys: Vec<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Print the settings in force for a domain, and where each comes from
    Show {
        domain: DomainName,
        #[command(flatten)]
        options: Options,
    },
    /// Print all stored settings. With --json, as the lines that `tds domain set` reads
    List {
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub(super) struct Options {
    /// For this pool only
    #[arg(long)]
    pool: Option<Name>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    fn change(&self, domain: &DomainName) -> DomainChange {
        DomainChange { pool: self.pool(), ..DomainChange::new(domain.as_str()) }
    }

    fn pool(&self) -> Option<String> {
        self.pool.as_ref().map(Name::to_string)
    }
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Set { domain: Some(domain), settings, options } => {
            let mut change = options.change(&domain);
            for setting in &settings {
                let (key, value) = parse_assignment(setting).ok_or_else(|| {
                    wrong_call(format!("{setting:?} must be KEY=VALUE, as in plan=pro"))
                })?;
                change = change.set(key, value);
            }
            make(globals, vec![change], &LineNumbers::default(), &options).await
        }
        Command::Set { domain: None, options, .. } => {
            let Lines { mut values, numbers } = Lines::<DomainChange>::read(EXAMPLE_LINE).await?;
            values
                .iter_mut()
                .filter(|it| it.pool.is_none())
                .for_each(|it| it.pool = options.pool());
            make(globals, values, &numbers, &options).await
        }
        Command::Unset { domain, keys, options } => {
            let change = DomainChange { clear: keys.is_empty(), ..options.change(&domain) };
            let change = keys.iter().fold(change, |change, key| change.unset(key));
            make(globals, vec![change], &LineNumbers::default(), &options).await
        }
        Command::Show { domain, options } => {
            let report =
                connect(globals).await?.show_domain(&domain, options.pool.as_deref()).await?;
            if options.json { print_line(format!("{:#}", json!(report))) } else { show(&report) }
        }
        Command::List { options } => list(globals, &options).await,
    }
}

async fn make(
    globals: &Globals,
    changes: Vec<DomainChange>,
    numbers: &LineNumbers,
    options: &Options,
) -> anyhow::Result<()> {
    let given = changes.len();
    let outcome = connect(globals).await?.change_domains(changes).await;
    numbers.report(outcome, given, "change", options.json)
}

fn show(report: &DomainReport) -> anyhow::Result<()> {
    let settings = report.settings.clone().into();
    let rows = flatten(&settings).into_iter().map(|(key, value)| {
        let source = text("FROM", or_none(report.sources.get(&key)));
        [text("KEY", key), text("VALUE", spell(value)), source]
    });
    table(rows).into_iter().try_for_each(print_line)?;
    let elsewhere = report.stored.iter().filter(|it| it.pool != report.pool);
    for (pool, stored) in elsewhere.filter_map(|it| Some((it.pool.as_ref()?, &it.settings))) {
        print_line(printable(&format!(
            "also stored, for the pool {pool}: {}",
            assignments(stored)
        )))?;
    }
    Ok(())
}

async fn list(globals: &Globals, options: &Options) -> anyhow::Result<()> {
    let mut stored = connect(globals).await?.list_domains().await?;
    // What is stored for every pool applies in that one too.
    stored.retain(|it| options.pool.is_none() || it.pool.is_none() || it.pool == options.pool());
    let lines: Vec<String> = match options.json {
        true => stored.iter().map(serde_json::to_string).collect::<Result<_, _>>()?,
        false => table(stored.iter().map(|it| {
            let pool = text("POOL", it.pool.as_deref().unwrap_or("*"));
            [text("DOMAIN", &it.domain), pool, text("STORED", assignments(&it.settings))]
        })),
    };
    if lines.is_empty() && !options.json {
        eprintln!("no domain has stored settings");
    }
    print_lines(lines)
}

/// As `tds domain set` takes them.
fn assignments(settings: &Map<String, Value>) -> String {
    let settings = settings.clone().into();
    let each = flatten(&settings).into_iter().map(|(key, it)| format!("{key}={}", spell(it)));
    each.collect::<Vec<_>>().join(" ")
}

fn spell(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(spell).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    }
}
