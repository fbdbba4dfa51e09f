//! The machine's rules, with no log and no clock but what a test gives it.

mod annotations;
mod arguments;
mod attachments;
mod browsing;
mod budgets;
mod chosen;
mod clients;
mod dead_letters;
mod delays;
mod duplicates;
mod exchange_types;
mod groups;
mod imports;
mod invariants;
mod keyed_walk;
mod keys;
mod layers;
mod leases;
mod link_credit;
mod missing_queues;
mod notices;
mod patterns;
mod pausing;
mod random_walk;
mod receipts;
mod recorded;
mod routing;
mod statistics;
mod streams;
mod sweeps;
mod tenants;
mod transactions;
mod turns;
mod upgrades;
mod walk;
mod work_queue;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::command::{
    Administration, Command, Consume, ConsumerKind, Entry, NodeUp, Publish, Request, Scope, Settle, Settlement,
    Submission,
};
use crate::effect::{Audience, Change, ChannelEvent, Delivery, Effect, Event, Reply};
use crate::message::{Content, Properties, Table, Value};
use crate::spec::User;
use crate::spec::{BindingSpec, QueueSpec, Target};
use crate::spec::{ExchangeKind, ExchangeSpec};
use crate::storage::TOUCHES;
use crate::{Epoch, Error, Machine, NodeId, Serial, Version, limits};
use warren_kv::MemoryStorage;

/// A connection with one channel.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Client {
    epoch: Epoch,
    connection: Serial,
    channel: Serial,
}

struct Bench {
    machine: Machine,
    storage: Arc<MemoryStorage>,
    now_ms: u64,
    last_serial: u64,
    effects: Vec<Effect>,
    /// Every entry so far, with its stamp.
    log: Vec<(u64, Vec<u8>)>,
    /// The connections that have commands waiting for their turn.
    behind: BTreeSet<Serial>,
    /// The steps of all entries so far.
    work: u64,
}

fn table<const N: usize>(entries: [(&str, Value); N]) -> Table {
    Table::from_iter(entries)
}

fn message(exchange: &str, key: &str, body: &str) -> Publish {
    let (routing_key, body) = (key.to_owned().into(), body.to_owned().into());
    let content = Content {
        exchange: exchange.into(),
        routing_key,
        properties: Properties::default().encode(),
        body,
        ..Content::default()
    };
    Publish { content, persistent: true, ..Publish::default() }
}

fn consumer(serial: Serial, queue: &str) -> Consume {
    Consume {
        consumer: serial,
        queue: queue.into(),
        tag: "c".into(),
        prefetch: 0,
        auto_ack: false,
        exclusive: false,
        arguments: Table::default(),
        kind: ConsumerKind::Channel,
    }
}

fn durable_queue(name: &str) -> QueueSpec {
    QueueSpec { name: name.into(), durable: true, ..QueueSpec::default() }
}

fn binding(source: &str, queue: &str, key: &str) -> BindingSpec {
    BindingSpec {
        source: source.into(),
        target: Target::Queue(queue.into()),
        key: key.into(),
        arguments: Table::default(),
    }
}

fn settle(tag: u64, settlement: Settlement) -> Request {
    Request::Settle(Settle { settlement, scope: Scope::From(tag), tag, message: None })
}

/// A machine with one client, and the queue "q".
fn with_queue(arguments: Table) -> (Bench, Client) {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", arguments);
    (bench, client)
}

fn bodies(deliveries: &[Delivery]) -> String {
    deliveries.iter().map(|delivery| String::from_utf8_lossy(&delivery.content.body)).collect()
}

impl Bench {
    fn new() -> Self {
        Self::of_version(Version::NEWEST)
    }

    /// With nodes 1 and 2 up.
    fn of_version(version: Version) -> Self {
        let mut bench = Self::empty(version);
        let administrator = User { name: "guest".into(), password: None, tags: Vec::new() };
        bench.apply(Entry::Bootstrap { administrator, cluster_name: "test".into(), first_group: None }.encode());
        bench.node_up(1, false);
        bench.node_up(2, false);
        bench
    }

    fn empty(version: Version) -> Self {
        let storage = Arc::new(MemoryStorage::default());
        let machine = Machine::load(storage.clone()).unwrap();
        let mut bench = Self {
            machine,
            storage,
            now_ms: 1_000_000,
            last_serial: 0,
            effects: Vec::new(),
            log: Vec::new(),
            behind: BTreeSet::new(),
            work: 0,
        };
        bench.apply(Entry::Upgrade(version).encode());
        bench
    }

    fn apply(&mut self, entry: Vec<u8>) {
        let is_budgeted = self.machine.version() > Version::V1;
        TOUCHES.set(0);
        let effects = self.machine.apply(self.now_ms, &entry, Audience::Everyone).unwrap();
        if is_budgeted {
            self.check_budget(entry.len());
        }
        for effect in &effects {
            match effect.event {
                Event::Behind(true) => assert!(self.behind.insert(effect.connection.serial)),
                Event::Behind(false) => assert!(self.behind.remove(&effect.connection.serial)),
                _ => {}
            }
        }
        self.effects.extend(effects);
        self.log.push((self.now_ms, entry));
        if self.machine.has_just_switched() {
            self.store();
        }
    }

    /// Every entry of every test must keep to its budget, and be charged for all that it touches. So a loop over
    /// records that nobody has budgeted fails the first test that makes it long.
    fn check_budget(&mut self, entry_bytes: usize) {
        const TOUCHES_PER_STEP: u64 = 20;
        let (steps, touches) = (self.machine.work(), TOUCHES.get());
        assert!(steps <= limits::ENTRY_STEPS, "an entry took {steps} steps");
        // Putting a command in its connection's line is free.
        let allowed = TOUCHES_PER_STEP * steps + entry_bytes as u64 / 4 + 100;
        assert!(touches <= allowed, "an entry touched {touches} records, and was charged only {steps} steps");
        self.work += steps;
    }

    fn batch(&self, epoch: Epoch, sequence: u64, connection: Serial, commands: Vec<Command>) -> Vec<u8> {
        let mut entry = Entry::Batch { epoch, sequence, fed: 0 }.encode();
        Submission::append(&mut entry, connection, &commands, self.machine.version()).unwrap();
        entry
    }

    fn store(&mut self) {
        self.storage.write(self.machine.take_changes());
    }

    fn reload(&mut self) {
        self.store();
        self.machine = Machine::load(self.storage.clone()).unwrap();
    }

    fn node_up(&mut self, node: u64, all_cold: bool) {
        let replaces = self.machine.epoch_of(NodeId(node)).map(|lease| lease.epoch);
        let all_cold_since = all_cold.then_some(self.machine.last_epoch());
        self.apply(Entry::NodeUp(NodeUp { node: NodeId(node), nonce: 0, replaces, all_cold_since }).encode());
    }

    /// Ticks for as long as the machine has something due. Returns how often.
    fn pass(&mut self, ms: u64) -> usize {
        self.now_ms += ms;
        let mut ticks = 0;
        while self.machine.next_deadline_ms().is_some_and(|due_ms| due_ms <= self.now_ms) {
            self.apply(Entry::Tick.encode());
            ticks += 1;
            assert!(ticks < 100_000, "the machine never comes to rest");
        }
        ticks
    }

    fn serial(&mut self) -> Serial {
        self.last_serial += 1;
        Serial(self.last_serial)
    }

    /// Sends the batch again for as long as it is only part done. Returns how many entries that took.
    fn offer(&mut self, client: Client, commands: Vec<Command>) -> usize {
        let lease =
            |machine: &Machine| machine.epochs().map(|(_, lease)| lease).find(|lease| lease.epoch == client.epoch);
        let entry = self.batch(
            client.epoch,
            lease(&self.machine).map_or(0, |lease| lease.sequence) + 1,
            client.connection,
            commands,
        );
        (1..)
            .find(|_| {
                self.apply(entry.clone());
                lease(&self.machine).is_none_or(|lease| !lease.live || lease.commands_done == 0)
            })
            .unwrap()
    }

    /// Ticks until `done`, and stores and loads the machine now and then on the way. Returns how often it has ticked.
    fn tick_until(&mut self, done: impl Fn(&Self) -> bool) -> usize {
        let mut ticks: usize = 0;
        while !done(self) {
            ticks += 1;
            assert!(self.machine.next_deadline_ms().is_some() && ticks < 100_000, "the work never ends");
            if ticks == 2 {
                self.reload();
            }
            self.apply(Entry::Tick.encode());
        }
        ticks
    }

    /// Submits commands, and waits until they have had their turn. Returns how many entries that took.
    fn submit(&mut self, client: Client, commands: Vec<Command>) -> usize {
        self.offer(client, commands) + self.tick_until(|bench| !bench.behind.contains(&client.connection))
    }

    /// Sends an administrative command, and waits for its answer.
    fn administer(&mut self, client: Client, administration: Administration) -> Result<Change, Error> {
        self.offer(client, vec![Command::Administer(Box::new(administration))]);
        self.await_administered(client)
    }

    fn await_administered(&mut self, client: Client) -> Result<Change, Error> {
        let is_answer = |effect: &Effect| {
            effect.connection.serial == client.connection && matches!(effect.event, Event::Administered(_))
        };
        self.tick_until(|bench| bench.effects.iter().rev().any(is_answer));
        match self.effects.extract_if(.., |effect| is_answer(effect)).last().map(|effect| effect.event) {
            Some(Event::Administered(answer)) => answer,
            _ => unreachable!(),
        }
    }

    fn connect(&mut self, node: u64) -> Client {
        self.connect_to("/", node)
    }

    fn connect_to(&mut self, vhost: &str, node: u64) -> Client {
        let client = Client {
            epoch: self.machine.epoch_of(NodeId(node)).unwrap().epoch,
            connection: self.serial(),
            channel: self.serial(),
        };
        self.submit(
            client,
            vec![
                Command::Open { vhost: vhost.into(), user: "guest".into(), by_token: false, for_management: false },
                Command::OpenChannel(client.channel, 1),
            ],
        );
        client
    }

    fn send_all(&mut self, client: Client, requests: impl IntoIterator<Item = Request>) -> usize {
        self.submit(client, requests.into_iter().map(|request| Command::On(client.channel, request)).collect())
    }

    /// Sends requests, and does not wait for those that must take their turn.
    fn offer_all(&mut self, client: Client, requests: impl IntoIterator<Item = Request>) {
        self.offer(client, requests.into_iter().map(|request| Command::On(client.channel, request)).collect());
    }

    /// Makes a virtual host in which the guest may do everything.
    fn add_vhost(&mut self, client: Client, name: &str) {
        let spec = crate::spec::VhostSpec { name: name.into(), ..Default::default() };
        self.administer(client, Administration::PutVhost(spec)).unwrap();
        let permissions = crate::spec::Permissions::all();
        self.administer(
            client,
            Administration::PutPermissions { vhost: name.into(), user: "guest".into(), permissions },
        )
        .unwrap();
    }

    fn send(&mut self, client: Client, request: Request) {
        self.send_all(client, [request]);
    }

    /// Takes the client's events of one kind.
    fn take<T>(&mut self, client: Client, wanted: impl Fn(&ChannelEvent) -> Option<T>) -> Vec<T> {
        let mut taken = Vec::new();
        self.effects.retain(|effect| match &effect.event {
            Event::On(channel, event) if *channel == client.channel => {
                wanted(event).map(|found| taken.push(found)).is_none()
            }
            _ => true,
        });
        taken
    }

    fn call(&mut self, client: Client, request: Request) -> Result<Reply, Error> {
        self.send(client, request);
        let mut answers = self.take(client, |event| match event {
            ChannelEvent::Replied(reply) => Some(Ok(reply.clone())),
            ChannelEvent::Failed { error, .. } => Some(Err(error.clone())),
            _ => None,
        });
        answers.pop().expect("an answer")
    }

    fn deliveries(&mut self, client: Client) -> Vec<Delivery> {
        self.take(client, |event| {
            if let ChannelEvent::Delivered { delivery, .. } = event { Some(delivery.clone()) } else { None }
        })
    }

    fn declare(&mut self, client: Client, name: &str, arguments: Table) {
        let spec = QueueSpec { arguments, ..durable_queue(name) };
        self.call(client, Request::DeclareQueue(Box::new(spec))).unwrap();
    }

    fn declare_exchange(&mut self, client: Client, name: &str, kind: ExchangeKind) {
        self.call(client, Request::DeclareExchange(Box::new(ExchangeSpec::durable(name, kind)))).unwrap();
    }

    fn bind(&mut self, client: Client, source: &str, queue: &str, key: &str) {
        self.call(client, Request::Bind(Box::new(binding(source, queue, key)))).unwrap();
    }

    /// Sets the policy `p` of the default virtual host.
    fn set_policy(&mut self, client: Client, pattern: &str, definition: Table) -> Result<Change, Error> {
        let applies_to = crate::spec::AppliesTo::All;
        let policy = crate::spec::Policy { pattern: pattern.into(), applies_to, priority: 0, definition };
        self.administer(client, Administration::PutPolicy { vhost: "/".into(), name: "p".into(), policy })
    }

    /// One message for each character.
    fn fill(&mut self, client: Client, queue: &str, bodies: &str) {
        self.send_all(client, bodies.chars().map(|body| Request::Publish(message("", queue, &body.to_string()))));
    }

    fn consume(&mut self, client: Client, queue: &str, prefetch: u32, auto_ack: bool) {
        let consume = Consume { prefetch, auto_ack, ..consumer(self.serial(), queue) };
        self.call(client, Request::Consume(Box::new(consume))).unwrap();
    }

    fn drain(&mut self, client: Client, queue: &str) -> Vec<Delivery> {
        let get = || match self.call(client, Request::Get { queue: queue.into(), auto_ack: false }).unwrap() {
            Reply::Got { delivery, .. } => Some(delivery),
            _ => None,
        };
        std::iter::from_fn(get).collect()
    }

    /// Ready and unacked.
    fn depth(&self, queue: &str) -> Option<(u64, u64)> {
        self.machine.queue("/", queue).map(|queue| (queue.ready, queue.unacked))
    }
}
