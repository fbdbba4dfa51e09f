//! Channels that stand for AMQP 1.0 links, and the other requests that only those make.

use super::*;
use crate::ErrorKind;
use crate::command::{Attachment, LinkRole};
use crate::effect::{FoundQueue, Outcome};
use crate::spec::ReplyAddress;

pub(super) fn sender_to(queue: &str) -> Attachment {
    Attachment {
        session: 0,
        handle: 0,
        name: "link".into(),
        address: format!("/queues/{queue}").into(),
        role: LinkRole::Sender,
        settled: false,
        queue: Some(queue.into()),
        owns_queue: false,
    }
}

fn delete(queue: &str) -> Request {
    Request::DeleteQueue { queue: queue.into(), if_unused: false, if_empty: false }
}

impl Bench {
    fn other_channel(&mut self, client: Client) -> Client {
        let other = Client { channel: self.serial(), ..client };
        self.submit(other, vec![Command::OpenChannel(other.channel, 2)]);
        other
    }

    fn attach(&mut self, client: Client, attachment: Attachment) -> Result<Reply, ErrorKind> {
        self.call(client, Request::Attach(Box::new(attachment))).map_err(|error| error.kind())
    }

    fn declare_exclusive(&mut self, client: Client, name: &str) {
        let spec = QueueSpec { exclusive: true, ..durable_queue(name) };
        self.call(client, Request::DeclareQueue(Box::new(spec))).unwrap();
    }

    fn find(&mut self, client: Client, queue: &str) -> Option<FoundQueue> {
        let reply = self.call(client, Request::FindQueue(queue.into()));
        let Ok(Reply::Found(found)) = reply else { panic!("{reply:?}") };
        found.map(|found| *found)
    }

    /// The channels that have been told that their queue was deleted.
    fn told_of_deletion(&self) -> Vec<Serial> {
        let told = self.effects.iter().filter_map(|effect| match effect.event {
            Event::On(channel, ChannelEvent::QueueDeleted) => Some(channel),
            _ => None,
        });
        told.collect()
    }
}

#[test]
fn a_link_needs_its_queue_and_a_channel_of_its_own() {
    let mut bench = Bench::new();
    let (first, second) = (bench.connect(1), bench.connect(1));
    assert_eq!(bench.attach(first, sender_to("q")), Err(ErrorKind::NotFound));
    bench.declare(second, "q", Table::default());
    assert_eq!(bench.attach(second, sender_to("q")), Ok(Reply::Done));
    assert_eq!(bench.attach(second, sender_to("q")), Err(ErrorKind::Internal));
    invariants::check(&mut bench);
}

#[test]
fn only_the_attached_senders_of_a_deleted_queue_are_told_and_only_once() {
    let mut bench = Bench::new();
    let [sender, gone, receiver, elsewhere, operator] = [1, 1, 1, 2, 2].map(|node| bench.connect(node));
    bench.declare(operator, "q", Table::default());
    bench.declare(operator, "other", Table::default());
    bench.attach(sender, sender_to("q")).unwrap();
    bench.attach(gone, sender_to("q")).unwrap();
    bench.attach(receiver, Attachment { role: LinkRole::Receiver, ..sender_to("q") }).unwrap();
    bench.attach(elsewhere, sender_to("other")).unwrap();
    bench.reload();
    bench.send(gone, Request::Close);
    bench.send(operator, delete("q"));
    bench.declare(operator, "q", Table::default());
    bench.reload();
    bench.send(operator, delete("q"));
    assert_eq!(bench.told_of_deletion(), [sender.channel]);
    assert_eq!(bench.call(sender, Request::Barrier), Ok(Reply::Done));
}

#[test]
fn a_hundred_thousand_senders_are_told_over_many_entries() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    let channels: Vec<_> = (0..100_000).map(|_| bench.serial()).collect();
    let attach = |id: &Serial| [Command::OpenChannel(*id, 1), Command::On(*id, Request::Attach(sender_to("q").into()))];
    bench.submit(client, channels.iter().flat_map(attach).collect());
    bench.effects.clear();

    bench.send(client, delete("q"));
    assert!(bench.told_of_deletion().len() < channels.len() / 4);
    bench.reload();
    bench.pass(0);
    assert!(bench.told_of_deletion() == channels);
}

#[test]
fn an_owned_queue_ends_with_its_channel_however_that_ends() {
    for ending in [Request::Close, Request::InspectQueue("missing".into())] {
        let mut bench = Bench::new();
        let (owner, sender) = (bench.connect(1), bench.connect(2));
        bench.declare_exclusive(owner, "q");
        bench.attach(owner, Attachment { owns_queue: true, ..sender_to("q") }).unwrap();
        bench.attach(sender, sender_to("q")).unwrap();
        bench.fill(sender, "q", "ab");
        bench.consume(owner, "q", 1, false);
        bench.reload();
        bench.send(owner, ending);
        assert_eq!((bench.depth("q"), bench.told_of_deletion()), (None, vec![sender.channel]));
        invariants::check(&mut bench);
        assert_eq!(bench.machine.stored_messages(), 0);
    }
}

#[test]
fn a_link_owns_only_an_exclusive_queue_of_its_connection_and_not_a_later_one_of_that_name() {
    let mut bench = Bench::new();
    let (client, other) = (bench.connect(1), bench.connect(1));
    bench.declare(client, "shared", Table::default());
    bench.declare_exclusive(other, "foreign");
    bench.declare_exclusive(client, "again");
    let queues = ["shared", "foreign", "again"];
    let links = queues.map(|queue| {
        let link = bench.other_channel(client);
        bench.attach(link, Attachment { owns_queue: true, ..sender_to(queue) }).unwrap();
        link
    });
    bench.send(client, delete("again"));
    bench.declare_exclusive(client, "again");
    for link in links {
        bench.send(link, Request::Close);
    }
    assert_eq!(queues.map(|queue| bench.depth(queue).is_some()), [true; 3]);
}

#[test]
fn a_rejectable_publish_fails_alone_and_in_its_place() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    let publish = |exchange| Request::Publish(Publish { rejectable: true, ..message(exchange, "q", "m") });
    bench.send_all(client, ["", "", "missing", ""].map(publish));
    let outcomes = bench.take(client, |event| match event {
        ChannelEvent::Published { outcome: Outcome::Routed, count } => Some(Ok(*count)),
        ChannelEvent::Rejected(error) => Some(Err(error.kind())),
        _ => None,
    });
    assert_eq!(outcomes, [Ok(2), Err(ErrorKind::NotFound), Ok(1)]);
}

#[test]
fn any_queue_is_found_and_a_missing_one_is_no_error() {
    let mut bench = Bench::new();
    let (client, other) = (bench.connect(1), bench.connect(2));
    assert_eq!(bench.find(client, "q"), None);
    bench.declare_exclusive(other, "q");
    bench.fill(other, "q", "abc");
    bench.consume(other, "q", 1, false);
    let spec = QueueSpec { exclusive: true, ..durable_queue("q") };
    assert_eq!(bench.find(client, "q"), Some(FoundQueue { spec, kind: "classic".into(), ready: 2, consumers: 1 }));
}

#[test]
fn a_direct_reply_address_is_a_queue_while_its_consumer_lasts() {
    let mut bench = Bench::new();
    let [asking, server, late] = [1, 2, 2].map(|node| bench.connect(node));
    let consumer = bench.serial();
    bench.call(asking, Request::ConsumeReplies { consumer, secret: 7 }).unwrap();
    let address = ReplyAddress { epoch: asking.epoch, channel: asking.channel, secret: 7 }.to_string();
    assert_eq!(bench.find(server, &address).map(|found| found.consumers), Some(1));
    assert_eq!(bench.attach(server, sender_to(&address)), Ok(Reply::Done));
    bench.send(asking, Request::Close);
    assert_eq!(bench.find(server, &address), None);
    assert_eq!(bench.attach(late, sender_to(&address)), Err(ErrorKind::NotFound));
}

#[test]
fn bindings_are_found_by_their_ends_and_key_up_to_a_limit() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let numbered = |number: usize| table([("n", Value::I64(number as i64))]);
    let bind =
        |number| Request::Bind(BindingSpec { arguments: numbered(number), ..binding("amq.headers", "q", "k") }.into());
    let find = |source| Request::FindBindings(binding(source, "q", "k").into());
    for (queue, key) in [("q", "other"), ("other", "k")] {
        bench.declare(client, queue, Table::default());
        bench.bind(client, "amq.headers", queue, key);
    }
    bench.send_all(client, (0..limits::FOUND_BINDINGS).map(bind));
    assert_eq!(bench.call(client, find("missing")), Ok(Reply::Bindings(Vec::new())));
    let all = (0..limits::FOUND_BINDINGS).map(numbered).collect();
    assert!(bench.call(client, find("amq.headers")) == Ok(Reply::Bindings(all)));
    bench.send(client, bind(limits::FOUND_BINDINGS));
    assert_eq!(bench.call(client, find("amq.headers")).map_err(|error| error.kind()), Err(ErrorKind::Conflict));
}
