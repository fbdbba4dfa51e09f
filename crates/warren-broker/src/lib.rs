//! A node's protocol-neutral API: logins, sessions and their permissions, effects to consumers, and alarms.
//!
//! It joins the machine to the replica, and holds the node's lease. It must not know any wire format.

mod alarms;
mod cgroup;
mod cluster;
mod console_login;
mod definitions;
mod duties;
mod host;
mod lease;
mod line;
mod login;
pub mod metrics;
mod password;
mod permit;
mod publish;
mod queue_tools;
pub mod resources;
mod session;
mod tenure;
mod throttle;
mod upgrade;
mod yielding;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use warren_core::access::User;
use warren_core::command::Administration;
use warren_core::definitions::Definitions;
use warren_core::effect::Change;
use warren_core::{Error, ErrorKind, Machine, Name, NodeId};
use warren_raft::{Replica, Stop};
use warren_store::Disk;

pub use alarms::Alarms;
pub use cluster::{Build, NodeReport, node_name};
pub use line::{Line, channel_event};
pub use login::{Credentials, Login};
pub use password::Hashing;
pub use publish::{Incoming, redelivery_properties};
pub use queue_tools::{BROWSED_MESSAGES, BrowsedPage, RedriveProgress};
pub use session::{Events, Session};
pub use warren_raft::{Haste, MemberView, Role};

use host::Host;
use tenure::Tenure;

/// The RabbitMQ release whose behaviour Warren follows. Some clients refuse a server that reports a low version.
pub const RABBITMQ_VERSION: &str = "4.2.5";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How long a client waits for a node that is starting, or for a new leader, before it is sent elsewhere.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Config {
    /// Used only if this node gets to found the cluster's state.
    pub administrator: User,
    pub cluster_name: Name,
    /// For passwords that are set through this node.
    pub hashing: Hashing,
    pub max_message_bytes: u64,
    /// Changes wait in memory up to this size. A message that is acked before then is never written to the state.
    pub unstored_bytes: usize,
    /// Imported before the node takes clients, with where they are from.
    pub definitions: Option<(String, Definitions)>,
    /// How long every member runs a newer build before the cluster switches to its version unasked.
    pub finish_upgrade_after: Duration,
}

pub struct Broker {
    config: Config,
    host: Arc<Host>,
    replica: Arc<Replica>,
    /// Those of this node and of every live voter.
    alarms: watch::Sender<Alarms>,
    /// The definitions are imported.
    prepared: watch::Sender<bool>,
    stopping: watch::Sender<bool>,
    passwords: password::Checker,
    throttle: throttle::Throttle,
}

fn unavailable(cause: &str) -> Error {
    ErrorKind::Unavailable.because(cause)
}

impl Broker {
    /// The caller must then serve [`Self::replica`]'s peers, and [`Self::run`] it.
    pub async fn start(
        config: Config,
        replication: warren_raft::Config,
        disk: Arc<dyn Disk>,
    ) -> Result<Arc<Self>, Stop> {
        let host = Arc::new(Host::new(disk.identity().node, config.unstored_bytes, replication.peers.newest));
        let replica = Replica::start(replication, disk, host.clone()).await?;
        Ok(Arc::new(Self {
            prepared: watch::Sender::new(config.definitions.is_none()),
            config,
            host,
            replica,
            alarms: Default::default(),
            stopping: Default::default(),
            passwords: Default::default(),
            throttle: Default::default(),
        }))
    }

    /// Does the node's own work, until it cannot go on.
    pub async fn run(&self) -> Stop {
        tokio::select! {
            biased;
            never = self.hold_lease() => match never {},
            never = self.tick_when_due() => match never {},
            never = self.oversee() => match never {},
            never = self.switch_in_time() => match never {},
            stop = self.import_definitions() => stop,
            stop = self.replica.run() => stop,
        }
    }

    pub fn node(&self) -> NodeId {
        self.host.node
    }

    pub fn replica(&self) -> &Arc<Replica> {
        &self.replica
    }

    pub fn max_message_bytes(&self) -> u64 {
        self.config.max_message_bytes
    }

    pub fn hashing(&self) -> Hashing {
        self.config.hashing
    }

    /// The cluster's time. The machine's own stands still between entries.
    pub fn now_ms(&self) -> u64 {
        self.replica.now_ms()
    }

    /// Whether the node votes, has caught up, holds a lease and accepts clients.
    pub fn is_ready(&self) -> bool {
        self.tenure().is_ok()
    }

    fn tenure(&self) -> Result<Arc<Tenure>, Error> {
        if *self.stopping.borrow() {
            return Err(unavailable("this node is shutting down"));
        }
        if !*self.prepared.borrow() {
            return Err(unavailable("this node has yet to import its definitions"));
        }
        self.host.tenure.borrow().clone().ok_or_else(|| unavailable("this node is not in touch with a majority"))
    }

    /// Reads the local replica as it is. That works without a majority, and may be behind.
    pub fn read<T>(&self, read: impl FnOnce(&Machine) -> T) -> T {
        read(&self.host.machine.lock())
    }

    /// Waits until [`Self::read`] shows everything that was done before this call, on any node.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let caught_up = async {
            if !*self.stopping.borrow() {
                self.prepared.subscribe().wait_for(|prepared| *prepared).await.ok();
                self.host.tenure.subscribe().wait_for(Option::is_some).await.ok();
                self.replica.read_barrier().await;
            }
        };
        let in_time = timeout(PATIENCE, caught_up).await;
        self.tenure()?;
        in_time.map_err(|_| unavailable("the cluster has no leader"))
    }

    /// Changes virtual hosts, users, permissions or policies. The caller checks who may.
    pub async fn administer(&self, administration: Administration) -> Result<Change, Error> {
        let tenure = self.tenure()?;
        if self.version() < self.host.newest {
            self.switch_to(administration.needs()).await?;
        }
        tenure.administer(administration, self.version()).await
    }

    /// Leaves the cluster as gently as it can within four seconds. [`Self::run`] must go on meanwhile.
    pub async fn shut_down(&self) {
        const STEP: Duration = Duration::from_millis(750);
        self.stopping.send_replace(true);
        if self.replica.leader() == Some(self.node()) {
            timeout(STEP, self.replica.transfer_leadership(None)).await.ok();
        }
        let tenure = self.host.tenure.borrow().clone();
        if let Some(tenure) = tenure {
            timeout(2 * STEP, tenure.see_clients_off()).await.ok();
            timeout(STEP, self.end_epoch(tenure.epoch)).await.ok();
        }
        timeout(STEP, self.replica.shut_down()).await.ok();
    }
}
