//! Who is in the cluster: founding it, joining it, replacing a wiped node, and leaving it.
//!
//! The leader looks at the membership and takes the next step, again and again. So a change that a failure
//! interrupts is finished by whoever leads next. No member is ever removed on a timer.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use openraft::LogIdOptionExt;
use tokio::time::{Instant, sleep, timeout};
use warren_format::Convert;
use warren_format::peer::{Addressee, Call};
use warren_ids::NodeId;
use warren_store::Identity;

use crate::group::{CAUGHT_UP_ENTRIES, CHANGE_TIMEOUT};
use crate::node::RETRY;
use crate::types::{Change, Member, RaftId, is_joint};
use crate::{CallError, ChangeError, Replica, Role, Status, Stop};

const STEP: Duration = Duration::from_millis(100);
/// How long the other founders of a data group wait for the one that is to lead.
const FOUNDER_WAIT: Duration = Duration::from_secs(2);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(1);

impl Replica {
    fn as_member(&self, node: NodeId) -> Member {
        Member { node, address: self.config.peers.addresses.get(&node).cloned().unwrap_or_default() }
    }

    /// The other nodes in the settings or the membership.
    pub(crate) fn other_nodes(&self) -> BTreeMap<NodeId, String> {
        let membership = self.group.metrics(|metrics| metrics.membership_config.clone());
        let mut nodes: BTreeMap<_, _> =
            membership.nodes().map(|(_, member)| (member.node, member.address.clone())).collect();
        nodes.extend(self.config.peers.addresses.clone());
        nodes.remove(&self.identity().node);
        nodes
    }

    /// Gets this node into a cluster. Returns only if its data turns out to be of a removed member.
    pub(crate) async fn join_or_bootstrap(&self) -> Stop {
        let (me, started_empty) = (self.identity(), self.group.log.last().is_none());
        while !self.group.is_leading() {
            match self.sighted_leader() {
                _ if started_empty && self.group.is_settled_voter() => break,
                // A new member's admission may yet be lost with its leader, so it looks on until it votes.
                Some((_, leader)) if leader.members.contains(&me.raft_id) => {
                    if self.group.is_settled_voter() {
                        break;
                    }
                }
                Some(_) if !started_empty => return Stop::Removed,
                Some((address, leader)) => {
                    let to =
                        leader.identity.cluster.map(|cluster| Addressee { cluster, raft_id: leader.identity.raft_id });
                    let join = Call::Join { raft_id: me.raft_id, member: self.as_member(me.node).to_form() };
                    if let Ok(Ok(())) = timeout(CHANGE_TIMEOUT, self.group.network.ask(&address, to, join)).await {
                        tracing::info!("joined the cluster, and is catching up");
                        sleep(3 * STEP).await;
                    }
                }
                None => self.bootstrap_if_all_are_empty().await,
            }
            sleep(STEP / 2).await;
        }
        // A node that is removed while it runs stays out. Otherwise no node could be removed before it is stopped.
        std::future::pending().await
    }

    fn sighted_leader(&self) -> Option<(String, Status)> {
        let sighted = self
            .other_nodes()
            .into_iter()
            .filter_map(|(node, address)| Some((address, self.peer_status(node).current()?.clone())));
        sighted.filter(|(_, status)| status.leading).max_by_key(|(_, status)| status.term)
    }

    /// Bootstraps a new cluster, if this is the lowest-numbered peer and every peer reports that it is empty. So a
    /// wiped node, or any minority of them, never forms a second cluster.
    async fn bootstrap_if_all_are_empty(&self) {
        let (me, peers) = (self.identity(), &self.config.peers);
        if !self.status().empty || peers.addresses.keys().next() != Some(&me.node) {
            return;
        }
        let mut members = BTreeMap::from([(me.raft_id, self.as_member(me.node))]);
        for (node, address) in self.other_nodes() {
            match peers.status(&address).await {
                Ok(status) if status.empty && status.identity.node == node => {
                    members.insert(status.identity.raft_id, self.as_member(node))
                }
                _ => return,
            };
        }
        self.disk.set_identity(Identity { cluster: Some(me.raft_id), ..me });
        let nodes = members.len();
        match self.group.raft.initialize(members).await {
            Ok(()) => tracing::info!(nodes, "founded a new cluster"),
            Err(error) => tracing::warn!(%error, "could not found a cluster"),
        }
    }

    /// On the leader: takes a node in as a learner, in the place of any earlier learner with its number.
    pub(crate) async fn admit(&self, raft_id: RaftId, member: Member) -> Result<(), CallError> {
        let _one_at_a_time = self.group.changing_members.lock().await;
        let (node, (voters, mut learners)) = (member.node, self.group.members_numbered(member.node));
        if voters.contains(&raft_id) {
            return Ok(());
        }
        self.group.apply_whole_log().await?;
        let status = self.config.peers.status(&self.group.network.address_of(&member)).await?;
        self.check_peer_version(&status)?;
        // Two processes with one number would otherwise replace each other for ever.
        if status.identity.raft_id != raft_id {
            return Err(CallError::from_cause(format!("another process answers at the address of node {node}")));
        }
        learners.remove(&raft_id);
        self.group
            .change(Change::Batch(vec![Change::RemoveNodes(learners), Change::AddNodes([(raft_id, member)].into())]))
            .await?;
        tracing::info!(%node, "admitted a learner");
        Ok(())
    }

    /// On the leader: finishes a joint membership, lets each learner vote once it has caught up, and moves a data
    /// group.
    pub(crate) async fn reconcile_membership(&self) -> Infallible {
        let began = Instant::now();
        loop {
            let target = self.group.metrics(|metrics| metrics.last_applied.next_index());
            self.shared.beat(STEP).await;
            self.found_if_empty(began.elapsed() >= FOUNDER_WAIT).await;
            if !self.group.is_leading() {
                continue;
            }
            let _one_at_a_time = self.group.changing_members.lock().await;
            let Some(change) = self.next_change(target).or_else(|| self.next_move()) else { continue };
            match self.group.change(change).await {
                Ok(()) => tracing::info!(members = self.members().len(), "changed the members"),
                Err(error) => tracing::warn!(%error, "could not change the members yet"),
            }
        }
    }

    fn next_change(&self, applied_target: u64) -> Option<Change> {
        let membership = self.group.metrics(|metrics| metrics.membership_config.clone());
        if is_joint(&membership) {
            return membership.get_joint_config().last().cloned().map(Change::ReplaceAllVoters);
        }
        let (learner, node) = membership.membership().learner_ids().find_map(|id| {
            let node = membership.get_node(&id)?.node;
            // A replica that was let go may be deleting itself, until it has applied the entry that takes it back.
            let caught_up = |status: &Status| {
                status.identity.raft_id == id
                    && status.applied + CAUGHT_UP_ENTRIES >= applied_target
                    && status.applied >= membership.log_id().next_index()
            };
            self.peer_status(node).current().is_some_and(caught_up).then_some((id, node))
        })?;
        let (replaced, _) = self.group.members_numbered(node);
        Some(Change::ReplaceAllVoters(
            membership.voter_ids().filter(|id| !replaced.contains(id)).chain([learner]).collect(),
        ))
    }

    /// Takes a node out of the cluster.
    pub async fn remove(&self, node: NodeId) -> Result<(), ChangeError> {
        if self.group.leader() == Some(node) && self.members().len() > 1 {
            // If no other voter can take over, the leader refuses the removal too, and says why.
            if let Err(error @ ChangeError::Unconfirmed(_)) = self.transfer_leadership(None).await {
                return Err(error);
            }
        }
        // A new leader takes no change until a majority has answered it.
        timeout(CHANGE_TIMEOUT, self.unshared_read_barrier())
            .await
            .map_err(|_| CallError::from_cause("the cluster has no leader"))?;
        self.ask_leader_to_change(Call::Remove(node.0)).await
    }

    /// On the leader: removes a node. The error is the text of a [`ChangeError::Refused`].
    pub(crate) async fn remove_member(&self, node: NodeId) -> Result<(), String> {
        let _one_at_a_time = self.group.changing_members.lock().await;
        let (voters, learners) = self.group.members_numbered(node);
        if voters.is_empty() && learners.is_empty() {
            return Err(format!("node {node} is not a member"));
        }
        self.check_majority_without(node)?;
        let change = Change::Batch(vec![Change::RemoveNodes(learners), Change::RemoveVoters(voters)]);
        self.group.change(change).await.map_err(|error| error.to_string())?;
        tracing::info!(%node, "removed a member");
        Ok(())
    }

    /// Fails, with the reason, if the other voters that answer would be no majority.
    pub fn check_majority_without(&self, node: NodeId) -> Result<(), String> {
        let rest: Vec<_> = self.voters().into_iter().filter(|member| member.node != node).collect();
        let answering = rest.iter().filter(|member| member.peer_status.current().is_some()).count();
        if 2 * answering <= rest.len() {
            return Err(format!(
                "without node {node} there would be no majority: {answering} of {} other voters answer",
                rest.len()
            ));
        }
        Ok(())
    }

    /// Makes `to` the leader, or else the most advanced other voter.
    pub async fn transfer_leadership(&self, to: Option<NodeId>) -> Result<(), ChangeError> {
        let before = self.group.leader();
        // Success changes the leader, which fails the call.
        if let Err(refusal @ ChangeError::Refused(_)) = self.ask_leader_to_change(Call::HandOver(to.to_form())).await {
            return Err(refusal);
        }
        let arrived = |leader: NodeId| to.map_or(Some(leader) != before, |to| to == leader);
        let wait = async {
            while !self.group.leader().is_some_and(arrived) {
                sleep(RETRY / 2).await;
            }
        };
        timeout(HAND_OVER_TIMEOUT, wait)
            .await
            .map_err(|_| CallError::from_cause("the leadership has not moved in time").into())
    }

    /// On the leader: starts a leadership transfer. The error is the text of a [`ChangeError::Refused`].
    pub(crate) async fn transfer_leadership_here(&self, to: Option<NodeId>) -> Result<(), String> {
        if to == Some(self.identity().node) {
            return Ok(());
        }
        let matched = self.group.metrics(|metrics| metrics.replication.clone()).unwrap_or_default();
        let members = self.members();
        let candidates =
            members.iter().filter(|member| member.role == Role::Voter && to.is_none_or(|to| to == member.node));
        let answering = candidates.filter_map(|member| Some(member.peer_status.current()?.identity.raft_id));
        let successor = answering.max_by_key(|id| matched.get(id).copied()).ok_or_else(|| match to {
            Some(node) => format!("node {node} is not a voter that answers"),
            None => "no other voter answers".to_owned(),
        })?;
        self.group.raft.trigger().transfer_leader(successor).await.map_err(|error| error.to_string())
    }
}
