//! How entries and snapshots get into a group's log: from its leader, or on the leader from proposals.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, future, stream};
use openraft::impls::ProgressResponder;
use openraft::raft::AppendEntriesRequest;
use tokio::time::timeout;
use warren_format::Form;
use warren_format::peer::AppendReply;

use super::Group;
use crate::forms::RaftValue;
use crate::peer::frames::{frame, join_pieces};
use crate::storage::{Applied, SnapshotData, check_version, stage};
use crate::types::{LogId, SnapshotMeta, Stamped, Types, Vote};
use crate::{CallError, Frames, Replies};

/// An entry this large is worth a round of replication by itself.
const WORTH_A_ROUND_BYTES: usize = 32 << 10;
/// The longest that an entry waits for the previous round of replication. Between distant nodes, or on a leader that
/// cannot commit, waiting for the last round would cost more than it saves.
const ROUND_WAIT: Duration = Duration::from_millis(2);
const REPEAT_WAIT: Duration = Duration::from_millis(20);

/// Holds back a reply that repeats the previous one. The reply to a mere notice of a commit repeats the one before.
/// Nobody waits for it, so it goes with the next.
fn hold_repeats(replies: Replies) -> Replies {
    let held = async_stream::stream! {
        let (mut replies, mut last) = (pin!(replies.peekable()), None);
        while let Some(reply) = replies.next().await {
            if last.replace(reply.clone()).as_ref() == Some(&reply) {
                timeout(REPEAT_WAIT, replies.as_mut().peek()).await.ok();
            }
            yield reply;
        }
    };
    held.boxed()
}

impl Group {
    /// Decodes a request of the leader, unless it shows that the leader lacks a committed entry.
    fn admit_append(&self, frame: &[u8]) -> Result<AppendEntriesRequest<Types>, CallError> {
        let request = AppendEntriesRequest::<Types>::from_bytes(frame)?;
        self.network.elections.check_may_follow(request.vote).map_err(CallError::from_cause)?;
        let ids = request.prev_log_id.into_iter().chain(request.entries.iter().map(|entry| entry.log_id));
        self.log.check_leader(request.vote, ids).map_err(CallError::from_cause)?;
        if self.log.vote() <= Some(request.vote) {
            self.contact.hear_leader(request.vote.leader_id.node_id);
        }
        Ok(request)
    }

    /// Whether the request is a heartbeat that the disk already answers: this leader's vote is the latest there, so no
    /// later one has been granted, and so is the entry that it names. openraft would first wait for all other writes,
    /// and a leader whose followers have slow disks would take them for gone. A disk that hangs for good does count so.
    fn is_answered_by_disk(&self, request: &AppendEntriesRequest<Types>) -> bool {
        let is_synced = |named: LogId| named.leader_id == request.vote.leader_id && Some(named) <= self.log.synced();
        request.entries.is_empty()
            && request.prev_log_id.is_none_or(is_synced)
            && self.log.vote() == Some(request.vote)
            && self.log.waiting() < self.timeouts().stall
    }

    pub(crate) async fn serve_appends(self: Arc<Self>, mut frames: Frames) -> Result<Replies, CallError> {
        let Some(first) = frames.next().await else { return Ok(stream::empty().boxed()) };
        let mut first = Some(self.admit_append(&first)?);
        let mut early_reply = None;
        if let Some(heartbeat) = first.take_if(|first| self.is_answered_by_disk(first)) {
            early_reply = Some(self.reply(&AppendReply::Ok(heartbeat.prev_log_id.to_form())));
            // It still renews the leader's lease, and tells what is committed.
            drop(self.raft.stream_append(stream::iter([heartbeat])));
        }
        let group = self.clone();
        let rest = frames.scan((), move |(), frame| future::ready(group.admit_append(&frame).ok()));
        let replies = self.raft.stream_append(stream::iter(first).chain(rest));
        Ok(stream::iter(early_reply)
            .chain(hold_repeats(replies.map(move |reply| self.raft_reply(reply)).boxed()))
            .boxed())
    }

    pub(crate) fn reply(&self, reply: &impl Form) -> Result<Bytes, CallError> {
        frame(reply, self.disk.version())
    }

    pub(crate) fn raft_reply(&self, reply: Result<impl RaftValue, impl ToString>) -> Result<Bytes, CallError> {
        self.reply(&reply.map_err(CallError::from_cause)?.to_form())
    }

    pub(crate) async fn receive_snapshot(
        &self,
        vote: Vote,
        meta: SnapshotMeta,
        pieces: Frames,
    ) -> Result<Bytes, CallError> {
        self.network.elections.check_may_follow(vote).map_err(CallError::from_cause)?;
        let _one_at_a_time = self.receiving_snapshot.try_lock().map_err(CallError::from_cause)?;
        let state = stage(&*self.disk, join_pieces(pieces)).await?;
        check_version("the snapshot", &*state, self.network.peers.newest).map_err(CallError::from_cause)?;
        let landmarks = Applied::read(&*state).map_err(CallError::from_cause)?.landmarks;
        self.log.check_leader(vote, landmarks.into_iter().chain(meta.last_log_id)).map_err(CallError::from_cause)?;
        self.log.supersede(vote);
        let snapshot = openraft::Snapshot { meta, snapshot: SnapshotData::Staged(state) };
        self.raft_reply(self.raft.install_full_snapshot(vote, snapshot).await)
    }

    /// Waits until the log, as it is now, is committed. All that arrives meanwhile then goes in together, and shares
    /// its fsyncs and its calls to the followers, which are most of the cost of a small entry.
    async fn end_of_round(&self) {
        let (last, mut committed) = (self.log.last(), self.raft.watch_commit_progress());
        timeout(ROUND_WAIT, committed.wait_until_ge(&last)).await.ok();
    }

    /// Puts the entries in the log in their order. It fails with the first that this node does not commit as leader.
    pub(crate) async fn append_all(&self, entries: Frames) -> Result<(), CallError> {
        let (mut entries, mut outcomes) = (entries.fuse(), stream::FuturesOrdered::new());
        loop {
            tokio::select! {
                biased;
                Some(data) = entries.next() => {
                    if data.len() < WORTH_A_ROUND_BYTES {
                        self.end_of_round().await;
                    }
                    let stamped = Stamped { at_ms: self.now_ms(), data };
                    let (responder, outcome) = ProgressResponder::complete_only();
                    self.raft.client_write_ff(stamped, Some(responder)).await.map_err(CallError::from_cause)?;
                    outcomes.push_back(outcome);
                }
                Some(outcome) = outcomes.next() => {
                    if !matches!(outcome, Ok(Ok(_))) {
                        return Err(CallError::from_cause("this node does not lead a majority"));
                    }
                }
                else => return Ok(()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_repeated_reply_waits_for_the_next_but_not_for_long() {
        let (sender, receiver) = futures::channel::mpsc::unbounded();
        let (mut replies, began) = (hold_repeats(receiver.boxed()), Instant::now());
        let send = |text| sender.unbounded_send(Ok(Bytes::from_static(text))).unwrap();
        let mut ready = || Vec::from_iter(std::iter::from_fn(|| replies.next().now_or_never()??.ok()));

        send(b"1");
        send(b"1");
        assert_eq!(ready(), ["1"]);
        send(b"2");
        send(b"2");
        assert_eq!(ready(), ["1", "2"]);
        assert_eq!(replies.next().await, Some(Ok("2".into())));
        assert_eq!(began.elapsed(), REPEAT_WAIT);
    }
}
