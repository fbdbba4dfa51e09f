//! Reading the machine from outside. None of this changes it.
//!
//! Views own what they show, so that formatting a long list does not hold up `apply`.

mod browse;
mod sessions;

use std::collections::{BTreeMap, btree_map};
use std::ops::Bound;
use std::sync::Arc;

pub use browse::{Browsed, Page, Section};
pub use sessions::{ChannelView, ConnectionView, ConsumerView};

use crate::access::{Permissions, User, Vhost, VhostSpec};
use crate::command::{BindingSpec, Target};
use crate::exchange::{Destination, ExchangeSpec};
use crate::ids::{BindingId, ExchangeId};
use crate::message::Table;
use crate::policy::Policy;
use crate::queue::{Queue, QueueSpec};
use crate::traffic::Meter;
use crate::upgrade::Behaviour;
use crate::{Epoch, Lease, Machine, Name, NodeId, Version};

#[derive(Clone, Debug)]
pub struct QueueView {
    pub vhost: Name,
    pub spec: Arc<QueueSpec>,
    /// The name and the definition of the policy that applies.
    pub policy: Option<(Name, Table)>,
    pub ready: u64,
    pub ready_bytes: u64,
    pub unacked: u64,
    pub unacked_bytes: u64,
    /// Of the ready and the unacked, those that the queue would keep through a restart.
    pub persistent: u64,
    pub delayed: u64,
    /// The at-least-once dead letters that have no queue to go to yet.
    pub held_letters: u64,
    pub held_letter_bytes: u64,
    /// When the oldest ready message was enqueued.
    pub waiting_since_ms: Option<u64>,
    pub consumers: u64,
    pub traffic: Meter,
}

#[derive(Clone, Debug)]
pub struct ExchangeView {
    pub vhost: Name,
    pub spec: ExchangeSpec,
    pub policy: Option<Name>,
}

fn following<'a, V>(named: &'a BTreeMap<Name, V>, after: &str) -> btree_map::Range<'a, Name, V> {
    named.range::<str, _>((Bound::Excluded(after), Bound::Unbounded))
}

impl Machine {
    /// The version that the cluster has switched to.
    pub fn version(&self) -> Version {
        self.root.version
    }

    /// `None` until the cluster has been founded.
    pub fn cluster_name(&self) -> Option<&Name> {
        self.root.cluster_name.as_ref()
    }

    /// The latest stamp of any entry, in milliseconds since 1970.
    pub fn now_ms(&self) -> u64 {
        self.root.now_ms
    }

    /// A hash of every result so far. Replicas that have applied the same entries have the same.
    pub fn digest(&self) -> u64 {
        self.root.digest
    }

    pub fn last_epoch(&self) -> Epoch {
        self.root.last_epoch
    }

    pub fn lease(&self, node: NodeId) -> Option<Lease> {
        self.root.leases.get(&node).copied()
    }

    pub fn leases(&self) -> impl Iterator<Item = (NodeId, Lease)> {
        self.root.leases.iter().map(|(node, lease)| (*node, *lease))
    }

    pub fn access_version(&self) -> u64 {
        self.root.access_version
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.user_ids.get(name).map(|id| &self.users[*id].user)
    }

    pub fn permissions(&self, vhost: &str, user: &str) -> Option<&Permissions> {
        self.users[*self.user_ids.get(user)?].permissions.get(vhost)
    }

    /// Whether the user has a login to the console with that digest.
    pub fn has_session(&self, user: &str, digest: &[u8], now_ms: u64) -> bool {
        let mut sessions = self.user_ids.get(user).into_iter().flat_map(|id| &self.users[*id].sessions);
        sessions.any(|(known, until_ms)| known == digest && now_ms < *until_ms)
    }

    pub fn parameters(&self) -> &BTreeMap<Name, String> {
        &self.root.parameters
    }

    /// Of the whole cluster. A message counts as published once, however many queues it reaches.
    pub fn traffic(&self) -> &Meter {
        &self.root.traffic
    }

    /// The messages whose content is kept, each counted once.
    pub fn stored_messages(&self) -> u64 {
        self.root.contents.len()
    }

    /// The delayed messages that wait in their exchange, because it has no queue for them.
    pub fn unrouted_messages(&self) -> u64 {
        self.root.unrouted.as_ref().map_or(0, |unrouted| unrouted.entries.len())
    }

    /// Roughly the disk that the contents need.
    pub fn stored_bytes(&self) -> u64 {
        self.root.contents.bytes()
    }

    pub fn queue(&self, vhost: &str, name: &str) -> Option<QueueView> {
        let id = self.vhost_record(vhost)?.queues.get(name)?;
        Some(self.view_queue(&self.queues[*id]))
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueView> {
        self.queues.iter().map(|(_, queue)| self.view_queue(queue))
    }

    pub fn exchange(&self, vhost: &str, name: &str) -> Option<ExchangeView> {
        self.vhost_record(vhost)?.exchanges.get(name).map(|id| self.view_exchange(*id))
    }

    /// With the default exchange.
    pub fn all_exchanges_in(&self, vhost: &str) -> impl Iterator<Item = ExchangeView> {
        self.vhost_record(vhost)
            .into_iter()
            .flat_map(|vhost| vhost.exchanges.values())
            .map(|id| self.view_exchange(*id))
    }

    pub fn bindings_from(&self, vhost: &str, exchange: &str) -> impl Iterator<Item = BindingSpec> {
        let exchange = self.vhost_record(vhost).and_then(|vhost| vhost.exchanges.get(exchange));
        exchange.into_iter().flat_map(|id| self.exchanges[*id].outgoing.keys()).map(|id| self.view_binding(*id))
    }

    pub fn bindings_to(&self, vhost: &str, target: &Target) -> impl Iterator<Item = BindingSpec> {
        let ids = self.vhost_record(vhost).and_then(|vhost| match target {
            Target::Queue(name) => Some(&self.queues[*vhost.queues.get(name)?].bindings),
            Target::Exchange(name) => Some(&self.exchanges[*vhost.exchanges.get(name)?].incoming),
        });
        ids.into_iter().flatten().map(|id| self.view_binding(*id))
    }

    // The lists below are in the order of their names, from the first after `after`. A missing virtual host has none.

    pub fn queues_in(&self, vhost: &str, after: &str) -> impl Iterator<Item = QueueView> {
        self.vhost_record(vhost)
            .into_iter()
            .flat_map(move |vhost| following(&vhost.queues, after))
            .map(|(_, id)| self.view_queue(&self.queues[*id]))
    }

    /// Without the default exchange.
    pub fn exchanges_in(&self, vhost: &str, after: &str) -> impl Iterator<Item = &ExchangeSpec> {
        self.vhost_record(vhost)
            .into_iter()
            .flat_map(move |vhost| following(&vhost.exchanges, after))
            .map(|(_, id)| &self.exchanges[*id].spec)
    }

    pub fn policies_in(&self, vhost: &str, after: &str) -> impl Iterator<Item = (&Name, &Policy)> {
        self.vhost_record(vhost).into_iter().flat_map(move |vhost| following(&vhost.policies, after))
    }

    /// By user.
    pub fn permissions_in(&self, vhost: &str, after: &str) -> impl Iterator<Item = (&Name, &Permissions)> {
        following(&self.user_ids, after)
            .filter_map(move |(name, id)| Some((name, self.users[*id].permissions.get(vhost)?)))
    }

    pub fn vhosts(&self, after: &str) -> impl Iterator<Item = &VhostSpec> {
        following(&self.vhost_ids, after).map(|(_, id)| &self.vhosts[*id].spec)
    }

    pub fn users(&self, after: &str) -> impl Iterator<Item = &User> {
        following(&self.user_ids, after).map(|(_, id)| &self.users[*id].user)
    }

    /// Oldest first, each with the number that `after` takes.
    pub fn bindings_in(&self, vhost: &str, after: u64) -> impl Iterator<Item = (u64, BindingSpec)> {
        let vhost = self.vhost_ids.get(vhost).copied();
        let later = self.bindings.range((Bound::Excluded(BindingId(after)), Bound::Unbounded));
        let inside = later.filter(move |(_, binding)| Some(self.exchanges[binding.source].vhost) == vhost);
        inside.map(|(id, _)| (id.0, self.view_binding(id)))
    }

    fn view_binding(&self, id: BindingId) -> BindingSpec {
        let binding = &self.bindings[id];
        let target = match binding.destination {
            Destination::Queue(id) => Target::Queue(self.queues[id].spec.name.clone()),
            Destination::Exchange(id) => Target::Exchange(self.exchanges[id].spec.name.clone()),
        };
        let source = self.exchanges[binding.source].spec.name.clone();
        BindingSpec { source, target, key: binding.key.clone(), arguments: binding.arguments.clone() }
    }

    fn view_exchange(&self, id: ExchangeId) -> ExchangeView {
        let exchange = &self.exchanges[id];
        ExchangeView {
            vhost: self.vhosts[exchange.vhost].spec.name.clone(),
            spec: exchange.spec.clone(),
            policy: exchange.policy.clone(),
        }
    }

    pub fn vhost(&self, name: &str) -> Option<&VhostSpec> {
        self.vhost_record(name).map(|vhost| &vhost.spec)
    }

    fn vhost_record(&self, name: &str) -> Option<&Vhost> {
        self.vhost_ids.get(name).map(|id| &self.vhosts[*id])
    }

    fn view_queue(&self, queue: &Queue) -> QueueView {
        let vhost = &self.vhosts[queue.vhost];
        QueueView {
            vhost: vhost.spec.name.clone(),
            spec: queue.spec.clone(),
            policy: queue
                .policy
                .as_ref()
                .and_then(|name| Some((name.clone(), vhost.policies.get(name)?.definition.clone()))),
            ready: queue.backlog.len(),
            ready_bytes: queue.backlog.bytes(),
            persistent: match Behaviour::of(self.root.version).keeps_transient_messages(&queue.spec) {
                true => queue.backlog.len() + queue.unacked,
                false => queue.backlog.persistent_len() + queue.unacked_persistent,
            },
            unacked: queue.unacked,
            unacked_bytes: queue.unacked_bytes,
            consumers: queue.consumers.len() as u64,
            delayed: queue.delayed.len(),
            held_letters: queue.held_letter_count(),
            held_letter_bytes: queue.held_letter_bytes(),
            waiting_since_ms: (!queue.backlog.is_empty()).then_some(queue.waiting_since_ms),
            traffic: queue.traffic,
        }
    }
}
