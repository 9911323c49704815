//! Where a private broker's RabbitMQ comes from.

use std::{
    fs::{self, File},
    path::PathBuf,
    time::Duration,
};

use crate::{
    Error, Result,
    cleanup::{ProcessGroup, TempDirectory},
    command,
    container::docker,
    endpoint::variable,
    native::Installation,
};

const IMAGE: &str = "rabbitmq:4.2-management";
const CONDA_VERSION: &str = "4.2";
const VERSION_VARIABLE: &str = "TDS_BROKER_VERSION";
/// For a source to say whether it has anything.
const PROBE_TIME: Duration = Duration::from_secs(10);
const DOWNLOAD_TIME: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(crate) enum Source {
    Native(Installation),
    Image(String),
}

impl Source {
    /// Takes the first source that delivers. What is on the machine comes before any download.
    pub(crate) async fn find() -> Result<Self> {
        if variable(VERSION_VARIABLE).is_some() {
            return Self::installed_in(from_conda_forge().await?);
        }
        let image = variable("TDS_BROKER_IMAGE").unwrap_or_else(|| IMAGE.to_owned());
        let not_on_path = match on_path().await {
            Ok(installation) => return Ok(Self::Native(installation)),
            Err(reason) => reason,
        };
        let has_docker = command::run(docker(["version"]), PROBE_TIME).await;
        if has_docker.is_ok() && has_image(&image).await {
            return Ok(Self::Image(image));
        }
        let no_conda = match from_conda_forge().await {
            Ok(prefix) => return Self::installed_in(prefix),
            Err(reason) => reason,
        };
        let pull = async {
            has_docker?;
            // A pull from a registry that is out of reach can hang for minutes.
            command::run(docker(["manifest", "inspect", &image]), PROBE_TIME).await?;
            tracing::info!(image, "pulling RabbitMQ, once");
            command::run(docker(["pull", "--quiet", &image]), DOWNLOAD_TIME).await
        };
        match pull.await {
            Ok(_) => Ok(Self::Image(image)),
            Err(no_image) => Err(Error::NoSource(
                [not_on_path, no_conda, no_image].iter().map(Error::to_string).collect(),
            )),
        }
    }

    fn installed_in(prefix: PathBuf) -> Result<Self> {
        Ok(Self::Native(Installation::in_directory(&prefix.join("bin"))?))
    }
}

/// The directory in which tds keeps what it downloads for this user.
pub fn cache_dir() -> Result<PathBuf> {
    let home = || std::env::home_dir().map(|home| home.join(".cache"));
    let cache = variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    Ok(cache.ok_or_else(|| std::io::Error::other("set HOME or XDG_CACHE_HOME"))?.join("tds"))
}

/// The first directory of `PATH` that has `program`.
pub(crate) fn directory_with(program: &str) -> Result<PathBuf> {
    which::which(program)
        .ok()
        .and_then(|path| Some(path.parent()?.to_owned()))
        .ok_or_else(|| Error::program(program, "not found on PATH"))
}

pub(crate) async fn has_image(image: &str) -> bool {
    command::run(docker(["image", "inspect", image]), PROBE_TIME).await.is_ok()
}

async fn on_path() -> Result<Installation> {
    let installation = Installation::in_directory(&directory_with("rabbitmq-server")?)?;
    let version = installation.version().await?;
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    if major < Some(4) {
        return Err(Error::program("rabbitmq-server", format!("version {version} is too old")));
    }
    Ok(installation)
}

/// Installs RabbitMQ into the user's cache, unless it is there, and returns the prefix.
pub(crate) async fn from_conda_forge() -> Result<PathBuf> {
    let version = variable(VERSION_VARIABLE).unwrap_or_else(|| CONDA_VERSION.to_owned());
    if !version.split('.').all(|number| number.parse::<u16>().is_ok()) {
        return Err(Error::BadVersion);
    }
    let package = format!("rabbitmq-server={version}");
    let prefix = cache_dir()?.join(package.replace('=', "-"));
    // A prefix cannot be moved into place once built, so a file marks it as complete.
    let complete = prefix.join("complete");
    if complete.exists() {
        return Ok(prefix);
    }
    let micromamba = directory_with("micromamba")?.join("micromamba");
    let _lock = lock_cache().await?;
    if complete.exists() {
        return Ok(prefix);
    }
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }

    tracing::info!(prefix = %prefix.display(), "installing RabbitMQ from conda-forge, once");
    let directory = TempDirectory::new()?;
    let script = r#""$1" create -y -q --override-channels -c conda-forge -p "$2" "$3" && : >"$4""#;
    let processes = ProcessGroup::spawn(&directory, script, |shell| {
        shell.arg(micromamba).arg(&prefix).arg(&package).arg(&complete);
    })?;
    let deadline = tokio::time::Instant::now() + DOWNLOAD_TIME;
    while processes.is_running() && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    if complete.exists() {
        Ok(prefix)
    } else {
        Err(Error::program("micromamba", processes.end_of_output()))
    }
}

/// Keeps other threads and processes from installing anything until the file is dropped.
pub(crate) async fn lock_cache() -> Result<File> {
    let cache = cache_dir()?;
    fs::create_dir_all(&cache)?;
    let file = File::create(cache.join("lock"))?;
    let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file));
    Ok(locked.await.map_err(std::io::Error::other)??)
}
