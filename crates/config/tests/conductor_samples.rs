//! Imports real task definitions, which are kept outside the repository, in `../shared`.
//! Run with `cargo test -p tds-config --test conductor_samples`.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;
use tds_config::{Config, PoolSettings, conductor::Import};

fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path)
}

fn sample_files() -> Vec<PathBuf> {
    let entries = fs::read_dir(shared("taskdefs")).expect("the samples are missing");
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")).collect()
}

fn settings(import: &Import, pool: &str) -> PoolSettings {
    let config = Config::parse(&import.to_toml()).unwrap();
    let pool = pool.parse().unwrap();
    assert!(config.pool_names().contains(&pool), "{pool} is missing");
    config.pool(&pool)
}

/// Each JSON object that starts a line of the text, imported alone.
fn printed_examples(file: &str) -> Vec<Import> {
    let text = fs::read_to_string(shared("background").join(file)).unwrap();
    let example = |(start, _)| {
        let end = start + text[start..].find("\n}").unwrap() + "\n}".len();
        let mut import = Import::default();
        import.add_text(Path::new(file), &text[start..end]).unwrap();
        assert_eq!(import.refused(), [""; 0]);
        import
    };
    text.match_indices("\n{").map(example).collect()
}

#[test]
fn every_sample_becomes_a_pool_with_its_retries_timeout_and_limits() {
    let mut import = Import::default();
    let mut definitions = Vec::new();
    for path in sample_files() {
        import.add_file(&path).unwrap();
        match serde_json::from_slice(&fs::read(path).unwrap()).unwrap() {
            Value::Array(list) => definitions.extend(list),
            one => definitions.push(one),
        }
    }
    assert_eq!(import.refused(), [""; 0]);
    assert!(definitions.len() > 80);

    for definition in definitions {
        let pool = settings(&import, definition["name"].as_str().unwrap());
        let number = |key: &str| definition[key].as_u64();
        let if_on = |key| number(key).filter(|number| *number > 0);
        let timeout =
            if_on("timeoutSeconds").filter(|_| definition["timeoutPolicy"] != "ALERT_ONLY");
        assert_eq!(u64::from(pool.retry.count), number("retryCount").unwrap_or(3));
        assert_eq!(pool.retry.delay_after(0).as_secs(), number("retryDelaySeconds").unwrap_or(60));
        assert_eq!(pool.timeout, timeout.map(Duration::from_secs));
        assert_eq!(pool.max_running.map(u64::from), if_on("concurrentExecLimit"));
        assert_eq!(pool.rate_limit.map(|limit| limit.count), if_on("rateLimitPerFrequency"));
    }
}

#[test]
fn the_isolation_examples_import_as_printed() {
    let examples = printed_examples("conductor-isolation-groups.txt");
    let [isolated, workflow, namespaced, _] = examples.as_slice() else { panic!("{examples:?}") };

    let config = Config::parse(&isolated.to_toml()).unwrap();
    assert!(config.isolation_groups.contains_key("myIsolationGroupId"));
    assert_eq!(settings(isolated, "encode_task").timeout, Some(Duration::from_mins(20)));
    assert_eq!(settings(namespaced, "encode_task").groups()[0].as_str(), "myExecutionNameSpace");
    assert!(workflow.notes()[0].contains("is a workflow"));
}

#[test]
fn the_rate_limit_example_imports_as_printed() {
    let examples = printed_examples("conductor-scaling-workers.txt");
    let limit = settings(&examples[0], "call_external_api").rate_limit.unwrap();
    assert_eq!((limit.count, limit.per), (100, Duration::from_mins(1)));
}
