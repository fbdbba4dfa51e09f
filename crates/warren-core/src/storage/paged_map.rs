//! An ordered map of any size, of which only the newest changes and a window of the lowest keys are in memory.
//!
//! A value that is removed before the next batch of changes never reaches the disk.

use std::collections::BTreeMap;

use warren_format::{Convert, DecodeError, state};
use warren_kv::Keyspace;

use super::rising_map::RisingMap;
use super::{Disk, Encoder, count_touch};

/// Reading ahead starts small and doubles, so that many quiet paged maps take little memory and a busy one few seeks. It
/// starts at one, because a first value that stays, like the message of a blocked key, may have many tombstones behind it.
const READ_AHEAD: std::ops::RangeInclusive<usize> = 1..=2048;

/// Unstored values take an allocation of several slots, however few they are. That adds up when a message goes to many queues.
const NODE_BYTES: usize = 640;

/// A value that a [`PagedMap`] can hold.
pub(crate) trait MemorySize: Convert {
    /// Roughly the memory that the value takes in a map.
    fn memory_bytes(&self) -> usize {
        2 * size_of::<(u64, Self)>()
    }
}

/// The value of a map that is a set.
impl MemorySize for () {
    fn memory_bytes(&self) -> usize {
        2 * size_of::<u128>()
    }
}

/// A key of a [`PagedMap`]. It is stored as an item of its keyspace, in the same order.
pub(crate) trait PagedKey: Copy + Ord + Default {
    fn to_item(self) -> u128;
    fn from_item(item: u128) -> Self;

    fn next(self) -> Self {
        Self::from_item(self.to_item().saturating_add(1))
    }
}

impl PagedKey for u64 {
    fn to_item(self) -> u128 {
        self.into()
    }

    fn from_item(item: u128) -> Self {
        item as Self
    }
}

impl PagedKey for u128 {
    fn to_item(self) -> u128 {
        self
    }

    fn from_item(item: u128) -> Self {
        item
    }
}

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

impl PagedKey for Due {
    fn to_item(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.number)
    }

    fn from_item(item: u128) -> Self {
        Self { ms: (item >> 64) as u64, number: item as u64 }
    }
}

/// A map whose values are mostly on the disk, in a keyspace of its own.
pub(crate) struct PagedMap<V, K: PagedKey = u64> {
    space: Keyspace,
    len: u64,
    /// No key is lower. A scan starts here, and so does not cross the tombstones of what was taken before.
    floor: K,
    unstored: RisingMap<K, V>,
    /// The lowest of the stored values.
    window: BTreeMap<K, V>,
    /// Every stored value below this key is in the window.
    window_end: K,
    read_ahead: usize,
}

impl PagedMap<u32> {
    /// Takes one from a count, and removes it at zero. Returns what is left of it.
    pub fn count_down(&mut self, key: u64, disk: &mut Disk) -> u32 {
        if let Some(count @ 2..) = self.unstored.get_mut(key) {
            count_touch();
            *count -= 1;
            // As below, so that the stored form does not depend on what was in memory.
            if self.len == 1 {
                self.floor = key;
            }
            return *count;
        }
        let left = self.remove(key, disk).map_or(0, |count| count.saturating_sub(1));
        if left > 0 {
            self.insert(key, left, disk);
        }
        left
    }
}

/// A paged map's own form says only where its values are.
macro_rules! paged_map_forms {
    ($($key:ty as $form:ident),*) => {$(
        impl<V: MemorySize> Convert for PagedMap<V, $key> {
            type Form = state::$form;

            fn to_form(&self) -> Self::Form {
                state::$form { space: self.space.0, len: self.len, floor: self.floor.to_form() }
            }

            fn from_form(state::$form { space, len, floor }: Self::Form) -> Result<Self, DecodeError> {
                Ok(Self { len, floor: Convert::from_form(floor)?, ..Self::new(Keyspace(space)) })
            }
        }
    )*};
}

paged_map_forms!(u64 as PagedMap, Due as PagedMapByTime, u128 as PagedMapByHash);

impl<V: MemorySize, K: PagedKey> PagedMap<V, K> {
    pub fn new(space: Keyspace) -> Self {
        let (unstored, window) = (RisingMap::default(), BTreeMap::new());
        Self { space, len: 0, floor: K::default(), unstored, window, window_end: K::default(), read_ahead: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn space(&self) -> Keyspace {
        self.space
    }

    /// The values from a key on that have not been stored yet. It never reads the disk.
    pub fn unstored_from(&self, from: K) -> impl Iterator<Item = (K, &V)> {
        self.unstored.iter_from(from)
    }

    fn stored_len(&self) -> usize {
        self.len as usize - self.unstored.len()
    }

    /// The key must not be in the map.
    pub fn insert(&mut self, key: K, value: V, disk: &mut Disk) {
        self.floor = if self.is_empty() { key } else { self.floor.min(key) };
        count_touch();
        self.len += 1;
        disk.held_bytes += value.memory_bytes();
        if self.unstored.is_empty() {
            disk.held_bytes += NODE_BYTES;
        }
        self.unstored.insert(key, value);
    }

    pub fn get(&self, key: K, disk: &Disk) -> Option<V>
    where
        V: Clone,
    {
        self.unstored.get(key).or_else(|| self.window.get(&key)).cloned().or_else(|| self.get_stored(key, disk))
    }

    fn get_stored(&self, key: K, disk: &Disk) -> Option<V> {
        let possible = self.stored_len() > self.window.len() && key >= self.floor.max(self.window_end);
        if possible { disk.get(self.space.key(key.to_item())) } else { None }
    }

    pub fn remove(&mut self, key: K, disk: &mut Disk) -> Option<V> {
        if let Some(value) = self.remove_from_memory(key, disk) {
            return Some(value);
        }
        let value = self.get_stored(key, disk)?;
        self.remove_stored(key, disk);
        Some(value)
    }

    /// Removes a key that is known to be in the map, without reading its value.
    pub fn discard(&mut self, key: K, disk: &mut Disk) {
        if self.remove_from_memory(key, disk).is_none() {
            self.remove_stored(key, disk);
        }
    }

    fn remove_from_memory(&mut self, key: K, disk: &mut Disk) -> Option<V> {
        let value = match self.unstored.remove(key) {
            Some(value) => {
                self.count_removal(key);
                if self.unstored.is_empty() {
                    disk.held_bytes -= NODE_BYTES;
                }
                value
            }
            None => self.window.remove(&key).inspect(|_| self.remove_stored(key, disk))?,
        };
        disk.held_bytes -= value.memory_bytes();
        Some(value)
    }

    fn remove_stored(&mut self, key: K, disk: &mut Disk) {
        disk.removed.insert(self.space.key(key.to_item()));
        self.count_removal(key);
    }

    fn count_removal(&mut self, key: K) {
        count_touch();
        self.len -= 1;
        if key == self.floor {
            self.floor = key.next();
        }
    }

    pub fn first(&mut self, disk: &mut Disk) -> Option<(K, &V)> {
        while self.window.is_empty() && self.stored_len() > 0 {
            self.extend_window(disk);
        }
        let lowest = self.window.first_key_value().into_iter().chain(self.unstored.first());
        let (key, value) = lowest.min_by_key(|(key, _)| **key)?;
        self.floor = *key;
        Some((*key, value))
    }

    pub fn pop_first(&mut self, disk: &mut Disk) -> Option<(K, V)> {
        self.pop_first_up_to(K::from_item(u128::MAX), disk)
    }

    pub fn pop_first_up_to(&mut self, last: K, disk: &mut Disk) -> Option<(K, V)> {
        let key = self.first(disk).map(|(key, _)| key).filter(|key| *key <= last)?;
        Some((key, self.remove_from_memory(key, disk)?))
    }

    /// Up to `limit` values, in order, from a key on.
    pub fn range(&self, from: K, limit: usize, disk: &Disk) -> Vec<(K, V)>
    where
        V: Clone,
    {
        self.range_up_to(from, K::from_item(u128::MAX), limit, disk)
    }

    /// The same, up to the key `last`, which is not before `from`.
    pub fn range_up_to(&self, from: K, last: K, limit: usize, disk: &Disk) -> Vec<(K, V)>
    where
        V: Clone,
    {
        let mut found = Vec::new();
        let mut next = Some(from.max(self.floor)).filter(|next| *next <= last);
        let wanted = limit.min(self.stored_len());
        while let Some(start) = next.filter(|_| found.len() < wanted) {
            let scanned = disk.storage.scan_up_to(self.space.key(start.to_item()), last.to_item(), wanted);
            let reached = scanned.last().map(|(item, _)| K::from_item(*item));
            next = reached.filter(|reached| scanned.len() == wanted && *reached < last).map(K::next);
            let live = scanned.iter().filter(|(item, _)| !disk.removed.contains(&self.space.key(*item)));
            found.extend(live.map(|(item, bytes)| (K::from_item(*item), disk.decode(self.space.key(*item), bytes))));
        }
        let unstored = self.unstored.iter_from(from).take_while(|(key, _)| *key <= last);
        found.extend(unstored.take(limit).map(|(key, value)| (key, value.clone())));
        found.sort_unstable_by_key(|(key, _)| *key);
        found.truncate(limit);
        found
    }

    fn extend_window(&mut self, disk: &mut Disk) {
        self.read_ahead = (2 * self.read_ahead).clamp(*READ_AHEAD.start(), *READ_AHEAD.end());
        let from = self.space.key(self.floor.max(self.window_end).to_item());
        let found = disk.storage.scan(from, self.read_ahead.min(self.stored_len()));
        if found.is_empty() {
            disk.damaged(&format!("{} values are missing after {from:?}", self.stored_len()));
        }
        for (item, bytes) in found {
            let key = self.space.key(item);
            self.window_end = K::from_item(item).next();
            if !disk.removed.contains(&key) {
                let value: V = disk.decode(key, &bytes);
                disk.held_bytes += value.memory_bytes();
                self.window.insert(K::from_item(item), value);
            }
        }
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        for (key, value) in std::mem::take(&mut self.unstored).into_pairs() {
            encoder.put(self.space.key(key.to_item()), &value);
        }
        (self.window, self.window_end, self.read_ahead) = (BTreeMap::new(), K::default(), 0);
    }
}
