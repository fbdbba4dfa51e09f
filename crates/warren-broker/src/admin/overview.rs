//! The totals of what a user may see.

use warren_core::traffic::Meter;
use warren_core::view::QueueView;
use warren_core::{Error, Machine, Name};

use super::{Admin, ConnectionFilter, VhostScope};
use crate::metrics::METRICS;

/// A summary of the cluster, as far as one user may see it.
pub struct Overview {
    pub cluster_name: Option<Name>,
    pub queues: Vec<QueueView>,
    /// The meters whose sum is the traffic: the cluster's own, or else one for each queue that the user sees.
    pub traffic: Vec<Meter>,
    pub exchanges: usize,
    pub connections: usize,
    pub channels: usize,
    pub churn: Churn,
}

/// What has come and gone since this node started.
pub struct Churn {
    pub connections_opened: u64,
    pub connections_closed: u64,
    pub channels_opened: u64,
    pub channels_closed: u64,
    pub queues_declared: u64,
    pub queues_created: u64,
    pub queues_deleted: u64,
}

impl Churn {
    fn current() -> Self {
        Self {
            connections_opened: METRICS.connections_opened.get(),
            connections_closed: METRICS.connections_closed.get(),
            channels_opened: METRICS.channels_opened.get(),
            channels_closed: METRICS.channels_closed.get(),
            queues_declared: METRICS.queues_declared.get(),
            queues_created: METRICS.queues_created.get(),
            queues_deleted: METRICS.queues_deleted.get(),
        }
    }
}

impl Admin {
    pub async fn overview(&self) -> Result<Overview, Error> {
        let scope = VhostScope::Visible;
        let queues = self.queues(&scope).await?;
        let connections = self.connections(ConnectionFilter::default()).await?;
        let exchanges = self.gather(&scope, |machine, vhost| vec![1 + machine.exchanges_in(vhost, "").count()]).await?;
        let traffic = if self.sees_everything() {
            self.broker.query(|machine: &Machine| vec![*machine.traffic()]).await
        } else {
            queues.iter().map(|queue| queue.traffic).collect()
        };
        Ok(Overview {
            cluster_name: self.broker.cluster_name(),
            queues,
            traffic,
            exchanges: exchanges.iter().sum(),
            connections: connections.len(),
            channels: connections.iter().map(|connection| connection.channels).sum(),
            churn: Churn::current(),
        })
    }
}
