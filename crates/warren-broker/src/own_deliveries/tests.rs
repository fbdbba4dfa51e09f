//! Tests of a channel's tags. The simulator and the Python tests cover the rest.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use warren_core::Serial;
use warren_core::command::{Scope, Settle, Settlement, TxSettledTags};

use super::tags::Tags;

const READER: Serial = Serial(7);

fn ack(scope: Scope, tag: u64) -> Settle {
    Settle { settlement: Settlement::Ack, scope, tag, message: None }
}

#[test]
fn the_machine_settles_just_the_deliveries_from_queues_that_the_client_has_named() {
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let base = random.random_range(0..3);
        let mut tags = Tags::after(base);
        // The client's unacked tags, each with the machine's if it is from a queue.
        let mut unacked: Vec<(u64, Option<u64>)> = (1..=base).map(|tag| (tag, Some(tag))).collect();
        let mut in_machine: BTreeSet<u64> = (1..=base).collect();
        let mut machines_last = base;
        for _ in 0..100 {
            match random.random_range(0..5) {
                0 | 1 => unacked.push((tags.add_own(Some(READER)), None)),
                2 => {
                    machines_last += 1;
                    in_machine.insert(machines_last);
                    unacked.push((tags.add_from_queue(machines_last, false), Some(machines_last)));
                }
                _ if unacked.is_empty() => {}
                _ => {
                    let index = random.random_range(0..unacked.len());
                    let tag = unacked[index].0;
                    let (scope, first) = if random.random() { (Scope::From(tag), index) } else { (Scope::Multiple, 0) };
                    match tags.translate(ack(scope, tag)).unwrap() {
                        Some(Settle { scope: Scope::From(tag), .. }) => assert!(in_machine.remove(&tag), "seed {seed}"),
                        Some(Settle { scope, tag, .. }) => {
                            assert!(scope == Scope::Remaining || in_machine.contains(&tag), "seed {seed}");
                            in_machine.retain(|other| *other > tag);
                        }
                        None => {}
                    }
                    let mut credit = 0;
                    tags.settle(ack(scope, tag), |_| credit += 1);
                    assert_eq!(credit, unacked.drain(first..=index).filter(|(_, of_queue)| of_queue.is_none()).count());
                    assert!(in_machine.iter().copied().eq(unacked.iter().filter_map(|(_, tag)| *tag)), "seed {seed}");
                    assert!(tag <= base || tags.translate(ack(scope, tag)).is_err(), "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn a_readers_acks_leave_nothing_for_the_machine() {
    let mut tags = Tags::after(1);
    let [first, second] = [(); 2].map(|()| tags.add_own(Some(READER)));
    assert_eq!(tags.translate(ack(Scope::Multiple, first)).unwrap(), Some(ack(Scope::Remaining, 1)));
    tags.settle(ack(Scope::Multiple, first), drop);
    assert_eq!(tags.translate(ack(Scope::Multiple, second)).unwrap(), None);
}

#[test]
fn auto_acks_and_recoveries_are_in_the_machines_tags() {
    let mut tags = Tags::after(0);
    tags.add_own(Some(READER));
    assert_eq!([tags.add_from_queue(1, true), tags.add_from_queue(2, false), tags.add_from_queue(3, false)], [2, 3, 4]);
    assert_eq!([tags.written(2), tags.written(2)], [Some(1), None]);

    let mut credit = 0;
    let spared = tags.recover(&TxSettledTags { up_to: 0, tags: [4].into() }, |_| credit += 1);
    assert_eq!((spared, credit), (TxSettledTags { up_to: 0, tags: [3].into() }, 1));
    assert!(tags.translate(ack(Scope::From(3), 3)).is_err() && tags.translate(ack(Scope::From(4), 4)).is_ok());
}
