//! A feed: the effects of a data group's entries, on their way from a replica to the node whose clients they are for.
//! All of it is since version 2.

use crate::Name;
use crate::catalog::QueueSpec;
use crate::command::{Bookmark, EpochId, Settlement};
use crate::message::{Content, Table};
use crate::state::Fullness;

forms! {
    /// One frame of a feed.
    enum Fed {
        /// All that the epoch gets of the log up to a position.
        "Entries" Entries { "1" entries: Vec<FedEntry>, "2" up_to: u64 },
        "Ended" Ended,
        "Gap" Gap,
    }

    /// What one entry has done for one epoch.
    struct FedEntry {
        "1" position: u64,
        "2" sequence: u64,
        "3" tally: Tally,
        "4" effects: Vec<Effect>,
        /// The effects whose content is left out, each with an earlier one that has the same. Both are positions.
        "5" repeats: Vec<(u64, u64)>,
    }

    /// What an entry did, for metrics.
    struct Tally {
        "1" queues_declared: u64,
        "2" queues_created: u64,
        "3" queues_deleted: u64,
        "4" acked: u64,
        "5" overdue: u64,
        "6" deduplicated: u64,
        "7" dead_rejected: u64,
        "8" dead_expired: u64,
        "9" dead_of_max_length: u64,
        "10" dead_of_delivery_limit: u64,
    }

    /// An event, and the connection that it is for.
    struct Effect {
        "1" connection: EpochId,
        "2" event: Event,
    }

    /// What a connection is told.
    enum Event {
        "Opened" Opened,
        "Closed" Closed(reason: Option<Error>),
        "On" On(channel: u64, event: ChannelEvent),
        "Administered" Administered(result: Result<Change, Error>),
        "ConsumersLagging" ConsumersLagging(queues: u64),
        "Behind" Behind(is_behind: bool),
        "ForNode" ForNode(news: Box<News>),
    }

    /// What a node is told for itself, and not for one of its clients.
    enum News {
        "Notice" Notice { "1" notice: Notice, "2" by: Option<u64> },
        "Quota" Quota { "1" vhost: Name, "2" fullness: Fullness, "3" pause_ms: u64 },
    }

    /// Something that has happened, for the audit log and the event exchange.
    struct Notice {
        "1" action: Name,
        "2" details: Table,
        "3" table: Option<(Name, Table)>,
    }

    /// What a channel is told.
    enum ChannelEvent {
        "Published" Published { "1" outcome: Outcome, "2" count: u32 },
        "Returned" Returned(content: Content),
        "Delivered" Delivered { "1" consumer: u64, "2" delivery: Delivery },
        "Cancelled" Cancelled(consumer: u64),
        "Replied" Replied(reply: Reply),
        "Failed" Failed { "1" error: Error, "2" during: During },
        "Credit" Credit { "1" delivery_count: u32, "2" credit: u32, "3" available: u32, "4" drain: bool },
        "Rejected" Rejected(error: Error),
        "QueueDeleted" QueueDeleted,
    }

    /// What has become of a published message.
    enum Outcome {
        "Routed" Routed,
        "Unroutable" Unroutable,
        "Refused" Refused,
        "Duplicate" Duplicate,
    }

    /// A message on its way to a consumer.
    struct Delivery {
        "1" tag: u64,
        "2" message: u64,
        "3" content: Content,
        "4" returns: u32,
        "5" show_returns: bool,
        "6" auto_ack: bool,
        "7" spare_credit: bool,
        "8" cost: u64,
        "9" waited_ms: u64,
        "10" failures: u32,
        "11" attempt: Option<Box<Attempt>>,
    }

    /// Names a direct reply that has been sent from node to node.
    struct Attempt {
        "1" replier: EpochId,
        "2" number: u64,
    }

    /// The answer to a request.
    enum Reply {
        "Done" Done,
        "Queue" Queue { "1" name: Name, "2" ready: u64, "3" consumers: u64 },
        "Removed" Removed(count: u64),
        "Redriven" Redriven(redriven: Box<Redriven>),
        "Purged" Purged { "1" removed: u64, "2" resume: Option<Bookmark> },
        "Got" Got { "1" delivery: Delivery, "2" remaining: u64 },
        "Empty" Empty,
        "Stale" Stale(tags: Vec<u64>),
        "Committed" Committed(outcomes: Vec<Outcome>),
        "Found" Found(queue: Option<Box<FoundQueue>>),
        "Bindings" Bindings(arguments: Vec<Table>),
        "Reading" Reading(reading: Box<Reading>),
        "Handled" Handled(handled: Box<Handled>),
        "AwaitingReplies" AwaitingReplies { "1" consumer: u64, "2" last_tag: u64 },
    }

    /// What has become of the first of some chosen messages.
    struct Handled {
        "1" fates: Vec<Fate>,
        "2" reason: Option<Error>,
    }

    /// What has become of one chosen message.
    enum Fate {
        "Done" Done,
        "Left" Left,
        "Missing" Missing,
        "Unseen" Unseen,
    }

    /// Where a new reader of a stream begins.
    struct Reading {
        "1" consumer: u64,
        "2" stream: u64,
        "3" from: u64,
        "4" not_before_ms: u64,
        "5" end: u64,
        "6" last_tag: u64,
    }

    /// A queue that was looked for, with the counts of its ready messages and its consumers.
    struct FoundQueue {
        "1" spec: QueueSpec,
        "2" kind: Name,
        "3" ready: u64,
        "4" consumers: u64,
    }

    /// What a redrive has done.
    struct Redriven {
        "1" moved: u64,
        "2" left: u64,
        "3" reason: Option<Error>,
        "4" resume: Option<Bookmark>,
    }

    /// The kind of request that failed.
    enum During {
        "Publish" Publish,
        "Settle" Settle(settlement: Settlement),
        "Call" Call,
    }

    /// What an administrative command has done.
    enum Change {
        "Created" Created,
        "Updated" Updated,
        "Deleted" Deleted,
        "Imported" Imported { "1" kept: Vec<Error> },
    }

    /// A refusal. It travels in words, unless a front needs to know its cause.
    enum Error {
        "Worded" Worded { "1" kind: ErrorKind, "2" text: String, "3" front_text: String },
        "ReservedName" ReservedName(resource: Resource),
    }

    /// The class of an error.
    enum ErrorKind {
        "Invalid" Invalid,
        "Conflict" Conflict,
        "NotFound" NotFound,
        "AccessRefused" AccessRefused,
        "Locked" Locked,
        "NotAllowed" NotAllowed,
        "Forced" Forced,
        "Unavailable" Unavailable,
        "Unauthenticated" Unauthenticated,
        "Exhausted" Exhausted,
        "Internal" Internal,
        "Unsupported" Unsupported,
    }

    /// A queue or an exchange, as errors name it.
    struct Resource {
        "1" kind: ResourceKind,
        "2" vhost: Name,
        "3" name: Name,
    }

    /// Whether a [`Resource`] is a queue or an exchange.
    enum ResourceKind {
        "Queue" Queue,
        "Exchange" Exchange,
    }
}
