//! `warren definitions`.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::Subcommand;
use serde_json::{Value, json};
use warren_client::proto::{ExportDefinitionsRequest, ImportDefinitionsRequest, ImportDefinitionsResponse};
use warren_client::{Client, Error};
use warren_http::DEFINITIONS_BYTES;

use super::Unmet;
use super::files::{self, NewFile, STANDARD_STREAM};
use super::output::{Report, printable};

/// What one request carries of a file.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Subcommand)]
pub enum DefinitionsCommand {
    /// Import a file from Warren or RabbitMQ, whole or not at all. With --vhost, everything goes into that one.
    Import {
        /// The file, or - for standard input.
        file: PathBuf,
        /// List every problem and warning, and change nothing.
        #[arg(long)]
        dry_run: bool,
        /// Leave out the items that have problems, and import the others.
        #[arg(long)]
        partial: bool,
    },
    /// Export the cluster's definitions, or with --vhost those of one virtual host.
    Export {
        /// The file, or - for standard output.
        #[arg(default_value = STANDARD_STREAM)]
        file: PathBuf,
        /// Count what would be exported, and write nothing.
        #[arg(long)]
        dry_run: bool,
    },
}

/// Sends a file with the options in `first`.
pub async fn import(
    client: &Client,
    file: Bytes,
    first: ImportDefinitionsRequest,
) -> Result<ImportDefinitionsResponse> {
    let pieces = file.chunks(PIECE_BYTES).map(|piece| file.slice_ref(piece));
    let pieces = pieces.map(|data| ImportDefinitionsRequest { data, ..Default::default() });
    let requests: Vec<_> = [first].into_iter().chain(pieces).collect();
    let send = async |node: warren_client::Node, requests: Vec<ImportDefinitionsRequest>| {
        node.definitions().import_definitions(futures::stream::iter(requests)).await
    };
    Ok(client.call(requests, send).await?)
}

/// Gets the definitions of one virtual host, or with an empty name of all.
pub async fn export(client: &Client, vhost: &str) -> Result<Vec<u8>> {
    let request = ExportDefinitionsRequest { vhost: vhost.into() };
    let fetch = async |node: warren_client::Node, request: ExportDefinitionsRequest| {
        let mut pieces = node.definitions().export_definitions(request).await?.into_inner();
        let mut text = Vec::new();
        while let Some(piece) = pieces.message().await? {
            text.extend_from_slice(&piece.data);
        }
        Ok(tonic::Response::new(text))
    };
    let text: Result<_, Error> = client.call(request, fetch).await;
    Ok(text?)
}

/// The named problems or warnings of an import, and a last one that counts the rest.
pub fn with_the_rest(mut named: Vec<String>, count: u64) -> Vec<String> {
    let unnamed = count.saturating_sub(named.len() as u64);
    named.extend((unnamed > 0).then(|| format!("and {unnamed} more")));
    named
}

/// Words for counts by kind, such as "2 users, 7 queues".
pub fn counted<'a>(counts: impl IntoIterator<Item = (&'a String, u64)>) -> String {
    let present = counts.into_iter().filter(|(_, count)| *count > 0);
    let parts: Vec<_> = present.map(|(kind, count)| format!("{}: {count}", kind.replace('_', " "))).collect();
    if parts.is_empty() { "nothing".into() } else { parts.join(", ") }
}

fn read_file(path: &Path) -> Result<Bytes> {
    let cannot_read = || format!("cannot read {}", path.display());
    let input = files::open(path).with_context(cannot_read)?;
    let mut text = Vec::new();
    input.take(DEFINITIONS_BYTES as u64 + 1).read_to_end(&mut text).with_context(cannot_read)?;
    ensure!(text.len() <= DEFINITIONS_BYTES, "{} has more than {DEFINITIONS_BYTES} bytes", path.display());
    Ok(text.into())
}

fn show_import(report: ImportDefinitionsResponse, is_dry_run: bool, json: bool) -> Result<()> {
    let ImportDefinitionsResponse { imported, counts, problems, problem_count, warnings, warning_count } = report;
    let passed = counted(counts.iter().map(|(kind, count)| (kind, *count)));
    let headline = match (imported, is_dry_run) {
        (true, _) => format!("Imported {passed}."),
        (false, true) => format!("A dry run, which has changed nothing. Passed {passed}."),
        (false, false) => "Nothing was imported.".into(),
    };
    let whole = json!({
        "imported": imported,
        "counts": counts,
        "problems": problems,
        "problem_count": problem_count,
        "warnings": warnings,
        "warning_count": warning_count,
    });
    let rows =
        [("problem", with_the_rest(problems, problem_count)), ("warning", with_the_rest(warnings, warning_count))]
            .into_iter()
            .flat_map(|(kind, texts)| texts.into_iter().map(move |text| json!({ "kind": kind, "detail": text })));
    Report::Headed { headline, whole, rows: rows.collect() }.print(json)?;
    match problem_count {
        0 => Ok(()),
        1 => Err(Unmet("the definitions have a problem".into()).into()),
        count => Err(Unmet(format!("the definitions have {count} problems")).into()),
    }
}

fn show_export(text: &[u8], saved_to: Option<&Path>, json: bool) -> Result<()> {
    let sections: serde_json::Map<String, Value> = serde_json::from_slice(text)?;
    let counts = sections.iter().filter_map(|(name, items)| Some((name, items.as_array()?.len() as u64)));
    let headline = match saved_to {
        Some(path) => format!("Saved to {}: {}.", printable(&path.to_string_lossy()), counted(counts.clone())),
        None => format!("A dry run, which has written nothing. It would export {}.", counted(counts.clone())),
    };
    let whole = json!({ "exported": saved_to.is_some(), "counts": counts.collect::<Value>() });
    Report::Headed { headline, whole, rows: Vec::new() }.print(json)
}

impl DefinitionsCommand {
    /// `vhost` is the one that the command line names, if it does.
    pub async fn run(self, client: &Client, vhost: Option<String>, json: bool) -> Result<()> {
        let vhost = vhost.unwrap_or_default();
        match self {
            Self::Import { file, dry_run, partial } => {
                let options = ImportDefinitionsRequest { vhost, dry_run, partial, ..Default::default() };
                show_import(import(client, read_file(&file)?, options).await?, dry_run, json)
            }
            Self::Export { file, dry_run } => {
                let mut text = export(client, &vhost).await?;
                text.push(b'\n');
                if dry_run {
                    show_export(&text, None, json)
                } else if file == Path::new(STANDARD_STREAM) {
                    std::io::stdout().write_all(&text).context("cannot write the definitions")
                } else {
                    let new = NewFile::create(&file)?;
                    new.writer().write_all(&text).with_context(|| format!("cannot write {}", file.display()))?;
                    new.finish()?;
                    show_export(&text, Some(&file), json)
                }
            }
        }
    }
}
