use std::{path::Path, time::Duration};

use serde_json::{Value, json};
use tds_config::{Backoff, PoolSettings, conductor::Import};

use crate::{config, name, pool, seconds};

fn import(text: &str) -> Import {
    let mut import = Import::default();
    import.add_text(Path::new("defs.json"), text).unwrap();
    import
}

fn import_fields(mut fields: Value) -> Import {
    fields["name"] = json!("p");
    import(&fields.to_string())
}

fn imported(fields: Value) -> PoolSettings {
    let import = import_fields(fields);
    assert_eq!(import.refused(), [""; 0]);
    pool(&import.to_toml())
}

fn first_delays(fields: Value) -> [u64; 4] {
    let retry = imported(fields).retry;
    [0, 1, 2, 3].map(|retries| retry.delay_after(retries).as_secs())
}

#[test]
fn a_bare_definition_gets_the_defaults_of_conductor() {
    let pool = imported(json!({}));
    assert_eq!((pool.retry.count, pool.retry.backoff), (3, Backoff::Fixed));
    assert_eq!((pool.retry.delay, pool.heartbeat_timeout), (seconds(60), seconds(3600)));
    assert_eq!((pool.timeout, pool.rate_limit, pool.max_running), (None, None, None));
    assert_eq!(import_fields(json!({})).notes(), [""; 0]);
}

#[test]
fn zero_and_null_retries_mean_one_attempt() {
    assert_eq!(imported(json!({"retryCount": 0})).retry.count, 0);
    assert_eq!(imported(json!({"retryCount": null})).retry.count, 0);
    assert_eq!(imported(json!({"retryCount": "2"})).retry.count, 2);
}

#[test]
fn retry_delays_equal_those_of_conductor() {
    let fields = |logic, cap| {
        json!({"retryLogic": logic, "retryDelaySeconds": 400, "backoffScaleFactor": 3,
               "maxRetryDelaySeconds": cap})
    };
    assert_eq!(first_delays(fields("FIXED", 0)), [400; 4]);
    assert_eq!(first_delays(fields("FIXED", 7)), [7; 4]);
    assert_eq!(first_delays(fields("LINEAR_BACKOFF", 0)), [1200, 2400, 3600, 4800]);
    assert_eq!(first_delays(fields("EXPONENTIAL_BACKOFF", 0)), [400, 800, 1600, 3200]);
    assert_eq!(first_delays(fields("EXPONENTIAL_BACKOFF", 900)), [400, 800, 900, 900]);
    assert_eq!(first_delays(json!({"retryDelaySeconds": -5})), [0; 4]);
    assert_eq!(imported(json!({"backoffJitterMs": 250})).retry.jitter, Duration::from_millis(250));
}

#[test]
fn the_timeout_policy_decides_whether_a_timeout_is_final() {
    let outcome = |policy, timeout| {
        let pool = imported(json!({"timeoutPolicy": policy, "timeoutSeconds": timeout}));
        (pool.timeout, pool.retry.on_timeout)
    };
    assert_eq!(outcome("RETRY", 30), (Some(seconds(30)), true));
    assert_eq!(outcome("TIME_OUT_WF", 30), (Some(seconds(30)), false));
    assert_eq!(outcome("ALERT_ONLY", 30), (None, true));
    assert_eq!(outcome("TIME_OUT_WF", 0), (None, true), "a silent attempt is always retried");
}

#[test]
fn limits_apply_to_the_whole_pool_and_zero_is_off() {
    let pool = imported(json!({"rateLimitPerFrequency": 9, "rateLimitFrequencyInSeconds": 30,
                               "concurrentExecLimit": 4}));
    assert_eq!(pool.rate_limit.map(|limit| (limit.count, limit.per)), Some((9, seconds(30))));
    assert_eq!((pool.max_running, pool.each_domain.rate_limit), (Some(4), None));
    assert_eq!(imported(json!({"rateLimitPerFrequency": 9})).rate_limit.unwrap().per, seconds(1));

    let off = imported(json!({"rateLimitPerFrequency": 9, "rateLimitFrequencyInSeconds": 0,
                              "concurrentExecLimit": -1}));
    assert_eq!((off.rate_limit, off.max_running), (None, None));
}

#[test]
fn an_isolation_group_comes_into_force_once_the_kind_is_added() {
    for key in ["isolationGroupId", "isolationgroupId"] {
        let text = import_fields(json!({key: "eu:slow", "executionNameSpace": "batch"})).to_toml();
        assert_eq!(pool(&text).groups(), [name("batch")]);
        assert!(config(&text).builtins.is_empty());

        let config = config(&text.replace("builtin = {", "builtin = { kind='http', allow=['h'],"));
        assert_eq!(config.builtins["p"].isolation_group, name("eu:slow"));
        assert_eq!(config.isolation_groups["eu:slow"].slots, 1);
    }
}

#[test]
fn what_has_no_equivalent_is_listed_if_it_is_in_use() {
    let notes = import_fields(json!({
        "pollTimeoutSeconds": 5, "totalTimeoutSeconds": 0, "inputTemplate": {"a": 1},
        "retrycount": 1, "timeoutSeconds": 99_999_999, "responseTimeoutSeconds": 0,
        "description": "Sends mail", "ownerApp": "",
    }))
    .notes();
    let expected = [
        "did you mean retryCount? (p)",
        "inputTemplate has no equivalent",
        "pollTimeoutSeconds has no equivalent",
        "responseTimeoutSeconds is off",
        "timeoutSeconds is cut to 366d",
        "only describe a task have no equivalent: description",
    ];
    assert_eq!(notes.len(), expected.len(), "{notes:#?}");
    for (note, expected) in notes.iter().zip(expected) {
        assert!(note.contains(expected), "{note}");
    }
}

#[test]
fn a_definition_that_cannot_be_used_is_reported_and_harms_no_other() {
    for (bad, reason) in [
        (json!({"name": "send.mail"}), "not a valid name"),
        (json!({"name": "_unrouted"}), "is reserved"),
        (json!({"name": "p", "retryCount": 9}), "collides with defs.json, definition 1"),
        (json!({"retryCount": 9}), "has no name"),
        (json!({"name": "q", "retryCount": -1}), "retryCount: must be 0 or more"),
        (json!({"name": "q", "retryCount": 1.5}), "retryCount: must be a whole number"),
        (json!({"name": "q", "retryLogic": "fixed"}), "retryLogic: must be one of FIXED"),
        (json!({"name": "q", "executionNameSpace": "shared"}), "collides with the default group"),
        (json!(7), "not a JSON object"),
    ] {
        let import = import(&json!([{"name": "p", "retryCount": 1}, bad]).to_string());
        let [refusal] = import.refused() else { panic!("{bad}: {:?}", import.refused()) };
        assert!(
            refusal.starts_with("defs.json, definition 2") && refusal.contains(reason),
            "{refusal}"
        );
        assert_eq!(config(&import.to_toml()).pool_names(), [name("p")]);
        assert_eq!(pool(&import.to_toml()).retry.count, 1);
    }
}

#[test]
fn a_workflow_and_an_exact_repeat_are_skipped_with_a_note() {
    let import = import(r#"{"name": "a"} {"name": "A"} {"name": "a"} {"name": "w", "tasks": []}"#);
    assert_eq!(config(&import.to_toml()).pool_names(), [name("A"), name("a")]);
    assert_eq!((import.notes().len(), import.refused().len()), (2, 0));
}

#[test]
fn more_definitions_than_pools_still_give_a_valid_file() {
    let many: Value = (0..601).map(|n| json!({"name": format!("t{n}")})).collect();
    let import = import(&many.to_string());
    assert_eq!((config(&import.to_toml()).pool_names().len(), import.refused().len()), (600, 1));
}

#[test]
fn a_byte_order_mark_and_crlf_read_the_same() {
    let text = "{\n\"name\": \"p\",\n\"retryCount\": 1\n}\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(import(&windows).to_toml(), import(text).to_toml());
}

#[test]
fn broken_json_gives_its_line_and_column() {
    let error = Import::default().add_text(Path::new("d.json"), "{\n  \"name\": p\n}").unwrap_err();
    assert_eq!(error.to_string(), "d.json: is not valid JSON: expected value at line 2 column 11");
}

#[test]
fn a_comment_in_a_file_of_definitions_is_named() {
    let error = Import::default().add_text(Path::new("d.json"), "[\n  // mail\n]").unwrap_err();
    assert!(error.to_string().contains("line 2 column 3: remove the comment"), "{error}");
}
