//! Moving ready messages to another queue, a batch at a time. Each leaves one queue and enters the other in one step.

use std::sync::Arc;

use warren_format::{command, convert};

use super::backlog::Listed;
use super::{Budget, Slot};
use crate::command::Redrive;
use crate::ids::QueueId;
use crate::session::Caller;
use crate::{Error, ErrorKind, Machine, MessageId};

const BATCH_MESSAGES: usize = 1000;

/// Where a redrive goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    place: u128,
    /// Later messages stay, so that a redrive ends even if all that it moves dies again.
    last: MessageId,
}

convert! {
    struct Bookmark as command::Bookmark { place, last }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Redriven {
    pub moved: u64,
    pub left: u64,
    /// Why the first of those was left.
    pub reason: Option<String>,
    /// `None` once there is no more to do.
    pub resume: Option<Bookmark>,
}

impl Redriven {
    fn leave(&mut self, reason: Error) {
        self.left += 1;
        self.reason.get_or_insert(reason.text);
    }

    /// Adds the batch that came after these.
    pub fn followed_by(self, next: Self) -> Self {
        Self {
            moved: self.moved + next.moved,
            left: self.left + next.left,
            reason: self.reason.or(next.reason),
            resume: next.resume,
        }
    }
}

impl Machine {
    pub(crate) fn redrive(&mut self, caller: Caller, redrive: &Redrive) -> Result<Redriven, Error> {
        let source = self.accessible_queue(caller, &redrive.queue)?;
        let destination = redrive.destination.as_ref().map(|name| self.accessible_queue(caller, name)).transpose()?;
        if destination == Some(source) {
            return Err(ErrorKind::Invalid.because("the destination is the queue itself"));
        }
        let Bookmark { place, last } =
            redrive.resume.unwrap_or(Bookmark { place: 0, last: self.root.contents.last_id() });
        // One more than a batch, to see where the next begins.
        let batch: Vec<(u128, MessageId)> = match &redrive.chosen[..] {
            [] => {
                let listed = self.queues[source].backlog.list(place, last, BATCH_MESSAGES + 1, &self.disk);
                listed.into_iter().map(|Listed { place, message, .. }| (place, message)).collect()
            }
            chosen => (0..).zip(chosen.iter().copied()).skip(place as usize).take(BATCH_MESSAGES + 1).collect(),
        };
        let (mut done, mut allowance) = (Redriven::default(), Budget::REDRIVE);
        for (index, (place, message)) in batch.into_iter().enumerate() {
            if index == BATCH_MESSAGES || allowance.is_spent() {
                done.resume = Some(Bookmark { place, last });
                break;
            }
            // A chosen message may be gone, as when a call is repeated.
            let Some(slot) = self.queues[source].backlog.get(message, &self.disk) else { continue };
            allowance.spend_on_copy(slot);
            self.budget.spend_on_copy(slot);
            match self.move_message(caller, source, message, slot, destination) {
                Ok(()) => done.moved += 1,
                Err(reason) => done.leave(reason),
            }
        }
        self.budget.spend(8 * (done.moved + done.left));
        self.queues[source].used_at_ms = self.root.now_ms;
        self.serve(source);
        Ok(done)
    }

    fn move_message(
        &mut self,
        caller: Caller,
        source: QueueId,
        message: MessageId,
        slot: Slot,
        destination: Option<QueueId>,
    ) -> Result<(), Error> {
        let mut content = Arc::unwrap_or_clone(self.root.contents.read(message, slot, &self.disk));
        let destination = match destination {
            Some(id) => id,
            None => {
                let never_died = || ErrorKind::Conflict.because(format!("message {message} is no dead letter"));
                self.accessible_queue(caller, &content.return_to_last_death().ok_or_else(never_died)?)?
            }
        };
        content.history.iter_mut().for_each(|history| history.mark_redriven());
        let moved = Slot::new(&content, slot.persistent, slot.priority, slot.ttl_ms, self.root.now_ms);
        // Also a queue that would drop its head to make room: a rescue must not cost other messages.
        if self.queues[destination].has_no_room_for(moved) {
            let queue = self.queue_resource(caller.vhost, &self.queues[destination].spec.name);
            return Err(ErrorKind::Conflict.because(format!("{queue} is full")));
        }
        self.queues[source].backlog.remove(message, &mut self.disk);
        self.root.contents.release(message, slot, &mut self.disk);
        self.enqueue_past_limits(Arc::new(content), moved, None, &[destination]);
        self.serve(destination);
        Ok(())
    }
}
