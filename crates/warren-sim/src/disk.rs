//! A disk that takes time to sync, and in a crash loses some or all of what it has not synced.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use warren_core::{NodeId, Version};
use warren_format::{decode, log};
use warren_kv::{Changes, Key, MemoryStorage, Storage};
use warren_store::{Chunk, Disk, Identity, LogChange, LogDisk, LogMeta, OnSynced, Scrub, Scrubbed, StateDisk};

use crate::dice::{pause_ms, within};
use crate::upgrade::Upgrade;

pub const USUAL_SYNC_MS: Range<u64> = 0..3;
/// The most log that a node may leave waiting for its disk: its limit, what openraft has queued, and a last request
/// from each call.
const UNSYNCED_LOG_BYTES: usize = 32 << 20;

fn appended_bytes(changes: &[LogChange]) -> usize {
    changes.iter().map(|change| if let LogChange::Append(_, entry) = change { entry.len() } else { 0 }).sum()
}

/// What survives a crash.
pub struct Platter {
    pub identity: Identity,
    pub version: Version,
    entries: BTreeMap<u64, Vec<u8>>,
    notes: BTreeMap<LogMeta, Vec<u8>>,
    pub state: Arc<MemoryStorage>,
}

impl Platter {
    pub fn blank(node: NodeId, rejoining: bool) -> Arc<Mutex<Self>> {
        let identity = Identity { node, raft_id: warren_raft::random(), cluster: None, rejoining };
        Arc::new(Mutex::new(Self {
            identity,
            version: Version::V1,
            entries: BTreeMap::new(),
            notes: BTreeMap::new(),
            state: Arc::default(),
        }))
    }

    /// As a snapshot of the volume would keep it.
    pub fn copy(&self) -> Arc<Mutex<Self>> {
        let state = MemoryStorage::default();
        state.entries().clone_from(&self.state.entries());
        Arc::new(Mutex::new(Self {
            entries: self.entries.clone(),
            notes: self.notes.clone(),
            state: state.into(),
            ..*self
        }))
    }

    /// Loses an entry that is not the last, if there is one. A lost end is for the store to notice.
    pub fn make_hole(&mut self) -> bool {
        let Some(before_last) = self.entries.len().checked_sub(1).filter(|count| *count > 0) else { return false };
        let lost = self.entries.keys().nth(within(0..before_last as u64) as usize).copied();
        lost.and_then(|index| self.entries.remove(&index)).is_some()
    }

    /// The term and the candidate of the vote that a crash would leave.
    pub fn synced_vote(&self) -> Option<(u64, u64)> {
        let vote: log::Vote = decode(self.notes.get(&LogMeta::Vote)?).expect("a vote decodes");
        Some((vote.leader.term, vote.leader.raft_id))
    }

    fn write_log(&mut self, changes: Vec<LogChange>) {
        for change in changes {
            match change {
                LogChange::Append(index, entry) => drop(self.entries.insert(index, entry)),
                LogChange::Remove(indexes) => self.entries.retain(|index, _| !indexes.contains(index)),
                LogChange::Meta(note, value) => drop(self.notes.insert(note, value)),
            }
        }
    }
}

/// One process's use of a platter. After a crash, nothing that the process does reaches it.
#[derive(Clone)]
pub struct SimDisk(Arc<Mount>);

struct Mount {
    platter: Arc<Mutex<Platter>>,
    upgrade: Arc<Upgrade>,
    crashed: AtomicBool,
    sync_ms: Mutex<Range<u64>>,
    hangs_until: Mutex<Instant>,
    unsynced_log: Mutex<VecDeque<(Vec<LogChange>, OnSynced)>>,
    unsynced_log_bytes: AtomicUsize,
    /// Each with the state that it is for.
    unsynced_state: Mutex<VecDeque<(Arc<MemoryStorage>, Changes)>>,
}

impl SimDisk {
    pub fn mount(platter: Arc<Mutex<Platter>>, upgrade: Arc<Upgrade>) -> Self {
        let (crashed, unsynced_log, unsynced_state) = Default::default();
        Self(Arc::new(Mount {
            platter,
            upgrade,
            crashed,
            sync_ms: Mutex::new(USUAL_SYNC_MS),
            hangs_until: Mutex::new(Instant::now()),
            unsynced_log,
            unsynced_log_bytes: AtomicUsize::new(0),
            unsynced_state,
        }))
    }

    pub fn set_sync_time(&self, ms: Range<u64>) {
        *self.0.sync_ms.lock() = ms;
    }

    pub fn hang(&self, duration: Duration) {
        *self.0.hangs_until.lock() = Instant::now() + duration;
    }

    /// When its latest hang ends, or when it was mounted if it has never hung.
    pub fn hangs_until(&self) -> Instant {
        *self.0.hangs_until.lock()
    }

    /// Keeps a random prefix of the unsynced writes.
    pub fn crash(&self) {
        self.0.crashed.store(true, Ordering::Relaxed);
        let (log, state) =
            (std::mem::take(&mut *self.0.unsynced_log.lock()), std::mem::take(&mut *self.0.unsynced_state.lock()));
        let (log_kept, state_kept) = (within(0..log.len() as u64 + 1), within(0..state.len() as u64 + 1));
        log.into_iter().take(log_kept as usize).for_each(|(changes, _)| self.0.platter.lock().write_log(changes));
        state.into_iter().take(state_kept as usize).for_each(|(synced, changes)| synced.write(changes));
    }

    fn has_crashed(&self) -> bool {
        self.0.crashed.load(Ordering::Relaxed)
    }

    /// Never returns to a process that has crashed.
    async fn take_time(&self) {
        let (sync_ms, hangs_until) = (self.0.sync_ms.lock().clone(), self.hangs_until());
        pause_ms(sync_ms).await;
        if hangs_until > Instant::now() {
            sleep_until(hangs_until).await;
        }
        if self.has_crashed() {
            std::future::pending::<()>().await;
        }
    }

    fn open_state(&self, synced: Arc<MemoryStorage>) -> Arc<dyn StateDisk> {
        let visible = MemoryStorage::default();
        visible.entries().clone_from(&synced.entries());
        Arc::new(SimState { disk: self.clone(), visible, synced })
    }
}

impl Disk for SimDisk {
    fn identity(&self) -> Identity {
        self.0.platter.lock().identity
    }

    fn set_identity(&self, identity: Identity) {
        if !self.has_crashed() {
            self.0.platter.lock().identity = identity;
        }
    }

    fn version(&self) -> Version {
        self.0.platter.lock().version
    }

    fn raise_version(&self, version: Version) {
        if version > self.version() {
            self.0.upgrade.note_switch();
            if !self.has_crashed() {
                self.0.platter.lock().version = version;
            }
        }
    }

    fn log(&self) -> Arc<dyn LogDisk> {
        Arc::new(self.clone())
    }

    fn take_state(&self) -> Arc<dyn StateDisk> {
        self.open_state(self.0.platter.lock().state.clone())
    }

    fn blank_state(&self) -> Arc<dyn StateDisk> {
        self.open_state(Arc::default())
    }
}

#[async_trait]
impl LogDisk for SimDisk {
    fn submit(&self, changes: Vec<LogChange>, on_synced: OnSynced) {
        for change in &changes {
            if let LogChange::Append(_, bytes) | LogChange::Meta(_, bytes) = change {
                self.0.upgrade.check_readable("a write to the log", bytes);
            }
        }
        let bytes = appended_bytes(&changes);
        let unsynced_bytes = bytes + self.0.unsynced_log_bytes.fetch_add(bytes, Ordering::Relaxed);
        assert!(unsynced_bytes <= UNSYNCED_LOG_BYTES, "{unsynced_bytes} bytes of log wait for the disk");
        self.0.unsynced_log.lock().push_back((changes, on_synced));
        if self.0.unsynced_log.lock().len() > 1 {
            return;
        }
        let disk = self.clone();
        tokio::spawn(async move {
            disk.take_time().await;
            let synced = std::mem::take(&mut *disk.0.unsynced_log.lock());
            disk.0.unsynced_log_bytes.store(0, Ordering::Relaxed);
            for (changes, on_synced) in synced {
                disk.0.platter.lock().write_log(changes);
                on_synced();
            }
        });
    }

    fn note(&self, note: LogMeta) -> Option<Vec<u8>> {
        self.0.platter.lock().notes.get(&note).cloned()
    }

    fn last_entry(&self) -> Option<Vec<u8>> {
        self.0.platter.lock().entries.values().next_back().cloned()
    }

    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> Vec<Vec<u8>> {
        // A disk that is slow to sync still reads at once.
        pause_ms(USUAL_SYNC_MS).await;
        if self.has_crashed() {
            std::future::pending::<()>().await;
        }
        let platter = self.0.platter.lock();
        let mut found = Vec::new();
        let mut bytes = 0;
        // Short reads, as large entries would cause.
        for (_, entry) in platter.entries.range(indexes).take(within(1..200) as usize) {
            found.push(entry.clone());
            bytes += entry.len();
            if bytes >= max_bytes {
                break;
            }
        }
        found
    }

    fn disk_bytes(&self) -> u64 {
        self.0.platter.lock().entries.values().map(|entry| entry.len() as u64).sum()
    }

    fn damaged(&self, cause: &str) -> ! {
        panic!("the log is damaged: {cause}")
    }

    async fn reclaim(&self, _: u64) {}
}

/// There are no checksums here to fail.
#[async_trait]
impl Scrub for SimDisk {
    async fn scrub(&self, _: Option<Vec<u8>>) -> Result<Scrubbed, String> {
        Ok(Scrubbed { bytes: 0, next: None })
    }
}

#[async_trait]
impl Scrub for SimState {
    async fn scrub(&self, from: Option<Vec<u8>>) -> Result<Scrubbed, String> {
        self.disk.scrub(from).await
    }
}

struct SimState {
    disk: SimDisk,
    visible: MemoryStorage,
    synced: Arc<MemoryStorage>,
}

impl Storage for SimState {
    fn get(&self, key: Key) -> Option<Vec<u8>> {
        self.visible.get(key)
    }

    fn scan(&self, from: Key, limit: usize) -> Vec<(u128, Vec<u8>)> {
        self.visible.scan(from, limit)
    }

    fn damaged(&self, cause: &str) -> ! {
        self.visible.damaged(cause)
    }
}

#[async_trait]
impl StateDisk for SimState {
    async fn write(&self, changes: Changes) {
        changes.written.iter().for_each(|(_, bytes)| self.disk.0.upgrade.check_readable("a write to the state", bytes));
        self.visible.write(changes.clone());
        self.disk.0.unsynced_state.lock().push_back((self.synced.clone(), changes));
    }

    async fn sync(&self) {
        self.disk.take_time().await;
        let unsynced = std::mem::take(&mut *self.disk.0.unsynced_state.lock());
        unsynced.into_iter().for_each(|(synced, changes)| synced.write(changes));
    }

    async fn export(&self) -> BoxStream<'static, Chunk> {
        let pairs: Chunk = self.visible.entries().clone().into_iter().collect();
        stream::iter(pairs).chunks(16).boxed()
    }

    async fn make_current(&self) {
        self.sync().await;
        self.disk.0.platter.lock().state = self.synced.clone();
        self.disk.take_time().await;
    }

    async fn reclaim(&self, _: u64) {}
}
