//! Programs that tests drive besides tds. `tools/scripts/setup` installs them.

use std::{path::PathBuf, process::Command};

/// A Python with the packages of `tests/requirements.txt`.
pub(crate) fn python() -> Command {
    command("python", [cached("venv/bin")])
}

pub(crate) fn minio() -> Command {
    command("minio", cached_or_on_path("minio/bin"))
}

pub(crate) fn prometheus() -> Command {
    command("prometheus", cached_or_on_path("prometheus/usr/bin"))
}

pub(crate) fn promtool() -> Command {
    command("promtool", cached_or_on_path("prometheus/usr/bin"))
}

pub(crate) fn chromium() -> Command {
    command("chromium", path())
}

#[cfg(feature = "kafka")]
pub(crate) fn kcat() -> Command {
    command("kcat", path())
}

/// Has libfaketime tell the program the time of day. Set `FAKETIME` or `FAKETIME_TIMESTAMP_FILE` too.
pub(crate) fn fake_clock(program: &mut Command) -> &mut Command {
    let mut libraries = std::fs::read_dir("/usr/lib").unwrap().flatten();
    let library = libraries.find_map(|folder| {
        Some(folder.path().join("faketime/libfaketimeMT.so.1")).filter(|file| file.is_file())
    });
    let library = library.expect("libfaketime is missing: run tools/scripts/setup");
    program.env("LD_PRELOAD", library).env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
}

/// A file or folder of this repository, such as `docs/celery.md`.
pub(crate) fn repository(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", path].iter().collect()
}

fn command(name: &str, directories: impl IntoIterator<Item = PathBuf>) -> Command {
    let found = directories.into_iter().map(|bin| bin.join(name)).find(|file| file.is_file());
    Command::new(found.unwrap_or_else(|| panic!("{name} is missing: run tools/scripts/setup")))
}

fn cached(directory: &str) -> PathBuf {
    tds_dev_broker::cache_dir().unwrap().join(directory)
}

fn cached_or_on_path(directory: &str) -> Vec<PathBuf> {
    [vec![cached(directory)], path()].concat()
}

fn path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}
