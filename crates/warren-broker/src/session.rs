//! One client's connection to the machine, whatever its protocol.
//!
//! Requests gather until [`Session::flush`], and their results come back as [`Events`], in order.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::Either;
use tokio::time::Instant;
use warren_core::command::{ClientInfo, Command, Request, Scope, Settle, Verdict};
use warren_core::effect::Event;
use warren_core::{Epoch, Error, Name, Serial, Version, limits};
use warren_raft::Haste;

use crate::metrics::{METRICS, Presence};
use crate::permit::Permit;
use crate::tenure::{Mailbox, Tenure};
use crate::yielding::{Published, Yielding};
use crate::{Broker, Login};

/// Past this much that is submitted and not yet applied, the front must stop reading from the client.
const IN_FLIGHT_BYTES: usize = 2 << 20;

pub struct Session {
    broker: Arc<Broker>,
    tenure: Arc<Tenure>,
    serial: Serial,
    permit: Permit,
    gathered: Vec<Command>,
    /// Of what is gathered.
    haste: Haste,
    /// What is gathered waits until the cluster has switched to this version.
    awaited_version: Option<Version>,
    in_flight: VecDeque<Submitted>,
    in_flight_bytes: usize,
    yielding: Yielding,
    crowded: bool,
    /// Deliveries that are written, and not yet given back to the window.
    written_cost: u64,
    presence: Option<Presence>,
}

struct Submitted {
    /// Of the batch that holds it.
    sequence: u64,
    bytes: usize,
    publishes: u64,
    published: Published,
    at: Instant,
}

/// Starts with [`Event::Opened`] unless the session is refused, and ends with [`Event::Closed`].
pub struct Events(Mailbox);

impl Broker {
    /// Requests may follow at once. If the virtual host is refused, they are dropped.
    pub fn open(self: &Arc<Self>, login: &Login, vhost: Name) -> Result<(Session, Events), Error> {
        let tenure = self.tenure()?;
        let mailbox = tenure.open_mailbox();
        let open = Command::Open { vhost: vhost.clone(), user: login.user().clone() };
        let mut session = Session {
            broker: self.clone(),
            serial: mailbox.serial(),
            tenure,
            gathered: Vec::new(),
            haste: Haste::Urgent,
            awaited_version: None,
            permit: Permit::new(login.user().clone(), vhost),
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            yielding: Yielding::new(mailbox.outran.clone()),
            crowded: false,
            written_cost: 0,
            presence: None,
        };
        session.gather(open);
        Ok((session, Events(mailbox)))
    }
}

impl Events {
    pub async fn next(&mut self) -> Event {
        self.0.next().await
    }

    /// The next event, if there is one already.
    pub fn ready(&mut self) -> Option<Event> {
        self.0.events.try_recv().ok()
    }
}

impl Session {
    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    pub fn epoch(&self) -> Epoch {
        self.tenure.epoch
    }

    pub fn vhost(&self) -> &Name {
        &self.permit.vhost
    }

    pub(crate) fn permit(&mut self) -> &Permit {
        self.permit.refreshed(&self.broker.host)
    }

    /// A number for a new consumer.
    pub fn next_serial(&self) -> Serial {
        self.tenure.next_serial()
    }

    /// For the commands about the connection itself, so one that the cluster cannot take ends it.
    fn gather(&mut self, command: Command) {
        if self.broker.version() < self.broker.host.newest
            && let Err(error) = self.require_version(command.needs())
        {
            return self.tenure.close(self.serial, error);
        }
        self.gathered.push(command);
        self.haste = Haste::Urgent;
    }

    /// Has the client show in lists and metrics.
    pub fn introduce(&mut self, client: ClientInfo) {
        self.gather(Command::Introduce(Box::new(client)));
        self.presence = Some(METRICS.enter_connection());
    }

    /// `number` is what the client knows it by.
    pub fn open_channel(&mut self, number: u16) -> Serial {
        let channel = self.next_serial();
        self.gather(Command::OpenChannel(channel, number));
        channel
    }

    /// Whether the user may make the request, and the cluster can take it.
    pub fn check(&mut self, request: &Request) -> Result<(), Error> {
        self.permit().check_request(request)?;
        if self.broker.version() < self.broker.host.newest {
            self.require_version(request.needs())?;
        }
        Ok(())
    }

    /// Has the cluster switch to `version`, and holds later requests back until it has. The error names the members
    /// that are in the way. If one turns out to be only now, the session is closed with that error.
    pub fn require_version(&mut self, version: Version) -> Result<(), Error> {
        if version <= self.awaited_version.unwrap_or_default().max(self.broker.version()) {
            return Ok(());
        }
        self.broker.check_can_switch_to(version)?;
        self.flush();
        (self.awaited_version, self.crowded) = (Some(version), true);
        let (broker, tenure, serial) = (self.broker.clone(), self.tenure.clone(), self.serial);
        tokio::spawn(async move {
            if let Err(error) = broker.switch_to(version).await {
                tenure.close(serial, error);
            }
        });
        Ok(())
    }

    /// If requests wait for a switch, what to wait for before flushing again.
    pub(crate) fn awaited_switch(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        self.awaited_version.map(|version| self.broker.has_switched_to(version))
    }

    /// Fails, and sends nothing, if the user may not make the request.
    pub fn request(&mut self, channel: Serial, request: Request) -> Result<(), Error> {
        self.request_with(Haste::Urgent, channel, request)
    }

    pub fn request_with(&mut self, haste: Haste, channel: Serial, request: Request) -> Result<(), Error> {
        self.check(&request)?;
        if haste == Haste::Urgent {
            self.haste = haste;
        }
        if let Request::Publish(publish) = &request {
            self.yielding.gather(publish.content.body.len());
            self.crowded |= self.yielding.must_wait();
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
        Ok(())
    }

    /// Reports that a delivery has left this node, or has been dropped with its channel.
    pub fn refill(&mut self, cost: u64) {
        self.written_cost += cost;
    }

    /// Asks for [`Event::Closed`], which comes once everything before it is done.
    pub fn close(&mut self) {
        self.gather(Command::Close);
    }

    pub fn flush(&mut self) {
        let version = self.broker.version();
        self.awaited_version.take_if(|awaited| *awaited <= version);
        if self.awaited_version.is_some() {
            return;
        }
        // What is left unreported is too little to close the window.
        if self.written_cost >= limits::DELIVERY_WINDOW_BYTES / 4 {
            let cost = std::mem::take(&mut self.written_cost);
            self.gather(Command::Refill(cost));
        }
        if !self.gathered.is_empty() {
            let (sequence, bytes) = self.tenure.submit(self.serial, &self.gathered, self.haste, version);
            self.haste = Haste::Leisurely;
            let publishes = METRICS.count_publishes(&self.gathered);
            self.gathered.clear();
            self.gathered.shrink_to(64);
            let published = self.yielding.submit();
            self.in_flight.push_back(Submitted { sequence, bytes, publishes, published, at: Instant::now() });
            self.in_flight_bytes += bytes;
        }
        let applied = self.tenure.proposer.applied();
        while let Some(done) = self.in_flight.pop_front_if(|submitted| submitted.sequence <= applied) {
            self.in_flight_bytes -= done.bytes;
            self.yielding.finish(done.published);
            METRICS.count_confirm_time(done.publishes, done.at);
        }
        self.yielding.look(applied);
        // A quiet client is let through even when the node is full, so that floods cannot starve it.
        let node_is_full = !self.in_flight.is_empty() && !self.tenure.proposer.has_room();
        self.crowded = self.in_flight_bytes >= IN_FLIGHT_BYTES || self.yielding.must_wait() || node_is_full;
    }

    /// Whether the front must stop taking requests from its client, and flush.
    pub fn is_crowded(&self) -> bool {
        self.crowded
    }

    /// If it is crowded, what to wait for before flushing again.
    pub fn backpressure(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        if let Some(switch) = self.awaited_switch() {
            return Some(Either::Left(switch));
        }
        let oldest = self.in_flight.front().filter(|_| self.crowded)?.sequence;
        let proposer = self.tenure.proposer.clone();
        Some(Either::Right(async move { proposer.wait_applied(oldest).await }))
    }
}

fn continues(last: &Settle, next: &Settle) -> bool {
    (last.verdict, next.verdict) == (Verdict::Ack, Verdict::Ack)
        && matches!(last.scope, Scope::From(_))
        && last
            .tag
            .checked_add(1)
            .is_some_and(|following| next.scope == Scope::From(following) && next.tag >= following)
}

impl Drop for Session {
    fn drop(&mut self) {
        // Nothing that has waited for a switch is done without it.
        if self.awaited_version.take().is_some() {
            self.gathered.clear();
        }
        // Otherwise the end of the epoch closes it, and the machine knows that the client did not choose to leave.
        if !self.tenure.has_ended() {
            self.close();
        }
        self.flush();
    }
}
