//! A node of the cluster: its identity and disk, what it knows of its peers, and its calls to the leader.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use warren_format::peer::{Addressee, Call};
use warren_format::{Form, decode};
use warren_store::{Disk, Identity};

use crate::clock::WallClock;
use crate::monitor::PeerMonitor;
use crate::peer::only_reply;
use crate::{Application, CallError, Frames, Group, Peers, ScrubPace, ScrubReport, Timeouts, TrafficClass};

/// The pause before a call to the leader is tried again.
pub(crate) const RETRY: Duration = Duration::from_millis(10);

/// A node's settings for replication.
pub struct Config {
    pub peers: Peers,
    /// The state is synced, and the log purged, each time that it has grown by this much.
    pub checkpoint_bytes: u64,
    /// The most log that is kept for a member that lags. Past that, it gets a snapshot.
    pub retention_bytes: u64,
    pub scrub: ScrubPace,
    pub wall_clock: WallClock,
}

/// Why a node cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    /// The node may set its data aside, and join as a new member.
    #[error("this node's data is of a member that was removed from the cluster")]
    Removed,
    /// The data is not as it was written. The node may get a new copy from the others.
    #[error("{0}")]
    Damaged(String),
    /// The data is whole, but disagrees with the cluster's. It may be the only good copy, and must be kept.
    #[error("{0}")]
    Disputed(String),
    #[error("{0}")]
    Failed(String),
}

impl Stop {
    pub(crate) fn from_cause(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

/// Why a change to the cluster's members, leader or version has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    /// The change was not made, for a reason that trying again will not remove. The text comes from the leader.
    #[error("{0}")]
    Refused(String),
    /// No answer has come. The change may have been made, and may be tried again.
    #[error(transparent)]
    Unconfirmed(#[from] CallError),
}

/// This process as a member of the cluster. It monitors the other nodes, and manages its [`Group`] according to what
/// they report.
pub struct Node {
    pub(crate) config: Config,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) group: Arc<Group>,
    pub(crate) monitor: PeerMonitor,
    pub(crate) scrubbed: parking_lot::Mutex<ScrubReport>,
    pub(crate) refusal_logged_at: parking_lot::Mutex<Option<tokio::time::Instant>>,
}

impl Node {
    /// Starts Raft. The caller must then [`Self::serve`] the peers, and [`Self::run`] the rest.
    pub async fn start(
        config: Config,
        disk: Arc<dyn Disk>,
        application: Arc<dyn Application>,
    ) -> Result<Arc<Self>, Stop> {
        let group = Group::start(&config, disk.clone(), application).await?;
        Ok(Arc::new(Self {
            config,
            disk,
            group,
            monitor: PeerMonitor::default(),
            scrubbed: Default::default(),
            refusal_logged_at: Default::default(),
        }))
    }

    /// Does the node's own work, until it cannot go on.
    pub async fn run(&self) -> Stop {
        tokio::select! {
            biased;
            cause = self.group.log.loss() => Stop::Disputed(cause),
            stop = self.group.raft_failure() => stop,
            stop = self.join_or_bootstrap() => stop,
            stop = self.watch_peers() => stop,
            stop = self.scrub() => stop,
            never = self.watch_leadership() => match never {},
            never = self.reconcile_membership() => match never {},
            never = self.compact() => match never {},
        }
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn timeouts(&self) -> Timeouts {
        self.config.peers.timeouts
    }

    pub fn identity(&self) -> Identity {
        self.disk.identity()
    }

    /// Makes one call to the leader, which may be this node. It fails as soon as the leader changes.
    pub(crate) async fn ask_leader<T: Form>(&self, call: Call, rest: Frames) -> Result<T, CallError> {
        let metrics = self.group.raft.server_metrics().borrow_watched().clone();
        let ask = async {
            let leader = metrics.current_leader.ok_or_else(|| CallError::from_cause("the cluster has no leader"))?;
            if leader == metrics.id {
                return Ok(decode(&self.answer(call, rest).await?)?);
            }
            let member = metrics
                .membership_config
                .get_node(&leader)
                .ok_or_else(|| CallError::from_cause("the leader is unknown"))?;
            let to = self.identity().cluster.map(|cluster| Addressee { cluster, raft_id: leader });
            let class = if matches!(call, Call::Propose) { TrafficClass::Bulk } else { TrafficClass::Control };
            only_reply(self.group.network.stream(self.config.peers.address_of(member), class, to, call, rest).await?)
                .await
        };
        tokio::select! {
            biased;
            reply = ask => reply,
            () = self.group.leader_change(metrics.vote) => Err(CallError::from_cause("the leader has changed")),
        }
    }

    /// Makes a call that the leader may refuse.
    pub(crate) async fn ask_leader_to_change(&self, call: Call) -> Result<(), ChangeError> {
        let answer: Result<(), String> = self.ask_leader(call, stream::empty().boxed()).await?;
        answer.map_err(ChangeError::Refused)
    }

    /// Has the leader commit one entry. After an error it may be committed all the same.
    pub async fn propose(&self, entry: impl Into<Bytes>) -> Result<(), CallError> {
        self.ask_leader(Call::Propose, stream::iter([entry.into()]).boxed()).await
    }

    /// Waits until this node has applied all that was committed before the call. That takes a majority.
    pub async fn read_barrier(&self) {
        let index: u64 = loop {
            match self.ask_leader(Call::ReadIndex, stream::empty().boxed()).await {
                Ok(index) => break index,
                Err(_) => tokio::time::sleep(2 * RETRY).await,
            }
        };
        let mut metrics = self.group.raft.data_metrics();
        while metrics.borrow_watched().last_applied.next_index() <= index {
            if metrics.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}
