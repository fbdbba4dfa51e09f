//! Connections, channels and consumers. Only clients that have introduced themselves are shown: single calls over
//! gRPC or HTTP also have a connection in the machine, but are gone before anyone could look.
//!
//! Nor is anything shown that is being closed. A list still yields such a record, without a view, so that its reader
//! can count what it has looked at and go on from there.

use std::ops::Bound;

use warren_ids::ConnectionId;

use super::Sessions;
use super::channel::Channel;
use super::consumer::ConsumerState;
use crate::command::ConsumerKind;
use crate::epochs::Epochs;
use crate::ids::{ChannelId, ConsumerId, QueueId};
use crate::queues::{CountedPublisher, Holder};
use crate::topology::Topology;
use crate::traffic::{Flow, Meter};
use crate::view::{
    ChannelKey, ChannelView, ConnectionView, ConsumerKey, ConsumerView, HolderView, LinkView, PublisherView, QueueUse,
};

/// The sessions, with what is needed to name their nodes, virtual hosts and queues.
#[derive(Clone, Copy)]
pub(crate) struct SessionViews<'a> {
    pub sessions: &'a Sessions,
    pub epochs: &'a Epochs,
    pub topology: &'a Topology,
}

/// The ids after `after`, or else all.
fn following<K>(after: Option<K>) -> (Bound<K>, Bound<K>) {
    (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}

impl<'a> SessionViews<'a> {
    pub fn connections(
        self,
        after: Option<ConnectionId>,
    ) -> impl Iterator<Item = (ConnectionId, Option<ConnectionView>)> + use<'a> {
        self.sessions.connections.range(following(after)).map(move |(id, _)| (id, self.view_connection(id)))
    }

    pub fn channels_of(
        self,
        connection: ConnectionId,
        after: Option<ChannelKey>,
    ) -> impl Iterator<Item = (ChannelKey, Option<ChannelView>)> + use<'a> {
        let later = following(after.map(|key| key.0));
        let found = self.sessions.connections.get(connection);
        let ids = found.into_iter().flat_map(move |connection| connection.channels.range(later));
        ids.map(move |id| (ChannelKey(*id), self.view_channel(*id)))
    }

    pub fn consumers_on(
        self,
        channel: ChannelKey,
        after: Option<ConsumerKey>,
    ) -> impl Iterator<Item = (ConsumerKey, Option<ConsumerView>)> + use<'a> {
        let later = following(after.map(|key| key.0));
        let found = self.sessions.channels.get(channel.0);
        let ids = found.into_iter().flat_map(move |channel| channel.consumers.range(later));
        ids.map(move |id| (ConsumerKey(*id), self.view_consumer(*id)))
    }

    pub fn consumers(
        self,
        after: Option<ConsumerKey>,
    ) -> impl Iterator<Item = (ConsumerKey, Option<ConsumerView>)> + use<'a> {
        let later = self.sessions.consumers.range(following(after.map(|key| key.0)));
        later.map(move |(id, _)| (ConsumerKey(id), self.view_consumer(id)))
    }

    /// A queue's top publishers. The connections that have closed are summed by their origins.
    pub fn publishers_to(self, queue: QueueId) -> Vec<PublisherView> {
        let mut rows: Vec<(CountedPublisher, Option<ConnectionView>)> = Vec::new();
        for mut row in self.topology.queues[queue].publishers().iter().cloned() {
            let connection = row.publisher.connection.and_then(|id| self.view_connection(id));
            row.publisher.connection = connection.as_ref().map(|open| open.id);
            match rows.iter_mut().find(|(other, _)| other.publisher.is(&row.publisher)) {
                Some((sum, _)) => sum.absorb(&row),
                None => rows.push((row, connection)),
            }
        }
        let view = |(row, connection): (CountedPublisher, _)| {
            let origin = &row.publisher.origin;
            let mut traffic = Meter::default();
            traffic.merge(Flow::Published, row.published);
            PublisherView {
                user: origin.user.clone(),
                by_token: origin.by_token,
                connection,
                host: origin.host.clone(),
                client_name: origin.client_name.clone(),
                traffic,
                last_at_ms: row.last_at_ms,
            }
        };
        rows.into_iter().map(view).collect()
    }

    /// What a connection does with a queue, if anything. It goes through all the queue's consumers.
    pub fn use_of(self, connection: ConnectionId, id: QueueId) -> Option<QueueUse> {
        let queue = &self.topology.queues[id];
        let mut found = QueueUse {
            queue: queue.spec().name.clone(),
            is_owner: queue.owner() == Some(connection),
            consumers: 0,
            unacked: 0,
            traffic: Meter::default(),
        };
        let of_its_node = queue.consumers().iter().filter(|consumer| consumer.epoch == connection.epoch);
        for consumer in of_its_node.filter_map(|consumer| self.sessions.consumers.get(consumer)) {
            if consumer.connection == connection {
                found.consumers += 1;
                found.unacked += consumer.unacked;
                for flow in [Flow::Delivered, Flow::Redelivered, Flow::Acked] {
                    found.traffic.merge(flow, consumer.traffic.of(flow));
                }
            }
        }
        if let Some(row) = queue.publishers().iter().find(|row| row.publisher.connection == Some(connection)) {
            found.traffic.merge(Flow::Published, row.published);
        }
        (found.is_owner || found.consumers > 0 || found.traffic[Flow::Published] > 0).then_some(found)
    }

    fn view_connection(self, id: ConnectionId) -> Option<ConnectionView> {
        let connection = self.sessions.connections.get(id).filter(|connection| !connection.is_closing())?;
        Some(ConnectionView {
            id,
            node: self.epochs.iter().find(|(_, latest)| latest.epoch == id.epoch)?.0,
            vhost: self.topology.catalog.vhost(connection.vhost).name.clone(),
            user: connection.user.clone(),
            client: connection.client.clone()?,
            opened_at_ms: connection.opened_at_ms,
            channels: connection.channels.len(),
            by_token: connection.by_token,
            traffic: connection.traffic,
            socket: None,
        })
    }

    fn view_channel(self, id: ChannelId) -> Option<ChannelView> {
        let channel = self.sessions.channels.get(id).filter(|channel| channel.open)?;
        Some(ChannelView {
            connection: self.view_connection(channel.connection)?,
            number: channel.number,
            mode: channel.mode,
            consumers: channel.consumers.len(),
            unacked: channel.holds.values().sum::<u64>().saturating_sub(channel.unwritten.len()),
            prefetch: channel.prefetch,
            shared_prefetch: channel.shared_prefetch,
            key: ChannelKey(id),
            link: self.view_link(channel),
            traffic: channel.traffic,
            stats: Box::new(channel.stats),
        })
    }

    fn view_link(self, channel: &Channel) -> Option<LinkView> {
        let attachment = channel.attached.as_ref()?.attachment.clone();
        let link = channel.consumers.first().map(|id| self.sessions.consumers[*id].link).unwrap_or_default();
        Some(LinkView { attachment, delivery_count: link.delivery_count, credit: link.credit })
    }

    pub fn view_holder(self, Holder { message, channel, consumer, since_ms, retry_at_ms }: Holder) -> HolderView {
        let channel = self.sessions.channels.get(channel).filter(|_| retry_at_ms.is_none());
        let open = channel.filter(|channel| channel.open);
        HolderView {
            message,
            since_ms,
            retry_at_ms,
            is_leased: channel.is_some_and(|channel| !channel.leases.is_empty()),
            connection: open.and_then(|channel| self.view_connection(channel.connection)),
            channel_number: open.map(|channel| channel.number),
            consumer_tag: open.and(consumer).and_then(|id| Some(self.sessions.consumers.get(id)?.tag.clone())),
        }
    }

    pub fn view_consumer(self, id: ConsumerId) -> Option<ConsumerView> {
        let consumer = self.sessions.consumers.get(id)?;
        let queue = self.topology.queues.get(consumer.queue)?;
        let channel = self.sessions.channels.get(consumer.channel).filter(|channel| channel.open)?;
        Some(ConsumerView {
            connection: self.view_connection(channel.connection)?,
            channel_number: channel.number,
            queue: queue.spec().name.clone(),
            tag: consumer.tag.clone(),
            arguments: consumer.arguments.clone(),
            prefetch: consumer.prefetch,
            unacked: consumer.unacked,
            auto_ack: consumer.auto_ack,
            exclusive: consumer.exclusive,
            single_active: queue.settings().single_active,
            active: consumer.state != ConsumerState::Standby,
            timeout_ms: consumer.ack_timeout_ms(queue.settings()),
            credit: (consumer.kind == ConsumerKind::Link).then_some(consumer.link.credit),
            key: ConsumerKey(id),
            is_reader: consumer.is_reader(),
            traffic: consumer.traffic,
            oldest_unacked_ms: consumer.delivery_times.oldest_ms(),
            last_settled_ms: consumer.last_settled_ms,
        })
    }
}
