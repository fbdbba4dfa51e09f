//! Whether this node is in touch with its cluster, and so should keep its clients.
//!
//! Slow is not dead. A node that reaches a majority but no working leader, as in an election on slow disks, keeps its
//! clients for longer than one that is cut off: on any other node they would wait just the same.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use warren_ids::NodeId;

use crate::types::RaftId;
use crate::{Group, MemberView, Replica};

/// Records when this node last heard from a leader, and when it was last in step with a majority.
#[derive(Default)]
pub(crate) struct Contact {
    /// The leader whose heartbeat or entries came last, and when.
    heard: Mutex<Option<(RaftId, Instant)>>,
    /// When this node last knew that it leads a majority, or keeps up with one that does.
    in_step_at: Mutex<Option<Instant>>,
}

impl Contact {
    pub fn hear_leader(&self, leader: RaftId) {
        *self.heard.lock() = Some((leader, Instant::now()));
    }

    /// The leader whose heartbeat or entries came last, and when.
    pub fn last_heard(&self) -> Option<(RaftId, Instant)> {
        *self.heard.lock()
    }

    pub fn mark_in_step(&self, at: Instant) {
        let mut in_step_at = self.in_step_at.lock();
        *in_step_at = in_step_at.max(Some(at));
    }
}

impl Replica {
    /// When a majority last answered, none of which followed a leader that this node has lost touch with.
    pub fn reached_majority_at(&self) -> Option<Instant> {
        let voters = self.voters();
        let me = self.identity().raft_id;
        let answers = |leader: &RaftId| {
            voters.iter().any(|voter| voter.raft_id == *leader && voter.peer_status.current().is_some())
        };
        let own_leader = self.group.follows().filter(answers);
        let agreed_at = |voter: &MemberView| {
            let (asked_at, status) = voter.peer_status.status.as_ref()?;
            let follows = status.health.as_ref()?.follows;
            [None, Some(me), own_leader].contains(&follows).then_some(*asked_at)
        };
        let mut times: Vec<_> = voters.iter().filter_map(agreed_at).collect();
        times.sort_unstable();
        times.into_iter().nth_back(voters.len() / 2)
    }

    /// Whether the other voters that answer are a majority by themselves.
    pub(crate) fn others_have_majority(&self) -> bool {
        let me = self.identity().raft_id;
        let voters = self.voters();
        let answering = voters.iter().filter(|voter| voter.raft_id != me && voter.peer_status.current().is_some());
        2 * answering.count() > voters.len()
    }
}

impl Group {
    /// The leader that this node has lately heard from, which may be itself.
    pub(crate) fn follows(&self) -> Option<RaftId> {
        if self.is_leading() {
            return Some(self.identity().raft_id);
        }
        let heard = *self.contact.heard.lock();
        heard.filter(|(_, at)| at.elapsed() < self.timeouts().leader_lease()).map(|(leader, _)| leader)
    }

    /// How long ago a leader last heard from a majority, or any other replica from a leader.
    pub(crate) fn silence(&self) -> Option<Duration> {
        self.metrics(|metrics| match metrics.state.is_leader() {
            true if metrics.membership_config.voter_ids().all(|id| id == metrics.id) => Some(Duration::ZERO),
            true => metrics.last_quorum_acked.map(|acked| openraft::Instant::elapsed(&*acked)),
            false => self.contact.heard.lock().map(|(_, at)| at.elapsed()),
        })
    }

    /// The node of the leader that this replica [follows](Self::follows).
    pub(crate) fn followed_node(&self) -> Option<NodeId> {
        let leader = self.follows()?;
        self.metrics(|metrics| Some(metrics.membership_config.get_node(&leader)?.node))
    }

    /// When this node last knew itself to be in a majority, and to be keeping up with it.
    pub fn in_step_at(&self) -> Option<Instant> {
        if self.is_leading() {
            self.contact.mark_in_step(Instant::now());
        }
        *self.contact.in_step_at.lock()
    }
}
