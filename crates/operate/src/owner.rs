//! Questions that several commands put to a pool's owner.

use std::time::Duration;

use tds_amqp::{AskError, Connection, Console};
use tds_config::{PoolSettings, read_description};
use tds_wire::{
    DomainName, Name,
    control::{Answer, Command, FromAnswer, Request, ShownSettings},
    report::PoolReport,
};
use tokio::time::{Instant, sleep};

/// A pool comes to exist a moment after its first task was confirmed.
const NEW_POOL_PATIENCE: Duration = Duration::from_secs(2);
const READING_PATIENCE: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

pub async fn ask<T: FromAnswer>(
    connection: &Connection,
    command: Command,
    pool: &Name,
    domain: Option<&DomainName>,
) -> Result<T, AskError> {
    let mut console = Console::open(connection).await?;
    let give_up = Instant::now() + NEW_POOL_PATIENCE;
    loop {
        match console.ask_owner(command.clone(), pool, domain).await {
            Err(AskError::NoSuchPool(_)) if Instant::now() < give_up => {
                sleep(ASK_AGAIN_AFTER).await;
            }
            answer => return answer,
        }
    }
}

/// Waits until the owner has read all new tasks, since a purge covers only those. Returns false if
/// more keep coming.
pub async fn has_read_all(connection: &Connection, pool: &Name) -> Result<bool, AskError> {
    let give_up = Instant::now() + READING_PATIENCE;
    while ask::<Box<PoolReport>>(connection, Command::Status, pool, None).await?.status.unread > 0 {
        if Instant::now() > give_up {
            return Ok(false);
        }
        sleep(ASK_AGAIN_AFTER).await;
    }
    Ok(true)
}

/// How many of the pool's tasks are over and still lack their result or dead letter, as after a
/// large purge. It is 0 with no dispatcher, since none can come then.
pub async fn still_ending(connection: &Connection, pool: &Name) -> u64 {
    let answer = ask_if_there(connection, Command::Status, pool).await;
    answer.and_then(<Box<PoolReport>>::from_answer).map_or(0, |report| report.status.ending)
}

/// Waits for the `ending` tasks, and returns how many are left. It gives up once they stop getting
/// fewer, so that a domain whose tasks keep ending cannot hold it.
pub async fn await_endings(connection: &Connection, pool: &Name, mut ending: u64) -> u64 {
    let (mut fewest, mut give_up) = (ending, Instant::now() + READING_PATIENCE);
    while ending > 0 && Instant::now() < give_up {
        sleep(ASK_AGAIN_AFTER).await;
        ending = still_ending(connection, pool).await;
        if ending < fewest {
            (fewest, give_up) = (ending, Instant::now() + READING_PATIENCE);
        }
    }
    // The last ones are sent, and perhaps not yet in their queue.
    sleep(ASK_AGAIN_AFTER).await;
    ending
}

/// Asks only once, because some commands also work with no dispatcher.
pub async fn ask_if_there(
    connection: &Connection,
    command: Command,
    pool: &Name,
) -> Option<Answer> {
    let request = Request { command, pool: Some(pool.clone()), domain: None };
    let replies = Console::open(connection).await.ok()?.ask(&request).await.ok()?;
    replies.into_iter().find_map(|mut reply| reply.answers.remove(pool))
}

pub async fn settings_if_there(connection: &Connection, pool: &Name) -> Option<PoolSettings> {
    match ask_if_there(connection, Command::ShowConfig, pool).await? {
        Answer::Settings(ShownSettings(shown)) => Some(read_description(&shown)),
        _ => None,
    }
}
