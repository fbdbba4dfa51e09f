//! Bindings. Each queue also shows one from the default exchange, which the machine does not keep.

use std::ops::ControlFlow;

use warren_core::message::Table;
use warren_core::spec::{BindingSpec, Target};
use warren_core::{Error, ExchangeName, Machine, QueueName, VhostName, operation};

use super::{Admin, Page, Rows, VhostScope};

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

pub(super) fn view(vhost: &VhostName, spec: BindingSpec) -> BindingView {
    BindingView { vhost: vhost.clone(), spec }
}

fn read_default_bindings(
    machine: &Machine,
    vhost: &VhostName,
    after: QueueName,
    page: &mut Page<BindingView>,
) -> ControlFlow<QueueName> {
    let queues = machine.queues_in(vhost, &after);
    page.fill(queues.map(|queue| (queue.spec.name.clone(), Some(view(vhost, default_binding(&queue.spec.name))))))
}

fn add_declared(
    page: &mut Page<BindingView>,
    vhost: &VhostName,
    specs: impl Iterator<Item = (u64, BindingSpec)>,
) -> ControlFlow<u64> {
    page.fill(specs.map(|(number, spec)| (number, Some(view(vhost, spec)))))
}

impl Admin {
    /// Lists bindings. In each virtual host, those of the default exchange come first.
    pub fn bindings(&self, scope: &VhostScope) -> Result<Rows<BindingView>, Error> {
        self.list(scope, |machine, vhost, (queue, number): (QueueName, u64), page| {
            if number == 0 {
                read_default_bindings(machine, vhost, queue, page).map_break(|queue| (queue, 0))?;
            }
            let declared = machine.bindings_in(vhost, number);
            add_declared(page, vhost, declared).map_break(|number| (QueueName::default(), number))
        })
    }

    /// Lists some declared bindings, oldest first, each with the number that `after` takes.
    pub async fn binding_page(
        &self,
        vhost: &VhostName,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, BindingSpec)>, Error> {
        self.read_page(vhost, move |machine, vhost| machine.bindings_in(vhost, after).take(limit).collect()).await
    }

    /// Lists the bindings from an exchange. A missing exchange has none.
    pub fn bindings_from(&self, vhost: &VhostName, source: ExchangeName) -> Result<Rows<BindingView>, Error> {
        let scope = VhostScope::Only(vhost.clone());
        if source.is_empty() {
            return self.list(&scope, read_default_bindings);
        }
        self.list(&scope, move |machine, vhost, after: u64, page| {
            add_declared(page, vhost, machine.bindings_from(vhost, &source, after))
        })
    }

    /// Lists the bindings to a queue or an exchange. A missing target has none.
    pub fn bindings_to(&self, vhost: &VhostName, target: Target) -> Result<Rows<BindingView>, Error> {
        self.list(&VhostScope::Only(vhost.clone()), move |machine, vhost, after: u64, page: &mut Page<BindingView>| {
            if let Target::Queue(name) = &target
                && after == 0
            {
                page.add(machine.queue(vhost, name).map(|_| view(vhost, default_binding(name))));
            }
            add_declared(page, vhost, machine.bindings_to(vhost, &target, after))
        })
    }

    pub async fn bind(&self, vhost: &VhostName, spec: BindingSpec) -> Result<(), Error> {
        self.session(vhost)?.call(operation::bind(spec)).await
    }

    pub async fn unbind(&self, vhost: &VhostName, spec: BindingSpec) -> Result<(), Error> {
        self.session(vhost)?.call(operation::unbind(spec)).await
    }
}
