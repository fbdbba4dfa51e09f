//! Bindings. Each queue also shows one from the default exchange, which the machine does not keep.

use warren_core::message::Table;
use warren_core::spec::{BindingSpec, Target};
use warren_core::{Error, ExchangeName, Machine, QueueName, VhostName, operation};

use super::{Admin, VhostScope};

/// A binding, with its virtual host.
#[derive(Clone, Debug)]
pub struct BindingView {
    pub vhost: VhostName,
    pub spec: BindingSpec,
}

fn default_binding(queue: &QueueName) -> BindingSpec {
    BindingSpec {
        source: ExchangeName::default(),
        target: Target::Queue(queue.clone()),
        key: queue.clone().into(),
        arguments: Table::default(),
    }
}

fn default_bindings(machine: &Machine, vhost: &str) -> impl Iterator<Item = BindingSpec> {
    machine.queues_in(vhost, "").map(|queue| default_binding(&queue.spec.name))
}

pub(super) fn views(vhost: &VhostName, specs: impl Iterator<Item = BindingSpec>) -> Vec<BindingView> {
    specs.map(|spec| BindingView { vhost: vhost.clone(), spec }).collect()
}

impl Admin {
    /// Lists bindings, with those of the default exchange.
    pub async fn bindings(&self, scope: &VhostScope) -> Result<Vec<BindingView>, Error> {
        self.gather(scope, |machine, vhost| {
            let declared = machine.bindings_in(vhost, 0).map(|(_, spec)| spec);
            views(vhost, default_bindings(machine, vhost).chain(declared))
        })
        .await
    }

    /// Lists some declared bindings, oldest first, each with the number that `after` takes.
    pub async fn binding_page(
        &self,
        vhost: &VhostName,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, BindingSpec)>, Error> {
        self.read_vhost(vhost, move |machine, vhost| machine.bindings_in(vhost, after).take(limit).collect()).await
    }

    /// Lists the bindings from an exchange. A missing exchange has none.
    pub async fn bindings_from(&self, vhost: &VhostName, source: ExchangeName) -> Result<Vec<BindingView>, Error> {
        self.read_vhost(vhost, move |machine, vhost| {
            if source.is_empty() {
                return views(vhost, default_bindings(machine, vhost));
            }
            views(vhost, machine.bindings_from(vhost, &source))
        })
        .await
    }

    /// Lists the bindings to a queue or an exchange. A missing target has none.
    pub async fn bindings_to(&self, vhost: &VhostName, target: Target) -> Result<Vec<BindingView>, Error> {
        self.read_vhost(vhost, move |machine, vhost| {
            let default = match &target {
                Target::Queue(name) => machine.queue(vhost, name).map(|_| default_binding(name)),
                Target::Exchange(_) => None,
            };
            views(vhost, default.into_iter().chain(machine.bindings_to(vhost, &target)))
        })
        .await
    }

    pub async fn bind(&self, vhost: &VhostName, spec: BindingSpec) -> Result<(), Error> {
        self.session(vhost)?.call(operation::bind(spec)).await
    }

    pub async fn unbind(&self, vhost: &VhostName, spec: BindingSpec) -> Result<(), Error> {
        self.session(vhost)?.call(operation::unbind(spec)).await
    }
}
