//! Exporting a queue's messages as lines of JSON, and loading such lines into a queue.

use std::collections::VecDeque;

use bytes::Bytes;
use warren_core::effect::Outcome;
use warren_core::error::Cause;
use warren_core::spec::Right;
use warren_core::{Error, ErrorKind, QueueName, Resource, ResourceKind, VhostName};

use super::{Admin, BrowseOptions, BrowsedPage};
use crate::exported::{self, ENVELOPE_TEXT_BYTES};
use crate::{PreparedMessage, Publisher};

/// The most messages that one call loads.
pub const LOADED_MESSAGES: usize = Publisher::MESSAGES_PER_BATCH;
/// A load waits for its confirms, and looks at the alarms, after this many messages or bytes.
const BATCH_MESSAGES: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;

/// One page of an export.
pub struct ExportedPage {
    /// One line for each message, each with its line feed. The pages of an export, joined, are one file.
    pub lines: Bytes,
    pub messages: usize,
    pub examined: u64,
    pub next_page_token: Option<String>,
}

/// What one call of a load has done.
#[derive(Debug, Default)]
pub struct LoadReport {
    /// The messages that the queue has confirmed and taken.
    pub loaded: u64,
    /// Those that it has dropped, because it has taken their message ids within its deduplication window.
    pub duplicates: u64,
    /// The lines of those that it has refused, because it is full.
    pub refused_lines: Vec<u64>,
    /// Why the load has ended early, with the first line that is not confirmed. No later one is either.
    pub failure: Option<Error>,
}

/// Runs work on whole messages, which may be large, away from the sockets.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| ErrorKind::Internal.because(error.to_string()))
}

impl Admin {
    /// Gives the page that [`Self::browse`] would, in the [format of exported messages](crate::exported).
    pub async fn export_messages(
        &self,
        vhost: &VhostName,
        queue: QueueName,
        options: BrowseOptions,
    ) -> Result<ExportedPage, Error> {
        let BrowsedPage { messages, examined, next_page_token } = self.browse(vhost, queue, options).await?;
        off_thread(move || {
            let mut lines = Vec::new();
            for message in &messages {
                exported::write_line(&mut lines, message);
            }
            ExportedPage { lines: lines.into(), messages: messages.len(), examined, next_page_token }
        })
        .await
    }

    /// The most bytes that one call of [`Self::load_messages`] takes. The line of the largest message fits.
    pub fn most_loaded_bytes(&self) -> u64 {
        2 * self.broker.max_message_bytes() + ENVELOPE_TEXT_BYTES as u64
    }

    /// Passes if the user may load messages into the queue now. A front may ask this before it reads them.
    pub async fn check_may_load(&self, vhost: &VhostName, queue: &QueueName) -> Result<(), Error> {
        self.broker.learn_quota(&self.login, vhost).await?;
        self.broker.permission_cache(&self.login, vhost.clone()).check(Right::Write, ResourceKind::Exchange, "")?;
        self.queue(vhost, queue).await?;
        self.broker.check_publishing(Some(vhost))
    }

    /// Publishes exported messages straight into a queue, and waits for their confirms.
    ///
    /// `lines` are whole lines of a file, and `first_line` is the number of the first, from 1. All are checked before
    /// any is published, so after an error none has been loaded.
    pub async fn load_messages(
        &self,
        vhost: &VhostName,
        queue: QueueName,
        lines: Bytes,
        first_line: u64,
    ) -> Result<LoadReport, Error> {
        self.check_may_load(vhost, &queue).await?;
        if lines.len() as u64 > self.most_loaded_bytes() {
            let most = self.most_loaded_bytes();
            return Err(ErrorKind::Invalid.because(format!("one call loads at most {most} bytes: split the file")));
        }
        let messages = off_thread(move || exported::read_lines(&lines, first_line, LOADED_MESSAGES)).await??;
        let mut publisher = self.broker.publisher(&self.login, vhost.clone()).await?;
        let mut waiting = VecDeque::with_capacity(messages.len());
        for (line, message) in messages {
            let prepared = publisher.prepare_exported(message, queue.clone());
            let checked = prepared.and_then(|message| publisher.check(&message).map(|()| message));
            waiting.push_back((line, checked.map_err(|error| exported::on_line(line, error))?));
            tokio::task::consume_budget().await;
        }
        let queue = Resource::queue(vhost, &queue);
        let mut load = Load { publisher, queue, waiting, unconfirmed: VecDeque::new(), report: LoadReport::default() };
        while let Some(&(first, _)) = load.waiting.front() {
            let mut sent = self.broker.check_publishing(Some(vhost));
            if sent.is_ok() {
                sent = load.send_batch().await;
            }
            if let Err(error) = sent {
                let line = load.unconfirmed.front().copied().unwrap_or(first);
                load.report.failure = Some(exported::on_line(line, error));
                break;
            }
        }
        Ok(load.report)
    }
}

/// A load that is under way. Each message goes with the number of its line.
struct Load {
    publisher: Publisher,
    queue: Resource,
    waiting: VecDeque<(u64, PreparedMessage)>,
    unconfirmed: VecDeque<u64>,
    report: LoadReport,
}

impl Load {
    /// Publishes the next messages, and waits until each has its outcome.
    async fn send_batch(&mut self) -> Result<(), Error> {
        let most = self.publisher.messages_per_turn().min(BATCH_MESSAGES);
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < most
            && bytes < BATCH_BYTES
            && let Some((line, message)) = self.waiting.pop_front()
        {
            bytes += message.size();
            self.unconfirmed.push_back(line);
            batch.push(message);
        }
        if let Some(turn) = self.publisher.take_turn(batch.len()) {
            turn.await;
        }
        // If the user has lost a right meanwhile, the messages before that one are still confirmed.
        let submitted = batch.into_iter().try_for_each(|message| {
            self.publisher.submit(message)?;
            // With a batch for each message, an error leaves no outcome untaken.
            self.publisher.end_batch(1);
            Ok(())
        });
        while !self.publisher.is_idle() {
            self.publisher.flush();
            self.publisher.progress().await?;
            self.count_outcomes()?;
        }
        submitted
    }

    fn count_outcomes(&mut self) -> Result<(), Error> {
        while self.publisher.has_outcomes()
            && let Some(&line) = self.unconfirmed.front()
        {
            match self.publisher.take_outcomes().next() {
                Some(Outcome::Routed) => self.report.loaded += 1,
                Some(Outcome::Duplicate) => self.report.duplicates += 1,
                Some(Outcome::Refused) => self.report.refused_lines.push(line),
                Some(Outcome::Unroutable) | None => return Err(Cause::NotFound(self.queue.clone()).into()),
            }
            self.unconfirmed.pop_front();
        }
        Ok(())
    }
}
