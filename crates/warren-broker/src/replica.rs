//! This node's replica of one group: Raft's part of it, and the machine as Raft's application.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use warren_core::{GroupId, Machine, Version};
use warren_kv::{Changes, Storage};
use warren_raft::{Application, ApplicationError, AppliedRun, Group, Replica, Stamped};

use crate::doctor::Examiner;
use crate::groups::Feeds;
use crate::host::Host;
use crate::machine_task::{MachineOwner, MachineTask, Outlet, Published};
use crate::memory::Memory;
use crate::reads::ReadTurns;
use crate::{Config, history};

/// A replica that this node runs.
pub(crate) struct LocalReplica {
    pub raft: Arc<Replica>,
    pub machine: Arc<MachineHost>,
    pub read_turns: ReadTurns,
    pub history: Mutex<history::Store>,
    pub examiner: Arc<tokio::sync::Mutex<Examiner>>,
    /// Cancelled once the node has given it up.
    pub retired: CancellationToken,
}

/// The place where one group's machine runs.
pub(crate) struct MachineHost {
    pub task: MachineTask,
    pub published: Arc<Published>,
    /// Only a data group has them.
    pub feeds: Option<Arc<Feeds>>,
    memory: Arc<Memory>,
    /// The catalog's status also tells of the node.
    speaks_for: Option<Arc<Host>>,
}

impl LocalReplica {
    pub fn new(raft: Arc<Replica>, machine: Arc<MachineHost>) -> Arc<Self> {
        Arc::new(Self {
            raft,
            machine,
            read_turns: ReadTurns::default(),
            history: Mutex::default(),
            examiner: Arc::default(),
            retired: CancellationToken::new(),
        })
    }

    pub fn id(&self) -> GroupId {
        self.raft.group_ref().id
    }

    pub fn group(&self) -> &Group {
        self.raft.group()
    }

    pub fn published(&self) -> &Published {
        &self.machine.published
    }

    /// Asks the machine as it is, which may be behind.
    pub async fn query<T: Send + 'static>(&self, read: impl FnOnce(&Machine) -> T + Send + 'static) -> T {
        self.machine.task.query(read).await
    }
}

impl MachineHost {
    pub fn of_catalog(host: &Arc<Host>, config: &Config) -> Arc<Self> {
        let outlet = Outlet::OwnClients { node: host.node, commons: host.commons.clone() };
        let (published, unstored_bytes) = (host.published.clone(), config.memory.plan().unstored_bytes);
        Arc::new(Self {
            task: MachineTask::spawn(&config.machine_runtime, outlet, host.newest, unstored_bytes, published.clone()),
            published,
            feeds: None,
            memory: config.memory.clone(),
            speaks_for: Some(host.clone()),
        })
    }

    pub fn of_data_group(host: &Host, config: &Config, feeds: Arc<Feeds>) -> Arc<Self> {
        let outlet = Outlet::Feeds(feeds.clone());
        let (published, unstored_bytes) = (Arc::<Published>::default(), config.memory.plan().group_unstored_bytes());
        Arc::new(Self {
            task: MachineTask::spawn(&config.machine_runtime, outlet, host.newest, unstored_bytes, published.clone()),
            published,
            feeds: Some(feeds),
            memory: config.memory.clone(),
            speaks_for: None,
        })
    }
}

impl Application for MachineHost {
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
        self.speaks_for.as_ref().map(|host| host.note()).unwrap_or_default()
    }
}
