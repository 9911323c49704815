//! The RabbitMQ of a chaos run: one node, or three.

use std::{ops::Deref, time::Duration};

use anyhow::{Result, bail};
use futures::future::try_join_all;
use tds_dev_broker::{Alarm, Cluster, Endpoint, Options, PrivateBroker};
use tokio::time::sleep;

pub(super) enum Broker {
    Single(Box<PrivateBroker>),
    Cluster(Box<Cluster>),
}

impl Broker {
    pub(super) async fn start(is_cluster: bool) -> Result<Self> {
        Ok(match is_cluster {
            true => Self::Cluster(Cluster::start().await?.into()),
            false => Self::Single(PrivateBroker::start(Options::default()).await?.into()),
        })
    }

    pub(super) async fn alarm(&mut self, node: usize, alarm: Alarm, time: Duration) -> Result<()> {
        match self {
            Self::Single(broker) => {
                broker.raise_alarm(alarm).await?;
                sleep(time).await;
                Ok(broker.clear_alarm(alarm).await?)
            }
            Self::Cluster(cluster) => {
                cluster.set_alarm(node, alarm, true).await?;
                sleep(time).await;
                Ok(cluster.set_alarm(node, alarm, false).await?)
            }
        }
    }

    /// Kills every node, and starts it again.
    pub(super) async fn kill(&mut self) -> Result<()> {
        match self {
            Self::Single(broker) => {
                broker.kill().await?;
                Ok(broker.restart().await?)
            }
            Self::Cluster(cluster) => {
                let nodes = 0..cluster.urls().len();
                try_join_all(nodes.clone().map(|node| cluster.kill(node))).await?;
                try_join_all(nodes.map(|node| cluster.restart(node))).await?;
                Ok(cluster.wait_until_whole().await?)
            }
        }
    }

    pub(super) async fn kill_node(&self, node: usize, time: Duration) -> Result<()> {
        let cluster = self.cluster()?;
        cluster.kill(node).await?;
        sleep(time).await;
        cluster.restart(node).await?;
        Ok(cluster.wait_until_whole().await?)
    }

    pub(super) async fn partition(&self, node: usize, time: Duration) -> Result<()> {
        let cluster = self.cluster()?;
        cluster.partition(node).await?;
        sleep(time).await;
        cluster.heal().await?;
        Ok(cluster.wait_until_whole().await?)
    }

    fn cluster(&self) -> Result<&Cluster> {
        match self {
            Self::Cluster(cluster) => Ok(cluster),
            Self::Single(_) => bail!("the faults kill-node and partition need --cluster"),
        }
    }
}

impl Deref for Broker {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        match self {
            Self::Single(broker) => broker,
            Self::Cluster(cluster) => cluster,
        }
    }
}
