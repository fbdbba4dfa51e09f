//! Counts with their rates, under the names of RabbitMQ's `message_stats`.

use serde_json::{Value, json};
use warren_broker::admin::TrafficTotals;
use warren_core::traffic::{Count, Flow, Meter};
use warren_core::view::ExchangeView;

/// A flow, with the name of its field.
pub type NamedFlow = (&'static str, Flow);

pub const PUBLISH: NamedFlow = ("publish", Flow::Published);
const DELIVER_GET: NamedFlow = ("deliver_get", Flow::Delivered);
const REDELIVER: NamedFlow = ("redeliver", Flow::Redelivered);
const ACK: NamedFlow = ("ack", Flow::Acked);

pub const OF_QUEUES: &[NamedFlow] = &[PUBLISH, DELIVER_GET, REDELIVER, ACK, ("deduplicate", Flow::Deduplicated)];
pub const OF_CLIENTS: &[NamedFlow] = &[PUBLISH, DELIVER_GET, REDELIVER, ACK];
pub const OF_CONSUMERS: &[NamedFlow] = &[DELIVER_GET, REDELIVER, ACK];
pub const OF_EXCHANGES: &[NamedFlow] =
    &[("publish_in", ExchangeView::PUBLISH_IN), ("publish_out", ExchangeView::PUBLISH_OUT)];

pub fn to_tenths(figure: f64) -> f64 {
    (10.0 * figure).round() / 10.0
}

pub fn details_name(name: &str) -> String {
    format!("{name}_details")
}

/// The two fields of one count: itself, and the details that have its rate.
pub fn count_and_rate(name: &str, total: u64, per_second: f64) -> [(String, Value); 2] {
    [(name.to_owned(), json!(total)), (details_name(name), json!({ "rate": to_tenths(per_second) }))]
}

pub fn of_totals(traffic: &TrafficTotals, flows: &[NamedFlow]) -> Value {
    flows.iter().flat_map(|&(name, flow)| count_and_rate(name, traffic.total(flow), traffic.per_second(flow))).collect()
}

pub fn of_meter(meter: &Meter, flows: &[NamedFlow], now_ms: u64) -> Value {
    of_totals(&TrafficTotals::of(meter, now_ms), flows)
}

pub fn of_counts(counts: &[(&str, Count)], now_ms: u64) -> Value {
    counts.iter().flat_map(|&(name, count)| count_and_rate(name, count.total(), count.per_second(now_ms))).collect()
}
