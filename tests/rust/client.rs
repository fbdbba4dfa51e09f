use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::StreamExt;
use warren_client::proto::{self, GetQueueRequest};
use warren_client::{Builder, Client, Code, Message, Outcome, Properties};

use crate::cluster::{Cluster, DEADLINE, eventually};

fn builder(cluster: &Cluster) -> Builder {
    Client::builder(cluster.nodes.iter().map(|node| node.address("GRPC")))
}

fn numbered(number: u64) -> Message {
    Message { routing_key: "q".into(), body: number.to_string().into(), ..Message::default() }
}

async fn depth(client: &Client) -> (u64, u64) {
    let request = GetQueueRequest { name: "q".into(), ..GetQueueRequest::default() };
    let queue = client.call(request, async |node, request| node.admin().get_queue(request).await).await.unwrap();
    (queue.ready, queue.unacked)
}

#[tokio::test(flavor = "multi_thread")]
async fn publishing_and_consuming_go_on_through_a_kill_of_each_node_and_lose_nothing() {
    let mut cluster = Cluster::start(3).await;
    let client = builder(&cluster).build().unwrap();
    client.declare_queue("q").await.unwrap();
    let (stop, confirmed) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
    let publisher = tokio::spawn({
        let (client, stop, confirmed) = (client.clone(), stop.clone(), confirmed.clone());
        async move {
            while !stop.load(Ordering::Relaxed) {
                let (first, mut confirms) = (confirmed.load(Ordering::Relaxed), Vec::new());
                for number in first..first + 50 {
                    confirms.push(client.send(numbered(number)).await);
                }
                assert_eq!(futures::future::try_join_all(confirms).await.unwrap(), [Outcome::Routed; 50]);
                confirmed.fetch_add(50, Ordering::Relaxed);
            }
        }
    });
    let (mut consumer, mut seen) = (client.consume("q", 100), BTreeSet::new());
    let mut consume_up_to = async |end: u64| {
        while seen.range(..end).count() < end as usize {
            for delivery in
                tokio::time::timeout(DEADLINE, (&mut consumer).ready_chunks(100).next()).await.unwrap().unwrap()
            {
                let delivery = delivery.unwrap();
                seen.insert(str::from_utf8(&delivery.message.body).unwrap().parse::<u64>().unwrap());
                delivery.ack();
            }
        }
    };

    // The client starts on the first node and moves to the next, so each kill hits the node that it is on.
    for node in 0..3 {
        consume_up_to(confirmed.load(Ordering::Relaxed) + 200).await;
        cluster.nodes[node].kill();
        consume_up_to(confirmed.load(Ordering::Relaxed) + 200).await;
        cluster.revive().await;
    }
    stop.store(true, Ordering::Relaxed);
    publisher.await.unwrap();
    consume_up_to(confirmed.load(Ordering::Relaxed)).await;
    assert!(seen.iter().copied().eq(0..confirmed.load(Ordering::Relaxed)));
}

#[tokio::test]
async fn a_bad_message_fails_alone_and_the_rest_are_published_once_and_in_order() {
    let cluster = Cluster::start(1).await;
    let client = builder(&cluster).build().unwrap();
    client.declare_queue("q").await.unwrap();
    let (too_long, no_exchange) = (
        Message { routing_key: "k".repeat(256), ..numbered(0) },
        Message { exchange: "missing".into(), ..numbered(0) },
    );
    let mut confirms = Vec::new();
    for message in [numbered(1), too_long, numbered(2), no_exchange, numbered(3)] {
        confirms.push(client.send(message).await);
    }
    let codes: Vec<_> = futures::future::join_all(confirms)
        .await
        .into_iter()
        .map(|result| result.map_err(|error| error.code()))
        .collect();
    assert_eq!(
        codes,
        [
            Ok(Outcome::Routed),
            Err(Code::InvalidArgument),
            Ok(Outcome::Routed),
            Err(Code::NotFound),
            Ok(Outcome::Routed)
        ]
    );

    assert_eq!(depth(&client).await, (3, 0));
    let bodies: Vec<_> = client.consume("q", 10).take(3).map(|delivery| delivery.unwrap().message.body).collect().await;
    assert_eq!(bodies, ["1", "2", "3"]);
}

#[tokio::test]
async fn closing_a_consumer_makes_its_acks_final_and_gives_the_rest_back() {
    let cluster = Cluster::start(1).await;
    let client = builder(&cluster).build().unwrap();
    client.declare_queue("q").await.unwrap();
    for number in 0..4 {
        client.publish(numbered(number)).await.unwrap();
    }
    let mut consumer = client.consume("q", 10);
    consumer.next().await.unwrap().unwrap().ack();
    consumer.next().await.unwrap().unwrap().discard();
    consumer.close().await.unwrap();
    assert_eq!(depth(&client).await, (2, 0));

    let again = client.consume("q", 1).next().await.unwrap().unwrap();
    assert_eq!((&again.message.body[..], again.redelivered, again.attempt), (&b"2"[..], true, 2));
    eventually("the dropped consumer has given it back", async || depth(&client).await == (2, 0)).await;
}

#[tokio::test]
async fn an_error_that_no_node_would_cure_is_given_at_once_and_one_that_lasts_when_patience_ends() {
    let mut cluster = Cluster::start(1).await;
    let stranger = builder(&cluster).login("guest", "wrong").build().unwrap();
    assert_eq!(stranger.publish(numbered(0)).await.unwrap_err().code(), Code::Unauthenticated);
    let client = builder(&cluster).patience(Duration::from_millis(200)).build().unwrap();
    let results: Vec<_> = client.consume("missing", 1).map(|result| result.unwrap_err().code()).collect().await;
    assert_eq!(results, [Code::NotFound]);

    cluster.nodes[0].kill();
    assert_eq!(client.publish(numbered(0)).await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn a_named_client_is_listed_and_can_tell_a_duplicate_which_still_counts_as_routed() {
    let cluster = Cluster::start(1).await;
    let client = builder(&cluster).client_name("Kassa Örebro").build().unwrap();
    let window = proto::Value { kind: Some(proto::value::Kind::IntValue(600_000)) };
    let arguments = [("x-deduplication-window".into(), window)].into();
    let request = proto::DeclareQueueRequest { name: "q".into(), arguments, ..Default::default() };
    client.call(request, async |node, request| node.admin().declare_queue(request).await).await.unwrap();
    let properties = Properties { message_id: Some("17".into()), ..Properties::default() };
    let message = Message { properties: Some(properties.into()), ..numbered(17) };
    for is_duplicate in [false, true] {
        let result = client.publish_detailed(message.clone()).await.unwrap();
        assert_eq!((result.outcome(), result.duplicate), (Outcome::Routed, is_duplicate));
    }
    assert_eq!(client.publish(message).await.unwrap(), Outcome::Routed);

    let request = proto::ListConnectionsRequest::default();
    let listing = client.call(request, async |node, request| node.diagnostics().list_connections(request).await);
    let batch = listing.await.unwrap().message().await.unwrap().unwrap();
    assert_eq!(batch.connections[0].client_name, "Kassa Örebro");
    let too_long = builder(&cluster).client_name("n".repeat(256)).build();
    assert_eq!(too_long.err().map(|error| error.code()), Some(Code::InvalidArgument));
}
