//! How each group is doing, as the peer monitor shows it to this node. None of it needs a majority.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use warren_core::spec::{GroupSpec, Origin};
use warren_core::{GroupId, NodeId, VhostName};
use warren_raft::{Role, Sighting};

use super::group_ref;
use crate::Broker;

/// A group, as this node last heard of it.
#[derive(Clone, Debug)]
pub struct GroupReport {
    pub id: GroupId,
    /// How many replicas it is to have.
    pub replicas: usize,
    pub vhosts: usize,
    pub leader: Option<NodeId>,
    pub state: GroupState,
    /// By their nodes' numbers.
    pub members: Vec<ReplicaReport>,
}

/// How a group is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Ok,
    /// It is whole, and a replica is on its way to another node.
    Moving,
    /// A majority answers, but a replica is down or missing, or there is no leader yet.
    Degraded,
    /// It has lost its majority.
    Unavailable,
}

/// One replica of a group.
#[derive(Clone, Debug)]
pub struct ReplicaReport {
    pub node: NodeId,
    pub role: Role,
    pub is_running: bool,
    /// The log entries by which it is behind the most advanced one.
    pub lag: Option<u64>,
}

impl GroupState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Moving => "moving",
            Self::Degraded => "degraded",
            Self::Unavailable => "unavailable",
        }
    }
}

impl GroupReport {
    /// The replicas that vote.
    pub fn voters(&self) -> impl Iterator<Item = &ReplicaReport> {
        self.members.iter().filter(|member| member.role != Role::Learner)
    }

    /// Whether it has a majority only with this node. As in RabbitMQ, a lone replica passes: no other could stand in.
    pub fn depends_on(&self, node: NodeId) -> bool {
        let voters = self.voters().count();
        let others = self.voters().filter(|voter| voter.node != node && voter.is_running).count();
        voters > 1 && self.voters().any(|voter| voter.node == node) && 2 * others <= voters
    }
}

/// What the replicas of a data group that answer say of it.
pub(super) struct Census {
    pub sightings: Vec<Sighting>,
    pub leader: Option<Sighting>,
    /// The nodes of the voters, by their Raft ids, as the best informed replica has them.
    voters: BTreeMap<u64, NodeId>,
}

impl Census {
    fn voter(&self, raft_id: u64) -> Option<&Sighting> {
        self.sightings.iter().find(|replica| replica.status.identity.raft_id == raft_id)
    }

    pub fn voter_nodes(&self) -> BTreeSet<NodeId> {
        self.voters.values().copied().collect()
    }

    pub fn answering_voters(&self) -> impl Iterator<Item = NodeId> {
        self.voters.keys().filter_map(|id| self.voter(*id)).map(|replica| replica.node)
    }

    pub fn has_majority(&self) -> bool {
        self.leader.is_some() || 2 * self.answering_voters().count() > self.voters.len()
    }

    fn members(&self, spec: &GroupSpec) -> Vec<ReplicaReport> {
        let furthest = self.sightings.iter().map(|replica| replica.status.applied).max().unwrap_or(0);
        let report = |node, role, replica: Option<&Sighting>| ReplicaReport {
            node,
            role,
            is_running: replica.is_some(),
            lag: replica.map(|replica| replica.status.lag(furthest)),
        };
        let leader_id = self.leader.as_ref().map(|leader| leader.status.identity.raft_id);
        let role = |id: u64| if Some(id) == leader_id { Role::Leader } else { Role::Voter };
        let mut members: Vec<_> =
            self.voters.iter().map(|(id, node)| report(*node, role(*id), self.voter(*id))).collect();
        for node in &spec.nodes {
            let replica = self.sightings.iter().find(|replica| replica.node == *node);
            match replica {
                Some(replica) if self.voters.contains_key(&replica.status.identity.raft_id) => {}
                None if self.voters.values().any(|voter| voter == node) => {}
                // With no replica to say otherwise, the nodes that it is to be on are its voters.
                _ => members.push(report(
                    *node,
                    if self.voters.is_empty() { Role::Voter } else { Role::Learner },
                    replica,
                )),
            }
        }
        members.sort_by_key(|member| member.node);
        members
    }

    fn state(&self, spec: &GroupSpec, nodes: usize) -> GroupState {
        let answering = self.answering_voters().count();
        if !self.has_majority() {
            GroupState::Unavailable
        } else if self.leader.is_none() || answering < self.voters.len().max(nodes.min(spec.replicas as usize)) {
            GroupState::Degraded
        } else if self.voter_nodes() != spec.nodes.iter().copied().collect() {
            GroupState::Moving
        } else {
            GroupState::Ok
        }
    }
}

impl Broker {
    pub(super) fn census(&self, id: GroupId, spec: &GroupSpec) -> Census {
        let sightings = self.node.sightings(group_ref(id, spec));
        let leading = sightings.iter().filter(|replica| replica.status.leading);
        let leader = leading.max_by_key(|replica| replica.status.term).cloned();
        let best = leader.as_ref().or_else(|| sightings.iter().max_by_key(|replica| replica.status.last_synced()));
        let mut voters = best.map(|replica| replica.status.voters.clone()).unwrap_or_default();
        if let (true, Some(Origin::Founders(founders))) = (voters.is_empty(), &spec.origin) {
            voters.extend(founders.iter().map(|(node, raft_id)| (*raft_id, *node)));
        }
        Census { sightings, leader, voters }
    }

    /// Whether a majority of a data group answers.
    pub(crate) fn has_majority(&self, id: GroupId) -> bool {
        self.placement().groups.get(&id).is_some_and(|spec| self.census(id, spec).has_majority())
    }

    /// Whether a data group has a majority, or is about to be started by nodes that answer.
    pub(crate) fn is_usable(&self, id: GroupId) -> bool {
        let placement = self.placement();
        let Some(spec) = placement.groups.get(&id) else { return false };
        let census = self.census(id, spec);
        // A founder that has yet to make its replica gives it the node's own id.
        let raft_id_of = |node: NodeId| match census.sightings.iter().find(|replica| replica.node == node) {
            Some(replica) => Some(replica.status.identity.raft_id),
            None => Some(self.node.catalog().peer_status(node).current()?.identity.raft_id),
        };
        census.has_majority()
            || match &spec.origin {
                Some(Origin::Founders(founders)) => {
                    2 * founders.iter().filter(|(node, id)| raft_id_of(**node) == Some(**id)).count() > founders.len()
                }
                Some(Origin::Heir(_)) | None => false,
            }
    }

    /// Whether some data group is down.
    pub(crate) fn waits_for_group(&self) -> bool {
        self.placement().groups.keys().any(|id| !self.is_usable(*id))
    }

    /// The virtual hosts whose group has lost its majority.
    pub(crate) fn unavailable_vhosts(&self) -> Vec<VhostName> {
        let down: BTreeSet<_> = self.placement().groups.keys().copied().filter(|id| !self.is_usable(*id)).collect();
        self.access().vhosts("").filter(|spec| down.contains(&spec.group())).map(|spec| spec.name.clone()).collect()
    }

    /// How many virtual hosts each group has, if it has any.
    pub(super) fn vhost_counts(&self) -> BTreeMap<GroupId, usize> {
        let mut counts = BTreeMap::new();
        self.access().vhosts("").for_each(|spec| *counts.entry(spec.group()).or_default() += 1);
        counts
    }

    /// The catalog, and then every data group.
    pub fn group_reports(&self) -> Vec<GroupReport> {
        let counts = self.vhost_counts();
        let vhosts_in = |id: GroupId| counts.get(&id).copied().unwrap_or(0);
        let catalog = self.catalog_report(vhosts_in(GroupId::CATALOG));
        let (nodes, placement) = (catalog.replicas, self.placement());
        let report = |(id, spec): (&GroupId, &GroupSpec)| {
            let census = self.census(*id, spec);
            GroupReport {
                id: *id,
                replicas: spec.replicas as usize,
                vhosts: vhosts_in(*id),
                leader: census.leader.as_ref().map(|leader| leader.node),
                state: match census.state(spec, nodes) {
                    GroupState::Unavailable if self.is_usable(*id) => GroupState::Degraded,
                    state => state,
                },
                members: census.members(spec),
            }
        };
        std::iter::once(catalog).chain(placement.groups.iter().map(report)).collect()
    }

    /// The leader of a virtual host's group, and the nodes whose replicas vote in it.
    pub fn holders_of(&self, vhost: &str) -> (Option<NodeId>, Vec<NodeId>) {
        let id = self.group_of(vhost);
        let (leader, members) = match self.placement().groups.get(&id) {
            Some(spec) => {
                let census = self.census(id, spec);
                (census.leader.as_ref().map(|leader| leader.node), census.members(spec))
            }
            None => {
                let catalog = self.catalog_report(0);
                (catalog.leader, catalog.members)
            }
        };
        let voters = members.iter().filter(|member| member.role != Role::Learner);
        (leader, voters.map(|voter| voter.node).collect())
    }

    fn catalog_report(&self, vhosts: usize) -> GroupReport {
        let members: Vec<_> = (self.node_reports().into_iter())
            .map(|node| ReplicaReport {
                node: node.node,
                role: node.role,
                is_running: node.running.is_some(),
                lag: node.lag,
            })
            .collect();
        let leader = members.iter().find(|member| member.role == Role::Leader).map(|member| member.node);
        let replicas = members.iter().map(|member| member.node).collect::<BTreeSet<_>>().len();
        let mut report = GroupReport { id: GroupId::CATALOG, replicas, vhosts, leader, state: GroupState::Ok, members };
        let answering = report.voters().filter(|voter| voter.is_running).count();
        if leader.is_none() && 2 * answering <= report.voters().count() {
            report.state = GroupState::Unavailable;
        } else if leader.is_none() || answering < report.voters().count() {
            report.state = GroupState::Degraded;
        }
        report
    }

    /// Whether each group that counts on this node has had it back since the start. A group that has lost its majority
    /// is not waited for: this node cannot help that, and its other groups need it.
    pub(crate) fn has_caught_up_in_groups(&self) -> bool {
        let me = self.node_id();
        let is_back_in = |(id, spec): (&GroupId, &GroupSpec)| {
            let census = self.census(*id, spec);
            if !census.has_majority() || !census.voter_nodes().contains(&me) || !spec.nodes.contains(&me) {
                return true;
            }
            let own = census.sightings.iter().find(|replica| replica.node == me);
            let keeps_up =
                own.zip(census.leader.as_ref()).is_some_and(|(own, leader)| own.status.keeps_up_with(&leader.status));
            keeps_up && census.answering_voters().any(|node| node == me)
        };
        let has_caught_up = &self.groups.has_caught_up;
        if !has_caught_up.load(Ordering::Relaxed) && self.placement().groups.iter().all(is_back_in) {
            has_caught_up.store(true, Ordering::Relaxed);
        }
        has_caught_up.load(Ordering::Relaxed)
    }
}
