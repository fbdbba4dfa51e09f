//! Answering at once what only the connection itself can see. The command still goes to the log, with a later entry.
//!
//! Such commands are *bookkeeping*, and all others are *work*. Nothing is answered outside the log while any work of the
//! connection is undone, so replies and errors keep their order, and each reply shows that all before it is done.

use warren_core::command::{Command, Request};
use warren_core::effect::Event;
use warren_core::{Serial, Version};
use warren_raft::Flush;

use super::Session;

impl Session {
    /// Has the machine answer every request from now on.
    pub(crate) fn use_only_log(&mut self) {
        self.uses_only_log = true;
    }

    /// In version 1 it may not, since no list could have other nodes [apply it](crate::Broker::apply_deferred).
    fn may_defer_bookkeeping(&self) -> bool {
        self.broker.version() >= Version::V2
    }

    /// Whether a request may be answered outside the log now.
    pub(super) fn may_skip_log(&self) -> bool {
        let progress = *self.flow.progress.borrow();
        let is_work_done = progress.applied >= self.last_work && !progress.is_behind;
        is_work_done && !self.is_held() && !self.uses_only_log && self.may_defer_bookkeeping()
    }

    /// The same, for an answer that must not pass those of any reads.
    fn may_answer_early(&self) -> bool {
        self.reads.is_empty() && self.may_skip_log()
    }

    /// Whether the catalog alone shows that the machine will take the connection, and has no quota to tell of.
    fn is_unlimited(&self) -> bool {
        let access = self.broker.access();
        let has_no_limit = access.vhost(self.vhost()).is_some_and(|spec| {
            let limits = [spec.max_connections, spec.max_bytes, spec.max_publish_rate];
            spec.group() == self.epoch().group() && limits.iter().all(Option::is_none)
        });
        has_no_limit && self.login().has_access(&access, self.vhost())
    }

    /// Notes that work is about to be gathered. Reads that are still unanswered go to the log before it.
    #[inline]
    pub(super) fn begin_work(&mut self) {
        if !self.reads.is_empty() {
            self.send_reads_to_log();
        }
        self.last_work = self.applied + self.in_flight.len() as u64 + 1;
        self.is_dormant = false;
    }

    /// Gathers the command that opens the connection.
    pub(super) fn gather_opening(&mut self) {
        let open = Command::from((*self.opening).clone());
        if self.may_answer_early() && self.is_unlimited() { self.gathered.push(open) } else { self.gather(open) }
    }

    /// Gathers the command that says who the client is, which then waits for [`Event::Opened`].
    pub(super) fn gather_introduction(&mut self, introduction: Command) {
        if !self.may_answer_early() {
            return self.gather(introduction);
        }
        self.is_dormant = false;
        self.gathered.push(introduction);
        self.epoch_handle.post_own(self.flow.serial, Event::Opened);
    }

    /// Gathers the command that opens a channel, which has no answer.
    pub(super) fn gather_channel_opening(&mut self, channel: Serial, number: u16) {
        self.channels.open(channel);
        let open = Command::OpenChannel(channel, number);
        if self.may_defer_bookkeeping() { self.gathered.push(open) } else { self.gather(open) }
    }

    /// Answers the request and gathers it as bookkeeping, or gives it back.
    #[inline]
    pub(super) fn answer_early(&mut self, channel: Serial, request: Request) -> Option<Request> {
        let is_private = matches!(
            request,
            Request::NotePrefetch(_) | Request::SharePrefetch(_) | Request::NoteMode(_) | Request::Close
        );
        let is_answered = is_private
            && self.may_answer_early()
            && self.epoch_handle.post_own_if(self.flow.serial, || self.channels.answer_early(channel, &request));
        if !is_answered {
            return Some(request);
        }
        self.is_dormant = false;
        self.gathered.push(Command::On(channel, request));
        None
    }

    /// Whether nobody could be waiting for the connection's end: for what it holds, or for its seat.
    fn may_end_unseen(&self) -> bool {
        let has_limit = self.broker.access().vhost(self.vhost()).is_some_and(|spec| spec.max_connections.is_some());
        !has_limit && self.may_defer_bookkeeping() && self.channels.holds_nothing()
    }

    /// Gathers the command that closes the connection, for a client that waits for [`Event::Closed`].
    pub(super) fn gather_closing(&mut self) {
        self.is_closed = true;
        if !(self.may_answer_early() && self.may_end_unseen()) {
            return self.gather(Command::Close);
        }
        self.gathered.push(Command::Close);
        self.epoch_handle.post_own(self.flow.serial, Event::Closed(None));
    }

    /// The same for a client that has gone.
    pub(super) fn gather_departure(&mut self) {
        // What it has asked for still counts.
        self.send_reads_to_log();
        if self.is_closed {
            return;
        }
        self.gathered.push(Command::Close);
        if !self.may_end_unseen() {
            self.flush = Flush::Now;
        }
    }
}
