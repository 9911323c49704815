//! Appending chunks, closing blocks, and handing back the oldest before the broker drops it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesOrdered};
use tds_amqp as amqp;
use tds_pool::index::{Block, Chunk, LIVE_BYTES, Report, Request, Summary};
use tokio::{sync::mpsc, time::sleep};

use super::{
    Reports,
    searching::{ClosedBlock, Searches},
    stream::{Entry, Stream},
};

/// A search reads a whole block, so it is closed at either of these.
const BLOCK_BYTES: u64 = 2 << 20;
const BLOCK_CHUNKS: usize = 1024;
/// Far fewer than would make the broker stop reading the connection.
const MAX_UNCONFIRMED: usize = 32;
/// After this long with no request, all is dropped from memory. The stream has it.
const IDLE_AFTER: Duration = Duration::from_mins(5);
/// How far back from the end a chunk or a summary is looked for, past the markers of failed starts.
const MAX_MARKERS: i64 = 64;

pub(super) struct Keeper<'a> {
    stream: Stream,
    reports: &'a Reports,
    /// The oldest first.
    closed: VecDeque<Arc<ClosedBlock>>,
    /// The block that is being written: where it begins, and its chunks.
    first: i64,
    open: Vec<Chunk>,
    /// Each gives the size of its chunk.
    confirms: FuturesOrdered<BoxFuture<'static, amqp::Result<usize>>>,
    unconfirmed_bytes: usize,
    searches: Searches,
}

impl<'a> Keeper<'a> {
    /// Goes on with the block that the last owner left open.
    pub(super) async fn load(stream: Stream, reports: &'a Reports) -> amqp::Result<Self> {
        let end = stream.find_end().await?;
        let mut first = end;
        for offset in ((end - MAX_MARKERS).max(0)..end).rev() {
            let Some(entry) = stream.read(offset..offset + 1).await?.pop() else { break };
            if let Some(block) = entry.block() {
                first = block;
                break;
            }
        }
        let (mut closed, mut open) = (VecDeque::new(), Vec::new());
        for entry in stream.read(first - 1..end).await? {
            open.extend(entry.chunk().filter(|_| entry.offset >= first));
            if let Some(summary) = entry.summary() {
                closed =
                    summary.blocks(entry.offset).into_iter().map(ClosedBlock::unread).collect();
                (first, open) = (entry.offset + 1, Vec::new());
            }
        }
        let (searches, confirms) = (Searches::new(&stream, reports), FuturesOrdered::new());
        let mut keeper =
            Self { stream, reports, closed, first, open, confirms, unconfirmed_bytes: 0, searches };
        // The next to load then finds no run of markers.
        keeper.append(Chunk::default());
        Ok(keeper)
    }

    /// Returns when there have been no requests for a while, or can be no more.
    pub(super) async fn keep(
        mut self,
        first: Option<Request>,
        requests: &mut mpsc::UnboundedReceiver<Request>,
    ) -> amqp::Result<()> {
        first.into_iter().for_each(|request| self.begin(request));
        let outcome = self.serve(requests).await;
        if self.unconfirmed_bytes > 0 {
            self.report(Report::Lost(self.unconfirmed_bytes));
        }
        outcome
    }

    async fn serve(&mut self, requests: &mut mpsc::UnboundedReceiver<Request>) -> amqp::Result<()> {
        loop {
            if self.open.len() >= BLOCK_CHUNKS || Block::bytes_of(&self.open) >= BLOCK_BYTES {
                self.close_block().await?;
                self.expire_blocks().await?;
            }
            tokio::select! {
                biased;
                Some(stored) = self.confirms.next() => self.note_stored(stored?),
                error = self.searches.failure() => return Err(error),
                request = requests.recv(), if self.confirms.len() < MAX_UNCONFIRMED => match request {
                    Some(request) => self.begin(request),
                    None => return self.await_confirms().await,
                },
                () = sleep(IDLE_AFTER) => return Ok(()),
            }
        }
    }

    fn begin(&mut self, request: Request) {
        match request {
            Request::Append(chunk) => self.append(chunk),
            Request::Search(mut search) => {
                self.open.iter().for_each(|chunk| search.read(chunk));
                self.searches.go_on(search, &self.closed);
            }
        }
    }

    fn append(&mut self, chunk: Chunk) {
        let (size, stored) = (chunk.size(), self.stream.append(&chunk, self.first));
        self.confirms.push_back(stored.map(move |outcome| outcome.map(|()| size)).boxed());
        self.unconfirmed_bytes += size;
        self.open.push(chunk);
    }

    fn note_stored(&mut self, bytes: usize) {
        self.unconfirmed_bytes -= bytes;
        self.report(Report::Stored(bytes));
    }

    async fn await_confirms(&mut self) -> amqp::Result<()> {
        while let Some(stored) = self.confirms.next().await {
            self.note_stored(stored?);
        }
        Ok(())
    }

    async fn close_block(&mut self) -> amqp::Result<()> {
        self.await_confirms().await?;
        let summary = Summary::new(self.closed.iter().map(|it| it.block), self.first, &self.open);
        let offset = self.stream.append_summary(&summary, self.first).await?;
        let block = summary.blocks(offset).pop().unwrap_or_default();
        self.closed.push_back(ClosedBlock::new(block, summary.filter()));
        (self.first, self.open) = (offset + 1, Vec::new());
        Ok(())
    }

    async fn expire_blocks(&mut self) -> amqp::Result<()> {
        while self.closed.iter().map(|it| it.block.bytes).fold(0, u64::saturating_add) > LIVE_BYTES
            && let Some(oldest) = self.closed.pop_front()
        {
            let entries = self.stream.read(oldest.block.first..oldest.block.end).await?;
            entries
                .iter()
                .filter_map(Entry::chunk)
                .for_each(|it| self.report(Report::Expiring(it)));
        }
        Ok(())
    }

    fn report(&self, report: Report) {
        // An owner that has gone needs none.
        let _ = self.reports.send(report);
    }
}
