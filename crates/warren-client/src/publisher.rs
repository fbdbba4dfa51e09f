//! One stream of publishes for a client. A batch is whatever has gathered meanwhile, and after a failure all that
//! is unconfirmed goes out again, in order.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use prost::Message as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;
use warren_proto::{Message, PublishRequest, PublishResult};

use crate::nodes::{Nodes, Tries};
use crate::{Error, Outcome};

const UNCONFIRMED_BYTES: usize = 16 << 20;
/// Counted for each message, beside its size.
const OVERHEAD_BYTES: usize = 512;
const BATCH_BYTES: usize = 512 << 10;

/// A future that resolves to the outcome of a publish. The message is published whether or not this is awaited.
pub struct Confirm(oneshot::Receiver<Result<PublishResult, Error>>);

impl Confirm {
    /// Waits for the whole result, which also tells whether the message was a duplicate.
    ///
    /// One that the client has sent again, after the loss of a node, may be a duplicate of itself.
    pub async fn detailed(self) -> Result<PublishResult, Error> {
        self.0.await.unwrap_or_else(stopped)
    }
}

impl Future for Confirm {
    type Output = Result<Outcome, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|answer| answer.unwrap_or_else(stopped).map(|result| result.outcome()))
    }
}

fn stopped(_: oneshot::error::RecvError) -> Result<PublishResult, Error> {
    Err(Error::new(Code::Cancelled, "the runtime has stopped"))
}

struct Pending {
    message: Message,
    answer: oneshot::Sender<Result<PublishResult, Error>>,
    room: OwnedSemaphorePermit,
}

/// A handle to the task that publishes a client's messages. It bounds how much may be unconfirmed.
pub(crate) struct Publisher {
    line: mpsc::UnboundedSender<Pending>,
    room: Arc<Semaphore>,
}

impl Publisher {
    /// Starts the publishing task, which ends once the publisher is dropped and every message is answered.
    pub fn start(nodes: Arc<Nodes>) -> Self {
        let (line, inbox) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            Task { inbox, batches: VecDeque::new(), vhost: nodes.vhost.clone() }.run(nodes.tries()).await
        });
        Self { line, room: Arc::new(Semaphore::new(UNCONFIRMED_BYTES)) }
    }

    pub async fn send(&self, message: Message) -> Confirm {
        let size = UNCONFIRMED_BYTES.min(message.encoded_len() + OVERHEAD_BYTES);
        let room = self.room.clone().acquire_many_owned(size as u32).await.expect("the semaphore is never closed");
        let (answer, confirm) = oneshot::channel();
        self.line.send(Pending { message, answer, room }).ok();
        Confirm(confirm)
    }
}

struct Task {
    inbox: mpsc::UnboundedReceiver<Pending>,
    /// The unconfirmed batches. Each is for one exchange, so that a missing or forbidden one fails only its own
    /// messages.
    batches: VecDeque<Vec<Pending>>,
    vhost: String,
}

impl Task {
    async fn run(mut self, mut tries: Tries<'_>) {
        loop {
            if self.batches.is_empty() {
                let Some(first) = self.inbox.recv().await else { return };
                self.gather(first);
            }
            let Err(error) = self.stream(&mut tries).await else { return };
            if let Err(error) = tries.move_on(error).await {
                self.fail(&error);
            }
        }
    }

    /// Makes batches of the queued messages. Returns where the new batches start.
    fn gather(&mut self, first: Pending) -> usize {
        let (start, mut bytes) = (self.batches.len(), usize::MAX);
        for pending in std::iter::once(first).chain(std::iter::from_fn(|| self.inbox.try_recv().ok())) {
            bytes = bytes.saturating_add(pending.room.num_permits());
            match self
                .batches
                .back_mut()
                .filter(|batch| bytes <= BATCH_BYTES && batch[0].message.exchange == pending.message.exchange)
            {
                Some(batch) => batch.push(pending),
                None => {
                    bytes = pending.room.num_permits();
                    self.batches.push_back(vec![pending]);
                }
            }
        }
        start
    }

    fn send_from(&self, start: usize, requests: &mpsc::UnboundedSender<PublishRequest>) {
        for batch in self.batches.range(start..) {
            let messages = batch.iter().map(|pending| pending.message.clone()).collect();
            requests.send(PublishRequest { vhost: self.vhost.clone(), messages }).ok();
        }
    }

    async fn stream(&mut self, tries: &mut Tries<'_>) -> Result<(), Error> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        self.send_from(0, &requests);
        let mut responses =
            tries.node().messaging().publish_stream(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        let mut open = true;
        while open || !self.batches.is_empty() {
            tokio::select! {
                response = responses.message() => {
                    let response = response?.ok_or_else(|| Error::new(Code::Unavailable, "the broker ended the stream"))?;
                    tries.succeed();
                    for (pending, result) in self.batches.pop_front().into_iter().flatten().zip(response.results) {
                        pending.answer.send(Ok(result)).ok();
                    }
                }
                next = self.inbox.recv(), if open => match next {
                    Some(first) => {
                        let start = self.gather(first);
                        self.send_from(start, &requests);
                    }
                    None => open = false,
                },
            }
        }
        Ok(())
    }

    /// Fails the batches that an error affects. The broker answers every batch before the one at fault, and drops those
    /// after it.
    fn fail(&mut self, error: &Error) {
        let at_fault = if error.is_transient() { self.batches.len() } else { self.batches.len().min(1) };
        let failed: Vec<_> = self.batches.drain(..at_fault).flatten().collect();
        if error.code() == Code::InvalidArgument && failed.len() > 1 {
            // None of them was published. One by one, only the invalid ones will fail.
            failed.into_iter().rev().for_each(|pending| self.batches.push_front(vec![pending]));
        } else {
            failed.into_iter().for_each(|pending| pending.answer.send(Err(error.clone())).unwrap_or_default());
        }
    }
}
