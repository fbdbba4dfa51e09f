//! Connections, channels and consumers, and the deliveries that they hold.

mod channel;
mod connection;
mod consumer;
mod dispatch;
mod overdue;
mod receipt;
mod reply_to;
mod settle;
mod views;

use std::collections::{BTreeMap, VecDeque};

use warren_format::Convert;
use warren_ids::ConnectionId;

use channel::Channel;
use connection::Connection;
use consumer::Consumer;
use overdue::AckTimeouts;
pub(crate) use views::SessionViews;

use crate::ids::{ChannelId, ConsumerId, VhostId};
use crate::storage::{Encoder, Loader, Records};
use crate::timers::Timers;

/// Every client of every node. Each unacked delivery is on one channel until it is settled, and no consumer holds more
/// than its credit.
pub(crate) struct Sessions {
    connections: Records<ConnectionId, Connection>,
    channels: Records<ChannelId, Channel>,
    consumers: Records<ConsumerId, Consumer>,
    /// The channels with too many deliveries to settle in one entry, in their turn.
    settling: VecDeque<ChannelId>,
    /// How many deliveries are on lease.
    leased: u64,
    ack_timeouts: AckTimeouts,

    // These are derived from the records.
    lease_timers: Timers<ChannelId>,
    connections_by_vhost: BTreeMap<VhostId, u64>,
}

/// Why a connection, and so each of its consumers, is ending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Departure {
    /// The client or an operator has ended it.
    Chosen,
    NodeLost,
}

impl Sessions {
    pub fn load(loader: &Loader) -> Self {
        let connections: Records<ConnectionId, Connection> = Records::load(&loader.disk);
        let channels: Records<ChannelId, Channel> = Records::load(&loader.disk);
        let mut connections_by_vhost = BTreeMap::new();
        for (_, connection) in connections.iter() {
            *connections_by_vhost.entry(connection.vhost).or_default() += 1;
        }
        Self {
            lease_timers: Timers::new(channels.iter().filter_map(|(id, channel)| Some((channel.wake_at_ms?, id)))),
            connections_by_vhost,
            connections,
            channels,
            consumers: Records::load(&loader.disk),
            settling: loader.field(|root| &root.settling),
            leased: loader.field(|root| &root.leased),
            ack_timeouts: loader.field(|root| &root.ack_timeouts),
        }
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.connections.store(encoder);
        self.channels.store(encoder);
        self.consumers.store(encoder);
        self.ack_timeouts.0.store(encoder);
        encoder.root.settling = self.settling.to_form();
        encoder.root.leased = self.leased;
        encoder.root.ack_timeouts = self.ack_timeouts.to_form();
    }

    /// Whether earlier entries have left work undone.
    pub fn is_busy(&self) -> bool {
        !self.settling.is_empty()
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.lease_timers.next_ms().into_iter().chain(self.ack_timeouts.0.next_ms()).min()
    }
}
