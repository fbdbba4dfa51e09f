//! Connections, channels and consumers. Only clients that have introduced themselves are shown: single calls over
//! gRPC or HTTP also have a connection in the machine, but are gone before anyone could look.

use warren_ids::ConnectionId;

use super::Sessions;
use super::consumer::ConsumerState;
use crate::epochs::Epochs;
use crate::ids::{ChannelId, ConsumerId, QueueId};
use crate::topology::Topology;
use crate::view::{ChannelView, ConnectionView, ConsumerView};

/// The sessions, with what is needed to name their nodes, virtual hosts and queues.
#[derive(Clone, Copy)]
pub(crate) struct SessionViews<'a> {
    pub sessions: &'a Sessions,
    pub epochs: &'a Epochs,
    pub topology: &'a Topology,
}

impl<'a> SessionViews<'a> {
    pub fn connections(self) -> impl Iterator<Item = ConnectionView> + use<'a> {
        self.sessions.connections.iter().filter_map(move |(id, _)| self.view_connection(id))
    }

    pub fn channels_of(self, connection: ConnectionId) -> impl Iterator<Item = ChannelView> + use<'a> {
        let ids = self.sessions.connections.get(connection).into_iter().flat_map(|connection| &connection.channels);
        ids.filter_map(move |id| self.view_channel(*id))
    }

    pub fn consumers_on(self, channel: ChannelId) -> impl Iterator<Item = ConsumerView> + use<'a> {
        let ids = self.sessions.channels.get(channel).into_iter().flat_map(|channel| &channel.consumers);
        ids.filter_map(move |id| self.view_consumer(*id))
    }

    pub fn consumers_of(self, queue: QueueId) -> impl Iterator<Item = ConsumerView> + use<'a> {
        self.topology.queues[queue].consumers().iter().filter_map(move |id| self.view_consumer(*id))
    }

    fn view_connection(self, id: ConnectionId) -> Option<ConnectionView> {
        let connection = self.sessions.connections.get(id)?;
        Some(ConnectionView {
            id,
            node: self.epochs.iter().find(|(_, latest)| latest.epoch == id.epoch)?.0,
            vhost: self.topology.catalog.vhost(connection.vhost).name.clone(),
            user: connection.user.clone(),
            client: connection.client.clone()?,
            opened_at_ms: connection.opened_at_ms,
            channels: connection.channels.len(),
        })
    }

    fn view_channel(self, id: ChannelId) -> Option<ChannelView> {
        let channel = &self.sessions.channels[id];
        Some(ChannelView {
            connection: self.view_connection(channel.connection)?,
            number: channel.number,
            mode: channel.mode,
            consumers: channel.consumers.len(),
            unacked: channel.holds.values().sum::<u64>() - channel.unwritten.len(),
            prefetch: channel.prefetch,
            shared_prefetch: channel.shared_prefetch,
            id,
        })
    }

    fn view_consumer(self, id: ConsumerId) -> Option<ConsumerView> {
        let consumer = &self.sessions.consumers[id];
        let queue = &self.topology.queues[consumer.queue];
        let channel = &self.sessions.channels[consumer.channel];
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
        })
    }
}
