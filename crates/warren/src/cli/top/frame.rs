//! Laying a snapshot out as lines that fit a terminal. They have no control characters.

use anyhow::Result;
use console::truncate_str;
use humantime::format_rfc3339_seconds;
use serde_json::{Value as Json, json};
use warren_client::proto::{Connection, Consumer, Diagnosis, Overview, Queue};

use super::snapshot::Snapshot;
use crate::cli::clients::oldest_unacked;
use crate::cli::output::{aligned, joined, printable};
use crate::cli::traffic::{rate, rates};
use crate::cli::{doctor, durations};

/// The most columns that a name takes, so that a long one does not push the figures off the screen.
const NAME_COLUMNS: usize = 28;

#[derive(Clone, Copy)]
pub struct Size {
    pub columns: usize,
    pub lines: usize,
}

fn name(text: &str) -> String {
    truncate_str(&printable(text), NAME_COLUMNS, "…").into()
}

fn failure(what: &str, error: &anyhow::Error) -> String {
    printable(&format!("{what}: not available: {error:#}"))
}

fn totals(snapshot: &Snapshot) -> Vec<String> {
    let at = format_rfc3339_seconds(snapshot.at);
    let overview = match &snapshot.overview {
        Ok(overview) => overview,
        Err(error) => return vec![at.to_string(), failure("Totals", error)],
    };
    let Overview { cluster_name, queues, connections, consumers, ready, unacked, delayed, .. } = overview;
    let traffic = overview.traffic.unwrap_or_default();
    let [published, delivered, acked] = [traffic.publish_rate, traffic.deliver_rate, traffic.ack_rate].map(rate);
    vec![
        format!("{} at {at}: queues {queues}, connections {connections}, consumers {consumers}", name(cluster_name)),
        format!(
            "{ready} ready, {unacked} unacked, {delayed} delayed; {published}/s published, {delivered}/s delivered, {acked}/s acked"
        ),
    ]
}

fn findings(diagnosis: &Result<Diagnosis>) -> Vec<String> {
    match diagnosis {
        Ok(diagnosis) => diagnosis.findings.iter().map(doctor::headline).chain(doctor::gaps(diagnosis)).collect(),
        Err(error) => vec![failure("Findings", error)],
    }
}

fn queue_row(queue: &Queue) -> Json {
    let state = if queue.paused { " (paused)" } else { "" };
    let depths = json!({ "queue": name(&queue.name) + state, "ready": queue.ready, "unacked": queue.unacked });
    joined([depths, rates(queue.traffic), json!({ "consumers": queue.consumers, "vhost": name(&queue.vhost) })])
}

fn connection_row(connection: &Connection) -> Json {
    let place = json!({ "user": name(&connection.user), "connection": connection.name });
    joined([json!({ "client": name(&connection.client_name) }), rates(connection.traffic), place])
}

fn consumer_row(consumer: &Consumer) -> Json {
    let connection = consumer.connection.clone().unwrap_or_default();
    let client = if connection.client_name.is_empty() { &consumer.tag } else { &connection.client_name };
    json!({
        "consumer": name(client), "queue": name(&consumer.queue), "unacked": consumer.unacked,
        "oldest": oldest_unacked(consumer).map(durations::short),
        "ack/s": rate(consumer.traffic.unwrap_or_default().ack_rate), "connection": connection.name,
    })
}

/// A list's title, and a table of its first rows.
fn section<T>(title: &str, list: &Result<Vec<T>>, rows: usize, row: fn(&T) -> Json) -> Vec<String> {
    let items = match list {
        Ok(items) => items,
        Err(error) => return vec![failure(title, error)],
    };
    let shown: Vec<_> = items.iter().take(rows).map(row).collect();
    let count = match items.len() {
        0 => "none".into(),
        total if total == shown.len() => total.to_string(),
        total => format!("{} of {total}", shown.len()),
    };
    [vec![format!("{title}: {count}")], aligned(&shown)].concat()
}

/// Gives the lists a row each in turn, until all have what they want or the room is used up.
fn share<const N: usize>(wanted: [usize; N], mut room: usize) -> [usize; N] {
    let mut given = [0; N];
    while room > 0
        && let Some(neediest) = (0..N).filter(|list| given[*list] < wanted[*list]).min_by_key(|list| given[*list])
    {
        given[neediest] += 1;
        room -= 1;
    }
    given
}

fn length<T>(list: &Result<Vec<T>>) -> usize {
    list.as_ref().map_or(0, Vec::len)
}

/// `most_rows` is for each list.
pub fn lines(snapshot: &Snapshot, size: Size, most_rows: usize) -> Vec<String> {
    let Snapshot { queues, connections, consumers, .. } = snapshot;
    let totals = totals(snapshot);
    let mut findings = findings(&snapshot.diagnosis);
    let lengths = [length(queues), length(connections), length(consumers)];
    // Each section has an empty line and a title, and a table has a head.
    let fixed = totals.len() + 2 * 4 + lengths.iter().filter(|length| **length > 0).count();
    let wanted = [findings.len(), lengths[0], lengths[1], lengths[2]].map(|length| length.min(most_rows));
    let [finding_rows, queue_rows, connection_rows, consumer_rows] = share(wanted, size.lines.saturating_sub(fixed));

    let title = match findings.len() {
        0 => "Findings: none".into(),
        total if total > finding_rows => format!("Findings: {finding_rows} of {total} (`warren doctor` has all)"),
        _ => "Findings (`warren doctor` says what to do):".into(),
    };
    findings.truncate(finding_rows);
    let sections = [
        totals,
        [vec![title], findings].concat(),
        section("Queues", queues, queue_rows, queue_row),
        section("Connections", connections, connection_rows, connection_row),
        section("Consumers", consumers, consumer_rows, consumer_row),
    ];
    let lines = sections.join(&String::new());
    lines.iter().take(size.lines).map(|line| truncate_str(line, size.columns, "").into()).collect()
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use warren_client::proto::Finding;

    use super::*;

    /// Has so many of each thing, with that text wherever a user may put one.
    fn snapshot(count: usize, text: &str) -> Snapshot {
        let text = || text.to_owned();
        let connection = Connection { name: text(), client_name: text(), user: text(), ..Connection::default() };
        let finding = Finding { summary: text(), vhost: Some(text()), ..Finding::default() };
        let consumer = Consumer { connection: Some(connection.clone()), queue: text(), ..Consumer::default() };
        Snapshot {
            at: UNIX_EPOCH,
            overview: Ok(Overview { cluster_name: text(), ..Overview::default() }),
            diagnosis: Ok(Diagnosis { findings: vec![finding; count], ..Diagnosis::default() }),
            queues: Ok(vec![Queue { name: text(), vhost: text(), ..Queue::default() }; count]),
            connections: Ok(vec![connection; count]),
            consumers: Ok(vec![consumer; count]),
        }
    }

    #[test]
    fn a_frame_fills_its_terminal_and_no_more() {
        let crowded = snapshot(100, &"広い".repeat(100));
        for (columns, height) in [(80, 23), (200, 60), (21, 5), (1, 1), (0, 0)] {
            let frame = lines(&crowded, Size { columns, lines: height }, usize::MAX);
            assert_eq!(frame.len(), height);
            assert!(frame.iter().all(|line| console::measure_text_width(line) <= columns), "{frame:#?}");
        }
    }

    #[test]
    fn a_short_list_leaves_its_rows_to_the_others() {
        assert_eq!(share([1, 100, 0, 100], 10), [1, 5, 0, 4]);
        assert_eq!(share([1, 2], usize::MAX), [1, 2]);
    }

    #[test]
    fn no_text_of_a_user_can_steer_the_terminal() {
        let mut hostile = snapshot(1, "\x1b[2J\u{9b}\r\n\t");
        let size = Size { columns: usize::MAX, lines: usize::MAX };
        assert!(!lines(&hostile, size, 1).concat().contains(char::is_control));
        hostile.queues = Err(anyhow::anyhow!("no queue '\x1b[2J'"));
        assert!(!lines(&hostile, size, 1).concat().contains(char::is_control));
    }
}
