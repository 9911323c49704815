//! Accepting connections, so that no client can use up the process's files or memory.
//!
//! When there is no room for a new connection, one has to go: of the address that has the most, the
//! one that has been idle longest. So idle or slow clients cannot keep a health check out, and a
//! flood from one address pushes out only its own.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::HttpBody,
    extract::ConnectInfo,
    http::{HeaderValue, Request, header},
    response::Response,
    serve::Listener,
};
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::resource::{Resource, getrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::lock;

const MOST_CONNECTIONS: u64 = 1024;
const MOST_REQUEST_BYTES: usize = 64 << 10;
/// This bounds all the answers that their clients have yet to read. A lone one is kept at any size.
const MOST_ANSWER_BYTES: u64 = 32 << 20;
/// A larger answer ends its connection, which is how the server knows that it has been read.
const SMALL_ANSWER_BYTES: u64 = 16 << 10;
const TIME_TO_ASK: Duration = Duration::from_secs(10);
/// It counts from the request, so it includes a wait for an output.
const TIME_TO_READ: Duration = Duration::from_secs(120);
/// A client that is still sending a refused body would get a reset, and not the refusal.
const TIME_TO_FINISH_SENDING: Duration = Duration::from_secs(2);

struct Connection {
    task: AbortOnDropHandle<()>,
    peer: IpAddr,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Clone, Copy)]
struct Usage {
    /// When it was accepted, or its last request came.
    active_at: Instant,
    /// It has a request with no answer yet, or a large answer.
    is_busy: bool,
    answer_bytes: u64,
}

/// Answers the requests of one connection.
#[derive(Clone)]
struct Responder {
    router: TowerToHyperService<Router>,
    peer: SocketAddr,
    usage: Arc<Mutex<Usage>>,
    answered: Arc<Notify>,
}

/// How many connections one port may have: a quarter of the files that the process may open.
pub fn most_connections() -> io::Result<usize> {
    let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok((files / 4).clamp(1, MOST_CONNECTIONS) as usize)
}

/// The address under which a peer is counted. One machine has a whole /64 of IPv6 to choose from.
pub fn machine_of(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// Leaves a socket as it is, for [`serve`] without TLS.
pub async fn plain(socket: TcpStream) -> io::Result<TcpStream> {
    Ok(socket)
}

/// Serves HTTP until the future is dropped. `open` prepares each socket, as by a TLS handshake.
/// Handlers find the peer in `ConnectInfo<SocketAddr>`.
pub async fn serve<F, S>(
    mut listener: TcpListener,
    router: Router,
    open: impl Fn(TcpStream) -> F,
) -> io::Result<()>
where
    F: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (most, router) = (most_connections()?, TowerToHyperService::new(router));
    let (mut all, answered) = (Vec::<Connection>::new(), Arc::new(Notify::new()));
    loop {
        tokio::select! {
            (socket, peer) = Listener::accept(&mut listener) => {
                let _ = socket.set_nodelay(true);
                let usage = Usage { active_at: Instant::now(), is_busy: false, answer_bytes: 0 };
                let (usage, router) = (Arc::new(Mutex::new(usage)), router.clone());
                let responder = Responder { router, peer, usage: usage.clone(), answered: answered.clone() };
                let task = AbortOnDropHandle::new(tokio::spawn(responder.run(open(socket))));
                all.push(Connection { task, peer: machine_of(peer.ip()), usage });
            }
            () = answered.notified() => {}
        }
        all.retain(|connection| !connection.task.is_finished());
        while let Some(at) = if all.len() > most { idlest(&all) } else { unread_in_excess(&all) } {
            let task = all.remove(at).task;
            task.abort();
            // Its file is closed only once the task has ended.
            let _ = task.await;
        }
    }
}

/// The place of the connection that has to make room.
fn idlest(all: &[Connection]) -> Option<usize> {
    let mut by_peer = HashMap::<IpAddr, Vec<(Usage, usize)>>::new();
    for (at, connection) in all.iter().enumerate() {
        by_peer.entry(connection.peer).or_default().push((*lock(&connection.usage), at));
    }
    let most = by_peer.values().map(Vec::len).max()?;
    let mut usages: Vec<_> =
        by_peer.into_values().filter(|it| it.len() == most).flatten().collect();
    usages.sort_by_key(|(usage, _)| usage.active_at);
    // The newer half may not have had the time to ask.
    let idle = usages[..usages.len() / 2].iter().find(|(usage, _)| !usage.is_busy);
    idle.or(usages.first()).map(|&(_, at)| at)
}

/// If the answers take too much memory, the place of the oldest of the address that has the most unread.
fn unread_in_excess(all: &[Connection]) -> Option<usize> {
    let sizes = all.iter().map(|connection| lock(&connection.usage).answer_bytes);
    let answers = Vec::from_iter(sizes.enumerate().filter(|&(_, bytes)| bytes > 0));
    let mut by_peer = HashMap::<IpAddr, u64>::new();
    for &(at, bytes) in &answers {
        *by_peer.entry(all[at].peer).or_default() += bytes;
    }
    if answers.len() < 2 || by_peer.values().sum::<u64>() <= MOST_ANSWER_BYTES {
        return None;
    }
    answers.iter().map(|&(at, _)| at).min_by_key(|&at| Reverse(by_peer[&all[at].peer]))
}

impl Responder {
    /// A client's failure is its own affair, so no error leaves here.
    async fn run<S: AsyncRead + AsyncWrite + Unpin>(
        self,
        opening: impl Future<Output = io::Result<S>>,
    ) {
        let Ok(Ok(mut socket)) = timeout(TIME_TO_ASK, opening).await else { return };
        if self.converse(&mut socket).await {
            let mut sink = tokio::io::sink();
            let _ = timeout(TIME_TO_FINISH_SENDING, tokio::io::copy(&mut socket, &mut sink)).await;
        }
    }

    /// Returns whether the connection ended in good order.
    async fn converse(&self, socket: impl AsyncRead + AsyncWrite + Unpin) -> bool {
        let responder = self.clone();
        let service = service_fn(move |request| responder.clone().answer(request));
        let mut connection = pin!(
            http1::Builder::new()
                .max_buf_size(MOST_REQUEST_BYTES)
                .timer(TokioTimer::new())
                .header_read_timeout(TIME_TO_ASK)
                .serve_connection(TokioIo::new(socket), service)
        );
        let deadline = || lock(&self.usage).active_at + TIME_TO_READ;
        while Instant::now() < deadline() {
            if let Ok(outcome) = timeout_at(deadline(), &mut connection).await {
                lock(&self.usage).answer_bytes = 0;
                return outcome.is_ok();
            }
        }
        false
    }

    async fn answer(self, mut request: Request<Incoming>) -> io::Result<Response> {
        *lock(&self.usage) = Usage { active_at: Instant::now(), is_busy: true, answer_bytes: 0 };
        request.extensions_mut().insert(ConnectInfo(self.peer));
        let Ok(mut response) = self.router.call(request).await;
        let bytes = response.body().size_hint().lower();
        if bytes <= SMALL_ANSWER_BYTES {
            lock(&self.usage).is_busy = false;
        } else {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            lock(&self.usage).answer_bytes = bytes;
            self.answered.notify_one();
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unread(peer: &str, mebibytes: u64) -> Connection {
        let usage =
            Usage { active_at: Instant::now(), is_busy: true, answer_bytes: mebibytes << 20 };
        Connection {
            task: AbortOnDropHandle::new(tokio::spawn(async {})),
            peer: machine_of(peer.parse().unwrap()),
            usage: Arc::new(Mutex::new(usage)),
        }
    }

    #[tokio::test]
    async fn the_machine_that_leaves_the_most_unread_loses_its_oldest_answer() {
        let mut all = vec![unread("::ffff:192.0.2.1", 10), unread("::ffff:192.0.2.2", 10)];
        all.push(unread("2001:db8::1", 7));
        assert_eq!(unread_in_excess(&all), None);
        all.push(unread("2001:db8::2", 7));
        assert_eq!(unread_in_excess(&all), Some(2));
        assert_eq!(unread_in_excess(&[unread("192.0.2.1", 40)]), None);
    }
}
