//! Bindings, from an exchange to a queue or to another exchange.

use std::collections::BTreeSet;
use std::ops::Bound;

use warren_format::{convert, state};
use warren_ids::Name;
use warren_kv::Keyspace;
use warren_message::Table;

use super::exchanges::check_not_default;
use super::{Catalog, consistent_hash, headers};
use crate::context::Context;
use crate::effect::Change;
use crate::error::Error;
use crate::ids::{BindingId, ExchangeId, QueueId, VhostId};
use crate::spec::{BindingSpec, ExchangeKind, Target};
use crate::storage::{Record, spaces};

/// Where a binding leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Destination {
    Queue(QueueId),
    Exchange(ExchangeId),
}

/// A stored binding.
pub(super) struct Binding {
    pub source: ExchangeId,
    pub destination: Destination,
    pub key: Name,
    pub arguments: Table,
}

convert! {
    enum Destination as state::Destination { Queue(id), Exchange(id) }
    struct Binding as state::Binding { source, destination, key, arguments }
}

impl Record for Binding {
    const SPACE: Keyspace = spaces::BINDINGS;
}

impl Catalog {
    /// The exchange that a binding is from. Neither of its ends may be the default exchange.
    pub(crate) fn binding_source(&self, vhost: VhostId, spec: &BindingSpec) -> Result<ExchangeId, Error> {
        check_not_default(&spec.source)?;
        if let Target::Exchange(name) = &spec.target {
            check_not_default(name)?;
        }
        self.exchange_named(vhost, &spec.source)
    }

    fn find_binding(&self, source: ExchangeId, destination: Destination, spec: &BindingSpec) -> Option<BindingId> {
        let with_key = self.exchanges[source].outgoing_by_key.get(&spec.key)?;
        let candidates = with_key.range((destination, BindingId(0))..=(destination, BindingId(u64::MAX)));
        candidates.map(|(_, id)| *id).find(|id| self.bindings[*id].arguments.equivalent(&spec.arguments))
    }

    /// Adds a binding, unless there is such a one.
    pub(crate) fn bind(
        &mut self,
        cx: &mut Context,
        source: ExchangeId,
        destination: Destination,
        spec: BindingSpec,
    ) -> Result<Change, Error> {
        match self.exchanges[source].spec.routing() {
            ExchangeKind::Headers => headers::check_binding(&spec.arguments)?,
            ExchangeKind::ConsistentHash => consistent_hash::weight(&spec.key).map(|_| ())?,
            ExchangeKind::Direct | ExchangeKind::Fanout | ExchangeKind::Topic | ExchangeKind::Delayed => {}
        }
        if self.find_binding(source, destination, &spec).is_none() {
            let id = BindingId(cx.ids.next());
            self.bindings.insert(id, Binding { source, destination, key: spec.key, arguments: spec.arguments });
            self.index_binding(id);
            self.digest_binding(cx, id);
            return Ok(Change::Created);
        }
        Ok(Change::Updated)
    }

    pub(crate) fn unbind(
        &mut self,
        cx: &mut Context,
        source: ExchangeId,
        destination: Destination,
        spec: &BindingSpec,
    ) {
        self.remove_bindings(cx, self.find_binding(source, destination, spec));
    }

    pub(super) fn digest_binding(&self, cx: &mut Context, id: BindingId) {
        cx.digest_record(spaces::BINDINGS, id.0, self.bindings.get(id));
    }

    fn view_binding(&self, id: BindingId) -> BindingSpec {
        let binding = &self.bindings[id];
        let target = match binding.destination {
            Destination::Queue(id) => Target::Queue(self.queues[&id].name.clone()),
            Destination::Exchange(id) => Target::Exchange(self.exchanges[id].spec.name.clone()),
        };
        let source = self.exchanges[binding.source].spec.name.clone();
        BindingSpec { source, target, key: binding.key.clone(), arguments: binding.arguments.clone() }
    }

    pub(crate) fn bindings_from(&self, exchange: ExchangeId) -> impl Iterator<Item = BindingSpec> {
        self.exchanges[exchange].outgoing.keys().map(|id| self.view_binding(*id))
    }

    pub(crate) fn bindings_to(&self, vhost: VhostId, target: &Target) -> impl Iterator<Item = BindingSpec> + use<'_> {
        let ids = match target {
            Target::Queue(name) => self.find_queue(vhost, name).map(|id| &self.queues[&id].bindings),
            Target::Exchange(name) => self.find_exchange(vhost, name).map(|id| &self.exchanges[id].incoming),
        };
        ids.into_iter().flatten().map(|id| self.view_binding(*id))
    }

    /// Oldest first, each with the number that `after` takes.
    pub(crate) fn bindings_in(&self, vhost: VhostId, after: u64) -> impl Iterator<Item = (u64, BindingSpec)> {
        let later = self.bindings.range((Bound::Excluded(BindingId(after)), Bound::Unbounded));
        let inside = later.filter(move |(_, binding)| self.exchanges[binding.source].vhost == vhost);
        inside.map(|(id, _)| (id.0, self.view_binding(id)))
    }

    pub(super) fn index_binding(&mut self, id: BindingId) {
        let Binding { source, destination, ref key, .. } = self.bindings[id];
        let exchange = self.exchanges.derived_mut(source);
        exchange.outgoing.insert(id, destination);
        exchange.outgoing_by_key.entry(key.clone()).or_default().insert((destination, id));
        if exchange.spec.routing() == ExchangeKind::Topic {
            exchange.patterns.insert(key);
        }
        if let Some(bindings) = self.incoming_of(destination) {
            bindings.insert(id);
        }
    }

    fn incoming_of(&mut self, destination: Destination) -> Option<&mut BTreeSet<BindingId>> {
        match destination {
            Destination::Queue(id) => self.queues.get_mut(&id).map(|queue| &mut queue.bindings),
            Destination::Exchange(id) if self.exchanges.get(id).is_some() => {
                Some(&mut self.exchanges.derived_mut(id).incoming)
            }
            Destination::Exchange(_) => None,
        }
    }

    /// Removes bindings. It also deletes each auto-delete exchange that this leaves unbound, and so on up any chain.
    pub(super) fn remove_bindings(&mut self, cx: &mut Context, ids: impl IntoIterator<Item = BindingId>) {
        let mut doomed: Vec<_> = ids.into_iter().collect();
        while let Some(id) = doomed.pop() {
            let Some(Binding { source, destination, key, .. }) = self.bindings.remove(id, &mut cx.disk) else {
                continue;
            };
            self.digest_binding(cx, id);
            if let Some(bindings) = self.incoming_of(destination) {
                bindings.remove(&id);
            }
            if self.exchanges.get(source).is_none() {
                continue;
            }
            let exchange = self.exchanges.derived_mut(source);
            exchange.outgoing.remove(&id);
            let with_key = exchange.outgoing_by_key.entry(key.clone()).or_default();
            with_key.remove(&(destination, id));
            if with_key.is_empty() {
                exchange.outgoing_by_key.remove(&key);
                exchange.patterns.remove(&key);
            }
            if exchange.spec.auto_delete && exchange.outgoing.is_empty() {
                doomed.extend(self.forget_exchange(cx, source));
            }
        }
    }
}
