//! The commands that administer the cluster.

use bytes::Bytes;
use warren_ids::{ConnectionId, ExchangeName, Name, UserName, VhostName};

use crate::spec::{
    Component, Definitions, ImportFate, LinkParameter, OnConflict, Permissions, PlacementChange, Policy, PolicyKind,
    TopicPermissions, User, UserLimit, VhostLimit, VhostSpec, Wildcard,
};

/// A change to virtual hosts, users, policies or parameters. The broker checks who may make it.
#[derive(Clone, Debug)]
pub enum Administration {
    /// Creates or updates a virtual host, with its limits.
    PutVhost(VhostSpec),
    /// Creates or updates a virtual host, and leaves its limits unchanged.
    DescribeVhost(VhostSpec),
    LimitVhost {
        vhost: VhostName,
        limit: VhostLimit,
        value: Option<u64>,
    },
    DeleteVhost(VhostName),
    PutUser(User),
    /// Keeps the user's password, if there is such a user.
    PutUserTags {
        user: UserName,
        tags: Vec<Name>,
    },
    /// Changes a user who exists. What it keeps is as the machine has it, and not as given here.
    UpdateUser {
        user: User,
        keeps_password: bool,
        keeps_tags: bool,
    },
    /// The same for a virtual host, which also keeps its limits.
    UpdateVhost {
        spec: VhostSpec,
        keeps_description: bool,
        keeps_tags: bool,
        keeps_queue_type: bool,
    },
    DeleteUser(UserName),
    PutPermissions {
        vhost: VhostName,
        user: UserName,
        permissions: Permissions,
    },
    DeletePermissions {
        vhost: VhostName,
        user: UserName,
    },
    PutPolicy {
        vhost: VhostName,
        name: Name,
        policy: Policy,
    },
    DeletePolicy {
        vhost: VhostName,
        name: Name,
    },
    NameCluster(Name),
    /// The value is JSON.
    PutParameter {
        name: Name,
        value: String,
    },
    DeleteParameter(Name),
    /// Checks one part of an import, and keeps it. A part that fails, or the end of the connection, drops them all.
    StageImport(Definitions, OnConflict),
    /// Imports the parts that the connection has staged, and then this one.
    Import(Definitions, OnConflict),
    CloseConnections {
        connections: Vec<ConnectionId>,
        reason: String,
    },
    /// Begins a login to the console, which is known by the digest of its secret.
    BeginConsoleLogin {
        user: UserName,
        digest: Bytes,
    },
    EndConsoleLogin {
        user: UserName,
        digest: Bytes,
    },
    /// Only in the catalog.
    Place(PlacementChange),
    /// Only in the catalog: ties the data groups' shares of an import to the one that this connection has staged. Each
    /// is named by its connection, with a revision that its group is known to have.
    ShareImport(Vec<(ConnectionId, u64)>),
    /// Only in a [`Mirror`](super::Mirror).
    SettleImport(ConnectionId, ImportFate),
    /// Protects a virtual host from deletion, or ends that.
    ProtectVhost {
        vhost: VhostName,
        is_protected: bool,
    },
    LimitUser {
        user: UserName,
        limit: UserLimit,
        value: Option<u64>,
    },
    PutTopicPermissions {
        vhost: VhostName,
        user: UserName,
        permissions: TopicPermissions,
    },
    /// With no exchange, those on every one.
    DeleteTopicPermissions {
        vhost: VhostName,
        user: UserName,
        exchange: Option<ExchangeName>,
    },
    PutOperatorPolicy {
        vhost: VhostName,
        name: Name,
        policy: Policy,
    },
    DeleteOperatorPolicy {
        vhost: VhostName,
        name: Name,
    },
    /// Cancels this connection's consumers of all queues but these. It has a new token, with other scopes.
    RestrictConsumers(Vec<Wildcard>),
    /// Changes nothing. Its node is told if the virtual host's publishers must wait, as it is when a connection opens.
    RemindOfQuota(VhostName),
    /// Only in the catalog.
    PutLink(LinkParameter),
    DeleteLink {
        vhost: VhostName,
        component: Component,
        name: Name,
        /// That of the parameter that is meant. A shovel that has finished must not delete its successor.
        number: Option<u64>,
    },
}

impl Administration {
    pub fn put_policy(kind: PolicyKind, vhost: VhostName, name: Name, policy: Policy) -> Self {
        match kind {
            PolicyKind::Tenant => Self::PutPolicy { vhost, name, policy },
            PolicyKind::Operator => Self::PutOperatorPolicy { vhost, name, policy },
        }
    }

    pub fn delete_policy(kind: PolicyKind, vhost: VhostName, name: Name) -> Self {
        match kind {
            PolicyKind::Tenant => Self::DeletePolicy { vhost, name },
            PolicyKind::Operator => Self::DeleteOperatorPolicy { vhost, name },
        }
    }

    /// The kind of policy that it is about, if it is about one.
    pub(crate) fn policy_kind(&self) -> PolicyKind {
        match self {
            Self::PutOperatorPolicy { .. } | Self::DeleteOperatorPolicy { .. } => PolicyKind::Operator,
            _ => PolicyKind::Tenant,
        }
    }
}
