//! Who is in the cluster: founding it, joining it, replacing a wiped node, and leaving it.
//!
//! The leader looks at the membership and takes the next step, again and again. So a change that a failure
//! interrupts is finished by whoever leads next. No member is ever removed on a timer.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures::{StreamExt, stream};
use openraft::{ChangeMembers, LogIdOptionExt};
use tokio::time::{sleep, timeout};
use warren_core::NodeId;
use warren_format::Convert;
use warren_format::peer::{Addressee, Call};
use warren_store::Identity;

use crate::replica::RETRY;
use crate::types::{Member, RaftId, is_joint};
use crate::{CallError, Replica, Role, Status, Stop};

const STEP: Duration = Duration::from_millis(100);
/// An isolated leader's writes stay pending for ever.
pub(crate) const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(1);

type Change = ChangeMembers<RaftId, Member>;

impl Replica {
    fn as_member(&self, node: NodeId) -> Member {
        Member { node, address: self.config.peers.addresses.get(&node).cloned().unwrap_or_default() }
    }

    /// Gets this node into a cluster. Returns only if its data turns out to be of a removed member.
    pub(crate) async fn take_part(&self) -> Stop {
        let (me, started_empty) = (self.identity(), self.log.last().is_none());
        while !self.is_leading() {
            match self.sighted_leader() {
                _ if started_empty && self.is_settled_voter() => break,
                // A new member's admission may yet be lost with its leader, so it looks on until it votes.
                Some((_, leader)) if leader.members.contains(&me.raft_id) => {
                    if self.is_settled_voter() {
                        break;
                    }
                }
                Some(_) if !started_empty => return Stop::Removed,
                Some((address, leader)) => {
                    let to =
                        leader.identity.cluster.map(|cluster| Addressee { cluster, raft_id: leader.identity.raft_id });
                    let join = Call::Join { raft_id: me.raft_id, member: self.as_member(me.node).to_form() };
                    if let Ok(Ok(())) = timeout(CHANGE_TIMEOUT, self.network.ask(&address, to, join)).await {
                        tracing::info!("joined the cluster, and is catching up");
                        sleep(3 * STEP).await;
                    }
                }
                None => self.found_if_all_are_empty().await,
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
            .filter_map(|(node, address)| Some((address, self.sighting(node).current()?.clone())));
        sighted.filter(|(_, status)| status.leading).max_by_key(|(_, status)| status.term)
    }

    /// Only the lowest-numbered peer founds, and only with every peer's word that it is empty. So a wiped node,
    /// or any minority of them, never forms a second cluster.
    async fn found_if_all_are_empty(&self) {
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
        match self.raft.initialize(members).await {
            Ok(()) => tracing::info!(nodes, "founded a new cluster"),
            Err(error) => tracing::warn!(%error, "could not found a cluster"),
        }
    }

    async fn change(&self, change: Change) -> Result<(), CallError> {
        // A leader that has been removed stays in office for a moment, and openraft lets it try.
        if !self.metrics(|metrics| metrics.membership_config.voter_ids().any(|id| id == metrics.id)) {
            return Err(CallError::from_cause("this node is leaving the cluster"));
        }
        let changed = timeout(CHANGE_TIMEOUT, self.raft.change_membership(change, false)).await;
        changed
            .map_err(|_| CallError::from_cause("no majority has agreed in time"))?
            .map(drop)
            .map_err(CallError::from_cause)
    }

    /// The members with this node number: those that vote, and those that do not.
    fn members_numbered(&self, node: NodeId) -> (BTreeSet<RaftId>, BTreeSet<RaftId>) {
        let membership = self.metrics(|metrics| metrics.membership_config.clone());
        let ids = membership.nodes().filter(|(_, member)| member.node == node).map(|(id, _)| *id);
        ids.partition(|id| membership.voter_ids().any(|voter| voter == *id))
    }

    /// On the leader: takes a node in as a learner, in the place of any earlier learner with its number.
    pub(crate) async fn admit(&self, raft_id: RaftId, member: Member) -> Result<(), CallError> {
        let _one_at_a_time = self.changing_members.lock().await;
        let (node, (voters, mut learners)) = (member.node, self.members_numbered(member.node));
        if voters.contains(&raft_id) {
            return Ok(());
        }
        self.apply_whole_log().await?;
        let status = self.config.peers.status(self.config.peers.address_of(&member)).await?;
        self.check_peer_version(&status)?;
        // Two processes with one number would otherwise replace each other for ever.
        if status.identity.raft_id != raft_id {
            return Err(CallError::from_cause(format!("another process answers at the address of node {node}")));
        }
        learners.remove(&raft_id);
        self.change(Change::Batch(vec![Change::RemoveNodes(learners), Change::AddNodes([(raft_id, member)].into())]))
            .await?;
        tracing::info!(%node, "admitted a learner");
        Ok(())
    }

    /// On the leader: finishes a joint membership, and lets each learner vote once it has caught up.
    pub(crate) async fn tend_members(&self) -> Infallible {
        loop {
            let target = self.metrics(|metrics| metrics.last_applied.next_index());
            sleep(STEP).await;
            let _one_at_a_time = self.changing_members.lock().await;
            let Some(change) = self.next_change(target).filter(|_| self.is_leading()) else { continue };
            match self.change(change).await {
                Ok(()) => tracing::info!(members = self.members().len(), "changed the voters"),
                Err(error) => tracing::warn!(%error, "could not change the voters yet"),
            }
        }
    }

    fn next_change(&self, applied_target: u64) -> Option<Change> {
        let membership = self.metrics(|metrics| metrics.membership_config.clone());
        if is_joint(&membership) {
            return membership.get_joint_config().last().cloned().map(Change::ReplaceAllVoters);
        }
        let (learner, node) = membership.membership().learner_ids().find_map(|id| {
            let node = membership.get_node(&id)?.node;
            let caught_up = |status: &Status| {
                status.identity.raft_id == id && status.applied + 1000 >= applied_target && status.applied > 0
            };
            self.sighting(node).current().is_some_and(caught_up).then_some((id, node))
        })?;
        let (replaced, _) = self.members_numbered(node);
        Some(Change::ReplaceAllVoters(
            membership.voter_ids().filter(|id| !replaced.contains(id)).chain([learner]).collect(),
        ))
    }

    /// Takes a node out of the cluster. The inner error is a refusal, which trying again will not change.
    pub async fn remove(&self, node: NodeId) -> Result<Result<(), String>, CallError> {
        if self.leader() == Some(node) && self.members().len() > 1 {
            self.transfer_leadership(None).await?.ok();
        }
        // A new leader takes no change until a majority has answered it.
        timeout(CHANGE_TIMEOUT, self.read_barrier())
            .await
            .map_err(|_| CallError::from_cause("the cluster has no leader"))?;
        self.ask_leader(Call::Remove(node.0), stream::empty().boxed()).await
    }

    pub(crate) async fn remove_member(&self, node: NodeId) -> Result<(), String> {
        let _one_at_a_time = self.changing_members.lock().await;
        let (voters, learners) = self.members_numbered(node);
        if voters.is_empty() && learners.is_empty() {
            return Err(format!("node {node} is not a member"));
        }
        let rest: Vec<_> = self.voters().into_iter().filter(|member| member.node != node).collect();
        let answering = rest.iter().filter(|member| member.sighting.current().is_some()).count();
        if 2 * answering <= rest.len() {
            return Err(format!(
                "without node {node} there would be no majority: {answering} of {} other voters answer",
                rest.len()
            ));
        }
        let change = Change::Batch(vec![Change::RemoveNodes(learners), Change::RemoveVoters(voters)]);
        self.change(change).await.map_err(|error| error.to_string())?;
        tracing::info!(%node, "removed a member");
        Ok(())
    }

    /// Makes `to` the leader, or else the most advanced other voter. The inner error is a refusal.
    pub async fn transfer_leadership(&self, to: Option<NodeId>) -> Result<Result<(), String>, CallError> {
        let before = self.leader();
        // Success changes the leader, which fails the call.
        if let Ok(outcome @ Err(_)) = self.ask_leader(Call::HandOver(to.to_form()), stream::empty().boxed()).await {
            return Ok(outcome);
        }
        let arrived = |leader: NodeId| to.map_or(Some(leader) != before, |to| to == leader);
        let wait = async {
            while !self.leader().is_some_and(arrived) {
                sleep(RETRY / 2).await;
            }
        };
        timeout(HAND_OVER_TIMEOUT, wait)
            .await
            .map(Ok)
            .map_err(|_| CallError::from_cause("the leadership has not moved in time"))
    }

    pub(crate) async fn hand_over(&self, to: Option<NodeId>) -> Result<(), String> {
        if to == Some(self.identity().node) {
            return Ok(());
        }
        let matched = self.metrics(|metrics| metrics.replication.clone()).unwrap_or_default();
        let members = self.members();
        let candidates =
            members.iter().filter(|member| member.role == Role::Voter && to.is_none_or(|to| to == member.node));
        let answering = candidates.filter_map(|member| Some(member.sighting.current()?.identity.raft_id));
        let successor = answering.max_by_key(|id| matched.get(id).copied()).ok_or_else(|| match to {
            Some(node) => format!("node {node} is not a voter that answers"),
            None => "no other voter answers".to_owned(),
        })?;
        self.raft.trigger().transfer_leader(successor).await.map_err(|error| error.to_string())
    }
}
