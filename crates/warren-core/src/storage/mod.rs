//! How the owners keep their state in the stored map.
//!
//! Changes gather in memory until the machine is asked for them. When that happens is up to each replica, and never
//! alters a result.

mod line;
mod paged_map;
mod paged_queue;
mod records;
mod rising_map;

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_format::state::Root;
use warren_format::{Convert, Version};
use warren_kv::{Changes, Key, Storage};

pub(crate) use line::Line;
pub(crate) use paged_map::{Due, MemorySize, PagedKey, PagedMap};
pub(crate) use paged_queue::PagedQueue;
pub(crate) use records::{Record, Records};

/// The keyspaces that the machine uses. `warren_format::state::space` says what each holds.
pub(crate) mod spaces {
    use warren_format::state::space;
    use warren_kv::Keyspace;

    pub const ROOT: Keyspace = Keyspace(space::ROOT);
    pub const VHOSTS: Keyspace = Keyspace(space::VHOSTS);
    pub const USERS: Keyspace = Keyspace(space::USERS);
    pub const EXCHANGES: Keyspace = Keyspace(space::EXCHANGES);
    pub const QUEUES: Keyspace = Keyspace(space::QUEUES);
    pub const BINDINGS: Keyspace = Keyspace(space::BINDINGS);
    pub const CONNECTIONS: Keyspace = Keyspace(space::CONNECTIONS);
    pub const CHANNELS: Keyspace = Keyspace(space::CHANNELS);
    pub const CONSUMERS: Keyspace = Keyspace(space::CONSUMERS);
    pub const TRASH: Keyspace = Keyspace(space::TRASH);
    pub const COPIES: Keyspace = Keyspace(space::COPIES);
    pub const CONTENTS: Keyspace = Keyspace(space::CONTENTS);
    pub const DEDUP_ENTRIES: Keyspace = Keyspace(space::DEDUP_ENTRIES);
    pub const DEDUP_ENDINGS: Keyspace = Keyspace(space::DEDUP_ENDINGS);
    pub const ACK_TIMEOUTS: Keyspace = Keyspace(space::ACK_TIMEOUTS);
    pub const UNROUTED: Keyspace = Keyspace(space::UNROUTED);
    pub const COMMAND_LINES: Keyspace = Keyspace(space::COMMAND_LINES);
    pub const TRANSACTIONS: Keyspace = Keyspace(space::TRANSACTIONS);
    pub const IMPORTS: Keyspace = Keyspace(space::IMPORTS);
    pub const LINKS: Keyspace = Keyspace(space::LINKS);
    pub const KEY_TIMERS: Keyspace = Keyspace(space::KEY_TIMERS);

    /// The keyspace of a record's paged map.
    pub fn numbered(number: u64) -> Keyspace {
        Keyspace(space::NUMBERED + number)
    }
}

/// Holds the root: the state that belongs to no record. Each owner has some of its fields.
pub(crate) const ROOT_KEY: Key = spaces::ROOT.key(0);

#[cfg(test)]
thread_local! {
    /// How often this thread has used a record or a paged value. Tests compare that with the work that was charged.
    pub(crate) static TOUCHES: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

fn count_touch() {
    #[cfg(test)]
    TOUCHES.set(TOUCHES.get() + 1);
}

/// Why encoding a stored value cannot fail.
const WITHIN_VERSION: &str = "nothing of a version is used before the switch to it";

/// A stored state, for the owners to load themselves from.
pub(crate) struct Loader {
    pub disk: Disk,
    /// Missing in an empty state.
    root: Option<Root>,
}

impl Loader {
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        let root = storage.get(ROOT_KEY).map(|bytes| warren_format::decode(&bytes)).transpose();
        let root = root.unwrap_or_else(|error| storage.damaged(&format!("its root does not decode: {error}")));
        Self { disk: Disk { storage, removed: BTreeSet::new(), held_bytes: 0 }, root }
    }

    /// One field of the root, or its default in an empty state.
    pub fn field<T: Convert<Form: Clone> + Default>(&self, field: impl FnOnce(&Root) -> &T::Form) -> T {
        let Some(root) = &self.root else { return T::default() };
        T::from_form(field(root).clone())
            .unwrap_or_else(|error| self.disk.damaged(&format!("its root does not decode: {error}")))
    }
}

/// Gathers a batch of changes, and writes their values in one version.
pub(crate) struct Encoder {
    /// Each owner fills in its own fields.
    pub root: Root,
    changes: Changes,
    version: Version,
}

impl Encoder {
    pub fn put(&mut self, key: Key, value: &impl Convert) {
        self.changes.written.push((key, value.to_bytes(self.version).expect(WITHIN_VERSION)));
    }

    /// Adds the root, in the version that it names. Just after a switch, that is later than the other values'.
    pub fn finish(mut self) -> Changes {
        let root = warren_format::encode(&self.root, self.root.version).expect(WITHIN_VERSION);
        self.changes.written.push((ROOT_KEY, root));
        self.changes
    }
}

/// The storage as the machine sees it: with what it has removed since it last handed over its changes.
pub(crate) struct Disk {
    storage: Arc<dyn Storage>,
    removed: BTreeSet<Key>,
    /// Roughly the memory that paged maps hold now, and will give up with their changes.
    held_bytes: usize,
}

impl Disk {
    const REMOVAL_BYTES: usize = 64;

    fn get<V: Convert>(&self, key: Key) -> Option<V> {
        if self.removed.contains(&key) { None } else { Some(self.decode(key, &self.storage.get(key)?)) }
    }

    fn decode<V: Convert>(&self, key: Key, bytes: &[u8]) -> V {
        V::from_bytes(bytes).unwrap_or_else(|error| self.damaged(&format!("{key:?} does not decode: {error}")))
    }

    pub fn damaged(&self, cause: &str) -> ! {
        self.storage.damaged(cause)
    }

    /// What has been stored, which lacks the changes that have not been taken yet.
    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes + self.removed.len() * Self::REMOVAL_BYTES
    }

    /// Begins a batch of changes, to which every owner must then add its own.
    pub fn begin_changes(&mut self, version: Version) -> Encoder {
        self.held_bytes = 0;
        let changes = Changes { removed: std::mem::take(&mut self.removed), written: Vec::new() };
        Encoder { root: Root::default(), changes, version }
    }
}
