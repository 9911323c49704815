//! One dispatcher's view of the whole system, which answers in time whatever the broker does.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tds_wire::BrokerUrls;

use crate::{
    Observer, OverviewReader, lock,
    problems::process_problems,
    report::{ClientReport, Overview},
};

/// However many ask, the other dispatchers are asked no more often than this.
const FRESH: Duration = Duration::from_millis(500);
/// A scrape has the least time to spare, and the least need of the others.
const SCRAPE_PATIENCE: Duration = Duration::from_millis(500);
const API_PATIENCE: Duration = Duration::from_secs(2);
/// What other dispatchers said of their pools is shown for no longer than this.
const STALE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
enum Scope {
    Clients,
    Everything,
}

#[derive(Clone)]
struct CachedOverview {
    outcome: Result<Overview, String>,
    taken_at: Instant,
}

#[derive(Clone)]
pub(crate) struct OverviewCache {
    pub(crate) observer: Observer,
    reader: Arc<tokio::sync::Mutex<OverviewReader>>,
    /// There is one for each scope.
    latest: Arc<Mutex<[Option<CachedOverview>; 2]>>,
}

impl OverviewCache {
    pub(crate) fn new(observer: Observer, broker: BrokerUrls) -> Self {
        let name = format!("tds serve {} (observer)", observer.process().dispatcher);
        let reader = Arc::new(OverviewReader::new(broker, name).into());
        Self { observer, reader, latest: Arc::default() }
    }

    /// Only the oldest dispatcher reports clients, so that a sum counts each result once.
    pub(crate) async fn clients_to_report(&self) -> Vec<ClientReport> {
        let cached = self.cached(Scope::Clients, SCRAPE_PATIENCE).await;
        let Some(Ok(overview)) = cached.map(|cached| cached.outcome) else { return Vec::new() };
        let oldest = overview.dispatchers.first().map(|process| &process.dispatcher);
        if oldest == Some(&self.observer.process().dispatcher) {
            overview.clients
        } else {
            Vec::new()
        }
    }

    pub(crate) async fn overview(&self) -> Overview {
        let cached = self.cached(Scope::Everything, API_PATIENCE).await;
        let mut overview = match cached.filter(|cached| cached.taken_at.elapsed() < STALE) {
            Some(CachedOverview { outcome: Ok(overview), .. }) => overview,
            Some(CachedOverview { outcome: Err(cause), .. }) => self.alone(&cause),
            None => self.alone("the broker is slow, or in an alarm"),
        };
        let now = Instant::now();
        let own: Vec<_> = self.observer.owned_pools().filter_map(|pool| pool.report(now)).collect();
        overview.pools.retain(|told| own.iter().all(|own| own.status.pool != told.status.pool));
        overview.pools.extend(own);
        overview.pools.sort_by(|a, b| a.status.pool.cmp(&b.status.pool));
        overview
    }

    fn alone(&self, cause: &str) -> Overview {
        let dispatchers = vec![self.observer.process()];
        let mut problems = vec![format!("Only this dispatcher's pools are shown: {cause}")];
        problems.extend(process_problems(&dispatchers));
        Overview { dispatchers, problems, ..Overview::default() }
    }

    /// A refresh that outlasts `patience` goes on, for whoever asks next.
    async fn cached(&self, scope: Scope, patience: Duration) -> Option<CachedOverview> {
        let refresh = async {
            let mut reader = self.reader.clone().lock_owned().await;
            let taken_at = lock(&self.latest)[scope as usize].as_ref().map(|last| last.taken_at);
            if taken_at.is_some_and(|at| at.elapsed() < FRESH) {
                return;
            }
            let latest = self.latest.clone();
            let cached = tokio::spawn(async move {
                let outcome = match scope {
                    Scope::Clients => reader.overview_of_clients().await,
                    Scope::Everything => reader.overview(None, None, Duration::ZERO).await,
                };
                let outcome = outcome.map_err(|error| error.to_string());
                lock(&latest)[scope as usize] =
                    Some(CachedOverview { outcome, taken_at: Instant::now() });
            });
            let _ = cached.await;
        };
        let _ = tokio::time::timeout(patience, refresh).await;
        lock(&self.latest)[scope as usize].clone()
    }
}
