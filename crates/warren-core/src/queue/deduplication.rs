//! The message ids that queues have taken lately.
//!
//! Only publishes are checked. A dead letter that comes back to its queue for another try is no duplicate.

use warren_format::{convert, state};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::Machine;
use crate::ids::QueueId;
use crate::message::Content;
use crate::storage::{Due, Encoder, Shelf, Space, Timetable, Weighed};
use crate::traffic::Flow;

/// Forgetting is never urgent, so it waits for a tick this far apart.
const FORGET_INTERVAL_MS: u64 = 1000;

/// A hash of a queue and a message id. Queue ids are never used twice, so a deleted queue's simply run out.
type Fingerprint = u128;

#[derive(Clone, Copy)]
pub(crate) struct Taken {
    at_ms: u64,
    until: Due,
}

impl Weighed for Taken {}
impl Weighed for Fingerprint {}

pub(crate) struct Seen {
    pub taken: Shelf<Taken, Fingerprint>,
    pub endings: Timetable<Fingerprint>,
}

convert! {
    struct Taken as state::Taken { at_ms, until }
    struct Seen as state::Seen { taken, endings }
}

impl Default for Seen {
    fn default() -> Self {
        Self { taken: Shelf::new(Space::SEEN), endings: Timetable::new(Space::SEEN_ENDINGS) }
    }
}

impl Seen {
    pub fn next_ending_ms(&self) -> Option<u64> {
        self.endings.next_ms().map(|ms| ms.next_multiple_of(FORGET_INTERVAL_MS))
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.taken.store(encoder);
        self.endings.store(encoder);
    }
}

impl Machine {
    /// The message's id, if it has one and any of the queues cares.
    pub(crate) fn id_to_deduplicate(&self, content: &Content, queues: &[QueueId]) -> Option<bytes::Bytes> {
        let wanted = queues.iter().any(|id| self.queues[*id].settings.deduplication_window_ms.is_some());
        wanted.then(|| content.decoded_properties().message_id).flatten().filter(|id| !id.is_empty())
    }

    /// Counts the message as a duplicate, if the queue has taken its id within the window.
    pub(crate) fn drop_if_duplicate(&mut self, id: QueueId, message_id: &[u8]) -> bool {
        let (now_ms, Some(window_ms)) = (self.root.now_ms, self.queues[id].settings.deduplication_window_ms) else {
            return false;
        };
        self.budget.spend(4);
        let taken = self.root.seen.taken.get(xxh3_128_with_seed(message_id, id.0), &self.disk);
        // The window may have been shortened since.
        let duplicate = taken.is_some_and(|taken| now_ms < taken.until.ms.min(taken.at_ms + window_ms));
        if duplicate {
            self.queues[id].traffic.count(Flow::Deduplicated, now_ms);
            self.root.traffic.count(Flow::Deduplicated, now_ms);
            self.tally.deduplicated += 1;
        }
        duplicate
    }

    pub(crate) fn remember_id(&mut self, id: QueueId, message_id: &[u8]) {
        let Some(window_ms) = self.queues[id].settings.deduplication_window_ms else { return };
        let (Seen { taken, endings }, at_ms) = (&mut self.root.seen, self.root.now_ms);
        let fingerprint = xxh3_128_with_seed(message_id, id.0);
        if let Some(earlier) = taken.remove(fingerprint, &mut self.disk) {
            endings.cancel(earlier.until, &mut self.disk);
        }
        let until = endings.add(at_ms + window_ms, fingerprint, &mut self.disk);
        taken.insert(fingerprint, Taken { at_ms, until }, &mut self.disk);
    }

    pub(crate) fn forget_old_ids(&mut self) {
        while !self.budget.is_spent()
            && let Some(fingerprint) = self.root.seen.endings.pop_due(self.root.now_ms, &mut self.disk)
        {
            self.budget.spend(1);
            self.root.seen.taken.discard(fingerprint, &mut self.disk);
        }
    }
}
