//! What a node prints for a person once it is ready: where it is, and what to try next.

use std::io::{IsTerminal, Write, stdout};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use warren_broker::Broker;

use crate::settings::Settings;

const POLL: Duration = Duration::from_millis(50);

/// Waits until the node is ready, and then shows the text on the terminal. Without one, standard output is often joined
/// with the log, whose readers expect only its lines, so the text goes into the log.
pub async fn print_once_ready(broker: Arc<Broker>, text: String) {
    while !broker.is_ready() {
        tokio::time::sleep(POLL).await;
    }
    if stdout().is_terminal() {
        write!(stdout(), "{text}").ok();
    } else {
        text.lines().filter(|line| !line.is_empty()).for_each(|line| tracing::info!("{line}"));
    }
}

/// The address at which this machine reaches a listener.
fn from_here(address: SocketAddr) -> String {
    if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() }
}

pub fn text(settings: &Settings, listeners: &[(&str, SocketAddr)]) -> String {
    let mut text = format!("\nWarren {} is ready, as node {}.\n\n", warren_broker::VERSION, settings.node.id);
    let mut options = String::new();
    for &(protocol, address) in listeners {
        let address = from_here(address);
        text += &match protocol {
            "http" | "https" => format!("  Console  {protocol}://{address}\n"),
            "amqp" => format!("  AMQP     amqp://{address}\n"),
            "amqp/ssl" => format!("  AMQP     amqps://{address}\n"),
            "grpc" => format!("  gRPC     {address}\n"),
            "grpc/ssl" => format!("  gRPC     {address}, with TLS\n"),
            _ => continue,
        };
        if protocol.starts_with("grpc") && address != crate::cli::DEFAULT_ADDRESS {
            options += &format!(" --address {address}");
        }
        if protocol == "grpc/ssl" {
            options += " --tls-ca CA_FILE";
        }
    }
    let auth = &settings.auth;
    if auth.default_password.is_none() && auth.default_password_file.is_none() {
        text += &format!("  Login    {}, with the password guest, if this cluster is new\n", auth.default_user);
    }
    if auth.default_user != "guest" {
        options += &format!(" --user {}", auth.default_user);
    }
    let warren = std::env::args_os().next().unwrap_or_else(|| "warren".into()).display().to_string() + &options;
    text + &format!(
        "
Try this in another terminal:

  {warren} queue declare jobs
  {warren} publish jobs hello
  {warren} consume jobs --count 1

The manual's tutorial, docs/tutorial.md, goes on from there. Ctrl-C stops the node.

"
    )
}
