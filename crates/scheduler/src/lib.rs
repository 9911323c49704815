//! Who goes next, and how many: fairness, limits and credit for tds.
//!
//! Nothing here does I/O or reads a clock. Time is an argument, so a test can run a day in a moment.

mod breaker;
mod capacity;
mod credit;
mod fair;
mod hold;
mod lease;
mod limiter;
mod meter;
mod passthrough;
mod priority;
mod reserve;
mod slots;
mod window;

pub use breaker::{Breaker, LONGEST_FUSE, SURVIVED};
pub use capacity::Capacity;
pub use credit::{Ahead, Pace, RunTimes};
pub use fair::{Account, FairQueue};
pub use hold::Hold;
pub use lease::Lease;
pub use limiter::{Limiter, Rate, Spent};
pub use meter::{Mean, Throughput};
pub use passthrough::Allowance;
pub use priority::PriorityShare;
pub use reserve::{Habits, LONG, Reserve};
pub use slots::{Look, SlotEstimate, Sojourn};
pub use window::StartWindow;

/// Microseconds: a moment, or a length of time.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;

/// `duration` in microseconds, or the most that fit.
pub fn micros(duration: std::time::Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

pub fn seconds(micros: Micros) -> f64 {
    micros as f64 / SECOND as f64
}
