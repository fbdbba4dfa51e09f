//! Sending a session's [direct replies](crate::replies) from node to node, while nothing else of it is under way.
//!
//! A reply stays among the gathered commands during its attempt. So to give that up is just to flush.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::time::Instant;
use warren_core::Version;
use warren_core::command::{Command, Publish, Request, Settlement};
use warren_core::effect::{Attempt, ChannelEvent, Event, Outcome};
use warren_core::spec::{REPLY_TO, ReplyAddress};
use warren_raft::Flush;

use super::Session;
use crate::metrics::METRICS;
use crate::replies::DirectReply;

/// A larger reply takes the log, which shares a node's bytes fairly.
const REPLY_BYTES: usize = 64 << 10;

/// Resolves to whether the caller's node is known to have taken the reply.
type Answer = Shared<BoxFuture<'static, bool>>;

/// What a session must know to attempt a reply.
#[derive(Default)]
pub(super) struct Replier {
    /// Whether a publish among the gathered commands looks like a reply.
    has_reply: bool,
    attempt: Option<(Answer, Instant)>,
    /// The number of the last submission that a reply must not overtake.
    last_ordered: u64,
    /// That of the last one with a publish, until it is applied.
    last_publishing: Option<u64>,
    /// A position of the group by which all earlier publishes were applied.
    published_by: u64,
    /// How many of its channels had failed at its last reply.
    failures: u64,
}

/// Whether a reply may overtake the command, and the command may wait for a reply. Nobody is told when it is done.
fn gives_way(command: &Command) -> bool {
    match command {
        Command::On(_, Request::Settle(settle)) => settle.settlement == Settlement::Ack,
        Command::On(_, Request::Written(_) | Request::Flow(_)) | Command::Refill(_) => true,
        _ => false,
    }
}

/// The address of a reply that goes nowhere else, and for which the machine has nothing to check or to keep.
fn plain_address(publish: &Publish) -> Option<ReplyAddress> {
    let is_plain = publish.content.exchange.is_empty()
        && publish.content.other_keys.is_empty()
        && publish.queue.is_none()
        && publish.delay_ms == 0
        && publish.size() <= REPLY_BYTES;
    ReplyAddress::parse(str::from_utf8(&publish.content.routing_key).ok().filter(|_| is_plain)?)
}

impl Replier {
    /// Returns how urgent a request is. A reply is so only once it is to take the log.
    #[inline]
    pub fn note_request(&mut self, flush: Flush, request: &Request) -> Flush {
        let is_reply =
            matches!(request, Request::Publish(it) if it.content.routing_key.starts_with(REPLY_TO.as_bytes()));
        self.has_reply |= is_reply;
        if is_reply { Flush::Deferred } else { flush }
    }

    /// Takes note of the session's submission with this number.
    pub fn note_submission(&mut self, number: u64, commands: &[Command]) {
        let publishes =
            |command: &Command| matches!(command, Command::On(_, Request::Publish(_) | Request::Commit { .. }));
        if !commands.iter().all(gives_way) {
            self.last_ordered = number;
        }
        if commands.iter().any(publishes) {
            self.last_publishing = Some(number);
        }
    }

    /// During an attempt, what to wait for before flushing again.
    pub fn answer(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        self.attempt.as_ref().map(|(answer, _)| answer.clone().map(drop))
    }
}

impl Session {
    /// Goes on with the gathered reply, if there is one. Returns whether the gathered commands must wait for it.
    pub(super) fn sends_reply(&mut self) -> bool {
        let progress = *self.flow.progress.borrow();
        let is_done = |submission: u64| progress.applied >= submission && !progress.is_behind;
        if self.replier.last_publishing.take_if(|submission| is_done(*submission)).is_some() {
            self.replier.published_by = self.epoch_handle.position();
        }
        if !self.replier.has_reply {
            return false;
        }
        let mut ordered = self.gathered.iter().enumerate().filter(|(_, command)| !gives_way(command));
        let alone_at = ordered.next().filter(|_| ordered.next().is_none()).map(|(index, _)| index);
        let mut is_confirmed = false;
        if let Some(index) = alone_at {
            if self.replier.attempt.is_none() && is_done(self.replier.last_ordered) {
                self.replier.attempt = self.attempt_reply(index).map(|answer| (answer, Instant::now()));
            }
            if let Some((answer, began)) = self.replier.attempt.clone() {
                let Some(is_taken) = answer.now_or_never() else { return true };
                is_confirmed = is_taken && self.confirm_reply(index, began);
            }
        }
        if !is_confirmed {
            self.flush = Flush::Now;
        }
        self.replier.attempt = None;
        self.replier.has_reply = false;
        false
    }

    /// Flushes without waiting for an attempt. Any gathered reply takes the log, and so do the acks that wait for it.
    pub(super) fn flush_without_attempt(&mut self) {
        if std::mem::take(&mut self.replier.has_reply) {
            self.replier.attempt = None;
            self.flush = Flush::Now;
        }
        self.flush();
    }

    /// Sends the gathered command at `index` to its caller's node, if it is a reply that may go that way.
    fn attempt_reply(&mut self, index: usize) -> Option<Answer> {
        let replier = self.id();
        // The front may not yet know that the reply's own channel has failed. The machine then drops the reply.
        let failures = self.epoch_handle.failures_of(replier.serial);
        let has_just_failed = std::mem::replace(&mut self.replier.failures, failures) != failures;
        // The machine keeps all nodes together to a publish rate.
        if has_just_failed || self.broker.version() < Version::V2 || self.permissions.publish_rate().is_some() {
            return None;
        }
        let Command::On(_, Request::Publish(publish)) = &mut self.gathered[index] else { return None };
        let ReplyAddress { epoch, channel, secret } = plain_address(publish)?;
        let number = self.epoch_handle.next_serial().0;
        let reply = DirectReply {
            epoch,
            channel,
            secret,
            vhost: self.permissions.vhost().clone(),
            content: Arc::new(publish.content.clone()),
            attempt: Attempt { replier, number },
            after: self.replier.published_by,
        };
        let answer = self.broker.send_reply(&self.epoch_handle, reply)?;
        publish.attempt = number;
        Some(answer.shared())
    }

    /// Answers the reply at `index` as the machine would have, unless a channel has failed meanwhile.
    fn confirm_reply(&mut self, index: usize, began: Instant) -> bool {
        let Command::On(channel, _) = self.gathered[index] else { return false };
        let outcome = Event::On(channel, ChannelEvent::Published { outcome: Outcome::Routed, count: 1 });
        if !self.epoch_handle.post_own_unless_failed(self.flow.serial, self.replier.failures, outcome) {
            return false;
        }
        METRICS.count_publishes(&[self.gathered.remove(index)]);
        METRICS.count_confirm_time(1, began);
        METRICS.routed.inc();
        self.readers.counts.count_reply(channel, self.broker.now_ms());
        let published = self.yielding.submit();
        self.yielding.finish(published);
        // The submission that the reply was to be in is not made.
        if self.gathered.is_empty() {
            self.last_work = self.applied + self.in_flight.len() as u64;
        }
        true
    }
}
