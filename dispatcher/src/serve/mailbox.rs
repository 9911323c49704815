//! What the supervisor tells a pool's task.

use std::time::Duration;

use tds_wire::{
    Name,
    control::{Command, Presence},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

pub(super) enum Mail {
    Presence(Presence),
    Command(Command, Option<Name>, oneshot::Sender<serde_json::Value>),
    /// Hand the pool over, and stay away from it for this long.
    Vacate(Duration),
    Stop,
}

pub(super) struct Mailbox {
    mail: mpsc::UnboundedReceiver<Mail>,
    pub(super) away_until: Instant,
    pub(super) stopped: bool,
}

impl Mailbox {
    pub(super) fn new(mail: mpsc::UnboundedReceiver<Mail>) -> Self {
        Self { mail, away_until: Instant::now(), stopped: false }
    }

    /// The next mail for an owner, or `None` if the pool is to be left. Safe to cancel.
    pub(super) async fn next(&mut self) -> Option<Mail> {
        match self.mail.recv().await {
            Some(Mail::Vacate(time)) => self.away_until = Instant::now() + time,
            Some(Mail::Stop) | None => self.stopped = true,
            mail => return mail,
        }
        None
    }

    /// Returns when the pool is to be left. Until then, mail for an owner is dropped.
    pub(super) async fn told_to_leave(&mut self) {
        while self.next().await.is_some() {}
    }
}
