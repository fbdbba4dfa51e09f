//! The names of the arguments and policy keys that this build knows, for tools that check what a user has typed.

use warren_format::Version;

use super::table::{FIXED, OF_POLICIES, Rule};
use super::{ARGUMENT_PREFIX, Arguments, operator, stream};
use crate::limits;
use crate::spec::PolicyKind;

const OF_EXCHANGES: [&str; 5] = ["alternate-exchange", "hash-header", "hash-property", "x-delayed-type", "x-max-hops"];

fn newest() -> Arguments {
    Arguments::of(Version::NEWEST)
}

/// The arguments of queues and streams.
pub fn of_queues() -> Vec<String> {
    let keys = newest().keys().chain(stream::OWN_KEYS.map(|(key, _)| key));
    keys.map(|key| format!("{ARGUMENT_PREFIX}{key}")).collect()
}

/// The arguments of exchanges, whatever their type.
pub fn of_exchanges() -> Vec<String> {
    OF_EXCHANGES.map(String::from).into()
}

pub fn of_policies(kind: PolicyKind) -> Vec<String> {
    match kind {
        PolicyKind::Operator => operator::KEYS.map(String::from).into(),
        PolicyKind::Tenant => {
            let of_queues = newest().keys().filter(|key| !FIXED.contains(key));
            of_queues.chain(OF_POLICIES.map(|(_, key, _)| key)).map(String::from).collect()
        }
    }
}

/// Whether a queue's argument, or a policy's key, is a time in milliseconds.
pub fn takes_milliseconds(name: &str) -> bool {
    match newest().rule(name.strip_prefix(ARGUMENT_PREFIX).unwrap_or(name)) {
        Some(Rule::Milliseconds(..)) => true,
        Some(Rule::Integer { max, .. }) => max == limits::DURATION_MS as i64,
        _ => false,
    }
}
