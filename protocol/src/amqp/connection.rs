//! One connection to one node.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use lapin::ConnectionProperties;
use tokio::time::timeout;

use super::{
    BrokerUrls, Channel, Error, Gate, Publisher, Result, guard::Sightings, in_time, socket,
    urls::BrokerUrl,
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(8);
/// A connection that the broker has blocked never confirms its close.
pub(super) const CLOSE_DEADLINE: Duration = Duration::from_secs(2);
pub(super) const NORMAL_CLOSE: u16 = 200;
const OLDEST_MAJOR_VERSION: u32 = 4;

/// Clones share the connection. It closes when they and all its channels are dropped.
///
/// During an alarm the broker stops reading from a connection that publishes, acknowledgements
/// included. So publish on one connection and consume on another.
#[derive(Clone, Debug)]
pub struct Connection {
    inner: Arc<lapin::Connection>,
    sightings: Arc<Sightings>,
    gate: Arc<Gate>,
    /// The list that it was opened from, and its node's place there.
    urls: Arc<BrokerUrls>,
    node: usize,
}

impl Connection {
    /// Tries each URL once, from the last that worked. RabbitMQ lists the connection under `name`.
    pub async fn open(urls: &BrokerUrls, name: &str) -> Result<Self> {
        let mut failure = None;
        for (index, url) in urls.in_turn() {
            // Boxed, because callers' futures would otherwise inherit its size.
            match Self::open_one(urls, index, url, name).boxed().await {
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

    async fn open_one(urls: &BrokerUrls, node: usize, url: &BrokerUrl, name: &str) -> Result<Self> {
        let unusable = |cause| Error::Unusable { address: url.to_string(), cause };
        let unreachable = |cause| Error::Unreachable { address: url.to_string(), cause };
        let tls = url.tls().await.map_err(unusable)?;
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let (sightings, gate) = (Arc::<Sightings>::default(), Arc::<Gate>::default());
        let connecting =
            socket::connect(url.uri.clone(), tls, properties, sightings.clone(), gate.clone());
        let connected = timeout(CONNECT_DEADLINE, connecting).await;
        if let Some(version) = sightings.version.get().filter(|version| is_too_old(version)) {
            return Err(unusable(format!(
                "it is version {}, and tds needs RabbitMQ {OLDEST_MAJOR_VERSION}.0 or later",
                version.escape_debug()
            )));
        }
        match connected.map(|answer| answer.map_err(Error::from)) {
            Ok(Ok(inner)) => Ok(Self {
                inner: Arc::new(inner),
                sightings,
                gate,
                urls: Arc::new(urls.clone()),
                node,
            }),
            Ok(Err(Error::AccessRefused(cause))) => {
                Err(unusable(format!("check the user, password and virtual host ({cause})")))
            }
            Ok(Err(Error::Lost(cause))) => Err(unreachable(cause)),
            Ok(Err(other)) => Err(unreachable(other.to_string())),
            Err(_) => Err(unreachable(format!("no answer within {CONNECT_DEADLINE:?}"))),
        }
    }

    pub async fn channel(&self) -> Result<Channel> {
        let inner = in_time("opening a channel", self.inner.create_channel()).await?;
        Ok(Channel { inner, connection: self.clone() })
    }

    pub async fn publisher(&self) -> Result<Publisher> {
        Publisher::new(self.channel().await?, self.sightings.clone()).await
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

    /// The most that one frame may take, and so a message's properties.
    pub fn frame_max(&self) -> u32 {
        self.inner.configuration().frame_max()
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.gate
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
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    major.is_some_and(|major| major < OLDEST_MAJOR_VERSION)
}
