//! The time that a leader stamps on entries. It never goes back, and within a term ignores the wall clock's jumps.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A source of wall-clock time, in milliseconds since 1970.
pub type WallClock = Arc<dyn Fn() -> u64 + Send + Sync>;

pub fn system_clock() -> WallClock {
    Arc::new(|| SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
}

/// The clock that a leader stamps entries with: one reading of the wall clock, advanced by the monotonic clock.
pub(crate) struct LeaderClock {
    wall: WallClock,
    base: Mutex<Option<Base>>,
}

#[derive(Clone, Copy)]
struct Base {
    term: u64,
    at: Instant,
    ms: u64,
}

impl LeaderClock {
    pub fn new(wall: WallClock) -> Self {
        Self { wall, base: Mutex::new(None) }
    }

    /// Returns the time to stamp on an entry in `term`. It is never earlier than `last_stamp_ms`.
    pub fn now_ms(&self, term: u64, last_stamp_ms: u64) -> u64 {
        let mut base = self.base.lock();
        let running = base.filter(|base| base.term == term).map(|base| base.ms + base.at.elapsed().as_millis() as u64);
        // An entry of an earlier term may be applied only now, with a later stamp.
        running
            .filter(|now_ms| *now_ms >= last_stamp_ms)
            .unwrap_or_else(|| base.insert(Base { term, at: Instant::now(), ms: last_stamp_ms.max((self.wall)()) }).ms)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn stamps_follow_the_monotonic_clock_within_a_term_and_never_go_back() {
        let wall = Arc::new(AtomicU64::new(5000));
        let reading = wall.clone();
        let clock = LeaderClock::new(Arc::new(move || reading.load(Ordering::Relaxed)));
        assert_eq!(clock.now_ms(1, 100), 5000);

        wall.store(1000, Ordering::Relaxed);
        tokio::time::advance(Duration::from_millis(30)).await;
        assert_eq!(clock.now_ms(1, 5000), 5030);
        assert_eq!(clock.now_ms(2, 5030), 5030);

        wall.store(9000, Ordering::Relaxed);
        assert_eq!(clock.now_ms(2, 5030), 5030);
        assert_eq!(clock.now_ms(3, 5030), 9000);
    }
}
