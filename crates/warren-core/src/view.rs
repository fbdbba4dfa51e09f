//! What the machine shows to those who read it from outside.
//!
//! Views own what they show, so that formatting a long list does not hold up `apply`.

use std::net::SocketAddr;
use std::sync::Arc;

use warren_format::command::EpochId;
use warren_format::{Convert, DecodeError, convert, read, state};
use warren_ids::{ConnectionId, MessageId, Name, NodeId, QueueName, Serial, UserName, VhostName};
use warren_message::{Table, Value};

use crate::arguments::effective_definition;
use crate::command::{Attachment, ChannelMode, ClientInfo, Protocol};
use crate::ids::{ChannelId, ConsumerId, StreamId};
use crate::spec::{ExchangeSpec, QueueSpec};
use crate::traffic::{ChannelStats, Count, Flow, Meter};

/// A queue, with the counts of its messages and consumers.
#[derive(Clone, Debug)]
pub struct QueueView {
    pub vhost: VhostName,
    pub spec: Arc<QueueSpec>,
    /// The name and the definition of the policy that applies.
    pub policy: Option<(Name, Table)>,
    pub operator_policy: Option<(Name, Table)>,
    pub ready: u64,
    pub ready_bytes: u64,
    pub unacked: u64,
    pub unacked_bytes: u64,
    /// The ready and unacked messages that the queue would keep through a restart.
    pub persistent: u64,
    pub delayed: u64,
    /// The at-least-once dead letters that have no queue to go to yet.
    pub held_letters: u64,
    pub held_letter_bytes: u64,
    /// When the oldest ready message was enqueued.
    pub waiting_since_ms: Option<u64>,
    /// The `timestamp` property of the first ready message, in seconds.
    pub head_message_timestamp: Option<u64>,
    /// How often a message may return, as its arguments, its policies and the default come to.
    pub delivery_limit: Option<u64>,
    pub consumers: u64,
    pub traffic: Meter,
    /// Only a keyed queue has these.
    pub keys: Option<KeyCounts>,
    /// Only a stream has this. Its `ready` and `ready_bytes` are what it retains.
    pub stream: Option<Box<StreamView>>,
    /// An operator has stopped its deliveries.
    pub is_paused: bool,
    /// Of the messages that have come back lately and are still here, the one that has come back most.
    pub most_returned: Option<ReturnedMessage>,
}

impl QueueView {
    /// What its two policies come to.
    pub fn effective_definition(&self) -> Table {
        let none = Table::default();
        let [tenants, operators] =
            [&self.policy, &self.operator_policy].map(|policy| policy.as_ref().map_or(&none, |(_, keys)| keys));
        effective_definition(tenants, operators)
    }
}

/// A message that has come back to its queue: by a nack or a reject, with the loss of its consumer, or overdue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReturnedMessage {
    pub message: MessageId,
    pub returns: u32,
    /// When it last came back.
    pub at_ms: u64,
}

/// One of a queue's top publishers: an open connection, or else single calls and other connections together.
#[derive(Clone, Debug)]
pub struct PublisherView {
    pub user: UserName,
    pub by_token: bool,
    pub connection: Option<ConnectionView>,
    /// The address that it comes from. That of a single call is not known.
    pub host: Option<Name>,
    /// Missing also if it stands for clients of several names.
    pub client_name: Option<Name>,
    /// It counts [`Flow::Published`], to this queue and since the publisher was last among the top ones.
    pub traffic: Meter,
    pub last_at_ms: u64,
}

/// What one connection does with one queue.
#[derive(Clone, Debug)]
pub struct QueueUse {
    pub queue: QueueName,
    /// The queue is exclusive to it.
    pub is_owner: bool,
    /// Its consumers of the queue, and what those hold.
    pub consumers: u64,
    pub unacked: u64,
    /// That of those consumers, and its publishes while it is among the queue's top publishers.
    pub traffic: Meter,
}

/// What a stream retains, and how many positions it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamView {
    pub id: StreamId,
    /// The offset of its oldest message, or `next` if it has none.
    pub first: u64,
    /// The offset that its next message will get.
    pub next: u64,
    /// With the one that is still being filled.
    pub chunks: u64,
    pub oldest_ms: Option<u64>,
    pub newest_ms: Option<u64>,
    pub positions: u64,
    pub lowest_position: Option<u64>,
}

/// A named position in a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PositionView {
    pub name: Name,
    /// Where its reader goes on.
    pub offset: u64,
    pub stored_at_ms: u64,
    /// The retained messages from there on.
    pub lag: u64,
}

/// An exchange, with the policy that applies and its traffic.
#[derive(Clone, Debug)]
pub struct ExchangeView {
    pub vhost: VhostName,
    pub spec: ExchangeSpec,
    pub policy: Option<Name>,
    /// It is empty without a policy.
    pub policy_definition: Table,
    /// It counts [`Self::PUBLISH_IN`] and [`Self::PUBLISH_OUT`].
    pub traffic: Meter,
    pub unroutable: UnroutableView,
}

/// The messages that clients have published to an exchange, and that have reached no queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnroutableView {
    pub total: u64,
    /// Those that were mandatory, and the others.
    pub returned: Count,
    pub dropped: Count,
    /// The routing key of the last.
    pub last_key: Option<Name>,
    pub last_at_ms: Option<u64>,
}

impl UnroutableView {
    pub fn per_second(&self, now_ms: u64) -> f64 {
        self.returned.per_second(now_ms) + self.dropped.per_second(now_ms)
    }
}

impl ExchangeView {
    /// The messages that clients have published to it. Dead letters and those from other exchanges are left out.
    pub const PUBLISH_IN: Flow = Flow::Published;
    /// Those messages again, once for each queue that they were routed to.
    pub const PUBLISH_OUT: Flow = Flow::Delivered;
}

/// A connection whose client has said who it is. A single call over gRPC or HTTP does not, and so is not shown.
#[derive(Clone, Debug)]
pub struct ConnectionView {
    pub id: ConnectionId,
    pub node: NodeId,
    pub vhost: VhostName,
    pub user: UserName,
    pub client: Arc<ClientInfo>,
    pub opened_at_ms: u64,
    pub channels: usize,
    /// Whether `user` is a token's, and so someone else than a stored user of that name.
    pub by_token: bool,
    /// That of all its channels, also of those that have closed.
    pub traffic: Meter,
    /// The machine leaves it empty, since only the connection's node knows it. A gRPC stream shares its socket, and
    /// has none.
    pub socket: Option<Box<SocketView>>,
}

impl ConnectionView {
    /// What RabbitMQ's tools know it by.
    pub fn name(&self) -> String {
        self.client.connection_name(self.id)
    }

    pub fn client_name(&self) -> Option<Name> {
        self.client.client_name()
    }
}

impl ClientInfo {
    /// The two ends of its socket, which gRPC's streams share, and so also the number of a stream.
    pub fn connection_name(&self, id: ConnectionId) -> String {
        let canonical = |address: SocketAddr| SocketAddr::from((address.ip().to_canonical(), address.port()));
        let [peer, local] = [self.ends.peer, self.ends.local].map(canonical);
        match self.protocol {
            Protocol::Amqp { .. } | Protocol::Amqp10 { .. } => format!("{peer} -> {local}"),
            Protocol::Grpc => format!("{peer} -> {local} stream {}", id.serial),
        }
    }

    /// What the client calls itself: its `connection_name`, or else AMQP 1.0's container id or gRPC's user agent.
    /// A long one is cut to the length of a name.
    pub fn client_name(&self) -> Option<Name> {
        let properties = Table::try_from(self.properties.clone()).unwrap_or_default();
        let property = |key| properties.get(key).and_then(Value::as_str);
        let otherwise = match &self.protocol {
            Protocol::Amqp { .. } => None,
            Protocol::Amqp10 { container_id, .. } => Some(container_id.as_str()),
            Protocol::Grpc => property("product"),
        };
        let name = property("connection_name").into_iter().chain(otherwise).find(|name| !name.is_empty())?;
        Some(Name::new(&name[..name.floor_char_boundary(crate::limits::NAME_BYTES)]))
    }
}

/// What has gone through a connection's socket since its handshake, without the overhead of TLS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SocketView {
    pub received: Transfer,
    pub sent: Transfer,
}

/// One direction of a socket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub bytes: u64,
    pub bytes_per_second: f64,
    /// The reads or the writes that it took, which RabbitMQ calls packets.
    pub calls: u64,
}

/// A channel, with its connection.
#[derive(Clone, Debug)]
pub struct ChannelView {
    pub connection: ConnectionView,
    pub number: u16,
    pub mode: ChannelMode,
    pub consumers: usize,
    pub unacked: u64,
    pub prefetch: u32,
    pub shared_prefetch: u32,
    pub key: ChannelKey,
    /// Set if it stands for an AMQP 1.0 link.
    pub link: Option<LinkView>,
    /// An auto-ack delivery does not count as acked, here or for a connection or a consumer.
    pub traffic: Meter,
    pub stats: Box<ChannelStats>,
}

/// An AMQP 1.0 link. The two counts are its consumer's, and zero if it has none.
#[derive(Clone, Debug)]
pub struct LinkView {
    pub attachment: Attachment,
    pub delivery_count: u32,
    pub credit: u32,
}

/// Names a channel from one query to the next. The channel may have gone by then.
#[derive(Clone, Copy, Debug)]
pub struct ChannelKey(pub(crate) ChannelId);

/// Names a consumer from one query to the next. The consumer may have gone by then.
#[derive(Clone, Copy, Debug)]
pub struct ConsumerKey(pub(crate) ConsumerId);

/// A consumer, with its connection.
#[derive(Clone, Debug)]
pub struct ConsumerView {
    pub connection: ConnectionView,
    pub channel_number: u16,
    pub queue: QueueName,
    pub tag: Name,
    pub arguments: Table,
    pub prefetch: u32,
    pub unacked: u64,
    pub auto_ack: bool,
    pub exclusive: bool,
    /// Whether its queue has a single active consumer.
    pub single_active: bool,
    pub active: bool,
    pub timeout_ms: Option<u64>,
    /// What is left of its credit, if it is on an AMQP 1.0 link. It then has no prefetch.
    pub credit: Option<u32>,
    pub key: ConsumerKey,
    /// It reads a stream, so the machine sees neither its deliveries nor its acks.
    pub is_reader: bool,
    pub traffic: Meter,
    /// When the oldest delivery that it holds was made. It may be somewhat too early once the consumer has held more
    /// than [`DELIVERY_TIMES`](crate::limits::DELIVERY_TIMES) at once.
    pub oldest_unacked_ms: Option<u64>,
    /// When its client last acked, nacked or rejected a delivery.
    pub last_settled_ms: Option<u64>,
}

/// A keyed queue's keys, counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyCounts {
    pub header: Name,
    /// Those with ready messages. The messages without a key count as one.
    pub waiting: u64,
    /// Those of them that are at their concurrency.
    pub blocked: u64,
    /// It is still reading the keys of the messages that it had before it was given the header.
    pub is_indexing: bool,
}

/// Which of a queue's keys to list.
#[derive(Clone, Debug)]
pub enum KeyChoice {
    /// Those with the most ready messages.
    Largest,
    /// The same, of those that are at their concurrency.
    Blocked,
    Only(Name),
}

/// One key of a keyed queue.
#[derive(Clone, Debug)]
pub struct KeyView {
    /// `None` stands for the messages without a key.
    pub key: Option<Name>,
    pub ready: u64,
    /// Its messages that are unacked, or wait for a retry.
    pub unsettled: u64,
    pub state: KeyState,
    /// When its next message was enqueued.
    pub waiting_since_ms: Option<u64>,
    /// Who has those unsettled messages, up to [`KEY_HOLDERS`](crate::limits::KEY_HOLDERS) of them.
    pub holders: Vec<HolderView>,
}

/// Whether a key's next message may be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyState {
    Free,
    /// It is at its concurrency.
    Blocked,
    /// It is at its rate.
    Limited {
        until_ms: u64,
    },
}

impl KeyState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Free => "free",
            Self::Blocked => "blocked",
            Self::Limited { .. } => "limited",
        }
    }
}

/// Who has an unsettled message.
#[derive(Clone, Debug)]
pub struct HolderView {
    pub message: MessageId,
    /// When it was delivered. It is zero if that was in version 1, which keeps no such time.
    pub since_ms: u64,
    /// Set if it has come back, and waits for its retry. Nobody has it then.
    pub retry_at_ms: Option<u64>,
    /// It has been pulled on a lease, and so is on no connection.
    pub is_leased: bool,
    pub connection: Option<ConnectionView>,
    pub channel_number: Option<u16>,
    pub consumer_tag: Option<Name>,
}

convert! {
    struct QueueView as read::QueueView {
        keys, vhost, spec, policy, ready, ready_bytes, unacked, unacked_bytes, persistent, delayed, held_letters,
        held_letter_bytes, waiting_since_ms, consumers, traffic, operator_policy, head_message_timestamp,
        delivery_limit, stream, is_paused, most_returned,
    }
    struct StreamView as read::StreamView { id, first, next, chunks, oldest_ms, newest_ms, positions, lowest_position }
    struct PositionView as read::PositionView { name, offset, stored_at_ms, lag }
    struct ExchangeView as read::ExchangeView { vhost, spec, policy, policy_definition, traffic, unroutable }
    struct UnroutableView as state::Unroutable { total, returned, dropped, last_key, last_at_ms }
    struct ReturnedMessage as state::ReturnedMessage { message, returns, at_ms }
    struct PublisherView as read::PublisherView { user, by_token, connection, host, client_name, traffic, last_at_ms }
    struct QueueUse as read::QueueUse { queue, is_owner, consumers, unacked, traffic }
    struct SocketView as read::SocketView { received, sent }
    struct Transfer as read::Transfer { bytes, bytes_per_second, calls }
    struct ConnectionView as read::ConnectionView {
        id, node, vhost, user, client, opened_at_ms, channels, by_token, traffic;
        derived socket
    }
    struct ChannelView as read::ChannelView {
        connection, number, mode, consumers, unacked, prefetch, shared_prefetch, key, link, traffic, stats,
    }
    struct LinkView as read::LinkView { attachment, delivery_count, credit }
    struct ConsumerView as read::ConsumerView {
        connection, channel_number, queue, tag, arguments, prefetch, unacked, auto_ack, exclusive, single_active,
        active, timeout_ms, credit, key, is_reader, traffic, oldest_unacked_ms, last_settled_ms,
    }
    struct KeyCounts as read::KeyCounts { header, waiting, blocked, is_indexing }
    enum KeyChoice as read::KeyChoice { Largest, Blocked, Only(key) }
    struct KeyView as read::KeyView { key, ready, unsettled, state, waiting_since_ms, holders }
    enum KeyState as read::KeyState { Free, Blocked, Limited { until_ms } }
    struct HolderView as read::HolderView {
        message, since_ms, retry_at_ms, is_leased, connection, channel_number, consumer_tag,
    }
}

macro_rules! keys {
    ($($key:ident),*) => {$(
        impl $key {
            /// Its number within its connection's epoch.
            pub fn serial(self) -> Serial {
                self.0.serial
            }
        }

        impl Convert for $key {
            type Form = EpochId;

            fn to_form(&self) -> EpochId {
                self.0.to_form()
            }

            fn from_form(form: EpochId) -> Result<Self, DecodeError> {
                Convert::from_form(form).map(Self)
            }
        }
    )*};
}

keys!(ChannelKey, ConsumerKey);
