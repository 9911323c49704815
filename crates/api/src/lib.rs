//! The HTTP API of tds, under `/api/v1`.
//!
//! It has no rights of its own. Each call logs in to RabbitMQ as the user in its `Authorization`
//! header, and then does what the client SDK or a command would do.

mod cross_site;
mod extract;
mod login;
mod names;
mod openapi;
mod problem;
mod quota;
mod routes;
mod sign_in;
mod tls;

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware,
    response::Response,
    routing::get,
};
use tds_config::Config;
use tds_wire::BrokerUrls;
use tokio::sync::watch;

pub use crate::tls::Tls;
use crate::{problem::Problem, sign_in::Logins};

const PREFIX: &str = "/api/v1";

/// What the API needs of its dispatcher.
pub struct Settings {
    /// Only the addresses, the virtual host and the CA are used.
    pub broker: BrokerUrls,
    pub config: watch::Receiver<Arc<Config>>,
    /// The users that RabbitMQ lets in only from loopback.
    pub loopback_users: Vec<String>,
    /// How many users may keep a connection to the broker at once.
    pub most_logins: usize,
}

struct Api {
    config: watch::Receiver<Arc<Config>>,
    logins: Arc<Logins>,
}

/// Each request must carry its peer's `ConnectInfo<SocketAddr>`. Call this within a runtime.
pub fn router(settings: Settings) -> Router {
    let Settings { broker, config, loopback_users, most_logins } = settings;
    let logins = Logins::start(&broker, loopback_users, most_logins);
    let (routes, document) = routes::all().split_for_parts();
    let routes = routes
        .route_layer(middleware::from_fn(cross_site::refuse))
        .route("/openapi.json", get(Json(Arc::new(openapi::complete(document)))))
        .fallback(Problem::new(StatusCode::NOT_FOUND, "no such path: see /api/v1/openapi.json"))
        .method_not_allowed_fallback(Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "this path takes only the methods in the header Allow",
        ))
        .layer(middleware::map_response(keep_private))
        .with_state(Arc::new(Api { config, logins }));
    Router::new().nest(PREFIX, routes)
}

/// Whether a submit's credentials and its task's headers can be read. It signs nobody in.
pub fn are_usable(headers: &HeaderMap) -> bool {
    let credentials = sign_in::credentials::Credentials::read(headers);
    routes::task_headers::TaskHeaders::read(headers).is_ok() && credentials.is_ok()
}

async fn keep_private(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // An output can be HTML, which must not run where the page keeps a password.
    let inert = HeaderValue::from_static("sandbox; default-src 'none'");
    headers.insert(header::CONTENT_SECURITY_POLICY, inert);
    response
}
