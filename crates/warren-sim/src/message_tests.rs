//! The broker's calls about single messages, on a calm cluster in which one node has no replica of the virtual host.

use std::sync::Arc;

use warren_broker::admin::{Admin, BrowseOptions, TakeBack};
use warren_broker::{Broker, CallSession};
use warren_core::browse::{MessageFilter, Section};
use warren_core::command::{Publish, Request, Scope, Settlement};
use warren_core::effect::ChannelEvent;
use warren_core::message::{DeathReason, Properties, Table, Value};
use warren_core::spec::Permissions;
use warren_core::{ErrorKind, MessageId, Version, VhostName, operation};

use crate::clients::{declare, open_call, publish, settle, start_consumer};
use crate::cluster::{Cluster, Grouping, log_in};
use crate::run_seeded;
use crate::scenario::until;

/// Runs a test with an administrator and a client, both on the node without a replica.
fn on_remote_node(test: impl AsyncFnOnce(Arc<Broker>, Admin, CallSession)) {
    let run = async {
        let cluster =
            Cluster::new(4, Version::NEWEST, Some(Grouping { replicas: 3, groups: 1, zones: &["a", "b", "c"] }));
        cluster.start_all().await;
        until("the cluster has formed", || cluster.all_ready() && cluster.is_whole()).await.unwrap();
        for broker in cluster.brokers() {
            if broker.query_group(broker.group_of("/"), |_| ()).await.is_none() {
                let admin = broker.admin(log_in(&broker).await.unwrap());
                let client = open_call(&broker, "/").await.unwrap();
                return test(broker, admin, client).await;
            }
        }
        panic!("every node has a replica");
    };
    run_seeded(0, run).expect("the test has failed");
}

fn vhost() -> VhostName {
    "/".into()
}

async fn fill(client: &mut CallSession, messages: impl IntoIterator<Item = Publish>) {
    for message in messages {
        client.request(Request::Publish(message)).unwrap();
    }
    client.call(operation::barrier()).await.unwrap();
}

fn numbered(queue: &'static str, number: usize) -> Publish {
    publish("", queue, format!("<{number}>").into(), true)
}

fn containing(section: Section, text: &'static str) -> BrowseOptions {
    BrowseOptions {
        section,
        filter: MessageFilter { contains: text.into(), ..Default::default() },
        ..Default::default()
    }
}

#[test]
fn messages_deep_in_a_long_queue_and_one_that_loops_are_found_and_deleted() {
    on_remote_node(async |broker, admin, mut client| {
        const MANY: usize = 2500;
        declare(&mut client, "q", true, Table::default()).await.unwrap();
        let mut hoarder = open_call(&broker, "/").await.unwrap();
        start_consumer(&mut hoarder, "q", MANY as u32).await.unwrap();
        fill(&mut client, (0..MANY).map(|number| numbered("q", number))).await;
        fill(&mut client, (0..MANY).map(|number| Publish { delay_ms: 3_600_000, ..numbered("q", number) })).await;
        fill(&mut client, [numbered("q", MANY)]).await;
        let find = async |options| admin.browse(&vhost(), "q".into(), options).await.unwrap();
        let held = find(containing(Section::Unacked, "<7>")).await;
        let delayed = find(containing(Section::Delayed, "<2499>")).await;
        let looping = find(BrowseOptions::default()).await;
        assert_eq!((held.examined, &held.next_page_token), (MANY as u64, &None));
        let ids = [held, delayed, looping].map(|page| page.messages[0].id);
        start_consumer(&mut client, "q", 1).await.unwrap();
        let worker = tokio::spawn(async move {
            while let Ok(event) = client.next().await {
                if let ChannelEvent::Delivered { delivery, .. } = event {
                    client.session.refill(delivery.cost);
                    settle(&mut client, &delivery, Settlement::Nack { requeue: true }, Scope::From(delivery.tag))
                        .unwrap();
                }
            }
        });

        let first = find(BrowseOptions { section: Section::Unacked, count: 2, ..Default::default() }).await;
        let page_token = first.next_page_token.unwrap();
        let second =
            find(BrowseOptions { section: Section::Unacked, count: 1, page_token, ..Default::default() }).await;
        assert!(first.messages.iter().all(|earlier| earlier.id != second.messages[0].id));
        for (id, section) in ids.into_iter().zip([Section::Unacked, Section::Delayed, Section::Unacked]) {
            assert_eq!(admin.message(&vhost(), "q".into(), id).await.unwrap().section(), section);
        }
        // Otherwise the hoarder, with its credit back, would end the loop.
        admin
            .delete_messages(&vhost(), "q".into(), vec![ids[2]])
            .await
            .unwrap()
            .into_result(&vhost(), &"q".into())
            .unwrap();
        let report = admin.delete_messages(&vhost(), "q".into(), ids.into()).await.unwrap();
        assert_eq!((&report.done[..], &report.missing[..]), (&ids[..2], &ids[2..]));
        assert_eq!(admin.message(&vhost(), "q".into(), ids[0]).await.unwrap_err().kind(), ErrorKind::NotFound);
        let queue = admin.queue(&vhost(), &"q".into()).await.unwrap();
        assert_eq!((queue.ready, queue.unacked, queue.delayed), (0, MANY as u64 - 1, MANY as u64 - 1));
        assert!(!worker.is_finished(), "the worker's channel was closed");
    });
}

#[test]
fn exported_dead_letters_load_with_their_deaths_and_a_bad_line_loads_nothing() {
    on_remote_node(async |_, admin, mut client| {
        let dying = [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())];
        let picky = [
            ("x-max-length", Value::I32(2)),
            ("x-overflow", "reject-publish".into()),
            ("x-deduplication-window", Value::I32(600_000)),
        ];
        declare(&mut client, "jobs", true, Table::from_iter(dying)).await.unwrap();
        declare(&mut client, "dead", true, Table::default()).await.unwrap();
        declare(&mut client, "copy", true, Table::from_iter(picky)).await.unwrap();
        let with_id = |id: &'static str| {
            let mut message = numbered("jobs", 0);
            message.content.properties = Properties { message_id: Some(id.into()), ..Properties::default() }.encode();
            message
        };
        fill(&mut client, ["a", "a", "b", "c"].map(with_id)).await;
        let browse =
            async |queue: &str| admin.browse(&vhost(), queue.into(), Default::default()).await.unwrap().messages;
        let ids = browse("jobs").await.iter().map(|message| message.id).collect();
        admin.take_back_messages(&vhost(), "jobs".into(), ids, TakeBack::DeadLetter).await.unwrap();
        let lines = admin.export_messages(&vhost(), "dead".into(), Default::default()).await.unwrap().lines;

        let broken = [&lines[..], b"{"].concat().into();
        let error = admin.load_messages(&vhost(), "copy".into(), broken, 1).await.unwrap_err();
        assert!(error.to_string().starts_with("line 5: ") && browse("copy").await.is_empty(), "{error}");
        let missing = admin.load_messages(&vhost(), "nowhere".into(), lines.clone(), 1).await.unwrap_err();
        assert_eq!(missing.kind(), ErrorKind::NotFound);

        let report = admin.load_messages(&vhost(), "copy".into(), lines, 1).await.unwrap();
        assert_eq!((report.loaded, report.duplicates, report.refused_lines, report.failure), (2, 1, vec![4], None));
        let (original, copy) = (browse("dead").await.remove(0), browse("copy").await.remove(0));
        assert_eq!((copy.content.amqp091_properties(), copy.persistent), (original.content.amqp091_properties(), true));
        let groups = admin.dead_letter_groups(&vhost(), "copy".into(), Default::default()).await.unwrap().groups;
        assert_eq!(
            (groups[0].queue.as_str(), groups[0].reason, groups[0].messages),
            ("jobs", DeathReason::Rejected, 2)
        );

        declare(&mut client, "keyed", true, Table::from_iter([("x-key-header", "key".into())])).await.unwrap();
        let with_key = |key| format!(r#"{{"version":1,"body":"","properties":{{"headers":{{"key":{key}}}}}}}"#);
        let lines = ["1", "null", "2"].map(with_key).join("\n").into();
        let report = admin.load_messages(&vhost(), "keyed".into(), lines, 1).await.unwrap();
        assert!(report.loaded == 1 && report.failure.unwrap().to_string().starts_with("line 2: invalid key"));
    });
}

#[test]
fn each_call_takes_its_permission_and_each_change_is_audited() {
    on_remote_node(async |_, admin, mut client| {
        declare(&mut client, "q", true, Table::default()).await.unwrap();
        declare(&mut client, "other", true, Table::default()).await.unwrap();
        let (vhost, q, ids) = (vhost(), || "q".into(), || vec![MessageId(1)]);
        let line = |exchange: &str| format!(r#"{{"version":1,"body":"","exchange":"{exchange}"}}"#).into();
        let cases = [
            (["^q$", "^$", "^$"], [true, false, false, false, false, false]),
            (["^$", "^amq.default$", "^$"], [false, false, false, false, true, false]),
            (["^$", "^$", "^q$"], [false, true, true, false, false, false]),
            (["^$", ".*", "^q$"], [false, true, true, true, true, true]),
        ];
        for ([configure, write, read], expected) in cases {
            let permissions = Permissions { configure: configure.into(), write: write.into(), read: read.into() };
            admin.put_permissions(vhost.clone(), "guest".into(), permissions).await.unwrap();
            let results = [
                admin.pause_queue(&vhost, q()).await,
                admin.export_messages(&vhost, q(), Default::default()).await.map(drop),
                admin.delete_messages(&vhost, q(), ids()).await.map(drop),
                admin.move_messages(&vhost, q(), ids(), Some("other".into())).await.map(drop),
                admin.load_messages(&vhost, q(), line(""), 1).await.map(drop),
                admin.load_messages(&vhost, q(), line("orders"), 1).await.map(drop),
            ];
            assert!(
                results
                    .iter()
                    .all(|result| result.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::AccessRefused))
            );
            assert_eq!(results.map(|result| result.is_ok()), expected, "{configure} {write} {read}");
        }
        let forged = r#"{"version":1,"body":"","properties":{"user_id":"ada"}}"#;
        assert!(admin.load_messages(&vhost, q(), forged.into(), 1).await.unwrap_err().to_string().contains("user_id"));

        let id = admin.browse(&vhost, q(), Default::default()).await.unwrap().messages[0].id;
        admin.delete_messages(&vhost, q(), vec![id]).await.unwrap();
        let records = admin.audit_records().await.unwrap();
        for action in ["queue.paused", "message.deleted"] {
            assert!(records.iter().any(|it| it.action == action && it.user == "guest" && it.name == "q"), "{action}");
        }
    });
}
