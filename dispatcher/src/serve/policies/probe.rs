//! Finding policies that cannot be read, by their effect on three queues of test messages.
//!
//! A policy that matches all queues, or all of tds's, matches these too. The broker dead-letters
//! what it drops from them, and so says why. A slow broker therefore never passes for a policy.

use std::{collections::BTreeMap, time::Duration};

use futures::{FutureExt, StreamExt};
use tds_amqp::{self as amqp, Consumer, Publisher};
use tds_wire::{Death, Message, Properties, topology::Queue};
use tokio::time::Instant;

use super::{
    findings::{Findings, NOTICE_LAG, remedy_for_unknown},
    harm::Effect,
    keep_alive,
};
use crate::serve::connections::BrokerConnections;

const PREFIX: &str = "tds.probe.";
pub(super) const PERIOD: Duration = Duration::from_secs(2);
/// A dispatcher that was killed leaves its queues for this long.
const ABANDONED_AFTER_MS: i64 = 15 * 60 * 1000;
/// Fills a queue past the length limits that would harm tds soonest.
const STOCK: u32 = 1024;
const STOCK_BYTES: usize = 1024;
const STOCK_STEP: u32 = 64;
/// Returns a message more often than the usual delivery limit of 20.
const QUICK_PASSES: u64 = 24;
/// The number of the first sample, which so is kept for twice as many passes.
const FIRST_SAMPLE: u64 = 64;
/// No sample is kept for more than twice as many passes, which is about a day and a half.
const LONGEST_LIFE: u64 = 1 << 15;
/// A slow broker can be late with one returned sample, but not with so many in a row.
const ABSENCES: u32 = 20;

pub(super) fn is_probe(queue: &str) -> bool {
    queue.starts_with(PREFIX)
}

/// The queues of the probe that has this id.
pub(super) fn queue_names(id: u64) -> [String; 3] {
    ["samples", "stock", "idle"].map(|job| format!("{PREFIX}{id:016x}.{job}"))
}

struct Sample {
    sent: Instant,
    returns: u64,
}

/// The samples that one kind of policy has cost. It is over when a later sample outlasts them.
#[derive(Clone, Copy)]
struct Loss {
    latest: u64,
    least_age: Duration,
    least_returns: u64,
}

pub(super) struct Probe {
    broker: BrokerConnections,
    publisher: Publisher,
    /// Messages of many ages, which are taken and returned in each pass.
    samples_queue: Queue,
    /// Enough messages to reach a low length limit.
    stock_queue: Queue,
    /// Nothing, and nobody reads it.
    idle_queue: Queue,
    deaths: Consumer,
    samples: BTreeMap<u64, Sample>,
    next_sample: u64,
    losses: BTreeMap<Effect, Loss>,
    /// The passes in a row in which a returned sample was neither there nor dead.
    absences: u32,
    is_stock_cut: bool,
    opened: Instant,
    idle_since: Instant,
    /// How long the idle queue lasted, if it was deleted.
    expired_after: Option<Duration>,
}

impl Probe {
    pub(super) async fn open(broker: &BrokerConnections, id: u64) -> amqp::Result<Self> {
        let channel = broker.consuming.channel().await?;
        let deaths_queue = channel.declare(&Queue::exclusive()).await?.name;
        // With no overflow of their own, like the queues that tds 0.1 declared.
        let [samples_queue, stock_queue, idle_queue] = queue_names(id).map(|name| {
            Queue::durable(name, "quorum")
                .with_integer("x-delivery-limit", -1)
                .with_integer("x-expires", ABANDONED_AFTER_MS)
                .with_text("x-dead-letter-exchange", "")
                .with_text("x-dead-letter-routing-key", &deaths_queue)
        });
        for queue in [&samples_queue, &stock_queue, &idle_queue] {
            broker.declarations.delete(&queue.name).await?;
            broker.declarations.declare(queue).await?;
        }
        Ok(Self {
            broker: broker.clone(),
            publisher: broker.publisher().await?,
            samples_queue,
            stock_queue,
            idle_queue,
            deaths: channel.listen(&deaths_queue).await?,
            samples: BTreeMap::new(),
            next_sample: FIRST_SAMPLE,
            losses: BTreeMap::new(),
            absences: 0,
            is_stock_cut: false,
            opened: Instant::now(),
            idle_since: Instant::now(),
            expired_after: None,
        })
    }

    /// After an error the probe is of no more use.
    pub(super) async fn round(&mut self) -> amqp::Result<Findings> {
        let is_quick = self.next_sample == FIRST_SAMPLE
            || self.absences > 0
            || self.losses.contains_key(&Effect::DropsReturned);
        for _ in 0..if is_quick { QUICK_PASSES } else { 1 } {
            let is_absent = self.pass().await?;
            self.absences = if is_absent && self.losses.is_empty() { self.absences + 1 } else { 0 };
        }
        let is_limited = !self.fill_stock().await?;
        self.watch_idle_queue().await?;

        let is_held_back = self.absences >= ABSENCES && self.broker.consuming.is_at_least(4, 3);
        let has_lost = |effect| self.losses.contains_key(&effect);
        let found = [
            ("message-ttl", Effect::DropsOld, has_lost(Effect::DropsOld)),
            ("expires", Effect::DeletesIdle, self.expired_after.is_some()),
            ("a low max-length or max-length-bytes", Effect::RefusesWrites, is_limited),
            ("delivery-limit", Effect::DropsReturned, has_lost(Effect::DropsReturned)),
            ("delayed-retry-type", Effect::HoldsBackReturned, is_held_back),
        ];
        let (expires, probe_age) = (self.expired_after, Some(self.opened.elapsed()));
        let mut findings = Findings { expires, probe_age, ..Findings::default() };
        let time_to_live = self.losses.get(&Effect::DropsOld).map(|loss| loss.least_age);
        time_to_live.into_iter().chain(expires).for_each(|time| findings.note_slow_harm(time));
        for (key, effect, _) in found.into_iter().filter(|(_, _, is_found)| *is_found) {
            findings.harms.push(format!(
                "A policy sets {key} on the queues of tds, as a probe has shown. That {}. {}",
                effect.words(),
                remedy_for_unknown(self.broker.consuming.vhost())
            ));
            findings.spoils_replay =
                findings.spoils_replay.or(effect.spoils_replay().then_some(Duration::ZERO));
        }
        Ok(findings)
    }

    /// Adds a sample, takes them all, and returns those that are to get older. A sample lasts for
    /// twice the largest power of two that divides its number, so a few cover every age.
    ///
    /// Returns whether the last pass's sample is unaccounted for.
    async fn pass(&mut self) -> amqp::Result<bool> {
        let (newest, queue) = (self.next_sample, self.samples_queue.name.clone());
        self.next_sample += 1;
        self.samples.insert(newest, Sample { sent: Instant::now(), returns: 0 });
        let sample = Message::to_queue(&queue, Properties::persistent(), newest.to_string());
        // A length limit is found by `fill_stock`.
        if self.publisher.confirm(sample).await? == tds_wire::Confirm::Returned {
            self.broker.declarations.declare(&self.samples_queue).await?;
        }
        let is_kept = |number: u64| {
            newest.saturating_sub(number) < 2 * (number & number.wrapping_neg()).min(LONGEST_LIFE)
        };
        let (channel, mut seen) = (self.broker.consuming.channel().await?, Vec::new());
        while let Some(delivery) = channel.get(&queue).await? {
            match sample_number(&delivery.message).filter(|&number| is_kept(number)) {
                Some(number) => seen.push(number),
                None => channel.ack(delivery.tag),
            }
        }
        channel.close().await;
        self.hear_of_deaths();
        self.samples.retain(|&number, _| is_kept(number));
        for number in &seen {
            let Some(sample) = self.samples.get_mut(number) else { continue };
            self.losses.retain(|effect, loss| {
                let has_outlasted = match effect {
                    Effect::DropsOld => sample.sent.elapsed() > loss.least_age + PERIOD / 2,
                    _ => sample.returns > loss.least_returns,
                };
                *number <= loss.latest || !has_outlasted
            });
            sample.returns += 1;
        }
        let last = newest - 1;
        Ok(self.samples.get(&last).is_some_and(|it| it.returns > 0) && !seen.contains(&last))
    }

    fn hear_of_deaths(&mut self) {
        while let Some(Some(Ok(delivery))) = self.deaths.next().now_or_never() {
            let death = Death::all(&delivery.message.properties.headers).next();
            let effect = match death.as_ref().map(|death| death.reason.as_str()) {
                Some("expired") => Effect::DropsOld,
                Some("delivery_limit") => Effect::DropsReturned,
                _ => {
                    self.is_stock_cut = true;
                    continue;
                }
            };
            let number = sample_number(&delivery.message);
            let Some((latest, sample)) = number.and_then(|it| self.samples.remove_entry(&it))
            else {
                continue;
            };
            let loss =
                Loss { latest, least_age: sample.sent.elapsed(), least_returns: sample.returns };
            let known = self.losses.entry(effect).or_insert(loss);
            known.latest = known.latest.max(loss.latest);
            known.least_age = known.least_age.min(loss.least_age);
            known.least_returns = known.least_returns.min(loss.least_returns);
        }
    }

    /// Adds at least one message. Returns whether the queue holds the whole stock.
    async fn fill_stock(&mut self) -> amqp::Result<bool> {
        let queue = self.stock_queue.name.clone();
        let mut ready = self.broker.declarations.declare(&self.stock_queue).await?.ready;
        let filler = Message::to_queue(&queue, Properties::persistent(), vec![0; STOCK_BYTES]);
        let mut step = STOCK.saturating_sub(ready).clamp(1, STOCK_STEP);
        while step > 0 && !self.is_stock_cut {
            let stored = self.publisher.store_all(vec![filler.clone(); step as usize]);
            match amqp::in_time("confirming a message", stored).await {
                Err(amqp::Error::Refused(_)) => self.is_stock_cut = true,
                stored => stored?,
            }
            self.hear_of_deaths();
            ready += step;
            step = STOCK.saturating_sub(ready).min(STOCK_STEP);
        }
        let channel = self.broker.consuming.channel().await?;
        // At least one, which keeps the queue in use. Under a limit, the next round makes up for it.
        for _ in 0..ready.saturating_sub(STOCK).max(1) {
            channel.get(&queue).await?.into_iter().for_each(|delivery| channel.ack(delivery.tag));
        }
        channel.close_after_acks().await;
        self.hear_of_deaths();
        Ok(!std::mem::take(&mut self.is_stock_cut))
    }

    async fn watch_idle_queue(&mut self) -> amqp::Result<()> {
        let idle = self.idle_since.elapsed();
        if self.broker.declarations.probe(&self.idle_queue.name).await?.is_none() {
            self.expired_after = Some(idle);
            self.broker.declarations.declare(&self.idle_queue).await?;
        } else if idle > self.expired_after.map_or(keep_alive::UNKNOWN_PERIOD, |it| it + NOTICE_LAG)
        {
            // It has lasted for longer than tds's other queues are left alone.
            self.expired_after = None;
            keep_alive::touch(&self.broker, &self.idle_queue.name).await?;
        } else {
            return Ok(());
        }
        self.idle_since = Instant::now();
        Ok(())
    }
}

fn sample_number(message: &Message) -> Option<u64> {
    std::str::from_utf8(&message.body).ok()?.parse().ok()
}
