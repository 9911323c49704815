//! A channel for each pool that has unconfirmed tasks.
//!
//! A queue that does not answer can stop its whole channel, so pools must not share one.

use std::task::{Context, Poll};

use tds_amqp as amqp;
use tds_amqp::{Connection, Distance, Window};
use tds_wire::{Confirm, Message, Name};
use tokio::time::Instant;

use crate::outbox::Sent;

/// The most unconfirmed messages for one pool. While it has that many, tasks pile up and are packed.
const MOST_UNCONFIRMED: usize = 64;
const MOST_CHANNELS: usize = 128;

/// A batch, its routing key, and what the broker said.
pub(super) type Answer = (Sent, String, amqp::Result<Confirm>);

pub(super) struct Channels {
    connection: Connection,
    channels: Vec<Channel>,
    pub(super) distance: Distance,
}

struct Channel {
    /// Any pool may take over a channel whose window is empty.
    pool: Name,
    window: Window<(Sent, String, Instant)>,
}

impl Channels {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, channels: Vec::new(), distance: Distance::default() }
    }

    pub(super) fn has_room_for(&self, pool: &Name) -> bool {
        let most = MOST_CHANNELS.min(usize::from(self.connection.channel_max() / 2).max(1));
        match self.place_for(pool).map(|place| &self.channels[place].window) {
            Some(window) => window.has_room() && window.len() < MOST_UNCONFIRMED,
            None => self.channels.len() < most,
        }
    }

    fn place_for(&self, pool: &Name) -> Option<usize> {
        let own = self.channels.iter().position(|channel| channel.pool == *pool);
        own.or_else(|| self.channels.iter().position(|channel| channel.window.is_empty()))
    }

    pub(super) async fn send(&mut self, sent: Sent, message: Message) -> amqp::Result<()> {
        let pool = sent.pool.clone();
        let channel = match self.place_for(&pool) {
            Some(place) => &mut self.channels[place],
            None => {
                let window = Window::new(self.connection.publisher().await?);
                self.channels.push_mut(Channel { pool: pool.clone(), window })
            }
        };
        channel.pool = pool;
        let key = message.routing_key.clone();
        channel.window.send(message, (sent, key, Instant::now()));
        Ok(())
    }

    /// All the answers that are there, once there is one. Safe to cancel.
    pub(super) async fn answers(&mut self) -> Vec<Answer> {
        std::future::poll_fn(|cx| self.poll_answers(cx)).await
    }

    fn poll_answers(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Answer>> {
        let mut answers = Vec::new();
        for Channel { window, .. } in &mut self.channels {
            while let Poll::Ready(((sent, key, at), confirm)) = window.poll_confirmed(cx) {
                if matches!(confirm, Ok(Confirm::Stored)) {
                    self.distance.note_confirm(at.elapsed());
                }
                answers.push((sent, key, confirm));
            }
        }
        if answers.is_empty() { Poll::Pending } else { Poll::Ready(answers) }
    }

    pub(super) fn await_answers(&self) -> bool {
        self.channels.iter().any(|channel| !channel.window.is_empty())
    }

    /// Closes those that have long owed an answer, so that their pools get new ones.
    pub(super) fn close_silent(&mut self) {
        let is_silent = |channel: &mut Channel| {
            channel.window.oldest().is_some_and(|(.., sent)| sent.elapsed() > amqp::DEADLINE)
        };
        for mut channel in self.channels.extract_if(.., is_silent) {
            tokio::spawn(channel.window.abandon());
        }
    }
}
