//! The task of one reader.
//!
//! It works in short turns, and never waits for its client during one. So a reader that is slow, or whose filter is,
//! keeps nothing from the others.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use warren_core::effect::Delivery;
use warren_core::message::filter::{Filter, FilterError};
use warren_core::stream::StreamMessage;
use warren_core::{ErrorKind, Serial};

use super::fetch::Batch;
use super::readers::Readers;
use super::status::Status;
use crate::audit::wall_clock_ms;
use crate::memory::Loan;
use crate::own_deliveries::cost_of;

/// The steps of a filter in one turn, which take about a millisecond.
const FILTER_STEPS: u64 = 100_000;
/// How long a reader without credit keeps the rest of its batch. After that it reads that again.
const KEEPS_BATCH_FOR: Duration = Duration::from_secs(1);
/// The pause after a replica has not answered, or has been behind.
const RETRY: Duration = Duration::from_millis(20);

/// A reader, with its place in its stream.
pub(super) struct Reader {
    pub readers: Arc<Readers>,
    pub consumer: Serial,
    pub status: Arc<Status>,
    /// Notified when its credit has changed.
    pub wake: Arc<Notify>,
    pub filter: Option<Filter>,
    pub auto_ack: bool,
    /// The messages that came before this time are passed over.
    pub not_before_ms: u64,
    /// The stream has reached this offset at least.
    pub known_end: u64,
    /// The drain that is under way, and the end that the stream had when that began.
    pub drain: Option<(u64, u64)>,
    /// The batch that it has not finished, and the memory for that.
    pub kept: Option<(Arc<Batch>, Loan)>,
}

impl Reader {
    fn offset(&self) -> u64 {
        self.status.offset.load(Ordering::Relaxed)
    }

    pub async fn run(mut self) {
        while let Some(credit) = self.readers.credit_of(self.consumer) {
            if credit.available() == 0 {
                self.wait_for_credit().await;
            } else if let Some(drain) =
                credit.drain().filter(|drain| self.drain.is_none_or(|(known, _)| known != *drain))
            {
                self.begin_drain(drain).await;
            } else if let Some((drain, _)) =
                self.drain.take_if(|(_, end)| self.status.offset.load(Ordering::Relaxed) >= *end)
            {
                self.readers.end_drain(self.consumer, drain);
            } else if self.offset() >= self.known_end {
                self.wait_for_growth().await;
            } else {
                match self.take_turn().await {
                    Ok(true) => {}
                    Ok(false) => sleep(RETRY).await,
                    Err(error) => return self.readers.fail(ErrorKind::Exhausted.because(error.to_string())),
                }
            }
        }
    }

    async fn wait_for_credit(&mut self) {
        if self.kept.is_none() {
            return self.wake.notified().await;
        }
        if timeout(KEEPS_BATCH_FOR, self.wake.notified()).await.is_err() {
            self.kept = None;
        }
    }

    /// A drain must bring all that was confirmed before it, whichever node that came through.
    async fn begin_drain(&mut self, drain: u64) {
        match self.readers.broker.present_end(self.status.group, self.status.stream).await {
            Some(end) => {
                self.known_end = self.known_end.max(end);
                self.drain = Some((drain, end));
            }
            None => sleep(RETRY).await,
        }
    }

    async fn wait_for_growth(&mut self) {
        let Readers { broker, epoch_handle, .. } = &*self.readers;
        let growth = epoch_handle.streams.growth(broker, self.status.group, self.status.stream, self.offset());
        let drain_begins = async {
            while self.readers.credit_of(self.consumer).is_some_and(|credit| credit.drain().is_none()) {
                self.wake.notified().await;
            }
        };
        let end = tokio::select! {
            biased;
            end = growth => end,
            () = drain_begins => return,
        };
        match end {
            Some(end) => self.known_end = self.known_end.max(end),
            None => sleep(RETRY).await,
        }
    }

    /// Passes on what it may of one batch, and returns whether it could get one.
    async fn take_turn(&mut self) -> Result<bool, FilterError> {
        let readers = self.readers.clone();
        let mut waiting = std::pin::pin!(readers.take_turn());
        let _of_connection = match timeout(KEEPS_BATCH_FOR, &mut waiting).await {
            Ok(turn) => turn,
            Err(_) => {
                self.kept = None;
                waiting.await
            }
        };
        let shared = &readers.epoch_handle.streams;
        let _of_group = shared.turns.acquire().await;
        let batch = match self.kept.take() {
            Some((batch, _)) => Some(batch),
            None => shared.batch(&readers.broker, self.status.group, self.status.stream, self.offset()).await,
        };
        let is_of_use = |batch: &Arc<Batch>| batch.has(self.offset()) || batch.read.first > self.offset();
        let Some(batch) = batch.filter(is_of_use) else { return Ok(false) };
        self.known_end = self.known_end.max(batch.read.end);
        self.pass_on(&batch)?;
        let mut loan = readers.broker.memory().loan();
        self.kept = (batch.has(self.offset()) && loan.grow_to(batch.bytes)).then_some((batch, loan));
        // With the turn still taken, so that only a few readers run between two polls of the sockets.
        tokio::task::yield_now().await;
        Ok(true)
    }

    fn pass_on(&mut self, batch: &Batch) -> Result<(), FilterError> {
        let credit = self.readers.credit_of(self.consumer).map_or(0, |credit| credit.available());
        // Retention may have dropped what it was to read next.
        let mut offset = self.offset().max(batch.read.first);
        let now_ms = wall_clock_ms();
        let mut work = 0;
        let mut deliveries = Vec::new();
        for message in &batch.read.messages[(offset - batch.read.first) as usize..] {
            if deliveries.len() >= credit as usize || work >= FILTER_STEPS {
                break;
            }
            let is_wanted = message.at_ms >= self.not_before_ms
                && self
                    .filter
                    .as_ref()
                    .map_or(Ok(true), |filter| filter.matches(&message.content, now_ms, &mut work))?;
            if is_wanted {
                deliveries.push(self.delivery(offset, message));
            }
            offset += 1;
        }
        let first_not_taken = self.readers.deliver(self.consumer, deliveries);
        self.status.offset.store(first_not_taken.unwrap_or(offset), Ordering::Relaxed);
        Ok(())
    }

    /// Its tag is given when the front takes it.
    fn delivery(&self, offset: u64, message: &StreamMessage) -> Delivery {
        Delivery {
            tag: 0,
            message: message.id,
            offset: Some(offset),
            content: message.content.clone(),
            returns: 0,
            failures: 0,
            show_returns: false,
            auto_ack: self.auto_ack,
            spare_credit: true,
            cost: cost_of(&message.content),
            waited_ms: 0,
            attempt: None,
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.readers.broker.readers.remove(self.consumer);
    }
}
