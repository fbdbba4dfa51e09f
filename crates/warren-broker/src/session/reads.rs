//! Answering requests that change nothing from this node's replica, after a read barrier.
//!
//! A request that may be such a *read* waits here. It goes to the log after all if the replica has no answer for it, or
//! as soon as any [work](super::early) follows it. So nothing ever waits behind a read, and the order is kept.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, Event, Reply};
use warren_core::{ConnectionId, GroupId, Opening, Serial};
use warren_raft::Flush;

use super::Session;
use crate::epoch_handle::EpochHandle;
use crate::groups::Source;
use crate::metrics::METRICS;
use crate::replica::LocalReplica;

/// The most reads that wait. A longer pipeline goes to the log, where it shares one fsync and takes its turns.
const MOST_READS: usize = 64;
/// How long a replica gets. One that takes longer has fallen behind, or has no leader.
const READ_TIME: Duration = Duration::from_secs(1);

/// One reply for each request, or `None` if they must all go to the log.
type Replies = Option<Vec<Reply>>;

/// A session's reads. They come after all that it has gathered.
#[derive(Default)]
pub(super) struct Reads {
    waiting: Vec<(Serial, Request)>,
    /// The attempt to answer the first of them.
    attempt: Option<Shared<BoxFuture<'static, Replies>>>,
}

impl Reads {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// If an attempt is under way, what to wait for before flushing again.
    pub fn end_of_attempt(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        self.attempt.clone().map(|attempt| attempt.map(drop))
    }
}

/// Some requests of one connection, to be put to a replica.
struct Attempt {
    replica: Arc<LocalReplica>,
    epoch_handle: Arc<EpochHandle>,
    connection: ConnectionId,
    opening: Arc<Opening>,
    requests: Vec<(Serial, Request)>,
}

impl Attempt {
    /// Asks the replica as it is.
    async fn ask(self: &Arc<Self>) -> Replies {
        let attempt = self.clone();
        let now_ms = self.replica.group().now_ms();
        let answer = move |machine: &warren_core::Machine| -> Replies {
            let Self { connection, opening, requests, .. } = &*attempt;
            let reply = |(channel, request): &(Serial, Request)| {
                machine.reply_without_change(*connection, opening, *channel, request, now_ms)
            };
            requests.iter().map(reply).collect()
        };
        self.replica.query(answer).await
    }

    async fn run(self: Arc<Self>) -> Replies {
        // What plainly needs the log does not wait for a barrier first.
        self.ask().await?;
        self.replica.raft.read_barrier().await;
        let replies = self.ask().await?;
        // A reply follows the events of all earlier entries. The catalog posts those as it applies them.
        if let Some(feeds) = &self.replica.machine.feeds {
            self.epoch_handle.wait_until_posted(feeds.last_position(self.connection.epoch)?).await;
        }
        Some(replies)
    }
}

impl Session {
    /// Keeps the request as a read, or gives it back.
    #[inline]
    pub(super) fn take_read(&mut self, channel: Serial, request: Request) -> Option<Request> {
        if !(request.may_change_nothing() && self.reads.waiting.len() < MOST_READS && self.may_skip_log()) {
            return Some(request);
        }
        self.reads.waiting.push((channel, request));
        None
    }

    pub(super) fn send_reads_to_log(&mut self) {
        for (channel, request) in std::mem::take(&mut self.reads).waiting {
            self.gather_request(Flush::Now, channel, request);
        }
    }

    /// Passes on the result of an attempt that has ended, and begins the next.
    #[inline]
    pub(super) fn continue_reads(&mut self) {
        if self.reads.is_empty() {
            return;
        }
        match self.reads.attempt.as_ref().map(|attempt| attempt.peek().cloned()) {
            None => {}
            Some(None) => return,
            Some(Some(None)) => return self.send_reads_to_log(),
            Some(Some(Some(replies))) => self.answer_reads(replies),
        }
        if self.reads.is_empty() {
            return;
        }
        match self.begin_attempt(self.reads.waiting.clone()) {
            Some(attempt) => self.reads.attempt = Some(attempt.boxed().shared()),
            None => self.send_reads_to_log(),
        }
    }

    fn answer_reads(&mut self, replies: Vec<Reply>) {
        self.reads.attempt = None;
        for ((channel, request), reply) in self.reads.waiting.drain(..replies.len()).zip(replies) {
            // As in the machine, a channel that has ended answers nothing.
            let event = || self.channels.is_open(channel).then(|| Event::On(channel, ChannelEvent::Replied(reply)));
            if !self.epoch_handle.post_own_if(self.flow.serial, event) {
                continue;
            }
            match request {
                Request::DeclareQueue(_) => METRICS.queues_declared.inc(),
                Request::Get { .. } => {
                    METRICS.got_empty.inc();
                    self.readers.counts.count_empty_get(channel, self.broker.now_ms());
                }
                _ => {}
            }
        }
    }

    /// The replies that the requests would have now, if none of them would change anything. They count as no use.
    pub(crate) async fn look_ahead(&mut self, channel: Serial, requests: Vec<Request>) -> Option<Vec<Reply>> {
        if !self.may_skip_log() || !requests.iter().all(|request| self.check(request).is_ok()) {
            return None;
        }
        let attempt = self.begin_attempt(requests.into_iter().map(|request| (channel, request)).collect())?;
        attempt.await
    }

    /// `None` if this node has no replica that keeps up. The attempt is a task, so that it keeps no place in the
    /// machine's queue while the front does something else.
    fn begin_attempt(&self, requests: Vec<(Serial, Request)>) -> Option<impl Future<Output = Replies> + Send + use<>> {
        let replica = match self.epoch().group() {
            GroupId::CATALOG => self.broker.catalog.clone(),
            group => match self.broker.any_source(group)? {
                Source::Local(replica) => replica,
                Source::Remote(..) => return None,
            },
        };
        let attempt = Arc::new(Attempt {
            replica,
            epoch_handle: self.epoch_handle.clone(),
            connection: self.id(),
            opening: self.opening.clone(),
            requests,
        });
        let task = AbortOnDropHandle::new(tokio::spawn(timeout(READ_TIME, attempt.run())));
        Some(async move { task.await.ok()?.ok()? })
    }
}
