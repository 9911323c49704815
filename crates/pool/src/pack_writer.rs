//! Packing records for one queue, until the present batch takes them.

use bytes::Bytes;
use tds_wire::{
    Message,
    pack::{self, Pack},
};

#[derive(Debug, Default)]
pub(crate) struct PackWriter {
    open: Pack,
    open_load: usize,
    closed: Vec<Bytes>,
}

impl PackWriter {
    /// One message has at most `most_load`, unless a single record has more.
    pub(crate) fn push(&mut self, record: &impl prost::Message, load: usize, most_load: usize) {
        if self.open_load + load > most_load || !self.open.has_room_for(record.encoded_len()) {
            self.close();
        }
        self.open.push(record);
        self.open_load += load;
    }

    pub(crate) fn take(&mut self, queue: &str) -> Vec<Message> {
        let message = |body| Message::to_queue(queue, pack::properties(), body);
        self.take_bodies().into_iter().map(message).collect()
    }

    pub(crate) fn take_bodies(&mut self) -> Vec<Bytes> {
        self.close();
        std::mem::take(&mut self.closed)
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.closed.push(self.open.finish());
            self.open_load = 0;
        }
    }
}
