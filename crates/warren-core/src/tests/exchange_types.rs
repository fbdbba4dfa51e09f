//! The exchanges that choose one of their queues, and those that feed a federation link.

use super::*;

fn with_headers(exchange: &str, headers: Table) -> Request {
    let mut publish = message(exchange, "", "m");
    publish.content.properties = Properties { headers: Some(headers), ..Properties::default() }.encode();
    Request::Publish(publish)
}

fn try_declare(bench: &mut Bench, kind: ExchangeKind, arguments: Table) -> Result<Reply, Error> {
    let client = bench.connect(1);
    let spec = ExchangeSpec { arguments, ..ExchangeSpec::durable("x", kind) };
    bench.call(client, Request::DeclareExchange(Box::new(spec)))
}

#[test]
fn a_random_exchange_spreads_publishes_transactions_and_dead_letters_evenly() {
    let ways: [fn() -> Request; 3] = [
        || Request::Publish(message("x", "any key", "m")),
        || Request::StagePublish(message("x", "", "m")),
        || Request::Publish(message("", "dying", "m")),
    ];
    for way in ways {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        bench.declare_exchange(client, "x", ExchangeKind::LocalRandom);
        let dying = table([("x-max-length", Value::I32(0)), ("x-dead-letter-exchange", "x".into())]);
        bench.declare(client, "dying", dying);
        for queue in ["a", "b", "c"] {
            bench.declare(client, queue, Table::default());
            bench.bind(client, "x", queue, "");
        }
        bench.send_all(client, (0..900).map(|_| way()));
        bench.call(client, Request::Commit { publishes: Vec::new(), settles: Vec::new() }).unwrap();
        bench.pass(0);
        let shares = ["a", "b", "c"].map(|queue| bench.depth(queue).unwrap().0);
        assert!(shares.iter().all(|share| (230..370).contains(share)), "{shares:?}");
        assert_eq!(shares.iter().sum::<u64>(), 900);
    }
}

#[test]
fn a_hash_header_that_is_no_name_is_refused_from_version_2() {
    let taken = [Version::V1, Version::NEWEST].map(|version| {
        let arguments = table([("hash-header", Value::I32(5))]);
        try_declare(&mut Bench::of_version(version), ExchangeKind::ConsistentHash, arguments).is_ok()
    });
    assert_eq!(taken, [true, false]);
}

#[test]
fn a_delayed_exchange_cannot_route_as_a_type_that_version_1_lacks() {
    for inner in ["x-local-random", "x-federation-upstream"] {
        let arguments = table([("x-delayed-type", inner.into()), ("x-max-hops", Value::I32(1))]);
        try_declare(&mut Bench::of_version(Version::V1), ExchangeKind::Delayed, arguments).unwrap_err();
    }
}

#[test]
fn an_upstream_exchange_drops_what_has_no_hop_left_or_has_been_downstream() {
    let mut bench = Bench::new();
    let arguments = table([
        ("x-max-hops", Value::I64(2)),
        ("x-downstream-name", "down".into()),
        ("x-downstream-vhost", "/".into()),
    ]);
    try_declare(&mut bench, ExchangeKind::FederationUpstream, arguments).unwrap();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    bench.bind(client, "x", "q", "any key");
    let hop =
        |cluster: &str, vhost: &str| Value::Table(table([("cluster-name", cluster.into()), ("vhost", vhost.into())]));
    for (path, forwarded) in [
        ("no list".into(), 1),
        (Value::Array(vec![Value::Void]), 1),
        (Value::Array(vec![hop("other", "/")]), 1),
        (Value::Array(vec![hop("down", "other")]), 1),
        (Value::Array(vec![hop("down", "/")]), 0),
        (Value::Array(vec![hop("other", "/"), hop("another", "/")]), 0),
    ] {
        bench.send(client, with_headers("x", table([("x-received-from", path.clone())])));
        assert_eq!(bench.drain(client, "q").len(), forwarded, "{path:?}");
    }
}

#[test]
fn an_upstream_exchange_needs_its_hops_and_keeps_them() {
    let mut bench = Bench::new();
    let mut declare = |arguments| try_declare(&mut bench, ExchangeKind::FederationUpstream, arguments).is_ok();
    assert!(!declare(Table::default()));
    let hops = ["1".into(), Value::I64(1), Value::I8(1), Value::I64(2)];
    assert_eq!(hops.map(|hops| declare(table([("x-max-hops", hops)]))), [false, true, true, false]);
}

#[test]
fn where_a_binding_has_come_from_is_no_condition_from_version_2() {
    let routed = [Version::V1, Version::NEWEST].map(|version| {
        let mut bench = Bench::of_version(version);
        let client = bench.connect(1);
        bench.declare(client, "q", Table::default());
        // Enough bindings for the trie to be used.
        for number in 0..20 {
            let arguments = table([
                ("x-match", "all-with-x".into()),
                ("x-number", Value::I32(number)),
                ("x-bound-from", Value::Array(Vec::new())),
            ]);
            let spec = BindingSpec { arguments, ..binding("amq.headers", "q", "") };
            bench.call(client, Request::Bind(Box::new(spec))).unwrap();
        }
        bench.send_all(client, [7, 70].map(|n| with_headers("amq.headers", table([("x-number", Value::I32(n))]))));
        bench.drain(client, "q").len()
    });
    assert_eq!(routed, [0, 1]);
}
