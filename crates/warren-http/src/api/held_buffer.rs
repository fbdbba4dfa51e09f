//! Long text that waits for a client, or for its turn. It counts against the node's budget, and so may go to the disk.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use warren_broker::memory::{Held, Memory};

use crate::streamed::Text;

const BLOCK_BYTES: usize = 64 << 10;
/// What a reader has in memory.
const PIECE_BYTES: usize = 16 << 10;

/// Bytes that are written in order, and then read once.
pub struct HeldBuffer {
    memory: Arc<Memory>,
    blocks: Vec<Held>,
    /// What follows the blocks, until there is enough for another.
    rest: Vec<u8>,
}

impl HeldBuffer {
    pub fn new(memory: &Arc<Memory>) -> Self {
        Self { memory: memory.clone(), blocks: Vec::new(), rest: Vec::new() }
    }

    /// Whether there is so much that it should not be in memory for many requests at once.
    pub fn is_large(&self) -> bool {
        !self.blocks.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES + self.rest.len()
    }

    /// Waits if the spooler is behind.
    pub async fn write(&mut self, mut bytes: &[u8]) {
        while let Some((head, tail)) = bytes.split_at_checked(BLOCK_BYTES - self.rest.len()) {
            self.rest.extend_from_slice(head);
            self.hold_rest();
            self.memory.room().await;
            bytes = tail;
        }
        self.rest.extend_from_slice(bytes);
    }

    fn hold_rest(&mut self) {
        if !self.rest.is_empty() {
            self.blocks.push(self.memory.hold(Bytes::copy_from_slice(&self.rest)));
            self.rest.clear();
        }
    }

    /// Returns it all in one allocation, which no longer counts against the budget.
    pub async fn into_bytes(mut self) -> io::Result<Bytes> {
        if self.blocks.is_empty() {
            return Ok(self.rest.into());
        }
        self.hold_rest();
        Held::join(self.blocks).await
    }

    pub fn into_reader(mut self) -> HeldReader {
        self.hold_rest();
        HeldReader { blocks: self.blocks.into(), offset: 0, piece: Bytes::new() }
    }

    pub fn into_text(self) -> Text {
        stream::try_unfold(self.into_reader(), HeldReader::into_next_piece).boxed()
    }
}

/// Reads a [`HeldBuffer`], and lets go of each block that it has passed.
pub struct HeldReader {
    blocks: VecDeque<Held>,
    /// Where the piece ends in the first block.
    offset: usize,
    piece: Bytes,
}

impl HeldReader {
    pub fn is_at_end(&self) -> bool {
        self.piece.is_empty() && self.blocks.is_empty()
    }

    pub async fn read_exact(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count);
        while bytes.len() < count {
            self.refill().await?;
            let taken = self.piece.len().min(count - bytes.len());
            bytes.extend_from_slice(&self.piece.split_to(taken));
        }
        Ok(bytes)
    }

    async fn into_next_piece(mut self) -> io::Result<Option<(Vec<u8>, Self)>> {
        if self.is_at_end() {
            return Ok(None);
        }
        self.refill().await?;
        let piece = Vec::from(std::mem::take(&mut self.piece));
        Ok(Some((piece, self)))
    }

    async fn refill(&mut self) -> io::Result<()> {
        if !self.piece.is_empty() {
            return Ok(());
        }
        let Some(block) = self.blocks.front() else { return Err(io::ErrorKind::UnexpectedEof.into()) };
        let end = block.len().min(self.offset + PIECE_BYTES);
        let is_last = end == block.len();
        self.piece = block.read(self.offset..end).await?;
        self.offset = end;
        if is_last {
            self.blocks.pop_front();
            self.offset = 0;
        }
        Ok(())
    }
}

/// A budget that never spools.
#[cfg(test)]
pub fn test_memory() -> Arc<Memory> {
    Memory::new(warren_broker::memory::MemoryPlan::within(1 << 30), None)
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn bytes_count_against_the_budget_until_they_are_read_back() {
        let memory = test_memory();
        for size in [0, 1, BLOCK_BYTES, 3 * BLOCK_BYTES + 5] {
            let bytes: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
            let mut buffer = HeldBuffer::new(&memory);
            for part in bytes.chunks(70_001) {
                buffer.write(part).await;
            }
            assert_eq!(buffer.size_bytes(), size);
            let text = buffer.into_text();
            assert!(memory.usage().held_bytes >= size as u64);
            assert_eq!(text.try_concat().await.unwrap(), bytes);
            assert_eq!(memory.usage().held_bytes, 0);
        }
    }
}
