//! The command line: one module for each command.

mod archive;
mod backlog;
#[cfg(feature = "bench")]
mod bench;
mod cancel;
mod config;
mod dead;
#[cfg(feature = "bench")]
mod demo;
#[cfg(feature = "dev")]
mod dev;
mod doctor;
mod domain;
mod environment;
mod globals;
mod health;
mod logging;
mod pool;
mod schedule;
mod serve;
mod status;
mod stored;
mod submit;
mod table;
mod task;
mod terminal;
mod top;
mod worker;

use std::{io, process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser, Subcommand};
use tds_operate::{batch, disk_sorter, owner, queue_scan};

pub(crate) use self::{
    globals::Globals,
    terminal::{print_line, printable},
};

/// A fair task dispatcher for RabbitMQ.
#[derive(Parser)]
#[command(name = "tds", version)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a dispatcher. Any number may run; each pool has one owner at a time
    Serve(serve::Args),
    /// Run a RabbitMQ of its own, a dispatcher and the page, for development
    #[cfg(feature = "dev")]
    Dev(dev::Args),
    /// Show fairness live, on a throwaway RabbitMQ unless --broker is given
    #[cfg(feature = "bench")]
    Demo(demo::Args),
    /// Show queues, workers and domains
    Status(status::Args),
    /// Show the same, live
    Top(status::Args),
    /// Name each pool's bottleneck, and its remedy
    Doctor(doctor::Args),
    /// Submit one task, or JSON Lines from standard input
    Submit(Box<submit::Args>),
    /// Run tasks
    #[command(subcommand)]
    Worker(worker::Command),
    /// Find a task by its id, get its output, start it now, or list tasks
    #[command(subcommand)]
    Task(task::Command),
    /// Cancel a waiting, delayed or running task
    Cancel(cancel::Args),
    /// Start no more tasks of a pool or a domain
    Pause(backlog::Scope),
    /// End a pause or a hold
    Resume(backlog::Scope),
    /// Cancel every waiting and delayed task of a pool or a domain, and keep them as dead letters
    Purge(backlog::Purge),
    /// Store, remove, show or list the settings of domains, such as their plans
    #[command(subcommand)]
    Domain(domain::Command),
    /// Store, list, delete or run schedules
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// List, replay or drop dead letters
    #[command(subcommand)]
    Dead(dead::Command),
    /// Move a pool's tasks out of tds, or remove the pool
    #[command(subcommand)]
    Pool(pool::Command),
    /// Look up, search or erase the records of finished tasks
    #[command(subcommand)]
    Archive(archive::Command),
    /// Check, show or import settings
    #[command(subcommand)]
    Config(config::Command),
    /// Measure against plain RabbitMQ, on a throwaway one unless --broker is given
    #[cfg(feature = "bench")]
    Bench(bench::Args),
    /// Succeed if the dispatcher at an address is ready
    #[command(hide = true)]
    Health(health::Listen),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// A call that is wrong in a way that the parser cannot see. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct WrongCall(pub(crate) String);

/// Reads the value of an option.
fn duration(text: &str) -> Result<Duration, &'static str> {
    tds_config::parse_duration(text).ok_or("write a duration with its unit: 500ms, 90s, 2h")
}

async fn run(Cli { globals, command }: Cli) -> anyhow::Result<()> {
    let default_filter = match command {
        #[cfg(feature = "bench")]
        Command::Demo(_) | Command::Bench(_) => logging::WITHOUT_WORKERS,
        #[cfg(feature = "dev")]
        Command::Dev(_) => logging::WITHOUT_ROUTINE,
        _ => logging::DEFAULT_FILTER,
    };
    logging::start(globals.log_format, default_filter);
    match command {
        Command::Serve(args) => serve::run(&globals, args).await,
        #[cfg(feature = "dev")]
        Command::Dev(args) => dev::run(&globals, args).await,
        Command::Status(args) => status::run(&globals, args).await,
        Command::Top(args) => top::run(&globals, args).await,
        Command::Doctor(args) => doctor::run(&globals, args).await,
        Command::Submit(args) => submit::run(&globals, *args).await,
        Command::Worker(command) => worker::run(&globals, command).await,
        Command::Task(command) => task::run(&globals, command).await,
        Command::Cancel(args) => cancel::run(&globals, args).await,
        Command::Pause(scope) => backlog::pause(&globals, scope).await,
        Command::Resume(scope) => backlog::resume(&globals, scope).await,
        Command::Purge(args) => backlog::purge(&globals, args).await,
        Command::Domain(command) => domain::run(&globals, command).await,
        Command::Schedule(command) => schedule::run(&globals, command).await,
        Command::Dead(command) => dead::run(&globals, command).await,
        Command::Pool(command) => pool::run(&globals, command).await,
        Command::Archive(command) => archive::run(&globals, command).await,
        Command::Config(command) => config::run(&globals, command).await,
        #[cfg(feature = "bench")]
        Command::Demo(args) => demo::run(&globals, args).await,
        #[cfg(feature = "bench")]
        Command::Bench(args) => bench::run(&globals, args).await,
        Command::Health(listen) => health::run(&globals, listen).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tds", &mut script);
            Ok(io::Write::write_all(&mut io::stdout(), &script)?)
        }
    }
}

pub(crate) fn main() -> ExitCode {
    let outcome = environment::drop_empty_variables().and_then(|()| {
        let cli = Cli::parse();
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(run(cli));
        // A read of standard input may never return, and must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Whoever reads the output has seen enough, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("tds: {}", printable(&format!("{error:#}")));
    ExitCode::from(if error.is::<WrongCall>() { 2 } else { 1 })
}
