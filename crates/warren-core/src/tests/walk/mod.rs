//! A seeded source of random commands, with every feature at once.

mod administration;
mod amqp10;
mod operator;
mod streams;
mod unchanged;

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use amqp10::Granted;

use super::*;
use crate::browse::Browse;
use crate::command::Bookmark;
use crate::command::{
    Administration, ChannelMode, ClientInfo, Ends, Protocol, PurgeKey, QueueChange, ReceiptAction, Receipts, Redrive,
    TxSettledTags,
};
use crate::ids::ChannelId;
use crate::spec::ReplyAddress;
use crate::spec::{AppliesTo, Policy};
use crate::{ConnectionId, MessageId};

const QUEUES: [&str; 4] = ["a", "b", "c", "d"];
const KEYS: [&str; 3] = ["k", "k", "l"];
const EXCHANGES: [&str; 3] = ["x", "y", "amq.fanout"];

pub struct Walk {
    pub bench: Bench,
    pub rng: StdRng,
    clients: Vec<Client>,
    consumers: Vec<(Client, Serial)>,
    /// By channel: the tags that it has been sent and has not settled.
    tags: BTreeMap<Serial, Vec<u64>>,
    /// By connection: the cost that it has not reported written.
    unwritten: BTreeMap<Serial, u64>,
    receipts: Vec<(ChannelId, u64, MessageId)>,
    /// By consumer, for those on AMQP 1.0 links.
    granted: BTreeMap<Serial, Granted>,
    /// Where the latest unfinished redrive stopped.
    bookmark: Option<Bookmark>,
    /// By queue, for those that are paused: how many deliveries it had made by then.
    paused: BTreeMap<&'static str, u64>,
    pub all_effects: Vec<Effect>,
}

impl Walk {
    pub fn new(bench: Bench, seed: u64) -> Self {
        Self {
            bench,
            rng: StdRng::seed_from_u64(seed),
            clients: Vec::new(),
            consumers: Vec::new(),
            tags: BTreeMap::new(),
            unwritten: BTreeMap::new(),
            receipts: Vec::new(),
            granted: BTreeMap::new(),
            bookmark: None,
            paused: BTreeMap::new(),
            all_effects: Vec::new(),
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    fn one_in(&mut self, n: u32) -> bool {
        self.rng.random_ratio(1, n)
    }

    fn queue_settings(&mut self, prefix: &str) -> Table {
        let choices = [
            ("message-ttl", Value::I32(self.pick(&[0, 30, 500]))),
            ("expires", Value::I32(2000)),
            ("max-length", Value::I32(self.pick(&[0, 3, 20]))),
            ("max-length-bytes", Value::I32(self.pick(&[10, 900_000]))),
            ("overflow", self.pick(&["drop-head", "reject-publish", "reject-publish-dlx"]).into()),
            ("dead-letter-exchange", self.pick(&["", "x", "amq.fanout"]).into()),
            ("dead-letter-exchange", "amq.fanout".into()),
            ("delivery-limit", Value::I32(self.pick(&[0, 2]))),
            ("max-priority", Value::I32(3)),
            ("queue-type", "quorum".into()),
            ("dead-letter-strategy", "at-least-once".into()),
            ("single-active-consumer", Value::Bool(true)),
            ("deduplication-window", Value::I32(self.pick(&[20, 5000]))),
            ("consumer-timeout", Value::I32(self.pick(&[0, 1, 1, 100, 100]))),
            ("delayed-retry-type", self.pick(&["all", "failed", "returned"]).into()),
            ("delayed-retry-multiplier", Value::F64(1.5)),
        ];
        let mut settings = Table::default();
        choices
            .into_iter()
            .filter(|_| self.one_in(4))
            .for_each(|(key, value)| settings.set(&format!("{prefix}{key}"), value));
        settings.set(&format!("{prefix}delayed-retry-min"), Value::I32(self.pick(&[0, 40])));
        if self.bench.machine.version() > Version::V1 && self.one_in(2) {
            let limits = [
                ("key-concurrency", Value::I32(self.pick(&[1, 1, 2]))),
                ("key-rate-limit", Value::F64(self.pick(&[0.5, 3.0, 50.0]))),
                ("rate-limit", Value::I32(self.pick(&[2, 100]))),
            ];
            settings.remove(&format!("{prefix}max-priority"));
            settings.set(&format!("{prefix}key-header"), self.pick(&["key", "key", "x-delay"]).into());
            for (key, value) in limits.into_iter().filter(|_| self.one_in(2)) {
                settings.set(&format!("{prefix}{key}"), value);
            }
        }
        settings
    }

    fn publish(&mut self) -> Publish {
        let (exchange, key) = (self.pick(&["", "", "", "amq.fanout", "amq.fanout", "amq.direct"]), self.pick(&QUEUES));
        let exchange = if self.one_in(20) { self.pick(&EXCHANGES) } else { exchange };
        let size = if self.one_in(60) { 800_000 } else { self.rng.random_range(0..8) };
        let (priority, ttl_ms) = (self.rng.random_range(0..5), self.one_in(5).then(|| self.rng.random_range(0..200)));
        let delay_ms = if self.one_in(4) { self.rng.random_range(1..400) } else { 0 };
        let properties = Properties {
            message_id: self.one_in(2).then(|| self.rng.random_range(0..20).to_string().into()),
            headers: (!self.one_in(3)).then(|| {
                let key = if self.one_in(100) { Value::Void } else { self.pick(&KEYS).into() };
                let hops = Value::Array(vec![Value::Void; self.pick(&[0, 1])]);
                table([("x-delay", Value::I32(self.pick(&[-1, 50]))), ("x-received-from", hops), ("key", key)])
            }),
            // The earliest time at which it may be delivered.
            timestamp: Some(self.bench.now_ms + delay_ms),
            ..Properties::default()
        };
        let content = Content { properties: properties.encode(), ..message(exchange, key, &"m".repeat(size)).content };
        let unless_topic = self.bench.machine.version() > Version::V1 && self.one_in(30);
        let is_verbatim = self.bench.machine.version() > Version::V1 && self.one_in(30);
        Publish {
            content,
            mandatory: self.one_in(2),
            persistent: self.one_in(2),
            priority,
            ttl_ms,
            delay_ms,
            unless_topic,
            queue: is_verbatim.then(|| key.into()),
            rejectable: self.bench.machine.version() > Version::V1 && self.one_in(3),
            attempt: 0,
        }
    }

    fn queue_tool(&mut self, queue: crate::QueueName) -> Request {
        let is_keyed = self.bench.machine.queue("/", &queue).is_some_and(|view| view.keys.is_some());
        match self.rng.random_range(0..7) {
            0 => Request::PurgeDelayed(queue),
            6 if is_keyed => {
                Request::PurgeKey(Box::new(PurgeKey { queue, key: self.pick(&KEYS).into(), resume: None }))
            }
            1..3 => {
                let mut arguments = self.queue_settings("x-");
                for fixed in ["x-max-priority", "x-single-active-consumer", "x-queue-type"] {
                    arguments.remove(fixed);
                }
                arguments.set(self.pick(&["x-max-length", "x-message-ttl", "x-consumer-timeout"]), Value::Void);
                Request::ChangeQueue(Box::new(QueueChange {
                    queue,
                    durable: self.pick(&[None, Some(true), Some(false)]),
                    arguments,
                }))
            }
            _ => {
                let page = self
                    .bench
                    .machine
                    .browse(&Browse { count: self.rng.random_range(0..3), ..Browse::new("/", &queue) });
                let chosen = page.unwrap_or_default().messages.iter().map(|browsed| browsed.id).collect();
                let destination = Some(self.pick(&QUEUES).into()).filter(|name| *name != queue && self.one_in(2));
                Request::Redrive(Box::new(Redrive { queue, destination, chosen, resume: self.bookmark }))
            }
        }
    }

    fn settle(&mut self, client: Client) -> Option<Settle> {
        let (requeue, multiple) = (self.one_in(2), self.one_in(4));
        let settlement = self.pick(&[
            Settlement::Ack,
            Settlement::Ack,
            Settlement::Nack { requeue },
            Settlement::Reject { requeue },
        ]);
        let tags = self.tags.get_mut(&client.channel)?;
        let tag = *tags.choose(&mut self.rng)?;
        tags.retain(|other| *other > tag || !multiple && *other < tag);
        let scope = if multiple { self.pick(&[Scope::Multiple, Scope::Remaining]) } else { Scope::From(tag) };
        Some(Settle { settlement, scope, tag, message: None })
    }

    fn binding(&mut self) -> Box<BindingSpec> {
        let target = if self.one_in(4) {
            Target::Exchange(self.pick(&EXCHANGES).into())
        } else {
            Target::Queue(self.pick(&QUEUES).into())
        };
        Box::new(BindingSpec {
            source: self.pick(&EXCHANGES).into(),
            target,
            key: self.pick(&["a", "#", "1", ""]).into(),
            arguments: Table::default(),
        })
    }

    /// The requests that move no message in a queue.
    fn minor_request(&mut self, client: Client, queue: crate::QueueName) -> Option<Request> {
        let reply_address = ReplyAddress { epoch: client.epoch, channel: client.channel, secret: 7 };
        Some(match self.rng.random_range(0..13) {
            10.. if self.bench.machine.version() > Version::V1 => Request::StagePublish(self.publish()),
            9 if self.bench.machine.version() > Version::V1 => Request::StageSettle(self.settle(client)?),
            0 => Request::CheckSettle(self.settle(client)?),
            1 => Request::CheckExchange(self.pick(&EXCHANGES).into()),
            2 => Request::InspectExchange(self.pick(&EXCHANGES).into()),
            3 => Request::InspectQueue(queue),
            4 => Request::ConsumeReplies { consumer: self.bench.serial(), secret: reply_address.secret },
            5 => {
                let attempt = (self.bench.machine.version() > Version::V1).into();
                Request::Publish(Publish { attempt, ..message("", &reply_address.to_string(), "reply") })
            }
            6 => Request::ChangePrefetch(self.pick(&[0, 1000])),
            7 => Request::NotePrefetch(5),
            8 => Request::NoteMode(self.pick(&[ChannelMode::Plain, ChannelMode::Confirm, ChannelMode::Transaction])),
            _ => Request::Barrier,
        })
    }

    fn client_info(&mut self) -> ClientInfo {
        let amqp = Protocol::Amqp { mechanism: "PLAIN".into(), heartbeat_s: 60, frame_max: 4096, channel_max: 7 };
        let ends = Ends { peer: "[::1]:4000".parse().unwrap(), local: "127.0.0.1:5672".parse().unwrap(), tls: true };
        let properties = table([("product", "walk".into())]).into();
        let amqp10 = Protocol::Amqp10 {
            mechanism: "PLAIN".into(),
            container_id: "walk".into(),
            idle_timeout_ms: 30_000,
            frame_max: 4096,
            channel_max: 7,
        };
        let all = [amqp, Protocol::Grpc, amqp10];
        let protocol = self.pick(if self.bench.machine.version() > Version::V1 { &all } else { &all[..2] });
        ClientInfo { ends, protocol, properties }
    }

    fn request(&mut self, client: Client) -> Option<Request> {
        let queue = crate::QueueName::from(self.pick(&QUEUES));
        if self.bench.depth(&queue).is_none() {
            if self.bench.machine.version() > Version::V1 && self.one_in(5) {
                return Some(self.declare_stream(&queue));
            }
            let (durable, exclusive, auto_delete) = (!self.one_in(4), self.one_in(15), self.one_in(8));
            let spec = QueueSpec { name: queue, durable, exclusive, auto_delete, arguments: self.queue_settings("x-") };
            return Some(Request::DeclareQueue(Box::new(spec)));
        }
        if let Some(stream) = self.bench.machine.queue("/", &queue).and_then(|view| view.stream)
            && self.one_in(2)
        {
            return Some(self.stream_request(client, queue, stream.next));
        }
        if self.bench.machine.version() > Version::V1 && self.one_in(6) {
            return self.amqp10_request(client, queue);
        }
        Some(match self.rng.random_range(0..122) {
            0..35 => Request::Publish(self.publish()),
            35..60 => Request::Settle(self.settle(client)?),
            60..64 => Request::Commit {
                publishes: vec![self.publish(), self.publish()],
                settles: self.settle(client).into_iter().collect(),
            },
            64..69 => Request::Get { queue, auto_ack: self.one_in(3) },
            69..77 => {
                let (consumer, arguments) =
                    (self.bench.serial(), table([("x-priority", Value::I8(self.pick(&[0, 0, 1])))]));
                self.consumers.push((client, consumer));
                let (prefetch, auto_ack, exclusive) = (self.pick(&[0, 1, 3]), self.one_in(4), self.one_in(20));
                Request::Consume(Box::new(Consume {
                    consumer,
                    queue,
                    tag: "c".into(),
                    prefetch,
                    auto_ack,
                    exclusive,
                    arguments,
                    kind: self.pick(&[ConsumerKind::Channel, ConsumerKind::Subscription, ConsumerKind::Pull]),
                }))
            }
            77..81 => Request::Cancel(self.consumers.iter().rev().find(|(owner, _)| *owner == client)?.1),
            81..84 => Request::Written(u64::MAX),
            84..86 => Request::SharePrefetch(self.pick(&[0, 2])),
            86 => {
                let tags = self.tags.entry(client.channel).or_default();
                tags.truncate(self.rng.random_range(0..2));
                Request::Recover(TxSettledTags { up_to: 0, tags: tags.iter().copied().collect() })
            }
            87 => Request::PurgeQueue(queue),
            88 => Request::DeleteQueue { queue, if_unused: false, if_empty: false },
            89..92 => {
                let kinds = [
                    ExchangeKind::Direct,
                    ExchangeKind::Headers,
                    ExchangeKind::Topic,
                    ExchangeKind::Fanout,
                    ExchangeKind::ConsistentHash,
                    ExchangeKind::Delayed,
                    ExchangeKind::LocalRandom,
                    ExchangeKind::FederationUpstream,
                ];
                let kind = self.pick(if self.bench.machine.version() > Version::V1 { &kinds } else { &kinds[..6] });
                let (name, arguments) = (
                    self.pick(&["x", "y"]).into(),
                    table([
                        ("alternate-exchange", self.pick(&EXCHANGES).into()),
                        ("x-delayed-type", "fanout".into()),
                        ("x-max-hops", Value::I32(1)),
                    ]),
                );
                let (durable, auto_delete) = (self.one_in(2), self.one_in(2));
                Request::DeclareExchange(Box::new(ExchangeSpec {
                    name,
                    kind,
                    durable,
                    auto_delete,
                    internal: false,
                    arguments,
                }))
            }
            92 => Request::DeleteExchange { exchange: self.pick(&["x", "y"]).into(), if_unused: false },
            93..98 => Request::Bind(self.binding()),
            98 => Request::Unbind(self.binding()),
            99 => Request::Close,
            110..116 => self.queue_tool(queue),
            116.. => self.minor_request(client, queue)?,
            _ => {
                let (settle, (owner, tag, message)) =
                    (self.settle(client), *self.receipts.iter().rev().take(10).choose(&mut self.rng)?);
                let other =
                    self.pick(&[ReceiptAction::Extend { lease_ms: 200 }, ReceiptAction::Retry { delay_ms: 30 }]);
                let action = settle.map_or(other, |settle| ReceiptAction::Settle(settle.settlement));
                Request::SettleByReceipt(Box::new(Receipts {
                    queue,
                    epoch: owner.epoch,
                    channel: owner.serial,
                    deliveries: vec![(tag, message)],
                    action,
                }))
            }
        })
    }

    pub fn step(&mut self) {
        if self.clients.len() < 3 {
            let node = self.pick(&[1, 2]);
            if self.bench.machine.epoch_of(NodeId(node)).is_some_and(|lease| !lease.live) {
                self.bench.node_up(node, false);
            }
            self.clients.push(self.bench.connect(node));
        }
        let client = *self.clients.choose(&mut self.rng).unwrap();
        self.bench.now_ms += self.rng.random_range(0..10);
        match self.rng.random_range(0..200) {
            0 => self.bench.apply(Entry::NodeDown(client.epoch).encode()),
            1 => self.bench.node_up(1, self.rng.random()),
            2..4 => {
                self.bench.submit(client, vec![Command::Close]);
            }
            4..10 => drop(self.bench.pass(self.rng.random_range(0..600))),
            10..13 => {
                let policy = Policy {
                    pattern: self.pick(&["a|b", ".", r"\<a", r"[\w-.]"]).into(),
                    applies_to: AppliesTo::All,
                    priority: 0,
                    definition: self.queue_settings(""),
                };
                let change = Administration::PutPolicy { vhost: "/".into(), name: "p".into(), policy };
                self.bench.submit(client, vec![Command::Administer(Box::new(change))]);
            }
            13..16 => {
                let change = Administration::DeletePolicy { vhost: "/".into(), name: "p".into() };
                self.bench.submit(client, vec![Command::Administer(Box::new(change))]);
            }
            22..30 => {
                let cancels = self
                    .consumers
                    .iter()
                    .filter(|(owner, _)| *owner == client)
                    .map(|(_, consumer)| Request::Cancel(*consumer));
                self.bench.send_all(
                    client,
                    cancels.chain([Request::Written(u64::MAX), Request::Lease(300)]).collect::<Vec<_>>(),
                );
            }
            30..32 => {
                let introduction = Command::SetClientInfo(Box::new(self.client_info()));
                self.bench.submit(client, vec![introduction]);
            }
            32..44 => {
                let change = self.administration(client);
                self.bench.submit(client, vec![Command::Administer(Box::new(change))]);
            }
            44..52 if self.bench.machine.version() > Version::V1 => self.handle_messages(client),
            52..56 if self.bench.machine.version() > Version::V1 => self.pause_or_resume(client),
            16..22 => {
                let written = self.unwritten.remove(&client.connection).unwrap_or(0);
                self.bench.submit(client, vec![Command::Refill(written)]);
            }
            _ => {
                let requests: Vec<_> = (0..self.rng.random_range(1..5)).filter_map(|_| self.request(client)).collect();
                self.bench.send_all(client, requests);
            }
        }
        self.check_pauses();
        self.observe();
    }

    fn observe(&mut self) {
        for effect in std::mem::take(&mut self.bench.effects) {
            if let Event::On(
                channel,
                event @ (ChannelEvent::Delivered { delivery, .. } | ChannelEvent::Replied(Reply::Got { delivery, .. })),
            ) = &effect.event
            {
                // One that a full queue turned away is a dead letter at once.
                let due_ms =
                    delivery.content.amqp091_properties().timestamp.filter(|_| delivery.content.history.is_none());
                assert!(due_ms <= Some(self.bench.now_ms), "a delayed message came early: {:?}", delivery.content);
                let unwritten = self.unwritten.entry(effect.connection.serial).or_default();
                let is_direct_reply = delivery.message == MessageId::default();
                if matches!(event, ChannelEvent::Delivered { .. }) && !is_direct_reply {
                    invariants::check_window(*unwritten);
                }
                *unwritten += delivery.cost;
                self.receipts.push((
                    ChannelId { epoch: effect.connection.epoch, serial: *channel },
                    delivery.tag,
                    delivery.message,
                ));
                self.tags.entry(*channel).or_default().extend((!delivery.auto_ack).then_some(delivery.tag));
            }
            if let Event::On(_, ChannelEvent::Replied(Reply::Redriven(done))) = &effect.event {
                self.bookmark = done.resume;
            }
            if let Event::On(channel, event) = &effect.event {
                self.check_credit(*channel, event);
            }
            self.all_effects.push(effect);
        }
        self.clients.retain(|&Client { epoch, connection, channel }| {
            self.bench.machine.is_open(ConnectionId { epoch, serial: connection }, ChannelId { epoch, serial: channel })
        });
    }
}
