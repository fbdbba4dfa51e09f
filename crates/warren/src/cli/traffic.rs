//! Counts and rates of messages, as columns.

use serde_json::{Value as Json, json};
use warren_client::proto::Traffic;

/// A rate with no more digits than people read.
pub fn rate(per_second: f64) -> Json {
    let tenths = (per_second * 10.0).round();
    if tenths >= 100.0 || tenths == 0.0 { json!(per_second.round() as u64) } else { json!(tenths / 10.0) }
}

/// What "busiest" goes by: publishes and deliveries in a second.
pub fn activity(traffic: Option<Traffic>) -> f64 {
    traffic.map_or(0.0, |traffic| traffic.publish_rate + traffic.deliver_rate)
}

/// For a table.
pub fn rates(traffic: Option<Traffic>) -> Json {
    let Traffic { publish_rate, deliver_rate, redeliver_rate, ack_rate, .. } = traffic.unwrap_or_default();
    json!({
        "publish/s": rate(publish_rate), "deliver/s": rate(deliver_rate), "redeliver/s": rate(redeliver_rate),
        "ack/s": rate(ack_rate),
    })
}

/// For JSON.
pub fn counts_and_rates(traffic: Option<Traffic>) -> Json {
    let traffic = traffic.unwrap_or_default();
    json!({
        "published": traffic.published, "publish_rate": rate(traffic.publish_rate),
        "delivered": traffic.delivered, "deliver_rate": rate(traffic.deliver_rate),
        "redelivered": traffic.redelivered, "redeliver_rate": rate(traffic.redeliver_rate),
        "acked": traffic.acked, "ack_rate": rate(traffic.ack_rate),
    })
}
