//! What goes into the log.

mod administration;
mod attachment;
mod chosen;
mod forms;
mod needs;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use bytes::Bytes;
use warren_format::Form;
use warren_format::{Convert, TooNew, Version};
use warren_ids::GroupId;
use warren_ids::{Epoch, ExchangeName, MessageId, Name, NodeId, QueueName, Serial, UserName, VhostName};
use warren_message::{Content, Table};

pub use administration::Administration;
pub use attachment::{Attachment, LinkFlow, LinkRole};
pub use chosen::{ChosenMessage, HandleMessages, MessageAction, Spot};

use crate::spec::{BindingSpec, ExchangeSpec, NewGroup, PlacementChange, QueueSpec, User};

/// The start of every log entry.
#[derive(Clone, Debug)]
pub enum Entry {
    /// Makes the default virtual host and the first administrator, unless that has been done.
    Bootstrap {
        administrator: User,
        cluster_name: Name,
        /// The data group for that virtual host, unless the catalog is to hold it.
        first_group: Option<NewGroup>,
    },
    NodeUp(NodeUp),
    NodeDown(Epoch),
    /// Lets time pass, and sweeps go on.
    Tick,
    /// Switches the cluster to a version that every member knows.
    Upgrade(Version),
    /// Followed by any number of [`Submission`]s. Applied only if it is the next of a live epoch.
    Batch {
        epoch: Epoch,
        sequence: u64,
        /// In a data group: the position up to which the epoch's node has had its feed, which replicas may then drop.
        fed: u64,
    },
    /// Only in a data group.
    Mirror(Mirror),
    /// A change to the placement that no client waits for. A recovery or a restore puts these in the catalog's log.
    Place(PlacementChange),
}

impl Entry {
    /// In the oldest version that holds it, so that a build which is too old still reads an `Upgrade`, and can say so.
    pub fn encode(&self) -> Vec<u8> {
        let (mut bytes, form) = (Vec::new(), self.to_form());
        warren_format::append(&mut bytes, &form, form.needs()).expect("a form fits the version that it needs");
        bytes
    }
}

/// Opens a new epoch for a node, and ends its earlier one.
#[derive(Clone, Debug)]
pub struct NodeUp {
    pub node: NodeId,
    /// Made anew by each process.
    pub nonce: u64,
    /// The node's latest epoch. If it has had another since, this is a repeat, and does nothing.
    pub replaces: Option<Epoch>,
    /// Claims that the whole broker has restarted. Refused if an epoch has opened after this one.
    pub all_cold_since: Option<Epoch>,
}

/// Changes that bring a data group's virtual hosts, users and permissions closer to the catalog's.
#[derive(Clone, Debug)]
pub struct Mirror {
    pub group: GroupId,
    /// Another than before means that the group has been recovered.
    pub incarnation: u64,
    /// How many such entries the group had applied when this one was worked out. After any other it is ignored.
    pub step: u64,
    /// The [revision](crate::spec::GroupSpec::revision) that it leads to.
    pub revision: u64,
    /// When the whole broker last restarted. If that is news to the group, it drops what is transient.
    pub restarted_at_ms: u64,
    pub changes: Vec<Administration>,
    /// Whether these changes reach the revision.
    pub is_last: bool,
}

/// Some commands of one connection, in order.
#[derive(Clone, Debug)]
pub struct Submission {
    pub connection: Serial,
    pub commands: Vec<Command>,
}

impl Submission {
    /// Adds commands to a batch, in the cluster's version.
    pub fn append(
        batch: &mut Vec<u8>,
        connection: Serial,
        commands: &[Command],
        version: Version,
    ) -> Result<(), TooNew> {
        let commands = commands.iter().map(Command::to_form).collect();
        warren_format::append(
            batch,
            &warren_format::command::Submission { connection: connection.0, commands },
            version,
        )
    }
}

/// What a connection asks of the machine.
#[derive(Clone, Debug)]
pub enum Command {
    Open {
        vhost: VhostName,
        user: UserName,
        /// The client has its rights from a token, which its node checks. A stored user of that name is someone else.
        by_token: bool,
        /// It serves one call of a management API, and so is outside the virtual host's limit on connections.
        for_management: bool,
    },
    /// Says who the client is, which makes the connection show in lists.
    SetClientInfo(Box<ClientInfo>),
    Close,
    /// Gives back that much of the connection's delivery window.
    Refill(u64),
    /// Opens a channel, with the number that the client knows it by.
    OpenChannel(Serial, u16),
    /// A request on a channel. It is dropped if the channel has ended, which it does with the first request that fails.
    On(Serial, Request),
    /// Needs no open connection.
    Administer(Box<Administration>),
    /// Publishes to the event exchange. It needs no open connection, and has no answer.
    Announce(Content),
}

impl Command {
    /// About the size of what it carries. Most carry next to nothing.
    pub fn size(&self) -> usize {
        const PLAIN: usize = 64;
        PLAIN
            + match self {
                Self::On(_, Request::Publish(publish) | Request::StagePublish(publish)) => publish.size(),
                Self::On(_, Request::Commit { publishes, settles }) => {
                    publishes.iter().map(|publish| PLAIN + publish.size()).sum::<usize>() + PLAIN * settles.len()
                }
                Self::On(_, Request::Settle(_) | Request::StageSettle(_) | Request::Written(_)) | Self::Refill(_) => 0,
                Self::On(_, Request::Flow(_) | Request::Pause(_)) => 0,
                Self::On(_, Request::Annotate { annotations, .. }) => annotations.len(),
                Self::Announce(event) => event.envelope_size(),
                other => other.to_bytes(Version::NEWEST).map_or(0, |bytes| bytes.len()),
            }
    }
}

/// What there is to show of a client. The machine acts on none of it.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientInfo {
    pub ends: Ends,
    pub protocol: Protocol,
    /// The entries of a [`Table`], which take less memory encoded.
    pub properties: Bytes,
}

/// The two ends of a client's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub tls: bool,
}

/// How a client is connected.
#[derive(Clone, Debug, PartialEq)]
pub enum Protocol {
    Amqp { mechanism: Name, heartbeat_s: u16, frame_max: u32, channel_max: u16 },
    Grpc,
    Amqp10 { mechanism: Name, container_id: Name, idle_timeout_ms: u32, frame_max: u32, channel_max: u16 },
}

/// How a channel's publishes are answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChannelMode {
    #[default]
    Plain,
    Confirm,
    Transaction,
}

/// What a client asks on a channel. The first nine are answered only if they fail, a publish by its outcome, and the
/// rest by one reply each. An `Operation` says which reply.
#[derive(Clone, Debug)]
pub enum Request {
    Settle(Settle),
    /// The auto-ack deliveries up to this tag have been written to the client.
    Written(u64),
    /// Fails now if a transaction's commit would fail for this.
    CheckSettle(Settle),
    CheckExchange(ExchangeName),
    /// Sets the credit of one of the channel's consumers. It is ignored for any but a [`ConsumerKind::Link`].
    Flow(LinkFlow),
    /// Stops deliveries to the channel's consumers, or lets them go on.
    Pause(bool),
    /// Merges AMQP 1.0 annotations into this queue's copy of an unacked message. It is ignored for an unknown tag.
    Annotate {
        tag: u64,
        annotations: Bytes,
    },
    /// Adds to the channel's open transaction, which the machine keeps until the commit.
    StagePublish(Publish),
    StageSettle(Settle),
    Publish(Publish),
    /// Commits what has been staged, and then these. Version 1 stages nothing.
    Commit {
        publishes: Vec<Publish>,
        settles: Vec<Settle>,
    },
    Get {
        queue: QueueName,
        auto_ack: bool,
    },
    Consume(Box<Consume>),
    /// Starts the channel's consumer of direct replies.
    ConsumeReplies {
        consumer: Serial,
        secret: u64,
    },
    Cancel(Serial),
    /// Makes the channel an AMQP 1.0 link.
    Attach(Box<Attachment>),
    /// Sets the prefetch that all of the channel's consumers share. Zero is no limit.
    SharePrefetch(u32),
    /// Changes the prefetch of each of the channel's consumers.
    ChangePrefetch(u32),
    /// Notes the prefetch that the channel's next consumers will ask for. As in RabbitMQ, it lifts the shared one.
    NotePrefetch(u32),
    /// Notes the mode, for lists. It also drops what has been staged, as a rollback must.
    NoteMode(ChannelMode),
    /// Requeues every other unacked delivery.
    Recover(TxSettledTags),
    DeclareQueue(Box<QueueSpec>),
    InspectQueue(QueueName),
    /// Describes a queue, even another connection's exclusive one. It is no error if there is none.
    FindQueue(QueueName),
    ChangeQueue(Box<QueueChange>),
    /// Drops the ready and the delayed messages.
    PurgeQueue(QueueName),
    PurgeDelayed(QueueName),
    /// Drops one batch.
    PurgeKey(Box<PurgeKey>),
    /// Moves one batch.
    Redrive(Box<Redrive>),
    /// Handles the first of the messages, as many as its budget allows.
    HandleMessages(Box<HandleMessages>),
    /// Stops a queue's deliveries, or lets them go on.
    PauseQueue {
        queue: QueueName,
        is_paused: bool,
    },
    DeleteQueue {
        queue: QueueName,
        if_unused: bool,
        if_empty: bool,
    },
    DeclareExchange(Box<ExchangeSpec>),
    InspectExchange(ExchangeName),
    DeleteExchange {
        exchange: ExchangeName,
        if_unused: bool,
    },
    Bind(Box<BindingSpec>),
    Unbind(Box<BindingSpec>),
    /// Lists the arguments of each binding with this source, target and key.
    FindBindings(Box<BindingSpec>),
    /// For a key that the user may not use on a topic exchange. Only the machine knows the exchange's type.
    BindUnlessTopic(Box<BindingSpec>),
    UnbindUnlessTopic(Box<BindingSpec>),
    /// Ends the channel, but keeps each of its deliveries for this many milliseconds, to be settled by receipt.
    Lease(u64),
    SettleByReceipt(Box<Receipts>),
    /// Stores the offset at which the reader of this name goes on. `None` deletes the position.
    StorePosition {
        stream: QueueName,
        name: Name,
        offset: Option<u64>,
    },
    /// Does nothing: its reply shows that everything before it is done.
    Barrier,
    Close,
}

impl Request {
    /// Whether it can lead to a notice about a queue, an exchange or a binding.
    pub fn may_change_topology(&self) -> bool {
        matches!(
            self,
            Self::DeclareQueue(_)
                | Self::ChangeQueue(_)
                | Self::PurgeQueue(_)
                | Self::PurgeDelayed(_)
                | Self::PurgeKey(_)
                | Self::Redrive(_)
                | Self::HandleMessages(_)
                | Self::PauseQueue { .. }
                | Self::DeleteQueue { .. }
                | Self::DeclareExchange(_)
                | Self::DeleteExchange { .. }
                | Self::Bind(_)
                | Self::Unbind(_)
                | Self::BindUnlessTopic(_)
                | Self::UnbindUnlessTopic(_)
        )
    }
}

/// A message, with what the broker has read from its properties.
#[derive(Clone, Debug, Default)]
pub struct Publish {
    pub content: Content,
    pub mandatory: bool,
    pub persistent: bool,
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    pub delay_ms: u64,
    /// It has a key that the user may not use on a topic exchange. Only the machine knows the exchange's type.
    pub unless_topic: bool,
    /// The queue that it enters with no routing. Its exchange and its key then only say where it has come from.
    pub queue: Option<QueueName>,
    /// An error in routing it is only its own, and leaves the channel open. That does not hold in a transaction.
    pub rejectable: bool,
    /// For a direct reply, the number of its `Attempt` from node to node. Zero is none.
    pub attempt: u64,
}

impl Publish {
    /// The size of its body and its envelope.
    pub fn size(&self) -> usize {
        self.content.body.len() + self.content.envelope_size()
    }
}

/// A change to a queue in place. It keeps its messages, its consumers and its bindings.
#[derive(Clone, Debug)]
pub struct QueueChange {
    pub queue: QueueName,
    pub durable: Option<bool>,
    /// A void value removes an argument. Those that are not named stay.
    pub arguments: Table,
}

/// One batch of moving ready messages to another queue.
#[derive(Clone, Debug)]
pub struct Redrive {
    pub queue: QueueName,
    /// The default is the queue in which each message last died.
    pub destination: Option<QueueName>,
    /// The messages to move. Empty means every ready message.
    pub chosen: Vec<MessageId>,
    pub resume: Option<Bookmark>,
}

/// One batch of dropping a key's ready and delayed messages.
#[derive(Clone, Debug)]
pub struct PurgeKey {
    pub queue: QueueName,
    pub key: Name,
    pub resume: Option<Bookmark>,
}

/// Starts a consumer.
#[derive(Clone, Debug)]
pub struct Consume {
    pub consumer: Serial,
    pub queue: QueueName,
    pub tag: Name,
    /// Zero is no limit.
    pub prefetch: u32,
    pub auto_ack: bool,
    pub exclusive: bool,
    pub arguments: Table,
    pub kind: ConsumerKind,
}

/// Who may settle a consumer's deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConsumerKind {
    /// Only its own channel settles its deliveries.
    #[default]
    Channel,
    /// Its deliveries can be settled by receipt.
    Subscription,
    /// Like a subscription, but it stays for one call only, so an auto-delete queue does not end with it.
    Pull,
    /// That of an AMQP 1.0 link, which its own channel settles. It has no prefetch: each delivery takes one credit, and
    /// only a [`LinkFlow`] gives any.
    Link,
    /// It reads a stream over gRPC, with no prefetch and nothing to settle.
    Reader,
}

/// Names some deliveries that were made from one queue on one channel, of any node.
#[derive(Clone, Debug)]
pub struct Receipts {
    pub queue: QueueName,
    pub epoch: Epoch,
    pub channel: Serial,
    /// Each tag with its message.
    pub deliveries: Vec<(u64, MessageId)>,
    pub action: ReceiptAction,
}

/// What to do with the deliveries that receipts name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiptAction {
    Settle(Settlement),
    /// Requeues, after this delay in place of the queue's own.
    Retry {
        delay_ms: u64,
    },
    /// Counting from now. A delivery that is not on lease has no deadline, and keeps none.
    Extend {
        lease_ms: u64,
    },
}

/// Settles some of a channel's deliveries, by their tags.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settle {
    pub settlement: Settlement,
    pub scope: Scope,
    /// The delivery tag at which the scope ends.
    pub tag: u64,
    /// The message that the node delivered under that tag. If this replica holds another, nothing is settled.
    pub message: Option<MessageId>,
}

/// What a consumer says of a delivery. For a queue's backoff, a reject is a failure, and a nack is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    Nack { requeue: bool },
    Reject { requeue: bool },
}

/// The delivery tags that one [`Settle`] covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Each tag from this one, all of which must be unacked.
    From(u64),
    /// Every unacked tag up to the last, which must be unacked itself.
    Multiple,
    /// Every unacked tag up to the last, if there are any.
    Remaining,
}

/// The delivery tags that an open transaction has settled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TxSettledTags {
    pub up_to: u64,
    pub tags: BTreeSet<u64>,
}

/// Where a redrive, or the purge of a key, goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    pub(crate) place: u128,
    /// Later messages stay, so that a redrive ends even if all that it moves dies again.
    pub(crate) last: MessageId,
}
