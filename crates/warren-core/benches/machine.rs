//! `apply`: a message's whole life, and routing among many bindings.

use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use warren_core::command::*;
use warren_core::effect::{Audience, ChannelEvent, Event};
use warren_core::message::{Content, Properties, Table, Value};
use warren_core::spec::User;
use warren_core::spec::{BindingSpec, QueueSpec, Target};
use warren_core::{Epoch, Machine, NodeId, Serial, Version};
use warren_kv::MemoryStorage;

const MESSAGES: u64 = 200;
const CHANNEL: Serial = Serial(2);

/// A machine with one client.
struct Rig(Machine);

impl Rig {
    fn new(queue_arguments: Table) -> Self {
        let mut rig = Self(Machine::load(Arc::new(MemoryStorage::default())).unwrap());
        let administrator = User { name: "guest".into(), password: None, tags: Vec::new() };
        rig.apply(&Entry::Upgrade(Version::NEWEST).encode());
        rig.apply(&Entry::Bootstrap { administrator, cluster_name: "bench".into(), first_group: None }.encode());
        rig.apply(&Entry::NodeUp(NodeUp { node: NodeId(1), nonce: 0, replaces: None, all_cold_since: None }).encode());
        rig.submit(vec![
            Command::Open { vhost: "/".into(), user: "guest".into(), by_token: false, for_management: false },
            Command::OpenChannel(CHANNEL, 1),
        ]);
        let queue = QueueSpec { name: "jobs".into(), arguments: queue_arguments, ..QueueSpec::default() };
        rig.request([Request::DeclareQueue(Box::new(queue))]);
        rig
    }

    fn apply(&mut self, entry: &[u8]) {
        for effect in self.0.apply(0, entry, Audience::Everyone).unwrap() {
            assert!(!matches!(effect.event, Event::On(_, ChannelEvent::Failed { .. })), "{effect:?}");
        }
    }

    fn submit(&mut self, commands: Vec<Command>) {
        let mut entry =
            Entry::Batch { epoch: Epoch(1), sequence: self.0.epoch_of(NodeId(1)).unwrap().sequence + 1, fed: 0 }
                .encode();
        Submission::append(&mut entry, Serial(1), &commands, Version::NEWEST).unwrap();
        self.apply(&entry);
    }

    fn request(&mut self, requests: impl IntoIterator<Item = Request>) {
        self.submit(requests.into_iter().map(|request| Command::On(CHANNEL, request)).collect());
    }

    fn publish(&mut self, exchange: &str, key: &'static str) {
        let (properties, body) = (Properties::default().encode(), vec![7; 1024].into());
        let content =
            Content { exchange: exchange.into(), routing_key: key.into(), properties, body, ..Content::default() };
        self.request(vec![
            Request::Publish(Publish { content, persistent: true, ..Publish::default() });
            MESSAGES as usize
        ]);
    }
}

fn life(criterion: &mut Criterion) {
    let mut rig = Rig::new(Table::default());
    let (consumer, arguments, kind) = (Serial(3), Table::default(), ConsumerKind::Channel);
    let consume = Consume {
        consumer,
        queue: "jobs".into(),
        tag: "c".into(),
        prefetch: 0,
        auto_ack: false,
        exclusive: false,
        arguments,
        kind,
    };
    rig.request([Request::Consume(Box::new(consume))]);
    let mut tag = 0;
    criterion.benchmark_group("apply").throughput(Throughput::Elements(MESSAGES)).bench_function(
        "publish, deliver and ack",
        |bencher| {
            bencher.iter(|| {
                rig.publish("", "jobs");
                tag += MESSAGES;
                let ack =
                    Settle { settlement: Settlement::Ack, scope: Scope::From(tag - MESSAGES + 1), tag, message: None };
                rig.submit(vec![Command::On(CHANNEL, Request::Settle(ack)), Command::Refill(u64::MAX)]);
            })
        },
    );
}

fn routing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("routing");
    group.throughput(Throughput::Elements(MESSAGES));
    for (exchange, ending, bindings) in
        [("amq.direct", "paid", 50_000), ("amq.topic", "*", 1), ("amq.topic", "*", 50_000)]
    {
        // It drops what it is given, so that nothing piles up.
        let mut rig = Rig::new(Table::from_iter([("x-max-length", Value::I8(0))]));
        rig.request((0..bindings).map(|number| {
            let (key, target) = (format!("order.{number}.{ending}").into(), Target::Queue("jobs".into()));
            Request::Bind(Box::new(BindingSpec { source: exchange.into(), target, key, arguments: Table::default() }))
        }));
        group.bench_function(format!("{exchange} with {bindings} bindings"), |bencher| {
            bencher.iter(|| rig.publish(exchange, "order.0.paid"))
        });
    }
}

criterion_group!(benches, life, routing);
criterion_main!(benches);
