//! Telling the traces what happens to sampled tasks.

use tds_wire::{DomainName, status::WaitReason};

use super::Owner;
use crate::{Sampler, Span, traces::Traces};

impl Owner {
    /// From now on it makes spans for the tasks that `sampler` chooses.
    pub fn start_tracing(&mut self, sampler: Sampler) {
        self.traces = Some(Traces::new(sampler).into());
    }

    pub fn take_spans(&mut self) -> Vec<Span> {
        self.traces.as_mut().map(|traces| traces.take_spans()).unwrap_or_default()
    }

    pub(super) fn look_at_waits(&mut self) {
        let Some(mut traces) = self.traces.take() else { return };
        traces.look(self.cx.now, self.domains.totals().largest(), |name| self.why_waits(name));
        self.traces = Some(traces);
    }

    /// A task that is forwarded waits too, until a worker takes it.
    fn why_waits(&self, name: &DomainName) -> Option<WaitReason> {
        let domain = self.domains.find(name).filter(|&it| self.size(it).is_some())?;
        Some(match self.waits_for(domain) {
            Some(reason) => reason,
            None if self.workers.has_workers(self.scheduling.group_of(domain)) => {
                WaitReason::FreeSlot
            }
            None => WaitReason::NoWorkers,
        })
    }
}
