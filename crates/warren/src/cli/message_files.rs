//! `warren queue export` and `warren queue load`. `docs/message-files.md` describes the format.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use warren_client::proto::{ExportMessagesRequest, LoadMessagesRequest};
use warren_client::{Client, Code, Error};

use super::Unmet;
use super::files::{self, STANDARD_STREAM};
use super::output::{Report, notice, progress};
use super::remote::admin;
use super::selection::Selection;

const PAGE_MESSAGES: u64 = 1000;
/// What one call loads. A longer line goes alone.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_LINES: u64 = 10_000;
/// Above the line of the largest message that a broker can be set to take, so that it is the broker that refuses.
const LINE_BYTES: u64 = 132 << 20;

#[derive(Args)]
pub struct Export {
    name: String,
    /// The file, or - for standard output.
    #[arg(default_value = STANDARD_STREAM)]
    file: PathBuf,
    #[command(flatten)]
    selection: Selection,
    /// Stop after this many messages. The default is all.
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Export {
    /// Returns how many messages it has written.
    async fn write(&self, client: &Client, out: &mut impl Write) -> Result<u64> {
        let mut request = ExportMessagesRequest {
            vhost: client.vhost().into(),
            name: self.name.clone(),
            delayed: self.selection.delayed,
            unacked: self.selection.unacked,
            key: self.selection.key.clone(),
            filter: self.selection.search.filter(),
            ..Default::default()
        };
        let exported = progress("{human_pos} exported");
        let most = self.count.unwrap_or(u64::MAX);
        loop {
            request.page_size = PAGE_MESSAGES.min(most - exported.position()) as u32;
            let page = admin!(client, export_messages, request.clone());
            let written = exported.suspend(|| out.write_all(&page.lines).and_then(|()| out.flush()));
            written.context("cannot write the messages")?;
            exported.inc(page.messages);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(exported.position());
            }
            if exported.position() >= most {
                exported.finish_and_clear();
                notice("the export was cut short: without --count it has every message");
                return Ok(exported.position());
            }
        }
    }

    pub async fn run(self, client: &Client) -> Result<Report> {
        if self.file == Path::new(STANDARD_STREAM) {
            return self.write(client, &mut std::io::stdout()).await.map(|_| Report::Nothing);
        }
        let file = files::NewFile::create(&self.file)?;
        let exported = self.write(client, &mut file.writer()).await?;
        file.finish()?;
        Ok(Report::One(json!({ "exported": exported })))
    }
}

/// Cuts a file into batches of whole lines.
struct Batches<R> {
    input: R,
    /// A line that has been read, and is in no batch yet.
    line: Vec<u8>,
    next_line: u64,
}

impl<R: BufRead> Batches<R> {
    fn new(input: R) -> Self {
        Self { input, line: Vec::new(), next_line: 1 }
    }

    /// The next batch, after the number of its first line.
    fn next(&mut self) -> Result<Option<(u64, Vec<u8>)>> {
        let first_line = self.next_line;
        let mut batch = Vec::new();
        while self.next_line - first_line < BATCH_LINES {
            if self.line.is_empty() {
                let read = self.input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut self.line)?;
                ensure!((read as u64) < LINE_BYTES, "line {} is longer than any message", self.next_line);
            }
            let is_full = !batch.is_empty() && batch.len() + self.line.len() > BATCH_BYTES;
            if is_full || self.line.is_empty() {
                break;
            }
            batch.append(&mut self.line);
            self.next_line += 1;
        }
        Ok((!batch.is_empty()).then_some((first_line, batch)))
    }
}

#[derive(Args)]
pub struct Load {
    name: String,
    /// A file from `queue export`, or - for standard input.
    file: PathBuf,
}

/// What a load has done so far.
#[derive(Default)]
struct Tally {
    loaded: u64,
    duplicates: u64,
    refused_lines: Vec<u64>,
}

impl Load {
    async fn send(&self, client: &Client, input: impl BufRead, tally: &mut Tally) -> Result<()> {
        let loaded = progress("{human_pos} loaded");
        let mut batches = Batches::new(input);
        while let Some((first_line, lines)) =
            batches.next().with_context(|| format!("cannot read {}", self.file.display()))?
        {
            let vhost = client.vhost().into();
            let request = LoadMessagesRequest { vhost, name: self.name.clone(), lines: lines.into(), first_line };
            let sent = client.call(request, async |node, request| node.admin().load_messages(request).await).await;
            let done = sent.with_context(|| format!("the lines from {first_line} on are not confirmed"))?;
            loaded.inc(done.loaded);
            tally.loaded += done.loaded;
            tally.duplicates += done.duplicates;
            tally.refused_lines.extend(done.refused_lines);
            if done.failure_code != 0 {
                return Err(Error::from(tonic::Status::new(Code::from(done.failure_code), done.failure)).into());
            }
        }
        Ok(())
    }

    pub async fn run(self, client: &Client, json: bool) -> Result<Report> {
        let input = files::open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        let mut tally = Tally::default();
        let sent = self.send(client, BufReader::new(input), &mut tally).await;
        // Also after a failure, so that the user knows where the load stands.
        let Tally { loaded, duplicates, refused_lines } = tally;
        let mut counts = json!({ "loaded": loaded, "duplicates": duplicates, "refused": refused_lines.len() });
        if json {
            counts["refused_lines"] = json!(refused_lines);
        }
        Report::One(counts).print(json)?;
        sent?;
        match refused_lines.first() {
            Some(line) => Err(Unmet(format!("the queue is full, and first refused line {line}")).into()),
            None => Ok(Report::Nothing),
        }
    }
}

#[test]
fn batches_have_whole_lines_and_a_long_line_goes_alone() {
    let file = format!("a\nb\n{}\nc\nno end", "x".repeat(BATCH_BYTES));
    let mut batches = Batches::new(file.as_bytes());
    let cut = std::iter::from_fn(|| batches.next().unwrap()).map(|(first_line, lines)| (first_line, lines.len()));
    assert_eq!(cut.collect::<Vec<_>>(), [(1, 4), (3, BATCH_BYTES + 1), (4, 8)]);
}
