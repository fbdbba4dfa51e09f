//! `warren cluster`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};
use warren_client::proto::{
    ClusterStatus, FinishUpgradeRequest, GetStatusRequest, Group, Member, RemoveMemberRequest,
    TransferLeadershipRequest,
};
use warren_core::GroupId;

use super::output::Report;
use super::remote::Remote;
use super::{Local, rescue};

#[derive(Subcommand)]
pub enum Command {
    /// Show each member's role, lag, alarms and build, and whether a rollback is still possible.
    Status,
    /// Show each Raft group's leader, state and nodes.
    Groups,
    /// Move a node's replicas to other nodes, and take it out of the cluster. Stop it afterwards: if it is started
    /// again, it joins as a new member.
    Remove { node: u64 },
    /// Make another node the leader of the catalog.
    TransferLeader {
        /// The default is the voter that is furthest ahead.
        node: Option<u64>,
    },
    /// Switch to the new build's version, now that every node runs it. After this no node can be rolled back.
    FinishUpgrade,
    /// When a majority is lost for good: make this stopped node a new cluster of one. This may lose messages.
    Recover {
        /// Go ahead. Without this, only say what may be lost.
        #[arg(long)]
        accept_loss: bool,
        /// Leave its replicas of data groups as they are, because other nodes survive and will rejoin with theirs.
        #[arg(long)]
        keep_groups: bool,
        #[command(flatten)]
        local: Local,
    },
    /// When a data group's majority is lost for good: have it go on with what is left. This may lose messages.
    RecoverGroup {
        group: u32,
        /// Go ahead. Without this, only say what may be lost.
        #[arg(long)]
        accept_loss: bool,
    },
    /// Have this stopped node set its data aside, and join as if its disk were new. Nothing is deleted.
    Rejoin {
        /// Set aside only its replica of the catalog, to join one that another node has recovered.
        #[arg(long)]
        keep_groups: bool,
        /// Set aside only its replica of this data group, which is damaged or disputed.
        #[arg(long, conflicts_with = "keep_groups")]
        group: Option<u32>,
        #[command(flatten)]
        local: Local,
    },
}

impl Command {
    pub async fn run(self, remote: &Remote) -> Result<Report> {
        Ok(report(match self {
            Self::Status => get_status(remote).await?,
            Self::Groups => return Ok(Report::Rows(get_status(remote).await?.groups.iter().map(group_row).collect())),
            Self::RecoverGroup { group, accept_loss } => {
                return rescue::recover_group(&remote.client()?, group, accept_loss).await.map(|()| Report::Nothing);
            }
            Self::Remove { node } => {
                remote
                    .client()?
                    .call(RemoveMemberRequest { node }, async |node, request| {
                        node.cluster().remove_member(request).await
                    })
                    .await?
            }
            Self::TransferLeader { node } => {
                let request = TransferLeadershipRequest { node: node.unwrap_or(0) };
                remote
                    .client()?
                    .call(request, async |node, request| node.cluster().transfer_leadership(request).await)
                    .await?
            }
            Self::FinishUpgrade => {
                remote
                    .client()?
                    .call(FinishUpgradeRequest {}, async |node, request| node.cluster().finish_upgrade(request).await)
                    .await?
            }
            Self::Rejoin { group: Some(group), local, .. } => {
                return rescue::rejoin_group(&local.settings()?, GroupId(group)).map(|()| Report::Nothing);
            }
            Self::Rejoin { group: None, keep_groups, local } => {
                return rescue::rejoin(&local.settings()?, keep_groups).map(|()| Report::Nothing);
            }
            Self::Recover { accept_loss, keep_groups, local } => {
                return rescue::recover(&local.settings()?, accept_loss, keep_groups).await.map(|()| Report::Nothing);
            }
        }))
    }
}

async fn get_status(remote: &Remote) -> Result<ClusterStatus> {
    Ok(remote
        .client()?
        .call(GetStatusRequest {}, async |node, request| node.cluster().get_status(request).await)
        .await?)
}

fn state_name(group: &Group) -> String {
    group.state().as_str_name().trim_start_matches("STATE_").to_lowercase()
}

fn group_row(group: &Group) -> Value {
    json!({
        "group": group.id,
        "replicas": group.replicas,
        "vhosts": group.vhosts,
        "leader": Some(group.leader).filter(|node| *node != 0),
        "state": state_name(group),
        "nodes": group.members.iter().map(|member| member.node).collect::<BTreeSet<_>>(),
    })
}

/// Describes which builds the members run, such as `build 0.1.0 on nodes 2 and 3, build 0.2.0 on node 1`.
fn builds(members: &[Member]) -> String {
    let mut by_build = BTreeMap::<&str, Vec<String>>::new();
    for member in members {
        let build = if member.build.is_empty() { "unknown" } else { &member.build };
        by_build.entry(build).or_default().push(member.node.to_string());
    }
    let describe = |(build, nodes): (&str, Vec<String>)| match &nodes[..] {
        [node] => format!("build {build} on node {node}"),
        all if all.len() == members.len() => format!("build {build} on all nodes"),
        several => format!("build {build} on nodes {}", several.join(" and ")),
    };
    by_build.into_iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// Counts the data groups in each state, such as `, data groups: 1 moving, 11 ok`. Empty if there are none.
fn data_groups(groups: &[Group]) -> String {
    let mut by_state = BTreeMap::<String, usize>::new();
    groups.iter().skip(1).for_each(|group| *by_state.entry(state_name(group)).or_default() += 1);
    let counts: Vec<_> = by_state.iter().map(|(state, count)| format!("{count} {state}")).collect();
    if counts.is_empty() { String::new() } else { format!(", data groups: {}", counts.join(", ")) }
}

/// Formats the cluster's status. Scripts read the table's six columns and the end of the headline, so those stay as
/// they are.
fn report(status: ClusterStatus) -> Report {
    let ClusterStatus { name, node, ready, term, members, version, rollback_possible, groups } = status;
    // The first release sends none.
    let version = version.max(1);
    let newest = members.iter().map(|member| member.applied).max().unwrap_or(0);
    // The members' counts are not of one moment, and the node allows for that. The first release sends no groups.
    let lag = |member: &Member| {
        let in_catalog = groups.first().and_then(|group| group.members.iter().find(|one| one.node == member.node));
        in_catalog.and_then(|replica| replica.lag).unwrap_or(newest - member.applied)
    };
    let row = |member: &Member| {
        let alarms = [(member.memory_alarm, "memory"), (member.disk_alarm, "disk")];
        json!({
            "node": member.node,
            "role": member.role().as_str_name().trim_start_matches("ROLE_").to_lowercase(),
            "reachable": member.reachable,
            "lag": lag(member),
            "alarms": alarms.into_iter().filter_map(|(raised, name)| raised.then_some(name)).collect::<Vec<_>>(),
            "address": member.address,
        })
    };
    let with_build = |member: &Member| {
        let mut row = row(member);
        row["zone"] = json!(Some(&member.zone).filter(|zone| !zone.is_empty()));
        row["leaving"] = json!(member.leaving);
        row["build"] = json!(Some(&member.build).filter(|build| !build.is_empty()));
        row["newest_version"] = json!(Some(member.newest_version).filter(|version| *version > 0));
        row
    };
    let rollback = if rollback_possible { "rollback possible" } else { "no rollback" };
    let readiness = if ready { "ready" } else { "not ready" };
    Report::Headed {
        headline: format!(
            "Cluster {name}, term {term}, version {version} ({rollback}), {}{}, as seen by node {node} ({readiness})",
            builds(&members),
            data_groups(&groups)
        ),
        whole: json!({
            "name": name,
            "term": term,
            "node": node,
            "ready": ready,
            "version": version,
            "rollback_possible": rollback_possible,
            "members": members.iter().map(with_build).collect::<Vec<_>>(),
            "groups": groups.iter().map(group_row).collect::<Vec<_>>(),
        }),
        rows: members.iter().map(row).collect(),
    }
}
