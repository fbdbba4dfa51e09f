//! `warren link`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::link::End;
use warren_client::proto::{
    DeleteLinkParameterRequest, GetLinkParameterRequest, Link, LinkParameter, ListLinkParametersRequest,
    ListLinksRequest, PutLinkParameterRequest, RestartLinkRequest,
};

use super::output::Report;

/// Far more than a node takes, which is for the node to say. It only keeps an endless file from being read.
const MOST_FILE_BYTES: u64 = 1 << 20;

#[derive(Subcommand)]
pub enum LinkCommand {
    /// List the shovels and federation links, with their states, and why those that are stuck are so.
    List(Scope),
    /// List what defines the shovels, upstreams and sets of upstreams, without users and passwords.
    Parameters(Scope),
    /// Show what defines one of them, without users and passwords.
    Show { component: Component, name: String },
    /// Make or replace a shovel, an upstream or a set of upstreams.
    Set {
        component: Component,
        name: String,
        /// RabbitMQ's keys, such as {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}.
        #[arg(value_name = "JSON", required_unless_present = "file", conflicts_with = "file")]
        value: Option<String>,
        /// Read the JSON from this file, or with - from standard input. That keeps passwords off the command line.
        #[arg(long, value_name = "FILE")]
        file: Option<PathBuf>,
    },
    /// Delete a shovel, an upstream or a set of upstreams, and end its links.
    Delete { component: Component, name: String },
    /// Have a link connect again at once.
    Restart {
        /// As `link list` gives it. A shovel's is its name.
        id: String,
    },
}

#[derive(Args)]
pub struct Scope {
    /// Of every virtual host that you may see, and not only that of --vhost.
    #[arg(long)]
    all_vhosts: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Component {
    Shovel,
    #[value(alias = "federation-upstream")]
    Upstream,
    #[value(alias = "federation-upstream-set")]
    UpstreamSet,
}

impl Component {
    fn api_name(self) -> String {
        let component = match self {
            Self::Shovel => warren_core::spec::Component::Shovel,
            Self::Upstream => warren_core::spec::Component::Upstream,
            Self::UpstreamSet => warren_core::spec::Component::UpstreamSet,
        };
        component.as_str().into()
    }
}

/// Makes a call of the `Links` service.
macro_rules! links {
    ($client:expr, $method:ident, $request:expr) => {
        $client.call($request, async |node, request| node.links().$method(request).await).await?
    };
}

/// The links of the client's virtual host, or of all.
pub async fn all_links(client: &Client, all_vhosts: bool) -> Result<Vec<Link>> {
    let mut request =
        ListLinksRequest { vhost: client.vhost().into(), all_vhosts, page_size: 1000, ..Default::default() };
    let mut found = Vec::new();
    loop {
        let page = links!(client, list_links, request.clone());
        found.extend(page.links);
        if page.next_page_token.is_empty() {
            return Ok(found);
        }
        request.page_token = page.next_page_token;
    }
}

/// The parameters of the client's virtual host, or of all, without their credentials.
pub async fn all_parameters(client: &Client, all_vhosts: bool) -> Result<Vec<LinkParameter>> {
    let mut request =
        ListLinkParametersRequest { vhost: client.vhost().into(), all_vhosts, page_size: 1000, ..Default::default() };
    let mut found = Vec::new();
    loop {
        let page = links!(client, list_link_parameters, request.clone());
        found.extend(page.parameters);
        if page.next_page_token.is_empty() {
            return Ok(found);
        }
        request.page_token = page.next_page_token;
    }
}

fn end_json(End { uri, queue, exchange, key }: End) -> Json {
    let parts = [("uri", Some(uri)), ("queue", queue), ("exchange", exchange), ("key", key)];
    parts.into_iter().filter_map(|(label, part)| Some((label, part?))).collect()
}

fn link_row(link: Link) -> Json {
    let kind = link.kind().as_str_name().trim_start_matches("KIND_").to_lowercase();
    let state = link.state().as_str_name().trim_start_matches("STATE_").to_lowercase();
    json!({
        "vhost": link.vhost, "kind": kind, "name": link.name, "upstream": link.upstream, "id": link.id, "state": state,
        "since": link.since.map(|time| time.to_string()), "node": link.node, "forwarded": link.forwarded,
        "pending": link.pending, "remaining": link.remaining, "source": link.source.map(end_json),
        "destination": link.destination.map(end_json), "reason": link.reason,
    })
}

/// Leaves out of a link's row what would make the table too wide to read.
fn short_row(mut row: Json) -> Json {
    if let Some(columns) = row.as_object_mut() {
        columns.retain(|column, _| !["since", "remaining", "source", "destination"].contains(&column.as_str()));
    }
    row
}

fn parameter_row(LinkParameter { vhost, component, name, value }: LinkParameter) -> Json {
    let value = serde_json::from_str(&value).unwrap_or(Json::String(value));
    json!({ "vhost": vhost, "component": component, "name": name, "value": value })
}

fn read_value(path: &Path) -> Result<String> {
    use std::io::Read;

    let read = || std::io::read_to_string(super::files::open(path)?.take(MOST_FILE_BYTES));
    let text = read().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

impl LinkCommand {
    pub async fn run(self, client: &Client, json: bool) -> Result<Report> {
        let vhost = client.vhost().to_owned();
        Ok(match self {
            Self::List(Scope { all_vhosts }) => {
                let rows = all_links(client, all_vhosts).await?.into_iter().map(link_row);
                Report::Rows(if json { rows.collect() } else { rows.map(short_row).collect() })
            }
            Self::Parameters(Scope { all_vhosts }) => {
                Report::Rows(all_parameters(client, all_vhosts).await?.into_iter().map(parameter_row).collect())
            }
            Self::Show { component, name } => {
                let request =
                    GetLinkParameterRequest { vhost, component: component.api_name(), name, with_credentials: false };
                Report::One(parameter_row(links!(client, get_link_parameter, request)))
            }
            Self::Set { component, name, value, file } => {
                let value = match file {
                    Some(path) => read_value(&path)?,
                    None => value.unwrap_or_default(),
                };
                let parameter = Some(LinkParameter { vhost, component: component.api_name(), name, value });
                Report::One(parameter_row(links!(client, put_link_parameter, PutLinkParameterRequest { parameter })))
            }
            Self::Delete { component, name } => {
                let request = DeleteLinkParameterRequest { vhost, component: component.api_name(), name };
                links!(client, delete_link_parameter, request);
                Report::Nothing
            }
            Self::Restart { id } => {
                links!(client, restart_link, RestartLinkRequest { vhost, id });
                Report::Nothing
            }
        })
    }
}
