//! The typed task of `tds bench shapes`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tds_client::Task;

#[derive(Serialize, Deserialize)]
pub(super) struct CountBytes {
    pub(super) serial: u64,
    pub(super) text: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Counted {
    serial: u64,
    bytes: usize,
}

impl Task for CountBytes {
    const POOL: &str = "tds-bench-shapes";
    type Output = Counted;
}

impl CountBytes {
    pub(super) fn answer(&self) -> Counted {
        Counted { serial: self.serial, bytes: self.text.len() }
    }

    pub(super) async fn run(self, run_time: Duration) -> Counted {
        if !run_time.is_zero() {
            tokio::time::sleep(run_time).await;
        }
        self.answer()
    }
}
