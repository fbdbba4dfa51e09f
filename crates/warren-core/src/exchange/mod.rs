//! Exchanges: declaring and deleting them.

mod binding;
mod consistent_hash;
mod headers;
mod route;
mod topic;
mod unrouted;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use warren_format::{catalog, convert, state};

pub(crate) use binding::{Binding, Destination};
pub(crate) use route::Route;
pub(crate) use unrouted::Unrouted;

use crate::ids::{BindingId, ExchangeId, VhostId};
use crate::message::Table;
use crate::queue::check_exchange_name;
use crate::storage::{Record, Space};
use crate::{Error, ErrorKind, Machine, Name, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    /// Routes as its `x-delayed-type` does, and delays each message by its `x-delay` header.
    Delayed,
}

impl ExchangeKind {
    const NAMES: [(Self, &str); 6] = [
        (Self::Direct, "direct"),
        (Self::Fanout, "fanout"),
        (Self::Topic, "topic"),
        (Self::Headers, "headers"),
        (Self::ConsistentHash, "x-consistent-hash"),
        (Self::Delayed, "x-delayed-message"),
    ];
}

impl std::str::FromStr for ExchangeKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::NAMES.iter().find(|(_, known)| *known == name).map(|(kind, _)| *kind);
        let fault = if name.is_empty() { "invalid" } else { "unknown" };
        found.ok_or_else(|| ErrorKind::Invalid.because(format!("{fault} exchange type '{name}'")))
    }
}

impl fmt::Display for ExchangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES.iter().filter(|(kind, _)| kind == self).try_for_each(|(_, name)| f.write_str(name))
    }
}

/// An exchange as it was declared.
#[derive(Clone, Debug, PartialEq)]
pub struct ExchangeSpec {
    pub name: Name,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
}

impl ExchangeSpec {
    /// [`ExchangeKind::Delayed`] only if the spec is invalid.
    pub(crate) fn routing(&self) -> ExchangeKind {
        let inner = || self.arguments.get("x-delayed-type")?.as_str()?.parse().ok();
        (self.kind == ExchangeKind::Delayed).then(inner).flatten().unwrap_or(self.kind)
    }

    pub fn durable(name: &str, kind: ExchangeKind) -> Self {
        Self {
            name: name.into(),
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Table::default(),
        }
    }
}

pub(crate) struct Exchange {
    pub vhost: VhostId,
    pub spec: ExchangeSpec,
    pub policy: Option<Name>,
    /// From the arguments or the policy.
    pub alternate: Option<Name>,

    // Derived from the bindings.
    /// The bindings from it, oldest first.
    pub outgoing: BTreeMap<BindingId, Destination>,
    pub outgoing_by_key: BTreeMap<Name, BTreeSet<(Destination, BindingId)>>,
    /// Those keys again, if it is a topic exchange.
    patterns: topic::Trie,
    pub incoming: BTreeSet<BindingId>,
}

convert! {
    enum ExchangeKind as catalog::ExchangeKind { Direct, Fanout, Topic, Headers, ConsistentHash, Delayed }
    struct ExchangeSpec as catalog::ExchangeSpec { name, kind, durable, auto_delete, internal, arguments }
    struct Exchange as state::Exchange {
        vhost, spec, policy, alternate;
        derived outgoing, outgoing_by_key, patterns, incoming
    }
}

impl Record for Exchange {
    const SPACE: Space = Space::EXCHANGES;
}

fn check_not_default(name: &str) -> Result<(), Error> {
    match name {
        "" => Err(ErrorKind::AccessRefused.because("operation not permitted on the default exchange")),
        _ => Ok(()),
    }
}

impl Machine {
    pub(crate) fn exchange_resource<'a>(&'a self, vhost: VhostId, name: &'a str) -> Resource<'a> {
        Resource::exchange(&self.vhosts[vhost].spec.name, name)
    }

    fn exchange_named(&self, vhost: VhostId, name: &str) -> Result<ExchangeId, Error> {
        self.vhosts[vhost].exchanges.get(name).copied().ok_or_else(|| self.exchange_resource(vhost, name).not_found())
    }

    pub(crate) fn exchange_to_publish_to(&self, vhost: VhostId, name: &str) -> Result<ExchangeId, Error> {
        let id = self.exchange_named(vhost, name)?;
        if self.exchanges[id].spec.internal {
            let exchange = self.exchange_resource(vhost, name);
            return Err(ErrorKind::AccessRefused.because(format!("cannot publish to internal {exchange}")));
        }
        Ok(id)
    }

    pub(crate) fn inspect_exchange(&self, vhost: VhostId, name: &str) -> Result<(), Error> {
        check_not_default(name)?;
        self.exchange_named(vhost, name).map(drop)
    }

    pub(crate) fn declare_exchange(&mut self, vhost: VhostId, spec: ExchangeSpec) -> Result<(), Error> {
        check_not_default(&spec.name)?;
        let resource = self.exchange_resource(vhost, &spec.name);
        if let Some(id) = self.vhosts[vhost].exchanges.get(&spec.name) {
            let current = &self.exchanges[*id].spec;
            resource.check_same("type", spec.kind, current.kind)?;
            resource.check_same("durable", spec.durable, current.durable)?;
            resource.check_same("auto_delete", spec.auto_delete, current.auto_delete)?;
            resource.check_same("internal", spec.internal, current.internal)?;
            if spec.kind == ExchangeKind::Delayed {
                resource.check_same_argument("x-delayed-type", &spec.arguments, &current.arguments)?;
            }
            return resource.check_same_argument("alternate-exchange", &spec.arguments, &current.arguments);
        }
        if spec.name.starts_with("amq.") {
            return Err(resource.reserved());
        }
        check_exchange_name(resource, &spec.arguments, "alternate-exchange")?;
        match spec.routing() {
            ExchangeKind::ConsistentHash => consistent_hash::check_arguments(&spec.arguments)?,
            ExchangeKind::Delayed => {
                return Err(
                    ErrorKind::Invalid.because("Invalid argument, 'x-delayed-type' must be an existing exchange type")
                );
            }
            _ => {}
        }
        self.create_exchange(vhost, spec);
        Ok(())
    }

    pub(crate) fn create_exchange(&mut self, vhost: VhostId, spec: ExchangeSpec) {
        let id = ExchangeId(self.root.ids.next());
        self.vhosts.derived_mut(vhost).exchanges.insert(spec.name.clone(), id);
        let (outgoing, outgoing_by_key, patterns, incoming) = Default::default();
        let exchange =
            Exchange { vhost, spec, policy: None, alternate: None, outgoing, outgoing_by_key, patterns, incoming };
        self.exchanges.insert(id, exchange);
        self.configure_exchange(id);
    }

    pub(crate) fn create_standard_exchanges(&mut self, vhost: VhostId) {
        use ExchangeKind::{Direct, Fanout, Headers, Topic};
        let standard = [
            ("", Direct),
            ("amq.direct", Direct),
            ("amq.fanout", Fanout),
            ("amq.topic", Topic),
            ("amq.headers", Headers),
        ];
        for (name, kind) in standard.into_iter().chain([("amq.match", Headers)]) {
            self.create_exchange(vhost, ExchangeSpec::durable(name, kind));
        }
    }

    pub(crate) fn delete_exchange_if(&mut self, vhost: VhostId, name: &str, unused: bool) -> Result<(), Error> {
        check_not_default(name)?;
        let resource = self.exchange_resource(vhost, name);
        if name.starts_with("amq.") {
            return Err(ErrorKind::AccessRefused.because(format!("deletion of system {resource} not allowed")));
        }
        let Some(&id) = self.vhosts[vhost].exchanges.get(name) else { return Ok(()) };
        if unused && !self.exchanges[id].outgoing.is_empty() {
            return Err(ErrorKind::Conflict.because(format!("{resource} in use")));
        }
        self.delete_exchange(id);
        Ok(())
    }

    pub(crate) fn delete_exchange(&mut self, id: ExchangeId) {
        let bindings = self.forget_exchange(id);
        self.remove_bindings(bindings);
    }

    /// Returns its bindings, which the caller must remove.
    fn forget_exchange(&mut self, id: ExchangeId) -> Vec<BindingId> {
        let Some(exchange) = self.exchanges.remove(id, &mut self.disk) else { return Vec::new() };
        self.vhosts.derived_mut(exchange.vhost).exchanges.remove(&exchange.spec.name);
        self.witness_exchange(id);
        exchange.outgoing.into_keys().chain(exchange.incoming).collect()
    }
}
