//! The leader's side of replication: heartbeats, and the stream of entries to one member.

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
use super::{CallError, TrafficClass};
use crate::forms::RaftValue;
use crate::types::Types;

/// A request gets this much more time for each MiB, so that a large entry gets through a slow network.
const TIME_PER_MIB: Duration = Duration::from_secs(1);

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
        match reply {
            Ok(Some(synced)) => {
                self.acknowledged = self.acknowledged.max(Some(*synced));
                self.network.elections.witness(self.raft_id, *synced);
            }
            Err(StreamAppendError::Conflict(missing))
                if self.class == TrafficClass::Control || Some(*missing) <= self.acknowledged =>
            {
                tracing::error!(
                    node = %self.node,
                    missing = missing.index,
                    "a member's volume has gone back, and lost entries that it had synced: sending them again"
                );
                self.acknowledged = None;
            }
            Ok(None) | Err(_) => {}
        }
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
            let Some(first) = requests.next().await else { return Ok(stream::empty().boxed()) };
            // The transport may keep a stream after its call has ended, and with it a lock that the next call needs.
            let (requests, handle) = stream::abortable(stream::iter([first]).chain(requests.fuse()));
            let guard = AbortOnDrop(handle);
            let (is_bulk, timeouts) = (self.class == TrafficClass::Bulk, self.network.peers.timeouts);
            let least_time = option.soft_ttl().max(if is_bulk { timeouts.node } else { timeouts.election });
            // A call keeps the version that it began in, which every member still reads after a switch.
            let version = self.network.disk.version();
            // The time that each unanswered request gets. The transport's window bounds how many they are.
            let (sent, mut unanswered) = mpsc::unbounded_channel();
            let frames = requests.then(move |request| async move {
                // A commit lets the next round begin, whose entries can then go in one write with the notice of it.
                if is_bulk && request.entries.is_empty() {
                    tokio::task::yield_now().await;
                }
                append_frame(request, version)
            });
            let frames = frames.inspect(move |frame| {
                sent.send(least_time + TIME_PER_MIB * (frame.len() >> 20) as u32).ok();
            });
            let call = self.network.stream(&self.address, self.class, self.addressee(), Call::Append, frames.boxed());
            let mut replies = in_time(least_time, call).await.map_err(unreachable)?;
            let answers = async_stream::stream! {
                let _guard = guard;
                loop {
                    let next = tokio::select! {
                        biased;
                        time = unanswered.recv() => {
                            in_time(time.unwrap_or(least_time), async { Ok::<_, CallError>(replies.next().await) }).await
                        }
                        next = replies.next() => {
                            // The transport may have taken a request on another thread since the other branch looked.
                            unanswered.try_recv().ok();
                            Ok(next)
                        }
                    };
                    let Some(reply) = next.unwrap_or_else(|silence| Some(Err(silence))) else { return };
                    let reply = reply_from(reply).inspect(|reply| self.note_reply(reply));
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
