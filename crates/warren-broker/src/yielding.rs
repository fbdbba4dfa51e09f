//! Publishers give way to consumers that are falling behind.
//!
//! On a busy node the consumers would otherwise lose every race, and each message would go through the disk. A
//! publisher only has less under way, so it is never tied to their pace.

use std::sync::Arc;

use parking_lot::Mutex;

/// What a connection's publishes may weigh, until they are applied.
const WEIGHT: usize = 256 << 10;
/// What a publish weighs, beside its body, for each queue that is behind.
const QUEUE_WEIGHT: usize = 1024;
/// For how many batches a sign of lag holds, so that a connection which only acks in between goes on yielding.
const BATCHES: u64 = 16;

/// A connection's last [`warren_core::effect::Event::ConsumersLagging`]: its batch, and its count of queues.
#[derive(Default)]
pub(crate) struct ConsumersLagging(Mutex<(u64, usize)>);

impl ConsumersLagging {
    pub fn record(&self, batch: u64, queues: usize) {
        *self.0.lock() = (batch, queues);
    }
}

/// The amount of some publishes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Published {
    messages: usize,
    body_bytes: usize,
}

/// Limits one connection's unapplied publishes while their consumers lag.
pub(crate) struct Yielding {
    lagging: Arc<ConsumersLagging>,
    lagging_queues: usize,
    gathered: Published,
    /// Gathered or in flight.
    unapplied: Published,
}

impl Yielding {
    pub fn new(lagging: Arc<ConsumersLagging>) -> Self {
        Self { lagging, lagging_queues: 0, gathered: Published::default(), unapplied: Published::default() }
    }

    pub fn gather(&mut self, body_bytes: usize) {
        for published in [&mut self.gathered, &mut self.unapplied] {
            published.messages += 1;
            published.body_bytes += body_bytes;
        }
    }

    /// Takes what has been gathered, for [`Self::finish`] once it is applied.
    pub fn submit(&mut self) -> Published {
        std::mem::take(&mut self.gathered)
    }

    pub fn finish(&mut self, published: Published) {
        self.unapplied.messages -= published.messages;
        self.unapplied.body_bytes -= published.body_bytes;
    }

    /// Takes note of what the batches up to `applied` have shown.
    pub fn update_lag(&mut self, applied: u64) {
        let (batch, queues) = *self.lagging.0.lock();
        self.lagging_queues = if batch + BATCHES > applied { queues } else { 0 };
    }

    pub fn must_wait(&self) -> bool {
        let Published { messages, body_bytes } = self.unapplied;
        self.lagging_queues > 0 && body_bytes + messages * self.lagging_queues * QUEUE_WEIGHT >= WEIGHT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many publishes may be under way after batch `applied`, if batch 100 found that many queues lagging.
    fn allowance(queues: usize, body_bytes: usize, applied: u64) -> Option<usize> {
        let mut yielding = Yielding::new(Arc::default());
        yielding.lagging.record(100, queues);
        yielding.update_lag(applied);
        let allowance = (1..10_000).find(|_| {
            yielding.gather(body_bytes);
            yielding.must_wait()
        });
        let published = yielding.submit();
        yielding.finish(published);
        assert!(!yielding.must_wait());
        allowance
    }

    #[test]
    fn the_more_queues_are_behind_the_less_is_under_way_but_never_nothing() {
        assert_eq!([1, 10, 100_000].map(|queues| allowance(queues, 1024, 100)), [Some(128), Some(24), Some(1)]);
        assert_eq!([0, 1 << 20].map(|body_bytes| allowance(1, body_bytes, 100)), [Some(256), Some(1)]);
    }

    #[test]
    fn yielding_ends_some_batches_after_the_last_sign_of_lag() {
        assert_eq!([99 + BATCHES, 100 + BATCHES].map(|applied| allowance(1, 0, applied)), [Some(256), None]);
    }
}
