//! The machine's state: an ordered map, whose keys are a keyspace and an item in it.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::catalog::{
    ExchangeSpec, LinkParameter, Permissions, Policy, QueueSpec, TopicPermissions, User, UserLimits, VhostSpec,
    Wildcard,
};
use crate::command::{Attachment, ChannelMode, ClientInfo, ConsumerKind, EpochId, Publish, Settlement};
use crate::group::{Mirrored, Placement};
use crate::message::{Content, Reason, Table};
use crate::{Name, Version};

/// A key of the state: a keyspace, and an item in it.
pub type Key = (u64, u128);
/// A time in milliseconds, and a number that keeps it apart from others at that time.
pub type Due = (u64, u64);

/// The keyspaces, each with what it holds. Unless it says otherwise, an item is the value's id.
pub mod space {
    /// Item 0 is [`Applied`](crate::log::Applied).
    pub const HOST: u64 = 0;
    /// Item 0 is [`Root`](super::Root). Item 1 is the state's [`Version`](crate::Version), and is missing in the
    /// first. It stands alone so that a build can read it whatever else has changed.
    pub const ROOT: u64 = 1;
    pub const VHOSTS: u64 = 2;
    pub const USERS: u64 = 3;
    pub const EXCHANGES: u64 = 4;
    pub const QUEUES: u64 = 5;
    pub const BINDINGS: u64 = 6;
    pub const CONNECTIONS: u64 = 7;
    pub const CHANNELS: u64 = 8;
    pub const CONSUMERS: u64 = 9;
    pub const TRASH: u64 = 10;
    /// The number of holders of each shared content, as a `u32`.
    pub const COPIES: u64 = 11;
    pub const CONTENTS: u64 = 12;
    /// [`DedupEntry`](super::DedupEntry), by the fingerprint of a queue and a message id.
    pub const DEDUP_ENTRIES: u64 = 13;
    /// Those fingerprints, by when they are forgotten.
    pub const DEDUP_ENDINGS: u64 = 14;
    /// A channel and a delivery tag, by when that delivery is overdue.
    pub const ACK_TIMEOUTS: u64 = 15;
    /// [`Unrouted`](super::Unrouted), by when it is due.
    pub const UNROUTED: u64 = 16;
    /// [`CommandLine`](super::CommandLine), by its connection.
    pub const COMMAND_LINES: u64 = 17;
    pub const TRANSACTIONS: u64 = 18;
    /// [`Import`](super::Import), by the connection that has sent it.
    pub const IMPORTS: u64 = 19;
    pub const LINKS: u64 = 20;
    /// A queue and one of its keys, by when that key's rate no longer needs remembering.
    pub const KEY_TIMERS: u64 = 21;
    /// From here on, each keyspace is one paged map of a record, such as a queue's
    /// [`MessageMeta`](super::MessageMeta)s or a channel's [`Unacked`](super::Unacked)s.
    pub const NUMBERED: u64 = 256;
}

forms! {
    /// The cluster-wide values of the state, of which there is one set.
    #[derive(Default)]
    struct Root {
        "1" version: Version,
        "2" cluster_name: Option<Name>,
        "3" now_ms: u64,
        "4" digest: u64,
        "5" ids: u64,
        "6" last_epoch: u64,
        "7" epochs: BTreeMap<u64, NodeEpoch>,
        "8" contents: Contents,
        "9" restarted_after: u64,
        "10" runnable_queues: Vec<u64>,
        "11" settling: Vec<EpochId>,
        "12" access_version: u64,
        "13" leased: u64,
        "14" ack_timeouts: TimerIndex,
        "15" dedup: DedupIndex,
        "16" traffic: Meter,
        "17" parameters: BTreeMap<Name, String>,
        "18" [since V2] migrate_from: Option<Key>,
        "19" [since V2] unrouted: Option<TimerIndex>,
        "20" [since V2] vhost_turns: Vec<u64>,
        "21" [since V2] connection_turns: BTreeMap<u64, Vec<EpochId>>,
        "22" [since V2] jobs: Vec<Job>,
        "23" [since V2] closing: Vec<SessionPart>,
        "24" [since V2] waking: Vec<SessionPart>,
        "25" [since V2] abandoned_transactions: Vec<u64>,
        "26" [since V2] placement: Placement,
        "27" [since V2] mirrored: Mirrored,
        "28" [since V2] position: u64,
        "29" [since V2] quotas: BTreeMap<u64, QuotaUse>,
        "30" [since V2] site_id: Option<u64>,
        "31" [since V2] key_timers: Option<TimerIndex>,
        "32" [since V2] deleted_targets: Vec<u64>,
    }

    /// How a virtual host stands against its quotas.
    struct QuotaUse {
        "1" fullness: Fullness,
        "2" paid_until_ns: u64,
        "3" paused_until_ms: u64,
    }

    /// How a virtual host's stored bytes compare with its quota.
    enum Fullness {
        "HasRoom" HasRoom,
        "Full" Full,
        "Overfull" Overfull,
    }

    /// A node's current epoch, and how far its batches have been applied.
    struct NodeEpoch {
        "1" epoch: u64,
        "2" nonce: u64,
        "3" live: bool,
        "4" sequence: u64,
        "5" commands_done: u64,
    }

    /// Traffic counters: the totals, and the counts in the latest two periods.
    #[derive(Default)]
    struct Meter {
        "1" totals: [u64; 5],
        "2" period: u64,
        "3" in_period: [u32; 5],
        "4" in_period_before: [u32; 5],
    }

    /// One traffic counter: the total, and the counts in the latest two periods.
    #[derive(Default)]
    struct Count {
        "1" total: u64,
        "2" period: u64,
        "3" in_period: u64,
        "4" in_period_before: u64,
    }

    /// What came of a channel's publishes, and its deliveries by kind.
    #[derive(Default)]
    struct ChannelStats {
        "1" [since V2] confirm: Count,
        "2" [since V2] return_unroutable: Count,
        "3" [since V2] drop_unroutable: Count,
        "4" [since V2] deliver: Count,
        "5" [since V2] deliver_no_ack: Count,
        "6" [since V2] get: Count,
        "7" [since V2] get_no_ack: Count,
        "8" [since V2] get_empty: Count,
    }

    /// The publishes to an exchange that reached no queue.
    struct Unroutable {
        "1" total: u64,
        "2" returned: Count,
        "3" dropped: Count,
        "4" last_key: Option<Name>,
        "5" last_at_ms: Option<u64>,
    }

    /// Who publishes most to a queue, in the order of their last publishes.
    #[derive(Default)]
    struct TopPublishers {
        "1" latest: Option<CountedPublisher>,
        "2" earlier: Vec<CountedPublisher>,
    }

    /// A publisher, with what it has sent to one queue.
    struct CountedPublisher {
        "1" publisher: Publisher,
        "2" published: Count,
        "3" last_at_ms: u64,
    }

    /// One connection that publishes, or several of one origin.
    struct Publisher {
        "1" connection: Option<EpochId>,
        "2" origin: PublisherOrigin,
    }

    /// What is still known of a publisher once its connection has closed.
    struct PublisherOrigin {
        "1" user: Name,
        "2" by_token: bool,
        "3" host: Option<Name>,
        "4" client_name: Option<Name>,
    }

    /// A message that has come back to its queue.
    struct ReturnedMessage {
        "1" message: u64,
        "2" returns: u32,
        "3" at_ms: u64,
    }

    /// When a consumer's unacked deliveries were made.
    #[derive(Default)]
    struct DeliveryTimes {
        "1" spans: Vec<DeliverySpan>,
    }

    /// How many deliveries from between two times are unacked.
    struct DeliverySpan {
        "1" first_ms: u64,
        "2" last_ms: u64,
        "3" unacked: u64,
    }

    /// The header of a paged map whose keys are numbers. The values are kept in the keyspace that it names.
    #[derive(Default)]
    struct PagedMap {
        "1" space: u64,
        "2" len: u64,
        "3" floor: u64,
    }

    /// A paged map whose keys are times.
    #[derive(Default)]
    struct PagedMapByTime {
        "1" space: u64,
        "2" len: u64,
        "3" floor: Due,
    }

    /// A paged map whose keys are hashes.
    #[derive(Default)]
    struct PagedMapByHash {
        "1" space: u64,
        "2" len: u64,
        "3" floor: u128,
    }

    /// An index of entries by the time at which they are due.
    #[derive(Default)]
    struct TimerIndex {
        "1" entries: PagedMapByTime,
        "2" last_number: u64,
        "3" next_ms: u64,
    }

    /// The store of message contents, with the number of holders of each shared one.
    #[derive(Default)]
    struct Contents {
        "1" last_id: u64,
        "2" contents: PagedMap,
        "3" copies: PagedMap,
        "4" bytes: u64,
        "5" [since V2] bytes_by_vhost: BTreeMap<u64, u64>,
    }

    /// The message ids that are remembered for deduplication, and when each is forgotten.
    #[derive(Default)]
    struct DedupIndex {
        "1" entries: PagedMapByHash,
        "2" endings: TimerIndex,
    }

    /// When a message id was seen, and until when it is remembered.
    struct DedupEntry {
        "1" at_ms: u64,
        "2" until: Due,
    }

    /// A stored virtual host, with its policies.
    struct Vhost {
        "1" spec: VhostSpec,
        "2" policies: BTreeMap<Name, Policy>,
        "3" [since V2] operator_policies: BTreeMap<Name, Policy>,
    }

    /// A stored parameter of a link, with its own id, and the last epoch and the time when it was made.
    struct Link {
        "1" parameter: LinkParameter,
        "2" number: u64,
        "3" made_in: u64,
        "4" made_at_ms: u64,
    }

    /// A stored user, with that user's permissions and console logins.
    struct UserRecord {
        "1" user: User,
        "2" permissions: BTreeMap<Name, Permissions>,
        "3" console_logins: Vec<(Bytes, u64)>,
        "4" [since V2] topic_permissions: Vec<(Name, TopicPermissions)>,
        "5" [since V2] limits: UserLimits,
    }

    /// A stored exchange.
    struct Exchange {
        "1" vhost: u64,
        "2" spec: ExchangeSpec,
        "3" policy: Option<Name>,
        "4" alternate: Option<Name>,
        "5" [since V2] traffic: Option<Box<Meter>>,
        "6" [since V2] unroutable: Option<Box<Unroutable>>,
    }

    /// A stored binding, with its source and destination by id.
    struct Binding {
        "1" source: u64,
        "2" destination: Destination,
        "3" key: Name,
        "4" arguments: Table,
    }

    /// The queue or exchange that a binding leads to, by id.
    enum Destination {
        "Queue" Queue(id: u64),
        "Exchange" Exchange(id: u64),
    }

    /// A stored queue. Its messages are kept apart, in the paged maps that it names.
    struct Queue {
        "1" vhost: u64,
        "2" spec: QueueSpec,
        "3" earlier_spec: Option<QueueSpec>,
        "4" owner: Option<EpochId>,
        "5" policy: Option<Name>,
        "6" settings: Settings,
        "7" backlog: Backlog,
        "8" waiting_since_ms: u64,
        "9" delayed: Delayed,
        "10" unacked: u64,
        "11" unacked_bytes: u64,
        "12" unacked_persistent: u64,
        "13" consumers: Vec<EpochId>,
        "14" ready_consumers: Vec<(i64, EpochId)>,
        "15" requeues_in_progress: u32,
        "16" is_runnable: bool,
        "17" must_choose_active: bool,
        "18" wake_at_ms: Option<u64>,
        "19" used_at_ms: u64,
        "20" traffic: Meter,
        "21" [since V2] held_letters: Option<Box<HeldLetters>>,
        "22" [since V2] operator_policy: Option<Name>,
        "23" [since V2] head_timestamp_s: u64,
        "24" [since V2] keys: Option<Box<Keys>>,
        "25" [since V2] paid_until_ns: u64,
        "26" [since V2] stream: Option<Box<Stream>>,
        "27" [since V2] is_paused: bool,
        "31" [since V2] publishers: TopPublishers,
        "32" [since V2] most_returned: Option<ReturnedMessage>,
    }

    /// A stream. `chunks` has a [`Chunk`] under its last offset, `summaries` its [`ChunkSummary`] under its newest time
    /// and that offset, and `tail` an [`Appended`] under each later offset.
    struct Stream {
        "1" vhost: u64,
        "2" next: u64,
        "3" chunks: PagedMap,
        "4" summaries: PagedMapByTime,
        "5" tail: PagedMap,
        "6" retained: Extent,
        "7" tail_bytes: u64,
        "8" oldest_ms: u64,
        "9" newest_ms: u64,
        "10" positions: Positions,
    }

    /// Consecutive messages of a stream.
    struct Chunk {
        "1" messages: Vec<Appended>,
    }

    /// What is known of a chunk without reading it.
    struct ChunkSummary {
        "1" extent: Extent,
        "2" oldest_ms: u64,
    }

    /// The number and the size of some messages of a stream.
    struct Extent {
        "1" messages: u64,
        "2" body_bytes: u64,
        "3" bytes: u64,
        "4" own_bytes: u64,
    }

    /// A message in a stream.
    struct Appended {
        "1" id: u64,
        "2" at_ms: u64,
        "3" bytes: u64,
        "4" kept: Kept,
    }

    /// Where a stream keeps a message's content: with the message, or among the shared contents.
    enum Kept {
        "Own" Own(content: Content),
        "Shared" Shared(meta: Box<MessageMeta>),
    }

    /// A stream's [`Position`]s by the hashes of their names, and the set of their offsets, each with that hash.
    struct Positions {
        "1" by_name: PagedMap,
        "2" by_offset: PagedMapByHash,
        "3" lowest: Option<u64>,
    }

    /// The offset at which the reader of a name goes on.
    struct Position {
        "1" name: Name,
        "2" offset: u64,
        "3" stored_at_ms: u64,
    }

    /// A limit on deliveries: the time that one takes up, and how many may come at once.
    struct Rate {
        "1" interval_ns: u64,
        "2" burst: u64,
    }

    /// A keyed queue's index of its messages by key. `holds` has a [`KeyHold`] for each key that is in use.
    struct Keys {
        "1" seed: u64,
        "2" lines: KeyLines,
        "3" holds: PagedMap,
        "4" unindexed_from: Option<u64>,
        "5" unreviewed_from: Option<u64>,
    }

    /// A [`KeyLine`] for each key with ready messages, the set of those messages, and the keys by size and by turn.
    struct KeyLines {
        "1" lines: PagedMap,
        "2" later: PagedMapByHash,
        "3" ranks: PagedMapByHash,
        "4" turns: PagedMapByTime,
        "5" last_turn: u64,
        "6" last_served: u64,
    }

    /// The ready messages of one key.
    struct KeyLine {
        "1" key: Option<Name>,
        "2" returned: KeyRun,
        "3" fresh: KeyRun,
        "4" turn: Option<Due>,
    }

    /// The first of some messages of one key, and how many they are.
    struct KeyRun {
        "1" first: u64,
        "2" len: u64,
    }

    /// What one key has used of its limits.
    struct KeyHold {
        "1" unsettled: u64,
        "2" holders: Vec<KeyHolder>,
        "3" paid_until_ns: u64,
        "4" key: Option<Name>,
    }

    /// Who has taken one message of a key.
    struct KeyHolder {
        "1" message: u64,
        "2" channel: EpochId,
        "3" consumer: Option<EpochId>,
        "4" since_ms: u64,
        "5" retry_at_ms: Option<u64>,
    }

    /// The dead letters that a queue holds until they can be passed on.
    struct HeldLetters {
        "1" groups: Vec<HeldLetterGroup>,
        "2" topology_changed: bool,
        "3" resume_from: Option<u64>,
        "4" not_before_ms: u64,
    }

    /// The held dead letters that have the same reason and persistence.
    struct HeldLetterGroup {
        "1" reason: Reason,
        "2" persistent: bool,
        "3" messages: PagedMap,
        "4" bytes: u64,
    }

    /// A message that an exchange routes only when it is due.
    struct Unrouted {
        "1" exchange: u64,
        "2" message: u64,
        "3" meta: MessageMeta,
    }

    /// The settings in effect for a queue, from its arguments and its policy.
    struct Settings {
        "1" message_ttl_ms: Option<u64>,
        "2" expires_ms: Option<u64>,
        "3" max_length: Option<u64>,
        "4" max_length_bytes: Option<u64>,
        "5" overflow: Overflow,
        "6" max_priority: u8,
        "7" single_active: bool,
        "8" delivery_limit: Option<u64>,
        "9" show_returns: bool,
        "10" dead_letter_exchange: Option<Name>,
        "11" dead_letter_key: Option<Name>,
        "12" dead_letter_at_least_once: bool,
        "13" retry: Option<Retry>,
        "14" deduplication_window_ms: Option<u64>,
        "15" ack_timeout_ms: Option<u64>,
        "16" [since V2] key_header: Option<Name>,
        "17" [since V2] key_concurrency: Option<u64>,
        "18" [since V2] key_rate: Option<Rate>,
        "19" [since V2] rate: Option<Rate>,
        "20" [since V2] max_age_ms: Option<u64>,
        "21" [since V2] segment_bytes: Option<u64>,
    }

    /// What a queue does when a publish would take it past its length limit.
    enum Overflow {
        "DropHead" DropHead,
        "RejectPublish" RejectPublish,
        "RejectPublishDlx" RejectPublishDlx,
    }

    /// A queue's backoff before a message is delivered again.
    struct Retry {
        "1" after_failure: bool,
        "2" after_return: bool,
        "3" min_ms: u64,
        "4" max_ms: u64,
        "5" multiplier: Option<f64>,
    }

    /// A queue's ready messages, in lanes.
    struct Backlog {
        "1" lanes: Vec<Lane>,
    }

    /// The ready messages of a queue that are of one [`LaneKind`].
    struct Lane {
        "1" kind: LaneKind,
        "2" messages: PagedMap,
        "3" bytes: u64,
        "4" expiring: u64,
    }

    /// What the messages in a lane share: their priority, their persistence, and whether they were requeued.
    struct LaneKind {
        "1" priority: u8,
        "2" persistent: bool,
        "3" returned: bool,
    }

    /// A queue's delayed messages.
    struct Delayed {
        "1" groups: Vec<DelayedGroup>,
    }

    /// A queue's delayed messages of one persistence, by when they are due.
    struct DelayedGroup {
        "1" persistent: bool,
        "2" messages: PagedMapByTime,
        "3" bytes: u64,
    }

    /// What a queue knows about a message without reading its content.
    struct MessageMeta {
        "1" body_size: u32,
        "2" envelope_size: u32,
        "3" enqueued_at_ms: u64,
        "4" ttl_ms: Option<u64>,
        "5" priority: u8,
        "6" persistent: bool,
        "7" shared: bool,
        "8" returns: u32,
        "9" stored_as: Option<u64>,
        "10" [since V2] vhost: u64,
        "11" [since V2] timestamp_s: u64,
        "12" [since V2] key: u64,
        "13" [since V2] failures: u32,
    }

    /// A paged map of dropped messages that have yet to be removed from the state.
    enum Trash {
        "Ready" Ready(messages: PagedMap),
        "Delayed" Delayed(messages: PagedMapByTime),
        "Retries" [since V2] Retries(queue: u64, messages: PagedMapByTime),
        "Lines" [since V2] Lines(lines: Box<KeyLines>),
        "Holds" [since V2] Holds(holds: PagedMap),
        "Stream" [since V2] Stream(stream: Box<Stream>),
    }

    /// A stored client connection.
    struct Connection {
        "1" vhost: u64,
        "2" user: Name,
        "3" client: Option<ClientInfo>,
        "4" opened_at_ms: u64,
        "5" channels: Vec<EpochId>,
        "6" exclusive_queues: Vec<u64>,
        "7" unwritten_bytes: u64,
        "8" blocked_consumers: Vec<EpochId>,
        "9" [since V2] closing: Option<Departure>,
        "10" [since V2] commit: Option<u64>,
        "11" [since V2] by_token: bool,
        "12" [since V2] for_management: bool,
        "13" [since V2] traffic: Meter,
    }

    /// A stored channel, with its consumers and unacked deliveries.
    struct Channel {
        "1" connection: EpochId,
        "2" vhost: u64,
        "3" number: u16,
        "4" mode: ChannelMode,
        "5" prefetch: u32,
        "6" open: bool,
        "7" consumers: Vec<EpochId>,
        "8" reply_consumer: Option<ReplyConsumer>,
        "9" last_tag: u64,
        "10" unacked: PagedMap,
        "11" unwritten: PagedMap,
        "12" holds: BTreeMap<u64, u64>,
        "13" shared_prefetch: u32,
        "14" prefetched: u64,
        "15" settlements: Vec<(u64, Settlement)>,
        "16" paused: Vec<u64>,
        "17" takes_receipts: bool,
        "18" leases: BTreeMap<u64, u64>,
        "19" wake_at_ms: Option<u64>,
        "20" [since V2] transaction: Option<u64>,
        "21" [since V2] blocked_consumers: Vec<EpochId>,
        "22" [since V2] closing: Option<Departure>,
        "23" [since V2] attached: Option<Box<Attached>>,
        "24" [since V2] is_paused: bool,
        "25" [since V2] traffic: Meter,
        "26" [since V2] stats: ChannelStats,
    }

    /// A channel's AMQP 1.0 link, with the id of its queue.
    struct Attached {
        "1" attachment: Attachment,
        "2" queue: Option<u64>,
    }

    /// A channel's consumer of direct replies.
    struct ReplyConsumer {
        "1" consumer: u64,
        "2" secret: u64,
    }

    /// A delivery that has not been settled yet.
    struct Unacked {
        "1" queue: u64,
        "2" consumer: Option<u64>,
        "3" message: u64,
        "4" meta: MessageMeta,
        "5" timeout: Timeout,
        "6" [since V2] delivered_at_ms: u64,
    }

    /// When an unacked delivery is overdue.
    enum Timeout {
        "Never" Never,
        "At" At(due: Due),
        "Passed" Passed,
    }

    /// A stored consumer.
    struct Consumer {
        "1" connection: EpochId,
        "2" channel: EpochId,
        "3" queue: u64,
        "4" tag: Name,
        "5" priority: i64,
        "6" prefetch: u32,
        "7" auto_ack: bool,
        "8" exclusive: bool,
        "9" arguments: Table,
        "10" unacked: u64,
        "11" state: ConsumerState,
        "12" kind: ConsumerKind,
        "13" timeout_ms: Option<u64>,
        "14" [since V2] link: LinkCredit,
        "15" [since V2] traffic: Meter,
        "16" [since V2] delivery_times: DeliveryTimes,
        "17" [since V2] last_settled_ms: Option<u64>,
    }

    /// The flow control of a consumer on an AMQP 1.0 link.
    #[derive(Default)]
    struct LinkCredit {
        "1" delivery_count: u32,
        "2" credit: u32,
        "3" is_draining: bool,
    }

    /// Whether a consumer can take a delivery now, and if not, why.
    enum ConsumerState {
        "Standby" Standby,
        "Yielding" Yielding,
        "InLine" Ready,
        "Full" Full,
        "Waiting" Waiting,
        "Reading" [since V2] Reading,
    }

    /// A connection or a channel, by id.
    enum SessionPart {
        "Connection" Connection(id: EpochId),
        "Channel" Channel(id: EpochId),
    }

    /// Why a connection or a channel is ending.
    enum Departure {
        "Chosen" Chosen,
        "NodeLost" NodeLost,
    }

    /// The header of a paged map that is used first in, first out.
    struct PagedQueue {
        "1" values: PagedMap,
        "2" first: u64,
    }

    /// The [`Command`](crate::command::Command)s of one connection that wait for their turn.
    struct CommandLine {
        "1" commands: PagedQueue,
    }

    /// A transaction, with its [`Settle`](crate::command::Settle)s and [`StagedPublish`]es.
    struct Transaction {
        "1" channel: EpochId,
        "2" settles: PagedQueue,
        "3" publishes: PagedQueue,
        "5" enqueues: u64,
        "6" has_refusal: bool,
        "7" remainder: PagedQueue,
        "8" is_lone_publish: bool,
        "9" is_taken: bool,
    }

    /// A transaction's message, with its route as of when it was published.
    struct StagedPublish {
        "1" publish: Publish,
        "2" queues: Vec<u64>,
        "3" late: Vec<u64>,
        "4" delay_ms: u64,
        "5" [since V2] unserved: Vec<u64>,
    }

    /// An import, whose parts are [`Definitions`](crate::catalog::Definitions).
    struct Import {
        "1" parts: PagedMap,
        "2" new_queues: BTreeMap<Name, u64>,
        "3" is_committed: bool,
        "4" [since V2] is_held: bool,
    }

    /// The rest of an administrative command, and what to answer once that is done.
    struct Job {
        "1" requester: EpochId,
        "2" answer: Answer,
        "3" tasks: Vec<Task>,
    }

    /// What a job has done.
    enum Answer {
        "Created" Created,
        "Updated" Updated,
        "Deleted" Deleted,
        "Imported" Imported,
    }

    /// One pass of a job, with where it goes on.
    enum Task {
        "ApplyPolicies" ApplyPolicies(pass: PolicyPass),
        "ReviewConsumers" ReviewConsumers(review: ConsumerReview),
        "DeleteVhost" DeleteVhost(vhost: u64),
        "Import" Import(progress: ImportProgress),
    }

    /// A pass over queues and then exchanges, after policies have changed.
    struct PolicyPass {
        "1" vhosts: Vec<u64>,
        "2" policy: Option<Name>,
        "3" last_queue: u64,
        "4" last_exchange: u64,
    }

    /// A pass over consumers, after permissions have changed.
    struct ConsumerReview {
        "1" user: Option<Name>,
        "2" last: Option<EpochId>,
        "3" [since V2] renewal: Option<(EpochId, Vec<Wildcard>)>,
    }

    /// How far a committed import has been carried out, and the passes that must follow it.
    struct ImportProgress {
        "1" import: EpochId,
        "2" part: u64,
        "3" item: u64,
        "4" policy_vhosts: Vec<u64>,
        "5" has_permissions: bool,
    }
}
