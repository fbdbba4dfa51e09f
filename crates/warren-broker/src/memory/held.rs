//! Bytes that wait for a client, in memory or in the spool.

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use parking_lot::Mutex;
use warren_core::MessageId;

use super::holdings::Holdings;
use super::spool_file::Extent;

/// Joining more than this would keep an async thread for over a millisecond.
const JOIN_AT_ONCE_BYTES: usize = 2 << 20;

/// Bytes that count against the node's budget until the last clone is dropped. They may move to the disk at any time,
/// and never move back.
#[derive(Clone)]
pub struct Held(pub(super) Arc<Holding>);

/// What the clones of a [`Held`] share.
pub(super) struct Holding {
    pub holdings: Arc<Holdings>,
    /// Holdings are numbered in the order in which they began.
    pub number: u64,
    pub message: Option<MessageId>,
    pub len: usize,
    pub location: Mutex<Location>,
}

#[derive(Clone)]
pub(super) enum Location {
    Memory(Bytes),
    Spool(Arc<Extent>),
}

impl Held {
    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The bytes, unless they are spooled. Any slice of them keeps them all in memory, so none may be kept while
    /// waiting for a client.
    pub fn in_memory(&self) -> Option<Bytes> {
        match &*self.0.location.lock() {
            Location::Memory(bytes) => Some(bytes.clone()),
            Location::Spool(_) => None,
        }
    }

    /// Reads from wherever the bytes are. A part comes as a copy, which keeps nothing else in memory.
    pub fn read(&self, range: Range<usize>) -> impl Future<Output = io::Result<Bytes>> + Send + use<> {
        let held = self.clone();
        async move {
            if range.start > range.end || range.end > held.len() {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("{range:?} is outside {held:?}")));
            }
            if let Some(bytes) = held.in_memory() {
                return Ok(if range.len() == bytes.len() { bytes } else { Bytes::copy_from_slice(&bytes[range]) });
            }
            let holdings = held.0.holdings.clone();
            let read = move || -> io::Result<Bytes> {
                let mut bytes = Vec::with_capacity(range.len());
                held.append_to(&mut bytes, range)?;
                Ok(bytes.into())
            };
            holdings.on_reader_thread(read).await
        }
    }

    /// Joins parts in one allocation of their exact size, and lets go of each as soon as it is copied.
    pub async fn join(parts: Vec<Self>) -> io::Result<Bytes> {
        let Some(holdings) = parts.first().map(|part| part.0.holdings.clone()) else { return Ok(Bytes::new()) };
        let len: usize = parts.iter().map(Self::len).sum();
        if len <= JOIN_AT_ONCE_BYTES
            && let Some(parts) = parts.iter().map(Self::in_memory).collect::<Option<Vec<Bytes>>>()
        {
            return Ok(parts.concat::<u8>().into());
        }
        let join = move || -> io::Result<Bytes> {
            let mut whole = Vec::with_capacity(len);
            for part in parts {
                part.append_to(&mut whole, 0..part.len())?;
            }
            Ok(whole.into())
        };
        holdings.on_reader_thread(join).await
    }

    /// Blocks if the bytes are spooled.
    fn append_to(&self, out: &mut Vec<u8>, range: Range<usize>) -> io::Result<()> {
        let location = self.0.location.lock().clone();
        match location {
            Location::Memory(bytes) => out.extend_from_slice(&bytes[range]),
            Location::Spool(extent) => {
                let start = out.len();
                out.resize(start + range.len(), 0);
                extent.read(range.start, &mut out[start..])?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Held({} bytes)", self.len())
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.holdings.forget(self);
    }
}
