//! The web page, built into the binary.

use axum::{Router, http::header, routing::get};

/// The browser runs and fetches nothing but what this server has, and no other page may frame it.
const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// A path, a media type and a text.
type File = (&'static str, &'static str, &'static str);

macro_rules! files {
    ($type:literal: $($name:literal),*) => {
        &[$((concat!("/", $name), $type, include_str!(concat!("../../web/", $name)))),*]
    };
}

const FILES: [&[File]; 4] = [
    &[("/", "text/html; charset=utf-8", include_str!("../../web/index.html"))],
    files!("image/svg+xml": "icon.svg"),
    files!("text/css; charset=utf-8": "controls.css", "figures.css", "pipeline.css", "style.css"),
    files!("text/javascript; charset=utf-8":
        "backlog.js", "charts.js", "controls.js", "dead_letters_view.js", "dom.js",
        "domain_view.js", "format.js", "history.js", "main.js", "pipeline.js", "pool_view.js",
        "routes.js", "session.js", "sign_in_view.js", "tables.js", "task_view.js"
    ),
];

pub fn page() -> Router {
    FILES.concat().into_iter().fold(Router::new(), |router, (path, content_type, body)| {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, body)))
    })
}

#[cfg(test)]
mod tests {
    use tds_wire::{report::Bottleneck, status::WaitReason};

    #[test]
    fn the_page_has_words_for_every_verdict_and_every_reason_to_wait() {
        let has_key = |script: &str, word: &str| {
            script.contains(&format!("\n  {word}: ")) || script.contains(&format!("\n  {word:?}: "))
        };
        for verdict in Bottleneck::ALL.map(Bottleneck::as_str) {
            assert!(has_key(include_str!("../../web/pipeline.js"), verdict), "{verdict}");
        }
        for reason in WaitReason::ALL.map(WaitReason::as_str) {
            assert!(has_key(include_str!("../../web/tables.js"), reason), "{reason}");
        }
    }
}
