//! What needs the released `tds` program besides this build. `tools/scripts/try-upgrade` runs it.

mod capture;
mod rolling;
#[allow(dead_code, reason = "the system tests use the other half")]
#[path = "../snapshot.rs"]
mod snapshot;
#[allow(dead_code, unused_imports, reason = "the system tests use the rest")]
#[path = "../../support/mod.rs"]
mod support;

use std::process::Command;

use support::{Dispatcher, Output, Process, System};

/// One of the two `tds` programs.
#[derive(Clone, Copy)]
enum Build {
    Old,
    New,
}

impl Build {
    fn command(self, system: &System, arguments: &[&str]) -> Command {
        let like = system.command(arguments);
        let mut tds = Command::new(match self {
            Self::Old => {
                std::env::var_os("TDS_OLD").expect("run this with tools/scripts/try-upgrade")
            }
            Self::New => std::env::var_os("TDS_NEW").unwrap_or(like.get_program().into()),
        });
        tds.args(arguments).current_dir(system.directory());
        for (name, value) in like.get_envs() {
            match value {
                Some(value) => tds.env(name, value),
                None => tds.env_remove(name),
            };
        }
        tds
    }

    /// Runs a command whose words have no spaces, and requires that it succeeds.
    async fn run(self, system: &System, line: &str) -> Output {
        let arguments: Vec<_> = line.split(' ').collect();
        let output = Process::spawn(&mut self.command(system, &arguments)).wait().await;
        output.success();
        output
    }

    async fn serve(self, system: &System, config: &str) -> Dispatcher {
        let mut dispatcher = Dispatcher::spawn(self.command(system, &["serve"]), config);
        dispatcher.ready().await;
        dispatcher
    }
}
