//! Deleting what does not exist. The broker calls that a success, as RabbitMQ does, and the command line warns.

use anyhow::Result;
use warren_client::proto::ListPositionsRequest;
use warren_client::{Client, Code, Error};

use super::output::warn;

pub fn warn_of(client: &Client, what: &str) {
    warn(&format!("nothing was deleted: virtual host '{}' has no {what}", client.vhost()));
}

/// Deletes something, and warns if it was not there. The call takes the request's `must_exist`.
pub async fn delete<T>(client: &Client, what: &str, call: impl AsyncFn(bool) -> Result<T>) -> Result<T> {
    match call(true).await {
        Err(error) if error.downcast_ref::<Error>().is_some_and(|error| error.code() == Code::NotFound) => {
            // It may be the virtual host that is missing, which stays an error.
            let deleted = call(false).await?;
            warn_of(client, what);
            Ok(deleted)
        }
        deleted => deleted,
    }
}

/// Whether a stream is known to lack a position.
pub async fn lacks_position(client: &Client, stream: &str, name: &str) -> bool {
    let request = ListPositionsRequest { vhost: client.vhost().into(), stream: stream.into() };
    let found = client.call(request, async |node, request| node.admin().list_positions(request).await).await;
    found.is_ok_and(|found| found.positions.iter().all(|position| position.name != name))
}
