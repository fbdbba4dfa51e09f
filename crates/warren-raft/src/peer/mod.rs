//! Calls between nodes. Each is an exchange of frames in both directions, over a [`Transport`].

mod append;
pub(crate) mod frames;
pub(crate) mod grpc;
mod network;
mod serve;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use warren_core::NodeId;
use warren_format::peer::{Call, Envelope, Greeting};
use warren_format::{Convert, Version};
use warren_store::GROUP;

pub(crate) use network::Network;

use crate::types::Member;
use crate::{Status, Timeouts};

pub type Frames = BoxStream<'static, Bytes>;
pub type Replies = BoxStream<'static, Result<Bytes, CallError>>;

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

/// Each lane has its own connection, so that bulk data does not delay heartbeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Control,
    Bulk,
}

#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Has the node at `address` answer `frames` with [`crate::Replica::serve`]. Frames arrive in order or not at all.
    async fn exchange(&self, address: &str, lane: Lane, frames: Frames) -> Result<Replies, CallError>;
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
        lane: Lane,
        envelope: Envelope,
        version: Version,
        rest: Frames,
    ) -> Result<Replies, CallError> {
        let first = frames::frame_with(Greeting { version, newest: self.newest, health: None }, &envelope)?;
        self.transport.exchange(address, lane, stream::iter([first]).chain(rest).boxed()).await
    }

    pub(crate) async fn status(&self, address: &str) -> Result<Status, CallError> {
        let envelope = Envelope { group: GROUP, to: None, call: Call::Status };
        let ask = async {
            only_reply(self.open(address, Lane::Control, envelope, Version::V1, stream::empty().boxed()).await?).await
        };
        let reply = network::in_time(self.timeouts.status(), ask).await?;
        let Greeting { version, newest, health } = Greeting::in_frame(&reply)?;
        Ok(Status { version, newest, health, ..Status::from_bytes(&reply)? })
    }

    /// Whether a node other than `me` leads `cluster` and has a majority. Then that majority has all that was confirmed.
    pub async fn others_have_majority(&self, me: NodeId, cluster: Option<u64>) -> bool {
        let others = self.addresses.iter().filter(|(node, _)| **node != me);
        let statuses = futures::future::join_all(others.map(|(_, address)| self.status(address))).await;
        statuses
            .into_iter()
            .flatten()
            .any(|status| status.leading && cluster.is_none_or(|id| status.identity.cluster == Some(id)))
    }
}

/// Reads to the end, so that the call is not seen as cancelled.
pub(crate) async fn only_reply<T>(
    mut replies: impl Stream<Item = Result<T, CallError>> + Unpin,
) -> Result<T, CallError> {
    let reply = replies.next().await.ok_or_else(|| CallError::from_cause("the call ended without a reply"))??;
    replies.next().await;
    Ok(reply)
}
