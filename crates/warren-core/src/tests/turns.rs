//! A connection that causes much work waits for its turns, and others do not wait for it.

use super::*;
use crate::effect::Outcome;

const QUEUES: u64 = 500;

/// With a fanout exchange that has many queues.
fn busy_bench() -> Bench {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    for n in 0..QUEUES {
        bench.declare(client, &n.to_string(), Table::default());
        bench.bind(client, "amq.fanout", &n.to_string(), "");
    }
    bench
}

fn burst(count: usize) -> impl Iterator<Item = Request> {
    (0..count).map(|n| Request::Publish(message("amq.fanout", "", &format!("{n} "))))
}

fn confirms(bench: &mut Bench, client: Client) -> u32 {
    let routed = |event: &ChannelEvent| match event {
        ChannelEvent::Published { outcome: Outcome::Routed, count } => Some(*count),
        _ => None,
    };
    bench.take(client, routed).iter().sum()
}

#[test]
fn a_neighbour_on_the_same_node_is_served_at_once_and_the_burst_keeps_its_order() {
    let mut bench = busy_bench();
    let (busy, quiet) = (bench.connect(1), bench.connect(1));
    bench.declare(quiet, "quiet", Table::default());
    bench.offer_all(busy, burst(300));
    bench.offer_all(busy, [Request::Publish(message("", "0", "last"))]);
    bench.offer_all(quiet, [Request::Publish(message("", "quiet", "a"))]);
    assert_eq!(confirms(&mut bench, quiet), 1);
    assert!(bench.behind.contains(&busy.connection));
    invariants::check(&mut bench);

    bench.tick_until(|bench| bench.behind.is_empty());
    assert_eq!(confirms(&mut bench, busy), 301);
    assert_eq!(bodies(&bench.drain(quiet, "0")), (0..300).map(|n| format!("{n} ")).collect::<String>() + "last");
}

#[test]
fn a_vhost_with_one_busy_connection_gets_as_much_as_one_with_ten() {
    let mut bench = Bench::new();
    let operator = bench.connect(1);
    let mut clients = Vec::new();
    for (vhost, connections) in [("many", 10), ("one", 1)] {
        bench.add_vhost(operator, vhost);
        clients.extend((0..connections).map(|_| bench.connect_to(vhost, 1)));
        let client = *clients.last().unwrap();
        for n in 0..100 {
            bench.declare(client, &n.to_string(), table([("x-max-length", Value::I32(1))]));
            bench.bind(client, "amq.fanout", &n.to_string(), "");
        }
    }
    clients.iter().for_each(|client| bench.offer_all(*client, burst(2000)));
    bench.effects.clear();
    (0..5).for_each(|_| bench.apply(Entry::Tick.encode()));

    let counts: Vec<_> = clients.iter().map(|client| confirms(&mut bench, *client)).collect();
    let (many, one) = (counts[..10].iter().sum::<u32>(), counts[10]);
    assert!(one > 100 && many.abs_diff(one) < 10 && counts.iter().all(|count| *count > 0), "{counts:?}");
}

#[test]
fn a_lost_nodes_waiting_commands_are_dropped_and_what_was_confirmed_stays() {
    let mut bench = busy_bench();
    let busy = bench.connect(1);
    bench.offer_all(busy, burst(300));
    bench.apply(Entry::NodeDown(busy.epoch).encode());
    bench.tick_until(|bench| bench.behind.is_empty());
    let confirmed = u64::from(confirms(&mut bench, busy));
    assert!((1..300).contains(&confirmed));
    assert_eq!(bench.depth("0"), Some((confirmed, 0)));
    invariants::check(&mut bench);
}

#[test]
fn a_batch_that_was_part_done_at_the_switch_is_finished_once() {
    let mut bench = Bench::of_version(Version::V1);
    let client = bench.connect(1);
    for n in 0..QUEUES {
        bench.declare(client, &n.to_string(), Table::default());
        bench.bind(client, "amq.fanout", &n.to_string(), "");
    }
    let sequence = bench.machine.epoch_of(NodeId(1)).unwrap().sequence + 1;
    let commands = burst(300).map(|request| Command::On(client.channel, request)).collect();
    let batch = bench.batch(client.epoch, sequence, client.connection, commands);
    bench.apply(batch.clone());
    assert!(bench.machine.epoch_of(NodeId(1)).unwrap().commands_done > 0);
    bench.apply(Entry::Upgrade(Version::NEWEST).encode());
    bench.apply(batch);
    bench.pass(0);
    assert_eq!((confirms(&mut bench, client), bench.depth("0")), (300, Some((300, 0))));
}
