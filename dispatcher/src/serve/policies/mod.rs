//! Watching the broker's policies, some of which make it drop what tds has stored.
//!
//! While one is in force, new tasks are refused and the dispatcher is not ready. Pools go on, since
//! a task that has run cannot be lost. All of that ends by itself when the policy is mended.

mod findings;
mod harm;
mod keep_alive;
mod listing;
mod probe;
mod reader;
mod refusal;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tds_wire::Name;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

pub(crate) use self::reader::ApiAddress;
use self::{
    findings::{Findings, remedy_for_unknown},
    reader::PolicyReader,
    refusal::Refusal,
};
use super::{Process, connections::BrokerConnections, lost_pools};

/// A broker that is too slow for a look must not keep a dispatcher from starting.
const LOOK_DEADLINE: Duration = Duration::from_secs(8);
/// A queue also refuses a write while it is deleted or has no leader, but not again and again.
const REFUSALS_OF_A_FULL_QUEUE: u32 = 3;
const REFUSALS_FORGOTTEN_AFTER: Duration = Duration::from_secs(20);
/// Nothing shows the end of a policy that only missing tasks have given away.
const LOSS_FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
const MAX_REFUSING_QUEUES: usize = 10;

/// What a dispatcher knows of policies. It outlives a connection, so no failover waits for a look.
pub(super) struct Policies {
    address: ApiAddress,
    probe_id: u64,
    verdict: watch::Sender<Option<Verdict>>,
    look_now: Notify,
    /// By queue, how many of the pools' writes it has refused, and when the last.
    refusals: Mutex<BTreeMap<String, (u32, Instant)>>,
}

#[derive(Clone)]
struct Verdict {
    /// When the look began.
    as_of: Instant,
    findings: Findings,
    /// Those of the findings, and those that tds has run into.
    harms: Vec<String>,
    /// Why no journal is to be replayed, and until when at least.
    no_replay: Option<(String, Instant)>,
}

impl Policies {
    pub(super) fn new(address: ApiAddress) -> Self {
        let (verdict, look_now, refusals) = Default::default();
        Self { address, probe_id: rand::random(), verdict, look_now, refusals }
    }

    /// Returns when a look has covered the queues that exist now.
    pub(super) async fn look(&self) {
        let now = Instant::now();
        self.look_now.notify_one();
        let _ = timeout(LOOK_DEADLINE, self.verdict_with(|it| it.as_of >= now)).await;
    }

    /// Waits for a verdict that passes `test`.
    async fn verdict_with(&self, test: impl Fn(&Verdict) -> bool) -> Option<Verdict> {
        self.verdict.subscribe().wait_for(|it| it.as_ref().is_some_and(&test)).await.ok()?.clone()
    }

    /// Whether the policies were read, and none of them does harm.
    pub(super) fn are_known_harmless(&self) -> bool {
        let verdict = self.verdict.borrow();
        verdict.as_ref().is_some_and(|it| it.harms.is_empty() && it.findings.limits.is_some())
    }

    pub(super) fn refuse_tasks(&self) -> bool {
        self.verdict.borrow().as_ref().is_some_and(|verdict| !verdict.harms.is_empty())
    }

    /// Why no pool may change hands now, if none may.
    pub(super) async fn why_not_replay(&self) -> Option<String> {
        Some(timeout(LOOK_DEADLINE, self.verdict_with(|_| true)).await.ok()??.no_replay?.0)
    }

    /// Returns once no pool may change hands.
    pub(super) async fn replay_forbidden(&self) {
        self.verdict_with(|it| it.no_replay.is_some()).await;
    }

    /// Notes that one of tds's queues has refused a write.
    pub(super) fn note_refusal(&self, queue: &str) {
        let mut refusals = self.refusals();
        if refusals.len() < MAX_REFUSING_QUEUES || refusals.contains_key(queue) {
            let (count, last) = refusals.entry(queue.into()).or_insert((0, Instant::now()));
            (*count, *last) = (count.saturating_add(1), Instant::now());
        }
    }

    /// Queues that cannot be deleted now expire.
    pub(super) async fn remove_probe(&self, broker: &BrokerConnections) {
        for queue in probe::queue_names(self.probe_id) {
            let _ = broker.declarations.delete(&queue).await;
        }
    }

    /// The recent ones.
    fn refusals(&self) -> MutexGuard<'_, BTreeMap<String, (u32, Instant)>> {
        let mut refusals = self.refusals.lock();
        refusals.retain(|_, (_, last)| last.elapsed() < REFUSALS_FORGOTTEN_AFTER);
        refusals
    }
}

/// Never returns. `control_queue` is a queue that only this broker has.
pub(super) async fn run(
    process: Process,
    broker: BrokerConnections,
    control_queue: String,
    pools: watch::Receiver<BTreeSet<Name>>,
) {
    tokio::join!(
        register_lost_pools(&process, &broker, &pools),
        keep_looking(&process, &broker, &control_queue),
        keep_alive::run(&process, &broker, &pools),
    );
}

/// Once for each connection, because only a crash of the broker can cost the registry a pool.
async fn register_lost_pools(
    process: &Process,
    broker: &BrokerConnections,
    pools: &watch::Receiver<BTreeSet<Name>>,
) {
    let now = Instant::now();
    let listed =
        process.policies.verdict_with(|it| it.as_of >= now && it.findings.limits.is_some());
    for pool in listed.await.map(|it| it.findings.pools).unwrap_or_default() {
        let is_registered = pools.borrow().contains(&pool);
        if !is_registered && let Err(error) = lost_pools::register(broker, &pool).await {
            tracing::warn!(%pool, %error, "cannot register the pool");
        }
    }
}

async fn keep_looking(process: &Process, broker: &BrokerConnections, control_queue: &str) {
    let policies = &process.policies;
    let (mut reader, mut refusal) =
        (PolicyReader::new(process, broker, control_queue), Refusal::new(broker));
    let mut losses = Losses::default();
    loop {
        let (as_of, last) = (Instant::now(), policies.verdict.borrow().clone());
        let found = reader.look().await.unwrap_or_else(|error| {
            tracing::debug!(%error, "cannot probe for policies");
            None
        });
        let known = last.as_ref().map(|last| &last.findings);
        let findings = findings_to_trust(process, found, known, broker.consuming.vhost()).await;
        if findings.harms.is_empty()
            && last.as_ref().is_some_and(|it| !it.findings.harms.is_empty())
        {
            process.rescue.note_mended();
        }
        let mut harms = findings.harms.clone();
        if harms.is_empty() {
            harms = harms_seen(process, &findings, &mut losses, broker.consuming.vhost());
        }
        let refused = match harms.is_empty() {
            false => refusal.uphold().await.map(|()| false),
            true => refusal.withdraw().await,
        };
        match refused {
            Ok(true) => harms.push("Another dispatcher has found a harmful policy.".into()),
            Ok(false) => {}
            Err(error) if harms.is_empty() => tracing::debug!(%error, "cannot end a refusal"),
            Err(error) => harms.push(format!("New tasks cannot be refused, though: {error}.")),
        }
        let no_replay = match findings.spoils_replay {
            Some(outlasts) => Some((findings.harms.join(" "), Instant::now() + outlasts)),
            None => last.as_ref().and_then(|it| it.no_replay.clone()).filter(|it| as_of < it.1),
        };
        let verdict = Verdict { as_of, findings, harms, no_replay };
        report(process, last.as_ref(), &verdict);
        policies.verdict.send_replace(Some(verdict));
        let _ = timeout(reader.pause, policies.look_now.notified()).await;
    }
}

/// The findings to go by. A probe that has only just begun has found nothing yet, which is no sign
/// that a policy has been mended.
async fn findings_to_trust(
    process: &Process,
    found: Option<Findings>,
    known: Option<&Findings>,
    vhost: &str,
) -> Findings {
    let Some(found) = found else { return known.cloned().unwrap_or_default() };
    if known.is_none() && found.probe_age.is_some() {
        process.rescue.put_back_now().await;
    }
    let time_to_detect =
        known.map_or(process.rescue.time_to_detect(), |known| known.time_to_detect);
    if found.harms.is_empty() && found.probe_age.is_some_and(|age| age < time_to_detect) {
        let harm = format!(
            "A policy set message-ttl or expires when a dispatcher last looked, and a probe is \
             finding out whether it still does. {}",
            remedy_for_unknown(vhost)
        );
        let unsure = Findings { harms: vec![harm], time_to_detect, ..found };
        return known.cloned().unwrap_or(unsure);
    }
    let is_stale = known.is_none_or(|known| known.harms.is_empty())
        && found.limits.is_some()
        && found.time_to_detect != process.rescue.time_to_detect();
    if found.time_to_detect != time_to_detect || is_stale {
        process.rescue.set_time_to_detect(found.time_to_detect).await;
    }
    found
}

/// The tasks that this dispatcher's pools have missed in their lanes.
#[derive(Default)]
struct Losses {
    by_pool: BTreeMap<Name, u64>,
    latest: Option<(Name, Instant)>,
}

impl Losses {
    /// A pool that has lately missed more.
    fn recent(&mut self, by_pool: BTreeMap<Name, u64>) -> Option<&Name> {
        let risen =
            by_pool.iter().find(|(pool, now)| self.by_pool.get(*pool).is_some_and(|it| it < now));
        self.latest = risen.map(|(pool, _)| (pool.clone(), Instant::now())).or(self.latest.take());
        self.by_pool = by_pool;
        let (pool, at) = self.latest.as_ref()?;
        (at.elapsed() < LOSS_FORGOTTEN_AFTER).then_some(pool)
    }
}

/// What has happened to tds's own queues: under a limit that seemed large enough, or under a policy
/// that does not match the probe's.
fn harms_seen(
    process: &Process,
    findings: &Findings,
    losses: &mut Losses,
    vhost: &str,
) -> Vec<String> {
    let unknown = |what: String| format!("{what} {}", remedy_for_unknown(vhost));
    let refusals = process.policies.refusals();
    let full = refusals.iter().filter(|(_, (count, _))| *count >= REFUSALS_OF_A_FULL_QUEUE);
    let full = full.filter_map(|(queue, _)| match &findings.limits {
        Some(limits) => limits.get(queue).cloned(),
        None => Some(unknown(format!(
            "The queue {queue} refuses messages, as it does when it has reached a policy's \
             max-length or max-length-bytes."
        ))),
    });
    let dropped = process.rescue.recent_drop().filter(|_| findings.limits.is_none()).map(|death| {
        let key = match death.reason.as_str() {
            "expired" => "message-ttl",
            "maxlen" => "max-length or max-length-bytes",
            _ => "delivery-limit",
        };
        unknown(format!("A policy's {key} makes the broker drop messages from {}.", death.queue))
    });
    let missing = findings.limits.is_none().then(|| process.observer.missing_tasks());
    let lost = missing.and_then(|missing| losses.recent(missing)).map(|pool| {
        unknown(format!(
            "Tasks are missing from the lanes of the pool {pool}. Unless someone has purged one, a \
             policy's max-length, max-length-bytes or message-ttl drops them."
        ))
    });
    full.chain(dropped).chain(lost).collect()
}

fn report(process: &Process, last: Option<&Verdict>, verdict: &Verdict) {
    let (harms, advice) = last.map_or((&[][..], &[][..]), |it| (&it.harms, &it.findings.advice));
    for cause in verdict.harms.iter().filter(|it| !harms.contains(it)) {
        tracing::error!("refusing new tasks until a policy is mended. {cause}");
    }
    if verdict.harms.is_empty() && !harms.is_empty() {
        tracing::info!("the policy is mended: accepting tasks again");
    }
    for advice in verdict.findings.advice.iter().filter(|it| !advice.contains(it)) {
        tracing::warn!("{advice}");
    }
    process.observer.set_policies(verdict.harms.clone(), verdict.findings.advice.clone());
}
