use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

/// The definition of a topic match, with no thought for speed.
fn matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        ([], _) => key.is_empty(),
        (["#", rest @ ..], _) => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
        ([word, rest @ ..], [first, others @ ..]) => (*word == "*" || word == first) && matches(rest, others),
        (_, []) => false,
    }
}

#[test]
fn the_topic_trie_agrees_with_the_definition_also_after_unbinding() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut words =
        || (0..rng.random_range(0..5)).map(|_| *["a", "b", "*", "#"].choose(&mut rng).unwrap()).collect::<Vec<_>>();
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let patterns: Vec<_> = (0..120).map(|_| words()).collect();
    for (n, pattern) in patterns.iter().enumerate() {
        bench.declare(client, &n.to_string(), Table::default());
        bench.bind(client, "amq.topic", &n.to_string(), &pattern.join("."));
    }
    for n in 80..120 {
        bench
            .call(client, Request::DeleteQueue { queue: n.to_string().into(), if_unused: false, if_empty: false })
            .unwrap();
    }
    let mut expected = [0; 80];
    for key in (0..300).map(|_| words()) {
        bench.send(client, Request::Publish(message("amq.topic", &key.join("."), "")));
        for (n, count) in expected.iter_mut().enumerate() {
            *count += u64::from(matches(&patterns[n], &key));
            assert_eq!(bench.depth(&n.to_string()), Some((*count, 0)), "{:?} and {key:?}", patterns[n]);
        }
    }
}

#[test]
fn a_pattern_of_many_hashes_matches_a_long_key_without_backtracking() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    bench.bind(client, "amq.topic", "q", &("#.a.".repeat(60) + "b"));
    bench.send_all(
        client,
        ["c", "b"].map(|last| Request::Publish(message("amq.topic", &("a.".repeat(120) + last), last))),
    );
    assert_eq!(bodies(&bench.drain(client, "q")), "b");
}

#[test]
fn routing_past_the_limit_of_bindings_is_refused_and_enqueues_nothing() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    for n in 0..200 {
        bench.declare(client, &n.to_string(), Table::default());
        bench.bind(client, "amq.direct", &n.to_string(), "k");
    }
    let mut publish = message("amq.direct", "k", "");
    publish.content.other_keys = vec!["k".into(); 4000];
    assert!(
        bench
            .call(client, Request::Publish(publish))
            .unwrap_err()
            .to_string()
            .contains("follows more than 500000 bindings")
    );
    assert_eq!(bench.machine.stored_messages(), 0);
}

#[test]
fn a_new_binding_of_a_consistent_hash_exchange_takes_its_share_and_moves_no_other_key() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare_exchange(client, "x", ExchangeKind::ConsistentHash);
    let mut spread = |queue: &str, weight: &str| {
        bench.declare(client, queue, Table::default());
        bench.bind(client, "x", queue, weight);
        bench.send_all(client, (0..1200).map(|n| Request::Publish(message("x", &n.to_string(), ""))));
        let keys = |queue| {
            bench.drain(client, queue).iter().map(|delivery| delivery.content.routing_key.clone()).collect::<Vec<_>>()
        };
        ["a", queue].map(keys)
    };
    spread("a", "1");
    let [before, _] = spread("b", "1");
    let [after, newest] = spread("c", "2");
    assert!(after.iter().all(|key| before.contains(key)));
    assert!(
        (240..360).contains(&after.len()) && (540..660).contains(&newest.len()),
        "{} and {}",
        after.len(),
        newest.len()
    );
}

#[test]
fn a_fanout_stores_one_copy_until_the_last_queue_is_done_with_it() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    for queue in ["a", "b"] {
        bench.declare(client, queue, Table::default());
        bench.bind(client, "amq.fanout", queue, "");
    }
    bench.send(client, Request::Publish(message("amq.fanout", "", "x")));
    for (queue, tag, left) in [("a", 1, 1), ("b", 2, 0)] {
        assert_eq!(bench.machine.stored_messages(), 1);
        bench.reload();
        assert_eq!(bodies(&bench.drain(client, queue)), "x");
        bench.send(client, settle(tag, Settlement::Ack));
        assert_eq!(bench.machine.stored_messages(), left);
    }
}
