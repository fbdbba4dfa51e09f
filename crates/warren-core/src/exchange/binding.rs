//! Bindings, from an exchange to a queue or to another exchange.

use std::collections::BTreeSet;

use warren_format::{convert, state};

use super::{ExchangeKind, check_not_default, consistent_hash, headers};
use crate::command::{BindingSpec, Target};
use crate::ids::{BindingId, ExchangeId, QueueId};
use crate::message::Table;
use crate::session::Caller;
use crate::storage::{Record, Space};
use crate::{Error, ErrorKind, Machine, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Destination {
    Queue(QueueId),
    Exchange(ExchangeId),
}

pub(crate) struct Binding {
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
    const SPACE: Space = Space::BINDINGS;
}

impl Machine {
    fn binding_ends(&self, caller: Caller, spec: &BindingSpec) -> Result<(ExchangeId, Destination), Error> {
        check_not_default(&spec.source)?;
        if let Target::Exchange(name) = &spec.target {
            check_not_default(name)?;
        }
        let source = self.exchange_named(caller.vhost, &spec.source)?;
        let destination = match &spec.target {
            Target::Queue(name) => Destination::Queue(self.accessible_queue(caller, name)?),
            Target::Exchange(name) => Destination::Exchange(self.exchange_named(caller.vhost, name)?),
        };
        Ok((source, destination))
    }

    fn find_binding(&self, source: ExchangeId, destination: Destination, spec: &BindingSpec) -> Option<BindingId> {
        let with_key = self.exchanges[source].outgoing_by_key.get(&spec.key)?;
        let candidates = with_key.range((destination, BindingId(0))..=(destination, BindingId(u64::MAX)));
        candidates.map(|(_, id)| *id).find(|id| self.bindings[*id].arguments.equivalent(&spec.arguments))
    }

    pub(crate) fn bind(&mut self, caller: Caller, spec: BindingSpec) -> Result<(), Error> {
        let (source, destination) = self.binding_ends(caller, &spec)?;
        match self.exchanges[source].spec.routing() {
            ExchangeKind::Headers => headers::check_binding(&spec.arguments)?,
            ExchangeKind::ConsistentHash => consistent_hash::weight(&spec.key).map(|_| ())?,
            ExchangeKind::Direct | ExchangeKind::Fanout | ExchangeKind::Topic | ExchangeKind::Delayed => {}
        }
        if self.find_binding(source, destination, &spec).is_none() {
            let id = BindingId(self.root.ids.next());
            self.bindings.insert(id, Binding { source, destination, key: spec.key, arguments: spec.arguments });
            self.index_binding(id);
            self.witness_binding(id);
            self.note_topology_change(caller.vhost);
        }
        Ok(())
    }

    pub(crate) fn unbind(&mut self, caller: Caller, spec: &BindingSpec) -> Result<(), Error> {
        match self.binding_ends(caller, spec) {
            Ok((source, destination)) => self.remove_bindings(self.find_binding(source, destination, spec)),
            Err(Error { kind: ErrorKind::NotFound | ErrorKind::Locked, .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(crate) fn index_binding(&mut self, id: BindingId) {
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
            Destination::Queue(id) => Some(&mut self.queues.derived_mut(id).bindings),
            Destination::Exchange(id) if self.exchanges.get(id).is_some() => {
                Some(&mut self.exchanges.derived_mut(id).incoming)
            }
            Destination::Exchange(_) => None,
        }
    }

    /// Also deletes each auto-delete exchange that this leaves unbound, and so on up a chain of any length.
    pub(crate) fn remove_bindings(&mut self, ids: impl IntoIterator<Item = BindingId>) {
        let mut doomed: Vec<_> = ids.into_iter().collect();
        while let Some(id) = doomed.pop() {
            let Some(Binding { source, destination, key, .. }) = self.bindings.remove(id, &mut self.disk) else {
                continue;
            };
            self.witness_binding(id);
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
                doomed.extend(self.forget_exchange(source));
            }
        }
    }
}
