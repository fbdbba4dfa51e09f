//! The deliveries that a node makes by itself, and the machine knows nothing of: those of streams, and direct replies.
//!
//! They share each channel's tags with the machine's deliveries, and have a window of their own.

mod tags;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;
use warren_core::command::{Request, Settle};
use warren_core::effect::Delivery;
use warren_core::message::Content;
use warren_core::{Error, MessageId, Serial, limits};

use tags::Tags;

/// With this many of their deliveries unacked, a connection's readers wait, whatever their prefetch. Each takes memory.
const UNACKED: usize = 1 << 17;

/// What a delivery takes from a window.
pub(crate) fn cost_of(content: &Content) -> u64 {
    (content.body.len() + content.envelope_size()) as u64 + limits::DELIVERY_OVERHEAD_BYTES
}

/// The tags and the window of one session.
#[derive(Default)]
pub(crate) struct OwnDeliveries {
    /// Until then, the session's deliveries and acks need not look at `state`.
    has_begun: AtomicBool,
    state: Mutex<State>,
    has_room: Notify,
}

#[derive(Default)]
struct State {
    channels: BTreeMap<Serial, Channel>,
    /// The cost of the node's own deliveries that have not been written.
    window_bytes: u64,
    /// The readers' deliveries that the channels' tags remember.
    unacked: usize,
    /// The costs of the deliveries that the front has taken and not yet refilled, and whether each is the node's own.
    unwritten: VecDeque<(u64, bool)>,
    /// The cost of the machine's deliveries that the front was never given. It goes back with the next flush.
    dropped_bytes: u64,
}

/// A channel whose deliveries the node numbers.
struct Channel {
    tags: Tags,
    /// Whether it may have consumers of queues, and gives readers credit by settling.
    is_shared: bool,
}

impl OwnDeliveries {
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    /// Numbers all of the channel's deliveries from now on. `last_tag` is the last that the machine has given there.
    pub fn begin_channel(&self, channel: Serial, last_tag: u64, is_shared: bool) {
        self.has_begun.store(true, Ordering::Relaxed);
        self.state.lock().channels.entry(channel).or_insert_with(|| Channel { tags: Tags::after(last_tag), is_shared });
    }

    pub fn end_channel(&self, channel: Serial) {
        let state = &mut *self.state.lock();
        if let Some(channel) = state.channels.remove(&channel) {
            state.unacked -= channel.tags.unacked_from_readers();
            self.has_room.notify_one();
        }
    }

    pub fn has_room(&self) -> bool {
        let state = self.state.lock();
        state.window_bytes < limits::DELIVERY_WINDOW_BYTES && state.unacked < UNACKED
    }

    /// Waits until [`Self::has_room`]. Only one may wait at a time.
    pub async fn room(&self) {
        while !self.has_room() {
            self.has_room.notified().await;
        }
    }

    /// Counts new deliveries against the window. Each must then be [numbered](Self::number_own) or
    /// [dropped](Self::drop_own).
    pub fn fill_window(&self, cost: u64) {
        self.state.lock().window_bytes += cost;
    }

    /// Gives a delivery of the node's own its tag. It drops the delivery, and returns false, if the channel has ended.
    pub fn number_own(&self, channel: Serial, reader: Option<Serial>, delivery: &mut Delivery) -> bool {
        let state = &mut *self.state.lock();
        let Some(channel) = state.channels.get_mut(&channel) else {
            state.window_bytes -= delivery.cost;
            self.has_room.notify_one();
            return false;
        };
        let reader = reader.filter(|_| channel.is_shared);
        delivery.tag = channel.tags.add_own(reader);
        state.unacked += usize::from(reader.is_some());
        state.count_unwritten(delivery.cost, true);
        true
    }

    pub fn drop_own(&self, delivery: &Delivery) {
        self.state.lock().window_bytes -= delivery.cost;
        self.has_room.notify_one();
    }

    /// Gives a delivery from the machine the tag that the client is to see.
    pub fn number_machines(&self, channel: Serial, delivery: &mut Delivery) {
        let state = &mut *self.state.lock();
        state.count_unwritten(delivery.cost, false);
        let Some(Channel { tags, .. }) = state.channels.get_mut(&channel) else { return };
        // The machine keeps nothing of a direct reply, and need not be told when that is written.
        let is_reply = delivery.message == MessageId::default();
        delivery.tag = if is_reply { tags.add_own(None) } else { tags.add_from_queue(delivery.tag, delivery.auto_ack) };
    }

    pub fn drop_machines(&self, delivery: &Delivery) {
        self.state.lock().dropped_bytes += delivery.cost;
    }

    /// Takes the cost of the machine's deliveries that have been dropped, which its window must get back.
    #[inline]
    pub fn take_dropped(&self) -> u64 {
        if self.has_begun() { std::mem::take(&mut self.state.lock().dropped_bytes) } else { 0 }
    }

    /// Takes the node's own part of what has been written, and returns the machine's. Fronts refill in about the order
    /// in which they were given the deliveries, and the sums come out right in any order.
    #[inline]
    pub fn refill(&self, mut cost: u64) -> u64 {
        if !self.has_begun() {
            return cost;
        }
        let state = &mut *self.state.lock();
        let mut for_machine = 0;
        while cost > 0
            && let Some((owed, is_own)) = state.unwritten.front_mut()
        {
            let paid = cost.min(*owed);
            cost -= paid;
            *owed -= paid;
            if *is_own {
                state.window_bytes -= paid;
            } else {
                for_machine += paid;
            }
            state.unwritten.pop_front_if(|(owed, _)| *owed == 0);
        }
        self.has_room.notify_one();
        for_machine + cost
    }

    /// Turns the client's tags into the machine's, and returns what is left of the request for the machine. It calls
    /// `give_credit` with the reader of each delivery from a stream that the request settles.
    pub fn translate(
        &self,
        channel: Serial,
        request: Request,
        mut give_credit: impl FnMut(Serial),
    ) -> Result<Option<Request>, Error> {
        let State { channels, unacked, .. } = &mut *self.state.lock();
        let Some(Channel { tags, is_shared }) = channels.get_mut(&channel) else { return Ok(Some(request)) };
        let mut give_credit = |reader| {
            *unacked -= 1;
            give_credit(reader);
        };
        let for_machine = match request {
            Request::Settle(_) | Request::Written(_) | Request::Annotate { .. } if !*is_shared => None,
            Request::Settle(settle) => {
                let for_machine = tags.translate(settle)?;
                tags.settle(settle, give_credit);
                for_machine.map(Request::Settle)
            }
            Request::Written(tag) => tags.written(tag).map(Request::Written),
            Request::StageSettle(settle) => stage(tags, settle)?.map(Request::StageSettle),
            Request::CheckSettle(settle) => stage(tags, settle)?.map(Request::CheckSettle),
            Request::Commit { publishes, settles } => {
                let settles = settles.into_iter().filter_map(|settle| tags.translate(settle).transpose());
                let settles = settles.collect::<Result<_, _>>()?;
                for settle in tags.take_staged() {
                    tags.settle(settle, &mut give_credit);
                }
                Some(Request::Commit { publishes, settles })
            }
            Request::NoteMode(_) => {
                tags.take_staged();
                Some(request)
            }
            Request::Recover(spared) => Some(Request::Recover(tags.recover(&spared, give_credit))),
            other => Some(other),
        };
        self.has_room.notify_one();
        Ok(for_machine)
    }
}

impl State {
    fn count_unwritten(&mut self, cost: u64, is_own: bool) {
        match self.unwritten.back_mut().filter(|(_, last_is_own)| *last_is_own == is_own) {
            Some((owed, _)) => *owed += cost,
            None => self.unwritten.push_back((cost, is_own)),
        }
    }
}

/// Keeps a transaction's settlement for its commit, and returns the machine's part in it.
fn stage(tags: &mut Tags, settle: Settle) -> Result<Option<Settle>, Error> {
    let for_machine = tags.translate(settle)?;
    tags.stage(settle);
    Ok(for_machine)
}
