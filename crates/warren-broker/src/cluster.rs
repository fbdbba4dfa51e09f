//! The cluster's members, for fronts that must not know about Raft.

use warren_core::{Error, ErrorKind, Name, NodeId, Version};
use warren_raft::{ChangeError, MemberView};

use crate::host::NodeInfo;
use crate::resources::Usage;
use crate::{Alarms, Broker, Role, unavailable};

/// A member, as this node last heard of it.
pub struct NodeReport {
    pub node: NodeId,
    pub address: String,
    pub role: Role,
    /// The log entries by which it is behind the most advanced member.
    pub lag: Option<u64>,
    /// What it ran when it last answered.
    pub build: Option<Build>,
    /// Its resources and alarms, if it answers.
    pub running: Option<(Usage, Alarms)>,
    /// As it last said. Empty means none.
    pub zone: Name,
    /// Whether it is giving up its replicas, to be removed.
    pub is_leaving: bool,
}

/// A node's binary.
pub struct Build {
    /// Such as `0.2.0`.
    pub release: Name,
    /// The newest version that a cluster with this node can switch to.
    pub newest_version: Version,
}

impl Build {
    pub fn of(member: &MemberView) -> Option<Self> {
        let info = NodeInfo::of(&member.peer_status.status.as_ref()?.1)?;
        Some(Self { release: info.build, newest_version: info.newest_version })
    }
}

pub(crate) fn change_error(error: ChangeError) -> Error {
    match error {
        ChangeError::Refused(reason) => ErrorKind::Conflict.because(reason),
        ChangeError::Unconfirmed(error) => unavailable(&error.to_string()),
    }
}

/// The zone that a member last said it was in.
pub(crate) fn zone_of(member: &MemberView) -> Name {
    member
        .peer_status
        .status
        .as_ref()
        .and_then(|(_, status)| NodeInfo::of(status))
        .map(|info| info.zone)
        .unwrap_or_default()
}

impl Broker {
    pub fn members(&self) -> Vec<MemberView> {
        self.catalog.raft.members()
    }

    pub fn node_reports(&self) -> Vec<NodeReport> {
        let members = self.members();
        let applied = |member: &MemberView| member.peer_status.status.as_ref().map(|(_, status)| status.applied);
        let furthest = members.iter().filter_map(applied).max().unwrap_or(0);
        let report = |member: MemberView| NodeReport {
            lag: match member.peer_status.current() {
                Some(status) => Some(status.lag(furthest)),
                None => applied(&member).map(|applied| furthest - applied),
            },
            build: Build::of(&member),
            zone: zone_of(&member),
            is_leaving: self.placement().leaving.contains_key(&member.node),
            running: member.peer_status.current().and_then(NodeInfo::of).map(|info| (info.usage, info.alarms)),
            node: member.node,
            // A leader stays in office when it has lost its majority.
            role: match member.role {
                Role::Leader if !member.peer_status.current().is_some_and(|status| status.leading) => Role::Voter,
                role => role,
            },
            address: member.address,
        };
        members.into_iter().map(report).collect()
    }

    pub fn term(&self) -> u64 {
        self.catalog.raft.status().term
    }

    pub async fn remove_member(&self, node: NodeId) -> Result<(), Error> {
        let has_drained = self.drain(node).await?;
        match self.catalog.raft.remove(node).await {
            // The leader finishes a removal by itself, once the replicas have moved.
            Err(ChangeError::Refused(_)) if has_drained && !self.catalog.group().member_nodes().contains(&node) => {}
            removed => removed.map_err(change_error)?,
        }
        // So that this node shows the change, unless it is the one that has left.
        if node != self.node_id() {
            self.catch_up().await?;
        }
        Ok(())
    }

    pub async fn transfer_leadership(&self, to: Option<NodeId>) -> Result<(), Error> {
        self.catalog.raft.transfer_leadership(to).await.map_err(change_error)
    }
}
