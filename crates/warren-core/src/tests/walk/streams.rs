//! The walk's streams. Any of its queues may be one, and then gets the requests that are meant for queues too.

use super::*;

impl Walk {
    fn retention(&mut self) -> Table {
        let choices = [
            ("max-length-bytes", Value::I32(self.pick(&[0, 500, 900_000]))),
            ("max-age", "1s".into()),
            ("stream-max-segment-size-bytes", Value::I32(self.pick(&[1, 300]))),
            ("deduplication-window", Value::I32(20)),
        ];
        let mut settings = Table::default();
        for (key, value) in choices.into_iter().filter(|_| self.one_in(2)) {
            settings.set(&format!("x-{key}"), value);
        }
        settings
    }

    pub(super) fn declare_stream(&mut self, name: &str) -> Request {
        let mut arguments = self.retention();
        arguments.set("x-queue-type", "stream".into());
        Request::DeclareQueue(Box::new(QueueSpec { arguments, ..durable_queue(name) }))
    }

    pub(super) fn stream_request(&mut self, client: Client, stream: crate::QueueName, end: u64) -> Request {
        let name = self.pick(&["p", "q", "source:p"]);
        match self.rng.random_range(0..12) {
            0..3 => {
                let offset = Some(self.rng.random_range(0..=end)).filter(|_| !self.one_in(4));
                Request::StorePosition { stream, name: name.into(), offset }
            }
            3 => Request::ChangeQueue(Box::new(QueueChange {
                queue: stream,
                durable: None,
                arguments: self.retention(),
            })),
            4..6 => {
                let offset = self.pick(&["first".into(), "last".into(), "1s".into(), Value::I32(3)]);
                let arguments = table([("x-stream-offset", offset), ("x-stream-position", name.into())]);
                let kind = self.pick(&[ConsumerKind::Channel, ConsumerKind::Reader]);
                let serial = self.bench.serial();
                self.consumers.push((client, serial));
                Request::Consume(Box::new(Consume { prefetch: 2, arguments, kind, ..consumer(serial, &stream) }))
            }
            _ => Request::Publish(Publish { queue: Some(stream), ..self.publish() }),
        }
    }
}
