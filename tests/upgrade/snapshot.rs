//! All that tds has stored in a virtual host and in its archive, as a file of JSON Lines.

use std::path::PathBuf;

use base64::{Engine, prelude::BASE64_STANDARD};
use lapin::{
    BasicProperties,
    protocol::basic::{gen_properties, parse_properties},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::support::tools::repository;

/// In the order in which they are restored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    /// The dispatcher's file.
    Config(String),
    /// An object of the archive, by its path from the working directory.
    File {
        path: PathBuf,
        content: Encoded,
    },
    Exchange {
        name: String,
        r#type: String,
        arguments: Map<String, Value>,
    },
    Queue {
        name: String,
        arguments: Map<String, Value>,
    },
    Binding {
        source: String,
        destination: String,
        routing_key: String,
    },
    /// Its exchange and routing key lead it to `queue` again.
    Message {
        queue: String,
        exchange: String,
        key: String,
        properties: Encoded,
        body: Encoded,
    },
    /// When the dispatcher ended, in seconds since the Unix epoch.
    Clock(u64),
    /// The properties of a delivery that a plain worker is still working on.
    Running(Encoded),
}

/// Bytes, in Base64.
#[derive(Serialize, Deserialize)]
pub(crate) struct Encoded(String);

impl Encoded {
    pub(crate) fn bytes(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.0).unwrap()
    }

    pub(crate) fn properties(&self) -> BasicProperties {
        parse_properties(&self.bytes()[..]).unwrap().1
    }
}

impl From<&[u8]> for Encoded {
    fn from(bytes: &[u8]) -> Self {
        Self(BASE64_STANDARD.encode(bytes))
    }
}

impl From<&BasicProperties> for Encoded {
    /// As AMQP sends them, so that each header keeps its exact type.
    fn from(properties: &BasicProperties) -> Self {
        Self::from(&gen_properties(properties)(Vec::new().into()).unwrap().write[..])
    }
}

/// The file for a dispatcher that was `stopped` or `killed`.
pub(crate) fn path(ending: &str) -> PathBuf {
    repository(&format!("tests/upgrade/fixtures/99f4029-{ending}.jsonl"))
}
