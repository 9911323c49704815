//! The queues behind the sources, and the markers that show when an intake has been read up to a point.

use tds_scheduler::{Micros, SECOND};
use tds_wire::{Message, Properties, topology};

use crate::{Source, context::Context};

pub(super) const INTAKES: [Source; 2] = [Source::Intake, Source::Flood];
/// A publisher may have routed a task just before a binding changed, and be slower than one marker.
pub(super) const MARKER_ROUNDS: u8 = 2;
/// Someone may have purged the queue with the marker in it.
pub(super) const REPEAT_MARKER: Micros = 5 * SECOND;

pub(super) fn intake_index(source: &Source) -> Option<usize> {
    INTAKES.iter().position(|intake| intake == source)
}

pub(super) fn queue_of(pool: &str, source: &Source) -> String {
    match source {
        Source::Intake => topology::intake(pool).name,
        Source::Flood => topology::flood(pool).name,
        Source::Inbox => topology::inbox(pool).name,
        Source::Queue(queue) => queue.to_string(),
        _ => topology::outcomes_name(pool),
    }
}

/// A marker has the lowest priority, so that it overtakes nothing.
pub(super) fn send(intake: &Source, text: String, cx: &mut Context) {
    let properties = Properties {
        kind: Some(topology::INTAKE_MARKER.into()),
        correlation_id: Some(text),
        priority: Some(0),
        ..Properties::persistent()
    };
    cx.send_notice(Message::to_queue(queue_of(&cx.pool, intake), properties, Vec::new()));
}
