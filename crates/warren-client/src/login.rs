//! How a client shows who it is.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use tonic::metadata::{AsciiMetadataValue, BinaryMetadataValue};
use tonic::service::Interceptor;
use tonic::{Request, Status};

/// The longest client name that a broker takes.
const CLIENT_NAME_BYTES: usize = 255;

/// An interceptor that adds the user's credentials, and the client's name, to every call.
#[derive(Clone)]
pub struct Login {
    credentials: Credentials,
    client_name: Option<BinaryMetadataValue>,
}

impl Login {
    pub(crate) fn new(credentials: Credentials, client_name: Option<String>) -> Result<Self, Status> {
        if client_name.as_ref().is_some_and(|name| name.len() > CLIENT_NAME_BYTES) {
            return Err(Status::invalid_argument(format!(
                "a client's name may have at most {CLIENT_NAME_BYTES} bytes"
            )));
        }
        Ok(Self { credentials, client_name: client_name.map(|name| BinaryMetadataValue::from_bytes(name.as_bytes())) })
    }
}

/// What a client logs in with. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub(crate) enum Credentials {
    /// The whole value of the header.
    Fixed(String),
    TokenFile(PathBuf),
    /// The certificate of the TLS connection, and no header.
    Certificate,
}

impl Credentials {
    pub fn password(user: &str, password: &str) -> Self {
        Self::Fixed(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn token(token: &str) -> Self {
        Self::Fixed(bearer(token))
    }

    /// The header as of now. A file is read for each call, so a token that has been renewed is used at once.
    pub fn header(&self) -> Result<Option<AsciiMetadataValue>, Status> {
        let text = match self {
            Self::Certificate => return Ok(None),
            Self::Fixed(text) => text,
            Self::TokenFile(path) => &bearer(&std::fs::read_to_string(path).map_err(|error| {
                Status::unauthenticated(format!("cannot read the token in {}: {error}", path.display()))
            })?),
        };
        let mut header: AsciiMetadataValue =
            text.parse().map_err(|_| Status::unauthenticated("a token must be one line of ASCII"))?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

fn bearer(token: &str) -> String {
    format!("Bearer {}", token.trim_start_matches('\u{feff}').trim())
}

impl Interceptor for Login {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = self.credentials.header()? {
            request.metadata_mut().insert("authorization", header);
        }
        if let Some(name) = &self.client_name {
            request.metadata_mut().insert_bin("client-name-bin", name.clone());
        }
        Ok(request)
    }
}
