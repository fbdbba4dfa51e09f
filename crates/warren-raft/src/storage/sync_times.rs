//! How long the log's disk takes.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A sync says something of the disk for this long after it has ended.
const RECENT: Duration = Duration::from_secs(1);
/// Waits are summed over the last whole period of this length, and the part of the present one.
const PERIOD: Duration = Duration::from_secs(10);

/// How writes to a log have lately waited for the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SyncWaits {
    /// The writes that were synced in the last 10 to 20 seconds.
    pub writes: u64,
    /// The sum of their waits.
    pub waited: Duration,
    /// How long the oldest write that is not yet synced has waited.
    pub waiting: Duration,
}

impl SyncWaits {
    pub fn plus(self, other: Self) -> Self {
        Self {
            writes: self.writes + other.writes,
            waited: self.waited + other.waited,
            waiting: self.waiting.max(other.waiting),
        }
    }
}

/// Tracks how long the log's writes wait to be synced.
#[derive(Default)]
pub(super) struct SyncTimes {
    /// When each write that is not yet synced was submitted, oldest first.
    pending: VecDeque<Instant>,
    /// When the last write was synced, and how long it had waited.
    last: Option<(Instant, Duration)>,
    period_began: Option<Instant>,
    in_period: SyncWaits,
    in_period_before: SyncWaits,
}

impl SyncTimes {
    pub fn begin(&mut self) {
        self.pending.push_back(Instant::now());
    }

    pub fn end(&mut self) {
        self.last = self.pending.pop_front().map(|began| (Instant::now(), began.elapsed()));
        if let Some((now, waited)) = self.last {
            self.advance(now);
            self.in_period = self.in_period.plus(SyncWaits { writes: 1, waited, ..SyncWaits::default() });
        }
    }

    fn advance(&mut self, now: Instant) {
        let began = *self.period_began.get_or_insert(now);
        if now >= began + 2 * PERIOD {
            self.period_began = Some(now);
            self.in_period = SyncWaits::default();
            self.in_period_before = SyncWaits::default();
        } else if now >= began + PERIOD {
            self.period_began = Some(began + PERIOD);
            self.in_period_before = std::mem::take(&mut self.in_period);
        }
    }

    pub fn recent(&mut self) -> SyncWaits {
        self.advance(Instant::now());
        SyncWaits { waiting: self.waiting(), ..self.in_period.plus(self.in_period_before) }
    }

    /// How long the oldest write that is not yet synced has waited.
    pub fn waiting(&self) -> Duration {
        self.pending.front().map(Instant::elapsed).unwrap_or_default()
    }

    /// How long a write would wait now, as far as the latest ones show.
    pub fn delay(&self) -> Duration {
        let recent = self.last.filter(|(at, _)| at.elapsed() < RECENT).map(|(_, took)| took);
        self.waiting().max(recent.unwrap_or_default())
    }
}
