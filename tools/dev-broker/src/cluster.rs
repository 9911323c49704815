use std::ops::Deref;

use nix::sys::signal::Signal;
use serde_json::Value;
use testcontainers::ImageExt;

use crate::{
    Alarm, Endpoint, Options, Result,
    cleanup::{Cleanup, TempDirectory, Workplace},
    command,
    container::Container,
    image::local_image,
    options::Ports,
    vhost::unique_name,
    wait::{self, PATIENCE},
};

const NODES: usize = 3;
/// What docs/production.md asks for. With the first, a queue whose leader is cut off gets a new one
/// in 10 s and not 60. The second has no effect from RabbitMQ 4.2 on.
const SETTINGS: &str = "net_ticktime = 10\ncluster_partition_handling = pause_minority\n";

/// Three RabbitMQ nodes in Docker, numbered from 0, each with its ports on loopback.
///
/// Its containers and network are removed when the value is dropped or this process ends.
/// As an [`Endpoint`] it has the URLs of all nodes and the management API of node 0.
/// A method that takes a node's number panics if there is no such node.
#[derive(Debug)]
pub struct Cluster {
    _cleanup: Cleanup,
    endpoint: Endpoint,
    nodes: Vec<Node>,
}

#[derive(Debug)]
struct Node {
    container: Container,
    endpoint: Endpoint,
    ports: Ports,
}

impl Cluster {
    /// Starts the nodes and waits until they form a cluster.
    pub async fn start() -> Result<Self> {
        let image = local_image().await?;
        let network = unique_name();
        let cleanup = Container::cleanup(&network)?;
        let hosts: Vec<_> = (0..NODES).map(|number| format!("{network}-{number}")).collect();
        let options = Options { config: peer_discovery(&hosts) + SETTINGS, tls: None };
        let cookie = unique_name();

        let mut nodes = Vec::new();
        for host in &hosts {
            let (files, ports) = (TempDirectory::new()?, Ports::reserve()?);
            let request = Container::request(&image, &options, files.path(), &ports)?
                .with_network(&network)
                .with_hostname(host)
                .with_env_var("RABBITMQ_ERLANG_COOKIE", &cookie)
                // For the routes that make a partition.
                .with_cap_add("NET_ADMIN");
            nodes.push(Node {
                container: Container::create(host, request).await?,
                endpoint: Endpoint::on_loopback([&ports.amqp], &ports.management)?,
                ports,
            });
        }
        let amqp_ports = nodes.iter().map(|node| &node.ports.amqp);
        let endpoint = Endpoint::on_loopback(amqp_ports, &nodes[0].ports.management)?;
        let cluster = Self { _cleanup: cleanup, endpoint, nodes };
        cluster.wait_until_whole().await?;
        Ok(cluster)
    }

    /// Ends a node with SIGKILL. Its data stays.
    pub async fn kill(&self, node: usize) -> Result<()> {
        self.nodes[node].container.signal_and_wait(Signal::SIGKILL).await
    }

    /// Starts a killed node again and waits until it takes connections, which needs a majority.
    pub async fn restart(&self, node: usize) -> Result<()> {
        self.nodes[node].container.start().await?;
        self.nodes[node].wait_until_ready().await
    }

    /// Drops all traffic between a node and the others, until [`Self::heal`]. All must be running.
    /// Clients still reach every node.
    pub async fn partition(&self, node: usize) -> Result<()> {
        let isolated = &self.nodes[node];
        for peer in self.nodes.iter().filter(|peer| !std::ptr::eq(*peer, isolated)) {
            isolated.route(&["add", "blackhole", &peer.container.address().await?]).await?;
            peer.route(&["add", "blackhole", &isolated.container.address().await?]).await?;
        }
        Ok(())
    }

    /// Ends every partition. The nodes then take a while: see [`Self::wait_until_whole`].
    pub async fn heal(&self) -> Result<()> {
        for node in &self.nodes {
            node.route(&["flush", "type", "blackhole"]).await?;
        }
        Ok(())
    }

    /// Raises or clears an alarm on one node, which blocks the publishers of all.
    pub async fn set_alarm(&self, node: usize, alarm: Alarm, raised: bool) -> Result<()> {
        let mut ctl = self.nodes[node].container.exec("rabbitmqctl");
        ctl.args(alarm.ctl_arguments(raised));
        command::run(ctl, PATIENCE).await?;
        alarm.wait_until(raised, &self.nodes[node].endpoint).await
    }

    /// Waits until every node takes connections and sees all the others.
    pub async fn wait_until_whole(&self) -> Result<()> {
        for node in &self.nodes {
            node.wait_until_ready().await?;
            wait::until("the nodes to see each other", || async {
                let seen = node.endpoint.management().get::<Vec<Value>>(&["nodes"]).await;
                let running = seen.iter().flatten().filter(|peer| peer["running"] == true);
                Ok(running.count() == NODES)
            })
            .await?;
        }
        Ok(())
    }
}

impl Deref for Cluster {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Node {
    async fn wait_until_ready(&self) -> Result<()> {
        self.endpoint.wait_for_listener(&self.ports.amqp, || self.container.check_running()).await
    }

    async fn route(&self, arguments: &[&str]) -> Result<()> {
        let mut ip = self.container.exec("ip");
        ip.arg("route").args(arguments);
        command::run(ip, PATIENCE).await.map(drop)
    }
}

fn peer_discovery(hosts: &[String]) -> String {
    let mut config = "cluster_formation.peer_discovery_backend = classic_config\n".to_owned();
    for (number, host) in hosts.iter().enumerate() {
        config += &format!("cluster_formation.classic_config.nodes.{number} = rabbit@{host}\n");
    }
    config
}
