//! Calls to the members of this node's cluster, in the version that the cluster is on, and openraft's among them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{EntryPayload, RaftNetworkFactory};
use warren_format::peer::{Addressee, Call, Envelope};
use warren_format::{Form, Version, decode, encode_into};
use warren_store::{Disk, GROUP};

use super::frames::split_into_pieces;
use super::{CallError, Frames, Lane, Peers, only_reply};
use crate::forms::RaftValue;
use crate::storage::SnapshotData;
use crate::types::{Member, RaftId, Types, Vote};

#[derive(Clone)]
pub(crate) struct Network {
    pub peers: Peers,
    pub disk: Arc<dyn Disk>,
}

impl Network {
    /// Opens a call whose further frames are `rest`.
    pub async fn stream<T: Form>(
        &self,
        address: &str,
        lane: Lane,
        to: Option<Addressee>,
        call: Call,
        rest: Frames,
    ) -> Result<impl Stream<Item = Result<T, CallError>> + Unpin + use<T>, CallError> {
        let version = match call {
            // It is made only when every member is known to read it.
            Call::Switch { to, .. } => to,
            _ => self.disk.version(),
        };
        let replies = self.peers.open(address, lane, Envelope { group: GROUP, to, call }, version, rest).await?;
        Ok(replies.map(|reply| Ok(decode(&reply?)?)))
    }

    pub async fn ask<T: Form>(&self, address: &str, to: Option<Addressee>, call: Call) -> Result<T, CallError> {
        only_reply(self.stream(address, Lane::Control, to, call, stream::empty().boxed()).await?).await
    }
}

pub(crate) struct Link {
    network: Network,
    raft_id: RaftId,
    address: String,
    lane: Lane,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, raft_id: RaftId, member: &Member) -> Link {
        Link { network: self.clone(), raft_id, address: self.peers.address_of(member).into(), lane: Lane::Bulk }
    }

    async fn new_heartbeat_client(&mut self, raft_id: RaftId, member: &Member) -> Link {
        Link { lane: Lane::Control, ..self.new_client(raft_id, member).await }
    }
}

fn unreachable(error: CallError) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

fn reply_from<T: RaftValue>(reply: Result<T::Form, CallError>) -> Result<T, CallError> {
    Ok(T::from_form(reply?)?)
}

impl Link {
    fn addressee(&self) -> Option<Addressee> {
        self.network.disk.identity().cluster.map(|cluster| Addressee { cluster, raft_id: self.raft_id })
    }

    async fn ask<T: RaftValue>(&self, call: Call) -> Result<T, RPCError<Types>> {
        reply_from(self.network.ask(&self.address, self.addressee(), call).await).map_err(unreachable)
    }
}

impl NetBackoff<Types> for Link {
    /// Short and constant, so that a node that comes back is not left waiting.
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
        self.ask(Call::Vote(request.to_form())).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask(Call::PreVote(request.to_form())).await
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.ask(Call::TakeLead(request.to_form())).await
    }
}

fn append_frame(request: AppendEntriesRequest<Types>, version: Version) -> bytes::Bytes {
    let sizes = request.entries.iter().map(|entry| match &entry.payload {
        EntryPayload::Normal(stamped) => 64 + stamped.data.len(),
        _ => 0,
    });
    let mut frame = Vec::with_capacity(128 + sizes.sum::<usize>());
    encode_into(&mut frame, &request.to_form(), version).expect("appends are the same in every version");
    frame.into()
}

impl NetStreamAppend<Types> for Link {
    fn stream_append<'s, S>(
        &'s mut self,
        mut requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft backs off inside its stream, so a call must not be tried before that has yielded.
            let Some(first) = requests.next().await else { return Ok(stream::empty().boxed()) };
            // The transport may keep a stream after its call has ended, and with it a lock that the next call needs.
            let (requests, handle) = stream::abortable(stream::iter([first]).chain(requests.fuse()));
            let guard = AbortOnDrop(handle);
            let is_bulk = self.lane == Lane::Bulk;
            // A call keeps the version that it began in, which every member still reads after a switch.
            let version = self.network.disk.version();
            let frames = requests.then(move |request| async move {
                // A commit lets the next round begin, whose entries can then go in one write with the notice of it.
                if is_bulk && request.entries.is_empty() {
                    tokio::task::yield_now().await;
                }
                append_frame(request, version)
            });
            let frames = frames.boxed();
            let call = self.network.stream(&self.address, self.lane, self.addressee(), Call::Append, frames);
            let replies = call.await.map_err(unreachable)?.map(|reply| reply_from(reply).map_err(unreachable));
            Ok(replies.inspect(move |_| guard.keep()).boxed())
        })
    }
}

struct AbortOnDrop(stream::AbortHandle);

impl AbortOnDrop {
    /// Lets a closure own the guard.
    fn keep(&self) {}
}

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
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
            let status = self.network.peers.status(&self.address).await?;
            if status.identity.raft_id != self.raft_id {
                return Err(CallError::from_cause("the member has been replaced"));
            }
            tracing::info!(to = %status.identity.node, "sending a snapshot");
            let replies = self.network.stream(&self.address, Lane::Bulk, self.addressee(), call, pieces).await?;
            reply_from(only_reply(replies).await)
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = send => sent.map_err(|error| Unreachable::new(&error).into()),
        }
    }
}
