//! A queue that is fair between virtual hosts by bytes, and within each lets small items go first.
//!
//! It is self-clocked fair queueing on two levels. An item's place is the bytes that its level has served when it
//! comes, plus its own. So nothing starves, and a small item never waits behind a backlog of large ones.

use std::collections::BTreeMap;

use warren_core::VhostName;

/// Where an item stands within its virtual host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// Tells a virtual host's present wait from its earlier ones, whose places mean nothing now.
    round: u64,
    finish: u64,
}

/// Items that wait for their turn.
pub(crate) struct FairQueue<T> {
    tenants: BTreeMap<VhostName, Tenant<T>>,
    /// Where the virtual host that was last served had then come to.
    clock: u64,
    arrivals: u64,
}

/// The waiting items of one virtual host. It is never empty.
struct Tenant<T> {
    /// Each with its size, by its place and then its arrival.
    items: BTreeMap<(Place, u64), (usize, T)>,
    /// The place of the item that was last served.
    clock: Place,
    /// Where the virtual host has come to, among the others.
    served: u64,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { tenants: BTreeMap::new(), clock: 0, arrivals: 0 }
    }
}

impl<T> FairQueue<T> {
    /// Adds an item, which will come after the one that was given the place `after`.
    pub fn push(&mut self, vhost: &VhostName, after: Place, bytes: usize, item: T) -> Place {
        self.arrivals += 1;
        let tenant = self.tenants.entry(vhost.clone()).or_insert_with(|| Tenant {
            items: BTreeMap::new(),
            clock: Place { round: self.arrivals, finish: 0 },
            served: self.clock,
        });
        let start = tenant.clock.max(after);
        let place = Place { finish: start.finish + bytes as u64, ..start };
        tenant.items.insert((place, self.arrivals), (bytes, item));
        place
    }

    /// The virtual host whose turn it is, with the size of its first item.
    fn next(&self) -> Option<(&VhostName, usize)> {
        let heads = self.tenants.iter().filter_map(|(vhost, tenant)| {
            let (_, (bytes, _)) = tenant.items.first_key_value()?;
            Some((tenant.served + *bytes as u64, vhost, *bytes))
        });
        heads.min().map(|(_, vhost, bytes)| (vhost, bytes))
    }

    /// The size of the item that [`Self::pop`] would take.
    pub fn next_bytes(&self) -> Option<usize> {
        self.next().map(|(_, bytes)| bytes)
    }

    pub fn has_smaller_than(&self, limit: usize) -> bool {
        self.tenants.values().flat_map(|tenant| tenant.items.values()).any(|(bytes, _)| *bytes < limit)
    }

    pub fn pop(&mut self) -> Option<T> {
        let vhost = self.next()?.0.clone();
        let tenant = self.tenants.get_mut(&vhost)?;
        let ((place, _), (bytes, item)) = tenant.items.pop_first()?;
        tenant.clock = place;
        tenant.served += bytes as u64;
        self.clock = self.clock.max(tenant.served);
        if tenant.items.is_empty() {
            self.tenants.remove(&vhost);
        }
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(queue: &mut FairQueue<char>) -> String {
        std::iter::from_fn(|| queue.pop()).collect()
    }

    #[test]
    fn a_vhost_gets_no_more_by_having_more_waiting() {
        let mut queue = FairQueue::default();
        for (vhost, item) in [("a", 'a'); 4].into_iter().chain([("b", 'b'); 2]) {
            queue.push(&vhost.into(), Place::default(), 10, item);
        }
        assert_eq!(drain(&mut queue), "ababaa");
        assert_eq!(queue.next_bytes(), None);
    }

    #[test]
    fn a_small_item_goes_first_but_never_before_one_that_it_must_follow() {
        let (mut queue, vhost) = (FairQueue::default(), "a".into());
        let large = queue.push(&vhost, Place::default(), 1000, 'L');
        queue.push(&vhost, large, 1, 'f');
        queue.push(&vhost, Place::default(), 1, 's');
        assert_eq!(queue.next_bytes(), Some(1));
        assert_eq!(drain(&mut queue), "sLf");

        queue.push(&vhost, Place::default(), 10, 'x');
        queue.push(&vhost, large, 1, 'y');
        assert_eq!(drain(&mut queue), "yx", "a place from an earlier wait holds nothing back");
    }

    #[test]
    fn a_stream_of_small_items_does_not_starve_a_large_one() {
        let (mut queue, vhost) = (FairQueue::default(), "a".into());
        queue.push(&vhost, Place::default(), 100, 'L');
        let turns = (1..100).find(|_| {
            queue.push(&vhost, Place::default(), 10, 's');
            queue.pop() == Some('L')
        });
        assert_eq!(turns, Some(10));
    }
}
