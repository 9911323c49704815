//! Putting a snapshot back, with the clock of its day.

use std::{
    fs,
    process::Command,
    time::{SystemTime, UNIX_EPOCH},
};

use lapin::{
    BasicProperties, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions},
    types::AMQPValue,
};
use serde_json::{Map, Value};

use super::snapshot::{self, Item};
use crate::support::{Amqp, Output, Process, System, text, tools};

pub(super) struct Restored {
    pub(super) system: System,
    pub(super) config: String,
    /// The deliveries that plain workers hold.
    pub(super) running: Vec<BasicProperties>,
    /// From today to the snapshot's day, in seconds.
    clock_offset: i64,
}

impl Restored {
    pub(super) async fn from_snapshot(ending: &str) -> Self {
        let (system, config, running) = (System::new().await, String::new(), Vec::new());
        let amqp = system.amqp().await;
        let mut restored = Self { system, config, running, clock_offset: 0 };
        for line in fs::read_to_string(snapshot::path(ending)).unwrap().lines() {
            restored.restore(&amqp, serde_json::from_str(line).unwrap()).await;
        }
        restored
    }

    async fn restore(&mut self, amqp: &Amqp, item: Item) {
        match item {
            Item::Config(config) => self.config = config,
            Item::File { path, content } => {
                let path = self.system.directory().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, content.bytes()).unwrap();
            }
            Item::Exchange { name, r#type, arguments } => {
                let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
                let mut table = lapin::types::FieldTable::default();
                for (key, value) in typed(&arguments) {
                    table.insert(key.into(), value);
                }
                let kind = ExchangeKind::Custom(r#type);
                amqp.channel.exchange_declare(name.into(), kind, options, table).await.unwrap();
            }
            Item::Queue { name, arguments } => amqp.declare(&name, &typed(&arguments)).await,
            Item::Binding { source, destination, routing_key } => {
                let [queue, exchange, key] = [destination, source, routing_key].map(Into::into);
                let options = QueueBindOptions::default();
                let bind = amqp.channel.queue_bind(queue, exchange, key, options, <_>::default());
                bind.await.unwrap();
            }
            Item::Clock(then) => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
                self.clock_offset = then.cast_signed() - now.cast_signed();
            }
            Item::Message { exchange, key, properties, body, .. } => {
                amqp.publish(&exchange, &key, properties.properties(), &body.bytes()).await.unwrap()
            }
            Item::Running(properties) => self.running.push(properties.properties()),
        }
    }

    /// A `tds` command whose clock goes on from the snapshot's. Stored times are absolute, so by
    /// today's clock the dead letters would be too old and the spent limit full again.
    pub(super) fn command(&self, arguments: &[&str]) -> Command {
        let mut tds = self.system.command(arguments);
        tools::fake_clock(&mut tds).env("FAKETIME", format!("{:+}", self.clock_offset));
        tds
    }

    pub(super) async fn run(&self, line: &str) -> Output {
        Process::spawn(&mut self.command(&line.split(' ').collect::<Vec<_>>())).wait().await
    }
}

fn typed(arguments: &Map<String, Value>) -> Vec<(&str, AMQPValue)> {
    let value = |json: &Value| match json {
        Value::String(word) => text(word),
        Value::Bool(flag) => (*flag).into(),
        number => number.as_i64().unwrap().into(),
    };
    arguments.iter().map(|(name, json)| (name.as_str(), value(json))).collect()
}
