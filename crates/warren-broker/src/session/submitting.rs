//! Submitting what a session has gathered, and holding its front back while too much is under way.

use futures::future::Either;
use tokio::time::Instant;
use warren_core::command::Command;
use warren_core::{Version, limits};
use warren_raft::Flush;

use super::Session;
use crate::admission::Parcel;
use crate::metrics::METRICS;
use crate::yielding::Published;

/// Past this much that is submitted and not yet applied, the front must stop reading from the client.
const IN_FLIGHT_BYTES: usize = 2 << 20;

/// The commands of one flush, until they are applied.
pub(super) struct Submitted {
    bytes: usize,
    publishes: u64,
    published: Published,
    at: Instant,
}

impl Session {
    /// Submits what is gathered, and takes note of what has been applied since the last flush.
    pub fn flush(&mut self) {
        if self.holds.remain() || self.sends_reply() {
            return;
        }
        self.continue_reads();
        self.written_cost += self.readers.own.take_dropped();
        // What is left unreported is too little to close the window.
        if self.written_cost >= limits::DELIVERY_WINDOW_BYTES / 4 {
            let cost = std::mem::take(&mut self.written_cost);
            self.gather(Command::Refill(cost));
        }
        if self.gathered.is_empty() || self.is_dormant {
            self.reservations.clear();
        } else {
            let version = self.broker.version();
            self.submit(version);
        }
        let progress = *self.flow.progress.borrow();
        for done in self.in_flight.drain(..(progress.applied - self.applied) as usize) {
            self.in_flight_bytes -= done.bytes;
            self.yielding.finish(done.published);
            METRICS.count_confirm_time(done.publishes, done.at);
        }
        (self.applied, self.is_behind) = (progress.applied, progress.is_behind);
        self.yielding.update_lag(self.epoch_handle.proposer.applied());
        // When the node is full, each client has one submission waiting, so a quiet one's is never far back.
        let node_is_full = !self.in_flight.is_empty() && !self.epoch_handle.admission.has_room();
        self.backpressured =
            self.in_flight_bytes >= IN_FLIGHT_BYTES || self.is_behind || self.yielding.must_wait() || node_is_full;
    }

    fn submit(&mut self, version: Version) {
        let room = Vec::with_capacity(self.gathered.len().min(64));
        let commands = std::mem::replace(&mut self.gathered, room);
        let bytes = commands.iter().map(Command::size).sum();
        let publishes = METRICS.count_publishes(&commands);
        self.in_flight.push_back(Submitted { bytes, publishes, published: self.yielding.submit(), at: Instant::now() });
        self.in_flight_bytes += bytes;
        self.replier.note_submission(self.applied + self.in_flight.len() as u64, &commands);
        let parcel = Parcel {
            flow: self.flow.clone(),
            commands,
            bytes,
            flush: std::mem::replace(&mut self.flush, Flush::Eventually),
            version,
            reservations: std::mem::take(&mut self.reservations),
        };
        self.epoch_handle.admission.submit(self.permissions.vhost(), parcel);
    }

    /// Whether the front must stop taking requests from its client, and flush.
    pub fn is_backpressured(&self) -> bool {
        self.backpressured
    }

    /// Whether [`Self::backpressure`] has something to wait for.
    pub(crate) fn must_wait(&self) -> bool {
        self.is_held() || self.waits_for_progress()
    }

    fn waits_for_progress(&self) -> bool {
        self.backpressured && (self.is_behind || !self.in_flight.is_empty())
    }

    /// If it is backpressured, what to wait for before flushing again.
    pub fn backpressure(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        if let Some(release) = self.release() {
            return Some(Either::Left(release));
        }
        let mut progress = self.waits_for_progress().then(|| self.flow.progress.subscribe())?;
        let known = (self.applied, self.is_behind);
        Some(Either::Right(async move { drop(progress.wait_for(|now| (now.applied, now.is_behind) != known).await) }))
    }
}
