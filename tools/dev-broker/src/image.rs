use std::{
    hash::{DefaultHasher, Hash, Hasher},
    process::Command,
};

use crate::{
    Result,
    cleanup::{TempDirectory, Workplace},
    command,
    conda::{from_conda_forge, lock_cache},
    container::docker,
    source::has_image,
    wait::PATIENCE,
};

const SCRIPT: &str = include_str!("image.sh");

/// The name of a RabbitMQ image that needs no registry. It is built on first use, on Linux only,
/// from conda-forge's RabbitMQ, and stays in Docker for the next.
pub(crate) async fn local_image() -> Result<String> {
    command::run(docker(["version"]), PATIENCE).await?;
    let prefix = from_conda_forge().await?;
    let mut recipe = DefaultHasher::new();
    (SCRIPT, &prefix).hash(&mut recipe);
    let image = format!("tds-rabbitmq:{:016x}", recipe.finish());

    let _lock = lock_cache().await?;
    if !has_image(&image).await {
        tracing::info!(image, "building a RabbitMQ image, once");
        let directory = TempDirectory::new()?;
        let mut build = Command::new("sh");
        build
            .args(["-c", SCRIPT, "image.sh"])
            .arg(prefix)
            .arg(&image)
            .current_dir(directory.path());
        command::run(build, PATIENCE).await?;
    }
    Ok(image)
}
