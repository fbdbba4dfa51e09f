//! A node's replica of one group: its [`Group`], managed by what the other members report, and its calls to the leader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use warren_format::peer::{Addressee, Call};
use warren_format::{Form, decode};
use warren_ids::{GroupId, NodeId};
use warren_store::{Disk, Identity, StateDisk};

use crate::node::NodeShared;
use crate::peer::only_reply;
use crate::read_barrier::IndexCalls;
use crate::{
    Application, CallError, ChangeError, Config, Frames, Group, GroupRef, PeerStatus, Stop, Target, Timeouts,
    TrafficClass,
};

/// A node's replica of the catalog, or of a data group.
pub struct Replica {
    pub(crate) id: GroupId,
    pub(crate) config: Arc<Config>,
    pub(crate) shared: Arc<NodeShared>,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) group: Arc<Group>,
    /// What each other node has last said of its replica.
    pub(crate) statuses: Mutex<BTreeMap<NodeId, PeerStatus>>,
    /// How long this node's disk, processor or state machine has lately kept work waiting.
    pub(crate) delay: Mutex<Duration>,
    pub(crate) target: Mutex<Option<Target>>,
    /// How much had been appended to the log when the last checkpoint began.
    pub(crate) bytes_at_checkpoint: AtomicU64,
    pub(crate) index_calls: Mutex<IndexCalls>,
}

impl Replica {
    pub(crate) async fn start(
        id: GroupId,
        shared: Arc<NodeShared>,
        disk: Arc<dyn Disk>,
        state: Arc<dyn StateDisk>,
        application: Arc<dyn Application>,
    ) -> Result<Arc<Self>, Stop> {
        Ok(Arc::new(Self {
            id,
            group: Group::start(id, shared.clone(), disk.clone(), state, application).await?,
            config: shared.config.clone(),
            shared,
            disk,
            statuses: Mutex::default(),
            delay: Mutex::default(),
            target: Mutex::default(),
            bytes_at_checkpoint: AtomicU64::new(0),
            index_calls: Mutex::default(),
        }))
    }

    /// Does the replica's own work, until the node cannot go on.
    pub async fn run(&self) -> Stop {
        tokio::select! {
            biased;
            cause = self.group.log.loss() => Stop::Disputed(cause),
            stop = self.group.raft_failure() => stop,
            never = self.replace_dead_leaders() => match never {},
            never = self.watch_leadership() => match never {},
            never = self.reconcile_membership() => match never {},
            never = self.compact() => match never {},
            never = self.rest_when_idle() => match never {},
        }
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn group_ref(&self) -> GroupRef {
        GroupRef { id: self.id, incarnation: self.identity().cluster.unwrap_or_default() }
    }

    pub(crate) fn is_catalog(&self) -> bool {
        self.id == GroupId::CATALOG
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
            let (address, class) = (self.group.network.address_of(member), TrafficClass::of(&call));
            only_reply(self.group.network.stream(&address, class, to, call, rest).await?).await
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
}
