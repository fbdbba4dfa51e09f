//! The rules that span the catalog and the queues: declaring, binding and policies.

mod declaration;
mod policies;
mod queues;

pub(crate) use declaration::QueueRules;
pub(crate) use policies::{PolicyPass, check_policy};

use crate::catalog::{Catalog, Destination, check_binding_ends};
use crate::context::Context;
use crate::effect::Change;
use crate::error::{Error, ErrorKind};
use crate::ids::{Caller, ExchangeId, QueueId, VhostId};
use crate::queues::Queues;
use crate::spec::{BindingSpec, ExchangeSpec, Target};
use crate::storage::{Encoder, Loader};

/// All that clients act on. It keeps the two owners in step: each queue has its name in the catalog, and the settings
/// of its policy there, once any [`PolicyPass`] is done.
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

    pub fn declare_exchange(&mut self, cx: &mut Context, vhost: VhostId, spec: ExchangeSpec) -> Result<(), Error> {
        let is_new = self.catalog.find_exchange(vhost, &spec.name).is_none();
        self.catalog.declare_exchange(cx, vhost, spec)?;
        if is_new {
            self.queues.note_topology_change(cx, vhost);
        }
        Ok(())
    }

    fn binding_ends(&self, caller: Caller, spec: &BindingSpec) -> Result<(ExchangeId, Destination), Error> {
        check_binding_ends(spec)?;
        let source = self.catalog.exchange_named(caller.vhost, &spec.source)?;
        let destination = match &spec.target {
            Target::Queue(name) => Destination::Queue(self.accessible_queue(caller, name)?),
            Target::Exchange(name) => Destination::Exchange(self.catalog.exchange_named(caller.vhost, name)?),
        };
        Ok((source, destination))
    }

    /// Whether [`Self::bind`] would succeed, and add nothing.
    pub fn is_bound(&self, caller: Caller, spec: &BindingSpec) -> bool {
        let ends = self.binding_ends(caller, spec);
        let change = ends.and_then(|(source, destination)| self.catalog.check_binding(source, destination, spec));
        matches!(change, Ok(Change::Updated))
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

    pub fn configure_queue(&mut self, cx: &mut Context, id: QueueId) {
        cx.charge(4);
        let policies = self.catalog.policies_for_queue(cx, self.queues[id].vhost(), self.queues[id].spec());
        self.queues.configure(cx, id, policies);
    }
}
