//! `Ack`, `Nack` and `Extend`: settling deliveries by their `ack_id`s.

use tonic::Status;
use warren_broker::CallSession;
use warren_core::command::{ReceiptAction, Settlement};
use warren_proto::SettleResponse;

use crate::caller::status;
use crate::convert::{delay_ms, invalid};

/// The action that a nack's fields ask for.
pub(crate) fn nack(discard: bool, delay: Option<prost_types::Duration>) -> Result<ReceiptAction, Status> {
    match delay {
        None => Ok(ReceiptAction::Settle(Settlement::Nack { requeue: !discard })),
        Some(_) if discard => Err(invalid("delay", "cannot go with discard")),
        Some(delay) => Ok(ReceiptAction::Retry { delay_ms: delay_ms(delay)? }),
    }
}

pub(crate) async fn settle(
    call: CallSession,
    ack_ids: Vec<String>,
    action: ReceiptAction,
) -> Result<SettleResponse, Status> {
    let stale_ack_ids = call.settle_by_receipt(ack_ids, action).await.map_err(status)?;
    Ok(SettleResponse { stale_ack_ids })
}
