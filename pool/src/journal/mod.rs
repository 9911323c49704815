//! The journal: a quorum queue with one active consumer, who owns the pool.
//!
//! The owner consumes its own entries and leaves them unacknowledged, so that they all return to
//! the queue when it dies. An entry counts as written only once it has come back. That proves that
//! the writer still had the journal, and so that every successor will replay the entry.
//!
//! Each owner starts with a snapshot, and writes another whenever the journal has grown. Only the
//! entries from the last whole snapshot on are needed, and older ones are then acknowledged.

mod candidate;
mod record;
mod replay;
mod writer;

pub use candidate::{Candidate, Recovery};
pub(crate) use record::{
    CancelRecord, Change, DomainRecord, Mark, PoolRecord, RunRecord, TaskRecord,
};
pub use replay::Contents;
pub(crate) use writer::Writer;
