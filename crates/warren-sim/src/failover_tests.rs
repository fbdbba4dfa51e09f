//! How long the loss of a leader holds up confirms, and what must not count as such a loss.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{join, try_join_all};
use tokio::time::{Instant, sleep};
use warren_broker::CallSession;
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, Outcome};
use warren_core::message::Table;
use warren_core::{GroupId, NodeId, Version};

use crate::clients::{declare, open_call, publish};
use crate::cluster::{Cluster, Grouping};
use crate::run_seeded;
use crate::scenario::until;

/// The longest wait for a confirm, with up to 2 ms for each sync and 1 ms for each frame. An election by the timeouts
/// takes ten times as long.
const BOUND: Duration = Duration::from_millis(100);
/// Long enough for groups to rest, and for their leadership to return to where it is placed.
const CALM: Duration = Duration::from_secs(3);
const ONE_DATA_GROUP: Grouping = Grouping { replicas: 3, groups: 1, zones: &[""] };

#[derive(Clone, Copy, Debug)]
enum Loss {
    Kill,
    KillAtRest,
    /// The node is back so soon, with an empty disk, that its port refuses nobody.
    Wipe,
    ShutDown,
}

/// Returns a calm cluster, and the group that has its queue.
async fn start(size: u64, grouping: Option<Grouping>) -> (Arc<Cluster>, GroupId) {
    let cluster = Cluster::new(size, Version::NEWEST, grouping);
    cluster.start_all().await;
    until("the cluster has formed", || cluster.all_ready()).await.unwrap();
    let broker = &cluster.brokers()[0];
    declare(&mut open_call(broker, "/").await.unwrap(), "work", true, Table::default()).await.unwrap();
    until("the groups are in place", || cluster.is_settled()).await.unwrap();
    sleep(CALM).await;
    let group = broker.group_of("/");
    (cluster, group)
}

/// The highest term that any running node has in the group.
fn term(cluster: &Cluster, group: GroupId) -> u64 {
    let terms = cluster.brokers().into_iter().flat_map(|broker| match group {
        GroupId::CATALOG => vec![broker.node().catalog().status().term],
        _ => broker.node().sightings_of_any_incarnation(group).iter().map(|replica| replica.status.term).collect(),
    });
    terms.max().unwrap()
}

/// Publishes a message at a time for half a second, and returns the longest wait for a confirm.
async fn longest_wait(mut client: CallSession) -> Result<Duration, warren_core::Error> {
    let (began, mut longest) = (Instant::now(), Duration::ZERO);
    while began.elapsed() < Duration::from_millis(500) {
        let sent_at = Instant::now();
        client.request(Request::Publish(publish("", "work", Bytes::new(), true)))?;
        assert!(matches!(client.next().await?, ChannelEvent::Published { outcome: Outcome::Routed, .. }));
        longest = longest.max(sent_at.elapsed());
    }
    Ok(longest)
}

async fn lose_leader(size: u64, grouping: Option<Grouping>, loss: Loss) {
    let (cluster, group) = start(size, grouping).await;
    let leader = cluster.leader_of(group).unwrap();
    let mut survivors = cluster.brokers();
    survivors.retain(|broker| broker.node_id() != leader);
    let clients = try_join_all(survivors.iter().map(|broker| open_call(broker, "/"))).await.unwrap();
    sleep(CALM).await;

    let term_before = term(&cluster, group);
    let strike = async {
        if !matches!(loss, Loss::KillAtRest) {
            sleep(Duration::from_millis(100)).await;
        }
        match loss {
            Loss::Kill | Loss::KillAtRest => cluster.crash(leader),
            Loss::ShutDown => cluster.shut_down(leader).await,
            Loss::Wipe => {
                cluster.wipe(leader, false);
                cluster.start(leader).await;
            }
        }
    };
    let ((), waits) = join(strike, try_join_all(clients.into_iter().map(longest_wait))).await;
    let waits = waits.unwrap();
    assert!(waits.iter().all(|wait| *wait < BOUND), "{loss:?} on {size} nodes held up confirms for {waits:?}");
    assert_eq!(term(&cluster, group), term_before + 1, "{loss:?} on {size} nodes took more than one election");
}

fn check_each_loss(size: u64, grouping: Option<Grouping>) {
    for (seed, loss) in (0..8).zip([Loss::Kill, Loss::KillAtRest, Loss::Wipe, Loss::ShutDown].into_iter().cycle()) {
        assert!(run_seeded(seed, lose_leader(size, grouping, loss)).is_some(), "seed {seed}");
    }
}

#[test]
fn a_lost_leader_of_the_catalog_is_replaced_at_once_in_one_election() {
    check_each_loss(3, None);
    check_each_loss(5, None);
}

#[test]
fn a_lost_leader_of_a_data_group_is_replaced_at_once_also_for_nodes_with_no_replica() {
    check_each_loss(5, Some(ONE_DATA_GROUP));
}

/// Runs a cluster in which a minority is refused by the leader's port, and so many others do not hear the leader.
async fn refuse_minority(size: u64, refused: usize, unheard: usize) {
    let (cluster, group) = start(size, None).await;
    let leader = cluster.leader_of(group).unwrap();
    let followers: Vec<NodeId> = cluster.ids().into_iter().filter(|node| *node != leader).collect();
    let term_before = term(&cluster, group);
    {
        let mut network = cluster.network.lock();
        network.refusals.extend(followers.iter().take(refused).map(|node| (*node, leader)));
        network.cuts.extend(followers.iter().skip(refused).take(unheard).map(|node| (leader, *node)));
    }
    sleep(Duration::from_secs(10)).await;
    assert_eq!((cluster.leader_of(group), term(&cluster, group)), (Some(leader), term_before));
}

#[test]
fn refusals_that_a_minority_sees_change_no_leader_and_no_term() {
    for (seed, (size, refused, unheard)) in (0..).zip([(3, 1, 0), (3, 1, 1), (5, 2, 0), (5, 2, 2)]) {
        assert!(run_seeded(seed, refuse_minority(size, refused, unheard)).is_some(), "seed {seed}");
    }
}
