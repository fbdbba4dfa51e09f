//! One epoch of this node in one group: the way from its clients into the log, and from the log back to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use warren_core::command::{Administration, Command, Entry};
use warren_core::effect::{Change, ChannelEvent, Effect, Event, News};
use warren_core::{ConnectionId, Epoch, Error, ErrorKind, Serial, Version, VhostName};
use warren_raft::{Flush, Proposer};

use crate::admission::{Admission, Flow, Parcel};
use crate::audit::{Actor, Audit};
use crate::channel_table::ChannelTable;
use crate::quota::Quotas;
use crate::replies::ReplyRoutes;
use crate::streams::SharedReads;
use crate::yielding::ConsumersLagging;

/// A client may leave before its changes are applied, so the audit log must still know so many of those that have.
const DEPARTED_ACTORS: usize = 16_384;
/// How often a node that shuts down looks whether its clients are done.
const POLL: Duration = Duration::from_millis(2);

/// What all epochs of one process share.
pub(crate) struct Commons {
    /// So that no two of its connections have the same serial.
    last_serial: AtomicU64,
    pub audit: Arc<Audit>,
}

impl Commons {
    pub fn new(audit: Arc<Audit>) -> Arc<Self> {
        Arc::new(Self { last_serial: AtomicU64::default(), audit })
    }
}

pub(crate) struct EpochHandle {
    pub epoch: Epoch,
    pub proposer: Arc<Proposer>,
    pub admission: Arc<Admission>,
    pub quotas: Quotas,
    pub streams: SharedReads,
    pub replies: ReplyRoutes,
    commons: Arc<Commons>,
    /// In a data group: the position up to which it has had its feed.
    fed: Arc<AtomicU64>,
    /// The position up to which it has also passed that on to its connections.
    posted: watch::Sender<u64>,
    /// That of the last entry whose effects it has begun to post. It changes only under the lock of `mailboxes`.
    position: AtomicU64,
    mailboxes: Mutex<Mailboxes>,
}

/// The channels have no bound of their own. The delivery window, and the bytes that a session may have in flight, do.
#[derive(Default)]
struct Mailboxes {
    open: BTreeMap<Serial, Address>,
    closed_for: Option<Error>,
    /// Oldest first.
    departed: LinkedHashMap<Serial, Actor>,
}

/// Where one connection's effects go.
struct Address {
    events: UnboundedSender<Event>,
    flow: Arc<Flow>,
    channels: Arc<ChannelTable>,
    lagging: Arc<ConsumersLagging>,
    /// Who it is, if it may change something.
    actor: Option<Actor>,
    /// How many of its channels have failed.
    failures: u64,
}

/// The events of one connection.
pub(crate) struct Mailbox {
    handle: Arc<EpochHandle>,
    pub flow: Arc<Flow>,
    pub channels: Arc<ChannelTable>,
    pub events: UnboundedReceiver<Event>,
    pub lagging: Arc<ConsumersLagging>,
}

impl EpochHandle {
    pub fn new(epoch: Epoch, commons: Arc<Commons>) -> Arc<Self> {
        let fed = Arc::<AtomicU64>::default();
        let acknowledged = fed.clone();
        let header =
            move |sequence| Entry::Batch { epoch, sequence, fed: acknowledged.load(Ordering::Relaxed) }.encode();
        let proposer = Proposer::new(header);
        let admission = Admission::new(proposer.clone());
        Arc::new(Self {
            epoch,
            proposer,
            admission,
            quotas: Quotas::default(),
            streams: SharedReads::default(),
            replies: ReplyRoutes::default(),
            position: AtomicU64::default(),
            commons,
            fed,
            posted: watch::Sender::default(),
            mailboxes: Mutex::default(),
        })
    }

    pub fn fed(&self) -> u64 {
        self.fed.load(Ordering::Relaxed)
    }

    pub fn mark_fed(&self, position: u64) {
        self.fed.fetch_max(position, Ordering::Relaxed);
    }

    pub fn mark_posted(&self, position: u64) {
        self.posted.send_modify(|posted| *posted = position.max(*posted));
    }

    pub async fn wait_until_posted(&self, position: u64) {
        self.posted.subscribe().wait_for(|posted| *posted >= position).await.map(drop).ok();
    }

    /// Has all that is submitted sent now, and waits until it is applied.
    pub async fn apply_submitted(self: &Arc<Self>, version: Version) {
        if self.admission.is_waiting() {
            let mailbox = self.open_mailbox();
            mailbox.submit_all(Vec::new(), version);
            mailbox.flow.progress.subscribe().wait_for(|progress| progress.applied > 0).await.map(drop).ok();
        }
    }

    pub fn next_serial(&self) -> Serial {
        Serial(self.commons.last_serial.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub fn open_mailbox(self: &Arc<Self>) -> Mailbox {
        let (serial, (sender, events)) = (self.next_serial(), unbounded_channel());
        let mut mailboxes = self.mailboxes.lock();
        if let Some(reason) = &mailboxes.closed_for {
            sender.send(Event::Closed(Some(reason.clone()))).ok();
        }
        let lagging = Arc::<ConsumersLagging>::default();
        let flow = Flow::new(serial);
        let channels = Arc::<ChannelTable>::default();
        mailboxes.open.insert(
            serial,
            Address {
                events: sender,
                flow: flow.clone(),
                channels: channels.clone(),
                lagging: lagging.clone(),
                actor: None,
                failures: 0,
            },
        );
        Mailbox { handle: self.clone(), flow, channels, events, lagging }
    }

    /// Opens a mailbox whose changes the audit log puts down to `actor`.
    pub fn open_mailbox_for(self: &Arc<Self>, actor: &Actor) -> Mailbox {
        let mailbox = self.open_mailbox();
        self.name_actor(mailbox.flow.serial, actor.clone());
        mailbox
    }

    pub fn name_actor(&self, connection: Serial, actor: Actor) {
        if let Some(address) = self.mailboxes.lock().open.get_mut(&connection) {
            address.actor = Some(actor);
        }
    }

    fn actor_of(&self, connection: Serial) -> Option<Actor> {
        let mailboxes = self.mailboxes.lock();
        let present = mailboxes.open.get(&connection).and_then(|address| address.actor.as_ref());
        present.or_else(|| mailboxes.departed.get(&connection)).cloned()
    }

    fn take_news(&self, news: News) {
        match news {
            News::Notice { notice, by } => {
                self.commons.audit.record(&by.and_then(|serial| self.actor_of(serial)).unwrap_or_default(), notice);
            }
            News::Quota { vhost, fullness, pause_ms } => {
                self.quotas.of(&vhost).update(fullness, Duration::from_millis(pause_ms));
            }
        }
    }

    /// Gives a connection any event that `decide` makes, and returns whether it has. No entry's effects are half posted
    /// meanwhile, so the event follows those of all that the connection has seen applied.
    pub fn post_own_if(&self, connection: Serial, decide: impl FnOnce() -> Option<Event>) -> bool {
        let mailboxes = self.mailboxes.lock();
        let Some(address) = mailboxes.open.get(&connection) else { return false };
        decide().map(|event| address.events.send(event).ok()).is_some()
    }

    /// Ends one connection for its front, which then drops its session.
    pub fn close(&self, connection: Serial, reason: Error) {
        self.post_own(connection, Event::Closed(Some(reason)));
    }

    /// Adds an event of the node's own to a connection's, after the whole of any entry.
    pub fn post_own(&self, connection: Serial, event: Event) {
        self.post_own_if(connection, || Some(event));
    }

    /// The same, unless [more](Self::failures_of) than `failures` of its channels have failed. Returns whether it has.
    pub fn post_own_unless_failed(&self, connection: Serial, failures: u64, event: Event) -> bool {
        let mailboxes = self.mailboxes.lock();
        let address = mailboxes.open.get(&connection).filter(|address| address.failures == failures);
        address.is_some_and(|address| address.events.send(event).is_ok())
    }

    /// How many of a connection's channels the machine has ended with an error, whether its front knows yet or not.
    pub fn failures_of(&self, connection: Serial) -> u64 {
        self.mailboxes.lock().open.get(&connection).map_or(0, |address| address.failures)
    }

    /// The position of the last entry that has come for this epoch. All that is posted from now on follows its effects.
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Acquire)
    }

    /// Passes on an entry's effects. `sequence` is that of the last applied batch.
    pub fn post(&self, mut effects: Vec<Effect>, sequence: u64, position: u64) {
        // First, so that a change is logged before it is answered, and a confirm does not let in more past a quota.
        for effect in effects.extract_if(.., |effect| matches!(effect.event, Event::ForNode(_))) {
            if let Event::ForNode(news) = effect.event {
                self.take_news(*news);
            }
        }
        let mut mailboxes = self.mailboxes.lock();
        self.position.fetch_max(position, Ordering::Release);
        // A connection must learn that it is behind before it has room to send more.
        for effect in &effects {
            let Event::Behind(is_behind) = effect.event else { continue };
            self.admission.mark_behind(effect.connection.serial, is_behind);
            if let Some(address) = mailboxes.open.get(&effect.connection.serial) {
                address.flow.progress.send_modify(|progress| progress.is_behind = is_behind);
            }
        }
        self.admission.mark_applied(sequence);
        for Effect { connection, event } in effects {
            match (mailboxes.open.get_mut(&connection.serial), event) {
                (None, _) | (_, Event::Behind(_)) => {}
                (Some(address), Event::ConsumersLagging(queues)) => address.lagging.record(sequence, queues),
                (Some(address), event) if !address.channels.note_event(&event) => {}
                (Some(address), event) => {
                    address.failures += u64::from(matches!(event, Event::On(_, ChannelEvent::Failed { .. })));
                    address.events.send(event).ok();
                }
            }
        }
    }

    /// Why its clients were closed, once they have been.
    pub fn end_reason(&self) -> Option<Error> {
        self.mailboxes.lock().closed_for.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.mailboxes.lock().closed_for.is_some()
    }

    pub fn end(&self, cause: &str) {
        let mut mailboxes = self.mailboxes.lock();
        if mailboxes.closed_for.is_none() {
            tracing::info!(epoch = %self.epoch, clients = mailboxes.open.len(), "closing all clients: {cause}");
            let reason = ErrorKind::Forced.because(cause);
            for address in mailboxes.open.values() {
                address.events.send(Event::Closed(Some(reason.clone()))).ok();
            }
            mailboxes.closed_for = Some(reason);
            self.quotas.release_all();
        }
    }

    /// Answers what clients have asked, closes them, and commits the acks that they had sent by then.
    pub async fn drain_clients(&self) {
        tokio::time::timeout(Duration::from_millis(500), self.hurry_until_idle()).await.ok();
        self.end("broker forced connection closure with reason 'shutdown'");
        until(|| self.mailboxes.lock().open.is_empty()).await;
        self.hurry_until_idle().await;
    }

    async fn hurry_until_idle(&self) {
        while !self.admission.is_idle() {
            self.proposer.hurry();
            tokio::time::sleep(POLL).await;
        }
    }
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(POLL).await;
    }
}

impl Mailbox {
    pub fn connection(&self) -> ConnectionId {
        ConnectionId { epoch: self.handle.epoch, serial: self.flow.serial }
    }

    /// Submits a command that belongs to no session. All those share the turns of one virtual host.
    pub fn submit(&self, command: Command, version: Version) {
        self.submit_all(vec![command], version);
    }

    pub fn submit_all(&self, commands: Vec<Command>, version: Version) {
        let (flow, bytes) = (self.flow.clone(), commands.iter().map(Command::size).sum());
        let parcel = Parcel { flow, commands, bytes, flush: Flush::Now, version, reservations: Vec::new() };
        self.handle.admission.submit(&VhostName::default(), parcel);
    }

    pub async fn administer(&mut self, administration: Administration, version: Version) -> Result<Change, Error> {
        self.submit(Command::Administer(Box::new(administration)), version);
        self.administered().await
    }

    /// Waits for the answer to an administrative command.
    pub async fn administered(&mut self) -> Result<Change, Error> {
        match self.next().await {
            Event::Administered(result) => result,
            _ => Err(crate::unavailable("this node lost its majority: the change may or may not have been made")),
        }
    }

    pub async fn next(&mut self) -> Event {
        self.events.recv().await.expect("the handle keeps the sender until the mailbox is dropped")
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        let mut mailboxes = self.handle.mailboxes.lock();
        if let Some(actor) = mailboxes.open.remove(&self.flow.serial).and_then(|address| address.actor) {
            mailboxes.departed.insert(self.flow.serial, actor);
            if mailboxes.departed.len() > DEPARTED_ACTORS {
                mailboxes.departed.pop_front();
            }
        }
    }
}
