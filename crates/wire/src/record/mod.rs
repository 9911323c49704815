//! What packs hold, on each hop and at rest.
//!
//! Field numbers are the stored format: add new ones, and never reuse or retype an old one.
//! Times ending in `_us` are microseconds, since the Unix epoch unless they are durations.

mod finished;
mod format;
mod inbound;
mod result;
mod task;
mod work;

pub use finished::Finished;
pub use format::{InvalidFormat, OutputFormat};
pub use inbound::{Cancel, Inbound, InboundKind, ParkedResult};
pub use result::{Original, Status, TaskResult};
pub use task::{Attempt, Mark, Submission, Task, Terms, Uid};
pub use work::{Assignment, Hold, Outcome, OutcomeKind, Ticket};

/// The reason for a failure is cut to this many bytes.
pub const MAX_ERROR: usize = 4096;

/// A worker's report of its progress is cut to this many bytes.
pub const MAX_PROGRESS: usize = 256;

/// The largest checkpoint, in bytes.
pub const MAX_CHECKPOINT: usize = 32 << 10;
