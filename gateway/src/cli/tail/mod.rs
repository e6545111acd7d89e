//! `logweir tail`: prints a topic's events.
//!
//! It is a small Kafka client, unless it needs a filter or a position. Kafka's protocol has neither, so then it reads
//! the same bytes over HTTP.

mod over_http;
mod over_kafka;

use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use tokio::time::sleep;

use super::admin::Admin;
use super::complain;
use super::credentials::{Credentials, DEFAULT_BROKER};
use crate::moment;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The topic, such as shop.app.orders
    topic: String,
    /// The gateway's Kafka address [default: 127.0.0.1:9092]
    #[arg(short, long, alias = "listen", value_name = "ADDR")]
    broker: Option<String>,
    /// The gateway's HTTP address, which --where and --from-position use instead [default: 127.0.0.1:9644]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// Only the changes whose old or new row passes this SQL condition
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Start at the oldest event instead of waiting for new ones
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at a time: 2030-01-31T14:05:00Z, "15m ago", or milliseconds since 1970
    #[arg(long, value_name = "TIME", group = "start", value_parser = moment::parse, allow_hyphen_values = true)]
    from_time: Option<i64>,
    /// Start at a position in the source's log
    #[arg(long, value_name = "POSITION", group = "start")]
    from_position: Option<String>,
    /// Stop after this many events
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Print each event's key and a tab before it
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    credentials: Credentials,
}

enum Interruption {
    Retry(String),
    /// As when the output is piped into `head`.
    OutputClosed,
    Fatal(anyhow::Error),
}

trait Transport {
    /// Prints some more events, or finds out where they are.
    async fn step(&mut self, printer: &mut Printer) -> Result<(), Interruption>;
}

/// Prints one event a line, and `null` for a tombstone. It goes on where it was when the gateway restarts.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let printer = Printer { left: args.count, has_keys: args.keys };
    let needs_http = args.filter.is_some() || args.from_position.is_some();
    if !needs_http && (args.broker.is_some() || args.admin.is_none()) {
        let address = args.broker.as_deref().unwrap_or(DEFAULT_BROKER);
        return follow(over_kafka::Tail::start(address, &args).await?, printer).await;
    }
    // The default may well be another gateway's.
    let is_elsewhere = args.admin.is_none() && args.broker.as_ref().is_some_and(|broker| broker != DEFAULT_BROKER);
    ensure!(!is_elsewhere, "--where and --from-position go through the gateway's HTTP address; give it with --admin");
    let admin = Admin::new(args.admin.clone(), args.credentials.clone());
    follow(over_http::Tail::start(&admin, &args).await?, printer).await
}

async fn follow(mut transport: impl Transport, mut printer: Printer) -> anyhow::Result<()> {
    let mut is_waiting = false;
    while printer.left != Some(0) {
        match transport.step(&mut printer).await {
            Ok(()) => is_waiting = false,
            Err(Interruption::Retry(cause)) => {
                if !std::mem::replace(&mut is_waiting, true) {
                    complain(&format!("waiting for the gateway: {cause}"));
                }
                sleep(RETRY_PAUSE).await;
            }
            Err(Interruption::OutputClosed) => break,
            Err(Interruption::Fatal(error)) => return Err(error),
        }
    }
    Ok(())
}

impl Args {
    /// Explains the silence that follows a start at the end.
    fn announce_start(&self) {
        if !self.from_beginning && self.from_time.is_none() && self.from_position.is_none() {
            complain(&format!("waiting for new events on {}; --from-beginning shows earlier ones", self.topic));
        }
    }

    fn no_such_topic<'a>(&self, names: impl Iterator<Item = &'a str>) -> anyhow::Error {
        let topic = &self.topic;
        let likeness = |name: &&str| (name.contains(topic), std::cmp::Reverse(strsim::levenshtein(name, topic)));
        match names.max_by_key(likeness) {
            Some(nearest) => anyhow!("there is no topic {topic}; did you mean {nearest}?"),
            None => anyhow!("there is no topic {topic}: the gateway has none yet; see `logweir status`"),
        }
    }
}

struct Printer {
    left: Option<u64>,
    has_keys: bool,
}

impl Printer {
    /// Takes keys and values.
    fn print<B: AsRef<[u8]>>(&mut self, records: impl IntoIterator<Item = [Option<B>; 2]>) -> Result<(), Interruption> {
        let mut lines = Vec::new();
        for record in records {
            match &mut self.left {
                Some(0) => break,
                Some(left) => *left -= 1,
                None => {}
            }
            for (part, end) in record.iter().zip(*b"\t\n").skip(usize::from(!self.has_keys)) {
                lines.extend_from_slice(part.as_ref().map_or(b"null", |part| part.as_ref()));
                lines.push(end);
            }
        }
        std::io::stdout().write_all(&lines).map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => Interruption::OutputClosed,
            _ => Interruption::Fatal(anyhow::Error::new(error).context("cannot write the output")),
        })
    }
}
