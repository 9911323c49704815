//! What packs hold, on each hop and at rest.
//!
//! Field numbers are the stored format: add new ones, and never reuse or retype an old one.
//! Times ending in `_us` are microseconds, since the Unix epoch unless they are durations.

mod finished;
mod inbound;
mod result;
mod task;
mod work;

pub use finished::Finished;
pub use inbound::{Cancel, Inbound, InboundKind, ParkedResult};
pub use result::{Status, TaskResult};
pub use task::{Attempt, Submission, Task, Uid};
pub use work::{Assignment, Outcome, OutcomeKind, Ticket};

/// The reason for a failure is cut to this many bytes.
pub const MAX_ERROR: usize = 4096;
