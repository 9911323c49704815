use std::{ops::Deref, path::Path, time::Duration};

use nix::sys::signal::Signal;

use crate::{
    Alarm, Certificates, Endpoint, Error, Options, Result, Vhost,
    cleanup::{Cleanup, TempDirectory, Workplace},
    command,
    container::Container,
    home::{Folder, Home},
    native::NativeNode,
    options::Ports,
    source::Source,
    vhost::unique_name,
    wait::PATIENCE,
};

/// A RabbitMQ 4 on loopback that nobody else uses, so that it can be killed or blocked.
///
/// It comes from `rabbitmq-server` on `PATH`, a Docker image on this machine, conda-forge, or a
/// Docker registry: the first that delivers. It ends when the value is dropped or this process
/// ends. Its data is then removed, unless it was given a folder.
#[derive(Debug)]
pub struct PrivateBroker {
    // Fields are dropped in order, and `home` waits for the node's processes.
    node: Node,
    home: Home,
    endpoint: Endpoint,
    ports: Ports,
    certificates: Option<Certificates>,
}

#[derive(Debug)]
enum Node {
    Native(NativeNode),
    Docker { container: Container, _cleanup: Cleanup },
}

impl PrivateBroker {
    /// Starts a broker and waits until it takes connections.
    pub async fn start(options: Options) -> Result<Self> {
        let source = Source::find().await?;
        Self::launch(options, source, Home::Temporary(TempDirectory::new()?), Ports::reserve()?)
            .await
    }

    /// Starts the broker of `tds dev`, which keeps its data in `folder` if there is one.
    ///
    /// AMQP is on `port`, where 0 is any free one. By default it is on the folder's last port, or
    /// else on 5672, or else on any.
    pub async fn for_development(folder: Option<&Path>, port: Option<u16>) -> Result<Self> {
        let Some(folder) = folder else {
            let ports = Ports::for_development(port, None)?;
            let (source, home) = (Source::find().await?, Home::Temporary(TempDirectory::new()?));
            return Self::launch(Options::default(), source, home, ports).await;
        };
        let folder = Folder::open(folder).await?;
        let ports = Ports::for_development(port, folder.last_port())?;
        let source = Source::find_native().await?;
        let broker = Self::launch(Options::default(), source, Home::Kept(folder), ports).await?;
        if let Home::Kept(folder) = &broker.home {
            folder.record_start(broker.ports.amqp.number())?;
        }
        Ok(broker)
    }

    async fn launch(options: Options, source: Source, home: Home, ports: Ports) -> Result<Self> {
        let certificates = match options.tls {
            Some(_) => Some(Certificates::generate(home.path()).await?),
            None => None,
        };
        let node = match source {
            Source::Native(installation) => {
                options.write(home.path(), &ports, "127.0.0.1", home.path())?;
                let mut node = NativeNode::new(installation, &home)?;
                node.start(&home)?;
                Node::Native(node)
            }
            Source::Image(image) => {
                let name = unique_name();
                let cleanup = Container::cleanup(&name)?;
                let request = Container::request(&image, &options, home.path(), &ports)?;
                let container = Container::create(&name, request).await?;
                Node::Docker { container, _cleanup: cleanup }
            }
        };
        let endpoint = Endpoint::on_loopback([&ports.amqp], &ports.management)?;
        let broker = Self { node, home, endpoint, ports, certificates };
        broker.wait_until_ready().await?;
        Ok(broker)
    }

    /// The `amqps://` URL of `vhost`. It answers only if [`Options::tls`] was set.
    pub fn tls_url(&self, vhost: &Vhost) -> String {
        format!("amqps://guest:guest@{}/{}", self.ports.amqps.address(), vhost.name())
    }

    /// What a client of the TLS listener needs, if [`Options::tls`] was set.
    pub fn certificates(&self) -> Option<&Certificates> {
        self.certificates.as_ref()
    }

    /// Waits until the broker has ended by itself, and says why.
    pub async fn failure(&self) -> Error {
        loop {
            if let Err(error) = self.check_running().await {
                return error;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Ends the broker with SIGKILL. Its data stays.
    pub async fn kill(&mut self) -> Result<()> {
        self.signal_and_wait(Signal::SIGKILL).await
    }

    /// Shuts the broker down in good order. Its data stays.
    pub async fn stop(&mut self) -> Result<()> {
        self.signal_and_wait(Signal::SIGTERM).await
    }

    /// Starts the broker again on the same ports and data, after stopping it if it still runs.
    pub async fn restart(&mut self) -> Result<()> {
        if self.check_running().await.is_ok() {
            self.stop().await?;
        }
        match &mut self.node {
            Node::Native(node) => node.start(&self.home)?,
            Node::Docker { container, .. } => container.start().await?,
        }
        self.wait_until_ready().await
    }

    /// Returns once the broker blocks publishers.
    pub async fn raise_alarm(&mut self, alarm: Alarm) -> Result<()> {
        self.set_alarm(alarm, true).await
    }

    /// Returns once that alarm is over.
    pub async fn clear_alarm(&mut self, alarm: Alarm) -> Result<()> {
        self.set_alarm(alarm, false).await
    }

    /// Runs `rabbitmqctl` on this broker and returns its output.
    pub async fn ctl(&mut self, arguments: &[&str]) -> Result<String> {
        let mut ctl = match &self.node {
            Node::Native(node) => node.ctl(),
            Node::Docker { container, .. } => container.exec("rabbitmqctl"),
        };
        ctl.args(arguments);
        command::run(ctl, PATIENCE).await
    }

    async fn set_alarm(&mut self, alarm: Alarm, raised: bool) -> Result<()> {
        self.ctl(&alarm.ctl_arguments(raised)).await?;
        alarm.wait_until(raised, self).await
    }

    async fn signal_and_wait(&mut self, signal: Signal) -> Result<()> {
        match &mut self.node {
            Node::Native(node) => node.signal_and_wait(signal).await,
            Node::Docker { container, .. } => container.signal_and_wait(signal).await,
        }
    }

    async fn check_running(&self) -> Result<()> {
        match &self.node {
            Node::Native(node) => node.check_running(),
            Node::Docker { container, .. } => container.check_running().await,
        }
    }

    async fn wait_until_ready(&self) -> Result<()> {
        let tls = self.certificates.as_ref().map(|_| &self.ports.amqps);
        for port in [&self.ports.amqp].into_iter().chain(tls) {
            self.wait_for_listener(port, || self.check_running()).await?;
        }
        Ok(())
    }
}

impl Deref for PrivateBroker {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}
