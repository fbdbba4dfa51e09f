//! What is asked of the history, and what it answers. Both are shaped as in RabbitMQ's management API.

use std::time::Duration;

use warren_core::{Error, ErrorKind};
use warren_format::{convert, history};

use super::{Counts, MOST_SAMPLES, MOST_STEPS, Sample, millis};

/// Neither part of a range may be longer. The history itself is far shorter.
const LONGEST: Duration = Duration::from_hours(366 * 24);
/// A sum waits so long for a part whose samples are late. After that the part counts as unchanged.
const LATE: Duration = Duration::from_mins(1);

/// How far back a history goes, and the time between its samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HistoryRange {
    age_s: u64,
    incr_s: u64,
}

/// The times of a range's samples, newest first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Times {
    pub newest_ms: u64,
    pub incr_ms: u64,
    pub count: u64,
}

/// One object's samples, newest first and evenly spaced. It has none from before the nodes began to keep them, and the
/// newest may be missing for a moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub samples: Vec<Sample>,
}

convert! {
    struct Times as history::Times { newest_ms, incr_ms, count }
    struct History as history::Samples { samples }
}

impl HistoryRange {
    /// Both are in seconds. The samples are at multiples of `incr_s` since 1970.
    pub fn new(age_s: u64, incr_s: u64) -> Result<Self, Error> {
        let allowed = 1..=LONGEST.as_secs();
        let problem = if !allowed.contains(&age_s) || !allowed.contains(&incr_s) {
            format!("each must be 1 to {} seconds", LONGEST.as_secs())
        } else if age_s / incr_s > MOST_STEPS {
            format!("the age may be at most {MOST_STEPS} times the increment")
        } else {
            return Ok(Self { age_s, incr_s });
        };
        Err(ErrorKind::Invalid.because(format!("invalid range of age {age_s} and increment {incr_s}: {problem}")))
    }

    /// The most samples that one object has in it.
    pub fn samples(self) -> usize {
        (self.age_s / self.incr_s) as usize + 1
    }

    /// How many objects one call may ask for. A longer list takes several calls.
    pub fn most_objects(self) -> usize {
        MOST_SAMPLES / self.samples()
    }

    pub(crate) fn check_objects(self, objects: usize) -> Result<(), Error> {
        if objects <= self.most_objects() {
            return Ok(());
        }
        let each = self.samples();
        let text = format!("{objects} objects with {each} samples each are over the limit of {MOST_SAMPLES} samples");
        Err(ErrorKind::Invalid.because(text))
    }

    pub(crate) fn times(self, now_ms: u64) -> Times {
        let incr_ms = self.incr_s * 1000;
        Times { newest_ms: now_ms - now_ms % incr_ms, incr_ms, count: self.samples() as u64 }
    }
}

impl Times {
    pub(super) fn iter(self) -> impl Iterator<Item = u64> {
        (0..self.count).map_while(move |step| self.newest_ms.checked_sub(step * self.incr_ms))
    }

    pub(super) fn oldest_ms(self) -> u64 {
        self.newest_ms.saturating_sub(self.count.saturating_sub(1) * self.incr_ms)
    }
}

impl History {
    /// The mean of one figure over the samples: RabbitMQ's `avg`. It takes two samples, as there.
    pub fn average(&self, figure: impl Fn(&Counts) -> u64) -> Option<f64> {
        let sum: f64 = self.samples.iter().map(|sample| figure(&sample.counts) as f64).sum();
        (self.samples.len() > 1).then(|| sum / self.samples.len() as f64)
    }

    /// Its change in a second, from the oldest sample to the newest: RabbitMQ's `avg_rate`.
    pub fn average_rate(&self, figure: impl Fn(&Counts) -> u64) -> Option<f64> {
        let [newest, .., oldest] = &self.samples[..] else { return None };
        let change = figure(&newest.counts) as f64 - figure(&oldest.counts) as f64;
        Some(1000.0 * change / (newest.at_ms - oldest.at_ms) as f64)
    }

    /// Reads stored samples, which are newest first and hold up to `until_ms`, at other times.
    pub(super) fn resampled(stored: impl Iterator<Item = Sample>, until_ms: u64, times: Times) -> Self {
        let mut stored = stored.peekable();
        let mut newer = None;
        let mut samples = Vec::new();
        for at_ms in times.iter().skip_while(|at_ms| *at_ms > until_ms) {
            while let Some(passed) = stored.next_if(|sample| sample.at_ms > at_ms) {
                newer = Some(passed);
            }
            let Some(older) = stored.peek() else { break };
            samples.push(Sample { at_ms, counts: newer.map_or(older.counts, |newer| older.towards(newer, at_ms)) });
        }
        Self { samples }
    }

    /// Adds up histories that were read at the same times. Where one has no sample, its nearest stands in, so that
    /// neither its start nor its end shows as traffic.
    pub(crate) fn sum(parts: &[Self], times: Times) -> Self {
        let ends = || parts.iter().filter_map(|part| Some(part.samples.first()?.at_ms));
        let latest_ms = ends().max().unwrap_or(0);
        let newest_ms = ends().filter(|end_ms| latest_ms - end_ms <= millis(LATE).max(times.incr_ms)).min();
        let oldest_ms = parts.iter().filter_map(|part| Some(part.samples.last()?.at_ms)).min();
        let (Some(newest_ms), Some(oldest_ms)) = (newest_ms, oldest_ms) else { return Self::default() };
        let sum_at = |at_ms| {
            let nearest = parts.iter().filter_map(|part| part.nearest(at_ms, times.incr_ms));
            Sample { at_ms, counts: nearest.fold(Counts::default(), Counts::plus) }
        };
        Self { samples: times.iter().filter(|at_ms| (oldest_ms..=newest_ms).contains(at_ms)).map(sum_at).collect() }
    }

    fn nearest(&self, at_ms: u64, incr_ms: u64) -> Option<Counts> {
        let steps = self.samples.first()?.at_ms.saturating_sub(at_ms) / incr_ms;
        self.samples.get(steps as usize).or(self.samples.last()).map(|sample| sample.counts)
    }
}
