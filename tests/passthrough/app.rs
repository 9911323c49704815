//! Drives the apps in `tools/bench/frameworks/`, with the released recipes that lie beside them.

use std::{fs, os::unix::process::CommandExt, process::Command};

use nix::sys::signal::killpg;
use serde_json::Value;

use super::names;
use crate::support::{Dispatcher, Process, Signal, System, eventually_some, tools};

#[derive(Clone, Copy)]
pub(super) struct Framework {
    name: &'static str,
    pub(super) queue: &'static str,
    /// With two slots.
    worker: &'static str,
}

pub(super) const CELERY: Framework = Framework {
    name: "celery",
    queue: "celery",
    worker: "-m celery -A celery_app worker --concurrency 2 --without-mingle --without-gossip",
};

pub(super) const DRAMATIQ: Framework = Framework {
    name: "dramatiq",
    queue: "default",
    worker: "-m dramatiq dramatiq_app --processes 1 --threads 2",
};

/// Where a producer or a worker sends its tasks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Direct,
    Tds,
}

pub(super) struct App<'a> {
    system: &'a System,
    framework: Framework,
}

/// Its child processes are killed with it.
pub(super) struct Worker(Process);

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = killpg(self.0.pid(), Signal::SIGKILL);
    }
}

impl<'a> App<'a> {
    pub(super) fn new(system: &'a System, framework: Framework) -> Self {
        Self { system, framework }
    }

    pub(super) async fn serve(&self) -> Dispatcher {
        let config = format!("tools/bench/frameworks/{}.toml", self.framework.name);
        self.system.serve(&fs::read_to_string(tools::repository(&config)).unwrap()).await
    }

    pub(super) fn worker(&self, route: Route) -> Worker {
        let arguments: Vec<_> = self.framework.worker.split(' ').collect();
        Worker(Process::spawn(self.python(route, &arguments).process_group(0)))
    }

    /// Returns once the broker has them all.
    pub(super) async fn send(&self, route: Route, jobs: &[Value]) {
        let lines: String = jobs.iter().map(|job| format!("{job}\n")).collect();
        let mut producer = self.python(route, &["-m", &format!("{}_app", self.framework.name)]);
        Process::spawn_with_stdin(&mut producer, lines.as_bytes()).wait().await.success();
    }

    pub(super) async fn drain(&self) {
        self.system.run(&["pool", "drain", "emails", "--to", self.framework.queue]).await.success();
    }

    /// Waits until that many different jobs are done, and lists each run in the order of its end.
    pub(super) async fn ledger_with(&self, count: usize) -> Vec<Value> {
        eventually_some(&format!("{count} jobs to be done"), async || {
            let text = fs::read_to_string(self.system.directory().join("ledger.jsonl")).ok()?;
            let runs: Vec<Value> = text.lines().flat_map(serde_json::from_str).collect();
            (names(&runs).len() >= count).then_some(runs)
        })
        .await
    }

    fn python(&self, route: Route, arguments: &[&str]) -> Command {
        let mut python = self.system.python(arguments);
        python.env("PYTHONPATH", tools::repository("tools/bench/frameworks"));
        python.env("ROUTE", if route == Route::Tds { "recipe" } else { "direct" });
        python.env("ACKS_LATE", "yes");
        python
    }
}
