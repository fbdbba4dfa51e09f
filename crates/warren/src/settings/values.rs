//! The kinds of value that a setting may have: how each is read as people type it, and how it is shown.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU8, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use config::{Value, ValueKind};
use humantime::{format_duration, parse_duration};
use serde_json::{Value as Json, json};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use warren_broker::Hashing;

use super::mistake::{Mistake, key_in};

/// What stands in place of a secret.
pub const HIDDEN: &str = "(hidden)";

/// A setting's value, or a section of them.
pub trait Setting: Sized {
    /// Reads what the file or the environment has for `key`. The environment has only texts.
    fn read(key: &str, value: Value) -> Result<Self, Mistake>;

    /// The value as a file would have it. Null is for one that is not set.
    fn show(&self) -> Json;
}

/// Says what `key` must be. A list or a table is not quoted, since it may hold a secret.
pub fn unexpected(key: &str, value: &Value, expected: &str) -> Mistake {
    let found = match &value.kind {
        ValueKind::Array(_) => "a list".into(),
        ValueKind::Table(_) => "a table".into(),
        _ => format!("'{value}'"),
    };
    Mistake::new(key, format!("is {found}, but must be {expected}"))
}

/// Reads a value from its text, without the spaces around that.
fn from_text<T>(key: &str, value: Value, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Mistake> {
    let text = value.clone().into_string().ok();
    text.and_then(|text| parse(text.trim())).ok_or_else(|| unexpected(key, &value, expected))
}

impl<T: Setting> Setting for Option<T> {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        T::read(key, value).map(Some)
    }

    fn show(&self) -> Json {
        self.as_ref().map_or(Json::Null, T::show)
    }
}

impl Setting for bool {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        value.clone().into_bool().map_err(|_| unexpected(key, &value, "true or false"))
    }

    fn show(&self) -> Json {
        json!(self)
    }
}

macro_rules! whole_numbers {
    ($($type:ty: $expected:literal,)*) => {$(
        impl Setting for $type {
            fn read(key: &str, value: Value) -> Result<Self, Mistake> {
                value.clone().try_deserialize().map_err(|_| unexpected(key, &value, $expected))
            }

            fn show(&self) -> Json {
                json!(self)
            }
        }
    )*};
}

whole_numbers! {
    NonZeroU8: "a whole number from 1 to 255",
    NonZeroU32: "a whole number from 1 to 4294967295",
    NonZeroU64: "a whole number from 1",
    u32: "a whole number",
    usize: "a whole number",
}

impl Setting for String {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        value.clone().into_string().map_err(|_| unexpected(key, &value, "a text in quotes"))
    }

    fn show(&self) -> Json {
        json!(self)
    }
}

/// A text that is never shown.
#[derive(Default)]
pub struct Secret(pub String);

impl Setting for Secret {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        String::read(key, value).map(Self)
    }

    fn show(&self) -> Json {
        if self.0.is_empty() { Json::Null } else { json!(HIDDEN) }
    }
}

/// A leading `~` is the home directory, as in a shell.
impl Setting for PathBuf {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        let path = Self::from(String::read(key, value)?);
        match path.strip_prefix("~") {
            // The first release took `~` for a plain name, so a node may have its data under one.
            Ok(in_home) if !path.exists() => std::env::home_dir()
                .map(|home| home.join(in_home))
                .ok_or_else(|| Mistake::new(key, "starts with ~, but this user has no home directory")),
            _ => Ok(path),
        }
    }

    fn show(&self) -> Json {
        json!(self.display().to_string())
    }
}

/// A host name is resolved once. IPv4 is preferred, since every client that is told `localhost` tries that.
impl Setting for SocketAddr {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        let has_port = |text: &&str| text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let expected = "a host and a port, such as \"0.0.0.0:5672\" or \"localhost:5672\"";
        let address = from_text(key, value, expected, |text| Some(text).filter(has_port).map(String::from))?;
        let unknown = |cause: String| Mistake::new(key, format!("is '{address}', whose host is unknown: {cause}"));
        let found = address.to_socket_addrs().map_err(|error| unknown(error.to_string()))?;
        found.min_by_key(Self::is_ipv6).ok_or_else(|| unknown("it has no address".into()))
    }

    fn show(&self) -> Json {
        json!(self.to_string())
    }
}

impl Setting for Duration {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        let expected = "a time with its unit, such as \"400ms\", \"90s\" or \"1h\"";
        from_text(key, value, expected, |text| parse_duration(text).ok())
    }

    fn show(&self) -> Json {
        json!(format_duration(*self).to_string())
    }
}

impl Setting for ByteSize {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        from_text(key, value, "a size, such as \"16 MiB\"", |text| text.parse().ok())
    }

    fn show(&self) -> Json {
        let rounded = self.to_string();
        if rounded.parse() == Ok(*self) { json!(rounded) } else { json!(self.0) }
    }
}

/// A size, or a share of what the machine has.
#[derive(Clone, Copy)]
pub enum Limit {
    Size(ByteSize),
    Percent(f64),
}

impl Limit {
    pub fn bytes_of(self, total_bytes: u64) -> u64 {
        match self {
            Self::Size(size) => size.0,
            Self::Percent(percent) => (total_bytes as f64 * percent / 100.0) as u64,
        }
    }
}

impl Setting for Limit {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        let expected = "a size such as \"512 MiB\", or a percentage up to 100 such as \"60%\"";
        from_text(key, value, expected, |text| match text.strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(Self::Percent),
            // RabbitMQ writes a share as 0.6, which would be no bytes at all.
            None if text.parse::<f64>().is_ok_and(|number| number > 0.0 && number < 1.0) => None,
            None => text.parse().ok().map(Self::Size),
        })
    }

    fn show(&self) -> Json {
        match self {
            Self::Size(size) => size.show(),
            Self::Percent(percent) => json!(format!("{percent}%")),
        }
    }
}

/// Roles or accounts, each with its scopes.
impl Setting for BTreeMap<String, Vec<String>> {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        let expected = "a table of lists, such as { \"NAME\" = [\"SCOPE\", \"SCOPE\"] }";
        let table = value.into_table().map_err(|_| Mistake::new(key, format!("must be {expected}")))?;
        let entry = |(name, value): (String, Value)| match value.clone().try_deserialize() {
            Ok(scopes) => Ok((name, scopes)),
            Err(_) => Err(unexpected(&key_in(key, &name), &value, "a list of scopes, such as [\"SCOPE\"]")),
        };
        table.into_iter().map(entry).collect()
    }

    fn show(&self) -> Json {
        json!(self)
    }
}

/// A `tracing` filter.
pub struct LogFilter(pub String);

impl Setting for LogFilter {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        let expected = "error, warn, info, debug or trace, or a filter such as \"info,warren_raft=debug\"";
        from_text(key, value, expected, |filter| {
            // A bare word that is no level would pass for the name of a module, and silence everything else.
            let mut words = filter.split(',').filter(|directive| !directive.contains('='));
            let is_valid = words.all(|word| word.parse::<LevelFilter>().is_ok());
            (is_valid && EnvFilter::builder().parse(filter).is_ok()).then(|| Self(filter.into()))
        })
    }

    fn show(&self) -> Json {
        json!(self.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// The part of a client's certificate that names its user.
#[derive(Clone, Copy)]
pub enum CertificateLogin {
    CommonName,
}

/// A choice is one of some words, in any letter case.
macro_rules! choices {
    ($($type:ident { $($word:literal => $variant:ident),* })*) => {$(
        impl Setting for $type {
            fn read(key: &str, value: Value) -> Result<Self, Mistake> {
                from_text(key, value, &[$($word),*].join(" or "), |text| match text.to_lowercase().as_str() {
                    $($word => Some(Self::$variant),)*
                    _ => None,
                })
            }

            fn show(&self) -> Json {
                match self {
                    $(Self::$variant => json!($word),)*
                }
            }
        }
    )*};
}

choices! {
    LogFormat { "text" => Text, "json" => Json }
    Hashing { "sha256" => Sha256, "argon2" => Argon2 }
    CertificateLogin { "common_name" => CommonName }
}
