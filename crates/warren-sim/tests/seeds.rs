use warren_sim::{
    Figure, Report, StreamMistake, WrongArgument, simulate, simulate_attribution, simulate_incidents, simulate_keys,
    simulate_reads, simulate_size, simulate_streams,
};

/// About a minute's worth. `make soak` runs more.
const SEEDS: u64 = 20;

fn keep_every_promise(seeds: impl Iterator<Item = u64>) {
    let mut total = Report::default();
    for seed in seeds {
        total += simulate(seed).unwrap();
    }
    assert!(
        total.faults > 100 && total.confirmed > 10_000 && total.redeliveries > 1000 && total.upgrades > 0,
        "too little happened: {total}"
    );
    assert!(total.moves > 0 && total.remote_sessions > 0, "no group has moved, or had a remote client: {total}");
    assert!(total.drains > 0, "no link has been drained: {total}");
    assert!(total.take_backs > 0, "no message has been taken from its consumer: {total}");
    assert!(total.heavy_jobs > 0, "no heavy neighbour has finished: {total}");
    assert!(total.keyed_deliveries > 500, "the keyed queues had too little to do: {total}");
    assert!(
        total.stream_deliveries > 5000
            && total.shared_deliveries > 200
            && total.resumed_positions > 0
            && total.skips > 0,
        "the streams were read too little: {total}"
    );
}

#[test]
fn even_seeds_keep_every_promise() {
    keep_every_promise((0..SEEDS).step_by(2));
}

#[test]
fn odd_seeds_keep_every_promise() {
    keep_every_promise((1..SEEDS).step_by(2));
}

#[test]
fn the_doctor_names_each_culprit_on_any_node_and_nothing_once_they_have_gone() {
    simulate_incidents(0).unwrap();
}

#[test]
fn every_node_tells_who_does_what_and_hides_other_users_clients() {
    simulate_attribution(0).unwrap();
}

#[test]
fn keyed_queues_with_a_wrong_argument_are_caught() {
    simulate_keys(0, None).unwrap();
    for (queue, name, value, complaint) in [
        ("ordered", "x-key-concurrency", "2", "concurrency of 1"),
        ("limited", "x-key-concurrency", "3", "concurrency of 2"),
        ("limited", "x-key-rate-limit", "9", "a key's rate"),
        ("limited", "x-rate-limit", "20", "the queue's rate"),
        ("fair", "x-key-header", "another", "the quiet message"),
        ("fair", "x-max-length", "5", "is lost"),
    ] {
        let wrong = Some(WrongArgument { queue, name, value });
        let broken = (0..5).find_map(|seed| simulate_keys(seed, wrong).err()).expect(complaint);
        assert!(broken.contains(complaint), "with {name} {value} on {queue}: {broken}");
    }
}

#[test]
fn mistakes_with_streams_are_caught() {
    simulate_streams(0, None).unwrap();
    for (mistake, complaint) in [
        (StreamMistake::Retention, "skipped to offset"),
        (StreamMistake::ShortRetention, "retention dropped"),
        (StreamMistake::UnboundStreams, "was confirmed, and is not in the stream"),
        (StreamMistake::UnboundQueue, "reached the stream, and not the queue"),
        (StreamMistake::DifferentMessages, "where another reader had"),
        (StreamMistake::Duplicate, "in the stream twice"),
    ] {
        let broken = simulate_streams(0, Some(mistake)).expect_err(complaint);
        assert!(broken.contains(complaint), "with {mistake:?}: {broken}");
    }
}

#[test]
fn reads_without_a_barrier_are_caught() {
    simulate_reads(0, false).unwrap();
    let broken = (0..3).find_map(|seed| simulate_reads(seed, true).err()).expect("no read was stale");
    assert!(broken.contains("a stale read"), "{broken}");
}

#[test]
fn a_seed_replays_exactly() {
    let reports = || [1000, 1001].map(|seed| simulate(seed).unwrap());
    let [first, second] = reports();
    assert_eq!(reports(), [first, second]);
    assert_ne!(first, second);
}

#[test]
fn a_calm_cluster_has_the_traffic_of_the_model() {
    let figures = simulate_size(0, 12).unwrap();
    assert!(figures.iter().all(Figure::fits_model), "{figures:#?}");
}
