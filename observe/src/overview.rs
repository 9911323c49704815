//! Asking every dispatcher, and putting their answers together.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use tds_wire::{
    Name,
    amqp::{self, BrokerUrls, Connection},
    control::{self, AskError, Command, Console, Request},
    status::StoreHealth,
};

use crate::{
    observer::unix_ms,
    report::{ClientReport, Overview, PoolReport, ProcessReport},
    results::{self, Ledger, Sent},
    words::{counted, time},
};

/// By then the sender of a result that is already in its queue has had the confirm.
const CONFIRM_LAG: Duration = Duration::from_millis(100);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// What is in `Reply::process`.
#[derive(Serialize, Deserialize)]
pub(crate) struct ProcessAnswer {
    #[serde(flatten)]
    pub(crate) process: ProcessReport,
    pub(crate) results_sent: BTreeMap<String, Sent>,
}

/// Takes overviews. It connects when first asked, and again after a failure.
pub struct Surveyor {
    broker: BrokerUrls,
    connection_name: String,
    link: Option<Link>,
    ledger: Ledger,
    created_at: Instant,
}

struct Link {
    connection: Connection,
    console: Console,
}

struct Answers {
    pools: Vec<PoolReport>,
    /// The oldest dispatcher first.
    processes: Vec<ProcessAnswer>,
    /// Pools that were asked about, exist, and have no report.
    unanswered: BTreeSet<Name>,
}

impl Surveyor {
    pub fn new(broker: BrokerUrls, connection_name: impl Into<String>) -> Self {
        Self {
            broker,
            connection_name: connection_name.into(),
            link: None,
            ledger: Ledger::default(),
            created_at: Instant::now(),
        }
    }

    /// Of every pool or of one, and of every domain or of one. While a dispatcher is slow or a
    /// pool is changing owner, it asks again until `patience` runs out.
    pub async fn overview(
        &mut self,
        pool: Option<&Name>,
        domain: Option<&Name>,
        patience: Duration,
    ) -> Result<Overview, AskError> {
        let mut link = self.link().await?;
        let give_up = Instant::now() + patience;
        let Answers { pools, processes, unanswered } = loop {
            let asked_at = Instant::now();
            let answers = link.ask(pool, domain).await;
            let may_improve = match &answers {
                Ok(answers) => answers.awaits_an_owner(),
                // With no dispatcher at all, the broker says so at once.
                Err(AskError::NoDispatcher) => asked_at.elapsed() >= control::ROUND,
                Err(_) => false,
            };
            if !may_improve || Instant::now() >= give_up {
                break answers?;
            }
            tokio::time::sleep(ASK_AGAIN_AFTER).await;
        };
        let clients = self.clients(&mut link, &processes).await?;
        self.link = Some(link);

        let dispatchers: Vec<_> = processes.into_iter().map(|answer| answer.process).collect();
        if let Some(pool) =
            pool.filter(|&pool| pools.is_empty() && trouble(&dispatchers, pool).is_none())
        {
            let error =
                if unanswered.is_empty() { AskError::NoSuchPool } else { AskError::NoOwner };
            return Err(error(pool.clone()));
        }
        let mut problems: Vec<_> =
            unanswered.iter().map(|pool| pool_problem(&dispatchers, pool)).collect();
        problems.extend(process_problems(&dispatchers));
        Ok(Overview { pools, clients, dispatchers, problems })
    }

    /// Without the pools, which spares their owners the reports.
    pub(crate) async fn overview_of_clients(&mut self) -> Result<Overview, AskError> {
        let mut link = self.link().await?;
        let processes = link.ask_processes().await?;
        let clients = self.clients(&mut link, &processes).await?;
        self.link = Some(link);
        let dispatchers = processes.into_iter().map(|answer| answer.process).collect();
        Ok(Overview { clients, dispatchers, ..Overview::default() })
    }

    pub async fn close(self) {
        if let Some(link) = self.link {
            link.connection.close().await;
        }
    }

    /// The caller puts it back unless something fails.
    async fn link(&mut self) -> amqp::Result<Link> {
        if let Some(link) = self.link.take().filter(|link| link.connection.is_open()) {
            return Ok(link);
        }
        let connection = Connection::open(&self.broker, &self.connection_name).await?;
        Ok(Link { console: Console::open(&connection).await?, connection })
    }

    async fn clients(
        &mut self,
        link: &mut Link,
        processes: &[ProcessAnswer],
    ) -> Result<Vec<ClientReport>, AskError> {
        let now = self.created_at.elapsed();
        self.ledger.note_sent(processes, now);
        let depths = results::depths(&link.connection, self.ledger.queues_to_look_at(now)).await?;
        let clients = self.ledger.settle(&depths, now);
        if self.ledger.has_surplus() {
            tokio::time::sleep(CONFIRM_LAG).await;
            self.ledger.note_sent(&link.ask_processes().await?, now);
            self.ledger.inherit_surplus();
        }
        Ok(clients)
    }
}

impl Link {
    async fn ask(
        &mut self,
        pool: Option<&Name>,
        domain: Option<&Name>,
    ) -> Result<Answers, AskError> {
        let request =
            Request { command: Command::Status, pool: pool.cloned(), domain: domain.cloned() };
        let (mut reports, mut processes, mut unanswered) =
            (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for reply in self.console.ask(&request).await? {
            reports.extend(reply.answers);
            processes.extend(serde_json::from_value::<ProcessAnswer>(reply.process));
            unanswered.extend(reply.pools);
        }
        processes.sort_by_key(|answer| {
            (answer.process.started_unix_ms, answer.process.dispatcher.clone())
        });
        let mut pools = Vec::new();
        for report in reports.into_values().flat_map(serde_json::from_value::<PoolReport>) {
            unanswered.remove(&report.status.pool);
            pools.push(report);
        }
        unanswered.retain(|name| pool.is_none_or(|pool| pool == name));
        Ok(Answers { pools, processes, unanswered })
    }

    async fn ask_processes(&mut self) -> Result<Vec<ProcessAnswer>, AskError> {
        // No dispatcher owns this pool, so each answers for itself alone.
        Ok(self.ask(Some(&Name::unrouted_pool()), None).await?.processes)
    }
}

impl Answers {
    fn awaits_an_owner(&self) -> bool {
        let processes = self.processes.iter().map(|answer| &answer.process);
        self.unanswered.iter().any(|pool| trouble(processes.clone(), pool).is_none())
    }
}

fn trouble<'a>(
    dispatchers: impl IntoIterator<Item = &'a ProcessReport>,
    pool: &Name,
) -> Option<&'a String> {
    dispatchers.into_iter().find_map(|process| process.pool_troubles.get(pool))
}

fn pool_problem(dispatchers: &[ProcessReport], pool: &Name) -> String {
    match trouble(dispatchers, pool) {
        Some(trouble) => format!("The pool {pool} cannot run: {trouble}"),
        None => format!(
            "No dispatcher answers for the pool {pool}. If that lasts longer than a change of \
             owner, see the log of `tds serve`."
        ),
    }
}

pub(crate) fn process_problems(dispatchers: &[ProcessReport]) -> Vec<String> {
    let mut problems = Vec::new();
    for ProcessReport { dispatcher, reload_refused, archive, unrouted, .. } in dispatchers {
        if let Some(reason) = reload_refused {
            problems.push(format!(
                "The dispatcher {dispatcher} refused its configuration file, and runs on the last \
                 good one: {reason}"
            ));
        }
        problems.extend(archive.iter().filter_map(|store| failing_store(dispatcher, store)));
        if *unrouted > 0 {
            problems.push(format!(
                "The dispatcher {dispatcher} rejected {} that named no usable pool: see \
                 `tds dead list {}`.",
                counted(*unrouted, "task"),
                Name::unrouted_pool()
            ));
        }
    }
    problems
}

fn failing_store(dispatcher: &str, store: &StoreHealth) -> Option<String> {
    let failing_ms = unix_ms().saturating_sub(store.failing_since_unix_ms?);
    Some(format!(
        "The dispatcher {dispatcher} has been failing for {} to archive {} to {}. The broker keeps \
         {} until the store is back: {}",
        time(failing_ms as f64 / 1e3),
        store.kind,
        store.uri,
        counted(store.waiting, "record"),
        store.last_error.as_deref().unwrap_or("see its log")
    ))
}
