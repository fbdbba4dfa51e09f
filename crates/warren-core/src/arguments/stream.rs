//! The arguments and policy keys of streams, and the arguments of their readers.

use warren_ids::Name;
use warren_message::{Table, Value};

use super::table::{Known, Rule};
use super::{Arguments, Settings, argument};
use crate::error::{Cause, Error, Problem, Resource};
use crate::spec::QueueSpec;

pub(super) const MAX_AGE: &str = "max-age";
pub(super) const SEGMENT_BYTES: Known = ("stream-max-segment-size-bytes", Rule::Integer { min: 0, max: 3_000_000_000 });

/// The keys that only a stream has. The last two are accepted, and change nothing here.
pub(super) const OWN_KEYS: [Known; 4] = [
    (MAX_AGE, Rule::Age),
    SEGMENT_BYTES,
    ("initial-cluster-size", Rule::Integer { min: 1, max: i64::MAX }),
    (FILTER_BYTES, Rule::Integer { min: 16, max: 255 }),
];
const FILTER_BYTES: &str = "stream-filter-size-bytes";

/// The keys of queues that a stream takes too. The others would remove or reorder single messages.
const SHARED_KEYS: [&str; 5] =
    ["queue-type", "max-length-bytes", "deduplication-window", "queue-leader-locator", "consumer-timeout"];

/// The keys by which RabbitMQ tells that a policy is not meant for streams.
const QUEUE_POLICY_KEYS: [&str; 13] = [
    "expires",
    "message-ttl",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "max-length",
    "max-in-memory-length",
    "max-in-memory-bytes",
    "overflow",
    "delivery-limit",
    "queue-mode",
    "queue-master-locator",
    "target-group-size",
];

const OFFSET: &str = "x-stream-offset";
const POSITION: &str = "x-stream-position";

/// Where a reader begins, and what it leaves out. A queue cannot honour them. Only the reader's node looks at filters.
pub(super) const READER_ARGUMENTS: [&str; 6] =
    [OFFSET, POSITION, "x-stream-filter", "x-stream-match-unfiltered", "x-stream-sql", "x-stream-property-filters"];

/// The milliseconds of an age such as `7D`.
pub(super) fn age_ms(value: &Value) -> Option<u64> {
    const DAY_S: u64 = 86_400;
    const UNITS: [(char, u64); 6] =
        [('Y', 365 * DAY_S), ('M', 30 * DAY_S), ('D', DAY_S), ('h', 3600), ('m', 60), ('s', 1)];
    let text = value.as_str()?;
    let (digits, unit_s) = UNITS.into_iter().find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    let count: u64 = digits.parse().ok().filter(|count| *count > 0 && !digits.starts_with('+'))?;
    Some(count.saturating_mul(unit_s * 1000))
}

/// Whether a policy has a key that only a queue could honour.
pub(crate) fn is_meant_for_queues(definition: &Table) -> bool {
    QUEUE_POLICY_KEYS.into_iter().any(|key| definition.get(key).is_some())
}

impl Arguments {
    /// Checks what a stream asks of its spec, beyond what any queue does.
    pub(super) fn check_stream(self, stream: &Resource, spec: &QueueSpec) -> Result<(), Error> {
        let invalid = |key: &str, problem| stream.invalid_argument(&format!("x-{key}"), problem);
        let is_refused = |key: &&str| !SHARED_KEYS.contains(key) && argument(&spec.arguments, key).is_some();
        if let Some(key) = self.keys().find(is_refused) {
            return Err(invalid(key, Problem::NotForStreams));
        }
        for (key, rule) in OWN_KEYS {
            if let Some(value) = argument(&spec.arguments, key) {
                rule.check(value).map_err(|problem| invalid(key, problem))?;
            }
        }
        match spec.unfit_for_stream() {
            Some(property) => Err(Cause::InvalidStreamProperty { stream: stream.clone(), property }.into()),
            None => Ok(()),
        }
    }
}

/// The keys of its own that a stream must be declared with again.
pub(super) fn compared_keys() -> impl Iterator<Item = &'static str> {
    OWN_KEYS.into_iter().map(|(key, _)| key).filter(|key| *key != FILTER_BYTES)
}

impl Settings {
    /// For retention a policy wins over an argument, as in RabbitMQ.
    pub(super) fn of_stream(arguments: &Table, policy: &Table) -> Self {
        let overridden = |key| policy.get(key).or_else(|| argument(arguments, key));
        let count = |value: &Value| u64::try_from(value.as_integer()?).ok();
        let window = "deduplication-window";
        Self {
            max_length_bytes: overridden("max-length-bytes").and_then(count),
            max_age_ms: overridden(MAX_AGE).and_then(age_ms),
            segment_bytes: overridden(SEGMENT_BYTES.0).and_then(count),
            deduplication_window_ms: argument(arguments, window).or_else(|| policy.get(window)).and_then(count),
            ..Self::default()
        }
    }
}

/// Where a reader asks to begin.
pub(crate) struct Start {
    /// If that is stored, it takes the place of `otherwise`.
    pub position: Option<Name>,
    pub otherwise: StartAt,
}

/// A place in a stream.
#[derive(Clone, Copy)]
pub(crate) enum StartAt {
    Offset(u64),
    Last,
    Next,
    /// The first message that came at this time or later.
    TimeMs(u64),
}

impl Start {
    pub fn read(stream: &Resource, arguments: &Table, now_ms: u64) -> Result<Self, Error> {
        let position = arguments.get(POSITION);
        if let Some(name) = position {
            Rule::HeaderName.check(name).map_err(|problem| stream.invalid_argument(POSITION, problem))?;
        }
        let otherwise = arguments.get(OFFSET).map_or(Some(StartAt::Next), |value| StartAt::read(value, now_ms));
        Ok(Self {
            position: position.and_then(Value::as_str).map(Name::new),
            otherwise: otherwise.ok_or_else(|| stream.invalid_argument(OFFSET, Problem::NotOffset))?,
        })
    }
}

impl StartAt {
    fn read(value: &Value, now_ms: u64) -> Option<Self> {
        Some(match (value, value.as_str()) {
            (_, Some("first")) => Self::Offset(0),
            (_, Some("last")) => Self::Last,
            (_, Some("next")) => Self::Next,
            (_, Some(_)) => Self::TimeMs(now_ms.saturating_sub(age_ms(value)?)),
            (Value::Timestamp(seconds), _) => Self::TimeMs(seconds.saturating_mul(1000)),
            (Value::U64(offset), _) => Self::Offset(*offset),
            _ => Self::Offset(value.as_integer()?.try_into().ok()?),
        })
    }
}
