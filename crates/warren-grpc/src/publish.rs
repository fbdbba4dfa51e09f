//! Publishing a stream of requests, with many under way at once.

use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::Status;
use warren_broker::{Login, PreparedMessage, Publisher};
use warren_core::command::ClientInfo;
use warren_core::effect::Outcome;
use warren_proto::{Message, PublishRequest, PublishResponse, PublishResult, Value, publish_result, value};

use crate::Service;
use crate::caller::{status, vhost};
use crate::convert::{delay_ms, incoming, invalid};
use crate::messaging::Responses;

/// The headers of W3C trace context that a call has as metadata.
pub(crate) fn trace_context<T>(request: &tonic::Request<T>) -> Vec<(String, Value)> {
    let header = |name: &str| {
        let text = request.metadata().get(name)?.to_str().ok()?;
        Some((name.to_owned(), Value { kind: Some(value::Kind::StringValue(text.into())) }))
    };
    ["traceparent", "tracestate"].into_iter().map_while(header).collect()
}

/// Publishes each request, and answers them in order. Only a stream has a `client`.
pub(crate) async fn publish_all(
    service: Service,
    login: Login,
    client: Option<ClientInfo>,
    trace_context: Vec<(String, Value)>,
    mut requests: BoxStream<'static, Result<PublishRequest, Status>>,
    responses: Responses<PublishResponse>,
) -> Result<(), Status> {
    service.broker.wait_until_unblocked().await;
    let Some(first) = requests.next().await.transpose()? else { return Ok(()) };
    let mut publisher = service.broker.publisher(&login, vhost(&first.vhost)?).map_err(status)?;
    if let Some(client) = client {
        publisher.set_client_info(client);
    }
    submit(&mut publisher, first, &trace_context)?;
    // Set once no more is read. The requests before that point are still answered.
    let mut ending: Option<Result<(), Status>> = None;
    loop {
        if let Some(ending) = ending.take_if(|_| publisher.is_idle()) {
            return ending;
        }
        publisher.flush();
        let reading = ending.is_none() && publisher.has_room();
        let answerable = publisher.has_outcomes();
        tokio::select! {
            biased;
            Ok(slot) = responses.reserve(), if answerable => slot.send(Ok(take_response(&mut publisher))),
            progress = publisher.progress() => if let Err(error) = progress {
                send_finished(&mut publisher, &responses).await;
                return Err(status(error));
            },
            request = requests.next(), if reading => {
                ending = match request {
                    Some(Ok(request)) => submit(&mut publisher, request, &trace_context).err().map(Err),
                    Some(Err(status)) => Some(Err(status)),
                    None => Some(Ok(())),
                };
            }
        }
    }
}

/// Submits a request as one batch. One with an invalid or forbidden message publishes none.
fn submit(publisher: &mut Publisher, request: PublishRequest, trace_context: &[(String, Value)]) -> Result<(), Status> {
    if vhost(&request.vhost)? != *publisher.vhost() {
        return Err(invalid("vhost", "must be the same in every request of a stream"));
    }
    if request.messages.len() > Publisher::MESSAGES_PER_BATCH {
        return Err(invalid("messages", format!("may be at most {}", Publisher::MESSAGES_PER_BATCH)));
    }
    let mut batch = Vec::with_capacity(request.messages.len());
    for (index, message) in request.messages.into_iter().enumerate() {
        let prepared = prepare(publisher, message, trace_context)
            .map_err(|error| Status::new(error.code(), format!("messages[{index}]: {}", error.message())))?;
        batch.push(prepared);
    }
    publisher.submit(batch).map_err(status)
}

/// Checks one message. Unlike in AMQP, one with no delivery mode is persistent.
fn prepare(
    publisher: &mut Publisher,
    message: Message,
    trace_context: &[(String, Value)],
) -> Result<PreparedMessage, Status> {
    let delay = message.delay;
    let message = incoming(message, trace_context)?;
    let has_delivery_mode = message.properties.delivery_mode.is_some();
    let mut prepared = publisher.prepare(message).map_err(status)?;
    if !has_delivery_mode {
        prepared.make_persistent();
    }
    if let Some(delay) = delay {
        prepared.set_delay_ms(delay_ms(delay)?);
    }
    Ok(prepared)
}

/// Answers the requests that were done before the session failed.
async fn send_finished(publisher: &mut Publisher, responses: &Responses<PublishResponse>) {
    while publisher.has_outcomes() {
        let response = take_response(publisher);
        if responses.send(Ok(response)).await.is_err() {
            return;
        }
    }
}

fn take_response(publisher: &mut Publisher) -> PublishResponse {
    PublishResponse { results: publisher.take_outcomes().map(result_to).collect() }
}

fn result_to(outcome: Outcome) -> PublishResult {
    let outcome = match outcome {
        Outcome::Routed => publish_result::Outcome::Routed,
        Outcome::Unroutable => publish_result::Outcome::Unroutable,
        Outcome::Refused => publish_result::Outcome::Refused,
    };
    PublishResult { outcome: outcome.into() }
}
