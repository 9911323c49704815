//! A pool's `builtin` table, and `[isolation_groups]`.

use tds_wire::Name;

use crate::Options;

/// What `tds worker builtin` does with the tasks of one pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Builtin {
    pub kind: BuiltinKind,
    /// Always a key of `Config::isolation_groups`; `shared` unless the file names another.
    pub isolation_group: Name,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BuiltinKind {
    Http(HttpBuiltin),
    Kafka(KafkaBuiltin),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpBuiltin {
    /// The hosts that tasks may reach, as `host` or `host:port`. Never empty.
    pub allow: Vec<String>,
    pub max_response_size: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaBuiltin {
    /// The servers that tasks may name. Never empty.
    pub allow: Vec<String>,
    /// The topics that tasks may name. Never empty.
    pub topics: Vec<String>,
    pub options: Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IsolationGroup {
    /// Tasks that one worker process runs at once, over all pools of the group.
    pub slots: u32,
}
