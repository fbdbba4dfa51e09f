//! One stream of publishes for a client. A batch is whatever has gathered meanwhile, and after a failure all that
//! is unconfirmed goes out again, in order.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use prost::Message as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;
use warren_proto::{Message, PublishRequest};

use crate::confirm::{Answerer, Confirm};
use crate::nodes::{Nodes, Tries};
use crate::{Error, mailbox};

const UNCONFIRMED_BYTES: usize = 16 << 20;
/// Counted for each message, beside its size.
const OVERHEAD_BYTES: usize = 512;
const BATCH_BYTES: usize = 512 << 10;

/// A batch that the task has yet to take, and that more messages may join. It is for one exchange, so that a missing
/// or forbidden one fails only its own messages.
struct OpenBatch {
    messages: Vec<Message>,
    answerer: Answerer,
    room: OwnedSemaphorePermit,
}

impl OpenBatch {
    fn takes(&self, message: &Message, size: usize) -> bool {
        let exchange = &self.messages[0].exchange;
        // glibc is slow to compare empty strings, whose pointers are to no memory, and the default exchange is one.
        let is_same_exchange =
            if exchange.is_empty() { message.exchange.is_empty() } else { *exchange == message.exchange };
        is_same_exchange && self.room.num_permits() + size <= BATCH_BYTES
    }
}

/// A batch that has been sent, and is kept until its answer.
struct Batch {
    request: Arc<PublishRequest>,
    answerer: Answerer,
    room: Arc<OwnedSemaphorePermit>,
}

impl Batch {
    /// Makes a batch of each message.
    fn split(self) -> Vec<Self> {
        let PublishRequest { vhost, messages } = Arc::unwrap_or_clone(self.request);
        let alone = |(message, answerer)| {
            let request = Arc::new(PublishRequest { vhost: vhost.clone(), messages: vec![message] });
            Self { request, answerer, room: self.room.clone() }
        };
        iter::zip(messages, self.answerer.split()).map(alone).collect()
    }
}

/// A handle to the task that publishes a client's messages. It bounds how much may be unconfirmed.
pub(crate) struct Publisher {
    queued: mailbox::Sender<OpenBatch>,
    room: Arc<Semaphore>,
}

impl Publisher {
    /// Starts the publishing task, which ends once the publisher is dropped and every message is answered.
    pub fn start(nodes: Arc<Nodes>) -> Self {
        let (queued, inbox) = mailbox::open();
        let task = Task { inbox, batches: VecDeque::new(), vhost: nodes.vhost.clone() };
        tokio::spawn(async move { task.run(nodes.tries()).await });
        Self { queued, room: Arc::new(Semaphore::new(UNCONFIRMED_BYTES)) }
    }

    pub async fn send(&self, message: Message) -> Confirm {
        let size = UNCONFIRMED_BYTES.min(message.encoded_len() + OVERHEAD_BYTES);
        let room = self.room.clone().acquire_many_owned(size as u32).await.expect("the semaphore is never closed");
        let confirm = self.queued.mailbox().add(|batches| match batches.last_mut() {
            Some(batch) if batch.takes(&message, size) => {
                batch.messages.push(message);
                batch.room.merge(room);
                batch.answerer.add()
            }
            _ => {
                let mut answerer = Answerer::default();
                let confirm = answerer.add();
                batches.push(OpenBatch { messages: vec![message], answerer, room });
                confirm
            }
        });
        confirm.unwrap_or_else(Confirm::stopped)
    }
}

struct Task {
    inbox: mailbox::Receiver<OpenBatch>,
    /// The unconfirmed batches.
    batches: VecDeque<Batch>,
    vhost: String,
}

impl Task {
    async fn run(mut self, mut tries: Tries<'_>) {
        loop {
            if self.batches.is_empty() {
                let Some(queued) = self.inbox.take().await else { return };
                self.keep(queued);
            }
            let Err(error) = self.stream(&mut tries).await else { return };
            if let Err(error) = tries.move_on(error).await {
                self.fail(&error);
            }
        }
    }

    /// Adds batches to the unconfirmed ones. Returns where they start.
    fn keep(&mut self, queued: Vec<OpenBatch>) -> usize {
        let start = self.batches.len();
        for OpenBatch { messages, answerer, room } in queued {
            let request = Arc::new(PublishRequest { vhost: self.vhost.clone(), messages });
            self.batches.push_back(Batch { request, answerer, room: Arc::new(room) });
        }
        start
    }

    fn send_from(&self, start: usize, requests: &mpsc::UnboundedSender<Arc<PublishRequest>>) {
        for batch in self.batches.range(start..) {
            requests.send(batch.request.clone()).ok();
        }
    }

    async fn stream(&mut self, tries: &mut Tries<'_>) -> Result<(), Error> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        self.send_from(0, &requests);
        let mut responses = tries.node().publish_stream(UnboundedReceiverStream::new(outgoing)).await?;
        let mut open = true;
        while open || !self.batches.is_empty() {
            tokio::select! {
                response = responses.message() => {
                    let response = response?.ok_or_else(|| Error::new(Code::Unavailable, "the broker ended the stream"))?;
                    tries.succeed();
                    if let Some(mut batch) = self.batches.pop_front() {
                        batch.answerer.answer(response.results.into_iter().map(Ok));
                    }
                }
                queued = self.inbox.take(), if open => match queued {
                    Some(queued) => {
                        let start = self.keep(queued);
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
        let has_several = |batch: &mut Batch| batch.request.messages.len() > 1;
        if error.code() == Code::InvalidArgument
            && let Some(batch) = self.batches.pop_front_if(has_several)
        {
            // None of them was published. One by one, only the invalid ones will fail.
            for alone in batch.split().into_iter().rev() {
                self.batches.push_front(alone);
            }
            return;
        }
        let at_fault = if error.is_transient() { self.batches.len() } else { self.batches.len().min(1) };
        for mut batch in self.batches.drain(..at_fault) {
            batch.answerer.answer(iter::repeat(Err(error.clone())));
        }
    }
}
