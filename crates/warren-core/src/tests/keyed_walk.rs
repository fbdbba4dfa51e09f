//! Random work on one keyed queue, with lost nodes and restarts, against a plain model of its contract.

use std::collections::{BTreeMap, VecDeque};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::keys::keyed;
use super::*;

const KEYS: [&str; 6] = ["a", "a", "a", "b", "c", "d"];
const BACKOFF_MS: u64 = 25;

/// One key, as the clients know it.
#[derive(Default)]
struct Key {
    /// The numbers of its messages that wait.
    waiting: BTreeSet<u32>,
    /// Those that wait for a retry, each with a time before which it is not due.
    retries: BTreeMap<u32, u64>,
    unacked: usize,
    delivered_at_ms: Vec<u64>,
    /// The keys that have been served since this one could have been.
    passed_by: Vec<String>,
}

/// A worker, with the tag, the key and the number of each message that it has.
struct Worker {
    client: Client,
    holds: VecDeque<(u64, String, u32)>,
}

struct Model {
    concurrency: Option<usize>,
    key_rate: Option<u64>,
    rate: Option<u64>,
    keys: BTreeMap<String, Key>,
    delivered_at_ms: Vec<u64>,
}

/// Checks that no period which ends now has had more deliveries than one burst and the rate allow.
fn check_rate(times_ms: &[u64], per_second: Option<u64>) {
    let (Some(per_second), Some(now_ms)) = (per_second, times_ms.last()) else { return };
    for (count, since_ms) in (1..).zip(times_ms.iter().rev()) {
        assert!(count * 1000 <= per_second * (1000 + now_ms - since_ms), "{count} deliveries since {since_ms}");
    }
}

impl Model {
    fn deliver(&mut self, name: &str, number: u32, now_ms: u64) {
        let key = self.keys.get_mut(name).unwrap();
        if let Some(due_ms) = key.retries.remove(&number) {
            assert!(due_ms <= now_ms, "a retry is early");
            key.waiting.insert(number);
        }
        assert_eq!(key.waiting.pop_first(), Some(number), "a message of {name} is out of order");
        key.unacked += 1;
        let backing_off = key.retries.values().filter(|due_ms| **due_ms >= now_ms).count();
        assert!(self.concurrency.is_none_or(|limit| key.unacked + backing_off <= limit), "{name} is over its limit");
        let is_strict = self.concurrency == Some(1);
        assert!(!is_strict || key.retries.is_empty(), "a message of {name} has passed a retry");
        key.delivered_at_ms.push(now_ms);
        check_rate(&key.delivered_at_ms, self.key_rate);
        self.delivered_at_ms.push(now_ms);
        check_rate(&self.delivered_at_ms, self.rate);

        for (other, key) in &mut self.keys {
            let has_room = self.concurrency.is_none_or(|limit| key.unacked + key.retries.len() < limit);
            if other == name || key.waiting.is_empty() || !has_room || self.key_rate.is_some() {
                key.passed_by.clear();
                continue;
            }
            key.passed_by.push(name.into());
            assert!(
                key.passed_by.iter().filter(|earlier| *earlier == name).count() < 2,
                "{name} has passed {other} twice"
            );
        }
    }

    /// Notes that a worker no longer has a message, which comes back unless `due_ms` is `None`.
    fn give_up(&mut self, name: &str, number: u32, due_ms: Option<u64>) {
        let key = self.keys.get_mut(name).unwrap();
        key.unacked -= 1;
        match due_ms {
            Some(0) => drop(key.waiting.insert(number)),
            Some(due_ms) => drop(key.retries.insert(number, due_ms)),
            None => {}
        }
    }
}

struct KeyedWalk {
    bench: Bench,
    rng: StdRng,
    model: Model,
    workers: Vec<Worker>,
    published: u32,
}

impl KeyedWalk {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let concurrency = *[None, Some(1), Some(1), Some(3)].choose(&mut rng).unwrap();
        let [key_rate, rate] = [4, 20].map(|per_second| rng.random_ratio(1, 3).then_some(per_second));
        let mut arguments = table([
            ("x-key-header", "key".into()),
            ("x-delayed-retry-type", "failed".into()),
            ("x-delayed-retry-min", Value::I64(BACKOFF_MS as i64)),
            ("x-delayed-retry-max", Value::I64(BACKOFF_MS as i64)),
        ]);
        let limits = [("x-key-concurrency", concurrency), ("x-key-rate-limit", key_rate), ("x-rate-limit", rate)];
        for (key, limit) in limits.into_iter().filter_map(|(key, limit)| Some((key, limit?))) {
            arguments.set(key, Value::U64(limit));
        }
        let mut bench = Bench::new();
        let client = bench.connect(1);
        bench.declare(client, "q", arguments);
        let keys = KEYS.into_iter().map(|name| (name.into(), Key::default())).collect();
        let concurrency = concurrency.map(|limit| limit as usize);
        let model = Model { concurrency, key_rate, rate, keys, delivered_at_ms: Vec::new() };
        Self { bench, rng, model, workers: Vec::new(), published: 0 }
    }

    /// Takes the deliveries, in the order in which they were made.
    fn observe(&mut self) {
        for effect in std::mem::take(&mut self.bench.effects) {
            if let Event::On(
                channel,
                ChannelEvent::Delivered { delivery, .. } | ChannelEvent::Replied(Reply::Got { delivery, .. }),
            ) = effect.event
            {
                let body = String::from_utf8_lossy(&delivery.content.body).into_owned();
                let (name, number) = (&body[..1], body[1..].parse().unwrap());
                self.model.deliver(name, number, self.bench.now_ms);
                let worker = self.workers.iter_mut().find(|worker| worker.client.channel == channel).unwrap();
                worker.holds.push_back((delivery.tag, name.into(), number));
            }
        }
    }

    fn hire(&mut self) {
        let node = self.rng.random_range(1..3);
        if self.bench.machine.epoch_of(NodeId(node)).is_some_and(|latest| !latest.live) {
            self.bench.node_up(node, false);
            self.observe();
        }
        let client = self.bench.connect(node);
        self.workers.push(Worker { client, holds: VecDeque::new() });
        self.observe();
        let consume = Consume { prefetch: self.rng.random_range(1..4), ..consumer(self.bench.serial(), "q") };
        self.bench.send(client, Request::Consume(Box::new(consume)));
    }

    /// What the workers of a lost node have comes back, at once or as a failure after the backoff.
    fn lose(&mut self, is_lost: impl Fn(Client) -> bool) {
        for worker in self.workers.extract_if(.., |worker| is_lost(worker.client)) {
            for (_, name, number) in worker.holds {
                self.model.give_up(&name, number, Some(self.bench.now_ms));
            }
        }
    }

    fn step(&mut self) {
        if self.workers.len() < 3 {
            return self.hire();
        }
        let index = self.rng.random_range(0..self.workers.len());
        let client = self.workers[index].client;
        match self.rng.random_range(0..100) {
            0 => {
                self.lose(|other| other.epoch == client.epoch);
                self.bench.apply(Entry::NodeDown(client.epoch).encode());
            }
            1 => {
                self.lose(|_| true);
                self.bench.node_up(1, true);
            }
            2..5 => self.bench.reload(),
            5..20 => drop(self.bench.pass(self.rng.random_range(0..120))),
            20..25 => self.bench.send(client, Request::Get { queue: "q".into(), auto_ack: false }),
            25..55 => {
                let name = *KEYS.choose(&mut self.rng).unwrap();
                self.published += 1;
                self.model.keys.get_mut(name).unwrap().waiting.insert(self.published);
                self.bench.send(client, Request::Publish(keyed(name, &format!("{name}{}", self.published))));
            }
            roll => {
                let Some((tag, name, number)) = self.workers[index].holds.pop_front() else { return };
                let (settlement, due_ms) = match roll {
                    ..62 => (Settlement::Nack { requeue: true }, Some(0)),
                    62..69 => (Settlement::Reject { requeue: true }, Some(self.bench.now_ms + BACKOFF_MS)),
                    69..72 => (Settlement::Reject { requeue: false }, None),
                    _ => (Settlement::Ack, None),
                };
                self.model.give_up(&name, number, due_ms);
                self.bench.send(client, settle(tag, settlement));
            }
        }
    }

    /// Acks all that comes, until nothing is left.
    fn finish(&mut self) {
        for _ in 0..10_000 {
            if self.workers.is_empty() {
                self.hire();
            }
            self.bench.pass(100);
            self.observe();
            for index in 0..self.workers.len() {
                while let Some((tag, name, number)) = self.workers[index].holds.pop_front() {
                    self.model.give_up(&name, number, None);
                    self.bench.send(self.workers[index].client, settle(tag, Settlement::Ack));
                    self.observe();
                }
            }
            if self.model.keys.values().all(|key| key.waiting.is_empty() && key.retries.is_empty() && key.unacked == 0)
            {
                return;
            }
        }
        panic!("some messages are never delivered");
    }
}

#[test]
fn keys_keep_their_order_their_limits_and_their_turns_through_lost_nodes_and_restarts() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut walk = KeyedWalk::new(seed);
        for step in 0..500 {
            walk.step();
            walk.observe();
            if step % 20 == 0 {
                invariants::check(&mut walk.bench);
            }
        }
        walk.finish();
        assert_eq!(walk.bench.machine.stored_messages(), 0);
    }
}
