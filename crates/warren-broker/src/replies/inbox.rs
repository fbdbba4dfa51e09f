//! The caller's side: a session's consumers of direct replies.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use warren_core::command::Request;
use warren_core::effect::{Attempt, ChannelEvent, Delivery, Event, Reply};
use warren_core::{ConnectionId, Serial, VhostName};

use super::{DirectReply, ReplyRoutes};
use crate::Broker;
use crate::client_board::ClientCounts;
use crate::epoch_handle::EpochHandle;
use crate::metrics::METRICS;
use crate::own_deliveries::{OwnDeliveries, cost_of};
use crate::streams::Readers;

/// The repliers whose last attempt a session remembers. A reply could come twice only if this many other connections
/// replied to the same one between its two copies.
const REPLIERS: usize = 1 << 16;

/// The tag of a reply from another node, until it is numbered. The machine's tags start at one.
const NO_TAG: u64 = 0;

/// One session's consumers of direct replies, which its two halves share.
pub(crate) struct Inbox {
    broker: Arc<Broker>,
    epoch_handle: Arc<EpochHandle>,
    connection: Serial,
    vhost: VhostName,
    own: Arc<OwnDeliveries>,
    counts: Arc<ClientCounts>,
    /// By their channels.
    consumers: Mutex<BTreeMap<Serial, Consumer>>,
}

struct Consumer {
    serial: Serial,
    secret: u64,
    /// Whether the front has had the machine's answer to its request.
    has_started: bool,
}

/// The number of the last attempt that a session has had from each replier, oldest first.
#[derive(Default)]
pub(crate) struct SeenAttempts(LinkedHashMap<ConnectionId, u64>);

impl SeenAttempts {
    /// Returns false for one that has come before. A connection's replies arrive in order, so one number tells.
    fn add(&mut self, Attempt { replier, number }: Attempt) -> bool {
        if self.0.get(&replier).is_some_and(|last| number <= *last) {
            return false;
        }
        self.0.insert(replier, number);
        if self.0.len() > REPLIERS {
            self.0.pop_front();
        }
        true
    }
}

impl ReplyRoutes {
    /// Returns whether the reply's caller has been given it. If not, the machine is to decide.
    pub(super) fn take(&self, reply: DirectReply) -> bool {
        let inbox = self.inboxes.lock().get(&reply.channel).and_then(|inbox| inbox.upgrade());
        inbox.is_some_and(|inbox| inbox.take(reply))
    }
}

impl Inbox {
    pub fn new(
        broker: Arc<Broker>,
        epoch_handle: Arc<EpochHandle>,
        connection: Serial,
        vhost: VhostName,
        readers: &Readers,
    ) -> Arc<Self> {
        let (own, counts) = (readers.own.clone(), readers.counts.clone());
        Arc::new(Self { broker, epoch_handle, connection, vhost, own, counts, consumers: Mutex::default() })
    }

    /// Follows the requests that start and end a consumer.
    #[inline]
    pub fn note_request(self: &Arc<Self>, channel: Serial, request: &Request) {
        match *request {
            Request::ConsumeReplies { consumer, secret } => {
                self.consumers.lock().insert(channel, Consumer { serial: consumer, secret, has_started: false });
                self.epoch_handle.replies.inboxes.lock().insert(channel, Arc::downgrade(self));
            }
            Request::Cancel(consumer) => self.end_consumer(channel, Some(consumer)),
            Request::Close => self.end_consumer(channel, None),
            _ => {}
        }
    }

    /// Ends the channel's consumer, unless `only` names another.
    fn end_consumer(&self, channel: Serial, only: Option<Serial>) {
        let mut consumers = self.consumers.lock();
        if consumers.get(&channel).is_some_and(|consumer| only.is_none_or(|only| only == consumer.serial)) {
            consumers.remove(&channel);
            self.epoch_handle.replies.inboxes.lock().remove(&channel);
        }
    }

    /// Puts a reply among the machine's events, so that it is in order with the replies that take the log.
    fn take(&self, DirectReply { channel, secret, vhost, content, attempt, after, .. }: DirectReply) -> bool {
        let now_ms = self.broker.now_ms();
        // Held to the end, so that the reply comes before the answer to any cancel.
        let consumers = self.consumers.lock();
        let is_meant = |consumer: &&Consumer| consumer.has_started && consumer.secret == secret && vhost == self.vhost;
        let Some(consumer) = consumers.get(&channel).filter(is_meant) else { return false };
        if self.epoch_handle.position() < after || self.epoch_handle.has_ended() || !self.own.has_room() {
            return false;
        }
        let cost = cost_of(&content);
        self.own.fill_window(cost);
        let delivery = Delivery::of_reply(NO_TAG, content, cost, Some(attempt));
        let event = ChannelEvent::Delivered { consumer: consumer.serial, delivery };
        self.epoch_handle.post_own(self.connection, Event::On(channel, event));
        METRICS.count_read(1, true);
        self.counts.count_read(channel, consumer.serial, 1, true, now_ms);
        true
    }

    /// Acts on the session's next event, and gives a delivery in it the tag that the client is to see. Returns false if
    /// the front must not get the event.
    #[inline]
    pub fn note_event(&self, whole: &mut Event, seen: &mut SeenAttempts) -> bool {
        let Event::On(channel, event) = whole else { return true };
        match event {
            ChannelEvent::Delivered { delivery, .. } | ChannelEvent::Replied(Reply::Got { delivery, .. })
                if self.own.has_begun() =>
            {
                let is_new = delivery.attempt.take().is_none_or(|attempt| seen.add(*attempt));
                match (delivery.tag, is_new) {
                    (NO_TAG, true) => return self.own.number_own(*channel, None, delivery),
                    (NO_TAG, false) => self.own.drop_own(delivery),
                    (_, true) => self.own.number_machines(*channel, delivery),
                    (_, false) => {
                        self.own.drop_machines(delivery);
                        // Fronts pass over this event, but flush after it. No delivery may come until they have.
                        *whole = Event::Behind(false);
                        return true;
                    }
                }
                return is_new;
            }
            &mut ChannelEvent::Replied(Reply::AwaitingReplies { consumer, last_tag }) => {
                self.start(*channel, consumer, last_tag);
                *event = ChannelEvent::Replied(Reply::Done);
            }
            ChannelEvent::Failed { .. } => self.end_consumer(*channel, None),
            _ => {}
        }
        true
    }

    /// Starts a consumer, unless the client has cancelled it meanwhile.
    fn start(&self, channel: Serial, serial: Serial, last_tag: u64) {
        if let Some(consumer) = self.consumers.lock().get_mut(&channel).filter(|consumer| consumer.serial == serial) {
            self.own.begin_channel(channel, last_tag, true);
            consumer.has_started = true;
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        for channel in self.consumers.get_mut().keys() {
            self.epoch_handle.replies.inboxes.lock().remove(channel);
        }
    }
}

#[test]
fn an_attempt_is_new_only_once_and_never_after_a_later_one_of_its_replier() {
    let mut seen = SeenAttempts::default();
    let attempts = [(1, 5), (1, 5), (2, 3), (1, 7), (1, 6), (2, 4)].map(|(replier, number)| {
        seen.add(Attempt { replier: ConnectionId { epoch: warren_core::Epoch(1), serial: Serial(replier) }, number })
    });
    assert_eq!(attempts, [true, false, true, true, false, true]);
}
