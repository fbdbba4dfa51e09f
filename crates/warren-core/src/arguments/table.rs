//! The one table of queue arguments and policy keys: which each version knows, and which values they take.

use warren_format::Version;
use warren_message::Value;

use crate::error::Problem;
use crate::limits;

/// The values that a key takes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    Integer {
        min: i64,
        max: i64,
    },
    /// One of Warren's own durations, from a least value up to a limit.
    Milliseconds(u64, u64),
    Multiplier,
    Version,
    Flag,
    Name,
    OneOf(&'static [&'static str]),
}

pub(super) const COUNT: Rule = Rule::Integer { min: 0, max: i64::MAX };
pub(super) const ACK_TIMEOUT: Rule = Rule::Milliseconds(1, limits::DURATION_MS);
const DURATION_MS: i64 = limits::DURATION_MS as i64;

/// A key, which is an argument with `x-` before it and mostly a policy key without, and the values that it takes.
pub(super) type Known = (&'static str, Rule);

/// The keys that each version has added. One that comes again takes more values from then on.
pub(super) const KNOWN: &[(Version, &[Known])] = &[(Version::V1, &OF_VERSION_1)];

/// The first release's keys. The last six are accepted, and change nothing here.
const OF_VERSION_1: [Known; 24] = [
    ("expires", Rule::Integer { min: 1, max: DURATION_MS }),
    ("message-ttl", Rule::Integer { min: 0, max: DURATION_MS }),
    ("dead-letter-exchange", Rule::Name),
    ("dead-letter-routing-key", Rule::Name),
    ("dead-letter-strategy", Rule::OneOf(&["at-most-once", "at-least-once"])),
    ("max-length", COUNT),
    ("max-length-bytes", COUNT),
    ("max-priority", Rule::Integer { min: 0, max: 255 }),
    ("overflow", Rule::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"])),
    ("single-active-consumer", Rule::Flag),
    ("delivery-limit", Rule::Integer { min: i64::MIN, max: i64::MAX }),
    ("delayed-retry-type", Rule::OneOf(&["disabled", "all", "failed", "returned"])),
    ("delayed-retry-min", Rule::Milliseconds(0, limits::DURATION_MS)),
    ("delayed-retry-max", Rule::Milliseconds(0, limits::DURATION_MS)),
    ("delayed-retry-multiplier", Rule::Multiplier),
    ("deduplication-window", Rule::Milliseconds(1, limits::DEDUPLICATION_WINDOW_MS)),
    ("consumer-timeout", ACK_TIMEOUT),
    ("queue-type", Rule::OneOf(&["classic", "quorum", "undefined"])),
    ("queue-mode", Rule::OneOf(&["default", "lazy"])),
    ("queue-version", Rule::Version),
    ("max-in-memory-length", COUNT),
    ("max-in-memory-bytes", COUNT),
    ("quorum-initial-group-size", Rule::Integer { min: 1, max: i64::MAX }),
    ("queue-leader-locator", Rule::OneOf(&["client-local", "balanced", "random", "least-leaders"])),
];

/// These shape the queue's lanes and the order of its consumers, so neither a policy nor a change can set them.
pub(super) const FIXED: [&str; 4] =
    ["max-priority", "single-active-consumer", "queue-type", "quorum-initial-group-size"];

pub(super) fn number(value: &Value) -> Option<f64> {
    value.as_float().or_else(|| value.as_integer().map(|integer| integer as f64))
}

impl Rule {
    pub fn check(self, value: &Value) -> Result<(), Problem> {
        let text = || {
            value.as_str().filter(|_| matches!(value, Value::String(_))).ok_or_else(|| Problem::NotText(value.clone()))
        };
        match self {
            Self::Integer { min, max } => match value.as_integer() {
                None => Err(Problem::NotInteger(value.clone())),
                Some(value) if value < min => Err(Problem::TooSmall { value: value.into(), min }),
                Some(value) if value > max => Err(Problem::TooLarge { value: value.into(), max }),
                Some(_) => Ok(()),
            },
            Self::Milliseconds(min, max) => match value.as_integer().and_then(|ms| u64::try_from(ms).ok()) {
                Some(ms) if (min..=max).contains(&ms) => Ok(()),
                _ => Err(Problem::NotMilliseconds { value: value.clone(), min, max }),
            },
            Self::Multiplier if number(value).is_some_and(|n| (1.0..=limits::RETRY_MULTIPLIER).contains(&n)) => Ok(()),
            Self::Multiplier => Err(Problem::NotMultiplier(value.clone())),
            Self::Version if matches!(value.as_integer(), Some(1 | 2)) => Ok(()),
            Self::Version => Err(Problem::UnknownQueueVersion(value.clone())),
            Self::Flag if matches!(value, Value::Bool(_)) => Ok(()),
            Self::Flag => Err(Problem::NotFlag(value.clone())),
            Self::Name if text()?.len() > limits::NAME_BYTES => Err(Problem::NameTooLong),
            Self::Name => Ok(()),
            Self::OneOf(choices) if choices.contains(&text()?) => Ok(()),
            Self::OneOf(choices) => Err(Problem::NotOneOf { value: text()?.into(), choices }),
        }
    }
}
