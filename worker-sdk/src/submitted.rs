//! What a client sent with a task, besides its input.

use std::sync::Arc;

use tds_wire::{Properties, TaskOptions};

#[derive(Clone, Debug, Default)]
pub(crate) struct Submitted {
    /// They lack the headers that tds and the broker act on.
    pub(crate) properties: Properties,
    pub(crate) options: TaskOptions,
}

impl Submitted {
    pub(crate) fn decode(encoded: &[u8]) -> Self {
        // The dispatcher checked them on arrival.
        let mut properties = Properties::decode(encoded).unwrap_or_default();
        let options = TaskOptions::read_valid(&properties.headers, 0);
        properties.disarm();
        Self { properties, options }
    }

    pub(crate) fn is_at_most_once(&self) -> bool {
        self.options.at_most_once == Some(true)
    }
}

/// Tasks that follow each other mostly have the same properties.
#[derive(Default)]
pub(crate) struct LastSubmitted {
    encoded: Vec<u8>,
    decoded: Arc<Submitted>,
}

impl LastSubmitted {
    pub(crate) fn decode(&mut self, encoded: &[u8]) -> Arc<Submitted> {
        // Many have none, and `memcmp` is very slow on an empty slice that points nowhere.
        if encoded.len() != self.encoded.len() || !encoded.is_empty() && encoded != self.encoded {
            *self = Self { encoded: encoded.into(), decoded: Arc::new(Submitted::decode(encoded)) };
        }
        self.decoded.clone()
    }
}
