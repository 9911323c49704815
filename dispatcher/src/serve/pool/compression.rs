//! Whether the packs for a pool's workers may be compressed, which tds 0.1 cannot read.

use tds_wire::{
    Message,
    control::{PRESENCE_EVERY, Presence},
    header,
    pack::{self, compressed},
};
use tokio::time::Instant;

/// A worker that has been silent for this many periods is gone.
const SILENCES: u32 = 4;

#[derive(Default)]
pub(super) struct PackReaders {
    has_new_worker: bool,
    old_worker_heard: Option<Instant>,
}

impl PackReaders {
    pub(super) fn hear(&mut self, presence: &Presence, now: Instant) {
        if presence.reads_compressed {
            self.has_new_worker = true;
        } else if !presence.plain {
            self.old_worker_heard = Some(now);
        }
    }

    /// Compresses the packs among these forwards, and lets their workers compress the outcomes.
    pub(super) fn prepare(&self, forwards: &mut [Message], now: Instant) {
        if !self.all_read_compressed(now) {
            return;
        }
        for pack in forwards.iter_mut().filter(|it| pack::is_pack(&it.properties)) {
            pack.properties.headers.set_integer(header::COMPRESS, 1);
            compressed::compress(pack);
        }
    }

    /// An old worker that has yet to be heard rejects such a pack, which costs its tasks nothing.
    fn all_read_compressed(&self, now: Instant) -> bool {
        self.has_new_worker
            && self.old_worker_heard.is_none_or(|heard| now > heard + SILENCES * PRESENCE_EVERY)
    }
}
