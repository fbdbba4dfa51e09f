//! A network of ordered streams that can be slow, be cut in either direction, break, and repeat a whole call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use warren_core::NodeId;
use warren_raft::{CallError, Frames, Lane, Replica, Replies, Transport};

use crate::dice::{one_in, pause_ms};
use crate::upgrade::Upgrade;

/// How long a stream outlasts a cut, as with the real keepalives.
const KEEPALIVE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Network {
    pub listeners: BTreeMap<NodeId, (Arc<Replica>, CancellationToken)>,
    /// The first cannot call the second.
    pub cuts: BTreeSet<(NodeId, NodeId)>,
    pub extra_delay_ms: u64,
    /// Calls break and repeat at random.
    pub unreliable: bool,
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
    /// Takes the time that one frame does.
    async fn cross(&self, patience: Duration) -> Result<(), CallError> {
        let (delay_ms, unreliable) = {
            let network = self.network.lock();
            (network.extra_delay_ms, network.unreliable)
        };
        pause_ms(0..2 + delay_ms).await;
        let began = Instant::now();
        while self.network.lock().cuts.contains(&self.ends) {
            if began.elapsed() > patience {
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
    if let Some((replica, crashed)) = listener {
        crashed.run_until_cancelled(replica.serve(stream::iter(frames).boxed()).count()).await;
    }
}

#[async_trait]
impl Transport for Port {
    async fn exchange(&self, address: &str, _: Lane, mut frames: Frames) -> Result<Replies, CallError> {
        let link = Link {
            network: self.network.clone(),
            ends: (self.node, NodeId(address.parse().expect("addresses are numbers"))),
        };
        link.cross(Duration::from_secs(1)).await?;
        let (replica, callee_crashed) =
            self.network.lock().listeners.get(&link.ends.1).cloned().ok_or(CallError::Refused)?;
        if self.network.lock().unreliable && one_in(20) {
            let copy = Arc::new(Mutex::new(Vec::new()));
            tokio::spawn(repeat(link.clone(), copy.clone()));
            frames = frames.inspect(move |frame| copy.lock().push(frame.clone())).boxed();
        }
        let upgrade = self.upgrade.clone();
        frames = frames.inspect(move |frame| upgrade.check_frame(frame)).boxed();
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
                () = callee_crashed.cancelled() => reset(),
                () = to_caller.closed() => reset(),
                broken = outward => broken,
                ended = link.carry(replica.serve(receive(requests)), to_caller.clone()) => ended,
            };
            if let Err(error) = ended {
                to_caller.send(Err(error)).ok();
            }
        });
        let upgrade = self.upgrade.clone();
        Ok(receive(replies).inspect_ok(move |reply| upgrade.check_frame(reply)).boxed())
    }
}
