//! Definitions: many virtual hosts, users, queues and so on, imported all or nothing.

use std::sync::Arc;

use warren_format::{catalog, command, convert};

use crate::access::{Permissions, User, VhostLimit, VhostSpec};
use crate::command::{Administration, BindingSpec};
use crate::effect::Change;
use crate::exchange::ExchangeSpec;
use crate::policy::Policy;
use crate::queue::QueueSpec;
use crate::session::Caller;
use crate::storage::MemoryStorage;
use crate::{Error, Machine, Name};

/// Each tuple starts with the name of its virtual host.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub vhosts: Vec<VhostSpec>,
    pub limits: Vec<(Name, VhostLimit, Option<u64>)>,
    pub users: Vec<User>,
    pub permissions: Vec<(Name, Name, Permissions)>,
    pub policies: Vec<(Name, Name, Policy)>,
    pub queues: Vec<(Name, QueueSpec)>,
    pub exchanges: Vec<(Name, ExchangeSpec)>,
    pub bindings: Vec<(Name, BindingSpec)>,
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

fn within(item: impl std::fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| error.kind.because(format!("{item}: {error}"))
}

impl Machine {
    /// Rehearses on a copy of the topology, so that the very checks that could fail halfway have passed before.
    pub(crate) fn import(&mut self, definitions: Definitions, on_conflict: OnConflict) -> Result<Change, Error> {
        self.copy_topology().define(definitions.clone(), on_conflict)?;
        self.define(definitions, on_conflict)
    }

    /// Without bindings, policies and permissions, since nothing can be refused for those that exist.
    fn copy_topology(&self) -> Self {
        let mut copy = Self::load(Arc::new(MemoryStorage::default())).expect("an empty state has no version");
        copy.root.version = self.root.version;
        copy.root.parameters = self.root.parameters.clone();
        self.users("").for_each(|user| _ = copy.put_user(user.clone()));
        for (_, vhost) in self.vhosts.iter() {
            copy.put_vhost(vhost.spec.clone());
            let id = copy.vhost_ids[&vhost.spec.name];
            for (name, exchange) in &vhost.exchanges {
                if !copy.vhosts[id].exchanges.contains_key(name) {
                    copy.create_exchange(id, self.exchanges[*exchange].spec.clone());
                }
            }
            for queue in vhost.queues.values().map(|queue| &self.queues[*queue]) {
                let copied = copy.create_queue(id, queue.owner, queue.spec.clone());
                copy.queues[copied].earlier_spec = queue.earlier_spec.clone();
            }
        }
        copy
    }

    fn define(&mut self, definitions: Definitions, on_conflict: OnConflict) -> Result<Change, Error> {
        let Definitions {
            vhosts,
            limits,
            mut users,
            permissions,
            policies,
            queues,
            exchanges,
            bindings,
            parameters,
            cluster_name,
        } = definitions;
        // New administrators come first, so that they can take over from the last old one.
        users.sort_by_key(|user| !user.can_administer());
        let changes =
            (vhosts.into_iter().map(|vhost| (format!("vhost '{}'", vhost.name), Administration::DescribeVhost(vhost))))
                .chain(limits.into_iter().map(|(vhost, limit, value)| {
                    ("vhost limit".into(), Administration::LimitVhost { vhost, limit, value })
                }))
                .chain(users.into_iter().map(|user| (format!("user '{}'", user.name), Administration::PutUser(user))))
                .chain(permissions.into_iter().map(|(vhost, user, permissions)| {
                    (format!("permissions of '{user}'"), Administration::PutPermissions { vhost, user, permissions })
                }))
                .chain(policies.into_iter().map(|(vhost, name, policy)| {
                    (format!("policy '{name}'"), Administration::PutPolicy { vhost, name, policy })
                }))
                .chain(parameters.into_iter().map(|(name, value)| {
                    (format!("global parameter '{name}'"), Administration::PutParameter { name, value })
                }))
                .chain(cluster_name.map(|name| ("cluster_name".into(), Administration::NameCluster(name))));
        for (item, change) in changes {
            self.administer(change).map_err(within(item))?;
        }

        let mut kept = Vec::new();
        let mut unless_kept = |existed: bool, declared: Result<(), Error>| match declared {
            Err(conflict) if existed && on_conflict == OnConflict::Keep => {
                kept.push(conflict.text);
                Ok(())
            }
            declared => declared,
        };
        for (vhost, spec) in exchanges {
            let vhost = self.vhost_named(&vhost).map_err(within(format_args!("exchange '{}'", spec.name)))?;
            unless_kept(self.vhosts[vhost].exchanges.contains_key(&spec.name), self.declare_exchange(vhost, spec))?;
        }
        for (vhost, spec) in queues {
            let vhost = self.vhost_named(&vhost).map_err(within(format_args!("queue '{}'", spec.name)))?;
            let (existed, spec) =
                (self.vhosts[vhost].queues.contains_key(&spec.name), QueueSpec { exclusive: false, ..spec });
            unless_kept(existed, self.declare_queue(Caller::nobody(vhost), spec).map(drop))?;
        }
        for (vhost, spec) in bindings {
            let item = format!("binding from '{}'", spec.source);
            self.vhost_named(&vhost).and_then(|vhost| self.bind(Caller::nobody(vhost), spec)).map_err(within(item))?;
        }
        Ok(Change::Imported { kept })
    }
}
