//! An HTTP server on loopback for built-in tasks to call.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
    response::IntoResponse,
};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(super) struct Endpoint {
    pub(super) address: SocketAddr,
    calls: Arc<Mutex<Vec<Call>>>,
    released: CancellationToken,
}

#[derive(Clone)]
pub(super) struct Call {
    pub(super) headers: BTreeMap<String, String>,
    pub(super) body: String,
}

impl Endpoint {
    pub(super) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (calls, released) = (Arc::<Mutex<Vec<Call>>>::default(), CancellationToken::new());
        let address = listener.local_addr().unwrap();
        let endpoint = Self { address, calls: calls.clone(), released: released.clone() };
        let count_before = move |headers: HeaderMap, body| {
            let headers =
                headers.iter().map(|(name, it)| (name.to_string(), it.to_str().unwrap().into()));
            let mut calls = calls.lock();
            calls.push(Call { headers: headers.collect(), body });
            calls.len() - 1
        };
        let answer =
            async move |uri: Uri, headers, body| match (uri.path(), count_before(headers, body)) {
                ("/busy-for-long", 0) => {
                    (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]).into_response()
                }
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
        self.calls.lock().len()
    }

    pub(super) fn received(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }

    pub(super) fn uri(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Lets `/held` answer.
    pub(super) fn release(&self) {
        self.released.cancel();
    }
}
