//! `Pull`: takes messages on lease, and waits for the first if there is none.

use std::time::Duration;

use tonic::Status;
use warren_broker::{CallSession, PullSpec};
use warren_proto::PullRequest;

use crate::caller::status;
use crate::chunks::Chunks;
use crate::convert::{invalid, required_name};
use crate::deliveries::encode_delivery;

const MAX_MESSAGES: u32 = 1000;
const LONGEST_WAIT: Duration = Duration::from_mins(5);
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const LONGEST_LEASE: Duration = Duration::from_hours(12);

fn duration(field: &str, given: Option<prost_types::Duration>, longest: Duration) -> Result<Duration, Status> {
    let within_limit = Duration::try_from(given.unwrap_or_default()).ok().filter(|duration| *duration <= longest);
    within_limit.ok_or_else(|| invalid(field, format!("must be from 0 to {longest:?}")))
}

pub(crate) fn lease_ms(given: Option<prost_types::Duration>) -> Result<u64, Status> {
    let lease = duration("lease", given, LONGEST_LEASE)?;
    Ok(if lease.is_zero() { DEFAULT_LEASE } else { lease }.as_millis() as u64)
}

/// Returns an encoded `PullResponse`.
pub(crate) async fn pull(call: CallSession, request: PullRequest) -> Result<Chunks, Status> {
    let spec = PullSpec {
        queue: required_name("queue", &request.queue)?,
        wait: duration("wait", request.wait, LONGEST_WAIT)?,
        lease_ms: lease_ms(request.lease)?,
        max_messages: request.max_messages,
    };
    if spec.max_messages > MAX_MESSAGES {
        return Err(invalid("max_messages", format!("may be at most {MAX_MESSAGES}")));
    }
    let mut response = Chunks::new(call.session.broker().memory());
    call.pull(spec, |leased| encode_delivery(&mut response, &leased.delivery, leased.ack_id)).await.map_err(status)?;
    Ok(response)
}
