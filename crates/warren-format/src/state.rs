//! The machine's state: an ordered map, whose keys are a space and an item in it.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::catalog::{ExchangeSpec, Permissions, Policy, QueueSpec, User, VhostSpec};
use crate::command::{ChannelMode, ClientInfo, ConsumerKind, EpochId, Verdict};
use crate::message::{Reason, Table};
use crate::{Name, Version};

/// A space, and an item in it.
pub type Key = (u64, u128);
/// A time in milliseconds, and a number that keeps it apart from others at that time.
pub type Due = (u64, u64);

/// The spaces, each with what it holds. Unless it says otherwise, an item is the value's id.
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
    /// [`Taken`](super::Taken), by the fingerprint of a queue and a message id.
    pub const SEEN: u64 = 13;
    /// Those fingerprints, by when they are forgotten.
    pub const SEEN_ENDINGS: u64 = 14;
    /// A channel and a delivery tag, by when that delivery is overdue.
    pub const ACK_TIMEOUTS: u64 = 15;
    /// [`Unrouted`](super::Unrouted), by when it is due.
    pub const UNROUTED: u64 = 16;
    /// From here on, each space is one shelf of a queue or a channel, with [`Slot`](super::Slot)s or
    /// [`Held`](super::Held)s.
    pub const NUMBERED: u64 = 256;
}

forms! {
    struct Root {
        "1" version: Version,
        "2" cluster_name: Option<Name>,
        "3" now_ms: u64,
        "4" digest: u64,
        "5" ids: u64,
        "6" last_epoch: u64,
        "7" leases: BTreeMap<u64, Lease>,
        "8" contents: Contents,
        "9" restarted_after: u64,
        "10" agenda: Vec<u64>,
        "11" settling: Vec<EpochId>,
        "12" access_version: u64,
        "13" leased: u64,
        "14" ack_timeouts: Timetable,
        "15" seen: Seen,
        "16" traffic: Meter,
        "17" parameters: BTreeMap<Name, String>,
        "18" [since V2] migrate_from: Option<Key>,
        "19" [since V2] unrouted: Option<Timetable>,
    }

    struct Lease {
        "1" epoch: u64,
        "2" nonce: u64,
        "3" live: bool,
        "4" sequence: u64,
        "5" commands_done: u64,
    }

    struct Meter {
        "1" totals: [u64; 5],
        "2" period: u64,
        "3" in_period: [u32; 5],
        "4" in_period_before: [u32; 5],
    }

    /// Where the values of a map are kept, by their numbers.
    struct Shelf {
        "1" space: u64,
        "2" len: u64,
        "3" floor: u64,
    }

    /// A shelf whose keys are times.
    struct DueShelf {
        "1" space: u64,
        "2" len: u64,
        "3" floor: Due,
    }

    /// A shelf whose keys are hashes.
    struct HashShelf {
        "1" space: u64,
        "2" len: u64,
        "3" floor: u128,
    }

    struct Timetable {
        "1" entries: DueShelf,
        "2" last_number: u64,
        "3" next_ms: u64,
    }

    struct Contents {
        "1" last_id: u64,
        "2" contents: Shelf,
        "3" copies: Shelf,
        "4" bytes: u64,
    }

    struct Seen {
        "1" taken: HashShelf,
        "2" endings: Timetable,
    }

    struct Taken {
        "1" at_ms: u64,
        "2" until: Due,
    }

    struct Vhost {
        "1" spec: VhostSpec,
        "2" policies: BTreeMap<Name, Policy>,
    }

    struct UserRecord {
        "1" user: User,
        "2" permissions: BTreeMap<Name, Permissions>,
        "3" sessions: Vec<(Bytes, u64)>,
    }

    struct Exchange {
        "1" vhost: u64,
        "2" spec: ExchangeSpec,
        "3" policy: Option<Name>,
        "4" alternate: Option<Name>,
    }

    struct Binding {
        "1" source: u64,
        "2" destination: Destination,
        "3" key: Name,
        "4" arguments: Table,
    }

    enum Destination {
        "Queue" Queue(id: u64),
        "Exchange" Exchange(id: u64),
    }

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
        "14" line: Vec<(i64, EpochId)>,
        "15" pauses: u32,
        "16" on_agenda: bool,
        "17" must_choose_active: bool,
        "18" wake_at_ms: Option<u64>,
        "19" used_at_ms: u64,
        "20" traffic: Meter,
        "21" [since V2] held_letters: Option<Box<HeldLetters>>,
    }

    struct HeldLetters {
        "1" rows: Vec<LetterRow>,
        "2" topology_changed: bool,
        "3" resume_from: Option<u64>,
        "4" not_before_ms: u64,
    }

    struct LetterRow {
        "1" reason: Reason,
        "2" persistent: bool,
        "3" slots: Shelf,
        "4" bytes: u64,
    }

    struct Unrouted {
        "1" exchange: u64,
        "2" message: u64,
        "3" slot: Slot,
    }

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
    }

    enum Overflow {
        "DropHead" DropHead,
        "RejectPublish" RejectPublish,
        "RejectPublishDlx" RejectPublishDlx,
    }

    struct Retry {
        "1" after_failure: bool,
        "2" after_return: bool,
        "3" min_ms: u64,
        "4" max_ms: u64,
        "5" multiplier: Option<f64>,
    }

    struct Backlog {
        "1" lanes: Vec<Lane>,
    }

    struct Lane {
        "1" kind: LaneKind,
        "2" slots: Shelf,
        "3" bytes: u64,
        "4" expiring: u64,
    }

    struct LaneKind {
        "1" priority: u8,
        "2" persistent: bool,
        "3" returned: bool,
    }

    struct Delayed {
        "1" rows: Vec<Row>,
    }

    struct Row {
        "1" persistent: bool,
        "2" slots: DueShelf,
        "3" bytes: u64,
    }

    struct Slot {
        "1" body_size: u32,
        "2" envelope_size: u32,
        "3" enqueued_at_ms: u64,
        "4" ttl_ms: Option<u64>,
        "5" priority: u8,
        "6" persistent: bool,
        "7" shared: bool,
        "8" returns: u32,
        "9" stored_as: Option<u64>,
    }

    enum Trash {
        "Ready" Ready(slots: Shelf),
        "Delayed" Delayed(slots: DueShelf),
    }

    struct Connection {
        "1" vhost: u64,
        "2" user: Name,
        "3" client: Option<ClientInfo>,
        "4" opened_at_ms: u64,
        "5" channels: Vec<EpochId>,
        "6" exclusive_queues: Vec<u64>,
        "7" unwritten_bytes: u64,
        "8" waiting: Vec<EpochId>,
    }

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
        "10" unacked: Shelf,
        "11" unwritten: Shelf,
        "12" holds: BTreeMap<u64, u64>,
        "13" shared_prefetch: u32,
        "14" prefetched: u64,
        "15" verdicts: Vec<(u64, Verdict)>,
        "16" paused: Vec<u64>,
        "17" takes_receipts: bool,
        "18" leases: BTreeMap<u64, u64>,
        "19" wake_at_ms: Option<u64>,
        "20" [since V2] noted_routes: Vec<(u64, u64)>,
    }

    struct ReplyConsumer {
        "1" consumer: u64,
        "2" secret: u64,
    }

    struct Held {
        "1" queue: u64,
        "2" consumer: Option<u64>,
        "3" message: u64,
        "4" slot: Slot,
        "5" timeout: Timeout,
    }

    enum Timeout {
        "Never" Never,
        "At" At(due: Due),
        "Passed" Passed,
    }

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
        "11" standing: Standing,
        "12" kind: ConsumerKind,
        "13" timeout_ms: Option<u64>,
    }

    enum Standing {
        "Standby" Standby,
        "Yielding" Yielding,
        "InLine" InLine,
        "Full" Full,
        "Waiting" Waiting,
    }
}
