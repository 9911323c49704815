//! Acknowledging the deliveries of one channel.

use tds_amqp::{Acks, Channel};

use super::subscription::TAG_BITS;

pub(super) struct ChannelAcks {
    channel_number: u64,
    acks: Acks,
    due: Vec<u64>,
}

impl ChannelAcks {
    pub(super) fn new(channel_number: u64, channel: Channel) -> Self {
        Self { channel_number, acks: Acks::new(channel), due: Vec::new() }
    }

    pub(super) fn channel(&self) -> &Channel {
        self.acks.channel()
    }

    /// Takes effect with [`Self::send_acks`]. The tag of an earlier channel is ignored.
    pub(super) fn acknowledge(&mut self, tag: u64) {
        self.due.extend(self.own_tag(tag));
    }

    pub(super) fn send_acks(&mut self) {
        self.acks.send(&mut self.due);
    }

    pub(super) fn has_sent_all_before(&self, tag: u64) -> bool {
        self.own_tag(tag).is_some_and(|tag| self.acks.has_sent_all_before(tag))
    }

    fn own_tag(&self, tag: u64) -> Option<u64> {
        (tag >> TAG_BITS == self.channel_number).then_some(tag & ((1 << TAG_BITS) - 1))
    }
}
