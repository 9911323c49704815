//! The read-only HTTP server.

use axum::{Router, extract::State, http::StatusCode, routing::get};

use crate::Observer;

pub(crate) fn router(observer: Observer) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(observer)
}

async fn readiness(State(observer): State<Observer>) -> (StatusCode, &'static str) {
    if observer.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
