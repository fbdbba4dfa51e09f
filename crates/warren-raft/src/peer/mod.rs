//! Calls between nodes. Each is an exchange of frames in both directions, over a [`Transport`].

mod append;
pub(crate) mod frames;
pub(crate) mod grpc;
mod network;
mod probe;
mod reply_times;
mod serve;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use warren_format::peer::{Call, Envelope, Greeting, ReplicaStatus};
use warren_format::{Convert, Version};
use warren_ids::{GroupId, NodeId};

pub(crate) use network::Network;

use crate::{Status, Timeouts};

/// The stream of frames that the caller sends in one call.
pub type Frames = BoxStream<'static, Bytes>;
/// The stream of frames that the called node sends back.
pub type Replies = BoxStream<'static, Result<Bytes, CallError>>;

/// Why a call to another node has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// Nothing listens at the address, so the node's process is gone.
    #[error("connection refused")]
    Refused,
    #[error("the node has no replica of the group")]
    NoReplica,
    #[error("{0}")]
    Failed(String),
}

impl CallError {
    pub(crate) fn from_cause(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

/// The kind of traffic that a call carries. Each class has its own connection, so that bulk data does not delay
/// heartbeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TrafficClass {
    Control,
    Bulk,
}

impl TrafficClass {
    /// The class of a call that is not part of replication.
    pub(crate) fn of(call: &Call) -> Self {
        if matches!(call, Call::Propose | Call::Ask(_)) { Self::Bulk } else { Self::Control }
    }
}

/// A node's answer to the peer monitor.
pub(crate) struct Report {
    pub node: Status,
    /// Its replicas of data groups.
    pub replicas: BTreeMap<GroupId, Status>,
}

/// Carries calls between nodes. Real nodes use gRPC, and the simulator has its own implementation.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Has the node at `address` answer `frames` with [`crate::Node::serve`]. Frames arrive in order or not at all.
    async fn exchange(&self, address: &str, class: TrafficClass, frames: Frames) -> Result<Replies, CallError>;
}

/// The nodes in this node's settings, itself included, and the means to reach them.
#[derive(Clone)]
pub struct Peers {
    pub addresses: BTreeMap<NodeId, String>,
    pub transport: Arc<dyn Transport>,
    /// The newest version that this node knows, which it tells the others. Only a simulation sets an older one.
    pub newest: Version,
    pub timeouts: Timeouts,
}

impl Peers {
    /// Opens a call in `version`, whose further frames are `rest`.
    pub(crate) async fn open(
        &self,
        address: &str,
        class: TrafficClass,
        envelope: Envelope,
        version: Version,
        rest: Frames,
    ) -> Result<Replies, CallError> {
        let first = frames::frame_with(Greeting { version, newest: self.newest, ..Greeting::default() }, &envelope)?;
        self.transport.exchange(address, class, stream::iter([first]).chain(rest).boxed()).await
    }

    /// Holds a call open in which nothing is ever sent, and resolves once that breaks, as when the node's process ends.
    pub(crate) async fn idle_call(&self, address: &str) {
        if let Ok(mut replies) =
            self.transport.exchange(address, TrafficClass::Control, stream::pending().boxed()).await
        {
            replies.next().await;
        }
    }

    pub(crate) async fn status(&self, address: &str) -> Result<Status, CallError> {
        Ok(self.report(address).await?.node)
    }

    pub(crate) async fn report(&self, address: &str) -> Result<Report, CallError> {
        let envelope = Envelope { group: GroupId::CATALOG.0, to: None, call: Call::Status };
        let ask = async {
            only_reply(self.open(address, TrafficClass::Control, envelope, Version::V1, stream::empty().boxed()).await?)
                .await
        };
        let reply = network::in_time(self.timeouts.status(), ask).await?;
        let Greeting { version, newest, health, replicas } = Greeting::in_frame(&reply)?;
        let of_replica = |(group, ReplicaStatus { status, health, voters })| {
            let (health, voters) = (Some(health), Convert::from_form(voters)?);
            Ok((GroupId(group), Status { version, newest, health, voters, ..Status::from_form(status)? }))
        };
        Ok(Report {
            node: Status { version, newest, health, ..Status::from_bytes(&reply)? },
            replicas: replicas.into_iter().map(of_replica).collect::<Result<_, CallError>>()?,
        })
    }

    /// Whether nodes other than `me` lead `cluster` and each of the data groups, and have a majority. Then those have
    /// all that was confirmed.
    pub async fn others_have_majority(&self, me: NodeId, cluster: Option<u64>, groups: &[GroupId]) -> bool {
        let others = self.addresses.iter().filter(|(node, _)| **node != me);
        let reports = futures::future::join_all(others.map(|(_, address)| self.report(address))).await;
        let reports: Vec<_> = reports.into_iter().flatten().collect();
        let leads = |status: &Status| status.leading && cluster.is_none_or(|id| status.identity.cluster == Some(id));
        let is_led = |group: &GroupId| {
            let mut replicas = reports.iter().filter_map(|report| report.replicas.get(group));
            // Another incarnation is a recovery, which has gone on without this node.
            replicas.any(|status| status.leading)
        };
        reports.iter().any(|report| leads(&report.node)) && groups.iter().all(is_led)
    }
}

/// Returns the single reply to a call. It reads the stream to its end, so that the call is not seen as cancelled.
pub(crate) async fn only_reply<T>(
    mut replies: impl Stream<Item = Result<T, CallError>> + Unpin,
) -> Result<T, CallError> {
    let reply = replies.next().await.ok_or_else(|| CallError::from_cause("the call ended without a reply"))??;
    replies.next().await;
    Ok(reply)
}
