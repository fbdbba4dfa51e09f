//! Deleting, taking back, dead-lettering and moving messages by their ids.

use super::keys::keyed;
use super::*;
use crate::browse::{MessageFilter, Section};
use crate::command::{ChosenMessage, HandleMessages, MessageAction, ReceiptAction, Receipts};
use crate::effect::{Fate, Handled};
use crate::{ErrorKind, MessageId};

impl Bench {
    /// On a connection of its own.
    pub(super) fn handle_chosen(
        &mut self,
        action: MessageAction,
        messages: Vec<ChosenMessage>,
    ) -> Result<Handled, Error> {
        let operator = self.connect(2);
        let request = HandleMessages { queue: "q".into(), action, messages };
        match self.call(operator, Request::HandleMessages(Box::new(request)))? {
            Reply::Handled(handled) => Ok(*handled),
            other => panic!("{other:?}"),
        }
    }

    /// With no hints, on a machine that has just been loaded. It also checks the invariants.
    fn handle(&mut self, action: MessageAction, ids: &[u64]) -> Vec<Fate> {
        self.reload();
        let messages = ids.iter().map(|id| ChosenMessage { id: MessageId(*id), hint: None }).collect();
        let handled = self.handle_chosen(action, messages).unwrap();
        invariants::check(self);
        handled.fates
    }
}

/// The queue `q`, which dead-letters to `dead`. The worker holds `a`, `b` is ready and `c` is delayed, with ids 1 to 3.
fn one_in_each_state() -> (Bench, Client) {
    let mut bench = Bench::new();
    let worker = bench.connect(1);
    bench.declare(worker, "dead", Table::default());
    let arguments = [
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", "dead".into()),
        ("x-consumer-timeout", Value::I32(5000)),
    ];
    bench.declare(worker, "q", table(arguments));
    bench.consume(worker, "q", 1, false);
    bench.fill(worker, "q", "ab");
    bench.send(worker, Request::Publish(Publish { delay_ms: 1000, ..message("", "q", "c") }));
    assert_eq!(bodies(&bench.deliveries(worker)), "a");
    (bench, worker)
}

#[test]
fn a_message_is_deleted_whether_it_is_held_ready_or_delayed_and_only_once() {
    let (mut bench, _) = one_in_each_state();
    bench.actions();
    let fates = bench.handle(MessageAction::Delete, &[1, 2, 3, 1, 9]);
    assert_eq!(fates, [Fate::Done, Fate::Done, Fate::Done, Fate::Missing, Fate::Missing]);
    assert_eq!((bench.machine.stored_messages(), bench.actions()), (0, vec!["message.deleted".to_owned()]));
    assert_eq!((bench.handle(MessageAction::Delete, &[1]), bench.actions()), (vec![Fate::Missing], Vec::new()));
}

#[test]
fn a_worker_gets_its_credit_back_and_its_late_settlement_does_nothing() {
    for late in [Settlement::Ack, Settlement::Nack { requeue: true }, Settlement::Reject { requeue: false }] {
        let (mut bench, worker) = one_in_each_state();
        bench.handle(MessageAction::Delete, &[1]);
        assert_eq!(bodies(&bench.deliveries(worker)), "b");
        bench.send(worker, settle(1, late));
        assert_eq!(bench.call(worker, Request::Barrier), Ok(Reply::Done));
        assert_eq!((bench.depth("q"), bench.depth("dead")), (Some((0, 1)), Some((0, 0))));
        invariants::check(&mut bench);
    }
}

#[test]
fn a_message_that_is_taken_back_goes_to_another_worker_at_once_past_backoff_and_delivery_limit() {
    let mut bench = Bench::new();
    let stuck = bench.connect(1);
    let healthy = bench.connect(1);
    let arguments = [
        ("x-delivery-limit", Value::I32(0)),
        ("x-delayed-retry-type", "all".into()),
        ("x-delayed-retry-min", Value::I32(9000)),
    ];
    bench.declare(stuck, "q", table(arguments));
    bench.consume(stuck, "q", 1, false);
    bench.fill(stuck, "q", "a");
    bench.consume(healthy, "q", 1, false);

    assert_eq!(bench.handle(MessageAction::Requeue, &[1]), [Fate::Done]);
    bench.send(stuck, settle(1, Settlement::Ack));
    let again = bench.deliveries(healthy);
    assert_eq!((bodies(&again).as_str(), again[0].returns, bench.depth("q")), ("a", 1, Some((0, 1))));
}

#[test]
fn only_a_held_message_can_be_requeued() {
    let (mut bench, _) = one_in_each_state();
    assert_eq!(bench.handle(MessageAction::Requeue, &[2, 3]), [Fate::Left, Fate::Left]);
    assert_eq!(
        (bench.bodies_in("q", Section::Ready), bench.bodies_in("q", Section::Delayed)),
        ("b".into(), "c".into())
    );
}

#[test]
fn a_message_is_dead_lettered_or_moved_from_any_state() {
    for action in [MessageAction::DeadLetter, MessageAction::Move(Some("dead".into()))] {
        let (mut bench, worker) = one_in_each_state();
        assert_eq!(bench.handle(action.clone(), &[3, 1, 2]), [Fate::Done; 3]);
        let arrived = bench.drain(worker, "dead");
        assert_eq!((bodies(&arrived).as_str(), bench.depth("q")), ("cab", Some((0, 0))));
        assert!(arrived.iter().all(|one| one.content.history.is_some() == (action == MessageAction::DeadLetter)));
    }
}

#[test]
fn a_message_stays_with_its_worker_if_its_destination_is_full_or_unknown() {
    let (mut bench, worker) = one_in_each_state();
    bench.declare(worker, "full", table([("x-max-length", Value::I32(0))]));
    assert_eq!(bench.handle(MessageAction::Move(Some("full".into())), &[1]), [Fate::Left]);
    assert_eq!(bench.handle(MessageAction::Move(None), &[1]), [Fate::Left]);
    assert_eq!(bench.bodies_in("q", Section::Unacked), "a");
}

#[test]
fn a_message_is_not_dead_lettered_to_where_no_queue_would_take_it() {
    for (exchange, key) in [("missing", "full"), ("", "missing"), ("", "full")] {
        let mut bench = Bench::new();
        let worker = bench.connect(1);
        let full = [("x-max-length", Value::I32(0)), ("x-overflow", "reject-publish".into())];
        bench.declare(worker, "full", table(full));
        let arguments = [("x-dead-letter-exchange", exchange.into()), ("x-dead-letter-routing-key", key.into())];
        bench.declare(worker, "q", table(arguments));
        bench.consume(worker, "q", 1, false);
        bench.fill(worker, "q", "ab");
        assert_eq!(bench.handle(MessageAction::DeadLetter, &[1, 2]), [Fate::Left; 2]);
        assert_eq!(bench.depth("q"), Some((1, 1)));
    }
}

#[test]
fn a_stream_refuses_and_so_does_a_queue_that_would_lose_a_dead_letter() {
    let cases = [
        ("stream", MessageAction::Delete, ErrorKind::Unsupported, "deleting a message not supported by stream"),
        ("classic", MessageAction::DeadLetter, ErrorKind::Conflict, "has no dead-letter exchange"),
    ];
    for (kind, action, error_kind, text) in cases {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        bench.declare(client, "q", table([("x-queue-type", kind.into())]));
        bench.fill(client, "q", "a");
        let error = bench.handle_chosen(action, vec![ChosenMessage { id: MessageId(1), hint: None }]).unwrap_err();
        assert!(error.kind() == error_kind && error.to_string().contains(text), "{error}");
        assert_eq!(bench.depth("q"), Some((1, 0)));
    }
}

#[test]
fn deleting_the_message_that_blocks_a_key_frees_the_key() {
    let mut bench = Bench::new();
    let worker = bench.connect(1);
    let arguments = [
        ("x-key-header", "key".into()),
        ("x-key-concurrency", Value::I32(1)),
        ("x-delayed-retry-type", "all".into()),
        ("x-delayed-retry-min", Value::I32(9000)),
    ];
    bench.declare(worker, "q", table(arguments));
    bench.consume(worker, "q", 0, false);
    bench.send_all(worker, ["1", "2", "3"].map(|body| Request::Publish(keyed("k", body))));
    bench.handle(MessageAction::Requeue, &[1]);
    bench.handle(MessageAction::Delete, &[1]);
    bench.send(worker, settle(3, Settlement::Nack { requeue: true }));
    assert_eq!(bodies(&bench.deliveries(worker)), "112");
    bench.handle(MessageAction::Delete, &[2]);
    assert_eq!(bodies(&bench.deliveries(worker)), "3");
}

#[test]
fn a_lease_ends_with_the_taking_of_its_message_and_its_receipt_is_stale() {
    let mut bench = Bench::new();
    let puller = bench.connect(1);
    bench.declare(puller, "q", Table::default());
    bench.fill(puller, "q", "ab");
    let pull = Consume { kind: ConsumerKind::Pull, ..consumer(bench.serial(), "q") };
    let cancel = Request::Cancel(pull.consumer);
    bench.send_all(puller, [Request::Consume(Box::new(pull)), cancel, Request::Lease(60_000)]);
    assert!(bench.search("q", Section::Unacked, MessageFilter::default())[0].holder.as_ref().unwrap().is_leased);

    assert_eq!(bench.handle(MessageAction::Requeue, &[2, 1]), [Fate::Done; 2]);
    let receipts = Receipts {
        queue: "q".into(),
        epoch: puller.epoch,
        channel: puller.channel,
        deliveries: vec![(1, MessageId(1))],
        action: ReceiptAction::Settle(Settlement::Ack),
    };
    let other = bench.connect(1);
    assert_eq!(bench.call(other, Request::SettleByReceipt(Box::new(receipts))), Ok(Reply::Stale(vec![1])));
    assert_eq!((bench.bodies_in("q", Section::Ready).as_str(), bench.machine.next_deadline_ms()), ("ab", None));
}

#[test]
fn a_hint_reaches_no_other_message_and_none_of_another_queue() {
    let (mut bench, worker) = one_in_each_state();
    bench.fill(worker, "dead", "d");
    bench.drain(worker, "dead");
    let held = |queue| bench.search(queue, Section::Unacked, MessageFilter::default()).remove(0);
    let (own, foreign) = (held("q"), held("dead"));
    let chosen = [own.spot, foreign.spot].map(|spot| ChosenMessage { id: foreign.id, hint: Some(spot) });
    assert_eq!(bench.handle_chosen(MessageAction::Delete, chosen.into()).unwrap().fates, [Fate::Missing; 2]);
    assert_eq!(bench.machine.stored_messages(), 4);
}
