//! One connection to one node.

mod channel;
mod publisher;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use lapin::{
    ConnectionProperties,
    tcp::{OwnedIdentity, OwnedTLSConfig},
};
use tds_wire::{BrokerUrl, BrokerUrls, topology::Queue};
use tokio::time::timeout;

pub use self::{
    channel::{Channel, Consumer},
    publisher::{Publisher, all_stored},
};
use crate::{
    Error, ReadLimit, Result, UnavailableQueues, frame_filter::FrameNotes, in_time, socket,
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(8);
/// A connection that the broker has blocked never confirms its close.
const CLOSE_DEADLINE: Duration = Duration::from_secs(2);
const FILE_DEADLINE: Duration = Duration::from_secs(2);
const ALARM_POLL: Duration = Duration::from_millis(100);
const NORMAL_CLOSE: u16 = 200;
const OLDEST_MAJOR_VERSION: u32 = 4;

/// Clones share the connection. It closes when they and all its channels are dropped.
///
/// During an alarm the broker stops reading from a connection that publishes, acknowledgements
/// included. So publish on one connection and consume on another.
#[derive(Clone, Debug)]
pub struct Connection {
    inner: Arc<lapin::Connection>,
    notes: Arc<FrameNotes>,
    read_limit: Arc<ReadLimit>,
    /// The list that it was opened from, and its node's place there.
    urls: Arc<BrokerUrls>,
    node: usize,
}

impl Connection {
    /// Tries each URL once, from the last that worked. RabbitMQ lists the connection under `name`.
    pub async fn open(urls: &BrokerUrls, name: &str) -> Result<Self> {
        Self::open_avoiding(urls, name, &UnavailableQueues::default()).await
    }

    /// The same for a program that reconnects. A queue that has cost it one connection is
    /// [checked](Self::check_available) before it is read or declared on the next.
    pub async fn open_avoiding(
        urls: &BrokerUrls,
        name: &str,
        unavailable: &UnavailableQueues,
    ) -> Result<Self> {
        let (urls, mut failure) = (&renewed(urls).await, None);
        for (index, _) in urls.in_turn() {
            // Boxed, because callers' futures would otherwise inherit its size.
            match Self::open_one(urls, index, name, unavailable.clone()).boxed().await {
                Ok(connection) => {
                    urls.prefer(index);
                    return Ok(connection);
                }
                Err(_) if matches!(failure, Some(Error::Unusable { .. })) => {}
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("a list of URLs is never empty"))
    }

    async fn open_one(
        urls: &BrokerUrls,
        node: usize,
        name: &str,
        unavailable: UnavailableQueues,
    ) -> Result<Self> {
        let url = urls.of_node(node);
        let unusable = |cause| Error::Unusable { address: url.to_string(), cause };
        let unreachable = |cause| Error::Unreachable { address: url.to_string(), cause };
        let tls = tls(url).await.map_err(unusable)?;
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let (notes, read_limit) =
            (Arc::new(FrameNotes::new(unavailable)), Arc::<ReadLimit>::default());
        let connecting =
            socket::connect(url.uri.clone(), tls, properties, notes.clone(), read_limit.clone());
        let connected = timeout(CONNECT_DEADLINE, connecting).await;
        if let Some(version) = notes.version.get().filter(|version| is_too_old(version)) {
            return Err(unusable(format!(
                "it is version {}, and tds needs RabbitMQ {OLDEST_MAJOR_VERSION}.0 or later",
                version.escape_debug()
            )));
        }
        match connected.map(|answer| answer.map_err(Error::from)) {
            Ok(Ok(inner)) => {
                Ok(Self { inner: inner.into(), notes, read_limit, urls: urls.clone().into(), node })
            }
            Ok(Err(Error::AccessRefused(cause))) => {
                Err(unusable(format!("check the user, password and virtual host ({cause})")))
            }
            Ok(Err(Error::Lost(cause))) => Err(unreachable(cause)),
            Ok(Err(other)) => Err(unreachable(other.to_string())),
            Err(_) => Err(unreachable(format!("no answer within {CONNECT_DEADLINE:?}"))),
        }
    }

    /// If the queue has cost an earlier connection, reads it on a spare one, and fails unless that
    /// works. A message that is read returns to the queue.
    pub async fn check_available(&self, queue: &str) -> Result<()> {
        let read =
            self.try_on_spare(queue, |it| async move { it.get_unchecked(queue).await.map(drop) });
        // A missing queue shows nothing. One that refuses to be read in this way shows that it works.
        if read.await?.is_some_and(|read| !matches!(read, Err(Error::NotFound(_)))) {
            self.notes.unavailable.remove(queue);
        }
        Ok(())
    }

    /// The same for its declaration, which can work although the queue cannot be read.
    async fn check_declarable(&self, queue: &Queue) -> Result<()> {
        let name = &queue.name;
        let declare = |it: Channel| async move { it.declare_unchecked(queue).await.map(drop) };
        if self.try_on_spare(name, declare).await?.is_some() {
            // This takes a queue that is never read off the list.
            let _ = self.check_available(name).await;
        }
        Ok(())
    }

    /// What `call` gives on a spare connection, or `None` if the queue is not known to need one.
    async fn try_on_spare<F: Future<Output = Result<()>>>(
        &self,
        queue: &str,
        call: impl FnOnce(Channel) -> F,
    ) -> Result<Option<Result<()>>> {
        if !self.notes.unavailable.contains(queue) {
            return Ok(None);
        }
        let (name, closed_over) = ("tds: checking a queue", UnavailableQueues::default());
        let urls = renewed(&self.urls).await;
        let spare = Self::open_one(&urls, self.node, name, closed_over.clone()).boxed().await?;
        let outcome = call(spare.channel().await?).await;
        spare.close().await;
        match outcome {
            Err(cause) if closed_over.contains(queue) || matches!(cause, Error::Timeout(_)) => {
                Err(Error::Unavailable { queue: queue.into(), cause: cause.to_string() })
            }
            outcome => Ok(Some(outcome)),
        }
    }

    pub async fn channel(&self) -> Result<Channel> {
        let inner = in_time("opening a channel", self.inner.create_channel()).await?;
        Ok(Channel { inner, connection: self.clone() })
    }

    pub async fn publisher(&self) -> Result<Publisher> {
        Publisher::new(self.channel().await?, self.notes.clone()).await
    }

    /// Waits out an alarm first, during which each try would time out and leave a channel behind.
    pub async fn publisher_after_alarm(&self) -> Result<Publisher> {
        while self.is_blocked() && self.is_open() {
            tokio::time::sleep(ALARM_POLL).await;
        }
        self.publisher().await
    }

    /// Makes new connections from the same URLs try another node first. Call it when this one has
    /// stopped answering: a node that is cut off from its cluster still accepts connections.
    pub fn prefer_next_node(&self) {
        self.urls.prefer_next(self.node);
    }

    /// Its node's place in the list of URLs.
    pub fn node(&self) -> usize {
        self.node
    }

    /// Its node's URL. It holds the latest password, so never show it.
    pub fn secret_url(&self) -> url::Url {
        self.urls.latest().of_node(self.node).url.clone()
    }

    /// The user that its URL names.
    pub fn user(&self) -> &str {
        &self.urls.of_node(self.node).uri.authority.userinfo.username
    }

    pub fn vhost(&self) -> &str {
        &self.urls.of_node(self.node).uri.vhost
    }

    /// Whether its node runs this version of RabbitMQ or a later one.
    pub fn is_at_least(&self, major: u32, minor: u32) -> bool {
        let version = self.notes.version.get().and_then(|text| parse_version(text));
        version.is_some_and(|version| version >= (major, minor))
    }

    /// The most that one frame may take, and so a message's properties.
    pub fn frame_max(&self) -> u32 {
        self.inner.configuration().frame_max()
    }

    /// The most channels that it may have at a time.
    pub fn channel_max(&self) -> u16 {
        self.inner.configuration().channel_max()
    }

    pub fn read_limit(&self) -> &Arc<ReadLimit> {
        &self.read_limit
    }

    pub fn is_open(&self) -> bool {
        self.inner.status().connected()
    }

    /// Whether the broker has stopped reading from it, because of a memory or disk alarm.
    pub fn is_blocked(&self) -> bool {
        self.inner.status().blocked()
    }

    /// Deliveries that were not acknowledged go back to their queues.
    pub async fn close(&self) {
        let _ = timeout(CLOSE_DEADLINE, self.inner.close(NORMAL_CLOSE, "".into())).await;
    }
}

fn is_too_old(version: &str) -> bool {
    parse_version(version).is_some_and(|(major, _)| major < OLDEST_MAJOR_VERSION)
}

fn parse_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next().flatten().unwrap_or(0)))
}

/// Reads the URLs' files anew for each connection, so that a rotated password takes effect.
async fn renewed(urls: &BrokerUrls) -> BrokerUrls {
    if urls.can_rotate() {
        let urls = urls.clone();
        // On a disk that hangs, the last good URLs will do.
        let _ = timeout(FILE_DEADLINE, tokio::task::spawn_blocking(move || urls.renew())).await;
    }
    urls.latest()
}

/// Reads the certificate files anew for each connection, so that renewed certificates take effect.
async fn tls(url: &BrokerUrl) -> std::result::Result<OwnedTLSConfig, String> {
    let read = async |path: &std::path::Path| {
        let text = tokio::fs::read_to_string(path).await;
        text.map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    let mut tls = OwnedTLSConfig::default();
    if let Some(path) = &url.authority_file {
        tls.cert_chain = Some(read(path).await?);
    }
    if let Some((certificate, key)) = &url.identity_files {
        let (pem, key) = (read(certificate).await?.into(), read(key).await?.into());
        tls.identity = Some(OwnedIdentity::PKCS8 { pem, key });
    }
    Ok(tls)
}
