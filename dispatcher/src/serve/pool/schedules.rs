//! What an owner tells an operator of its schedules.

use tds_config::{ScheduleId, ScheduleName, rfc_3339};
use tds_pool::{Owner, Ticks};
use tds_wire::{
    DomainName,
    control::{LastTick, LastTicks},
};

pub(super) fn last_ticks(owner: &Owner, ids: Vec<(DomainName, ScheduleName)>) -> LastTicks {
    let of_schedule = |(domain, name)| {
        let Ticks { last, skipped } = owner.ticks(&ScheduleId { domain, name }).unwrap_or_default();
        let result = last.map(|(_, status)| status.map_or("unfinished", |it| it.as_str()).into());
        LastTick { at: last.map(|(tick, _)| rfc_3339(tick)), result, skipped }
    };
    LastTicks { ticks: ids.into_iter().map(of_schedule).collect() }
}
