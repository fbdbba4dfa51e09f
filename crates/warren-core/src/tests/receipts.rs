use super::*;
use crate::command::{ReceiptAction, Receipts};

const ACK: ReceiptAction = ReceiptAction::Settle(Settlement::Ack);

/// Leases whatever the queue has, for a second, on node 2.
fn pull(bench: &mut Bench, kind: ConsumerKind) -> (Client, Vec<Delivery>) {
    let (puller, consumer, arguments) = (bench.connect(2), bench.serial(), Table::default());
    let consume = Consume {
        consumer,
        queue: "q".into(),
        tag: "".into(),
        prefetch: 0,
        auto_ack: false,
        exclusive: false,
        arguments,
        kind,
    };
    bench.send_all(puller, [Request::Consume(Box::new(consume)), Request::Cancel(consumer)]);
    if kind == ConsumerKind::Pull {
        bench.call(puller, Request::Lease(1000)).unwrap();
    }
    (puller, bench.deliveries(puller))
}

/// Whether the receipt was taken.
fn present(bench: &mut Bench, queue: &str, from: Client, delivery: &Delivery, action: ReceiptAction) -> bool {
    let (client, deliveries) = (bench.connect(1), vec![(delivery.tag, delivery.message)]);
    let receipts = Receipts { queue: queue.into(), epoch: from.epoch, channel: from.channel, deliveries, action };
    bench.call(client, Request::SettleByReceipt(Box::new(receipts))) == Ok(Reply::Stale(Vec::new()))
}

fn with_messages(bodies: &str) -> Bench {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    bench.declare(client, "other", Table::default());
    bench.fill(client, "q", bodies);
    bench
}

#[test]
fn a_lease_outlives_its_node_and_ends_unless_it_is_extended_or_acked() {
    let mut bench = with_messages("abc");
    let (puller, held) = pull(&mut bench, ConsumerKind::Pull);
    bench.apply(Entry::NodeDown(puller.epoch).encode());
    bench.reload();
    bench.pass(999);
    assert!(present(&mut bench, "q", puller, &held[0], ACK));
    assert!(present(&mut bench, "q", puller, &held[1], ReceiptAction::Extend { lease_ms: 500 }));
    assert_eq!(bench.depth("q"), Some((0, 2)));
    bench.pass(1);
    assert_eq!(bench.depth("q"), Some((1, 1)));
    bench.pass(499);
    assert_eq!((bench.depth("q"), bench.machine.next_deadline_ms()), (Some((2, 0)), None));
}

#[test]
fn a_stale_receipt_does_not_settle_a_later_delivery() {
    let mut bench = with_messages("a");
    let (first, stale) = pull(&mut bench, ConsumerKind::Pull);
    bench.pass(1000);
    let (second, fresh) = pull(&mut bench, ConsumerKind::Pull);
    assert!(!present(&mut bench, "q", first, &stale[0], ACK));
    assert_eq!((bench.depth("q"), fresh[0].returns), (Some((0, 1)), 1));
    assert!(present(&mut bench, "q", second, &fresh[0], ACK));
}

#[test]
fn a_receipt_settles_nothing_under_the_name_of_another_queue_or_on_an_amqp_channel() {
    for (kind, queue) in [(ConsumerKind::Pull, "other"), (ConsumerKind::Channel, "q")] {
        let mut bench = with_messages("a");
        let (holder, held) = pull(&mut bench, kind);
        assert!(!present(&mut bench, queue, holder, &held[0], ACK));
        assert_eq!(bench.depth("q"), Some((0, 1)));
    }
}
