//! Following an epoch's feed from one replica after another, and passing it on to this node's clients.

use std::time::Duration;

use futures::StreamExt;
use tokio::time::sleep;
use warren_core::NodeId;
use warren_format::Convert;
use warren_raft::{CallError, GroupRef};

use super::feeds::{Fed, FedEntry};
use super::{Ask, Source};
use crate::Broker;
use crate::epoch_handle::EpochHandle;
use crate::metrics::METRICS;

const RETRY: Duration = Duration::from_millis(20);
/// How long the next best replica is followed before one that had a gap is tried again.
const GAP_PAUSE: Duration = Duration::from_secs(1);

/// Why a replica feeds an epoch no more.
enum Ending {
    Epoch,
    Gap,
    Call,
}

/// Passes on one frame. `None` if more may follow.
fn pass_on(handle: &EpochHandle, fed: Fed) -> Option<Ending> {
    let (entries, up_to) = match fed {
        Fed::Entries { entries, up_to } => (entries, up_to),
        Fed::Ended => return Some(Ending::Epoch),
        Fed::Gap => return Some(Ending::Gap),
    };
    // First, so that the batch which these effects set off tells the replicas to drop them.
    handle.mark_fed(up_to);
    for mut entry in entries {
        entry.unpack();
        let FedEntry { position, sequence, tally, effects, .. } = entry;
        handle.proposer.mark_applied(sequence, 0);
        METRICS.count_entry(tally, &effects);
        handle.post(effects, sequence, position);
    }
    handle.mark_posted(up_to);
    None
}

impl Broker {
    /// Resolves, with the cause, once the epoch cannot go on.
    pub(super) async fn follow_feed(&self, group: GroupRef, handle: &EpochHandle) -> &'static str {
        let mut with_gaps = Vec::new();
        loop {
            let Some(node) = self.best_source(group, &with_gaps) else {
                if !with_gaps.is_empty() {
                    return "this node fell behind, and has missed events";
                }
                self.node.beat(5 * RETRY).await;
                continue;
            };
            let ending = tokio::select! {
                biased;
                ending = self.follow_on(group, node, handle) => Some(ending),
                () = self.source_change(group, node, &with_gaps) => None,
                () = sleep(GAP_PAUSE), if !with_gaps.is_empty() => {
                    with_gaps.clear();
                    continue;
                }
            };
            match ending {
                Some(Ok(Ending::Epoch)) => return "the cluster has ended this node's lease",
                Some(Ok(Ending::Gap)) => with_gaps.push(node),
                Some(Ok(Ending::Call)) | None => {}
                Some(Err(error)) => {
                    tracing::debug!(source = %node, %error, "resuming a feed");
                    if self.best_source(group, &with_gaps) == Some(node) {
                        sleep(RETRY).await;
                    }
                }
            }
        }
    }

    /// Follows the feed at one node's replica, from where it has got to.
    async fn follow_on(&self, group: GroupRef, node: NodeId, handle: &EpochHandle) -> Result<Ending, CallError> {
        if let Source::Local(replica) = self.source_on(group, node) {
            let feeds = replica.machine.feeds.as_ref().ok_or(CallError::NoReplica)?;
            loop {
                let read = replica.retired.run_until_cancelled(feeds.read(handle.epoch, handle.fed())).await;
                let fed = read.ok_or(CallError::NoReplica)?.map_err(|error| CallError::Failed(error.to_string()))?;
                if let Some(ending) = pass_on(handle, fed) {
                    return Ok(ending);
                }
                self.make_room().await;
            }
        }
        let mut frames = self.ask_stream(group, node, &Ask::Feed { epoch: handle.epoch, after: handle.fed() }).await?;
        while let Some(frame) = frames.next().await {
            if let Some(ending) = pass_on(handle, Fed::from_bytes(&frame?)?) {
                return Ok(ending);
            }
            self.make_room().await;
        }
        Ok(Ending::Call)
    }

    /// Deliveries take memory, and the fronts need the thread to write them.
    async fn make_room(&self) {
        self.memory().room().await;
        tokio::task::coop::consume_budget().await;
    }
}
