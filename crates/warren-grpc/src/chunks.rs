//! A queue of bytes that wait for a client or for room, inside the node's memory budget.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{Either, ready};
use warren_broker::memory::{Held, Memory};
use warren_core::MessageId;

/// Smaller pieces are joined up to this size before they are held, so that their bookkeeping stays small.
pub(crate) const CHUNK_BYTES: usize = 16 << 10;

/// Bytes in order. All but the last few kilobytes are [`Held`], and so may move to disk.
pub(crate) struct Chunks {
    memory: Arc<Memory>,
    held: VecDeque<Held>,
    /// How much of the first held chunk has been taken.
    taken: usize,
    tail: Vec<u8>,
    len: usize,
}

impl Chunks {
    pub fn new(memory: &Arc<Memory>) -> Self {
        Self { memory: memory.clone(), held: VecDeque::new(), taken: 0, tail: Vec::new(), len: 0 }
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds what `write` appends to a buffer.
    pub fn write(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.tail.len();
        write(&mut self.tail);
        self.len += self.tail.len() - before;
        if self.tail.len() >= CHUNK_BYTES {
            self.hold_tail();
        }
    }

    /// Adds a copy of the bytes.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.write(|tail| tail.extend_from_slice(bytes));
    }

    /// Adds bytes that fill most of their allocation. They are copied only if they are few.
    pub fn push(&mut self, bytes: Bytes) {
        if bytes.len() < CHUNK_BYTES {
            self.extend(&bytes);
        } else {
            self.push_held(self.memory.hold(bytes));
        }
    }

    /// Adds a message's body, which is shared with its other deliveries.
    pub fn push_body(&mut self, message: MessageId, body: Bytes) {
        self.push_held(self.memory.hold_body(message, body));
    }

    /// Adds chunks of which nothing has been taken.
    pub fn append(&mut self, mut other: Self) {
        debug_assert_eq!(other.taken, 0);
        if other.held.is_empty() {
            return self.extend(&other.tail);
        }
        other.hold_tail();
        for held in other.held {
            self.push_held(held);
        }
    }

    fn push_held(&mut self, held: Held) {
        self.hold_tail();
        self.len += held.len();
        self.held.push_back(held);
    }

    /// Puts the last few bytes in the budget too.
    pub fn hold_tail(&mut self) {
        if !self.tail.is_empty() {
            let exact = std::mem::take(&mut self.tail).into_boxed_slice();
            self.held.push_back(self.memory.hold(exact.into()));
        }
    }

    /// Removes up to `max` bytes from the front at once, and returns a future that reads them.
    pub fn take(&mut self, max: usize) -> impl Future<Output = io::Result<Bytes>> + Send + use<> {
        if self.tail.len() > max {
            self.hold_tail();
        }
        let Some(first) = self.held.front() else {
            self.len = 0;
            return Either::Left(ready(Ok(Bytes::from(std::mem::take(&mut self.tail)))));
        };
        // Joining copies, so a chunk that goes alone is only read.
        let goes_alone = self.held.get(1).is_none_or(|second| first.len() + second.len() > max);
        if self.taken > 0 || goes_alone {
            let end = first.len().min(self.taken + max);
            let read = first.read(self.taken..end);
            self.len -= end - self.taken;
            self.taken = end;
            if end == first.len() {
                self.held.pop_front();
                self.taken = 0;
            }
            return Either::Right(Either::Left(read));
        }
        let mut whole = Vec::new();
        let mut room = max;
        while let Some(next) = self.held.pop_front_if(|next| next.len() <= room) {
            room -= next.len();
            self.len -= next.len();
            whole.push(next);
        }
        Either::Right(Either::Right(Held::join(whole)))
    }

    /// Reads chunks of which nothing has been taken into one allocation.
    pub async fn join(mut self) -> io::Result<Bytes> {
        debug_assert_eq!(self.taken, 0);
        if self.held.is_empty() {
            return Ok(self.tail.into());
        }
        self.hold_tail();
        Held::join(self.held.into()).await
    }
}

/// The status for bytes that have moved to disk and cannot be read back.
pub(crate) fn unreadable(error: io::Error) -> tonic::Status {
    tonic::Status::unavailable(format!("this node cannot read data that it has put on its disk: {error}"))
}

#[cfg(test)]
pub(crate) fn test_memory() -> Arc<Memory> {
    Memory::new(warren_broker::memory::MemoryPlan::within(512 << 20), None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn bytes_come_out_in_order_in_pieces_no_larger_than_asked() {
        let bytes: Vec<u8> = (0..300_000u32).map(|index| (index % 251) as u8).collect();
        for (pushed, taken) in [(7, 100_000), (7, 1000), (40_000, 999), (299_990, 1 << 20)] {
            let mut chunks = Chunks::new(&test_memory());
            for piece in bytes.chunks(pushed) {
                chunks.push(Bytes::copy_from_slice(piece));
            }
            let mut out = Vec::new();
            while !chunks.is_empty() {
                let piece = chunks.take(taken).await.unwrap();
                assert!((1..=taken).contains(&piece.len()));
                out.extend_from_slice(&piece);
                assert_eq!(chunks.len(), bytes.len() - out.len());
            }
            assert!(out == bytes);
        }
    }

    #[test]
    fn tiny_pieces_are_joined_and_count_against_the_budget_until_dropped() {
        let memory = test_memory();
        let mut chunks = Chunks::new(&memory);
        for _ in 0..10 * CHUNK_BYTES {
            chunks.extend(b"x");
        }
        assert_eq!(chunks.held.len(), 10);
        assert!(memory.usage().held_bytes >= 10 * CHUNK_BYTES as u64);
        drop(chunks);
        assert_eq!(memory.usage().held_bytes, 0);
    }
}
