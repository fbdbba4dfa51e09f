//! The totals of what a user may see.

use futures::TryStreamExt;
use warren_core::command::Protocol;
use warren_core::view::QueueView;
use warren_core::{Error, Name};

use super::{Admin, ConnectionFilter, QueueTotals, Sight, TrafficTotals, VhostScope};
use crate::metrics::METRICS;
use crate::reads::{List, Outage};

/// A summary of the cluster, as far as one user may see it.
pub struct Overview {
    pub cluster_name: Option<Name>,
    /// The value of the global parameter `cluster_tags`, in JSON.
    pub cluster_tags: Option<String>,
    pub queues: QueueTotals,
    /// The cluster's own, or else the sum over the queues that the user sees.
    pub traffic: TrafficTotals,
    pub exchanges: u64,
    pub connections: usize,
    /// Without the links of AMQP 1.0.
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
        let mut overview = Overview {
            cluster_name: self.broker.cluster_name(),
            cluster_tags: self.broker.query(|machine| machine.parameters().get("cluster_tags").cloned()).await,
            queues: QueueTotals::default(),
            traffic: TrafficTotals::default(),
            exchanges: 0,
            connections: 0,
            channels: 0,
            churn: Churn::current(),
        };
        let now_ms = self.broker.now_ms();
        let sees_everything = self.sees_everything();
        if sees_everything {
            let mut meters = self.broker.list_groups(self.broker.all_groups(), List::Traffic, Outage::Bear);
            while let Some(meter) = meters.try_next().await? {
                overview.traffic.count(&meter, now_ms);
            }
        }
        let mut queues = self.list_with::<QueueView>(Sight::Outside, &VhostScope::Visible, List::Queues)?;
        while let Some(queue) = queues.try_next().await? {
            overview.queues.count(&queue);
            if !sees_everything {
                overview.traffic.count(&queue.traffic, now_ms);
            }
        }
        let mut connections = self.connections_in_machines(ConnectionFilter::default())?;
        while let Some(connection) = connections.try_next().await? {
            overview.connections += 1;
            if !matches!(connection.client.protocol, Protocol::Amqp10 { .. }) {
                overview.channels += connection.channels;
            }
        }
        let mut exchange_counts = self.list_with::<u64>(Sight::Outside, &VhostScope::Visible, List::ExchangeCount)?;
        while let Some(count) = exchange_counts.try_next().await? {
            overview.exchanges += count;
        }
        Ok(overview)
    }
}
