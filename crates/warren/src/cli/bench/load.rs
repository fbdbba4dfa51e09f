//! What a run sends and when, and what it has measured.
//!
//! A body starts with the time at which it was due, and latency counts from then. So a broker that holds up a
//! publisher is charged for the messages that could not be sent meanwhile.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::{Buf, Bytes};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tokio::time::{Instant, sleep_until};
use warren_core::message::{Table, Value};

use super::quiet::NOISY_KEY;
use super::{Bench, Routing, per_second, unique_name};

/// Bodies are cut from this much noise, so that they do not compress.
const NOISE_BYTES: usize = 4 << 20;
/// The size of the time that a body starts with.
pub const STAMP_BYTES: usize = size_of::<u64>();
/// The header that holds a message's delay.
pub const DELAY_HEADER: &str = "x-deliver-after";
/// The header that holds a message's key.
pub const KEY_HEADER: &str = "bench-key";
/// A key is a number, written as text with so many digits.
pub const KEY_DIGITS: usize = 10;

pub fn key_text(key: u32) -> String {
    format!("{key:0KEY_DIGITS$}")
}

/// The state that a run's publishers and consumers share: its options, its clock and its measurements.
pub struct Load {
    pub options: Bench,
    /// The name of the exchange, and the prefix of every queue's name.
    pub name: String,
    noise: Vec<u8>,
    began: OnceLock<Instant>,
    confirms: Mutex<Score>,
    deliveries: Mutex<Score>,
}

struct Score {
    latencies_us: Histogram<u64>,
    first_us: u64,
    last_us: u64,
    /// The count in each second of the run.
    by_second: Vec<u64>,
}

impl Score {
    fn new() -> Mutex<Self> {
        let latencies_us = Histogram::new(3).expect("three digits are allowed");
        Mutex::new(Self { latencies_us, first_us: u64::MAX, last_us: 0, by_second: Vec::new() })
    }

    fn record(&mut self, due_us: u64, now_us: u64) {
        self.latencies_us += now_us.saturating_sub(due_us);
        (self.first_us, self.last_us) = (self.first_us.min(now_us), now_us);
        let second = (now_us / 1_000_000) as usize;
        self.by_second.resize(self.by_second.len().max(second + 1), 0);
        self.by_second[second] += 1;
    }

    fn rate(&self, from_us: u64) -> Json {
        per_second(self.latencies_us.len(), Duration::from_micros(self.last_us.saturating_sub(from_us)))
    }

    fn percentile_ms(&self, percent: f64) -> Json {
        json!((self.latencies_us.value_at_percentile(percent) as f64 / 10.0).round() / 100.0)
    }

    /// The rate in the last tenth of `seconds`, over that in the first.
    fn trend(&self, seconds: usize) -> Json {
        let (counts, tenth) = (&self.by_second[..seconds.min(self.by_second.len())], seconds.div_ceil(10));
        let [first, last] = [counts.chunks(tenth).next(), counts.rchunks(tenth).next()]
            .map(|part| part.unwrap_or_default().iter().sum::<u64>());
        json!((100.0 * last as f64 / first as f64).round() / 100.0)
    }
}

impl Load {
    pub fn new(options: Bench) -> Self {
        let mut noise = vec![0; NOISE_BYTES + options.size as usize];
        rand::fill(&mut noise[..]);
        let name = unique_name();
        Self { options, name, noise, began: OnceLock::new(), confirms: Score::new(), deliveries: Score::new() }
    }

    pub fn begin(&self) -> Instant {
        *self.began.get_or_init(Instant::now)
    }

    pub fn now_us(&self) -> u64 {
        self.begin().elapsed().as_micros() as u64
    }

    /// Connections take the addresses in turn.
    pub fn amqp_address(&self, index: usize) -> &str {
        &self.options.amqp[index % self.options.amqp.len()]
    }

    /// The name of a queue, which is also the routing key that reaches it.
    pub fn queue(&self, index: usize) -> String {
        format!("{}.{}", self.name, index % usize::from(self.options.queues))
    }

    pub fn queues(&self) -> impl Iterator<Item = String> {
        (0..self.options.queues.into()).map(|index| self.queue(index))
    }

    pub fn idle_queues(&self) -> impl Iterator<Item = String> {
        (0..self.options.idle_queues).map(|index| format!("{}.idle.{index}", self.name))
    }

    /// The rate at which the idle queues were declared, if there are any.
    pub fn declaring_figure(&self, time: Duration) -> Option<(&'static str, Json)> {
        (self.options.idle_queues > 0).then(|| ("declared_per_s", per_second(self.options.idle_queues.into(), time)))
    }

    pub fn queue_arguments(&self) -> Table {
        let arguments = [
            Some(("x-queue-type", self.options.queue_type.as_str().into())),
            self.is_keyed().then(|| ("x-key-header", KEY_HEADER.into())),
            self.options.key_concurrency.map(|limit| ("x-key-concurrency", Value::I32(limit.into()))),
        ];
        arguments.into_iter().flatten().collect()
    }

    /// The queue and the key of each of the exchange's bindings.
    pub fn bindings(&self) -> impl Iterator<Item = (String, String)> {
        // Near misses, with wildcards, so that matching cannot rule them out at the first word.
        let idle =
            (0..self.options.idle_bindings).map(|index| (self.queue(0), format!("{}.*.idle{index}.#", self.name)));
        self.queues().map(|queue| (queue.clone(), queue)).chain(idle)
    }

    /// The exchange's name and type, unless it is the default exchange.
    pub fn exchange(&self) -> Option<(&str, &str)> {
        match self.options.routing {
            Routing::Direct => None,
            Routing::Topic => Some((&self.name, "topic")),
            Routing::Fanout => Some((&self.name, "fanout")),
        }
    }

    pub fn is_keyed(&self) -> bool {
        self.options.keys.is_some() || self.options.quiet_key_behind.is_some()
    }

    /// The key for a message, if the queues are keyed.
    pub fn choose_key(&self) -> Option<u32> {
        let noisy = self.options.quiet_key_behind.map(|_| NOISY_KEY);
        self.options.keys.map(|keys| rand::random_range(0..keys)).or(noisy)
    }

    pub fn delivered(&self, mut body: &[u8], now_us: u64) {
        self.deliveries.lock().record(body.try_get_u64().unwrap_or(now_us), now_us);
    }

    /// The numbers of confirms and of deliveries so far.
    pub fn counts(&self) -> (u64, u64) {
        (self.confirms.lock().latencies_us.len(), self.deliveries.lock().latencies_us.len())
    }

    pub fn is_drained(&self) -> bool {
        let (confirmed, delivered) = self.counts();
        let Bench { queues, consumers, routing, .. } = self.options;
        let queues_per_message = if routing == Routing::Fanout { queues } else { 1 };
        let deliveries_per_queue = if self.options.is_stream() { consumers / queues } else { consumers.min(1) };
        delivered >= confirmed * u64::from(queues_per_message) * u64::from(deliveries_per_queue)
    }

    pub fn figures(&self) -> Vec<(&'static str, Json)> {
        let (confirms, deliveries) = (self.confirms.lock(), self.deliveries.lock());
        let mut figures = vec![
            ("confirmed", confirms.latencies_us.len().into()),
            ("delivered", deliveries.latencies_us.len().into()),
            ("confirmed_per_s", confirms.rate(0)),
            ("delivered_per_s", deliveries.rate(if self.options.backlog { deliveries.first_us } else { 0 })),
            ("trend", confirms.trend(self.options.seconds as usize)),
            ("confirm_p50_ms", confirms.percentile_ms(50.0)),
            ("confirm_p99_ms", confirms.percentile_ms(99.0)),
            ("delivery_p50_ms", deliveries.percentile_ms(50.0)),
            ("delivery_p99_ms", deliveries.percentile_ms(99.0)),
            ("delivery_max_ms", deliveries.percentile_ms(100.0)),
        ];
        if self.options.consumers == 0 {
            figures.retain(|(name, _)| !name.starts_with("deliver"));
        }
        if self.options.messages.is_some() {
            figures.retain(|(name, _)| *name != "trend");
        }
        figures
    }
}

/// Decides when one publisher sends its messages, which are numbered from 1.
pub struct Pacer {
    load: Arc<Load>,
    sent: u64,
    /// When each unconfirmed message was due, by its number.
    unconfirmed: BTreeMap<u64, u64>,
}

impl Pacer {
    pub fn new(load: Arc<Load>) -> Self {
        Self { load, sent: 0, unconfirmed: BTreeMap::new() }
    }

    /// When the next message is due. `None` once all are sent.
    fn next_due_us(&self) -> Option<u64> {
        let options = &self.load.options;
        let due_us = options.rate.map_or_else(|| self.load.now_us(), |rate| self.sent * 1_000_000 / u64::from(rate));
        let has_more = match options.messages.or(options.quiet_key_behind) {
            Some(messages) => self.sent < messages,
            None => due_us < u64::from(options.seconds) * 1_000_000,
        };
        has_more.then_some(due_us)
    }

    fn has_room(&self) -> bool {
        self.unconfirmed.len() < self.load.options.window.into()
    }

    pub fn is_done(&self) -> bool {
        self.unconfirmed.is_empty() && self.next_due_us().is_none()
    }

    /// The next body and its delay in milliseconds, if one is due and the window has room.
    pub fn take(&mut self) -> Option<(Bytes, u16)> {
        let options = &self.load.options;
        let due_us = self
            .next_due_us()
            .filter(|due_us| self.has_room() && (options.rate.is_none() || *due_us <= self.load.now_us()))?;
        self.sent += 1;
        self.unconfirmed.insert(self.sent, due_us);
        let (delay_ms, start) = (rand::random_range(0..=options.delay), rand::random_range(0..NOISE_BYTES));
        let stamp = (due_us + 1000 * u64::from(delay_ms)).to_be_bytes();
        Some(([&stamp, &self.load.noise[start..][stamp.len()..options.size as usize]].concat().into(), delay_ms))
    }

    /// Resolves when there is more to take, without a confirm having come.
    pub fn wake(&self) -> impl Future<Output = ()> + use<> {
        let at = self
            .next_due_us()
            .filter(|_| self.has_room())
            .map(|due_us| self.load.begin() + Duration::from_micros(due_us));
        let idle = self.unconfirmed.is_empty();
        async move {
            match at {
                Some(at) => sleep_until(at).await,
                None if idle => {}
                None => std::future::pending().await,
            }
        }
    }

    pub fn confirm(&mut self, numbers: RangeInclusive<u64>) {
        let (now_us, mut confirms) = (self.load.now_us(), self.load.confirms.lock());
        self.unconfirmed.extract_if(numbers, |_, _| true).for_each(|(_, due_us)| confirms.record(due_us, now_us));
    }
}
