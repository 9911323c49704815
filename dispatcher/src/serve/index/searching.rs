//! Searching the closed blocks, the newest first.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak},
};

use futures::{StreamExt, stream};
use tds_amqp as amqp;
use tds_pool::index::{Block, Filter, Report, Search};
use tds_wire::DomainName;
use tokio::{
    sync::{Mutex, OnceCell, Semaphore},
    task::JoinSet,
};

use super::{
    Reports,
    stream::{Entry, Stream},
};

/// How many of a pool's searches read from the broker at once. Each domain has one of them at most.
const MOST_READING: usize = 4;
/// How many filters a search asks the broker for at once.
const FILTERS_AT_ONCE: usize = 16;
/// An id that was used again and again can be in every block. The newest have its latest tasks.
const MOST_BLOCKS: usize = 16;

pub(super) struct ClosedBlock {
    pub(super) block: Block,
    /// That of an earlier owner's block is read when a search first needs it.
    filter: OnceCell<Filter>,
}

pub(super) struct Searches {
    stream: Stream,
    reports: Reports,
    running: JoinSet<amqp::Result<()>>,
    turns: HashMap<DomainName, Weak<Mutex<()>>>,
    reading: Arc<Semaphore>,
}

impl ClosedBlock {
    pub(super) fn new(block: Block, filter: Filter) -> Arc<Self> {
        Arc::new(Self { block, filter: filter.into() })
    }

    pub(super) fn unread(block: Block) -> Arc<Self> {
        Arc::new(Self { block, filter: OnceCell::new() })
    }

    /// A block that the broker has dropped has an empty filter.
    async fn filter(&self, stream: &Stream) -> amqp::Result<&Filter> {
        let read = async || {
            let entry = stream.read(self.block.end..self.block.end.saturating_add(1)).await?.pop();
            Ok(entry.and_then(|it| it.summary()).map(|it| it.filter()).unwrap_or_default())
        };
        self.filter.get_or_try_init(read).await
    }
}

impl Searches {
    pub(super) fn new(stream: &Stream, reports: &Reports) -> Self {
        Self {
            stream: stream.clone(),
            reports: reports.clone(),
            running: JoinSet::new(),
            turns: HashMap::new(),
            reading: Semaphore::new(MOST_READING).into(),
        }
    }

    /// Has the search read what it wants of these blocks, and reports it.
    pub(super) fn go_on(&mut self, mut search: Box<Search>, closed: &VecDeque<Arc<ClosedBlock>>) {
        let blocks = closed.iter().rev().take_while(|it| search.reaches(&it.block));
        let blocks = blocks.filter(|it| it.filter.get().is_none_or(|filter| search.wants(filter)));
        let blocks = Vec::from_iter(blocks.cloned());
        if blocks.is_empty() {
            return drop(self.reports.send(Report::Searched(search, None)));
        }
        let (turn, reading) = (self.turn_of(search.domain()), self.reading.clone());
        let (stream, reports) = (self.stream.clone(), self.reports.clone());
        self.running.spawn(async move {
            let _turns = (turn.lock().await, reading.acquire().await);
            let outcome = read_blocks(&mut search, blocks, &stream).await;
            let cause = outcome.as_ref().err().map(|it| format!("the index cannot be read: {it}"));
            let _ = reports.send(Report::Searched(search, cause));
            outcome
        });
    }

    /// Returns when a search has failed, which may mean that the stream is gone. Safe to cancel.
    pub(super) async fn failure(&mut self) -> amqp::Error {
        while let Some(outcome) = self.running.join_next().await {
            if let Ok(Err(error)) = outcome {
                return error;
            }
        }
        std::future::pending().await
    }

    fn turn_of(&mut self, domain: &DomainName) -> Arc<Mutex<()>> {
        self.turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = self.turns.get(domain).and_then(Weak::upgrade).unwrap_or_default();
        self.turns.insert(domain.clone(), Arc::downgrade(&turn));
        turn
    }
}

async fn read_blocks(
    search: &mut Search,
    blocks: Vec<Arc<ClosedBlock>>,
    stream: &Stream,
) -> amqp::Result<()> {
    let with_filter = |closed: Arc<ClosedBlock>| {
        let stream = stream.clone();
        // It goes on by itself, so that a search that ends early leaves no call half made.
        tokio::spawn(
            async move { closed.filter(&stream).await.map(|it| (closed.block, it.clone())) },
        )
    };
    let blocks = stream::iter(blocks).map(with_filter).buffered(FILTERS_AT_ONCE);
    let (mut blocks, mut left) = (blocks.boxed(), MOST_BLOCKS);
    while let Some(next) = blocks.next().await {
        let (block, filter) = next.map_err(|_| amqp::Error::Cancelled)??;
        if left == 0 || !search.reaches(&block) {
            break;
        }
        if search.wants(&filter) {
            left -= 1;
            let entries = stream.read(block.first..block.end).await?;
            entries.iter().filter_map(Entry::chunk).for_each(|chunk| search.read(&chunk));
        }
    }
    Ok(())
}
