//! What an operator does to tds, for the commands and the HTTP API alike.
//!
//! Everything here acts through a connection that the caller has opened, so with the rights of
//! that connection's user. It leaves exclusive queues there: close the connection afterwards.

pub mod batch;
pub mod dead;
pub mod disk_sorter;
pub mod owner;
pub mod queue_scan;
pub mod tasks;
