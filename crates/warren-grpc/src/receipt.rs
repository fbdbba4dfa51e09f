//! `ack_id`s. One says where its delivery is held and from which queue, and is no secret: what it names is settled
//! only for a user who may read that queue.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tonic::Status;
use warren_broker::{Haste, Line};
use warren_core::command::{ReceiptAction, Receipts, Request, Verdict};
use warren_core::effect::{Delivery, Reply};
use warren_core::{Epoch, MessageId, Name, Serial};
use warren_format::token::{self, Receipt};
use warren_proto::SettleResponse;

use crate::caller::status;
use crate::convert::{delay_ms, invalid};

const IDS_PER_REQUEST: usize = 10_000;

pub(crate) fn nack(discard: bool, delay: Option<prost_types::Duration>) -> Result<ReceiptAction, Status> {
    match delay {
        None => Ok(ReceiptAction::Settle(Verdict::Nack { requeue: !discard })),
        Some(_) if discard => Err(invalid("delay", "cannot go with discard")),
        Some(delay) => Ok(ReceiptAction::Retry { delay_ms: delay_ms(delay)? }),
    }
}

pub(crate) fn ack_id(line: &Line, queue: &Name, delivery: &Delivery) -> String {
    let receipt = Receipt {
        queue: queue.clone(),
        epoch: line.session.epoch().0,
        channel: line.channel.0,
        tag: delivery.tag,
        message: delivery.message.0,
    };
    BASE64_URL_SAFE_NO_PAD.encode(token::encode(&receipt))
}

/// Makes one request for each run of ids from one channel. Returns the tags in each. If one fails, none is made.
pub(crate) fn hand_in(
    line: &mut Line,
    ack_ids: &[String],
    action: ReceiptAction,
    haste: Haste,
) -> Result<Vec<Vec<u64>>, Status> {
    if ack_ids.len() > IDS_PER_REQUEST {
        return Err(invalid("ack_ids", format!("may be at most {IDS_PER_REQUEST}")));
    }
    // A nack may copy its message to a dead-letter queue, so each is a command, and the machine can pace them.
    let mergeable = !matches!(action, ReceiptAction::Settle(Verdict::Nack { .. }) | ReceiptAction::Retry { .. });
    let (mut runs, mut bytes) = (Vec::<Receipts>::new(), Vec::new());
    for (index, ack_id) in ack_ids.iter().enumerate() {
        bytes.clear();
        let decoded = BASE64_URL_SAFE_NO_PAD
            .decode_vec(ack_id, &mut bytes)
            .ok()
            .and_then(|()| warren_format::decode(&bytes).ok());
        let Receipt { queue, epoch, channel, tag, message } =
            decoded.ok_or_else(|| invalid(&format!("ack_ids[{index}]"), "is no ack_id"))?;
        let (epoch, channel, message) = (Epoch(epoch), Serial(channel), MessageId(message));
        match runs
            .last_mut()
            .filter(|run| mergeable && (&run.queue, run.epoch, run.channel) == (&queue, epoch, channel))
        {
            Some(run) => run.deliveries.push((tag, message)),
            None => runs.push(Receipts { queue, epoch, channel, deliveries: vec![(tag, message)], action }),
        }
    }
    let tags = runs.iter().map(|run| run.deliveries.iter().map(|(tag, _)| *tag).collect()).collect();
    line.request_all(haste, runs.into_iter().map(|run| Request::Present(Box::new(run))).collect()).map_err(status)?;
    Ok(tags)
}

pub(crate) async fn present(
    mut line: Line,
    ack_ids: Vec<String>,
    action: ReceiptAction,
) -> Result<SettleResponse, Status> {
    let (runs, mut ack_ids, mut stale_ack_ids) =
        (hand_in(&mut line, &ack_ids, action, Haste::Urgent)?, ack_ids.into_iter(), Vec::new());
    for tags in runs {
        let Reply::Stale(mut stale) = line.reply().await.map_err(status)? else {
            return Err(Status::internal("an unexpected reply"));
        };
        stale.sort_unstable();
        stale_ack_ids.extend(
            tags.iter().zip(&mut ack_ids).filter(|(tag, _)| stale.binary_search(tag).is_ok()).map(|(_, id)| id),
        );
    }
    Ok(SettleResponse { stale_ack_ids })
}
