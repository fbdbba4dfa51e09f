//! One node's ordered stream of batches to the leader.
//!
//! A batch is whatever has gathered while earlier ones were under way: no timer delays what anyone waits for. Each has
//! a sequence number, and the application takes only the next one. So after any trouble, the proposer simply sends
//! again all that it has not seen applied.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use warren_format::peer::Call;

use crate::node::RETRY;
use crate::{Frames, GroupRef, Node};

/// A batch is sealed once it has reached this size.
const BATCH_BYTES: usize = 512 << 10;
/// The most batches that are under way at once. More would shorten the wait for a place, but make batches smaller, and
/// each costs an fsync on every node.
const IN_FLIGHT: usize = 2;
/// The higher limit for full batches, which gain nothing by waiting.
const FULL_IN_FLIGHT: usize = 8;
/// The wait before unapplied batches are sent again. It matters only for faults that nothing else reports.
const RESEND_AFTER: Duration = Duration::from_secs(3);
/// The longest that [`Flush::Deferred`] submissions wait for others to share their batch.
const LINGER: Duration = Duration::from_millis(10);
/// The same for [`Flush::Eventually`]. It outlasts a client's set-up, whose first publish then finds the disk free.
const LONG_LINGER: Duration = Duration::from_millis(100);

/// The first pause before a failed call is made again. A change of leader takes a few syncs, so the pauses stay short
/// beside the time that has passed.
const FIRST_RETRY: Duration = Duration::from_millis(2);
/// For this long after calls have begun to fail, a node with no replica has its peer monitor look for the new leader.
const SEARCH_FOR: Duration = Duration::from_millis(400);

/// How soon a submission must be sent to the leader. The most urgent is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flush {
    /// Nothing depends on it but what lists and metrics show.
    Eventually,
    /// Nobody waits for it, so it is not worth an fsync of its own.
    Deferred,
    Now,
}

impl Flush {
    fn linger(self) -> Option<Duration> {
        match self {
            Self::Eventually => Some(LONG_LINGER),
            Self::Deferred => Some(LINGER),
            Self::Now => None,
        }
    }
}

/// Gathers this node's submissions into numbered batches, and sends them to the leader in order until they are applied.
pub struct Proposer {
    /// Makes the start of the batch with a sequence number.
    header: Box<dyn Fn(u64) -> Vec<u8> + Send + Sync>,
    batches: Mutex<Batches>,
    sendable: Notify,
}

#[derive(Default)]
struct Batches {
    applied: u64,
    /// The batches after the last applied one.
    sealed: VecDeque<Bytes>,
    /// The batch after those. Empty until something is submitted.
    open: Vec<u8>,
    /// Set while that batch holds nothing urgent.
    lingers_until: Option<Instant>,
    /// How much of the oldest batch the application has taken.
    part_done: u64,
    /// The application wants the rest, so the call must start over from that batch.
    rewind: bool,
    /// Counts the calls to a leader. Only the latest may take batches.
    call: u64,
}

impl Batches {
    fn open_sequence(&self) -> u64 {
        self.applied + self.sealed.len() as u64 + 1
    }

    fn seal(&mut self) {
        self.lingers_until = None;
        self.sealed.push_back(std::mem::take(&mut self.open).into());
    }

    /// The first batch after `sent` that may go now.
    fn next_after(&mut self, sent: &mut u64) -> Option<Bytes> {
        if std::mem::take(&mut self.rewind) {
            *sent = 0;
        }
        let index = sent.saturating_sub(self.applied) as usize;
        self.lingers_until.take_if(|until| *until <= Instant::now());
        if index == self.sealed.len() && index < IN_FLIGHT && !self.open.is_empty() && self.lingers_until.is_none() {
            self.seal();
        }
        let batch = self.sealed.get(index).filter(|_| index < FULL_IN_FLIGHT)?.clone();
        *sent = self.applied + index as u64 + 1;
        Some(batch)
    }
}

impl Proposer {
    pub fn new(header: impl Fn(u64) -> Vec<u8> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { header: Box::new(header), batches: Mutex::default(), sendable: Notify::new() })
    }

    /// Adds what `write` appends to the open batch. Returns that batch's sequence number, and the bytes added.
    /// `about` is roughly their number.
    pub fn submit(&self, flush: Flush, about: usize, write: impl FnOnce(&mut Vec<u8>)) -> (u64, usize) {
        let mut batches = self.batches.lock();
        // What has gathered does not wait for a very large submission to be written and sent.
        if about >= 2 * BATCH_BYTES && !batches.open.is_empty() {
            batches.seal();
            self.sendable.notify_waiters();
        }
        let sequence = batches.open_sequence();
        let first = batches.open.is_empty();
        if first {
            batches.open = (self.header)(sequence);
        }
        let due = flush.linger().map(|linger| Instant::now() + linger);
        // No time at all is the earliest.
        let is_sooner = first || due < batches.lingers_until;
        if is_sooner {
            batches.lingers_until = due;
        }
        let before = batches.open.len();
        batches.open.reserve(about + about / 64);
        write(&mut batches.open);
        let (added, full) = (batches.open.len() - before, batches.open.len() >= BATCH_BYTES);
        let sendable = full || (is_sooner || flush == Flush::Now) && batches.sealed.len() < IN_FLIGHT;
        if full {
            batches.seal();
        }
        drop(batches);
        if sendable {
            self.sendable.notify_waiters();
        }
        (sequence, added)
    }

    /// Sends what lingers without further delay.
    pub fn hurry(&self) {
        if self.batches.lock().lingers_until.take().is_some() {
            self.sendable.notify_waiters();
        }
    }

    /// The application reports the last batch that it has applied, and how much it has of the next.
    pub fn mark_applied(&self, sequence: u64, part_done: u64) {
        let mut batches = self.batches.lock();
        if (sequence, part_done) <= (batches.applied, batches.part_done) {
            return;
        }
        while batches.applied < sequence {
            batches.sealed.pop_front();
            batches.applied += 1;
        }
        batches.part_done = part_done;
        batches.rewind |= part_done > 0;
        let sendable = !batches.open.is_empty() || !batches.sealed.is_empty();
        drop(batches);
        if sendable {
            self.sendable.notify_waiters();
        }
    }

    pub fn applied(&self) -> u64 {
        self.batches.lock().applied
    }

    /// Sends until the future is dropped.
    pub async fn run(self: &Arc<Self>, node: &Node, group: GroupRef) -> Infallible {
        let mut failing_since = Instant::now();
        loop {
            let (call, began) = (Sending::begin(self), Instant::now());
            tokio::select! {
                biased;
                ended = node.ask_leader_of::<()>(group, Call::Propose, call.batches()) => {
                    tracing::debug!(?ended, "proposing again");
                }
                () = self.stall() => tracing::warn!("no batch was applied for {RESEND_AFTER:?}: sending them again"),
            }
            drop(call);
            if began.elapsed() >= SEARCH_FOR {
                failing_since = Instant::now();
            }
            if failing_since.elapsed() < SEARCH_FOR && node.replica(group.id).is_none() {
                node.hurry_monitor();
            }
            tokio::time::sleep((failing_since.elapsed() / 8).clamp(FIRST_RETRY, RETRY)).await;
        }
    }

    async fn stall(&self) {
        let mut waiting_for = None;
        loop {
            tokio::time::sleep(RESEND_AFTER).await;
            let batches = self.batches.lock();
            let oldest = (!batches.sealed.is_empty()).then_some((batches.applied, batches.part_done));
            if oldest.is_some() && oldest == waiting_for {
                return;
            }
            waiting_for = oldest;
        }
    }
}

/// One call to a leader. The transport may outlive it, so dropping this ends its stream of batches.
struct Sending {
    proposer: Arc<Proposer>,
    call: u64,
}

impl Sending {
    fn begin(proposer: &Arc<Proposer>) -> Self {
        Self { proposer: proposer.clone(), call: proposer.batches.lock().call }
    }

    fn batches(&self) -> Frames {
        let (proposer, call, mut sent) = (self.proposer.clone(), self.call, 0);
        let batches = async_stream::stream! {
            loop {
                let sendable = proposer.sendable.notified();
                let next = Some(proposer.batches.lock())
                    .filter(|batches| batches.call == call)
                    .map(|mut batches| (batches.next_after(&mut sent), batches.lingers_until));
                match next {
                    Some((Some(batch), _)) => yield batch,
                    Some((None, Some(until))) => timeout_at(until, sendable).await.unwrap_or_default(),
                    Some((None, None)) => sendable.await,
                    None => return,
                }
            }
        };
        batches.boxed()
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.proposer.batches.lock().call += 1;
        self.proposer.sendable.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn leisurely_submissions_go_with_the_next_urgent_one_or_after_lingering() {
        let proposer = Proposer::new(|sequence| vec![sequence as u8]);
        let call = Sending::begin(&proposer);
        let (mut batches, began) = (call.batches(), Instant::now());
        let submit = |flush, byte| proposer.submit(flush, 1, |batch| batch.push(byte));

        submit(Flush::Deferred, b'a');
        assert_eq!(batches.next().now_or_never(), None);
        submit(Flush::Now, b'b');
        submit(Flush::Deferred, b'c');
        assert_eq!(batches.next().now_or_never().flatten().unwrap(), b"\x01abc"[..]);

        submit(Flush::Deferred, b'd');
        tokio::time::sleep(LINGER / 2).await;
        submit(Flush::Deferred, b'e');
        assert_eq!(batches.next().await.unwrap(), b"\x02de"[..]);
        assert_eq!(began.elapsed(), LINGER);
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_lingers_only_as_long_as_its_most_urgent_submission_allows() {
        let proposer = Proposer::new(|_| vec![0]);
        let call = Sending::begin(&proposer);
        let mut batches = call.batches();
        let flushes = [(Flush::Eventually, LONG_LINGER), (Flush::Deferred, LINGER), (Flush::Now, Duration::ZERO)];
        for (flush, linger) in flushes {
            let began = Instant::now();
            for flush in [Flush::Eventually, flush, Flush::Eventually] {
                proposer.submit(flush, 1, |batch| batch.push(1));
            }
            assert_eq!((batches.next().await.unwrap().len(), began.elapsed()), (4, linger));
            proposer.mark_applied(proposer.applied() + 1, 0);
        }
    }
}
