//! The `Cluster` service.

use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use warren_broker::Role;
use warren_broker::admin::{self, MemberStatus};
use warren_core::{Error, NodeId};
use warren_proto::cluster_server::Cluster;
use warren_proto::{
    BackupRequest, BackupResponse, ClusterStatus, FinishUpgradeRequest, GetStatusRequest, Member, RemoveMemberRequest,
    TransferLeadershipRequest, member,
};

use crate::Service;
use crate::caller::status;

fn member_to(view: MemberStatus) -> Member {
    let role = match view.role {
        Role::Leader => member::Role::Leader,
        Role::Voter => member::Role::Voter,
        Role::Learner => member::Role::Learner,
    };
    Member {
        node: view.node.0,
        role: role.into(),
        reachable: view.is_reachable,
        applied: view.applied,
        address: view.address,
        memory_alarm: view.alarms.memory,
        disk_alarm: view.alarms.disk,
        newest_version: view.build.as_ref().map_or(0, |build| build.newest_version.0),
        build: view.build.map(|build| build.release.into()).unwrap_or_default(),
    }
}

fn answer(outcome: Result<admin::ClusterStatus, Error>) -> Result<Response<ClusterStatus>, Status> {
    let cluster = outcome.map_err(status)?;
    Ok(Response::new(ClusterStatus {
        name: cluster.name.map(String::from).unwrap_or_default(),
        node: cluster.node.0,
        ready: cluster.is_ready,
        term: cluster.term,
        members: cluster.members.into_iter().map(member_to).collect(),
        version: cluster.version.0,
        rollback_possible: cluster.can_roll_back,
    }))
}

#[tonic::async_trait]
impl Cluster for Service {
    type BackupStream = BoxStream<'static, Result<BackupResponse, Status>>;

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Result<Response<ClusterStatus>, Status> {
        let (admin, _) = self.admin(request)?;
        answer(admin.cluster_status())
    }

    async fn remove_member(&self, request: Request<RemoveMemberRequest>) -> Result<Response<ClusterStatus>, Status> {
        let (admin, request) = self.admin(request)?;
        answer(admin.remove_member(NodeId(request.node)).await)
    }

    async fn transfer_leadership(
        &self,
        request: Request<TransferLeadershipRequest>,
    ) -> Result<Response<ClusterStatus>, Status> {
        let (admin, request) = self.admin(request)?;
        let to = (request.node != 0).then_some(NodeId(request.node));
        answer(admin.transfer_leadership(to).await)
    }

    async fn finish_upgrade(&self, request: Request<FinishUpgradeRequest>) -> Result<Response<ClusterStatus>, Status> {
        let (admin, _) = self.admin(request)?;
        answer(admin.finish_upgrade().await)
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Result<Response<Self::BackupStream>, Status> {
        let (admin, _) = self.admin(request)?;
        let parts = admin.backup().await.map_err(status)?;
        Ok(Response::new(parts.map(|data| Ok(BackupResponse { data })).boxed()))
    }
}
