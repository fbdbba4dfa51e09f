//! The machine as Raft's application, and what this node tells its peers of itself.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use warren_core::{Epoch, Name, NodeId};
use warren_format::{Convert, Version, convert, peer};
use warren_kv::{Changes, Storage};
use warren_raft::{Application, ApplicationError, AppliedRun, Stamped, Status};

use crate::machine_task::{MachineOwner, MachineTask, Published};
use crate::memory::Memory;
use crate::resources::Usage;
use crate::{Alarms, Config, VERSION};

/// This process, as the place where the machine runs.
pub(crate) struct Host {
    pub node: NodeId,
    /// Tells this process from earlier ones of the same node.
    pub nonce: u64,
    /// The newest version that this node knows.
    pub newest: Version,
    pub task: MachineTask,
    memory: Arc<Memory>,
    pub published: Arc<Published>,
    pub local_alarms: Mutex<Alarms>,
    pub usage: Mutex<Usage>,
}

/// What nodes tell each other, beside their replica's status.
#[derive(Clone, Debug)]
pub(crate) struct NodeInfo {
    pub nonce: u64,
    pub epoch: Option<Epoch>,
    pub alarms: Alarms,
    pub newest_version: Version,
    /// The release number of its binary.
    pub build: Name,
    pub usage: Usage,
}

convert! {
    struct NodeInfo as peer::NodeInfo { nonce, epoch, alarms, newest_version, build, usage }
    struct Alarms as peer::Alarms { memory, disk }
    struct Usage as peer::Usage {
        memory_bytes, memory_limit_bytes, free_disk_bytes, free_disk_limit_bytes, files, files_limit, uptime_ms,
    }
}

impl NodeInfo {
    pub fn of(status: &Status) -> Option<Self> {
        Self::from_bytes(&status.note).ok()
    }
}

impl Host {
    pub fn new(node: NodeId, newest: Version, config: &Config) -> Self {
        let published = Arc::<Published>::default();
        Self {
            node,
            nonce: warren_raft::random(),
            newest,
            task: MachineTask::spawn(
                &config.machine_runtime,
                node,
                newest,
                config.memory.plan().unstored_bytes,
                published.clone(),
            ),
            published,
            memory: config.memory.clone(),
            local_alarms: Mutex::default(),
            usage: Mutex::default(),
        }
    }

    /// Grows with each change to users, permissions or virtual hosts.
    pub fn access_generation(&self) -> u64 {
        self.published.access_generation.load(Ordering::Acquire)
    }
}

impl Application for Host {
    fn load(&self, storage: Arc<dyn Storage>) -> BoxFuture<'_, Result<(), ApplicationError>> {
        Box::pin(self.task.run(|owner| Ok(owner.load(storage)?)))
    }

    fn apply(&self, entries: Vec<Stamped>) -> BoxFuture<'_, Result<AppliedRun, ApplicationError>> {
        Box::pin(async move {
            // Entries make deliveries, which take memory.
            self.memory.room().await;
            self.task.run(move |owner| Ok(owner.apply(&entries)?)).await
        })
    }

    fn take_changes(&self) -> BoxFuture<'_, Changes> {
        Box::pin(self.task.run(MachineOwner::take_changes))
    }

    fn wants_storing(&self) -> bool {
        self.published.wants_storing.load(Ordering::Relaxed)
    }

    fn version(&self) -> Version {
        *self.published.version.borrow()
    }

    fn live_bytes(&self) -> u64 {
        self.published.live_bytes.load(Ordering::Relaxed)
    }

    fn now_ms(&self) -> u64 {
        self.published.now_ms.load(Ordering::Relaxed)
    }

    fn note(&self) -> Bytes {
        let epoch = self.published.epoch.borrow().as_ref().map(|handle| handle.epoch);
        let note = NodeInfo {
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
