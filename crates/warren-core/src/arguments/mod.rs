//! A queue's arguments and policy keys: which are valid, which must match on a redeclare, and what they come to.

pub mod names;
mod operator;
mod rate;
mod retry;
mod settings;
mod stream;
mod table;

use warren_format::Version;
use warren_message::{Table, Value};

pub(crate) use operator::{check_operator_keys, effective_definition};
pub(crate) use rate::Rate;
pub(crate) use retry::Return;
pub(crate) use settings::{Overflow, Settings};
use stream::READER_ARGUMENTS;
pub(crate) use stream::{Start, StartAt, is_meant_for_queues};
use table::{ACK_TIMEOUT, FIXED, KNOWN, Known, OF_POLICIES, Rule};

use crate::behaviour::Behaviour;
use crate::error::{Cause, Error, Problem, Resource};
use crate::limits;
use crate::spec::{Policy, QueueSpec};

/// What comes before a key in a queue's arguments, and not in a policy.
pub(crate) const ARGUMENT_PREFIX: &str = "x-";

/// How long a stream keeps its messages. A queue cannot honour it.
const STREAM_RETENTION: &str = "x-max-age";

fn argument<'a>(arguments: &'a Table, key: &str) -> Option<&'a Value> {
    arguments.get_prefixed(ARGUMENT_PREFIX, key)
}

/// Reads a header that holds a delay. Some clients can send only text.
pub fn delay_ms(header: &'static str, value: &Value) -> Result<u64, Error> {
    let ms = value.as_integer().or_else(|| value.as_str()?.parse().ok()).and_then(|ms| u64::try_from(ms).ok());
    ms.filter(|ms| *ms <= limits::DURATION_MS)
        .ok_or_else(|| Cause::InvalidDelay { header, value: value.clone() }.into())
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

    pub fn behaviour(self) -> Behaviour {
        Behaviour::of(self.version)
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
    fn values<'a>(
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

    /// The oldest version that understands a policy's definition.
    pub fn policy_needs(self, definition: &Table) -> Version {
        let used = OF_POLICIES.into_iter().filter(|(_, key, _)| definition.get(key).is_some());
        used.map(|(since, ..)| since).fold(self.needs(definition, ""), Version::max)
    }

    /// Checks the arguments of a new queue.
    pub fn check(self, queue: &Resource, spec: &QueueSpec) -> Result<(), Error> {
        self.check_not_for_stream(queue, spec, &spec.arguments)?;
        self.check_values(queue, spec)
    }

    /// Checks the arguments that a change in place gives. No client of RabbitMQ makes one, so each must be of use.
    pub fn check_given(self, queue: &Resource, spec: &QueueSpec, given: &Table) -> Result<(), Error> {
        self.check_not_for_stream(queue, spec, given)?;
        self.check_keys(queue, given, self.keys())
    }

    fn check_not_for_stream(self, queue: &Resource, spec: &QueueSpec, arguments: &Table) -> Result<(), Error> {
        let is_checked = self.behaviour().checks_arguments_as_rabbitmq() && !spec.is_stream();
        if is_checked && arguments.get(STREAM_RETENTION).is_some() {
            return Err(queue.invalid_argument(STREAM_RETENTION, Problem::OnlyForStreams));
        }
        Ok(())
    }

    fn check_keys(
        self,
        queue: &Resource,
        arguments: &Table,
        keys: impl Iterator<Item = &'static str>,
    ) -> Result<(), Error> {
        for key in keys {
            if let (Some(value), Some(rule)) = (argument(arguments, key), self.rule(key)) {
                rule.check(value).map_err(|problem| queue.invalid_argument(&format!("x-{key}"), problem))?;
            }
        }
        Ok(())
    }

    /// Checks the values of a queue that is new or changed, each alone and all together.
    pub fn check_values(self, queue: &Resource, spec: &QueueSpec) -> Result<(), Error> {
        let arguments = &spec.arguments;
        let invalid = |key: &str, problem| queue.invalid_argument(&format!("x-{key}"), problem);
        if spec.is_stream() && self.behaviour().has_streams() {
            self.check_stream(queue, spec)?;
        }
        check_exchange_name(queue, arguments, "x-dead-letter-exchange")?;
        let is_lenient = self.behaviour().checks_arguments_as_rabbitmq();
        let checked = self.keys().filter(|key| !(is_lenient && table::takes_any_value(key, spec.queue_type())));
        self.check_keys(queue, arguments, checked)?;
        if argument(arguments, "dead-letter-routing-key").is_some()
            && argument(arguments, "dead-letter-exchange").is_none()
        {
            return Err(invalid("dead-letter-routing-key", Problem::NoDeadLetterExchange));
        }
        check_keyed(|key| self.rule(key).and_then(|_| argument(arguments, key)))
            .and_then(|()| check_retry(|key| argument(arguments, key)))
            .map_err(|(key, problem)| invalid(key, problem))
    }

    pub fn check_policy(self, policy: &Policy) -> Result<(), Error> {
        let invalid = |key: &str, problem| Error::from(Cause::InvalidPolicyValue { key: key.into(), problem });
        policy.pattern.check_as(self.behaviour().dialect())?;
        if policy.definition.0.is_empty() {
            return Err(Cause::EmptyPolicy.into());
        }
        if policy.upstream_keys().nth(1).is_some() {
            return Err(Cause::SeveralUpstreamKeys.into());
        }
        for (key, value) in &policy.definition.0 {
            let key = String::from_utf8_lossy(key);
            let rule = match OF_POLICIES.into_iter().find(|(since, known, _)| *since <= self.version && *known == key) {
                Some((.., None)) => continue,
                Some((.., rule)) => rule,
                None => self.rule(&key).filter(|_| !FIXED.contains(&&*key)),
            };
            let rule = rule.ok_or_else(|| Cause::UnknownPolicyKey((*key).into()))?;
            rule.check(value).map_err(|problem| invalid(&key, problem))?;
        }
        check_retry(|key| policy.definition.get(key)).map_err(|(key, problem)| invalid(key, problem))
    }

    /// Checks that a queue is declared again with the arguments that it has.
    pub fn check_same(self, queue: &Resource, received: &QueueSpec, current: &QueueSpec) -> Result<(), Error> {
        queue.check_same("x-queue-type", received.requested_type(), current.requested_type())?;
        if received.arguments == current.arguments {
            return Ok(());
        }
        let is_lenient = self.behaviour().checks_arguments_as_rabbitmq();
        let may_differ = |key| is_lenient && table::may_differ(key, current.queue_type());
        let of_stream = stream::compared_keys().filter(|_| current.is_stream());
        let mut keys = self.keys().filter(|key| *key != "queue-type" && !may_differ(key)).chain(of_stream);
        keys.try_for_each(|key| queue.check_same_argument(&format!("x-{key}"), &received.arguments, &current.arguments))
    }
}

/// Checks that the retry keys fit together. Fails with a key and what is wrong with it.
fn check_retry<'a>(get: impl Fn(&str) -> Option<&'a Value>) -> Result<(), (&'static str, Problem)> {
    let is_enabled = get("delayed-retry-type").is_some_and(|kind| kind.as_str() != Some("disabled"));
    match ["delayed-retry-min", "delayed-retry-max"].map(|key| get(key).and_then(Value::as_integer)) {
        [None, _] if is_enabled => Err(("delayed-retry-min", Problem::RetryMinMissing)),
        [Some(min), Some(max)] if max < min => Err(("delayed-retry-max", Problem::RetryMaxBelowMin)),
        _ => Ok(()),
    }
}

/// Checks that a queue's arguments about keys fit the others. A policy may give limits to queues that name the header.
fn check_keyed<'a>(get: impl Fn(&str) -> Option<&'a Value>) -> Result<(), (&'static str, Problem)> {
    if get("key-header").is_none() {
        let limit = ["key-concurrency", "key-rate-limit"].into_iter().find(|key| get(key).is_some());
        return limit.map_or(Ok(()), |key| Err((key, Problem::NoKeyHeader)));
    }
    let has_priorities = get("max-priority").and_then(Value::as_integer).is_some_and(|most| most > 0);
    if has_priorities { Err(("key-header", Problem::KeysWithPriorities)) } else { Ok(()) }
}

/// Checks that a change in place leaves alone what cannot be changed.
pub(crate) fn check_change(queue: &Resource, changed: &QueueSpec, current: &QueueSpec) -> Result<(), Error> {
    let differs = |key: &&str| match *key {
        "queue-type" => changed.requested_type() != current.requested_type(),
        key => queue.check_same_argument(&format!("x-{key}"), &changed.arguments, &current.arguments).is_err(),
    };
    match FIXED.into_iter().find(differs) {
        Some(key) => Err(queue.invalid_argument(&format!("x-{key}"), Problem::Unchangeable)),
        None => Ok(()),
    }
}

/// Checks an argument that names an exchange.
pub(crate) fn check_exchange_name(owner: &Resource, arguments: &Table, key: &'static str) -> Result<(), Error> {
    match arguments.get(key) {
        None => Ok(()),
        Some(name @ Value::String(_)) => Rule::Name.check(name).map_err(|problem| owner.invalid_argument(key, problem)),
        Some(other) => {
            Err(Cause::ExchangeNameNotText { owner: owner.clone(), argument: key, value: other.clone() }.into())
        }
    }
}

/// What a consumer's own arguments ask for.
pub(crate) struct ConsumerArguments {
    pub priority: i64,
    pub timeout_ms: Option<u64>,
}

impl ConsumerArguments {
    pub fn read(queue: &Resource, arguments: &Table, behaviour: Behaviour) -> Result<Self, Error> {
        let integer = |key: &str, rule: Rule| -> Result<Option<i64>, Error> {
            let Some(value) = arguments.get(key) else { return Ok(None) };
            rule.check(value).map_err(|problem| queue.invalid_argument(key, problem))?;
            Ok(value.as_integer())
        };
        let priority = integer("x-priority", Rule::Integer { min: i64::MIN, max: i64::MAX })?.unwrap_or(0);
        if !behaviour.checks_arguments_as_rabbitmq() {
            integer("x-consumer-timeout", ACK_TIMEOUT)?;
        }
        Ok(Self { priority, timeout_ms: arguments.get("x-consumer-timeout").and_then(table::ack_timeout_ms) })
    }

    /// Checks that the consumer of a queue asks for nothing that only a stream has.
    pub fn check_not_for_stream(queue: &Resource, arguments: &Table, behaviour: Behaviour) -> Result<(), Error> {
        let is_given = |key: &&str| behaviour.checks_arguments_as_rabbitmq() && arguments.get(key).is_some();
        let found = READER_ARGUMENTS.into_iter().find(is_given);
        found.map_or(Ok(()), |key| Err(queue.invalid_argument(key, Problem::OnlyForStreams)))
    }
}

#[cfg(test)]
mod tests {
    use super::table::COUNT;
    use super::*;

    #[test]
    fn the_first_versions_keys_and_values_are_as_they_were_released() {
        let rules: String =
            Arguments::of(Version::V1).history().map(|(_, key, rule)| format!("{key}: {rule:?}\n")).collect();
        let released = include_str!("../../../../tests/fixtures/version-1/queue-arguments.txt");
        // The recording also has RabbitMQ's complaint about a wrong choice, which is the fronts' to word.
        let without_complaint = |line: &str| match line.split_once("], ") {
            Some((choices, _)) => format!("{choices}])\n"),
            None => format!("{line}\n"),
        };
        let released: String = released.lines().map(without_complaint).collect();
        assert_eq!(rules, released, "add a key or a value under the newest version");
    }

    const GROWN: &[(Version, &[Known])] = &[
        (Version::V1, &[("shape", Rule::OneOf(&["round"]))]),
        (Version::V2, &[("shape", Rule::OneOf(&["round", "square"])), ("size", COUNT)]),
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
                [old, new].map(|known| known.check(&Resource::queue("/", "q"), &spec).is_ok()),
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
