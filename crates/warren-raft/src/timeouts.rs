//! How long a node waits for another, or for its own disk, before it acts.

use std::time::Duration;

/// The intervals and timeouts for heartbeats, elections and failure detection.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// The interval between two heartbeats of the leader.
    pub heartbeat: Duration,
    /// The shortest election timeout. A follower first waits out the leader's lease, which is the longest, so a silent
    /// leader is replaced within three times this. Round trips must stay under half of the lease.
    pub election: Duration,
    /// The silence after which a node counts as lost, and a call to it as failed.
    pub node: Duration,
    /// How long a node keeps its clients when it reaches a majority, but no leader whose log it keeps up with.
    pub stall: Duration,
    /// The delay of a leader's disk or processor at which it transfers leadership, if others are much faster.
    pub slow_leader: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            heartbeat: Duration::from_millis(100),
            election: Duration::from_millis(400),
            node: Duration::from_secs(3),
            stall: Duration::from_secs(10),
            slow_leader: Duration::from_millis(250),
        }
    }
}

impl Timeouts {
    /// The longest election timeout, and how long a majority's answer keeps a leader in office.
    pub(crate) fn leader_lease(self) -> Duration {
        self.election * 3 / 2
    }

    /// The interval between the heartbeats of a group that [rests](crate::rest).
    pub(crate) fn resting_heartbeat(self) -> Duration {
        self.election / 2
    }

    /// The timeout for connecting, and for a status call. A lost node is asked three times before it counts as silent.
    pub(crate) fn status(self) -> Duration {
        self.node / 3
    }
}
