//! Bindings, from an exchange to a queue or to another exchange.

use std::collections::BTreeSet;

use warren_format::{Convert, convert, state};
use warren_ids::Name;
use warren_kv::Keyspace;
use warren_message::Table;

use super::binding_index::BindingIndex;
use super::exchanges::check_not_default;
use super::{Catalog, consistent_hash, headers, local_random};
use crate::context::Context;
use crate::effect::Change;
use crate::error::{Cause, Error};
use crate::ids::{BindingId, ExchangeId, QueueId, VhostId};
use crate::limits;
use crate::notice::Notice;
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
    /// That of its ends.
    pub vhost: VhostId,
}

convert! {
    enum Destination as state::Destination { Queue(id), Exchange(id) }
    struct Binding as state::Binding { source, destination, key, arguments; derived vhost }
}

impl Record for Binding {
    const SPACE: Keyspace = spaces::BINDINGS;
}

/// The bindings that a deleted queue or exchange has left. Nobody sees or follows them, and sweeps remove them.
#[derive(Default)]
pub(super) struct Leftovers {
    pub outgoing: BindingIndex,
    pub incoming: BTreeSet<BindingId>,
    /// The name that it had, for the notices of the bindings that go at once. It is not stored, and so is forgotten
    /// before the entry ends.
    pub name: Option<Name>,
}

impl Leftovers {
    fn any(&self) -> Option<BindingId> {
        self.outgoing.all.keys().next_back().or(self.incoming.last()).copied()
    }
}

/// Checks that neither end of a binding is the default exchange.
pub(crate) fn check_binding_ends(spec: &BindingSpec) -> Result<(), Error> {
    check_not_default(&spec.source)?;
    match &spec.target {
        Target::Exchange(name) => check_not_default(name),
        Target::Queue(_) => Ok(()),
    }
}

/// Checks a binding's key and arguments, for the kind that its source routes as.
pub(crate) fn check_binding_for(routing: ExchangeKind, spec: &BindingSpec) -> Result<(), Error> {
    match routing {
        ExchangeKind::Headers => headers::check_binding(&spec.arguments),
        ExchangeKind::ConsistentHash => consistent_hash::weight(&spec.key).map(drop),
        ExchangeKind::LocalRandom => local_random::check_binding(spec),
        ExchangeKind::Direct
        | ExchangeKind::Fanout
        | ExchangeKind::Topic
        | ExchangeKind::Delayed
        | ExchangeKind::FederationUpstream => Ok(()),
    }
}

impl Catalog {
    fn find_binding(&self, source: ExchangeId, destination: Destination, spec: &BindingSpec) -> Option<BindingId> {
        let mut alike = self.exchanges[source].outgoing.alike(&spec.key, destination, &spec.arguments);
        alike.find(|id| self.bindings[*id].arguments.equivalent(&spec.arguments))
    }

    /// The arguments of each binding with the spec's source, target and key, oldest first.
    pub(crate) fn find_bindings(
        &self,
        cx: &mut Context,
        vhost: VhostId,
        spec: &BindingSpec,
    ) -> Result<Vec<Table>, Error> {
        let destination = match &spec.target {
            Target::Queue(name) => self.find_queue(vhost, name).map(Destination::Queue),
            Target::Exchange(name) => self.find_exchange(vhost, name).map(Destination::Exchange),
        };
        let Some((source, destination)) = self.find_exchange(vhost, &spec.source).zip(destination) else {
            return Ok(Vec::new());
        };
        let mut found = BTreeSet::new();
        let mut bytes = 0;
        for id in self.exchanges[source].outgoing.with_key_to(&spec.key, destination) {
            let size = self.bindings[id].arguments.to_form().len();
            cx.charge(1 + size as u64 / 64);
            bytes += size;
            found.insert(id);
            if found.len() > limits::FOUND_BINDINGS || bytes > limits::FOUND_BINDINGS_BYTES {
                return Err(Cause::TooManyBindingsFound(self.exchange_resource(vhost, &spec.source)).into());
            }
        }
        Ok(found.into_iter().map(|id| self.bindings[id].arguments.clone()).collect())
    }

    /// Checks a binding, and says what adding it would do.
    pub(crate) fn check_binding(
        &self,
        source: ExchangeId,
        destination: Destination,
        spec: &BindingSpec,
    ) -> Result<Change, Error> {
        check_binding_for(self.exchanges[source].spec.routing(), spec)?;
        Ok(Change::after_replacing(self.find_binding(source, destination, spec)))
    }

    /// Adds a binding, unless there is such a one.
    pub(crate) fn bind(
        &mut self,
        cx: &mut Context,
        source: ExchangeId,
        destination: Destination,
        spec: BindingSpec,
    ) -> Result<Change, Error> {
        if self.check_binding(source, destination, &spec)? == Change::Updated {
            return Ok(Change::Updated);
        }
        let exchange = &self.exchanges[source];
        let id = BindingId(cx.ids.next());
        let binding = Binding { source, destination, key: spec.key, arguments: spec.arguments, vhost: exchange.vhost };
        self.bindings.insert(id, binding);
        self.index_binding(id);
        self.digest_binding(cx, id);
        self.notice_binding(cx, "binding.created", id);
        Ok(Change::Created)
    }

    pub(crate) fn unbind(
        &mut self,
        cx: &mut Context,
        source: ExchangeId,
        destination: Destination,
        spec: &BindingSpec,
    ) {
        if let Some(unbound) = self.find_binding(source, destination, spec).and_then(|id| self.remove_binding(cx, id)) {
            self.remove_leftovers(cx, unbound);
        }
    }

    /// The name of one end of a binding, which may have been deleted.
    fn name_of(&self, end: Destination) -> Option<Name> {
        let present = match end {
            Destination::Queue(id) => self.queues.get(&id).map(|queue| queue.name.clone().into()),
            Destination::Exchange(id) => self.exchanges.get(id).map(|exchange| exchange.spec.name.clone().into()),
        };
        present.or_else(|| self.leftovers.get(&end)?.name.clone())
    }

    fn notice_binding(&self, cx: &mut Context, action: &'static str, id: BindingId) {
        let notice = || {
            let Binding { source, destination, key, arguments, vhost } = self.bindings.get(id)?;
            let target = match destination {
                Destination::Queue(_) => Target::Queue(self.name_of(*destination)?.into()),
                Destination::Exchange(_) => Target::Exchange(self.name_of(*destination)?.into()),
            };
            let source = self.name_of(Destination::Exchange(*source))?.into();
            let spec = BindingSpec { source, target, key: key.clone(), arguments: arguments.clone() };
            Some(Notice::of_binding(action, &self.vhosts.get(*vhost)?.spec.name, &spec))
        };
        if let Some(notice) = notice() {
            cx.outbox.notice(notice);
        }
    }

    pub(super) fn digest_binding(&self, cx: &mut Context, id: BindingId) {
        cx.charge(4);
        cx.digest_record(spaces::BINDINGS, id.0, self.bindings.get(id));
    }

    /// The binding with its number, unless one of its ends has been deleted.
    fn view_binding(&self, id: BindingId) -> Option<(u64, BindingSpec)> {
        let binding = &self.bindings[id];
        let target = match binding.destination {
            Destination::Queue(id) => Target::Queue(self.queues.get(&id)?.name.clone()),
            Destination::Exchange(id) => Target::Exchange(self.exchanges.get(id)?.spec.name.clone()),
        };
        let source = self.exchanges.get(binding.source)?.spec.name.clone();
        Some((id.0, BindingSpec { source, target, key: binding.key.clone(), arguments: binding.arguments.clone() }))
    }

    /// Oldest first, each with the number that `after` takes, as are the next two lists.
    pub(crate) fn bindings_from(&self, exchange: ExchangeId, after: u64) -> impl Iterator<Item = (u64, BindingSpec)> {
        let later = self.exchanges[exchange].outgoing.all.range(BindingId(after.saturating_add(1))..);
        later.filter_map(|(id, _)| self.view_binding(*id))
    }

    pub(crate) fn bindings_to(
        &self,
        vhost: VhostId,
        target: &Target,
        after: u64,
    ) -> impl Iterator<Item = (u64, BindingSpec)> + use<'_> {
        let ids = match target {
            Target::Queue(name) => self.find_queue(vhost, name).map(|id| &self.queues[&id].bindings),
            Target::Exchange(name) => self.find_exchange(vhost, name).map(|id| &self.exchanges[id].incoming),
        };
        let later = ids.into_iter().flat_map(move |ids| ids.range(BindingId(after.saturating_add(1))..));
        later.filter_map(|id| self.view_binding(*id))
    }

    pub(crate) fn bindings_in(&self, vhost: VhostId, after: u64) -> impl Iterator<Item = (u64, BindingSpec)> {
        let later = (vhost, BindingId(after.saturating_add(1)))..=(vhost, BindingId(u64::MAX));
        self.bindings_by_vhost.range(later).filter_map(|(_, id)| self.view_binding(*id))
    }

    pub(super) fn index_binding(&mut self, id: BindingId) {
        let binding = self.bindings.derived_mut(id);
        if self.exchanges.get(binding.source).is_some() {
            let exchange = self.exchanges.derived_mut(binding.source);
            binding.vhost = exchange.vhost;
            exchange.outgoing.insert(id, binding, Some(exchange.spec.routing()));
            self.bindings_by_vhost.insert((exchange.vhost, id));
        } else {
            self.leftovers.entry(Destination::Exchange(binding.source)).or_default().outgoing.insert(id, binding, None);
        }
        let destination = binding.destination;
        self.incoming_of(destination).insert(id);
    }

    fn incoming_of(&mut self, destination: Destination) -> &mut BTreeSet<BindingId> {
        let existing = match destination {
            Destination::Queue(id) => self.queues.get_mut(&id).map(|queue| &mut queue.bindings),
            Destination::Exchange(id) if self.exchanges.get(id).is_some() => {
                Some(&mut self.exchanges.derived_mut(id).incoming)
            }
            Destination::Exchange(_) => None,
        };
        existing.unwrap_or_else(|| &mut self.leftovers.entry(destination).or_default().incoming)
    }

    /// If that leaves an auto-delete exchange unbound, it is deleted too, and returned for its own leftovers.
    fn remove_binding(&mut self, cx: &mut Context, id: BindingId) -> Option<Destination> {
        self.notice_binding(cx, "binding.deleted", id);
        let binding = self.bindings.remove(id, &mut cx.disk)?;
        let source = Destination::Exchange(binding.source);
        self.digest_binding(cx, id);
        self.bindings_by_vhost.remove(&(binding.vhost, id));
        self.incoming_of(binding.destination).remove(&id);
        let is_unbound = match self.leftovers.get_mut(&source) {
            Some(leftovers) => {
                leftovers.outgoing.remove(id, &binding);
                false
            }
            None => {
                let exchange = self.exchanges.derived_mut(binding.source);
                exchange.outgoing.remove(id, &binding);
                exchange.spec.auto_delete && exchange.outgoing.all.is_empty()
            }
        };
        for end in [source, binding.destination] {
            if self.leftovers.get(&end).is_some_and(|leftovers| leftovers.any().is_none()) {
                self.leftovers.remove(&end);
            }
        }
        is_unbound.then(|| self.forget_exchange(cx, binding.source))
    }

    pub(super) fn keep_leftovers(&mut self, deleted: Destination, leftovers: Leftovers) {
        if leftovers.any().is_some() {
            self.leftovers.insert(deleted, leftovers);
        }
    }

    /// Removes the bindings of a deleted queue or exchange, and so on up any chain of auto-delete exchanges, as far as
    /// the budget allows.
    pub(super) fn remove_leftovers(&mut self, cx: &mut Context, deleted: Destination) {
        let mut deleted = vec![deleted];
        while let Some(last) = deleted.last().filter(|_| cx.may_go_on()) {
            match self.leftovers.get(last).and_then(Leftovers::any) {
                Some(id) => deleted.extend(self.remove_binding(cx, id)),
                None => drop(deleted.pop()),
            }
        }
        for end in deleted {
            self.leftovers.entry(end).and_modify(|leftovers| leftovers.name = None);
        }
    }

    /// Deletes an auto-delete exchange whose bindings are all leftovers. Otherwise a client could declare it, and then
    /// lose it to the sweep.
    pub(crate) fn finish_auto_delete(&mut self, cx: &mut Context, vhost: VhostId, name: &str) {
        let Some(id) = self.find_exchange(vhost, name).filter(|_| self.is_busy()) else { return };
        let exchange = &self.exchanges[id];
        if !exchange.spec.auto_delete {
            return;
        }
        let destinations = exchange.outgoing.all.values();
        let deleted = destinations.take_while(|destination| self.leftovers.contains_key(destination)).count();
        cx.charge_probes(deleted as u64);
        if deleted > 0 && deleted == exchange.outgoing.all.len() {
            self.delete_exchange(cx, id);
        }
    }

    pub(crate) fn sweep_leftovers(&mut self, cx: &mut Context) {
        while let Some(&deleted) = self.leftovers.keys().next().filter(|_| cx.may_go_on()) {
            self.remove_leftovers(cx, deleted);
        }
    }

    /// Whether earlier entries have left work undone.
    pub(crate) fn is_busy(&self) -> bool {
        !self.leftovers.is_empty()
    }
}
