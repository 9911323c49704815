//! A wider window for a busy pool whose broker is far away.
//!
//! On the shared connection a window must stay small, or one stuck queue would stop every pool. So
//! a pool that its window holds back moves to a connection of its own.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tds_amqp::{self as amqp, Connection, Distance, Publisher, Window};
use tds_wire::{BrokerUrls, Name};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

const MOST_CONNECTIONS: usize = 16;
/// With a nearer broker, a full window means that the broker is busy, and a wider one gains nothing.
const LEAST_IN_TRANSIT: usize = 2;
const BETWEEN_TRIES: Duration = Duration::from_secs(60);

/// The connections that a dispatcher's pools may have for themselves. Clones share the limit.
#[derive(Clone)]
pub(in crate::serve) struct OwnConnections {
    urls: BrokerUrls,
    places: Arc<Semaphore>,
}

impl OwnConnections {
    pub(in crate::serve) fn new(urls: BrokerUrls) -> Self {
        Self { urls, places: Arc::new(Semaphore::new(MOST_CONNECTIONS)) }
    }

    pub(in crate::serve) fn offer(&self, pool: &Name) -> Widening {
        let offer = Some((self.clone(), pool.clone()));
        Widening { offer, ..Widening::default() }
    }
}

/// One publisher's way to its own connection. The default never takes it.
#[derive(Default)]
pub(in crate::serve) struct Widening {
    offer: Option<(OwnConnections, Name)>,
    distance: Distance,
    last_try: Option<Instant>,
    step: Step,
}

#[derive(Default)]
enum Step {
    #[default]
    Shared,
    Connecting(BoxFuture<'static, amqp::Result<(Publisher, OwnedSemaphorePermit)>>),
    /// It waits for the old window's confirms, so that every queue keeps its order.
    Connected(Publisher, OwnedSemaphorePermit),
    Own {
        _place: OwnedSemaphorePermit,
    },
}

impl Widening {
    pub(super) fn note_confirm(&mut self, took: Duration) {
        self.distance.note_confirm(took);
    }

    pub(super) fn is_shared(&self) -> bool {
        !matches!(self.step, Step::Own { .. })
    }

    /// Messages are waiting for room in the window.
    pub(super) fn note_full_window(&mut self) {
        if let (Step::Shared, Some((connections, pool))) = (&self.step, &self.offer)
            && self.distance.messages_in_transit() >= LEAST_IN_TRANSIT
            && self.last_try.is_none_or(|at| at.elapsed() > BETWEEN_TRIES)
            && let Ok(place) = connections.places.clone().try_acquire_owned()
        {
            let (urls, name) = (connections.urls.clone(), format!("tds serve: publishing {pool}"));
            let connecting = async move {
                Ok((Connection::open(&urls, &name).await?.publisher().await?, place))
            };
            (self.step, self.last_try) =
                (Step::Connecting(connecting.boxed()), Some(Instant::now()));
        }
    }

    /// Returns when an attempt to connect has ended, and never if there is none. Safe to cancel.
    pub(super) async fn connected(&mut self) {
        let Step::Connecting(connecting) = &mut self.step else {
            return std::future::pending().await;
        };
        self.step = match connecting.await {
            Ok((publisher, place)) => Step::Connected(publisher, place),
            Err(error) => {
                tracing::warn!(%error, "cannot give a busy pool a connection of its own");
                Step::Shared
            }
        };
    }

    /// Replaces the window once it is time to. Says whether messages may be sent.
    pub(super) fn prepare<T>(&mut self, window: &mut Window<T>) -> bool {
        self.step = match std::mem::take(&mut self.step) {
            Step::Connected(publisher, _place) if window.is_empty() => {
                *window = Window::on_own_connection(publisher, self.distance);
                let pool = self.offer.as_ref().map(|(_, pool)| pool.as_str());
                tracing::info!(pool, "the broker is far, so this busy pool has its own connection");
                Step::Own { _place }
            }
            step => step,
        };
        !matches!(self.step, Step::Connected(..))
    }
}
