//! What the supervisor tells a pool's task.

use std::time::Duration;

use tds_wire::{
    DomainName,
    control::{Answer, Command, Presence},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

#[cfg(debug_assertions)]
const PANIC_ON_PAUSE: &str = "TDS_TEST_PANIC_ON_PAUSE";

pub(in crate::serve) enum Mail {
    Presence(Presence),
    Command(Command, Option<DomainName>, oneshot::Sender<Answer>),
    /// Messages that a policy had removed are back, or a policy has been mended.
    Restored,
    /// New tasks are being refused because of a policy.
    TasksRefused,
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
            // Tests need a way to cause a panic. A release build has none.
            #[cfg(debug_assertions)]
            Some(Mail::Command(Command::Pause, ..))
                if std::env::var_os(PANIC_ON_PAUSE).is_some() =>
            {
                panic!("{PANIC_ON_PAUSE} is set")
            }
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
