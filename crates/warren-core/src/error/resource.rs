//! The queue or exchange that an error is about, and the comparison of two declarations of it.

use std::fmt;

use warren_ids::{Name, VhostName};
use warren_message::{Table, Value};

use super::{Cause, Error, Problem};

/// Whether a [`Resource`] is a queue or an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKind {
    Queue,
    Exchange,
}

/// A queue or an exchange, as errors name it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub kind: ResourceKind,
    pub vhost: VhostName,
    pub name: Name,
}

/// What one of two declarations that differ has for a flag or an argument.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Missing,
    Text(String),
    /// A value that is shown with its type, because the other is missing or reads the same.
    Typed(Value),
}

impl Resource {
    /// Names a resource of either kind.
    pub fn new(kind: ResourceKind, vhost: &str, name: &str) -> Self {
        Self { kind, vhost: vhost.into(), name: name.into() }
    }

    /// Names a queue.
    pub fn queue(vhost: &str, name: &str) -> Self {
        Self::new(ResourceKind::Queue, vhost, name)
    }

    /// Names an exchange.
    pub fn exchange(vhost: &str, name: &str) -> Self {
        Self::new(ResourceKind::Exchange, vhost, name)
    }

    /// Makes the error for an argument of this resource that has a wrong value.
    pub(crate) fn invalid_argument(&self, argument: &str, problem: Problem) -> Error {
        Cause::InvalidArgument { resource: self.clone(), argument: argument.into(), problem }.into()
    }

    /// Checks that a flag or a type is declared again as it is.
    pub(crate) fn check_same<T: PartialEq + fmt::Display>(
        &self,
        what: &str,
        received: T,
        current: T,
    ) -> Result<(), Error> {
        if received == current {
            return Ok(());
        }
        Err(self.inequivalent(what, Setting::text(received), Setting::text(current)))
    }

    /// Checks that an argument is declared again as it is. The width of an integer does not matter.
    pub(crate) fn check_same_argument(&self, key: &str, received: &Table, current: &Table) -> Result<(), Error> {
        match (received.get(key), current.get(key)) {
            (None, None) => Ok(()),
            (Some(received), Some(current)) if received.equivalent(current) => Ok(()),
            (Some(received), Some(current)) if received.to_string() != current.to_string() => {
                Err(self.inequivalent(key, Setting::text(received), Setting::text(current)))
            }
            (received, current) => Err(self.inequivalent(key, Setting::typed(received), Setting::typed(current))),
        }
    }

    fn inequivalent(&self, argument: &str, received: Setting, current: Setting) -> Error {
        Cause::Inequivalent { resource: self.clone(), argument: argument.into(), received, current }.into()
    }
}

impl Setting {
    fn text(value: impl fmt::Display) -> Self {
        Self::Text(value.to_string())
    }

    fn typed(value: Option<&Value>) -> Self {
        value.cloned().map_or(Self::Missing, Self::Typed)
    }
}

impl fmt::Display for ResourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queue => "queue",
            Self::Exchange => "exchange",
        })
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("none"),
            Self::Text(text) => write!(f, "'{text}'"),
            Self::Typed(value) => write!(f, "the value '{value}' ({})", value.kind()),
        }
    }
}
