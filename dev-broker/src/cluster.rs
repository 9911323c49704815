use std::ops::Deref;

use nix::sys::signal::Signal;
use serde_json::Value;
use testcontainers::ImageExt;

use crate::container::Container;
use crate::options::Ports;
use crate::tether::{Cleanup, Scratch};
use crate::vhost::unique_name;
use crate::wait::{self, PATIENCE};
use crate::{Endpoint, Options, Result, command, local_image};

/// A queue whose leader is cut off gets a new one after about this many seconds. The default is 60.
const NET_TICK: &str = "net_ticktime = 10\n";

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
    name: String,
    container: Container,
    endpoint: Endpoint,
    ports: Ports,
}

impl Cluster {
    /// How many nodes it has.
    pub const SIZE: usize = 3;

    /// Starts the nodes from [`local_image`] and waits until they form a cluster. `config` is more
    /// lines for each `rabbitmq.conf`.
    pub async fn start(config: &str) -> Result<Self> {
        let image = local_image().await?;
        let network = unique_name();
        let cleanup = Container::cleanup(&network)?;
        let hosts: Vec<_> = (0..Self::SIZE).map(|number| format!("{network}-{number}")).collect();
        let options = Options { config: peer_discovery(&hosts) + NET_TICK + config, tls: None };
        let cookie = unique_name();

        let mut nodes = Vec::new();
        for host in &hosts {
            let (files, ports) = (Scratch::new()?, Ports::reserve()?);
            options.write_for_container(&files, &ports)?;
            let request = Container::request(&image, files.path(), &ports)?
                .with_network(&network)
                .with_hostname(host)
                .with_env_var("RABBITMQ_ERLANG_COOKIE", &cookie)
                // For the routes that make a partition.
                .with_cap_add("NET_ADMIN");
            nodes.push(Node {
                name: node_name(host),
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

    /// Drops all traffic between a node and its running peers, until [`Self::heal`].
    /// Clients still reach every node.
    pub async fn partition(&self, node: usize) -> Result<()> {
        let isolated = &self.nodes[node];
        for peer in self.running().await {
            if peer.name != isolated.name {
                isolated.route(&["add", "blackhole", &peer.container.address().await?]).await?;
                peer.route(&["add", "blackhole", &isolated.container.address().await?]).await?;
            }
        }
        Ok(())
    }

    /// Ends every partition. The nodes then take a while: see [`Self::wait_until_whole`].
    pub async fn heal(&self) -> Result<()> {
        for node in self.running().await {
            node.route(&["flush", "type", "blackhole"]).await?;
        }
        Ok(())
    }

    /// Waits until every node takes connections and sees all the others.
    pub async fn wait_until_whole(&self) -> Result<()> {
        for node in &self.nodes {
            node.wait_until_ready().await?;
            wait::until("the nodes to see each other", || async {
                let seen = node.endpoint.management().get::<Vec<Value>>(&["nodes"]).await;
                let running = seen.iter().flatten().filter(|peer| peer["running"] == true);
                Ok(running.count() == Self::SIZE)
            })
            .await?;
        }
        Ok(())
    }

    async fn running(&self) -> Vec<&Node> {
        let mut running = Vec::new();
        for node in &self.nodes {
            if node.container.check_running().await.is_ok() {
                running.push(node);
            }
        }
        running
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
        let management = self.endpoint.management();
        management.wait_for_listener(&self.ports.amqp, || self.container.check_running()).await
    }

    async fn route(&self, arguments: &[&str]) -> Result<()> {
        let mut ip = self.container.exec("ip");
        ip.arg("route").args(arguments);
        command::run(ip, PATIENCE).await.map(drop)
    }
}

fn node_name(host: &str) -> String {
    format!("rabbit@{host}")
}

fn peer_discovery(hosts: &[String]) -> String {
    let mut config = "cluster_formation.peer_discovery_backend = classic_config\n".to_owned();
    for (number, host) in hosts.iter().enumerate() {
        config +=
            &format!("cluster_formation.classic_config.nodes.{number} = {}\n", node_name(host));
    }
    config
}
