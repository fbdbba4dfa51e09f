//! Calls between nodes. Each is an exchange of frames in both directions, over a [`Transport`].

mod append;
pub(crate) mod frames;
pub(crate) mod grpc;
mod network;
mod reply_times;
mod serve;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use warren_format::peer::{Call, Envelope, Greeting};
use warren_format::{Convert, Version};
use warren_ids::NodeId;
use warren_store::GROUP;

pub(crate) use network::Network;

use crate::types::Member;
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
    pub(crate) fn address_of<'a>(&'a self, member: &'a Member) -> &'a str {
        self.addresses.get(&member.node).unwrap_or(&member.address)
    }

    /// Opens a call in `version`, whose further frames are `rest`.
    async fn open(
        &self,
        address: &str,
        class: TrafficClass,
        envelope: Envelope,
        version: Version,
        rest: Frames,
    ) -> Result<Replies, CallError> {
        let first = frames::frame_with(Greeting { version, newest: self.newest, health: None }, &envelope)?;
        self.transport.exchange(address, class, stream::iter([first]).chain(rest).boxed()).await
    }

    pub(crate) async fn status(&self, address: &str) -> Result<Status, CallError> {
        let envelope = Envelope { group: GROUP, to: None, call: Call::Status };
        let ask = async {
            only_reply(self.open(address, TrafficClass::Control, envelope, Version::V1, stream::empty().boxed()).await?)
                .await
        };
        let reply = network::in_time(self.timeouts.status(), ask).await?;
        let Greeting { version, newest, health } = Greeting::in_frame(&reply)?;
        Ok(Status { version, newest, health, ..Status::from_bytes(&reply)? })
    }

    /// Whether a node other than `me` leads `cluster` and has a majority. Then that majority has all that was
    /// confirmed.
    pub async fn others_have_majority(&self, me: NodeId, cluster: Option<u64>) -> bool {
        let others = self.addresses.iter().filter(|(node, _)| **node != me);
        let statuses = futures::future::join_all(others.map(|(_, address)| self.status(address))).await;
        statuses
            .into_iter()
            .flatten()
            .any(|status| status.leading && cluster.is_none_or(|id| status.identity.cluster == Some(id)))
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
