//! Installing RabbitMQ from conda-forge into the user's cache.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use crate::{
    Error, Result,
    cleanup::{ProcessGroup, TempDirectory, Workplace},
    command,
    endpoint::variable,
    wait::PATIENCE,
};

const VERSION: &str = "4.2";
pub(crate) const VERSION_VARIABLE: &str = "TDS_BROKER_VERSION";
pub(crate) const DOWNLOAD_TIME: Duration = Duration::from_secs(600);
/// tools/scripts/setup names it too.
const RATTLER: &str = "py-rattler==0.30.0";
const RATTLER_SCRIPT: &str = include_str!("conda_create.py");
const MICROMAMBA_RELEASES: &str =
    "https://github.com/mamba-org/micromamba-releases/releases/latest/download";

/// The directory in which tds keeps what it downloads for this user.
pub fn cache_dir() -> Result<PathBuf> {
    let home = || std::env::home_dir().map(|home| home.join(".cache"));
    let cache = variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    let cache = cache.ok_or_else(|| std::io::Error::other("set HOME or XDG_CACHE_HOME"))?;
    Ok(std::path::absolute(cache.join("tds"))?)
}

/// Keeps other threads and processes from installing anything until the file is dropped.
pub(crate) async fn lock_cache() -> Result<File> {
    let cache = cache_dir()?;
    fs::create_dir_all(&cache)?;
    let file = File::create(cache.join("lock"))?;
    let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file));
    Ok(locked.await.map_err(std::io::Error::other)??)
}

/// Installs RabbitMQ into the user's cache, unless it is there, and returns the prefix.
pub(crate) async fn from_conda_forge() -> Result<PathBuf> {
    let version = variable(VERSION_VARIABLE).unwrap_or_else(|| VERSION.to_owned());
    if !version.split('.').all(|number| number.parse::<u16>().is_ok()) {
        return Err(Error::BadVersion);
    }
    let prefix = cache_dir()?.join(format!("rabbitmq-server-{version}"));
    // A prefix cannot be moved into place once built, so a file marks it as complete.
    let complete = prefix.join("complete");
    if complete.exists() {
        return Ok(prefix);
    }
    let _lock = lock_cache().await?;
    if complete.exists() {
        return Ok(prefix);
    }
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }

    let installer = Installer::for_this_machine().await;
    tracing::info!(
        "installing RabbitMQ {version} and Erlang from conda-forge into {}, once (about 350 MB), \
         with {}",
        prefix.display(),
        installer.description(),
    );
    installer.install(&format!("rabbitmq-server={version}"), &prefix, &complete).await?;
    Ok(prefix)
}

/// A program that installs conda packages. One that is fetched is deleted afterwards.
enum Installer {
    Micromamba(PathBuf),
    /// By the Python that can run it.
    Rattler(PathBuf),
    /// By its URL.
    PublishedMicromamba(String),
}

impl Installer {
    async fn for_this_machine() -> Self {
        if let Ok(micromamba) = which::which("micromamba") {
            return Self::Micromamba(micromamba);
        }
        if let Some(url) = variable("TDS_MICROMAMBA_URL") {
            return Self::PublishedMicromamba(url);
        }
        if let Ok(python) = which::which("python3") {
            let mut check = Command::new(&python);
            check.args(["-Ic", "import ensurepip, sys; sys.exit(sys.version_info < (3, 10))"]);
            if command::run(check, PATIENCE).await.is_ok() {
                return Self::Rattler(python);
            }
        }
        Self::PublishedMicromamba(format!("{MICROMAMBA_RELEASES}/micromamba-{}", platform()))
    }

    fn description(&self) -> String {
        match self {
            Self::Micromamba(path) => path.display().to_string(),
            Self::Rattler(_) => format!("a temporary copy of {RATTLER} from PyPI"),
            Self::PublishedMicromamba(url) => {
                let url = url::Url::parse(url).ok();
                let host = url.as_ref().and_then(url::Url::host_str).unwrap_or("its URL");
                format!("a temporary copy of micromamba from {host}")
            }
        }
    }

    /// Makes the file `complete` last.
    async fn install(self, package: &str, prefix: &Path, complete: &Path) -> Result<()> {
        const CREATE: &str = r#""$1" create -y -q --override-channels -c conda-forge -p "$2" "$3""#;
        let directory = TempDirectory::new()?;
        let (name, program, script) = match self {
            Self::Micromamba(micromamba) => ("micromamba", micromamba, CREATE.to_owned()),
            Self::PublishedMicromamba(url) => {
                let micromamba = directory.path().join("micromamba");
                fs::write(&micromamba, download(&url).await?)?;
                fs::set_permissions(&micromamba, fs::Permissions::from_mode(0o700))?;
                ("micromamba", micromamba, format!(r#"MAMBA_ROOT_PREFIX="$PWD/root" {CREATE}"#))
            }
            Self::Rattler(python) => {
                fs::write(directory.path().join("conda_create.py"), RATTLER_SCRIPT)?;
                let script = format!(
                    r#"export TMPDIR="$PWD" && "$1" -m venv venv &&
                       venv/bin/python -m pip install -q --no-cache-dir --only-binary :all: {RATTLER} &&
                       venv/bin/python -I conda_create.py "$2" "$3""#
                );
                ("py-rattler", python, script)
            }
        };
        let script = format!(r#"{script} && : >"$4""#);
        let processes = ProcessGroup::spawn(&directory, &script, "", |shell| {
            shell.arg(program).arg(prefix).arg(package).arg(complete);
        })?;
        let deadline = tokio::time::Instant::now() + DOWNLOAD_TIME;
        while processes.is_running() {
            if tokio::time::Instant::now() > deadline {
                return Err(Error::Timeout("RabbitMQ to be installed"));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        if complete.exists() {
            Ok(())
        } else {
            Err(Error::program(name, processes.end_of_output()))
        }
    }
}

/// This machine's name among conda's platforms.
fn platform() -> &'static str {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("macos", "aarch64") => "osx-arm64",
        ("macos", _) => "osx-64",
        (_, "aarch64") => "linux-aarch64",
        _ => "linux-64",
    }
}

async fn download(url: &str) -> Result<Vec<u8>> {
    // `http_client` chooses the TLS provider. Its own client would ignore the user's proxy.
    drop(crate::http_client());
    let get = async {
        let http = reqwest::Client::builder().connect_timeout(Duration::from_secs(30));
        let answer = http.timeout(DOWNLOAD_TIME).build()?.get(url).send().await?;
        answer.error_for_status()?.bytes().await
    };
    get.await.map(Vec::from).map_err(|error| {
        // A mirror's URL may have a password.
        let error = error.without_url();
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        Error::program("the download of micromamba", causes.last().unwrap_or(&error))
    })
}
