//! Counts of what has happened, and how fast it is happening.
//!
//! Rates are kept in the replicated state, so every node can tell them at once, and an idle queue costs nothing.

use std::ops::Index;

use warren_format::{convert, feed, state};
use warren_message::DeathReason;

/// A rate is taken over the last whole period and the part of the present one.
const PERIOD_MS: u64 = 2500;

/// Something that happens to messages, and is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Published,
    Delivered,
    Redelivered,
    Acked,
    Deduplicated,
}

/// The total and the rate of each [`Flow`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meter {
    totals: [u64; 5],
    period: u64,
    in_period: [u32; 5],
    in_period_before: [u32; 5],
}

convert! {
    struct Meter as state::Meter { totals, period, in_period, in_period_before }
}

impl Meter {
    pub(crate) fn count(&mut self, flow: Flow, now_ms: u64) {
        self.count_many(flow, 1, now_ms);
    }

    pub(crate) fn count_many(&mut self, flow: Flow, count: u32, now_ms: u64) {
        self.advance(now_ms);
        self.totals[flow as usize] += u64::from(count);
        self.in_period[flow as usize] = self.in_period[flow as usize].saturating_add(count);
    }

    fn advance(&mut self, now_ms: u64) {
        let period = now_ms / PERIOD_MS;
        if period > self.period {
            let ended = std::mem::take(&mut self.in_period);
            self.in_period_before = if period == self.period + 1 { ended } else { Default::default() };
            self.period = period;
        }
    }

    /// Counts a delivery, which is also a redelivery if its message has come back before.
    pub(crate) fn count_delivery(&mut self, returns: u32, now_ms: u64) {
        self.count(Flow::Delivered, now_ms);
        if returns > 0 {
            self.count(Flow::Redelivered, now_ms);
        }
    }

    pub fn per_second(self, flow: Flow, now_ms: u64) -> f64 {
        self.of(flow).per_second(now_ms)
    }

    /// One flow by itself.
    pub fn of(self, flow: Flow) -> Count {
        Count {
            total: self[flow],
            period: self.period,
            in_period: self.in_period[flow as usize].into(),
            in_period_before: self.in_period_before[flow as usize].into(),
        }
    }

    /// Adds what has been counted elsewhere.
    pub fn merge(&mut self, flow: Flow, mut count: Count) {
        count.merge(self.of(flow));
        self.advance(count.period * PERIOD_MS);
        self.totals[flow as usize] = count.total;
        self.in_period[flow as usize] = count.in_period.try_into().unwrap_or(u32::MAX);
        self.in_period_before[flow as usize] = count.in_period_before.try_into().unwrap_or(u32::MAX);
    }
}

/// The total and the rate of one thing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    total: u64,
    period: u64,
    in_period: u64,
    in_period_before: u64,
}

impl Count {
    #[inline]
    pub fn add(&mut self, count: u64, now_ms: u64) {
        self.advance(now_ms / PERIOD_MS);
        self.total += count;
        self.in_period += count;
    }

    /// Adds what has been counted elsewhere.
    pub fn merge(&mut self, mut other: Self) {
        self.advance(other.period);
        other.advance(self.period);
        self.total += other.total;
        self.in_period += other.in_period;
        self.in_period_before += other.in_period_before;
    }

    #[inline]
    fn advance(&mut self, period: u64) {
        if period > self.period {
            let ended = std::mem::take(&mut self.in_period);
            self.in_period_before = if period == self.period + 1 { ended } else { 0 };
            self.period = period;
        }
    }

    pub fn total(self) -> u64 {
        self.total
    }

    /// What the rate is taken from: the count of the last few seconds.
    pub(crate) fn recent(mut self, now_ms: u64) -> u64 {
        self.advance(now_ms / PERIOD_MS);
        self.in_period + self.in_period_before
    }

    pub fn per_second(mut self, now_ms: u64) -> f64 {
        self.advance(now_ms / PERIOD_MS);
        1000.0 * self.recent(now_ms) as f64 / (PERIOD_MS + now_ms.saturating_sub(self.period * PERIOD_MS)) as f64
    }
}

/// What came of a channel's publishes, and its deliveries by kind, under the names of RabbitMQ's `message_stats`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChannelStats {
    /// Not counted on a link of AMQP 1.0, where only the front knows whether a message asks for its outcome.
    pub confirm: Count,
    pub return_unroutable: Count,
    pub drop_unroutable: Count,
    pub deliver: Count,
    pub deliver_no_ack: Count,
    pub get: Count,
    pub get_no_ack: Count,
    pub get_empty: Count,
}

impl ChannelStats {
    /// The count of deliveries to consumers that ack, or to those that do not.
    pub fn deliveries(&mut self, auto_ack: bool) -> &mut Count {
        if auto_ack { &mut self.deliver_no_ack } else { &mut self.deliver }
    }

    pub(crate) fn gets(&mut self, auto_ack: bool) -> &mut Count {
        if auto_ack { &mut self.get_no_ack } else { &mut self.get }
    }
}

convert! {
    struct Count as state::Count { total, period, in_period, in_period_before }
    struct ChannelStats as state::ChannelStats {
        confirm, return_unroutable, drop_unroutable, deliver, deliver_no_ack, get, get_no_ack, get_empty,
    }
}

impl Index<Flow> for Meter {
    type Output = u64;

    fn index(&self, flow: Flow) -> &u64 {
        &self.totals[flow as usize]
    }
}

/// What one entry did, for metrics. It is no part of the state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub queues_declared: u64,
    pub queues_created: u64,
    pub queues_deleted: u64,
    pub acked: u64,
    pub overdue: u64,
    pub deduplicated: u64,
    pub dead_rejected: u64,
    pub dead_expired: u64,
    pub dead_of_max_length: u64,
    pub dead_of_delivery_limit: u64,
}

convert! {
    struct Tally as feed::Tally {
        queues_declared, queues_created, queues_deleted, acked, overdue, deduplicated, dead_rejected, dead_expired,
        dead_of_max_length, dead_of_delivery_limit,
    }
}

impl Tally {
    pub(crate) fn count_death(&mut self, reason: DeathReason) {
        match reason {
            DeathReason::Rejected => self.dead_rejected += 1,
            DeathReason::Expired => self.dead_expired += 1,
            DeathReason::MaxLength => self.dead_of_max_length += 1,
            DeathReason::DeliveryLimit => self.dead_of_delivery_limit += 1,
        }
    }
}

#[test]
fn a_rate_follows_a_steady_flow_and_falls_to_zero_after_it() {
    let mut meter = Meter::default();
    (0..20_000).step_by(10).for_each(|now_ms| meter.count(Flow::Acked, now_ms));
    assert_eq!((meter[Flow::Acked], meter[Flow::Published]), (2000, 0));
    assert_eq!([20_000, 22_500, 60_000].map(|now_ms| meter.per_second(Flow::Acked, now_ms)), [100.0, 0.0, 0.0]);
    assert!(meter.per_second(Flow::Acked, 21_000) < 100.0);
}

#[test]
fn counts_that_were_made_apart_merge_to_what_one_would_have_counted() {
    let mut whole = Meter::default();
    let mut merged = Meter::default();
    let mut apart = Count::default();
    for now_ms in (0..9000).step_by(100) {
        whole.count(Flow::Delivered, now_ms);
        if now_ms < 6000 { merged.count(Flow::Delivered, now_ms) } else { apart.add(1, now_ms) }
    }
    merged.merge(Flow::Delivered, apart);
    assert_eq!(merged, whole);
}
