//! This node's way into one data group: an epoch there, which it opens when a client first needs it.
//!
//! It is the same with a replica and without, so clients stay connected while replicas come and go.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;
use warren_core::command::{Entry, NodeUp};
use warren_core::{Epoch, Error, GroupId};
use warren_raft::GroupRef;

use crate::epoch_handle::EpochHandle;
use crate::own_epoch::TOUCH_STEP;
use crate::{Alarms, Broker, CLIENT_WAIT, unavailable};

const RETRY: Duration = Duration::from_millis(20);

/// What this node's clients of one data group share.
pub(crate) struct Gateway {
    pub group: GroupRef,
    /// The alarms of the nodes that have a replica.
    pub alarms: watch::Sender<Alarms>,
    epoch: watch::Sender<Option<Arc<EpochHandle>>>,
}

impl Gateway {
    /// The epoch in which this node serves the group's clients, while it does.
    pub fn epoch(&self) -> Option<Arc<EpochHandle>> {
        self.epoch.borrow().clone()
    }

    fn close_clients(&self, cause: &str) {
        if let Some(handle) = self.epoch.send_replace(None) {
            handle.end(cause);
            handle.admission.end();
        }
    }
}

impl Broker {
    /// The gateway to a data group. The first call makes it.
    pub(crate) fn gateway(&self, id: GroupId) -> Option<Arc<Gateway>> {
        if let Some(gateway) = self.host.gateways.lock().get(&id) {
            return Some(gateway.clone());
        }
        let group = self.find_group(id)?;
        let new = Gateway { group, alarms: watch::Sender::new(self.alarms_of_group(group)), epoch: Default::default() };
        let gateway = self.host.gateways.lock().entry(id).or_insert(new.into()).clone();
        self.groups.gateway_added.notify_one();
        Some(gateway)
    }

    /// This node's epoch in the group of a virtual host.
    pub(crate) async fn epoch_for(&self, vhost: &str) -> Result<Arc<EpochHandle>, Error> {
        let of_catalog = self.epoch_handle()?;
        match self.group_of(vhost) {
            GroupId::CATALOG => Ok(of_catalog),
            group => {
                self.epoch_in(group).await.map_err(|error| unavailable(&format!("vhost '{vhost}' is down: {error}")))
            }
        }
    }

    /// This node's epoch in a data group. It waits for one as long as a client would for a leader.
    pub(crate) async fn epoch_in(&self, group: GroupId) -> Result<Arc<EpochHandle>, Error> {
        let opened = async {
            loop {
                let mut epochs = self.gateway(group)?.epoch.subscribe();
                // After a recovery of the group there is another gateway.
                if let Ok(handle) = epochs.wait_for(Option::is_some).await {
                    return handle.clone();
                }
            }
        };
        timeout(CLIENT_WAIT, opened).await.ok().flatten().ok_or_else(|| self.outage_of(group))
    }

    /// Runs each gateway for as long as the catalog has its incarnation of the group.
    pub(super) async fn keep_gateways(self: &Arc<Self>) -> Infallible {
        let (mut tasks, mut running) = (JoinSet::new(), BTreeMap::new());
        let mut placements = self.host.published.placement.subscribe();
        loop {
            let gateways: Vec<_> = self.host.gateways.lock().values().cloned().collect();
            for gateway in gateways {
                let id = gateway.group.id;
                if self.find_group(id) == Some(gateway.group) {
                    let hold = self.clone().hold_gateway(gateway).instrument(tracing::info_span!("group", %id));
                    running.entry(id).or_insert_with(|| tasks.spawn(hold));
                    continue;
                }
                self.host.gateways.lock().remove(&id);
                if let Some(task) = running.remove(&id) {
                    task.abort();
                    // Until it has ended, it could still open an epoch.
                    while tasks
                        .join_next_with_id()
                        .await
                        .is_some_and(|ended| ended.is_err_and(|error| error.id() != task.id()))
                    {}
                }
                gateway.close_clients(&format!("group {id} has been recovered or dissolved"));
            }
            tokio::select! {
                biased;
                () = self.groups.gateway_added.notified() => {}
                _ = placements.changed() => {}
            }
        }
    }

    async fn hold_gateway(self: Arc<Self>, gateway: Arc<Gateway>) {
        let (group, mut last_held) = (gateway.group, Epoch::default());
        let mut catalog_epochs = self.host.published.epoch.subscribe();
        while !*self.stopping.borrow() {
            // Permissions are checked against the catalog, so a node that has lost that serves no group.
            let Ok(Some(of_catalog)) = catalog_epochs.wait_for(Option::is_some).await.map(|handle| handle.clone())
            else {
                return;
            };
            let Ok(Some(handle)) = timeout(self.node.timeouts().node, self.open_epoch(group, last_held)).await else {
                sleep(RETRY).await;
                continue;
            };
            last_held = handle.epoch;
            gateway.epoch.send_replace(Some(handle.clone()));
            let has_lost_catalog =
                |now: &Option<Arc<EpochHandle>>| now.as_ref().is_none_or(|now| now.epoch != of_catalog.epoch);
            let loss_of_catalog = async { drop(catalog_epochs.wait_for(has_lost_catalog).await) };
            let cause = tokio::select! {
                biased;
                never = handle.proposer.run(&self.node, group) => match never {},
                cause = self.follow_feed(group, &handle) => cause.to_owned(),
                cause = self.loss_of_group(group, &handle) => cause,
                () = loss_of_catalog => {
                    of_catalog.end_reason().map_or("this node has lost the catalog".into(), |reason| reason.to_string())
                }
            };
            gateway.close_clients(&cause);
        }
    }

    /// Returns the epoch that this process has just opened, or else asks for one.
    async fn open_epoch(&self, group: GroupRef, last_held: Epoch) -> Option<Arc<EpochHandle>> {
        let (node, nonce) = (self.node_id(), self.host.nonce);
        loop {
            // The revision covers any restart of the whole broker, which must come before the epoch.
            let revision = self.placement().groups.get(&group.id)?.revision;
            let (_, standing) = self.caught_up_source(group, revision).await;
            if let Some(own) = standing.epoch
                && own.live
                && own.nonce == nonce
                && own.sequence == 0
                && own.epoch > last_held
            {
                let handle = EpochHandle::new(own.epoch, self.host.commons.clone());
                handle.mark_fed(standing.position);
                handle.mark_posted(standing.position);
                return Some(handle);
            }
            let up = NodeUp { node, nonce, replaces: standing.epoch.map(|own| own.epoch), all_cold_since: None };
            self.node.propose_to(group, Entry::NodeUp(up).encode()).await.ok()?;
        }
    }

    /// Resolves, with the cause, when the group's clients should be told that it does not serve them.
    async fn loss_of_group(&self, group: GroupRef, handle: &EpochHandle) -> String {
        let timeouts = self.node.timeouts();
        let began = Instant::now();
        let (mut majority_at, mut progress_at, mut applied) = (began, began, 0);
        loop {
            let was_held_up = self.step(TOUCH_STEP).await;
            let (now, is_led) = (Instant::now(), self.node.leader_of(group).is_some());
            if was_held_up || is_led || self.has_majority(group.id) {
                majority_at = now;
            }
            let applied_before = std::mem::replace(&mut applied, handle.proposer.applied());
            let is_stuck = applied == applied_before && handle.admission.is_waiting();
            if was_held_up || is_led && !is_stuck {
                progress_at = now;
            }
            if !is_led {
                self.node.hurry_monitor();
            }
            if now - majority_at >= timeouts.node {
                return format!("the vhost is down: group {} has lost its majority", group.id);
            }
            if now - progress_at >= timeouts.stall {
                return format!("the vhost is down: group {} has no leader that answers", group.id);
            }
        }
    }
}
