//! Answers and failures, in RabbitMQ's forms.

use std::io;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use warren_broker::rabbitmq::error_text;
use warren_core::effect::Change;
use warren_core::error::Cause;
use warren_core::{Error, ErrorKind};

pub type Answer = Result<Response, Failure>;

/// A refused request, with its status and the reason that the client is shown.
pub struct Failure {
    status: StatusCode,
    reason: String,
    /// The answer's `error`, where the status does not tell it.
    code: Option<&'static str>,
    /// More fields for the answer.
    more: Option<Box<Value>>,
}

impl Failure {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string(), code: None, more: None }
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Adds the fields of an object to the answer.
    pub fn with(self, more: Value) -> Self {
        Self { more: Some(Box::new(more)), ..self }
    }

    pub fn bad_request(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn unauthorized(reason: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, reason)
    }

    /// Tools compare these very words.
    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Not Found")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            _ if matches!(error.cause(), Cause::TokenExpired) => StatusCode::UNAUTHORIZED,
            _ if matches!(error.cause(), Cause::VhostProtected(_)) => StatusCode::PRECONDITION_FAILED,
            ErrorKind::Invalid | ErrorKind::Conflict | ErrorKind::Locked | ErrorKind::Unsupported => {
                StatusCode::BAD_REQUEST
            }
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::AccessRefused | ErrorKind::NotAllowed | ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Forced | ErrorKind::Unavailable | ErrorKind::Exhausted => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error_text(&error))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Error>() {
            Ok(of_list) => of_list.into(),
            Err(error) => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("this node cannot read what it has spooled: {error}"),
            ),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let error = match (self.code, self.status) {
            (Some(code), _) => code.into(),
            (_, StatusCode::NOT_FOUND) => "Object Not Found".into(),
            (_, StatusCode::UNAUTHORIZED) => "not_authorized".into(),
            (_, status) => status.canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_"),
        };
        let answer = merged(json!({ "error": error, "reason": self.reason }), *self.more.unwrap_or_default());
        (self.status, Json(answer)).into_response()
    }
}

/// Turns an error into a failure that says only "Not Found" of a missing object, as for one that
/// the request's own path names.
pub fn plainly(error: Error) -> Failure {
    if error.kind() == ErrorKind::NotFound { Failure::not_found() } else { error.into() }
}

/// Turns an error into a failure for which a missing object is a bad request, as when a PUT refers to it.
pub fn as_bad_request(error: Error) -> Failure {
    if error.kind() == ErrorKind::NotFound { Failure::bad_request(error_text(&error)) } else { error.into() }
}

pub fn shown(value: Value) -> Answer {
    Ok(Json(value).into_response())
}

pub fn done() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub fn changed(change: Change) -> Answer {
    if change == Change::Created { Ok(StatusCode::CREATED.into_response()) } else { done() }
}

/// Adds the fields of one object to another.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}

/// Runs work that would hold up other clients on an async thread.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Failure::new(StatusCode::SERVICE_UNAVAILABLE, error))?
}
