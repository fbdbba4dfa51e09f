//! `warren cluster recover`, `recover-group` and `rejoin`.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use warren_broker::claim_entry;
use warren_client::Client;
use warren_client::proto::RecoverGroupRequest;
use warren_core::GroupId;
use warren_raft::rescue::{Survivor, has_data};
use warren_store::DataDir;

use super::output::printable;
use crate::settings::Settings;

fn lock_existing(settings: &Settings) -> Result<Arc<DataDir>> {
    let path = &settings.node.data_dir;
    ensure!(path.is_dir(), "there is no data directory {}", path.display());
    Ok(DataDir::lock(path, settings.node_id())?)
}

pub fn rejoin(settings: &Settings, keep_groups: bool) -> Result<()> {
    ensure!(settings.peers().len() > 1, "this node has no cluster to rejoin: cluster.peers lists no other node");
    let dir = lock_existing(settings)?;
    if keep_groups {
        dir.set_catalog_aside()
    } else {
        dir.set_aside()
    }
    println!("Start this node. It moves its data to set-aside/, and gets a copy from the other nodes.");
    Ok(())
}

pub fn rejoin_group(settings: &Settings, group: GroupId) -> Result<()> {
    let dir = lock_existing(settings)?;
    ensure!(dir.groups().contains(&group), "this node has no replica of a data group {group}");
    dir.set_group_aside(group)?;
    println!("Start this node. It gets a copy from the group's majority, or else run `warren cluster recover-group`.");
    Ok(())
}

pub async fn recover(settings: &Settings, accept_loss: bool, keep_groups: bool) -> Result<()> {
    let (node, dir) = (settings.node_id(), lock_existing(settings)?);
    let volume = dir.open_even_if_disputed()?;
    let mut groups = volume.take_groups();
    groups.retain(|(_, disk)| has_data(&**disk));
    let survivor = Survivor::open(volume).await?;
    let others: Vec<_> = survivor.other_nodes.iter().map(ToString::to_string).collect();
    let others = if others.is_empty() { "none".into() } else { others.join(", ") };
    println!(
        "Node {node} has {} log entries, up to term {}. The other members are: {others}.",
        survivor.entries, survivor.term
    );
    if let Some(at_ms) = survivor.last_entry_at_ms {
        println!("Its last entry was made {} s ago.", warren_raft::system_clock()().saturating_sub(at_ms) / 1000);
    }
    println!(
        "\nRecovering makes it a new cluster of one, with only what it has:
  - Messages that were confirmed after its last entry are lost, and so are later declarations and users.
  - Messages that were acked after that entry are delivered again.
  - Messages that it has, but that were never confirmed, may be delivered.
  - Transient messages and non-durable queues are dropped.
If several nodes survive, recover only the one with the highest term, and then the most entries. A node whose data is
disputed may have confirmed messages that one with a higher term lacks."
    );
    if !groups.is_empty() {
        let numbers: Vec<_> = groups.iter().map(|(group, _)| group.to_string()).collect();
        println!("It has replicas of the data groups {}.", numbers.join(", "));
    }
    if keep_groups {
        println!(
            "Data groups keep their replicas, but delete any virtual host that was made after that last entry.
The other survivors must run `warren cluster rejoin --keep-groups` before they start.\n"
        );
    } else {
        if !groups.is_empty() {
            println!(
                "Each goes on from this node's replica, with the same losses, and any other group is down until
`warren cluster recover-group`. If other nodes survive with replicas, recover with --keep-groups instead."
            );
        }
        println!("The others, and any lost node that comes back, must start with an empty data directory.\n");
    }
    if !accept_loss {
        bail!("nothing was changed: to go ahead, run this again with --accept-loss");
    }
    let claimed = groups.iter().filter(|_| !keep_groups);
    let claims = claimed.map(|(group, disk)| claim_entry(node, *group, disk.identity().raft_id)).collect();
    survivor.refound(settings.own_address(), claims).await?;
    dir.end_dispute()?;
    println!("Recovered. Start this node.");
    Ok(())
}

pub async fn recover_group(client: &Client, group: u32, accept_loss: bool) -> Result<()> {
    let request = RecoverGroupRequest { group, accept_loss };
    let recovery = client.call(request, async |node, request| node.cluster().recover_group(request).await).await?;
    println!("Group {group} holds the virtual hosts: {}", printable(&recovery.vhosts.join(", ")));
    match recovery.survivor {
        0 => println!("No replica of it answers. They start empty: all their queues, exchanges and messages are lost."),
        node => println!(
            "It goes on from the replica of node {node}, which has {} log entries.
  - Messages that were confirmed after its last entry are lost, and so are later declarations.
  - Messages that were acked after that entry are delivered again.",
            recovery.entries
        ),
    }
    println!("A replica that comes back later is set aside.");
    if !accept_loss {
        bail!("nothing was changed: to go ahead, run this again with --accept-loss");
    }
    println!("Recovered.");
    Ok(())
}
