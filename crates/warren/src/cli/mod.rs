//! The command line. `docs/cli.md` describes it.

mod absent;
mod arguments;
mod audit;
mod backups;
mod bench;
mod browse;
mod clients;
mod cluster;
mod config;
mod definitions;
mod doctor;
mod durations;
mod files;
mod history;
mod links;
mod message_files;
mod messages;
mod migrate;
mod output;
mod policies;
mod queue_keys;
mod queue_tools;
mod queues;
mod remote;
mod rescue;
mod selection;
mod stream_reading;
mod streams;
mod tags;
mod top;
mod topology;
mod traffic;
mod users;
mod values;
mod vhosts;
mod wrong_port;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use warren_client::Code;
use warren_core::spec::PolicyKind;

use crate::settings::{Settings, Sources};
pub use output::printable;
pub use remote::DEFAULT_ADDRESS;
use remote::Remote;

/// A clustered message broker for work queues.
#[derive(Parser)]
#[command(name = "warren", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON, for scripts.
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node in the foreground.
    Serve(Local),
    /// Check a node's settings, and see those in force.
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Publish a message, and wait until it is safe.
    Publish(messages::Publish),
    /// Print a queue's messages, and ack each once it is printed. With --from or --position, read a stream.
    Consume(messages::Consume),
    /// List, declare, change, pause, purge and delete queues, and find, move and delete their messages.
    #[command(subcommand)]
    Queue(queues::QueueCommand),
    /// List and declare streams, and see their readers and positions.
    #[command(subcommand)]
    Stream(streams::StreamCommand),
    /// List, declare and delete exchanges.
    #[command(subcommand)]
    Exchange(topology::ExchangeCommand),
    /// List, add and delete bindings.
    #[command(subcommand)]
    Binding(topology::BindingCommand),
    /// List, show and close connections.
    #[command(subcommand)]
    Connection(clients::ConnectionCommand),
    /// List consumers, with what they hold.
    #[command(subcommand)]
    Consumer(clients::ConsumerCommand),
    /// Say what is wrong, and what to do. It exits with 7 if something needs attention.
    ///
    /// It looks at every virtual host that you may see, unless the command line has --vhost.
    Doctor,
    /// Watch the totals, the findings, and the busiest queues, connections and consumers. Ctrl-C ends it.
    ///
    /// The lists cover every virtual host that you may see, unless the command line has --vhost.
    Top(top::Top),
    /// Show how depths and rates have changed: of everything, or of a virtual host, queue, exchange or connection.
    History(history::History),
    /// Manage users, their permissions and their limits.
    #[command(subcommand)]
    User(users::UserCommand),
    /// List, set, update, limit, protect and delete virtual hosts.
    #[command(subcommand)]
    Vhost(vhosts::VhostCommand),
    /// List, set and delete policies.
    #[command(subcommand)]
    Policy(policies::PolicyCommand),
    /// The same for operator policies: limits for queues that no tenant can lift.
    #[command(subcommand)]
    OperatorPolicy(policies::PolicyCommand),
    /// List, set, restart and delete shovels and federation links.
    #[command(subcommand)]
    Link(links::LinkCommand),
    /// Import and export users, virtual hosts, policies, queues, exchanges, bindings and links.
    #[command(subcommand)]
    Definitions(definitions::DefinitionsCommand),
    /// Move the definitions and the messages of a live RabbitMQ.
    #[command(subcommand)]
    Migrate(migrate::MigrateCommand),
    /// Show the latest changes and failed logins, newest first.
    Audit(audit::Audit),
    /// Show or change the cluster's members.
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Measure throughput and latency, of Warren or of any AMQP broker.
    Bench(bench::Bench),
    /// Save everything that a running cluster holds to a file or to S3, or verify a backup.
    Backup(backups::BackupCommand),
    /// Fill an empty data directory from a backup, as the first node of a new cluster.
    Restore {
        /// A file, a folder for its newest backup, either of those as s3://BUCKET/…, or - for standard input.
        #[arg(value_name = "PLACE")]
        file: PathBuf,
        #[command(flatten)]
        local: Local,
    },
    /// Print a shell's completion script.
    Completions { shell: clap_complete::Shell },
}

/// For commands that work on this machine's own node.
#[derive(Args)]
struct Local {
    /// A TOML file of settings. WARREN__SECTION__KEY variables override it.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Local {
    fn settings(&self) -> Result<Settings> {
        Settings::load(&Sources::open(self.config.as_deref())?)
    }
}

/// A failure that the broker reports as an outcome, and not as an error.
#[derive(Debug)]
struct Unmet(String);

impl std::fmt::Display for Unmet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unmet {}

/// An error with the exit code of a wrong use.
fn wrong_use(text: impl Into<String>) -> anyhow::Error {
    warren_client::Error::from(tonic::Status::invalid_argument(text)).into()
}

/// An error with the exit code of something that does not exist.
fn not_found(text: String) -> anyhow::Error {
    warren_client::Error::from(tonic::Status::not_found(text)).into()
}

/// Returns the exit code for an error. clap also uses 2, for wrong usage.
pub fn exit_code(error: &anyhow::Error) -> i32 {
    match error.downcast_ref::<warren_client::Error>().map(warren_client::Error::code) {
        Some(Code::InvalidArgument | Code::OutOfRange) => 2,
        Some(Code::NotFound) => 3,
        Some(Code::Unauthenticated | Code::PermissionDenied) => 4,
        Some(Code::Unavailable | Code::ResourceExhausted) => 5,
        Some(Code::FailedPrecondition) => 6,
        _ if error.is::<Unmet>() => 7,
        _ => 1,
    }
}

/// The virtual host that `--vhost` names. Without the option, some commands are about all of them, and not the default.
fn named_vhost() -> Option<String> {
    let matches = Cli::command().get_matches();
    let is_named = matches.value_source("vhost") == Some(clap::parser::ValueSource::CommandLine);
    matches.get_one("vhost").filter(|_| is_named).cloned()
}

impl Cli {
    pub fn run(self) -> Result<()> {
        if let Command::Serve(local) = &self.command {
            return crate::serve::serve(&local.settings()?);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (addresses, uses_tls) = (self.remote.address.clone(), self.remote.tls_ca.is_some());
        let result = runtime.block_on(async {
            match self.run_command().await {
                Err(error) => Err(wrong_port::explain(error, &addresses, uses_tls).await),
                done => done,
            }
        });
        // A read of standard input may never end.
        runtime.shutdown_background();
        result
    }

    async fn run_command(self) -> Result<()> {
        let Self { command, json, remote } = self;
        let report = match command {
            Command::Serve(_) => unreachable!("a node has a runtime of its own"),
            Command::Restore { file, local } => return backups::restore(&local.settings()?, &file).await,
            Command::Config(command) => command.run()?,
            Command::Backup(command) => command.run(&remote).await?,
            Command::Consume(consume) => return consume.run(&remote.client()?, json).await,
            Command::Publish(publish) => return publish.run(&remote.client()?, json).await,
            Command::Definitions(command) => return command.run(&remote.client()?, named_vhost(), json).await,
            Command::Migrate(command) => {
                return command.run(&remote.client()?, &remote.user, named_vhost(), json).await;
            }
            Command::Completions { shell } => {
                clap_complete::generate(shell, &mut Self::command(), "warren", &mut std::io::stdout());
                return Ok(());
            }
            Command::Doctor => return doctor::run(&remote.client()?, named_vhost().is_none(), json).await,
            Command::Top(top) => return top.run(&remote.client()?, named_vhost().is_none(), json).await,
            Command::History(history) => history.run(&remote.client()?, named_vhost().is_some()).await?,
            Command::Connection(command) => command.run(&remote.client()?, json).await?,
            Command::Consumer(command) => command.run(&remote.client()?, json).await?,
            Command::Bench(bench) => bench.run(&remote).await?,
            Command::Queue(command) => command.run(&remote.client()?, json).await?,
            Command::Stream(command) => command.run(&remote.client()?).await?,
            Command::Exchange(command) => command.run(&remote.client()?).await?,
            Command::Binding(command) => command.run(&remote.client()?).await?,
            Command::User(command) => command.run(&remote.client()?).await?,
            Command::Vhost(command) => command.run(&remote.client()?).await?,
            Command::Policy(command) => command.run(PolicyKind::Tenant, &remote.client()?).await?,
            Command::OperatorPolicy(command) => command.run(PolicyKind::Operator, &remote.client()?).await?,
            Command::Link(command) => command.run(&remote.client()?, json).await?,
            Command::Audit(audit) => audit.run(&remote.client()?).await?,
            Command::Cluster(command) => command.run(&remote).await?,
        };
        report.print(json)
    }
}

#[test]
fn the_definition_of_the_command_line_is_consistent() {
    Cli::command().debug_assert();
}
