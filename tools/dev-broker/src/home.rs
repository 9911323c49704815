//! The directory in which a node has its configuration and data.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    process::Stdio,
};

use crate::{
    Error, Result,
    cleanup::{TempDirectory, Workplace},
    wait,
};

/// Everything goes into this directory of the user's folder, which may have other files.
const INSIDE: &str = "tds-broker";
/// Has the AMQP port of the last run.
const PORT_FILE: &str = "port";
/// Exists until the broker has started once. Data from before then may lack even the user.
const NEW_FILE: &str = "new";

#[derive(Debug)]
pub(crate) enum Home {
    Temporary(TempDirectory),
    Kept(Folder),
}

impl Workplace for Home {
    fn path(&self) -> &Path {
        match self {
            Self::Temporary(directory) => directory.path(),
            Self::Kept(folder) => &folder.path,
        }
    }

    fn hold(&self) -> io::Result<Stdio> {
        match self {
            Self::Temporary(directory) => directory.hold(),
            Self::Kept(folder) => Ok(folder.node_lock.try_clone()?.into()),
        }
    }
}

/// A folder that keeps a node's data, and that no other process uses while this value lives.
#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    last_port: Option<u16>,
    _owner_lock: File,
    /// The node's processes share it, because they outlive a killed owner by some seconds.
    node_lock: File,
}

impl Folder {
    pub(crate) async fn open(given: &Path) -> Result<Self> {
        Self::lock_and_tidy(given).await.map_err(|error| match error {
            Error::Io(reason) => Error::Folder { folder: given.to_owned(), reason },
            other => other,
        })
    }

    async fn lock_and_tidy(given: &Path) -> Result<Self> {
        fs::create_dir_all(given.join(INSIDE))?;
        let path = given.join(INSIDE).canonicalize()?;
        let owner_lock = File::create(path.join("owner.lock"))?;
        if !try_lock(&owner_lock)? {
            return Err(Error::FolderInUse(given.to_owned()));
        }
        let node_lock = File::create(path.join("node.lock"))?;
        wait::until("the folder's last RabbitMQ to exit", || async { Ok(try_lock(&node_lock)?) })
            .await?;

        fs::write(path.join(".gitignore"), "*\n")?;
        unless_missing(fs::remove_file(path.join("pid")))?;
        // Erlang refuses a cookie that a copy has made readable to others, and makes a new one.
        unless_missing(fs::remove_file(path.join(".erlang.cookie")))?;
        let (data, new) = (path.join("data"), path.join(NEW_FILE));
        if new.try_exists()? || !data.try_exists()? {
            File::create(new)?;
            unless_missing(fs::remove_dir_all(data))?;
        }
        let last_port = unless_missing(fs::read_to_string(path.join(PORT_FILE)))?;
        let last_port = last_port.and_then(|port| port.trim().parse().ok());
        Ok(Self { path, last_port, _owner_lock: owner_lock, node_lock })
    }

    pub(crate) fn last_port(&self) -> Option<u16> {
        self.last_port
    }

    pub(crate) fn record_start(&self, port: u16) -> io::Result<()> {
        unless_missing(fs::remove_file(self.path.join(NEW_FILE)))?;
        fs::write(self.path.join(PORT_FILE), format!("{port}\n"))
    }
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
