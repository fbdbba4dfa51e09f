//! When a consumer's unacked deliveries were made, in little memory however many they are.
//!
//! The deliveries themselves are on the disk, among those of the channel's other consumers, so finding the oldest
//! there could take a scan of millions.

use warren_format::{convert, state};

use crate::limits::DELIVERY_TIMES;

/// Added to each age when spans are merged, so that precision is not spent on the last few seconds.
const YOUNG_MS: u64 = 16_000;

/// How many deliveries from between two times are unacked.
struct Span {
    first_ms: u64,
    last_ms: u64,
    unacked: u64,
}

/// Spans that do not overlap and are not empty, the oldest first. Each is one millisecond until there are too many.
#[derive(Default)]
pub(super) struct DeliveryTimes {
    spans: Vec<Span>,
}

convert! {
    struct Span as state::DeliverySpan { first_ms, last_ms, unacked }
    struct DeliveryTimes as state::DeliveryTimes { spans }
}

impl DeliveryTimes {
    /// No unacked delivery is older.
    pub fn oldest_ms(&self) -> Option<u64> {
        self.spans.first().map(|span| span.first_ms)
    }

    #[inline]
    pub fn add(&mut self, now_ms: u64) {
        if let Some(last) = self.spans.last_mut().filter(|last| last.last_ms == now_ms) {
            last.unacked += 1;
            return;
        }
        if self.spans.len() >= DELIVERY_TIMES {
            self.merge(now_ms);
        }
        self.spans.push(Span { first_ms: now_ms, last_ms: now_ms, unacked: 1 });
    }

    /// It passes over a delivery from before there were any times.
    #[inline]
    pub fn remove(&mut self, delivered_at_ms: u64) {
        let Some(index) = self.spans.iter().position(|span| span.last_ms >= delivered_at_ms) else { return };
        let span = &mut self.spans[index];
        if span.first_ms <= delivered_at_ms {
            span.unacked -= 1;
            if span.unacked == 0 {
                self.spans.remove(index);
            }
        }
    }

    /// Frees a quarter of the room, by merging the neighbours that are closest for their age. So the error in an age
    /// is a part of that age.
    #[cold]
    fn merge(&mut self, now_ms: u64) {
        let mut percent = 1;
        while self.spans.len() > DELIVERY_TIMES * 3 / 4 {
            self.spans.dedup_by(|later, earlier| {
                let tolerance_ms = (now_ms - later.last_ms + YOUNG_MS).saturating_mul(percent) / 100;
                let is_close = later.last_ms - earlier.first_ms <= tolerance_ms;
                if is_close {
                    earlier.last_ms = later.last_ms;
                    earlier.unacked += later.unacked;
                }
                is_close
            });
            percent += percent.div_ceil(2);
        }
    }
}

#[test]
fn the_oldest_of_an_hours_deliveries_is_known_to_within_a_third_of_its_age() {
    let mut times = DeliveryTimes::default();
    let start_ms = 1 << 40;
    let end_ms = start_ms + 3_600_000;
    for at_ms in (start_ms..end_ms).step_by(50) {
        times.add(at_ms);
        assert!(times.spans.len() <= DELIVERY_TIMES);
    }
    for at_ms in (start_ms..end_ms).step_by(50) {
        let error_ms = at_ms - times.oldest_ms().unwrap();
        assert!(error_ms <= (end_ms - at_ms + YOUNG_MS) / 3, "off by {error_ms} ms at {} ms", end_ms - at_ms);
        times.remove(at_ms);
    }
    assert_eq!(times.oldest_ms(), None);
}
