//! How long the log's disk takes.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A sync says something of the disk for this long after it has ended.
const RECENT: Duration = Duration::from_secs(1);

/// Tracks how long the log's writes wait to be synced.
#[derive(Default)]
pub(super) struct SyncTimes {
    /// When each write that is not yet synced was submitted, oldest first.
    pending: VecDeque<Instant>,
    /// When the last write was synced, and how long it had waited.
    last: Option<(Instant, Duration)>,
}

impl SyncTimes {
    pub fn begin(&mut self) {
        self.pending.push_back(Instant::now());
    }

    pub fn end(&mut self) {
        self.last = self.pending.pop_front().map(|began| (Instant::now(), began.elapsed()));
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
