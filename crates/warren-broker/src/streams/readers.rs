//! One session's readers. They take the requests that are meant for them, and add their deliveries to its events.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use warren_core::command::{Consume, ConsumerKind, LinkFlow, Request};
use warren_core::effect::{ChannelEvent, Delivery, Event, Reading, Reply};
use warren_core::message::Value;
use warren_core::message::filter::Filter;
use warren_core::{ConnectionId, Error, ErrorKind, Name, QueueName, Serial, UserName, Version, VhostName};

use super::credit::Credit;
use super::reader::Reader;
use super::status::{ReaderView, Status};
use crate::Broker;
use crate::client_board::ClientCounts;
use crate::epoch_handle::EpochHandle;
use crate::metrics::METRICS;
use crate::own_deliveries::OwnDeliveries;

/// The readers of one session, which its two halves and their tasks share.
pub(crate) struct Readers {
    pub(super) broker: Arc<Broker>,
    pub(super) epoch_handle: Arc<EpochHandle>,
    /// The session's, to which they add their deliveries.
    pub counts: Arc<ClientCounts>,
    /// The session's tags and window, which they share with its direct replies.
    pub own: Arc<OwnDeliveries>,
    connection: Serial,
    vhost: VhostName,
    user: UserName,
    /// Until a reader has started, the session need not look for their events.
    has_begun: AtomicBool,
    state: Mutex<State>,
    /// Held by the reader whose turn it is, or is next once the window has room.
    turn: tokio::sync::Mutex<()>,
    has_events: Notify,
}

#[derive(Default)]
struct State {
    /// The consumers that may yet turn out to be readers, by their channels. Only the machine knows a queue's type.
    candidates: BTreeMap<(Serial, Serial), Candidate>,
    running: BTreeMap<Serial, Running>,
    /// The readers of each channel that has had one.
    channels: BTreeMap<Serial, Vec<Serial>>,
    /// What the front has yet to take, each with its consumer.
    events: VecDeque<(Serial, ChannelEvent)>,
}

struct Candidate {
    queue: QueueName,
    tag: Name,
    position: Option<Name>,
    filter: Option<Filter>,
    credit: Credit,
    auto_ack: bool,
    kind: ConsumerKind,
}

struct Running {
    channel: Serial,
    credit: Credit,
    wake: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Readers {
    pub fn new(
        broker: Arc<Broker>,
        epoch_handle: Arc<EpochHandle>,
        connection: Serial,
        vhost: VhostName,
        user: UserName,
    ) -> Arc<Self> {
        Arc::new(Self {
            broker,
            epoch_handle,
            counts: Arc::default(),
            own: Arc::default(),
            connection,
            vhost,
            user,
            has_begun: AtomicBool::new(false),
            state: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
            has_events: Notify::new(),
        })
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    /// Does the readers' part of a request, and returns what is left of it for the machine.
    #[inline]
    pub fn take_request(&self, channel: Serial, request: Request) -> Result<Option<Request>, Error> {
        match &request {
            Request::Publish(_) => {}
            Request::Consume(consume) => self.add_candidate(channel, consume)?,
            Request::Cancel(consumer) => self.end_reader(channel, *consumer),
            Request::Close => self.end_channel(channel),
            Request::Flow(flow) if self.grant(channel, *flow) => return Ok(None),
            _ if self.own.has_begun() => return self.state.lock().translate(&self.own, channel, request),
            _ => {}
        }
        Ok(Some(request))
    }

    fn add_candidate(&self, channel: Serial, consume: &Consume) -> Result<(), Error> {
        let filter = match Filter::from_arguments(&consume.arguments) {
            Ok(filter) => filter,
            // That version has no streams, and passes over their arguments.
            Err(_) if self.broker.version() == Version::V1 => None,
            Err(error) => return Err(ErrorKind::Invalid.because(error.to_string())),
        };
        let candidate = Candidate {
            queue: consume.queue.clone(),
            tag: consume.tag.clone(),
            position: consume.arguments.get("x-stream-position").and_then(Value::as_str).map(Name::from),
            filter,
            credit: Credit::of(consume),
            auto_ack: consume.auto_ack,
            kind: consume.kind,
        };
        self.state.lock().candidates.insert((channel, consume.consumer), candidate);
        Ok(())
    }

    fn end_reader(&self, channel: Serial, consumer: Serial) {
        self.state.lock().end_reader(channel, consumer);
        self.counts.forget(consumer);
    }

    fn end_channel(&self, channel: Serial) {
        let state = &mut *self.state.lock();
        state.candidates.extract_if((channel, Serial(0))..=(channel, Serial(u64::MAX)), |_, _| true).for_each(drop);
        self.counts.forget(channel);
        for reader in state.channels.remove(&channel).unwrap_or_default() {
            state.running.remove(&reader);
            self.counts.forget(reader);
        }
        self.own.end_channel(channel);
    }

    /// Returns whether the flow is a reader's.
    fn grant(&self, channel: Serial, flow: LinkFlow) -> bool {
        let state = &mut *self.state.lock();
        let Some(reader) = state.running.get_mut(&flow.consumer) else {
            if let Some(candidate) = state.candidates.get_mut(&(channel, flow.consumer)) {
                candidate.credit.grant(flow);
            }
            return false;
        };
        reader.wake.notify_one();
        if let Some(answer) = reader.credit.grant(flow) {
            state.events.push_back((flow.consumer, answer));
            self.has_events.notify_one();
        }
        true
    }

    /// Acts on an event from the machine.
    #[inline]
    pub fn note_event(self: &Arc<Self>, event: &Event) {
        let Event::On(channel, event) = event else { return };
        match event {
            ChannelEvent::Replied(Reply::Reading(reading)) => self.start(*channel, reading),
            ChannelEvent::Cancelled(consumer) => self.end_reader(*channel, *consumer),
            ChannelEvent::Failed { .. } => self.end_channel(*channel),
            _ => {}
        }
    }

    /// Starts a reader, unless the client has cancelled it meanwhile.
    fn start(self: &Arc<Self>, channel: Serial, reading: &Reading) {
        let consumer = reading.consumer;
        let state = &mut *self.state.lock();
        let Some(candidate) = state.candidates.remove(&(channel, consumer)) else { return };
        self.has_begun.store(true, Ordering::Relaxed);
        let view = ReaderView {
            vhost: self.vhost.clone(),
            stream: candidate.queue,
            node: self.broker.node_id(),
            connection: ConnectionId { epoch: self.epoch_handle.epoch, serial: self.connection },
            user: self.user.clone(),
            tag: candidate.tag,
            position: candidate.position,
            offset: reading.from,
            lag: 0,
        };
        let group = self.epoch_handle.epoch.group();
        let status = Arc::new(Status { view, group, stream: reading.stream, offset: reading.from.into() });
        self.broker.readers.add(consumer, status.clone());
        let wake = Arc::new(Notify::new());
        let reader = Reader {
            readers: self.clone(),
            consumer,
            status,
            wake: wake.clone(),
            filter: candidate.filter,
            auto_ack: candidate.auto_ack,
            not_before_ms: reading.not_before_ms,
            known_end: reading.end,
            drain: None,
            kept: None,
        };
        let task = AbortOnDropHandle::new(tokio::spawn(reader.run()));
        state.running.insert(consumer, Running { channel, credit: candidate.credit, wake, _task: task });
        state.channels.entry(channel).or_default().push(consumer);
        self.own.begin_channel(channel, reading.last_tag, candidate.kind == ConsumerKind::Channel);
    }

    /// The readers' next event, if there is one.
    pub fn take_event(&self) -> Option<Event> {
        let state = &mut *self.state.lock();
        loop {
            let (consumer, mut event) = state.events.pop_front()?;
            match (state.running.get(&consumer).map(|reader| reader.channel), &mut event) {
                (None, ChannelEvent::Delivered { delivery, .. }) => self.own.drop_own(delivery),
                (None, _) => {}
                (Some(channel), ChannelEvent::Delivered { delivery, .. }) => {
                    if self.own.number_own(channel, Some(consumer), delivery) {
                        return Some(Event::On(channel, event));
                    }
                }
                (Some(channel), _) => return Some(Event::On(channel, event)),
            }
        }
    }

    /// Whether a reader has come to this offset, and no event waits. Its offset moves only after its deliveries have
    /// become events, so that is looked at first.
    pub fn has_handed_over(&self, consumer: Serial, offset: u64) -> bool {
        self.broker.readers.offset_of(consumer) >= Some(offset) && self.state.lock().events.is_empty()
    }

    /// Resolves once [`Self::take_event`] may have something.
    pub async fn has_events(&self) {
        self.has_events.notified().await;
    }

    /// Ends all readers, with their session.
    pub fn end(&self) {
        let state = &mut *self.state.lock();
        state.candidates.clear();
        state.running.clear();
    }

    /// `None` once the reader has ended.
    pub(super) fn credit_of(&self, consumer: Serial) -> Option<Credit> {
        self.state.lock().running.get(&consumer).map(|reader| reader.credit)
    }

    /// Waits until the readers that asked before have had their turns, and the window has room.
    pub(super) async fn take_turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        let turn = self.turn.lock().await;
        self.own.room().await;
        turn
    }

    /// Takes as many deliveries as the reader still has credit for, and returns the offset of the first that it leaves.
    pub(super) fn deliver(&self, consumer: Serial, mut deliveries: Vec<Delivery>) -> Option<u64> {
        let now_ms = self.broker.now_ms();
        let state = &mut *self.state.lock();
        let Running { channel, credit, .. } = state.running.get_mut(&consumer)?;
        let first_left = deliveries.get(credit.available() as usize).and_then(|delivery| delivery.offset);
        deliveries.truncate(credit.available() as usize);
        if let Some(first) = deliveries.first() {
            METRICS.count_read(deliveries.len() as u64, first.auto_ack);
            self.counts.count_read(*channel, consumer, deliveries.len() as u64, first.auto_ack, now_ms);
            credit.spend(deliveries.len() as u32);
            self.own.fill_window(deliveries.iter().map(|delivery| delivery.cost).sum());
            let delivered = deliveries.into_iter().map(|delivery| ChannelEvent::Delivered { consumer, delivery });
            state.events.extend(delivered.chain(credit.end_drain(None)).map(|event| (consumer, event)));
            self.has_events.notify_one();
        }
        first_left
    }

    /// Ends a drain that has had all there is, unless a later flow has called it off.
    pub(super) fn end_drain(&self, consumer: Serial, drain: u64) {
        let state = &mut *self.state.lock();
        if let Some(report) = state.running.get_mut(&consumer).and_then(|reader| reader.credit.end_drain(Some(drain))) {
            state.events.push_back((consumer, report));
            self.has_events.notify_one();
        }
    }

    /// Ends the session, for a reader that cannot go on. Only the machine can end a single channel.
    pub(super) fn fail(&self, error: Error) {
        self.epoch_handle.close(self.connection, error);
    }
}

impl State {
    fn end_reader(&mut self, channel: Serial, consumer: Serial) {
        self.candidates.remove(&(channel, consumer));
        if self.running.remove(&consumer).is_some()
            && let Some(readers) = self.channels.get_mut(&channel)
        {
            readers.retain(|reader| *reader != consumer);
        }
    }

    /// Gives readers the credit that a request brings, and turns the client's tags into the machine's.
    fn translate(&mut self, own: &OwnDeliveries, channel: Serial, request: Request) -> Result<Option<Request>, Error> {
        let mut change_credit = |consumer: Serial, change: &dyn Fn(&mut Credit)| {
            if let Some(reader) = self.running.get_mut(&consumer) {
                change(&mut reader.credit);
                reader.wake.notify_one();
            }
        };
        match (&request, self.channels.get(&channel)) {
            (&Request::Pause(is_paused), Some(readers)) => {
                readers.iter().for_each(|reader| change_credit(*reader, &|credit| credit.pause(is_paused)));
                Ok(None)
            }
            (&Request::ChangePrefetch(prefetch), Some(readers)) => {
                readers.iter().for_each(|reader| change_credit(*reader, &|credit| credit.change_prefetch(prefetch)));
                Ok(Some(request))
            }
            _ => own.translate(channel, request, |reader| change_credit(reader, &Credit::settle_one)),
        }
    }
}
