//! Counts and rates, from the broker's types.

use warren_broker::admin::TrafficTotals;
use warren_core::traffic::{Flow, Meter};
use warren_core::view::ExchangeView;
use warren_proto::{ExchangeTraffic, Traffic};

use crate::convert::time_to;

pub(crate) fn totals_to(totals: &TrafficTotals) -> Traffic {
    Traffic {
        published: totals.total(Flow::Published),
        publish_rate: totals.per_second(Flow::Published),
        delivered: totals.total(Flow::Delivered),
        deliver_rate: totals.per_second(Flow::Delivered),
        redelivered: totals.total(Flow::Redelivered),
        redeliver_rate: totals.per_second(Flow::Redelivered),
        acked: totals.total(Flow::Acked),
        ack_rate: totals.per_second(Flow::Acked),
        deduplicated: totals.total(Flow::Deduplicated),
        deduplicate_rate: totals.per_second(Flow::Deduplicated),
    }
}

pub(crate) fn traffic_to(meter: &Meter, now_ms: u64) -> Traffic {
    totals_to(&TrafficTotals::of(meter, now_ms))
}

pub(crate) fn exchange_traffic_to(exchange: &ExchangeView, now_ms: u64) -> ExchangeTraffic {
    let ExchangeView { traffic, unroutable, .. } = exchange;
    ExchangeTraffic {
        publish_in: traffic[ExchangeView::PUBLISH_IN],
        publish_in_rate: traffic.per_second(ExchangeView::PUBLISH_IN, now_ms),
        publish_out: traffic[ExchangeView::PUBLISH_OUT],
        publish_out_rate: traffic.per_second(ExchangeView::PUBLISH_OUT, now_ms),
        unroutable: unroutable.total,
        unroutable_rate: unroutable.per_second(now_ms),
        last_unroutable_key: unroutable.last_key.as_ref().map(ToString::to_string),
        last_unroutable_time: unroutable.last_at_ms.map(time_to),
    }
}
