//! What comes back to a session's front: the machine's events, direct replies, and the deliveries of streams.

use std::sync::Arc;

use warren_core::effect::Event;

use crate::epoch_handle::Mailbox;
use crate::replies::{Inbox, SeenAttempts};
use crate::streams::Readers;

/// The receiving half of a client's connection.
///
/// A client that has said who it is first gets [`Event::Opened`], perhaps twice, unless the session is refused. It ends
/// with [`Event::Closed`].
pub struct Events {
    mailbox: Mailbox,
    inbox: Arc<Inbox>,
    seen_attempts: SeenAttempts,
    readers: Arc<Readers>,
}

impl Events {
    pub(super) fn new(mailbox: Mailbox, inbox: Arc<Inbox>, readers: Arc<Readers>) -> Self {
        Self { mailbox, inbox, seen_attempts: SeenAttempts::default(), readers }
    }

    /// It is cancel-safe.
    pub async fn next(&mut self) -> Event {
        loop {
            let has_readers = self.readers.has_begun();
            if let Some(event) = has_readers.then(|| self.ready()).flatten() {
                return event;
            }
            tokio::select! {
                biased;
                mut event = self.mailbox.next() => if self.take(&mut event) {
                    return event;
                },
                () = self.readers.has_events(), if has_readers => {}
            }
        }
    }

    /// The next event, if there is one already. The machine's go before those of the readers of streams.
    pub fn ready(&mut self) -> Option<Event> {
        while let Ok(mut event) = self.mailbox.events.try_recv() {
            if self.take(&mut event) {
                return Some(event);
            }
        }
        self.readers.has_begun().then(|| self.readers.take_event()).flatten()
    }

    /// Does the node's part of an event from the mailbox, and returns whether the front is to get it.
    #[inline]
    fn take(&mut self, event: &mut Event) -> bool {
        let is_for_front = self.inbox.note_event(event, &mut self.seen_attempts);
        self.readers.note_event(event);
        is_for_front
    }
}
