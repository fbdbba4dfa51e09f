//! Connections, channels and consumers, and the deliveries that they hold.

mod attachment;
mod channel;
mod closing;
mod connection;
mod consumer;
mod counting;
mod credit;
mod delivery_times;
mod dispatch;
mod held;
mod link_credit;
mod overdue;
mod reader;
mod receipt;
mod reply_to;
mod review;
mod settle;
mod transaction;
mod views;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use warren_format::{Convert, convert, state};
use warren_ids::ConnectionId;

use attachment::Senders;
use channel::Channel;
pub(crate) use closing::Departure;
pub use connection::Opening;
use connection::{Connection, ConnectionCount};
use consumer::Consumer;
use counting::Run;
pub(crate) use held::Held;
use link_credit::Drains;
use overdue::AckTimeouts;
pub(crate) use review::ConsumerReview;
use transaction::Transaction;
pub(crate) use transaction::{CommitStep, StagedPublish};
pub(crate) use views::SessionViews;

use crate::ids::{ChannelId, ConsumerId, QueueId, TransactionId, VhostId};
use crate::queues::Publisher;
use crate::storage::{Encoder, Line, Loader, Records};
use crate::timers::Timers;

/// Every client of every node. Each unacked delivery is on one channel until it is settled, and no consumer holds more
/// than its credit.
pub(crate) struct Sessions {
    connections: Records<ConnectionId, Connection>,
    channels: Records<ChannelId, Channel>,
    consumers: Records<ConsumerId, Consumer>,
    /// The channels with too many deliveries to settle in one entry, in their turn.
    settling: VecDeque<ChannelId>,
    /// The connections and channels with too much to end in one entry, in their turn.
    closing: VecDeque<SessionPart>,
    /// Those that have had credit back, and have blocked consumers left to wake.
    waking: Line<SessionPart>,
    transactions: Records<TransactionId, Transaction>,
    /// The transactions that will never commit, and have yet to be emptied.
    abandoned: VecDeque<TransactionId>,
    /// How many deliveries are on lease.
    leased: u64,
    ack_timeouts: AckTimeouts,
    senders: Senders,
    /// There is none between entries.
    run: Option<Run>,

    // These are derived from the records.
    lease_timers: Timers<ChannelId>,
    drains: Drains,
    /// Each queue, with each channel that holds messages of it.
    holders: BTreeSet<(QueueId, ChannelId)>,
    last_publisher: Option<(ConnectionId, Publisher)>,
    connections_by_vhost: BTreeMap<VhostId, ConnectionCount>,
}

/// A connection or a channel.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SessionPart {
    Connection(ConnectionId),
    Channel(ChannelId),
}

convert! {
    enum SessionPart as state::SessionPart { Connection(id), Channel(id) }
}

impl Sessions {
    pub fn load(loader: &Loader) -> Self {
        let connections: Records<ConnectionId, Connection> = Records::load(&loader.disk);
        let channels: Records<ChannelId, Channel> = Records::load(&loader.disk);
        let consumers = Records::load(&loader.disk);
        let mut connections_by_vhost = BTreeMap::<_, ConnectionCount>::new();
        for (_, connection) in connections.iter() {
            connections_by_vhost.entry(connection.vhost).or_default().add(connection);
        }
        Self {
            lease_timers: Timers::new(channels.iter().filter_map(|(id, channel)| Some((channel.wake_at_ms?, id)))),
            senders: Senders::load(loader, &channels),
            drains: Drains::load(&consumers),
            holders: channels
                .iter()
                .flat_map(|(id, channel)| channel.holds.keys().map(move |queue| (*queue, id)))
                .collect(),
            run: None,
            last_publisher: None,
            connections_by_vhost,
            connections,
            channels,
            consumers,
            settling: loader.field(|root| &root.settling),
            closing: loader.field(|root| &root.closing),
            waking: loader.field(|root| &root.waking),
            transactions: Records::load(&loader.disk),
            abandoned: loader.field(|root| &root.abandoned_transactions),
            leased: loader.field(|root| &root.leased),
            ack_timeouts: loader.field(|root| &root.ack_timeouts),
        }
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.connections.store(encoder);
        self.channels.store(encoder);
        self.consumers.store(encoder);
        self.transactions.store(encoder);
        self.ack_timeouts.0.store(encoder);
        self.senders.store(encoder);
        encoder.root.settling = self.settling.to_form();
        encoder.root.closing = self.closing.to_form();
        encoder.root.waking = self.waking.to_form();
        encoder.root.abandoned_transactions = self.abandoned.to_form();
        encoder.root.leased = self.leased;
        encoder.root.ack_timeouts = self.ack_timeouts.to_form();
    }

    /// Whether earlier entries have left work undone.
    pub fn is_busy(&self) -> bool {
        !(self.settling.is_empty() && self.closing.is_empty() && self.waking.is_empty() && self.abandoned.is_empty())
            || self.senders.is_busy()
    }

    /// How many records and timeouts it has in the state.
    pub fn record_count(&self) -> u64 {
        (self.connections.len() + self.channels.len() + self.consumers.len()) as u64 + self.ack_timeouts.0.len()
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.lease_timers.next_ms().into_iter().chain(self.ack_timeouts.0.next_ms()).min()
    }
}
