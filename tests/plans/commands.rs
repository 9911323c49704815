//! What `tds domain` takes, refuses and prints.

use serde_json::json;

use super::{PLANS, domain, listed};
use crate::support::System;

#[tokio::test]
async fn settings_are_stored_shown_with_their_sources_and_removed() {
    let system = System::new().await;
    assert!(domain(&system, "set acme plan=pro").await.failure(1).contains("no dispatcher"));
    let _dispatcher = system.serve(&format!("{PLANS}[domains.acme]\nweight = 2")).await;

    domain(&system, "set acme plan=pro rate_limit=5/s priority_weights.high=9").await.success();
    let again = domain(&system, "set acme plan=pro --json").await.json();
    assert_eq!(again, json!({"changed": 0, "unchanged": 1}));
    domain(&system, "set acme --pool work rate_limit=7/s").await.success();
    let misspelt = domain(&system, "set acme --pool wrok weight=3").await;
    assert!(misspelt.status.success() && misspelt.stderr.contains("wrok"), "{misspelt:?}");
    domain(&system, "unset acme --pool wrok").await.success();

    let shown = domain(&system, "show acme --pool work --json").await.json();
    for (key, value, source) in [
        ("rate_limit", json!("7/s"), "stored for the pool"),
        ("plan", json!("pro"), "stored"),
        ("weight", json!(2), "file"),
        ("max_running", json!(3), "plan pro"),
    ] {
        assert_eq!((&shown["settings"][key], &shown["sources"][key]), (&value, &json!(source)));
    }
    let text = domain(&system, "show acme").await.success().to_owned();
    assert!(text.contains("5/s") && text.contains("for the pool work: rate_limit=7/s"), "{text}");
    assert!(domain(&system, "list").await.success().contains("priority_weights.high=9"));

    domain(&system, "unset acme rate_limit priority_weights.high").await.success();
    let left = [
        json!({"domain": "acme", "plan": "pro"}),
        json!({"domain": "acme", "pool": "work", "rate_limit": "7/s"}),
    ];
    assert_eq!(listed(&system).await, left);
    domain(&system, "unset acme").await.success();
    assert!(listed(&system).await.is_empty());
    assert_eq!(domain(&system, "show acme --json").await.json()["settings"]["plan"], "free");
}

#[tokio::test]
async fn bad_input_is_refused_with_what_is_allowed_and_changes_nothing() {
    let system = System::new().await;
    let _dispatcher = system.serve(PLANS).await;
    for (words, status, hint) in [
        ("set acme weight=2 plan=gold", 1, "free, pro"),
        ("set acme plan=pro wieght=2", 1, "max_running"),
        ("set acme plan=pro weight=-1", 1, "from 0.001 to 1000000"),
        ("unset acme wieght", 1, "did you mean weight?"),
        ("set acme pro", 2, "KEY=VALUE"),
        ("set acme", 2, "KEY=VALUE"),
    ] {
        assert!(domain(&system, words).await.failure(status).contains(hint), "{words}");
    }

    // The last line is in a later message than the first.
    let good: String =
        (0..1200).map(|n| format!("{{\"domain\": \"d{n:04}\", \"weight\": 2}}\r\n")).collect();
    let set = async |input: String| system.run_with_stdin(&["domain", "set"], input).await;
    for (bad, hint) in [
        (r#"{"domain": "last", "plan": "gold"}"#, "line 1202: plan: must be one of"),
        (r#"{"plan": "pro"}"#, "line 1202 must be like"),
        (r#"{"domain": "last", "#, "line 1202 is not JSON"),
    ] {
        assert!(set(format!("{good}\n{bad}")).await.failure(1).contains(hint), "{bad}");
    }
    assert!(listed(&system).await.is_empty());

    assert_eq!(set(format!("\u{feff}{good} \n")).await.success(), "stored 1200 changes\n");
    let backup = domain(&system, "list --json").await.success().to_owned();
    assert_eq!(backup.lines().count(), 1200);
    assert!(set(backup).await.success().starts_with("nothing to change"));
}
