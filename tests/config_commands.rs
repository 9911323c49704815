//! `tds config`, as a user runs it.

use crate::support::System;

const FILE: &str = "[pools.render]\ntimeout = '20m'\n[domains.acme]\nweight = 3\n";

#[tokio::test]
async fn check_accepts_a_good_file_and_names_file_and_key_of_a_bad_one() {
    let system = System::new().await;
    system.write("good.toml", FILE);
    system.write("bad.toml", FILE.replace('3', "0"));

    let verdict = system.run(&["config", "check", "good.toml", "--json"]).await.json();
    assert_eq!(verdict, serde_json::json!({"valid": true, "pools": ["render"]}));

    let output = system.run(&["config", "check", "bad.toml"]).await;
    assert_eq!(
        output.failure(1),
        "tds: bad.toml: domains.acme.weight: must be a number from 0.001 to 1000000, not 0\n"
    );
}

#[tokio::test]
async fn show_reads_a_file_with_no_dispatcher_and_otherwise_needs_one() {
    let system = System::new().await;
    system.write("tds.toml", FILE);

    let output =
        system.run(&["config", "show", "render", "--domain=acme", "--config=tds.toml"]).await;
    let shown: toml::Table = output.success().parse().unwrap();
    assert_eq!(shown["weight"].as_integer(), Some(3));
    assert_eq!(shown["pool"]["timeout"].as_str(), Some("20m"));

    let output = system.run(&["config", "show", "render"]).await;
    assert!(output.failure(1).contains("no dispatcher answers"));
}

#[tokio::test]
async fn import_prints_what_it_can_and_fails_for_what_it_left_out() {
    let system = System::new().await;
    system.write("a.json", r#"{"name": "mail", "retryCount": 0, "pollTimeoutSeconds": 9}"#);
    system.write("b.json", r#"[{"name": "mail"}, {"name": "resize"}]"#);

    let alone = system.run(&["config", "import-conductor", "a.json"]).await;
    assert!(alone.success().contains("[pools.mail]"));
    assert!(alone.stderr.contains("pollTimeoutSeconds"));

    let both = system.run(&["config", "import-conductor", "a.json", "b.json"]).await;
    assert!(both.failure(1).contains("collides with a.json"));
    system.write("tds.toml", &both.stdout);
    let verdict = system.run(&["config", "check", "tds.toml", "--json"]).await.json();
    assert_eq!(verdict["pools"], serde_json::json!(["mail", "resize"]));
}
