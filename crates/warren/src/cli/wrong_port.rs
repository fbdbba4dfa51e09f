//! Telling the user that `--address` is not that of gRPC, or that it needs TLS.

use std::time::Duration;

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use warren_client::Code;

use super::wrong_use;

const ADVICE: &str = "give the HOST:PORT of a node's grpc.listen, whose port is 50051 by default";
const PROBE_TIME: Duration = Duration::from_secs(1);

const HTTP: &str = "an HTTP port, such as that of the console or the metrics";
const AMQP: &str = "an AMQP port";

/// Refuses a URL, without repeating the password that it may have.
pub fn check_form(address: &str) -> anyhow::Result<()> {
    let Some((scheme, _)) = address.split_once("://") else { return Ok(()) };
    Err(wrong_use(format!("--address is a URL ({scheme}://...), and the command line speaks gRPC: {ADVICE}")))
}

/// Asks a port what it is. An AMQP server answers anything that it does not know with its own header.
async fn probe(address: &str) -> Option<[u8; 4]> {
    let mut socket = TcpStream::connect(address).await.ok()?;
    socket.write_all(b"HEAD / HTTP/1.0\r\n\r\n").await.ok()?;
    let mut answer = [0; 4];
    socket.read_exact(&mut answer).await.ok()?;
    Some(answer)
}

/// Whether an answer starts a TLS alert.
fn is_tls(answer: [u8; 4]) -> bool {
    matches!(answer, [0x15, 0x03, ..])
}

fn other_protocol(answer: [u8; 4]) -> Option<&'static str> {
    match &answer {
        b"HTTP" => Some(HTTP),
        b"AMQP" => Some(AMQP),
        _ => None,
    }
}

/// What a port with this number usually is. One with TLS does not tell a probe.
fn usual_use(address: &str) -> Option<&'static str> {
    match address.rsplit_once(':')?.1 {
        "15671" | "15672" | "15691" | "15692" => Some(HTTP),
        "5671" | "5672" => Some(AMQP),
        _ => None,
    }
}

/// Puts the cause in place of a failed call's error, if that is a port of another protocol.
pub async fn explain(error: anyhow::Error, addresses: &[String], uses_tls: bool) -> anyhow::Error {
    // A broken connection is the first, and an HTTP server's statuses become the others.
    let may_be_wrong_port = error.downcast_ref::<warren_client::Error>().is_some_and(|error| {
        matches!(error.code(), Code::Unavailable | Code::Unimplemented | Code::Internal | Code::Unauthenticated)
    });
    if !may_be_wrong_port {
        return error;
    }
    let answers = join_all(addresses.iter().map(async |address| timeout(PROBE_TIME, probe(address)).await.ok()?)).await;
    let needs_tls = !uses_tls && answers.iter().all(|answer| answer.is_some_and(is_tls));
    let answers: Vec<_> = answers.into_iter().map(|answer| other_protocol(answer?)).collect();
    if let (Some(address), Some(Some(what))) = (addresses.first(), answers.first())
        && answers.iter().all(Option::is_some)
    {
        return wrong_use(format!("--address {address} is {what}, and the command line speaks gRPC: {ADVICE}"));
    }
    let suspect =
        addresses.iter().zip(answers).find_map(|(address, what)| Some((address, what.or(usual_use(address))?)));
    match suspect {
        Some((address, what)) => error.context(format!("--address {address} seems to be {what} ({ADVICE})")),
        None if needs_tls => error.context("the node speaks TLS: give its authority in --tls-ca, or WARREN_TLS_CA"),
        None => error,
    }
}
