//! `warren backup`, `warren backup verify` and `warren restore`.

mod place;
mod series;

use std::io::{IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use bytesize::ByteSize;
use chrono::{TimeDelta, Utc};
use clap::{Args, Subcommand};
use futures::{Stream, TryStreamExt};
use indicatif::ProgressBar;
use serde_json::json;
use warren_broker::claim_entry;
use warren_client::proto::BackupRequest;
use warren_client::{Client, Error};
use warren_raft::backup::{Backup, Summary};
use warren_store::DataDir;

use super::files::STANDARD_STREAM;
use super::output::{Report, printable, progress};
use super::remote::Remote;
use super::{Unmet, durations, not_found, wrong_use};
use crate::settings::Settings;
use place::{Named, Place, Reader};
use series::Dated;

/// How far ahead the clock that has named a backup may be.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(10);

#[derive(Args)]
#[command(subcommand_negates_reqs = true, disable_help_subcommand = true)]
#[command(override_usage = "warren backup [OPTIONS] <PLACE>\n       warren backup verify [OPTIONS] <PLACE>")]
pub struct BackupCommand {
    #[command(subcommand)]
    verify: Option<Verify>,
    /// A file, a folder that ends in /, either of those as s3://BUCKET/…, or - for standard output.
    ///
    /// In a folder the backup is named by the time, and is read back and verified. The store and the login for s3:// come
    /// from AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or from the machine's or pod's role.
    #[arg(required = true, value_name = "PLACE")]
    file: Option<PathBuf>,
    /// Once the new backup is verified, delete all but this many of the folder's newest.
    #[arg(long, value_name = "COUNT")]
    keep: Option<NonZeroUsize>,
}

#[derive(Subcommand)]
enum Verify {
    /// Read a backup to its end, and check that it is whole. It needs no cluster.
    Verify {
        /// A file, a folder for its newest backup, either of those as s3://BUCKET/…, or - for standard input.
        #[arg(value_name = "PLACE")]
        file: PathBuf,
        /// Exit with 7 if the folder's newest backup is older than this, such as 26h.
        #[arg(long, value_name = "DURATION", value_parser = durations::seconds)]
        max_age: Option<Duration>,
    },
}

impl BackupCommand {
    pub async fn run(self, remote: &Remote) -> Result<Report> {
        match (self.verify, self.file) {
            (Some(Verify::Verify { file, max_age }), None) => verify(&file, max_age).await,
            (None, Some(file)) => back_up(&remote.client()?, &file, self.keep).await.map(|()| Report::Nothing),
            _ => Err(wrong_use("give one place: `warren backup PLACE`, or `warren backup verify PLACE`")),
        }
    }
}

async fn back_up(client: &Client, argument: &Path, keep: Option<NonZeroUsize>) -> Result<()> {
    match Named::parse(argument)? {
        Named::Folder(folder) => save_in(client, &folder, keep).await,
        Named::File(_) if keep.is_some() => Err(wrong_use("--keep needs a folder: end the name with /")),
        Named::File(_) if argument == Path::new(STANDARD_STREAM) => save_to_standard_output(client).await,
        Named::File(file) => save(client, &file).await,
    }
}

/// The parts of a backup of the cluster, which `saved` counts.
async fn parts(client: &Client, saved: &ProgressBar) -> Result<impl Stream<Item = Result<Bytes>>> {
    let parts = client.call(BackupRequest {}, async |node, request| node.cluster().backup(request).await).await?;
    let parts = parts.map_ok(|part| part.data).map_err(|status| Error::from(status).into());
    Ok(parts.inspect_ok(|part| saved.inc(part.len() as u64)))
}

async fn save(client: &Client, file: &Place) -> Result<()> {
    let saved = progress("{bytes} saved");
    file.write(parts(client, &saved).await?).await?;
    saved.finish_and_clear();
    println!("Saved {} to {file}.", ByteSize(saved.position()));
    Ok(())
}

async fn save_to_standard_output(client: &Client) -> Result<()> {
    const CANNOT_WRITE: &str = "cannot write to standard output";
    let (mut out, saved) = (std::io::stdout(), progress("{bytes} saved"));
    if out.is_terminal() {
        return Err(wrong_use("a backup is not written to a terminal: redirect standard output, or name a file"));
    }
    let mut parts = pin!(parts(client, &saved).await?);
    while let Some(part) = parts.try_next().await? {
        out.write_all(&part).context(CANNOT_WRITE)?;
    }
    out.flush().context(CANNOT_WRITE)?;
    saved.finish_and_clear();
    eprintln!("Saved {} to standard output.", ByteSize(saved.position()));
    Ok(())
}

/// No old backup is deleted before the new one has been read back whole.
async fn save_in(client: &Client, folder: &Place, keep: Option<NonZeroUsize>) -> Result<()> {
    let latest = series::next_in(folder)?;
    save(client, &latest.file).await?;
    if let Err(error) = async { Source::open_file(&latest.file).await?.verify().await }.await {
        // It would be what a restore takes, and would count among those that are kept.
        let fate = latest.file.delete().await.map_or("could not be deleted: delete it yourself", |()| "was deleted");
        return Err(error.context(format!("the new backup did not read back whole, and {fate}")));
    }
    println!("It is whole.");
    let Some(keep) = keep else { return Ok(()) };
    for Dated { file, .. } in series::surplus_in(folder, &latest, keep.get()).await? {
        file.delete().await?;
        println!("Deleted {file}.");
    }
    Ok(())
}

/// A backup that is about to be read.
struct Source {
    name: String,
    reader: Reader,
    /// Known only for the newest of a folder.
    age: Option<Duration>,
}

impl Source {
    async fn open(argument: &Path) -> Result<Self> {
        if argument == Path::new(STANDARD_STREAM) {
            if std::io::stdin().is_terminal() {
                return Err(wrong_use("a backup is not read from a terminal: redirect standard input, or name a file"));
            }
            let reader = Box::pin(tokio::io::BufReader::new(tokio::io::stdin()));
            return Ok(Self { name: STANDARD_STREAM.into(), reader, age: None });
        }
        match Named::parse(argument)? {
            Named::File(file) => Self::open_file(&file).await,
            Named::Folder(folder) => {
                let newest = series::all_in(&folder).await?.into_iter().next();
                let Dated { began, file } = newest.ok_or_else(|| not_found(format!("{folder} has no backup")))?;
                let age = Utc::now() - began;
                ensure!(age > -CLOCK_SKEW, "{file} is dated in the future, and hides the newest backup: rename it");
                let age = Duration::from_secs(age.num_seconds().try_into().unwrap_or(0));
                Ok(Self { age: Some(age), ..Self::open_file(&file).await? })
            }
        }
    }

    async fn open_file(file: &Place) -> Result<Self> {
        let reader = file.open().await.with_context(|| format!("cannot read {file}"))?;
        Ok(Self { name: file.to_string(), reader, age: None })
    }

    async fn verify(self) -> Result<(Summary, ByteSize)> {
        let read = progress("{bytes} verified");
        let summary = async { Backup::open(read.wrap_async_read(self.reader)).await?.verify().await };
        Ok((summary.await.with_context(|| format!("cannot verify {}", self.name))?, ByteSize(read.position())))
    }
}

async fn verify(argument: &Path, max_age: Option<Duration>) -> Result<Report> {
    let source = Source::open(argument).await?;
    let (name, age) = (source.name.clone(), source.age);
    match (max_age, age) {
        (Some(_), None) => return Err(wrong_use("--max-age needs a folder: end the name with /")),
        (Some(max_age), Some(age)) if age > max_age => {
            return Err(Unmet(format!("the newest backup, {name}, is {} old", humantime::format_duration(age))).into());
        }
        _ => {}
    }
    let (Summary { version, data_groups }, size) = source.verify().await?;
    Ok(Report::Text {
        lines: vec![printable(&format!("{name} is whole: {size}, of version {version}."))],
        whole: json!({
            "name": name,
            "bytes": size.0,
            "version": version.0,
            "data_groups": data_groups,
            "age_s": age.map(|age| age.as_secs()),
        }),
    })
}

pub async fn restore(settings: &Settings, argument: &Path) -> Result<()> {
    let Source { name, reader, age } = Source::open(argument).await?;
    if let Some(age) = age {
        println!("The newest backup is {name}, which is {} old.", humantime::format_duration(age));
    }
    let cannot_restore = || format!("cannot restore {name}");
    let reader = progress("{bytes} restored").wrap_async_read(reader);
    let backup = Backup::open(reader).await.with_context(cannot_restore)?;
    let disk = DataDir::lock(&settings.node.data_dir, settings.node_id())?.open()?;
    let claim = |group, raft_id| claim_entry(settings.node_id(), group, raft_id);
    backup.restore(disk, settings.own_address(), claim).await.with_context(cannot_restore)?;
    println!("Restored. Start this node, and any others with empty data directories: they will join it.");
    Ok(())
}
