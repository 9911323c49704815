//! The system, driven from outside: real `tds` processes on a real RabbitMQ.
//!
//! These tests are one program, so that they share one broker. Each has a virtual host of its own.

mod archive;
mod bench;
mod builtin;
mod chaos;
mod cluster;
mod commands;
mod config_commands;
mod demo;
#[cfg(feature = "dev")]
mod dev;
mod dev_broker;
mod exec;
mod faults;
mod health;
mod http_api;
#[cfg(feature = "kafka")]
mod kafka;
mod life;
mod limits;
mod lookup;
mod operator;
mod passthrough;
mod plain_amqp;
mod plans;
mod protocol_examples;
mod scheduling;
mod sdk;
mod secrets;
mod startup;
mod submit_command;
mod support;
mod terms;
mod traces;
mod upgrade;
