//! Puts the guard and the gate between lapin and its socket, above TLS.
//!
//! lapin takes its stream type from its runtime, so this also wraps tokio's.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use async_rs::{Runtime, Tokio, traits::Reactor, util::RuntimeParts};
use futures::{AsyncRead, AsyncWrite, Stream};
use lapin::{
    AsyncTcpStream, ConnectionProperties,
    tcp::{AMQPUriTcpExt, OwnedTLSConfig},
    uri::AMQPUri,
};

use super::{
    Gate,
    guard::{Guard, Sightings},
};

const READ_SIZE: usize = 64 << 10;

pub(super) async fn connect(
    uri: AMQPUri,
    tls: OwnedTLSConfig,
    properties: ConnectionProperties,
    sightings: Arc<Sightings>,
    gate: Arc<Gate>,
) -> lapin::Result<lapin::Connection> {
    let tokio = Tokio::current();
    let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), GuardedTokio(tokio.clone())));
    let open = async move |uri: AMQPUri, _| {
        let plain = Runtime::new(tokio.clone());
        let socket = uri.connect_with_config_async(tls.as_ref(), &plain).await?;
        let mut guard = Guard::default();
        guard.sightings = sightings.clone();
        let gate = gate.clone();
        Ok(AsyncTcpStream::Plain(GuardedSocket {
            socket,
            guard,
            gate,
            received: vec![0; READ_SIZE].into(),
            frames: Vec::new(),
            read: 0,
        }))
    };
    lapin::Connection::connector(uri, runtime, open, properties).await
}

struct GuardedSocket {
    socket: AsyncTcpStream<<Tokio as Reactor>::TcpStream>,
    guard: Guard,
    gate: Arc<Gate>,
    /// lapin's own buffer is a ring, whose end may leave a few bytes: a frame read through those
    /// would take thousands of system calls.
    received: Box<[u8]>,
    /// Whole frames, of which lapin has had the first `read` bytes.
    frames: Vec<u8>,
    read: usize,
}

impl AsyncRead for GuardedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        while this.read == this.frames.len() {
            if !this.gate.is_open(cx) {
                return Poll::Pending;
            }
            let count = ready!(Pin::new(&mut this.socket).poll_read(cx, &mut this.received))?;
            if count == 0 {
                return Poll::Ready(Ok(0));
            }
            this.frames.clear();
            this.read = 0;
            this.guard.feed(&this.received[..count], &mut this.frames)?;
        }
        let length = buffer.len().min(this.frames.len() - this.read);
        buffer[..length].copy_from_slice(&this.frames[this.read..][..length]);
        this.read += length;
        Poll::Ready(Ok(length))
    }
}

impl AsyncWrite for GuardedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}

#[derive(Clone, Debug)]
struct GuardedTokio(Tokio);

impl Reactor for GuardedTokio {
    type TcpStream = GuardedSocket;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H: io::Read + io::Write + AsFd + AsRawFd + Send + 'static>(
        &self,
        socket: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        self.0.register(socket)
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    /// Never called: `connect` opens the socket itself.
    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<GuardedSocket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
