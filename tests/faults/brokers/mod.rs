//! Brokers as people really have them: with policies, of other versions, and with libraries that
//! have habits of their own.

mod first_release;
mod libraries;
mod management;
mod policies;
mod rewriter;
mod versions;

use serde_json::{Value, json};

use crate::support::{Dispatcher, System, eventually, eventually_some};

/// So that a small backlog goes to a lane.
const POOL: &str = "[pools.work]\nmax_in_memory = 200";
const KEY: &str = "acme.work.default";

/// Sets the policy `catch-all` on every queue but the result queues. `kind` is `policies` or
/// `operator-policies`.
async fn set(system: &System, kind: &str, definition: Value) {
    set_on(system, kind, r"^(?!tds\.results\.)", definition).await;
}

async fn set_on(system: &System, kind: &str, pattern: &str, definition: Value) {
    let policy = json!({"pattern": pattern, "apply-to": "queues", "definition": definition});
    let path = [kind, system.vhost.name(), "catch-all"];
    system.vhost.management().put(&path, policy).await.unwrap();
}

async fn clear(system: &System, kind: &str) {
    system.vhost.management().delete(&[kind, system.vhost.name(), "catch-all"]).await.unwrap();
}

/// A dispatcher that has to probe.
async fn serve_without_api(system: &System, config: &str) -> Dispatcher {
    let mut serve = system.command(&["serve"]);
    serve.env("TDS_BROKER_MANAGEMENT", "none");
    let mut dispatcher = Dispatcher::spawn(serve, config);
    dispatcher.ready().await;
    dispatcher
}

/// Waits for `/readyz` to fail with `text`, and returns all that it says.
async fn unready_for(dispatcher: &Dispatcher, text: &str) -> String {
    eventually_some(&format!("/readyz to name {text}"), async || {
        let answer = crate::support::http_get(&dispatcher.url("/readyz")).await.ok()?;
        (answer.status == 503 && answer.body.contains(text)).then_some(answer.body)
    })
    .await
}

async fn doctor_says(system: &System, text: &str) {
    eventually(&format!("the doctor to say {text}"), async || {
        system.run(&["doctor"]).await.stdout.contains(text)
    })
    .await;
}
