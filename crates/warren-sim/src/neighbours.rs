//! Heavy neighbours: clients whose work takes many entries, under the same faults as the others.
//!
//! Each attempt has a virtual host of its own. What is left there afterwards must be all of the work or none of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use warren_broker::admin::Import;
use warren_broker::{Broker, CallSession};
use warren_core::command::{Publish, Request, Scope, Settle, Settlement};
use warren_core::effect::{ChannelEvent, Reply};
use warren_core::message::{Table, Value};
use warren_core::spec::{AppliesTo, BindingSpec, Definitions, Permissions, Policy, QueueSpec, Target, VhostSpec};
use warren_core::{Error, ErrorKind, Machine, Version, VhostName, operation};

use crate::clients::{consumer, publish};
use crate::cluster::{Cluster, log_in};
use crate::dice::{one_in, pick, within};

/// How often a job is begun, if faults keep cutting it short.
const ATTEMPTS: usize = 3;
/// The time in which unconfirmed work must have been finished or undone, once the cluster is calm.
const SETTLE_TIME: Duration = Duration::from_secs(60);

const TRANSACTION_MESSAGES: u64 = 2000;
const TRANSACTION_QUEUES: usize = 20;
const TRANSACTION_ACKS: u64 = 50;
/// The queue whose messages a transaction acks.
const INBOX: &str = "inbox";
const LARGE_VHOST_QUEUES: usize = 2000;
const POLICIES: usize = 10;
const BURST_MESSAGES: u64 = 500;
const BURST_QUEUES: usize = 200;
/// The length limit of a burst's queues.
const BURST_KEPT: u64 = 5;
const CONSUMERS: usize = 3000;
/// Together these are three times what may wait for a disk.
const FLOOD_MESSAGES: usize = 96;
const FLOOD_MESSAGE_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeavyJob {
    Transaction,
    Import,
    Burst,
    DropConsumers,
    DeleteVhost,
    /// Large messages while one node's disk hangs. The disk checks how much is left waiting for it.
    Flood,
}

/// What the client was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    Unknown,
    Confirmed,
    Refused,
}

/// How much of the work the state shows.
#[derive(Debug, PartialEq, Eq)]
enum Found {
    Nothing,
    Whole,
    Part(String),
}

#[derive(Clone)]
struct Attempt {
    job: HeavyJob,
    vhost: VhostName,
    /// `None` until the virtual host is set up, and the work itself begins.
    answer: Option<Answer>,
}

/// The record of every attempt at a heavy job.
#[derive(Default)]
pub struct Neighbours {
    attempts: Mutex<Vec<Attempt>>,
}

fn queue_name(number: usize) -> String {
    format!("q{number}")
}

fn durable_queue(name: &str, arguments: Table) -> QueueSpec {
    QueueSpec { name: name.into(), durable: true, arguments, ..QueueSpec::default() }
}

fn fanout_binding(queue: &str) -> BindingSpec {
    let target = Target::Queue(queue.into());
    BindingSpec { source: "amq.fanout".into(), target, key: "".into(), arguments: Table::default() }
}

/// A virtual host whose queues are all bound to its fanout exchange.
fn fanout_vhost(vhost: &VhostName, queues: usize, arguments: Table) -> Definitions {
    let names = || (0..queues).map(queue_name);
    Definitions {
        vhosts: vec![VhostSpec { name: vhost.clone(), ..VhostSpec::default() }],
        permissions: vec![(vhost.clone(), "guest".into(), Permissions::all())],
        queues: names().map(|name| (vhost.clone(), durable_queue(&name, arguments.clone()))).collect(),
        bindings: names().map(|name| (vhost.clone(), fanout_binding(&name))).collect(),
        ..Definitions::default()
    }
}

/// Every queue matches one of its policies.
fn large_vhost(vhost: &VhostName) -> Definitions {
    let policy = |last_digit: usize| Policy {
        pattern: format!("{last_digit}$").into(),
        applies_to: AppliesTo::Queues,
        priority: 0,
        definition: Table::from_iter([("max-length", Value::I32(9))]),
    };
    Definitions {
        policies: (0..POLICIES).map(|digit| (vhost.clone(), format!("p{digit}").into(), policy(digit))).collect(),
        ..fanout_vhost(vhost, LARGE_VHOST_QUEUES, Table::default())
    }
}

async fn import(broker: &Arc<Broker>, definitions: Definitions) -> Result<(), Error> {
    let admin = broker.admin(log_in(broker).await?);
    admin.import(Import { definitions, ..Import::default() }).await
}

async fn delete_vhost(broker: &Arc<Broker>, vhost: &VhostName) -> Result<(), Error> {
    let admin = broker.admin(log_in(broker).await?);
    admin.delete_vhost(vhost.clone()).await
}

async fn set_up(broker: &Arc<Broker>, vhost: &VhostName, definitions: Definitions) -> Result<CallSession, Error> {
    import(broker, definitions).await?;
    broker.open_call(&log_in(broker).await?, vhost.clone()).await
}

fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Forced)
}

fn to_all_queues() -> Publish {
    publish("amq.fanout", "", Bytes::from_static(b"heavy"), true)
}

impl Neighbours {
    pub fn is_done(&self, job: HeavyJob) -> bool {
        let attempts = self.attempts.lock();
        let own = || attempts.iter().filter(|attempt| attempt.job == job);
        own().count() >= ATTEMPTS || own().any(|attempt| attempt.answer == Some(Answer::Confirmed))
    }

    /// The attempts whose clients were told how they had ended.
    pub fn answered(&self) -> u64 {
        let attempts = self.attempts.lock();
        attempts.iter().filter(|attempt| attempt.answer.is_some_and(|answer| answer != Answer::Unknown)).count() as u64
    }

    fn note(&self, vhost: &VhostName, answer: Answer) {
        if let Some(attempt) = self.attempts.lock().iter_mut().find(|attempt| attempt.vhost == *vhost) {
            attempt.answer = Some(answer);
        }
    }

    /// Makes one attempt at a job.
    pub async fn attempt(&self, job: HeavyJob, cluster: &Cluster, broker: &Arc<Broker>) -> Result<(), Error> {
        if job == HeavyJob::Transaction && broker.version() < Version::V2 {
            return Ok(());
        }
        let vhost = VhostName::from(format!("heavy-{}", self.attempts.lock().len()));
        self.attempts.lock().push(Attempt { job, vhost: vhost.clone(), answer: None });
        let outcome = match job {
            HeavyJob::Transaction => self.transact(broker, &vhost).await,
            HeavyJob::Import if one_in(2) => self.import_with_bad_end(broker, &vhost).await,
            HeavyJob::Import => self.import_whole(broker, &vhost).await,
            HeavyJob::Burst => self.burst(broker, &vhost).await,
            HeavyJob::DropConsumers => self.drop_consumers(broker, &vhost).await,
            HeavyJob::DeleteVhost => self.delete_large_vhost(broker, &vhost).await,
            HeavyJob::Flood => self.flood(cluster, broker, &vhost).await,
        };
        match outcome {
            Ok(answer) => self.note(&vhost, answer),
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn transact(&self, broker: &Arc<Broker>, vhost: &VhostName) -> Result<Answer, Error> {
        let mut definitions = fanout_vhost(vhost, TRANSACTION_QUEUES, Table::default());
        definitions.queues.push((vhost.clone(), durable_queue(INBOX, Table::default())));
        let mut client = set_up(broker, vhost, definitions).await?;
        for _ in 0..TRANSACTION_ACKS {
            client.request(Request::Publish(publish("", INBOX, Bytes::new(), true)))?;
        }
        client.call(operation::barrier()).await?;

        self.note(vhost, Answer::Unknown);
        for _ in 0..TRANSACTION_ACKS {
            client.request(Request::Get { queue: INBOX.into(), auto_ack: false })?;
        }
        for _ in 0..TRANSACTION_ACKS {
            let ChannelEvent::Replied(Reply::Got { delivery, .. }) = client.next().await? else {
                return Err(ErrorKind::Internal.because("a confirmed message is not in its queue"));
            };
            let tag = delivery.tag;
            let message = Some(delivery.message);
            let ack = Settle { settlement: Settlement::Ack, scope: Scope::From(tag), tag, message };
            client.request(Request::StageSettle(ack))?;
        }
        for _ in 0..TRANSACTION_MESSAGES {
            client.request(Request::StagePublish(to_all_queues()))?;
        }
        client.request(Request::Commit { publishes: Vec::new(), settles: Vec::new() })?;
        while !matches!(client.next().await?, ChannelEvent::Replied(Reply::Done)) {}
        Ok(Answer::Confirmed)
    }

    async fn import_whole(&self, broker: &Arc<Broker>, vhost: &VhostName) -> Result<Answer, Error> {
        self.note(vhost, Answer::Unknown);
        import(broker, large_vhost(vhost)).await?;
        Ok(Answer::Confirmed)
    }

    async fn import_with_bad_end(&self, broker: &Arc<Broker>, vhost: &VhostName) -> Result<Answer, Error> {
        let mut definitions = large_vhost(vhost);
        definitions.bindings.push((vhost.clone(), fanout_binding("missing")));
        // It must leave nothing, whether or not the refusal arrives.
        self.note(vhost, Answer::Refused);
        match import(broker, definitions).await {
            Ok(()) => Err(ErrorKind::Internal.because("an import has bound a queue that does not exist")),
            Err(error) if is_outage(&error) => Err(error),
            Err(_) => Ok(Answer::Refused),
        }
    }

    async fn burst(&self, broker: &Arc<Broker>, vhost: &VhostName) -> Result<Answer, Error> {
        let arguments = Table::from_iter([("x-max-length", Value::I32(BURST_KEPT as i32))]);
        let mut client = set_up(broker, vhost, fanout_vhost(vhost, BURST_QUEUES, arguments)).await?;
        self.note(vhost, Answer::Unknown);
        for _ in 0..BURST_MESSAGES {
            client.request(Request::Publish(to_all_queues()))?;
        }
        client.call(operation::barrier()).await?;
        Ok(Answer::Confirmed)
    }

    async fn drop_consumers(&self, broker: &Arc<Broker>, vhost: &VhostName) -> Result<Answer, Error> {
        let mut client = set_up(broker, vhost, fanout_vhost(vhost, 1, Table::default())).await?;
        self.note(vhost, Answer::Unknown);
        for number in 0..CONSUMERS {
            let consume = consumer(&client, &queue_name(0), &format!("c{number}"), 1);
            client.request(Request::Consume(Box::new(consume)))?;
        }
        for _ in 0..CONSUMERS {
            client.next().await?;
        }
        Ok(Answer::Confirmed)
    }

    async fn delete_large_vhost(&self, broker: &Arc<Broker>, vhost: &VhostName) -> Result<Answer, Error> {
        import(broker, large_vhost(vhost)).await?;
        self.note(vhost, Answer::Unknown);
        delete_vhost(broker, vhost).await?;
        Ok(Answer::Confirmed)
    }

    /// The messages reach no queue, so they load the log and not the state.
    async fn flood(&self, cluster: &Cluster, broker: &Arc<Broker>, vhost: &VhostName) -> Result<Answer, Error> {
        let mut client = set_up(broker, vhost, fanout_vhost(vhost, 0, Table::default())).await?;
        let node = pick(&cluster.ids());
        cluster.with_disk(node, |disk| {
            let duration = Duration::from_millis(within(2000..8000));
            tracing::info!(at = ?cluster.began.elapsed(), %node, fault = ?HeavyJob::Flood, ?duration, "FAULT");
            disk.hang(duration);
        });
        let body = Bytes::from(vec![0; FLOOD_MESSAGE_BYTES]);
        for _ in 0..FLOOD_MESSAGES {
            client.request(Request::Publish(publish("amq.fanout", "", body.clone(), true)))?;
            client.session.flush();
        }
        client.call(operation::barrier()).await?;
        Ok(Answer::Confirmed)
    }

    /// Checks what each attempt has left, and then deletes it. The cluster must be calm, and the clients gone.
    pub async fn audit(&self, cluster: &Cluster) -> Result<(), String> {
        let attempts = self.attempts.lock().clone();
        for attempt in attempts {
            let (broker, _) = cluster.broker(pick(&cluster.ids())).ok_or("a node is down")?;
            broker.catch_up().await.map_err(|error| error.to_string())?;
            let began = Instant::now();
            loop {
                let (vhost, attempt) = (&attempt.vhost, attempt.clone());
                match cluster.query_vhost(vhost, move |machine| attempt.check(machine)).await.flatten() {
                    Ok(()) => break,
                    Err(broken) if began.elapsed() > SETTLE_TIME => return Err(broken),
                    Err(_) => sleep(Duration::from_secs(1)).await,
                }
            }
            // It may never have been made. If one with messages stays, the wait for empty queues fails.
            delete_vhost(&broker, &attempt.vhost).await.ok();
        }
        Ok(())
    }
}

impl Attempt {
    fn check(&self, machine: &Machine) -> Result<(), String> {
        let Self { job, vhost, answer: Some(answer) } = self else { return Ok(()) };
        let found = match job {
            HeavyJob::Transaction => find_transaction(machine, vhost),
            HeavyJob::Import => find_large_vhost(machine, vhost),
            HeavyJob::Burst => find_burst(machine, vhost),
            HeavyJob::DropConsumers => match machine.queue(vhost, &queue_name(0)).map(|queue| queue.consumers) {
                Some(0) => Found::Whole,
                consumers => Found::Part(format!("{consumers:?} consumers")),
            },
            HeavyJob::DeleteVhost => match find_large_vhost(machine, vhost) {
                Found::Nothing => Found::Whole,
                Found::Whole => Found::Nothing,
                part => part,
            },
            HeavyJob::Flood => return Ok(()),
        };
        match (*answer, found) {
            (Answer::Confirmed | Answer::Unknown, Found::Whole) => Ok(()),
            (Answer::Refused | Answer::Unknown, Found::Nothing) => Ok(()),
            (_, Found::Part(part)) => Err(format!("{job:?} in {vhost} was {answer:?}, and has left {part}")),
            (_, found) => Err(format!("{job:?} in {vhost} was {answer:?}, but the state shows {found:?}")),
        }
    }
}

/// The number of messages in each of the first queues, or `None` for one that is missing.
fn depths(machine: &Machine, vhost: &str, queues: usize) -> Vec<Option<u64>> {
    (0..queues).map(|number| machine.queue(vhost, &queue_name(number)).map(|queue| queue.ready)).collect()
}

fn find_transaction(machine: &Machine, vhost: &str) -> Found {
    let depths = depths(machine, vhost, TRANSACTION_QUEUES);
    let each_holds = |count: u64| depths.iter().all(|depth| *depth == Some(count));
    match machine.queue(vhost, INBOX).map(|queue| (queue.ready, queue.unacked)) {
        Some((0, 0)) if each_holds(TRANSACTION_MESSAGES) => Found::Whole,
        Some((TRANSACTION_ACKS, 0)) if each_holds(0) => Found::Nothing,
        inbox => Found::Part(format!("{depths:?} published, and {inbox:?} ready and unacked")),
    }
}

/// A burst may be cut short, but each message reaches all queues or none.
fn find_burst(machine: &Machine, vhost: &str) -> Found {
    let mut depths = depths(machine, vhost, BURST_QUEUES);
    depths.dedup();
    match depths[..] {
        [Some(BURST_KEPT)] => Found::Whole,
        [Some(0..BURST_KEPT)] => Found::Nothing,
        _ => Found::Part(format!("queues of the depths {depths:?}")),
    }
}

fn find_large_vhost(machine: &Machine, vhost: &str) -> Found {
    let queues = machine.queues_in(vhost, "").count();
    let with_policy = machine.queues_in(vhost, "").filter(|queue| queue.policy.is_some()).count();
    let bindings = machine.bindings_in(vhost, 0).count();
    match (machine.vhost(vhost), [queues, with_policy, bindings]) {
        (None, [0, 0, 0]) => Found::Nothing,
        (Some(_), counts) if counts == [LARGE_VHOST_QUEUES; 3] => Found::Whole,
        _ => Found::Part(format!("{queues} queues, {with_policy} of them with a policy, and {bindings} bindings")),
    }
}
