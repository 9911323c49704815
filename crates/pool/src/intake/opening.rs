//! Binding the intake. A new pool's first tasks go through the router, and the intake is read only
//! after the last of them.

use std::collections::BTreeSet;

use rand::RngExt;
use tds_scheduler::{Micros, SECOND, micros};
use tds_wire::{DomainName, Message, Properties, topology};

use super::markers::MARKER_ROUNDS;
use crate::{Output, context::Context};

/// Without a router nothing can be overtaken for long, and the intake must not wait for ever.
const ROUTER_PATIENCE: Micros = 10 * SECOND;

#[derive(Debug)]
pub(super) enum Opening {
    /// The intake is too young to be trusted with a task until then.
    Settling(Micros),
    Binding,
    Flushing {
        marker: u64,
        rounds: u8,
        give_up: Micros,
    },
    /// The router has acknowledged the first tasks by `settled`. The binding may have been lost, and
    /// is made again at most once a second.
    Open {
        settled: Micros,
        needs_binding: bool,
        last_bound: Micros,
    },
}

impl Opening {
    pub(super) fn new(is_open: bool, now: Micros) -> Self {
        match is_open {
            true => Self::Open { settled: 0, needs_binding: true, last_bound: 0 },
            false => Self::Settling(now + micros(topology::QUEUE_SETTLES)),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    pub(super) fn is_settled(&self, cx: &mut Context) -> bool {
        matches!(*self, Self::Open { settled, .. } if cx.has_come(settled))
    }

    pub(super) fn tend(&mut self, diverted: &BTreeSet<DomainName>, cx: &mut Context) {
        let bind = || Output::BindIntake { diverted: diverted.iter().cloned().collect() };
        match *self {
            Self::Settling(until) if cx.has_come(until) => {
                *self = Self::Binding;
                cx.outputs.push(bind());
            }
            Self::Flushing { give_up, .. } if cx.has_come(give_up) => self.open(cx),
            Self::Open { settled, needs_binding: true, last_bound }
                if cx.has_come(last_bound + SECOND) =>
            {
                *self = Self::Open { settled, needs_binding: false, last_bound: cx.now };
                cx.outputs.push(bind());
            }
            _ => {}
        }
    }

    pub(super) fn bind_again(&mut self) {
        if let Self::Open { needs_binding, .. } = self {
            *needs_binding = true;
        }
    }

    pub(super) fn bound(&mut self, cx: &mut Context) {
        if matches!(self, Self::Binding) {
            self.send_marker(MARKER_ROUNDS, cx);
        }
    }

    pub(super) fn hear_from_router(&mut self, now: Micros) {
        if let Self::Flushing { give_up, .. } = self {
            *give_up = now + ROUTER_PATIENCE;
        }
    }

    pub(super) fn marker_returned(&mut self, returned: u64, cx: &mut Context) {
        match *self {
            Self::Flushing { marker, rounds: 1, .. } if marker == returned => self.open(cx),
            Self::Flushing { marker, rounds, .. } if marker == returned => {
                self.send_marker(rounds - 1, cx)
            }
            _ => {}
        }
    }

    fn send_marker(&mut self, rounds: u8, cx: &mut Context) {
        let marker: u64 = cx.random.random();
        *self = Self::Flushing { marker, rounds, give_up: cx.now + ROUTER_PATIENCE };
        let properties =
            Properties { correlation_id: Some(marker.to_string()), ..Properties::persistent() };
        cx.send_notice(Message::new(topology::UNROUTED, cx.pool.as_str(), properties, Vec::new()));
    }

    fn open(&mut self, cx: &mut Context) {
        let settled = cx.now + micros(topology::QUEUE_SETTLES);
        (*self, cx.changes.pool) =
            (Self::Open { settled, needs_binding: false, last_bound: 0 }, true);
    }
}
