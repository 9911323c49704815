//! Where a private broker's RabbitMQ comes from.

use std::{path::PathBuf, time::Duration};

use crate::{
    Error, Result, command,
    conda::{DOWNLOAD_TIME, VERSION_VARIABLE, from_conda_forge},
    container::docker,
    endpoint::variable,
    native::Installation,
};

const IMAGE: &str = "rabbitmq:4.2-management";
/// For a source to say whether it has anything.
const PROBE_TIME: Duration = Duration::from_secs(10);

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
            tracing::info!(image, "pulling RabbitMQ into Docker, once");
            command::run(docker(["pull", "--quiet", &image]), DOWNLOAD_TIME).await
        };
        match pull.await {
            Ok(_) => Ok(Self::Image(image)),
            Err(no_image) => Err(Error::NoSource(
                [not_on_path, no_conda, no_image].iter().map(Error::to_string).collect(),
            )),
        }
    }

    /// The same without Docker, in which a user's folder would fill with another user's files.
    pub(crate) async fn find_native() -> Result<Self> {
        if variable(VERSION_VARIABLE).is_none()
            && let Ok(installation) = on_path().await
        {
            return Ok(Self::Native(installation));
        }
        let installed = from_conda_forge().await;
        Self::installed_in(installed.map_err(|reason| Error::NoNativeSource(reason.to_string()))?)
    }

    fn installed_in(prefix: PathBuf) -> Result<Self> {
        Ok(Self::Native(Installation::in_directory(&prefix.join("bin"))?))
    }
}

/// The first directory of `PATH` that has `program`.
fn directory_with(program: &str) -> Result<PathBuf> {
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
