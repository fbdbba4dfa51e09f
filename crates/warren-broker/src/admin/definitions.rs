//! Exporting definitions, and importing them all or nothing.

use std::collections::BTreeSet;

use warren_core::command::Administration;
use warren_core::spec::{Definitions, OnConflict, Target, User, UserTag, VhostSpec, is_reserved};
use warren_core::view::{ExchangeView, QueueView};
use warren_core::{Error, Machine, VhostName};

use super::{Admin, BindingView, NewUser, Parameters, PermissionsView, PolicyView, VhostScope};
use super::{bindings, policies, users};
use crate::Broker;
use crate::names::{check_new_exchange, check_new_queue};

/// The definitions of some virtual hosts at one moment, without exclusive queues and the standard exchanges.
#[derive(Default)]
pub struct Export {
    pub vhosts: Vec<VhostSpec>,
    pub policies: Vec<PolicyView>,
    pub queues: Vec<QueueView>,
    pub exchanges: Vec<ExchangeView>,
    pub bindings: Vec<BindingView>,
    /// `None` in the export of one virtual host.
    pub cluster: Option<ClusterExport>,
}

/// The definitions that only an export of the whole cluster has.
pub struct ClusterExport {
    pub users: Vec<User>,
    pub permissions: Vec<PermissionsView>,
    pub parameters: Parameters,
}

impl Export {
    fn add_vhost(&mut self, machine: &Machine, vhost: &VhostName) {
        let is_declared = |exchange: &ExchangeView| !exchange.spec.name.is_empty() && !is_reserved(&exchange.spec.name);
        let is_exclusive = |target: &Target| match target {
            Target::Queue(name) => machine.queue(vhost, name).is_some_and(|queue| queue.spec.exclusive),
            Target::Exchange(_) => false,
        };
        let specs = machine.bindings_in(vhost, 0).map(|(_, spec)| spec);
        self.vhosts.extend(machine.vhost(vhost).cloned());
        self.policies.extend(policies::policies_in(machine, vhost, ""));
        self.queues.extend(machine.queues_in(vhost, "").filter(|queue| !queue.spec.exclusive));
        self.exchanges.extend(machine.all_exchanges_in(vhost).filter(is_declared));
        self.bindings.extend(bindings::views(vhost, specs.filter(|spec| !is_exclusive(&spec.target))));
    }

    fn of_vhost(machine: &Machine, vhost: &VhostName) -> Self {
        let mut export = Self::default();
        export.add_vhost(machine, vhost);
        export
    }

    fn of_cluster(machine: &Machine) -> Self {
        let access = machine.access();
        let cluster = ClusterExport {
            users: access.users("").cloned().collect(),
            permissions: access.vhost_names().flat_map(|vhost| users::permissions_in(access, vhost, "")).collect(),
            parameters: Parameters::of(machine),
        };
        let mut export = Self { cluster: Some(cluster), ..Self::default() };
        for vhost in access.vhost_names() {
            export.add_vhost(machine, vhost);
        }
        export
    }
}

/// Definitions as a file gives them: with names that are not checked yet, and passwords that may be plain.
#[derive(Clone, Default)]
pub struct Import {
    pub users: Vec<NewUser>,
    /// Everything else.
    pub definitions: Definitions,
}

impl Import {
    /// Checks the names, leaves out the queues with reserved names, and hashes the passwords.
    pub(crate) async fn prepare(self, broker: &Broker) -> Result<Definitions, Error> {
        let Self { users, mut definitions } = self;
        check_names(&definitions)?;
        leave_out_reserved_queues(&mut definitions);
        for (index, user) in users.into_iter().enumerate() {
            let item = item_name("users", index, &user.name);
            definitions.users.push(user.hashed(broker).await.map_err(|error| error.within(item))?);
        }
        Ok(definitions)
    }
}

fn item_name(section: &str, index: usize, name: &str) -> String {
    format!("{section}[{index}] '{name}'")
}

fn check_names(definitions: &Definitions) -> Result<(), Error> {
    for (index, (vhost, spec)) in definitions.queues.iter().enumerate() {
        if !is_reserved(&spec.name) {
            check_new_queue(vhost, &spec.name).map_err(|error| error.within(item_name("queues", index, &spec.name)))?;
        }
    }
    for (index, (_, spec)) in definitions.exchanges.iter().enumerate() {
        check_new_exchange(&spec.name).map_err(|error| error.within(item_name("exchanges", index, &spec.name)))?;
    }
    Ok(())
}

/// Drops the queues with reserved names, and the bindings to them. An export has such queues if a server named them.
fn leave_out_reserved_queues(definitions: &mut Definitions) {
    let mut left_out = BTreeSet::new();
    for (vhost, spec) in definitions.queues.extract_if(.., |(_, spec)| is_reserved(&spec.name)) {
        tracing::warn!(
            vhost = vhost.as_str(),
            queue = spec.name.as_str(),
            "an import leaves out a queue with a reserved name, and the bindings to it"
        );
        left_out.insert((vhost, spec.name));
    }
    definitions.bindings.retain(|(vhost, spec)| match &spec.target {
        Target::Queue(queue) => !left_out.contains(&(vhost.clone(), queue.clone())),
        Target::Exchange(_) => true,
    });
}

impl Admin {
    pub async fn export(&self, scope: &VhostScope) -> Result<Export, Error> {
        self.require(UserTag::Administrator)?;
        match scope {
            VhostScope::Visible => Ok(self.broker.query(Export::of_cluster).await),
            VhostScope::Only(vhost) => self.read_vhost(vhost, Export::of_vhost).await,
        }
    }

    /// Imports definitions. A queue or an exchange that exists, and is not as they have it, refuses them all.
    pub async fn import(&self, import: Import) -> Result<(), Error> {
        self.require(UserTag::Administrator)?;
        let definitions = import.prepare(&self.broker).await?;
        self.broker.administer(Administration::Import(definitions, OnConflict::Refuse)).await.map(drop)
    }
}
