//! Random commands with every feature at once. A failure prints its seed.

use rand::RngExt;

use super::walk::Walk;
use super::*;

/// Applies the same log, storing and reloading at other times.
fn replay(
    log: &[(u64, Vec<u8>)],
    audience: Audience,
    mut reload: impl FnMut() -> Option<bool>,
) -> (Vec<Effect>, Arc<MemoryStorage>) {
    let (storage, mut effects) = (Arc::new(MemoryStorage::default()), Vec::new());
    let mut machine = Machine::load(storage.clone()).unwrap();
    for (at_ms, entry) in log {
        effects.extend(machine.apply(*at_ms, entry, audience).unwrap());
        let Some(reload) = reload().or(machine.has_just_switched().then_some(false)) else { continue };
        storage.write(machine.take_changes());
        if reload {
            machine = Machine::load(storage.clone()).unwrap();
        }
    }
    storage.write(machine.take_changes());
    (effects, storage)
}

#[test]
fn random_commands_keep_the_invariants_and_every_replica_gets_the_same_results() {
    let mut deliveries = 0;
    for seed in 0..120 {
        println!("seed {seed}");
        let mut walk = Walk::new(Bench::of_version(Version::V1), seed);
        // Some walks are all in one version, and the others switch on the way.
        let switch_at = walk.rng.random_range(-200..500).max(0);
        for step in 0..400 {
            if step == switch_at {
                walk.bench.apply(Entry::Upgrade(Version::NEWEST).encode());
            }
            walk.step();
            invariants::check(&mut walk.bench);
        }
        deliveries += walk
            .all_effects
            .iter()
            .filter(|effect| matches!(effect.event, Event::On(_, ChannelEvent::Delivered { .. })))
            .count();

        let (log, stored) = (&walk.bench.log, walk.bench.storage.entries());
        let (effects, storage) =
            replay(log, Audience::Everyone, || walk.rng.random_ratio(1, 10).then(|| walk.rng.random()));
        assert!(effects == walk.all_effects && *storage.entries() == *stored, "a reloaded replica differs");
        let (effects, storage) = replay(log, Audience::Nobody, || None);
        assert!(effects.is_empty() && *storage.entries() == *stored, "a replica that never stored differs");
    }
    assert!(deliveries > 5000, "only {deliveries} deliveries were tried");
}

#[test]
fn a_reply_without_an_entry_is_the_one_that_the_entry_would_give() {
    let mut kinds = Vec::new();
    for seed in 0..40 {
        println!("seed {seed}");
        let mut walk = Walk::new(Bench::new(), seed);
        for _ in 0..400 {
            walk.step();
            kinds.extend(walk.check_reply_without_change().as_ref().map(std::mem::discriminant));
        }
    }
    let is_frequent = |kind| kinds.iter().filter(|other| **other == kind).count() >= 10;
    assert!(kinds.len() > 2000 && kinds.iter().all(|kind| is_frequent(*kind)), "only {} were tried", kinds.len());
}
