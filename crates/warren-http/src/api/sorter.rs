//! Sorting a list of any length in bounded memory.
//!
//! Rows are sorted in batches. If only the first few are wanted, the others are dropped as they come. Otherwise each
//! batch becomes a *run* of text in a [`HeldBuffer`], and the runs are merged as the client reads.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::task::coop::consume_budget;
use warren_broker::memory::Memory;

use super::held_buffer::{HeldBuffer, HeldReader};
use crate::streamed::Text;

const BATCH_ROWS: usize = 4096;
/// Text is sorted by this much of its start.
const KEY_TEXT_BYTES: usize = 4096;

/// A row's place in the order, as bytes to compare.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey(Vec<u8>);

impl SortKey {
    /// What is missing comes first, then numbers, then text. Equal values stay in the order of their `position`.
    pub fn new(value: Option<&Value>, position: usize, is_reversed: bool) -> Self {
        let number = match value {
            Some(Value::Number(number)) => number.as_f64().map(|number| (number * 1e6) as i128),
            Some(Value::Bool(flag)) => Some(i128::from(*flag)),
            _ => None,
        };
        let mut key = Vec::new();
        if let Some(text) = value.and_then(Value::as_str) {
            key.push(2);
            // UTF-8 has no byte 255. The shift frees 0 to end the text, so that no key is the start of another.
            key.extend(text.bytes().take(KEY_TEXT_BYTES).map(|byte| byte + 1));
            key.push(0);
        } else if let Some(number) = number {
            key.push(1);
            key.extend((number ^ i128::MIN).to_be_bytes());
        } else {
            key.push(0);
        }
        key.extend(position.to_be_bytes());
        if is_reversed {
            for byte in &mut key {
                *byte = !*byte;
            }
        }
        Self(key)
    }
}

/// Writes a row as JSON.
pub type Render<R> = Arc<dyn Fn(&R) -> Vec<u8> + Send + Sync>;

/// Takes rows in any order, and gives a range of them in the order of their keys.
pub struct Sorter<R> {
    memory: Arc<Memory>,
    render: Render<R>,
    wanted: Range<usize>,
    batch: Vec<(SortKey, R)>,
    runs: Vec<HeldReader>,
}

impl<R: Send + 'static> Sorter<R> {
    pub fn new(memory: &Arc<Memory>, render: Render<R>, wanted: Range<usize>) -> Self {
        Self { memory: memory.clone(), render, wanted, batch: Vec::new(), runs: Vec::new() }
    }

    pub async fn add(&mut self, key: SortKey, row: R) {
        self.batch.push((key, row));
        if self.batch.len() == BATCH_ROWS {
            self.sort_batch();
            if self.batch.len() > BATCH_ROWS / 2 {
                self.write_run().await;
            }
        }
    }

    /// Returns the wanted rows, one in each piece.
    pub async fn finish(mut self) -> io::Result<Text> {
        self.sort_batch();
        if self.runs.is_empty() {
            let render = self.render;
            let rows = self.batch.into_iter().skip(self.wanted.start);
            return Ok(stream::iter(rows).map(move |(_, row)| Ok(render(&row))).boxed());
        }
        self.write_run().await;
        let mut merge = Merge { runs: self.runs, heads: BinaryHeap::new() };
        for run in 0..merge.runs.len() {
            merge.read_head(run).await?;
        }
        for _ in 0..self.wanted.start {
            if merge.next_row().await?.is_none() {
                break;
            }
        }
        Ok(stream::try_unfold(merge, Merge::into_next_row).take(self.wanted.len()).boxed())
    }

    fn sort_batch(&mut self) {
        self.batch.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        self.batch.truncate(self.wanted.end);
    }

    /// A run has each row's key and then its text, each after its length.
    async fn write_run(&mut self) {
        let mut run = HeldBuffer::new(&self.memory);
        for (key, row) in std::mem::take(&mut self.batch) {
            let text = (self.render)(&row);
            for record in [key.0, text] {
                run.write(&record.len().to_be_bytes()).await;
                run.write(&record).await;
            }
            consume_budget().await;
        }
        self.runs.push(run.into_reader());
    }
}

async fn read_record(run: &mut HeldReader) -> io::Result<Vec<u8>> {
    let mut length = [0; size_of::<usize>()];
    length.copy_from_slice(&run.read_exact(size_of::<usize>()).await?);
    run.read_exact(usize::from_be_bytes(length)).await
}

struct Merge {
    runs: Vec<HeldReader>,
    /// The next key of each run that has one, with the run's index.
    heads: BinaryHeap<Reverse<(SortKey, usize)>>,
}

impl Merge {
    async fn read_head(&mut self, run: usize) -> io::Result<()> {
        if !self.runs[run].is_at_end() {
            let key = SortKey(read_record(&mut self.runs[run]).await?);
            self.heads.push(Reverse((key, run)));
        }
        Ok(())
    }

    async fn next_row(&mut self) -> io::Result<Option<Vec<u8>>> {
        consume_budget().await;
        let Some(Reverse((_, run))) = self.heads.pop() else { return Ok(None) };
        let text = read_record(&mut self.runs[run]).await?;
        self.read_head(run).await?;
        Ok(Some(text))
    }

    async fn into_next_row(mut self) -> io::Result<Option<(Vec<u8>, Self)>> {
        let text = self.next_row().await?;
        Ok(text.map(|text| (text, self)))
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use serde_json::json;

    use super::*;
    use crate::api::held_buffer::test_memory;

    #[test]
    fn what_is_missing_comes_before_numbers_and_those_before_text() {
        let values = json!([null, -2.5, false, true, 0.5, 10, "", "a", "a\0", "ab", "é"]);
        let keys = |is_reversed| -> Vec<SortKey> {
            let values = values.as_array().unwrap().iter().enumerate();
            values.map(|(index, value)| SortKey::new(Some(value), 100 - index, is_reversed)).collect()
        };
        assert!(keys(false).is_sorted());
        assert!(keys(true).iter().rev().is_sorted());
    }

    #[tokio::test]
    async fn any_range_is_that_of_a_stable_sort_and_only_a_late_one_is_held() {
        let count = 3 * BATCH_ROWS + 17;
        let value = |row: usize| row * 7919 % 1000;
        let mut expected: Vec<usize> = (0..count).collect();
        expected.sort_by_key(|row| value(*row));
        let cases = [(100..200, false), (9000..9500, true), (0..usize::MAX, true), (count..count + 5, true)];
        for (wanted, is_held) in cases {
            let memory = test_memory();
            let render: Render<usize> = Arc::new(|row: &usize| row.to_string().into_bytes());
            let mut sorter = Sorter::new(&memory, render, wanted.clone());
            for row in 0..count {
                sorter.add(SortKey::new(Some(&Value::from(value(row))), row, false), row).await;
            }
            assert_eq!(memory.usage().held_bytes > 0, is_held);
            let found: Vec<Vec<u8>> = sorter.finish().await.unwrap().try_collect().await.unwrap();
            let rows = &expected[wanted.start..wanted.end.min(count)];
            assert_eq!(found, rows.iter().map(|row| row.to_string().into_bytes()).collect::<Vec<_>>());
        }
    }
}
