//! Reading ahead in the state. A backlog's contents are asked for one by one, and mostly in order. Stepping on from one
//! key to the next costs RocksDB a small part of what a lookup does, which goes through every level.

use std::collections::{BTreeMap, VecDeque};

use warren_kv::{Key, Keyspace};

/// One read ends with the value that reaches this.
pub(crate) const BYTES: usize = 256 << 10;
/// Keys this near to the one before continue its run. Those between are messages of other queues.
const GAP: u128 = 4;
/// A run reads as far ahead as it has come, within these bounds.
const SPAN: std::ops::RangeInclusive<u128> = 8..=1024;
const SPACES: usize = 8;
/// The waste that each key pays off. Other queues' messages may be far larger than those that are asked for.
const WASTE_BYTES_PER_KEY: usize = 1024;

/// A cache that notices keys being read in order within a keyspace, and reads the following values early.
#[derive(Default)]
pub(crate) struct ReadAhead {
    runs: BTreeMap<Keyspace, Run>,
    /// Read, and neither used nor paid off. No more is read ahead while this is large.
    owed_bytes: usize,
}

struct Run {
    first: u128,
    last: u128,
    ahead: VecDeque<(u128, Vec<u8>)>,
}

impl ReadAhead {
    /// Returns the key's value, if reading ahead finds it. `None` does not mean that the key is missing. `read` gives
    /// the first values from the key on, up to the item that it is given.
    pub fn get(&mut self, key: Key, read: impl FnOnce(u128) -> Vec<(u128, Vec<u8>)>) -> Option<Vec<u8>> {
        let Key { space, item } = key;
        self.owed_bytes = self.owed_bytes.saturating_sub(WASTE_BYTES_PER_KEY);
        let Some(run) = self.runs.get_mut(&space).filter(|run| item > run.last && item - run.last <= GAP) else {
            if self.runs.len() == SPACES {
                self.runs.clear();
            }
            self.runs.insert(space, Run { first: item, last: item, ahead: VecDeque::new() });
            return None;
        };
        run.last = item;
        while run.ahead.pop_front_if(|(found, _)| *found < item).is_some() {}
        let come = item - run.first;
        if run.ahead.is_empty() && come >= *SPAN.start() && self.owed_bytes < BYTES {
            run.ahead = read(item.saturating_add(come.min(*SPAN.end()))).into();
            self.owed_bytes += run.ahead.iter().map(|(_, value)| value.len()).sum::<usize>();
        }
        let (_, value) = run.ahead.pop_front_if(|(found, _)| *found == item)?;
        self.owed_bytes = self.owed_bytes.saturating_sub(value.len());
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reads ahead, and the keys that were left to a lookup.
    fn cost_of(items: impl Iterator<Item = u128>) -> (usize, usize) {
        let (mut read_ahead, mut reads, mut lookups) = (ReadAhead::default(), 0, 0);
        for item in items {
            let found = read_ahead.get(Keyspace(1).key(item), |end| {
                reads += 1;
                (item..end).map(|item| (item, item.to_be_bytes().into())).collect()
            });
            lookups += usize::from(found.is_none());
            assert!(found.is_none_or(|value| value == item.to_be_bytes()));
        }
        (reads, lookups)
    }

    #[test]
    fn only_keys_that_come_in_order_are_read_ahead() {
        assert_eq!(cost_of(0..4096), (10, 8));
        assert_eq!(cost_of((0..4096).step_by(4)), (10, 2));
        assert_eq!(cost_of((0..4096).rev()), (0, 4096));
        assert_eq!(cost_of((0..4096).step_by(64)), (0, 64));
    }

    #[test]
    fn large_values_between_the_wanted_ones_are_seldom_read() {
        let (mut read_ahead, mut reads) = (ReadAhead::default(), 0);
        for item in (0..2000).step_by(2) {
            read_ahead.get(Keyspace(1).key(item), |_| {
                reads += 1;
                vec![(item, vec![0]), (item + 1, vec![0; 1 << 20])]
            });
        }
        assert_eq!(reads, 2);
    }
}
