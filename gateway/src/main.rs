//! The `logweir` binary: it joins the readers of `cdc`, the journals of `tiered-storage` and the broker of `wire`.
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Holds |
//! |---|---|
//! | `moment` | Times, as people write them |
//! | `client_tls` | TLS for the connections that the gateway opens |
//! | `admin_client` | A client of a gateway's HTTP routes |
//! | `logs` | The log on standard error |
//! | `connectors` | The list of connectors |
//! | `config` | Parsing and checking the file and the flags |
//! | `cluster` | Membership, leadership and calls between nodes. It knows no kind of journal. |
//! | `oidc` | Checking bearer tokens |
//! | `administered` | What Kafka's admin clients have set, in the bucket |
//! | `listeners` | Binding the node's addresses |
//! | `registry` | The schema registry, without its routes |
//! | `views` | Finding a view's batches, and its end |
//! | `topics` | The one catalog of captured, produced and view topics |
//! | `render` | Stored batches as cached record batches |
//! | `services` | What a journal's leader runs: a source, groups and their sinks, produced topics |
//! | `sync` | Carrying groups' places between deployments |
//! | `reload` | Applying a configuration while the node runs |
//! | `broker` | The backend of `wire` |
//! | `http` | The routes, the metrics and the console |
//! | `node` | Joins all of these, and starts and stops them |
//! | `cli` | The commands |

mod admin_client;
mod administered;
mod broker;
mod cli;
mod client_tls;
mod cluster;
mod config;
mod connectors;
mod http;
mod listeners;
mod logs;
mod moment;
mod node;
mod oidc;
mod registry;
mod reload;
mod render;
mod services;
mod sync;
mod topics;
mod views;

use std::cell::Cell;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{CommandFactory, Parser};
use tokio::runtime::{Builder, Runtime};

use crate::logs::LogFormat;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
/// How long freed memory is kept for reuse. The allocator's default of 4 s leaves it holding 100 MB under load, and
/// much less than this costs more in page faults than it saves.
const FREED_MEMORY_KEPT_MS: std::ffi::c_long = 200;
/// After this many of its slower allocations, a thread gives back the pages that others have freed. At the default of
/// 10,000, the quiet threads of a node slowly come to hold twice its live memory.
const ALLOCATIONS_PER_COLLECTION: std::ffi::c_long = 200;
/// The allocator keeps about 1 MB for each thread, and a burst of small files would start a hundred of them.
const BLOCKING_THREADS_BASE: usize = 16;
const BLOCKING_THREADS_PER_CORE: usize = 2;
/// Jobs rotate over the idle threads, so with a long wait a trickle of them would keep all threads and their memory.
const BLOCKING_THREAD_IDLE_MAX: Duration = Duration::from_secs(2);
const COLLECTION_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Parser)]
#[command(version, about)]
struct Invocation {
    #[command(subcommand)]
    command: Command,
    /// How the log on standard error is written
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        env = "LOGWEIR_LOG_FORMAT",
        ignore_case = true,
        help_heading = "Logging"
    )]
    log_format: LogFormat,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Captures the sources and serves them to Kafka clients
    Run(config::Args),
    /// Tests each source's connection, grants and server settings, and says how to fix them
    Check(config::Args),
    /// Changes a running gateway's sources, views, sinks and users to those of a file
    Apply(cli::apply::Args),
    /// Prints a topic's events
    Tail(cli::tail::Args),
    /// Prints the sources with their lag and snapshots, the topics, and the groups' lag
    Status(cli::status::Args),
    /// Shows the lag of consumer groups, or moves one to a time or a position
    #[command(subcommand)]
    Group(cli::group::Command),
    /// Finds the position of an offset, or the offsets of a position
    Locate(cli::locate::Args),
    /// Backfills a table, or all of a source's, while the source streams
    Snapshot(cli::source::SnapshotArgs),
    /// Compares tables with their topics, and exits with 0 if all are equal and 1 if not
    Audit(cli::audit::Args),
    /// Pauses or resumes a source, or gets a stopped one going again
    #[command(subcommand)]
    Source(cli::source::Command),
    /// Adds partitions to a captured topic, or deletes one
    #[command(subcommand)]
    Topic(cli::topic::Command),
    /// Gets a sink that has stopped going again
    #[command(subcommand)]
    Sink(cli::sink::Command),
    /// Removes what a source created on its server, such as a replication slot and publications
    Teardown(cli::teardown::Args),
    /// Checks a bucket's checksums and the continuity of its offsets
    Verify(cli::verify::Args),
    /// Prints the configuration that behaves as Debezium connectors do
    ImportDebezium(cli::import_debezium::Args),
    /// Copies the subjects of another schema registry, with their ids
    ImportRegistry(cli::import_registry::Args),
    /// Copies a source's topics and their groups from the old Kafka, and sets the source to go on after them
    ImportKafka(cli::import_kafka::Args),
    /// Compares the old Kafka's topics with the gateway's, and exits with 0 if all are equal and 1 if not
    Diff(cli::diff::Args),
    /// Starts a throwaway database with a small shop, and a gateway on it, until Ctrl-C
    Demo(cli::demo::Args),
    /// Prints the script with which a shell completes logweir's commands and flags
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, FREED_MEMORY_KEPT_MS);
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_mult, 1);
    mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, ALLOCATIONS_PER_COLLECTION);
    mimalloc::option_set(mimalloc::sys::mi_option_page_full_retain, 0);
    // The TLS clients of several crates take the process's provider. This fails only if there is one already.
    let _ = wire::crypto_provider().install_default();
    connectors::register_dialects();
    let Invocation { command, log_format } = Invocation::parse();
    log_format.install(if matches!(command, Command::Run(_)) { "info,object_store=warn" } else { "warn" });
    let failure = if matches!(command, Command::Audit(_) | Command::Diff(_)) {
        cli::audit::FAILURE.into()
    } else {
        ExitCode::FAILURE
    };
    runtime().and_then(|runtime| runtime.block_on(execute(command))).unwrap_or_else(|error| {
        log_format.report(&error);
        failure
    })
}

fn runtime() -> anyhow::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = Builder::new_multi_thread();
    builder.max_blocking_threads(BLOCKING_THREADS_BASE + BLOCKING_THREADS_PER_CORE * cores);
    builder.thread_keep_alive(BLOCKING_THREAD_IDLE_MAX).on_thread_park(give_back_freed_memory);
    builder.enable_all().build().context("cannot start threads; raise the limits on processes and open files")
}

/// The allocator returns freed memory to the system only in the course of allocating, which an idle node hardly does.
fn give_back_freed_memory() {
    thread_local!(static COLLECTED_AT: Cell<Instant> = Cell::new(Instant::now()));
    if COLLECTED_AT.get().elapsed() >= COLLECTION_INTERVAL {
        mimalloc::collect(false);
        COLLECTED_AT.set(Instant::now());
    }
}

async fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Audit(args) => return cli::audit::run(&args).await,
        Command::Diff(args) => return cli::diff::run(&args).await,
        Command::Run(args) => node::run(args).await,
        Command::Check(args) => cli::check::run(&args.load()?).await,
        Command::Apply(args) => cli::apply::run(args).await,
        Command::Tail(args) => cli::tail::run(args).await,
        Command::Status(args) => cli::status::run(&args).await,
        Command::Group(command) => cli::group::run(command).await,
        Command::Locate(args) => cli::locate::run(&args).await,
        Command::Snapshot(args) => cli::source::snapshot(args).await,
        Command::Source(command) => cli::source::run(command).await,
        Command::Topic(command) => cli::topic::run(command).await,
        Command::Teardown(args) => cli::teardown::run(&args).await,
        Command::Verify(args) => cli::verify::run(args).await,
        Command::ImportRegistry(args) => cli::import_registry::run(&args).await,
        Command::ImportDebezium(args) => cli::import_debezium::run(&args),
        Command::ImportKafka(args) => cli::import_kafka::run(&args).await,
        Command::Sink(command) => cli::sink::run(command).await,
        Command::Demo(args) => cli::demo::run(args).await,
        Command::Completions { shell } => cli::print_completions(shell, Invocation::command()),
    }?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_commands_flags_are_consistent() {
        super::Invocation::command().debug_assert();
    }
}
