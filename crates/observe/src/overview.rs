//! Asks every dispatcher, and puts their answers together.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use tds_amqp::{self as amqp, AskError, Connection, Console};
use tds_wire::{
    BrokerUrls, DomainName, Name,
    control::{self, Command, FromAnswer, Request},
};

use crate::{
    problems::{pool_problem, process_problems, trouble},
    report::{ClientReport, Overview, PoolReport, ProcessAnswer, UsageReport},
    results::{self, ResultCounts},
};

/// After this long, the sender of a result that is already in its queue has had the confirm.
const CONFIRM_LAG: Duration = Duration::from_millis(100);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// Takes overviews. It connects when first asked, and again after a failure.
pub struct OverviewReader {
    broker: BrokerUrls,
    connection_name: String,
    console: Option<OpenConsole>,
    counts: ResultCounts,
    created_at: Instant,
}

struct OpenConsole {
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

impl OverviewReader {
    pub fn new(broker: BrokerUrls, connection_name: impl Into<String>) -> Self {
        Self {
            broker,
            connection_name: connection_name.into(),
            console: None,
            counts: ResultCounts::default(),
            created_at: Instant::now(),
        }
    }

    /// What `tds status` shows: an overview with no domain but the one asked for, and if wanted
    /// with every domain's usage.
    pub async fn status(
        &mut self,
        pool: Option<&Name>,
        domain: Option<&DomainName>,
        with_usage: bool,
        patience: Duration,
    ) -> Result<Overview, AskError> {
        let mut overview = self.overview(pool, domain, patience).await?;
        if with_usage || domain.is_some() {
            self.complete_usage(&mut overview, domain).await?;
        }
        if let Some(only) = domain {
            for pool in &mut overview.pools {
                pool.domains.retain(|domain| domain.domain == *only);
                pool.usage.domains.retain(|usage| usage.domain == only.as_str());
            }
        }
        Ok(overview)
    }

    /// Of every pool or of one, and of every domain or of one. While a dispatcher is slow or a
    /// pool is changing owner, it asks again until `patience` runs out.
    pub async fn overview(
        &mut self,
        pool: Option<&Name>,
        domain: Option<&DomainName>,
        patience: Duration,
    ) -> Result<Overview, AskError> {
        let mut console = self.take_console().await?;
        let give_up = Instant::now() + patience;
        let Answers { pools, processes, unanswered } = loop {
            let asked_at = Instant::now();
            let answers = console.ask(pool, domain).await;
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
        let clients = self.clients(&mut console, &processes).await?;
        self.console = Some(console);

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

    /// Adds the usage that the pools' reports had no room for: of one domain, or of all.
    async fn complete_usage(
        &mut self,
        overview: &mut Overview,
        only: Option<&DomainName>,
    ) -> Result<(), AskError> {
        let mut console = self.take_console().await?;
        for PoolReport { status, usage, .. } in &mut overview.pools {
            let mut ask = async |from| {
                let command = Command::Usage(from);
                console.console.ask_owner::<UsageReport>(command, &status.pool, only).await
            };
            while let Some(from) = usage.next {
                let page = ask(from).await?;
                if only.is_some() {
                    *usage = page;
                } else if page.total.since_unix_ms != usage.total.since_unix_ms {
                    // A new owner has counts of its own.
                    *usage = ask(0).await?;
                } else {
                    let mut domains = std::mem::take(&mut usage.domains);
                    domains.extend(page.domains);
                    *usage = UsageReport { domains, ..page };
                }
            }
        }
        self.console = Some(console);
        Ok(())
    }

    /// Leaves out the pools, which spares their owners the reports.
    pub(crate) async fn overview_of_clients(&mut self) -> Result<Overview, AskError> {
        let mut console = self.take_console().await?;
        let processes = console.ask_processes().await?;
        let clients = self.clients(&mut console, &processes).await?;
        self.console = Some(console);
        let dispatchers = processes.into_iter().map(|answer| answer.process).collect();
        Ok(Overview { clients, dispatchers, ..Overview::default() })
    }

    pub async fn close(self) {
        if let Some(console) = self.console {
            console.connection.close().await;
        }
    }

    /// The caller puts it back unless something fails.
    async fn take_console(&mut self) -> amqp::Result<OpenConsole> {
        if let Some(console) = self.console.take().filter(|console| console.connection.is_open()) {
            return Ok(console);
        }
        let connection = Connection::open(&self.broker, &self.connection_name).await?;
        Ok(OpenConsole { console: Console::open(&connection).await?, connection })
    }

    async fn clients(
        &mut self,
        console: &mut OpenConsole,
        processes: &[ProcessAnswer],
    ) -> Result<Vec<ClientReport>, AskError> {
        let now = self.created_at.elapsed();
        self.counts.note_sent(processes, now);
        let depths =
            results::depths(&console.connection, self.counts.queues_to_look_at(now)).await?;
        let clients = self.counts.count_taken(&depths, now);
        if self.counts.has_surplus() {
            tokio::time::sleep(CONFIRM_LAG).await;
            self.counts.note_sent(&console.ask_processes().await?, now);
            self.counts.inherit_surplus();
        }
        Ok(clients)
    }
}

impl OpenConsole {
    async fn ask(
        &mut self,
        pool: Option<&Name>,
        domain: Option<&DomainName>,
    ) -> Result<Answers, AskError> {
        let request =
            Request { command: Command::Status, pool: pool.cloned(), domain: domain.cloned() };
        let (mut reports, mut processes, mut unanswered) =
            (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for reply in self.console.ask(&request).await? {
            reports.extend(reply.answers);
            processes.extend(reply.process);
            unanswered.extend(reply.pools);
        }
        processes.sort_by_key(|answer| {
            (answer.process.started_unix_ms, answer.process.dispatcher.clone())
        });
        let mut pools = Vec::new();
        for report in reports.into_values().filter_map(Box::<PoolReport>::from_answer) {
            unanswered.remove(&report.status.pool);
            pools.push(*report);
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
