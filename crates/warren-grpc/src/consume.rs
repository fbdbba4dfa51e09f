//! `Consume`: a stream of deliveries one way, and of their settlements the other.

use tonic::{Status, Streaming};
use warren_broker::{Login, Subscription, SubscriptionSpec, SubscriptionState};
use warren_core::command::{ClientInfo, ReceiptAction, Settlement};
use warren_proto::consume_request::{Action, Start};
use warren_proto::{ConsumeRequest, ConsumeResponse};

use crate::Service;
use crate::caller::status;
use crate::convert::{delivery_to, invalid, required_name};
use crate::messaging::Responses;
use crate::receipt::nack;

const DEFAULT_PREFETCH: u32 = 100;
/// Well under the 4 MiB that clients take by default. A larger message goes by itself.
const RESPONSE_BYTES: u64 = 512 << 10;

/// Serves one consumer, until it stops, fails or is cancelled.
pub(crate) async fn consume(
    service: Service,
    login: Login,
    client: Option<ClientInfo>,
    mut requests: Streaming<ConsumeRequest>,
    responses: Responses<ConsumeResponse>,
) -> Result<(), Status> {
    let Some(ConsumeRequest { action: Some(Action::Start(start)) }) = requests.message().await? else {
        return Err(invalid("start", "must be the first request"));
    };
    let call = service.open(&login, &start.vhost)?;
    let spec = spec_from(&start)?;
    let mut subscription = call.subscribe(spec, client).await.map_err(status)?;
    let mut more_requests = true;
    loop {
        subscription.flush();
        let reading = more_requests && subscription.has_room();
        let sending = subscription.has_deliveries();
        tokio::select! {
            biased;
            request = requests.message(), if reading => match request? {
                Some(ConsumeRequest { action: Some(Action::Stop(_)) }) => {
                    subscription.stop();
                    more_requests = false;
                }
                Some(request) => settle(&mut subscription, request)?,
                // A client that has ended its side may still want deliveries, as with auto-ack.
                None => more_requests = false,
            },
            state = subscription.progress() => match state.map_err(status)? {
                SubscriptionState::Running => {}
                SubscriptionState::Stopped => return Ok(()),
                SubscriptionState::Cancelled => break,
            },
            Ok(slot) = responses.reserve(), if sending => slot.send(take_response(&mut subscription)),
        }
    }
    Err(status(subscription.cancellation().await))
}

fn spec_from(start: &Start) -> Result<SubscriptionSpec, Status> {
    Ok(SubscriptionSpec {
        queue: required_name("start.queue", &start.queue)?,
        prefetch: if start.prefetch == 0 { DEFAULT_PREFETCH } else { start.prefetch },
        auto_ack: start.auto_ack,
        exclusive: start.exclusive,
        priority: start.priority,
    })
}

fn settle(subscription: &mut Subscription, request: ConsumeRequest) -> Result<(), Status> {
    let (ack_ids, action) = match request.action {
        Some(Action::Ack(ack)) => (ack.ack_ids, ReceiptAction::Settle(Settlement::Ack)),
        Some(Action::Nack(given)) => (given.ack_ids, nack(given.discard, given.delay)?),
        _ => return Err(invalid("action", "must be an ack, a nack or a stop, after the first request")),
    };
    subscription.settle(&ack_ids, action).map_err(status)
}

fn take_response(subscription: &mut Subscription) -> Result<ConsumeResponse, Status> {
    let deliveries = subscription
        .take_deliveries(RESPONSE_BYTES, |delivery, ack_id| delivery_to(delivery, ack_id.unwrap_or_default()))
        .map_err(status)?;
    Ok(ConsumeResponse { deliveries })
}
