//! Connecting and closing.

use std::{fmt, sync::Arc, time::Duration};

use tds_wire::ClientName;
use tokio::sync::watch;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    BrokerUrls, Error, Result, Results, ToBrokerUrls, listener, lookup::Questions, outbox::Outbox,
    result_queues::ResultQueues, sender, shared::Shared, waiters::Waiters,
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
            name: ClientName::new(name)
                .map_err(|cause| Error::Invalid(format!("the client {cause}"))),
            timeout: Duration::from_secs(30),
            pack_stream: false,
        }
    }

    /// Reads the results of [`Domain::submit_for_stream`](crate::Domain::submit_for_stream), from every client with this name.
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
        tokio::join!(self.shared.background.wait(), self.shared.questions.close());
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
    name: Result<ClientName>,
    timeout: Duration,
    pack_stream: bool,
}

impl ClientBuilder {
    /// How long a submit waits while the broker confirms nothing of its domain and pool, as in an
    /// outage or an alarm. Then it fails with [`Error::Unconfirmed`]. The default is 30 s.
    ///
    /// A look-up waits as long for its answer.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Asks for the results of [`Domain::submit_for_stream`](crate::Domain::submit_for_stream) in packs, which is much faster and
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
            queues: ResultQueues::new(&name)?,
            questions: Questions::new(name.as_str()),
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
