//! Streams.

mod declaring;
mod readers;
mod retention;
mod storing;

use std::ops::Range;

use super::*;
use crate::ErrorKind;
use crate::effect::Reading;
use crate::view::StreamView;

const SEGMENT: &str = "x-stream-max-segment-size-bytes";

fn stream_spec(name: &str, mut arguments: Table) -> QueueSpec {
    arguments.set("x-queue-type", "stream".into());
    QueueSpec { arguments, ..durable_queue(name) }
}

/// A bench with the stream `s`.
fn with_stream(arguments: Table) -> (Bench, Client) {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "s", stream_spec("s", arguments).arguments);
    (bench, client)
}

/// A body that begins with its number.
fn numbered(number: u64, bytes: usize) -> String {
    let number = number.to_string();
    let padding = " ".repeat(bytes.saturating_sub(number.len()));
    number + &padding
}

impl Bench {
    /// On a channel of its own, since a refusal ends that.
    fn attempt(&mut self, request: Request) -> Result<Reply, Error> {
        let client = self.connect(1);
        self.call(client, request)
    }

    fn append(&mut self, client: Client, numbers: Range<u64>, bytes: usize) {
        self.send_all(client, numbers.map(|number| Request::Publish(message("", "s", &numbered(number, bytes)))));
        self.pass(0);
    }

    fn stream(&self, name: &str) -> StreamView {
        *self.machine.queue("/", name).unwrap().stream.unwrap()
    }

    fn range(&self) -> Range<u64> {
        self.stream("s").first..self.stream("s").next
    }

    /// The trimmed bodies of all that a stream retains.
    fn replay(&self, name: &str) -> Vec<String> {
        let StreamView { id, first, next, .. } = self.stream(name);
        let mut bodies = Vec::new();
        while first + (bodies.len() as u64) < next {
            let batch = self.machine.read_stream_slowly(id, first + bodies.len() as u64);
            assert!(!batch.messages.is_empty());
            bodies.extend(batch.messages.iter().map(|it| String::from_utf8_lossy(&it.content.body).trim().to_owned()));
        }
        bodies
    }

    fn start_reader(&mut self, arguments: Table) -> Result<Reading, Error> {
        let consume = Consume { prefetch: 1, arguments, ..consumer(self.serial(), "s") };
        match self.attempt(Request::Consume(Box::new(consume)))? {
            Reply::Reading(reading) => Ok(*reading),
            other => panic!("a reader was answered with {other:?}"),
        }
    }

    fn delete_stream(&mut self, name: &str) {
        self.attempt(Request::DeleteQueue { queue: name.into(), if_unused: true, if_empty: true }).unwrap();
        self.pass(0);
    }
}
