//! Channels: their requests, and the deliveries that they hold.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use warren_format::{convert, state};

use super::Timeout;
use super::reply_to::ReplyConsumer;
use crate::command::{ChannelMode, Request, Verdict};
use crate::effect::{ChannelEvent, During, Event, Reply};
use crate::ids::{ChannelId, ConsumerId, Counter, QueueId, VhostId};
use crate::queue::Slot;
use crate::storage::{Encoder, Record, Shelf, Space, Weighed};
use crate::{ConnectionId, Epoch, Error, Machine, MessageId, Serial};

pub(crate) struct Channel {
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
    pub unacked: Shelf<Held>,
    /// Auto-ack deliveries, until the node reports them written.
    pub unwritten: Shelf<Held>,
    /// How many messages of each queue are on those two shelves.
    pub holds: BTreeMap<QueueId, u64>,
    /// Zero is no limit.
    pub shared_prefetch: u32,
    /// The unacked deliveries that count against it: all but those of `basic.get`.
    pub prefetched: u64,
    /// Verdicts on all tags up to a rising bound, which are final but not yet carried out.
    pub verdicts: VecDeque<(u64, Verdict)>,
    /// The queues that deliver nothing until then, so that requeued messages keep their place.
    pub paused: BTreeSet<QueueId>,
    pub takes_receipts: bool,
    /// When each unacked delivery goes back, once the channel has left its connection.
    pub leases: BTreeMap<u64, u64>,
    /// The first of those times.
    pub wake_at_ms: Option<u64>,
    /// The queues that the open transaction's publishes reached when they were made, each with its publish's place.
    pub noted_routes: Vec<(u64, QueueId)>,
}

impl Record for Channel {
    const SPACE: Space = Space::CHANNELS;

    fn store_shelves(&mut self, encoder: &mut Encoder) {
        self.unacked.store(encoder);
        self.unwritten.store(encoder);
    }
}

/// A message that has been delivered and not settled.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub queue: QueueId,
    /// The consumer whose prefetch it counts against.
    pub consumer: Option<Serial>,
    pub message: MessageId,
    pub slot: Slot,
    pub timeout: Timeout,
}

convert! {
    struct Channel as state::Channel {
        connection, vhost, number, mode, prefetch, open, consumers, reply_consumer, last_tag, unacked, unwritten, holds,
        shared_prefetch, prefetched, verdicts, paused, takes_receipts, leases, wake_at_ms,
        noted_routes,
    }
    struct Held as state::Held { queue, consumer, message, slot, timeout }
}

impl Weighed for Held {}

/// Where a request came from.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub connection: ConnectionId,
    pub channel: ChannelId,
    pub vhost: VhostId,
}

impl Caller {
    /// For work that comes from no connection, and so owns no exclusive queue. Epochs start at 1.
    pub fn nobody(vhost: VhostId) -> Self {
        let (epoch, serial) = (Epoch(0), Serial(0));
        Self { connection: ConnectionId { epoch, serial }, channel: ChannelId { epoch, serial }, vhost }
    }
}

impl Channel {
    pub fn new(connection: ConnectionId, vhost: VhostId, number: u16, ids: &mut Counter) -> Self {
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
            unacked: Shelf::new(Space::numbered(ids.next())),
            unwritten: Shelf::new(Space::numbered(ids.next())),
            holds: BTreeMap::new(),
            shared_prefetch: 0,
            prefetched: 0,
            verdicts: VecDeque::new(),
            paused: BTreeSet::new(),
            takes_receipts: false,
            leases: BTreeMap::new(),
            wake_at_ms: None,
            noted_routes: Vec::new(),
        }
    }

    pub fn decided_up_to(&self) -> u64 {
        self.verdicts.back().map_or(0, |(last, _)| *last)
    }

    pub fn has_shared_credit(&self) -> bool {
        self.shared_prefetch == 0 || self.prefetched < self.shared_prefetch.into()
    }
}

impl Machine {
    pub(crate) fn request(&mut self, connection: ConnectionId, id: ChannelId, request: Request) {
        let Some(channel) = self.channels.get(id).filter(|channel| channel.open && channel.connection == connection)
        else {
            return;
        };
        let caller = Caller { connection, channel: id, vhost: channel.vhost };
        let during = match &request {
            Request::Publish(_) | Request::CheckExchange(_) | Request::NoteRoute { .. } => During::Publish,
            Request::Settle(settle) | Request::CheckSettle(settle) => During::Settle(settle.verdict),
            _ => During::Call,
        };
        match self.answer(caller, request) {
            Ok(None) => {}
            Ok(Some(reply)) => self.tell(caller, ChannelEvent::Replied(reply)),
            Err(error) => {
                self.witness([id.epoch.0, id.serial.0, error.kind.digest_code()]);
                self.close_channel(id);
                self.tell(caller, ChannelEvent::Failed { error, during });
            }
        }
    }

    fn answer(&mut self, caller: Caller, request: Request) -> Result<Option<Reply>, Error> {
        let Caller { channel, vhost, .. } = caller;
        match request {
            Request::Publish(publish) => return self.publish(caller, publish).map(|()| None),
            Request::Settle(settle) => return self.settle(channel, settle).map(|()| None),
            Request::CheckSettle(settle) => return self.check_settle(channel, settle).map(|()| None),
            Request::CheckExchange(name) => return self.exchange_to_publish_to(vhost, &name).map(|_| None),
            Request::NoteRoute { index, content } => return self.note_route(caller, index, &content).map(|()| None),
            Request::Consume(consume) => return self.consume(caller, *consume).map(|()| None),
            Request::Written(tag) => {
                self.release_written(channel, tag);
                return Ok(None);
            }

            Request::Commit { publishes, settles } => return self.commit(caller, publishes, &settles).map(Some),
            Request::Get { queue, auto_ack } => return self.get(caller, &queue, auto_ack).map(Some),
            Request::Present(receipts) => return Ok(Some(self.present_receipts(caller, &receipts))),
            Request::DeclareQueue(spec) => return self.declare_queue(caller, *spec).map(Some),
            Request::InspectQueue(name) => return self.inspect_queue(caller, name).map(Some),
            Request::PurgeQueue(name) => return self.purge_queue(caller, &name, true).map(Some),
            Request::PurgeDelayed(name) => return self.purge_queue(caller, &name, false).map(Some),
            Request::Redrive(redrive) => {
                return self.redrive(caller, &redrive).map(|done| Some(Reply::Redriven(Box::new(done))));
            }
            Request::DeleteQueue { queue, if_unused, if_empty } => {
                return self.delete_queue_if(caller, &queue, if_unused, if_empty).map(Some);
            }

            Request::ConsumeReplies { consumer, secret } => self.consume_replies(caller, consumer, secret)?,
            Request::Cancel(consumer) => self.cancel(caller, consumer),
            Request::SharePrefetch(limit) => self.share_prefetch(caller, limit),
            Request::NotePrefetch(limit) => {
                self.channels[channel].prefetch = limit;
                self.share_prefetch(caller, 0);
            }
            Request::NoteMode(mode) => {
                self.channels[channel].mode = mode;
                self.channels[channel].noted_routes = Vec::new();
            }
            Request::ChangeQueue(change) => self.change_queue(caller, *change)?,
            Request::ChangePrefetch(limit) => self.change_prefetch(channel, limit),
            Request::Recover(spared) => self.recover(channel, &spared)?,
            Request::DeclareExchange(spec) => self.declare_exchange(vhost, *spec)?,
            Request::InspectExchange(name) => self.inspect_exchange(vhost, &name)?,
            Request::DeleteExchange { exchange, if_unused } => self.delete_exchange_if(vhost, &exchange, if_unused)?,
            Request::Bind(spec) => self.bind(caller, *spec)?,
            Request::Unbind(spec) => self.unbind(caller, &spec)?,
            Request::Lease(lease_ms) => self.lease_out(caller, lease_ms)?,
            Request::Barrier => {}
            Request::Close => self.close_channel(channel),
        }
        Ok(Some(Reply::Done))
    }

    fn share_prefetch(&mut self, caller: Caller, limit: u32) {
        self.channels[caller.channel].shared_prefetch = limit;
        self.wake_waiting(caller.connection);
    }

    pub(crate) fn tell(&mut self, caller: Caller, event: ChannelEvent) {
        self.outbox.send(caller.connection, Event::On(caller.channel.serial, event));
    }

    pub(crate) fn close_channel(&mut self, id: ChannelId) {
        let channel = &mut self.channels[id];
        (channel.open, channel.reply_consumer) = (false, None);
        channel.noted_routes = Vec::new();
        if let Some(connection) = self.connections.get_mut(channel.connection) {
            connection.channels.remove(&id);
        }
        // The window bounds how many these are.
        while let Some((tag, held)) = channel.unwritten.pop_first(&mut self.disk) {
            channel.unacked.insert(tag, held, &mut self.disk);
        }
        for consumer in std::mem::take(&mut channel.consumers) {
            self.end_consumer(consumer);
        }
        self.requeue_all(id, Verdict::Reject { requeue: true });
    }
}
