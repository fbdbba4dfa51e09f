//! Exchanges: declaring and deleting them.

use std::collections::BTreeSet;

use warren_format::{convert, state};
use warren_ids::{ExchangeName, Name};
use warren_kv::Keyspace;
use warren_message::Value;

use super::binding_index::BindingIndex;
use super::bindings::Leftovers;
use super::{Catalog, Destination, consistent_hash, federation_upstream, following};
use crate::arguments::check_exchange_name;
use crate::context::Context;
use crate::error::{Cause, Error, Resource};
use crate::ids::{BindingId, ExchangeId, VhostId};
use crate::notice::Notice;
use crate::spec::{
    AppliesTo, DEFAULT_VHOST, DeleteConditions, EVENT_EXCHANGE, ExchangeKind, ExchangeSpec, PolicyKind, is_reserved,
};
use crate::storage::{Record, spaces};
use crate::traffic::Meter;
use crate::view::{ExchangeView, UnroutableView};

/// An exchange, with indexes of its bindings.
pub(super) struct Exchange {
    pub vhost: VhostId,
    pub spec: ExchangeSpec,
    pub policy: Option<Name>,
    /// Its alternate exchange, from the arguments or the policy.
    pub alternate: Option<ExchangeName>,
    /// Missing until there has been any.
    pub traffic: Option<Box<Meter>>,
    pub unroutable: Option<Box<UnroutableView>>,

    // Derived from the bindings.
    pub outgoing: BindingIndex,
    pub incoming: BTreeSet<BindingId>,
}

convert! {
    struct Exchange as state::Exchange {
        vhost, spec, policy, alternate, traffic, unroutable;
        derived outgoing, incoming
    }
}

impl Record for Exchange {
    const SPACE: Keyspace = spaces::EXCHANGES;
}

pub(super) fn check_not_default(name: &str) -> Result<(), Error> {
    match name {
        "" => Err(Cause::DefaultExchange.into()),
        _ => Ok(()),
    }
}

fn event_exchange() -> ExchangeSpec {
    ExchangeSpec { internal: true, ..ExchangeSpec::durable(EVENT_EXCHANGE, ExchangeKind::Topic) }
}

/// The exchanges that a virtual host has from the start.
pub(crate) fn standard_exchanges(cx: &Context, vhost: &str) -> impl Iterator<Item = ExchangeSpec> + use<> {
    use ExchangeKind::{Direct, Fanout, Headers, Topic};
    let standard = [
        ("", Direct),
        ("amq.direct", Direct),
        ("amq.fanout", Fanout),
        ("amq.topic", Topic),
        ("amq.headers", Headers),
        ("amq.match", Headers),
    ];
    let events = (vhost == DEFAULT_VHOST && cx.behaviour().has_event_exchange()).then(event_exchange);
    standard.into_iter().map(|(name, kind)| ExchangeSpec::durable(name, kind)).chain(events)
}

/// Checks a declaration against the exchange that has its name, or as a new one if there is none.
pub(crate) fn check_exchange(vhost: &str, spec: &ExchangeSpec, current: Option<&ExchangeSpec>) -> Result<(), Error> {
    check_not_default(&spec.name)?;
    let resource = Resource::exchange(vhost, &spec.name);
    if let Some(current) = current {
        resource.check_same("type", spec.kind, current.kind)?;
        resource.check_same("durable", spec.durable, current.durable)?;
        resource.check_same("auto_delete", spec.auto_delete, current.auto_delete)?;
        resource.check_same("internal", spec.internal, current.internal)?;
        if spec.kind == ExchangeKind::Delayed {
            resource.check_same_argument("x-delayed-type", &spec.arguments, &current.arguments)?;
        }
        if spec.kind == ExchangeKind::FederationUpstream {
            resource.check_same_argument(federation_upstream::MAX_HOPS, &spec.arguments, &current.arguments)?;
        }
        return resource.check_same_argument("alternate-exchange", &spec.arguments, &current.arguments);
    }
    if is_reserved(&spec.name) {
        return Err(Cause::ReservedName(resource).into());
    }
    check_exchange_name(&resource, &spec.arguments, "alternate-exchange")?;
    match spec.routing() {
        ExchangeKind::ConsistentHash => consistent_hash::check_arguments(&spec.arguments),
        ExchangeKind::FederationUpstream => federation_upstream::check_arguments(&resource, &spec.arguments),
        ExchangeKind::Delayed => Err(Cause::UnknownDelayedType.into()),
        _ => Ok(()),
    }
}

/// Checks the declaration of an exchange that does not exist yet.
pub(crate) fn check_new_exchange(cx: &Context, vhost: &str, spec: &ExchangeSpec) -> Result<(), Error> {
    check_exchange(vhost, spec, None)?;
    if spec.routing() == ExchangeKind::ConsistentHash && cx.behaviour().checks_arguments_as_rabbitmq() {
        consistent_hash::check_header(&Resource::exchange(vhost, &spec.name), &spec.arguments)?;
    }
    Ok(())
}

impl Catalog {
    pub(crate) fn exchange_resource(&self, vhost: VhostId, name: &str) -> Resource {
        Resource::exchange(&self.vhosts[vhost].spec.name, name)
    }

    pub(crate) fn find_exchange(&self, vhost: VhostId, name: &str) -> Option<ExchangeId> {
        self.vhosts[vhost].exchanges.get(name).copied()
    }

    pub(crate) fn exchange_spec(&self, vhost: VhostId, name: &str) -> Option<&ExchangeSpec> {
        self.find_exchange(vhost, name).map(|id| &self.exchanges[id].spec)
    }

    pub(crate) fn exchange_count(&self, vhost: VhostId) -> u64 {
        self.vhosts[vhost].exchanges.len() as u64
    }

    /// The virtual host of an exchange, unless that has been deleted.
    pub(crate) fn vhost_of_exchange(&self, id: ExchangeId) -> Option<VhostId> {
        self.exchanges.get(id).map(|exchange| exchange.vhost)
    }

    pub(crate) fn exchange_named(&self, vhost: VhostId, name: &str) -> Result<ExchangeId, Error> {
        self.find_exchange(vhost, name).ok_or_else(|| Cause::NotFound(self.exchange_resource(vhost, name)).into())
    }

    pub(crate) fn exchange_to_publish_to(&self, vhost: VhostId, name: &str) -> Result<ExchangeId, Error> {
        let id = self.exchange_named(vhost, name)?;
        if self.exchanges[id].spec.internal {
            return Err(Cause::InternalExchange(self.exchange_resource(vhost, name)).into());
        }
        Ok(id)
    }

    pub(crate) fn inspect_exchange(&self, vhost: VhostId, name: &str) -> Result<(), Error> {
        check_not_default(name)?;
        self.exchange_named(vhost, name).map(drop)
    }

    /// Checks a declaration against the exchange that has its name, if there is one.
    pub(crate) fn check_existing_exchange(&self, vhost: VhostId, spec: &ExchangeSpec) -> Option<Result<(), Error>> {
        let current = self.exchange_spec(vhost, &spec.name)?;
        Some(check_exchange(&self.vhost(vhost).name, spec, Some(current)))
    }

    pub(crate) fn declare_exchange(
        &mut self,
        cx: &mut Context,
        vhost: VhostId,
        spec: ExchangeSpec,
    ) -> Result<(), Error> {
        if let Some(checked) = self.check_existing_exchange(vhost, &spec) {
            return checked;
        }
        let vhost_name = &self.vhost(vhost).name;
        check_new_exchange(cx, vhost_name, &spec)?;
        cx.outbox.notice(Notice::of_exchange("exchange.created", vhost_name, &spec));
        self.create_exchange(cx, vhost, spec);
        Ok(())
    }

    /// Gives the event exchange to a default virtual host that is from before there was one.
    pub(crate) fn add_event_exchange(&mut self, cx: &mut Context) {
        if let Some(vhost) =
            self.find_vhost(DEFAULT_VHOST).filter(|id| self.find_exchange(*id, EVENT_EXCHANGE).is_none())
        {
            self.create_exchange(cx, vhost, event_exchange());
        }
    }

    /// The event exchange with its virtual host, if anything is bound to it.
    pub(crate) fn bound_event_exchange(&self) -> Option<(VhostId, ExchangeId)> {
        let vhost = self.find_vhost(DEFAULT_VHOST)?;
        let exchange = self.find_exchange(vhost, EVENT_EXCHANGE)?;
        (!self.exchanges[exchange].outgoing.all.is_empty()).then_some((vhost, exchange))
    }

    pub(super) fn create_exchange(&mut self, cx: &mut Context, vhost: VhostId, spec: ExchangeSpec) {
        let id = ExchangeId(cx.ids.next());
        self.vhosts.derived_mut(vhost).exchanges.insert(spec.name.clone(), id);
        let exchange = Exchange {
            vhost,
            spec,
            policy: None,
            alternate: None,
            traffic: None,
            unroutable: None,
            outgoing: BindingIndex::default(),
            incoming: BTreeSet::new(),
        };
        self.exchanges.insert(id, exchange);
        self.configure_exchange(cx, id);
    }

    pub(crate) fn delete_exchange_if(
        &mut self,
        cx: &mut Context,
        vhost: VhostId,
        name: &str,
        conditions: DeleteConditions,
    ) -> Result<(), Error> {
        check_not_default(name)?;
        let resource = self.exchange_resource(vhost, name);
        if is_reserved(name) {
            return Err(Cause::SystemExchange(resource).into());
        }
        let Some(&id) = self.vhosts[vhost].exchanges.get(name) else { return Ok(()) };
        if conditions.if_unused && !self.exchanges[id].outgoing.all.is_empty() {
            return Err(Cause::InUse(resource).into());
        }
        self.delete_exchange(cx, id);
        Ok(())
    }

    pub(super) fn delete_exchange(&mut self, cx: &mut Context, id: ExchangeId) {
        let deleted = self.forget_exchange(cx, id);
        self.remove_leftovers(cx, deleted);
    }

    /// Removes an exchange, and returns it as the owner of the bindings that it leaves.
    pub(super) fn forget_exchange(&mut self, cx: &mut Context, id: ExchangeId) -> Destination {
        let deleted = Destination::Exchange(id);
        if let Some(Exchange { vhost, spec, outgoing, incoming, .. }) = self.exchanges.remove(id, &mut cx.disk) {
            self.vhosts.derived_mut(vhost).exchanges.remove(&spec.name);
            self.digest_exchange(cx, id);
            if !spec.name.is_empty() && !is_reserved(&spec.name) {
                cx.outbox.notice(Notice::about("exchange.deleted", &self.vhost(vhost).name, &spec.name));
            }
            self.keep_leftovers(deleted, Leftovers { outgoing, incoming, name: Some(spec.name.into()) });
        }
        deleted
    }

    pub(crate) fn delete_transient_exchanges(&mut self, cx: &mut Context) {
        for id in self.exchanges.ids_where(|exchange| !exchange.spec.durable) {
            self.delete_exchange(cx, id);
        }
    }

    /// The next exchange of any virtual host, with its name and the name of its policy.
    pub(crate) fn exchange_after(&self, last: ExchangeId) -> Option<(ExchangeId, VhostId, &str, Option<&Name>)> {
        let (id, exchange) = self.exchanges.after(last).next()?;
        Some((id, exchange.vhost, &exchange.spec.name, exchange.policy.as_ref()))
    }

    /// Applies its virtual host's policies to an exchange.
    pub(crate) fn configure_exchange(&mut self, cx: &mut Context, id: ExchangeId) {
        let exchange = &mut self.exchanges[id];
        let scopes = [AppliesTo::All, AppliesTo::Exchanges];
        let found = self.vhosts[exchange.vhost].policy_for(cx, PolicyKind::Tenant, &exchange.spec.name, &scopes);
        let found = found.filter(|_| !exchange.spec.name.is_empty());
        let tables = [&exchange.spec.arguments].into_iter().chain(found.map(|(_, policy)| &policy.definition));
        exchange.alternate =
            tables.filter_map(|table| table.get("alternate-exchange")).find_map(Value::as_str).map(ExchangeName::from);
        exchange.policy = found.map(|(name, _)| name.clone());
        self.digest_exchange(cx, id);
    }

    /// Folds in all but its traffic.
    fn digest_exchange(&self, cx: &mut Context, id: ExchangeId) {
        let settled = self.exchanges.get(id).map(|it| (it.spec.clone(), it.policy.clone(), it.alternate.clone()));
        cx.digest_record(spaces::EXCHANGES, id.0, settled.as_ref());
    }

    /// Counts a message that a client has published to the exchange, and the queues that it is routed to.
    pub(crate) fn count_publish(&mut self, cx: &Context, id: ExchangeId, queues: usize) {
        if cx.behaviour().keeps_more_statistics() {
            let traffic = self.exchanges[id].traffic.get_or_insert_default();
            traffic.count(ExchangeView::PUBLISH_IN, cx.now_ms);
            traffic.count_many(ExchangeView::PUBLISH_OUT, queues as u32, cx.now_ms);
        }
    }

    /// Counts a message that a client has published to the exchange, and that reaches no queue.
    pub(crate) fn count_unroutable(&mut self, cx: &Context, id: ExchangeId, routing_key: &[u8], is_returned: bool) {
        if !cx.behaviour().keeps_more_statistics() {
            return;
        }
        let unroutable = self.exchanges[id].unroutable.get_or_insert_default();
        let of_its_kind = if is_returned { &mut unroutable.returned } else { &mut unroutable.dropped };
        of_its_kind.add(1, cx.now_ms);
        unroutable.total += 1;
        unroutable.last_at_ms = Some(cx.now_ms);
        if unroutable.last_key.as_ref().is_none_or(|last| last.as_bytes() != routing_key) {
            unroutable.last_key = Some(Name::new(String::from_utf8_lossy(routing_key)));
        }
    }

    pub(crate) fn view_exchange(&self, id: ExchangeId) -> ExchangeView {
        let Exchange { vhost, spec, policy, traffic, unroutable, .. } = &self.exchanges[id];
        let applied = policy.as_ref().and_then(|name| self.policy(PolicyKind::Tenant, *vhost, name));
        ExchangeView {
            vhost: self.vhost(*vhost).name.clone(),
            spec: spec.clone(),
            policy: policy.clone(),
            policy_definition: applied.map(|policy| policy.definition.clone()).unwrap_or_default(),
            traffic: traffic.as_deref().copied().unwrap_or_default(),
            unroutable: unroutable.as_deref().cloned().unwrap_or_default(),
        }
    }

    /// In the order of their names, and so with the default exchange first.
    pub(crate) fn all_exchanges_in(&self, vhost: VhostId) -> impl Iterator<Item = ExchangeView> {
        self.vhosts[vhost].exchanges.values().map(|id| self.view_exchange(*id))
    }

    /// In the order of their names, from the first after `after`.
    pub(crate) fn exchanges_in(&self, vhost: VhostId, after: &str) -> impl Iterator<Item = &ExchangeSpec> + use<'_> {
        following(&self.vhosts[vhost].exchanges, after).map(|(_, id)| &self.exchanges[*id].spec)
    }
}
