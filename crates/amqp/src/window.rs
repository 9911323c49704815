//! Publishing on one channel, without getting far ahead of its confirms.

use std::{
    collections::BTreeMap,
    task::{Context, Poll},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tds_wire::{Confirm, Message};

use crate::{Distance, Publisher, Result};

/// A channel's unconfirmed messages, each with a note of the sender's.
pub struct Window<T> {
    publisher: Publisher,
    size: u64,
    sent: u64,
    notes: BTreeMap<u64, T>,
    confirms: FuturesUnordered<BoxFuture<'static, (u64, Result<Confirm>)>>,
}

impl<T> Window<T> {
    /// How far a channel may get ahead of its oldest unconfirmed message. With more, RabbitMQ's
    /// flow control can stop reading the whole connection, and it tells nobody.
    const SIZE: u64 = 200;

    pub fn new(publisher: Publisher) -> Self {
        let confirms = FuturesUnordered::new();
        Self { publisher, size: Self::SIZE, sent: 0, notes: BTreeMap::new(), confirms }
    }

    /// For a channel that shares its connection with no other, so that flow control stops only
    /// itself. The window also covers what is on its way to a distant broker.
    pub fn on_own_connection(publisher: Publisher, distance: Distance) -> Self {
        let size = Self::SIZE * (1 + distance.messages_in_transit() as u64);
        Self { size, ..Self::new(publisher) }
    }

    pub fn has_room(&self) -> bool {
        self.notes.keys().next().is_none_or(|oldest| self.sent - oldest < self.size)
    }

    pub fn len(&self) -> usize {
        self.notes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.notes.is_empty()
    }

    pub fn send(&mut self, message: Message, note: T) {
        let number = self.sent;
        self.sent += 1;
        self.notes.insert(number, note);
        self.confirms.push(self.publisher.publish(message).map(move |it| (number, it)).boxed());
    }

    /// The note of the oldest unconfirmed message.
    pub fn oldest(&self) -> Option<&T> {
        self.notes.values().next()
    }

    pub fn notes_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.notes.values_mut()
    }

    /// The broker's next answer. It never comes while the window is empty. Safe to cancel.
    pub async fn confirmed(&mut self) -> (T, Result<Confirm>) {
        std::future::poll_fn(|cx| self.poll_confirmed(cx)).await
    }

    pub fn poll_confirmed(&mut self, cx: &mut Context<'_>) -> Poll<(T, Result<Confirm>)> {
        while let Poll::Ready(Some((number, confirm))) = self.confirms.poll_next_unpin(cx) {
            if let Some(note) = self.notes.remove(&number) {
                return Poll::Ready((note, confirm));
            }
        }
        Poll::Pending
    }

    /// Gives up on the unconfirmed messages, and closes the channel. The future ends when the broker
    /// has closed it too, which a queue that does not answer can put off for a minute.
    pub fn abandon(&mut self) -> BoxFuture<'static, ()> {
        self.notes.clear();
        let (publisher, confirms) = (self.publisher.clone(), std::mem::take(&mut self.confirms));
        Box::pin(async move {
            publisher.close().await;
            confirms.count().await;
        })
    }
}
