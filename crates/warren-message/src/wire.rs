//! AMQP's primitive types: reading that checks every length, and writing.

use bytes::{Buf, BufMut, Bytes, TryGetError};

use warren_ids::Name;

use crate::Table;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a field is cut short")]
    Truncated,
    #[error("bytes are left over after the last field")]
    Trailing,
    #[error("a short string is not UTF-8")]
    NotUtf8,
    #[error("unknown field type {:?}", char::from(*.0))]
    UnknownType(u8),
    #[error("tables and arrays are nested more than {} deep", Table::MAX_DEPTH)]
    TooDeep,
}

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

pub trait Read {
    fn exactly(&mut self, length: usize) -> Result<Bytes, Malformed>;
    fn short_bytes(&mut self) -> Result<Bytes, Malformed>;
    fn long_bytes(&mut self) -> Result<Bytes, Malformed>;
    fn name(&mut self) -> Result<Name, Malformed>;
    fn finish(&self) -> Result<(), Malformed>;
}

impl Read for Bytes {
    fn exactly(&mut self, length: usize) -> Result<Bytes, Malformed> {
        if length <= self.len() { Ok(self.split_to(length)) } else { Err(Malformed::Truncated) }
    }

    fn short_bytes(&mut self) -> Result<Bytes, Malformed> {
        let length = self.try_get_u8()?;
        self.exactly(length.into())
    }

    fn long_bytes(&mut self) -> Result<Bytes, Malformed> {
        let length = self.try_get_u32()?;
        self.exactly(length as usize)
    }

    fn name(&mut self) -> Result<Name, Malformed> {
        str::from_utf8(&self.short_bytes()?).map(Name::new).map_err(|_| Malformed::NotUtf8)
    }

    fn finish(&self) -> Result<(), Malformed> {
        if self.is_empty() { Ok(()) } else { Err(Malformed::Trailing) }
    }
}

/// The longest short string.
pub const SHORT_MAX: usize = u8::MAX as usize;

pub trait Write {
    /// Writes at most [`SHORT_MAX`] bytes.
    fn put_short(&mut self, bytes: impl AsRef<[u8]>);
    fn put_long(&mut self, bytes: impl AsRef<[u8]>);
    /// Writes whatever `fill` does, behind its length.
    fn put_sized(&mut self, fill: impl FnOnce(&mut Self));
}

impl Write for Vec<u8> {
    fn put_short(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        let length = bytes.len().min(SHORT_MAX);
        self.put_u8(length as u8);
        self.extend_from_slice(&bytes[..length]);
    }

    fn put_long(&mut self, bytes: impl AsRef<[u8]>) {
        self.put_sized(|out| out.extend_from_slice(bytes.as_ref()));
    }

    fn put_sized(&mut self, fill: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.put_u32(0);
        fill(self);
        let length = (self.len() - start - 4) as u32;
        self[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
}
