//! The regular expressions in policies and permissions.

use std::sync::{Arc, OnceLock};

use fancy_regex::{Regex, RegexBuilder};
use warren_format::{Convert, DecodeError};

use crate::error::{Cause, Error};
use crate::limits;

/// A regular expression as people write them for RabbitMQ: unanchored, and with look-around.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern {
    source: String,
    compiled: Arc<OnceLock<Result<Regex, Error>>>,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.source
    }

    fn compiled(&self) -> Result<&Regex, &Error> {
        let compile = || {
            if self.source.len() > limits::PATTERN_BYTES {
                return Err(Cause::PatternTooLong.into());
            }
            let built = RegexBuilder::new(&self.source).backtrack_limit(limits::PATTERN_BACKTRACKS).build();
            built.map_err(|error| Cause::InvalidPattern { pattern: self.source.clone(), why: error.to_string() }.into())
        };
        self.compiled.get_or_init(compile).as_ref()
    }

    pub fn check(&self) -> Result<(), Error> {
        self.compiled().map(drop).map_err(Error::clone)
    }

    /// As a permission, where the empty pattern allows nothing.
    pub fn allows(&self, name: &str) -> bool {
        !self.source.is_empty() && self.matches(name)
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.source == ".*" || self.compiled().is_ok_and(|regex| regex.is_match(name).unwrap_or(false))
    }
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        Self { source, compiled: Arc::default() }
    }
}

impl From<&str> for Pattern {
    fn from(source: &str) -> Self {
        source.to_owned().into()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.source
    }
}

impl Convert for Pattern {
    type Form = String;

    fn to_form(&self) -> String {
        self.source.clone()
    }

    fn from_form(source: String) -> Result<Self, DecodeError> {
        Ok(source.into())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}
