//! `warren top`: it takes a `Snapshot` of the cluster, has `frame` lay that out, and draws the lines.

mod frame;
mod snapshot;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};
use warren_client::Client;

use super::durations;
use super::output::Report;
use frame::Size;
use snapshot::Snapshot;

/// The pause after a snapshot is at least this many times as long as it took, so that a large cluster is not kept busy.
const REST_FACTOR: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

const ENTER_ALTERNATE_SCREEN: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";
const CURSOR_HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

#[derive(Args)]
pub struct Top {
    /// Print one frame, and end. That is also what happens with --json, or without a terminal.
    #[arg(long)]
    once: bool,
    /// The pause between frames. A bare number is seconds.
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = durations::seconds)]
    interval: Duration,
    /// The most rows of each list. The default is what the terminal holds, and 10 in a single frame.
    #[arg(long, short = 'n')]
    count: Option<usize>,
}

/// The terminal's second screen. Dropping it brings back what the terminal showed before.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        write!(io::stdout(), "{ENTER_ALTERNATE_SCREEN}").map(|()| Self)
    }

    fn draw(&self, lines: &[String]) -> io::Result<()> {
        let body: String = lines.iter().map(|line| format!("{CLEAR_LINE}{line}\n")).collect();
        let mut out = io::stdout().lock();
        out.write_all(format!("{CURSOR_HOME}{body}{CLEAR_BELOW}").as_bytes())?;
        out.flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        write!(io::stdout(), "{LEAVE_ALTERNATE_SCREEN}").and_then(|()| io::stdout().flush()).ok();
    }
}

/// The terminal's size, without the last line, where the cursor rests.
fn terminal_size() -> Size {
    let (lines, columns) = console::Term::stdout().size();
    Size { columns: columns.into(), lines: usize::from(lines).saturating_sub(1) }
}

impl Top {
    pub async fn run(self, client: &Client, all_vhosts: bool, json: bool) -> Result<()> {
        let began = Instant::now();
        let first = Snapshot::take(client, all_vhosts).await;
        // A wrong address or login is an error, and no view.
        let first = first.unless_blank()?;
        let is_terminal = io::stdout().is_terminal();
        if is_terminal && !self.once && !json {
            return self.watch(client, all_vhosts, first, began.elapsed()).await;
        }
        let rows = self.count.unwrap_or(10);
        let size = Size { columns: if is_terminal { terminal_size().columns } else { usize::MAX }, lines: usize::MAX };
        Report::Text { lines: frame::lines(&first, size, rows), whole: first.json(rows) }.print(json)?;
        first.into_error().map_or(Ok(()), Err)
    }

    async fn watch(&self, client: &Client, all_vhosts: bool, mut shown: Snapshot, mut took: Duration) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut resize = signal(SignalKind::window_change())?;
        let screen = Screen::enter()?;
        loop {
            let pause = self.interval.max(SHORTEST_PAUSE).max(took * REST_FACTOR);
            let mut next = std::pin::pin!(async {
                sleep(pause).await;
                let began = Instant::now();
                (Snapshot::take(client, all_vhosts).await, began.elapsed())
            });
            (shown, took) = loop {
                screen.draw(&frame::lines(&shown, terminal_size(), self.count.unwrap_or(usize::MAX)))?;
                tokio::select! {
                    _ = interrupt.recv() => return Ok(()),
                    _ = terminate.recv() => return Ok(()),
                    _ = resize.recv() => {}
                    taken = &mut next => break taken,
                }
            };
        }
    }
}
