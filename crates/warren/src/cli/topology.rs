//! `warren exchange` and `warren binding`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::binding::Destination;
use warren_client::proto::*;

use super::output::{Report, joined};
use super::remote::{admin, list};
use super::traffic::rate;
use super::values::{Pair, pair, table_json};
use super::{absent, arguments};

/// What `queue declare` and `exchange declare` share.
#[derive(Args)]
pub struct Declaration {
    pub name: String,
    /// Let a restart of the whole broker drop it.
    #[arg(long)]
    pub transient: bool,
    /// Delete a queue with its last consumer, or an exchange with its last binding.
    #[arg(long)]
    pub auto_delete: bool,
    /// An argument, such as x-message-ttl=1m. A value that is JSON keeps its type.
    #[arg(long = "argument", short, value_name = "KEY=VALUE", value_parser = arguments::setting)]
    pub arguments: Vec<Pair>,
}

#[derive(Subcommand)]
pub enum ExchangeCommand {
    /// List the exchanges.
    List {
        /// Add their counts and rates.
        #[arg(long)]
        rates: bool,
    },
    /// Make an exchange, unless it exists.
    Declare {
        #[command(flatten)]
        declaration: Declaration,
        /// direct, fanout, topic, headers, x-consistent-hash, x-delayed-message or x-local-random.
        #[arg(long = "type", default_value = "direct", value_name = "TYPE")]
        kind: String,
        /// Take messages only from other exchanges.
        #[arg(long)]
        internal: bool,
    },
    /// Delete an exchange with its bindings.
    Delete {
        name: String,
        /// Only if nothing is bound to it.
        #[arg(long)]
        if_unused: bool,
    },
}

fn exchange_row(Exchange { name, r#type, durable, auto_delete, internal, arguments, traffic, .. }: Exchange) -> Json {
    let row = json!({ "name": name, "type": r#type, "durable": durable, "auto_delete": auto_delete, "internal": internal, "arguments": table_json(arguments) });
    let traffic = traffic.map(|traffic| {
        json!({
            "publish_in": traffic.publish_in, "publish_in_rate": rate(traffic.publish_in_rate),
            "publish_out": traffic.publish_out, "publish_out_rate": rate(traffic.publish_out_rate),
            "unroutable": traffic.unroutable, "unroutable_rate": rate(traffic.unroutable_rate),
            "last_unroutable_key": traffic.last_unroutable_key,
        })
    });
    joined([row, traffic.into()])
}

impl ExchangeCommand {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let vhost = client.vhost().to_owned();
        Ok(match self {
            Self::List { rates: with_traffic } => {
                list!(client, list_exchanges, ListExchangesRequest { vhost, with_traffic }, exchanges, exchange_row)
            }
            Self::Declare { declaration: Declaration { name, transient, auto_delete, arguments }, kind, internal } => {
                arguments::check_for_exchange(&arguments);
                let (durable, arguments) = (Some(!transient), arguments.into_iter().collect());
                let request =
                    DeclareExchangeRequest { vhost, name, r#type: kind, durable, auto_delete, internal, arguments };
                Report::One(exchange_row(admin!(client, declare_exchange, request)))
            }
            Self::Delete { name, if_unused } => {
                let delete = async |must_exist| {
                    let (vhost, name) = (vhost.clone(), name.clone());
                    admin!(client, delete_exchange, DeleteExchangeRequest { vhost, name, if_unused, must_exist });
                    Ok(())
                };
                absent::delete(client, &format!("exchange '{name}'"), delete).await?;
                Report::Nothing
            }
        })
    }
}

#[derive(Args)]
pub struct BindingArgs {
    /// The exchange that the messages come from.
    source: String,
    /// The queue that they go to.
    destination: String,
    /// The key, pattern or weight.
    #[arg(default_value = "", hide_default_value = true)]
    key: String,
    /// The destination is an exchange.
    #[arg(long)]
    to_exchange: bool,
    /// What a headers exchange matches on. A value that is JSON keeps its type.
    #[arg(long = "argument", short, value_name = "KEY=VALUE", value_parser = pair)]
    arguments: Vec<Pair>,
}

#[derive(Subcommand)]
pub enum BindingCommand {
    /// List the bindings.
    List,
    /// Bind a queue or an exchange to an exchange.
    Add(BindingArgs),
    /// Remove a binding.
    Delete(BindingArgs),
}

impl BindingArgs {
    fn in_vhost(self, vhost: String) -> Binding {
        let destination =
            Some(if self.to_exchange { Destination::Exchange } else { Destination::Queue }(self.destination));
        Binding {
            vhost,
            source: self.source,
            destination,
            routing_key: self.key,
            arguments: self.arguments.into_iter().collect(),
        }
    }
}

fn binding_row(Binding { source, destination, routing_key, arguments, .. }: Binding) -> Json {
    let (kind, destination) = match destination {
        Some(Destination::Queue(name)) => ("queue", name),
        Some(Destination::Exchange(name)) => ("exchange", name),
        None => ("unknown", String::new()),
    };
    json!({ "source": source, "destination": destination, "destination_type": kind, "key": routing_key, "arguments": table_json(arguments) })
}

impl BindingCommand {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let vhost = client.vhost().to_owned();
        Ok(match self {
            Self::List => list!(client, list_bindings, ListBindingsRequest { vhost }, bindings, binding_row),
            Self::Add(binding) => Report::One(binding_row(admin!(
                client,
                create_binding,
                CreateBindingRequest { binding: Some(binding.in_vhost(vhost)) }
            ))),
            Self::Delete(binding) => {
                let BindingArgs { source, destination, key, .. } = &binding;
                let what =
                    format!("binding from '{source}' to '{destination}' with the key '{key}' and those arguments");
                let binding = binding.in_vhost(vhost);
                let delete = async |must_exist| {
                    admin!(client, delete_binding, DeleteBindingRequest { binding: Some(binding.clone()), must_exist });
                    Ok(())
                };
                absent::delete(client, &what, delete).await?;
                Report::Nothing
            }
        })
    }
}
