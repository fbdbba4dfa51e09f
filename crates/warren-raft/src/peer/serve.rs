//! Answering other nodes.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, stream};
use openraft::ReadPolicy;
use openraft::raft::VoteRequest;
use warren_format::peer::{self, Addressee, Call, Envelope, Greeting};
use warren_format::{Convert, decode};
use warren_ids::NodeId;
use warren_store::{GROUP, Identity};

use super::frames::frame_with;
use super::{CallError, Frames, Replies};
use crate::forms::RaftValue;
use crate::types::{Member, SnapshotMeta, Types, Vote};
use crate::{ChangeError, Node};

impl Node {
    /// Answers one call. The transport must have checked that the caller belongs to the cluster.
    pub fn serve(self: &Arc<Self>, mut frames: Frames) -> Replies {
        let this_node = self.clone();
        let replies = async move {
            let first = frames.next().await.ok_or_else(|| CallError::from_cause("an empty call"))?;
            this_node.check_caller(Greeting::in_frame(&first)?)?;
            let Envelope { group, to, call } = decode(&first)?;
            match (to, &call) {
                _ if group != GROUP => return Err(CallError::from_cause(format!("no Raft group {group}"))),
                (_, Call::Status) => {}
                (Some(to), _) => this_node.check_addressee(to)?,
                (None, _) => return Err(CallError::from_cause("the call names no member")),
            }
            Ok(match call {
                Call::Append => this_node.group.clone().serve_appends(frames).await?,
                call => stream::once(async move { this_node.answer(call, frames).await }).boxed(),
            })
        };
        replies.try_flatten_stream().boxed()
    }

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
            if self.group.log.last().is_some() {
                return Err(CallError::from_cause(format!("node {} belongs to another cluster", identity.node)));
            }
            self.disk.set_identity(Identity { cluster: Some(to.cluster), ..identity });
        }
        Ok(())
    }

    pub(crate) async fn answer(&self, call: Call, rest: Frames) -> Result<Bytes, CallError> {
        match call {
            Call::Status => {
                let status = self.status();
                frame_with(
                    Greeting { version: status.version, newest: status.newest, health: status.health.clone() },
                    &status.to_form(),
                )
            }
            Call::Append => Err(CallError::from_cause("appends are a stream")),
            Call::Vote(request) => self.group.raft_reply(self.group.raft.vote(self.admit_vote_request(request)?).await),
            Call::PreVote(request) => {
                self.group.raft_reply(self.group.raft.pre_vote(self.admit_vote_request(request)?).await)
            }
            Call::TakeLead(request) => {
                self.group.raft_reply(self.group.raft.handle_transfer_leader(RaftValue::from_form(request)?).await)
            }
            Call::Snapshot { vote, meta } => {
                self.group.receive_snapshot(Vote::from_form(vote)?, SnapshotMeta::from_form(meta)?, rest).await
            }
            Call::Propose => self.group.reply(&self.group.append_all(rest).await?),
            Call::ReadIndex => {
                let linearizer = self.group.raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
                self.group.reply(&linearizer.map_err(CallError::from_cause)?.read_log_id().index())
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
