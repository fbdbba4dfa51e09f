//! The leader's side of replication: heartbeats, and the stream of entries to one member.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, AbortHandle, BoxStream};
use futures::{Stream, StreamExt};
use openraft::EntryPayload;
use openraft::errors::RPCError;
use openraft::network::{NetStreamAppend, RPCOption};
use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult};
use tokio::sync::mpsc;
use warren_format::peer::Call;
use warren_format::{Version, encode_into};

use super::network::{Link, in_time, reply_from, unreachable};
use super::probe::skip_known_entries;
use super::{CallError, Frames, TrafficClass};
use crate::forms::RaftValue;
use crate::types::Types;
use crate::window::{Window, WindowShare};

/// A request gets this much more time for each MiB, so that a large entry gets through a slow network.
const TIME_PER_MIB: Duration = Duration::from_secs(1);
/// The most that is sent to a member and not yet answered, beside the last request.
const UNANSWERED_BYTES: usize = 16 << 20;
/// A member works on no more requests than this at once. Further entries wait in the log, and go as fewer, larger
/// requests, which a slow disk covers with fewer syncs.
const UNANSWERED_REQUESTS: usize = 64;
/// A call ends after a request of this size, and openraft begins another. gRPC keeps a buffer as large as the largest
/// frame, at both ends, for as long as a call lasts.
const LAST_REQUEST_BYTES: usize = 8 << 20;

type Reply = StreamAppendResult<Types>;

fn append_frame(request: AppendEntriesRequest<Types>, version: Version) -> Bytes {
    let sizes = request.entries.iter().map(|entry| match &entry.payload {
        EntryPayload::Normal(stamped) => 96 + stamped.data.len(),
        _ => 0,
    });
    let mut frame = Vec::with_capacity(192 + sizes.sum::<usize>());
    encode_into(&mut frame, &request.to_form(), version).expect("appends are the same in every version");
    frame.into()
}

/// A request that has been sent and not yet answered.
struct Unanswered {
    /// The time that it gets for its size.
    extra_time: Duration,
    _share: WindowShare,
}

/// Encodes the requests of one call, no further ahead of the answers than the limits allow. The caller must drop one
/// [`Unanswered`] for each answer.
fn paced_frames(
    mut requests: impl Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    class: TrafficClass,
    version: Version,
) -> (Frames, mpsc::UnboundedReceiver<Unanswered>) {
    let (sent, unanswered) = mpsc::unbounded_channel();
    let window = Window::new(UNANSWERED_BYTES);
    let frames = async_stream::stream! {
        while let Some(request) = requests.next().await {
            // A commit lets the next round begin, whose entries can then go in one write with the notice of it.
            if class == TrafficClass::Bulk && request.entries.is_empty() {
                tokio::task::yield_now().await;
            }
            let frame = append_frame(request, version);
            let bytes = frame.len();
            let share = window.occupy(bytes.max(UNANSWERED_BYTES / UNANSWERED_REQUESTS));
            sent.send(Unanswered { extra_time: TIME_PER_MIB * (bytes >> 20) as u32, _share: share }).ok();
            yield frame;
            if bytes >= LAST_REQUEST_BYTES {
                break;
            }
            window.room().await;
        }
    };
    (frames.boxed(), unanswered)
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Link {
    /// Remembers how far the member's disk is, and notices if it has gone back. A heartbeat names only an entry that
    /// the member has acknowledged.
    fn note_reply(&mut self, reply: &Reply) {
        self.reply_times.note_answer();
        self.has_had_conflict |= matches!(reply, Err(StreamAppendError::Conflict(_)));
        match reply {
            Ok(Some(synced)) => {
                self.acknowledged = self.acknowledged.max(Some(*synced));
                self.network.elections.witness(self.raft_id, *synced);
            }
            Err(StreamAppendError::Conflict(missing))
                if self.class == TrafficClass::Control || Some(*missing) <= self.acknowledged =>
            {
                tracing::error!(
                    node = %self.member.node,
                    missing = missing.index,
                    "a member's volume has gone back, and lost entries that it had synced: sending them again"
                );
                self.acknowledged = None;
            }
            Ok(None) | Err(_) => {}
        }
    }

    /// Starts waiting for an answer, and returns how long that may take. A heartbeat never waits for the disk, and so
    /// gets no more than the least time.
    fn begin_waiting(&mut self, least_time: Duration) -> Duration {
        match self.class {
            TrafficClass::Control => least_time,
            TrafficClass::Bulk => {
                self.reply_times.begin_waiting().min(self.network.peers.timeouts.stall).max(least_time)
            }
        }
    }

    /// Whether the member is so far behind that its stream must end, or the log would grow for as long as it lags.
    fn holds_up_purge(&self, reply: &Reply) -> bool {
        let overdue_before = self.network.overdue_before.load(Ordering::Relaxed);
        self.class == TrafficClass::Bulk && matches!(reply, Ok(Some(synced)) if synced.index + 1 < overdue_before)
    }
}

impl NetStreamAppend<Types> for Link {
    /// Streams entries to the member. The call fails if a request goes unanswered, as by a member whose disk hangs.
    /// Until it ends, openraft purges nothing that it might send. `soft_ttl` is only the least time that a request
    /// gets: it is shorter than a slow fsync.
    fn stream_append<'s, S>(
        &'s mut self,
        mut requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<Reply, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft backs off inside its stream, so a call must not be tried before that has yielded.
            let Some(mut first) = requests.next().await else { return Ok(stream::empty().boxed()) };
            if let Some(known) = self.network.elections.witnessed(self.raft_id).filter(|_| !self.has_had_conflict) {
                skip_known_entries(&mut first, known);
            }
            // The transport may keep a stream after its call has ended, and with it a lock that the next call needs.
            let (requests, handle) = stream::abortable(stream::iter([first]).chain(requests.fuse()));
            let guard = AbortOnDrop(handle);
            let (is_bulk, timeouts) = (self.class == TrafficClass::Bulk, self.network.peers.timeouts);
            let least_time = option.soft_ttl().max(if is_bulk { timeouts.node } else { timeouts.election });
            // A call keeps the version that it began in, which every member still reads after a switch.
            let version = self.network.disk.version();
            let (frames, mut unanswered) = paced_frames(requests, self.class, version);
            let address = self.address();
            let call = self.network.stream(&address, self.class, self.addressee(), Call::Append, frames);
            let mut replies = in_time(least_time, call).await.map_err(unreachable)?;
            let answers = async_stream::stream! {
                let _guard = guard;
                loop {
                    let next = tokio::select! {
                        biased;
                        request = unanswered.recv() => {
                            let time = match &request {
                                Some(request) => self.begin_waiting(least_time) + request.extra_time,
                                None => least_time,
                            };
                            in_time(time, async { Ok::<_, CallError>(replies.next().await) }).await
                        }
                        next = replies.next() => {
                            // The transport may have taken a request on another thread since the other branch looked.
                            unanswered.try_recv().ok();
                            Ok(next)
                        }
                    };
                    let Some(reply) = next.unwrap_or_else(|silence| Some(Err(silence))) else { return };
                    let reply = match reply_from::<Reply>(reply).inspect(|reply| self.note_reply(reply)) {
                        Ok(reply) if self.holds_up_purge(&reply) => {
                            Err(CallError::from_cause("the member is further behind than the log is kept"))
                        }
                        reply => reply,
                    };
                    let has_failed = reply.is_err();
                    yield reply.map_err(unreachable);
                    if has_failed {
                        return;
                    }
                }
            };
            Ok(answers.boxed())
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use openraft::testing::log_id;

    use super::*;
    use crate::types::{Entry, Stamped, Vote};

    /// A call that has no end of entries of this size to send.
    fn call_with_entries_of(bytes: usize) -> (Frames, mpsc::UnboundedReceiver<Unanswered>) {
        let data = Bytes::from(vec![0; bytes]);
        let request = move |index: u64| {
            let payload = EntryPayload::Normal(Stamped { at_ms: 0, data: data.clone() });
            AppendEntriesRequest::<Types> {
                vote: Vote::new_committed(1, 1),
                prev_log_id: None,
                entries: vec![Entry { log_id: log_id::<Types>(1, 1, index), payload }],
                leader_commit: None,
            }
        };
        paced_frames(stream::iter((0..).map(request)), TrafficClass::Bulk, Version::NEWEST)
    }

    fn take_ready(frames: &mut Frames) -> usize {
        std::iter::from_fn(|| frames.next().now_or_never().flatten()).take(1000).count()
    }

    #[test]
    fn a_member_is_sent_only_so_much_ahead_of_its_answers() {
        for (bytes, expected) in [(100, UNANSWERED_REQUESTS), (1 << 20, UNANSWERED_BYTES >> 20)] {
            let (mut frames, mut unanswered) = call_with_entries_of(bytes);
            assert_eq!(take_ready(&mut frames), expected);
            drop(unanswered.try_recv());
            assert_eq!(take_ready(&mut frames), 1);
        }
    }

    #[test]
    fn a_call_ends_after_a_large_request() {
        let (mut frames, _unanswered) = call_with_entries_of(LAST_REQUEST_BYTES);
        assert!(matches!(frames.next().now_or_never(), Some(Some(_))));
        assert!(matches!(frames.next().now_or_never(), Some(None)));
    }
}
