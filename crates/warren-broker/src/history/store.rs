//! All series of one replica.
//!
//! An object gets a series when it first has a count that is not zero, and a sample when one changes. When memory is
//! short, idle objects give up their series, and then all others become shorter.

use std::collections::BTreeMap;
use std::ops::Bound;

use warren_core::ConnectionId;

use super::series::{Retention, Series};
use super::{CLIENT_DETAIL, CLIENT_SPAN, Counts, DETAIL, History, SPAN, Sample, Times, millis};
use crate::reads::PAGE_OBJECTS;

/// What a series takes beside its samples: its place in the map, and the allocator's share.
const SERIES_BYTES: usize = 128;
/// A node may have one series for each so many bytes of the history's memory. That holds a minute in detail.
const BYTES_PER_PLACE: usize = 512;
/// A virtual host's series is spared so many halvings.
const VHOST_HEADROOM: u32 = 2;
/// How much is thinned before other tasks get a turn.
const THINNED_BYTES: usize = 64 << 10;

/// What a series is of. Numbers are never used twice, so an object that is declared again starts afresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Group,
    Vhost(u64),
    Queue(u64),
    Exchange(u64),
    Connection(ConnectionId),
    Channel((u64, u64)),
}

/// One object, as a pass has found it.
pub(super) struct Reading {
    pub key: Key,
    pub counts: Counts,
    /// Whether it has had traffic in the last few seconds.
    pub is_active: bool,
}

/// How many series a node may have over all its replicas, and how many it has.
pub(super) struct Places {
    most: usize,
    taken: usize,
}

/// When a store's first pass began, and when its latest did.
#[derive(Clone, Copy)]
pub(super) struct Coverage {
    pub since_ms: u64,
    pub until_ms: u64,
}

struct Tracked {
    series: Series,
    /// The last pass that has found its object.
    pass: u32,
}

/// The history of one replica. It is filled by passes over all objects.
#[derive(Default)]
pub(crate) struct Store {
    all: BTreeMap<Key, Tracked>,
    sample_bytes: usize,
    coverage: Option<Coverage>,
    pass: u32,
    /// Whether the last pass has left out an object that has counts. Otherwise one without a series had none.
    has_gaps: bool,
    /// The same for the pass that is under way.
    is_leaving_gaps: bool,
    /// The sums over each virtual host's queues in the last pass.
    vhost_sums: BTreeMap<u64, Counts>,
    /// How many entries the replica had applied before the last pass.
    applied: Option<u64>,
}

impl Key {
    fn is_total(self) -> bool {
        matches!(self, Self::Group | Self::Vhost(_))
    }

    fn retention(self, halvings: u32) -> Retention {
        let (detail, span, halvings) = match self {
            Self::Group => (DETAIL, SPAN, 0),
            Self::Vhost(_) => (DETAIL, SPAN, halvings.saturating_sub(VHOST_HEADROOM)),
            Self::Queue(_) | Self::Exchange(_) => (DETAIL, SPAN, halvings),
            Self::Connection(_) | Self::Channel(_) => (CLIENT_DETAIL, CLIENT_SPAN, halvings),
        };
        Retention { detail_ms: millis(detail) >> halvings, span_ms: millis(span) >> halvings }
    }
}

impl Places {
    pub fn new(limit_bytes: usize, taken: usize) -> Self {
        Self { most: limit_bytes / BYTES_PER_PLACE, taken }
    }

    /// Half of them are kept for objects that have traffic.
    fn are_scarce(&self) -> bool {
        self.taken >= self.most / 2
    }

    fn take_for(&mut self, reading: &Reading) -> bool {
        let is_granted = reading.key.is_total() || !self.are_scarce() || reading.is_active && self.taken < self.most;
        self.taken += usize::from(is_granted);
        is_granted
    }
}

impl Store {
    pub(super) fn series_count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.sample_bytes + (self.all.len() + self.vhost_sums.len()) * SERIES_BYTES
    }

    pub(super) fn coverage(&self) -> Option<Coverage> {
        self.coverage
    }

    /// Stands in for a pass if the replica has applied nothing since the last, and says whether it has done so.
    pub(super) fn skip_pass(&mut self, at_ms: u64, applied: u64) -> bool {
        let is_unchanged = self.applied == Some(applied);
        if is_unchanged {
            self.cover(at_ms);
        }
        is_unchanged
    }

    pub(super) fn record(&mut self, at_ms: u64, reading: Reading, places: &mut Places) {
        let Reading { key, counts, .. } = reading;
        if !self.all.contains_key(&key) && (counts == Counts::default() || !self.begin_series(&reading, places)) {
            return;
        }
        let Some(Tracked { series, pass }) = self.all.get_mut(&key) else { return };
        *pass = self.pass;
        let newest = series.newest();
        if newest.is_some_and(|newest| newest.counts == counts) {
            return;
        }
        self.sample_bytes -= series.allocated_bytes();
        // The change has come since the last pass, and not since the last sample.
        if let (Some(newest), Some(Coverage { until_ms, .. })) = (newest, self.coverage)
            && newest.at_ms < until_ms
        {
            series.push(Sample { at_ms: until_ms, ..newest });
        }
        series.push(Sample { at_ms, counts });
        self.sample_bytes += series.allocated_bytes();
    }

    /// Returns whether there was a place for it.
    fn begin_series(&mut self, reading: &Reading, places: &mut Places) -> bool {
        if !places.take_for(reading) {
            self.is_leaving_gaps = true;
            return false;
        }
        let mut series = Series::default();
        if let Some(start) = self.start_without_series(reading.key) {
            series.push(start);
        }
        self.sample_bytes += series.allocated_bytes();
        self.all.insert(reading.key, Tracked { series, pass: self.pass });
        true
    }

    /// The zeros that an object without a series has had all along, if that is known.
    fn start_without_series(&self, key: Key) -> Option<Sample> {
        let coverage = self.coverage.filter(|_| key.is_total() || !self.has_gaps)?;
        Some(Sample { at_ms: coverage.since_ms, counts: Counts::default() })
    }

    /// Records the sums over each virtual host's queues. Their totals only rise, also when a queue is deleted.
    pub(super) fn record_vhosts(&mut self, at_ms: u64, sums: BTreeMap<u64, Counts>, places: &mut Places) {
        for (vhost, sum) in &sums {
            let key = Key::Vhost(*vhost);
            let sum_before = self.vhost_sums.get(vhost).copied().unwrap_or_default();
            let before = self.all.get(&key).and_then(|tracked| tracked.series.newest()).unwrap_or_default();
            let counts = before.counts.plus(sum.combine(sum_before, u64::saturating_sub)).with_depths_of(*sum);
            self.record(at_ms, Reading { key, counts, is_active: true }, places);
        }
        self.vhost_sums = sums;
    }

    /// Ends the pass that began at `at_ms`, and forgets the objects that it has not found.
    pub(super) fn end_pass(&mut self, at_ms: u64, applied: u64) {
        let pass = self.pass;
        self.all.retain(|_, tracked| tracked.pass == pass);
        self.sample_bytes = self.all.values().map(|tracked| tracked.series.allocated_bytes()).sum();
        self.pass = pass.wrapping_add(1);
        self.has_gaps = std::mem::take(&mut self.is_leaving_gaps);
        self.applied = Some(applied);
        self.cover(at_ms);
    }

    fn cover(&mut self, at_ms: u64) {
        let coverage = self.coverage.get_or_insert(Coverage { since_ms: at_ms, until_ms: at_ms });
        coverage.until_ms = coverage.until_ms.max(at_ms);
    }

    /// Thins some of the series after `after`, to spans that are halved so often. Returns the last, unless none is left.
    pub(super) fn thin(&mut self, after: Option<Key>, now_ms: u64, halvings: u32, places: &mut Places) -> Option<Key> {
        let later = self.all.range_mut((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let mut last = None;
        let mut thinned_bytes = 0;
        let mut idle = Vec::new();
        for (key, Tracked { series, .. }) in later.take(PAGE_OBJECTS) {
            let retention = key.retention(halvings);
            thinned_bytes += series.allocated_bytes();
            self.sample_bytes -= series.allocated_bytes();
            let is_idle = series.newest().is_some_and(|newest| newest.at_ms + retention.detail_ms < now_ms);
            if is_idle && !key.is_total() && places.taken > places.most / 2 {
                places.taken -= 1;
                idle.push(*key);
            } else {
                series.thin(now_ms, retention);
                self.sample_bytes += series.allocated_bytes();
            }
            last = Some(*key);
            if thinned_bytes >= THINNED_BYTES {
                break;
            }
        }
        for key in idle {
            self.all.remove(&key);
            self.has_gaps = true;
        }
        last
    }

    pub fn history(&self, key: Key, times: Times) -> History {
        let Some(Coverage { until_ms, .. }) = self.coverage else { return History::default() };
        match self.all.get(&key) {
            Some(tracked) => History::resampled(tracked.series.samples(), until_ms, times),
            None => History::resampled(self.start_without_series(key).into_iter(), until_ms, times),
        }
    }

    /// So many samples, one interval apart, that end with the latest pass.
    pub fn latest(&self, key: Key, count: u64) -> History {
        let newest_ms = self.coverage.map_or(0, |coverage| coverage.until_ms);
        self.history(key, Times { newest_ms, incr_ms: millis(super::INTERVAL), count })
    }
}
