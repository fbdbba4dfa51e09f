//! How long a member takes to answer, and so how long the leader waits for it.

use std::time::Duration;

use tokio::time::Instant;

/// A slow answer says something of the member for this long.
const RECENT: Duration = Duration::from_secs(60);

/// Tells a slow member from one that hangs. Only an answer earns more time, so the stream to a slow member is not
/// broken again and again, while that to a hung one ends as soon as ever.
#[derive(Default)]
pub(super) struct ReplyTimes {
    /// Since when an answer has been due. That goes on through calls that fail.
    waiting_since: Option<Instant>,
    /// When the slowest recent answer came, and how long it had taken.
    slowest: Option<(Instant, Duration)>,
}

impl ReplyTimes {
    /// Notes that an answer is due, and returns twice the longest that one has lately taken.
    pub fn begin_waiting(&mut self) -> Duration {
        let now = Instant::now();
        self.waiting_since.get_or_insert(now);
        self.slowest.take_if(|(at, _)| now - *at >= RECENT);
        self.slowest.map_or(Duration::ZERO, |(_, took)| 2 * took)
    }

    pub fn note_answer(&mut self) {
        let Some(since) = self.waiting_since.take() else { return };
        let now = Instant::now();
        if self.slowest.is_none_or(|(_, took)| now - since >= took) {
            self.slowest = Some((now, now - since));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_answer_earns_more_time_for_a_while_and_silence_earns_none() {
        let mut times = ReplyTimes::default();
        for _ in 0..2 {
            assert_eq!(times.begin_waiting(), Duration::ZERO);
            advance(Duration::from_secs(2)).await;
        }
        for _ in 0..2 {
            times.note_answer();
            assert_eq!(times.begin_waiting(), Duration::from_secs(8));
        }
        times.note_answer();
        advance(RECENT).await;
        assert_eq!(times.begin_waiting(), Duration::ZERO);
    }
}
