//! The prefetch of an input queue under `auto`.
//!
//! A prefetch counts messages. It has to be large for small ones to flow, and small for large ones
//! not to fill the broker's memory on their way out.

pub(super) const WINDOW_BYTES: usize = 32 << 20;
/// For a queue that holds many messages of unknown size.
const CAUTIOUS: u16 = 64;
const SMALLEST: u16 = 4;
const LARGEST: u16 = 4096;
/// A message's size counts for one part in this many of the mean. A stray pack then leaves the
/// window open for the small messages around it, and one huge message shuts it.
const MEMORY: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) struct ReadAhead {
    /// What the present subscription has, if there is one.
    pub(super) subscribed: Option<u16>,
    auto: u16,
    window_bytes: usize,
    mean_bytes: usize,
    /// Deliveries since the window last changed.
    seen: usize,
    is_inherited: bool,
}

impl ReadAhead {
    pub(super) fn new(window_bytes: usize) -> Self {
        Self {
            subscribed: None,
            auto: LARGEST,
            window_bytes,
            mean_bytes: 0,
            seen: 0,
            is_inherited: false,
        }
    }

    /// Begins with the window of the owner before. The broker then hands over in one step all that
    /// came back from that one, so that a second crash returns it in the same order.
    pub(super) fn inherit(&mut self, window: u16) {
        (self.auto, self.is_inherited) = (window.clamp(SMALLEST, LARGEST), true);
    }

    /// What the next owner is to inherit, if there is a subscription.
    pub(super) fn window(&self) -> Option<u16> {
        self.subscribed.map(|prefetch| prefetch.max(self.auto))
    }

    pub(super) fn auto(&self) -> u16 {
        self.auto
    }

    /// Before the first subscription, `depth` messages are waiting. An empty queue fills no faster
    /// than its publishers send, which leaves time to shut the window.
    pub(super) fn expect(&mut self, depth: u64) {
        let is_unknown = !std::mem::take(&mut self.is_inherited) && self.mean_bytes == 0;
        if is_unknown && self.subscribed.is_none() && depth > CAUTIOUS.into() {
            self.auto = CAUTIOUS;
        }
    }

    pub(super) fn delivered(&mut self, bytes: usize) {
        self.mean_bytes = (self.mean_bytes * (MEMORY - 1) + bytes).div_ceil(MEMORY);
        self.seen += 1;
        // The margin keeps a slow drift in size from changing the subscription again and again.
        let (most, with_margin) =
            (self.fitting(self.window_bytes), self.fitting(self.window_bytes / 4 * 3));
        if most < self.auto {
            (self.auto, self.seen) = (most, 0);
        } else if with_margin > self.auto && self.seen >= MEMORY.max(usize::from(self.auto) / 2) {
            (self.auto, self.seen) = (with_margin, 0);
        }
    }

    /// The largest power of two at which messages of the mean size fit in `bytes`.
    fn fitting(&self, bytes: usize) -> u16 {
        let messages = (bytes / self.mean_bytes.max(1)).clamp(SMALLEST.into(), LARGEST.into());
        1 << messages.ilog2()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(read_ahead: &mut ReadAhead, messages: usize, bytes: usize) -> u16 {
        (0..messages).for_each(|_| read_ahead.delivered(bytes));
        read_ahead.auto()
    }

    #[test]
    fn the_window_follows_the_size_of_messages_and_ignores_a_stray_pack() {
        let mut read_ahead = ReadAhead::new(WINDOW_BYTES);
        read_ahead.expect(1000);
        assert_eq!(read_ahead.auto(), CAUTIOUS);
        assert_eq!(after(&mut read_ahead, 100, 256), LARGEST);
        assert_eq!(after(&mut read_ahead, 1, 256 << 10), LARGEST);
        assert_eq!(after(&mut read_ahead, 5, 8 << 20), 32);
        assert_eq!(after(&mut read_ahead, 1400, 256), LARGEST);
    }
}
