//! A network of ordered streams that can be slow, be cut in either direction, break, and repeat a whole call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use warren_core::{GroupId, NodeId};
use warren_format::peer::{Call, Envelope, VoteReply};
use warren_format::{Version, decode, encode};
use warren_raft::{CallError, Frames, Replies, TrafficClass, Transport};

use crate::dice::{one_in, pause_ms};
use crate::platter::Platter;
use crate::upgrade::Upgrade;

/// How long a stream outlasts a cut, as with the real keepalives.
const KEEPALIVE: Duration = Duration::from_secs(4);

/// A process that answers calls.
#[derive(Clone)]
pub struct Listener {
    pub replica: Arc<warren_raft::Node>,
    pub crashed: CancellationToken,
    pub platter: Arc<Mutex<Platter>>,
}

impl Listener {
    /// Panics if a vote is granted that a crash could undo. Such a crash seldom comes just in time to do harm.
    fn serve(&self, frames: Frames) -> Replies {
        let vote_in = Arc::new(OnceLock::new());
        let (first_is_vote_in, platter) = (vote_in.clone(), self.platter.clone());
        let frames = frames.inspect(move |frame| {
            let first = || decode::<Envelope>(frame).ok().filter(|first| matches!(first.call, Call::Vote(_)));
            first_is_vote_in.get_or_init(|| first().map(|first| GroupId(first.group)));
        });
        let check = move |reply: &Bytes| {
            if let Some(Some(group)) = vote_in.get()
                && let Ok(VoteReply { vote, granted: true, .. }) = decode(reply)
                && let Some(stored) = platter.lock().replicas.get(group)
            {
                let is_synced = stored.synced_vote() >= Some((vote.leader.term, vote.leader.raft_id));
                assert!(is_synced, "a vote was answered before it was synced");
            }
        };
        self.replica.serve(frames.boxed()).inspect_ok(check).boxed()
    }
}

#[derive(Default)]
pub struct Network {
    pub listeners: BTreeMap<NodeId, Listener>,
    /// The first cannot call the second.
    pub cuts: BTreeSet<(NodeId, NodeId)>,
    /// The first's new calls to the second are refused, as by a firewall.
    pub refusals: BTreeSet<(NodeId, NodeId)>,
    pub extra_delay_ms: u64,
    /// Calls break and repeat at random.
    pub unreliable: bool,
    /// A planted bug: a follower is told at once that it has all that a read needs.
    pub skips_read_barriers: bool,
    /// What each node has sent and received.
    pub traffic: BTreeMap<NodeId, Traffic>,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub frames: u64,
    pub bytes: u64,
}

/// One process's end of the network.
pub struct Port {
    pub network: Arc<Mutex<Network>>,
    pub node: NodeId,
    pub crashed: CancellationToken,
    pub upgrade: Arc<Upgrade>,
}

#[derive(Clone)]
struct Link {
    network: Arc<Mutex<Network>>,
    ends: (NodeId, NodeId),
}

impl Link {
    fn count(&self, frame: &Bytes) {
        let mut network = self.network.lock();
        for node in [self.ends.0, self.ends.1] {
            let traffic = network.traffic.entry(node).or_default();
            traffic.frames += 1;
            traffic.bytes += frame.len() as u64;
        }
    }

    /// Takes the time that one frame does.
    async fn cross(&self, timeout: Duration) -> Result<(), CallError> {
        let (delay_ms, unreliable) = {
            let network = self.network.lock();
            (network.extra_delay_ms, network.unreliable)
        };
        pause_ms(0..2 + delay_ms).await;
        let began = Instant::now();
        while self.network.lock().cuts.contains(&self.ends) {
            if began.elapsed() > timeout {
                return Err(CallError::Failed("timed out".into()));
            }
            sleep(Duration::from_millis(50)).await;
        }
        if unreliable && one_in(100) { Err(CallError::Failed("connection reset".into())) } else { Ok(()) }
    }

    /// Frames that were under way when the call broke may still arrive, but none after a gap.
    async fn carry<T>(&self, frames: impl Stream<Item = T>, to: mpsc::UnboundedSender<T>) -> Result<(), CallError> {
        let mut bursts = std::pin::pin!(frames.ready_chunks(64));
        while let Some(burst) = bursts.next().await {
            self.cross(KEEPALIVE).await?;
            burst.into_iter().for_each(|frame| to.send(frame).unwrap_or_default());
        }
        Ok(())
    }
}

fn receive<T: Send + 'static>(mut receiver: mpsc::UnboundedReceiver<T>) -> stream::BoxStream<'static, T> {
    stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

/// Sends the start of a call again, a little later, to whoever listens by then.
async fn repeat(link: Link, frames: Arc<Mutex<Vec<Bytes>>>) {
    pause_ms(0..2000).await;
    let (listener, frames) = (link.network.lock().listeners.get(&link.ends.1).cloned(), frames.lock().clone());
    if let Some(listener) = listener {
        listener.crashed.run_until_cancelled(listener.serve(stream::iter(frames).boxed()).count()).await;
    }
}

#[async_trait]
impl Transport for Port {
    async fn exchange(&self, address: &str, _: TrafficClass, mut frames: Frames) -> Result<Replies, CallError> {
        let link = Link {
            network: self.network.clone(),
            ends: (self.node, NodeId(address.parse().expect("addresses are numbers"))),
        };
        let skips_read_barriers = self.network.lock().skips_read_barriers;
        if skips_read_barriers && let Some(first) = frames.next().await {
            if matches!(decode(&first), Ok(Envelope { call: Call::ReadIndex | Call::ReadIndexFor { .. }, .. })) {
                let index = encode(&0u64, Version::V1).expect("a number fits any version");
                return Ok(stream::iter([Ok(index.into())]).boxed());
            }
            frames = stream::iter([first]).chain(frames).boxed();
        }
        link.cross(Duration::from_secs(1)).await?;
        if self.network.lock().refusals.contains(&link.ends) {
            return Err(CallError::Refused);
        }
        let callee = self.network.lock().listeners.get(&link.ends.1).cloned().ok_or(CallError::Refused)?;
        if self.network.lock().unreliable && one_in(20) {
            let copy = Arc::new(Mutex::new(Vec::new()));
            tokio::spawn(repeat(link.clone(), copy.clone()));
            frames = frames.inspect(move |frame| copy.lock().push(frame.clone())).boxed();
        }
        let (upgrade, counted) = (self.upgrade.clone(), link.clone());
        let observe = move |frame: &Bytes| {
            upgrade.check_frame(frame);
            counted.count(frame);
        };
        frames = frames.inspect(observe.clone()).boxed();
        let ((to_callee, requests), (to_caller, replies)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let caller_crashed = self.crashed.clone();
        tokio::spawn(async move {
            let outward = async {
                link.carry(frames, to_callee).await?;
                std::future::pending().await
            };
            let reset = || Err(CallError::Failed("connection reset".into()));
            let ended = tokio::select! {
                biased;
                () = caller_crashed.cancelled() => reset(),
                () = callee.crashed.cancelled() => reset(),
                () = to_caller.closed() => reset(),
                broken = outward => broken,
                ended = link.carry(callee.serve(receive(requests)), to_caller.clone()) => ended,
            };
            if let Err(error) = ended {
                to_caller.send(Err(error)).ok();
            }
        });
        Ok(receive(replies).inspect_ok(observe).boxed())
    }
}
