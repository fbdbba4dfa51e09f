//! What a node knows of one connection's channels, so that it can answer some requests before the machine does.
//!
//! The session notes requests here, and the epoch's handle notes events before the session's front sees them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use warren_core::Serial;
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, Event, Reply};
use warren_raft::Flush;

/// One connection's channels.
#[derive(Default)]
pub(crate) struct ChannelTable {
    state: Mutex<State>,
    /// It has had an auto-ack delivery whose end another message may wait for, as one of the same key does.
    is_written_awaited: AtomicBool,
}

#[derive(Default)]
struct State {
    open: BTreeMap<Serial, Holding>,
    /// How many of each channel's next replies from the machine the client has had already.
    answered: BTreeMap<Serial, usize>,
    may_own_queues: bool,
}

/// What a channel's end would release.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holding {
    Nothing,
    /// It has asked for a consumer or a delivery, or has staged something, and may still have that.
    Something,
}

impl ChannelTable {
    pub fn open(&self, channel: Serial) {
        self.state.lock().open.insert(channel, Holding::Nothing);
    }

    pub fn is_open(&self, channel: Serial) -> bool {
        self.state.lock().open.contains_key(&channel)
    }

    /// Whether the connection's end would release nothing that others could see.
    pub fn holds_nothing(&self) -> bool {
        let state = self.state.lock();
        !state.may_own_queues && state.open.values().all(|holding| *holding == Holding::Nothing)
    }

    /// How urgent a [`Request::Written`] is.
    pub fn written_flush(&self) -> Flush {
        if self.is_written_awaited.load(Ordering::Relaxed) { Flush::Now } else { Flush::Deferred }
    }

    /// Notes a request that the machine is to answer.
    #[inline]
    pub fn note_request(&self, channel: Serial, request: &Request) {
        match request {
            Request::Attach(attachment) if !attachment.owns_queue => {}
            Request::Get { .. }
            | Request::Consume(_)
            | Request::ConsumeReplies { .. }
            | Request::Attach(_)
            | Request::StagePublish(_)
            | Request::StageSettle(_) => self.state.lock().mark_holding(channel),
            Request::DeclareQueue(spec) if spec.exclusive => self.state.lock().may_own_queues = true,
            Request::Close | Request::Lease(_) => {
                self.state.lock().open.remove(&channel);
            }
            _ => {}
        }
    }

    /// The reply to a request that only this connection can see, if the channel is open and holds nothing. The
    /// machine's own will then be dropped. The channel must have no other reply to come.
    pub fn answer_early(&self, channel: Serial, request: &Request) -> Option<Event> {
        let mut state = self.state.lock();
        if state.open.get(&channel) != Some(&Holding::Nothing) {
            return None;
        }
        if matches!(request, Request::Close) {
            state.open.remove(&channel);
        }
        *state.answered.entry(channel).or_default() += 1;
        Some(Event::On(channel, ChannelEvent::Replied(Reply::Done)))
    }

    /// Notes an event from the machine, and returns whether the client is still to get it.
    #[inline]
    pub fn note_event(&self, event: &Event) -> bool {
        let Event::On(channel, event) = event else { return true };
        match event {
            ChannelEvent::Delivered { delivery, .. } | ChannelEvent::Replied(Reply::Got { delivery, .. })
                if delivery.auto_ack && !delivery.spare_credit =>
            {
                self.is_written_awaited.store(true, Ordering::Relaxed);
            }
            ChannelEvent::Replied(Reply::Done) => return !self.state.lock().take_answered(*channel),
            // The link's detach then takes a round. RabbitMQ's Python client fails if that comes in one read with the
            // answer to its own deletion.
            ChannelEvent::QueueDeleted => self.state.lock().mark_holding(*channel),
            ChannelEvent::Failed { .. } => {
                let mut state = self.state.lock();
                state.open.remove(channel);
                state.answered.remove(channel);
            }
            _ => {}
        }
        true
    }
}

impl State {
    fn mark_holding(&mut self, channel: Serial) {
        self.open.entry(channel).and_modify(|holding| *holding = Holding::Something);
    }

    fn take_answered(&mut self, channel: Serial) -> bool {
        let Some(count) = self.answered.remove(&channel) else { return false };
        if count > 1 {
            self.answered.insert(channel, count - 1);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use warren_core::ErrorKind;
    use warren_core::effect::During;

    use super::*;

    const CHANNEL: Serial = Serial(7);

    fn with_open_channel() -> ChannelTable {
        let table = ChannelTable::default();
        table.open(CHANNEL);
        table
    }

    #[test]
    fn only_the_replies_that_were_given_early_are_dropped_and_a_closed_channel_leaves_nothing() {
        let table = with_open_channel();
        let done = table.answer_early(CHANNEL, &Request::NotePrefetch(1)).unwrap();
        table.answer_early(CHANNEL, &Request::Close).unwrap();
        assert_eq!([(); 3].map(|()| table.note_event(&done)), [false, false, true]);
        let state = table.state.lock();
        assert!(state.open.is_empty() && state.answered.is_empty());
    }

    #[test]
    fn a_channel_that_has_failed_or_may_hold_a_delivery_gets_no_early_answer() {
        let holding = with_open_channel();
        holding.note_request(CHANNEL, &Request::Get { queue: "q".into(), auto_ack: false });
        assert!(holding.answer_early(CHANNEL, &Request::Close).is_none() && !holding.holds_nothing());

        let failed = with_open_channel();
        let failure = ChannelEvent::Failed { error: ErrorKind::NotFound.because("gone"), during: During::Publish };
        assert!(failed.note_event(&Event::On(CHANNEL, failure)));
        assert!(failed.answer_early(CHANNEL, &Request::Close).is_none() && failed.holds_nothing());
    }
}
