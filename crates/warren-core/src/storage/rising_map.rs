//! An ordered map for keys that mostly arrive rising, and leave in about the same order, as message ids and delivery
//! tags do. For those it costs about what a ring buffer does, and for any others what a tree does.

use std::collections::{BTreeMap, VecDeque};

use super::PagedKey;

/// The empty or spare slots that a ring may have however few values it holds.
const SLACK: usize = 8;

/// Every key in the tree is lower than every key in the ring.
pub(super) struct RisingMap<K, V> {
    tree: BTreeMap<K, V>,
    /// By rising key. A removed value leaves its slot empty, but the first slot is never empty.
    ring: VecDeque<(K, Option<V>)>,
    empty_slots: usize,
}

impl<K, V> Default for RisingMap<K, V> {
    fn default() -> Self {
        Self { tree: BTreeMap::new(), ring: VecDeque::new(), empty_slots: 0 }
    }
}

impl<K: PagedKey, V> RisingMap<K, V> {
    pub fn len(&self) -> usize {
        self.tree.len() + self.ring.len() - self.empty_slots
    }

    pub fn is_empty(&self) -> bool {
        self.ring.is_empty() && self.tree.is_empty()
    }

    /// The key must not be in the map.
    pub fn insert(&mut self, key: K, value: V) {
        let highest = self.ring.back().map(|(key, _)| key).or_else(|| self.tree.keys().next_back());
        if highest.is_none_or(|highest| *highest < key) {
            return self.ring.push_back((key, Some(value)));
        }
        if let Some(slot) = self.slot_of(key) {
            let was_empty = self.ring[slot].1.replace(value).is_none();
            self.empty_slots -= usize::from(was_empty);
            return;
        }
        // No value moves twice, so this takes a constant time on average.
        while let Some((earlier, slot)) = self.ring.pop_front_if(|(other, slot)| *other <= key || slot.is_none()) {
            match slot {
                Some(value) => _ = self.tree.insert(earlier, value),
                None => self.empty_slots -= 1,
            }
        }
        self.tree.insert(key, value);
    }

    fn slot_of(&self, key: K) -> Option<usize> {
        let (first, _) = self.ring.front()?;
        if key <= *first {
            return (key == *first).then_some(0);
        }
        // The newest keys are mostly consecutive.
        let from_back = self.ring.back()?.0.to_item().checked_sub(key.to_item())?;
        let guess = (self.ring.len() as u128 - 1).saturating_sub(from_back) as usize;
        if self.ring[guess].0 == key {
            return Some(guess);
        }
        self.ring.binary_search_by_key(&key, |(key, _)| *key).ok()
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.slot_of(key).map_or_else(|| self.tree.get(&key), |slot| self.ring[slot].1.as_ref())
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        match self.slot_of(key) {
            Some(slot) => self.ring[slot].1.as_mut(),
            None => self.tree.get_mut(&key),
        }
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let Some(slot) = self.slot_of(key) else { return self.tree.remove(&key) };
        let value = self.ring[slot].1.take()?;
        self.empty_slots += 1;
        self.tidy();
        Some(value)
    }

    /// Keeps the ring's memory in proportion to its values.
    fn tidy(&mut self) {
        while self.ring.front().is_some_and(|(_, slot)| slot.is_none()) {
            self.ring.pop_front();
            self.empty_slots -= 1;
        }
        if 2 * self.empty_slots > self.ring.len() + SLACK {
            self.ring.retain(|(_, slot)| slot.is_some());
            self.empty_slots = 0;
        }
        if self.ring.capacity() > 4 * self.ring.len() + SLACK {
            self.ring.shrink_to(2 * self.ring.len());
        }
    }

    pub fn first(&self) -> Option<(&K, &V)> {
        self.tree.first_key_value().or_else(|| self.ring.front().and_then(|(key, slot)| Some((key, slot.as_ref()?))))
    }

    /// The values from a key on, in order.
    pub fn iter_from(&self, from: K) -> impl Iterator<Item = (K, &V)> {
        let in_tree = self.tree.range(from..).map(|(key, value)| (*key, value));
        let in_ring = self.ring.range(self.ring.partition_point(|(key, _)| *key < from)..);
        in_tree.chain(in_ring.filter_map(|(key, slot)| Some((*key, slot.as_ref()?))))
    }

    /// All keys with their values, in order.
    pub fn into_pairs(self) -> impl Iterator<Item = (K, V)> {
        self.tree.into_iter().chain(self.ring.into_iter().filter_map(|(key, slot)| Some((key, slot?))))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_tree_whatever_the_order_and_keeps_no_more_room_than_it_needs() {
        for seed in 0..40 {
            let mut dice = StdRng::seed_from_u64(seed);
            let (mut map, mut model) = (RisingMap::<u64, u32>::default(), BTreeMap::new());
            let (mut highest, widest_step, disorder) = (0, 1 + seed % 3, (seed % 4) as f64 / 20.0);
            for step in 0..2000 {
                let recent = highest - dice.random_range(0..=highest.min(60));
                let is_filling = dice.random_bool(if step % 500 < 250 { 0.7 } else { 0.2 });
                if is_filling {
                    highest += dice.random_range(1..=widest_step);
                    let key = if dice.random_bool(disorder) && !model.contains_key(&recent) { recent } else { highest };
                    map.insert(key, step);
                    model.insert(key, step);
                } else {
                    let key = model.keys().next().copied().filter(|_| dice.random_bool(0.3)).unwrap_or(recent);
                    assert_eq!(map.remove(key), model.remove(&key), "seed {seed}");
                    let is_in_proportion = map.ring.len() <= 2 * map.len() + 2 * SLACK;
                    assert!(is_in_proportion || disorder > 0.0, "seed {seed}");
                }
                let expected = (model.len(), model.is_empty(), model.first_key_value(), model.get(&recent));
                assert_eq!((map.len(), map.is_empty(), map.first(), map.get(recent)), expected, "seed {seed}");
                assert!(
                    map.iter_from(recent).eq(model.range(recent..).map(|(key, value)| (*key, value))),
                    "seed {seed}"
                );
            }
            assert!(map.into_pairs().eq(model), "seed {seed}");
        }
    }
}
