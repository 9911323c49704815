//! Putting back the messages that a policy has made the broker drop from tds's queues.
//!
//! They are dead-lettered into a stream, which every dispatcher follows. Whoever gets the lock
//! publishes them to their queues again, and marks in the stream how far it has come.

mod record;

use std::time::Duration;

use futures::future::try_join_all;
use tds_amqp::{self as amqp, Backoff, Consumer, Publisher};
use tds_wire::{
    Confirm, Death,
    topology::{self, Queue},
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use self::record::{Dropped, Mark, Record};
use super::{Process, connections::BrokerConnections};

/// A message may have 16 MiB.
const PREFETCH: u16 = 4;
/// A crash repeats one batch.
const BATCH: usize = 100;
const BATCH_BYTES: usize = 4 << 20;
const PAUSE: Duration = Duration::from_secs(2);
/// While the policy lasts, what is put back is dropped again, and the stream grows each time. So
/// past the first bytes, that goes only at this rate until the policy is mended.
const FREE_BYTES: u64 = 64 << 20;
const BYTES_PER_SECOND: u64 = 10 << 10;
/// A policy that has dropped nothing for this long is taken to be gone.
const QUIET: Duration = Duration::from_secs(15);
/// A stream can be slower than a journal to get over the loss of a node.
const CATCH_UP_DEADLINE: Duration = Duration::from_secs(2);
const REBIND_EVERY: Duration = Duration::from_secs(30);

/// What the rest of a dispatcher sees of the stream. It outlives a connection.
#[derive(Default)]
pub(super) struct Rescue {
    state: watch::Sender<State>,
    hurry: Notify,
    /// Changes when messages have been put back, or a policy is mended.
    pub(super) restored: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// When the last mark was sent that this dispatcher has read back.
    read_as_of: Option<Instant>,
    /// Whether messages wait to be put back.
    is_pending: bool,
    last_drop: Option<(Death, Instant)>,
    /// How long a new probe needs: as the stream last said, and as is yet to be written there.
    time_to_detect: Duration,
    new_time_to_detect: Option<Duration>,
    /// When a policy was last mended, in milliseconds since the Unix epoch.
    mended_ms: Option<i64>,
    /// Since then.
    bytes_put_back: u64,
}

impl Rescue {
    pub(super) fn is_known_empty(&self) -> bool {
        let state = self.state.borrow();
        state.read_as_of.is_some() && !state.is_pending
    }

    /// Returns when all that has been dropped so far is back, or it is no use to wait for that.
    pub(super) async fn put_back_now(&self) {
        let (now, mut state) = (Instant::now(), self.state.subscribe());
        self.hurry.notify_one();
        let read = state.wait_for(|state| state.read_as_of.is_some_and(|as_of| as_of >= now));
        let _ = timeout(CATCH_UP_DEADLINE, read).await;
        let _ = timeout(amqp::DEADLINE, state.wait_for(|state| !state.is_pending)).await;
    }

    /// The last message that a policy has cost, while that policy seems to be there.
    pub(super) fn recent_drop(&self) -> Option<Death> {
        let state = self.state.borrow();
        let (death, at) = state.last_drop.as_ref()?;
        (at.elapsed() < QUIET).then(|| death.clone())
    }

    /// How long a new probe needs to find the policy that some dispatcher last knew of.
    pub(super) fn time_to_detect(&self) -> Duration {
        self.state.borrow().time_to_detect
    }

    /// Keeps that in the stream, for dispatchers that start later.
    pub(super) async fn set_time_to_detect(&self, time_to_detect: Duration) {
        self.state.send_modify(|state| state.new_time_to_detect = Some(time_to_detect));
        self.hurry.notify_one();
        let mut state = self.state.subscribe();
        let _ =
            timeout(CATCH_UP_DEADLINE, state.wait_for(|state| state.new_time_to_detect.is_none()))
                .await;
    }

    pub(super) fn note_mended(&self) {
        self.state.send_modify(|state| {
            (state.last_drop, state.bytes_put_back) = (None, 0);
            state.mended_ms = Some(tds_observe::unix_ms().cast_signed());
        });
        self.hurry.notify_one();
        self.restored.send_replace(());
    }
}

/// Declare it before the queues that dead-letter into it.
pub(super) async fn declare(broker: &BrokerConnections) -> amqp::Result<()> {
    broker.declarations.declare(&topology::rescue()).await?;
    broker.declarations.bind(topology::RESCUE, topology::RESCUE, "").await
}

/// Never returns. A lost connection is for others to notice.
pub(super) async fn run(process: Process, broker: BrokerConnections) {
    let mut backoff = Backoff::default();
    loop {
        let following = async { Rescuer::open(&process, &broker).await?.run().await };
        let Err(error) = following.await;
        tracing::debug!(%error, "cannot follow {}", topology::RESCUE);
        process.rescue.state.send_modify(|it| (it.read_as_of, it.is_pending) = (None, false));
        backoff.pause().await;
    }
}

async fn read_from(broker: &BrokerConnections, offset: i64) -> amqp::Result<Consumer> {
    let channel = broker.consuming.channel().await?;
    Ok(channel.consume_stream(topology::RESCUE, PREFETCH, offset).await?.closing_its_channel())
}

/// Safe to cancel.
async fn next_record(reader: &mut Consumer) -> amqp::Result<(i64, Record)> {
    Ok(Record::read(reader.receive_and_ack().await?.message))
}

struct Rescuer<'a> {
    process: &'a Process,
    broker: &'a BrokerConnections,
    publisher: Publisher,
    reader: Consumer,
    /// The offsets of the messages that wait are within this range.
    pending: std::ops::Range<i64>,
}

impl<'a> Rescuer<'a> {
    async fn open(process: &'a Process, broker: &'a BrokerConnections) -> amqp::Result<Self> {
        declare(broker).await?;
        let (publisher, reader) = (broker.publisher().await?, read_from(broker, 0).await?);
        Ok(Self { process, broker, publisher, reader, pending: 0..0 })
    }

    async fn run(&mut self) -> amqp::Result<std::convert::Infallible> {
        let rescue = &self.process.rescue;
        self.catch_up().await?;
        let (mut due, mut rebind) = (Instant::now(), Instant::now() + REBIND_EVERY);
        loop {
            tokio::select! {
                record = next_record(&mut self.reader) => {
                    self.note(record?);
                    continue;
                }
                () = sleep_until(rebind) => {
                    declare(self.broker).await?;
                    rebind = Instant::now() + REBIND_EVERY;
                    continue;
                }
                () = rescue.hurry.notified() => self.catch_up().await?,
                () = sleep_until(due), if !self.pending.is_empty() => {}
            }
            let before = rescue.state.borrow().bytes_put_back.max(FREE_BYTES);
            if !self.pending.is_empty() {
                self.take_turn().await?;
            }
            let rationed = rescue.state.borrow().bytes_put_back.saturating_sub(before);
            due = Instant::now() + PAUSE + Duration::from_secs(rationed / BYTES_PER_SECOND);
        }
    }

    /// Writes a mark, and reads up to it.
    async fn catch_up(&mut self) -> amqp::Result<()> {
        let (now, mut mark) = (Instant::now(), Mark::new(self.pending.start));
        let state = &self.process.rescue.state;
        let time_to_detect = state.borrow().new_time_to_detect;
        mark.time_to_detect_ms =
            time_to_detect.map(|time_to_detect| time_to_detect.as_millis() as u64);
        self.publisher.store(mark.to_message()).await?;
        state.send_modify(|state| {
            state.new_time_to_detect =
                state.new_time_to_detect.filter(|_| state.new_time_to_detect != time_to_detect)
        });
        loop {
            let record =
                amqp::in_time("reading rescued messages", next_record(&mut self.reader)).await?;
            let is_end = matches!(record.1, Record::Mark(read) if read.id == mark.id);
            self.note(record);
            if is_end {
                self.process.rescue.state.send_modify(|state| state.read_as_of = Some(now));
                return Ok(());
            }
        }
    }

    fn note(&mut self, (offset, record): (i64, Record)) {
        let rescue = &self.process.rescue;
        // What is read before the first mark has come back may be long past.
        let is_news = rescue.state.borrow().read_as_of.is_some();
        let mut last_drop = None;
        if let Record::Mark(Mark { time_to_detect_ms: Some(millis), .. }) = record {
            rescue.state.send_modify(|state| state.time_to_detect = Duration::from_millis(millis));
        }
        match record {
            Record::Mark(mark) if mark.put_back_before > self.pending.start => {
                self.pending.start = mark.put_back_before;
                if is_news {
                    rescue.restored.send_replace(());
                }
            }
            Record::Dropped(dropped) => {
                self.pending.end = offset + 1;
                if is_news && dropped.put_back_ms.is_none() {
                    self.process.observer.count_rescued();
                }
                // A message keeps the time to live that it was given, and is dropped only when it
                // reaches the front. So after a mend, only one that was put back since then counts.
                let shows_a_policy =
                    is_news && dropped.put_back_ms >= rescue.state.borrow().mended_ms;
                last_drop =
                    dropped.death.filter(|_| shows_a_policy).map(|death| (death, Instant::now()));
            }
            Record::Mark(_) | Record::Unknown => {}
        }
        rescue.state.send_modify(|state| {
            state.is_pending = !self.pending.is_empty();
            state.last_drop = last_drop.or(state.last_drop.take());
        });
    }

    /// Does nothing if another dispatcher is at it.
    async fn take_turn(&mut self) -> amqp::Result<()> {
        let lock = Queue::lock(topology::RESCUE);
        match self.broker.declarations.declare(&lock).await {
            Err(amqp::Error::Locked(_) | amqp::Error::NotFound(_)) => return Ok(()),
            declared => declared?,
        };
        let outcome = self.put_back().await;
        // Left there, it would lock the others out for as long as this connection lasts.
        while self.broker.declarations.delete(&lock.name).await.is_err() && self.broker.is_open() {
            sleep(PAUSE).await;
        }
        outcome
    }

    async fn put_back(&mut self) -> amqp::Result<()> {
        self.catch_up().await?;
        let (mut next, end) = (self.pending.start, self.pending.end);
        let mut reader = read_from(self.broker, next).await?;
        while next < end {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while next < end && batch.len() < BATCH && bytes < BATCH_BYTES {
                let (offset, record) =
                    amqp::in_time("reading rescued messages", next_record(&mut reader)).await?;
                next = offset + 1;
                if let Record::Dropped(dropped) = record {
                    bytes += dropped.message.size();
                    batch.push(*dropped);
                }
            }
            try_join_all(batch.into_iter().map(|it| deliver(&self.publisher, it))).await?;
            self.publisher.store(Mark::new(next).to_message()).await?;
            self.process.rescue.state.send_modify(|state| state.bytes_put_back += bytes as u64);
        }
        self.catch_up().await
    }
}

fn deliver(publisher: &Publisher, dropped: Dropped) -> impl Future<Output = amqp::Result<()>> {
    // Sent before the future is polled, which keeps the order.
    let confirm = publisher.confirm(dropped.message.clone());
    async move {
        match confirm.await? {
            Confirm::Stored => Ok(()),
            Confirm::Refused => publisher.store(dropped.postponed()).await,
            Confirm::Returned => {
                tracing::error!(
                    queue = dropped.queue,
                    "a rescued message is lost: its queue is gone"
                );
                Ok(())
            }
        }
    }
}
