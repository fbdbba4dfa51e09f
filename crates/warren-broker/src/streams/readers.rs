//! One session's readers. They take the requests that are meant for them, and add their deliveries to its events.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use warren_core::command::{Consume, ConsumerKind, LinkFlow, Request, Settle};
use warren_core::effect::{ChannelEvent, Delivery, Event, Reading, Reply};
use warren_core::message::Value;
use warren_core::message::filter::Filter;
use warren_core::{ConnectionId, Error, ErrorKind, Name, QueueName, Serial, UserName, Version, VhostName, limits};

use super::credit::Credit;
use super::reader::Reader;
use super::status::{ReaderView, Status};
use super::tags::Tags;
use crate::Broker;
use crate::client_board::ClientCounts;
use crate::epoch_handle::EpochHandle;
use crate::metrics::METRICS;

/// With this many of their deliveries unacked, a connection's readers wait, whatever their prefetch. Each takes memory.
const UNACKED: usize = 1 << 17;

/// The readers of one session, which its two halves and their tasks share.
pub(crate) struct Readers {
    pub(super) broker: Arc<Broker>,
    pub(super) epoch_handle: Arc<EpochHandle>,
    /// The session's, to which they add their deliveries.
    pub counts: Arc<ClientCounts>,
    connection: Serial,
    vhost: VhostName,
    user: UserName,
    /// Until a reader has started, the session's deliveries and acks need not look at `state`.
    has_begun: AtomicBool,
    state: Mutex<State>,
    /// Held by the reader whose turn it is, or is next once the window has room.
    turn: tokio::sync::Mutex<()>,
    has_room: Notify,
    has_events: Notify,
}

#[derive(Default)]
struct State {
    /// The consumers that may yet turn out to be readers, by their channels. Only the machine knows a queue's type.
    candidates: BTreeMap<(Serial, Serial), Candidate>,
    running: BTreeMap<Serial, Running>,
    channels: BTreeMap<Serial, Channel>,
    /// What the front has yet to take, each with its consumer.
    events: VecDeque<(Serial, ChannelEvent)>,
    /// The cost of the readers' deliveries that have not been written.
    window_bytes: u64,
    /// The readers' deliveries that the channels' tags remember.
    unacked: usize,
    /// The costs of the deliveries that the front has taken and not yet refilled, and whether each is a reader's.
    unwritten: VecDeque<(u64, bool)>,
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

/// A channel that has had a reader.
struct Channel {
    tags: Tags,
    /// Whether it may have other consumers, and gives credit by settling. Only AMQP 0-9-1's do.
    is_shared: bool,
    readers: Vec<Serial>,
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
            connection,
            vhost,
            user,
            has_begun: AtomicBool::new(false),
            state: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
            has_room: Notify::new(),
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
            _ if self.has_begun() => {
                let translated = self.state.lock().translate(channel, request);
                self.has_room.notify_one();
                return translated;
            }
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
        let Some(channel) = state.channels.remove(&channel) else { return };
        for reader in &channel.readers {
            state.running.remove(reader);
            self.counts.forget(*reader);
        }
        state.unacked -= channel.tags.unacked_from_readers();
        self.has_room.notify_one();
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

    /// Takes the readers' part of what has been written, and returns the machine's. Fronts refill in about the order in
    /// which they were given the deliveries, and the sums come out right in any order.
    pub fn refill(&self, mut cost: u64) -> u64 {
        let state = &mut *self.state.lock();
        let mut for_machine = 0;
        while cost > 0
            && let Some((owed, is_readers)) = state.unwritten.front_mut()
        {
            let paid = cost.min(*owed);
            cost -= paid;
            *owed -= paid;
            if *is_readers {
                state.window_bytes -= paid;
            } else {
                for_machine += paid;
            }
            state.unwritten.pop_front_if(|(owed, _)| *owed == 0);
        }
        self.has_room.notify_one();
        for_machine + cost
    }

    /// Acts on an event from the machine, and gives a delivery in it the tag that the client is to see.
    #[inline]
    pub fn note_event(self: &Arc<Self>, event: &mut Event) {
        let Event::On(channel, event) = event else { return };
        match event {
            ChannelEvent::Delivered { delivery, .. } | ChannelEvent::Replied(Reply::Got { delivery, .. })
                if self.has_begun() =>
            {
                let state = &mut *self.state.lock();
                state.count_unwritten(delivery.cost, false);
                if let Some(channel) = state.channels.get_mut(channel) {
                    delivery.tag = channel.tags.add_from_queue(delivery.tag, delivery.auto_ack);
                }
            }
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
        let is_shared = candidate.kind == ConsumerKind::Channel;
        let first_reader = || Channel { tags: Tags::after(reading.last_tag), is_shared, readers: Vec::new() };
        state.channels.entry(channel).or_insert_with(first_reader).readers.push(consumer);
    }

    /// The readers' next event, if there is one.
    pub fn take_event(&self) -> Option<Event> {
        let state = &mut *self.state.lock();
        loop {
            let (consumer, mut event) = state.events.pop_front()?;
            let channel = state.running.get(&consumer).map(|reader| reader.channel);
            if let ChannelEvent::Delivered { delivery, .. } = &mut event {
                let Some(channel) = channel.and_then(|channel| state.channels.get_mut(&channel)) else {
                    state.window_bytes -= delivery.cost;
                    self.has_room.notify_one();
                    continue;
                };
                delivery.tag = channel.tags.add_from_stream(channel.is_shared.then_some(consumer));
                state.unacked += usize::from(channel.is_shared);
                state.count_unwritten(delivery.cost, true);
            }
            if let Some(channel) = channel {
                return Some(Event::On(channel, event));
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
        while !self.state.lock().has_room() {
            self.has_room.notified().await;
        }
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
            state.window_bytes += deliveries.iter().map(|delivery| delivery.cost).sum::<u64>();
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
    fn has_room(&self) -> bool {
        self.window_bytes < limits::DELIVERY_WINDOW_BYTES && self.unacked < UNACKED
    }

    fn count_unwritten(&mut self, cost: u64, is_readers: bool) {
        match self.unwritten.back_mut().filter(|(_, last_is_readers)| *last_is_readers == is_readers) {
            Some((owed, _)) => *owed += cost,
            None => self.unwritten.push_back((cost, is_readers)),
        }
    }

    fn end_reader(&mut self, channel: Serial, consumer: Serial) {
        self.candidates.remove(&(channel, consumer));
        if self.running.remove(&consumer).is_some()
            && let Some(channel) = self.channels.get_mut(&channel)
        {
            channel.readers.retain(|reader| *reader != consumer);
        }
    }

    /// Turns the client's tags into the machine's, and gives readers the credit that a request brings.
    fn translate(&mut self, channel: Serial, request: Request) -> Result<Option<Request>, Error> {
        let Some(Channel { tags, is_shared, readers }) = self.channels.get_mut(&channel) else {
            return Ok(Some(request));
        };
        let mut change_credit = |consumer: Serial, change: &dyn Fn(&mut Credit)| {
            if let Some(reader) = self.running.get_mut(&consumer) {
                change(&mut reader.credit);
                reader.wake.notify_one();
            }
        };
        let give_credit = |consumer| {
            self.unacked -= 1;
            change_credit(consumer, &Credit::settle_one);
        };
        Ok(match request {
            Request::Pause(is_paused) => {
                readers.iter().for_each(|reader| change_credit(*reader, &|credit| credit.pause(is_paused)));
                None
            }
            Request::Settle(_) | Request::Written(_) | Request::Annotate { .. } if !*is_shared => None,
            Request::Settle(settle) => {
                let for_machine = tags.translate(settle)?;
                tags.settle(settle, give_credit);
                for_machine.map(Request::Settle)
            }
            Request::Written(tag) => tags.written(tag).map(Request::Written),
            Request::StageSettle(settle) => stage(tags, settle)?.map(Request::StageSettle),
            Request::CheckSettle(settle) => stage(tags, settle)?.map(Request::CheckSettle),
            Request::Commit { publishes, settles } => {
                let settles = settles.into_iter().filter_map(|settle| tags.translate(settle).transpose());
                let settles = settles.collect::<Result<_, _>>()?;
                let mut give_credit = give_credit;
                for settle in tags.take_staged() {
                    tags.settle(settle, &mut give_credit);
                }
                Some(Request::Commit { publishes, settles })
            }
            Request::NoteMode(_) => {
                tags.take_staged();
                Some(request)
            }
            Request::Recover(spared) => Some(Request::Recover(tags.recover(&spared, give_credit))),
            Request::ChangePrefetch(prefetch) => {
                readers.iter().for_each(|reader| change_credit(*reader, &|credit| credit.change_prefetch(prefetch)));
                Some(request)
            }
            other => Some(other),
        })
    }
}

/// Keeps a transaction's settlement for its commit, and returns the machine's part in it.
fn stage(tags: &mut Tags, settle: Settle) -> Result<Option<Settle>, Error> {
    let for_machine = tags.translate(settle)?;
    tags.stage(settle);
    Ok(for_machine)
}
