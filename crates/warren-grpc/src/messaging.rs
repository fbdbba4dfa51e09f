//! The `Messaging` service.
//!
//! It does not use tonic's generated server. That copies each message into buffers which are outside the memory budget,
//! and keeps them at their largest size for the life of a stream.

use axum::extract::{Request, State};
use axum::response::Response;
use futures::stream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tracing::Instrument;
use warren_broker::Login;
use warren_core::command::{ReceiptAction, Settlement};
use warren_proto::{AckRequest, ExtendRequest, NackRequest, PullRequest};

use crate::Service;
use crate::caller::{client_info, login_of};
use crate::chunks::Chunks;
use crate::consume::consume;
use crate::publish::{publish_once, publish_stream, trace_context};
use crate::pull::{lease_ms, pull};
use crate::read_stream::read_stream;
use crate::receipt::{nack, settle};
use crate::requests::{Requests, check_encoding};
use crate::responses::{Responses, framed, respond, write_framed};

/// What a request may hold beside one message of the largest size.
const REQUEST_SLACK_BYTES: usize = 16 << 20;

/// Serves a call to any of the service's methods.
pub(crate) async fn serve(State(service): State<Service>, request: Request) -> Response {
    call(service, request).await.unwrap_or_else(Status::into_http)
}

async fn call(service: Service, request: Request) -> Result<Response, Status> {
    let (head, body) = request.into_parts();
    check_encoding(&head.headers)?;
    let login = login_of(&head.extensions)?;
    let max_bytes = service.broker.max_message_bytes() as usize + REQUEST_SLACK_BYTES;
    let requests = Requests::new(service.broker.memory(), login.user().as_str(), max_bytes, body);
    let response = match head.uri.path().strip_prefix("/warren.v1.Messaging/").unwrap_or_default() {
        "Publish" => publish_once(service, login, trace_context(&head.headers), requests).await?,
        "PublishStream" => {
            let client = client_info(&head)?;
            let context = trace_context(&head.headers);
            return Ok(spawn_call(|responses| publish_stream(service, login, client, context, requests, responses)));
        }
        "Consume" => {
            let client = client_info(&head)?;
            return Ok(spawn_call(|responses| consume(service, login, client, requests, responses)));
        }
        "ReadStream" => {
            let client = client_info(&head)?;
            return Ok(spawn_call(|responses| read_stream(service, login, client, requests, responses)));
        }
        "Pull" => {
            let request = requests.only().await?.decode::<PullRequest>().await?.0;
            framed(pull(service.open(&login, &request.vhost).await?, request).await?)
        }
        "Ack" => {
            let (request, _reservation) = requests.only().await?.decode::<AckRequest>().await?;
            let action = ReceiptAction::Settle(Settlement::Ack);
            service.settle(&login, &request.vhost, request.ack_ids, action).await?
        }
        "Nack" => {
            let (request, _reservation) = requests.only().await?.decode::<NackRequest>().await?;
            let action = nack(request.discard, request.delay)?;
            service.settle(&login, &request.vhost, request.ack_ids, action).await?
        }
        "Extend" => {
            let (request, _reservation) = requests.only().await?.decode::<ExtendRequest>().await?;
            let action = ReceiptAction::Extend { lease_ms: lease_ms(request.lease)? };
            service.settle(&login, &request.vhost, request.ack_ids, action).await?
        }
        unknown => return Err(Status::unimplemented(format!("Messaging has no method '{unknown}'"))),
    };
    Ok(respond(stream::iter([Ok(response)])))
}

impl Service {
    /// Settles deliveries, and returns the response.
    async fn settle(
        &self,
        login: &Login,
        vhost: &str,
        ack_ids: Vec<String>,
        action: ReceiptAction,
    ) -> Result<Chunks, Status> {
        let settled = settle(self.open(login, vhost).await?, ack_ids, action).await?;
        let mut response = Chunks::new(self.broker.memory());
        write_framed(&mut response, &settled);
        Ok(response)
    }
}

/// Runs a streaming call as a task of its own, so that it takes acks even while the client does not read.
fn spawn_call<F>(call: impl FnOnce(Responses) -> F) -> Response
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (responses, stream) = mpsc::channel(1);
    let call = call(responses.clone()).in_current_span();
    tokio::spawn(async move {
        tokio::select! {
            () = responses.closed() => {}
            ended = call => if let Err(status) = ended {
                responses.send(Err(status)).await.ok();
            }
        }
    });
    respond(ReceiverStream::new(stream))
}
