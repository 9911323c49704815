//! What the broker answers to a publish and to a declare.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirm {
    /// Every queue that it was routed to has it.
    Stored,
    /// No queue took it, or another message with the same routing key that was sent beside it.
    Returned,
    /// A queue refused it, for instance because it is full.
    Refused,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueState {
    pub name: String,
    /// Messages that no consumer holds.
    pub ready: u32,
    pub consumers: u32,
}
