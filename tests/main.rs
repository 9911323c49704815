//! The system, driven from outside: real `tds` processes on a real RabbitMQ.
//!
//! These tests are one program, so that they share one broker. Each has a virtual host of its own.

mod archive;
mod chaos;
mod cluster;
mod config_commands;
mod exec;
mod health;
mod operator;
mod sdk;
mod submit_command;
mod support;
