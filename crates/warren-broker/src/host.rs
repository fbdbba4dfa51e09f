//! Hosts the machine for the replica: applies entries, and passes their effects to this node's clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use warren_core::effect::Audience;
use warren_core::storage::{Changes, MemoryStorage, Storage};
use warren_core::{Epoch, Machine, Name, NodeId, SkippedBatch, Unusable};
use warren_format::{Convert, Version, convert, peer};
use warren_raft::{Application, Status};

use crate::metrics::METRICS;
use crate::resources::Usage;
use crate::tenure::Tenure;
use crate::{Alarms, VERSION};

pub(crate) struct Host {
    pub node: NodeId,
    /// Tells this process from earlier ones of the same node.
    pub nonce: u64,
    pub machine: Mutex<Machine>,
    unstored_bytes: usize,
    /// The newest version that this node knows.
    pub newest: Version,
    /// Changed only while `machine` is locked.
    pub tenure: watch::Sender<Option<Arc<Tenure>>>,
    pub deadline_ms: watch::Sender<Option<u64>>,
    pub local_alarms: Mutex<Alarms>,
    pub usage: Mutex<Usage>,
    // Copies that can be read without waiting for an entry to be applied.
    pub access_version: AtomicU64,
    pub version: watch::Sender<Version>,
    now_ms: AtomicU64,
}

/// What nodes tell each other, beside their replica's status.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    pub nonce: u64,
    pub epoch: Option<Epoch>,
    pub alarms: Alarms,
    pub newest_version: Version,
    /// The release number of its binary.
    pub build: Name,
    pub usage: Usage,
}

convert! {
    struct Note as peer::Note { nonce, epoch, alarms, newest_version, build, usage }
    struct Alarms as peer::Alarms { memory, disk }
    struct Usage as peer::Usage {
        memory_bytes, memory_limit_bytes, free_disk_bytes, free_disk_limit_bytes, files, files_limit, uptime_ms,
    }
}

impl Note {
    pub fn of(status: &Status) -> Option<Self> {
        Self::from_bytes(&status.note).ok()
    }
}

impl Host {
    pub fn new(node: NodeId, unstored_bytes: usize, newest: Version) -> Self {
        let machine = Machine::load(Arc::new(MemoryStorage::default())).expect("an empty state has no version");
        Self {
            node,
            nonce: warren_raft::random(),
            machine: Mutex::new(machine),
            unstored_bytes,
            newest,
            tenure: Default::default(),
            deadline_ms: Default::default(),
            local_alarms: Mutex::default(),
            usage: Mutex::default(),
            access_version: AtomicU64::new(0),
            version: Default::default(),
            now_ms: AtomicU64::new(0),
        }
    }

    /// Closes the node's clients.
    pub fn end_tenure(&self, cause: &str) {
        if let Some(tenure) = self.tenure.send_replace(None) {
            tenure.end(cause);
        }
    }

    fn publish_readings(&self, machine: &Machine) {
        self.now_ms.store(machine.now_ms(), Ordering::Relaxed);
        self.access_version.store(machine.access_version(), Ordering::Release);
        self.version.send_if_modified(|known| std::mem::replace(known, machine.version()) != machine.version());
        let deadline_ms = machine.next_deadline_ms();
        self.deadline_ms.send_if_modified(|known| std::mem::replace(known, deadline_ms) != deadline_ms);
    }
}

impl Application for Host {
    fn load(&self, storage: Arc<dyn Storage>) -> Result<(), String> {
        let loaded = Machine::load(storage).map_err(|error| error.to_string())?;
        let mut machine = self.machine.lock();
        *machine = loaded;
        self.end_tenure("this node fell behind, and has missed events");
        self.publish_readings(&machine);
        Ok(())
    }

    fn apply(&self, at_ms: u64, entry: &[u8]) -> Result<u64, String> {
        let mut machine = self.machine.lock();
        let tenure = self.tenure.borrow().clone();
        let audience = tenure.as_ref().map_or(Audience::Nobody, |tenure| Audience::Epoch(tenure.epoch));
        let effects = machine.apply(at_ms, entry, audience).map_err(|error| error.to_string())?;
        if machine.version() > self.newest {
            return Err(Unusable::Version(machine.version()).to_string());
        }
        if let Some(SkippedBatch { epoch, expected, found }) = machine.skipped_batch() {
            METRICS.skipped_batches.inc();
            tracing::warn!(%epoch, expected, found, "a batch skips a number: unless the leader has just changed, the log has a hole");
        }
        if machine.has_just_switched() {
            tracing::info!(version = %machine.version(), "the cluster has switched: older builds can no longer be members");
        }
        self.publish_readings(&machine);
        if let Some(tenure) = tenure {
            match machine.lease(self.node).filter(|lease| lease.live && lease.epoch == tenure.epoch) {
                Some(lease) => {
                    tenure.proposer.mark_applied(lease.sequence, lease.commands_done);
                    METRICS.count_entry(machine.tally(), &effects);
                    tenure.post(effects, lease.sequence);
                }
                None => self.end_tenure("the cluster has ended this node's lease"),
            }
        }
        Ok(machine.digest())
    }

    fn version(&self) -> Version {
        *self.version.borrow()
    }

    fn wants_storing(&self) -> bool {
        let machine = self.machine.lock();
        machine.unstored_bytes() > self.unstored_bytes || machine.has_just_switched()
    }

    fn take_changes(&self) -> Changes {
        self.machine.lock().take_changes()
    }

    fn live_bytes(&self) -> u64 {
        self.machine.lock().stored_bytes()
    }

    fn now_ms(&self) -> u64 {
        self.now_ms.load(Ordering::Relaxed)
    }

    fn note(&self) -> Bytes {
        let epoch = self.tenure.borrow().as_ref().map(|tenure| tenure.epoch);
        let note = Note {
            nonce: self.nonce,
            epoch,
            alarms: *self.local_alarms.lock(),
            newest_version: self.newest,
            build: VERSION.into(),
            usage: *self.usage.lock(),
        };
        note.to_bytes(self.version()).expect("a note is the same in every version").into()
    }
}
