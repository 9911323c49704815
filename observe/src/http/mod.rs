//! The read-only HTTP server.

mod conductor;
mod page;

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use tds_wire::amqp::BrokerUrls;

use crate::{Observer, metrics, peers::Peers, report::Overview};

pub(crate) fn router(observer: Observer, broker: BrokerUrls) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .route("/api/pools", get(pools))
        .nest("/api/tasks/queue", conductor::router())
        .merge(page::router())
        .with_state(Peers::new(observer, broker))
}

async fn readiness(State(peers): State<Peers>) -> (StatusCode, &'static str) {
    if peers.observer.process().ready {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready: tasks cannot be submitted yet\n")
    }
}

async fn scrape(State(peers): State<Peers>) -> Response {
    let clients = peers.clients_to_report().await;
    // Many pools make a long text, which must not take a thread from dispatch.
    match tokio::task::spawn_blocking(move || metrics::render(&peers.observer, &clients)).await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn pools(State(peers): State<Peers>) -> Json<Overview> {
    Json(peers.overview().await)
}
