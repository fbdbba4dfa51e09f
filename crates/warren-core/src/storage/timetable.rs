//! Any number of values, each due at some time.

use warren_format::{Convert, DecodeError, state};

use super::shelf::ShelfKey;
use super::{Disk, Encoder, Shelf, Space, Weighed};

/// A time, and a number that keeps it apart from others at that time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Due {
    pub ms: u64,
    pub number: u64,
}

impl Convert for Due {
    type Form = state::Due;

    fn to_form(&self) -> Self::Form {
        (self.ms, self.number)
    }

    fn from_form((ms, number): Self::Form) -> Result<Self, DecodeError> {
        Ok(Self { ms, number })
    }
}

impl ShelfKey for Due {
    fn to_item(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.number)
    }

    fn from_item(item: u128) -> Self {
        Self { ms: (item >> 64) as u64, number: item as u64 }
    }
}

pub(crate) struct Timetable<V> {
    pub entries: Shelf<V, Due>,
    last_number: u64,
    /// Nothing is due before this. It may be early, which saves reading the disk after each cancellation.
    next_ms: u64,
}

impl<V: Weighed> Convert for Timetable<V> {
    type Form = state::Timetable;

    fn to_form(&self) -> Self::Form {
        let Self { entries, last_number, next_ms } = self;
        state::Timetable { entries: entries.to_form(), last_number: *last_number, next_ms: *next_ms }
    }

    fn from_form(state::Timetable { entries, last_number, next_ms }: Self::Form) -> Result<Self, DecodeError> {
        Ok(Self { entries: Shelf::from_form(entries)?, last_number, next_ms })
    }
}

impl<V: Weighed> Timetable<V> {
    pub fn new(space: Space) -> Self {
        Self { entries: Shelf::new(space), last_number: 0, next_ms: 0 }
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
