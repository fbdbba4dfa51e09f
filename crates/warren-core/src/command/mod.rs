//! What goes into the log.

mod forms;
mod needs;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use bytes::Bytes;
use warren_format::{Convert, TooNew, Version};

use crate::access::{Permissions, User, VhostLimit, VhostSpec};
use crate::definitions::{Definitions, OnConflict};
use crate::exchange::ExchangeSpec;
use crate::message::{Content, Table};
use crate::policy::Policy;
use crate::queue::{Bookmark, QueueSpec};
use crate::{ConnectionId, Epoch, MessageId, Name, NodeId, Serial};

/// The start of every log entry.
#[derive(Clone, Debug)]
pub enum Entry {
    /// Makes the default virtual host and the first administrator, unless that has been done.
    Found {
        administrator: User,
        cluster_name: Name,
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
    },
}

impl Entry {
    /// Always in version 1, so that a build which is too old still reads an `Upgrade`, and can say so.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        warren_format::append(&mut bytes, &self.to_form(), Version::V1).expect("what is new goes in a command");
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

#[derive(Clone, Debug)]
pub enum Command {
    Open {
        vhost: Name,
        user: Name,
    },
    /// Has the connection show in lists.
    Introduce(Box<ClientInfo>),
    Close,
    /// Gives back that much of the connection's delivery window.
    Refill(u64),
    /// With the number that the client knows it by.
    OpenChannel(Serial, u16),
    /// Dropped if the channel has ended, which it does with the first request that fails.
    On(Serial, Request),
    /// Needs no open connection.
    Administer(Box<Administration>),
}

/// What there is to show of a client. The machine acts on none of it.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientInfo {
    pub ends: Ends,
    pub protocol: Protocol,
    /// The entries of a [`Table`], which take less memory encoded.
    pub properties: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Protocol {
    Amqp { mechanism: Name, heartbeat_s: u16, frame_max: u32, channel_max: u16 },
    Grpc,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChannelMode {
    #[default]
    Plain,
    Confirm,
    Transaction,
}

/// The first five are answered only if they fail, a publish by its outcome, and the rest by one reply each.
#[derive(Clone, Debug)]
pub enum Request {
    Settle(Settle),
    /// The auto-ack deliveries up to this tag have been written to the client.
    Written(u64),
    /// Fails now if a transaction's commit would fail for this.
    CheckSettle(Settle),
    CheckExchange(Name),
    /// Notes the queues that a transaction's publish reaches now, by its place in the transaction. It needs no body.
    NoteRoute {
        index: u64,
        content: Box<Content>,
    },
    Publish(Publish),
    Commit {
        publishes: Vec<Publish>,
        settles: Vec<Settle>,
    },
    Get {
        queue: Name,
        auto_ack: bool,
    },
    Consume(Box<Consume>),
    /// Starts the channel's consumer of direct replies.
    ConsumeReplies {
        consumer: Serial,
        secret: u64,
    },
    Cancel(Serial),
    /// Sets the prefetch that all of the channel's consumers share. Zero is no limit.
    SharePrefetch(u32),
    /// Changes the prefetch of each of the channel's consumers.
    ChangePrefetch(u32),
    /// Notes the prefetch that the channel's next consumers will ask for. As in RabbitMQ, it lifts the shared one.
    NotePrefetch(u32),
    /// It also forgets the noted routes, as a rollback must.
    NoteMode(ChannelMode),
    /// Requeues every other unacked delivery.
    Recover(Spared),
    DeclareQueue(Box<QueueSpec>),
    InspectQueue(Name),
    ChangeQueue(Box<QueueChange>),
    /// Drops the ready and the delayed messages.
    PurgeQueue(Name),
    PurgeDelayed(Name),
    /// Moves one batch.
    Redrive(Box<Redrive>),
    DeleteQueue {
        queue: Name,
        if_unused: bool,
        if_empty: bool,
    },
    DeclareExchange(Box<ExchangeSpec>),
    InspectExchange(Name),
    DeleteExchange {
        exchange: Name,
        if_unused: bool,
    },
    Bind(Box<BindingSpec>),
    Unbind(Box<BindingSpec>),
    /// Ends the channel, but keeps each of its deliveries for this many milliseconds, to be settled by receipt.
    Lease(u64),
    Present(Box<Receipts>),
    /// Does nothing: its reply shows that everything before it is done.
    Barrier,
    Close,
}

#[derive(Clone, Debug, Default)]
pub struct Publish {
    pub content: Content,
    pub mandatory: bool,
    pub persistent: bool,
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    pub delay_ms: u64,
}

#[derive(Clone, Debug)]
pub struct QueueChange {
    pub queue: Name,
    pub durable: Option<bool>,
    /// A void value removes an argument. Those that are not named stay.
    pub arguments: Table,
}

#[derive(Clone, Debug)]
pub struct Redrive {
    pub queue: Name,
    /// The default is the queue in which each message last died.
    pub destination: Option<Name>,
    /// None means all.
    pub chosen: Vec<MessageId>,
    pub resume: Option<Bookmark>,
}

#[derive(Clone, Debug)]
pub struct Consume {
    pub consumer: Serial,
    pub queue: Name,
    pub tag: Name,
    /// Zero is no limit.
    pub prefetch: u32,
    pub auto_ack: bool,
    pub exclusive: bool,
    pub arguments: Table,
    pub kind: ConsumerKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConsumerKind {
    /// Only its own channel settles its deliveries.
    #[default]
    Channel,
    /// Its deliveries can be settled by receipt.
    Stream,
    /// Likewise, and it stays for one call only, so an auto-delete queue does not end with it.
    Pull,
}

/// Names some deliveries that were made from one queue on one channel, of any node.
#[derive(Clone, Debug)]
pub struct Receipts {
    pub queue: Name,
    pub epoch: Epoch,
    pub channel: Serial,
    /// Each tag with its message.
    pub deliveries: Vec<(u64, MessageId)>,
    pub action: ReceiptAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiptAction {
    Settle(Verdict),
    /// Requeues, after this delay in place of the queue's own.
    Retry {
        delay_ms: u64,
    },
    /// Counting from now. A delivery that is not on lease has no deadline, and keeps none.
    Extend {
        lease_ms: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settle {
    pub verdict: Verdict,
    pub scope: Scope,
    /// The delivery tag at which the scope ends.
    pub tag: u64,
    /// The message that the node delivered under that tag. If this replica holds another, nothing is settled.
    pub message: Option<MessageId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Nack { requeue: bool },
    Reject { requeue: bool },
}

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
pub struct Spared {
    pub up_to: u64,
    pub tags: BTreeSet<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Queue(Name),
    Exchange(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub struct BindingSpec {
    pub source: Name,
    pub target: Target,
    pub key: Name,
    pub arguments: Table,
}

#[derive(Clone, Debug)]
pub enum Administration {
    PutVhost(VhostSpec),
    /// Like that, but keeps the limits that the virtual host has.
    DescribeVhost(VhostSpec),
    LimitVhost {
        vhost: Name,
        limit: VhostLimit,
        value: Option<u64>,
    },
    DeleteVhost(Name),
    PutUser(User),
    /// Keeps the user's password, if there is such a user.
    PutUserTags {
        user: Name,
        tags: Vec<Name>,
    },
    DeleteUser(Name),
    PutPermissions {
        vhost: Name,
        user: Name,
        permissions: Permissions,
    },
    DeletePermissions {
        vhost: Name,
        user: Name,
    },
    PutPolicy {
        vhost: Name,
        name: Name,
        policy: Policy,
    },
    DeletePolicy {
        vhost: Name,
        name: Name,
    },
    NameCluster(Name),
    /// The value is JSON.
    PutParameter {
        name: Name,
        value: String,
    },
    DeleteParameter(Name),
    Import(Definitions, OnConflict),
    CloseConnections {
        connections: Vec<ConnectionId>,
        reason: String,
    },
    /// A login to the console, known by the digest of its secret.
    BeginSession {
        user: Name,
        digest: Bytes,
    },
    EndSession {
        user: Name,
        digest: Bytes,
    },
}
