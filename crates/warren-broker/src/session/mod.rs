//! One client's connection to the machine, whatever its protocol.
//!
//! Requests gather until [`Session::flush`], and their results come back as [`Events`], in order. Only what must
//! be stored waits for the log: `early` and `reads` answer the rest.

mod channel_metrics;
mod early;
mod events;
mod holds;
mod pacing;
mod reads;
mod replying;
mod submitting;
mod token;

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::Either;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use warren_core::command::{ClientInfo, Command, Request, Scope, Settle, Settlement};
use warren_core::spec::Fullness;
use warren_core::{ConnectionId, Epoch, Error, ErrorKind, Opening, Serial, Version, VhostName, limits};
use warren_raft::Flush;

use crate::admission::Flow;
use crate::audit::Actor;
use crate::channel_table::ChannelTable;
use crate::client_board::OwnClient;
use crate::doctor::Stay;
use crate::epoch_handle::EpochHandle;
use crate::memory::Reservation;
use crate::metrics::{ConnectionPresence, METRICS};
use crate::permissions::PermissionCache;
use crate::quota::Quota;
use crate::replies::Inbox;
use crate::seats::{HeldSeats, Seats};
use crate::streams::Readers;
use crate::yielding::Yielding;
use crate::{Broker, Login};
pub use channel_metrics::ChannelMetrics;
pub use events::Events;
use holds::Holds;
use reads::Reads;
use replying::Replier;
use submitting::Submitted;

/// The sending half of a client's connection. It passes on only what the user may do and the cluster's version can
/// take, and tells its front when too much is under way.
pub struct Session {
    broker: Arc<Broker>,
    epoch_handle: Arc<EpochHandle>,
    flow: Arc<Flow>,
    permissions: PermissionCache,
    opening: Arc<Opening>,
    channels: Arc<ChannelTable>,
    reads: Reads,
    /// The number of the last submission that has [work](early) in it, or will have.
    last_work: u64,
    /// Nothing has needed the machine to know of it yet. A call that only reads thus leaves nothing in the log.
    is_dormant: bool,
    /// Its [`Command::Close`] has been gathered.
    is_closed: bool,
    uses_only_log: bool,
    gathered: Vec<Command>,
    /// The memory for the large bodies among them.
    reservations: Vec<Reservation>,
    /// How urgent the gathered commands are.
    flush: Flush,
    /// What is gathered waits until these have ended.
    holds: Holds,
    /// The newest version that it has had the cluster switch to.
    awaited_version: Version,
    quota: Arc<Quota>,
    /// The publishes whose turn the front has waited for beforehand.
    prepaid: usize,
    /// The channels that it has opened before its client was known.
    unseated_channels: u64,
    /// Only a client that shows in lists counts against its user's limits.
    seats: Option<HeldSeats>,
    /// Whether the audit log can tell who this is. Most calls change nothing, and save that.
    is_named: bool,
    /// Closes it when its token expires.
    expiry: Option<AbortOnDropHandle<()>>,
    in_flight: VecDeque<Submitted>,
    in_flight_bytes: usize,
    /// How many submissions had been applied at the last flush.
    applied: u64,
    /// Whether the machine then had commands of this session waiting.
    is_behind: bool,
    yielding: Yielding,
    backpressured: bool,
    /// Deliveries that are written, and not yet given back to the window.
    written_cost: u64,
    readers: Arc<Readers>,
    inbox: Arc<Inbox>,
    replier: Replier,
    presence: Option<ConnectionPresence>,
    stay: Option<Box<Stay>>,
}

/// What a session is opened for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Publishing and consuming. It counts against its virtual host's `max-connections`.
    Client,
    Management,
}

impl Broker {
    /// Opens a session. Requests may follow at once. If the virtual host is refused, they are dropped.
    pub async fn open(self: &Arc<Self>, login: &Login, vhost: VhostName) -> Result<(Session, Events), Error> {
        self.open_for(Purpose::Client, login, vhost).await
    }

    pub(crate) async fn open_for(
        self: &Arc<Self>,
        purpose: Purpose,
        login: &Login,
        vhost: VhostName,
    ) -> Result<(Session, Events), Error> {
        login.check_unexpired()?;
        // The machine checks a stored user's access, but knows nothing of a token's or a link's.
        let by_token = !login.is_of_stored_user();
        if by_token && !login.has_access(&self.access(), &vhost) {
            return Err(login.refusal_in(ErrorKind::NotAllowed, &vhost));
        }
        let epoch_handle = self.epoch_for(&vhost).await?;
        let mailbox = epoch_handle.open_mailbox();
        // Version 1 cannot tell the two apart, and managing it must not bring a switch about.
        let for_management = purpose == Purpose::Management && self.version() >= Version::V2;
        let opening = Opening { vhost: vhost.clone(), user: login.user().clone(), by_token, for_management };
        let readers =
            Readers::new(self.clone(), epoch_handle.clone(), mailbox.flow.serial, vhost.clone(), login.user().clone());
        let inbox = Inbox::new(self.clone(), epoch_handle.clone(), mailbox.flow.serial, vhost.clone(), &readers);
        let mut session = Session {
            broker: self.clone(),
            flow: mailbox.flow.clone(),
            quota: epoch_handle.quotas.of(&vhost),
            epoch_handle,
            opening: Arc::new(opening),
            channels: mailbox.channels.clone(),
            reads: Reads::default(),
            last_work: 0,
            is_dormant: true,
            is_closed: false,
            uses_only_log: false,
            gathered: Vec::new(),
            reservations: Vec::new(),
            flush: Flush::Eventually,
            holds: Holds::default(),
            awaited_version: Version::default(),
            prepaid: 0,
            unseated_channels: 0,
            seats: None,
            is_named: false,
            expiry: None,
            permissions: self.permission_cache(login, vhost),
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            applied: 0,
            is_behind: false,
            yielding: Yielding::new(mailbox.lagging.clone()),
            backpressured: false,
            written_cost: 0,
            readers: readers.clone(),
            inbox: inbox.clone(),
            replier: Replier::default(),
            presence: None,
            stay: None,
        };
        session.gather_opening();
        session.close_at_expiry();
        Ok((session, Events::new(mailbox, inbox, readers)))
    }
}

impl Session {
    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch_handle.epoch
    }

    pub fn vhost(&self) -> &VhostName {
        self.permissions.vhost()
    }

    /// Refreshes the user's permissions, and returns them.
    pub(crate) fn current_permissions(&mut self) -> &PermissionCache {
        self.permissions.refresh(&self.broker);
        &self.permissions
    }

    /// A number for a new consumer.
    pub fn next_serial(&self) -> Serial {
        self.epoch_handle.next_serial()
    }

    /// Gathers a command about the connection itself. One that the cluster cannot take ends it.
    fn gather(&mut self, command: Command) {
        if self.broker.version() < self.broker.host.newest
            && let Err(error) = self.require_version(command.needs())
        {
            return self.hold_for(std::future::ready(Err(error)));
        }
        self.begin_work();
        self.gathered.push(command);
        self.flush = Flush::Now;
    }

    /// Has the client show in lists and metrics.
    pub fn set_client_info(&mut self, client: ClientInfo) {
        self.presence = Some(METRICS.enter_connection(&client.protocol));
        self.stay = Some(self.broker.churn.enter(self.login(), self.vhost().clone(), &client));
        let counts = self.readers.counts.clone();
        self.broker.clients.add(OwnClient {
            id: self.id(),
            vhost: self.vhost().clone(),
            client: client.clone(),
            counts,
        });
        self.name_actor();
        let seats = self.seats.insert(HeldSeats::new(self.broker.clone(), self.permissions.user().clone()));
        if let Some(check) = seats.take(Seats { connections: 1, channels: self.unseated_channels }) {
            self.hold_for(check);
        }
        self.gather_introduction(Command::SetClientInfo(Box::new(client)));
    }

    fn id(&self) -> ConnectionId {
        ConnectionId { epoch: self.epoch(), serial: self.flow.serial }
    }

    /// Counts one read from the client's own socket.
    pub fn count_received(&self, bytes: usize) {
        self.readers.counts.count_received(bytes);
    }

    /// Counts one write to it.
    pub fn count_sent(&self, bytes: usize) {
        self.readers.counts.count_sent(bytes);
    }

    fn name_actor(&mut self) {
        if !std::mem::replace(&mut self.is_named, true) {
            self.epoch_handle.name_actor(self.flow.serial, Actor::of(self.login()));
        }
    }

    /// Holds back what is gathered, and all that follows, until a check has passed. If it fails, the session is closed.
    fn hold_for(&mut self, check: impl Future<Output = Result<(), Error>> + Send + 'static) {
        let epoch_handle = self.epoch_handle.clone();
        let serial = self.flow.serial;
        self.backpressured = true;
        self.holds.add(async move {
            if let Err(error) = check.await {
                epoch_handle.close(serial, error);
                std::future::pending::<()>().await;
            }
        });
    }

    /// Whether requests are held back. A channel that has just been opened may then yet be refused.
    pub fn is_held(&self) -> bool {
        !self.holds.is_empty()
    }

    /// How the virtual host's stored bytes compare with its quota. The front must hold publishers back by it.
    pub fn fullness(&self) -> watch::Receiver<Fullness> {
        self.quota.fullness.subscribe()
    }

    /// Opens a channel. `number` is what the client knows it by.
    pub fn open_channel(&mut self, number: u16) -> Serial {
        let channel = self.next_serial();
        match self.seats.as_mut().map(|seats| seats.take(Seats { connections: 0, channels: 1 })) {
            None => self.unseated_channels += 1,
            Some(None) => {}
            Some(Some(check)) => {
                self.flush_without_attempt();
                self.hold_for(check);
            }
        }
        self.gather_channel_opening(channel, number);
        channel
    }

    /// Reports that the client is done with one of its channels, which then no longer counts against its user's limit.
    pub fn forget_channel(&mut self) {
        if let Some(seats) = &mut self.seats {
            seats.give_back_channel();
        }
    }

    /// Checks that the user may make the request, and has the cluster switch to any version that it needs.
    pub fn check(&mut self, request: &Request) -> Result<(), Error> {
        self.login().check_unexpired()?;
        self.current_permissions().check_request(request)?;
        if self.broker.version() < self.broker.host.newest {
            self.require_version(request.needs())?;
        }
        Ok(())
    }

    /// Has the cluster switch to `version`, and holds later requests back until it has. The error names the members
    /// that are in the way. If one turns out to be only now, the session is closed with that error.
    pub fn require_version(&mut self, version: Version) -> Result<(), Error> {
        if version <= self.awaited_version.max(self.broker.version()) {
            return Ok(());
        }
        self.broker.check_can_switch_to(version)?;
        self.flush();
        self.awaited_version = version;
        let broker = self.broker.clone();
        self.hold_for(async move {
            broker.switch_to(version).await?;
            broker.has_switched_to(version).await;
            Ok(())
        });
        Ok(())
    }

    /// If requests are held back or are being read, what to wait for before flushing again.
    pub fn release(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        let attempt = || {
            let of_reads = || self.reads.end_of_attempt().map(Either::Right);
            self.replier.answer().map(Either::Left).or_else(of_reads)
        };
        self.holds.first().map(Either::Left).or_else(|| attempt().map(Either::Right))
    }

    /// Gathers an urgent request. Fails, and sends nothing, if the user may not make the request.
    pub fn request(&mut self, channel: Serial, request: Request) -> Result<(), Error> {
        self.request_with(Flush::Now, channel, request)
    }

    /// Gathers a request, and says whether it may wait for a later batch.
    pub fn request_with(&mut self, flush: Flush, channel: Serial, request: Request) -> Result<(), Error> {
        self.check(&request)?;
        self.inbox.note_request(channel, &request);
        let Some(request) = self.readers.take_request(channel, request)? else { return Ok(()) };
        let request = self.permissions.mark_topic_keys(request);
        if !self.is_named && request.may_change_topology() {
            self.name_actor();
        }
        if matches!(request, Request::Publish(_) | Request::StagePublish(_)) {
            self.pace_publish();
        }
        let flush = self.replier.note_request(flush, &request);
        let Some(request) = self.answer_early(channel, request) else { return Ok(()) };
        let Some(request) = self.take_read(channel, request) else { return Ok(()) };
        let flush = if matches!(request, Request::Written(_)) { self.channels.written_flush() } else { flush };
        self.gather_request(flush, channel, request);
        Ok(())
    }

    fn gather_request(&mut self, flush: Flush, channel: Serial, request: Request) {
        self.begin_work();
        self.channels.note_request(channel, &request);
        self.flush = self.flush.max(flush);
        if let Request::Publish(publish) = &request {
            self.yielding.gather(publish.content.body.len());
            self.backpressured |= self.yielding.must_wait();
        }
        // Any other request is about as large as what the client sent for it just now.
        let bulky = matches!(request, Request::Commit { .. } | Request::Recover(_));
        match (self.gathered.last_mut(), request) {
            // Most consumers ack each message by itself and in order, so a run of those becomes one command.
            (Some(Command::On(last_channel, Request::Settle(last))), Request::Settle(next))
                if *last_channel == channel && continues(last, &next) =>
            {
                (last.tag, last.message) = (next.tag, next.message);
            }
            (Some(Command::On(last_channel, Request::Written(last))), Request::Written(next))
                if *last_channel == channel =>
            {
                *last = next
            }
            (_, request) => self.gathered.push(Command::On(channel, request)),
        }
        if bulky {
            self.flush();
        }
    }

    /// Keeps the memory for a large body until the request that follows has been applied.
    pub fn keep_until_applied(&mut self, reservation: Reservation) {
        self.reservations.push(reservation);
    }

    pub(crate) fn readers(&self) -> &Readers {
        &self.readers
    }

    /// Reports that a delivery has left this node, or has been dropped with its channel.
    pub fn refill(&mut self, cost: u64) {
        self.written_cost += self.readers.own.refill(cost);
    }

    /// Asks for [`Event::Closed`](warren_core::effect::Event::Closed), which comes once everything before it is done.
    pub fn close(&mut self) {
        self.readers.end();
        self.gather_closing();
    }
}

/// Whether `next` acks the tags right after those that `last` acks, and the two fit in one command.
fn continues(last: &Settle, next: &Settle) -> bool {
    (last.settlement, next.settlement) == (Settlement::Ack, Settlement::Ack)
        && matches!(last.scope, Scope::From(first) if next.tag.saturating_sub(first) < limits::SETTLED_AT_ONCE)
        && last
            .tag
            .checked_add(1)
            .is_some_and(|following| next.scope == Scope::From(following) && next.tag >= following)
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.presence.is_some() {
            self.broker.clients.remove(self.id());
        }
        self.readers.end();
        // Nothing that is held back is done without its release.
        if std::mem::take(&mut self.holds).remain() {
            self.gathered.clear();
            self.is_closed = false;
        }
        // Otherwise the end of the epoch closes it, and the machine knows that the client did not choose to leave.
        if !self.epoch_handle.has_ended() {
            self.gather_departure();
        }
        self.reads = Reads::default();
        self.flush_without_attempt();
    }
}
