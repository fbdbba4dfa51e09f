//! A first-in, first-out list of any size. It reads one value at a time, since each may be a large message.

use warren_format::{Convert, DecodeError, state};
use warren_kv::Keyspace;

use super::{Disk, Encoder, MemorySize, PagedMap};

/// Values under consecutive keys, in a keyspace of their own.
pub(crate) struct PagedQueue<V> {
    values: PagedMap<V>,
    first: u64,
}

impl<V: MemorySize> Convert for PagedQueue<V> {
    type Form = state::PagedQueue;

    fn to_form(&self) -> Self::Form {
        state::PagedQueue { values: self.values.to_form(), first: self.first }
    }

    fn from_form(state::PagedQueue { values, first }: Self::Form) -> Result<Self, DecodeError> {
        Ok(Self { values: PagedMap::from_form(values)?, first })
    }
}

impl<V: MemorySize> PagedQueue<V> {
    pub fn new(space: Keyspace) -> Self {
        Self { values: PagedMap::new(space), first: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn push(&mut self, value: V, disk: &mut Disk) {
        self.values.insert(self.first + self.values.len(), value, disk);
    }

    pub fn pop(&mut self, disk: &mut Disk) -> Option<V> {
        if self.is_empty() {
            return None;
        }
        let value = self.values.remove(self.first, disk);
        self.first += 1;
        Some(value.unwrap_or_else(|| disk.damaged("a value is missing from a list")))
    }

    /// Drops the first value without reading it. Returns whether there was one.
    pub fn discard_first(&mut self, disk: &mut Disk) -> bool {
        if self.is_empty() {
            return false;
        }
        self.values.discard(self.first, disk);
        self.first += 1;
        true
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.values.store(encoder);
    }
}
