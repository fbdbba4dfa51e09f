//! The `Cluster` service.

use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use warren_broker::{Broker, Build, MemberView, Role};
use warren_core::NodeId;
use warren_proto::cluster_server::Cluster;
use warren_proto::{
    BackupRequest, BackupResponse, ClusterStatus, FinishUpgradeRequest, GetStatusRequest, Member, RemoveMemberRequest,
    TransferLeadershipRequest, member,
};

use crate::Service;
use crate::caller::status;

fn member_to(view: MemberView, broker: &Broker) -> Member {
    let alarms = broker.alarms_of(&view).unwrap_or_default();
    let build = Build::of(&view);
    let role = match view.role {
        Role::Leader => member::Role::Leader,
        Role::Voter => member::Role::Voter,
        Role::Learner => member::Role::Learner,
    };
    Member {
        node: view.node.0,
        role: role.into(),
        reachable: view.sighting.current().is_some(),
        applied: view.sighting.status.map_or(0, |(_, status)| status.applied),
        address: view.address,
        memory_alarm: alarms.memory,
        disk_alarm: alarms.disk,
        newest_version: build.as_ref().map_or(0, |build| build.newest_version.0),
        build: build.map(|build| build.release.into()).unwrap_or_default(),
    }
}

impl Service {
    fn cluster_status(&self) -> Response<ClusterStatus> {
        let broker = &self.broker;
        Response::new(ClusterStatus {
            name: broker.read(|machine| machine.cluster_name().map(ToString::to_string)).unwrap_or_default(),
            node: broker.node().0,
            ready: broker.is_ready(),
            term: broker.term(),
            members: broker.members().into_iter().map(|view| member_to(view, broker)).collect(),
            version: broker.version().0,
            rollback_possible: broker.can_roll_back(),
        })
    }
}

#[tonic::async_trait]
impl Cluster for Service {
    type BackupStream = BoxStream<'static, Result<BackupResponse, Status>>;

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Result<Response<ClusterStatus>, Status> {
        self.of_administrator(request).map(|_| self.cluster_status())
    }

    async fn remove_member(&self, request: Request<RemoveMemberRequest>) -> Result<Response<ClusterStatus>, Status> {
        let request = self.of_administrator(request)?;
        self.broker.remove_member(NodeId(request.node)).await.map_err(status).map(|()| self.cluster_status())
    }

    async fn transfer_leadership(
        &self,
        request: Request<TransferLeadershipRequest>,
    ) -> Result<Response<ClusterStatus>, Status> {
        let to = Some(self.of_administrator(request)?.node).filter(|node| *node != 0).map(NodeId);
        self.broker.transfer_leadership(to).await.map_err(status).map(|()| self.cluster_status())
    }

    async fn finish_upgrade(&self, request: Request<FinishUpgradeRequest>) -> Result<Response<ClusterStatus>, Status> {
        self.of_administrator(request)?;
        self.broker.finish_upgrade().await.map_err(status).map(|()| self.cluster_status())
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Result<Response<Self::BackupStream>, Status> {
        self.of_administrator(request)?;
        let parts = self.broker.backup().await.map_err(status)?;
        Ok(Response::new(parts.map(|data| Ok(BackupResponse { data })).boxed()))
    }
}
