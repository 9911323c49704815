//! The web page, built into the binary.

use axum::{Router, http::header, routing::get};

/// The browser runs and fetches nothing but what this server has.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'";
const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 12] = [
    ("/", "text/html; charset=utf-8", include_str!("../../web/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("../../web/icon.svg")),
    ("/style.css", STYLE, include_str!("../../web/style.css")),
    ("/pipeline.css", STYLE, include_str!("../../web/pipeline.css")),
    ("/figures.css", STYLE, include_str!("../../web/figures.css")),
    ("/main.js", SCRIPT, include_str!("../../web/main.js")),
    ("/charts.js", SCRIPT, include_str!("../../web/charts.js")),
    ("/dom.js", SCRIPT, include_str!("../../web/dom.js")),
    ("/format.js", SCRIPT, include_str!("../../web/format.js")),
    ("/history.js", SCRIPT, include_str!("../../web/history.js")),
    ("/pipeline.js", SCRIPT, include_str!("../../web/pipeline.js")),
    ("/tables.js", SCRIPT, include_str!("../../web/tables.js")),
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, content_type, body)| {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, body)))
    })
}
