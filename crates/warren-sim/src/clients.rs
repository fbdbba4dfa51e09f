//! Publishers and consumers that move to another node whenever theirs fails. These publishers never send anything
//! again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use warren_broker::{Broker, CallSession};
use warren_core::command::{Consume, ConsumerKind, Publish, Request, Scope, Settle, Settlement};
use warren_core::effect::{ChannelEvent, Delivery, Outcome, Reply};
use warren_core::message::{Content, Properties, Table, Value};
use warren_core::spec::{BindingSpec, QueueSpec, Target};
use warren_core::{Error, ErrorKind, MessageId, NodeId, Version, operation};

use crate::cluster::{Cluster, log_in};
use crate::credit::Receiver;
use crate::dice::{one_in, pause_ms, pick, within};
use crate::key_ledger::KeyLedger;
use crate::keyed::WrongArgument;
use crate::ledger::{Copy, DEAD, EXPIRING, LEFT, Label, Ledger, RIGHT};
use crate::neighbours::{HeavyJob, Neighbours};
use crate::once::{self, OnceLedger};
use crate::replies::ReplyLedger;
use crate::stream_ledger::StreamLedger;
use crate::streams::{self, Progress, StreamMistake};

pub async fn open_call(broker: &Arc<Broker>, vhost: &str) -> Result<CallSession, Error> {
    broker.open_call(&log_in(broker).await?, vhost.into()).await
}

pub async fn declare(client: &mut CallSession, name: &str, durable: bool, arguments: Table) -> Result<(), Error> {
    let spec = QueueSpec { name: name.into(), durable, arguments, ..QueueSpec::default() };
    client.call(operation::declare_queue(spec)).await.map(drop)
}

pub async fn declare_topology(client: &mut CallSession) -> Result<(), Error> {
    let dying = || [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", DEAD.into())].into_iter();
    declare(client, DEAD, true, Table::default()).await?;
    declare(client, EXPIRING, true, dying().chain([("x-message-ttl", Value::I32(150))]).collect()).await?;
    for queue in [LEFT, RIGHT] {
        declare(client, queue, true, dying().collect()).await?;
        let binding = BindingSpec {
            source: "amq.fanout".into(),
            target: Target::Queue(queue.into()),
            key: "".into(),
            arguments: Table::default(),
        };
        client.call(operation::bind(binding)).await?;
    }
    once::declare_queues(client).await
}

pub fn consumer(client: &CallSession, queue: &str, tag: &str, prefetch: u32) -> Consume {
    Consume {
        consumer: client.session.next_serial(),
        queue: queue.into(),
        tag: tag.into(),
        prefetch,
        auto_ack: false,
        exclusive: false,
        arguments: Table::default(),
        kind: ConsumerKind::Channel,
    }
}

pub async fn start_consumer(client: &mut CallSession, queue: &str, prefetch: u32) -> Result<(), Error> {
    let consume = consumer(client, queue, "c", prefetch);
    client.call(operation::consume(consume)).await
}

pub fn settle(
    client: &mut CallSession,
    delivery: &Delivery,
    settlement: Settlement,
    scope: Scope,
) -> Result<(), Error> {
    client.request(Request::Settle(Settle { settlement, scope, tag: delivery.tag, message: Some(delivery.message) }))
}

pub fn publish(exchange: &str, key: &'static str, body: Bytes, persistent: bool) -> Publish {
    let content = Content {
        exchange: exchange.into(),
        routing_key: key.into(),
        properties: Properties::default().encode(),
        body,
        ..Content::default()
    };
    Publish { content, persistent, ..Publish::default() }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Publish,
    Consume(&'static str),
    PublishOnce,
    ConsumeOnce,
    Operate,
    ProbeReads,
    PublishKeyed,
    ConsumeKeyed(&'static str),
    Read(&'static str),
    Heavy(HeavyJob),
    AwaitReplies,
    Reply,
}

/// The clients of one virtual host.
pub struct Clients {
    pub vhost: &'static str,
    /// The sessions that they have had on nodes with no replica of it.
    pub remote_sessions: AtomicU64,
    pub cluster: Arc<Cluster>,
    pub ledger: Mutex<Ledger>,
    pub once: Mutex<OnceLedger>,
    /// The queue that the check for stale reads may have left.
    pub probed_queue: Mutex<Option<String>>,
    pub keyed: Mutex<KeyLedger>,
    pub replies: Mutex<ReplyLedger>,
    pub wrong_argument: Option<WrongArgument>,
    pub streams: Mutex<StreamLedger>,
    /// By the stream.
    pub read_progress: Mutex<BTreeMap<&'static str, Progress>>,
    pub stream_mistake: Option<StreamMistake>,
    pub neighbours: Neighbours,
    /// Only one node at a time is troubled. Then transient messages survive, and so do the other nodes' clients.
    pub gentle: bool,
    /// Publishers stop, and consumers ack everything.
    pub draining: AtomicBool,
}

impl Clients {
    pub fn new(cluster: &Arc<Cluster>, vhost: &'static str, gentle: bool) -> Self {
        Self {
            vhost,
            remote_sessions: Default::default(),
            cluster: cluster.clone(),
            ledger: Default::default(),
            once: Default::default(),
            probed_queue: Default::default(),
            keyed: Default::default(),
            replies: Default::default(),
            wrong_argument: None,
            streams: Default::default(),
            read_progress: Default::default(),
            stream_mistake: None,
            neighbours: Neighbours::default(),
            gentle,
            draining: false.into(),
        }
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    fn is_done(&self, job: Job) -> bool {
        match job {
            Job::Publish | Job::PublishKeyed | Job::Reply => self.is_draining(),
            Job::PublishOnce => self.is_draining() && self.once.lock().is_confirmed(),
            Job::AwaitReplies => false,
            Job::ProbeReads => self.is_draining() && self.probed_queue.lock().is_none(),
            Job::Heavy(job) => self.is_draining() || self.neighbours.is_done(job),
            Job::Consume(_) | Job::ConsumeOnce | Job::ConsumeKeyed(_) | Job::Read(_) | Job::Operate => false,
        }
    }

    fn may_close_clients(&self, node: NodeId, reason: &Error) -> bool {
        // The others do not keep their log for a hung disk, so its node may come back by a snapshot.
        let hung_at = self.cluster.with_node(node, |node| node.hung_at);
        let has_just_hung = hung_at.is_some_and(|at| at.elapsed() < Duration::from_secs(10));
        let is_the_troubled_node = self.cluster.with_node(node, |node| node.is_being_removed)
            || reason.to_string().contains("shutdown")
            || has_just_hung && reason.to_string().contains("fell behind");
        reason.kind() == ErrorKind::Forced && (!self.gentle || is_the_troubled_node)
    }

    /// Does the job on one node after another.
    pub async fn keep_at(self: Arc<Self>, job: Job) {
        while !self.is_done(job) {
            pause_ms(1..200).await;
            let Some((broker, crashed)) = self.cluster.broker(pick(&self.cluster.ids())) else { continue };
            // A keyed queue or a stream would bring the switch about.
            if matches!(job, Job::PublishKeyed | Job::ConsumeKeyed(_) | Job::Read(_)) && broker.version() < Version::V2
            {
                continue;
            }
            let work = async {
                let Ok(client) = open_call(&broker, self.vhost).await else { return Ok(()) };
                let group = broker.group_of(self.vhost);
                if broker.query_group(group, |_| ()).await.is_none() {
                    self.remote_sessions.fetch_add(1, Ordering::Relaxed);
                }
                match job {
                    Job::Publish => self.publish(client).await,
                    Job::Consume(queue) => self.consume(client, queue).await,
                    Job::PublishOnce => self.publish_once(client).await,
                    Job::ConsumeOnce => self.consume_once(client).await,
                    Job::AwaitReplies => self.await_replies(client).await,
                    Job::Reply => self.reply(client).await,
                    Job::ProbeReads => self.probe_reads(client).await,
                    Job::Operate => self.operate(client).await,
                    Job::PublishKeyed => self.publish_keyed(client).await,
                    Job::ConsumeKeyed(queue) => self.consume_keyed(client, queue).await,
                    Job::Read(stream) => self.read(client, stream).await,
                    Job::Heavy(job) => self.neighbours.attempt(job, &self.cluster, &broker).await,
                }
            };
            match crashed.run_until_cancelled(work).await {
                Some(Err(error)) if !self.may_close_clients(broker.node_id(), &error) => {
                    self.ledger
                        .lock()
                        .break_promise(format!("a client of node {} was closed: {error}", broker.node_id()));
                }
                _ => {}
            }
        }
    }

    async fn publish(&self, mut client: CallSession) -> Result<(), Error> {
        let (mut label, mut unconfirmed) = (Label { channel: warren_raft::random(), sequence: 0 }, VecDeque::new());
        while !(self.is_draining() && unconfirmed.is_empty()) {
            tokio::select! {
                biased;
                event = client.next() => {
                    let count = count_confirmed(event?, &unconfirmed)?;
                    self.ledger.lock().confirmed.extend(unconfirmed.drain(..count).map(|sent| sent.label));
                }
                () = pause_ms(0..120), if unconfirmed.len() < 30 && !self.is_draining() => {
                    for _ in 0..within(1..4) {
                        label.sequence += 1;
                        let request = self.compose(label);
                        unconfirmed.push_back(Sent { label, is_commit: matches!(request, Request::Commit { .. }) });
                        client.request(request)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn compose(&self, label: Label) -> Request {
        let body = label.body(pick(&[16, 16, 100, 4000]));
        let persistent = !self.gentle || one_in(2);
        let to = |queue| publish("", queue, body.clone(), persistent);
        let (request, queues) = match within(0..5) {
            0 => {
                self.streams.lock().sent(label, body.len());
                (Request::Publish(publish("amq.fanout", "", body.clone(), persistent)), vec![LEFT, RIGHT])
            }
            1 => (Request::Commit { publishes: vec![to(LEFT), to(RIGHT)], settles: Vec::new() }, vec![LEFT, RIGHT]),
            2 => (Request::Publish(to(EXPIRING)), vec![EXPIRING]),
            3 => (Request::Publish(to(LEFT)), vec![LEFT]),
            _ => (Request::Publish(to(RIGHT)), vec![RIGHT]),
        };
        self.ledger.lock().sent(label, queues);
        request
    }

    async fn consume(&self, mut client: CallSession, queue: &'static str) -> Result<(), Error> {
        let mut link = None;
        // A link would bring the switch about.
        if client.session.broker().version() >= Version::V2 && one_in(3) {
            let consume = consumer(&client, queue, "c", 0);
            link = Some(Receiver::start(&mut client, consume).await?);
        } else {
            start_consumer(&mut client, queue, pick(&[0, 1, 20])).await?;
        }
        let (mut held, mut newest) = (VecDeque::new(), MessageId::default());
        let mut last_tag = 0;
        // A stream's reader takes its tags from the same sequence, though the machine knows nothing of them.
        let shares_channel = link.is_none() && one_in(3);
        let mut reader = None;
        loop {
            tokio::select! {
                biased;
                event = client.next() => {
                    let event = event?;
                    if let Some(link) = &mut link {
                        link.check(&event, &mut self.ledger.lock());
                    }
                    let ChannelEvent::Delivered { consumer, delivery } = event else { continue };
                    let mut ledger = self.ledger.lock();
                    if std::mem::replace(&mut last_tag, delivery.tag) + 1 != delivery.tag {
                        ledger.break_promise(format!("a consumer missed or repeated a delivery before tag {last_tag}"));
                    }
                    client.session.refill(delivery.cost);
                    if let Some((_, cursor)) = reader.as_mut().filter(|(serial, _)| *serial == consumer) {
                        let mut streams = self.streams.lock();
                        streams.delivered(cursor, &delivery);
                        streams.shared_deliveries += 1;
                        held.push_back((None, delivery));
                        continue;
                    }
                    let copy = identify(queue, &delivery);
                    ledger.delivered(copy, queue == DEAD, delivery.message, delivery.returns);
                    if delivery.returns == 0 && std::mem::replace(&mut newest, delivery.message) > delivery.message {
                        ledger.break_promise(format!("{copy:?} was delivered out of order"));
                    }
                    held.push_back((Some(copy), delivery));
                }
                () = pause_ms(0..200), if shares_channel && reader.is_none() && self.can_read(&client) => {
                    reader = Some(streams::read_beside(&mut client)?);
                }
                () = pause_ms(0..80), if link.as_ref().is_some_and(Receiver::wants_turn) => {
                    if let Some(link) = &mut link {
                        link.take_turn(&mut client)?;
                    }
                }
                () = pause_ms(0..80), if !held.is_empty() => {
                    if !self.is_draining() && one_in(100) {
                        return Ok(());
                    }
                    let oldest = held.drain(..within(1..held.len() as u64 + 1) as usize).collect();
                    if reader.is_some() && one_in(3) {
                        self.ack_at_once(&mut client, oldest, queue == DEAD)?;
                    } else {
                        self.settle_each(&mut client, oldest, queue == DEAD)?;
                    }
                }
            }
        }
    }

    fn settle_each(&self, client: &mut CallSession, held: Vec<Held>, dead: bool) -> Result<(), Error> {
        held.into_iter().try_for_each(|(copy, delivery)| {
            let settlement = copy.map_or(Settlement::Ack, |copy| self.decide(copy, dead));
            settle(client, &delivery, settlement, Scope::From(delivery.tag))
        })
    }

    /// Sends one ack for a channel's oldest deliveries, whichever consumers they are of.
    fn ack_at_once(&self, client: &mut CallSession, held: Vec<Held>, dead: bool) -> Result<(), Error> {
        for copy in held.iter().filter_map(|(copy, _)| *copy) {
            self.ledger.lock().settled(copy, dead, true);
        }
        held.last().map_or(Ok(()), |(_, last)| settle(client, last, Settlement::Ack, Scope::Multiple))
    }

    fn decide(&self, copy: Copy, dead: bool) -> Settlement {
        match within(0..10) {
            0 if !self.is_draining() => Settlement::Nack { requeue: true },
            1 if !dead => {
                self.ledger.lock().settled(copy, dead, false);
                Settlement::Reject { requeue: false }
            }
            _ => {
                self.ledger.lock().settled(copy, dead, true);
                Settlement::Ack
            }
        }
    }
}

/// An unsettled delivery, and which copy it is unless it is from a stream.
type Held = (Option<Copy>, Delivery);

fn identify(queue: &'static str, delivery: &Delivery) -> Copy {
    let headers = delivery.content.amqp091_properties().headers.unwrap_or_default();
    let died_in = headers.get("x-first-death-queue").and_then(Value::as_str);
    let label = Label::of(&delivery.content.body);
    ([LEFT, RIGHT, EXPIRING].into_iter().find(|origin| Some(*origin) == died_in).unwrap_or(queue), label)
}

/// A publish or a transaction that has yet to be confirmed.
struct Sent {
    label: Label,
    is_commit: bool,
}

/// How many of the oldest requests an event confirms. Only its reply confirms a commit, not its messages' outcomes.
fn count_confirmed(event: ChannelEvent, unconfirmed: &VecDeque<Sent>) -> Result<usize, Error> {
    let first_commit = unconfirmed.iter().position(|sent| sent.is_commit);
    match (event, first_commit) {
        (ChannelEvent::Replied(Reply::Committed(_) | Reply::Done), Some(0)) => Ok(1),
        (ChannelEvent::Published { outcome: Outcome::Routed, count }, Some(at)) => Ok(at.min(count as usize)),
        (ChannelEvent::Published { outcome: Outcome::Routed, count }, None) if count as usize <= unconfirmed.len() => {
            Ok(count as usize)
        }
        (other, _) => Err(ErrorKind::Internal.because(format!("{other:?} answers nothing that is unconfirmed"))),
    }
}
