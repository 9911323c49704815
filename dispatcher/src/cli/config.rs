//! `tds config`: check a file, show the settings in force, import from Conductor.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde_json::json;
use tds_amqp::Console;
use tds_config::{Config, SecretsOf, conductor::Import};
use tds_wire::{
    DomainName, Name,
    control::{self, ShownSettings},
};

use super::{Globals, printable};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check a configuration file
    Check {
        file: PathBuf,
        /// Print the verdict as JSON
        #[arg(long)]
        json: bool,
        /// Read no secret from a file or a variable, and check no `options` table
        #[arg(long)]
        skip_secrets: bool,
    },
    /// Print a pool's settings: those of its running owner, or with --config those of the file
    Show {
        pool: Name,
        /// Print the settings of this domain in the pool
        #[arg(long)]
        domain: Option<DomainName>,
        /// Print JSON, not TOML
        #[arg(long)]
        json: bool,
    },
    /// Print Conductor task definitions as TOML, and list on standard error what differs
    ImportConductor {
        /// JSON, with one definition or a list of them
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Check { file, json, skip_secrets } => check(&file, json, skip_secrets),
        Command::Show { pool, domain, json } => show(globals, &pool, domain.as_ref(), json).await,
        Command::ImportConductor { files } => import_conductor(&files),
    }
}

fn load_checked(file: &Path, skip_secrets: bool) -> anyhow::Result<Config> {
    if skip_secrets {
        // The libraries would refuse options that lack their passwords.
        return Ok(Config::load(file)?);
    }
    let config = Config::load_with_secrets(file, &SecretsOf::ALL)?;
    config.broker_urls()?;
    tds_builtin::check_builtins(&config)?;
    tds_builtin::check_kafka_sources(&config)?;
    tds_archive::check_options(&config.archive)?;
    Ok(config)
}

fn check(file: &Path, json: bool, skip_secrets: bool) -> anyhow::Result<()> {
    let pools = load_checked(file, skip_secrets).map(|config| config.pool_names());
    let printed = match (&pools, json) {
        (Ok(pools), true) => writeln!(io::stdout(), "{}", json!({"valid": true, "pools": pools})),
        (Err(error), true) => {
            writeln!(io::stdout(), "{}", json!({"valid": false, "error": error.to_string()}))
        }
        (Ok(_), false) => writeln!(io::stdout(), "{} is valid", printable(&file.to_string_lossy())),
        (Err(_), false) => Ok(()),
    };
    // The verdict comes first: a closed pipe alone would end the command with status 0.
    pools?;
    Ok(printed?)
}

async fn show(
    globals: &Globals,
    pool: &Name,
    domain: Option<&DomainName>,
    json: bool,
) -> anyhow::Result<()> {
    let settings = if let Some(config) = globals.load_config()? {
        if !config.pool_names().contains(pool) {
            ensure!(
                config.auto_create_pools,
                "the pool {pool} does not exist: the file does not name it, and \
                 auto_create_pools is off"
            );
            eprintln!("note: the file does not name the pool {pool}, so it has the defaults");
        }
        tds_config::describe(&config.pool(pool), domain.map(DomainName::as_str))
    } else {
        let connection = globals.connect("config show").await?;
        let mut console = Console::open(&connection).await?;
        console.ask_owner::<ShownSettings>(control::Command::ShowConfig, pool, domain).await?.0
    };
    let text = if json {
        format!("{settings:#}\n")
    } else {
        toml::to_string(&settings).context("the settings have no TOML form; use --json")?
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn import_conductor(files: &[PathBuf]) -> anyhow::Result<()> {
    let mut import = Import::default();
    for file in files {
        import.add_file(file)?;
    }
    io::stdout().write_all(import.to_toml().as_bytes())?;
    for note in import.notes() {
        writeln!(io::stderr(), "note: {note}")?;
    }
    for refusal in import.refused() {
        writeln!(io::stderr(), "error: {refusal}")?;
    }
    let left_out = import.refused().len();
    ensure!(left_out == 0, "the output lacks {left_out} of the definitions");
    Ok(())
}
