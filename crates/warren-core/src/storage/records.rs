//! A map that lives in memory whole, and remembers which of its values have yet to be stored.

use std::collections::BTreeSet;
use std::ops::{Bound, Index, IndexMut, RangeBounds};

use hashlink::DefaultHashBuilder;
use warren_format::Convert;
use warren_kv::Keyspace;

use super::{Disk, Encoder, count_touch};
use crate::ids::RecordId;

/// A value that is kept in [`Records`].
pub(crate) trait Record: Convert {
    const SPACE: Keyspace;

    /// Adds the changes of the paged maps that the record owns.
    fn store_paged_maps(&mut self, _encoder: &mut Encoder) {}
}

struct Tracked<V> {
    value: V,
    changed: bool,
    stored: bool,
}

/// All the records of one kind, by their ids.
pub(crate) struct Records<K, V> {
    /// Each message takes dozens of lookups, which a tree makes slower as clients and queues are added.
    #[expect(clippy::disallowed_types, reason = "it is never iterated: `ids` has the order")]
    all: std::collections::HashMap<K, Box<Tracked<V>>, DefaultHashBuilder>,
    ids: BTreeSet<K>,
    changed: Vec<K>,
}

impl<K: RecordId, V: Record> Records<K, V> {
    pub fn load(disk: &Disk) -> Self {
        let stored = disk.storage.scan(V::SPACE.key(0), usize::MAX).into_iter().map(|(item, bytes)| {
            let value = disk.decode(V::SPACE.key(item), &bytes);
            (K::from_item(item), Box::new(Tracked { value, changed: false, stored: true }))
        });
        let stored = Vec::from_iter(stored);
        Self { ids: stored.iter().map(|(id, _)| *id).collect(), all: stored.into_iter().collect(), changed: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, id: K) -> Option<&V> {
        count_touch();
        self.all.get(&id).map(|tracked| &tracked.value)
    }

    pub fn get_mut(&mut self, id: K) -> Option<&mut V> {
        count_touch();
        let tracked = self.all.get_mut(&id)?;
        if !tracked.changed {
            tracked.changed = true;
            self.changed.push(id);
        }
        Some(&mut tracked.value)
    }

    /// For the fields that are not stored, but derived from other records.
    pub fn derived_mut(&mut self, id: K) -> &mut V {
        count_touch();
        &mut self.all.get_mut(&id).expect("records refer only to records that exist").value
    }

    /// The id must be new.
    pub fn insert(&mut self, id: K, value: V) {
        count_touch();
        self.all.insert(id, Box::new(Tracked { value, changed: true, stored: false }));
        self.ids.insert(id);
        self.changed.push(id);
    }

    /// The record's paged maps must be empty, or be given to another record.
    pub fn remove(&mut self, id: K, disk: &mut Disk) -> Option<V> {
        count_touch();
        let tracked = self.all.remove(&id)?;
        self.ids.remove(&id);
        if tracked.stored {
            disk.removed.insert(V::SPACE.key(id.to_item()));
        }
        Some(tracked.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.range(..)
    }

    pub fn range(&self, ids: impl RangeBounds<K>) -> impl Iterator<Item = (K, &V)> {
        self.ids.range(ids).map(|id| (*id, &self[*id]))
    }

    /// The records whose ids are above `last`.
    pub fn after(&self, last: K) -> impl Iterator<Item = (K, &V)> {
        self.range((Bound::Excluded(last), Bound::Unbounded))
    }

    /// Finds the first record from `item` on, and has it stored again.
    pub fn rewrite_first_from(&mut self, item: u128) -> Option<K> {
        let (id, _) = self.range(K::from_item(item)..).next()?;
        self.get_mut(id);
        Some(id)
    }

    pub fn ids_where(&self, wanted: impl Fn(&V) -> bool) -> Vec<K> {
        self.iter().filter(|(_, value)| wanted(value)).map(|(id, _)| id).collect()
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        for id in self.changed.drain(..) {
            let Some(tracked) = self.all.get_mut(&id) else { continue };
            tracked.changed = false;
            tracked.stored = true;
            tracked.value.store_paged_maps(encoder);
            encoder.put(V::SPACE.key(id.to_item()), &tracked.value);
        }
    }
}

impl<K: RecordId, V: Record> Index<K> for Records<K, V> {
    type Output = V;

    fn index(&self, id: K) -> &V {
        self.get(id).expect("records refer only to records that exist")
    }
}

impl<K: RecordId, V: Record> IndexMut<K> for Records<K, V> {
    fn index_mut(&mut self, id: K) -> &mut V {
        self.get_mut(id).expect("records refer only to records that exist")
    }
}
