//! How entries and snapshots get into a group's log: from its leader, or on the leader from proposals.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, stream};
use openraft::impls::ProgressResponder;
use openraft::raft::AppendEntriesRequest;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use warren_format::Form;
use warren_format::peer::AppendReply;
use warren_ids::GroupId;

use super::Group;
use crate::forms::RaftValue;
use crate::peer::frames::{frame, join_pieces};
use crate::storage::{Applied, SnapshotData, check_version, size_of_entry, stage};
use crate::types::{LogId, SnapshotMeta, Stamped, Types, Vote};
use crate::{CallError, Frames, Replies};

/// An entry this large is worth a round of replication by itself.
const WORTH_A_ROUND_BYTES: usize = 32 << 10;
/// The longest that an entry waits for the previous round of replication. Between distant nodes, or on a leader that
/// cannot commit, waiting for the last round would cost more than it saves.
const ROUND_WAIT: Duration = Duration::from_millis(2);
const REPEAT_WAIT: Duration = Duration::from_millis(20);
/// The most that waits in openraft's queue, where the log cannot count it.
const QUEUED_BYTES: usize = 4 << 20;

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

/// Takes frames no faster than a rate, which the sender then keeps to as well.
fn paced(frames: Frames, bytes_per_second: u64) -> Frames {
    if bytes_per_second == 0 {
        return frames;
    }
    let (began, mut bytes) = (Instant::now(), 0);
    let in_its_time = move |frame: Bytes| {
        bytes += frame.len();
        sleep_until(began + Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64)).map(|()| frame)
    };
    frames.then(in_its_time).boxed()
}

impl Group {
    /// Waits until the disk has room for more entries. This is what pushes back on a leader, and on a leader's
    /// proposers. It goes by the log and not by the call, so ending a call and opening another gains nothing.
    async fn wait_for_room(&self) {
        if self.queued_bytes.load(Ordering::Relaxed) >= QUEUED_BYTES {
            // Any call to the core comes after the entries that were sent to it before.
            self.raft.is_initialized().await.ok();
            self.queued_bytes.store(0, Ordering::Relaxed);
        }
        self.log.room().await;
    }

    /// Lets a request of the leader go on to openraft, unless it shows that the leader lacks a committed entry.
    fn admit_append(&self, request: AppendEntriesRequest<Types>) -> Result<AppendEntriesRequest<Types>, CallError> {
        self.network.elections.check_may_follow(request.vote).map_err(CallError::from_cause)?;
        let ids = request.prev_log_id.into_iter().chain(request.entries.iter().map(|entry| entry.log_id));
        self.log.check_leader(request.vote, ids).map_err(CallError::from_cause)?;
        if self.log.vote() <= Some(request.vote) {
            self.contact.hear_leader(request.vote.leader_id.node_id);
        }
        let bytes: u64 = request.entries.iter().map(size_of_entry).sum();
        self.queued_bytes.fetch_add(bytes as usize, Ordering::Relaxed);
        Ok(request)
    }

    /// Reads and admits a call's next request. One with entries waits for room, but a heartbeat never does.
    async fn next_append(&self, frames: &mut Frames) -> Result<Option<AppendEntriesRequest<Types>>, CallError> {
        let request = match frames.next().await {
            Some(frame) => AppendEntriesRequest::<Types>::from_bytes(&frame)?,
            None => return Ok(None),
        };
        if !request.entries.is_empty() {
            self.wait_for_room().await;
        }
        self.admit_append(request).map(Some)
    }

    /// The requests after a call's first. What follows entries is left unread until there is room, so that it takes no
    /// memory. What follows a heartbeat is read at once: it is the end of the call, which the leader waits for.
    fn further_appends(
        self: Arc<Self>,
        frames: Frames,
        follows_entries: bool,
    ) -> impl Stream<Item = AppendEntriesRequest<Types>> + Send {
        stream::unfold((self, frames, follows_entries), |(group, mut frames, follows_entries)| async move {
            if follows_entries {
                group.wait_for_room().await;
            }
            let request = group.next_append(&mut frames).await.ok()??;
            let has_entries = !request.entries.is_empty();
            Some((request, (group, frames, has_entries)))
        })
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
        let Some(first) = self.next_append(&mut frames).await? else { return Ok(stream::empty().boxed()) };
        let has_entries = !first.entries.is_empty();
        let mut first = Some(first);
        let mut early_reply = None;
        if let Some(heartbeat) = first.take_if(|first| self.is_answered_by_disk(first)) {
            early_reply = Some(self.reply(&AppendReply::Ok(heartbeat.prev_log_id.to_form())));
            // It still renews the leader's lease, and tells what is committed.
            drop(self.raft.stream_append(stream::iter([heartbeat])));
        }
        // openraft reads the requests in a task of its own, which must not outlast the call while it waits for room.
        let call_ended = CancellationToken::new();
        let rest = self.clone().further_appends(frames, has_entries).take_until(call_ended.clone().cancelled_owned());
        let in_call = call_ended.drop_guard();
        let replies = self.raft.stream_append(stream::iter(first).chain(rest)).map(move |reply| {
            let _in_call = &in_call;
            self.raft_reply(reply)
        });
        Ok(stream::iter(early_reply).chain(hold_repeats(replies.boxed())).boxed())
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
        let shared = &self.network.shared;
        let is_moving_in = self.network.group != GroupId::CATALOG && self.log.last().is_none();
        let _one_move_at_a_time =
            is_moving_in.then(|| shared.moving_in.try_lock()).transpose().map_err(CallError::from_cause)?;
        let pieces = if is_moving_in { paced(pieces, shared.config.move_bytes_per_second) } else { pieces };
        let state = stage(&*self.disk, join_pieces(pieces.map(Ok))).await?;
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
                    // The followers can commit without this node's disk, so nothing else bounds what waits for it.
                    self.wait_for_room().await;
                    self.queued_bytes.fetch_add(data.len(), Ordering::Relaxed);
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

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn paced_frames_take_the_time_of_their_bytes() {
        let began = Instant::now();
        assert_eq!(paced(stream::iter(vec![Bytes::from(vec![0; 500]); 6]).boxed(), 1000).count().await, 6);
        assert_eq!(began.elapsed(), Duration::from_secs(3));
    }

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
