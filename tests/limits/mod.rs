//! Limits, and changing them while tasks wait.

mod backlog;
mod rate;
mod reload;
mod running;

use std::time::Duration;

/// How long to watch for something that must not happen.
const A_WHILE: Duration = Duration::from_millis(700);
