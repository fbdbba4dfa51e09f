//! The `Messaging` service.

use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::Instrument;
use warren_core::command::{ReceiptAction, Settlement};
use warren_proto::messaging_server::Messaging;
use warren_proto::{
    AckRequest, ConsumeRequest, ConsumeResponse, ExtendRequest, NackRequest, PublishRequest, PublishResponse,
    PullRequest, PullResponse, SettleResponse,
};

use crate::Service;
use crate::caller::{client_info, logged_in, status};
use crate::consume::consume;
use crate::publish::{publish_all, trace_context};
use crate::pull::{lease_ms, pull};
use crate::receipt::{nack, settle};

pub(crate) type Responses<T> = mpsc::Sender<Result<T, Status>>;

/// Runs a streaming call as a task of its own, so that it takes acks even while the client does not read.
fn spawn_call<T, F>(call: impl FnOnce(Responses<T>) -> F) -> Response<ReceiverStream<Result<T, Status>>>
where
    T: Send + 'static,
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
    Response::new(stream.into())
}

#[tonic::async_trait]
impl Messaging for Service {
    type PublishStreamStream = ReceiverStream<Result<PublishResponse, Status>>;
    type ConsumeStream = ReceiverStream<Result<ConsumeResponse, Status>>;

    async fn publish(&self, request: Request<PublishRequest>) -> Result<Response<PublishResponse>, Status> {
        let trace_context = trace_context(&request);
        let (login, request) = logged_in(request)?;
        // Waiting would hold the request in memory, however many of them came.
        self.broker.check_publishing().map_err(status)?;
        let (responses, mut response) = mpsc::channel(1);
        publish_all(self.clone(), login, None, trace_context, stream::iter([Ok(request)]).boxed(), responses).await?;
        response.recv().await.unwrap_or_else(|| Err(Status::internal("a publish had no result"))).map(Response::new)
    }

    async fn publish_stream(
        &self,
        request: Request<Streaming<PublishRequest>>,
    ) -> Result<Response<Self::PublishStreamStream>, Status> {
        let client = client_info(&request);
        let trace_context = trace_context(&request);
        let (login, requests) = logged_in(request)?;
        Ok(spawn_call(|responses| publish_all(self.clone(), login, client, trace_context, requests.boxed(), responses)))
    }

    async fn consume(
        &self,
        request: Request<Streaming<ConsumeRequest>>,
    ) -> Result<Response<Self::ConsumeStream>, Status> {
        let client = client_info(&request);
        let (login, requests) = logged_in(request)?;
        Ok(spawn_call(|responses| consume(self.clone(), login, client, requests, responses)))
    }

    async fn pull(&self, request: Request<PullRequest>) -> Result<Response<PullResponse>, Status> {
        let (login, request) = logged_in(request)?;
        pull(self.open(&login, &request.vhost)?, request).await.map(Response::new)
    }

    async fn ack(&self, request: Request<AckRequest>) -> Result<Response<SettleResponse>, Status> {
        let (login, request) = logged_in(request)?;
        settle(self.open(&login, &request.vhost)?, request.ack_ids, ReceiptAction::Settle(Settlement::Ack))
            .await
            .map(Response::new)
    }

    async fn nack(&self, request: Request<NackRequest>) -> Result<Response<SettleResponse>, Status> {
        let (login, request) = logged_in(request)?;
        let action = nack(request.discard, request.delay)?;
        settle(self.open(&login, &request.vhost)?, request.ack_ids, action).await.map(Response::new)
    }

    async fn extend(&self, request: Request<ExtendRequest>) -> Result<Response<SettleResponse>, Status> {
        let (login, request) = logged_in(request)?;
        let action = ReceiptAction::Extend { lease_ms: lease_ms(request.lease)? };
        settle(self.open(&login, &request.vhost)?, request.ack_ids, action).await.map(Response::new)
    }
}
