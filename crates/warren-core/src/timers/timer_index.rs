//! Timers that are stored, and so may be any number.

use warren_format::{Convert, DecodeError, state};
use warren_kv::Keyspace;

use crate::storage::{Disk, Due, Encoder, MemorySize, PagedMap};

/// Values that are each due at some time.
pub(crate) struct TimerIndex<V> {
    entries: PagedMap<V, Due>,
    last_number: u64,
    /// Nothing is due before this. It may be early, which saves reading the disk after each cancellation.
    next_ms: u64,
}

impl<V: MemorySize> Convert for TimerIndex<V> {
    type Form = state::TimerIndex;

    fn to_form(&self) -> Self::Form {
        let Self { entries, last_number, next_ms } = self;
        state::TimerIndex { entries: entries.to_form(), last_number: *last_number, next_ms: *next_ms }
    }

    fn from_form(state::TimerIndex { entries, last_number, next_ms }: Self::Form) -> Result<Self, DecodeError> {
        Ok(Self { entries: PagedMap::from_form(entries)?, last_number, next_ms })
    }
}

impl<V: MemorySize> TimerIndex<V> {
    pub fn new(space: Keyspace) -> Self {
        Self { entries: PagedMap::new(space), last_number: 0, next_ms: 0 }
    }

    pub fn len(&self) -> u64 {
        self.entries.len()
    }

    pub fn next_ms(&self) -> Option<u64> {
        (!self.entries.is_empty()).then_some(self.next_ms)
    }

    pub fn add(&mut self, ms: u64, value: V, disk: &mut Disk) -> Due {
        self.next_ms = self.next_ms().map_or(ms, |next_ms| next_ms.min(ms));
        self.last_number += 1;
        let due = Due { ms, number: self.last_number };
        self.entries.insert(due, value, disk);
        due
    }

    pub fn cancel(&mut self, due: Due, disk: &mut Disk) {
        self.entries.remove(due, disk);
    }

    pub fn pop_due(&mut self, now_ms: u64, disk: &mut Disk) -> Option<V> {
        self.next_ms().filter(|next_ms| *next_ms <= now_ms)?;
        self.next_ms = self.entries.first(disk)?.0.ms;
        self.entries.pop_first_up_to(Due { ms: now_ms, number: u64::MAX }, disk).map(|(_, value)| value)
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.entries.store(encoder);
    }
}
