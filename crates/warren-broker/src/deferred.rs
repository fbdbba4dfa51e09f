//! Having all nodes apply what they have deferred, for an administrator who must see every client as it was answered.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::time::timeout;
use warren_core::Version;
use warren_core::command::Administration;
use warren_raft::GroupRef;

use crate::Broker;
use crate::groups::Ask;
use crate::reads::Rows;

/// How long that may take. Past it, a node or a group is in trouble, and the administrator does without it.
const PATIENCE: Duration = Duration::from_millis(250);

/// Whether the change closes connections, or limits new ones. It must come after the opening of those that are open.
pub(crate) fn concerns_connections(administration: &Administration) -> bool {
    matches!(
        administration,
        Administration::DeleteUser(_)
            | Administration::DeletePermissions { .. }
            | Administration::DeleteVhost(_)
            | Administration::LimitVhost { .. }
            | Administration::PutVhost(_)
    )
}

impl Broker {
    /// Sends what this node has deferred, and waits until that is applied.
    pub(crate) async fn apply_own_deferred(&self) {
        let of_catalog = self.host.published.epoch.borrow().clone();
        let of_groups: Vec<_> = self.host.gateways.lock().values().filter_map(|gateway| gateway.epoch()).collect();
        let all = of_catalog.iter().chain(&of_groups).map(|handle| handle.apply_submitted(self.version()));
        timeout(PATIENCE, join_all(all)).await.ok();
    }

    /// Waits until reads show every connection and channel whose opening or closing any node has answered.
    pub(crate) async fn apply_deferred(&self) {
        if self.version() < Version::V2 {
            return;
        }
        let mut others = self.members();
        others.retain(|member| member.node != self.node_id() && member.peer_status.current().is_some());
        let all = async {
            let ask = Ask::ApplyDeferred;
            let calls = others.iter().map(|member| self.ask::<bool>(GroupRef::CATALOG, member.node, &ask));
            tokio::join!(self.apply_own_deferred(), join_all(calls));
            self.catalog.raft.read_barrier().await;
        };
        timeout(PATIENCE, all).await.ok();
    }

    /// Begins a list only after [`Self::apply_deferred`].
    pub(crate) fn after_deferred<R: Send + 'static>(self: &Arc<Self>, rows: Rows<R>) -> Rows<R> {
        let broker = self.clone();
        let rows = async move {
            broker.apply_deferred().await;
            rows
        };
        stream::once(rows).flatten().boxed()
    }
}
