use std::collections::BTreeMap;

use super::series::{Retention, Series};
use super::store::{Places, Reading};
use super::*;

const START_MS: u64 = 1_800_000_000_000;
const STEP_MS: u64 = millis(INTERVAL);
const WHOLE: Retention = Retention { detail_ms: millis(DETAIL), span_ms: millis(SPAN) };

fn ready(ready: u64) -> Counts {
    Counts { ready, ..Counts::default() }
}

fn at(step: u64) -> u64 {
    START_MS + step * STEP_MS
}

fn depths(history: &History) -> Vec<u64> {
    history.samples.iter().map(|sample| sample.counts.ready).collect()
}

fn history(newest_step: u64, depths: &[u64]) -> History {
    let sample = |(back, depth): (usize, &u64)| Sample { at_ms: at(newest_step - back as u64), counts: ready(*depth) };
    History { samples: depths.iter().enumerate().map(sample).collect() }
}

/// A pass that finds these queues, each with its depth and whether it has traffic.
fn pass(store: &mut Store, limit_bytes: usize, step: u64, queues: impl IntoIterator<Item = (u64, u64, bool)>) {
    let mut places = Places::new(limit_bytes, store.series_count());
    for (number, depth, is_active) in queues {
        store.record(at(step), Reading { key: Key::Queue(number), counts: ready(depth), is_active }, &mut places);
    }
    store.end_pass(at(step), step);
}

fn thin(store: &mut Store, limit_bytes: usize, step: u64, halvings: u32) {
    let mut places = Places::new(limit_bytes, store.series_count());
    let mut after = None;
    while let Some(last) = store.thin(after, at(step), halvings, &mut places) {
        after = Some(last);
    }
}

#[test]
fn a_series_gives_back_any_numbers_that_it_was_given() {
    let numbers = [0, 1, 127, 128, 1 << 35, u64::MAX, 1 << 63, 0, 5];
    let sample = |(step, number): (usize, u64)| Sample {
        at_ms: at(step as u64),
        counts: Counts { ready: number, acked: !number, unroutable: number / 3, ..Counts::default() },
    };
    let samples: Vec<_> = numbers.into_iter().enumerate().map(sample).collect();
    let mut series = Series::default();
    samples.iter().for_each(|sample| series.push(*sample));
    assert!(series.samples().eq(samples.into_iter().rev()));
}

#[test]
fn a_busy_day_keeps_an_hour_in_detail_and_the_rest_coarsely_in_16_kib() {
    let steps = 2 * millis(SPAN) / STEP_MS;
    let counts = |step: u64| {
        let total = 5000 * step;
        Counts {
            published: total,
            delivered: total,
            acked: total,
            ready: step % 700,
            unacked: step % 50,
            ..Counts::default()
        }
    };
    let mut series = Series::default();
    for step in 0..=steps {
        series.push(Sample { at_ms: at(step), counts: counts(step) });
        if step % 1440 == 0 {
            series.thin(at(step), WHOLE);
        }
    }
    assert!(series.allocated_bytes() < 16 << 10, "{}", series.allocated_bytes());
    for (age_s, incr_s) in [(3600, 5), (86_400, 300)] {
        let range = HistoryRange::new(age_s, incr_s).unwrap();
        let read = History::resampled(series.samples(), at(steps), range.times(at(steps) + 1234));
        assert_eq!(read.samples.len(), range.samples());
        assert!(read.samples.iter().all(|sample| sample.counts == counts((sample.at_ms - START_MS) / STEP_MS)));
        assert_eq!(read.average_rate(|counts| counts.published), Some(1000.0));
    }
    assert_eq!(series.samples().last().unwrap().at_ms, at(steps) - millis(SPAN));
}

#[test]
fn an_unchanged_queue_takes_no_more_room_and_its_next_change_is_not_spread_back() {
    let mut store = Store::default();
    pass(&mut store, 1 << 20, 0, [(1, 7, false), (2, 0, false)]);
    let bytes = store.bytes();
    (1..1000).for_each(|step| pass(&mut store, 1 << 20, step, [(1, 7, false), (2, 0, false)]));
    assert_eq!((store.bytes(), store.series_count()), (bytes, 1));
    assert_eq!(depths(&store.latest(Key::Queue(2), 3)), [0, 0, 0]);

    pass(&mut store, 1 << 20, 1000, [(1, 107, true), (2, 9, true)]);
    assert_eq!(depths(&store.latest(Key::Queue(1), 3)), [107, 7, 7]);
    assert_eq!(depths(&store.latest(Key::Queue(2), 3)), [9, 0, 0]);

    assert!(store.skip_pass(at(3000), 1000) && !store.skip_pass(at(3001), 1001));
    thin(&mut store, 1 << 20, 3000, 0);
    let coarse = store.history(Key::Queue(1), Times { newest_ms: at(1020), incr_ms: 60 * STEP_MS, count: 3 });
    assert_eq!(depths(&coarse), [107, 7, 7]);
}

#[test]
fn slow_passes_give_even_rates_and_a_deleted_queue_is_forgotten() {
    let mut store = Store::default();
    pass(&mut store, 1 << 20, 0, [(1, 100, true)]);
    pass(&mut store, 1 << 20, 4, [(1, 500, true)]);
    assert_eq!(depths(&store.latest(Key::Queue(1), 10)), [500, 400, 300, 200, 100]);
    pass(&mut store, 1 << 20, 5, []);
    assert_eq!(store.bytes(), 0);
}

#[test]
fn idle_queues_leave_room_for_busy_ones_and_all_keep_to_the_limit() {
    const LIMIT: usize = 100 * 512;
    let mut store = Store::default();
    let queues = |step: u64| {
        (0..1000).map(move |number| if number < 900 { (number, 1, false) } else { (number, 1 + 999 * step, true) })
    };
    (0..300).for_each(|step| pass(&mut store, LIMIT, step, queues(step)));
    assert_eq!(store.series_count(), 100);
    assert!(store.bytes() > LIMIT);
    // Without a series, nothing is known of it.
    assert_eq!(store.latest(Key::Queue(500), 3), History::default());

    thin(&mut store, LIMIT, 299, 5);
    assert!(store.bytes() < LIMIT / 2);
    pass(&mut store, LIMIT, 300, queues(300));
    assert_eq!(depths(&store.latest(Key::Queue(900), 2)), [1 + 999 * 300, 1 + 999 * 299]);
    assert_eq!(store.series_count(), 100);
    assert_eq!(depths(&store.latest(Key::Queue(999), 2)), [1 + 999 * 300], "it has the place of an idle one");
}

#[test]
fn a_virtual_hosts_totals_do_not_fall_when_a_queue_is_deleted() {
    let mut store = Store::default();
    for (step, published) in [(0, 1000), (1, 1100), (2, 30), (3, 80)] {
        let sums = BTreeMap::from([(1, Counts { published, ready: published, ..Counts::default() })]);
        store.record_vhosts(at(step), sums, &mut Places::new(0, 0));
        store.end_pass(at(step), step);
    }
    let read = store.latest(Key::Vhost(1), 4);
    assert_eq!(depths(&read), [80, 30, 1100, 1000]);
    assert_eq!(Vec::from_iter(read.samples.iter().map(|sample| sample.counts.published)), [1150, 1100, 1100, 1000]);
}

#[test]
fn a_sum_waits_for_a_part_that_is_a_moment_late_but_not_for_one_that_is_down() {
    let times = Times { newest_ms: at(100), incr_ms: STEP_MS, count: 40 };
    let whole = history(100, &[4, 3, 2, 1]);
    assert_eq!(
        History::sum(&[whole.clone(), history(99, &[20, 10]), History::default()], times),
        history(99, &[23, 12, 11])
    );
    assert_eq!(depths(&History::sum(&[whole, history(70, &[50])], times))[..2], [54, 53]);
    assert_eq!(History::sum(&[], times), History::default());
}

#[test]
fn a_range_has_rabbitmqs_times_and_averages_and_refuses_too_many_samples() {
    let range = HistoryRange::new(60, 30).unwrap();
    assert_eq!(Vec::from_iter(range.times(100_500).iter()), [90_000, 60_000, 30_000]);
    let read = history(2, &[10, 20, 60]);
    assert_eq!(
        (read.average(|counts| counts.ready), read.average_rate(|counts| counts.ready)),
        (Some(30.0), Some(-5.0))
    );
    assert_eq!(history(0, &[1]).average_rate(|counts| counts.ready), None);

    for (age_s, incr_s) in [(0, 5), (60, 0), (5005, 5), (u64::MAX, u64::MAX)] {
        assert!(HistoryRange::new(age_s, incr_s).is_err(), "{age_s} {incr_s}");
    }
    let ten_minutes = HistoryRange::new(600, 5).unwrap();
    assert!(ten_minutes.check_objects(500).is_ok() && ten_minutes.check_objects(1000).is_err());
}
