//! What one dispatcher tells about the archive.

use serde::{Deserialize, Serialize};

/// It has no stores while the archive is disabled and no record waits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArchiveHealth {
    pub stores: Vec<StoreHealth>,
}

/// One kind of record in one store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreHealth {
    /// It holds no credentials. Empty if records wait and the configuration names no store.
    pub uri: String,
    /// `history` or `visibility`.
    pub kind: String,
    pub paused: bool,
    /// Records that this dispatcher has written since it started.
    pub written: u64,
    /// Records in the broker, with packs counted at their recent mean size. Every dispatcher sees
    /// the same ones, so take the maximum and not the sum.
    pub waiting: u64,
    /// Set from a failed write until the next good one.
    pub failing_since_unix_ms: Option<u64>,
    /// The cause of that failure, without credentials.
    pub last_error: Option<String>,
}
