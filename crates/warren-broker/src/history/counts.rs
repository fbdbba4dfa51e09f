//! What a sample holds.

use warren_core::traffic::{Flow, Meter};
use warren_core::view::{ExchangeView, QueueView};
use warren_format::{convert, history};

use crate::admin::QueueTotals;

/// An object's depths, and its totals since it was made. What it does not have is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub ready: u64,
    pub unacked: u64,
    pub delayed: u64,
    pub published: u64,
    pub delivered: u64,
    pub redelivered: u64,
    pub acked: u64,
    pub deduplicated: u64,
    /// Only an exchange has it.
    pub unroutable: u64,
}

/// The counts at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// In milliseconds since 1970.
    pub at_ms: u64,
    pub counts: Counts,
}

convert! {
    struct Counts as history::Counts {
        ready, unacked, delayed, published, delivered, redelivered, acked, deduplicated, unroutable,
    }
    struct Sample as history::TimedCounts { at_ms, counts }
}

/// How many numbers [`Counts`] has.
pub(super) const COLUMNS: usize = 9;

impl Counts {
    pub fn total(&self, flow: Flow) -> u64 {
        match flow {
            Flow::Published => self.published,
            Flow::Delivered => self.delivered,
            Flow::Redelivered => self.redelivered,
            Flow::Acked => self.acked,
            Flow::Deduplicated => self.deduplicated,
        }
    }

    pub(crate) fn of_meter(meter: &Meter) -> Self {
        Self {
            published: meter[Flow::Published],
            delivered: meter[Flow::Delivered],
            redelivered: meter[Flow::Redelivered],
            acked: meter[Flow::Acked],
            deduplicated: meter[Flow::Deduplicated],
            ..Self::default()
        }
    }

    pub(crate) fn of_queue(queue: &QueueView) -> Self {
        Self { ready: queue.ready, unacked: queue.unacked, delayed: queue.delayed, ..Self::of_meter(&queue.traffic) }
    }

    /// What a queue adds to its virtual host's counts.
    pub(super) fn share_of(queue: &QueueView) -> Self {
        Self { ready: QueueTotals::of(queue).ready, ..Self::of_queue(queue) }
    }

    pub(super) fn of_exchange(exchange: &ExchangeView) -> Self {
        Self { unroutable: exchange.unroutable.total, ..Self::of_meter(&exchange.traffic) }
    }

    /// These totals, with the depths of `other`.
    pub(super) fn with_depths_of(self, other: Self) -> Self {
        Self { ready: other.ready, unacked: other.unacked, delayed: other.delayed, ..self }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// Applies `operation` to each count, and its like in `other`.
    pub(super) fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        let others = other.columns();
        let own = self.columns();
        Self::from_columns(std::array::from_fn(|column| operation(own[column], others[column])))
    }

    /// Those that change most often are first, where they take least room in a series.
    pub(super) fn columns(self) -> [u64; COLUMNS] {
        let Self { ready, unacked, delayed, published, delivered, redelivered, acked, deduplicated, unroutable } = self;
        [published, delivered, acked, ready, unacked, redelivered, delayed, deduplicated, unroutable]
    }

    pub(super) fn from_columns(columns: [u64; COLUMNS]) -> Self {
        let [published, delivered, acked, ready, unacked, redelivered, delayed, deduplicated, unroutable] = columns;
        Self { ready, unacked, delayed, published, delivered, redelivered, acked, deduplicated, unroutable }
    }
}

impl Sample {
    /// The counts at a time from this sample's to before `newer`'s, if they have changed evenly.
    pub(super) fn towards(self, newer: Self, at_ms: u64) -> Counts {
        let whole = i128::from(newer.at_ms - self.at_ms);
        let part = i128::from(at_ms - self.at_ms);
        let between =
            |from: u64, to: u64| (i128::from(from) + (i128::from(to) - i128::from(from)) * part / whole) as u64;
        self.counts.combine(newer.counts, between)
    }
}
