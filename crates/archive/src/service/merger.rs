//! Decides when a store's small objects are merged.

use std::{collections::BTreeSet, convert::Infallible, sync::Mutex, time::Duration};

use futures::{StreamExt, future, stream};
use jiff::civil::Date;
use tds_config::ArchiveState;
use tds_wire::DomainName;
use tokio::time::sleep;

use super::{
    broker::SharedBroker, feed_settings::FeedSettings, health::lock, repair::restore_uris,
};
use crate::{
    DomainArchive, Result, Time,
    store::{Bucket, Chunk},
};

const VISIT_EVERY: Duration = Duration::from_secs(10);
/// A sweep finds what no write points to: hours and days that have ended since, and what a stopped
/// dispatcher left.
const SWEEP_EVERY: Duration = Duration::from_hours(6);
const FIRST_SWEEP_AFTER: Duration = Duration::from_secs(2);
/// More are left to the next sweep.
const MAX_NOTED: usize = 100_000;
const PARALLEL_VISITS: usize = 2;

#[derive(Default)]
pub(super) struct Merger {
    written_to: Mutex<BTreeSet<(DomainName, Date)>>,
}

impl Merger {
    pub(super) fn note(&self, chunk: &Chunk) {
        let mut written_to = lock(&self.written_to);
        if let Some(line) = chunk.lines.iter().next().filter(|_| written_to.len() < MAX_NOTED) {
            written_to.insert((chunk.domain.clone(), line.key.close_time.civil().date()));
        }
    }

    pub(super) async fn run(
        &self,
        bucket: &Bucket,
        settings: &FeedSettings,
        broker: &SharedBroker,
    ) -> Infallible {
        let sweeps = async {
            if settings.state != ArchiveState::Enabled {
                return;
            }
            pause_about(FIRST_SWEEP_AFTER).await;
            loop {
                if let Err(error) = sweep(bucket, settings, broker).await {
                    tracing::warn!("small objects of the archive stay unmerged for now: {error}");
                }
                pause_about(SWEEP_EVERY).await;
            }
        };
        future::join(self.visit(bucket, settings, broker), sweeps).await.0
    }

    async fn visit(
        &self,
        bucket: &Bucket,
        settings: &FeedSettings,
        broker: &SharedBroker,
    ) -> Infallible {
        loop {
            pause_about(VISIT_EVERY).await;
            let written_to = std::mem::take(&mut *lock(&self.written_to));
            let visit = |(domain, day)| async move {
                let archive = DomainArchive::new(bucket, settings.kind, &domain);
                if let Err(error) = merge_day(&archive, day, broker).await {
                    tracing::debug!("a merge in the archive is put off: {error}");
                    lock(&self.written_to).insert((domain, day));
                }
            };
            stream::iter(written_to).for_each_concurrent(PARALLEL_VISITS, visit).await;
        }
    }
}

/// Dispatchers that started together should not do the same work at the same time.
async fn pause_about(mean: Duration) {
    sleep(mean.mul_f64(rand::random_range(0.75..1.25))).await;
}

async fn sweep(bucket: &Bucket, settings: &FeedSettings, broker: &SharedBroker) -> Result<()> {
    let archives = match &settings.domain {
        Some(domain) => vec![DomainArchive::new(bucket, settings.kind, domain)],
        None => DomainArchive::all(bucket, settings.kind).await?,
    };
    let mut outcome = restore_uris(&archives, settings, broker).await;
    for archive in archives {
        let swept = async {
            for day in archive.days_to_merge().await? {
                merge_day(&archive, day, broker).await?;
            }
            Ok(())
        };
        // One domain's trouble does not keep the sweep from the others.
        outcome = outcome.and(swept.await);
    }
    outcome
}

async fn merge_day(archive: &DomainArchive, day: Date, broker: &SharedBroker) -> Result<()> {
    let _turn = broker.merges.acquire().await;
    for unreadable in archive.merge_day(day, Time::now()).await? {
        tracing::warn!("the archive {unreadable}");
    }
    Ok(())
}
