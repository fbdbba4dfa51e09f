//! The cluster's members, name, version and backups.

use bytes::Bytes;
use futures::stream::BoxStream;
use warren_core::command::Administration;
use warren_core::effect::Change;
use warren_core::notice::Notice;
use warren_core::spec::UserTag;
use warren_core::{Error, GroupId, Name, NodeId, Version, VhostName, operation};
use warren_raft::{MemberView, Role};

use super::Admin;
use crate::cluster::{Build, NodeReport, zone_of};
use crate::rabbitmq::node_name;
use crate::{Alarms, GroupReport, GroupState, Recovery};

/// The cluster, as the node that answers sees it.
pub struct ClusterStatus {
    pub name: Option<Name>,
    /// The node that answers.
    pub node: NodeId,
    pub is_ready: bool,
    pub term: u64,
    pub members: Vec<MemberStatus>,
    pub version: Version,
    pub can_roll_back: bool,
    /// The catalog, and then every data group.
    pub groups: Vec<GroupReport>,
}

/// A member's place in the cluster, and what it last said of itself.
pub struct MemberStatus {
    pub node: NodeId,
    pub address: String,
    pub role: Role,
    pub is_reachable: bool,
    /// The index of the last log entry that it has applied.
    pub applied: u64,
    pub alarms: Alarms,
    pub build: Option<Build>,
    pub zone: Name,
    /// Whether it is giving up its replicas, to be removed.
    pub is_leaving: bool,
}

impl Admin {
    pub fn cluster_name(&self) -> Result<Option<Name>, Error> {
        self.require(UserTag::Management)?;
        Ok(self.broker.cluster_name())
    }

    pub async fn name_cluster(&self, name: Name) -> Result<Change, Error> {
        self.administer_as(UserTag::Administrator, Administration::NameCluster(name)).await
    }

    pub fn cluster_status(&self) -> Result<ClusterStatus, Error> {
        self.require(UserTag::Monitoring)?;
        Ok(self.current_status())
    }

    /// Lists the members, with their use of resources.
    pub fn node_reports(&self) -> Result<Vec<NodeReport>, Error> {
        self.require(UserTag::Monitoring)?;
        Ok(self.broker.node_reports())
    }

    /// Lists the catalog, and then every data group.
    pub fn group_reports(&self) -> Result<Vec<GroupReport>, Error> {
        self.require(UserTag::Monitoring)?;
        Ok(self.broker.group_reports())
    }

    /// The groups that would have no majority without this node. A data group that has none anyway is not among them.
    pub fn quorum_critical_groups(&self) -> Vec<GroupId> {
        let is_at_risk = |group: &GroupReport| group.id == GroupId::CATALOG || group.state != GroupState::Unavailable;
        let groups = self.broker.group_reports().into_iter().filter(is_at_risk);
        groups.filter(|group| group.depends_on(self.broker.node_id())).map(|group| group.id).collect()
    }

    /// The virtual hosts that the user may see, and whose group has lost its majority.
    pub fn unavailable_vhosts(&self) -> Vec<VhostName> {
        self.broker.unavailable_vhosts().into_iter().filter(|vhost| self.check_visible(vhost).is_ok()).collect()
    }

    /// Has a data group that has lost its majority go on with what is left. Without `accept_loss` it changes nothing.
    pub async fn recover_group(&self, group: GroupId, accept_loss: bool) -> Result<Recovery, Error> {
        if !accept_loss {
            self.require(UserTag::Administrator)?;
            return self.broker.recover_group(group, false).await;
        }
        let notice = Notice::new("group.recovered").text("name", &group.to_string());
        self.audited(notice, async move |broker| broker.recover_group(group, true).await).await
    }

    /// The open AMQP connections and gRPC streams of this node.
    pub fn node_connection_count(&self) -> i64 {
        crate::metrics::METRICS.connections.get()
    }

    /// Passes once a request in the virtual host has gone through the log.
    pub async fn check_alive(&self, vhost: &VhostName) -> Result<(), Error> {
        let mut call = self.session(vhost).await?;
        call.session.use_only_log();
        call.call(operation::barrier()).await
    }

    pub async fn remove_member(&self, node: NodeId) -> Result<ClusterStatus, Error> {
        let notice = Notice::new("member.removed").text("name", &node_name(node));
        self.audited(notice, async move |broker| broker.remove_member(node).await).await?;
        Ok(self.current_status())
    }

    /// Makes another voter the leader. With no `to`, the leader chooses one.
    pub async fn transfer_leadership(&self, to: Option<NodeId>) -> Result<ClusterStatus, Error> {
        let notice = Notice::new("leadership.transferred").text("name", &to.map(node_name).unwrap_or_default());
        self.audited(notice, async move |broker| broker.transfer_leadership(to).await).await?;
        Ok(self.current_status())
    }

    pub async fn finish_upgrade(&self) -> Result<ClusterStatus, Error> {
        self.audited(Notice::new("upgrade.finished"), async |broker| broker.finish_upgrade().await).await?;
        Ok(self.current_status())
    }

    /// Returns the parts of a backup file.
    pub async fn backup(&self) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        self.audited(Notice::new("backup.started"), async |broker| broker.backup().await).await
    }

    fn current_status(&self) -> ClusterStatus {
        let broker = &self.broker;
        ClusterStatus {
            name: broker.cluster_name(),
            node: broker.node_id(),
            is_ready: broker.is_ready(),
            term: broker.term(),
            members: broker.members().into_iter().map(|member| self.member_status(member)).collect(),
            version: broker.version(),
            can_roll_back: broker.can_roll_back(),
            groups: broker.group_reports(),
        }
    }

    fn member_status(&self, member: MemberView) -> MemberStatus {
        MemberStatus {
            is_reachable: member.peer_status.current().is_some(),
            applied: member.peer_status.status.as_ref().map_or(0, |(_, status)| status.applied),
            alarms: self.broker.alarms_of(&member).unwrap_or_default(),
            build: Build::of(&member),
            zone: zone_of(&member),
            is_leaving: self.broker.placement().leaving.contains_key(&member.node),
            node: member.node,
            role: member.role,
            address: member.address,
        }
    }
}
