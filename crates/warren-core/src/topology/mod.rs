//! The rules that span the catalog and the queues: declaring, binding and policies.

mod queues;

use warren_ids::Name;

use crate::catalog::{Catalog, Destination};
use crate::context::Context;
use crate::effect::Change;
use crate::error::{Cause, Error, ErrorKind};
use crate::ids::{Caller, ExchangeId, QueueId, VhostId};
use crate::queues::Queues;
use crate::spec::{BindingSpec, ExchangeSpec, Policy, Target, check_name};
use crate::storage::{Encoder, Loader};

/// All that clients act on. It keeps the two owners in step: each queue has its name in the catalog, and the settings
/// of its policy there.
pub(crate) struct Topology {
    pub catalog: Catalog,
    pub queues: Queues,
}

impl Topology {
    pub fn load(loader: &Loader) -> Self {
        let queues = Queues::load(loader);
        let names = queues.iter().map(|(id, queue)| (id, queue.vhost(), queue.spec().name.clone()));
        Self { catalog: Catalog::load(loader, names), queues }
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.catalog.store(encoder);
        self.queues.store(encoder);
    }

    /// Fills an empty topology with all for which an import could be refused.
    pub fn copy_for_rehearsal(&self, cx: &mut Context, copy: &mut Self) {
        self.catalog.copy_for_rehearsal(cx, &mut copy.catalog);
        for (_, queue) in self.queues.iter() {
            if let Some(vhost) = copy.catalog.find_vhost(&self.catalog.vhost(queue.vhost()).name) {
                let id = copy.queues.create_like(cx, vhost, queue);
                copy.catalog.add_queue(id, vhost, queue.spec().name.clone());
            }
        }
    }

    pub fn declare_exchange(&mut self, cx: &mut Context, vhost: VhostId, spec: ExchangeSpec) -> Result<(), Error> {
        let is_new = self.catalog.find_exchange(vhost, &spec.name).is_none();
        self.catalog.declare_exchange(cx, vhost, spec)?;
        if is_new {
            self.queues.note_topology_change(cx, vhost);
        }
        Ok(())
    }

    fn binding_ends(&self, caller: Caller, spec: &BindingSpec) -> Result<(ExchangeId, Destination), Error> {
        let source = self.catalog.binding_source(caller.vhost, spec)?;
        let destination = match &spec.target {
            Target::Queue(name) => Destination::Queue(self.accessible_queue(caller, name)?),
            Target::Exchange(name) => Destination::Exchange(self.catalog.exchange_named(caller.vhost, name)?),
        };
        Ok((source, destination))
    }

    pub fn bind(&mut self, cx: &mut Context, caller: Caller, spec: BindingSpec) -> Result<(), Error> {
        let (source, destination) = self.binding_ends(caller, &spec)?;
        if self.catalog.bind(cx, source, destination, spec)? == Change::Created {
            self.queues.note_topology_change(cx, caller.vhost);
        }
        Ok(())
    }

    /// It is no error if there is no such binding, or if one of its ends is missing.
    pub fn unbind(&mut self, cx: &mut Context, caller: Caller, spec: &BindingSpec) -> Result<(), Error> {
        match self.binding_ends(caller, spec) {
            Ok((source, destination)) => self.catalog.unbind(cx, source, destination, spec),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Locked) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn put_policy(
        &mut self,
        cx: &mut Context,
        vhost: VhostId,
        name: &Name,
        policy: Policy,
    ) -> Result<Change, Error> {
        check_name("policy", name)?;
        cx.arguments().check_policy(&policy)?;
        let earlier = self.catalog.policy(vhost, name);
        let change = Change::after_replacing(earlier);
        if earlier != Some(&policy) {
            self.set_policy(cx, vhost, name, Some(policy));
        }
        Ok(change)
    }

    pub fn delete_policy(&mut self, cx: &mut Context, vhost: VhostId, name: &Name) -> Result<(), Error> {
        if self.catalog.policy(vhost, name).is_none() {
            return Err(Cause::UnknownPolicy(name.clone()).into());
        }
        self.set_policy(cx, vhost, name, None);
        Ok(())
    }

    /// A change of policies acts on the queues and exchanges at once.
    fn set_policy(&mut self, cx: &mut Context, vhost: VhostId, name: &Name, policy: Option<Policy>) {
        self.catalog.set_policy(cx, vhost, name, policy);
        for id in self.queues.ids_where(|queue| queue.vhost() == vhost) {
            self.configure_queue(cx, id);
        }
        self.catalog.configure_exchanges(cx, vhost);
        self.queues.note_topology_change(cx, vhost);
    }

    pub fn configure_queue(&mut self, cx: &mut Context, id: QueueId) {
        let policy = self.catalog.policy_for_queue(self.queues[id].vhost(), self.queues[id].spec());
        self.queues.configure(cx, id, policy);
    }
}
