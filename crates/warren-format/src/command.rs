//! The contents of a log entry: an [`Entry`], and after a batch any number of [`Submission`]s, each behind its length.

use std::net::SocketAddr;

use bytes::Bytes;

use crate::catalog::{
    BindingSpec, Definitions, ExchangeSpec, Permissions, Policy, QueueSpec, User, VhostLimit, VhostSpec,
};
use crate::message::{Content, Table};
use crate::{Name, Version};

/// A connection, a channel or a consumer: its epoch, and its serial number there.
pub type EpochId = (u64, u64);

forms! {
    enum Entry {
        "Found" Found { "1" administrator: User, "2" cluster_name: Name },
        "NodeUp" NodeUp(up: NodeUp),
        "NodeDown" NodeDown(epoch: u64),
        "Tick" Tick,
        "Upgrade" Upgrade(to: Version),
        "Batch" Batch { "1" epoch: u64, "2" sequence: u64 },
    }

    struct NodeUp {
        "1" node: u64,
        "2" nonce: u64,
        "3" replaces: Option<u64>,
        "4" all_cold_since: Option<u64>,
    }

    struct Submission {
        "1" connection: u64,
        "2" commands: Vec<Command>,
    }

    enum Command {
        "Open" Open { "1" vhost: Name, "2" user: Name },
        "Introduce" Introduce(client: Box<ClientInfo>),
        "Close" Close,
        "Refill" Refill(bytes: u64),
        "OpenChannel" OpenChannel(channel: u64, number: u16),
        "On" On(channel: u64, request: Request),
        "Administer" Administer(change: Box<Administration>),
    }

    struct ClientInfo {
        "1" ends: Ends,
        "2" protocol: Protocol,
        "3" properties: Table,
    }

    struct Ends {
        "1" peer: SocketAddr,
        "2" local: SocketAddr,
        "3" tls: bool,
    }

    enum Protocol {
        "Amqp" Amqp { "1" mechanism: Name, "2" heartbeat_s: u16, "3" frame_max: u32, "4" channel_max: u16 },
        "Grpc" Grpc,
    }

    enum ChannelMode {
        "Plain" Plain,
        "Confirm" Confirm,
        "Transaction" Transaction,
    }

    enum Request {
        "Settle" Settle(settle: Settle),
        "Written" Written(tag: u64),
        "CheckSettle" CheckSettle(settle: Settle),
        "CheckExchange" CheckExchange(name: Name),
        "Publish" Publish(publish: Publish),
        "NoteRoute" [since V2] NoteRoute { "1" index: u64, "2" content: Box<Content> },
        "Commit" Commit { "1" publishes: Vec<Publish>, "2" settles: Vec<Settle> },
        "Get" Get { "1" queue: Name, "2" auto_ack: bool },
        "Consume" Consume(consume: Box<Consume>),
        "ConsumeReplies" ConsumeReplies { "1" consumer: u64, "2" secret: u64 },
        "Cancel" Cancel(consumer: u64),
        "SharePrefetch" SharePrefetch(limit: u32),
        "ChangePrefetch" ChangePrefetch(limit: u32),
        "NotePrefetch" NotePrefetch(limit: u32),
        "NoteMode" NoteMode(mode: ChannelMode),
        "Recover" Recover(spared: Spared),
        "DeclareQueue" DeclareQueue(spec: Box<QueueSpec>),
        "InspectQueue" InspectQueue(name: Name),
        "ChangeQueue" ChangeQueue(change: Box<QueueChange>),
        "PurgeQueue" PurgeQueue(name: Name),
        "PurgeDelayed" PurgeDelayed(name: Name),
        "Redrive" Redrive(redrive: Box<Redrive>),
        "DeleteQueue" DeleteQueue { "1" queue: Name, "2" if_unused: bool, "3" if_empty: bool },
        "DeclareExchange" DeclareExchange(spec: Box<ExchangeSpec>),
        "InspectExchange" InspectExchange(name: Name),
        "DeleteExchange" DeleteExchange { "1" exchange: Name, "2" if_unused: bool },
        "Bind" Bind(spec: Box<BindingSpec>),
        "Unbind" Unbind(spec: Box<BindingSpec>),
        "Lease" Lease(ms: u64),
        "Present" Present(receipts: Box<Receipts>),
        "Barrier" Barrier,
        "Close" Close,
    }

    struct Publish {
        "1" content: Content,
        "2" mandatory: bool,
        "3" persistent: bool,
        "4" priority: u8,
        "5" ttl_ms: Option<u64>,
        "6" delay_ms: u64,
    }

    struct QueueChange {
        "1" queue: Name,
        "2" durable: Option<bool>,
        "3" arguments: Table,
    }

    struct Redrive {
        "1" queue: Name,
        "2" destination: Option<Name>,
        "3" chosen: Vec<u64>,
        "4" resume: Option<Bookmark>,
    }

    struct Bookmark {
        "1" place: u128,
        "2" last: u64,
    }

    struct Consume {
        "1" consumer: u64,
        "2" queue: Name,
        "3" tag: Name,
        "4" prefetch: u32,
        "5" auto_ack: bool,
        "6" exclusive: bool,
        "7" arguments: Table,
        "8" kind: ConsumerKind,
    }

    enum ConsumerKind {
        "Channel" Channel,
        "Stream" Stream,
        "Pull" Pull,
    }

    struct Receipts {
        "1" queue: Name,
        "2" epoch: u64,
        "3" channel: u64,
        "4" deliveries: Vec<(u64, u64)>,
        "5" action: ReceiptAction,
    }

    enum ReceiptAction {
        "Settle" Settle(verdict: Verdict),
        "Retry" Retry { "1" delay_ms: u64 },
        "Extend" Extend { "1" lease_ms: u64 },
    }

    struct Settle {
        "1" verdict: Verdict,
        "2" scope: Scope,
        "3" tag: u64,
        "4" message: Option<u64>,
    }

    enum Verdict {
        "Ack" Ack,
        "Nack" Nack { "1" requeue: bool },
        "Reject" Reject { "1" requeue: bool },
    }

    enum Scope {
        "From" From(tag: u64),
        "Multiple" Multiple,
        "Remaining" Remaining,
    }

    struct Spared {
        "1" up_to: u64,
        "2" tags: Vec<u64>,
    }

    enum Administration {
        "PutVhost" PutVhost(spec: VhostSpec),
        "DescribeVhost" DescribeVhost(spec: VhostSpec),
        "LimitVhost" LimitVhost { "1" vhost: Name, "2" limit: VhostLimit, "3" value: Option<u64> },
        "DeleteVhost" DeleteVhost(name: Name),
        "PutUser" PutUser(user: User),
        "PutUserTags" PutUserTags { "1" user: Name, "2" tags: Vec<Name> },
        "DeleteUser" DeleteUser(name: Name),
        "PutPermissions" PutPermissions { "1" vhost: Name, "2" user: Name, "3" permissions: Permissions },
        "DeletePermissions" DeletePermissions { "1" vhost: Name, "2" user: Name },
        "PutPolicy" PutPolicy { "1" vhost: Name, "2" name: Name, "3" policy: Policy },
        "DeletePolicy" DeletePolicy { "1" vhost: Name, "2" name: Name },
        "NameCluster" NameCluster(name: Name),
        "PutParameter" PutParameter { "1" name: Name, "2" value: String },
        "DeleteParameter" DeleteParameter(name: Name),
        "Import" Import(definitions: Definitions, on_conflict: OnConflict),
        "CloseConnections" CloseConnections { "1" connections: Vec<EpochId>, "2" reason: String },
        "BeginSession" BeginSession { "1" user: Name, "2" digest: Bytes },
        "EndSession" EndSession { "1" user: Name, "2" digest: Bytes },
    }

    enum OnConflict {
        "Refuse" Refuse,
        "Keep" Keep,
    }
}
