//! The Raft log. Its tail is kept in memory, where replication and `apply` nearly always find what they read.
//!
//! openraft looks for holes only in debug builds, so all that is appended or read is checked here.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;
use warren_format::encode_into;
use warren_store::{Disk, LogChange, LogDisk, LogMeta};

use super::committed::{contradict, describe_loss};
use super::decode;
use super::sync_times::{SyncTimes, SyncWaits};
use crate::forms::RaftValue;
use crate::types::{Entry, LogId, Types, Vote};
use crate::window::Window;

/// The synced entries that stay in memory, beside the oldest of them. A large entry thus stays until others have taken
/// its place. Otherwise `apply` and each member's stream would read a copy of their own from the disk.
const TAIL_BYTES: u64 = 8 << 20;
/// The same in a data group, of which a node may have many.
const SHORT_TAIL_BYTES: u64 = 2 << 20;
/// With this much waiting to be synced, the log has no [room](Log::room).
const UNSYNCED_BYTES: usize = 16 << 20;
/// The most that one read returns, beside its last entry, and so the size of a call that replicates.
const READ_BYTES: u64 = 1 << 20;
/// How finely the size of the log is known.
const MILESTONE_BYTES: u64 = 1 << 20;
/// The commit position is saved with the next write, or by itself if there has been none for this long.
const COMMIT_NOTE_DELAY: Duration = Duration::from_millis(500);

/// The Raft log as openraft uses it: a [`LogDisk`], with the latest entries also in memory.
#[derive(Clone)]
pub(crate) struct Log {
    disk: Arc<dyn LogDisk>,
    /// Tells which version to write in.
    whole_disk: Arc<dyn Disk>,
    memory: Arc<Mutex<Memory>>,
    unsynced: Arc<Window>,
    /// Set once a leader has turned out to lack a committed entry.
    loss: watch::Sender<Option<String>>,
}

#[derive(Default)]
struct Memory {
    vote: Option<Vote>,
    purged: Option<LogId>,
    /// The first index that was appended to an empty log. Only openraft's storage suite begins above 0.
    origin: u64,
    last: Option<LogId>,
    tail: VecDeque<Entry>,
    tail_bytes: u64,
    /// Entries up to this one can be read from the disk.
    synced: Option<LogId>,
    /// The last entry that is known to be committed, and since when that has been waiting to be written to the disk.
    committed: Option<LogId>,
    unnoted_since: Option<Instant>,
    /// A snapshot is taking the place of the entries, so committed ones may be truncated.
    superseded: bool,
    /// Rises before and after each truncation, so that a read can tell that one has overlapped it.
    truncation_marks: u64,
    sync_times: SyncTimes,
    /// When the last vote was synced, and how long that took.
    vote_sync: Option<(Instant, Duration)>,
    /// The bytes that have ever been appended, counting from the size at start-up.
    total_bytes: u64,
    /// Some indexes, each with `total_bytes` as it was after that entry.
    milestones: VecDeque<(u64, u64)>,
    purged_bytes: u64,
    /// The purges that have yet to reach the disk.
    unsynced_purges: usize,
    tail_limit_bytes: u64,
    /// The replica has stopped, and its place on the disk may be another's by now.
    is_closed: bool,
}

/// About the bytes that an entry takes.
pub(crate) fn size_of_entry(entry: &Entry) -> u64 {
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
    /// Adds an entry to the size of the log.
    fn count(&mut self, entry: &Entry) {
        self.total_bytes += size_of_entry(entry);
        if self.milestones.back().is_none_or(|(_, bytes)| self.total_bytes - bytes >= MILESTONE_BYTES) {
            self.milestones.push_back((entry.log_id.index, self.total_bytes));
        }
    }

    fn push(&mut self, entry: Entry) {
        self.tail_bytes += size_of_entry(&entry);
        self.count(&entry);
        if self.last.replace(entry.log_id).is_none() {
            self.origin = entry.log_id.index;
        }
        self.tail.push_back(entry);
    }

    fn first_index(&self) -> u64 {
        self.purged.next_index().max(self.origin)
    }

    /// Whether the disk has given the start of `asked` with no gap, less what was purged or truncated meanwhile.
    fn check_read(&self, asked: &Range<u64>, found: &[Entry], truncation_marks: u64) -> Result<(), String> {
        let first_wanted = asked.start.max(self.first_index());
        let was_truncated = self.truncation_marks != truncation_marks || truncation_marks % 2 == 1;
        let missing = match found.first().map(|first| first.log_id.index) {
            None => (first_wanted < asked.end && !was_truncated).then_some(first_wanted),
            Some(first) if first > first_wanted => Some(first_wanted),
            Some(first) => {
                (first..).zip(found).find(|(index, entry)| entry.log_id.index != *index).map(|(index, _)| index)
            }
        };
        missing.map_or(Ok(()), |index| Err(format!("the log has a hole: entry {index} is missing")))
    }

    fn evict_while(&mut self, evict: impl Fn(&Self, &Entry) -> bool) {
        while let Some(oldest) = self.tail.front().filter(|oldest| evict(self, oldest)) {
            self.tail_bytes -= size_of_entry(oldest);
            self.tail.pop_front();
        }
    }
}

impl Log {
    pub fn open(whole_disk: Arc<dyn Disk>) -> io::Result<Self> {
        let disk = whole_disk.log();
        let vote = disk.note(LogMeta::Vote).map(|bytes| decode(&bytes)).transpose()?;
        let purged = disk.note(LogMeta::Purged).map(|bytes| decode(&bytes)).transpose()?;
        let last =
            disk.last_entry().map(|bytes| decode::<Entry>(&bytes)).transpose()?.map(|entry| entry.log_id).or(purged);
        let total_bytes = disk.disk_bytes();
        let milestones = last.map(|last| (last.index, total_bytes)).into_iter().collect();
        let committed = disk.note(LogMeta::Committed).map(|bytes| decode(&bytes)).transpose()?;
        let memory = Memory {
            vote,
            purged,
            last,
            synced: last,
            committed,
            total_bytes,
            milestones,
            tail_limit_bytes: TAIL_BYTES,
            ..Memory::default()
        };
        Ok(Self {
            disk,
            whole_disk,
            memory: Arc::new(Mutex::new(memory)),
            unsynced: Window::new(UNSYNCED_BYTES),
            loss: Default::default(),
        })
    }

    pub fn shorten_tail(&self) {
        self.memory.lock().tail_limit_bytes = SHORT_TAIL_BYTES;
    }

    /// Waits for the writes that are under way, and takes no more.
    pub async fn close(&self) {
        self.memory.lock().is_closed = true;
        let (synced, is_synced) = oneshot::channel();
        self.disk.submit(Vec::new(), Box::new(move || synced.send(()).unwrap_or_default()));
        is_synced.await.ok();
    }

    /// Reads every entry, and learns the log's size. The error is the damage that it has found.
    pub async fn verify(&self) -> Result<(), String> {
        let (mut previous, end) = (self.purged(), self.last().next_index());
        let mut sizes = Memory::default();
        while previous.next_index() < end {
            for entry in self.read_some(previous.next_index()..end).await? {
                if previous >= Some(entry.log_id) {
                    return Err(format!("entry {} of the log is older than the one before it", entry.log_id.index));
                }
                previous = Some(entry.log_id);
                sizes.count(&entry);
            }
        }
        if self.memory.lock().tail.is_empty() {
            let mut memory = self.memory.lock();
            (memory.total_bytes, memory.milestones) = (sizes.total_bytes, sizes.milestones);
        }
        // A vote is synced before any entry of its term, but for the one that founds the cluster.
        let last_leader =
            self.last().filter(|last| self.purged() < Some(*last) && last.index > 0).map(|last| last.leader_id);
        if self.vote().map(|vote| vote.leader_id) < last_leader {
            return Err("the log has lost a synced vote: it is older than the last entry".into());
        }
        Ok(())
    }

    /// The latest vote that is on the disk.
    pub fn vote(&self) -> Option<Vote> {
        self.memory.lock().vote
    }

    pub fn last(&self) -> Option<LogId> {
        self.memory.lock().last
    }

    pub fn purged(&self) -> Option<LogId> {
        self.memory.lock().purged
    }

    /// The last entry that is on the disk.
    pub fn synced(&self) -> Option<LogId> {
        self.memory.lock().synced
    }

    /// Whether this process has taken entries back.
    pub fn was_truncated(&self) -> bool {
        self.memory.lock().truncation_marks > 0
    }

    pub fn committed(&self) -> Option<LogId> {
        self.memory.lock().committed
    }

    /// Records that an entry is committed, such as the last that the state has applied.
    pub fn learn_committed(&self, committed: Option<LogId>) {
        let mut memory = self.memory.lock();
        memory.committed = memory.committed.max(committed);
    }

    /// Fails if a leader whose vote this node would accept shows, by some ids from its log, that it lacks a committed
    /// entry. A deposed leader's log may rightly differ.
    pub fn check_leader(&self, vote: Vote, ids: impl IntoIterator<Item = LogId>) -> Result<(), String> {
        let memory = self.memory.lock();
        let Some(committed) = memory.committed.filter(|_| memory.vote <= Some(vote)) else { return Ok(()) };
        if ids.into_iter().any(|id| contradict(id, committed)) { Err(self.report_loss(committed)) } else { Ok(()) }
    }

    fn report_loss(&self, committed: LogId) -> String {
        self.loss.send_replace(Some(describe_loss(committed)));
        describe_loss(committed)
    }

    /// Resolves, with the cause, once a leader has turned out to lack a committed entry.
    pub async fn loss(&self) -> String {
        let mut losses = self.loss.subscribe();
        let loss = losses.wait_for(Option::is_some).await.expect("the log keeps the sender");
        loss.clone().unwrap_or_default()
    }

    /// Allows committed entries to be truncated. Call it before installing a snapshot that has passed
    /// [`Self::check_leader`]. A deposed leader's snapshot will not be installed.
    pub fn supersede(&self, vote: Vote) {
        let mut memory = self.memory.lock();
        memory.superseded |= memory.vote <= Some(vote);
    }

    /// Writes the commit position to the disk, if no other write has taken it along for a while.
    pub fn note_committed(&self) {
        if self.memory.lock().unnoted_since.is_some_and(|since| since.elapsed() >= COMMIT_NOTE_DELAY) {
            self.submit(Vec::new(), |_| ());
        }
    }

    /// Waits while too much is waiting to be synced. Whatever brings entries must call this first, since an append
    /// never waits: that would hold up heartbeats and votes.
    pub async fn room(&self) {
        self.unsynced.room().await;
    }

    /// How long a write would wait for the disk now.
    pub fn delay(&self) -> Duration {
        self.memory.lock().sync_times.delay()
    }

    pub fn sync_waits(&self) -> SyncWaits {
        self.memory.lock().sync_times.recent()
    }

    /// How long the oldest write that is not yet synced has waited.
    pub fn waiting(&self) -> Duration {
        self.memory.lock().sync_times.waiting()
    }

    /// When the last vote was synced, and how long that took.
    pub fn vote_sync(&self) -> Option<(Instant, Duration)> {
        self.memory.lock().vote_sync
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

    pub fn disk(&self) -> Arc<dyn LogDisk> {
        self.disk.clone()
    }

    /// `None` while a purge has yet to reach the disk, when a compaction would keep what no longer counts as live.
    pub fn settled_live_bytes(&self) -> Option<u64> {
        let memory = self.memory.lock();
        (memory.unsynced_purges == 0).then_some(memory.total_bytes - memory.purged_bytes)
    }

    fn submit(&self, mut changes: Vec<LogChange>, on_synced: impl FnOnce(&mut Memory) + Send + 'static) {
        let mut memory = self.memory.lock();
        if memory.is_closed {
            return;
        }
        if let Some(committed) = memory.unnoted_since.take().and(memory.committed) {
            changes.push(LogChange::Meta(LogMeta::Committed, committed.to_bytes(self.whole_disk.version())));
        }
        memory.sync_times.begin();
        drop(memory);
        let shared = self.memory.clone();
        let on_synced = move || {
            let mut memory = shared.lock();
            memory.sync_times.end();
            on_synced(&mut memory);
        };
        self.disk.submit(changes, Box::new(on_synced));
    }

    async fn write_synced(&self, changes: Vec<LogChange>) -> io::Result<()> {
        let (synced, is_synced) = oneshot::channel();
        self.submit(changes, move |_| synced.send(()).unwrap_or_default());
        is_synced.await.map_err(io::Error::other)
    }

    /// The first entries of the range. Empty only if it has none. The error is the damage that it has found.
    async fn read_some(&self, range: Range<u64>) -> Result<Vec<Entry>, String> {
        let (on_disk, truncation_marks) = {
            let memory = self.memory.lock();
            let range = range.start.max(memory.first_index())..range.end.min(memory.last.next_index());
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
            (range.start..range.end.min(tail_start), memory.truncation_marks)
        };
        let found = self.disk.read(on_disk.clone(), READ_BYTES as usize).await;
        let entries: io::Result<Vec<Entry>> = found.iter().map(|bytes| decode(bytes)).collect();
        let entries = entries.map_err(|error| format!("an entry of the log does not decode: {error}"))?;
        self.memory.lock().check_read(&on_disk, &entries, truncation_marks)?;
        if entries.is_empty() && on_disk.end < range.end {
            return Box::pin(self.read_some(on_disk.end..range.end)).await;
        }
        Ok(entries)
    }

    async fn read_or_stop(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let found = self.read_some(range).await;
        if self.memory.lock().is_closed {
            return Err(io::Error::other("the replica has stopped"));
        }
        Ok(found.unwrap_or_else(|cause| self.disk.damaged(&cause)))
    }

    fn stream(&self, mut range: Range<u64>) -> impl Stream<Item = io::Result<Entry>> + Send + use<> {
        let log = self.clone();
        async_stream::try_stream! {
            while !range.is_empty() {
                let entries = log.read_or_stop(range.clone()).await?;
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

    /// Streams the entries in a range. A node that catches up applies a long range, which must not be in memory at
    /// once.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Box::pin(self.stream(indexes(range)))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read_or_stop(start..end).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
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
        let began = Instant::now();
        self.write_synced(vec![LogChange::Meta(LogMeta::Vote, vote.to_bytes(self.whole_disk.version()))]).await?;
        let mut memory = self.memory.lock();
        memory.vote = Some(*vote);
        memory.vote_sync = Some((Instant::now(), began.elapsed()));
        Ok(())
    }

    /// Records the commit position. openraft is not told of it at the next start, because it would apply that far
    /// before it answered anyone.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let mut memory = self.memory.lock();
        memory.superseded = false;
        if committed > memory.committed {
            memory.committed = committed;
            memory.unnoted_since.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let version = self.whole_disk.version();
        let mut changes = Vec::new();
        let bytes_before = self.appended_bytes();
        for entry in entries {
            if let Some(last) = self.last().filter(|last| entry.log_id.index != last.index + 1) {
                return Err(io::Error::other(format!(
                    "entry {} cannot follow entry {} in the log",
                    entry.log_id.index, last.index
                )));
            }
            let mut bytes = Vec::with_capacity(32 + size_of_entry(&entry) as usize);
            encode_into(&mut bytes, &entry.to_form(), version).map_err(io::Error::other)?;
            changes.push(LogChange::Append(entry.log_id.index, bytes));
            self.memory.lock().push(entry);
        }
        let last = self.last();
        let bytes_after = self.appended_bytes();
        let share = self.unsynced.occupy((bytes_after - bytes_before) as usize);
        self.submit(changes, move |memory| {
            memory.synced = memory.synced.max(last);
            let unsynced_bytes = memory.total_bytes - bytes_after;
            memory.evict_while(|memory, oldest| {
                let is_replaced = memory.tail_bytes >= size_of_entry(oldest) + memory.tail_limit_bytes + unsynced_bytes;
                oldest.log_id.index < last.next_index() && is_replaced
            });
            drop(share);
            flushed.io_completed(Ok(()));
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = last.next_index();
        {
            let mut memory = self.memory.lock();
            if let Some(committed) = memory.committed.filter(|committed| end <= committed.index && !memory.superseded) {
                return Err(io::Error::other(self.report_loss(committed)));
            }
            memory.truncation_marks += 1;
        }
        self.write_synced(vec![LogChange::Remove(end..u64::MAX)]).await?;
        let mut memory = self.memory.lock();
        memory.truncation_marks += 1;
        memory.tail.retain(|entry| entry.log_id.index < end);
        memory.tail_bytes = memory.tail.iter().map(size_of_entry).sum();
        memory.milestones.retain(|(index, _)| *index < end);
        if end < memory.last.next_index() {
            memory.last = last.max(memory.purged);
            memory.synced = memory.last;
        }
        Ok(())
    }

    /// Removes the entries up to `purged`, without waiting for the disk: a purge that a crash undoes is done again, and
    /// later writes come after it.
    async fn purge(&mut self, purged: LogId) -> io::Result<()> {
        let mut memory = self.memory.lock();
        let removed = memory.purged.next_index()..purged.index + 1;
        memory.purged = Some(purged);
        memory.committed = memory.committed.max(Some(purged));
        memory.unsynced_purges += 1;
        memory.evict_while(|_, oldest| oldest.log_id.index <= purged.index);
        while let Some((_, bytes)) = memory.milestones.pop_front_if(|(index, _)| *index <= purged.index) {
            memory.purged_bytes = bytes;
        }
        if memory.last.next_index() <= removed.end {
            (memory.last, memory.purged_bytes) = (Some(purged), memory.total_bytes);
            memory.synced = Some(purged);
        }
        drop(memory);
        let note = LogChange::Meta(LogMeta::Purged, purged.to_bytes(self.whole_disk.version()));
        let removal = (!removed.is_empty()).then_some(LogChange::Remove(removed));
        self.submit(removal.into_iter().chain([note]).collect(), |memory| memory.unsynced_purges -= 1);
        Ok(())
    }
}
