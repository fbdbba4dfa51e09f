//! The cluster's members, for fronts that must not know about Raft.

use bytes::Bytes;
use futures::stream::BoxStream;
use warren_core::{Error, ErrorKind, Name, NodeId, Version};
use warren_raft::{CallError, MemberView};

use crate::host::Note;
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
        let note = Note::of(&member.sighting.status.as_ref()?.1)?;
        Some(Self { release: note.build, newest_version: note.newest_version })
    }
}

fn outcome(result: Result<Result<(), String>, CallError>) -> Result<(), Error> {
    result.map_err(|error| unavailable(&error.to_string()))?.map_err(|refusal| ErrorKind::Conflict.because(refusal))
}

impl Broker {
    pub fn members(&self) -> Vec<MemberView> {
        self.replica.members()
    }

    pub fn node_reports(&self) -> Vec<NodeReport> {
        let members = self.members();
        let applied = |member: &MemberView| member.sighting.status.as_ref().map(|(_, status)| status.applied);
        let furthest = members.iter().filter_map(applied).max().unwrap_or(0);
        let report = |member: MemberView| NodeReport {
            lag: applied(&member).map(|applied| furthest - applied),
            build: Build::of(&member),
            running: member.sighting.current().and_then(Note::of).map(|note| (note.usage, note.alarms)),
            node: member.node,
            // A leader stays in office when it has lost its majority.
            role: match member.role {
                Role::Leader if !member.sighting.current().is_some_and(|status| status.leading) => Role::Voter,
                role => role,
            },
            address: member.address,
        };
        members.into_iter().map(report).collect()
    }

    pub fn term(&self) -> u64 {
        self.replica.status().term
    }

    pub async fn remove_member(&self, node: NodeId) -> Result<(), Error> {
        outcome(self.replica.remove(node).await)?;
        // So that this node shows the change, unless it is the one that has left.
        if node != self.node() {
            self.catch_up().await?;
        }
        Ok(())
    }

    pub async fn transfer_leadership(&self, to: Option<NodeId>) -> Result<(), Error> {
        outcome(self.replica.transfer_leadership(to).await)
    }

    /// The parts of a backup file.
    pub async fn backup(&self) -> Result<BoxStream<'static, Bytes>, Error> {
        self.catch_up().await?;
        self.replica.backup().await.map_err(|error| unavailable(&error.to_string()))
    }
}

/// What RabbitMQ's tools know a node by.
pub fn node_name(node: NodeId) -> String {
    format!("warren@node-{node}")
}
