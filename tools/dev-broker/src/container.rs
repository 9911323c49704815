//! A RabbitMQ node that runs in Docker.

use std::{path::Path, process::Command};

use nix::sys::signal::Signal;
use testcontainers::{
    ContainerRequest, GenericImage, ImageExt, bollard::models::PortBinding, runners::AsyncRunner,
};

use crate::{Error, Options, Result, cleanup::Cleanup, command, options::Ports, wait::PATIENCE};

/// Where a container has its configuration and certificates.
const CONFIG_DIRECTORY: &str = "/etc/rabbitmq";

pub(crate) fn docker<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let mut docker = Command::new("docker");
    docker.args(arguments);
    docker
}

#[derive(Debug)]
pub(crate) struct Container {
    name: String,
}

impl Container {
    /// Removes the containers whose names begin with `name`, and the network of that name.
    pub(crate) fn cleanup(name: &str) -> Result<Cleanup> {
        let script = r#"docker rm --force --volumes $(docker ps --all --quiet --filter "name=$1")
                        docker network rm "$1""#;
        Ok(Cleanup::new(script, name)?)
    }

    /// Describes a container that has `options` and the other files of `home`, and publishes `ports` on loopback.
    pub(crate) fn request(
        image: &str,
        options: &Options,
        home: &Path,
        ports: &Ports,
    ) -> Result<ContainerRequest<GenericImage>> {
        options.write(home, ports, "0.0.0.0", Path::new(CONFIG_DIRECTORY))?;
        let (repository, tag) = image
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((image, "latest"));
        let mut request = GenericImage::new(repository, tag).with_startup_timeout(PATIENCE);
        for file in std::fs::read_dir(home)? {
            let file = file?;
            let target = format!("{CONFIG_DIRECTORY}/{}", file.file_name().display());
            request = request.with_copy_to(target, std::fs::read(file.path())?);
        }
        for port in [&ports.amqp, &ports.amqps, &ports.management] {
            request = request.with_mapped_port(port.number(), port.number().into());
        }
        Ok(request.with_host_config_modifier(|host| {
            let bindings = host.port_bindings.iter_mut().flat_map(|ports| ports.values_mut());
            for PortBinding { host_ip, .. } in bindings.flatten().flatten() {
                *host_ip = Some("127.0.0.1".to_owned());
            }
        }))
    }

    /// Creates and starts a container. The caller holds a [`Self::cleanup`] that covers `name`.
    pub(crate) async fn create(
        name: &str,
        request: ContainerRequest<GenericImage>,
    ) -> Result<Self> {
        let started = request.with_container_name(name).start().await;
        // The handle's own clean-up panics outside a runtime, and misses a killed process.
        std::mem::forget(started.map_err(|error| Error::program("docker", error))?);
        Ok(Self { name: name.to_owned() })
    }

    pub(crate) async fn start(&self) -> Result<()> {
        self.docker(&["start"]).await.map(drop)
    }

    /// Fails, with the end of the node's output, if it has exited.
    pub(crate) async fn check_running(&self) -> Result<()> {
        if self.docker(&["inspect", "--format", "{{.State.Running}}"]).await? == "true" {
            return Ok(());
        }
        let log = self.docker(&["logs", "--tail", "50"]).await?;
        Err(Error::program("rabbitmq-server", command::end_of_output(log.as_bytes())))
    }

    pub(crate) async fn signal_and_wait(&self, signal: Signal) -> Result<()> {
        self.docker(&["kill", "--signal", signal.as_str()]).await?;
        self.docker(&["wait"]).await.map(drop)
    }

    /// Its IP address on its network.
    pub(crate) async fn address(&self) -> Result<String> {
        let format = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
        self.docker(&["inspect", "--format", format]).await
    }

    /// A command that runs `program` in the container.
    pub(crate) fn exec(&self, program: &str) -> Command {
        docker(["exec", &self.name, program])
    }

    async fn docker(&self, arguments: &[&str]) -> Result<String> {
        command::run(docker(arguments.iter().copied().chain([self.name.as_str()])), PATIENCE).await
    }
}
