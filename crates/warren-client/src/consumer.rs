//! A consumer that resumes on another node when its own fails.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::Stream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;
use warren_proto::consume_request::{Ack, Action, Nack, Start, Stop};
use warren_proto::{ConsumeRequest, Message};

use crate::Error;
use crate::mailbox::{self, Mailbox};
use crate::nodes::{Nodes, Tries};

const ACKS_PER_REQUEST: usize = 1000;
const LONGEST_DELAY: Duration = Duration::from_hours(24 * 3650);

/// A stream of deliveries. It ends after an error, which is one that trying again has not cured.
///
/// What is unacked when it is dropped, or when its node fails, is delivered again, perhaps to this very consumer.
pub struct Consumer {
    /// The deliveries that have arrived and not yet been taken. The prefetch bounds them.
    batches: mpsc::UnboundedReceiver<Result<Vec<warren_proto::Delivery>, Error>>,
    batch: std::vec::IntoIter<warren_proto::Delivery>,
    settlements: mailbox::Sender<Action>,
    task: JoinHandle<Result<(), Error>>,
}

/// A message that is this consumer's until it is acked, requeued or discarded.
#[derive(Debug)]
pub struct Delivery {
    pub message: Message,
    /// It may have been delivered before.
    pub redelivered: bool,
    /// 1 for the first delivery of the message.
    pub attempt: u32,
    ack_id: String,
    settlements: Arc<Mailbox<Action>>,
}

impl Delivery {
    /// Says that the message is done with. [`Consumer::close`] waits until the broker knows.
    pub fn ack(self) {
        self.settlements.add(|actions| match actions.last_mut() {
            Some(Action::Ack(run)) if run.ack_ids.len() < ACKS_PER_REQUEST => run.ack_ids.push(self.ack_id),
            _ => actions.push(Action::Ack(Ack { ack_ids: vec![self.ack_id] })),
        });
    }

    /// Returns the message to its place in the queue, after the queue's backoff if it has one.
    pub fn requeue(self) {
        self.nack(Nack::default());
    }

    /// Returns the message to its place in the queue after `delay`, which is cut to ten years.
    pub fn retry_after(self, delay: Duration) {
        self.nack(Nack { delay: delay.min(LONGEST_DELAY).try_into().ok(), ..Nack::default() });
    }

    /// Dead-letters the message, or drops it if the queue has no dead-letter exchange.
    pub fn discard(self) {
        self.nack(Nack { discard: true, ..Nack::default() });
    }

    fn nack(self, terms: Nack) {
        self.settlements.add(|actions| actions.push(Action::Nack(Nack { ack_ids: vec![self.ack_id], ..terms })));
    }
}

impl Consumer {
    pub(crate) fn start(nodes: Arc<Nodes>, start: Start) -> Self {
        let (outbox, batches) = mpsc::unbounded_channel();
        let (settlements, inbox) = mailbox::open();
        let task = Task { start, outbox, inbox, stopping: false };
        Self {
            batches,
            batch: Default::default(),
            settlements,
            task: tokio::spawn(async move { task.run(nodes.tries()).await }),
        }
    }

    /// Stops consuming, and waits until every ack so far is final. After an error, some may not be.
    pub async fn close(self) -> Result<(), Error> {
        drop(self.settlements);
        self.task.await.map_err(|error| Error::new(Code::Cancelled, error.to_string()))?
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(warren_proto::Delivery { ack_id, redelivered, message, attempt }) = self.batch.next() {
                let (message, settlements) = (message.unwrap_or_default(), self.settlements.mailbox().clone());
                return Poll::Ready(Some(Ok(Delivery { message, redelivered, attempt, ack_id, settlements })));
            }
            match ready!(self.batches.poll_recv(context)?) {
                Some(batch) => self.batch = batch.into_iter(),
                None => return Poll::Ready(None),
            }
        }
    }
}

struct Task {
    start: Start,
    outbox: mpsc::UnboundedSender<Result<Vec<warren_proto::Delivery>, Error>>,
    /// Closes with the consumer.
    inbox: mailbox::Receiver<Action>,
    stopping: bool,
}

impl Task {
    async fn run(mut self, mut tries: Tries<'_>) -> Result<(), Error> {
        loop {
            let Err(error) = self.stream(&mut tries).await else { return Ok(()) };
            let moved_on = if self.inbox.is_closed() { Err(error) } else { tries.move_on(error).await };
            if let Err(error) = moved_on {
                self.outbox.send(Err(error.clone())).ok();
                return Err(error);
            }
        }
    }

    async fn stream(&mut self, tries: &mut Tries<'_>) -> Result<(), Error> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let send = |action| requests.send(ConsumeRequest { action: Some(action) }).unwrap_or_default();
        send(Action::Start(self.start.clone()));
        let mut responses =
            tries.node().messaging().consume(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        loop {
            tokio::select! {
                response = responses.message() => match response? {
                    Some(response) => {
                        tries.succeed();
                        self.outbox.send(Ok(response.deliveries)).ok();
                    }
                    None if self.stopping => return Ok(()),
                    None => return Err(Error::new(Code::Unavailable, "the broker ended the stream")),
                },
                settlements = self.inbox.take(), if !self.stopping => {
                    self.stopping = settlements.is_none();
                    for action in settlements.unwrap_or_else(|| vec![Action::Stop(Stop {})]) {
                        send(action);
                    }
                }
            }
        }
    }
}
