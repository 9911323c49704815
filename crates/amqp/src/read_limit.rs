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

/// Nothing at all is read from a connection while its limit is reached, so whoever holds bytes must
/// not wait for that connection.
#[derive(Debug, Default)]
pub struct ReadLimit {
    held: AtomicUsize,
    aside: AtomicUsize,
    reader: AtomicWaker,
}

/// Counts against the limit until it is dropped.
#[derive(Debug)]
pub struct HeldBytes {
    read_limit: Arc<ReadLimit>,
    bytes: usize,
    is_aside: bool,
}

impl ReadLimit {
    const MOST_HELD: usize = 16 << 20;
    const MOST_ASIDE: usize = 64 << 20;

    pub fn hold(self: &Arc<Self>, bytes: usize) -> HeldBytes {
        self.held.fetch_add(bytes, Ordering::AcqRel);
        HeldBytes { read_limit: self.clone(), bytes, is_aside: false }
    }

    fn is_reached(&self) -> bool {
        self.held.load(Ordering::Acquire) >= Self::MOST_HELD
    }

    fn release(&self, bytes: usize) {
        if self.held.fetch_sub(bytes, Ordering::AcqRel) >= Self::MOST_HELD {
            self.reader.wake();
        }
    }

    /// If the limit is reached, `cx` is woken when there is room again.
    pub(super) fn has_room(&self, cx: &Context<'_>) -> bool {
        !self.is_reached() || {
            self.reader.register(cx.waker());
            !self.is_reached()
        }
    }
}

impl HeldBytes {
    /// Stops it from counting against the limit, if there is room beside that. It is for a holder
    /// that is stuck, and would otherwise keep out the deliveries of all the others.
    pub fn set_aside(&mut self) {
        let add = |aside| Some(aside + self.bytes).filter(|&sum| sum <= ReadLimit::MOST_ASIDE);
        if !self.is_aside
            && self.read_limit.aside.fetch_update(Ordering::AcqRel, Ordering::Acquire, add).is_ok()
        {
            self.is_aside = true;
            self.read_limit.release(self.bytes);
        }
    }

    /// Whether the limit is reached, and this is among the reasons.
    pub fn is_in_the_way(&self) -> bool {
        !self.is_aside && self.read_limit.is_reached()
    }
}

impl Drop for HeldBytes {
    fn drop(&mut self) {
        if self.is_aside {
            self.read_limit.aside.fetch_sub(self.bytes, Ordering::AcqRel);
        } else {
            self.read_limit.release(self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn bytes_that_are_set_aside_make_room_up_to_a_bound() {
        let read_limit = Arc::<ReadLimit>::default();
        let has_room = || read_limit.has_room(&Context::from_waker(Waker::noop()));
        for _ in 0..2 {
            let mut held = Vec::new();
            while has_room() {
                held.push(read_limit.hold(1 << 20));
                held.iter_mut().for_each(HeldBytes::set_aside);
            }
            assert_eq!(held.len() << 20, ReadLimit::MOST_ASIDE + ReadLimit::MOST_HELD);
            assert_eq!(
                held.iter().filter(|it| it.is_in_the_way()).count() << 20,
                ReadLimit::MOST_HELD
            );
        }
    }
}
