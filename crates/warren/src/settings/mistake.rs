//! What is wrong with a setting, in the user's words.

use std::fmt::Display;

/// How alike a known key must be to an unknown one to be suggested for it, from 0 to 1.
const LIKENESS: f64 = 0.8;

pub struct Mistake {
    /// With its sections, as in `auth.oauth.issuer`.
    pub key: String,
    /// The rest of a sentence that starts with the key.
    pub problem: String,
}

/// The full key of `name` in a section. The outermost section has the empty key.
pub fn key_in(section: &str, name: &str) -> String {
    if section.is_empty() { name.into() } else { format!("{section}.{name}") }
}

/// Fails unless a rule holds.
pub fn require(holds: bool, key: &str, problem: impl Display) -> Result<(), Mistake> {
    if holds { Ok(()) } else { Err(Mistake::new(key, problem)) }
}

impl Mistake {
    pub fn new(key: &str, problem: impl Display) -> Self {
        Self { key: key.into(), problem: problem.to_string() }
    }

    pub fn unknown(section: &str, name: &str, known: &[&str]) -> Self {
        let likeness = |known: &str| strsim::jaro(&name.to_lowercase(), known);
        let closest = known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
        let problem = match closest.filter(|closest| likeness(closest) >= LIKENESS) {
            Some(closest) => format!("is no setting: did you mean {}?", key_in(section, closest)),
            None if section.is_empty() => format!("is no section: a setting goes under one of {}", known.join(", ")),
            None => format!("is no setting: [{section}] has {}", known.join(", ")),
        };
        Self::new(&key_in(section, name), problem)
    }
}
