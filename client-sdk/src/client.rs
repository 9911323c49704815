//! Connecting, and what all clones of a client share.

use std::{fmt, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tds_wire::{
    Name,
    amqp::{self, Connection},
};
use tokio::sync::watch;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    BrokerUrls, Domain, Error, Result, Results, ToBrokerUrls,
    listener::{self, Waiters},
    outbox::Outbox,
    result_queues::ResultQueues,
    sender,
};

/// A link to tds. Clones share it, and it reconnects by itself.
///
/// Make one for the whole program: what concurrent callers submit is then packed together.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    /// The background tasks end with the last clone, domain or handle.
    _running: Arc<DropGuard>,
}

/// What a client has in common with its background tasks.
pub(crate) struct Shared {
    pub(crate) name: Name,
    urls: BrokerUrls,
    pub(crate) queues: ResultQueues,
    pub(crate) pack_stream: bool,
    pub(crate) outbox: Outbox,
    pub(crate) waiters: Waiters,
    /// The node that last stopped answering the sender. The readers of results cannot notice that
    /// themselves when their queue's leader is cut off with it.
    pub(crate) silent_node: watch::Sender<usize>,
    pub(crate) closing: CancellationToken,
    background: TaskTracker,
}

impl Shared {
    pub(crate) async fn connect(&self, purpose: &str) -> amqp::Result<Connection> {
        Connection::open(&self.urls, &format!("tds client {} ({purpose})", self.name)).await
    }

    /// Ends when, from now on, the sender gives up on the node of `connection`.
    pub(crate) fn given_up(&self, connection: &Connection) -> BoxFuture<'static, amqp::Error> {
        let (mut silent, node) = (self.silent_node.subscribe(), connection.node());
        Box::pin(async move {
            while silent.changed().await.is_ok() && *silent.borrow_and_update() != node {}
            amqp::Error::Timeout("submitting")
        })
    }
}

impl Client {
    /// Connects with the default settings. A wrong URL or password is an error here; later losses
    /// of the broker are not.
    ///
    /// `name` names the program, and its result queues `tds.results.<name>…`. Its instances share it.
    pub async fn connect(broker: impl ToBrokerUrls, name: &str) -> Result<Self> {
        Self::builder(broker, name).connect().await
    }

    /// Like [`Self::connect`], with settings.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(url: &str) -> tds_client::Result<()> {
    /// let builder = tds_client::Client::builder(url, "web");
    /// let client = builder.timeout(Duration::from_secs(5)).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn builder(broker: impl ToBrokerUrls, name: &str) -> ClientBuilder {
        ClientBuilder {
            urls: broker.to_broker_urls().map_err(Error::invalid),
            name: Name::new(name).map_err(|cause| Error::Invalid(format!("the client {cause}"))),
            timeout: Duration::from_secs(30),
            pack_stream: false,
        }
    }

    /// The tenant to submit for. It needs no registration, and this costs no call to the broker.
    pub fn domain(&self, name: &str) -> Result<Domain> {
        let name =
            Name::new(name).map_err(|cause| Error::Invalid(format!("the domain {cause}")))?;
        Ok(Domain { client: self.clone(), name })
    }

    /// Reads the results of [`Domain::submit_for_stream`], from every client with this name.
    /// Several readers share them.
    pub async fn results(&self) -> Result<Results> {
        Results::open(self.shared.clone()).await
    }

    /// Closes the connections, for all clones, and deletes the queue that served the handles.
    /// Calls and handles that still wait fail with [`Error::Closed`]; confirmed tasks run on.
    ///
    /// If the program ends without this, that queue expires by itself. A [`Results`] has a
    /// connection of its own, and goes on.
    pub async fn close(&self) {
        self.shared.closing.cancel();
        self.shared.background.wait().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("name", &self.shared.name.as_str()).finish_non_exhaustive()
    }
}

/// The settings of a [`Client`].
#[must_use = "call `connect`"]
pub struct ClientBuilder {
    urls: Result<BrokerUrls>,
    name: Result<Name>,
    timeout: Duration,
    pack_stream: bool,
}

impl ClientBuilder {
    /// How long a submit waits while the broker confirms nothing of its domain and pool, as in an
    /// outage or an alarm. Then it fails with [`Error::Unconfirmed`]. The default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Asks for the results of [`Domain::submit_for_stream`] in packs, which is much faster and
    /// which only this SDK can read. Off by default, so that any AMQP client can read the stream.
    pub fn pack_stream(mut self, pack: bool) -> Self {
        self.pack_stream = pack;
        self
    }

    /// Connects.
    pub async fn connect(self) -> Result<Client> {
        if self.timeout.is_zero() {
            return Err(Error::invalid("the timeout must be more than 0"));
        }
        let name = self.name?;
        let shared = Arc::new(Shared {
            urls: self.urls?,
            queues: ResultQueues::new(&name),
            name,
            pack_stream: self.pack_stream,
            outbox: Outbox::new(self.timeout),
            waiters: Waiters::default(),
            silent_node: watch::Sender::default(),
            closing: CancellationToken::new(),
            background: TaskTracker::new(),
        });
        let connection = shared.connect(sender::PURPOSE).await?;
        shared.background.spawn(sender::run(shared.clone(), connection));
        shared.background.spawn(listener::run(shared.clone()));
        shared.background.close();
        Ok(Client { _running: Arc::new(shared.closing.clone().drop_guard()), shared })
    }
}
