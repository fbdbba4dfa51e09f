//! Calls to the members of this node's cluster, in the version that the cluster is on, and openraft's among them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use openraft::RaftNetworkFactory;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse};
use warren_format::peer::{Addressee, Call, Envelope};
use warren_format::{Form, decode};
use warren_ids::GroupId;
use warren_store::Disk;

use super::frames::split_into_pieces;
use super::reply_times::ReplyTimes;
use super::{CallError, Frames, Peers, TrafficClass, only_reply};
use crate::elections::Elections;
use crate::forms::RaftValue;
use crate::node::NodeShared;
use crate::storage::SnapshotData;
use crate::types::{LogId, Member, RaftId, Types, Vote};

/// Makes calls to the other members, encoded in the version that the cluster is on.
#[derive(Clone)]
pub(crate) struct Network {
    pub group: GroupId,
    pub shared: Arc<NodeShared>,
    pub peers: Peers,
    pub disk: Arc<dyn Disk>,
    pub elections: Arc<Elections>,
    /// The log before this index is overdue for a purge. A member that is still being sent it must get a snapshot.
    pub overdue_before: Arc<AtomicU64>,
}

impl Network {
    /// A node's own peer list goes before the address with which a member joined the catalog.
    pub fn address_of(&self, member: &Member) -> String {
        match self.peers.addresses.get(&member.node) {
            Some(address) => address.clone(),
            None if self.group == GroupId::CATALOG => member.address.clone(),
            None => self.shared.address_of(member.node).unwrap_or_default(),
        }
    }

    /// Opens a call whose further frames are `rest`.
    pub async fn stream<T: Form>(
        &self,
        address: &str,
        class: TrafficClass,
        to: Option<Addressee>,
        call: Call,
        rest: Frames,
    ) -> Result<impl Stream<Item = Result<T, CallError>> + Unpin + use<T>, CallError> {
        let version = match call {
            // It is made only when every member is known to read it.
            Call::Switch { to, .. } => to,
            _ => self.disk.version(),
        };
        let replies =
            self.peers.open(address, class, Envelope { group: self.group.0, to, call }, version, rest).await?;
        Ok(replies.map(|reply| Ok(decode(&reply?)?)))
    }

    pub async fn ask<T: Form>(&self, address: &str, to: Option<Addressee>, call: Call) -> Result<T, CallError> {
        only_reply(self.stream(address, TrafficClass::Control, to, call, stream::empty().boxed()).await?).await
    }
}

/// openraft's calls to one member.
pub(crate) struct Link {
    pub(super) network: Network,
    pub(super) raft_id: RaftId,
    pub(super) member: Member,
    pub(super) class: TrafficClass,
    /// The last entry that the member has acknowledged over this link.
    pub(super) acknowledged: Option<LogId>,
    /// The member has refused a request over this link, because it lacks the entry before.
    pub(super) has_had_conflict: bool,
    pub(super) reply_times: ReplyTimes,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, raft_id: RaftId, member: &Member) -> Link {
        Link {
            network: self.clone(),
            raft_id,
            member: member.clone(),
            class: TrafficClass::Bulk,
            acknowledged: None,
            has_had_conflict: false,
            reply_times: ReplyTimes::default(),
        }
    }

    async fn new_heartbeat_client(&mut self, raft_id: RaftId, member: &Member) -> Link {
        Link { class: TrafficClass::Control, ..self.new_client(raft_id, member).await }
    }
}

pub(super) fn unreachable(error: CallError) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

pub(super) async fn in_time<T>(
    time: Duration,
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    tokio::time::timeout(time, call).await.map_err(|_| CallError::from_cause("no answer"))?
}

pub(super) fn reply_from<T: RaftValue>(reply: Result<T::Form, CallError>) -> Result<T, CallError> {
    Ok(T::from_form(reply?)?)
}

impl Link {
    pub(super) fn address(&self) -> String {
        self.network.address_of(&self.member)
    }

    pub(super) fn addressee(&self) -> Option<Addressee> {
        self.network.disk.identity().cluster.map(|cluster| Addressee { cluster, raft_id: self.raft_id })
    }

    async fn ask<T: RaftValue>(&self, time: Duration, call: Call) -> Result<T, RPCError<Types>> {
        reply_from(in_time(time, self.network.ask(&self.address(), self.addressee(), call)).await).map_err(unreachable)
    }
}

impl NetBackoff<Types> for Link {
    /// The pause between retries. It is short and constant, so that a node that comes back is not left waiting.
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(Duration::from_millis(100))))
    }
}

impl NetVote<Types> for Link {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let awaited = self.network.elections.await_vote();
        // The voter syncs its vote before it answers.
        let reply: VoteResponse<Types> =
            self.ask(self.network.peers.timeouts.node, Call::Vote(request.to_form())).await?;
        if !reply.vote_granted {
            awaited.refused();
        }
        Ok(reply)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        // Every election begins here, so a node that should not stand simply asks nobody.
        self.network.elections.check_may_stand().map_err(|reason| unreachable(CallError::from_cause(reason)))?;
        self.ask(self.network.peers.timeouts.election, Call::PreVote(request.to_form())).await
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.ask(self.network.peers.timeouts.node, Call::TakeLead(request.to_form())).await
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: openraft::type_config::alias::SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let SnapshotData::Outgoing(chunks) = snapshot.snapshot else {
            return Err(ReplicationClosed::new("a staged snapshot cannot be sent").into());
        };
        let call = Call::Snapshot { vote: vote.to_form(), meta: snapshot.meta.to_form() };
        let pieces = split_into_pieces(chunks, self.network.disk.version());
        let send = async {
            // Nothing is read from the disk for a member that is away.
            let mut report = self.network.peers.report(&self.address()).await?;
            let status = report.replicas.remove(&self.network.group).unwrap_or(report.node);
            if status.identity.raft_id != self.raft_id {
                return Err(CallError::from_cause("the member has been replaced"));
            }
            tracing::info!(group = %self.network.group, to = %status.identity.node, "sending a snapshot");
            let replies =
                self.network.stream(&self.address(), TrafficClass::Bulk, self.addressee(), call, pieces).await?;
            reply_from(only_reply(replies).await)
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = send => sent.map_err(|error| Unreachable::new(&error).into()),
        }
    }
}
