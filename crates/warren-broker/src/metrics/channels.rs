//! Sums over the channels on this node.

use std::sync::Arc;

use futures::StreamExt;
use prometheus::Registry;
use warren_core::NodeId;

use super::clients::reported_pages;
use super::report_gauge;
use crate::reads::{List, Row};
use crate::replica::LocalReplica;

#[derive(Default)]
pub(super) struct ChannelTotals {
    consumers: u64,
    unacked: u64,
    prefetch: u64,
    shared_prefetch: u64,
}

impl ChannelTotals {
    /// Adds those of one group that this node reports.
    pub async fn count(&mut self, replica: &Arc<LocalReplica>, me: NodeId, is_leading: bool) {
        let mut pages = reported_pages(replica.clone(), me, is_leading, List::Channels);
        while let Some(rows) = pages.next().await {
            for row in rows {
                if let Row::Channel(channel) = row {
                    self.consumers += channel.consumers as u64;
                    self.unacked += channel.unacked;
                    self.prefetch += u64::from(channel.prefetch);
                    self.shared_prefetch += u64::from(channel.shared_prefetch);
                }
            }
        }
    }

    pub fn report(&self, registry: &Registry) {
        for name in ["rabbitmq_consumers", "rabbitmq_global_consumers", "rabbitmq_channel_consumers"] {
            report_gauge(registry, name, "Consumers on this node", self.consumers);
        }
        report_gauge(registry, "rabbitmq_channel_messages_unacked", "Deliveries that channels hold", self.unacked);
        report_gauge(registry, "rabbitmq_consumer_prefetch", "The channels' limits for each consumer", self.prefetch);
        report_gauge(registry, "rabbitmq_channel_prefetch", "The channels' global limits", self.shared_prefetch);
    }
}
