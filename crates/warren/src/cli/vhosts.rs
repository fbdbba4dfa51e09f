//! `warren vhost`.

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::*;
use warren_core::spec::VhostLimit;

use super::output::Report;
use super::remote::{admin, all_pages};
use super::tags::TagChanges;
use super::values::LimitValue;

#[derive(Subcommand)]
pub enum VhostCommand {
    /// List the virtual hosts.
    List,
    /// Make a virtual host, or replace its settings. Its quotas and its protection stay as they are.
    Set {
        name: String,
        /// For people.
        #[arg(long, default_value = "", hide_default_value = true)]
        description: String,
        /// A tag, for people.
        #[arg(long = "tag", value_name = "TAG")]
        tags: Vec<String>,
        /// The type of a durable queue that is declared with none.
        #[arg(long, value_parser = ["classic", "quorum"])]
        default_queue_type: Option<String>,
        /// The most connections that may be open in it.
        #[arg(long)]
        max_connections: Option<u64>,
        /// The most queues that it may have.
        #[arg(long)]
        max_queues: Option<u64>,
        /// How many nodes hold it: an odd number, which cannot be changed later. The default is `cluster.replicas`.
        #[arg(long)]
        replicas: Option<u32>,
    },
    /// Change some settings of a virtual host, and keep all that are not named.
    Update(Update),
    /// Set or lift one limit of a virtual host.
    Limit {
        name: String,
        #[arg(value_parser = VhostLimit::ALL.map(VhostLimit::as_str))]
        limit: String,
        /// A number, a size such as 10GiB, or none.
        value: LimitValue,
    },
    /// Protect a virtual host from deletion.
    Protect { name: String },
    /// Let a virtual host be deleted again.
    Unprotect { name: String },
    /// Delete a virtual host with all that is in it.
    Delete { name: String },
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct Update {
    name: String,
    /// For people.
    #[arg(long, group = "change")]
    description: Option<String>,
    #[command(flatten)]
    tags: TagChanges,
    /// The type of a durable queue that is declared with none.
    #[arg(long, group = "change", value_parser = ["classic", "quorum"])]
    default_queue_type: Option<String>,
    /// The most connections that may be open in it, or none.
    #[arg(long, group = "change")]
    max_connections: Option<LimitValue>,
    /// The most queues that it may have, or none.
    #[arg(long, group = "change")]
    max_queues: Option<LimitValue>,
}

pub async fn all_vhosts(client: &Client) -> Result<Vec<Vhost>> {
    Ok(all_pages!(client, list_vhosts, ListVhostsRequest {}, vhosts))
}

impl Update {
    async fn run(self, client: &Client) -> Result<Report> {
        let Self { name, description, tags, default_queue_type, max_connections, max_queues } = self;
        let present = async {
            let found = all_vhosts(client).await?.into_iter().find(|vhost| vhost.name == name);
            Ok(found.map(|vhost| vhost.tags).unwrap_or_default())
        };
        let tags = tags.apply(present).await?;
        let request = UpdateVhostRequest { name: name.clone(), description, tags, default_queue_type };
        let mut vhost = admin!(client, update_vhost, request);
        for (limit, value) in [(VhostLimit::MaxConnections, max_connections), (VhostLimit::MaxQueues, max_queues)] {
            if let Some(LimitValue(value)) = value {
                let request = SetVhostLimitRequest { vhost: name.clone(), limit: limit.as_str().into(), value };
                vhost = admin!(client, set_vhost_limit, request);
            }
        }
        Ok(Report::One(vhost_row(vhost)))
    }
}

fn vhost_row(vhost: Vhost) -> Json {
    json!({
        "name": vhost.name, "default_queue_type": vhost.default_queue_type, "max_connections": vhost.max_connections,
        "max_queues": vhost.max_queues, "tags": vhost.tags, "description": vhost.description,
        "replicas": vhost.replicas, "group": vhost.group, "max_bytes": vhost.max_bytes,
        "max_publish_rate": vhost.max_publish_rate, "protected": vhost.protected_from_deletion,
    })
}

async fn protect(client: &Client, vhost: String, protected_from_deletion: bool) -> Result<Report> {
    let request = SetDeletionProtectionRequest { vhost, protected_from_deletion };
    Ok(Report::One(vhost_row(admin!(client, set_deletion_protection, request))))
}

impl VhostCommand {
    pub async fn run(self, client: &Client) -> Result<Report> {
        Ok(match self {
            Self::List => Report::Rows(all_vhosts(client).await?.into_iter().map(vhost_row).collect()),
            Self::Set { name, description, tags, default_queue_type, max_connections, max_queues, replicas } => {
                let vhost = Some(Vhost {
                    name,
                    description,
                    tags,
                    default_queue_type: default_queue_type.unwrap_or_default(),
                    max_connections,
                    max_queues,
                    replicas,
                    ..Vhost::default()
                });
                Report::One(vhost_row(admin!(client, put_vhost, PutVhostRequest { vhost })))
            }
            Self::Update(update) => update.run(client).await?,
            Self::Limit { name: vhost, limit, value } => Report::One(vhost_row(admin!(
                client,
                set_vhost_limit,
                SetVhostLimitRequest { vhost, limit, value: value.0 }
            ))),
            Self::Protect { name } => protect(client, name, true).await?,
            Self::Unprotect { name } => protect(client, name, false).await?,
            Self::Delete { name } => {
                admin!(client, delete_vhost, DeleteVhostRequest { name });
                Report::Nothing
            }
        })
    }
}
