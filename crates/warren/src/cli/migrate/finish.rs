//! `warren migrate finish`.
//!
//! The source tells its ready messages exactly, but its unacked ones and its publishers only by statistics that lag. So
//! the links are removed only once all has been still for longer than that lag, and the queues are then counted again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tokio::time::{Instant, sleep};
use warren_client::proto::link::State;

use super::amqp::Count;
use super::check::section;
use super::file::{QueueId, is_link, text};
use super::notes::{Note, Notes};
use super::progress::{Progress, SourceClient};
use super::start::CaughtUp;
use super::survey::SourceQueue;
use super::{Choices, Migration, print_lines, record};
use crate::cli::Unmet;
use crate::cli::durations;
use crate::cli::output::{Report, printable};

const POLL: Duration = Duration::from_millis(500);
/// What it waits for is said no more often than this.
const TELLING_INTERVAL: Duration = Duration::from_secs(2);
/// How long the source has to notice that the links are gone, and to take back what they held.
const CLOSING_TIME: Duration = Duration::from_secs(10);

#[derive(Args, Clone, Copy)]
pub struct Waiting {
    /// How long the source must be empty and still. Keep it above twice its collect_statistics_interval. A bare number
    /// is seconds.
    #[arg(long, default_value = "12s", value_name = "DURATION", value_parser = durations::seconds)]
    quiet: Duration,
    /// Give up after this long, and leave the links. By default it waits for ever. A bare number is seconds.
    #[arg(long, value_name = "DURATION", value_parser = durations::seconds)]
    wait: Option<Duration>,
}

/// A count of published or moved messages, which shows by a change that somebody still publishes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Counter {
    Published(QueueId),
    Moved(QueueId),
    Client(String),
}

fn counters(Progress { queues, links, clients }: &Progress) -> BTreeMap<Counter, u64> {
    let published = queues.iter().filter_map(|(id, queue)| {
        Some((Counter::Published(id.clone()), queue.listed["message_stats"]["publish"].as_u64()?))
    });
    let moved = links.iter().map(|(id, link)| (Counter::Moved(id.clone()), link.forwarded));
    let by_clients = clients.iter().map(|it| (Counter::Client(format!("'{}' ({})", it.user, it.name)), it.published));
    published.chain(moved).chain(by_clients).collect()
}

struct Finisher<'a> {
    migration: &'a Migration<'a>,
    choices: Choices,
    quiet: Duration,
    caught_up: CaughtUp,
    /// Those of the look before.
    counters: Option<BTreeMap<Counter, u64>>,
    still_since: Instant,
    /// Whether the definitions must be compared again before the next look.
    is_behind: bool,
}

/// How a look at the source has ended.
enum Look {
    WaitingFor(Vec<Note>),
    Finished { removed_links: usize, left_behind: Vec<Note> },
    Refused,
}

fn only(topic: &'static str, detail: impl Into<String>) -> Look {
    Look::WaitingFor(vec![Note { topic, detail: detail.into(), queues: Vec::new() }])
}

/// Whether the source's list of consumers is bound to have one less, now that its link is gone.
fn had_link(progress: &Progress, id: &QueueId) -> bool {
    progress.links.get(id).is_some_and(|link| link.state() == State::Running)
}

impl Finisher<'_> {
    async fn catch_up(&mut self) -> Result<()> {
        self.caught_up = self.migration.catch_up(self.migration.survey().await?, self.choices, true).await?;
        self.is_behind = false;
        Ok(())
    }

    /// The queues that must be empty. An exclusive queue's messages are its own client's.
    fn awaited<'q>(&self, progress: &'q Progress) -> impl Iterator<Item = (&'q QueueId, &'q SourceQueue)> {
        let in_warren = self.caught_up.survey.warren.queues();
        let leave_behind = self.choices.leave_behind;
        progress.queues.iter().filter(move |(id, queue)| {
            let moves = progress.links.contains_key(id) && in_warren.contains_key(id);
            queue.count.is_some() && (moves || !leave_behind)
        })
    }

    fn note_messages(&self, progress: &Progress, reasons: &mut Notes) {
        let busy_vhosts: BTreeSet<_> = progress.clients.iter().map(|client| &client.vhost).collect();
        for (id, queue) in self.awaited(progress) {
            let link = progress.links.get(id);
            let pending = link.map_or(0, |link| link.pending);
            let mut note = |topic, detail: &str| reasons.add_for(id, topic, detail);
            if let Some(Count::Unknown(why)) = &queue.count {
                note("access", &format!("the source to count its messages ({why})"));
            } else if queue.ready() > 0 || pending > 0 {
                match link {
                    Some(link) if link.state() == State::Stuck => {
                        note("stuck", &format!("a stuck link ({})", link.reason))
                    }
                    Some(_) => note("messages", "messages to move"),
                    None => note("no-link", "messages that no link moves to be consumed or purged, or --leave-behind"),
                }
            } else if queue.listed["messages_delayed"].as_u64().is_some_and(|held| held > 0) {
                note("delayed", "delayed messages to fall due");
            } else if queue.unacked().is_some_and(|unacked| unacked > 0) {
                note("unacked", "unacked messages at the source");
            } else if queue.unacked().is_none() && busy_vhosts.contains(&id.vhost) {
                note("unacked", "the source to say what is unacked, or for its clients to leave");
            }
        }
    }

    fn note_publishers(&mut self, progress: &Progress, reasons: &mut Notes) {
        let now = counters(progress);
        if let Some(before) = &self.counters {
            let has_changed = |(counter, count): &(&Counter, &u64)| **count > 0 && before.get(counter) != Some(count);
            let mut queues = BTreeSet::new();
            for (counter, _) in now.iter().filter(has_changed) {
                match counter {
                    Counter::Published(id) | Counter::Moved(id) => queues.extend([id]),
                    Counter::Client(who) => reasons.add("publishers", format!("user {who} to stop publishing")),
                }
            }
            for id in queues {
                reasons.add_for(id, "publishers", "messages to stop arriving");
            }
        }
        self.counters = Some(now);
    }

    async fn look(&mut self) -> Result<Look> {
        if self.is_behind {
            self.catch_up().await?;
        }
        if self.caught_up.is_refused {
            return Ok(Look::Refused);
        }
        let progress = self.migration.progress(&self.caught_up.survey).await?;
        let mut reasons = Notes::default();
        for (id, _) in
            progress.queues.iter().filter(|(id, it)| it.count.is_some() && !self.caught_up.queues.contains_key(id))
        {
            reasons.add_for(id, "new", "new queues to get their links");
            self.is_behind = true;
        }
        self.note_messages(&progress, &mut reasons);
        self.note_publishers(&progress, &mut reasons);
        for exchange in self.migration.source_list("exchanges", "vhost,name,messages_delayed").await? {
            if exchange["messages_delayed"].as_u64().is_some_and(|held| held > 0) {
                reasons.add("delayed", format!("the messages in exchange {} to fall due", QueueId::of(&exchange)));
            }
        }
        let reasons = reasons.into_list();
        if !reasons.is_empty() {
            self.still_since = Instant::now();
            return Ok(Look::WaitingFor(reasons));
        }
        if self.still_since.elapsed() < self.quiet {
            return Ok(only("quiet", format!("the source to stay empty and still for {} s", self.quiet.as_secs_f64())));
        }
        self.catch_up().await?;
        if self.caught_up.is_refused {
            return Ok(Look::Refused);
        }
        if self.caught_up.new_links > 0 {
            self.still_since = Instant::now();
            return Ok(only("new", "new queues to get their links"));
        }
        self.remove_links(&progress).await
    }

    /// Removes the links, and then makes sure that the source has nothing that came in meanwhile.
    async fn remove_links(&mut self, before: &Progress) -> Result<Look> {
        // Unless it ends here, the next look makes the links again.
        self.is_behind = true;
        let links = self.migration.links_in(&self.caught_up.survey);
        self.migration.remove_links(links.values().copied()).await?;
        let deadline = Instant::now() + CLOSING_TIME;
        let mut after = self.migration.source_queues(&self.caught_up.survey).await?;
        while Instant::now() < deadline
            && (before.queues.iter().filter(|(id, queue)| had_link(before, id) && queue.consumers() > 0))
                .any(|(id, queue)| after.get(id).is_some_and(|now| now.consumers() >= queue.consumers()))
        {
            sleep(POLL).await;
            after = self.migration.source_queues(&self.caught_up.survey).await?;
        }
        let awaited: BTreeSet<_> = self.awaited(before).map(|(id, _)| id).collect();
        let is_empty = |queue: &SourceQueue| matches!(queue.count, None | Some(Count::Known { ready: 0, .. }));
        let is_left_behind = |id| before.queues.contains_key(id) && !awaited.contains(id);
        if after.iter().all(|(id, queue)| is_empty(queue) || is_left_behind(id)) {
            let removed_links = links.len();
            self.caught_up.queues = after;
            return Ok(Look::Finished { removed_links, left_behind: self.left_behind(&before.clients) });
        }
        self.still_since = Instant::now();
        self.catch_up().await?;
        Ok(only("messages", "messages that came as the links were removed, which are back"))
    }

    /// What stays at the source.
    fn left_behind(&self, clients: &[SourceClient]) -> Vec<Note> {
        let CaughtUp { survey, queues, .. } = &self.caught_up;
        let mut notes = Notes::default();
        for (id, queue) in queues {
            if queue.ready() > 0 {
                notes.add_for(id, "messages", "these have messages that were not moved");
            }
            if queue.consumers() > 0 {
                notes.add_for(
                    id,
                    "consumers",
                    "these still have consumers, which get nothing that is published in Warren",
                );
            }
        }
        for SourceClient { user, name, .. } in clients {
            notes.add("clients", format!("user '{user}' ({name}) is connected, and what it publishes now stays there"));
        }
        let pending = record::pending(survey, self.migration.vhost.as_deref(), true).file;
        for link in pending.items("parameters").iter().filter(|item| is_link(item)) {
            let (component, id) = (text(link, "component"), QueueId::of(link));
            notes.add("links", format!("{component} {id} is not in Warren: --with-links imports it"));
        }
        notes.into_list()
    }

    fn report(&self, look: &Look, json: bool) -> Result<()> {
        let none = Vec::new();
        let (removed, left_behind, waiting_for) = match look {
            Look::Finished { removed_links, left_behind } => (Some(*removed_links), left_behind, &none),
            Look::WaitingFor(reasons) => (None, &none, reasons),
            Look::Refused => (None, &none, &none),
        };
        let problems = &self.caught_up.problems;
        if json {
            return Report::One(json!({
                "finished": removed.is_some(),
                "removed_links": removed.unwrap_or(0),
                "waiting_for": waiting_for,
                "problems": problems,
                "left_behind": left_behind,
            }))
            .print(true);
        }
        print_lines([removed.map_or("Not finished.".into(), |count| format!("Finished. Links removed: {count}."))]);
        let sections = [("Waiting for", waiting_for), ("Cannot move", problems), ("Still at the source", left_behind)];
        print_lines(sections.into_iter().flat_map(|(heading, notes)| section(heading, notes)));
        Ok(())
    }
}

/// Whether a later try may go better. Either broker may lose a node during a long wait.
fn is_passing(error: &anyhow::Error) -> bool {
    !error.is::<Unmet>() && error.downcast_ref().is_none_or(warren_client::Error::is_transient)
}

pub async fn run(migration: &Migration<'_>, choices: Choices, waiting: Waiting, json: bool) -> Result<()> {
    let began = Instant::now();
    let survey = migration.survey().await?;
    migration.check_addresses(&survey).await?;
    if !record::exists(&survey) {
        return Err(Unmet(format!("no migration from '{}' has been started", survey.cluster_name())).into());
    }
    let mut finisher = Finisher {
        migration,
        choices,
        quiet: waiting.quiet,
        caught_up: migration.catch_up(survey, choices, true).await?,
        counters: None,
        still_since: Instant::now(),
        is_behind: false,
    };
    let mut told = (Vec::new(), None::<Instant>);
    let last = loop {
        let look_began = Instant::now();
        let look = match finisher.look().await {
            Err(error) if is_passing(&error) => {
                finisher.still_since = Instant::now();
                only("outage", format!("both brokers to answer ({error:#})"))
            }
            look => look?,
        };
        let Look::WaitingFor(reasons) = &look else { break look };
        if waiting.wait.is_some_and(|wait| began.elapsed() >= wait) {
            break look;
        }
        let lines: Vec<_> = reasons.iter().map(Note::summary).collect();
        if lines != told.0 && told.1.is_none_or(|at| at.elapsed() >= TELLING_INTERVAL) {
            for line in &lines {
                eprintln!("Waiting for {}", printable(line));
            }
            told = (lines, Some(Instant::now()));
        }
        // A source with many queues is asked for no more than half of the time.
        sleep(POLL.max(look_began.elapsed())).await;
    };
    finisher.report(&last, json)?;
    match last {
        Look::Finished { .. } => Ok(()),
        Look::Refused => Err(CaughtUp::refusal()),
        Look::WaitingFor(_) => {
            Err(Unmet("the wait has ended before the source was empty, and the links stay".into()).into())
        }
    }
}
