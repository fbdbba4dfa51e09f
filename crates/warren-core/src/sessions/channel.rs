//! Channels, and the deliveries that they hold.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use warren_format::{convert, state};
use warren_ids::{ConnectionId, MessageId, Serial};
use warren_kv::Keyspace;

use super::attachment::Attached;
use super::overdue::AckTimeout;
use super::reply_to::ReplyConsumer;
use super::{Departure, SessionPart, Sessions};
use crate::catalog::Catalog;
use crate::command::{ChannelMode, Protocol, Settlement};
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::ids::{Caller, ChannelId, ConsumerId, QueueId, TransactionId, VhostId};
use crate::notice::Notice;
use crate::queues::Queues;
use crate::storage::{Encoder, Line, MemorySize, PagedMap, Record, spaces};
use crate::traffic::{ChannelStats, Meter};

/// A channel. One whose deliveries are on lease has left its connection, and ends with the last of them.
pub(super) struct Channel {
    pub connection: ConnectionId,
    pub vhost: VhostId,
    /// These three are only for showing.
    pub number: u16,
    pub mode: ChannelMode,
    pub prefetch: u32,
    /// A closed channel stays until all that it held has been given back.
    pub open: bool,
    pub consumers: BTreeSet<ConsumerId>,
    pub reply_consumer: Option<ReplyConsumer>,
    pub last_tag: u64,
    /// By delivery tag.
    pub unacked: PagedMap<Unacked>,
    /// Auto-ack deliveries, until the node reports them written.
    pub unwritten: PagedMap<Unacked>,
    /// How many messages of each queue are in those two maps.
    pub holds: BTreeMap<QueueId, u64>,
    /// Zero is no limit.
    pub shared_prefetch: u32,
    /// The unacked deliveries that count against it: all but those of `basic.get`.
    pub prefetched: u64,
    /// Settlements of all tags up to a rising bound, which are final but not yet carried out.
    pub settlements: VecDeque<(u64, Settlement)>,
    /// The queues that deliver nothing until then, so that requeued messages keep their place.
    pub paused: BTreeSet<QueueId>,
    pub takes_receipts: bool,
    /// When each unacked delivery goes back, once the channel has left its connection.
    pub leases: BTreeMap<u64, u64>,
    /// The first of those times.
    pub wake_at_ms: Option<u64>,
    /// Its open transaction, once something has been staged.
    pub transaction: Option<TransactionId>,
    /// Consumers that wait for the shared prefetch, or for a pause to end.
    pub blocked_consumers: Line<ConsumerId>,
    /// It is closed, and has yet to end its consumers and begin to give back what it holds.
    pub closing: Option<Departure>,
    /// The AMQP 1.0 link that it stands for.
    pub attached: Option<Box<Attached>>,
    /// Its consumers get nothing for now.
    pub is_paused: bool,
    pub traffic: Meter,
    pub stats: ChannelStats,
}

impl Record for Channel {
    const SPACE: Keyspace = spaces::CHANNELS;

    fn store_paged_maps(&mut self, encoder: &mut Encoder) {
        self.unacked.store(encoder);
        self.unwritten.store(encoder);
    }
}

/// A message that has been delivered and not settled.
#[derive(Clone, Copy)]
pub(super) struct Unacked {
    pub queue: QueueId,
    /// The consumer whose prefetch it counts against.
    pub consumer: Option<Serial>,
    pub message: MessageId,
    pub meta: MessageMeta,
    pub timeout: AckTimeout,
    /// Zero if it was delivered in the first version, which has no place for the time.
    pub delivered_at_ms: u64,
}

convert! {
    struct Channel as state::Channel {
        connection, vhost, number, mode, prefetch, open, consumers, reply_consumer, last_tag, unacked, unwritten, holds,
        shared_prefetch, prefetched, settlements, paused, takes_receipts, leases, wake_at_ms,
        transaction, blocked_consumers, closing, attached, is_paused, traffic, stats,
    }
    struct Unacked as state::Unacked { queue, consumer, message, meta, timeout, delivered_at_ms }
}

impl MemorySize for Unacked {}

impl Channel {
    pub fn new(connection: ConnectionId, vhost: VhostId, number: u16, cx: &mut Context) -> Self {
        Self {
            connection,
            vhost,
            number,
            mode: ChannelMode::Plain,
            prefetch: 0,
            open: true,
            consumers: BTreeSet::new(),
            reply_consumer: None,
            last_tag: 0,
            unacked: PagedMap::new(cx.new_keyspace()),
            unwritten: PagedMap::new(cx.new_keyspace()),
            holds: BTreeMap::new(),
            shared_prefetch: 0,
            prefetched: 0,
            settlements: VecDeque::new(),
            paused: BTreeSet::new(),
            takes_receipts: false,
            leases: BTreeMap::new(),
            wake_at_ms: None,
            transaction: None,
            blocked_consumers: Line::default(),
            closing: None,
            attached: None,
            is_paused: false,
            traffic: Meter::default(),
            stats: ChannelStats::default(),
        }
    }

    /// The last tag that a settlement in progress covers.
    pub fn decided_up_to(&self) -> u64 {
        self.settlements.back().map_or(0, |(last, _)| *last)
    }

    pub fn has_shared_credit(&self) -> bool {
        !self.is_paused && (self.shared_prefetch == 0 || self.prefetched < self.shared_prefetch.into())
    }
}

impl Sessions {
    pub(crate) fn open_channel(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        connection_id: ConnectionId,
        id: ChannelId,
        number: u16,
    ) {
        cx.charge(4);
        if let Some(connection) = self.connections.get_mut(connection_id).filter(|connection| !connection.is_closing())
            && self.channels.get(id).is_none()
        {
            connection.channels.insert(id);
            self.channels.insert(id, Channel::new(connection_id, connection.vhost, number, cx));
            self.notice_channel(cx, catalog, "channel.created", id);
        }
    }

    /// Only an AMQP 0-9-1 client knows of its channels.
    pub(super) fn notice_channel(&self, cx: &mut Context, catalog: &Catalog, action: &'static str, id: ChannelId) {
        let channel = &self.channels[id];
        if let Some(connection) = self.connections.get(channel.connection).filter(|_| channel.open)
            && let Some(client) =
                connection.client.as_ref().filter(|client| matches!(client.protocol, Protocol::Amqp { .. }))
        {
            let vhost = &catalog.vhost(connection.vhost).name;
            cx.outbox.notice(Notice::of_channel(action, vhost, &connection.user, client, channel.number));
        }
    }

    /// Who makes a request on the channel, if that is open and is the connection's.
    pub(crate) fn caller(&self, connection: ConnectionId, id: ChannelId) -> Option<Caller> {
        let channel = self.channels.get(id).filter(|channel| channel.open && channel.connection == connection)?;
        (!self.connections[connection].is_closing()).then_some(Caller { connection, channel: id, vhost: channel.vhost })
    }

    /// Sets the prefetch that all of the channel's consumers share.
    pub(crate) fn share_prefetch(&mut self, cx: &mut Context, queues: &mut Queues, caller: Caller, limit: u32) {
        self.channels[caller.channel].shared_prefetch = limit;
        self.unblock_consumers(cx, queues, SessionPart::Channel(caller.channel));
    }

    pub(crate) fn note_prefetch(&mut self, cx: &mut Context, queues: &mut Queues, caller: Caller, limit: u32) {
        self.channels[caller.channel].prefetch = limit;
        self.share_prefetch(cx, queues, caller, 0);
    }

    pub(crate) fn note_mode(&mut self, id: ChannelId, mode: ChannelMode) {
        self.end_run();
        self.channels[id].mode = mode;
        self.abandon_transaction(id);
    }
}
