//! What is due when. Time comes only from the log, so a timer fires in the first entry that is stamped late enough.

mod timer_index;

use std::collections::BTreeSet;

pub(crate) use timer_index::TimerIndex;

/// At most one timer for each record, in memory. A record stores its own time, from which this is rebuilt.
pub(crate) struct Timers<Id>(BTreeSet<(u64, Id)>);

impl<Id: Copy + Ord> Timers<Id> {
    pub fn new(timers: impl Iterator<Item = (u64, Id)>) -> Self {
        Self(timers.collect())
    }

    /// Sets or clears a record's timer. `stored_ms` is the field in which the record keeps it.
    pub fn set(&mut self, id: Id, stored_ms: &mut Option<u64>, at_ms: Option<u64>) {
        if let Some(earlier_ms) = std::mem::replace(stored_ms, at_ms) {
            self.0.remove(&(earlier_ms, id));
        }
        if let Some(at_ms) = at_ms {
            self.0.insert((at_ms, id));
        }
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.0.first().map(|(at_ms, _)| *at_ms)
    }

    /// The record whose timer is first, if that is due. It stays first until its timer is set again.
    pub fn first_due(&self, now_ms: u64) -> Option<Id> {
        self.0.first().filter(|(at_ms, _)| *at_ms <= now_ms).map(|(_, id)| *id)
    }
}
