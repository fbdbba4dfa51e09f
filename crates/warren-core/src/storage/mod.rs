//! How the machine keeps its state: an ordered map that it reads at any time and changes only in whole batches.
//!
//! Changes gather in memory, and [`Machine::take_changes`](crate::Machine::take_changes) hands them over. When
//! that happens is up to each replica, and never alters a result.

mod memory;
mod records;
mod shelf;
mod timetable;

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_format::state::{self, space};
use warren_format::{Convert, DecodeError, Version};

pub use memory::MemoryStorage;
pub(crate) use records::{Record, Records};
pub(crate) use shelf::{Shelf, ShelfKey, Weighed};
pub(crate) use timetable::{Due, Timetable};

/// A run of keys that holds one kind of value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Space(pub u64);

impl Space {
    /// Left to the layer that stores the machine, for its own position in the log.
    pub const HOST: Self = Self(space::HOST);
    pub(crate) const ROOT: Self = Self(space::ROOT);
    pub(crate) const VHOSTS: Self = Self(space::VHOSTS);
    pub(crate) const USERS: Self = Self(space::USERS);
    pub(crate) const EXCHANGES: Self = Self(space::EXCHANGES);
    pub(crate) const QUEUES: Self = Self(space::QUEUES);
    pub(crate) const BINDINGS: Self = Self(space::BINDINGS);
    pub(crate) const CONNECTIONS: Self = Self(space::CONNECTIONS);
    pub(crate) const CHANNELS: Self = Self(space::CHANNELS);
    pub(crate) const CONSUMERS: Self = Self(space::CONSUMERS);
    pub(crate) const TRASH: Self = Self(space::TRASH);
    pub(crate) const COPIES: Self = Self(space::COPIES);
    pub(crate) const CONTENTS: Self = Self(space::CONTENTS);
    pub(crate) const SEEN: Self = Self(space::SEEN);
    pub(crate) const SEEN_ENDINGS: Self = Self(space::SEEN_ENDINGS);
    pub(crate) const ACK_TIMEOUTS: Self = Self(space::ACK_TIMEOUTS);
    pub(crate) const UNROUTED: Self = Self(space::UNROUTED);

    /// The space of the shelf with this number.
    pub(crate) fn numbered(number: u64) -> Self {
        Self(space::NUMBERED + number)
    }

    pub fn key(self, item: u128) -> Key {
        Key { space: self, item }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub space: Space,
    pub item: u128,
}

impl Key {
    pub(crate) const ROOT: Self = Self { space: Space::ROOT, item: 0 };
    pub(crate) const VERSION: Self = Self { space: Space::ROOT, item: 1 };
}

impl Convert for Key {
    type Form = state::Key;

    fn to_form(&self) -> Self::Form {
        (self.space.0, self.item)
    }

    fn from_form((space, item): Self::Form) -> Result<Self, DecodeError> {
        Ok(Space(space).key(item))
    }
}

/// To be stored all or nothing, removals first.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub removed: BTreeSet<Key>,
    pub written: Vec<(Key, Vec<u8>)>,
}

/// Gathers changes, and writes their values in one version.
pub(crate) struct Encoder {
    pub changes: Changes,
    pub version: Version,
}

impl Encoder {
    pub fn put(&mut self, key: Key, value: &impl Convert) {
        let bytes = value.to_bytes(self.version).expect("nothing of a version is used before the switch to it");
        self.changes.written.push((key, bytes));
    }
}

/// The stored state. Reads cannot fail: a replica must not guess, so one that cannot read has to stop.
pub trait Storage: Send + Sync {
    fn get(&self, key: Key) -> Option<Vec<u8>>;

    /// Up to `limit` items of `from`'s space, in order, starting at `from`.
    fn scan(&self, from: Key, limit: usize) -> Vec<(u128, Vec<u8>)>;

    /// Stops the node, because the stored state makes no sense.
    fn damaged(&self, cause: &str) -> !;
}

/// The version of a state, which may be too new for anything else in it to be read.
pub fn stored_version(storage: &dyn Storage) -> Version {
    let stored = storage.get(Key::VERSION).map(|bytes| Version::from_bytes(&bytes)).transpose();
    stored.unwrap_or_else(|error| storage.damaged(&format!("its version does not decode: {error}"))).unwrap_or_default()
}

/// The storage as the machine sees it: with what it has removed since it last handed over its changes.
pub(crate) struct Disk {
    storage: Arc<dyn Storage>,
    removed: BTreeSet<Key>,
    /// Roughly the memory that shelves hold now, and will give up with their changes.
    held_bytes: usize,
}

impl Disk {
    const REMOVAL_BYTES: usize = 64;

    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self { storage, removed: BTreeSet::new(), held_bytes: 0 }
    }

    pub fn get<V: Convert>(&self, key: Key) -> Option<V> {
        if self.removed.contains(&key) { None } else { Some(self.decode(key, &self.storage.get(key)?)) }
    }

    fn decode<V: Convert>(&self, key: Key, bytes: &[u8]) -> V {
        V::from_bytes(bytes).unwrap_or_else(|error| self.damaged(&format!("{key:?} does not decode: {error}")))
    }

    pub fn damaged(&self, cause: &str) -> ! {
        self.storage.damaged(cause)
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes + self.removed.len() * Self::REMOVAL_BYTES
    }

    /// Begins a batch of changes, to which every changed record and shelf must then add its own.
    pub fn begin_changes(&mut self, version: Version) -> Encoder {
        self.held_bytes = 0;
        Encoder { changes: Changes { removed: std::mem::take(&mut self.removed), written: Vec::new() }, version }
    }
}
