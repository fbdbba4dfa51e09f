//! What a node answers to others: of its replicas of data groups, and of itself.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, stream};
use warren_core::browse::Browse;
use warren_core::{
    Epoch, Error, GroupId, MessageId, Name, NodeEpoch, NodeId, QueueName, StreamId, UserName, Version, VhostName,
};
use warren_format::{Convert, convert, read};
use warren_raft::{CallError, Replies, Service};

use super::feeds::{Fed, Feeds};
use crate::Broker;
use crate::client_board::ClientChoice;
use crate::history::HistoryQuery;
use crate::rabbitmq::error_text;
use crate::reads::{KeyQuery, Query};
use crate::replica::LocalReplica;
use crate::replies::DirectReply;

/// A feed's call ends after a frame of this size, and its node makes another. gRPC keeps a buffer as large as the
/// largest frame for as long as a call lasts.
const LAST_FRAME_BYTES: usize = 8 << 20;

/// What a node asks of another's replica.
pub(crate) enum Ask {
    Feed {
        epoch: Epoch,
        after: u64,
    },
    CatchUp {
        revision: u64,
        node: NodeId,
    },
    List(Query),
    Browse(Browse),
    DeadLetters(Browse),
    Message {
        vhost: VhostName,
        queue: QueueName,
        id: MessageId,
    },
    Keys(KeyQuery),
    ReadStream {
        stream: StreamId,
        from: u64,
    },
    AwaitStream {
        stream: StreamId,
        past: u64,
    },
    Positions {
        vhost: VhostName,
        stream: QueueName,
    },
    History(HistoryQuery),
    Diagnose(Option<Vec<VhostName>>),
    Backup,
    LiveEpochs,
    /// The rest are of the node itself, and are asked of its replica of the catalog.
    Seats(UserName),
    Reply(DirectReply),
    Audit,
    ApplyDeferred,
    Vitals,
    Clients(ClientChoice),
    Links(Option<VhostName>),
    Readers {
        vhost: VhostName,
        stream: QueueName,
    },
    RestartLink {
        vhost: VhostName,
        id: Name,
    },
}

/// How far a replica is, and the latest epoch of the node that has asked.
pub(super) struct Standing {
    pub position: u64,
    pub epoch: Option<NodeEpoch>,
}

convert! {
    enum Ask as read::Ask {
        History(query), Diagnose(vhosts), Vitals, ApplyDeferred, Reply(reply), LiveEpochs,
        Feed { epoch, after }, CatchUp { revision, node }, List(query), Browse(browse), Backup, Seats(user), Audit,
        DeadLetters(browse), Message { vhost, queue, id },
        Keys(query), Links(vhost), RestartLink { vhost, id }, ReadStream { stream, from },
        AwaitStream { stream, past }, Positions { vhost, stream }, Readers { vhost, stream }, Clients(choice),
    }
    struct Standing as read::Standing { position, epoch }
}

impl LocalReplica {
    /// Waits until it has applied all that was committed before the call, and has mirrored the revision.
    pub(super) async fn catch_up(&self, revision: u64, node: NodeId) -> Standing {
        drop(self.published().mirrored.subscribe().wait_for(|mirrored| mirrored.revision >= revision).await);
        self.raft.read_barrier().await;
        self.query(move |machine| Standing { position: machine.position(), epoch: machine.epoch_of(node) }).await
    }

    async fn answer(self: Arc<Self>, broker: &Broker, ask: Ask, version: Version) -> Result<Replies, CallError> {
        let only_reply = match ask {
            Ask::Seats(user) => broker.seats.of(&user).to_bytes(version),
            Ask::Clients(choice) => broker.clients.reports(choice).to_bytes(version),
            Ask::Reply(reply) => broker.take_reply(reply).to_bytes(version),
            Ask::LiveEpochs => self.live_epochs().to_bytes(version),
            Ask::Audit => broker.host.audit.recent().to_bytes(version),
            Ask::ApplyDeferred => {
                broker.apply_own_deferred().await;
                true.to_bytes(version)
            }
            Ask::Vitals => broker.own_vitals().to_bytes(version),
            Ask::History(query) => self.histories(query).await.to_bytes(version),
            Ask::Diagnose(vhosts) => self.diagnose(vhosts, broker.config.doctor.stuck_after).await.to_bytes(version),
            Ask::Links(vhost) => broker.links.statuses(vhost.as_ref()).to_bytes(version),
            Ask::Readers { vhost, stream } => broker.own_readers_of(&vhost, &stream).await.to_bytes(version),
            Ask::RestartLink { vhost, id } => broker.links.restart(vhost, id).to_bytes(version),
            Ask::Feed { epoch, after } => {
                return Ok(frames_of(self.machine.feeds.clone().ok_or(CallError::NoReplica)?, epoch, after, version));
            }
            Ask::Backup => return Ok(self.group().pieces().await?.map(Ok).boxed()),
            Ask::CatchUp { revision, node } => self.catch_up(revision, node).await.to_bytes(version),
            Ask::List(query) => self.list(query).await.to_bytes(version),
            Ask::Browse(browse) => relayed(self.browse(browse).await).to_bytes(version),
            Ask::DeadLetters(browse) => relayed(self.count_dead_letters(browse).await).to_bytes(version),
            Ask::Message { vhost, queue, id } => relayed(self.look_up(vhost, queue, id).await).to_bytes(version),
            Ask::Keys(query) => relayed(self.keys(query).await).to_bytes(version),
            Ask::ReadStream { stream, from } => self.read_stream(stream, from).await.to_bytes(version),
            Ask::AwaitStream { stream, past } => self.await_stream(stream, past).await.to_bytes(version),
            Ask::Positions { vhost, stream } => relayed(self.positions(vhost, stream).await).to_bytes(version),
        };
        Ok(stream::iter([Ok(only_reply?.into())]).boxed())
    }
}

/// Gives an error the texts that the asking node needs for its fronts.
fn relayed<T>(mut result: Result<T, Error>) -> Result<T, Error> {
    if let Err(error) = &mut result {
        error.relay(error_text);
    }
    result
}

fn frames_of(feeds: Arc<Feeds>, epoch: Epoch, mut after: u64, version: Version) -> Replies {
    let frames = async_stream::try_stream! {
        loop {
            let mut fed = feeds.read(epoch, after).await.map_err(|error| CallError::Failed(error.to_string()))?;
            let mut goes_on = false;
            if let Fed::Entries { entries, up_to } = &mut fed {
                entries.iter_mut().for_each(|entry| entry.pack());
                (after, goes_on) = (after.max(*up_to), true);
            }
            let frame = Bytes::from(fed.to_bytes(version)?);
            drop(fed);
            goes_on &= frame.len() < LAST_FRAME_BYTES;
            yield frame;
            if !goes_on {
                break;
            }
        }
    };
    frames.boxed()
}

impl Service for Broker {
    fn serve(self: Arc<Self>, group: GroupId, request: Bytes) -> Replies {
        let Some(replica) = self.local_replica(group) else { return stream::iter([Err(CallError::NoReplica)]).boxed() };
        let (retired, version) = (replica.retired.clone(), self.node.catalog().version());
        let replies =
            async move { replica.answer(&self, Ask::from_bytes(&request)?, version).await }.try_flatten_stream();
        // A call that is cut short must fail, or a part of a backup could pass for the whole.
        let is_cut_short = retired.clone();
        let ending = stream::once(async move { is_cut_short.is_cancelled().then_some(Err(CallError::NoReplica)) });
        replies.take_until(retired.cancelled_owned()).chain(ending.filter_map(std::future::ready)).boxed()
    }
}
