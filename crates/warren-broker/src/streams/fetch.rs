//! Getting a stream's messages from a replica: this node's own while that keeps up, and otherwise the leader's.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;
use warren_core::stream::{StreamBatch, StreamRead};
use warren_core::{GroupId, StreamId};
use warren_format::Convert;

use crate::groups::{Ask, Source};
use crate::replica::LocalReplica;
use crate::{Broker, CLIENT_WAIT};

/// A wait for growth ends after this long, so that it moves on from a replica that has been cut off.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// The readers of one group that may work at once. The others leave the thread and the disk to publishers.
const TURNS: usize = 4;
/// The latest batches that are kept for other readers.
const RECENT_BATCHES: usize = 32;
const RECENT_BYTES: usize = 2 << 20;

/// What a node's readers in one group share, so that a thousand which follow a stream cost its replica as much as one.
pub(crate) struct SharedReads {
    pub(super) turns: Semaphore,
    /// Newest first.
    recent: Mutex<VecDeque<Arc<Batch>>>,
    /// The waits that are under way, by their stream and the end that they wait to see passed.
    waits: Mutex<BTreeMap<(StreamId, u64), Weak<Wait>>>,
}

/// Gives the stream's end, or nothing if no replica has answered.
type Wait = OnceCell<Option<u64>>;

/// Some messages of a stream, with the memory that they take.
pub(super) struct Batch {
    stream: StreamId,
    pub read: StreamBatch,
    pub bytes: usize,
}

impl Batch {
    pub fn has(&self, offset: u64) -> bool {
        offset.checked_sub(self.read.first).is_some_and(|index| index < self.read.messages.len() as u64)
    }
}

impl Default for SharedReads {
    fn default() -> Self {
        Self { turns: Semaphore::new(TURNS), recent: Mutex::default(), waits: Mutex::default() }
    }
}

impl SharedReads {
    /// The messages from `offset` on, or from the first that is left. `None` if no replica has answered.
    pub(super) async fn batch(
        &self,
        broker: &Broker,
        group: GroupId,
        stream: StreamId,
        offset: u64,
    ) -> Option<Arc<Batch>> {
        if let Some(known) = self.recent.lock().iter().find(|batch| batch.stream == stream && batch.has(offset)) {
            return Some(known.clone());
        }
        let read = broker.read_stream(broker.stream_source(group)?, stream, offset).await?;
        let bytes = read.messages.iter().map(|message| crate::own_deliveries::cost_of(&message.content) as usize).sum();
        let batch = Arc::new(Batch { stream, read, bytes });
        if (1..=RECENT_BYTES).contains(&bytes) {
            let mut recent = self.recent.lock();
            recent.push_front(batch.clone());
            while recent.len() > RECENT_BATCHES || recent.iter().map(|batch| batch.bytes).sum::<usize>() > RECENT_BYTES
            {
                recent.pop_back();
            }
        }
        Some(batch)
    }

    /// Waits a while for the stream's end to pass `past`, and returns that end.
    pub(super) async fn growth(&self, broker: &Broker, group: GroupId, stream: StreamId, past: u64) -> Option<u64> {
        let joined = JoinedWait::new(self, (stream, past));
        let ask = async || {
            let ask = Ask::AwaitStream { stream, past };
            broker
                .ask_source(broker.stream_source(group)?, &ask, async |replica| {
                    replica.await_stream(stream, past).await
                })
                .await
        };
        *joined.wait.get_or_init(ask).await
    }
}

/// One reader's part in a wait. The last to leave takes the wait off the list.
struct JoinedWait<'a> {
    shared: &'a SharedReads,
    key: (StreamId, u64),
    wait: Arc<Wait>,
}

impl<'a> JoinedWait<'a> {
    fn new(shared: &'a SharedReads, key: (StreamId, u64)) -> Self {
        let mut waits = shared.waits.lock();
        let under_way = waits.get(&key).and_then(Weak::upgrade).filter(|wait| !wait.initialized());
        let wait = under_way.unwrap_or_default();
        waits.insert(key, Arc::downgrade(&wait));
        Self { shared, key, wait }
    }
}

impl Drop for JoinedWait<'_> {
    fn drop(&mut self) {
        let mut waits = self.shared.waits.lock();
        drop(std::mem::take(&mut self.wait));
        if waits.get(&self.key).is_some_and(|wait| wait.strong_count() == 0) {
            waits.remove(&self.key);
        }
    }
}

impl LocalReplica {
    /// What is on the disk is read on another thread, while the machine goes on.
    pub(crate) async fn read_stream(&self, stream: StreamId, from: u64) -> StreamBatch {
        let stored = match self.query(move |machine| machine.read_stream(stream, from)).await {
            StreamRead::Ready(batch) => return batch,
            StreamRead::Stored(stored) => stored,
        };
        match self.group().read_state(|storage| stored.run(storage)).await {
            Some(batch) => batch,
            // It was on its way to the disk just then.
            None => self.query_disk(move |machine| machine.read_stream_slowly(stream, from)).await,
        }
    }

    /// Returns the stream's end once that is past `past`, or after a while. It is zero for an unknown stream.
    pub(crate) async fn await_stream(&self, stream: StreamId, past: u64) -> u64 {
        let mut watch = self.published().growth.watch(stream);
        let end = self.query(move |machine| machine.stream_end(stream)).await.unwrap_or(0);
        if end > past {
            return end;
        }
        let grown = timeout(LONGEST_WAIT, watch.end.wait_for(|end| *end > past)).await;
        if let Ok(Ok(later)) = grown { *later } else { end }
    }
}

impl Broker {
    fn stream_source(&self, group: GroupId) -> Option<Source> {
        if group == GroupId::CATALOG { Some(Source::Local(self.catalog.clone())) } else { self.any_source(group) }
    }

    /// Asks this node's replica by `locally`, or another's by `ask`.
    async fn ask_source<T: Convert, F: Future<Output = T>>(
        &self,
        source: Source,
        ask: &Ask,
        locally: impl FnOnce(Arc<LocalReplica>) -> F,
    ) -> Option<T> {
        match source {
            Source::Local(replica) => replica.retired.run_until_cancelled(locally(replica.clone())).await,
            Source::Remote(group, node) => timeout(CLIENT_WAIT, self.ask(group, node, ask)).await.ok()?.ok(),
        }
    }

    async fn read_stream(&self, source: Source, stream: StreamId, from: u64) -> Option<StreamBatch> {
        let locally = async |replica: Arc<LocalReplica>| replica.read_stream(stream, from).await;
        self.ask_source(source, &Ask::ReadStream { stream, from }, locally).await
    }

    /// The stream's end, as a replica has it that may be behind.
    pub(super) async fn known_end(&self, group: GroupId, stream: StreamId) -> Option<u64> {
        Some(self.read_stream(self.stream_source(group)?, stream, u64::MAX).await?.end)
    }

    /// An end that covers all that was confirmed before the call.
    pub(super) async fn present_end(&self, group: GroupId, stream: StreamId) -> Option<u64> {
        if group == GroupId::CATALOG {
            self.catch_up().await.ok()?;
        }
        Some(self.read_stream(self.fresh_source(group).await.ok()?, stream, u64::MAX).await?.end)
    }
}
