use std::net::Ipv4Addr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::Result;
use crate::endpoint::parse_amqp_url;

/// A TCP proxy on loopback in front of a broker, to break the network for some of its clients.
///
/// It runs on the Tokio runtime that started it, until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    url: String,
    state: watch::Sender<State>,
    listener: JoinHandle<()>,
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    mode: Mode,
    /// A connection ends when this changes.
    cuts: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Forward,
    Silent,
    Refuse,
}

impl Proxy {
    /// Starts a proxy to the host and port of an AMQP URL.
    pub async fn start(broker_url: &str) -> Result<Self> {
        let mut url = parse_amqp_url(broker_url)?;
        let port = url.port().unwrap_or(if url.scheme() == "amqps" { 5671 } else { 5672 });
        let target = format!("{}:{port}", url.host_str().unwrap_or_default());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        // These fail only without a host, and the URL has one.
        let _ = url.set_ip_host(Ipv4Addr::LOCALHOST.into());
        let _ = url.set_port(Some(listener.local_addr()?.port()));

        let (state, watcher) = watch::channel(State::default());
        Ok(Self {
            url: url.into(),
            state,
            listener: tokio::spawn(accept(listener, target, watcher)),
        })
    }

    /// The broker's URL, by way of the proxy.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Closes the present connections. Clients can connect again at once.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cuts += 1);
    }

    /// Closes the present connections, and each new one until [`Self::resume`].
    pub fn refuse(&self) {
        self.state.send_modify(|state| *state = State { mode: Mode::Refuse, cuts: state.cuts + 1 });
    }

    /// Passes nothing on, not even a close, until [`Self::resume`]. No byte is lost.
    pub fn silence(&self) {
        self.state.send_modify(|state| state.mode = Mode::Silent);
    }

    /// Forwards again.
    pub fn resume(&self) {
        self.state.send_modify(|state| state.mode = Mode::Forward);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn accept(listener: TcpListener, target: String, state: watch::Receiver<State>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let State { mode, cuts } = *state.borrow();
        if mode == Mode::Refuse {
            continue;
        }
        let (mut watcher, relay) = (state.clone(), relay(client, target.clone(), state.clone()));
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = watcher.wait_for(|state| state.cuts != cuts) => {}
                _ = relay => {}
            }
        });
    }
}

async fn relay(
    mut client: TcpStream,
    target: String,
    mut state: watch::Receiver<State>,
) -> std::io::Result<()> {
    let copy = async {
        let mut broker = TcpStream::connect(target).await?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut client, &mut broker).await.map(drop)
    };
    let mut copy = std::pin::pin!(copy);
    // Silence is not polling the copy: it keeps what it has read, and both sockets stay open.
    while state.wait_for(|state| state.mode != Mode::Silent).await.is_ok() {
        tokio::select! {
            biased;
            _ = state.wait_for(|state| state.mode == Mode::Silent) => {}
            ended = &mut copy => return ended,
        }
    }
    Ok(())
}
