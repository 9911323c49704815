//! The HTTP server, the web page, and what a dispatcher shows with no sign-in.

mod conductor;
mod page;
mod server;

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::get,
};
use tds_wire::BrokerUrls;
use tokio::sync::Semaphore;

pub use self::{
    page::page,
    server::{machine_of, most_connections, plain, serve},
};
use crate::{Observer, metrics, overview_cache::OverviewCache, report::Overview};

/// However many scrape at once, they take no more threads than this.
static RENDERINGS: Semaphore = Semaphore::const_new(2);

impl Observer {
    /// All that needs no sign-in, and changes nothing. The broker is needed only to ask other
    /// dispatchers and to look at result queues.
    pub fn routes(&self, broker: BrokerUrls) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(scrape))
            .route("/metrics/usage", get(scrape_usage))
            .route("/api/pools", get(pools))
            .nest("/api/tasks/queue", conductor::router())
            .with_state(OverviewCache::new(self.clone(), broker))
            .merge(page())
            .layer(map_response(async |response: Response| {
                ([(header::CONNECTION, "close")], response)
            }))
    }
}

async fn readiness(State(cache): State<OverviewCache>) -> (StatusCode, String) {
    match cache.observer.why_not_ready() {
        None => (StatusCode::OK, "ready\n".into()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {cause}\n")),
    }
}

async fn scrape(State(cache): State<OverviewCache>) -> Response {
    let clients = cache.clients_to_report().await;
    metrics_text(move || metrics::render(&cache.observer, &clients)).await
}

async fn scrape_usage(State(cache): State<OverviewCache>) -> Response {
    metrics_text(move || Ok(metrics::render_usage(&cache.observer))).await
}

async fn metrics_text(
    render: impl FnOnce() -> prometheus::Result<String> + Send + 'static,
) -> Response {
    let turn = RENDERINGS.acquire().await;
    let render = move || {
        let _turn = turn;
        render()
    };
    // Many pools make a long text, which must not take a thread from dispatch.
    match tokio::task::spawn_blocking(render).await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn pools(State(cache): State<OverviewCache>) -> Json<Overview> {
    Json(cache.overview().await)
}
