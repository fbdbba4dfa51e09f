//! Forms as MessagePack. Writing takes a version. Reading needs none, since the bytes show whether a struct is an
//! array or a map, so a log or a state may hold values of several versions side by side.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Name, Version};

/// A value that can be stored or sent. Only this crate's types, and plain ones that they are made of, are forms.
pub trait Form: Serialize + DeserializeOwned {
    /// The oldest version that can hold this value.
    fn needs(&self) -> Version {
        Version::V1
    }
}

/// The error for a value that needs a newer version than the one that it is to be written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a value of version {needs} cannot be written in version {version}")]
pub struct TooNew {
    pub needs: Version,
    pub version: Version,
}

/// The error for bytes that cannot be read as the expected form.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    pub fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// Encodes a value in `version`, or fails if the value needs a newer one.
pub fn encode(value: &impl Form, version: Version) -> Result<Vec<u8>, TooNew> {
    let mut bytes = Vec::with_capacity(64);
    encode_into(&mut bytes, value, version)?;
    Ok(bytes)
}

/// Adds the value to `bytes`, or nothing if it is refused.
pub fn encode_into(bytes: &mut Vec<u8>, value: &impl Form, version: Version) -> Result<(), TooNew> {
    let needs = value.needs();
    if needs > version {
        return Err(TooNew { needs, version });
    }
    let written = match version {
        Version::V1 => rmp_serde::encode::write(bytes, value),
        _ => rmp_serde::encode::write_named(bytes, value),
    };
    written.expect("plain data always encodes into a Vec");
    Ok(())
}

/// Reads the value at the start of `bytes`, and ignores what follows it.
pub fn decode<T: Form>(bytes: &[u8]) -> Result<T, DecodeError> {
    rmp_serde::from_slice(bytes).map_err(DecodeError::new)
}

/// Reads the value at the start of `bytes`, and leaves `bytes` at what follows it.
pub(crate) fn decode_first<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, DecodeError> {
    rmp_serde::from_read(bytes).map_err(DecodeError::new)
}

/// Adds a value, behind its length, to a sequence of them.
pub fn append(sequence: &mut Vec<u8>, value: &impl Form, version: Version) -> Result<(), TooNew> {
    let start = sequence.len();
    sequence.put_u32(0);
    let value_start = sequence.len();
    encode_into(sequence, value, version).inspect_err(|_| sequence.truncate(start))?;
    let length = (sequence.len() - value_start) as u32;
    sequence[start..value_start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Takes the first value from a sequence that [`append`] made.
pub fn take_first<T: Form>(sequence: &mut &[u8]) -> Result<T, DecodeError> {
    let length = sequence.try_get_u32().ok();
    let bytes = length.and_then(|length| sequence.split_off(..length as usize));
    decode(bytes.ok_or_else(|| DecodeError::new("the sequence is cut short"))?)
}

impl Form for () {}
impl Form for bool {}
impl Form for u8 {}
impl Form for u16 {}
impl Form for u32 {}
impl Form for u64 {}
impl Form for u128 {}
impl Form for i64 {}
impl Form for f64 {}
impl Form for String {}
impl Form for Name {}
impl Form for Bytes {}
impl Form for SocketAddr {}
impl Form for Version {}
impl Form for [u32; 5] {}
impl Form for [u64; 5] {}

fn newest_of(versions: impl Iterator<Item = Version>) -> Version {
    versions.max().unwrap_or_default()
}

impl<T: Form> Form for Option<T> {
    fn needs(&self) -> Version {
        newest_of(self.iter().map(T::needs))
    }
}

impl<T: Form, E: Form> Form for Result<T, E> {
    fn needs(&self) -> Version {
        self.as_ref().map_or_else(E::needs, T::needs)
    }
}

impl<T: Form> Form for Box<T> {
    fn needs(&self) -> Version {
        T::needs(self)
    }
}

impl<T: Form> Form for Vec<T> {
    fn needs(&self) -> Version {
        newest_of(self.iter().map(T::needs))
    }
}

impl<K: Form + Ord, V: Form> Form for BTreeMap<K, V> {
    fn needs(&self) -> Version {
        newest_of(self.iter().map(|(key, value)| key.needs().max(value.needs())))
    }
}

impl<A: Form, B: Form> Form for (A, B) {
    fn needs(&self) -> Version {
        self.0.needs().max(self.1.needs())
    }
}

impl<A: Form, B: Form, C: Form> Form for (A, B, C) {
    fn needs(&self) -> Version {
        self.0.needs().max(self.1.needs()).max(self.2.needs())
    }
}
