//! Taking back forwards that should not wait where they are.

use tds_wire::Delivery;

use super::{Owner, Phase};
use crate::{Fetch, OutletId, Output, Receipt, Source};

impl Owner {
    /// Takes back whatever waits in the outlet's queue, if anything might.
    pub(super) fn recall(&mut self, id: OutletId) {
        let outlet = self.outlet(id);
        if !outlet.line.is_empty() && !outlet.is_passthrough() {
            self.recall_blindly(id);
        }
    }

    pub(super) fn recall_blindly(&mut self, id: OutletId) {
        if self.phase == Phase::Running && !std::mem::replace(&mut self.outlet(id).recalling, true)
        {
            self.fetch_recalled(id);
        }
    }

    fn fetch_recalled(&mut self, id: OutletId) {
        let outlet = self.outlet(id);
        outlet.recall_covers = outlet.confirmed_number;
        let queue = outlet.queue.clone();
        self.outputs.push(Output::Fetch(Fetch::Recall(id), queue));
    }

    pub(super) fn read_recalled(&mut self, id: OutletId, delivery: Option<Delivery>) {
        if let Some(Delivery { tag, message, .. }) = &delivery {
            for key in self.forwarded_in(message) {
                self.leave_line(key);
                self.take_back(key);
            }
            self.sequel.acks.push(Receipt { source: Source::Fetches, tag: *tag });
        }
        let outlet = self.outlet(id);
        let covered = outlet.recall_covers;
        let is_complete = delivery.is_none() && covered == outlet.last_number;
        if is_complete || self.phase != Phase::Running {
            self.outlet(id).recalling = false;
        } else {
            self.fetch_recalled(id);
        }
        if is_complete {
            self.mark_taken(id, covered);
        }
    }
}
