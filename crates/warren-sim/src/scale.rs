//! A calm cluster of any size, whose traffic is counted and held against the model in docs/scaling.md.
//!
//! It has as many data groups as nodes, each with three replicas and one virtual host.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use tokio::time::sleep;
use warren_broker::Broker;
use warren_core::command::{Request, Scope, Settle, Settlement};
use warren_core::effect::ChannelEvent;
use warren_core::message::Table;
use warren_core::spec::VhostSpec;
use warren_core::{Error, Version};

use crate::clients::{declare, open_call, publish, start_consumer};
use crate::cluster::{Cluster, Grouping, log_in};
use crate::network::Traffic;
use crate::scenario::until;

const REPLICAS: u32 = 3;
const IDLE: Duration = Duration::from_secs(10);
/// What each virtual host carries. The bodies are large, so that all else is small beside them.
const MESSAGES: usize = 100;
const BODY_BYTES: usize = 64 << 10;
/// The share by which a figure may differ from the model's.
const TOLERANCE: f64 = 0.15;

/// A figure, as it was counted and as the model has it.
#[derive(Debug)]
pub struct Figure {
    name: &'static str,
    counted: f64,
    modelled: f64,
}

impl Figure {
    pub fn fits_model(&self) -> bool {
        (self.counted / self.modelled - 1.0).abs() <= TOLERANCE
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:.1}, and {:.1} in the model", self.name, self.counted, self.modelled)
    }
}

/// The traffic of each node since the last call.
fn take_traffic(cluster: &Cluster) -> Vec<Traffic> {
    std::mem::take(&mut cluster.network.lock().traffic).into_values().collect()
}

fn mean(traffic: &[Traffic], part: fn(&Traffic) -> u64) -> f64 {
    traffic.iter().map(part).sum::<u64>() as f64 / traffic.len() as f64
}

async fn add_vhost(broker: &Arc<Broker>, vhost: &str) -> Result<(), Error> {
    broker.admin(log_in(broker).await?).put_vhost(VhostSpec { name: vhost.into(), ..VhostSpec::default() }).await?;
    declare(&mut open_call(broker, vhost).await?, "work", true, Table::default()).await
}

/// Publishes on one node and consumes on another, a message at a time.
async fn carry_messages(vhost: &str, from: &Arc<Broker>, to: &Arc<Broker>) -> Result<(), Error> {
    let (mut publisher, mut consumer) = (open_call(from, vhost).await?, open_call(to, vhost).await?);
    start_consumer(&mut consumer, "work", 1).await?;
    let body = Bytes::from(vec![0; BODY_BYTES]);
    for _ in 0..MESSAGES {
        publisher.request(Request::Publish(publish("", "work", body.clone(), true)))?;
        publisher.next().await?;
        if let ChannelEvent::Delivered { delivery, .. } = consumer.next().await? {
            let (tag, settlement) = (delivery.tag, Settlement::Ack);
            consumer.session.refill(delivery.cost);
            consumer.request(Request::Settle(Settle { settlement, scope: Scope::From(tag), tag, message: None }))?;
        }
    }
    Ok(())
}

pub async fn run(size: u64) -> Result<Vec<Figure>, String> {
    let grouping = Grouping { replicas: REPLICAS, groups: size as usize, zones: &[""] };
    let cluster = Cluster::new(size, Version::NEWEST, Some(grouping));
    cluster.start_all().await;
    until("the cluster has formed", || cluster.all_ready()).await?;
    let brokers = cluster.brokers();
    let vhosts: Vec<_> = std::iter::once("/".into()).chain((1..size).map(|number| number.to_string())).collect();
    for vhost in &vhosts {
        add_vhost(&brokers[0], vhost).await.map_err(|error| error.to_string())?;
    }
    until("every group is at rest", || cluster.is_settled()).await?;
    sleep(IDLE).await;

    take_traffic(&cluster);
    sleep(IDLE).await;
    let idle = take_traffic(&cluster);

    let any_node = || &brokers[crate::dice::within(0..size) as usize];
    let loads = vhosts.iter().map(|vhost| carry_messages(vhost, any_node(), any_node()));
    try_join_all(loads).await.map_err(|error| error.to_string())?;
    let loaded = take_traffic(&cluster);

    let (nodes, seconds) = (size as f64, IDLE.as_secs_f64());
    let (peers, replicas) = (nodes - 1.0, f64::from(REPLICAS));
    // A call and its answer are two frames. A node polls each peer five times a second, and is polled as often.
    let monitor_frames = 20.0 * peers;
    // An idle leader sends five heartbeats a second to each follower, each a call of three frames. A node leads one data
    // group, and follows in the others.
    let (data_frames, catalog_frames) = (30.0 * (replicas - 1.0), 15.0 * peers);
    // An answer to a poll tells of the node's replicas, and of each member of the catalog.
    let status_bytes = 250.0 * (replicas + 1.0) + 41.0 * nodes;
    // A body goes to the leader, to the other replicas, and to the consumer's node, unless it is there already.
    let hops = (1.0 - 1.0 / nodes) + (replicas - 1.0) + (1.0 - replicas / nodes);
    Ok(vec![
        Figure {
            name: "frames a second on an idle node",
            counted: mean(&idle, |node| node.frames) / seconds,
            modelled: monitor_frames + data_frames + 2.0 * catalog_frames / nodes,
        },
        Figure {
            name: "frames a second on the catalog's idle leader",
            counted: idle.iter().map(|node| node.frames).max().unwrap_or(0) as f64 / seconds,
            modelled: monitor_frames + data_frames + catalog_frames,
        },
        Figure {
            name: "kB a second on an idle node",
            counted: mean(&idle, |node| node.bytes) / seconds / 1e3,
            modelled: 10.0 * peers * status_bytes / 1e3,
        },
        Figure {
            name: "bytes on a node's network for each byte of its share of the messages",
            counted: mean(&loaded, |node| node.bytes) / (MESSAGES * BODY_BYTES) as f64,
            modelled: 2.0 * hops,
        },
    ])
}
