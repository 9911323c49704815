//! The index, by which a task that is not in memory can be found by its id.
//!
//! A task gets a record whenever it leaves the owner's memory: for a lane, for a delay tier, or for
//! good. Records go to the pool's stream in [`Chunk`]s. Whoever keeps the stream closes a run of
//! chunks as a [`Block`], with a [`Summary`] that says which ids it may hold.
//!
//! No task ever waits for the stream, so records can be lost, and the newest one that is left can
//! be out of date. The owner therefore believes a record only as far as it can vouch for it.

mod blocks;
mod chunk;
mod record;
mod search;
mod shares;
mod writer;

pub use self::{
    blocks::{Block, Filter, LIVE_BYTES, Summary},
    chunk::Chunk,
    search::Search,
};
pub(crate) use self::{
    record::{Record, Whereabouts},
    writer::IndexWriter,
};

/// What an owner asks of whoever keeps its stream. To be done in order.
#[derive(Debug)]
pub enum Request {
    Append(Chunk),
    /// Have it read the chunks that it wants, of all that were appended before.
    Search(Box<Search>),
}

#[derive(Debug)]
pub enum Report {
    /// The stream has chunks of this total size.
    Stored(usize),
    /// It may lack chunks of this total size. This must come before the end of any later search.
    Lost(usize),
    /// With the reason, if the search could not be completed.
    Searched(Box<Search>, Option<String>),
    /// No later search will read this chunk. The owner writes again what is worth keeping.
    Expiring(Chunk),
}

#[cfg(test)]
mod tests;
