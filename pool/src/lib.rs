//! The logic of one tds pool, as a state machine with no I/O.
//!
//! A [`Candidate`] waits for the pool's journal and replays it. What it recovers makes an
//! [`Owner`], which takes [`Input`]s and gives [`Output`]s for someone else to carry out. Either may
//! be dropped between any two steps: the next owner goes on from what the broker holds.

pub mod admission;
mod backlog;
mod commit;
mod domain;
mod evacuation;
mod forward;
mod group;
mod held;
mod holds;
mod io;
pub mod journal;
mod lane;
mod outbox;
mod outlet;
mod owner;
mod probe;
mod read_ahead;
mod throttle;

pub use evacuation::{Evacuation, Fate, Leftovers};
pub use io::{Deposed, Fetch, Input, Operation, OutletId, Output, Receipt, Source, Target};
pub use journal::Candidate;
pub use lane::{FIRST_LANES, MAX_LANES, Segment};
pub use owner::{Found, Owner, queues};
