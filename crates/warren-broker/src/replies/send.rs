//! Taking a reply to its caller's node.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use warren_core::{Epoch, GroupId, NodeId};
use warren_raft::GroupRef;

use super::{DirectReply, ReplyRoutes};
use crate::epoch_handle::EpochHandle;
use crate::groups::{Ask, Source};
use crate::replica::LocalReplica;
use crate::{Broker, CLIENT_WAIT};

/// How long a reply waits for its caller's node, before it takes the log.
const ANSWER_TIME: Duration = Duration::from_millis(100);
/// How long the replies to that node then take the log at once.
const SILENT_FOR: Duration = Duration::from_secs(1);

impl ReplyRoutes {
    fn node_of(&self, epoch: Epoch) -> Option<NodeId> {
        self.nodes.lock().iter().find(|(_, live)| *live == epoch).map(|(node, _)| *node)
    }

    fn is_silent(&self, epoch: Epoch) -> bool {
        self.silent.lock().get(&epoch).is_some_and(|until| Instant::now() < *until)
    }

    fn mark_silent(&self, epoch: Epoch) {
        let now = Instant::now();
        let mut silent = self.silent.lock();
        silent.retain(|_, until| now < *until);
        silent.insert(epoch, now + SILENT_FOR);
    }
}

impl LocalReplica {
    pub(crate) fn live_epochs(&self) -> Vec<(NodeId, Epoch)> {
        self.published().live_epochs.lock().iter().map(|(node, latest)| (*node, latest.epoch)).collect()
    }
}

impl Broker {
    /// Attempts a reply from a client of `handle`. The future says whether the caller's node is known to have taken it,
    /// within [`ANSWER_TIME`]. There is none if nothing has been sent.
    pub(crate) fn send_reply(
        self: &Arc<Self>,
        handle: &Arc<EpochHandle>,
        reply: DirectReply,
    ) -> Option<BoxFuture<'static, bool>> {
        let epoch = reply.epoch;
        if epoch == handle.epoch {
            return handle.replies.take(reply).then(|| ready(true).boxed());
        }
        if epoch.group() != handle.epoch.group() || handle.replies.is_silent(epoch) {
            return None;
        }
        let (broker, handle) = (self.clone(), handle.clone());
        let (sender, is_taken) = oneshot::channel();
        // The call outlives the wait for it, since HTTP/2 ends a connection on which many calls are cancelled.
        tokio::spawn(async move {
            let mut call = Box::pin(broker.call_callers_node(&handle.replies, reply));
            let answer = timeout(ANSWER_TIME, &mut call).await;
            if !matches!(answer, Ok(Some(_))) {
                handle.replies.mark_silent(epoch);
            }
            sender.send(answer == Ok(Some(true))).ok();
            if answer.is_err() {
                timeout(CLIENT_WAIT, call).await.ok();
            }
        });
        Some(is_taken.map(|answer| answer.unwrap_or(false)).boxed())
    }

    /// `None` if the call has failed.
    async fn call_callers_node(&self, routes: &ReplyRoutes, reply: DirectReply) -> Option<bool> {
        if routes.node_of(reply.epoch).is_none() {
            let live = self.live_epochs_in(reply.epoch.group()).await?;
            *routes.nodes.lock() = live;
        }
        let Some(node) = routes.node_of(reply.epoch) else { return Some(false) };
        self.ask(GroupRef::CATALOG, node, &Ask::Reply(reply)).await.ok()
    }

    async fn live_epochs_in(&self, group: GroupId) -> Option<Vec<(NodeId, Epoch)>> {
        if group == GroupId::CATALOG {
            return Some(self.catalog.live_epochs());
        }
        match self.any_source(group)? {
            Source::Local(replica) => Some(replica.live_epochs()),
            Source::Remote(group, node) => self.ask(group, node, &Ask::LiveEpochs).await.ok(),
        }
    }

    /// Returns whether a client of this node has been given another node's reply.
    pub(crate) fn take_reply(&self, reply: DirectReply) -> bool {
        let handle = match reply.epoch.group() {
            GroupId::CATALOG => self.host.published.epoch.borrow().clone(),
            group => self.host.gateways.lock().get(&group).and_then(|gateway| gateway.epoch()),
        };
        handle.filter(|handle| handle.epoch == reply.epoch).is_some_and(|handle| handle.replies.take(reply))
    }
}
