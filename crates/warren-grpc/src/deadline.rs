//! Deadlines: a call that has no answer by its `grpc-timeout` ends with DEADLINE_EXCEEDED.

use std::time::Duration;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use tonic::Status;

/// So that the answer is there before the client's own timer fires. tonic's reports CANCELLED.
const HEAD_START: Duration = Duration::from_millis(5);

fn parse(grpc_timeout: &str) -> Option<Duration> {
    let (number, unit) = grpc_timeout.split_at_checked(grpc_timeout.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(number.parse().ok()?)
}

pub(crate) async fn enforce(request: Request, next: Next) -> Response {
    let Some(allowed) = request.headers().get("grpc-timeout").and_then(|header| parse(header.to_str().ok()?)) else {
        return next.run(request).await;
    };
    let in_time = tokio::time::timeout(allowed.saturating_sub(HEAD_START), next.run(request)).await;
    in_time.unwrap_or_else(|_| Status::deadline_exceeded("the call's deadline has passed").into_http())
}
