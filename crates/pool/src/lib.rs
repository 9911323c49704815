//! The logic of one tds pool, as a state machine with no I/O.
//!
//! A [`Candidate`] waits for the pool's journal and replays it. What it recovers makes an
//! [`Owner`], which takes [`Input`]s and gives [`Output`]s for someone else to carry out. Either may
//! be dropped between any two steps: the next owner goes on from what the broker holds.

// The owner's parts. Each keeps its state to itself, and none uses another.
mod backlogs;
mod cancellations;
mod claims;
mod copies;
mod domains;
mod early_starts;
mod endings;
mod intake;
mod interruptions;
pub mod journal;
mod per_key;
mod questions;
mod schedules;
mod scheduling;
mod tasks;
mod timers;
mod traces;
mod workers;

// What every part may use.
pub mod admission;
mod batch;
mod clock;
mod context;
pub mod index;
mod io;
mod keys;
mod lifecycle;
mod load;
mod outbox;
mod pack_writer;
mod probe;
mod rate_limit;
mod record;
mod share;
mod span;
mod stable_hash;
mod swept_map;

// Those who end tasks: the owner, `tds pool drain`, and the router.
mod drain;
mod ending_batch;
mod owner;
pub mod unrouted;

pub use drain::{Drain, Drained, Leftovers};
pub use ending_batch::{EndingBatch, OutgoingResults};
pub use io::{
    Fetch, Input, Operation, Output, OwnershipLost, ProbeTarget, Receipt, Source, WorkerQueueId,
};
pub use journal::Candidate;
pub use owner::{DeclaredQueues, Owner, queues};
pub use record::{FIRST_LANES, Segment};
pub use schedules::Ticks;
pub use span::{Span, Stage};
pub use traces::{Quota, Sampler};
