//! Runs the built-in pools of a configuration: one SDK worker for each isolation group.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tds_amqp::Backoff;
use tds_config::{BuiltinKind, Config, Retry};
use tds_wire::{BrokerUrls, Name};
use tds_worker::Worker;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Error, runner::TaskRunner};

/// What `tds worker builtin` runs.
pub struct BuiltinWorker {
    setup: WorkerSetup,
    pools: BTreeMap<Name, Pool>,
    /// There is one for each isolation group. Dropping the guard drains the group's worker.
    running: BTreeMap<Name, (WorkerLayout, DropGuard)>,
    workers: JoinSet<Result<(), tds_worker::Error>>,
}

#[derive(Clone)]
struct WorkerSetup {
    urls: BrokerUrls,
    group: Name,
    drain_timeout: Duration,
}

struct Pool {
    settings: (BuiltinKind, Retry),
    /// Handlers look here for each task, so new settings need no new worker.
    runner: watch::Sender<Arc<TaskRunner>>,
}

/// What an SDK worker cannot change while it runs.
#[derive(Default, PartialEq)]
struct WorkerLayout {
    slots: usize,
    pools: Vec<Name>,
}

impl BuiltinWorker {
    /// Starts on the pools whose tasks can go to the workers of `group`.
    pub fn start(
        urls: BrokerUrls,
        group: Name,
        drain_timeout: Duration,
        config: &Config,
    ) -> Result<Self, Error> {
        let mut worker = Self {
            setup: WorkerSetup { urls, group, drain_timeout },
            pools: BTreeMap::new(),
            running: BTreeMap::new(),
            workers: JoinSet::new(),
        };
        worker.apply(config, OnFailure::GiveUp)?;
        Ok(worker)
    }

    /// Changes nothing if it fails. Running tasks finish under the settings that they began with.
    pub fn reload(&mut self, config: &Config) -> Result<(), Error> {
        self.apply(config, OnFailure::TryAgain)
    }

    /// Returns only if the broker cannot be used at the start. Safe to cancel.
    pub async fn failure(&mut self) -> Error {
        while let Some(ended) = self.workers.join_next().await {
            if let Ok(Err(error)) = ended {
                return error.into();
            }
        }
        std::future::pending().await
    }

    /// Takes no more tasks, and finishes or hands back those that run.
    pub async fn drain(mut self) {
        self.running.clear();
        self.workers.join_all().await;
    }

    fn apply(&mut self, config: &Config, on_failure: OnFailure) -> Result<(), Error> {
        let mut layouts = BTreeMap::<Name, WorkerLayout>::new();
        let mut changed = Vec::new();
        for (name, builtin) in &config.builtins {
            if !config.pool(name).groups().contains(&self.setup.group) {
                continue;
            }
            let retry = config.pool(name).retry;
            let settings = (builtin.kind.clone(), retry);
            if self.pools.get(name).is_none_or(|pool| pool.settings != settings) {
                changed.push((name, settings, TaskRunner::new(name, &builtin.kind, retry)?));
            }
            let layout = layouts.entry(builtin.isolation_group.clone()).or_default();
            layout.slots = config.isolation_groups[&builtin.isolation_group].slots as usize;
            layout.pools.push(name.clone());
        }
        if layouts.is_empty() {
            let group = &self.setup.group;
            tracing::warn!(%group, "nothing to run: no built-in pool has this among its groups");
        }

        for (name, settings, runner) in changed {
            self.set_runner(name, settings, Arc::new(runner));
        }
        self.pools.retain(|name, _| layouts.values().any(|layout| layout.pools.contains(name)));
        self.running.retain(|name, (layout, _)| layouts.get(name) == Some(layout));
        for (name, layout) in layouts {
            if !self.running.contains_key(&name) {
                self.start_group(name, layout, on_failure);
            }
        }
        Ok(())
    }

    fn set_runner(&mut self, name: &Name, settings: (BuiltinKind, Retry), runner: Arc<TaskRunner>) {
        if let Some(pool) = self.pools.get_mut(name) {
            pool.settings = settings;
            pool.runner.send_replace(runner);
        } else {
            self.pools.insert(name.clone(), Pool { settings, runner: watch::Sender::new(runner) });
        }
    }

    fn start_group(&mut self, isolation_group: Name, layout: WorkerLayout, on_failure: OnFailure) {
        let (slots, pools) = (layout.slots, layout.pools.join(", "));
        tracing::info!(%isolation_group, slots, pools, "running built-in tasks");
        let subscribe = |name: &Name| (name.clone(), self.pools[name].runner.subscribe());
        let runners: Vec<_> = layout.pools.iter().map(subscribe).collect();
        let (setup, stop) = (self.setup.clone(), CancellationToken::new());
        self.running.insert(isolation_group, (layout, stop.clone().drop_guard()));
        self.workers.spawn(async move {
            let mut backoff = Backoff::default();
            loop {
                match setup.worker(slots, &runners).run_until(stop.cancelled()).await {
                    Err(error) if on_failure == OnFailure::TryAgain && !stop.is_cancelled() => {
                        tracing::warn!(%error, pools, "cannot take tasks yet");
                        backoff.pause().await;
                    }
                    ended => return ended,
                }
            }
        });
    }
}

/// An SDK worker gives up if its first connection fails. After a reload that is a mere outage.
#[derive(Clone, Copy, PartialEq)]
enum OnFailure {
    GiveUp,
    TryAgain,
}

impl WorkerSetup {
    fn worker(&self, slots: usize, runners: &[(Name, watch::Receiver<Arc<TaskRunner>>)]) -> Worker {
        let worker = Worker::new(self.urls.clone())
            .group(&self.group)
            .slots(slots)
            .drain_timeout(self.drain_timeout)
            .grace(Duration::ZERO);
        runners.iter().cloned().fold(worker, |worker, (pool, runner)| {
            worker.handle_raw(&pool, move |input, context| {
                let runner = runner.borrow().clone();
                async move { runner.run(&input, &context).await }
            })
        })
    }
}
