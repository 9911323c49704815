//! Asking every dispatcher, and putting their answers together.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use tds_wire::{
    Name,
    amqp::{self, BrokerUrls, Connection},
    control::{AskError, Command, Console, Reply, Request},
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

    /// Of every pool or of one, and of every domain or of one.
    pub async fn overview(
        &mut self,
        pool: Option<&Name>,
        domain: Option<&Name>,
    ) -> Result<Overview, AskError> {
        let mut link = self.link().await?;
        let mut replies = link.console.ask(&status_request(pool, domain)).await?;
        let processes = processes(&replies);
        let mut answers: BTreeMap<_, _> =
            replies.iter_mut().flat_map(|reply| std::mem::take(&mut reply.answers)).collect();
        let is_troubled =
            |pool| processes.iter().any(|answer| answer.process.pool_troubles.contains_key(pool));
        if let Some(pool) = pool.filter(|&pool| answers.is_empty() && !is_troubled(pool)) {
            answers
                .insert(pool.clone(), link.console.ask_owner(Command::Status, pool, domain).await?);
        }
        let clients = self.clients(&mut link, &processes).await?;
        self.link = Some(link);

        let existing = replies.into_iter().flat_map(|reply| reply.pools);
        let asked = existing.filter(|name| pool.is_none_or(|pool| pool == name)).collect();
        let pools: Vec<_> = answers
            .into_values()
            .filter_map(|answer| serde_json::from_value(answer).ok())
            .collect();
        let dispatchers: Vec<_> = processes.into_iter().map(|answer| answer.process).collect();
        let mut problems = pool_problems(&asked, &pools, &dispatchers);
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
    async fn ask_processes(&mut self) -> Result<Vec<ProcessAnswer>, AskError> {
        // No dispatcher owns this pool, so each answers for itself alone.
        let request = status_request(Some(&Name::unrouted_pool()), None);
        Ok(processes(&self.console.ask(&request).await?))
    }
}

fn status_request(pool: Option<&Name>, domain: Option<&Name>) -> Request {
    Request { command: Command::Status, pool: pool.cloned(), domain: domain.cloned() }
}

/// The oldest dispatcher first.
fn processes(replies: &[Reply]) -> Vec<ProcessAnswer> {
    let mut answers: Vec<_> = replies
        .iter()
        .filter_map(|reply| ProcessAnswer::deserialize(&reply.process).ok())
        .collect();
    answers
        .sort_by_key(|answer| (answer.process.started_unix_ms, answer.process.dispatcher.clone()));
    answers
}

fn pool_problems(
    asked: &BTreeSet<Name>,
    answered: &[PoolReport],
    dispatchers: &[ProcessReport],
) -> Vec<String> {
    let answered: BTreeSet<_> = answered.iter().map(|report| &report.status.pool).collect();
    let problem =
        |pool| match dispatchers.iter().find_map(|process| process.pool_troubles.get(pool)) {
            Some(trouble) => Some(format!("The pool {pool} is in trouble: {trouble}")),
            None if answered.contains(pool) => None,
            None => Some(format!(
                "No dispatcher answers for the pool {pool}. If that lasts longer than a change of \
                 owner, see the log of `tds serve`."
            )),
        };
    asked.iter().filter_map(problem).collect()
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
