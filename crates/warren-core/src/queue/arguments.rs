//! A queue's arguments and policy keys: which each version knows, which are valid, and which must match on a redeclare.

use warren_format::Version;

use super::QueueSpec;
use crate::message::wire::SHORT_MAX;
use crate::message::{Table, Value};
use crate::{Error, ErrorKind, Resource, limits};

#[derive(Clone, Copy, Debug)]
enum Rule {
    Integer {
        min: i64,
        max: i64,
    },
    /// Warren's own durations, from a least value up to a limit.
    Milliseconds(u64, u64),
    Multiplier,
    Version,
    Flag,
    Name,
    /// The choices, and RabbitMQ's complaint about any other, with `{}` for the value.
    OneOf(&'static [&'static str], &'static str),
}

const COUNT: Rule = Rule::Integer { min: 0, max: i64::MAX };
const ACK_TIMEOUT: Rule = Rule::Milliseconds(1, limits::DURATION_MS);
const DURATION_MS: i64 = limits::DURATION_MS as i64;

/// A key, which is an argument with `x-` before it and mostly a policy key without, and the values that it takes.
type Known = (&'static str, Rule);

/// The keys that each version has added. One that comes again takes more values from then on.
const KNOWN: &[(Version, &[Known])] = &[(Version::V1, &OF_VERSION_1)];

/// The last six change nothing here.
const OF_VERSION_1: [Known; 24] = [
    ("expires", Rule::Integer { min: 1, max: DURATION_MS }),
    ("message-ttl", Rule::Integer { min: 0, max: DURATION_MS }),
    ("dead-letter-exchange", Rule::Name),
    ("dead-letter-routing-key", Rule::Name),
    ("dead-letter-strategy", Rule::OneOf(&["at-most-once", "at-least-once"], "invalid_dlx_strategy")),
    ("max-length", COUNT),
    ("max-length-bytes", COUNT),
    ("max-priority", Rule::Integer { min: 0, max: 255 }),
    ("overflow", Rule::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"], "invalid_overflow")),
    ("single-active-consumer", Rule::Flag),
    ("delivery-limit", Rule::Integer { min: i64::MIN, max: i64::MAX }),
    (
        "delayed-retry-type",
        Rule::OneOf(
            &["disabled", "all", "failed", "returned"],
            "'{}' is not one of disabled, all, failed and returned",
        ),
    ),
    ("delayed-retry-min", Rule::Milliseconds(0, limits::DURATION_MS)),
    ("delayed-retry-max", Rule::Milliseconds(0, limits::DURATION_MS)),
    ("delayed-retry-multiplier", Rule::Multiplier),
    ("deduplication-window", Rule::Milliseconds(1, limits::DEDUPLICATION_WINDOW_MS)),
    ("consumer-timeout", ACK_TIMEOUT),
    ("queue-type", Rule::OneOf(&["classic", "quorum", "undefined"], "\"unsupported queue type '{}'\"")),
    ("queue-mode", Rule::OneOf(&["default", "lazy"], "\"unsupported queue mode '{}'\"")),
    ("queue-version", Rule::Version),
    ("max-in-memory-length", COUNT),
    ("max-in-memory-bytes", COUNT),
    ("quorum-initial-group-size", Rule::Integer { min: 1, max: i64::MAX }),
    (
        "queue-leader-locator",
        Rule::OneOf(&["client-local", "balanced", "random", "least-leaders"], "invalid_queue_locator_arg"),
    ),
];

/// These shape the queue's lanes and its line of consumers, so neither a policy nor a change can set them.
const FIXED: [&str; 4] = ["max-priority", "single-active-consumer", "queue-type", "quorum-initial-group-size"];

pub(super) fn number(value: &Value) -> Option<f64> {
    value.as_float().or_else(|| value.as_integer().map(|integer| integer as f64))
}

impl Rule {
    fn check(self, value: &Value) -> Result<(), String> {
        let unacceptable = || format!("{{unacceptable_type,{}}}", value.type_name());
        let text = || value.as_str().filter(|_| matches!(value, Value::String(_))).ok_or_else(unacceptable);
        match self {
            Self::Integer { min, max } => match value.as_integer() {
                None => Err(format!("\"expected integer, got {}\"", value.type_name())),
                Some(n) if n < min && n < 0 => Err(format!("{{value_negative,{n}}}")),
                Some(n) if n < min => Err(format!("{{value_zero,{n}}}")),
                Some(n) if n > max && max == DURATION_MS => Err(format!("{{value_too_large,{n}}}")),
                Some(n) if n > max => Err(format!("{{max_value_exceeded,{n}}}")),
                Some(_) => Ok(()),
            },
            Self::Milliseconds(min, max) => match value.as_integer().and_then(|ms| u64::try_from(ms).ok()) {
                Some(ms) if (min..=max).contains(&ms) => Ok(()),
                _ => Err(format!("'{value}' is not an integer from {min} to {max} milliseconds")),
            },
            Self::Multiplier if number(value).is_some_and(|n| (1.0..=limits::RETRY_MULTIPLIER).contains(&n)) => Ok(()),
            Self::Multiplier => Err(format!("'{value}' is not a number from 1 to {}", limits::RETRY_MULTIPLIER)),
            Self::Version if matches!(value.as_integer(), Some(1 | 2)) => Ok(()),
            Self::Version => Err(format!("\"unsupported queue version '{value}'\"")),
            Self::Flag if matches!(value, Value::Bool(_)) => Ok(()),
            Self::Flag => Err(unacceptable()),
            Self::Name if text()?.len() > SHORT_MAX => Err(format!("\"longer than {SHORT_MAX} bytes\"")),
            Self::Name => Ok(()),
            Self::OneOf(choices, _) if choices.contains(&text()?) => Ok(()),
            Self::OneOf(_, complaint) => Err(complaint.replace("{}", text()?)),
        }
    }
}

fn argument<'a>(arguments: &'a Table, key: &str) -> Option<&'a Value> {
    #[cfg(test)]
    crate::tests::note_lookup(format!("x-{key}").as_bytes());
    arguments.0.iter().find(|(name, _)| name.strip_prefix(b"x-") == Some(key.as_bytes())).map(|(_, value)| value)
}

/// The arguments and policy keys of one version. A later key means nothing to it, as to a build that lacks the key.
#[derive(Clone, Copy)]
pub(crate) struct Arguments {
    known: &'static [(Version, &'static [Known])],
    version: Version,
}

impl Arguments {
    pub fn of(version: Version) -> Self {
        Self { known: KNOWN, version }
    }

    /// Every rule with its key and the version that added it, oldest first.
    fn history(self) -> impl DoubleEndedIterator<Item = (Version, &'static str, Rule)> {
        let versions = self.known.iter().filter(move |(since, _)| *since <= self.version);
        versions.flat_map(|(since, known)| known.iter().map(|(key, rule)| (*since, *key, *rule)))
    }

    fn keys(self) -> impl Iterator<Item = &'static str> {
        self.history().map(|(_, key, _)| key)
    }

    fn rule(self, key: &str) -> Option<Rule> {
        self.history().rfind(|(_, known, _)| *known == key).map(|(.., rule)| rule)
    }

    /// The key's value among the arguments, and then in the policy.
    pub fn values<'a>(
        self,
        key: &str,
        arguments: &'a Table,
        policy: &'a Table,
    ) -> impl Iterator<Item = &'a Value> + use<'a> {
        let values = self.rule(key).map(|_| [argument(arguments, key), policy.get(key)]);
        values.into_iter().flatten().flatten()
    }

    /// The oldest version that understands a queue's arguments, or with no `prefix` a policy's definition.
    pub fn needs(self, table: &Table, prefix: &str) -> Version {
        let needed_by = |(name, value): &(bytes::Bytes, Value)| {
            let key = name.strip_prefix(prefix.as_bytes())?;
            let rules = || self.history().filter(|(_, known, _)| known.as_bytes() == key);
            // A value that no version takes is refused by the first that knows the key.
            let first_to_accept = rules().find(|(.., rule)| rule.check(value).is_ok());
            first_to_accept.or_else(|| rules().next()).map(|(since, ..)| since)
        };
        table.0.iter().filter_map(needed_by).max().unwrap_or_default()
    }

    pub fn check(self, queue: Resource, spec: &QueueSpec) -> Result<(), Error> {
        let arguments = &spec.arguments;
        if spec.declared_type() == "stream" {
            return Err(queue.invalid_argument("x-queue-type", "\"Warren has no streams: declare a quorum queue\""));
        }
        check_exchange_name(queue, arguments, "x-dead-letter-exchange")?;
        for key in self.keys() {
            let checked =
                argument(arguments, key).and_then(|value| Some(self.rule(key)?.check(value))).unwrap_or(Ok(()));
            checked.map_err(|reason| queue.invalid_argument(&format!("x-{key}"), reason))?;
        }
        if argument(arguments, "dead-letter-routing-key").is_some()
            && argument(arguments, "dead-letter-exchange").is_none()
        {
            return Err(queue.invalid_argument("x-dead-letter-routing-key", "routing_key_but_no_dlx_defined"));
        }
        Self::check_retry(|key| argument(arguments, key))
            .map_err(|(key, reason)| queue.invalid_argument(&format!("x-{key}"), reason))
    }

    /// Fails with a key and what is wrong with it.
    pub fn check_retry<'a>(get: impl Fn(&str) -> Option<&'a Value>) -> Result<(), (&'static str, &'static str)> {
        let enabled = get("delayed-retry-type").is_some_and(|kind| kind.as_str() != Some("disabled"));
        match ["delayed-retry-min", "delayed-retry-max"].map(|key| get(key).and_then(Value::as_integer)) {
            [None, _] if enabled => Err(("delayed-retry-min", "it is missing, and the delayed-retry-type needs it")),
            [Some(min), Some(max)] if max < min => Err(("delayed-retry-max", "it is less than delayed-retry-min")),
            _ => Ok(()),
        }
    }

    /// The ack timeout among a consumer's arguments.
    pub fn consumer_timeout_ms(queue: Resource, arguments: &Table) -> Result<Option<u64>, Error> {
        let Some(value) = argument(arguments, "consumer-timeout") else { return Ok(None) };
        ACK_TIMEOUT.check(value).map_err(|reason| queue.invalid_argument("x-consumer-timeout", reason))?;
        Ok(value.as_integer().map(i64::cast_unsigned))
    }

    pub fn check_change(queue: Resource, changed: &QueueSpec, current: &QueueSpec) -> Result<(), Error> {
        let differs = |key: &&str| match *key {
            "queue-type" => changed.declared_type() != current.declared_type(),
            key => queue.check_same_argument(&format!("x-{key}"), &changed.arguments, &current.arguments).is_err(),
        };
        FIXED
            .into_iter()
            .find(differs)
            .map_or(Ok(()), |key| Err(queue.invalid_argument(&format!("x-{key}"), "it cannot be changed")))
    }

    /// `None` if queues have no such policy key.
    pub fn check_policy_key(self, key: &str, value: &Value) -> Option<Result<(), String>> {
        self.rule(key).filter(|_| !FIXED.contains(&key)).map(|rule| rule.check(value))
    }

    pub fn check_same(self, queue: Resource, received: &QueueSpec, current: &QueueSpec) -> Result<(), Error> {
        queue.check_same("x-queue-type", received.declared_type(), current.declared_type())?;
        if received.arguments == current.arguments {
            return Ok(());
        }
        let mut keys = self.keys().filter(|key| *key != "queue-type");
        keys.try_for_each(|key| queue.check_same_argument(&format!("x-{key}"), &received.arguments, &current.arguments))
    }
}

/// Checks an argument that names an exchange.
pub(crate) fn check_exchange_name(owner: Resource, arguments: &Table, key: &str) -> Result<(), Error> {
    match arguments.get(key) {
        None => Ok(()),
        Some(name @ Value::String(_)) => Rule::Name.check(name).map_err(|reason| owner.invalid_argument(key, reason)),
        Some(other) => {
            Err(ErrorKind::Invalid.because(format!("invalid type '{}' for arg '{key}' in {owner}", other.type_name())))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_versions_keys_and_values_are_as_they_were_released() {
        let rules: String =
            Arguments::of(Version::V1).history().map(|(_, key, rule)| format!("{key}: {rule:?}\n")).collect();
        let released = include_str!("../../../../tests/fixtures/version-1/queue-arguments.txt");
        assert_eq!(rules, released, "add a key or a value under the newest version");
    }

    const GROWN: &[(Version, &[Known])] = &[
        (Version::V1, &[("shape", Rule::OneOf(&["round"], ""))]),
        (Version::V2, &[("shape", Rule::OneOf(&["round", "square"], "")), ("size", COUNT)]),
    ];

    #[test]
    fn a_later_key_or_value_needs_its_version_and_means_nothing_before() {
        let [old, new] = [Version::V1, Version::V2].map(|version| Arguments { known: GROWN, version });
        let cases = [
            ("x-shape", "round".into(), Version::V1, [true, true]),
            ("x-shape", "flat".into(), Version::V1, [false, false]),
            ("x-shape", "square".into(), Version::V2, [false, true]),
            ("x-size", Value::I32(1), Version::V2, [true, true]),
            ("x-size", Value::I32(-1), Version::V2, [true, false]),
            ("size", Value::I32(-1), Version::V1, [true, true]),
        ];
        for (name, value, needs, accepted) in cases {
            let spec = QueueSpec { arguments: Table::from_iter([(name, value)]), ..QueueSpec::default() };
            assert_eq!(new.needs(&spec.arguments, "x-"), needs, "{spec:?}");
            assert_eq!(
                [old, new].map(|known| known.check(Resource::queue("/", "q"), &spec).is_ok()),
                accepted,
                "{spec:?}"
            );
        }
        let (arguments, policy) =
            (Table::from_iter([("x-size", Value::I32(1))]), Table::from_iter([("size", Value::I32(2))]));
        assert_eq!([old, new].map(|known| known.values("size", &arguments, &policy).count()), [0, 2]);
        assert_eq!(new.needs(&policy, ""), Version::V2);
    }
}
