//! The one error of this crate.

use std::error::Error as _;

use tonic::{Code, Status};

/// A failed operation, with a gRPC status code and a message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
}

impl Error {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// The gRPC status code. A broken connection is [`Code::Unavailable`].
    pub fn code(&self) -> Code {
        self.code
    }

    /// Whether the same operation may succeed later, or on another node.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, Code::Unavailable | Code::ResourceExhausted)
    }
}

impl From<Status> for Error {
    /// Converts a gRPC status. One that the server sent has no source. One that tonic made for a failed connection may
    /// have all sorts of codes.
    fn from(status: Status) -> Self {
        match std::iter::successors(status.source(), |cause| (*cause).source()).last() {
            Some(cause) => Self::new(Code::Unavailable, format!("cannot reach the broker: {cause}")),
            None if matches!(status.code(), Code::Unknown | Code::Cancelled) => {
                Self::new(Code::Unavailable, status.message())
            }
            None if status.code() == Code::Unimplemented && status.message().is_empty() => {
                Self::new(Code::Unimplemented, "the node does not know this call: upgrade it first")
            }
            None => Self::new(status.code(), status.message()),
        }
    }
}
