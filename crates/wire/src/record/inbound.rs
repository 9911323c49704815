//! What reaches a pool's owner through its inbox or its queue of endings, where only tds itself writes.

use super::{Finished, Task, TaskResult};

#[derive(Clone, PartialEq, prost::Message)]
pub struct Inbound {
    #[prost(oneof = "InboundKind", tags = "1, 2, 3, 4, 5, 6, 7, 8, 12")]
    pub kind: Option<InboundKind>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum InboundKind {
    /// A new task, from the router or from `tds dead replay`.
    #[prost(message, tag = "1")]
    Task(Task),
    #[prost(message, tag = "2")]
    Cancel(Cancel),
    /// A task that was refused on arrival. In the queue of endings, any that leaves a dead letter.
    #[prost(message, tag = "3")]
    Rejected(Finished),
    /// A task that has passed a delay tier. It may need another.
    #[prost(message, tag = "4")]
    Delayed(Task),
    /// The owner's own marker, back from the router: no earlier task is left there.
    #[prost(fixed64, tag = "5")]
    RouterMarker(u64),
    #[prost(message, tag = "6")]
    ParkedResult(ParkedResult),
    /// Asks the owner to bind its intake again, because tasks are going to the router.
    #[prost(bool, tag = "7")]
    Rebind(bool),
    /// A task that is over and leaves no dead letter. It occurs only in the queue of endings.
    #[prost(message, tag = "8")]
    Discarded(Finished),
    #[prost(message, tag = "12")]
    Asked(crate::lookup::Asked),
}

impl From<InboundKind> for Inbound {
    fn from(kind: InboundKind) -> Self {
        Self { kind: Some(kind) }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Cancel {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(string, tag = "2")]
    pub id: String,
}

/// Results that their queue would not take, to be offered again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ParkedResult {
    #[prost(string, tag = "1")]
    pub queue: String,
    #[prost(message, repeated, tag = "2")]
    pub results: Vec<TaskResult>,
    #[prost(bool, tag = "3")]
    pub packed: bool,
    /// When the queue first refused them.
    #[prost(uint64, tag = "4")]
    pub since_us: u64,
}
