//! `warren backup`, `warren restore`, `warren cluster recover` and `warren cluster rejoin`.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use warren_client::proto::BackupRequest;
use warren_client::{Client, Error};
use warren_raft::rescue::{Backup, Survivor};
use warren_store::DataDir;

use super::output::progress;
use crate::settings::Settings;

/// Saves a backup of the cluster. The file appears only once it is whole, and only its owner may read it: it holds
/// messages and password hashes.
pub async fn backup(client: &Client, path: &Path) -> Result<()> {
    let mut parts = client.call(BackupRequest {}, async |node, request| node.cluster().backup(request).await).await?;
    let saved = progress("{bytes} saved");
    let dir = std::path::absolute(path)?.with_file_name("");
    let cannot_write = || format!("cannot write {}", path.display());
    let mut file = tempfile::NamedTempFile::new_in(&dir).with_context(cannot_write)?;
    while let Some(part) = parts.message().await.map_err(Error::from)? {
        file.write_all(&part.data).with_context(cannot_write)?;
        saved.inc(part.data.len() as u64);
    }
    file.as_file().sync_all().with_context(cannot_write)?;
    file.persist(path).with_context(cannot_write)?;
    File::open(dir)?.sync_all().with_context(cannot_write)?;
    saved.finish_and_clear();
    println!("Saved {} to {}.", ByteSize(saved.position()), path.display());
    Ok(())
}

fn own_address(settings: &Settings) -> String {
    settings.peers().remove(&settings.node_id()).unwrap_or_default()
}

pub async fn restore(settings: &Settings, path: &Path) -> Result<()> {
    let cannot_restore = || format!("cannot restore {}", path.display());
    let file = progress("{bytes} restored").wrap_read(BufReader::new(File::open(path).with_context(cannot_restore)?));
    let backup = Backup::open(file).with_context(cannot_restore)?;
    let disk = DataDir::lock(&settings.node.data_dir, settings.node_id())?.open()?;
    backup.restore(disk, own_address(settings)).await.with_context(cannot_restore)?;
    println!("Restored. Start this node, and any others with empty data directories: they will join it.");
    Ok(())
}

fn lock_existing(settings: &Settings) -> Result<Arc<DataDir>> {
    let path = &settings.node.data_dir;
    ensure!(path.is_dir(), "there is no data directory {}", path.display());
    Ok(DataDir::lock(path, settings.node_id())?)
}

pub fn rejoin(settings: &Settings) -> Result<()> {
    ensure!(settings.peers().len() > 1, "this node has no cluster to rejoin: cluster.peers lists no other node");
    lock_existing(settings)?.set_aside();
    println!("Start this node. It moves its data to set-aside/, and gets a copy from the other nodes.");
    Ok(())
}

pub async fn recover(settings: &Settings, accept_loss: bool) -> Result<()> {
    let (node, dir) = (settings.node_id(), lock_existing(settings)?);
    let survivor = Survivor::open(dir.open_even_if_disputed()?).await?;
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
disputed may have confirmed messages that one with a higher term lacks.
The others, and any lost node that comes back, must start with an empty data directory.\n"
    );
    if !accept_loss {
        bail!("nothing was changed: to go ahead, run this again with --accept-loss");
    }
    survivor.refound(own_address(settings)).await?;
    dir.end_dispute()?;
    println!("Recovered. Start this node.");
    Ok(())
}
