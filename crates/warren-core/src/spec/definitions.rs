//! Definitions: many virtual hosts, users, queues and so on, imported all or nothing.

use warren_format::{catalog, command, convert};
use warren_ids::{Name, UserName, VhostName};

use super::{BindingSpec, ExchangeSpec, Permissions, Policy, QueueSpec, User, VhostLimit, VhostSpec};

/// Everything that one import declares, or one export lists.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub vhosts: Vec<VhostSpec>,
    pub limits: Vec<(VhostName, VhostLimit, Option<u64>)>,
    pub users: Vec<User>,
    pub permissions: Vec<(VhostName, UserName, Permissions)>,
    pub policies: Vec<(VhostName, Name, Policy)>,
    pub queues: Vec<(VhostName, QueueSpec)>,
    pub exchanges: Vec<(VhostName, ExchangeSpec)>,
    pub bindings: Vec<(VhostName, BindingSpec)>,
    /// Global parameters, each with its value in JSON.
    pub parameters: Vec<(Name, String)>,
    pub cluster_name: Option<Name>,
}

/// What to do about a queue or an exchange that exists, and is not as the definitions have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    Refuse,
    Keep,
}

convert! {
    struct Definitions as catalog::Definitions {
        vhosts, limits, users, permissions, policies, queues, exchanges, bindings, parameters, cluster_name,
    }
    enum OnConflict as command::OnConflict { Refuse, Keep }
}
