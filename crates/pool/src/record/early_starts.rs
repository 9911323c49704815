//! What the journal has of a task whose delay was ended while it was in a delay tier.

use tds_wire::record::Uid;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct EarlyStart {
    #[prost(string, tag = "1")]
    pub(crate) domain: String,
    #[prost(message, required, tag = "2")]
    pub(crate) uid: Uid,
    /// That of the task in the tier, which tells it from the same task in a later delay.
    #[prost(uint64, tag = "3")]
    pub(crate) due_us: u64,
    /// When it leaves the tier.
    #[prost(uint64, tag = "4")]
    pub(crate) back_us: u64,
    /// Whether a copy has gone on in its place.
    #[prost(bool, tag = "5")]
    pub(crate) is_replaced: bool,
}

impl EarlyStart {
    pub(crate) fn id(&self) -> (u64, u64, u64) {
        (self.uid.high, self.uid.low, self.due_us)
    }
}
