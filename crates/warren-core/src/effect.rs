//! What comes out of the machine: events for connections, in the order of the log.

use std::sync::Arc;

use bytes::Bytes;
use warren_format::{convert, feed};
use warren_ids::{ConnectionId, Epoch, MessageId, Name, QueueName, Serial, VhostName};
use warren_message::{Content, Table};

use crate::command::{Bookmark, Settlement};
use crate::error::Error;
use crate::ids::StreamId;
use crate::notice::Notice;
use crate::spec::{Fullness, QueueSpec};

/// An event, and the connection that it is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    pub connection: ConnectionId,
    pub event: Event,
}

/// What a connection is told.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Opened,
    /// The connection has ended: as it asked, or for this reason.
    Closed(Option<Error>),
    On(Serial, ChannelEvent),
    Administered(Result<Change, Error>),
    /// One of the connection's publishes went to this many queues whose consumers are falling behind.
    ConsumersLagging(usize),
    /// Whether some of the connection's commands wait in the machine for their turn. While so, it should send no more.
    Behind(bool),
    /// This is not for a connection, but for the node that has its epoch.
    ForNode(Box<News>),
}

/// What a node is told for itself.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    /// Only one node is told: that of the connection which has caused it, if there is one.
    Notice { notice: Notice, by: Option<Serial> },
    /// Every node is told. Publishers must wait for room, and for the pause to end.
    Quota { vhost: VhostName, fullness: Fullness, pause_ms: u64 },
}

impl Event {
    /// The message that it carries, if any.
    pub fn content_mut(&mut self) -> Option<&mut Arc<Content>> {
        let Self::On(_, event) = self else { return None };
        match event {
            ChannelEvent::Returned(content) => Some(content),
            ChannelEvent::Delivered { delivery, .. } | ChannelEvent::Replied(Reply::Got { delivery, .. }) => {
                Some(&mut delivery.content)
            }
            _ => None,
        }
    }

    /// The errors that it carries.
    pub fn errors_mut(&mut self) -> &mut [Error] {
        match self {
            Self::Closed(reason) => reason.as_mut_slice(),
            Self::Administered(Err(error))
            | Self::On(_, ChannelEvent::Failed { error, .. } | ChannelEvent::Rejected(error)) => {
                std::slice::from_mut(error)
            }
            Self::Administered(Ok(Change::Imported { kept })) => kept,
            Self::On(_, ChannelEvent::Replied(Reply::Redriven(redriven))) => redriven.reason.as_mut_slice(),
            Self::On(_, ChannelEvent::Replied(Reply::Handled(handled))) => handled.reason.as_mut_slice(),
            _ => &mut [],
        }
    }
}

/// What a channel is told.
#[derive(Clone, Debug, PartialEq)]
pub enum ChannelEvent {
    /// The outcome of the next `count` publishes.
    Published {
        outcome: Outcome,
        count: u32,
    },
    /// The next publish, which is [rejectable](crate::command::Publish::rejectable), could not be routed. It has no
    /// other outcome.
    Rejected(Error),
    /// A mandatory message reached no queue. This comes before its outcome.
    Returned(Arc<Content>),
    Delivered {
        consumer: Serial,
        delivery: Delivery,
    },
    /// The consumer's queue was deleted, or its user may no longer read that.
    Cancelled(Serial),
    /// How the consumer of an AMQP 1.0 link stands after the deliveries so far: for an echo, or at the end of a drain.
    Credit {
        delivery_count: u32,
        credit: u32,
        /// The ready messages of its queue, or zero while it waits to be the single active consumer.
        available: u32,
        drain: bool,
    },
    /// The queue that the channel's AMQP 1.0 link sends to was deleted. The channel stays open.
    QueueDeleted,
    Replied(Reply),
    /// The channel has ended.
    Failed {
        error: Error,
        during: During,
    },
}

/// What has become of a published message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Routed,
    Unroutable,
    /// A full queue refused it. Other queues may have taken it.
    Refused,
    /// Every queue that it reached had taken its message id before, and has dropped it. It counts as routed, and in
    /// version 1 it is called so.
    Duplicate,
}

/// A message on its way to a consumer.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub tag: u64,
    pub message: MessageId,
    pub content: Arc<Content>,
    /// How often the message has come back to its queue.
    pub returns: u32,
    /// Whether the queue tells its consumers that number.
    pub show_returns: bool,
    /// Those of its returns that were failures: rejects and lost consumers, but not nacks.
    pub failures: u32,
    pub auto_ack: bool,
    /// Under half of the consumer's prefetch is in use, so no other delivery waits for this one's ack.
    pub spare_credit: bool,
    /// What the delivery took from the connection's window.
    pub cost: u64,
    /// Since the message was first ready.
    pub waited_ms: u64,
    /// Its place in a stream. Only a reader's own node makes such deliveries, so no feed carries this.
    pub offset: Option<u64>,
    /// Set for a direct reply that may reach its caller's node twice.
    pub attempt: Option<Box<Attempt>>,
}

/// Names a direct reply that has been sent from node to node, and may take the log as well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub replier: ConnectionId,
    /// It is higher for each of the replier's attempts.
    pub number: u64,
}

impl Delivery {
    /// That of a direct reply, which has no id and comes from no queue.
    pub fn of_reply(tag: u64, content: Arc<Content>, cost: u64, attempt: Option<Attempt>) -> Self {
        Self {
            tag,
            message: MessageId::default(),
            content,
            returns: 0,
            show_returns: false,
            failures: 0,
            auto_ack: true,
            spare_credit: true,
            cost,
            waited_ms: 0,
            offset: None,
            attempt: attempt.map(Box::new),
        }
    }

    /// The properties that a consumer gets, in AMQP 0-9-1's encoding.
    pub fn encoded_amqp091_properties(&self) -> Bytes {
        if let Some(offset) = self.offset {
            return self.content.encoded_amqp091_properties_at(offset);
        }
        let delivery_count = (self.show_returns && self.returns > 0).then_some(self.returns);
        self.content.encoded_amqp091_properties(delivery_count)
    }
}

/// What a redrive has done.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Redriven {
    pub moved: u64,
    pub left: u64,
    /// Why the first of those was left.
    pub reason: Option<Error>,
    /// `None` once there is no more to do.
    pub resume: Option<Bookmark>,
}

impl Redriven {
    /// Adds the batch that came after these.
    pub fn followed_by(self, next: Self) -> Self {
        Self {
            moved: self.moved + next.moved,
            left: self.left + next.left,
            reason: self.reason.or(next.reason),
            resume: next.resume,
        }
    }
}

/// What has become of some chosen messages.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Handled {
    /// One for each of the first messages, in their order. The others must be sent again.
    pub fates: Vec<Fate>,
    /// Why the first that was left was left.
    pub reason: Option<Error>,
}

/// What has become of one chosen message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Done,
    /// It was found, and is where it was.
    Left,
    /// The queue does not have it.
    Missing,
    /// It was not found, but the queue has more delayed or unacked messages than one entry looks through.
    Unseen,
}

/// A queue that was looked for.
#[derive(Clone, Debug, PartialEq)]
pub struct FoundQueue {
    pub spec: QueueSpec,
    /// The name of its [type](crate::spec::QueueType).
    pub kind: Name,
    pub ready: u64,
    pub consumers: u64,
}

/// Where a new reader of a stream begins. The machine delivers nothing to it: its node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub consumer: Serial,
    pub stream: StreamId,
    pub from: u64,
    /// Leading messages that came before this time are to be passed over. It is zero unless a time was asked for.
    pub not_before_ms: u64,
    /// The stream's next offset.
    pub end: u64,
    /// The last delivery tag that the machine has given on the reader's channel.
    pub last_tag: u64,
}

/// The answer to a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Done,
    Queue {
        name: QueueName,
        ready: u64,
        consumers: u64,
    },
    /// The ready and delayed messages that a purge or a deletion removed.
    Removed(u64),
    Redriven(Box<Redriven>),
    /// One batch of the purge of a key. There is more to do if it says where to resume.
    Purged {
        removed: u64,
        resume: Option<Bookmark>,
    },
    Got {
        delivery: Delivery,
        remaining: u64,
    },
    Empty,
    /// The tags of the receipts that named no unsettled delivery.
    Stale(Vec<u64>),
    /// The outcome of each of a transaction's publishes, in version 1. Later ones send those as they come.
    Committed(Vec<Outcome>),
    Found(Option<Box<FoundQueue>>),
    /// The arguments of each binding that was found, oldest first.
    Bindings(Vec<Table>),
    /// In place of `Done`, for a consumer of a stream.
    Reading(Box<Reading>),
    Handled(Box<Handled>),
    /// In place of `Done` from version 2, for a consumer of direct replies. Its node numbers the channel's deliveries
    /// after the machine's last tag.
    AwaitingReplies {
        consumer: Serial,
        last_tag: u64,
    },
}

/// The kind of request that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum During {
    Publish,
    Settle(Settlement),
    /// The oldest one that awaits a reply.
    Call,
}

/// What an administrative command has done.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Created,
    Updated,
    Deleted,
    /// With the conflict of each queue or exchange that was kept as it is.
    Imported {
        kept: Vec<Error>,
    },
}

impl Change {
    pub(crate) fn after_replacing<T>(earlier: Option<T>) -> Self {
        if earlier.is_some() { Self::Updated } else { Self::Created }
    }
}

/// Whose effects a replica wants. It never reads a message's content for anyone else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    #[default]
    Nobody,
    Epoch(Epoch),
    Everyone,
}

convert! {
    struct Effect as feed::Effect { connection, event }
    enum Event as feed::Event {
        Opened, Closed(reason), On(channel, event), Administered(result), ConsumersLagging(queues), Behind(is_behind),
        ForNode(news),
    }
    enum News as feed::News { Notice { notice, by }, Quota { vhost, fullness, pause_ms } }
    enum ChannelEvent as feed::ChannelEvent {
        Published { outcome, count }, Returned(content), Delivered { consumer, delivery }, Cancelled(consumer),
        Replied(reply), Failed { error, during }, Credit { delivery_count, credit, available, drain }, Rejected(error),
        QueueDeleted,
    }
    enum Outcome as feed::Outcome { Routed, Unroutable, Refused, Duplicate }
    struct Delivery as feed::Delivery {
        tag, message, content, returns, show_returns, auto_ack, spare_credit, cost, waited_ms, failures, attempt;
        derived offset
    }
    struct Attempt as feed::Attempt { replier, number }
    struct Reading as feed::Reading { consumer, stream, from, not_before_ms, end, last_tag }
    struct FoundQueue as feed::FoundQueue { spec, kind, ready, consumers }
    struct Redriven as feed::Redriven { moved, left, reason, resume }
    enum Reply as feed::Reply {
        Done, Queue { name, ready, consumers }, Removed(count), Redriven(redriven), Got { delivery, remaining }, Empty,
        Stale(tags), Committed(outcomes), Purged { removed, resume }, Found(queue), Bindings(arguments),
        Reading(reading), Handled(handled), AwaitingReplies { consumer, last_tag },
    }
    struct Handled as feed::Handled { fates, reason }
    enum Fate as feed::Fate { Done, Left, Missing, Unseen }
    enum During as feed::During { Publish, Settle(settlement), Call }
    enum Change as feed::Change { Created, Updated, Deleted, Imported { kept } }
}
