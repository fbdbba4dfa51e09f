//! Pulling messages on lease, and settling deliveries by receipt.
//!
//! A client holds a receipt as an `ack_id`, which says where its delivery is held and from which queue. It is no
//! secret: what it names is settled only for a user who may read that queue.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use warren_core::command::{Consume, ConsumerKind, ReceiptAction, Receipts, Request, Settlement};
use warren_core::effect::{ChannelEvent, Delivery, Reply};
use warren_core::operation::{self, Operation, ReplyReader};
use warren_core::{Epoch, Error, ErrorKind, MessageId, QueueName, Serial};
use warren_format::token::{self, Receipt};
use warren_raft::Flush;

use crate::CallSession;

const ACK_IDS_PER_CALL: usize = 10_000;

/// What a client asks of [`CallSession::pull`].
pub struct PullSpec {
    pub queue: QueueName,
    /// Zero means one.
    pub max_messages: u32,
    /// How long to wait for the first message.
    pub wait: Duration,
    pub lease_ms: u64,
}

/// A delivery that goes back to its queue unless it is settled before its lease ends.
pub struct LeasedDelivery {
    pub delivery: Delivery,
    pub ack_id: String,
}

/// A run of receipts that has been submitted as one request.
pub(crate) struct SubmittedReceipts {
    tags: Vec<u64>,
    /// Reads which of the tags were stale.
    reader: ReplyReader<Vec<u64>>,
}

impl CallSession {
    /// Consumes until the first delivery, and leaves all that has come by then on lease.
    ///
    /// If it fails or is dropped before that, the session ends, and the messages go straight back. `keep` gets each
    /// delivery as it comes, so that the caller can put it in the memory budget while the lease is committed.
    pub async fn pull(mut self, spec: PullSpec, mut keep: impl FnMut(LeasedDelivery)) -> Result<(), Error> {
        let PullSpec { queue, max_messages, wait, lease_ms } = spec;
        if wait.is_zero() && self.has_nothing_to_pull(&queue).await {
            return Ok(());
        }
        let consumer = self.session.next_serial();
        let consume = Consume {
            consumer,
            queue: queue.clone(),
            tag: format!("pull-{consumer}").into(),
            prefetch: max_messages.max(1),
            auto_ack: false,
            exclusive: false,
            arguments: Default::default(),
            kind: ConsumerKind::Pull,
        };
        self.call(operation::consume(consume)).await?;
        let mut event = tokio::time::timeout(wait, self.next()).await.ok().transpose()?;
        let ending = vec![Request::Cancel(consumer), Request::Lease(lease_ms)];
        let mut awaited_replies = ending.len();
        self.request_all(Flush::Now, ending)?;
        loop {
            match event {
                Some(ChannelEvent::Delivered { delivery, .. }) => {
                    let ack_id = self.ack_id(&queue, &delivery);
                    keep(LeasedDelivery { delivery, ack_id });
                }
                Some(ChannelEvent::Cancelled(_)) => return Err(self.cancellation(queue).await),
                Some(ChannelEvent::Replied(_)) => awaited_replies -= 1,
                _ => {}
            }
            if awaited_replies == 0 {
                return Ok(());
            }
            event = Some(self.next().await?);
        }
    }

    /// Whether this node's replica shows that the queue is empty. With a consumer there, a pull might be refused.
    async fn has_nothing_to_pull(&mut self, queue: &QueueName) -> bool {
        let looks = vec![Request::InspectQueue(queue.clone()), Request::Get { queue: queue.clone(), auto_ack: false }];
        let replies = self.session.look_ahead(self.channel, looks).await;
        matches!(replies.as_deref(), Some([Reply::Queue { consumers: 0, .. }, Reply::Empty]))
    }

    /// Settles deliveries, or extends their leases. Returns the `ack_id`s that named no unsettled delivery.
    pub async fn settle_by_receipt(
        mut self,
        ack_ids: Vec<String>,
        action: ReceiptAction,
    ) -> Result<Vec<String>, Error> {
        let runs = self.submit_receipts(&ack_ids, action, Flush::Now)?;
        let mut ack_ids = ack_ids.into_iter();
        let mut stale_ack_ids = Vec::new();
        for SubmittedReceipts { tags, reader } in runs {
            let reply = self.reply().await?;
            let mut stale_tags = reader.read(reply)?;
            stale_tags.sort_unstable();
            for (tag, ack_id) in tags.iter().zip(&mut ack_ids) {
                if stale_tags.binary_search(tag).is_ok() {
                    stale_ack_ids.push(ack_id);
                }
            }
        }
        Ok(stale_ack_ids)
    }

    /// The `ack_id` of a delivery on this session's channel.
    pub(crate) fn ack_id(&self, queue: &QueueName, delivery: &Delivery) -> String {
        let receipt = Receipt {
            queue: queue.clone().into(),
            epoch: self.session.epoch().0,
            channel: self.channel.0,
            tag: delivery.tag,
            message: delivery.message.0,
        };
        BASE64_URL_SAFE_NO_PAD.encode(token::encode(&receipt))
    }

    /// Makes one request for each run of receipts. If one is malformed or forbidden, none is made.
    pub(crate) fn submit_receipts(
        &mut self,
        ack_ids: &[String],
        action: ReceiptAction,
        flush: Flush,
    ) -> Result<Vec<SubmittedReceipts>, Error> {
        let mut requests = Vec::new();
        let mut submitted = Vec::new();
        for run in decode_runs(ack_ids, action)? {
            let tags = run.deliveries.iter().map(|(tag, _)| *tag).collect();
            let Operation { request, reader } = operation::settle_by_receipt(run);
            requests.push(request);
            submitted.push(SubmittedReceipts { tags, reader });
        }
        self.request_all(flush, requests)?;
        Ok(submitted)
    }
}

/// Decodes `ack_id`s, and joins neighbours that come from the same queue and channel.
fn decode_runs(ack_ids: &[String], action: ReceiptAction) -> Result<Vec<Receipts>, Error> {
    if ack_ids.len() > ACK_IDS_PER_CALL {
        return Err(ErrorKind::Invalid.because(format!("ack_ids: may be at most {ACK_IDS_PER_CALL}")));
    }
    // A nack may copy its message to a dead-letter queue, so each is a command, and the machine can pace them.
    let mergeable = !matches!(action, ReceiptAction::Settle(Settlement::Nack { .. }) | ReceiptAction::Retry { .. });
    let mut runs = Vec::<Receipts>::new();
    let mut buffer = Vec::new();
    for (index, ack_id) in ack_ids.iter().enumerate() {
        let receipt = decode_receipt(ack_id, &mut buffer)
            .ok_or_else(|| ErrorKind::Invalid.because(format!("ack_ids[{index}]: is no ack_id")))?;
        let queue = QueueName::from(receipt.queue);
        let epoch = Epoch(receipt.epoch);
        let channel = Serial(receipt.channel);
        let delivery = (receipt.tag, MessageId(receipt.message));
        match runs.last_mut() {
            Some(run) if mergeable && (&run.queue, run.epoch, run.channel) == (&queue, epoch, channel) => {
                run.deliveries.push(delivery);
            }
            _ => runs.push(Receipts { queue, epoch, channel, deliveries: vec![delivery], action }),
        }
    }
    Ok(runs)
}

fn decode_receipt(ack_id: &str, buffer: &mut Vec<u8>) -> Option<Receipt> {
    buffer.clear();
    BASE64_URL_SAFE_NO_PAD.decode_vec(ack_id, buffer).ok()?;
    warren_format::decode(buffer.as_slice()).ok()
}
