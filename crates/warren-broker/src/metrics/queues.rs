//! The series of queues. Only their group's leader reports them, so that a sum over the nodes counts each once.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prometheus::{Gauge, Registry};
use warren_core::QueueName;
use warren_core::spec::QueueType;
use warren_core::traffic::Flow;
use warren_core::view::{QueueView, StreamView};

use super::rows::RowWriter;
use super::{detailed_name, registered};
use crate::admin::QueueTotals;
use crate::reads::{Page, VhostWalk};
use crate::replica::LocalReplica;

const COARSE: &[&str] = &["queue_coarse_metrics"];
const FINE: &[&str] = &["queue_metrics"];

/// The queues that have a series.
#[derive(Clone, Copy)]
enum Among {
    All,
    /// What a stream retains waits for nobody, so alerts and dashboards must not see it as a backlog.
    Backlogs,
    Streams,
}

impl Among {
    fn includes(self, queue: &QueueView) -> bool {
        match self {
            Self::All => true,
            Self::Backlogs => queue.stream.is_none(),
            Self::Streams => queue.stream.is_some(),
        }
    }
}

struct Level {
    name: &'static str,
    help: &'static str,
    /// Those of `/metrics/detailed` that have it.
    families: &'static [&'static str],
    among: Among,
    /// Also takes the time.
    read: fn(&QueueView, u64) -> f64,
    combine: fn(f64, f64) -> f64,
}

const fn sum(
    name: &'static str,
    help: &'static str,
    families: &'static [&'static str],
    read: fn(&QueueView, u64) -> f64,
) -> Level {
    Level { name, help, families, among: Among::All, read, combine: |a, b| a + b }
}

const fn backlog(
    name: &'static str,
    help: &'static str,
    families: &'static [&'static str],
    read: fn(&QueueView, u64) -> f64,
) -> Level {
    Level { among: Among::Backlogs, ..sum(name, help, families, read) }
}

/// Messages that retention has dropped are not counted, since nobody can read them.
fn lowest_position_lag(stream: &StreamView) -> u64 {
    stream.lowest_position.map_or(0, |lowest| stream.next.saturating_sub(lowest.max(stream.first)))
}

const LEVELS: [Level; 16] = [
    backlog("rabbitmq_queue_messages", "Ready and unacked messages", COARSE, |queue, _| {
        (queue.ready + queue.unacked) as f64
    }),
    backlog("rabbitmq_queue_messages_ready", "Messages that wait for a consumer", COARSE, |queue, _| {
        queue.ready as f64
    }),
    backlog("rabbitmq_queue_messages_unacked", "Messages delivered and not yet acked", COARSE, |queue, _| {
        queue.unacked as f64
    }),
    backlog("rabbitmq_queue_messages_bytes", "The bodies of ready and unacked messages", FINE, |queue, _| {
        (queue.ready_bytes + queue.unacked_bytes) as f64
    }),
    backlog("rabbitmq_queue_messages_ready_bytes", "The bodies of ready messages", FINE, |queue, _| {
        queue.ready_bytes as f64
    }),
    backlog("rabbitmq_queue_messages_unacked_bytes", "The bodies of unacked messages", FINE, |queue, _| {
        queue.unacked_bytes as f64
    }),
    backlog("rabbitmq_queue_messages_persistent", "Messages that a restart would keep", FINE, |queue, _| {
        queue.persistent as f64
    }),
    sum("rabbitmq_queue_consumers", "Consumers", &["queue_metrics", "queue_consumer_count"], |queue, _| {
        queue.consumers as f64
    }),
    sum("warren_queue_messages_delayed", "Messages that are not yet due", FINE, |queue, _| queue.delayed as f64),
    sum(
        "warren_queue_dead_letters_held",
        "At-least-once dead letters that have no queue to go to",
        FINE,
        |queue, _| queue.held_letters as f64,
    ),
    sum("warren_queue_paused", "Whether the queue's deliveries are paused", FINE, |queue, _| {
        u8::from(queue.is_paused).into()
    }),
    sum("warren_queue_keys_waiting", "Keys that have ready messages", FINE, |queue, _| {
        queue.keys.as_ref().map_or(0, |keys| keys.waiting) as f64
    }),
    sum("warren_queue_keys_blocked", "Keys that have ready messages and are at their concurrency", FINE, |queue, _| {
        queue.keys.as_ref().map_or(0, |keys| keys.blocked) as f64
    }),
    Level {
        name: "warren_queue_oldest_message_age_seconds",
        help: "How long the oldest ready message has waited",
        families: FINE,
        among: Among::Backlogs,
        read: |queue, now_ms| {
            queue.waiting_since_ms.map_or(0, |since_ms| now_ms.saturating_sub(since_ms)) as f64 / 1000.0
        },
        combine: f64::max,
    },
    Level {
        among: Among::Streams,
        ..sum("warren_stream_bytes", "The bodies that the stream retains", FINE, |queue, _| queue.ready_bytes as f64)
    },
    Level {
        name: "warren_stream_position_lag_messages",
        help: "Messages from the stream's lowest position on",
        families: FINE,
        among: Among::Streams,
        read: |queue, _| queue.stream.as_deref().map_or(0, lowest_position_lag) as f64,
        combine: f64::max,
    },
];

const DELIVERIES: &[&str] = &["queue_delivery_metrics"];
const PUBLISHES: &[&str] = &["channel_queue_exchange_metrics"];
const WITH_INFO: &[&str] = &["queue_coarse_metrics", "queue_metrics", "queue_consumer_count"];

/// The series that have no total over all queues, each with its help and families.
const UNSUMMED: [(&str, &str, &[&str], Reading); 8] = [
    (
        "rabbitmq_queue_messages_published_total",
        "Messages that entered the queue",
        PUBLISHES,
        Reading::Flow(Flow::Published),
    ),
    ("rabbitmq_queue_messages_delivered_total", "Deliveries", DELIVERIES, Reading::Flow(Flow::Delivered)),
    (
        "rabbitmq_queue_messages_redelivered_total",
        "Deliveries marked redelivered",
        DELIVERIES,
        Reading::Flow(Flow::Redelivered),
    ),
    ("rabbitmq_queue_messages_acked_total", "Messages acked", DELIVERIES, Reading::Flow(Flow::Acked)),
    ("rabbitmq_queue_head_message_timestamp", "The timestamp of the first ready message", FINE, Reading::HeadTimestamp),
    ("rabbitmq_queue_info", "The queue's type, and the node that leads it", WITH_INFO, Reading::Info),
    ("warren_stream_first_offset", "The offset of the oldest message", FINE, Reading::Offset(|stream| stream.first)),
    ("warren_stream_next_offset", "The offset that the next message gets", FINE, Reading::Offset(|stream| stream.next)),
];

/// All queues together.
#[derive(Default)]
pub(super) struct Summary {
    pub totals: QueueTotals,
    levels: [f64; LEVELS.len()],
}

impl Summary {
    pub async fn read(replica: &Arc<LocalReplica>) -> Self {
        let mut pages = replica.pages(0, |machine, after: u64, page: &mut Page<QueueView>| {
            page.fill(machine.queues_after(after).map(|(number, queue)| (number, Some(queue))))
        });
        let mut summary = Self::default();
        while let Some(queues) = pages.next().await {
            let now_ms = replica.group().now_ms();
            for queue in &queues {
                summary.add(&Self {
                    totals: QueueTotals::of(queue),
                    levels: LEVELS
                        .each_ref()
                        .map(|level| if level.among.includes(queue) { (level.read)(queue, now_ms) } else { 0.0 }),
                });
            }
        }
        summary
    }

    pub fn add(&mut self, other: &Self) {
        self.totals.add(other.totals);
        for ((total, more), level) in self.levels.iter_mut().zip(other.levels).zip(&LEVELS) {
            *total = (level.combine)(*total, more);
        }
    }

    pub fn report(&self, registry: &Registry) {
        for (total, level) in self.levels.iter().zip(&LEVELS) {
            registered(registry, Gauge::new(level.name, level.help)).set(*total);
        }
    }
}

#[derive(Clone, Copy)]
enum Reading {
    Level(Among, fn(&QueueView, u64) -> f64),
    Offset(fn(&StreamView) -> u64),
    Flow(Flow),
    HeadTimestamp,
    Info,
}

/// One name with a series for each queue. Its lines must stand together, so each takes its own pass over the queues.
pub(super) struct Series {
    rows: RowWriter,
    reading: Reading,
}

impl Series {
    fn new(name: String, help: &'static str, reading: Reading) -> Self {
        let is_counter = matches!(reading, Reading::Flow(_));
        Self { rows: if is_counter { RowWriter::counter(name, help) } else { RowWriter::gauge(name, help) }, reading }
    }

    fn known() -> impl Iterator<Item = (&'static str, &'static str, &'static [&'static str], Reading)> {
        LEVELS
            .into_iter()
            .map(|level| (level.name, level.help, level.families, Reading::Level(level.among, level.read)))
            .chain(UNSUMMED)
    }

    /// Those of `/metrics/per-object`.
    pub fn all() -> Vec<Self> {
        Self::known().map(|(name, help, _, reading)| Self::new(name.into(), help, reading)).collect()
    }

    /// Those of `/metrics/detailed` that are in one of RabbitMQ's families.
    pub fn detailed(families: &[String]) -> Vec<Self> {
        let wanted =
            Self::known().filter(|(_, _, own, _)| families.iter().any(|family| own.contains(&family.as_str())));
        wanted.map(|(name, help, _, reading)| Self::new(detailed_name(name), help, reading)).collect()
    }

    /// The text, a page at a time. The queues go by name, so one that is declared anew meanwhile is not there twice.
    pub fn text(mut self, replicas: Vec<Arc<LocalReplica>>, vhosts: VhostWalk) -> BoxStream<'static, String> {
        let pages = stream::iter(replicas).flat_map(move |replica| {
            let pages =
                replica.pages_in(vhosts.clone(), |machine, vhost, after: QueueName, page: &mut Page<QueueView>| {
                    page.fill(machine.queues_in(vhost, &after).map(|queue| (queue.spec.name.clone(), Some(queue))))
                });
            pages.map(move |queues| (queues, replica.group().now_ms()))
        });
        pages.map(move |(queues, now_ms)| self.write(&queues, now_ms)).boxed()
    }

    fn write(&mut self, queues: &[QueueView], now_ms: u64) -> String {
        let mut text = String::new();
        for queue in queues {
            let labels = [("queue", queue.spec.name.as_str()), ("vhost", queue.vhost.as_str())];
            match self.reading {
                Reading::Level(among, read) => {
                    if among.includes(queue) {
                        self.rows.write(&mut text, &labels, read(queue, now_ms));
                    }
                }
                Reading::Offset(read) => {
                    if let Some(stream) = &queue.stream {
                        self.rows.write(&mut text, &labels, read(stream) as f64);
                    }
                }
                Reading::Flow(flow) => self.rows.write(&mut text, &labels, queue.traffic[flow] as f64),
                Reading::HeadTimestamp => {
                    if let Some(seconds) = queue.head_message_timestamp {
                        self.rows.write(&mut text, &labels, seconds as f64);
                    }
                }
                Reading::Info => {
                    let kind = match queue.spec.queue_type() {
                        QueueType::Classic => "rabbit_classic_queue",
                        QueueType::Quorum => "rabbit_quorum_queue",
                        QueueType::Stream => "rabbit_stream_queue",
                    };
                    let labels = [labels, [("queue_type", kind), ("membership", "leader")]];
                    self.rows.write(&mut text, labels.as_flattened(), 1.0);
                }
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use prometheus::{GaugeVec, Opts, TextEncoder};
    use warren_core::spec::QueueSpec;

    use super::*;

    fn queue(name: &str, ready: u64) -> QueueView {
        QueueView {
            keys: None,
            stream: None,
            is_paused: false,
            most_returned: None,
            vhost: "a\"host".into(),
            spec: Arc::new(QueueSpec { name: name.into(), ..QueueSpec::default() }),
            policy: None,
            operator_policy: None,
            ready,
            ready_bytes: 0,
            unacked: 0,
            unacked_bytes: 0,
            persistent: 0,
            delayed: 0,
            held_letters: 0,
            held_letter_bytes: 0,
            waiting_since_ms: None,
            head_message_timestamp: None,
            delivery_limit: None,
            consumers: 0,
            traffic: Default::default(),
        }
    }

    #[test]
    fn pages_join_to_the_text_of_the_librarys_encoder() {
        let queues = [queue("a\\b", 0), queue("line\nbreak", 12_345_678_901), queue("é \"quoted\"", 3)];
        let level = &LEVELS[1];
        let registry = Registry::new();
        let gauges = registered(&registry, GaugeVec::new(Opts::new(level.name, level.help), &["vhost", "queue"]));
        for queue in &queues {
            gauges.with_label_values(&[queue.vhost.as_str(), queue.spec.name.as_str()]).set(queue.ready as f64);
        }
        let mut series = Series::new(level.name.into(), level.help, Reading::Level(level.among, level.read));
        let pages = [&queues[..0], &queues[..2], &queues[2..]].map(|page| series.write(page, 0));
        assert_eq!(pages[0], "");
        assert_eq!(pages.concat(), TextEncoder::new().encode_to_string(&registry.gather()).unwrap());
    }
}
