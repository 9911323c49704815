//! Reading `tds.router` or `tds.expired` in rounds, of which only a few are unconfirmed at a time.

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tds_amqp::{self as amqp, Backoff};
use tds_pool::{Source, admission::Origin};
use tokio::time::sleep_until;

use super::{PendingWrite, Router, Shared, round::Round};
use crate::serve::{
    arrivals::Arrivals,
    channel_acks::ChannelAcks,
    subscription::{Event, Subscription},
};

/// Room for a flood during the second in which a new pool's tasks cannot be acknowledged.
const PREFETCH: u16 = 8192;
/// While these many wait for their confirms, the next round grows.
const MOST_ROUNDS: usize = 2;
const MOST_UNCONFIRMED_BYTES: usize = 4 << 20;

struct Reader {
    origin: Origin<'static>,
    subscription: Subscription,
    arrivals: Arrivals,
    acks: Option<ChannelAcks>,
    rounds: FuturesUnordered<BoxFuture<'static, amqp::Result<PendingWrite>>>,
    /// These wait for clients' queues too, and so do not count as rounds.
    endings: FuturesUnordered<BoxFuture<'static, amqp::Result<PendingWrite>>>,
    settling: FuturesUnordered<BoxFuture<'static, Vec<u64>>>,
    unconfirmed_bytes: usize,
    is_unsubscribed: bool,
}

pub(super) async fn keep_routing(shared: &Shared, queue: String, origin: Origin<'static>) {
    let mut backoff = Backoff::default();
    while !shared.stop.is_cancelled() {
        let mut reader = Reader::start(shared, &queue, origin);
        if let Err(error) = reader.route_all(shared).await {
            // Still subscribed, because a router's queue with no consumer means a node that is cut
            // off. What it delivers meanwhile must not count against the read limit.
            reader.arrivals = Arrivals::default();
            shared.pause_after(&error, &queue, &mut backoff).await;
        }
        if let Some(acks) = &reader.acks {
            acks.channel().close_after_acks().await;
        }
    }
}

impl Reader {
    fn start(shared: &Shared, queue: &str, origin: Origin<'static>) -> Self {
        let arrivals = Arrivals::default();
        let (connection, events) = (&shared.broker.routing, arrivals.sender.clone());
        let subscription =
            Subscription::start(connection, Source::Intake, queue.into(), PREFETCH, events);
        Self {
            origin,
            subscription,
            arrivals,
            acks: None,
            rounds: FuturesUnordered::new(),
            endings: FuturesUnordered::new(),
            settling: FuturesUnordered::new(),
            unconfirmed_bytes: 0,
            is_unsubscribed: false,
        }
    }

    async fn route_all(&mut self, shared: &Shared) -> amqp::Result<()> {
        let mut router = self.arrivals.meanwhile(Router::open(shared)).await?;
        let mut is_stopping = false;
        while !(self.is_unsubscribed && self.is_done()) {
            let has_room =
                self.rounds.len() < MOST_ROUNDS && self.unconfirmed_bytes < MOST_UNCONFIRMED_BYTES;
            if has_room {
                self.fetch_dropped_arrivals();
            }
            tokio::select! {
                () = shared.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    self.subscription.set_prefetch(None);
                }
                Some(write) = self.rounds.next() => self.confirmed(write?),
                Some(write) = self.endings.next() => self.confirmed(write?),
                Some(tags) = self.settling.next() => self.acknowledge(tags),
                first = self.arrivals.next(has_room) => self.make_round(first, &mut router).await?,
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.rounds.is_empty() && self.endings.is_empty() && self.settling.is_empty()
    }

    async fn make_round(&mut self, first: Event, router: &mut Router<'_>) -> amqp::Result<()> {
        let (mut round, mut next) = (Round::new(self.origin), Some(first));
        while let Some(event) = next {
            match event {
                Event::Opened(_, number, channel) => {
                    self.acks = Some(ChannelAcks::new(number, channel))
                }
                Event::Unsubscribed(_) => self.is_unsubscribed = true,
                Event::Failed(error) => return Err(error),
                Event::Delivered(_, delivery, held) => {
                    drop(held);
                    self.arrivals.meanwhile(router.route(&delivery, &mut round)).await?;
                }
            }
            next = if round.is_full() { None } else { self.arrivals.at_hand() };
        }
        let (stored, ended) = router.publish(round);
        for (writes, write) in [(&self.rounds, Some(stored)), (&self.endings, ended)] {
            let Some(mut write) = write else { continue };
            self.unconfirmed_bytes += write.bytes;
            writes.push(Box::pin(async move { write.confirmed.as_mut().await.map(|()| write) }));
        }
        Ok(())
    }

    fn confirmed(&mut self, PendingWrite { bytes, tags, settled, .. }: PendingWrite) {
        self.unconfirmed_bytes -= bytes;
        self.settling.push(sleep_until(settled).map(|()| tags).boxed());
    }

    fn acknowledge(&mut self, tags: Vec<u64>) {
        let Some(acks) = &mut self.acks else { return };
        tags.into_iter().for_each(|tag| acks.acknowledge(tag));
        acks.send_acks();
    }

    fn fetch_dropped_arrivals(&mut self) {
        let Some(acks) = &self.acks else { return };
        if !self.arrivals.take_due_returns(|_, tag| acks.has_sent_all_before(tag)).is_empty() {
            self.subscription.start_over();
        }
    }
}
