use std::{fs, os::unix::fs::symlink, path::Path};

use tds_config::{Config, Error, Watcher};

use crate::{EVERY_KEY, config, seconds};

async fn next(watcher: &mut Watcher) -> Result<Config, Error> {
    tokio::time::timeout(seconds(60), watcher.next()).await.expect("no reload")
}

/// Swaps the file in one step, so that no test depends on how fast it writes.
fn replace(path: &Path, text: &str) {
    fs::write(path.with_extension("new"), text).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

/// One test, because SIGHUP reaches every watcher in the process.
#[tokio::test]
async fn each_version_of_a_watched_file_is_loaded_or_refused() {
    let folder = tempfile::tempdir().unwrap();
    let [link, first, second] = ["tds.toml", "1", "2"].map(|name| folder.path().join(name));
    replace(&first, "max_pools = 1");
    symlink(&first, &link).unwrap();
    let (config, mut watcher) = Watcher::start(&link).unwrap();
    assert_eq!(config.max_pools, 1);

    replace(&second, "max_pools = 2");
    symlink(&second, link.with_extension("new")).unwrap();
    fs::rename(link.with_extension("new"), &link).unwrap();
    assert_eq!(next(&mut watcher).await.unwrap().max_pools, 2);

    for (text, expected) in [("max_pools = 0", "tds.toml: max_pools"), ("\n", "tds.toml: is empty")]
    {
        replace(&second, text);
        let error = next(&mut watcher).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }

    // A version that waits for its secret is taken once that is there.
    let token = folder.path().join("token");
    replace(&second, &format!("archive.options.token.from_file = '{}'", token.display()));
    assert!(next(&mut watcher).await.unwrap_err().to_string().contains("token cannot be read"));
    for secret in ["old", "new"] {
        replace(&token, secret);
        let config = next(&mut watcher).await.unwrap();
        assert_eq!(config.archive.targets().next().unwrap().options["token"], secret);
    }

    replace(&second, "max_pools = 3");
    assert_eq!(next(&mut watcher).await.unwrap().max_pools, 3);

    nix::sys::signal::raise(nix::sys::signal::Signal::SIGHUP).unwrap();
    assert_eq!(next(&mut watcher).await.unwrap().max_pools, 3);
}

#[test]
fn changes_name_each_key_with_both_values() {
    let old = config("[pools.p]\ntimeout = '1m'\nmax_running = 2\nburst = 1");
    let new = config("[pools.p] # same\nburst = 1\nmax_running = 8\ngroups = ['g']\n[pools.q]");
    assert_eq!(
        new.changes(&old),
        [
            "pools.p.groups: unset -> [\"g\"]",
            "pools.p.max_running: 2 -> 8",
            "pools.p.timeout: \"1m\" -> unset",
            "pools.q: unset -> {}",
        ]
    );
    assert!(new.changes(&new).is_empty());
}

#[test]
fn a_changed_secret_is_reported_without_its_value() {
    let changes = config(&EVERY_KEY.replace("hunter2", "hunter3")).changes(&config(EVERY_KEY));
    assert_eq!(changes.len(), 4, "{changes:?}");
    assert!(changes.iter().all(|change| change.ends_with(": (hidden) -> (hidden)")), "{changes:?}");
}

#[test]
fn a_long_list_of_changes_is_cut_short() {
    let text: String = (0..80).map(|n| format!("domains.d{n}.weight = 2\n")).collect();
    let changes = config(&text).changes(&Config::default());
    assert_eq!((changes.len(), changes[50].as_str()), (51, "and 30 more"));
}
