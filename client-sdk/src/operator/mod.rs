//! Reading and changing what the broker stores: the settings of domains, and schedules.

mod error;
mod link;
mod schedules;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use tds_wire::{
    control::to_json,
    record::Uid,
    stored::{Answer, Change, MAX_CHANGES, MAX_QUESTION, Question},
};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, timeout},
};

pub use self::error::OperatorError;
use self::link::Link;
use crate::{Changed, DomainChange, DomainReport, Page, ToBrokerUrls};

type Result<T> = std::result::Result<T, OperatorError>;

/// The rest of a question is left to its punctuation.
const MAX_BATCH_BYTES: usize = MAX_QUESTION - (4 << 10);

/// Changes settings while tds runs. Its user needs an operator's permissions, and a dispatcher must
/// be running. Clones share one connection, which is opened again when it is lost.
///
/// ```no_run
/// use tds_client::{DomainChange, Operator};
///
/// # async fn example(url: &str) -> Result<(), tds_client::OperatorError> {
/// let operator = Operator::connect(url).await?;
/// operator.change_domain(DomainChange::new("acme").set("plan", "pro")).await?;
/// assert_eq!(operator.show_domain("acme", None).await?.settings["plan"], "pro");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Operator {
    link: Arc<Mutex<Link>>,
    timeout: Duration,
}

impl Operator {
    /// A wrong URL or password is an error here.
    pub async fn connect(broker: impl ToBrokerUrls) -> Result<Self> {
        let urls = broker.to_broker_urls().map_err(|cause| OperatorError::invalid(0, cause))?;
        let link = Link::open(urls).await?;
        Ok(Self { link: Arc::new(link.into()), timeout: Duration::from_secs(15) })
    }

    /// How long a call tries while it gets no answer. The default is 15 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_hours(24)), ..self }
    }

    /// Returns once the broker has the change. Within a second it acts on the waiting tasks.
    pub async fn change_domain(&self, change: DomainChange) -> Result<Changed> {
        self.change_domains([change]).await
    }

    /// Makes any number of changes, in order. If one is invalid, none is made.
    pub async fn change_domains(
        &self,
        changes: impl IntoIterator<Item = DomainChange>,
    ) -> Result<Changed> {
        self.change(changes.into_iter().map(Change::Domain).collect()).await
    }

    /// The settings that are in force for any domain, stored or not, and where each comes from.
    pub async fn show_domain(&self, domain: &str, pool: Option<&str>) -> Result<DomainReport> {
        let question = Question::ShowDomain { domain: domain.into(), pool: pool.map(Into::into) };
        let Answer::Domain(report) = self.ask(&question).await? else { return Err(unexpected()) };
        Ok(report)
    }

    /// All stored settings, in the order of their domains, as the changes that would store them.
    pub async fn list_domains(&self) -> Result<Vec<DomainChange>> {
        all_pages(|after| self.domains_page(after)).await
    }

    /// A part of [`Self::list_domains`]: the first, or the one `after` a domain.
    pub async fn domains_page(&self, after: Option<String>) -> Result<Page<DomainChange>> {
        let question = Question::ListDomains { after };
        let Answer::Domains(page) = self.ask(&question).await? else { return Err(unexpected()) };
        Ok(page)
    }

    /// The names of the plans in the dispatchers' file.
    pub async fn list_plans(&self) -> Result<Vec<String>> {
        let Answer::Plans(plans) = self.ask(&Question::ListPlans).await? else {
            return Err(unexpected());
        };
        Ok(plans)
    }

    /// Closes the connection. A later call opens another.
    pub async fn close(&self) {
        self.link.lock().await.close().await;
    }

    async fn change(&self, changes: Vec<Change>) -> Result<Changed> {
        let batches = batches(changes)?;
        // The first is checked as it is made.
        for (first, batch) in batches.iter().skip(1) {
            let checked = self.ask(&Question::Check(batch.clone())).await;
            checked.map_err(|error| error.counting_from(*first))?;
        }
        let mut total = Changed::default();
        for (first, changes) in batches {
            match self.ask(&Question::Change { id: change_id(), changes }).await {
                Ok(Answer::Changed(Changed { changed, unknown_pools })) => {
                    total.changed += changed;
                    total.unknown_pools.extend(unknown_pools);
                }
                Ok(_) => return Err(unexpected()),
                Err(error) if first == 0 => return Err(error),
                Err(error) => {
                    let cause = error.counting_from(first).into();
                    return Err(OperatorError::Partial { confirmed: first, cause });
                }
            }
        }
        total.unknown_pools.sort();
        total.unknown_pools.dedup();
        Ok(total)
    }

    async fn ask(&self, question: &Question) -> Result<Answer> {
        let deadline = Instant::now() + self.timeout;
        self.link().await?.ask(question, deadline).await
    }

    async fn link(&self) -> Result<MutexGuard<'_, Link>> {
        let busy = |_| OperatorError::Unavailable("earlier calls are still unanswered".into());
        timeout(self.timeout, self.link.lock()).await.map_err(busy)
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operator").finish_non_exhaustive()
    }
}

/// A change whose id was used before is not made, and a forked process repeats its parent's
/// random numbers. So the time and the process go in too.
fn change_id() -> u64 {
    let nanos = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    Uid::random().low ^ nanos ^ (u64::from(std::process::id()) << 32)
}

/// As many changes as one question can take, each time with the position of the first.
fn batches(changes: Vec<Change>) -> Result<Vec<(usize, Vec<Change>)>> {
    let (mut batches, mut bytes) = (Vec::<(usize, Vec<Change>)>::new(), 0);
    for (index, change) in changes.into_iter().enumerate() {
        let size = to_json(&change).len();
        if size > MAX_BATCH_BYTES {
            let reason = format!("a change may take {} KiB as JSON", MAX_BATCH_BYTES >> 10);
            return Err(OperatorError::invalid(index, reason));
        }
        bytes += size;
        match batches.last_mut() {
            Some((_, batch)) if batch.len() < MAX_CHANGES && bytes <= MAX_BATCH_BYTES => {
                batch.push(change)
            }
            _ => {
                batches.push((index, vec![change]));
                bytes = size;
            }
        }
    }
    Ok(batches)
}

async fn all_pages<T, F: Future<Output = Result<Page<T>>>>(
    page_after: impl Fn(Option<String>) -> F,
) -> Result<Vec<T>> {
    let mut all = page_after(None).await?;
    while all.next.is_some() {
        let Page { items, next } = page_after(all.next).await?;
        all.items.extend(items);
        all.next = next;
    }
    Ok(all.items)
}

fn unexpected() -> OperatorError {
    OperatorError::Unavailable(
        "the answer cannot be read: use the dispatchers' version of tds".into(),
    )
}
