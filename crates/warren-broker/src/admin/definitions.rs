//! Exporting definitions, and importing them all or nothing.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use warren_core::spec::{Definitions, OnConflict, Target, User, UserTag, VhostSpec, is_reserved};
use warren_core::view::{ExchangeView, QueueView};
use warren_core::{Error, ExchangeName, Machine, QueueName, UserName, VhostName};

use super::{Admin, BindingView, NewUser, Page, Parameters, PermissionsView, PolicyView, Rows, VhostScope, VhostWalk};
use super::{bindings, policies, rows_of, users, vhosts};
use crate::Broker;
use crate::names::{check_new_exchange, check_new_queue};

/// The definitions of some virtual hosts, without exclusive queues and the standard exchanges.
///
/// It has only the users, virtual hosts, queues and bindings that existed when it began. If one of those is still there
/// when its list is read, then all that it depends on has been there throughout. So an export lacks nothing that it
/// refers to, provided that the lists are read in the order of these fields.
pub struct Export {
    /// `None` in the export of one virtual host.
    pub cluster: Option<ClusterExport>,
    /// The virtual hosts, for their limits.
    pub limits: Rows<VhostSpec>,
    pub policies: Rows<PolicyView>,
    pub queues: Rows<QueueView>,
    pub exchanges: Rows<ExchangeView>,
    pub bindings: Rows<BindingView>,
}

/// The definitions that only an export of the whole cluster has.
pub struct ClusterExport {
    pub users: Rows<User>,
    pub vhosts: Rows<VhostSpec>,
    pub permissions: Rows<PermissionsView>,
    pub parameters: Parameters,
}

/// When an export began, as [`Machine::last_number`] tells it.
#[derive(Clone, Copy)]
struct Beginning(u64);

impl Beginning {
    /// Whether the object with that number exists, and did so then.
    fn had(self, number: Option<u64>) -> bool {
        number.is_some_and(|number| number <= self.0)
    }

    fn exports(self, machine: &Machine, queue: &QueueView) -> bool {
        !queue.spec.exclusive && self.had(machine.queue_number(&queue.vhost, &queue.spec.name))
    }

    fn read_queues(
        self,
        machine: &Machine,
        vhost: &VhostName,
        after: QueueName,
        page: &mut Page<QueueView>,
    ) -> ControlFlow<QueueName> {
        let queues = machine.queues_in(vhost, &after);
        page.fill(queues.map(|queue| (queue.spec.name.clone(), self.exports(machine, &queue).then_some(queue))))
    }

    fn read_bindings(
        self,
        machine: &Machine,
        vhost: &VhostName,
        after: u64,
        page: &mut Page<BindingView>,
    ) -> ControlFlow<u64> {
        let is_exported = |target: &Target| match target {
            Target::Queue(name) => machine.queue(vhost, name).is_some_and(|queue| self.exports(machine, &queue)),
            Target::Exchange(_) => true,
        };
        let old = machine.bindings_in(vhost, after).take_while(|(number, _)| self.had(Some(*number)));
        page.fill(old.map(|(number, spec)| (number, is_exported(&spec.target).then(|| bindings::view(vhost, spec)))))
    }
}

fn read_declared_exchanges(
    machine: &Machine,
    vhost: &VhostName,
    after: ExchangeName,
    page: &mut Page<ExchangeView>,
) -> ControlFlow<ExchangeName> {
    let row = |name: &ExchangeName| machine.exchange(vhost, name).filter(|_| !is_reserved(name));
    page.fill(machine.exchanges_in(vhost, &after).map(|spec| (spec.name.clone(), row(&spec.name))))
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
        let only = match scope {
            VhostScope::Visible => None,
            VhostScope::Only(vhost) => {
                self.check_visible(vhost)?;
                Some(vhost.clone())
            }
        };
        let is_whole = only.is_none();
        let broker = &self.broker;
        let begin =
            |machine: &Machine| (Beginning(machine.last_number()), machine.access().clone(), Parameters::of(machine));
        let (beginning, access, parameters) = broker.query_page(begin).await;
        let walk = VhostWalk::new(only, move |machine, vhost| beginning.had(machine.vhost_number(vhost)));
        let cluster = is_whole.then(|| ClusterExport {
            users: self.users_where(access.clone(), |_, _| true),
            vhosts: rows_of(broker.pages_in(walk.clone(), vhosts::read_spec)),
            permissions: rows_of(broker.pages_in(walk.clone(), move |_, vhost, after: UserName, page| {
                users::read_permissions(&access, vhost, after, page)
            })),
            parameters,
        });
        Ok(Export {
            cluster,
            limits: rows_of(broker.pages_in(walk.clone(), vhosts::read_spec)),
            policies: rows_of(broker.pages_in(walk.clone(), policies::read_policies)),
            queues: rows_of(broker.pages_in(walk.clone(), move |machine, vhost, after: QueueName, page| {
                beginning.read_queues(machine, vhost, after, page)
            })),
            exchanges: rows_of(broker.pages_in(walk.clone(), read_declared_exchanges)),
            bindings: rows_of(broker.pages_in(walk, move |machine, vhost, after: u64, page| {
                beginning.read_bindings(machine, vhost, after, page)
            })),
        })
    }

    /// Imports definitions. A queue or an exchange that exists, and is not as they have it, refuses them all.
    pub async fn import(&self, import: Import) -> Result<(), Error> {
        self.require(UserTag::Administrator)?;
        let definitions = import.prepare(&self.broker).await?;
        self.broker.import(definitions, OnConflict::Refuse).await.map(drop)
    }
}
