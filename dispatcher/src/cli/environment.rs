//! A variable that is empty, as Compose and Helm make of one with no value, counts as unset.

use std::{env, ffi::OsStr, os::unix::process::CommandExt, process::Command};

/// Besides `TDS_*`, what tds's libraries read. The archive sees to the variables of its stores.
/// Others stay as they are, because an empty one may mean something to a worker's program.
const READ_BY_LIBRARIES: [&str; 5] =
    ["RUST_LOG", "SSL_CERT_DIR", "SSL_CERT_FILE", "TMPDIR", "TOKIO_WORKER_THREADS"];

/// If any is empty, replaces this process with the same command without them. A process cannot
/// safely change its own environment, and the libraries read theirs directly.
pub(super) fn drop_empty_variables() -> anyhow::Result<()> {
    let empty = env::vars_os().filter(|(name, value)| {
        is_read_by_tds(name) && value.as_encoded_bytes().trim_ascii().is_empty()
    });
    let empty: Vec<_> = empty.map(|(name, _)| name).collect();
    if empty.is_empty() {
        return Ok(());
    }
    let (mut again, mut arguments) = (Command::new(env::current_exe()?), env::args_os());
    again.arg0(arguments.next().unwrap_or_default()).args(arguments);
    for name in &empty {
        again.env_remove(name);
    }
    let error = anyhow::Error::from(again.exec());
    Err(error.context(format!("cannot start again without the empty variables {empty:?}")))
}

fn is_read_by_tds(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| name.starts_with("TDS_") || READ_BY_LIBRARIES.contains(&name))
}
