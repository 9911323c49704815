//! What the journal has of a schedule. Its definition is among the settings.

use tds_config::ScheduleId;
use tds_wire::record::Uid;

/// Its times are UTC.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TickRecord {
    #[prost(string, tag = "1")]
    pub(crate) domain: String,
    #[prost(string, tag = "2")]
    pub(crate) name: String,
    /// No tick up to this moment is owed. It is 0 once the schedule is removed.
    #[prost(uint64, tag = "3")]
    pub(crate) done_until: u64,
    /// The last tick that had a task, that task, and its status unless it is unfinished.
    #[prost(uint64, tag = "4")]
    pub(crate) last_tick: u64,
    #[prost(message, optional, tag = "5")]
    pub(crate) uid: Option<Uid>,
    #[prost(string, tag = "6")]
    pub(crate) status: String,
    #[prost(uint64, tag = "7")]
    pub(crate) skipped: u64,
    /// The tick after `done_until`, which shows a successor whether the schedule has been changed.
    #[prost(uint64, optional, tag = "8")]
    pub(crate) next_tick: Option<u64>,
}

impl TickRecord {
    pub(crate) fn removing(id: &ScheduleId) -> Self {
        Self { domain: id.domain.to_string(), name: id.name.to_string(), ..Self::default() }
    }
}
