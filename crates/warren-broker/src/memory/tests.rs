//! Tests of the budget. They play the spooler's thread themselves.

use std::path::Path;
use std::pin::pin;

use futures::FutureExt;

use super::spooler::{Spooler, start_reader};
use super::*;

const PLAN: MemoryPlan = MemoryPlan { held_bytes: 1000, incoming_bytes: 100, unstored_bytes: 0, store_bytes: 0 };

fn with_spooler(dir: &Path) -> (Arc<Memory>, Spooler) {
    let holdings = Holdings::new(PLAN.held_bytes, Some(start_reader().unwrap()));
    let spooler = Spooler::new(holdings.clone(), SpoolPlace { dir: dir.to_owned(), alarm_bytes: 0 });
    let incoming = Pool::new(PLAN.incoming_bytes);
    (Arc::new(Memory { plan: PLAN, holdings, incoming, lent_bytes: Mutex::new(0) }), spooler)
}

fn pattern(len: usize) -> Bytes {
    (0..len).map(|index| (index % 251) as u8).collect()
}

#[test]
fn the_shares_follow_the_limit() {
    let plan =
        MemoryPlan { held_bytes: 40 << 20, incoming_bytes: 32 << 20, unstored_bytes: 11 << 20, store_bytes: 100 << 20 };
    assert_eq!(MemoryPlan::within(358 << 20), plan);
    assert_eq!(MemoryPlan::within(u64::MAX).unstored_bytes, 16 << 20);
    assert_eq!(MemoryPlan::within(0).held_bytes, 8 << 20);
}

#[test]
fn a_body_is_held_once_for_its_message_but_id_0_is_never_shared() {
    let memory = Memory::new(PLAN, None);
    let held = [7, 7, 0, 0].map(|id| memory.hold_body(MessageId(id), pattern(100)));
    assert_eq!(memory.usage().held_bytes, 300);
    drop(held);
    assert_eq!(memory.usage(), MemoryUsage::default());
}

#[test]
fn without_a_spool_nobody_waits_for_room() {
    let memory = Memory::new(PLAN, None);
    let held = memory.hold(pattern(2000));
    assert!(memory.is_tight());
    assert!(memory.room().now_or_never().is_some());
    drop(held);
    assert!(!memory.is_tight());
}

#[tokio::test]
async fn past_the_budget_the_oldest_is_spooled_and_reads_the_same() {
    let dir = tempfile::tempdir().unwrap();
    let (memory, mut spooler) = with_spooler(dir.path());
    let old = memory.hold(pattern(900));
    spooler.spool_excess().unwrap();
    assert!(old.in_memory().is_some());

    let new = memory.hold(pattern(500));
    spooler.spool_excess().unwrap();
    assert_eq!((old.in_memory(), new.in_memory()), (None, Some(pattern(500))));
    assert_eq!(memory.usage(), MemoryUsage { held_bytes: 500, spooled_bytes: 900, reserved_bytes: 0 });
    assert_eq!(old.read(300..900).await.unwrap(), pattern(900).slice(300..));
    assert_eq!(new.read(3..9).await.unwrap(), pattern(9).slice(3..));
    assert!(old.read(0..901).await.is_err());

    assert_eq!(Held::join(vec![old, new]).await.unwrap(), [pattern(900), pattern(500)].concat::<u8>());
    assert_eq!(memory.usage(), MemoryUsage::default());
}

#[tokio::test(start_paused = true)]
async fn what_is_held_later_does_not_lengthen_a_wait_for_room() {
    let dir = tempfile::tempdir().unwrap();
    let (memory, _spooler) = with_spooler(dir.path());
    let first = memory.hold(pattern(1200));
    let mut room = pin!(memory.room());
    assert!(room.as_mut().now_or_never().is_none());

    let _later = memory.hold(pattern(5000));
    drop(first);
    assert!(memory.is_tight());
    assert!(room.now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_hung_spooler_is_waited_for_once_and_again_when_it_has_written() {
    let dir = tempfile::tempdir().unwrap();
    let (memory, mut spooler) = with_spooler(dir.path());
    let _first = memory.hold(pattern(2000));
    memory.room().await;
    assert!(memory.room().now_or_never().is_some());

    spooler.spool_excess().unwrap();
    let _second = memory.hold(pattern(2000));
    assert!(memory.room().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn when_spooling_fails_the_bytes_stay_and_nobody_waits() {
    let not_a_dir = tempfile::NamedTempFile::new().unwrap();
    let (memory, mut spooler) = with_spooler(not_a_dir.path());
    let held = memory.hold(pattern(2000));
    let mut room = pin!(memory.room());
    assert!(room.as_mut().now_or_never().is_none());

    assert!(spooler.spool_excess().is_err());
    assert!(room.now_or_never().is_some());
    assert!(memory.room().now_or_never().is_some());
    assert_eq!(held.in_memory(), Some(pattern(2000)));

    assert!(!memory.is_exhausted());
    let _more = memory.hold(pattern(1));
    assert!(memory.is_exhausted());
}

#[test]
fn a_reservation_waits_for_room_and_one_larger_than_the_pool_goes_alone() {
    let memory = Memory::new(PLAN, None);
    let vhost = VhostName::from("/");
    let first = memory.reserve(&vhost, 60).now_or_never().unwrap();
    let mut huge = pin!(memory.reserve(&vhost, 500));
    assert!(huge.as_mut().now_or_never().is_none());

    drop(first);
    let huge = huge.now_or_never().unwrap();
    assert_eq!(memory.usage().reserved_bytes, 500);
    assert!(memory.reserve(&vhost, 1).now_or_never().is_none());
    drop(huge);
    assert_eq!(memory.usage().reserved_bytes, 0);
}

#[test]
fn a_reservation_that_is_granted_but_never_taken_is_given_back() {
    let memory = Memory::new(PLAN, None);
    let vhost = VhostName::from("/");
    let first = memory.reserve(&vhost, 100).now_or_never().unwrap();
    let mut second = Box::pin(memory.reserve(&vhost, 70));
    assert!(second.as_mut().now_or_never().is_none());
    drop(first);
    assert_eq!(memory.usage().reserved_bytes, 70);
    drop(second);
    assert_eq!(memory.usage().reserved_bytes, 0);
}

#[test]
fn loans_share_a_quarter_of_the_budget_and_do_not_grow_while_memory_is_tight() {
    let memory = Memory::new(PLAN, None);
    let mut first = memory.loan();
    let mut second = memory.loan();
    assert!(first.grow_to(200));
    assert!(!second.grow_to(51));
    first.shrink_to(100);
    assert!(second.grow_to(150));

    drop(first);
    let held = memory.hold(pattern(2000));
    assert!(second.grow_to(150));
    assert!(!second.grow_to(250));
    drop(held);
    assert!(second.grow_to(250));
}
