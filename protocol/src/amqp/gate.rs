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
    aside: AtomicUsize,
    reader: AtomicWaker,
}

/// Counts against the gate until it is dropped.
#[derive(Debug)]
pub struct GatePass {
    gate: Arc<Gate>,
    bytes: usize,
    is_aside: bool,
}

impl Gate {
    const SHUTS_AT: usize = 16 << 20;
    const MOST_ASIDE: usize = 64 << 20;

    pub fn hold(self: &Arc<Self>, bytes: usize) -> GatePass {
        self.held.fetch_add(bytes, Ordering::AcqRel);
        GatePass { gate: self.clone(), bytes, is_aside: false }
    }

    fn is_shut(&self) -> bool {
        self.held.load(Ordering::Acquire) >= Self::SHUTS_AT
    }

    fn release(&self, bytes: usize) {
        if self.held.fetch_sub(bytes, Ordering::AcqRel) >= Self::SHUTS_AT {
            self.reader.wake();
        }
    }

    /// If it is shut, `cx` is woken when it opens.
    pub(super) fn is_open(&self, cx: &Context<'_>) -> bool {
        !self.is_shut() || {
            self.reader.register(cx.waker());
            !self.is_shut()
        }
    }
}

impl GatePass {
    /// Stops it from counting against the gate, if there is room beside that. It is for a holder
    /// that is stuck, and would otherwise keep out the deliveries of all the others.
    pub fn set_aside(&mut self) {
        let add = |aside| Some(aside + self.bytes).filter(|&sum| sum <= Gate::MOST_ASIDE);
        if !self.is_aside
            && self.gate.aside.fetch_update(Ordering::AcqRel, Ordering::Acquire, add).is_ok()
        {
            self.is_aside = true;
            self.gate.release(self.bytes);
        }
    }

    /// Whether the gate is shut, and this is among the reasons.
    pub fn is_in_the_way(&self) -> bool {
        !self.is_aside && self.gate.is_shut()
    }
}

impl Drop for GatePass {
    fn drop(&mut self) {
        if self.is_aside {
            self.gate.aside.fetch_sub(self.bytes, Ordering::AcqRel);
        } else {
            self.gate.release(self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn passes_that_are_set_aside_open_the_gate_up_to_a_bound() {
        let gate = Arc::<Gate>::default();
        let is_open = || gate.is_open(&Context::from_waker(Waker::noop()));
        for _ in 0..2 {
            let mut passes = Vec::new();
            while is_open() {
                passes.push(gate.hold(1 << 20));
                passes.iter_mut().for_each(GatePass::set_aside);
            }
            assert_eq!(passes.len() << 20, Gate::MOST_ASIDE + Gate::SHUTS_AT);
            assert_eq!(passes.iter().filter(|it| it.is_in_the_way()).count() << 20, Gate::SHUTS_AT);
        }
    }
}
