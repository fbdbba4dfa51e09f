//! Reading the machine from outside. None of this changes it, and a missing virtual host has nothing in it.

use std::collections::BTreeMap;

use warren_format::{Convert, Version};
use warren_ids::{ConnectionId, Epoch, GroupId, Name, NodeId};

use super::Machine;
use crate::behaviour::Behaviour;
use crate::catalog::{Access, Catalog};
use crate::command::Mirror;
use crate::epochs::NodeEpoch;
use crate::error::Error;
use crate::ids::{Caller, ExchangeId, QueueId};
use crate::mirror::Mirrored;
use crate::queues::Queues;
use crate::sessions::SessionViews;
use crate::spec::{BindingSpec, ExchangeSpec, Policy, PolicyKind, Target, VhostSpec};
use crate::traffic::Meter;
use crate::view::{
    ChannelKey, ChannelView, ConnectionView, ConsumerKey, ConsumerView, ExchangeView, KeyChoice, KeyView,
    PublisherView, QueueUse, QueueView,
};

impl Machine {
    pub(super) fn catalog(&self) -> &Catalog {
        &self.state.topology.catalog
    }

    pub(super) fn all_queues(&self) -> &Queues {
        &self.state.topology.queues
    }

    pub(super) fn session_views(&self) -> SessionViews<'_> {
        SessionViews { sessions: &self.state.sessions, epochs: &self.state.epochs, topology: &self.state.topology }
    }

    fn find_queue(&self, vhost: &str, name: &str) -> Option<QueueId> {
        self.catalog().find_queue(self.catalog().find_vhost(vhost)?, name)
    }

    fn view_queue(&self, id: QueueId) -> QueueView {
        self.all_queues()[id].view(id, self.catalog(), self.state.cx.behaviour())
    }

    /// The version that the cluster has switched to.
    pub fn version(&self) -> Version {
        self.state.cx.version
    }

    /// The latest stamp of any entry, in milliseconds since 1970.
    pub fn now_ms(&self) -> u64 {
        self.state.cx.now_ms
    }

    /// A hash of every result so far. Replicas that have applied the same entries have the same.
    pub fn digest(&self) -> u64 {
        self.state.cx.digest()
    }

    /// The last epoch that any node has opened.
    pub fn last_epoch(&self) -> Epoch {
        self.state.epochs.last()
    }

    pub fn epoch_of(&self, node: NodeId) -> Option<NodeEpoch> {
        self.state.epochs.of(node)
    }

    pub fn epochs(&self) -> impl Iterator<Item = (NodeId, NodeEpoch)> {
        self.state.epochs.iter()
    }

    pub fn access(&self) -> &Access {
        self.catalog().access()
    }

    /// How far this data group has followed the catalog.
    pub fn mirrored(&self) -> Mirrored {
        self.state.mirrored
    }

    /// The entry that brings this data group closer to the catalog, if it has anything to do now.
    pub fn next_mirror(&self, group: GroupId, catalog: &Access) -> Option<Mirror> {
        self.state
            .mirrored
            .next(group, catalog, self.access(), self.state.imports.undecided(), |vhost| self.state.is_deleting(vhost))
    }

    /// Grows with each change to [`Self::access`] after the bootstrap.
    pub fn access_version(&self) -> u64 {
        self.catalog().access_version()
    }

    /// `None` until the cluster has been bootstrapped.
    pub fn cluster_name(&self) -> Option<&Name> {
        self.access().cluster_name()
    }

    pub fn parameters(&self) -> &BTreeMap<Name, String> {
        self.catalog().parameters()
    }

    /// The traffic of the whole cluster. A message counts as published once, however many queues it reaches.
    pub fn traffic(&self) -> &Meter {
        &self.state.cx.traffic
    }

    /// The messages whose content is kept, each counted once.
    pub fn stored_messages(&self) -> u64 {
        self.all_queues().contents().len()
    }

    /// Roughly the disk that the contents need.
    pub fn stored_bytes(&self) -> u64 {
        self.all_queues().contents().bytes()
    }

    /// What counts against a virtual host's `max-bytes`.
    pub fn stored_bytes_in(&self, vhost: &str) -> u64 {
        self.catalog().find_vhost(vhost).map_or(0, |id| self.all_queues().contents().bytes_in(id))
    }

    /// Whether this group has the event exchange, and anything is bound to that.
    pub fn has_event_listeners(&self) -> bool {
        self.catalog().bound_event_exchange().is_some()
    }

    /// The delayed messages that wait in their exchange, because it has no queue for them.
    pub fn unrouted_messages(&self) -> u64 {
        self.all_queues().unrouted_count()
    }

    pub fn vhost(&self, name: &str) -> Option<&VhostSpec> {
        self.catalog().find_vhost(name).map(|id| self.catalog().vhost(id))
    }

    pub fn queue(&self, vhost: &str, name: &str) -> Option<QueueView> {
        self.find_queue(vhost, name).map(|id| self.view_queue(id))
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueView> {
        self.all_queues().iter().map(|(id, queue)| queue.view(id, self.catalog(), self.state.cx.behaviour()))
    }

    /// The queues of all virtual hosts, oldest first, each with the number that `after` takes.
    pub fn queues_after(&self, after: u64) -> impl Iterator<Item = (u64, QueueView)> {
        let later = self.all_queues().iter_after(after);
        later.map(|(id, queue)| (id.0, queue.view(id, self.catalog(), self.state.cx.behaviour())))
    }

    /// The last number given out. A virtual host, queue or binding that is created from now on gets a higher one.
    pub fn last_number(&self) -> u64 {
        self.state.cx.ids.to_form()
    }

    pub fn vhost_number(&self, name: &str) -> Option<u64> {
        self.catalog().find_vhost(name).map(|id| id.0)
    }

    pub fn queue_number(&self, vhost: &str, name: &str) -> Option<u64> {
        self.find_queue(vhost, name).map(|id| id.0)
    }

    pub fn exchange_number(&self, vhost: &str, name: &str) -> Option<u64> {
        self.catalog().find_exchange(self.catalog().find_vhost(vhost)?, name).map(|id| id.0)
    }

    /// The exchanges of all virtual hosts, oldest first, each with the number that `after` takes.
    pub fn exchanges_after(&self, after: u64) -> impl Iterator<Item = (u64, ExchangeView)> {
        let next = |last: &ExchangeId| self.catalog().exchange_after(*last).map(|(id, ..)| id);
        std::iter::successors(next(&ExchangeId(after)), next).map(|id| (id.0, self.catalog().view_exchange(id)))
    }

    /// How many exchanges a virtual host has, with the default exchange.
    pub fn exchange_count(&self, vhost: &str) -> u64 {
        self.catalog().find_vhost(vhost).map_or(0, |id| self.catalog().exchange_count(id))
    }

    pub fn exchange(&self, vhost: &str, name: &str) -> Option<ExchangeView> {
        let catalog = self.catalog();
        catalog.find_exchange(catalog.find_vhost(vhost)?, name).map(|id| catalog.view_exchange(id))
    }

    /// A virtual host's exchanges, with the default exchange.
    pub fn all_exchanges_in(&self, vhost: &str) -> impl Iterator<Item = ExchangeView> {
        self.catalog().find_vhost(vhost).into_iter().flat_map(|id| self.catalog().all_exchanges_in(id))
    }

    /// Oldest first, each with the number that `after` takes, as are the next two lists.
    pub fn bindings_from(&self, vhost: &str, exchange: &str, after: u64) -> impl Iterator<Item = (u64, BindingSpec)> {
        let found = self.catalog().find_vhost(vhost).and_then(|id| self.catalog().find_exchange(id, exchange));
        found.into_iter().flat_map(move |id| self.catalog().bindings_from(id, after))
    }

    pub fn bindings_to(&self, vhost: &str, target: &Target, after: u64) -> impl Iterator<Item = (u64, BindingSpec)> {
        self.catalog().find_vhost(vhost).into_iter().flat_map(move |id| self.catalog().bindings_to(id, target, after))
    }

    pub fn bindings_in(&self, vhost: &str, after: u64) -> impl Iterator<Item = (u64, BindingSpec)> {
        self.catalog().find_vhost(vhost).into_iter().flat_map(move |id| self.catalog().bindings_in(id, after))
    }

    /// In the order of their names, from the first after `after`, as are the next three lists.
    pub fn vhosts(&self, after: &str) -> impl Iterator<Item = &VhostSpec> {
        self.catalog().vhosts(after)
    }

    pub fn queues_in(&self, vhost: &str, after: &str) -> impl Iterator<Item = QueueView> {
        self.catalog()
            .find_vhost(vhost)
            .into_iter()
            .flat_map(move |id| self.catalog().queues_after(id, after))
            .map(|id| self.view_queue(id))
    }

    /// A virtual host's exchanges, without the default exchange.
    pub fn exchanges_in(&self, vhost: &str, after: &str) -> impl Iterator<Item = &ExchangeSpec> {
        self.catalog().find_vhost(vhost).into_iter().flat_map(move |id| self.catalog().exchanges_in(id, after))
    }

    pub fn policies_in(&self, kind: PolicyKind, vhost: &str, after: &str) -> impl Iterator<Item = (&Name, &Policy)> {
        self.catalog().find_vhost(vhost).into_iter().flat_map(move |id| self.catalog().policies_in(kind, id, after))
    }

    /// Each with the key that `after` takes, and with no view if it is not shown, as are the next two lists.
    pub fn connections(
        &self,
        after: Option<ConnectionId>,
    ) -> impl Iterator<Item = (ConnectionId, Option<ConnectionView>)> {
        self.session_views().connections(after)
    }

    pub fn channels_of(
        &self,
        connection: ConnectionId,
        after: Option<ChannelKey>,
    ) -> impl Iterator<Item = (ChannelKey, Option<ChannelView>)> {
        self.session_views().channels_of(connection, after)
    }

    pub fn consumers_on(
        &self,
        channel: ChannelKey,
        after: Option<ConsumerKey>,
    ) -> impl Iterator<Item = (ConsumerKey, Option<ConsumerView>)> {
        self.session_views().consumers_on(channel, after)
    }

    /// The consumers of all virtual hosts.
    pub fn consumers(&self, after: Option<ConsumerKey>) -> impl Iterator<Item = (ConsumerKey, Option<ConsumerView>)> {
        self.session_views().consumers(after)
    }

    /// A queue's top publishers, the latest first.
    pub fn publishers_to(&self, vhost: &str, queue: &str) -> Vec<PublisherView> {
        self.find_queue(vhost, queue).map(|id| self.session_views().publishers_to(id)).unwrap_or_default()
    }

    /// Each queue of a virtual host from the first after `after`: its name, the number of consumers that were looked
    /// at, and what the connection does with it.
    pub fn queue_uses(
        &self,
        vhost: &str,
        connection: ConnectionId,
        after: &str,
    ) -> impl Iterator<Item = (&str, usize, Option<QueueUse>)> {
        let ids =
            self.catalog().find_vhost(vhost).into_iter().flat_map(move |id| self.catalog().queues_after(id, after));
        ids.map(move |id| {
            let queue = &self.all_queues()[id];
            (queue.spec().name.as_str(), queue.consumers().len(), self.session_views().use_of(connection, id))
        })
    }

    /// The keys of a queue's consumers, oldest first. That order has no cursor, so they are copied at once.
    pub fn consumers_of(&self, vhost: &str, queue: &str) -> Vec<ConsumerKey> {
        let Some(id) = self.find_queue(vhost, queue) else { return Vec::new() };
        self.all_queues()[id].consumers().iter().map(ConsumerKey).collect()
    }

    pub fn consumer(&self, key: ConsumerKey) -> Option<ConsumerView> {
        self.session_views().view_consumer(key.0)
    }

    /// Up to `count` keys of a queue as they stand at `now_ms`, the largest first.
    ///
    /// Unlike the other views, this reads the disk, where the changes that were last taken must have arrived.
    pub fn keys(
        &self,
        vhost: &str,
        name: &str,
        choice: &KeyChoice,
        count: usize,
        now_ms: u64,
    ) -> Result<Vec<KeyView>, Error> {
        let id = self.state.topology.keyed_queue(Caller::nobody(self.catalog().vhost_named(vhost)?), name)?;
        let view_holder = |holder| self.session_views().view_holder(holder);
        let now_ms = now_ms.max(self.now_ms());
        Ok(self.all_queues()[id].view_keys(&self.state.cx.disk, now_ms, choice, count, view_holder))
    }

    /// Whether a restart of the whole broker would now drop messages that it keeps in `version`.
    pub fn restart_would_lose_more_than_in(&self, version: Version) -> bool {
        let now = self.state.cx.behaviour();
        let then = Behaviour::of(version);
        self.all_queues().iter().filter(|(_, queue)| then.is_durable(queue.spec())).any(|(_, queue)| {
            let loses_queue = !now.is_durable(queue.spec());
            let loses_transient =
                then.keeps_transient_messages(queue.spec()) && !now.keeps_transient_messages(queue.spec());
            loses_queue && queue.waiting() + queue.unacked() > 0 || loses_transient && queue.holds_transient()
        })
    }

    /// Whether time counts against a durable queue's `x-expires`. Only a restart gives it back the time spent down.
    pub fn has_expiring_queues(&self) -> bool {
        self.all_queues().iter().any(|(_, queue)| queue.spec().durable && queue.unused_at_ms().is_some())
    }

    /// When each queue will have been unused for its `x-expires`.
    #[cfg(test)]
    pub(crate) fn expiry_times(&self) -> Vec<Option<u64>> {
        self.all_queues().iter().map(|(_, queue)| queue.unused_at_ms()).collect()
    }

    #[cfg(test)]
    pub(crate) fn is_open(&self, connection: ConnectionId, channel: crate::ids::ChannelId) -> bool {
        self.state.sessions.caller(connection, channel).is_some()
    }
}
