//! The contents of a log entry: an [`Entry`], and after a batch any number of [`Submission`]s, each behind its length.

use std::net::SocketAddr;

use bytes::Bytes;

use crate::catalog::{
    BindingSpec, Component, Definitions, ExchangeSpec, LinkParameter, Permissions, Policy, QueueSpec, TopicPermissions,
    User, UserLimit, VhostLimit, VhostSpec, Wildcard,
};
use crate::group::{ImportFate, Mirror, NewGroup, PlacementChange};
use crate::message::{Content, Table};
use crate::{Name, Version};

/// The id of a connection, a channel or a consumer: its node's epoch, and its serial number within that epoch.
pub type EpochId = (u64, u64);

forms! {
    /// The first value in a log entry, which says what kind of entry it is.
    enum Entry {
        "Found" Bootstrap {
            "1" administrator: User, "2" cluster_name: Name, "3" [since V2] first_group: Option<NewGroup>
        },
        "NodeUp" NodeUp(up: NodeUp),
        "NodeDown" NodeDown(epoch: u64),
        "Tick" Tick,
        "Upgrade" Upgrade(to: Version),
        "Batch" Batch { "1" epoch: u64, "2" sequence: u64, "3" [since V2] fed: u64 },
        "Mirror" [since V2] Mirror(mirror: Mirror),
        "Place" [since V2] Place(change: PlacementChange),
    }

    /// A node's request to begin a new epoch.
    struct NodeUp {
        "1" node: u64,
        "2" nonce: u64,
        "3" replaces: Option<u64>,
        "4" all_cold_since: Option<u64>,
    }

    /// The commands of one connection within a batch.
    struct Submission {
        "1" connection: u64,
        "2" commands: Vec<Command>,
    }

    /// One operation of a connection.
    enum Command {
        "Open" Open {
            "1" vhost: Name, "2" user: Name, "3" [since V2] by_token: bool, "4" [since V2] for_management: bool
        },
        "Introduce" SetClientInfo(client: Box<ClientInfo>),
        "Close" Close,
        "Refill" Refill(bytes: u64),
        "OpenChannel" OpenChannel(channel: u64, number: u16),
        "On" On(channel: u64, request: Request),
        "Administer" Administer(change: Box<Administration>),
        "Announce" [since V2] Announce(event: Content),
    }

    /// What is known about a connection's client: its addresses, protocol and properties.
    struct ClientInfo {
        "1" ends: Ends,
        "2" protocol: Protocol,
        "3" properties: Table,
    }

    /// The addresses of both ends of a connection, and whether it uses TLS.
    struct Ends {
        "1" peer: SocketAddr,
        "2" local: SocketAddr,
        "3" tls: bool,
    }

    /// The protocol that a connection speaks, with what was negotiated.
    enum Protocol {
        "Amqp" Amqp { "1" mechanism: Name, "2" heartbeat_s: u16, "3" frame_max: u32, "4" channel_max: u16 },
        "Grpc" Grpc,
        "Amqp10" [since V2] Amqp10 {
            "1" mechanism: Name, "2" container_id: Name, "3" idle_timeout_ms: u32, "4" frame_max: u32,
            "5" channel_max: u16
        },
    }

    /// Whether a channel uses publisher confirms, transactions or neither.
    enum ChannelMode {
        "Plain" Plain,
        "Confirm" Confirm,
        "Transaction" Transaction,
    }

    /// One operation on a channel.
    enum Request {
        "Settle" Settle(settle: Settle),
        "Written" Written(tag: u64),
        "CheckSettle" CheckSettle(settle: Settle),
        "CheckExchange" CheckExchange(name: Name),
        "Publish" Publish(publish: Publish),
        "StagePublish" [since V2] StagePublish(publish: Publish),
        "StageSettle" [since V2] StageSettle(settle: Settle),
        "Commit" Commit { "1" publishes: Vec<Publish>, "2" settles: Vec<Settle> },
        "Get" Get { "1" queue: Name, "2" auto_ack: bool },
        "Consume" Consume(consume: Box<Consume>),
        "ConsumeReplies" ConsumeReplies { "1" consumer: u64, "2" secret: u64 },
        "Cancel" Cancel(consumer: u64),
        "SharePrefetch" SharePrefetch(limit: u32),
        "ChangePrefetch" ChangePrefetch(limit: u32),
        "NotePrefetch" NotePrefetch(limit: u32),
        "NoteMode" NoteMode(mode: ChannelMode),
        "Recover" Recover(spared: TxSettledTags),
        "DeclareQueue" DeclareQueue(spec: Box<QueueSpec>),
        "InspectQueue" InspectQueue(name: Name),
        "ChangeQueue" ChangeQueue(change: Box<QueueChange>),
        "PurgeQueue" PurgeQueue(name: Name),
        "PurgeDelayed" PurgeDelayed(name: Name),
        "PurgeKey" [since V2] PurgeKey(purge: Box<PurgeKey>),
        "Redrive" Redrive(redrive: Box<Redrive>),
        "HandleMessages" [since V2] HandleMessages(request: Box<HandleMessages>),
        "PauseQueue" [since V2] PauseQueue { "1" queue: Name, "2" is_paused: bool },
        "DeleteQueue" DeleteQueue { "1" queue: Name, "2" if_unused: bool, "3" if_empty: bool },
        "DeclareExchange" DeclareExchange(spec: Box<ExchangeSpec>),
        "InspectExchange" InspectExchange(name: Name),
        "DeleteExchange" DeleteExchange { "1" exchange: Name, "2" if_unused: bool },
        "Bind" Bind(spec: Box<BindingSpec>),
        "Unbind" Unbind(spec: Box<BindingSpec>),
        "BindUnlessTopic" [since V2] BindUnlessTopic(spec: Box<BindingSpec>),
        "UnbindUnlessTopic" [since V2] UnbindUnlessTopic(spec: Box<BindingSpec>),
        "Lease" Lease(ms: u64),
        "Present" SettleByReceipt(receipts: Box<Receipts>),
        "Barrier" Barrier,
        "Close" Close,
        "Attach" [since V2] Attach(attachment: Box<Attachment>),
        "Flow" [since V2] Flow(flow: LinkFlow),
        "Pause" [since V2] Pause(is_paused: bool),
        "Annotate" [since V2] Annotate { "1" tag: u64, "2" annotations: Bytes },
        "FindQueue" [since V2] FindQueue(name: Name),
        "FindBindings" [since V2] FindBindings(spec: Box<BindingSpec>),
        "StorePosition" [since V2] StorePosition { "1" stream: Name, "2" name: Name, "3" offset: Option<u64> },
    }

    /// The AMQP 1.0 link that a channel stands for.
    struct Attachment {
        "1" session: u16,
        "2" handle: u32,
        "3" name: Name,
        "4" address: Name,
        "5" role: LinkRole,
        "6" settled: bool,
        "7" queue: Option<Name>,
        "8" owns_queue: bool,
    }

    /// Whether the client sends or receives on an AMQP 1.0 link.
    enum LinkRole {
        "Sender" Sender,
        "Receiver" Receiver,
    }

    /// The credit that an AMQP 1.0 receiver grants.
    struct LinkFlow {
        "1" consumer: u64,
        "2" delivery_count: u32,
        "3" credit: u32,
        "4" drain: bool,
        "5" echo: bool,
    }

    /// A message to publish, with its delivery options.
    struct Publish {
        "1" content: Content,
        "2" mandatory: bool,
        "3" persistent: bool,
        "4" priority: u8,
        "5" ttl_ms: Option<u64>,
        "6" delay_ms: u64,
        "7" [since V2] unless_topic: bool,
        "8" [since V2] queue: Option<Name>,
        "9" [since V2] rejectable: bool,
        "10" [since V2] attempt: u64,
    }

    /// A change to the durability or the arguments of an existing queue.
    struct QueueChange {
        "1" queue: Name,
        "2" durable: Option<bool>,
        "3" arguments: Table,
    }

    /// A request to move a queue's messages back to where they were dead-lettered, or to another queue.
    struct Redrive {
        "1" queue: Name,
        "2" destination: Option<Name>,
        "3" chosen: Vec<u64>,
        "4" resume: Option<Bookmark>,
    }

    /// A request to do one thing to some messages of a queue, whatever state each is in.
    struct HandleMessages {
        "1" queue: Name,
        "2" action: MessageAction,
        "3" messages: Vec<ChosenMessage>,
    }

    /// What is done to a chosen message.
    enum MessageAction {
        "Delete" Delete,
        "Requeue" Requeue,
        "DeadLetter" DeadLetter,
        "Move" Move(destination: Option<Name>),
    }

    /// A message, and where it was last seen.
    struct ChosenMessage {
        "1" id: u64,
        "2" hint: Option<Spot>,
    }

    /// Where a queue's message is.
    enum Spot {
        "Ready" Ready,
        "Delayed" Delayed { "1" due_ms: u64 },
        "Held" Held { "1" epoch: u64, "2" channel: u64, "3" tag: u64 },
    }

    /// A request to drop the messages that one key has waiting.
    struct PurgeKey {
        "1" queue: Name,
        "2" key: Name,
        "3" resume: Option<Bookmark>,
    }

    /// The position at which an unfinished redrive or purge of a key resumes.
    struct Bookmark {
        "1" place: u128,
        "2" last: u64,
    }

    /// A request to start a consumer on a queue.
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

    /// How a consumer receives messages: on an AMQP channel, on an AMQP 1.0 link, or in one of gRPC's three ways.
    enum ConsumerKind {
        "Channel" Channel,
        "Stream" Subscription,
        "Pull" Pull,
        "Link" [since V2] Link,
        "Reader" [since V2] Reader,
    }

    /// Deliveries that a client names by their receipts, and what to do with them.
    struct Receipts {
        "1" queue: Name,
        "2" epoch: u64,
        "3" channel: u64,
        "4" deliveries: Vec<(u64, u64)>,
        "5" action: ReceiptAction,
    }

    /// What to do with deliveries that are named by receipt.
    enum ReceiptAction {
        "Settle" Settle(settlement: Settlement),
        "Retry" Retry { "1" delay_ms: u64 },
        "Extend" Extend { "1" lease_ms: u64 },
    }

    /// An ack, nack or reject of one or more of a channel's deliveries.
    struct Settle {
        "1" settlement: Settlement,
        "2" scope: Scope,
        "3" tag: u64,
        "4" message: Option<u64>,
    }

    /// How a delivery is settled: by an ack, a nack or a reject.
    enum Settlement {
        "Ack" Ack,
        "Nack" Nack { "1" requeue: bool },
        "Reject" Reject { "1" requeue: bool },
    }

    /// Which deliveries a [`Settle`] covers.
    enum Scope {
        "From" From(tag: u64),
        "Multiple" Multiple,
        "Remaining" Remaining,
    }

    /// The delivery tags that an uncommitted transaction has settled.
    struct TxSettledTags {
        "1" up_to: u64,
        "2" tags: Vec<u64>,
    }

    /// An administrative change, such as to a virtual host, a user or a policy.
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
        "StageImport" [since V2] StageImport(part: Definitions, on_conflict: OnConflict),
        "CloseConnections" CloseConnections { "1" connections: Vec<EpochId>, "2" reason: String },
        "BeginSession" BeginConsoleLogin { "1" user: Name, "2" digest: Bytes },
        "EndSession" EndConsoleLogin { "1" user: Name, "2" digest: Bytes },
        "Place" [since V2] Place(change: PlacementChange),
        "ShareImport" [since V2] ShareImport(shares: Vec<(EpochId, u64)>),
        "SettleImport" [since V2] SettleImport(share: EpochId, fate: ImportFate),
        "ProtectVhost" [since V2] ProtectVhost { "1" vhost: Name, "2" is_protected: bool },
        "LimitUser" [since V2] LimitUser { "1" user: Name, "2" limit: UserLimit, "3" value: Option<u64> },
        "PutTopicPermissions" [since V2] PutTopicPermissions {
            "1" vhost: Name, "2" user: Name, "3" permissions: TopicPermissions
        },
        "DeleteTopicPermissions" [since V2] DeleteTopicPermissions {
            "1" vhost: Name, "2" user: Name, "3" exchange: Option<Name>
        },
        "PutOperatorPolicy" [since V2] PutOperatorPolicy { "1" vhost: Name, "2" name: Name, "3" policy: Policy },
        "DeleteOperatorPolicy" [since V2] DeleteOperatorPolicy { "1" vhost: Name, "2" name: Name },
        "RestrictConsumers" [since V2] RestrictConsumers(readable: Vec<Wildcard>),
        "RemindOfQuota" [since V2] RemindOfQuota(vhost: Name),
        "UpdateUser" [since V2] UpdateUser {
            "1" user: User, "2" keeps_password: bool, "3" keeps_tags: bool
        },
        "UpdateVhost" [since V2] UpdateVhost {
            "1" spec: VhostSpec, "2" keeps_description: bool, "3" keeps_tags: bool, "4" keeps_queue_type: bool
        },
        "PutLink" [since V2] PutLink(parameter: LinkParameter),
        "DeleteLink" [since V2] DeleteLink {
            "1" vhost: Name, "2" component: Component, "3" name: Name, "4" number: Option<u64>
        },
    }

    /// What an import does when a definition conflicts with an existing object.
    enum OnConflict {
        "Refuse" Refuse,
        "Keep" Keep,
    }
}
