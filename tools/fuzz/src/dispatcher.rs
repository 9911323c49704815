//! The parsers inside the `tds` binary, which has no library through which to reach them.
#![allow(dead_code, reason = "only their reading is used here")]

#[path = "../../../dispatcher/src/cli/worker/exec/report.rs"]
mod report;
#[path = "../../../dispatcher/src/serve/rescue/record.rs"]
mod rescue;

use tds_wire::{Message, Properties, restore_routing_key, topology};
use tds_worker::Context;

/// What the program of `tds worker exec` leaves in `TDS_REPORT`.
pub fn exec_report(bytes: &[u8]) {
    let file = report::ReportFile::new(Context::for_test());
    std::fs::write(file.path(), bytes).unwrap();
}

/// The bytes are a mark in `tds.rescue`, and then the properties of a message that a queue dropped.
pub fn rescue_record(bytes: &[u8]) {
    rescue::Record::read(Message::to_queue("", Properties::default(), bytes.to_vec()));
    if let Ok(properties) = Properties::decode(bytes) {
        let mut message = Message::new(topology::RESCUE, "key", properties, Vec::new());
        rescue::Record::read(message.clone());
        restore_routing_key(&mut message);
    }
}
