//! The prefetch of an input queue under `auto`.
//!
//! A prefetch counts messages. It has to be large for small ones to flow, and small for large ones
//! not to fill the broker's memory on their way out.

use tds_scheduler::{Micros, SECOND};

const WINDOW_BYTES: usize = 32 << 20;
/// For a queue that holds many messages of unknown size.
const CAUTIOUS: u16 = 64;
const SMALLEST: u16 = 4;
const LARGEST: u16 = 4096;
/// A large message keeps the window small for this long.
const MEMORY: Micros = 10 * SECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadAhead {
    /// What the present subscription has, if there is one.
    pub(crate) subscribed: Option<u16>,
    auto: u16,
    largest: usize,
    largest_at: Micros,
    /// Deliveries since the window last changed.
    seen: usize,
}

impl Default for ReadAhead {
    fn default() -> Self {
        Self { subscribed: None, auto: LARGEST, largest: 0, largest_at: 0, seen: 0 }
    }
}

impl ReadAhead {
    pub(crate) fn auto(&self) -> u16 {
        self.auto
    }

    /// Before the first subscription, `depth` messages are waiting. An empty queue fills no faster
    /// than its publishers send, which leaves time to shut the window.
    pub(crate) fn expect(&mut self, depth: u64) {
        if self.largest_at == 0 && self.subscribed.is_none() && depth > CAUTIOUS.into() {
            self.auto = CAUTIOUS;
        }
    }

    pub(crate) fn delivered(&mut self, now: Micros, bytes: usize) {
        if bytes >= self.largest || now > self.largest_at + MEMORY {
            (self.largest, self.largest_at) = (bytes, now);
        }
        self.seen += 1;
        // Steps of four keep a slow drift in size from changing the subscription again and again.
        let mut fitting = LARGEST;
        while fitting > SMALLEST && usize::from(fitting) * self.largest > WINDOW_BYTES {
            fitting /= 4;
        }
        if fitting < self.auto || (fitting > self.auto && self.seen >= usize::from(self.auto) / 2) {
            (self.auto, self.seen) = (fitting, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_opens_for_small_messages_and_shuts_at_the_first_large_one() {
        let mut read_ahead = ReadAhead::default();
        read_ahead.expect(1000);
        assert_eq!(read_ahead.auto(), CAUTIOUS);
        (0..100).for_each(|_| read_ahead.delivered(SECOND, 256));
        assert_eq!(read_ahead.auto(), LARGEST);
        read_ahead.delivered(SECOND, 8 << 20);
        (0..100).for_each(|_| read_ahead.delivered(2 * SECOND, 256));
        assert_eq!(read_ahead.auto(), SMALLEST);
        read_ahead.delivered(12 * SECOND, 256);
        assert_eq!(read_ahead.auto(), LARGEST);
    }
}
