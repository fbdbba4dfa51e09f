//! The Raft log. Its tail is kept in memory, where replication and `apply` nearly always find what they read.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use futures::Stream;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use warren_format::encode_into;
use warren_store::{Disk, LogChange, LogDisk, Note};

use super::decode;
use crate::forms::RaftValue;
use crate::types::{Entry, LogId, Types, Vote};

const TAIL_BYTES: u64 = 8 << 20;
/// The most that one read returns, beside its last entry, and so the size of a call that replicates.
const READ_BYTES: u64 = 1 << 20;
/// How finely the size of the log is known.
const MILESTONE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct Log {
    disk: Arc<dyn LogDisk>,
    /// Tells which version to write in.
    whole_disk: Arc<dyn Disk>,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
struct Memory {
    vote: Option<Vote>,
    purged: Option<LogId>,
    last: Option<LogId>,
    tail: VecDeque<Entry>,
    tail_bytes: u64,
    /// Entries below this index can be read from the disk.
    synced_end: u64,
    /// The bytes that have ever been appended, counting from the size at start-up.
    total_bytes: u64,
    /// Some indexes, each with `total_bytes` as it was after that entry.
    milestones: VecDeque<(u64, u64)>,
    purged_bytes: u64,
}

fn size_of_entry(entry: &Entry) -> u64 {
    match &entry.payload {
        EntryPayload::Normal(stamped) => 64 + stamped.data.len() as u64,
        EntryPayload::Blank | EntryPayload::Membership(_) => 64,
    }
}

fn indexes(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(start) => start + 1,
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(end) => start..end.saturating_add(1),
        Bound::Excluded(end) => start..*end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl Memory {
    fn push(&mut self, entry: Entry) {
        let size = size_of_entry(&entry);
        self.tail_bytes += size;
        self.total_bytes += size;
        if self.milestones.back().is_none_or(|(_, bytes)| self.total_bytes - bytes >= MILESTONE_BYTES) {
            self.milestones.push_back((entry.log_id.index, self.total_bytes));
        }
        self.last = Some(entry.log_id);
        self.tail.push_back(entry);
    }

    fn evict_while(&mut self, evict: impl Fn(&Self, u64) -> bool) {
        while let Some(oldest) = self.tail.front().filter(|oldest| evict(self, oldest.log_id.index)) {
            self.tail_bytes -= size_of_entry(oldest);
            self.tail.pop_front();
        }
    }
}

impl Log {
    pub fn open(whole_disk: Arc<dyn Disk>) -> io::Result<Self> {
        let disk = whole_disk.log();
        let vote = disk.note(Note::Vote).map(|bytes| decode(&bytes)).transpose()?;
        let purged = disk.note(Note::Purged).map(|bytes| decode(&bytes)).transpose()?;
        let last =
            disk.last_entry().map(|bytes| decode::<Entry>(&bytes)).transpose()?.map(|entry| entry.log_id).or(purged);
        let total_bytes = disk.disk_bytes();
        let milestones = last.map(|last| (last.index, total_bytes)).into_iter().collect();
        let memory =
            Memory { vote, purged, last, synced_end: last.next_index(), total_bytes, milestones, ..Memory::default() };
        Ok(Self { disk, whole_disk, memory: Arc::new(Mutex::new(memory)) })
    }

    pub fn last(&self) -> Option<LogId> {
        self.memory.lock().last
    }

    pub fn purged(&self) -> Option<LogId> {
        self.memory.lock().purged
    }

    /// The number of the first entry that is not yet on the disk.
    pub fn synced_end(&self) -> u64 {
        self.memory.lock().synced_end
    }

    pub fn appended_bytes(&self) -> u64 {
        self.memory.lock().total_bytes
    }

    pub fn live_bytes(&self) -> u64 {
        let memory = self.memory.lock();
        memory.total_bytes - memory.purged_bytes
    }

    /// The last index that has at least `bytes` of log after it.
    pub fn index_before(&self, bytes: u64) -> Option<u64> {
        let memory = self.memory.lock();
        memory.milestones.iter().rev().find(|(_, total)| memory.total_bytes - total >= bytes).map(|(index, _)| *index)
    }

    pub async fn reclaim(&self) {
        self.disk.reclaim(self.live_bytes()).await;
    }

    async fn write_synced(&self, changes: Vec<LogChange>) -> io::Result<()> {
        let (synced, is_synced) = oneshot::channel();
        self.disk.submit(changes, Box::new(move || synced.send(()).unwrap_or_default()));
        is_synced.await.map_err(io::Error::other)
    }

    /// The first entries of the range. Empty only if it has none.
    async fn read_some(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let on_disk = {
            let memory = self.memory.lock();
            let range = range.start.max(memory.purged.next_index())..range.end.min(memory.last.next_index());
            let tail_start = memory.tail.front().map_or(u64::MAX, |entry| entry.log_id.index);
            if range.is_empty() || range.start >= tail_start {
                let mut bytes = 0;
                let from = memory.tail.partition_point(|entry| entry.log_id.index < range.start);
                let wanted = memory.tail.range(from..).take_while(|entry| {
                    let fits = bytes < READ_BYTES;
                    bytes += size_of_entry(entry);
                    fits && entry.log_id.index < range.end
                });
                return Ok(wanted.cloned().collect());
            }
            range.start..range.end.min(tail_start)
        };
        let found = self.disk.read(on_disk.clone(), READ_BYTES as usize).await;
        if found.is_empty() && on_disk.end < range.end {
            return Box::pin(self.read_some(on_disk.end..range.end)).await;
        }
        found.iter().map(|bytes| decode(bytes)).collect()
    }

    fn stream(&self, mut range: Range<u64>) -> impl Stream<Item = io::Result<Entry>> + Send + use<> {
        let log = self.clone();
        async_stream::try_stream! {
            while !range.is_empty() {
                let entries = log.read_some(range.clone()).await?;
                range.start = entries.last().map_or(range.end, |last| last.log_id.index + 1);
                for entry in entries {
                    yield entry;
                }
            }
        }
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        futures::TryStreamExt::try_collect(self.stream(indexes(range))).await
    }

    /// A node that catches up applies a long range, which must not be in memory at once.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Box::pin(self.stream(indexes(range)))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read_some(start..end).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.purged(), last_log_id: self.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write_synced(vec![LogChange::Note(Note::Vote, vote.to_bytes(self.whole_disk.version()))]).await?;
        self.memory.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let version = self.whole_disk.version();
        let mut changes = Vec::new();
        for entry in entries {
            let mut bytes = Vec::with_capacity(size_of_entry(&entry) as usize);
            encode_into(&mut bytes, &entry.to_form(), version).map_err(io::Error::other)?;
            changes.push(LogChange::Append(entry.log_id.index, bytes));
            self.memory.lock().push(entry);
        }
        let (memory, end) = (self.memory.clone(), self.last().next_index());
        let on_synced = move || {
            let mut memory = memory.lock();
            memory.synced_end = end;
            memory.evict_while(|memory, index| index < end && memory.tail_bytes > TAIL_BYTES);
            drop(memory);
            flushed.io_completed(Ok(()));
        };
        self.disk.submit(changes, Box::new(on_synced));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = last.next_index();
        self.write_synced(vec![LogChange::Remove(end..u64::MAX)]).await?;
        let mut memory = self.memory.lock();
        memory.tail.retain(|entry| entry.log_id.index < end);
        memory.tail_bytes = memory.tail.iter().map(size_of_entry).sum();
        memory.milestones.retain(|(index, _)| *index < end);
        if end < memory.last.next_index() {
            memory.last = last.max(memory.purged);
            memory.synced_end = memory.last.next_index();
        }
        Ok(())
    }

    /// Does not wait for the disk: a purge that a crash undoes is done again, and later writes come after it.
    async fn purge(&mut self, purged: LogId) -> io::Result<()> {
        let mut memory = self.memory.lock();
        let removed = memory.purged.next_index()..purged.index + 1;
        memory.purged = Some(purged);
        memory.evict_while(|_, index| index <= purged.index);
        while let Some((_, bytes)) = memory.milestones.pop_front_if(|(index, _)| *index <= purged.index) {
            memory.purged_bytes = bytes;
        }
        if memory.last.next_index() <= removed.end {
            (memory.last, memory.purged_bytes) = (Some(purged), memory.total_bytes);
            memory.synced_end = removed.end;
        }
        drop(memory);
        let note = LogChange::Note(Note::Purged, purged.to_bytes(self.whole_disk.version()));
        let removal = (!removed.is_empty()).then_some(LogChange::Remove(removed));
        self.disk.submit(removal.into_iter().chain([note]).collect(), Box::new(|| ()));
        Ok(())
    }
}
