//! The limits that every replica applies alike. `docs/amqp.md` states them for users.

/// A name, a routing key or a tag: what fits in an AMQP short string.
pub const NAME_BYTES: usize = warren_message::wire::SHORT_MAX;

/// The source of a regular expression.
pub const PATTERN_BYTES: usize = 16 << 10;

/// TTLs, expiries, delays and timeouts: ten years, as in RabbitMQ.
pub const DURATION_MS: u64 = 315_360_000_000;

/// The bindings examined to route one message.
pub const BINDINGS_FOLLOWED: usize = 500_000;

/// The routing keys in one message's `CC` and `BCC` headers.
pub const OTHER_ROUTING_KEYS: usize = 4096;

/// One queue's consumers, which all end in the entry that deletes it.
pub const CONSUMERS_PER_QUEUE: usize = 20_000;

/// What is kept of an AMQP 1.0 link's name, and of its address, for showing.
pub const LINK_TEXT_BYTES: usize = 2048;

/// The bindings with one source, target and key that can be listed at once, and the size of all their arguments.
pub const FOUND_BINDINGS: usize = 4096;
pub const FOUND_BINDINGS_BYTES: usize = 1 << 20;

/// The steps of work in one entry, from version 2. Only a piece that cannot be split, such as one dead letter to a
/// hundred thousand queues, takes an entry past it.
pub const ENTRY_STEPS: u64 = 1 << 18;

/// The queues that a publish enters in one step, from version 2. Each further step stores its own copy.
pub const QUEUES_AT_ONCE: usize = 8192;

/// The tags that a node puts in one run of settlements. The machine applies a run in one piece.
pub const SETTLED_AT_ONCE: u64 = 2048;

/// The places in queues that a transaction's messages take.
pub const TRANSACTION_ENQUEUES: usize = 500_000;
/// The messages that a transaction rejects one by one, in version 1, which applies it in one piece.
pub const TRANSACTION_REJECTED_BYTES: u64 = 128 << 20;

/// The deliveries on lease in one group. Their deadlines are kept in memory.
pub const LEASED_DELIVERIES: u64 = 250_000;

/// The weight of one binding of a consistent-hash exchange.
pub const HASH_WEIGHT: u64 = 1_000_000;

/// The queues that a message may die in, one after another, with no consumer rejecting it in between.
pub const DEAD_LETTER_HOPS: usize = warren_message::History::MAX_DEATHS;

/// How often a message may double, in such a chain, into queues that dead-letter it further.
pub const DEAD_LETTER_DOUBLINGS: u32 = 12;

/// The unacked deliveries of a channel that recovers while a transaction has settled some of them.
pub const RECOVER_IN_TRANSACTION: u64 = 100_000;

/// Steps that a pattern in a policy or permission may take backwards before it counts as not matching.
pub const PATTERN_BACKTRACKS: usize = 100_000;

/// What a connection may have been handed and not yet have written to its client.
pub const DELIVERY_WINDOW_BYTES: u64 = 2 << 20;

/// Counted against the window for each delivery, beside its content, so that empty messages fill it too.
pub const DELIVERY_OVERHEAD_BYTES: u64 = 256;

/// Direct replies wait in no queue, so they are dropped once this much is unwritten.
pub const DIRECT_REPLY_BYTES: u64 = 32 << 20;

/// A message's key in a keyed queue.
pub const KEY_BYTES: usize = 255;
/// The holders that a key remembers, to show who blocks it. Any others are only counted.
pub const KEY_HOLDERS: usize = 8;
/// The keys in one list of them.
pub const LISTED_KEYS: usize = 1000;

/// The publishers that a queue tells apart.
pub const TOP_PUBLISHERS: usize = 8;
/// The different times of delivery that a consumer remembers. Past that, it merges those that are close.
pub const DELIVERY_TIMES: usize = 64;

/// A stream's chunk ends with the message that reaches this size.
pub const CHUNK_BYTES: u64 = 128 << 10;
/// Counted for each message of a stream, beside its content. So a chunk has at most 2,048, even if they are empty.
pub const STREAM_OVERHEAD_BYTES: u64 = 64;
/// The named positions of one stream.
pub const STREAM_POSITIONS: u64 = 10_000;

/// The longest deduplication window, thirty days.
/// A queue's ids stay on disk until their window ends, even if the queue is deleted.
pub const DEDUPLICATION_WINDOW_MS: u64 = 2_592_000_000;

pub const RETRY_MULTIPLIER: f64 = 1000.0;

/// The names and values of all global parameters.
pub const PARAMETER_BYTES: usize = 256 << 10;

/// The shovels, upstreams and upstream sets of one virtual host.
pub const LINK_PARAMETERS: usize = 10_000;
/// The value of one of them.
pub const LINK_PARAMETER_BYTES: usize = 16 << 10;

/// A user's logins to the console. One more ends the oldest.
pub const CONSOLE_LOGINS: usize = 64;
pub const CONSOLE_LOGIN_MS: u64 = 8 * 3_600_000;

/// The exchanges on which one user has topic permissions, in one virtual host.
pub const TOPIC_PERMISSIONS: usize = 1024;

/// The tags of a user or a virtual host.
pub const TAGS: usize = 64;
pub const DESCRIPTION_BYTES: usize = 4096;

/// What fits in the largest frame that an AMQP client can agree to, beside the rest of a content header. It bounds
/// the properties and the arguments that come over other protocols.
pub const PROPERTIES_BYTES: usize = 131_072 - 8 - 12;

/// The messages that one call may name by their ids: to find, move, delete or take back.
pub const CHOSEN_MESSAGES: usize = 10_000;
/// Those of them that one command handles, outside a redrive.
pub const CHOSEN_AT_ONCE: usize = 1000;

/// The text that a search looks for in bodies, and that which it compares a header with.
pub const SEARCH_TEXT_BYTES: usize = 4096;
/// The headers that a search compares.
pub const SEARCH_HEADERS: usize = 16;

pub const PASSWORD_BYTES: usize = 1024;

/// With more ready than this, a queue's consumers are falling behind, and its publishers give way to them.
pub const LAGGING_MESSAGES: u64 = 1000;
pub const LAGGING_BYTES: u64 = 1 << 20;

/// A message with less time to live is offered to its queue's consumers as it arrives, whatever the entry has spent.
pub const SHORT_TTL_MS: u64 = 1000;
