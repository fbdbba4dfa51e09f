//! One node's replica of the log: starting it, writing to it, and reading from it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, LogIdOptionExt, SnapshotPolicy};
use warren_core::NodeId;
use warren_format::peer::{Addressee, Call};
use warren_format::{Form, decode};
use warren_store::{Disk, Identity};

use crate::clock::{LeaderClock, WallClock};
use crate::contact::Contact;
use crate::elections::Elections;
use crate::peer::{Network, only_reply};
use crate::storage::{Log, Shared, StateMachine};
use crate::survey::Survey;
use crate::types::{Raft, Types, Vote};
use crate::{Application, CallError, Frames, Lane, Peers, ScrubPace, ScrubReport, Timeouts};

/// The pause before a call to the leader is tried again.
pub(crate) const RETRY: Duration = Duration::from_millis(10);

pub struct Config {
    pub peers: Peers,
    /// The state is synced, and the log purged, each time that it has grown by this much.
    pub checkpoint_bytes: u64,
    /// The most log that is kept for a member that lags. Past that, it gets a snapshot.
    pub retention_bytes: u64,
    pub scrub: ScrubPace,
    pub wall_clock: WallClock,
}

/// Why a replica cannot go on.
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
    fn from_cause(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

pub struct Replica {
    pub(crate) raft: Raft,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) log: Log,
    pub(crate) state: Arc<Shared>,
    pub(crate) application: Arc<dyn Application>,
    pub(crate) config: Config,
    pub(crate) network: Network,
    pub(crate) survey: Survey,
    pub(crate) contact: Contact,
    pub(crate) scrubbed: parking_lot::Mutex<ScrubReport>,
    pub(crate) receiving_snapshot: tokio::sync::Mutex<()>,
    pub(crate) changing_members: tokio::sync::Mutex<()>,
    pub(crate) refusal_logged_at: parking_lot::Mutex<Option<tokio::time::Instant>>,
    clock: LeaderClock,
}

impl Replica {
    /// Starts Raft. The caller must then [`Self::serve`] the peers, and [`Self::run`] the rest.
    pub async fn start(
        config: Config,
        disk: Arc<dyn Disk>,
        application: Arc<dyn Application>,
    ) -> Result<Arc<Self>, Stop> {
        let log = Log::open(disk.clone()).map_err(Stop::from_cause)?;
        let machine =
            StateMachine::open(disk.clone(), application.clone(), config.peers.newest).map_err(Stop::from_cause)?;
        let state = machine.shared();
        if machine.applied().next_index() < log.purged().next_index() {
            return Err(Stop::Damaged("the state is older than the start of the log".into()));
        }
        log.verify().await.map_err(Stop::Damaged)?;
        log.learn_committed(machine.applied());
        let timeouts = config.peers.timeouts;
        let ms = |duration: Duration| duration.as_millis() as u64;
        let raft_config = openraft::Config {
            election_timeout_min: ms(timeouts.election),
            election_timeout_max: ms(timeouts.leader_lease()),
            heartbeat_interval: ms(timeouts.heartbeat),
            // A leader without a majority pauses its heartbeats, which would keep its last followers from voting.
            quorum_loss_probe_interval: Some(2 * ms(timeouts.leader_lease())),
            // A follower whose volume has gone back is sent what it lacks. `Elections` minds its vote meanwhile.
            allow_log_reversion: Some(true),
            // A node that was cut off must not unseat a working leader when it returns.
            enable_pre_vote: Some(true),
            // The state is not durable when applied, so a restarted leader does not know what was committed.
            enable_leader_restore: Some(false),
            // `housekeeping` does both, by bytes.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            max_payload_entries: 4096,
            ..Default::default()
        };
        let raft_config = Arc::new(raft_config.validate().map_err(Stop::from_cause)?);
        let elections = Arc::new(Elections::new(log.clone(), timeouts));
        let network = Network { peers: config.peers.clone(), disk: disk.clone(), elections };
        let raft = Raft::new(disk.identity().raft_id, raft_config, network.clone(), log.clone(), machine).await;
        let raft = raft.map_err(Stop::from_cause)?;
        // The core reports its metrics before it answers anything, and the replica reads its members from those.
        raft.is_initialized().await.map_err(Stop::from_cause)?;
        Ok(Arc::new(Self {
            raft,
            clock: LeaderClock::new(config.wall_clock.clone()),
            disk,
            log,
            state,
            application,
            config,
            network,
            survey: Survey::default(),
            contact: Contact::default(),
            scrubbed: Default::default(),
            receiving_snapshot: Default::default(),
            changing_members: Default::default(),
            refusal_logged_at: Default::default(),
        }))
    }

    /// Does the replica's own work, until it cannot go on.
    pub async fn run(&self) -> Stop {
        tokio::select! {
            biased;
            cause = self.log.loss() => Stop::Disputed(cause),
            stop = self.raft_failure() => stop,
            stop = self.take_part() => stop,
            stop = self.watch_peers() => stop,
            stop = self.scrub() => stop,
            never = self.watch_leadership() => match never {},
            never = self.tend_members() => match never {},
            never = self.keep_house() => match never {},
        }
    }

    async fn raft_failure(&self) -> Stop {
        let mut metrics = self.raft.server_metrics();
        while metrics.changed().await.is_ok() {}
        // Any call says why the core has stopped.
        Stop::from_cause(
            self.raft.is_initialized().await.err().map_or("Raft has stopped".into(), |fatal| fatal.to_string()),
        )
    }

    /// Stops Raft, after saving what the next start would otherwise replay.
    pub async fn shut_down(&self) {
        self.checkpoint().await;
        self.abandon().await;
    }

    /// Stops Raft at once.
    pub async fn abandon(&self) {
        self.raft.shutdown().await.ok();
    }

    /// Runs `read` at a moment when the application may read its storage from outside an entry. At others, its
    /// latest changes are on their way there, and it would take them for lost.
    pub async fn between_stores<T>(&self, read: impl FnOnce() -> T) -> T {
        let cut_short = self.state.storing.lock().await;
        if *cut_short { std::future::pending().await } else { read() }
    }

    pub fn timeouts(&self) -> Timeouts {
        self.config.peers.timeouts
    }

    pub fn identity(&self) -> Identity {
        self.disk.identity()
    }

    pub(crate) fn metrics<T>(&self, read: impl FnOnce(&openraft::RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// Whether this node is the leader, and has lately heard from a majority.
    pub fn is_leading(&self) -> bool {
        let lately = |acked: openraft::TokioInstant| acked.elapsed() < self.timeouts().leader_lease();
        self.metrics(|metrics| {
            let alone = metrics.membership_config.voter_ids().all(|id| id == metrics.id);
            metrics.state.is_leader() && (alone || metrics.last_quorum_acked.is_some_and(|acked| lately(*acked)))
        })
    }

    /// The time that the next entry would be stamped with, if this node leads.
    pub fn now_ms(&self) -> u64 {
        self.clock.now_ms(self.metrics(|metrics| metrics.current_term), self.application.now_ms())
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.metrics(|metrics| Some(metrics.membership_config.get_node(&metrics.current_leader?)?.node))
    }

    /// Resolves once this node's view of who leads differs from `known`.
    async fn leader_change(&self, known: Vote) {
        let mut metrics = self.raft.server_metrics();
        while metrics.borrow_watched().vote == known {
            if metrics.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Makes one call to the leader, which may be this node. It fails as soon as the leader changes.
    pub(crate) async fn ask_leader<T: Form>(&self, call: Call, rest: Frames) -> Result<T, CallError> {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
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
            let lane = if matches!(call, Call::Propose) { Lane::Bulk } else { Lane::Control };
            only_reply(self.network.stream(self.config.peers.address_of(member), lane, to, call, rest).await?).await
        };
        tokio::select! {
            biased;
            reply = ask => reply,
            () = self.leader_change(metrics.vote) => Err(CallError::from_cause("the leader has changed")),
        }
    }

    /// Has the leader commit one entry. After an error it may be committed all the same.
    pub async fn propose(&self, entry: impl Into<Bytes>) -> Result<(), CallError> {
        self.ask_leader(Call::Propose, stream::iter([entry.into()]).boxed()).await
    }

    /// Waits until this replica has applied all that was committed before the call. That takes a majority.
    pub async fn read_barrier(&self) {
        let index: u64 = loop {
            match self.ask_leader(Call::ReadIndex, stream::empty().boxed()).await {
                Ok(index) => break index,
                Err(_) => tokio::time::sleep(2 * RETRY).await,
            }
        };
        let mut metrics = self.raft.data_metrics();
        while metrics.borrow_watched().last_applied.next_index() <= index {
            if metrics.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}
