//! Reading the machine from outside. None of this changes it, and a missing virtual host has nothing in it.

use std::collections::BTreeMap;

use warren_format::Version;
use warren_ids::{ConnectionId, Epoch, Name, NodeId};

use super::Machine;
use crate::behaviour::Behaviour;
use crate::catalog::{Access, Catalog};
use crate::epochs::NodeEpoch;
use crate::error::Error;
use crate::ids::{Caller, QueueId};
use crate::queues::Queues;
use crate::sessions::SessionViews;
use crate::spec::{BindingSpec, ExchangeSpec, Policy, Target, VhostSpec};
use crate::traffic::Meter;
use crate::view::{ChannelView, ConnectionView, ConsumerView, ExchangeView, Page, QueueView, Section};

impl Machine {
    fn catalog(&self) -> &Catalog {
        &self.state.topology.catalog
    }

    fn all_queues(&self) -> &Queues {
        &self.state.topology.queues
    }

    fn session_views(&self) -> SessionViews<'_> {
        SessionViews { sessions: &self.state.sessions, epochs: &self.state.epochs, topology: &self.state.topology }
    }

    fn find_queue(&self, vhost: &str, name: &str) -> Option<QueueId> {
        self.catalog().find_queue(self.catalog().find_vhost(vhost)?, name)
    }

    fn view_queue(&self, id: QueueId) -> QueueView {
        self.all_queues()[id].view(self.catalog(), self.state.cx.behaviour())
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
        self.all_queues().iter().map(|(_, queue)| queue.view(self.catalog(), self.state.cx.behaviour()))
    }

    pub fn exchange(&self, vhost: &str, name: &str) -> Option<ExchangeView> {
        let catalog = self.catalog();
        catalog.find_exchange(catalog.find_vhost(vhost)?, name).map(|id| catalog.view_exchange(id))
    }

    /// A virtual host's exchanges, with the default exchange.
    pub fn all_exchanges_in(&self, vhost: &str) -> impl Iterator<Item = ExchangeView> {
        self.catalog().find_vhost(vhost).into_iter().flat_map(|id| self.catalog().all_exchanges_in(id))
    }

    pub fn bindings_from(&self, vhost: &str, exchange: &str) -> impl Iterator<Item = BindingSpec> {
        let found = self.catalog().find_vhost(vhost).and_then(|id| self.catalog().find_exchange(id, exchange));
        found.into_iter().flat_map(|id| self.catalog().bindings_from(id))
    }

    pub fn bindings_to(&self, vhost: &str, target: &Target) -> impl Iterator<Item = BindingSpec> {
        self.catalog().find_vhost(vhost).into_iter().flat_map(move |id| self.catalog().bindings_to(id, target))
    }

    /// Oldest first, each with the number that `after` takes.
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

    pub fn policies_in(&self, vhost: &str, after: &str) -> impl Iterator<Item = (&Name, &Policy)> {
        self.catalog().find_vhost(vhost).into_iter().flat_map(move |id| self.catalog().policies_in(id, after))
    }

    pub fn connections(&self) -> impl Iterator<Item = ConnectionView> {
        self.session_views().connections()
    }

    pub fn channels_of(&self, connection: ConnectionId) -> impl Iterator<Item = ChannelView> {
        self.session_views().channels_of(connection)
    }

    pub fn consumers_on(&self, channel: &ChannelView) -> impl Iterator<Item = ConsumerView> + use<'_> {
        self.session_views().consumers_on(channel.id)
    }

    pub fn consumers_of(&self, vhost: &str, queue: &str) -> impl Iterator<Item = ConsumerView> {
        self.find_queue(vhost, queue).into_iter().flat_map(|id| self.session_views().consumers_of(id))
    }

    /// Unlike the other views, this reads the disk, where the changes that were last taken must have arrived.
    pub fn browse(&self, vhost: &str, name: &str, section: Section, from: u128, count: usize) -> Result<Page, Error> {
        let id = self.state.topology.accessible_queue(Caller::nobody(self.catalog().vhost_named(vhost)?), name)?;
        Ok(self.all_queues().browse(&self.state.cx.disk, id, section, from, count))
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

    #[cfg(test)]
    pub(crate) fn is_open(&self, connection: ConnectionId, channel: crate::ids::ChannelId) -> bool {
        self.state.sessions.caller(connection, channel).is_some()
    }
}
