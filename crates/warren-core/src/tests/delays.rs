//! The rules that depend on exact times: delays, backoff, ack timeouts and the deduplication window.

use super::*;

/// The milliseconds until the client's next delivery, and that delivery.
fn await_delivery(bench: &mut Bench, client: Client) -> (u64, Delivery) {
    (0..10_000)
        .find_map(|ms| {
            bench.pass(u64::from(ms > 0));
            bench.deliveries(client).pop().map(|delivery| (ms, delivery))
        })
        .expect("a delivery")
}

#[test]
fn a_short_delay_passes_a_long_one_also_after_a_reload_and_neither_comes_early() {
    let (mut bench, client) = with_queue(Table::default());
    for (body, delay_ms) in [("l", 900), ("s", 100)] {
        bench.send(client, Request::Publish(Publish { delay_ms, ..message("", "q", body) }));
    }
    bench.consume(client, "q", 0, false);
    bench.reload();
    let arrivals = [(); 2].map(|()| await_delivery(&mut bench, client)).map(|(ms, delivery)| (ms, bodies(&[delivery])));
    assert_eq!(arrivals, [(101, "s".into()), (800, "l".into())]);
}

#[test]
fn backoff_grows_in_steps_or_by_its_multiplier_up_to_the_maximum() {
    for (multiplier, expected) in [(None, [11, 21, 31, 41, 51, 51]), (Some(Value::I8(2)), [11, 21, 41, 51, 51, 51])] {
        let mut arguments = table([
            ("x-delayed-retry-type", "all".into()),
            ("x-delayed-retry-min", Value::I8(10)),
            ("x-delayed-retry-max", Value::I8(50)),
        ]);
        multiplier.into_iter().for_each(|multiplier| arguments.set("x-delayed-retry-multiplier", multiplier));
        let (mut bench, client) = with_queue(arguments);
        bench.fill(client, "q", "m");
        bench.consume(client, "q", 0, false);
        bench.deliveries(client);
        let waits = [1, 2, 3, 4, 5, 6].map(|tag| {
            bench.send(client, settle(tag, Settlement::Nack { requeue: true }));
            await_delivery(&mut bench, client).0
        });
        assert_eq!(waits, expected);
    }
}

#[test]
fn a_late_ack_settles_nothing_and_spares_the_channel() {
    let (mut bench, client) = with_queue(table([("x-consumer-timeout", Value::I8(100))]));
    bench.fill(client, "q", "m");
    bench.consume(client, "q", 1, false);
    bench.deliveries(client);
    let (ms, again) = await_delivery(&mut bench, client);
    assert_eq!((ms, again.tag, again.returns), (101, 2, 1));
    bench.send(client, settle(1, Settlement::Ack));
    assert_eq!((bench.call(client, Request::Barrier), bench.depth("q")), (Ok(Reply::Done), Some((0, 1))));
    bench.send(client, settle(2, Settlement::Ack));
    assert_eq!((bench.depth("q"), bench.machine.next_deadline_ms()), (Some((0, 0)), None));
}

#[test]
fn an_id_is_taken_once_in_its_window_and_then_leaves_the_disk() {
    let (mut bench, client) = with_queue(table([("x-deduplication-window", Value::I16(500))]));
    let mut publish = message("", "q", "m");
    publish.content.properties = Properties { message_id: Some("id".into()), ..Properties::default() }.encode();
    let depths = [0, 499, 1, 499].map(|ms| {
        bench.pass(ms);
        bench.reload();
        bench.send(client, Request::Publish(publish.clone()));
        bench.depth("q").unwrap().0
    });
    assert_eq!(depths, [1, 1, 2, 2]);
    bench.pass(2000);
    assert_eq!(
        (
            {
                bench.store();
                invariants::root(&bench.storage).dedup.entries.len
            },
            bench.machine.next_deadline_ms()
        ),
        (0, None)
    );
}
