//! The series of queues. Only the leader reports them, so that a sum over the nodes counts each once.

use prometheus::{Gauge, GaugeVec, IntCounterVec, Opts, Registry};
use warren_core::traffic::Flow;
use warren_core::view::QueueView;

use super::registered;

const LABELS: [&str; 2] = ["vhost", "queue"];
const COARSE: &[&str] = &["queue_coarse_metrics"];
const FINE: &[&str] = &["queue_metrics"];

struct Level {
    name: &'static str,
    help: &'static str,
    /// Those of `/metrics/detailed` that have it.
    families: &'static [&'static str],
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
    Level { name, help, families, read, combine: |a, b| a + b }
}

const LEVELS: [Level; 8] = [
    sum("rabbitmq_queue_messages", "Ready and unacked messages", COARSE, |queue, _| {
        (queue.ready + queue.unacked) as f64
    }),
    sum("rabbitmq_queue_messages_ready", "Messages that wait for a consumer", COARSE, |queue, _| queue.ready as f64),
    sum("rabbitmq_queue_messages_unacked", "Messages delivered and not yet acked", COARSE, |queue, _| {
        queue.unacked as f64
    }),
    sum("rabbitmq_queue_messages_bytes", "The bodies of ready and unacked messages", FINE, |queue, _| {
        (queue.ready_bytes + queue.unacked_bytes) as f64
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
    Level {
        name: "warren_queue_oldest_message_age_seconds",
        help: "How long the oldest ready message has waited",
        families: FINE,
        read: |queue, now_ms| {
            queue.waiting_since_ms.map_or(0, |since_ms| now_ms.saturating_sub(since_ms)) as f64 / 1000.0
        },
        combine: f64::max,
    },
];

const FLOWS: [(&str, &str, Flow); 4] = [
    ("rabbitmq_queue_messages_published_total", "Messages that entered the queue", Flow::Published),
    ("rabbitmq_queue_messages_delivered_total", "Deliveries", Flow::Delivered),
    ("rabbitmq_queue_messages_redelivered_total", "Deliveries marked redelivered", Flow::Redelivered),
    ("rabbitmq_queue_messages_acked_total", "Messages acked", Flow::Acked),
];

pub(super) struct Queues<'a> {
    pub registry: &'a Registry,
    pub queues: &'a [QueueView],
    pub now_ms: u64,
}

impl Queues<'_> {
    pub fn report_totals(&self) {
        for level in &LEVELS {
            let total = self.queues.iter().map(|queue| (level.read)(queue, self.now_ms)).fold(0.0, level.combine);
            registered(self.registry, Gauge::new(level.name, level.help)).set(total);
        }
    }

    pub fn report_each(&self) {
        LEVELS.iter().for_each(|level| self.report_level(level.name, level));
        for (name, help, flow) in FLOWS {
            let series = registered(self.registry, IntCounterVec::new(Opts::new(name, help), &LABELS));
            for queue in self.queues {
                series.with_label_values(&[queue.vhost.as_str(), queue.spec.name.as_str()]).inc_by(queue.traffic[flow]);
            }
        }
    }

    pub fn report_families(&self, families: &[String]) {
        for level in
            LEVELS.iter().filter(|level| families.iter().any(|family| level.families.contains(&family.as_str())))
        {
            self.report_level(&level.name.replacen('_', "_detailed_", 1), level);
        }
    }

    fn report_level(&self, name: &str, level: &Level) {
        let series = registered(self.registry, GaugeVec::new(Opts::new(name, level.help), &LABELS));
        for queue in self.queues {
            series
                .with_label_values(&[queue.vhost.as_str(), queue.spec.name.as_str()])
                .set((level.read)(queue, self.now_ms));
        }
    }
}
