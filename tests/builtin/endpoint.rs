//! An HTTP server on loopback for built-in tasks to call.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    Router,
    http::{StatusCode, Uri},
    response::IntoResponse,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(super) struct Endpoint {
    pub(super) address: SocketAddr,
    calls: Arc<AtomicUsize>,
    released: CancellationToken,
}

impl Endpoint {
    pub(super) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (calls, released) = (Arc::<AtomicUsize>::default(), CancellationToken::new());
        let address = listener.local_addr().unwrap();
        let endpoint = Self { address, calls: calls.clone(), released: released.clone() };
        let answer = async move |uri: Uri| match (uri.path(), calls.fetch_add(1, SeqCst)) {
            ("/busy-at-first", 0) => {
                (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response()
            }
            ("/held", _) => {
                released.cancelled().await;
                StatusCode::OK.into_response()
            }
            ("/missing", _) => StatusCode::NOT_FOUND.into_response(),
            _ => r#"{"ok": true}"#.into_response(),
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        endpoint
    }

    pub(super) fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    /// Lets `/held` answer.
    pub(super) fn release(&self) {
        self.released.cancel();
    }
}
