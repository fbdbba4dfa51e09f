//! The message ids that queues have taken lately.
//!
//! Only publishes are checked. A dead letter that comes back to its queue for another try is no duplicate.

use bytes::Bytes;
use warren_format::{convert, state};
use warren_message::Content;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::Queues;
use crate::context::Context;
use crate::ids::QueueId;
use crate::storage::{Due, Encoder, MemorySize, PagedMap, spaces};
use crate::timers::TimerIndex;
use crate::traffic::Flow;

/// Forgetting is never urgent, so it waits for a tick this far apart.
const FORGET_INTERVAL_MS: u64 = 1000;

/// A hash of a queue and a message id. Queue ids are never used twice, so a deleted queue's simply run out.
type Fingerprint = u128;

/// When a queue took an id, and when it forgets that.
#[derive(Clone, Copy)]
pub(super) struct DedupEntry {
    at_ms: u64,
    until: Due,
}

impl MemorySize for DedupEntry {}
impl MemorySize for Fingerprint {}

/// The ids that all queues remember.
pub(super) struct DedupIndex {
    entries: PagedMap<DedupEntry, Fingerprint>,
    endings: TimerIndex<Fingerprint>,
}

convert! {
    struct DedupEntry as state::DedupEntry { at_ms, until }
    struct DedupIndex as state::DedupIndex { entries, endings }
}

impl Default for DedupIndex {
    fn default() -> Self {
        Self { entries: PagedMap::new(spaces::DEDUP_ENTRIES), endings: TimerIndex::new(spaces::DEDUP_ENDINGS) }
    }
}

impl DedupIndex {
    pub fn len(&self) -> u64 {
        self.entries.len()
    }

    pub fn next_ending_ms(&self) -> Option<u64> {
        self.endings.next_ms().map(|ms| ms.next_multiple_of(FORGET_INTERVAL_MS))
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.entries.store(encoder);
        self.endings.store(encoder);
    }
}

impl Queues {
    /// The message's id, if it has one and any of the queues cares.
    pub(crate) fn id_to_deduplicate(&self, content: &Content, queues: &[QueueId]) -> Option<Bytes> {
        if !queues.iter().any(|id| self.queues[*id].settings.deduplication_window_ms.is_some()) {
            return None;
        }
        content.routing_properties().message_id.filter(|id| !id.is_empty())
    }

    /// Returns the queues that have not taken the id within their window. The others count a duplicate.
    pub(crate) fn drop_duplicates(&mut self, cx: &mut Context, queues: &[QueueId], message_id: &[u8]) -> Vec<QueueId> {
        let mut others = Vec::with_capacity(queues.len());
        for &id in queues {
            if let Some(window_ms) = self.queues[id].settings.deduplication_window_ms {
                cx.budget.spend(4);
                let entry = self.dedup.entries.get(xxh3_128_with_seed(message_id, id.0), &cx.disk);
                // The window may have been shortened since.
                if entry.is_some_and(|entry| cx.now_ms < entry.until.ms.min(entry.at_ms + window_ms)) {
                    cx.count(Flow::Deduplicated, &mut self.queues[id].traffic);
                    cx.tally.deduplicated += 1;
                    continue;
                }
            }
            others.push(id);
        }
        others
    }

    pub(crate) fn remember_id(&mut self, cx: &mut Context, id: QueueId, message_id: &[u8]) {
        let Some(window_ms) = self.queues[id].settings.deduplication_window_ms else { return };
        let DedupIndex { entries, endings } = &mut self.dedup;
        let at_ms = cx.now_ms;
        let fingerprint = xxh3_128_with_seed(message_id, id.0);
        if let Some(earlier) = entries.remove(fingerprint, &mut cx.disk) {
            endings.cancel(earlier.until, &mut cx.disk);
        }
        let until = endings.add(at_ms + window_ms, fingerprint, &mut cx.disk);
        entries.insert(fingerprint, DedupEntry { at_ms, until }, &mut cx.disk);
    }

    pub(crate) fn forget_old_ids(&mut self, cx: &mut Context) {
        while !cx.budget.is_spent()
            && let Some(fingerprint) = self.dedup.endings.pop_due(cx.now_ms, &mut cx.disk)
        {
            cx.budget.spend(1);
            self.dedup.entries.discard(fingerprint, &mut cx.disk);
        }
    }
}
