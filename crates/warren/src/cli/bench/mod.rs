//! `warren bench`: publishers and consumers that run for a while, or habits that are timed round by round, on queues
//! that it makes and then deletes.

mod amqp;
mod amqp10;
mod grpc;
mod load;
mod quiet;
mod reader_thread;
mod socket;
mod template;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value as Json, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::durations;
use super::output::{Report, progress};
use super::remote::Remote;
use amqp::habits;
use load::Load;
use quiet::Probe;
use reader_thread::ReaderThread;

/// After this long without a confirm or a delivery, the run fails.
const SILENCE: Duration = Duration::from_secs(30);
/// The consumers, or idle connections, that may be opening at one time.
const CONNECTING_AT_ONCE: usize = 64;

#[derive(Clone, Copy, ValueEnum)]
enum AmqpVersion {
    #[value(name = "0-9-1")]
    V091,
    #[value(name = "1.0")]
    V10,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Routing {
    /// Each publisher to one queue, through the default exchange.
    Direct,
    /// The same through a topic exchange.
    Topic,
    /// Each publisher to every queue.
    Fanout,
}

#[derive(Args)]
pub struct Bench {
    /// Speak AMQP to these addresses, without TLS. The default is gRPC, to --address.
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', conflicts_with = "tls_ca")]
    amqp: Vec<String>,
    /// The version to speak to --amqp.
    #[arg(long, value_name = "VERSION", value_enum, default_value = "0-9-1", requires = "amqp")]
    amqp_version: AmqpVersion,
    /// Each has a connection. They take the addresses, and the queues, in turn.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    publishers: u16,
    /// Likewise. Each acks every message by itself, or over AMQP 1.0 all that one read has brought. Of a stream,
    /// each reads every message from the first, and acks all that one read has brought. With 0, the run only publishes.
    #[arg(long, default_value_t = 1)]
    consumers: u16,
    /// At most as many as consumers, unless there are none.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    queues: u16,
    /// On RabbitMQ, classic queues are not replicated.
    #[arg(long, default_value = "quorum", value_parser = ["quorum", "classic", "stream"])]
    queue_type: String,
    #[arg(long, value_enum, default_value = "direct")]
    routing: Routing,
    /// The bytes of each body. Messages are persistent.
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(8..=64 << 20))]
    size: u32,
    /// The unconfirmed messages that a publisher may have.
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u16).range(1..))]
    window: u16,
    /// The unacked messages that a consumer may have. Over AMQP 1.0 it is the consumer's credit.
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u16).range(1..))]
    prefetch: u16,
    /// Messages per second from each publisher. The default is as many as are confirmed.
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Delay each message by up to this long, at random. Latency counts from the end of its delay. A bare number is
    /// milliseconds, and the most is 65s.
    #[arg(long, value_name = "DURATION", default_value_t = 0, value_parser = durations::milliseconds::<u16>)]
    delay: u16,
    /// How long to publish, such as 2m. A bare number is seconds.
    #[arg(long, value_name = "DURATION", default_value_t = 10, value_parser = durations::whole_seconds)]
    seconds: u32,
    /// Publish this many messages from each publisher, however long that takes.
    #[arg(long, conflicts_with = "seconds", value_parser = value_parser!(u64).range(1..))]
    messages: Option<u64>,
    /// Start the consumers only once publishing has ended. Of a stream, that is a replay.
    #[arg(long)]
    backlog: bool,
    /// End with the last confirm, and do not wait for the consumers to catch up.
    #[arg(long, conflicts_with = "backlog")]
    no_drain: bool,
    /// Leave the queues and the exchange in the broker.
    #[arg(long)]
    keep: bool,
    /// Make the queues keyed, and give each message one of this many keys, at random.
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    keys: Option<u32>,
    /// The unacked messages that a key may have. The default is no limit.
    #[arg(long, requires = "keys", value_parser = value_parser!(u16).range(1..))]
    key_concurrency: Option<u16>,
    /// Instead of a timed run: fill a keyed queue with this many messages of one key, start a consumer, publish one
    /// message of another key, and count the deliveries between its confirm and itself.
    #[arg(long, value_name = "MESSAGES", conflicts_with_all = [
        "publishers", "consumers", "queues", "routing", "rate", "delay", "seconds", "backlog", "keys", "key_concurrency",
        "messages", "no_drain",
    ])]
    quiet_key_behind: Option<u64>,
    /// First declare this many queues that nothing is sent to, without waiting for each.
    #[arg(long, default_value_t = 0, requires = "amqp")]
    idle_queues: u32,
    /// First add this many bindings that match nothing to the topic exchange.
    #[arg(long, default_value_t = 0, requires = "amqp")]
    idle_bindings: u32,
    /// First open this many connections that do nothing.
    #[arg(long, default_value_t = 0, requires = "amqp")]
    idle_connections: u32,
    /// Instead of a load: time what an application does one call at a time, over AMQP 0-9-1 to the first of --amqp.
    /// May be repeated. Each habit runs for --seconds or --rounds, whichever ends first.
    #[arg(long, value_name = "NAME", value_parser = habits::names(), requires = "amqp", conflicts_with_all = [
        "publishers", "consumers", "queues", "queue_type", "routing", "size", "window", "prefetch", "rate", "delay",
        "messages", "backlog", "no_drain", "keep", "keys", "key_concurrency", "quiet_key_behind", "idle_queues",
        "idle_bindings", "idle_connections",
    ])]
    habit: Vec<String>,
    /// The most rounds of each habit.
    #[arg(long, default_value_t = 10_000, requires = "habit", value_parser = value_parser!(u32).range(1..=10_000_000))]
    rounds: u32,
}

/// Runs the benchmark over one protocol. An index picks a node and a queue.
trait Driver {
    /// Prepares the broker for the run. Returns any figures that it has measured on the way.
    async fn set_up(&mut self, load: &Load) -> Result<Vec<(&'static str, Json)>>;
    async fn tear_down(&mut self, load: &Load) -> Result<()>;
    /// Connects, and returns the work.
    async fn publisher(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>>;
    async fn consumer(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>>;
    async fn probe(&self, load: &Load) -> Result<impl Probe>;
}

impl Bench {
    fn is_stream(&self) -> bool {
        self.queue_type == "stream"
    }

    pub async fn run(self, remote: &Remote) -> Result<Report> {
        if !self.habit.is_empty() {
            ensure!(matches!(self.amqp_version, AmqpVersion::V091), "--habit needs --amqp-version 0-9-1");
            return habits::measure(&self, remote).await;
        }
        let Self { queues, consumers, .. } = self;
        ensure!(consumers == 0 || queues <= consumers, "each of the {queues} queues needs one of --consumers");
        ensure!(
            !self.is_stream() || consumers % queues == 0,
            "with streams, --consumers must be a multiple of --queues"
        );
        ensure!(self.idle_bindings == 0 || self.routing == Routing::Topic, "--idle-bindings needs --routing topic");
        let taken_first = quiet::PREFETCHES_BEFORE * u64::from(self.prefetch);
        ensure!(
            self.quiet_key_behind.is_none_or(|backlog| backlog > taken_first),
            "--quiet-key-behind must be above {taken_first}, which the consumer takes first with this --prefetch"
        );
        crate::serve::raise_file_limit();
        let (password, load) = (remote.password()?, Arc::new(Load::new(self)));
        match load.options.amqp_version {
            _ if load.options.amqp.is_empty() => measure(grpc::Grpc { remote, password }, load).await,
            AmqpVersion::V091 => measure(amqp::Amqp::new(remote, password), load).await,
            AmqpVersion::V10 => measure(amqp10::Amqp10::new(remote, password), load).await,
        }
    }
}

async fn measure(mut driver: impl Driver, load: Arc<Load>) -> Result<Report> {
    let run = async {
        let set_up = driver.set_up(&load).await?;
        drive(&driver, &load).await?;
        let figures = match load.options.quiet_key_behind {
            Some(backlog) => quiet::measure(driver.probe(&load).await?, backlog, load.options.prefetch.into()).await?,
            None => load.figures(),
        };
        Ok(Report::One(figures.into_iter().chain(set_up).collect()))
    };
    let measured = tokio::select! {
        measured = run => measured,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    let removed = if load.options.keep { Ok(()) } else { driver.tear_down(&load).await };
    let report = measured?;
    removed.map(|()| report)
}

async fn drive(driver: &impl Driver, load: &Arc<Load>) -> Result<()> {
    let (options, mut publishers, mut consumers) = (&load.options, JoinSet::new(), JoinSet::new());
    let reader_thread = options.is_stream().then(ReaderThread::start).transpose()?;
    let start_consumers = async |consumers: &mut JoinSet<_>| {
        let start = async {
            let connecting =
                stream::iter(0..options.consumers.into()).map(|index| connect_consumer(driver, load, index));
            let mut connecting = connecting.buffer_unordered(CONNECTING_AT_ONCE);
            while let Some(work) = connecting.try_next().await? {
                consumers.spawn(work);
            }
            anyhow::Ok(())
        };
        match &reader_thread {
            Some(thread) => thread.adopt(start).await,
            None => start.await,
        }
    };
    let only_fills = options.quiet_key_behind.is_some();
    if !options.backlog && !only_fills {
        start_consumers(&mut consumers).await?;
    }
    let connected = futures::future::try_join_all(
        (0..options.publishers.into()).map(|index| driver.publisher(load.clone(), index)),
    )
    .await?;
    load.begin();
    connected.into_iter().for_each(|work| drop(publishers.spawn(work)));
    let (shown, mut last_change) = (progress("{msg}"), (load.counts(), Instant::now()));
    while !publishers.is_empty() || !(only_fills || options.no_drain || load.is_drained()) {
        if publishers.is_empty() && consumers.is_empty() {
            start_consumers(&mut consumers).await?;
        }
        tokio::select! {
            Some(ended) = publishers.join_next() => ended??,
            Some(ended) = consumers.join_next() => ended??,
            () = sleep(Duration::from_millis(100)) => {}
        }
        let counts @ (confirmed, delivered) = load.counts();
        shown.set_message(format!("{confirmed} confirmed, {delivered} delivered"));
        if counts != last_change.0 {
            last_change = (counts, Instant::now());
        } else if last_change.1.elapsed() > SILENCE + Duration::from_millis(options.delay.into()) {
            bail!("nothing has happened for {SILENCE:?}, after {confirmed} confirms and {delivered} deliveries");
        }
    }
    Ok(())
}

/// RabbitMQ answers a stream's declaration before all its replicas run, and until then refuses readers on their nodes.
async fn connect_consumer(
    driver: &impl Driver,
    load: &Arc<Load>,
    index: usize,
) -> Result<BoxFuture<'static, Result<()>>> {
    let began = Instant::now();
    loop {
        match driver.consumer(load.clone(), index).await {
            Err(error) if error.to_string().contains("running replica") && began.elapsed() < SILENCE => {
                sleep(Duration::from_millis(100)).await
            }
            connected => return connected,
        }
    }
}

/// A name for what a run makes, which no other run has.
fn unique_name() -> String {
    format!("bench-{:08x}", rand::random::<u32>())
}

fn per_second(count: u64, time: Duration) -> Json {
    json!((count as f64 / time.as_secs_f64()).round() as u64)
}
