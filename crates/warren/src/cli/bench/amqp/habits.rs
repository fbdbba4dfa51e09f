//! `--habit`: what applications do one call at a time. Each call waits for its answer, and each round is timed.
//!
//! A habit has a durable queue of the broker's default type, bound to an exchange. They are made before its rounds,
//! and deleted after them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use warren_amqp::codec::{Method, ShortBytes};
use warren_core::Name;
use warren_core::message::{Properties, Table};

use super::wire::Wire;
use crate::cli::bench::{Bench, SILENCE, unique_name};
use crate::cli::output::{Report, progress};
use crate::cli::remote::Remote;

const ALL: &str = "all";
const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";
const BODY: &[u8] = b"a message of warren bench";

#[derive(Clone, Copy, ValueEnum)]
enum Habit {
    /// Connect, declare what exists, publish without a confirm, and close.
    ConnectPublishClose,
    /// Open a channel, ask for confirms, set a prefetch, and close it.
    OpenChannel,
    /// Declare an exchange, a queue and a binding that exist.
    Redeclare,
    /// Declare an exclusive queue, bind it, consume from it, and delete it.
    TemporaryQueue,
    /// Get from an empty queue.
    PollEmpty,
    /// Send a request, and receive its direct reply.
    RpcDirect,
    /// Send a request, and receive its reply through an exclusive queue.
    RpcQueue,
    /// Publish a persistent message, and wait for its confirm.
    Confirm,
}

fn habits() -> impl Iterator<Item = (Habit, PossibleValue)> {
    Habit::value_variants().iter().filter_map(|habit| Some((*habit, habit.to_possible_value()?)))
}

/// The values of `--habit`.
pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(habits().map(|(_, name)| name).chain([PossibleValue::new(ALL).help("Each of these")]))
}

/// Times the chosen habits, one after another.
pub async fn measure(options: &Bench, remote: &Remote) -> Result<Report> {
    let target = Arc::new(Target {
        address: options.amqp[0].clone(),
        user: remote.user.clone(),
        password: remote.password()?,
        vhost: remote.vhost.clone(),
        name: unique_name().into(),
    });
    let duration = Duration::from_secs(options.seconds.into());
    // One listener lasts over all habits, so that an interrupt between two is not missed.
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    let shown = progress("{msg}");
    let mut rows = Vec::new();
    for (habit, name) in habits() {
        let name = name.get_name();
        if !options.habit.iter().any(|chosen| chosen == name || chosen == ALL) {
            continue;
        }
        shown.set_message(name.to_owned());
        // A task runs on the thread that polls its sockets, so no answer waits for another thread to wake.
        let mut task = JoinSet::new();
        let rounds = Rounds::new(duration, options.rounds as usize);
        task.spawn(timeout(duration + SILENCE, time_rounds(target.clone(), habit, rounds)));
        let timed = tokio::select! {
            Some(ended) = task.join_next() => ended?.unwrap_or_else(|_| Err(silence())),
            _ = &mut interrupt => Err(anyhow!("interrupted")),
        };
        task.shutdown().await;
        let removed = timeout(SILENCE, target.tear_down()).await.unwrap_or_else(|_| Err(silence()));
        let mut times = timed.and_then(|times| removed.map(|()| times)).with_context(|| name.to_owned())?;
        times.sort_unstable();
        let [p50_ms, p99_ms] = [50, 99].map(|percent| percentile_ms(&times, percent));
        rows.push(json!({ "habit": name, "rounds": times.len(), "p50_ms": p50_ms, "p99_ms": p99_ms }));
    }
    Ok(Report::Rows(rows))
}

fn silence() -> anyhow::Error {
    anyhow!("the broker has not answered for {SILENCE:?}")
}

/// The shortest of the sorted times that so many percent do not exceed.
fn percentile_ms(sorted: &[Duration], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1].as_micros() as f64 / 1000.0
}

/// The clock of a habit's rounds. There is always at least one.
struct Rounds {
    duration: Duration,
    limit: usize,
    elapsed: Duration,
    began_at: Option<Instant>,
    times: Vec<Duration>,
}

impl Rounds {
    fn new(duration: Duration, limit: usize) -> Self {
        Self { duration, limit, elapsed: Duration::ZERO, began_at: None, times: Vec::new() }
    }

    /// Ends the round that is under way, and tells whether another begins.
    fn begin_next(&mut self) -> bool {
        let now = Instant::now();
        let Some(began_at) = self.began_at.replace(now) else { return true };
        self.times.push(now - began_at);
        self.elapsed += now - began_at;
        self.times.len() < self.limit && self.elapsed < self.duration
    }
}

/// The broker, and the name that the queue, the exchange and their binding's key have there.
struct Target {
    address: String,
    user: String,
    password: String,
    vhost: String,
    name: Name,
}

impl Target {
    async fn connect(&self) -> Result<Wire> {
        Wire::open(&self.address, &self.user, &self.password, &self.vhost).await
    }

    async fn declare(&self, wire: &mut Wire) -> Result<()> {
        wire.call(&Method::ExchangeDeclare {
            reserved: 0,
            exchange: self.name.clone(),
            kind: "direct".into(),
            passive: false,
            durable: true,
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments: Table::default(),
        })
        .await?;
        declare_queue(wire, Some(&self.name)).await?;
        wire.call(&self.bind(&self.name)).await
    }

    fn bind(&self, queue: &Name) -> Method {
        Method::QueueBind {
            reserved: 0,
            queue: queue.clone(),
            exchange: self.name.clone(),
            key: self.name.clone(),
            no_wait: false,
            arguments: Table::default(),
        }
    }

    /// Adds a message for the queue to what the next flush sends.
    fn publish(&self, wire: &mut Wire, properties: &[u8]) {
        publish(wire, self.name.clone(), self.name.to_string().into(), properties);
    }

    async fn tear_down(&self) -> Result<()> {
        let mut wire = self.connect().await?;
        wire.call(&delete_queue(&self.name)).await?;
        let exchange = self.name.clone();
        wire.call(&Method::ExchangeDelete { reserved: 0, exchange, if_unused: false, no_wait: false }).await?;
        wire.close().await
    }
}

async fn time_rounds(target: Arc<Target>, habit: Habit, mut rounds: Rounds) -> Result<Vec<Duration>> {
    let persistent = Properties { delivery_mode: Some(Properties::PERSISTENT), ..Properties::default() }.encode();
    let mut wire = target.connect().await?;
    target.declare(&mut wire).await?;
    match habit {
        Habit::ConnectPublishClose => {
            while rounds.begin_next() {
                let mut brief = target.connect().await?;
                target.declare(&mut brief).await?;
                target.publish(&mut brief, &persistent);
                brief.close_channel().await?;
                brief.close().await?;
            }
        }
        Habit::OpenChannel => {
            wire.close_channel().await?;
            while rounds.begin_next() {
                wire.open_channel().await?;
                wire.call(&Method::ConfirmSelect { no_wait: false }).await?;
                wire.call(&Method::BasicQos { prefetch_size: 0, prefetch_count: 10, global: false }).await?;
                wire.close_channel().await?;
            }
        }
        Habit::Redeclare => {
            while rounds.begin_next() {
                target.declare(&mut wire).await?;
            }
        }
        Habit::TemporaryQueue => {
            while rounds.begin_next() {
                let queue = declare_queue(&mut wire, None).await?;
                wire.call(&target.bind(&queue)).await?;
                wire.call(&consume(&queue)).await?;
                wire.call(&delete_queue(&queue)).await?;
            }
        }
        Habit::PollEmpty => {
            while rounds.begin_next() {
                wire.send(&Method::BasicGet { reserved: 0, queue: target.name.clone(), no_ack: false });
                ensure!(matches!(wire.reply().await?, Method::BasicGetEmpty { .. }), "the queue is not empty");
            }
        }
        Habit::RpcDirect => call_and_reply(&target, &mut wire, &DIRECT_REPLY_TO.into(), &mut rounds).await?,
        Habit::RpcQueue => {
            let replies = declare_queue(&mut wire, None).await?;
            call_and_reply(&target, &mut wire, &replies, &mut rounds).await?;
            wire.call(&delete_queue(&replies)).await?;
        }
        Habit::Confirm => {
            wire.call(&Method::ConfirmSelect { no_wait: false }).await?;
            while rounds.begin_next() {
                target.publish(&mut wire, &persistent);
                ensure!(matches!(wire.reply().await?, Method::BasicAck { .. }), "the broker refused a message");
            }
        }
    }
    wire.close().await?;
    Ok(rounds.times)
}

/// The rounds of an RPC. Its server has a connection of its own, and its messages are transient.
async fn call_and_reply(target: &Target, caller: &mut Wire, reply_to: &Name, rounds: &mut Rounds) -> Result<()> {
    let mut server = target.connect().await?;
    server.call(&consume(&target.name)).await?;
    caller.call(&consume(reply_to)).await?;
    let request = Properties { reply_to: Some(reply_to.to_string().into()), ..Properties::default() }.encode();
    let reply = Properties::default().encode();
    while rounds.begin_next() {
        target.publish(caller, &request);
        caller.flush().await?;
        let address = server.next_message().await?.reply_to.context("a request has come without its reply-to")?;
        publish(&mut server, Name::default(), address, &reply);
        server.flush().await?;
        caller.next_message().await?;
    }
    server.close().await
}

/// Declares a durable queue, or without a name an exclusive one that the broker names. Returns the name.
async fn declare_queue(wire: &mut Wire, name: Option<&Name>) -> Result<Name> {
    wire.send(&Method::QueueDeclare {
        reserved: 0,
        queue: name.cloned().unwrap_or_default(),
        passive: false,
        durable: name.is_some(),
        exclusive: name.is_none(),
        auto_delete: false,
        no_wait: false,
        arguments: Table::default(),
    });
    match wire.reply().await? {
        Method::QueueDeclareOk { queue, .. } => Ok(queue),
        other => bail!("the broker answered a queue's declaration with {other:?}"),
    }
}

fn delete_queue(queue: &Name) -> Method {
    Method::QueueDelete { reserved: 0, queue: queue.clone(), if_unused: false, if_empty: false, no_wait: false }
}

fn consume(queue: &Name) -> Method {
    Method::BasicConsume {
        reserved: 0,
        queue: queue.clone(),
        consumer_tag: Name::default(),
        no_local: false,
        no_ack: true,
        exclusive: false,
        no_wait: false,
        arguments: Table::default(),
    }
}

fn publish(wire: &mut Wire, exchange: Name, routing_key: Bytes, properties: &[u8]) {
    let routing_key = ShortBytes(routing_key);
    wire.send(&Method::BasicPublish { reserved: 0, exchange, routing_key, mandatory: false, immediate: false });
    wire.send_content(properties, BODY);
}
