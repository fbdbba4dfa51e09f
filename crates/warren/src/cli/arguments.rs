//! The arguments of queues and exchanges, and the keys of policies, as a user types them.
//!
//! The broker keeps an unknown argument and ignores it, as RabbitMQ does. So a slip would go unnoticed without a warning.

use anyhow::Result;
use warren_client::proto::value::Kind;
use warren_core::argument_names;
use warren_core::spec::PolicyKind;

use super::durations;
use super::output::warn;
use super::values::{Pair, pair};

/// How alike two names must be, from 0 to 1, for one to be offered in place of the other.
const LIKENESS: f64 = 0.6;
/// No name that the broker takes is longer. Comparing takes time with the length.
const COMPARED_CHARS: usize = 255;

/// Parses `KEY=VALUE`, where a key that takes milliseconds also takes a duration such as `5s`.
pub fn setting(text: &str) -> Result<Pair> {
    let (key, mut value) = pair(text)?;
    if let Some(Kind::StringValue(text)) = &value.kind
        && argument_names::takes_milliseconds(&key)
        && text.ends_with(char::is_alphabetic)
        && let Ok(ms) = durations::milliseconds(text)
    {
        value.kind = Some(Kind::IntValue(ms));
    }
    Ok((key, value))
}

/// A name without what people get wrong most: its case, its prefix and its separators.
fn plain(name: &str) -> String {
    let name = name.chars().take(COMPARED_CHARS).collect::<String>().to_lowercase().replace('_', "-");
    name.strip_prefix("x-").unwrap_or(&name).into()
}

/// Such as ` Did you mean 'x-expires'?`. Empty if none of the known names is close.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a String>) -> String {
    let name = plain(name);
    let likeness = |known: &str| {
        let known = plain(known);
        let is_last_words = known.ends_with(&format!("-{name}"));
        strsim::normalized_damerau_levenshtein(&name, &known).max(if is_last_words { LIKENESS } else { 0.0 })
    };
    let close = known.into_iter().map(|known| (likeness(known), known)).filter(|(likeness, _)| *likeness >= LIKENESS);
    let nearest = close.max_by(|one, other| one.0.total_cmp(&other.0));
    nearest.map(|(_, known)| format!(" Did you mean '{known}'?")).unwrap_or_default()
}

fn warn_of_unknown(given: &[Pair], known: &[String], what: &str) {
    for (name, _) in given.iter().filter(|(name, _)| !known.contains(name)) {
        warn(&format!("'{name}' is not {what}.{}", suggestion(name, known)));
    }
}

pub fn check_for_queue(given: &[Pair]) {
    warn_of_unknown(given, &argument_names::of_queues(), "a known queue argument, and has no effect");
}

pub fn check_for_exchange(given: &[Pair]) {
    warn_of_unknown(given, &argument_names::of_exchanges(), "a known exchange argument, and has no effect");
}

pub fn check_for_policy(kind: PolicyKind, given: &[Pair]) {
    let what = match kind {
        PolicyKind::Tenant => "a key that a policy takes",
        PolicyKind::Operator => "a key that an operator policy takes",
    };
    warn_of_unknown(given, &argument_names::of_policies(kind), what);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_is_offered_only_if_it_is_close() {
        let known = argument_names::of_queues();
        let slips = [
            ("x-max-lenght", "x-max-length"),
            ("max-length", "x-max-length"),
            ("X_MESSAGE_TTL", "x-message-ttl"),
            ("x-ttl", "x-message-ttl"),
            ("x-maxage", "x-max-age"),
        ];
        for (slip, meant) in slips {
            assert_eq!(suggestion(slip, &known), format!(" Did you mean '{meant}'?"));
        }
        assert_eq!(suggestion("team", &known), "");
    }

    #[test]
    fn only_a_key_that_takes_milliseconds_reads_a_duration() {
        let kind = |text| setting(text).unwrap().1.kind.unwrap();
        for text in ["x-message-ttl=5s", "expires=5s", "x-consumer-timeout=5s", "x-message-ttl=5000"] {
            assert_eq!(kind(text), Kind::IntValue(5000), "{text}");
        }
        for text in ["x-max-age=5s", "x-dead-letter-routing-key=5s", "x-max-length=5s"] {
            assert_eq!(kind(text), Kind::StringValue("5s".into()), "{text}");
        }
    }
}
