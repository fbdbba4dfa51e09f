//! What a front with channels of its own reports of each.

use warren_core::effect::Outcome;

use crate::metrics::{METRICS, Presence};

/// One channel's part in the node's metrics. The channel counts as open until this is dropped.
pub struct ChannelMetrics {
    _open: Presence,
    publishing: Option<Presence>,
}

impl ChannelMetrics {
    /// Counts a newly opened channel.
    pub fn open() -> Self {
        Self { _open: METRICS.enter_channel(), publishing: None }
    }

    /// Counts the channel as a publisher from now on.
    #[inline]
    pub fn mark_publisher(&mut self) {
        self.publishing.get_or_insert_with(|| METRICS.enter_publisher());
    }

    /// Counts publishes that asked for a confirm, and have had this outcome.
    pub fn count_confirms(&self, outcome: Outcome, count: u32) {
        METRICS.to_confirm.inc_by(count.into());
        METRICS.count_confirmed(outcome, count);
    }
}
