//! Seeded damage to valid files: whatever the input, an answer and never a panic.

use std::path::Path;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tds_config::{Config, conductor::Import, describe};

use crate::{EVERY_KEY, config};

const SEEDS: u64 = 1500;

const DEFINITION: &str = r#"{
"name": "p",
"retryCount": 2,
"retryLogic": "LINEAR_BACKOFF",
"retryDelaySeconds": 3,
"backoffScaleFactor": 2,
"maxRetryDelaySeconds": 50,
"backoffJitterMs": 10,
"timeoutSeconds": 60,
"responseTimeoutSeconds": 30,
"timeoutPolicy": "RETRY",
"concurrentExecLimit": 4,
"rateLimitPerFrequency": 5,
"rateLimitFrequencyInSeconds": 6,
"isolationGroupId": "slow",
"executionNameSpace": "batch",
"inputKeys": []
}"#;

const ODD_VALUES: &str = r#"0 -1 1 0.5 1e308 -0.0 9223372036854775807 -9223372036854775808
    99999999999999999999 true null nan [] [[]] {} 1979-05-27 "" "none" "auto" "0" "1ns" "366d"
    "9999999999999999y" "1/1ns" "1000000000/1ms" "1/" "/" "99999999999EiB" "é\u001b\n" "a:b@c"
    "file://" "shared" "_unrouted""#;

/// Gives a few keys odd values; for every other seed, also drops or adds a character.
fn damaged(text: &str, separator: &str, seed: u64) -> String {
    let mut rng = StdRng::seed_from_u64(seed);
    let values: Vec<&str> = ODD_VALUES.split_whitespace().collect();
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    for _ in 0..rng.random_range(1..=2) {
        let index = rng.random_range(0..lines.len());
        let line = &mut lines[index];
        if let Some((key, _)) = line.split_once(separator) {
            let comma = if line.ends_with(',') { "," } else { "" };
            *line = format!("{key}{separator}{}{comma}", values.choose(&mut rng).unwrap());
        }
    }
    let mut chars: Vec<char> = lines.join("\n").chars().collect();
    if seed.is_multiple_of(2) {
        let at = rng.random_range(0..chars.len());
        let extra = ['"', '[', '{', '.', '=', '\\', '\r', '\0', 'é', '\u{feff}'].choose(&mut rng);
        chars.splice(at..=at, extra.copied().filter(|_| rng.random()));
    }
    chars.into_iter().collect()
}

#[test]
fn a_damaged_file_is_usable_or_refused_on_one_line() {
    let mut accepted = 0;
    for seed in 0..SEEDS {
        match Config::parse(&damaged(EVERY_KEY, " = ", seed)) {
            Ok(config) => {
                accepted += 1;
                for name in config.pool_names() {
                    let pool = config.pool(&name);
                    assert!(pool.spill_at <= pool.max_in_memory, "seed {seed}");
                    assert!(pool.all_domains().all(|domain| domain.weight > 0.0), "seed {seed}");
                    assert!(describe(&pool, None).is_object());
                }
            }
            Err(error) => {
                let error = error.to_string();
                assert!(!error.contains(char::is_control), "seed {seed}: {error:?}");
                assert!(!error.contains("hunter2"), "seed {seed}: {error}");
            }
        }
    }
    assert!((SEEDS / 20..SEEDS).contains(&accepted), "{accepted}");
}

#[test]
fn whatever_is_imported_is_a_valid_configuration() {
    let mut imported = 0;
    for seed in 0..SEEDS {
        let mut import = Import::default();
        if import.add_text(Path::new("d.json"), &damaged(DEFINITION, ": ", seed)).is_ok() {
            let pools = config(&import.to_toml()).pool_names().len();
            assert_eq!(pools + import.refused().len(), 1, "seed {seed}");
            let said = [import.notes().concat(), import.refused().concat()].concat();
            assert!(!said.contains(char::is_control), "seed {seed}: {said:?}");
            imported += pools;
        }
    }
    assert!(imported > 100, "{imported}");
}
