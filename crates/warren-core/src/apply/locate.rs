//! Finding a message by its id, in whatever state it is now, with a bounded amount of work.
//!
//! A ready message is looked up. A delayed or an unacked one is kept under another key, so it is found by a hint, or
//! else among those that are about to move or have just moved: the first to come due, and each channel's newest
//! deliveries. A message that loops is always among those. Any other stays put for long enough that a search outside
//! the log can give a hint. In a queue with few delayed and unacked messages, the look covers them all.

use std::collections::BTreeMap;

use warren_ids::MessageId;

use super::State;
use crate::command::{ChosenMessage, Spot};
use crate::contents::MessageMeta;
use crate::ids::{ChannelId, QueueId};
use crate::queues::Holder;

/// The delayed messages, and again the deliveries, that one look covers.
const LOOKED_AT: usize = 2048;

/// A message, and where it is.
#[derive(Clone, Copy)]
pub(crate) struct Located {
    pub message: MessageId,
    pub meta: MessageMeta,
    pub spot: Spot,
    pub holder: Option<Holder>,
}

/// Finds messages of one queue, which must deliver nothing meanwhile. It looks around at most once.
pub(crate) struct Locator {
    queue: QueueId,
    nearby: Option<BTreeMap<MessageId, Spot>>,
    has_seen_all: bool,
    reads: u64,
}

impl Locator {
    pub fn of(queue: QueueId) -> Self {
        Self { queue, nearby: None, has_seen_all: false, reads: 0 }
    }

    pub fn find(&mut self, state: &State, ChosenMessage { id, hint }: ChosenMessage) -> Option<Located> {
        self.reads += 2 + state.topology.queues[self.queue].reads_to_find_ready();
        let hint = hint.filter(|hint| *hint != Spot::Ready);
        if let Some(found) = self.check(state, id, Spot::Ready).or_else(|| self.check(state, id, hint?)) {
            return Some(found);
        }
        if self.nearby.is_none() {
            self.look_around(state);
        }
        self.check(state, id, *self.nearby.as_ref()?.get(&id)?)
    }

    /// Whether a message that was not found is sure not to be in the queue.
    pub fn has_seen_all(&self) -> bool {
        self.has_seen_all
    }

    /// How many values it has read since the last call.
    pub fn take_reads(&mut self) -> u64 {
        std::mem::take(&mut self.reads)
    }

    fn check(&self, state: &State, message: MessageId, spot: Spot) -> Option<Located> {
        let queue = &state.topology.queues[self.queue];
        let disk = &state.cx.disk;
        let (meta, holder) = match spot {
            Spot::Ready => (queue.find_ready(disk, message)?, None),
            Spot::Delayed { due_ms } => (queue.find_delayed(disk, due_ms, message)?, None),
            Spot::Held { epoch, channel, tag } => {
                let channel = ChannelId { epoch, serial: channel };
                let held = state.sessions.find_held(disk, self.queue, message, (channel, tag))?;
                (held.meta, Some(held.holder))
            }
        };
        Some(Located { message, meta, spot, holder })
    }

    fn look_around(&mut self, state: &State) {
        let queue = &state.topology.queues[self.queue];
        let delayed = queue.browse_delayed(&state.cx.disk, 0, LOOKED_AT + 1);
        let newest = state.sessions.newest_held(&state.cx.disk, self.queue, LOOKED_AT);
        self.reads += delayed.len() as u64 + newest.reads;
        self.has_seen_all = delayed.len() <= LOOKED_AT && newest.is_complete && queue.stream().is_none();
        let delayed = delayed.iter().map(|listed| (listed.message, listed.delayed_spot()));
        self.nearby = Some(delayed.chain(newest.held.iter().map(|held| (held.holder.message, held.spot()))).collect());
    }
}
