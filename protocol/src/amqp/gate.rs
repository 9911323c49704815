//! Bounds, in bytes, what a connection has received and the program has not yet dealt with.
//!
//! A prefetch counts messages, whatever their size, and lapin reads all that arrives.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Context,
};

use futures::task::AtomicWaker;

/// Nothing at all is read from a connection while its gate is shut, so a holder of passes must not
/// wait for that connection.
#[derive(Debug, Default)]
pub struct Gate {
    held: AtomicUsize,
    reader: AtomicWaker,
}

/// Counts against the gate until it is dropped.
#[derive(Debug)]
pub struct GatePass {
    gate: Arc<Gate>,
    bytes: usize,
}

impl Gate {
    const SHUTS_AT: usize = 16 << 20;

    pub fn hold(self: &Arc<Self>, bytes: usize) -> GatePass {
        self.held.fetch_add(bytes, Ordering::AcqRel);
        GatePass { gate: self.clone(), bytes }
    }

    /// If it is shut, `cx` is woken when it opens.
    pub(super) fn is_open(&self, cx: &Context<'_>) -> bool {
        let open = || self.held.load(Ordering::Acquire) < Self::SHUTS_AT;
        open() || {
            self.reader.register(cx.waker());
            open()
        }
    }
}

impl Drop for GatePass {
    fn drop(&mut self) {
        if self.gate.held.fetch_sub(self.bytes, Ordering::AcqRel) >= Gate::SHUTS_AT {
            self.gate.reader.wake();
        }
    }
}
