//! What a node asks of another's replica of a data group, and the views that it gets. All of it is since version 2.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use bytes::Bytes;

use crate::Name;
use crate::catalog::{BindingSpec, ExchangeSpec, Policy, QueueSpec, Target};
use crate::command::{Attachment, ChannelMode, ClientInfo, EpochId, Spot};
use crate::message::{Content, Reason, Table};
use crate::state::{ChannelStats, Count, Meter, NodeEpoch, ReturnedMessage, Unroutable};

forms! {
    /// What [`Call::Ask`](crate::peer::Call::Ask) holds.
    enum Ask {
        /// Answered by [`Fed`](crate::feed::Fed) frames, for as long as the call lasts.
        "Feed" Feed { "1" epoch: u64, "2" after: u64 },
        /// Answered by a [`Standing`], once the replica has all that is committed and has mirrored the revision.
        "CatchUp" CatchUp { "1" revision: u64, "2" node: u64 },
        /// Answered by a [`Listed`].
        "List" List(query: Query),
        /// Answered by `Result<BrowsedPage, Error>`.
        "Browse" Browse(browse: Browse),
        /// Answered by `Result<DeadLetterCounts, Error>`.
        "DeadLetters" DeadLetters(browse: Browse),
        /// Answered by `Result<Lookup, Error>`.
        "Message" Message { "1" vhost: Name, "2" queue: Name, "3" id: u64 },
        /// Answered by `Result<Vec<KeyView>, Error>`.
        "Keys" Keys(query: KeyQuery),
        /// Answered by its [`Histories`](crate::history::Histories), once it has any.
        "History" History(query: crate::history::HistoryQuery),
        /// Answered by `Option<Diagnosis>`, for these virtual hosts or for all.
        "Diagnose" Diagnose(vhosts: Option<Vec<Name>>),
        /// Of the node itself, and answered by its [`Vitals`](crate::doctor::Vitals).
        "Vitals" Vitals,
        /// Answered by the [`Piece`](crate::peer::Piece)s of a snapshot.
        "Backup" Backup,
        /// Of the node itself, and answered by its [`Seats`] of that user.
        "Seats" Seats(user: Name),
        /// Of the node itself, and answered by its latest [`AuditRecord`]s.
        "Audit" Audit,
        /// Of the node itself, and answered by `true` once what it had deferred is applied, or has taken too long.
        "ApplyDeferred" ApplyDeferred,
        /// Of the node itself, and answered by the [`LinkStatus`]es of its links, in one virtual host or in all.
        "Links" Links(vhost: Option<Name>),
        /// Of the node itself, and answered by whether it runs that link for federation.
        "RestartLink" RestartLink { "1" vhost: Name, "2" id: Name },
        /// Answered by a [`StreamBatch`].
        "ReadStream" ReadStream { "1" stream: u64, "2" from: u64 },
        /// Answered by the stream's end, once that is past `past`, or after a while.
        "AwaitStream" AwaitStream { "1" stream: u64, "2" past: u64 },
        /// Answered by `Result<Vec<PositionView>, Error>`.
        "Positions" Positions { "1" vhost: Name, "2" stream: Name },
        /// Of the node itself, and answered by the [`ReaderView`]s of its readers of that stream.
        "Readers" Readers { "1" vhost: Name, "2" stream: Name },
        /// Of the node itself, and answered by the [`ClientReport`]s of those of its connections.
        "Clients" Clients(choice: ClientChoice),
        /// Of the node itself, and answered by whether the reply's caller has been given it.
        "Reply" Reply(reply: DirectReply),
        /// Answered by each node that has a live epoch, with that.
        "LiveEpochs" LiveEpochs,
    }

    /// A direct reply on its way to the caller's node.
    struct DirectReply {
        "1" epoch: u64,
        "2" channel: u64,
        "3" secret: u64,
        "4" vhost: Name,
        "5" content: Content,
        "6" attempt: crate::feed::Attempt,
        "7" after: u64,
    }

    /// Which of a node's connections are asked for.
    enum ClientChoice {
        "All" All,
        "Reading" Reading,
        "Only" Only(connection: EpochId),
    }

    /// What only its own node knows of a connection.
    struct ClientReport {
        "1" connection: EpochId,
        "2" socket: Option<SocketView>,
        "3" traffic: Option<Box<OwnTraffic>>,
    }

    /// What has gone through a connection's socket.
    struct SocketView {
        "1" received: Transfer,
        "2" sent: Transfer,
    }

    /// One direction of a socket.
    struct Transfer {
        "1" bytes: u64,
        "2" bytes_per_second: f64,
        "3" calls: u64,
    }

    /// A connection's traffic that has not passed through the log, also by the serials of its channels and consumers.
    struct OwnTraffic {
        "1" delivered: Count,
        "2" channels: BTreeMap<u64, ChannelStats>,
        "3" consumers: BTreeMap<u64, Count>,
        "4" replied: Count,
        "5" replying_channels: BTreeMap<u64, Count>,
    }

    /// How a shovel or a federation link is doing.
    struct LinkStatus {
        "1" vhost: Name,
        "2" kind: LinkKind,
        "3" id: Name,
        "4" name: Name,
        "5" upstream: Name,
        "6" node: u64,
        "7" state: LinkState,
        "8" reason: String,
        "9" since_ms: u64,
        "10" source: LinkEnd,
        "11" destination: LinkEnd,
        "12" forwarded: u64,
        "13" pending: u64,
        "14" remaining: Option<u64>,
    }

    /// A shovel, or the federation of an exchange or a queue.
    enum LinkKind {
        "Shovel" Shovel,
        "Exchange" Exchange,
        "Queue" Queue,
    }

    /// Whether a link moves messages.
    enum LinkState {
        "Starting" Starting,
        "Running" Running,
        "Stuck" Stuck,
    }

    /// Where a link takes messages from, or where it puts them.
    struct LinkEnd {
        "1" uri: String,
        "2" queue: Option<Name>,
        "3" exchange: Option<Name>,
        "4" key: Option<Name>,
    }

    /// A queue whose policy federates it, and whether a consumer of it waits for messages.
    struct FederatedQueue {
        "1" spec: QueueSpec,
        "2" policy: Name,
        "3" is_hungry: bool,
    }

    /// What a user has open.
    struct Seats {
        "1" connections: u64,
        "2" channels: u64,
    }

    /// One line of the audit log.
    struct AuditRecord {
        "1" at_ms: u64,
        "2" node: u64,
        "3" action: Name,
        "4" user: Name,
        "5" from: Option<SocketAddr>,
        "6" front: Name,
        "7" vhost: Name,
        "8" name: Name,
        "9" details: String,
    }

    /// How far a replica is, and the latest epoch of the node that asked.
    struct Standing {
        "1" position: u64,
        "2" epoch: Option<NodeEpoch>,
    }

    /// One page of a list.
    struct Query {
        "1" list: List,
        "2" vhosts: Vec<Name>,
        "3" place: Place,
        "4" objects: u64,
    }

    /// What a list is of.
    enum List {
        "Queues" Queues,
        "Queue" Queue(name: Name),
        "QueueTotals" QueueTotals,
        "ExportedQueues" ExportedQueues(last_number: u64),
        "Exchanges" Exchanges,
        "Exchange" Exchange(name: Name),
        "ExchangeCount" ExchangeCount,
        "Bindings" Bindings,
        "DeclaredBindings" DeclaredBindings,
        "BindingsFrom" BindingsFrom(source: Name),
        "BindingsTo" BindingsTo(target: Target),
        "ExportedBindings" ExportedBindings(last_number: u64),
        "Policies" Policies,
        "OperatorPolicies" OperatorPolicies,
        "FederatedQueues" FederatedQueues,
        "Consumers" Consumers,
        "ConsumersOf" ConsumersOf(queue: Name),
        "ConsumersOn" ConsumersOn(channel: EpochId),
        "Connections" Connections,
        "Channels" Channels,
        "ChannelsOf" ChannelsOf(connection: EpochId),
        "Traffic" Traffic,
        "LastNumber" LastNumber,
        "PublishersTo" PublishersTo(queue: Name),
        "QueuesOf" QueuesOf(connection: EpochId),
        "ConsumersOfConnection" ConsumersOfConnection(connection: EpochId),
        "AllConsumers" AllConsumers,
    }

    /// Where a list goes on.
    struct Place {
        "1" name: Option<Name>,
        "2" number: u64,
        "3" connection: Option<EpochId>,
        "4" channel: Option<EpochId>,
        "5" consumer: Option<EpochId>,
        "6" consumers_left: Option<Vec<EpochId>>,
    }

    /// A page's rows, and where the list goes on.
    struct Listed {
        "1" rows: Vec<Row>,
        "2" next: Option<Place>,
    }

    /// An item of a list.
    enum Row {
        "EndOfVhost" EndOfVhost,
        "Queue" Queue(view: QueueView),
        "QueueTotals" QueueTotals(totals: QueueTotals),
        "Exchange" Exchange(view: ExchangeView),
        "Binding" Binding(view: BindingView),
        "Policy" Policy(view: PolicyView),
        "Connection" Connection(view: ConnectionView),
        "Channel" Channel(view: ChannelView),
        "Consumer" Consumer(view: ConsumerView),
        "Traffic" Traffic(meter: Meter),
        "Number" Number(number: u64),
        "FederatedQueue" FederatedQueue(queue: FederatedQueue),
        "Publisher" Publisher(view: PublisherView),
        "QueueUse" QueueUse(view: QueueUse),
    }

    /// A queue, with the counts of its messages and consumers.
    struct QueueView {
        "1" vhost: Name,
        "2" spec: QueueSpec,
        "3" policy: Option<(Name, Table)>,
        "4" ready: u64,
        "5" ready_bytes: u64,
        "6" unacked: u64,
        "7" unacked_bytes: u64,
        "8" persistent: u64,
        "9" delayed: u64,
        "10" held_letters: u64,
        "11" held_letter_bytes: u64,
        "12" waiting_since_ms: Option<u64>,
        "13" consumers: u64,
        "14" traffic: Meter,
        "15" operator_policy: Option<(Name, Table)>,
        "16" head_message_timestamp: Option<u64>,
        "17" delivery_limit: Option<u64>,
        "18" keys: Option<KeyCounts>,
        "19" stream: Option<Box<StreamView>>,
        "20" is_paused: bool,
        "25" most_returned: Option<ReturnedMessage>,
    }

    /// Some queues, counted together.
    struct QueueTotals {
        "1" queues: u64,
        "2" ready: u64,
        "3" unacked: u64,
        "4" delayed: u64,
        "5" consumers: u64,
        "6" stored_bytes: u64,
    }

    /// An exchange, with the policy that applies and its traffic.
    struct ExchangeView {
        "1" vhost: Name,
        "2" spec: ExchangeSpec,
        "3" policy: Option<Name>,
        "4" policy_definition: Table,
        "5" traffic: Meter,
        "6" unroutable: Unroutable,
    }

    /// A binding, with its virtual host and its number.
    struct BindingView {
        "1" vhost: Name,
        "2" spec: BindingSpec,
        "3" number: u64,
    }

    /// A policy, with its name and its virtual host.
    struct PolicyView {
        "1" vhost: Name,
        "2" name: Name,
        "3" policy: Policy,
    }

    /// A connection whose client has said who it is.
    struct ConnectionView {
        "1" id: EpochId,
        "2" node: u64,
        "3" vhost: Name,
        "4" user: Name,
        "5" client: ClientInfo,
        "6" opened_at_ms: u64,
        "7" channels: u64,
        "8" by_token: bool,
        "9" traffic: Meter,
    }

    /// A channel, with its connection.
    struct ChannelView {
        "1" connection: ConnectionView,
        "2" number: u16,
        "3" mode: ChannelMode,
        "4" consumers: u64,
        "5" unacked: u64,
        "6" prefetch: u32,
        "7" shared_prefetch: u32,
        "8" key: EpochId,
        "9" link: Option<LinkView>,
        "10" traffic: Meter,
        "11" stats: Box<ChannelStats>,
    }

    /// An AMQP 1.0 link, with its consumer's credit.
    struct LinkView {
        "1" attachment: Attachment,
        "2" delivery_count: u32,
        "3" credit: u32,
    }

    /// A consumer, with its connection.
    struct ConsumerView {
        "1" connection: ConnectionView,
        "2" channel_number: u16,
        "3" queue: Name,
        "4" tag: Name,
        "5" arguments: Table,
        "6" prefetch: u32,
        "7" unacked: u64,
        "8" auto_ack: bool,
        "9" exclusive: bool,
        "10" single_active: bool,
        "11" active: bool,
        "12" timeout_ms: Option<u64>,
        "13" credit: Option<u32>,
        "14" key: EpochId,
        "15" is_reader: bool,
        "16" traffic: Meter,
        "17" oldest_unacked_ms: Option<u64>,
        "18" last_settled_ms: Option<u64>,
    }

    /// One of a queue's top publishers.
    struct PublisherView {
        "1" user: Name,
        "2" by_token: bool,
        "3" connection: Option<ConnectionView>,
        "4" host: Option<Name>,
        "5" client_name: Option<Name>,
        "6" traffic: Meter,
        "7" last_at_ms: u64,
    }

    /// What one connection does with one queue.
    struct QueueUse {
        "1" queue: Name,
        "2" is_owner: bool,
        "3" consumers: u64,
        "4" unacked: u64,
        "5" traffic: Meter,
    }

    /// A request for a page of a queue's messages.
    struct Browse {
        "1" vhost: Name,
        "2" queue: Name,
        "3" section: Section,
        "4" from: Cursor,
        "5" count: u64,
        "6" key: Option<Name>,
        "7" filter: MessageFilter,
    }

    /// Where a browse goes on.
    struct Cursor {
        "1" channel: u128,
        "2" place: u128,
    }

    /// The conditions that a message must meet.
    struct MessageFilter {
        "1" ids: Vec<u64>,
        "2" contains: Bytes,
        "3" headers: Vec<(Bytes, Bytes)>,
        "4" death_reason: Option<Reason>,
        "5" death_queue: Option<Name>,
    }

    /// The result of one look for a message.
    enum Lookup {
        "Found" Found(message: Box<Browsed>),
        "Missing" Missing,
        "Unseen" Unseen,
    }

    /// Some of a queue's messages, counted by their last death.
    struct DeadLetterCounts {
        "1" groups: Vec<DeadLetterGroup>,
        "2" examined: u64,
        "3" next: Option<Cursor>,
    }

    /// The messages that last died in one queue for one reason.
    struct DeadLetterGroup {
        "1" queue: Name,
        "2" reason: Reason,
        "3" messages: u64,
        "4" oldest_ms: u64,
        "5" newest_ms: u64,
    }

    /// How many keys of a keyed queue have ready messages, and how many of those are at their concurrency.
    struct KeyCounts {
        "1" header: Name,
        "2" waiting: u64,
        "3" blocked: u64,
        "4" is_indexing: bool,
    }

    /// A request for some of a queue's keys.
    struct KeyQuery {
        "1" vhost: Name,
        "2" queue: Name,
        "3" choice: KeyChoice,
        "4" count: u64,
    }

    /// Which keys are asked for.
    enum KeyChoice {
        "Largest" Largest,
        "Blocked" Blocked,
        "Only" Only(key: Name),
    }

    /// One key of a queue.
    struct KeyView {
        "1" key: Option<Name>,
        "2" ready: u64,
        "3" unsettled: u64,
        "4" state: KeyState,
        "5" waiting_since_ms: Option<u64>,
        "6" holders: Vec<HolderView>,
    }

    /// Whether a key's next message may be delivered.
    enum KeyState {
        "Free" Free,
        "Blocked" Blocked,
        "Limited" Limited { "1" until_ms: u64 },
    }

    /// Who has an unsettled message of a key.
    struct HolderView {
        "1" message: u64,
        "2" since_ms: u64,
        "3" retry_at_ms: Option<u64>,
        "4" is_leased: bool,
        "5" connection: Option<ConnectionView>,
        "6" channel_number: Option<u16>,
        "7" consumer_tag: Option<Name>,
    }

    /// The part of a queue to browse.
    enum Section {
        "Ready" Ready,
        "Delayed" Delayed,
        "Unacked" Unacked,
    }

    /// One page of a queue's messages.
    struct BrowsedPage {
        "1" messages: Vec<Browsed>,
        "2" next: Option<Cursor>,
        "3" examined: u64,
        "4" is_full: bool,
    }

    /// A message that was looked at, and left in its queue.
    struct Browsed {
        "1" id: u64,
        "2" content: Content,
        "3" returns: u32,
        "4" enqueued_at_ms: u64,
        "5" spot: Spot,
        "6" offset: Option<u64>,
        "7" persistent: bool,
        "8" holder: Option<HolderView>,
    }

    /// What a stream retains, and how many positions it has.
    struct StreamView {
        "1" id: u64,
        "2" first: u64,
        "3" next: u64,
        "4" chunks: u64,
        "5" oldest_ms: Option<u64>,
        "6" newest_ms: Option<u64>,
        "7" positions: u64,
        "8" lowest_position: Option<u64>,
    }

    /// A named position in a stream.
    struct PositionView {
        "1" name: Name,
        "2" offset: u64,
        "3" stored_at_ms: u64,
        "4" lag: u64,
    }

    /// A reader of a stream, as its own node sees it.
    struct ReaderView {
        "1" vhost: Name,
        "2" stream: Name,
        "3" node: u64,
        "4" connection: EpochId,
        "5" user: Name,
        "6" tag: Name,
        "7" position: Option<Name>,
        "8" offset: u64,
        "9" lag: u64,
    }

    /// Consecutive messages of a stream, and the offset that its next message will get.
    struct StreamBatch {
        "1" first: u64,
        "2" messages: Vec<StreamMessage>,
        "3" end: u64,
    }

    /// A message of a stream.
    struct StreamMessage {
        "1" id: u64,
        "2" at_ms: u64,
        "3" content: Content,
    }
}
