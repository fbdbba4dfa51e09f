//! Publishing with confirms, for fronts whose clients have no channels of their own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::OptionFuture;
use tokio::sync::watch;
use warren_core::command::{Administration, ClientInfo, Request};
use warren_core::effect::{ChannelEvent, Outcome};
use warren_core::spec::Fullness;
use warren_core::{Error, ErrorKind, GroupId, QueueName, VhostName};

use crate::call_session::channel_event;
use crate::exported::Exported;
use crate::memory::Reservation;
use crate::metrics::METRICS;
use crate::quota::Quota;
use crate::{Alarms, Broker, CallSession, ChannelMetrics, Incoming, Login};

/// A client that takes no outcomes may publish no more, past this many.
const UNTAKEN_OUTCOMES: usize = 4 * Publisher::MESSAGES_PER_BATCH;

/// Publishes to one virtual host: a single message, or a stream of batches whose outcomes come back in order.
pub struct Publisher {
    call: CallSession,
    alarms: watch::Receiver<Alarms>,
    fullness: watch::Receiver<Fullness>,
    /// Whether there was an alarm, or the virtual host was full, at the last flush.
    blocked: bool,
    /// How many messages each unanswered batch has.
    batch_sizes: VecDeque<usize>,
    outcomes: VecDeque<Outcome>,
    /// Only a stream counts as a channel.
    _metrics: Option<ChannelMetrics>,
}

/// A message that has passed its checks, and can go in a batch.
pub struct PreparedMessage(Request);

impl PreparedMessage {
    pub(crate) fn size(&self) -> usize {
        if let Request::Publish(publish) = &self.0 { publish.size() } else { 0 }
    }

    /// Makes the message persistent, whatever its properties say.
    pub fn make_persistent(&mut self) {
        if let Request::Publish(publish) = &mut self.0 {
            publish.persistent = true;
        }
    }

    /// Sets the delay, in place of any that its headers give.
    pub fn set_delay_ms(&mut self, delay_ms: u64) {
        if let Request::Publish(publish) = &mut self.0 {
            publish.delay_ms = delay_ms;
        }
    }
}

impl Broker {
    /// The alarms that block a virtual host. With none named, those that block every one.
    fn blocking_alarms(&self, vhost: Option<&str>) -> Option<watch::Receiver<Alarms>> {
        match vhost {
            Some(vhost) => Some(self.alarms_in(vhost)),
            None => self.placement().groups.is_empty().then(|| self.alarms()),
        }
    }

    /// What this node knows of a virtual host's quotas.
    fn quota_of(&self, vhost: &str) -> Option<Arc<Quota>> {
        let handle = match self.group_of(vhost) {
            GroupId::CATALOG => self.epoch_handle().ok(),
            group => self.gateway(group)?.epoch(),
        };
        handle?.quotas.find(vhost)
    }

    /// Checks the user's access, and makes sure that this node knows whether the virtual host is full. That takes an
    /// entry, once in each epoch. If its group is down, the publish that follows says so.
    pub async fn learn_quota(&self, login: &Login, vhost: &VhostName) -> Result<(), Error> {
        self.check_access(login, vhost, &[])?;
        if self.access().vhost(vhost).is_some_and(|spec| spec.max_bytes.is_some())
            && let Ok(handle) = self.epoch_for(vhost).await
            && let quota = handle.quotas.of(vhost)
            && !quota.is_known.load(Ordering::Relaxed)
        {
            let remind = Administration::RemindOfQuota(vhost.clone());
            let is_known = handle.open_mailbox().administer(remind, self.version()).await.is_ok();
            quota.is_known.store(is_known, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Fails while an alarm or a quota blocks publishing to the virtual host, or with `None` to all.
    pub fn check_publishing(&self, vhost: Option<&str>) -> Result<(), Error> {
        match self.blocking_alarms(vhost).and_then(|alarms| alarms.borrow().reason()) {
            Some(reason) => Err(ErrorKind::Exhausted.because(format!("publishing is blocked: a node is {reason}"))),
            None => vhost
                .and_then(|vhost| Some(self.quota_of(vhost)?.check(vhost, self.publish_rate_of(vhost))))
                .unwrap_or(Ok(())),
        }
    }

    /// Whether an alarm or `max-bytes` blocks publishing. A stream waits for that, and takes its turns at the rate later.
    pub fn is_blocked(&self, vhost: Option<&str>) -> bool {
        let is_full = |vhost| self.quota_of(vhost).is_some_and(|quota| quota.fullness.borrow().holds_back(false));
        self.blocking_alarms(vhost).is_some_and(|alarms| alarms.borrow().reason().is_some())
            || vhost.is_some_and(is_full)
    }

    /// Waits while [`Self::is_blocked`].
    pub async fn wait_until_unblocked(&self, vhost: Option<&str>) {
        if let Some(mut alarms) = self.blocking_alarms(vhost) {
            alarms.wait_for(|alarms| alarms.reason().is_none()).await.map(drop).ok();
        }
        if let Some(quota) = vhost.and_then(|vhost| self.quota_of(vhost)) {
            quota.wait_for_room().await;
        }
    }

    /// Opens a [`Publisher`], whether or not there is an alarm.
    pub async fn publisher(self: &Arc<Self>, login: &Login, vhost: VhostName) -> Result<Publisher, Error> {
        let call = self.open_call(login, vhost.clone()).await?;
        self.learn_quota(login, &vhost).await?;
        Ok(Publisher {
            fullness: call.session.fullness(),
            call,
            alarms: self.alarms_in(&vhost),
            blocked: false,
            batch_sizes: VecDeque::new(),
            outcomes: VecDeque::new(),
            _metrics: None,
        })
    }
}

impl Publisher {
    /// The most messages that a front should put in one batch.
    pub const MESSAGES_PER_BATCH: usize = 65_536;

    pub fn vhost(&self) -> &VhostName {
        self.call.session.vhost()
    }

    /// Has the client show in lists and metrics, as a connection with one publishing channel.
    pub fn set_client_info(&mut self, client: ClientInfo) {
        self.call.session.set_client_info(client);
        let mut metrics = ChannelMetrics::open();
        metrics.mark_publisher();
        self._metrics = Some(metrics);
    }

    /// Publishes one message, and waits for its outcome. No batch may be under way.
    pub async fn publish_one(&mut self, message: Incoming) -> Result<Outcome, Error> {
        let message = self.prepare(message)?;
        self.submit(message)?;
        loop {
            if let ChannelEvent::Published { outcome, count } = self.call.next().await? {
                METRICS.count_confirmed(outcome, count);
                return Ok(outcome);
            }
        }
    }

    /// Checks a message's size and properties.
    pub fn prepare(&mut self, message: Incoming) -> Result<PreparedMessage, Error> {
        self.call.session.prepare(message, None).map(Request::Publish).map(PreparedMessage)
    }

    /// The same for an exported message, which goes straight into a queue.
    pub(crate) fn prepare_exported(&mut self, message: Exported, queue: QueueName) -> Result<PreparedMessage, Error> {
        self.call.session.prepare_exported(message, queue).map(Request::Publish).map(PreparedMessage)
    }

    /// Checks that the user may publish a message, so that a batch can be refused before any of it is submitted.
    pub fn check(&mut self, message: &PreparedMessage) -> Result<(), Error> {
        self.call.session.check(&message.0)
    }

    /// The most messages that one [turn](Self::take_turn) should be for.
    pub fn messages_per_turn(&mut self) -> usize {
        self.call.session.messages_per_turn()
    }

    /// Takes the [turn](crate::Session::take_turn) of the next messages at the virtual host's publish rate.
    pub fn take_turn(&mut self, messages: usize) -> Option<impl Future<Output = ()> + Send + use<>> {
        self.call.session.take_turn(messages)
    }

    /// Keeps a reservation until the message that is submitted next has been applied.
    pub fn keep_until_applied(&mut self, reservation: Reservation) {
        self.call.session.keep_until_applied(reservation);
    }

    /// Adds a message for the next flush. A batch may take several flushes.
    pub fn submit(&mut self, message: PreparedMessage) -> Result<(), Error> {
        self.call.request(message.0)?;
        METRICS.to_confirm.inc();
        Ok(())
    }

    /// Makes a batch of the `size` messages that have been submitted since the last batch.
    pub fn end_batch(&mut self, size: usize) {
        self.batch_sizes.push_back(size);
    }

    /// Sends the submitted messages on, and brings [`Self::has_room`] up to date.
    pub fn flush(&mut self) {
        self.call.session.flush();
        let is_full = self.fullness.borrow_and_update().holds_back(false);
        self.blocked = self.alarms.borrow_and_update().reason().is_some() || is_full;
    }

    /// Whether so much is under way that no more may be submitted before [`Self::progress`] and a flush.
    pub fn is_backpressured(&self) -> bool {
        self.call.session.must_wait()
    }

    /// Whether the front may read another batch from its client.
    pub fn has_room(&self) -> bool {
        let untaken = self.outcomes.len() + self.batch_sizes.len();
        !self.blocked && !self.is_backpressured() && untaken < UNTAKEN_OUTCOMES
    }

    /// Waits until there may be new outcomes, or room. It is cancel-safe. Outcomes from before an error can be taken.
    pub async fn progress(&mut self) -> Result<(), Error> {
        let backpressure = OptionFuture::from(self.call.session.backpressure());
        tokio::select! {
            biased;
            event = self.call.events.next() => {
                if let Some(ChannelEvent::Published { outcome, count }) = channel_event(event)? {
                    METRICS.count_confirmed(outcome, count);
                    self.outcomes.extend(std::iter::repeat_n(outcome, count as usize));
                }
            }
            Some(()) = backpressure => {}
            _ = self.alarms.changed(), if self.blocked => {}
            _ = self.fullness.changed(), if self.blocked => {}
        }
        Ok(())
    }

    /// Whether the outcomes of every batch have been taken.
    pub fn is_idle(&self) -> bool {
        self.batch_sizes.is_empty()
    }

    /// Whether every message of the oldest batch has its outcome.
    pub fn has_outcomes(&self) -> bool {
        self.batch_sizes.front().is_some_and(|size| *size <= self.outcomes.len())
    }

    /// Takes the outcomes of the oldest batch. [`Self::has_outcomes`] must hold.
    pub fn take_outcomes(&mut self) -> impl Iterator<Item = Outcome> {
        let size = self.batch_sizes.pop_front().unwrap_or(0);
        self.outcomes.drain(..size)
    }
}
