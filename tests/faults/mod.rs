//! What survives the loss of a dispatcher, a connection, a broker or a queue, and bad messages.

mod broker;
mod brokers;
mod deletions;
mod distance;
mod failover;
mod http_clients;
mod load;
mod messages;
pub(crate) mod permissions;
mod raw;
mod result_queues;
mod stuck_queues;
