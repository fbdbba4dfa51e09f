//! One queue: its messages, its counts and its consumers.

use std::sync::Arc;

use warren_format::{convert, state};
use warren_ids::{ConnectionId, MessageId, Name};
use warren_kv::Keyspace;

use super::backlog::{Backlog, LaneIndex};
use super::delayed::Delayed;
use super::held_letters::HeldLetters;
use super::keys::{Holder, Keys};
use super::publishers::TopPublishers;
use super::ready_consumers::ReadyConsumers;
use crate::arguments::{Overflow, Settings};
use crate::behaviour::Behaviour;
use crate::catalog::Catalog;
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::ids::{ChannelId, ConsumerId, QueueId, VhostId};
use crate::limits;
use crate::spec::{PolicyKind, QueueSpec};
use crate::storage::{Encoder, Line, Record, spaces};
use crate::stream::Stream;
use crate::traffic::Meter;
use crate::view::{QueueView, ReturnedMessage};

/// A queue. Each of its messages is ready, delayed, held as a dead letter, or unacked on a channel and only counted here.
pub(crate) struct Queue {
    pub(super) vhost: VhostId,
    pub(super) spec: Arc<QueueSpec>,
    /// Its spec as it was before its last change.
    pub(super) earlier_spec: Option<Arc<QueueSpec>>,
    /// The connection that it is exclusive to.
    pub(super) owner: Option<ConnectionId>,
    pub(super) policy: Option<Name>,
    pub(super) operator_policy: Option<Name>,
    /// The arguments and the policies, combined.
    pub(super) settings: Settings,
    pub(super) backlog: Backlog,
    /// When the oldest ready message was enqueued, as of the queue's last turn.
    pub(super) waiting_since_ms: u64,
    /// The `timestamp` property of the first ready message or zero, as of the same turn.
    pub(super) head_timestamp_s: u64,
    pub(super) delayed: Delayed,
    pub(super) unacked: u64,
    pub(super) unacked_bytes: u64,
    pub(super) unacked_persistent: u64,
    /// All its consumers, oldest first.
    pub(super) consumers: Line<ConsumerId>,
    pub(super) ready_consumers: ReadyConsumers,
    /// The large requeues that are under way. Nothing is delivered meanwhile, so that their messages keep their place.
    pub(super) requeues_in_progress: u32,
    /// Whether it waits among the runnable queues for another turn.
    pub(super) is_runnable: bool,
    /// Its single active consumer is chosen when it is next served, so once however many come and go.
    pub(super) must_choose_active: bool,
    /// When its timer is set for. That may be earlier than needed, which saves setting it for each message.
    pub(super) wake_at_ms: Option<u64>,
    pub(super) used_at_ms: u64,
    pub(super) traffic: Meter,
    pub(super) publishers: TopPublishers,
    pub(super) most_returned: Option<ReturnedMessage>,
    pub(super) held_letters: Option<Box<HeldLetters>>,
    /// It has these just if its settings name a header for keys.
    pub(super) keys: Option<Box<Keys>>,
    /// What it has used of its [rate](crate::arguments::Rate).
    pub(super) paid_until_ns: u64,
    /// It has this just if it is a stream, and then has nothing in its backlog.
    pub(super) stream: Option<Box<Stream>>,
    /// An operator has stopped its deliveries. All else goes on, but for the time of its `x-expires`.
    pub(super) is_paused: bool,
}

/// Where a ready message is, until the backlog next changes.
#[derive(Clone, Copy)]
pub(super) enum Place {
    HeadOf(LaneIndex),
    Of(MessageId),
}

/// The channel to which a message is delivered, and the consumer unless it is for a get.
pub(super) type Taker = (ChannelId, Option<ConsumerId>);

convert! {
    struct Queue as state::Queue {
        vhost, spec, earlier_spec, owner, policy, settings, backlog, waiting_since_ms, delayed, unacked, unacked_bytes,
        unacked_persistent, consumers, ready_consumers, requeues_in_progress, is_runnable, must_choose_active, wake_at_ms, used_at_ms, traffic,
        held_letters, operator_policy, head_timestamp_s, keys, paid_until_ns, stream, is_paused, publishers,
        most_returned,
    }
}

impl Record for Queue {
    const SPACE: Keyspace = spaces::QUEUES;

    fn store_paged_maps(&mut self, encoder: &mut Encoder) {
        self.backlog.store(encoder);
        self.delayed.store(encoder);
        if let Some(held) = &mut self.held_letters {
            held.store(encoder);
        }
        if let Some(keys) = &mut self.keys {
            keys.store(encoder);
        }
        if let Some(stream) = &mut self.stream {
            stream.store(encoder);
        }
    }
}

impl Queue {
    pub(super) fn new(vhost: VhostId, owner: Option<ConnectionId>, spec: Arc<QueueSpec>, now_ms: u64) -> Self {
        Self {
            vhost,
            owner,
            spec,
            earlier_spec: None,
            policy: None,
            operator_policy: None,
            settings: Settings::default(),
            backlog: Backlog::default(),
            delayed: Delayed::default(),
            waiting_since_ms: 0,
            head_timestamp_s: 0,
            unacked: 0,
            unacked_bytes: 0,
            unacked_persistent: 0,
            consumers: Line::default(),
            ready_consumers: ReadyConsumers::default(),
            requeues_in_progress: 0,
            is_runnable: false,
            must_choose_active: false,
            wake_at_ms: None,
            used_at_ms: now_ms,
            traffic: Meter::default(),
            publishers: TopPublishers::default(),
            most_returned: None,
            held_letters: None,
            keys: None,
            paid_until_ns: 0,
            stream: None,
            is_paused: false,
        }
    }

    pub fn vhost(&self) -> VhostId {
        self.vhost
    }

    pub fn spec(&self) -> &QueueSpec {
        &self.spec
    }

    pub fn earlier_spec(&self) -> Option<&QueueSpec> {
        self.earlier_spec.as_deref()
    }

    pub fn owner(&self) -> Option<ConnectionId> {
        self.owner
    }

    pub fn policy(&self) -> Option<&Name> {
        self.policy.as_ref()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn consumers(&self) -> &Line<ConsumerId> {
        &self.consumers
    }

    /// For a stream, what it retains.
    pub fn ready(&self) -> u64 {
        self.stream().map_or_else(|| self.backlog.len(), Stream::len)
    }

    pub fn unacked(&self) -> u64 {
        self.unacked
    }

    pub fn has_delayed(&self) -> bool {
        self.delayed.len() > 0
    }

    /// Whether a turn might move a message though no timer is due. A rate's timer is rounded up, and a key's next
    /// message may have [expired unseen](Self::has_expired_unseen).
    pub fn may_move_before_timer(&self) -> bool {
        let may_expire_unseen = self.keys.is_some() && self.backlog.has_own_ttls();
        !self.backlog.is_empty() && (!self.ready_consumers.is_empty() || may_expire_unseen)
    }

    pub fn is_requeueing(&self) -> bool {
        self.requeues_in_progress > 0
    }

    /// Makes a message ready. `key` matters only if the queue is keyed.
    pub(super) fn push(&mut self, cx: &mut Context, message: MessageId, mut meta: MessageMeta, key: Option<Name>) {
        if self.backlog.is_empty() {
            self.waiting_since_ms = meta.enqueued_at_ms;
            self.head_timestamp_s = meta.timestamp_s;
        }
        if let Some(keys) = &mut self.keys {
            keys.add(cx, &self.settings, key, message, &mut meta);
        }
        self.backlog.push(message, meta, self.settings.max_priority, cx);
    }

    /// The message to deliver next, unless a pause or the limits hold all back.
    pub(super) fn next_to_deliver(&mut self, cx: &mut Context) -> Option<Place> {
        if self.is_paused || self.limited_until_ms(cx.now_ms).is_some() {
            return None;
        }
        match &mut self.keys {
            Some(keys) => keys.next(cx, &self.settings).map(Place::Of),
            None => self.backlog.head(&mut cx.disk).map(Place::HeadOf),
        }
    }

    /// Whether a key's next message has outlived its own TTL, which it may have done behind others that have not.
    pub(super) fn has_expired_unseen(&self, cx: &Context, place: Place) -> bool {
        let Place::Of(message) = place else { return false };
        let meta = if self.backlog.has_own_ttls() { self.backlog.get(message, &cx.disk) } else { None };
        meta.is_some_and(|meta| {
            meta.ttl_ms.is_some_and(|ttl_ms| meta.enqueued_at_ms.saturating_add(ttl_ms) < cx.now_ms)
        })
    }

    fn limited_until_ms(&self, now_ms: u64) -> Option<u64> {
        self.settings.rate?.waits_until_ms(self.paid_until_ns, now_ms)
    }

    /// When a consumer that waits only because of a rate can have a message.
    pub(super) fn rate_allows_at_ms(&mut self, cx: &mut Context) -> Option<u64> {
        if self.is_paused || self.backlog.is_empty() || self.ready_consumers.is_empty() {
            return None;
        }
        let limited_until_ms = self.limited_until_ms(cx.now_ms);
        let Some(keys) = &mut self.keys else { return limited_until_ms };
        Some(keys.next_turn_ms(&mut cx.disk)?.max(limited_until_ms.unwrap_or(0))).filter(|at_ms| *at_ms > cx.now_ms)
    }

    /// Takes a message out of the backlog: for a delivery, which counts against the limits, or for good.
    pub(super) fn take(&mut self, cx: &mut Context, place: Place, taker: Option<Taker>) -> (MessageId, MessageMeta) {
        let (message, meta) = match place {
            Place::HeadOf(lane) => self.backlog.pop(lane, &mut cx.disk),
            Place::Of(message) => match self.backlog.remove(message, &mut cx.disk) {
                Some(meta) => (message, meta),
                None => cx.disk.damaged(&format!("message {message} is missing from its queue")),
            },
        };
        if taker.is_none() {
            self.forget_returns(message);
        }
        if let Some(rate) = self.settings.rate.filter(|_| taker.is_some()) {
            rate.spend(&mut self.paid_until_ns, cx.now_ms);
        }
        if let Some(keys) = &mut self.keys {
            let since_ms = cx.now_ms;
            let holder =
                taker.map(|(channel, consumer)| Holder { message, channel, consumer, since_ms, retry_at_ms: None });
            keys.remove(cx, &self.settings, message, meta, holder);
        }
        (message, meta)
    }

    /// Stops counting a message as unacked.
    pub(super) fn end_checkout(&mut self, meta: MessageMeta) {
        self.unacked -= 1;
        self.unacked_bytes -= u64::from(meta.body_size);
        self.unacked_persistent -= u64::from(meta.persistent);
    }

    /// Whether a message waits for an ack, which then must not wait for a later batch.
    pub fn has_blocked_keys(&self) -> bool {
        self.keys.as_ref().is_some_and(|keys| keys.has_blocked_keys())
    }

    /// Whether it keeps a dead letter that has no queue to go to.
    pub(super) fn holds_dead_letters(&self, behaviour: Behaviour) -> bool {
        self.settings.dead_letter_at_least_once
            && self.settings.dead_letter_exchange.is_some()
            && behaviour.waits_for_missing_queues()
    }

    /// Whether it has a message that must outlast the loss of a node.
    pub fn has_durable_messages(&self, behaviour: Behaviour) -> bool {
        let has_waiting =
            if behaviour.keeps_transient_messages(&self.spec) { self.waiting() > 0 } else { self.has_waiting(true) };
        behaviour.is_durable(&self.spec) && (self.unacked > 0 || has_waiting)
    }

    pub fn view(&self, id: QueueId, catalog: &Catalog, behaviour: Behaviour) -> QueueView {
        let with_definition = |kind, name: &Option<Name>| {
            let name = name.as_ref()?;
            Some((name.clone(), catalog.policy(kind, self.vhost, name)?.definition.clone()))
        };
        QueueView {
            vhost: catalog.vhost(self.vhost).name.clone(),
            spec: self.spec.clone(),
            policy: with_definition(PolicyKind::Tenant, &self.policy),
            operator_policy: with_definition(PolicyKind::Operator, &self.operator_policy),
            ready: self.ready(),
            ready_bytes: self.stream().map_or_else(|| self.backlog.bytes(), Stream::body_bytes),
            persistent: match behaviour.keeps_transient_messages(&self.spec) {
                true => self.ready() + self.unacked,
                false => self.backlog.persistent_len() + self.unacked_persistent,
            },
            unacked: self.unacked,
            unacked_bytes: self.unacked_bytes,
            consumers: self.consumers.len() as u64,
            delayed: self.delayed.len(),
            held_letters: self.held_letter_count(),
            held_letter_bytes: self.held_letter_bytes(),
            waiting_since_ms: (!self.backlog.is_empty()).then_some(self.waiting_since_ms),
            head_message_timestamp: Some(self.head_timestamp_s).filter(|time| *time > 0 && !self.backlog.is_empty()),
            delivery_limit: self.settings.delivery_limit,
            keys: self.keys.as_ref().zip(self.settings.key_header.clone()).map(|(keys, header)| keys.counts(header)),
            traffic: self.traffic,
            most_returned: self.most_returned,
            stream: self.stream().map(|stream| Box::new(stream.view(id.into()))),
            is_paused: self.is_paused,
        }
    }

    /// The ready and the delayed messages, and the held dead letters.
    pub fn waiting(&self) -> u64 {
        self.ready() + self.delayed.len() + self.held_letter_count()
    }

    pub fn held_letter_count(&self) -> u64 {
        self.held_letters.as_ref().map_or(0, |held| held.len())
    }

    pub fn held_letter_bytes(&self) -> u64 {
        self.held_letters.as_ref().map_or(0, |held| held.bytes())
    }

    /// Whether a message that is ready, delayed or held is marked so.
    pub fn has_waiting(&self, persistent: bool) -> bool {
        let is_ready = if persistent { self.backlog.persistent_len() > 0 } else { self.backlog.has_transient() };
        is_ready || self.delayed.has(persistent) || self.held_letters.as_ref().is_some_and(|held| held.has(persistent))
    }

    /// Whether any of its messages is not marked persistent.
    pub fn holds_transient(&self) -> bool {
        self.has_waiting(false) || self.unacked > self.unacked_persistent
    }

    /// Whether this message, which has just come, is next and could expire while the queue waits for a turn.
    pub fn cannot_keep_for_a_turn(&self, meta: MessageMeta) -> bool {
        let is_short = |ttl_ms: Option<u64>| ttl_ms.is_some_and(|ttl_ms| ttl_ms < limits::SHORT_TTL_MS);
        (is_short(meta.ttl_ms) || is_short(self.settings.message_ttl_ms)) && self.backlog.len() == 1
    }

    /// Whether much waits that its consumers could take. What a pause or a limit holds back does not count.
    pub fn has_lagging_consumers(&self) -> bool {
        let Settings { rate, key_rate, key_concurrency, .. } = &self.settings;
        if self.consumers.is_empty() || self.is_paused || rate.is_some() || key_rate.is_some() {
            return false;
        }
        match self.keys.as_ref().filter(|_| key_concurrency.is_some()) {
            Some(keys) => keys.turn_count() > limits::LAGGING_MESSAGES,
            None => self.backlog.len() > limits::LAGGING_MESSAGES || self.backlog.bytes() > limits::LAGGING_BYTES,
        }
    }

    /// Whether it would be over a length limit with this much more.
    pub(super) fn exceeds_limit(&self, messages: u64, bytes: u64) -> bool {
        self.settings.max_length.is_some_and(|limit| self.backlog.len() + messages > limit)
            || self.settings.max_length_bytes.is_some_and(|limit| self.backlog.bytes() + bytes > limit)
    }

    /// Delayed messages count, since they cannot be refused once they are due. So do held dead letters, as in RabbitMQ.
    pub(super) fn has_no_room_for(&self, meta: MessageMeta) -> bool {
        let messages = self.delayed.len() + self.held_letter_count() + 1;
        let bytes = self.delayed.bytes() + self.held_letter_bytes() + u64::from(meta.body_size);
        self.stream.is_none() && self.exceeds_limit(messages, bytes)
    }

    /// Whether it would turn the message away, and not drop its head for it.
    pub fn refuses(&self, meta: MessageMeta) -> bool {
        self.settings.overflow != Overflow::DropHead && self.has_no_room_for(meta)
    }

    /// When the queue will have been unused for its `x-expires`. Whoever has paused it means to come back to it.
    pub fn unused_at_ms(&self) -> Option<u64> {
        let is_idle = self.consumers.is_empty() && !self.is_paused;
        self.settings.expires_ms.filter(|_| is_idle).map(|idle| self.used_at_ms.saturating_add(idle))
    }
}
