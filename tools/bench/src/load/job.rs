//! The one kind of task that all scenarios use. Its input says what the worker should do.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use bytes::{Buf, BufMut, Bytes};

use super::prose;

/// Inputs are filled from this much text, which is more than a compressed pack holds.
const FILLING_BYTES: usize = 2 << 20;

/// The time on a clock that this process's clients and workers share.
pub fn now() -> Duration {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed()
}

/// The input of a task whose every attempt fails on an SDK worker.
pub const ALWAYS_FAILS: Bytes = Bytes::new();

#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// How long it holds a slot, asleep.
    pub run: Duration,
    /// The size of its input.
    pub bytes: usize,
    /// Only the SDK can ask for one.
    pub delay: Duration,
}

impl Job {
    pub const NO_OP: Self = Self::lasting(Duration::ZERO);

    pub const fn lasting(run: Duration) -> Self {
        Self { run, bytes: 256, delay: Duration::ZERO }
    }

    /// A new task's serial number and input. Its wait counts from this call.
    pub fn input(self, domain: &str) -> (u64, Bytes) {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        static FILLING: LazyLock<String> = LazyLock::new(|| prose(FILLING_BYTES));
        let serial = SERIALS.fetch_add(1, Relaxed);
        let mut input = Vec::with_capacity(self.bytes);
        input.put_u64(serial);
        input.put_u64((now() + self.delay).as_micros() as u64);
        input.put_u64(self.run.as_micros() as u64);
        input.put_u8(domain.len() as u8);
        input.put_slice(domain.as_bytes());
        let mut start = (serial as usize).wrapping_mul(self.bytes) % FILLING_BYTES;
        while let missing @ 1.. = self.bytes.saturating_sub(input.len()) {
            let text = &FILLING.as_bytes()[std::mem::take(&mut start)..];
            input.put_slice(&text[..missing.min(text.len())]);
        }
        (serial, input.into())
    }
}

/// What an input says.
pub(super) struct Input {
    pub(super) serial: u64,
    pub(super) due: Duration,
    pub(super) run: Duration,
    pub(super) domain: String,
}

impl Input {
    pub(super) fn read(mut input: &[u8]) -> Result<Self> {
        let serial = input.try_get_u64()?;
        let due = Duration::from_micros(input.try_get_u64()?);
        let run = Duration::from_micros(input.try_get_u64()?);
        let length = input.try_get_u8()?.into();
        let domain = str::from_utf8(input.get(..length).context("an input is cut short")?)?;
        Ok(Self { serial, due, run, domain: domain.to_owned() })
    }
}
