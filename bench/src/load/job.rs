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

/// The time on a clock that this process's clients and workers share.
pub fn now() -> Duration {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed()
}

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
        let serial = SERIALS.fetch_add(1, Relaxed);
        let mut input = Vec::with_capacity(self.bytes);
        input.put_u64(serial);
        input.put_u64((now() + self.delay).as_micros() as u64);
        input.put_u64(self.run.as_micros() as u64);
        input.put_u8(domain.len() as u8);
        input.put_slice(domain.as_bytes());
        input.resize(self.bytes.max(input.len()), b'.');
        (serial, input.into())
    }
}

/// What an input says.
pub(super) struct Order {
    pub(super) serial: u64,
    pub(super) due: Duration,
    pub(super) run: Duration,
    pub(super) domain: String,
}

impl Order {
    pub(super) fn read(mut input: &[u8]) -> Result<Self> {
        let serial = input.try_get_u64()?;
        let due = Duration::from_micros(input.try_get_u64()?);
        let run = Duration::from_micros(input.try_get_u64()?);
        let length = input.try_get_u8()?.into();
        let domain = str::from_utf8(input.get(..length).context("an input is cut short")?)?;
        Ok(Self { serial, due, run, domain: domain.to_owned() })
    }
}
