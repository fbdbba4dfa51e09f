//! A disk that takes time to sync, and in a crash loses some or all of what it has not synced.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use warren_core::storage::{Changes, Key, MemoryStorage, Storage};
use warren_core::{NodeId, Version};
use warren_store::{Chunk, Disk, Identity, LogChange, LogDisk, Note, OnSynced, StateDisk};

use crate::dice::{pause_ms, within};
use crate::upgrade::Upgrade;

/// What survives a crash.
pub struct Platter {
    pub identity: Identity,
    pub version: Version,
    entries: BTreeMap<u64, Vec<u8>>,
    notes: BTreeMap<Note, Vec<u8>>,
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

    fn write_log(&mut self, changes: Vec<LogChange>) {
        for change in changes {
            match change {
                LogChange::Append(index, entry) => drop(self.entries.insert(index, entry)),
                LogChange::Remove(indexes) => self.entries.retain(|index, _| !indexes.contains(index)),
                LogChange::Note(note, value) => drop(self.notes.insert(note, value)),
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
    slowest_sync_ms: AtomicU64,
    unsynced_log: Mutex<VecDeque<(Vec<LogChange>, OnSynced)>>,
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
            slowest_sync_ms: AtomicU64::new(3),
            unsynced_log,
            unsynced_state,
        }))
    }

    pub fn set_slowest_sync(&self, ms: u64) {
        self.0.slowest_sync_ms.store(ms, Ordering::Relaxed);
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
        pause_ms(0..self.0.slowest_sync_ms.load(Ordering::Relaxed)).await;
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
            if let LogChange::Append(_, bytes) | LogChange::Note(_, bytes) = change {
                self.0.upgrade.check_readable("a write to the log", bytes);
            }
        }
        self.0.unsynced_log.lock().push_back((changes, on_synced));
        if self.0.unsynced_log.lock().len() > 1 {
            return;
        }
        let disk = self.clone();
        tokio::spawn(async move {
            disk.take_time().await;
            let synced = std::mem::take(&mut *disk.0.unsynced_log.lock());
            for (changes, on_synced) in synced {
                disk.0.platter.lock().write_log(changes);
                on_synced();
            }
        });
    }

    fn note(&self, note: Note) -> Option<Vec<u8>> {
        self.0.platter.lock().notes.get(&note).cloned()
    }

    fn last_entry(&self) -> Option<Vec<u8>> {
        self.0.platter.lock().entries.values().next_back().cloned()
    }

    async fn read(&self, indexes: Range<u64>, _: usize) -> Vec<Vec<u8>> {
        self.take_time().await;
        // Short reads, as large entries would cause.
        self.0
            .platter
            .lock()
            .entries
            .range(indexes)
            .take(within(1..200) as usize)
            .map(|(_, entry)| entry.clone())
            .collect()
    }

    fn disk_bytes(&self) -> u64 {
        self.0.platter.lock().entries.values().map(|entry| entry.len() as u64).sum()
    }

    async fn reclaim(&self, _: u64) {}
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
