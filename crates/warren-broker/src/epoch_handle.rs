//! One epoch of this node: the way from its clients into the log, and from the log back to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use warren_core::command::{Administration, Command, Entry, Submission};
use warren_core::effect::{Change, Effect, Event};
use warren_core::{Epoch, Error, ErrorKind, Serial, Version};
use warren_raft::{Flush, Proposer};

use crate::yielding::ConsumersLagging;

pub(crate) struct EpochHandle {
    pub epoch: Epoch,
    pub proposer: Arc<Proposer>,
    last_serial: AtomicU64,
    mailboxes: Mutex<Mailboxes>,
}

/// The channels have no bound of their own. The delivery window, and the bytes that a session may have in flight, do.
#[derive(Default)]
struct Mailboxes {
    open: BTreeMap<Serial, (UnboundedSender<Event>, Arc<ConsumersLagging>)>,
    closed_for: Option<Error>,
}

/// The events of one connection.
pub(crate) struct Mailbox {
    handle: Arc<EpochHandle>,
    serial: Serial,
    pub events: UnboundedReceiver<Event>,
    pub lagging: Arc<ConsumersLagging>,
}

impl EpochHandle {
    pub fn new(epoch: Epoch) -> Arc<Self> {
        let proposer = Proposer::new(move |sequence| Entry::Batch { epoch, sequence }.encode());
        Arc::new(Self { epoch, proposer, last_serial: AtomicU64::new(0), mailboxes: Mutex::default() })
    }

    pub fn next_serial(&self) -> Serial {
        Serial(self.last_serial.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub fn open_mailbox(self: &Arc<Self>) -> Mailbox {
        let (serial, (sender, events)) = (self.next_serial(), unbounded_channel());
        let mut mailboxes = self.mailboxes.lock();
        if let Some(reason) = &mailboxes.closed_for {
            sender.send(Event::Closed(Some(reason.clone()))).ok();
        }
        let lagging = Arc::<ConsumersLagging>::default();
        mailboxes.open.insert(serial, (sender, lagging.clone()));
        Mailbox { handle: self.clone(), serial, events, lagging }
    }

    /// Returns the sequence number of the batch that the commands are in, and their size.
    pub fn submit(&self, connection: Serial, commands: &[Command], flush: Flush, version: Version) -> (u64, usize) {
        self.proposer.submit(flush, |batch| {
            Submission::append(batch, connection, commands, version)
                .expect("a command waits for the version that it needs")
        })
    }

    /// Ends one connection for its front, which then drops its session.
    pub fn close(&self, connection: Serial, reason: Error) {
        if let Some((mailbox, _)) = self.mailboxes.lock().open.get(&connection) {
            mailbox.send(Event::Closed(Some(reason))).ok();
        }
    }

    pub async fn administer(
        self: &Arc<Self>,
        administration: Administration,
        version: Version,
    ) -> Result<Change, Error> {
        let mut mailbox = self.open_mailbox();
        self.submit(mailbox.serial(), &[Command::Administer(Box::new(administration))], Flush::Now, version);
        match mailbox.next().await {
            Event::Administered(result) => result,
            _ => Err(crate::unavailable("this node lost its majority: the change may or may not have been made")),
        }
    }

    /// `sequence` is that of the last applied batch.
    pub fn post(&self, effects: Vec<Effect>, sequence: u64) {
        let mailboxes = self.mailboxes.lock();
        for Effect { connection, event } in effects {
            match (mailboxes.open.get(&connection.serial), event) {
                (Some((_, lagging)), Event::ConsumersLagging(queues)) => lagging.record(sequence, queues),
                (Some((mailbox, _)), event) => mailbox.send(event).unwrap_or_default(),
                (None, _) => {}
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.mailboxes.lock().closed_for.is_some()
    }

    pub fn end(&self, cause: &str) {
        let mut mailboxes = self.mailboxes.lock();
        if mailboxes.closed_for.is_none() {
            tracing::info!(epoch = %self.epoch, clients = mailboxes.open.len(), "closing all clients: {cause}");
            let reason = ErrorKind::Forced.because(cause);
            for (mailbox, _) in mailboxes.open.values() {
                mailbox.send(Event::Closed(Some(reason.clone()))).ok();
            }
            mailboxes.closed_for = Some(reason);
        }
    }

    /// Answers what clients have asked, closes them, and commits the acks that they had sent by then.
    pub async fn drain_clients(&self) {
        tokio::time::timeout(Duration::from_millis(500), self.proposer.drain()).await.ok();
        self.end("broker forced connection closure with reason 'shutdown'");
        while !self.mailboxes.lock().open.is_empty() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        self.proposer.drain().await;
    }
}

impl Mailbox {
    pub fn serial(&self) -> Serial {
        self.serial
    }

    pub async fn next(&mut self) -> Event {
        self.events.recv().await.expect("the handle keeps the sender until the mailbox is dropped")
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.handle.mailboxes.lock().open.remove(&self.serial);
    }
}
