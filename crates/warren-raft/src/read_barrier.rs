//! The read barrier, after which a replica has all that was committed before it. It takes a majority, but no fsync.
//!
//! It asks the leader for Raft's *read index*, and waits until that is applied. Concurrent readers share the calls.

use std::sync::Arc;

use futures::future::{BoxFuture, Shared, WeakShared};
use futures::{FutureExt, StreamExt, stream};
use openraft::async_runtime::WatchReceiver;
use openraft::{LogIdOptionExt, ReadPolicy};
use tokio::time::{sleep, timeout};
use warren_format::Version;
use warren_format::peer::Call;

use crate::forms::RaftValue;
use crate::node::RETRY;
use crate::types::{RaftId, Vote, is_joint};
use crate::{CallError, Replica};

type IndexCall = BoxFuture<'static, u64>;

/// The calls for the read index that readers wait for. Any of its readers drives a call, and it ends with the last.
#[derive(Default)]
pub(crate) struct IndexCalls {
    running: Option<WeakShared<IndexCall>>,
    /// It begins once the running one has ended. A new reader may join only this one, since the other's answer may
    /// be from before that reader came.
    next: Option<WeakShared<IndexCall>>,
}

impl Replica {
    /// Waits until this node has applied all that was committed before the call.
    pub async fn read_barrier(self: &Arc<Self>) {
        self.wait_until_applied(self.next_index_call().await).await;
    }

    /// The same, with a call of its own.
    pub(crate) async fn unshared_read_barrier(&self) {
        self.wait_until_applied(self.read_index().await).await;
    }

    fn next_index_call(self: &Arc<Self>) -> Shared<IndexCall> {
        let mut calls = self.index_calls.lock();
        if let Some(next) = calls.next.as_ref().and_then(WeakShared::upgrade) {
            return next;
        }
        let running = calls.running.as_ref().and_then(WeakShared::upgrade);
        let replica = self.clone();
        let call = async move {
            if let Some(running) = running {
                running.await;
            }
            replica.mark_index_call_begun();
            replica.read_index().await
        };
        let call = call.boxed().shared();
        calls.next = call.downgrade();
        call
    }

    fn mark_index_call_begun(&self) {
        let mut calls = self.index_calls.lock();
        calls.running = calls.next.take();
    }

    async fn read_index(&self) -> u64 {
        // The leader waits up to a lease for its majority. A call that is lost must not hold up all later readers.
        let patience = 2 * self.timeouts().leader_lease();
        loop {
            match timeout(patience, self.ask_leader(self.read_index_call(), stream::empty().boxed())).await {
                Ok(Ok(index)) => return index,
                _ => sleep(2 * RETRY).await,
            }
        }
    }

    /// The vote on this replica's disk shows what its answer to a heartbeat would: it has helped elect no later leader.
    fn read_index_call(&self) -> Call {
        let may_follow = |vote: &Vote| self.group.network.elections.check_may_follow(*vote).is_ok();
        match self.group.log.vote().filter(may_follow) {
            Some(vote) if self.version() >= Version::V2 => {
                Call::ReadIndexFor { raft_id: self.identity().raft_id, vote: vote.to_form() }
            }
            _ => Call::ReadIndex,
        }
    }

    async fn wait_until_applied(&self, index: u64) {
        let mut metrics = self.group.raft.data_metrics();
        while metrics.borrow_watched().last_applied.next_index() <= index {
            if metrics.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// On the leader: the read index, once a majority has answered a heartbeat.
    pub(crate) async fn confirm_read_index(&self) -> Result<u64, CallError> {
        let linearizer = self.group.raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
        Ok(linearizer.map_err(CallError::from_cause)?.read_log_id().index())
    }

    /// The same for a caller that has sent its vote. If that is for this leader, and the two are a majority, no later
    /// leader can have been elected before the call, and no heartbeat is needed.
    pub(crate) async fn confirm_read_index_for(&self, caller: RaftId, vote: Vote) -> Result<u64, CallError> {
        // That policy only gets the index at once. Nothing here relies on the lease, or on any clock.
        if caller != self.identity().raft_id
            && let Ok(linearizer) = self.group.raft.get_read_linearizer(ReadPolicy::LeaseRead).await
            && *linearizer.read_log_id().committed_leader_id() == vote.leader_id
            && self.is_majority_with(caller, vote)
        {
            return Ok(linearizer.read_log_id().index());
        }
        self.confirm_read_index().await
    }

    /// The members count only if this node still leads with the vote.
    fn is_majority_with(&self, other: RaftId, vote: Vote) -> bool {
        self.group.metrics(|metrics| {
            let members = &metrics.membership_config;
            let agreeing = members.voter_ids().filter(|id| [metrics.id, other].contains(id)).count();
            let still_leads = metrics.state.is_leader() && metrics.vote.leader_id == vote.leader_id;
            still_leads && !is_joint(members) && 2 * agreeing > members.voter_ids().count()
        })
    }
}
