//! Questions that several commands put to a pool's owner.

use std::time::Duration;

use serde_json::Value;
use tds_wire::{
    Name,
    amqp::Connection,
    control::{AskError, Command, Console, Request},
};
use tokio::time::{Instant, sleep};

/// A pool comes to exist a moment after its first task was confirmed.
const NEW_POOL_PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn ask(
    connection: &Connection,
    command: Command,
    pool: &Name,
    domain: Option<&Name>,
) -> Result<Value, AskError> {
    let mut console = Console::open(connection).await?;
    let give_up = Instant::now() + NEW_POOL_PATIENCE;
    loop {
        match console.ask_owner(command.clone(), pool, domain).await {
            Err(AskError::NoSuchPool(_)) if Instant::now() < give_up => {
                sleep(Duration::from_millis(200)).await;
            }
            answer => return answer,
        }
    }
}

/// For commands that also work with no dispatcher.
pub(super) async fn ask_if_there(
    connection: &Connection,
    command: Command,
    pool: &Name,
) -> Option<Value> {
    let request = Request { command, pool: Some(pool.clone()), domain: None };
    let replies = Console::open(connection).await.ok()?.ask(&request).await.ok()?;
    replies.into_iter().find_map(|mut reply| reply.answers.remove(pool))
}

/// From the answer to [`Command::ShowConfig`].
pub(super) fn retention(settings: &Value) -> Option<Duration> {
    tds_config::parse_duration(settings["retention"].as_str()?)
}

/// From the answer to [`Command::Status`]: the sum of these counts.
pub(super) fn tasks(status: &Value, counts: &[&str]) -> u64 {
    counts.iter().filter_map(|count| status[count].as_u64()).sum()
}
