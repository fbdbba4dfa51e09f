//! The node's Prometheus series. Those that RabbitMQ also has go by its names. `docs/monitoring.md` lists them.

mod aliases;
mod amqp10;
mod channels;
mod clients;
mod exchanges;
mod families;
mod groups;
mod links;
mod queues;
mod quotas;
mod readers;
mod rows;
mod scrape;
mod traffic;

use prometheus::core::Collector;
use prometheus::{IntCounter, IntGauge, Registry};

pub use amqp10::{LinkMetrics, SessionMetrics};
pub use scrape::Endpoint;
pub(crate) use traffic::{ConnectionPresence, METRICS, Presence};

fn registered<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> C {
    let collector = made.expect("the name is valid");
    registry.register(Box::new(collector.clone())).expect("the name is used once");
    collector
}

fn report_gauge(registry: &Registry, name: &str, help: &str, value: u64) {
    registered(registry, IntGauge::new(name, help)).set(value.try_into().unwrap_or(i64::MAX));
}

fn report_counter(registry: &Registry, name: &str, help: &str, value: u64) {
    registered(registry, IntCounter::new(name, help)).inc_by(value);
}

/// The name that a series has in `/metrics/detailed`.
fn detailed_name(name: &str) -> String {
    name.replacen('_', "_detailed_", 1)
}
