//! An operator's questions about tasks. They cover every domain, and give no outputs.

use std::time::Duration;

use tds_amqp::{AskError, Backoff, Connection};
use tds_wire::{
    DomainName, Name,
    control::{Command, LookedUp},
    lookup::{Answer, Question},
};
use tokio::time::Instant;

use crate::owner;

const PATIENCE: Duration = Duration::from_secs(10);

/// Only [`Question::List`] can do without a domain.
pub async fn ask(
    connection: &Connection,
    pool: &Name,
    domain: Option<&DomainName>,
    question: Question,
) -> Result<Answer, AskError> {
    let (give_up, mut backoff) = (Instant::now() + PATIENCE, Backoff::default());
    loop {
        match owner::ask(connection, Command::LookUp(question.clone()), pool, domain).await {
            Ok(LookedUp { looked_up: Answer::Later(_) }) if Instant::now() < give_up => {
                backoff.pause().await;
            }
            Err(AskError::NoSuchPool(_)) if domain.is_some() => {
                return Ok(question.answer_of_no_pool());
            }
            outcome => return outcome.map(|it| it.looked_up),
        }
    }
}
