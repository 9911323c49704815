//! What runs the tasks of one pool.

use tds_config::{BuiltinKind, Config, Retry};
use tds_wire::Name;
use tds_worker::{Context, Failure, Output};

use crate::{Error, http::HttpTask, kafka::KafkaTask};

/// Each has connections of its own, and makes none before its first task.
pub(crate) enum TaskRunner {
    Http(HttpTask),
    Kafka(KafkaTask),
}

impl TaskRunner {
    pub(crate) fn new(pool: &Name, kind: &BuiltinKind, retry: Retry) -> Result<Self, Error> {
        match kind {
            BuiltinKind::Http(settings) => HttpTask::new(settings, retry).map(Self::Http),
            BuiltinKind::Kafka(settings) => KafkaTask::new(pool, settings).map(Self::Kafka),
        }
    }

    pub(crate) async fn run(&self, input: &[u8], context: &Context) -> Result<Output, Failure> {
        match self {
            Self::Http(task) => task.run(input, context).await,
            Self::Kafka(task) => task.run(input).await,
        }
    }
}

/// Fails for a `builtin` that this build or librdkafka cannot take.
pub fn check_builtins(config: &Config) -> Result<(), Error> {
    config.builtins.iter().try_for_each(|(pool, builtin)| match &builtin.kind {
        BuiltinKind::Http(_) => Ok(()),
        BuiltinKind::Kafka(settings) => KafkaTask::new(pool, settings).map(drop),
    })
}

/// Fails for an input that such a task cannot read.
pub fn check_input(kind: &BuiltinKind, input: &[u8]) -> Result<(), Failure> {
    match kind {
        BuiltinKind::Http(_) => crate::http::check_input(input),
        BuiltinKind::Kafka(settings) => crate::kafka::check_input(input, settings),
    }
}
