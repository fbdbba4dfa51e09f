//! `warren user`.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Subcommand};
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::*;
use warren_core::spec::UserLimit;

use super::output::Report;
use super::remote::{admin, list};
use super::tags::TagChanges;
use super::values::LimitValue;

#[derive(Subcommand)]
pub enum UserCommand {
    /// List the users.
    List,
    /// Make a user, or change one's password and tags. The password is asked for, or read from standard input.
    Set {
        name: String,
        /// A tag, such as administrator. Those given replace all. With a new password and none, the tags stay.
        #[arg(long = "tag", value_name = "TAG")]
        tags: Vec<String>,
        /// Change only the tags.
        #[arg(long)]
        keep_password: bool,
    },
    /// Change a user's password or tags, and keep all that is not named.
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    Update {
        name: String,
        /// Set a new password, which is asked for, or read from standard input.
        #[arg(long, group = "change")]
        new_password: bool,
        #[command(flatten)]
        tags: TagChanges,
    },
    /// Delete a user, and close that user's connections.
    Delete { name: String },
    /// List who may do what in the virtual host.
    Permissions,
    /// Set what a user may do in the virtual host. With no pattern, that is everything; otherwise only what the given
    /// regular expressions match.
    Grant {
        name: String,
        /// What the user may declare and delete.
        #[arg(long, value_name = "PATTERN")]
        configure: Option<String>,
        /// What the user may publish to.
        #[arg(long, value_name = "PATTERN")]
        write: Option<String>,
        /// What the user may consume from.
        #[arg(long, value_name = "PATTERN")]
        read: Option<String>,
    },
    /// Take a user's permissions in the virtual host away.
    Revoke { name: String },
    /// List the topic permissions in the virtual host.
    TopicPermissions,
    /// Set the routing keys that a user may use on a topic exchange. In a pattern, {username} and {vhost} stand for
    /// those names. One that is not given allows nothing.
    GrantTopic {
        name: String,
        exchange: String,
        /// The keys that the user may publish with.
        #[arg(long, value_name = "PATTERN", default_value = "", hide_default_value = true)]
        write: String,
        /// The keys that the user may bind with.
        #[arg(long, value_name = "PATTERN", default_value = "", hide_default_value = true)]
        read: String,
    },
    /// Delete a user's topic permissions on one exchange, or on all. The user may then use any key there.
    ClearTopic { name: String, exchange: Option<String> },
    /// List the users who have limits.
    Limits,
    /// Set or lift a limit of a user, which holds over the whole cluster.
    Limit {
        name: String,
        #[arg(value_parser = UserLimit::ALL.map(UserLimit::as_str))]
        limit: String,
        /// A number, or none.
        value: LimitValue,
    },
}

fn new_password(user: &str) -> Result<String> {
    let password = if std::io::stdin().is_terminal() {
        let password = rpassword::prompt_password(format!("New password of {user}: "))?;
        ensure!(password == rpassword::prompt_password("Once more: ")?, "the two passwords differ");
        password
    } else {
        std::io::stdin().lines().next().transpose()?.unwrap_or_default().trim_start_matches('\u{feff}').trim().into()
    };
    ensure!(!password.is_empty(), "the password is empty");
    Ok(password)
}

/// The tags that a user has now. A new user has none.
async fn tags_of(client: &Client, name: &str) -> Result<Vec<String>> {
    let mut page_token = String::new();
    loop {
        let page = admin!(client, list_users, ListUsersRequest { page_size: 1000, page_token });
        let found = page.users.into_iter().find(|user| user.name == name);
        if found.is_some() || page.next_page_token.is_empty() {
            return Ok(found.map(|user| user.tags).unwrap_or_default());
        }
        page_token = page.next_page_token;
    }
}

fn user_row(User { name, tags }: User) -> Json {
    json!({ "name": name, "tags": tags })
}

fn permissions_row(Permissions { vhost, user, configure, write, read }: Permissions) -> Json {
    json!({ "user": user, "vhost": vhost, "configure": configure, "write": write, "read": read })
}

fn topic_row(TopicPermissions { vhost, user, exchange, write, read }: TopicPermissions) -> Json {
    json!({ "user": user, "vhost": vhost, "exchange": exchange, "write": write, "read": read })
}

fn limits_row(UserLimits { user, max_connections, max_channels }: UserLimits) -> Json {
    json!({ "user": user, "max_connections": max_connections, "max_channels": max_channels })
}

impl UserCommand {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let vhost = client.vhost().to_owned();
        match self {
            Self::List => return Ok(list!(client, list_users, ListUsersRequest {}, users, user_row)),
            Self::Permissions => {
                return Ok(list!(
                    client,
                    list_permissions,
                    ListPermissionsRequest { vhost },
                    permissions,
                    permissions_row
                ));
            }
            Self::Set { name, tags, keep_password } => {
                let password = (!keep_password).then(|| new_password(&name)).transpose()?;
                let tags = if tags.is_empty() && !keep_password { tags_of(client, &name).await? } else { tags };
                return Ok(Report::One(user_row(admin!(
                    client,
                    put_user,
                    PutUserRequest { user: Some(User { name, tags }), password }
                ))));
            }
            Self::Update { name, new_password: sets_password, tags: changes } => {
                let password = sets_password.then(|| new_password(&name)).transpose()?;
                let tags = changes.apply(tags_of(client, &name)).await?;
                return Ok(Report::One(user_row(admin!(
                    client,
                    update_user,
                    UpdateUserRequest { name, password, tags }
                ))));
            }
            Self::Grant { name: user, configure, write, read } => {
                let otherwise = if [&configure, &write, &read] == [&None; 3] { ".*" } else { "" };
                let [configure, write, read] =
                    [configure, write, read].map(|pattern| pattern.unwrap_or(otherwise.into()));
                let permissions = Some(Permissions { vhost, user, configure, write, read });
                return Ok(Report::One(permissions_row(admin!(
                    client,
                    put_permissions,
                    PutPermissionsRequest { permissions }
                ))));
            }
            Self::TopicPermissions => {
                return Ok(list!(
                    client,
                    list_topic_permissions,
                    ListTopicPermissionsRequest { vhost },
                    topic_permissions,
                    topic_row
                ));
            }
            Self::GrantTopic { name: user, exchange, write, read } => {
                let topic_permissions = Some(TopicPermissions { vhost, user, exchange, write, read });
                let request = PutTopicPermissionsRequest { topic_permissions };
                return Ok(Report::One(topic_row(admin!(client, put_topic_permissions, request))));
            }
            Self::ClearTopic { name: user, exchange } => {
                let request = DeleteTopicPermissionsRequest { vhost, user, exchange: exchange.unwrap_or_default() };
                admin!(client, delete_topic_permissions, request)
            }
            Self::Limits => {
                return Ok(list!(client, list_user_limits, ListUserLimitsRequest {}, user_limits, limits_row));
            }
            Self::Limit { name: user, limit, value } => {
                let request = SetUserLimitRequest { user, limit, value: value.0 };
                return Ok(Report::One(limits_row(admin!(client, set_user_limit, request))));
            }
            Self::Delete { name } => admin!(client, delete_user, DeleteUserRequest { name }),
            Self::Revoke { name: user } => admin!(client, delete_permissions, DeletePermissionsRequest { vhost, user }),
        }
        Ok(Report::Nothing)
    }
}
