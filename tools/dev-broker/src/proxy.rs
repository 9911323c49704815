use std::{net::Ipv4Addr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Result, endpoint::parse_amqp_url};

/// A TCP proxy on loopback in front of a broker, to break the network for some of its clients.
///
/// It runs on the Tokio runtime that started it, until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    url: String,
    state: watch::Sender<State>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    mode: Mode,
    /// A connection ends when this changes.
    cuts: u64,
    is_first_closed_at_broker: bool,
    delay: Duration,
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
        Self::with_delay(broker_url, Duration::ZERO).await
    }

    /// The same, as a network that takes `delay` each way. The timer adds up to a millisecond.
    pub async fn with_delay(broker_url: &str, delay: Duration) -> Result<Self> {
        let mut url = parse_amqp_url(broker_url)?;
        let port = url.port().unwrap_or(if url.scheme() == "amqps" { 5671 } else { 5672 });
        let target = format!("{}:{port}", url.host_str().unwrap_or_default());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        // These fail only without a host, and the URL has one.
        let _ = url.set_ip_host(Ipv4Addr::LOCALHOST.into());
        let _ = url.set_port(Some(listener.local_addr()?.port()));

        let (state, watcher) = watch::channel(State { delay, ..State::default() });
        let listener = AbortOnDropHandle::new(tokio::spawn(accept(listener, target, watcher)));
        Ok(Self { url: url.into(), state, _listener: listener })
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
        self.state.send_modify(|state| (state.mode, state.cuts) = (Mode::Refuse, state.cuts + 1));
    }

    /// Passes nothing on, not even a close, until [`Self::resume`]. No byte is lost.
    pub fn silence(&self) {
        self.state.send_modify(|state| state.mode = Mode::Silent);
    }

    /// Closes the broker's end of the first connection that was made. Its client is not told.
    pub fn close_first_at_broker(&self) {
        self.state.send_modify(|state| state.is_first_closed_at_broker = true);
    }

    /// Forwards again.
    pub fn resume(&self) {
        self.state.send_modify(|state| state.mode = Mode::Forward);
    }
}

async fn accept(listener: TcpListener, target: String, state: watch::Receiver<State>) {
    let (mut connections, mut none_yet) = (JoinSet::new(), true);
    while let Ok((mut client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let State { mode, cuts, .. } = *state.borrow();
        if mode == Mode::Refuse {
            continue;
        }
        let (mut watcher, state, target) = (state.clone(), state.clone(), target.clone());
        let is_first = std::mem::take(&mut none_yet);
        connections.spawn(async move {
            let is_half_closed = |state: &State| is_first && state.is_first_closed_at_broker;
            tokio::select! {
                biased;
                _ = watcher.wait_for(|state| state.cuts != cuts || is_half_closed(state)) => {}
                _ = relay(&mut client, target, state) => return,
            }
            // The client's end stays open until the next cut.
            let _ = watcher.wait_for(|state| state.cuts != cuts).await;
        });
    }
}

async fn relay(
    client: &mut TcpStream,
    target: String,
    mut state: watch::Receiver<State>,
) -> std::io::Result<()> {
    let delay = state.borrow().delay;
    let copy = async {
        let mut broker = TcpStream::connect(target).await?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        if delay.is_zero() {
            return tokio::io::copy_bidirectional(client, &mut broker).await.map(drop);
        }
        let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
        tokio::try_join!(
            copy_late(from_client, to_broker, delay),
            copy_late(from_broker, to_client, delay)
        )
        .map(drop)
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

/// Reads on while earlier bytes wait, so that the delay costs no bandwidth.
async fn copy_late(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    delay: Duration,
) -> std::io::Result<()> {
    let (sender, mut on_the_way) = mpsc::channel(1024);
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = from.read(&mut buffer).await? {
            let _ = sender.send((Instant::now() + delay, buffer[..count].to_vec())).await;
        }
        Ok(())
    };
    let write = async move {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
