//! One sink on the node that leads it: a task for each partition, and what is done when one is interrupted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use capture::{Backoff, Problem};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Context;
use super::feed::{Feed, Interruption, Route};
use super::http::HttpSink;
use super::kafka::KafkaSink;
use super::status::Report;
use crate::config::{SinkConfig, SinkTarget};
use crate::views::ReadableTopic;

/// How many of a sink's partitions have records in memory and in flight.
const PARTITIONS_AT_ONCE: usize = 8;
const TOPICS_POLL: Duration = Duration::from_millis(500);
/// Jitter makes a delay up to twice as long.
const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(5);

pub(super) enum Target {
    Kafka(KafkaSink),
    Http(Box<HttpSink>),
}

impl Target {
    pub fn new(config: &SinkConfig) -> anyhow::Result<Self> {
        Ok(match &config.target {
            SinkTarget::Kafka(target) => Self::Kafka(KafkaSink::new(target)?),
            SinkTarget::Http(target) => Self::Http(HttpSink::new(&config.name, target)?.into()),
        })
    }
}

/// A sink that has failed goes on at a command, or once its group is moved.
pub(super) async fn run(config: Arc<SinkConfig>, context: Arc<Context>, report: Arc<Report>) {
    loop {
        let mut partitions = JoinSet::new();
        let failure = deliver(&config, &context, &report, &mut partitions).await;
        partitions.shutdown().await;
        tracing::error!(sink = config.name, "the sink has stopped: {failure}");
        let offsets = || context.groups.overview(&config.group()).map(|group| group.offsets);
        let stopped_at = offsets();
        let moved = async {
            while offsets() == stopped_at {
                sleep(TOPICS_POLL).await;
            }
        };
        let retry = report.retry.notified();
        report.retries.lock().clear();
        *report.failure.lock() = Some(failure);
        tokio::select! {
            () = retry => {}
            () = moved => {}
        }
        *report.failure.lock() = None;
    }
}

async fn deliver(
    config: &SinkConfig,
    context: &Arc<Context>,
    report: &Arc<Report>,
    tasks: &mut JoinSet<Problem>,
) -> Problem {
    let target = match Target::new(config) {
        Ok(target) => Arc::new(target),
        Err(error) => {
            return Problem::new(
                format!("{error:#}"),
                format!("correct the files under `tls`, and {}", retry(&config.name)),
            );
        }
    };
    let turns = Arc::new(Semaphore::new(PARTITIONS_AT_ONCE));
    let mut running = HashMap::new();
    loop {
        let mut earlier = std::mem::take(&mut running);
        for topic in topics_of(config, context, report) {
            for partition in (0..topic.partition_count()).filter(|number| topic.place_of(*number).is_some()) {
                let task = earlier.remove(&(topic.id(), partition)).unwrap_or_else(|| {
                    let route = Route { group: config.group(), topic: topic.name().to_owned(), partition };
                    let pushing = push(route, target.clone(), context.clone(), report.clone(), turns.clone());
                    (topic.name().to_owned(), tasks.spawn(tiered_storage::without_throttle(pushing)))
                });
                running.insert((topic.id(), partition), task);
            }
        }
        for ((_, partition), (topic, task)) in earlier {
            task.abort();
            report.retries.lock().remove(&(topic, partition));
        }
        tokio::select! {
            () = sleep(TOPICS_POLL) => {}
            Some(ended) = tasks.join_next() => match ended {
                Ok(Problem { cause, remedy }) => return Problem::new(cause, format!("{remedy}, and {}", retry(&config.name))),
                Err(error) if error.is_cancelled() => {}
                Err(_) => return Problem::new("the sink crashed", format!("report the log, and {}", retry(&config.name))),
            }
        }
    }
}

fn retry(name: &str) -> String {
    format!("run `logweir sink retry {name}`")
}

fn topics_of(config: &SinkConfig, context: &Context, report: &Report) -> Vec<ReadableTopic> {
    let mut topics = match config.has_patterns() {
        true => context.topics.all(),
        false => config.topics.names.iter().filter_map(|name| context.topics.readable(name)).collect(),
    };
    topics.retain(|topic| config.takes(topic.name()));
    topics.sort_by_key(ReadableTopic::id);
    topics.dedup_by_key(|topic| topic.id());
    let absent = config.topics.names.iter().filter(|name| context.topics.readable(name).is_none());
    let mut warnings: Vec<_> = absent.map(|name| format!("there is no topic {name} yet")).collect();
    warnings.extend((topics.is_empty() && config.has_patterns()).then(|| "`from` matches no topic yet".to_owned()));
    *report.warnings.lock() = warnings;
    topics
}

/// Returns only why the whole sink must stop.
async fn push(
    route: Route,
    target: Arc<Target>,
    context: Arc<Context>,
    report: Arc<Report>,
    turns: Arc<Semaphore>,
) -> Problem {
    let mut backoff = Backoff::new(RETRY_FIRST, RETRY_MAX).with_jitter();
    let mut doubt = None;
    loop {
        let mut feed = Feed::open(&route, &context, &report, &turns);
        let Err(interruption) = match &*target {
            Target::Kafka(sink) => sink.deliver(&mut feed, &mut doubt).await,
            Target::Http(sink) => sink.deliver(&mut feed).await,
        };
        if feed.has_delivered {
            backoff.reset();
        }
        drop(feed);
        match interruption {
            Interruption::Stop(problem) => return problem,
            Interruption::Restart => {}
            Interruption::Retry(problem) => {
                let mut retries = report.retries.lock();
                if retries.is_empty() {
                    tracing::warn!(group = route.group, "a sink is retrying: {problem}");
                }
                retries.insert((route.topic.clone(), route.partition), problem);
            }
        }
        sleep(backoff.next_delay()).await;
    }
}
