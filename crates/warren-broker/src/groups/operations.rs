//! What operators do to data groups: emptying a node, recovering a group, and taking a backup.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use warren_core::command::Entry;
use warren_core::error::Cause;
use warren_core::spec::{GroupSpec, PlacementChange};
use warren_core::{Error, ErrorKind, GroupId, NodeId, VhostName};
use warren_raft::backup::backup_file;
use warren_raft::{CallError, Sighting};

use super::planner::Planner;
use super::{Ask, Source, group_ref};
use crate::{Broker, CLIENT_WAIT, unavailable};

const STEP: Duration = Duration::from_millis(100);

/// What the recovery of a group does, or would do.
#[derive(Clone, Debug)]
pub struct Recovery {
    pub vhosts: Vec<VhostName>,
    /// The node whose replica the group goes on from. With none, its virtual hosts start empty.
    pub survivor: Option<NodeId>,
    /// How many log entries that replica has.
    pub entries: u64,
}

/// The entry by which a recovered or restored catalog learns that a group is to go on from one replica of `node`.
pub fn claim_entry(node: NodeId, group: GroupId, raft_id: u64) -> Bytes {
    Entry::Place(PlacementChange::Recover { group, incarnation: warren_raft::random(), node, raft_id }).encode().into()
}

fn refused(reason: String) -> Error {
    ErrorKind::Conflict.because(reason)
}

fn call_failure(error: CallError) -> Error {
    unavailable(&error.to_string())
}

impl Broker {
    fn counts_on(&self, node: NodeId, id: GroupId, spec: &GroupSpec) -> bool {
        spec.nodes.contains(&node)
            || spec.former_nodes.contains(&node)
            || self.census(id, spec).voter_nodes().contains(&node)
    }

    /// Whether no data group has, or is to have, a voter on the node.
    pub(super) fn is_drained(&self, node: NodeId) -> bool {
        !self.placement().groups.iter().any(|(id, spec)| self.counts_on(node, *id, spec))
    }

    /// Moves a member's replicas to other nodes. Returns whether it has had to. Once begun, that goes on by itself.
    pub(crate) async fn drain(&self, node: NodeId) -> Result<bool, Error> {
        let Some(raft_id) = self.raft_id_of(node).filter(|_| !self.placement().groups.is_empty()) else {
            return Ok(false);
        };
        let handle = self.epoch_handle()?;
        self.catalog.raft.check_majority_without(node).map_err(refused)?;
        let (placement, counts) = (self.placement(), self.vhost_counts());
        let mut planner = self.planner();
        planner.nodes.entry(node).and_modify(|facts| facts.is_leaving = true);
        let mut unused = Vec::new();
        for (id, spec) in placement.groups.iter().filter(|(id, spec)| self.counts_on(node, **id, spec)) {
            match self.check_can_move(&planner, node, *id, spec) {
                Err(_) if !counts.contains_key(id) => unused.push(*id),
                checked => checked?,
            }
        }
        for group in unused {
            self.change_placement(&handle, PlacementChange::Dissolve(group)).await?;
        }
        self.change_placement(&handle, PlacementChange::Leave { node, raft_id }).await?;

        let mut sound_at = Instant::now();
        while !self.is_drained(node) {
            self.node.beat(STEP).await;
            self.epoch_handle()?;
            let placement = self.placement();
            match placement
                .groups
                .iter()
                .find(|(id, spec)| self.counts_on(node, **id, spec) && !self.has_majority(**id))
            {
                Some((id, _)) if sound_at.elapsed() > CLIENT_WAIT => {
                    return Err(unavailable(&format!("the removal waits for group {id}, which has lost its majority")));
                }
                Some(_) => {}
                None => sound_at = Instant::now(),
            }
        }
        Ok(true)
    }

    /// Fails, with the reason, if a group cannot do without the node.
    fn check_can_move(&self, planner: &Planner, node: NodeId, id: GroupId, spec: &GroupSpec) -> Result<(), Error> {
        let census = self.census(id, spec);
        if !census.has_majority() {
            return Err(refused(format!(
                "group {id} has a replica on node {node}, and no majority to move it: start its nodes, or recover it"
            )));
        }
        let Some(facts) = planner.groups.get(&id) else { return Ok(()) };
        if !planner.can_replace_in(facts) {
            return Err(refused(format!(
                "no node can take the replica of group {id} from node {node}: the others are down or have an alarm"
            )));
        }
        let stays = |other: &NodeId| planner.nodes.get(other).is_none_or(|facts| !facts.is_leaving);
        let others = census.voter_nodes().into_iter().filter(stays).count();
        let answering = census.answering_voters().filter(stays).count();
        if planner.has_all_staying_nodes(facts) && 2 * answering <= others {
            return Err(refused(format!(
                "without node {node} group {id} would have no majority: {answering} of {others} other voters answer"
            )));
        }
        Ok(())
    }

    /// The best replica of a group that has lost its majority. It watches for a while, so that a node which misses one
    /// poll is not taken for lost.
    async fn find_survivor(&self, id: GroupId, spec: &GroupSpec) -> Result<Option<Sighting>, Error> {
        let (began, mut best) = (Instant::now(), None);
        while began.elapsed() < self.node.timeouts().node {
            if self.census(id, spec).has_majority() {
                return Err(refused(format!("group {id} has a majority, and needs no recovery")));
            }
            // A recovery that has not taken effect leaves the replicas of the incarnation before.
            let replicas = best.into_iter().chain(self.node.sightings_of_any_incarnation(id));
            best = replicas.filter(|replica| replica.status.last_synced().is_some()).max_by_key(|replica| {
                (replica.status.identity.cluster == Some(spec.incarnation), replica.status.last_synced())
            });
            self.node.beat(STEP).await;
        }
        Ok(best)
    }

    /// Has a group that has lost its majority go on from the best replica that answers. Without `accept_loss` it only
    /// says what it would do.
    pub async fn recover_group(&self, id: GroupId, accept_loss: bool) -> Result<Recovery, Error> {
        let (handle, placement) = (self.epoch_handle()?, self.placement());
        if id == GroupId::CATALOG {
            return Err(refused("group 0 is the catalog, which is recovered on a stopped node".into()));
        }
        let spec = placement.groups.get(&id).ok_or(Cause::UnknownGroup(id))?;
        let survivor = self.find_survivor(id, spec).await?;
        let recovery = Recovery {
            vhosts: self.access().vhosts_in(id).map(|spec| spec.name.clone()).collect(),
            survivor: survivor.as_ref().map(|replica| replica.node),
            entries: survivor.as_ref().map_or(0, |replica| replica.status.logged),
        };
        if !accept_loss {
            return Ok(recovery);
        }
        let (change, successor) = match survivor {
            Some(replica) => {
                let (node, raft_id) = (replica.node, replica.status.identity.raft_id);
                (PlacementChange::Recover { group: id, incarnation: warren_raft::random(), node, raft_id }, id)
            }
            None => {
                let mut by = self.plan_new_group(spec.replicas);
                // It grows to its size as nodes come back.
                let planner = self.planner();
                by.founders.retain(|(node, _)| planner.nodes.get(node).is_some_and(|facts| facts.answers));
                let successor = by.id;
                (PlacementChange::Replace { lost: id, by }, successor)
            }
        };
        let survivor = recovery.survivor.map(|node| node.0);
        tracing::warn!(group = %id, survivor, "recovering a group, as an operator has asked");
        self.change_placement(&handle, change).await?;
        self.catch_up_with_catalog(successor).await?;
        Ok(recovery)
    }

    /// Returns the parts of a backup file. Each group's part has all that was confirmed before the call.
    pub(crate) async fn backup(self: &Arc<Self>) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        self.catch_up().await?;
        let of_catalog = self.catalog.group().pieces().await.map_err(call_failure)?;
        // Both are read after the snapshot was taken, so that it has no later version and no other group.
        let version = self.catalog.raft.version();
        let groups: Vec<_> = self.placement().groups.iter().map(|(id, spec)| group_ref(*id, spec)).collect();
        if let Some(down) = groups.iter().find(|group| !self.is_usable(group.id)) {
            return Err(unavailable(&format!("a backup would lack group {}, which has lost its majority", down.id)));
        }
        let broker = self.clone();
        let of_groups = stream::iter(groups.clone()).then(move |group| {
            let broker = broker.clone();
            async move { broker.pieces_of(group.id).await }
        });
        Ok(backup_file(version, &groups, of_catalog.map(Ok).chain(of_groups.try_flatten()).boxed()))
    }

    async fn pieces_of(&self, group: GroupId) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        Ok(match self.fresh_source(group).await? {
            Source::Local(replica) => replica.group().pieces().await.map_err(call_failure)?.map(Ok).boxed(),
            Source::Remote(group, node) => {
                self.ask_stream(group, node, &Ask::Backup).await.map_err(call_failure)?.map_err(call_failure).boxed()
            }
        })
    }
}
