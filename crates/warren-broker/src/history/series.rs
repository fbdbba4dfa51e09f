//! One object's samples, in about a dozen bytes each.

use super::counts::COLUMNS;
use super::{COARSE_INTERVAL, Counts, Sample, millis};

/// A sample's time, and then its counts.
type Row = [u64; 1 + COLUMNS];

/// The samples of one object. Between two of them its counts have changed evenly, and after the newest not at all.
///
/// The bytes are a stack of records. The top one is the newest sample, and each below is an older sample's difference
/// from the one above. So adding a sample, and reading the latest, costs the same however many there are.
#[derive(Default)]
pub(super) struct Series {
    bytes: Vec<u8>,
}

/// How long a series keeps every sample, and how long it keeps some.
#[derive(Clone, Copy)]
pub(super) struct Retention {
    pub detail_ms: u64,
    pub span_ms: u64,
}

fn row_of(sample: Sample) -> Row {
    let mut row = [sample.at_ms; 1 + COLUMNS];
    row[1..].copy_from_slice(&sample.counts.columns());
    row
}

fn sample_of([at_ms, columns @ ..]: Row) -> Sample {
    Sample { at_ms, counts: Counts::from_columns(columns) }
}

impl Series {
    /// The most that a push adds: two records, with ten bytes for each number.
    const LARGEST_PUSH: usize = 2 * 10 * (2 + COLUMNS);

    pub fn allocated_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    /// Newest first.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let mut rest = &self.bytes[..];
        let mut row = Row::default();
        std::iter::from_fn(move || {
            let difference = pop_record(&mut rest)?;
            row = std::array::from_fn(|column| row[column].wrapping_add(difference[column]));
            Some(sample_of(row))
        })
    }

    pub fn newest(&self) -> Option<Sample> {
        self.samples().next()
    }

    /// Adds a sample. If the clock has gone back, it counts as taken with the one before.
    pub fn push(&mut self, sample: Sample) {
        let mut row = row_of(sample);
        let mut records = Vec::with_capacity(Self::LARGEST_PUSH);
        let mut rest = &self.bytes[..];
        if let Some(before) = pop_record(&mut rest) {
            row[0] = row[0].max(before[0]);
            push_record(&mut records, std::array::from_fn(|column| before[column].wrapping_sub(row[column])));
        }
        push_record(&mut records, row);
        let kept = rest.len();
        self.bytes.truncate(kept);
        if kept + records.len() > self.bytes.capacity() {
            // Doubling would leave a third of the history's memory unused.
            self.bytes.reserve_exact(records.len() + kept / 8);
        }
        self.bytes.extend(records);
    }

    /// Drops the samples that are no longer to be kept.
    pub fn thin(&mut self, now_ms: u64, retention: Retention) {
        if self.samples().nth(1).is_none() {
            return;
        }
        let coarse_ms = millis(COARSE_INTERVAL);
        let mut kept = Vec::new();
        let mut samples = self.samples().peekable();
        let mut period_of_newer = None;
        let mut has_dropped = false;
        while let Some(sample) = samples.next() {
            let age_ms = now_ms.saturating_sub(sample.at_ms);
            let period = Some(sample.at_ms.div_ceil(coarse_ms));
            // Without this one, what came after a long calm would seem to have been spread over it.
            let ends_calm = samples.peek().is_none_or(|older| sample.at_ms - older.at_ms > coarse_ms);
            // One past the span is kept, to tell how things stood when that began.
            let is_last = age_ms >= retention.span_ms;
            if age_ms <= retention.detail_ms || period != period_of_newer || ends_calm || is_last {
                kept.push(sample);
            } else {
                has_dropped = true;
            }
            period_of_newer = period;
            if is_last {
                break;
            }
        }
        has_dropped |= samples.next().is_some();
        drop(samples);
        if has_dropped {
            *self = Self::default();
            for sample in kept.into_iter().rev() {
                self.push(sample);
            }
            self.bytes.shrink_to_fit();
        }
    }
}

/// A record is its numbers that are not zero, and above them a mask that says which those are.
fn push_record(stack: &mut Vec<u8>, row: Row) {
    let mut mask = 0;
    for (column, number) in row.into_iter().enumerate().rev().filter(|(_, number)| *number != 0) {
        mask |= 1 << column;
        // The sign goes last, so that a small negative number is short too.
        push_number(stack, number << 1 ^ (number.cast_signed() >> 63).cast_unsigned());
    }
    push_number(stack, mask);
}

fn pop_record(stack: &mut &[u8]) -> Option<Row> {
    let mask = pop_number(stack)?;
    let mut row = Row::default();
    for (_, cell) in row.iter_mut().enumerate().filter(|(column, _)| mask & 1 << column != 0) {
        let number = pop_number(stack)?;
        *cell = number >> 1 ^ (number & 1).wrapping_neg();
    }
    Some(row)
}

/// Seven bits go in each byte, the lowest first. The eighth says that the number goes on below.
fn push_number(stack: &mut Vec<u8>, mut number: u64) {
    stack.push(number as u8 & 0x7f);
    while number > 0x7f {
        number >>= 7;
        stack.push(number as u8 | 0x80);
    }
}

fn pop_number(stack: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    loop {
        let byte = *stack.split_off_last()?;
        number = number << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
    }
}
