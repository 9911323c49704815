//! What survives the loss of a dispatcher, a connection, a broker or a queue, and bad messages.

mod broker;
mod deletions;
mod failover;
mod load;
mod messages;
mod permissions;
mod raw;
mod result_queues;
mod stuck_queues;
