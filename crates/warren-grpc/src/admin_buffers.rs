//! A layer that keeps the requests and responses of `Admin`, `Diagnostics` and `Links`, which tonic decodes and
//! encodes, in the memory budget.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use futures::stream;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tonic::Status;

use crate::Service;
use crate::caller::login_of;
use crate::chunks::unreadable;
use crate::requests::{Requests, check_encoding};
use crate::responses::framed;

const REQUEST_BYTES: usize = 4 << 20;
/// What a request of `LoadMessages` may hold beside its lines.
const LOAD_SLACK_BYTES: usize = 1 << 10;

/// Gives tonic a request only once it is whole and has room, and takes the whole response from tonic at once.
pub(crate) async fn keep_in_budget(State(service): State<Service>, request: Request, next: Next) -> Response {
    call(service, request, next).await.unwrap_or_else(Status::into_http)
}

async fn call(service: Service, request: Request, next: Next) -> Result<Response, Status> {
    let (head, body) = request.into_parts();
    check_encoding(&head.headers)?;
    let login = login_of(&head.extensions)?;
    let max_bytes = match head.uri.path() {
        "/warren.v1.Admin/LoadMessages" => {
            service.broker.admin(login.clone()).most_loaded_bytes() as usize + LOAD_SLACK_BYTES
        }
        _ => REQUEST_BYTES,
    };
    let requests = Requests::new(service.broker.memory(), login.user().as_str(), max_bytes, body);
    let encoded = requests.only().await?;
    let _reservation = encoded.reserve().await;
    let bytes = framed(encoded.chunks).join().await.map_err(unreadable)?;
    let (head, body) = next.run(Request::from_parts(head, Body::from(bytes))).await.into_parts();
    if body.is_end_stream() {
        return Ok(Response::from_parts(head, body));
    }
    // tonic's body keeps its buffer for as long as it lives, even if the bytes have moved to disk.
    let collected = body.collect().await.map_err(|error| Status::internal(error.to_string()))?;
    // A list is made one frame, since only the frame that is being sent waits in the budget.
    let trailers = collected.trailers().cloned().map(Frame::trailers);
    let data = Some(collected.to_bytes()).filter(|bytes| !bytes.is_empty()).map(Frame::data);
    let frames = stream::iter(data.into_iter().chain(trailers).map(Ok::<_, Infallible>));
    Ok(Response::from_parts(head, Body::new(StreamBody::new(frames))))
}
