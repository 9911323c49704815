//! Runs of chunks, and the Bloom filters that spare a search from reading most of them.

use bytes::Bytes;
use tds_wire::{
    pack::{self, Pack},
    topology,
};

use super::Chunk;

/// The blocks that are searched take at most this much. The stream keeps a third more, so the broker
/// drops a block only after the owner has taken from it what is worth keeping.
pub const LIVE_BYTES: u64 = topology::INDEX_BYTES / 4 * 3;

/// What the broker stores with each message, at most.
const MESSAGE_OVERHEAD: u64 = 256;
/// With these, one filter in 1,700 claims a key that it does not have.
const BITS_PER_KEY: usize = 16;
const PROBES: u64 = 8;

/// Consecutive messages of the stream.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Block {
    /// The offset of its first message.
    #[prost(int64, tag = "1")]
    pub first: i64,
    /// The offset after its last, which is that of its summary.
    #[prost(int64, tag = "2")]
    pub end: i64,
    /// What it takes on the broker's disk.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    /// No record in it or before it has a higher stamp.
    #[prost(uint64, tag = "4")]
    pub last_stamp: u64,
}

/// The message that closes a block. From the last one, a new owner learns of all the others.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Summary {
    /// The oldest first. The last is the one that it closes, whose `end` was not known yet.
    #[prost(message, repeated, tag = "1")]
    blocks: Vec<Block>,
    #[prost(bytes = "bytes", tag = "2")]
    filter: Bytes,
}

/// Says of a key that a block surely lacks it, or may have it.
#[derive(Clone, Debug, Default)]
pub struct Filter(Bytes);

impl Block {
    /// What the broker's disk takes for these chunks.
    pub fn bytes_of(chunks: &[Chunk]) -> u64 {
        chunks.iter().map(|chunk| chunk.size() as u64 + MESSAGE_OVERHEAD).sum()
    }
}

impl Summary {
    /// For the `chunks` that begin at the offset `first`, and follow the `earlier` blocks.
    pub fn new(earlier: impl IntoIterator<Item = Block>, first: i64, chunks: &[Chunk]) -> Self {
        let (mut blocks, Filter(filter)) = (Vec::from_iter(earlier), Filter::of(chunks));
        let stamps = chunks.iter().map(|chunk| chunk.last_stamp);
        let last_stamp = stamps.chain(blocks.last().map(|it| it.last_stamp)).max().unwrap_or(0);
        let own_bytes = filter.len() + (blocks.len() + 1) * size_of::<Block>();
        let bytes = Block::bytes_of(chunks) + own_bytes as u64 + MESSAGE_OVERHEAD;
        blocks.push(Block { first, end: 0, bytes, last_stamp });
        Self { blocks, filter }
    }

    pub fn to_body(&self) -> Bytes {
        Pack::single(self)
    }

    /// `None` if it is damaged, or of a later version.
    pub fn from_body(body: &[u8]) -> Option<Self> {
        pack::unpack(body).ok()?.pop()
    }

    /// All blocks up to its own, given its offset.
    pub fn blocks(&self, offset: i64) -> Vec<Block> {
        let mut blocks = self.blocks.clone();
        blocks.last_mut().into_iter().for_each(|own| own.end = offset);
        blocks
    }

    pub fn filter(&self) -> Filter {
        Filter(self.filter.clone())
    }
}

impl Filter {
    fn of(chunks: &[Chunk]) -> Self {
        let keys = chunks.iter().map(|chunk| chunk.keys.len() / size_of::<u64>()).sum::<usize>();
        let mut bytes = vec![0; keys.max(8) * BITS_PER_KEY / 8];
        for key in chunks.iter().flat_map(Chunk::keys) {
            probes(key, bytes.len()).for_each(|(byte, bit)| bytes[byte] |= bit);
        }
        Self(bytes.into())
    }

    pub(super) fn may_have(&self, key: u64) -> bool {
        probes(key, self.0.len())
            .all(|(byte, bit)| self.0.get(byte).is_some_and(|it| it & bit != 0))
    }
}

/// The key is a hash already, so its halves give every probe.
fn probes(key: u64, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    (0..PROBES).map(move |number| {
        let hash = key.wrapping_add(number.wrapping_mul(key.rotate_left(32)));
        let bit = ((u128::from(hash) * (bytes as u128 * 8)) >> 64) as usize;
        (bit / 8, 1 << (bit % 8))
    })
}
