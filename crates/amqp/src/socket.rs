//! Puts the frame filter and the read limit between lapin and its socket, above TLS.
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

use crate::{
    ReadLimit,
    frame_filter::{FrameFilter, FrameNotes},
};

const READ_SIZE: usize = 64 << 10;

pub(super) async fn connect(
    uri: AMQPUri,
    tls: OwnedTLSConfig,
    properties: ConnectionProperties,
    notes: Arc<FrameNotes>,
    read_limit: Arc<ReadLimit>,
) -> lapin::Result<lapin::Connection> {
    let tokio = Tokio::current();
    let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), FilteredTokio(tokio.clone())));
    let open = async move |uri: AMQPUri, _| {
        let plain = Runtime::new(tokio.clone());
        let socket = uri.connect_with_config_async(tls.as_ref(), &plain).await?;
        let (filter, read_limit) = (FrameFilter::new(notes.clone()), read_limit.clone());
        let (received, frames) = (vec![0; READ_SIZE].into(), Vec::new());
        let socket = FilteredSocket { socket, filter, read_limit, received, frames, read: 0 };
        Ok(AsyncTcpStream::Plain(socket))
    };
    lapin::Connection::connector(uri, runtime, open, properties).await
}

struct FilteredSocket {
    socket: AsyncTcpStream<<Tokio as Reactor>::TcpStream>,
    filter: FrameFilter,
    read_limit: Arc<ReadLimit>,
    /// lapin's own buffer is a ring, whose end may leave a few bytes: a frame read through those
    /// would take thousands of system calls.
    received: Box<[u8]>,
    /// Whole frames, of which lapin has had the first `read` bytes.
    frames: Vec<u8>,
    read: usize,
}

impl AsyncRead for FilteredSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        while this.read == this.frames.len() {
            if !this.read_limit.has_room(cx) {
                return Poll::Pending;
            }
            let count = ready!(Pin::new(&mut this.socket).poll_read(cx, &mut this.received))?;
            if count == 0 {
                return Poll::Ready(Ok(0));
            }
            this.frames.clear();
            this.read = 0;
            this.filter.feed(&this.received[..count], &mut this.frames)?;
        }
        let length = buffer.len().min(this.frames.len() - this.read);
        buffer[..length].copy_from_slice(&this.frames[this.read..][..length]);
        this.read += length;
        Poll::Ready(Ok(length))
    }
}

impl AsyncWrite for FilteredSocket {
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
struct FilteredTokio(Tokio);

impl Reactor for FilteredTokio {
    type TcpStream = FilteredSocket;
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
    ) -> impl Future<Output = io::Result<FilteredSocket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
