//! The types that openraft is instantiated with.

use std::fmt;

use bytes::Bytes;
use warren_format::{convert, log};
use warren_ids::NodeId;

use crate::runtime::Runtime;
use crate::storage::StateMachine;

openraft::declare_raft_types!(pub(crate) Types: D = Stamped, R = (), Node = Member, AsyncRuntime = Runtime);

/// A member's id in Raft. Unlike its node number, it is made anew with each empty disk.
pub(crate) type RaftId = u64;
pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type Entry = openraft::type_config::alias::EntryOf<Types>;
pub(crate) type LogId = openraft::type_config::alias::LogIdOf<Types>;
pub(crate) type Vote = openraft::type_config::alias::VoteOf<Types>;
pub(crate) type Membership = openraft::type_config::alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = openraft::type_config::alias::SnapshotMetaOf<Types>;

/// An application's entry, with the leader's time.
#[derive(Clone, Debug)]
pub struct Stamped {
    pub at_ms: u64,
    pub data: Bytes,
}

impl fmt::Display for Stamped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {}", self.data.len(), self.at_ms)
    }
}

/// What the Raft membership records about a member: its node number and its address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    pub node: NodeId,
    /// As it was when the member joined. A node's own peer list takes precedence.
    pub address: String,
}

convert! {
    struct Stamped as log::Stamped { at_ms, data }
    struct Member as log::Member { node, address }
}

/// Whether the membership is in the middle of a change, and so has two sets of voters.
pub(crate) fn is_joint(membership: &Membership) -> bool {
    membership.get_joint_config().len() > 1
}

/// A change to the members of a group.
pub(crate) type Change = openraft::ChangeMembers<RaftId, Member>;
