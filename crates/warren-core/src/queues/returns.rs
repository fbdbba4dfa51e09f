//! The message of a queue that has come back most. One that loops is nearly always unacked, so browsing misses it.

use warren_ids::MessageId;

use super::Queue;
use crate::context::Context;
use crate::view::ReturnedMessage;

/// A message that has not come back for this long gives way to any that does.
const LATELY_MS: u64 = 60_000;

impl Queue {
    pub(super) fn note_return(&mut self, cx: &Context, message: MessageId, returns: u32) {
        let gives_way = |most: ReturnedMessage| returns > most.returns || cx.now_ms > most.at_ms + LATELY_MS;
        if cx.behaviour().keeps_more_statistics() && self.most_returned.is_none_or(gives_way) {
            self.most_returned = Some(ReturnedMessage { message, returns, at_ms: cx.now_ms });
        }
    }

    /// To be called when a message leaves the queue for good.
    #[inline]
    pub(super) fn forget_returns(&mut self, message: MessageId) {
        self.most_returned.take_if(|most| most.message == message);
    }
}
