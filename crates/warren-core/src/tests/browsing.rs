//! Browsing and searching.

use super::keys::keyed;
use super::*;
use crate::browse::{Browse, Browsed, Lookup, MessageFilter, Page, Section};
use crate::message::{DeathReason, Format, amqp10};
use crate::{MessageId, QueueName};

impl Bench {
    /// Every page, each from a query of its own.
    pub(super) fn pages(&self, mut browse: Browse) -> Vec<Page> {
        let mut pages = Vec::new();
        loop {
            let page = self.machine.browse(&browse).unwrap();
            let next = page.next;
            pages.push(page);
            let Some(next) = next else { return pages };
            browse.from = next;
        }
    }

    pub(super) fn search(&self, queue: &str, section: Section, filter: MessageFilter) -> Vec<Browsed> {
        let pages = self.pages(Browse { section, filter, ..Browse::new("/", queue) });
        pages.into_iter().flat_map(|page| page.messages).collect()
    }

    /// The bodies of the messages in one section, joined.
    pub(super) fn bodies_in(&self, queue: &str, section: Section) -> String {
        joined(&self.search(queue, section, MessageFilter::default()))
    }
}

fn joined(messages: &[Browsed]) -> String {
    messages.iter().map(|message| String::from_utf8_lossy(&message.content.body)).collect()
}

fn containing(text: &'static str) -> MessageFilter {
    MessageFilter { contains: text.into(), ..MessageFilter::default() }
}

fn with_header(name: &'static str, text: &'static str) -> MessageFilter {
    MessageFilter { headers: vec![(name.into(), text.into())], ..MessageFilter::default() }
}

#[test]
fn unacked_messages_are_listed_with_their_holders_and_without_those_of_other_queues() {
    let (mut bench, first) = with_queue(Table::default());
    let second = bench.connect(2);
    bench.declare(first, "other", Table::default());
    bench.consume(first, "other", 0, false);
    bench.consume(first, "q", 2, false);
    bench.fill(first, "other", "xy");
    bench.fill(first, "q", "abcd");
    let began_ms = bench.now_ms;
    bench.pass(500);
    bench.send(first, settle(4, Settlement::Nack { requeue: true }));
    bench.call(second, Request::Get { queue: "q".into(), auto_ack: false }).unwrap();
    bench.reload();

    let pages = bench.pages(Browse { section: Section::Unacked, count: 1, ..Browse::new("/", "q") });
    let found = Vec::from_iter(pages.into_iter().flat_map(|page| page.messages));
    let facts = found.iter().map(|message| {
        let holder = message.holder.as_ref().unwrap();
        (holder.consumer_tag.as_deref(), holder.since_ms - began_ms, message.deliveries())
    });
    assert_eq!(joined(&found), "abc");
    assert_eq!(Vec::from_iter(facts), [(Some("c"), 0, 1), (Some("c"), 500, 2), (None, 500, 1)]);
}

#[test]
fn a_message_whose_ack_has_timed_out_is_no_longer_listed_as_unacked() {
    let (mut bench, client) = with_queue(table([("x-consumer-timeout", Value::I32(10))]));
    bench.fill(client, "q", "ab");
    bench.call(client, Request::Get { queue: "q".into(), auto_ack: false }).unwrap();
    bench.pass(20);
    assert_eq!(bench.drain(client, "q").len(), 2);
    assert_eq!(bench.bodies_in("q", Section::Unacked), "ab");
}

#[test]
fn a_search_finds_text_in_every_section_and_in_a_stream() {
    let (mut bench, client) = with_queue(Table::default());
    bench.declare(client, "s", table([("x-queue-type", "stream".into())]));
    bench.consume(client, "q", 2, false);
    for (body, delay_ms) in [("hay", 0), ("pin 1", 0), ("pin 2", 0), ("PIN", 0), ("pin 3", 99), ("hay", 99)] {
        let publishes = ["q", "s"].map(|queue| Request::Publish(Publish { delay_ms, ..message("", queue, body) }));
        bench.send_all(client, publishes);
    }
    let found = |queue, section| joined(&bench.search(queue, section, containing("pin")));
    let sections = [Section::Unacked, Section::Ready, Section::Delayed];
    assert_eq!(sections.map(|section| found("q", section)), ["pin 1", "pin 2", "pin 3"]);
    assert_eq!(sections.map(|section| found("s", section)), ["", "pin 1pin 2", "pin 3"]);
}

#[test]
fn a_header_filter_compares_text_and_sees_an_amqp10_message_as_a_091_consumer_does() {
    let (mut bench, client) = with_queue(Table::default());
    let mut typed = message("", "q", "typed");
    let headers =
        table([("n", Value::U8(7)), ("on", Value::Bool(true)), ("to", Value::Array(vec!["a".into(), "b".into()]))]);
    typed.content.properties = Properties { headers: Some(headers), ..Properties::default() }.encode();
    let sections = b"\0\x53\x74\xc1\x07\x02\xa1\x01k\xa1\x01v\0\x53\x77\xa1\x05value";
    let amqp10::Message { properties, body, .. } = amqp10::Message::parse(sections[..].into()).unwrap();
    let mut other = message("", "q", "");
    other.content = Content { format: Format::Amqp10, properties, body, ..other.content };
    bench.send_all(client, [typed, other].map(Request::Publish));

    let ids = |filter| Vec::from_iter(bench.search("q", Section::Ready, filter).iter().map(|found| found.id.0));
    for (name, text) in [("n", "7"), ("on", "true"), ("to", "b")] {
        assert_eq!(ids(with_header(name, text)), [1], "{name}");
    }
    assert_eq!(ids(MessageFilter { contains: "value".into(), ..with_header("k", "v") }), [2]);
    assert!(ids(with_header("n", "70")).is_empty());
    assert!(ids(MessageFilter { contains: "typed".into(), ..with_header("k", "v") }).is_empty());
}

#[test]
fn a_keys_delayed_and_unacked_messages_are_found_by_their_header() {
    let (mut bench, client) = with_queue(table([("x-key-header", "key".into())]));
    bench.consume(client, "q", 0, false);
    for (key, body, delay_ms) in [("a", "1", 0), ("b", "2", 0), ("a", "3", 50), ("b", "4", 50)] {
        bench.send(client, Request::Publish(Publish { delay_ms, ..keyed(key, body) }));
    }
    let of_b = |section| bench.machine.browse(&Browse { section, key: Some("b".into()), ..Browse::new("/", "q") });
    assert_eq!(
        [Section::Unacked, Section::Delayed].map(|section| joined(&of_b(section).unwrap().messages)),
        ["2", "4"]
    );
}

#[test]
fn one_query_looks_at_a_bounded_number_of_messages_and_bytes() {
    for (count, size, most) in [(2500, 1, 1000), (20, 1 << 20, 4)] {
        let (mut bench, client) = with_queue(Table::default());
        let hay = "h".repeat(size);
        bench.send_all(client, (0..count).map(|_| Request::Publish(message("", "q", &hay))));
        bench.fill(client, "q", "p");
        bench.store();
        let pages = bench.pages(Browse { filter: containing("p"), ..Browse::new("/", "q") });
        assert_eq!(pages.iter().map(|page| page.examined).max(), Some(most));
        assert_eq!(pages.iter().map(|page| page.examined).sum::<u64>(), count + 1);
        assert_eq!(joined(&pages.last().unwrap().messages), "p");
    }
}

#[test]
fn dead_letters_are_grouped_and_filtered_by_their_last_death() {
    let (mut bench, client) = with_queue(Table::default());
    let to_q = [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "q".into())];
    bench.declare(client, "jobs", table(to_q.clone()));
    bench.declare(client, "short", to_q.into_iter().chain([("x-max-length", Value::I32(0))]).collect());
    bench.fill(client, "q", "a");
    bench.fill(client, "short", "b");
    bench.pass(70);
    bench.fill(client, "short", "c");
    bench.fill(client, "jobs", "d");
    bench.drain(client, "jobs");
    bench.send(client, settle(1, Settlement::Reject { requeue: false }));

    let counts = bench.machine.count_dead_letters(&Browse::new("/", "q")).unwrap();
    let groups =
        counts.groups.iter().map(|it| (it.queue.as_str(), it.reason, it.messages, it.newest_ms - it.oldest_ms));
    assert_eq!(
        Vec::from_iter(groups),
        [("jobs", DeathReason::Rejected, 1, 0), ("short", DeathReason::MaxLength, 2, 70)]
    );
    assert_eq!((counts.examined, counts.next), (4, None));

    let died = |death_reason, queue: Option<&str>| {
        let filter =
            MessageFilter { death_reason, death_queue: queue.map(QueueName::from), ..MessageFilter::default() };
        joined(&bench.search("q", Section::Ready, filter))
    };
    assert_eq!(died(None, Some("short")), "bc");
    assert_eq!(died(Some(DeathReason::Rejected), None), "d");
    assert_eq!(died(Some(DeathReason::Rejected), Some("short")), "");
    assert_eq!(joined(&bench.search("q", Section::Ready, with_header("x-last-death-queue", "jobs"))), "d");
}

#[test]
fn a_message_is_found_by_its_id_in_each_state_that_it_loops_through() {
    let retry = [("x-delayed-retry-type", "all".into()), ("x-delayed-retry-min", Value::I32(100))];
    let (mut bench, client) = with_queue(table(retry));
    let section = |bench: &Bench| match bench.machine.look_up("/", "q", MessageId(1)).unwrap() {
        Lookup::Found(message) => Some(message.section()),
        Lookup::Missing => None,
        Lookup::Unseen => panic!("a short queue was not looked through"),
    };
    bench.fill(client, "q", "a");
    assert_eq!(section(&bench), Some(Section::Ready));
    bench.consume(client, "q", 0, false);
    assert_eq!(section(&bench), Some(Section::Unacked));
    bench.send(client, settle(1, Settlement::Nack { requeue: true }));
    assert_eq!(section(&bench), Some(Section::Delayed));
    bench.pass(200);
    bench.send(client, settle(2, Settlement::Ack));
    assert_eq!(section(&bench), None);
}

#[test]
fn a_filter_over_a_limit_is_refused_with_its_name() {
    let long = || bytes::Bytes::from(vec![b'x'; limits::SEARCH_TEXT_BYTES + 1]);
    let none = MessageFilter::default;
    let cases = [
        (MessageFilter { contains: long(), ..none() }, "contains"),
        (MessageFilter { headers: vec![("n".into(), long())], ..none() }, "a header's value"),
        (
            MessageFilter { headers: vec![Default::default(); limits::SEARCH_HEADERS + 1], ..none() },
            "the header filter",
        ),
        (MessageFilter { ids: (0..=limits::CHOSEN_MESSAGES as u64).map(MessageId).collect(), ..none() }, "ids"),
    ];
    for (filter, name) in cases {
        assert!(filter.check().unwrap_err().to_string().starts_with(name));
    }
    assert_eq!(MessageFilter { contains: long().slice(1..), ..none() }.check(), Ok(()));
}
