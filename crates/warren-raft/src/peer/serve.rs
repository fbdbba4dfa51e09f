//! Answering other nodes.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, stream};
use openraft::raft::VoteRequest;
use warren_format::peer::{self, Addressee, Call, Envelope, Greeting};
use warren_format::{Convert, decode};
use warren_ids::{GroupId, NodeId};
use warren_store::Identity;

use super::{CallError, Frames, Replies};
use crate::forms::RaftValue;
use crate::types::{Member, SnapshotMeta, Types, Vote};
use crate::{ChangeError, Node, Replica};

impl Node {
    /// Answers one call. The transport must have checked that the caller belongs to the cluster.
    pub fn serve(self: &Arc<Self>, mut frames: Frames) -> Replies {
        let this_node = self.clone();
        let replies = async move {
            let first = frames.next().await.ok_or_else(|| CallError::from_cause("an empty call"))?;
            this_node.check_caller(Greeting::in_frame(&first)?)?;
            let Envelope { group, to, call } = decode(&first)?;
            if call == Call::Status {
                return Ok(stream::iter([this_node.report()]).boxed());
            }
            let replica = this_node.replica(GroupId(group)).ok_or(CallError::NoReplica)?;
            replica.check_addressee(to.ok_or_else(|| CallError::from_cause("the call names no member"))?)?;
            Ok(match call {
                Call::Append => replica.group.clone().serve_appends(frames).await?,
                Call::Ask(request) => {
                    let service = this_node.service.get().and_then(Weak::upgrade);
                    service.ok_or(CallError::NoReplica)?.serve(replica.id, request)
                }
                call => stream::once(async move { replica.answer(call, frames).await }).boxed(),
            })
        };
        replies.try_flatten_stream().boxed()
    }
}

impl Replica {
    fn admit_vote_request(&self, request: peer::VoteRequest) -> Result<VoteRequest<Types>, CallError> {
        let request = VoteRequest::<Types>::from_form(request)?;
        let may_vote = self.group.network.elections.check_may_vote(request.last_log_id, || self.others_have_majority());
        may_vote.map(|()| request).map_err(CallError::from_cause)
    }

    fn check_addressee(&self, to: Addressee) -> Result<(), CallError> {
        let identity = self.disk.identity();
        if to.raft_id != identity.raft_id {
            return Err(CallError::from_cause(format!("node {} has had a new disk since", identity.node)));
        }
        if identity.cluster != Some(to.cluster) {
            if self.group.log.last().is_some() || !self.is_catalog() {
                return Err(CallError::from_cause(format!("node {} belongs to another cluster", identity.node)));
            }
            self.disk.set_identity(Identity { cluster: Some(to.cluster), ..identity });
        }
        Ok(())
    }

    pub(crate) async fn answer(&self, call: Call, rest: Frames) -> Result<Bytes, CallError> {
        match call {
            Call::Status | Call::Append | Call::Ask(_) => Err(CallError::from_cause("the node answers that call")),
            Call::Vote(request) => self.group.raft_reply(self.group.raft.vote(self.admit_vote_request(request)?).await),
            Call::PreVote(request) => {
                self.group.raft_reply(self.answer_pre_vote(self.admit_vote_request(request)?).await)
            }
            Call::TakeLead(request) => {
                self.group.raft_reply(self.group.raft.handle_transfer_leader(RaftValue::from_form(request)?).await)
            }
            Call::Snapshot { vote, meta } => {
                self.group.receive_snapshot(Vote::from_form(vote)?, SnapshotMeta::from_form(meta)?, rest).await
            }
            Call::Propose => self.group.reply(&self.group.append_all(rest).await?),
            Call::ReadIndex => self.group.reply(&self.confirm_read_index().await?),
            Call::ReadIndexFor { raft_id, vote } => {
                self.group.reply(&self.confirm_read_index_for(raft_id, Vote::from_form(vote)?).await?)
            }
            Call::Join { raft_id, member } => self.group.reply(&self.admit(raft_id, Member::from_form(member)?).await?),
            Call::Remove(node) => self.group.reply(&self.remove_member(NodeId(node)).await),
            Call::HandOver(to) => self.group.reply(&self.transfer_leadership_here(to.map(NodeId)).await),
            Call::Switch { to, entry } => match self.commit_switch(to, entry).await {
                Ok(()) => self.group.reply(&Ok::<(), String>(())),
                Err(ChangeError::Refused(reason)) => self.group.reply(&Err::<(), String>(reason)),
                Err(ChangeError::Unconfirmed(error)) => Err(error),
            },
        }
    }
}
