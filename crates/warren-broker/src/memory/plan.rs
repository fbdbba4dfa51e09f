//! How a node shares out its memory limit.

const MIB: u64 = 1 << 20;
/// The shares are in parts of this many, which is the limit in MiB of a node that is given 512 MiB.
const PARTS: u64 = 358;

/// The shares of `limits.memory`. The rest is for the machine, the log's tail and the connections themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryPlan {
    /// What may wait for clients in memory.
    pub held_bytes: usize,
    /// Large bodies on their way to the log.
    pub incoming_bytes: usize,
    /// The machine's changes that have yet to be written to the state.
    pub unstored_bytes: usize,
    /// RocksDB's buffers and caches.
    pub store_bytes: u64,
}

impl MemoryPlan {
    /// Each share has a floor, so that a node with a very low limit still works.
    pub fn within(limit_bytes: u64) -> Self {
        let share = |parts: u64, least_mib: u64| (limit_bytes / PARTS * parts).max(least_mib * MIB);
        let in_memory = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        Self {
            held_bytes: in_memory(share(40, 8)),
            incoming_bytes: in_memory(share(32, 4)),
            unstored_bytes: in_memory(share(11, 1).min(16 * MIB)),
            store_bytes: share(100, 16),
        }
    }

    /// The unstored changes of one data group, of which a node may have a dozen.
    pub(crate) fn group_unstored_bytes(&self) -> usize {
        self.unstored_bytes.min(self.held_bytes / 16)
    }

    /// The effects that a node's replicas together keep as they are for feeds. More are held like a client's output.
    pub(crate) fn feed_bytes(&self) -> usize {
        self.held_bytes / 2
    }

    /// The history of depths and totals, beside what is held.
    pub(crate) fn history_bytes(&self) -> usize {
        (self.held_bytes / 4).min(128 << 20)
    }

    /// What all connections together may borrow for large buffers, beside what is held.
    pub(super) fn buffer_bytes(&self) -> usize {
        self.held_bytes / 4
    }
}
