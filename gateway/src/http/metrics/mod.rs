//! `/metrics`. All is worked out when it is asked for, from state that exists anyway and a few counters.

mod exposition;
mod sources;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use tiered_storage::Usage;
use wire::{DURATION_BOUNDS, Operation, Resource, Traffic};

use self::exposition::Exposition;
use super::groups::{self, Group};
use super::topics::{self, Summary};
use super::{ApiError, Caller, Node, run_blocking};
use crate::cluster::Overview;
use crate::services::sinks::{SinkState, SinkStatus};

/// How many HTTP requests got each status.
#[derive(Clone, Default)]
pub struct ResponseCounts(Arc<Mutex<BTreeMap<StatusCode, u64>>>);

impl ResponseCounts {
    pub fn count(&self, status: StatusCode) {
        *self.0.lock().entry(status).or_default() += 1;
    }
}

/// Prometheus text.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String)))]
pub(super) async fn metrics(State(node): State<Arc<Node>>, caller: Caller) -> Result<impl IntoResponse, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    let groups = groups::all(&node, |_| true).await?;
    let text = run_blocking(move || {
        let mut out = Exposition::default();
        out.metric(("build_info", ["version"]), "Always 1", [([env!("CARGO_PKG_VERSION")], 1.0)]);
        sources::write(&node, &mut out);
        for (name, help, value) in node.leaders.overview().iter().flat_map(Overview::gauges) {
            out.single(name, help, value);
        }
        let unopened = node.leaders.unopened().all().len() as u64;
        out.single("journals_unopened", "Journals that this node has failed to open", unopened);
        let usage = node.bucket.usage();
        write_tail_budget(usage, &mut out);
        write_history(usage, &mut out);
        write_topics(&node, &mut out);
        write_groups(&groups, &mut out);
        write_syncs(&node, &mut out);
        write_sinks(&node, &mut out);
        write_requests(&node.traffic, &mut out);
        let responses = node.responses.0.lock().clone();
        let series = responses.iter().map(|(status, count)| ([status.as_str()], *count as f64));
        out.metric(("http_requests_total", ["code"]), "HTTP requests that were answered", series);
        out.finish()
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await?))
}

fn write_tail_budget(usage: Usage, out: &mut Exposition) {
    out.single("tail_budget_bytes", "The memory that the tails of this node share", usage.tail_budget_bytes);
    out.single("tail_budget_used_bytes", "What they hold, as leaders and as followers", usage.tail_bytes);
    out.single("tail_budget_uncommitted_bytes", "The part of that which awaits a commit", usage.tail_uncommitted_bytes);
}

fn write_history(usage: Usage, out: &mut Exposition) {
    let series = |(label, value): (&'static str, u64)| ([label], value as f64);
    let reads = [("memory", usage.memory_reads), ("disk", usage.disk_reads), ("store", usage.store_reads)];
    out.metric(("history_reads_total", ["from"]), "Reads of what has left the tail", reads.map(series));
    let caches = [("memory", usage.memory_cache_bytes), ("disk", usage.disk_cache_bytes)];
    out.metric(("history_cache_bytes", ["cache"]), "What the caches of history hold", caches.map(series));
    out.single("caravans", "Read-aheads through history that are under way", usage.caravans as u64);
    out.single("caravans_max", "How many caravans there may be", usage.caravans_max as u64);
    out.single("store_requests_total", "Requests to the bucket", usage.store_requests);
    out.single("store_failures_total", "Requests to the bucket that failed", usage.store_failures);
}

fn write_topics(node: &Node, out: &mut Exposition) {
    let all = topics::all(node).into_iter().filter(|topic| topic.view().is_none());
    let stored: Vec<_> = all.map(|topic| Summary::of(node, &topic)).collect();
    let records = stored.iter().map(|topic| ([topic.name.as_str()], topic.end_offset as f64));
    out.bounded(("topic_records_total", ["topic"]), "The sum of the topic's end offsets", records);
    let sizes = stored.iter().map(|topic| ([topic.name.as_str()], topic.stored_bytes as f64));
    out.bounded(("topic_stored_bytes", ["topic"]), "What the topic takes in the bucket", sizes);
}

fn write_groups(groups: &[Group], out: &mut Exposition) {
    let lags = groups.iter().flat_map(|Group { name, topics, .. }| {
        topics.iter().map(move |each| ([name.as_str(), each.topic.as_str()], each.lag as f64))
    });
    out.bounded(("group_lag_records", ["group", "topic"]), "Offsets past those that the group has committed", lags);
    let members = groups.iter().map(|group| ([group.name.as_str()], group.members as f64));
    out.bounded(("group_members", ["group"]), "The group's members", members);
}

fn write_syncs(node: &Node, out: &mut Exposition) {
    let (groups, is_failing) = {
        let status = node.sync.status.lock();
        (status.groups(), status.error.is_some())
    };
    let delays = groups.iter().map(|group| ([group.name.as_str()], group.delay_seconds));
    out.bounded(
        ("group_sync_delay_seconds", ["group"]),
        "The age of the group's place from the other deployment",
        delays,
    );
    out.single("group_sync_failing", "1 while the other deployment's groups cannot be listed", is_failing.into());
}

/// Those that run on this node.
fn write_sinks(node: &Node, out: &mut Exposition) {
    let mut sinks = node.sinks.statuses();
    sinks.retain(|sink| sink.state != SinkState::Waiting);
    let series =
        |value: fn(&SinkStatus) -> u64| sinks.iter().map(move |sink| ([sink.name.as_str()], value(sink) as f64));
    out.metric(
        ("sink_up", ["sink"]),
        "0 while the sink retries or has stopped",
        series(|it| (it.state == SinkState::Running).into()),
    );
    out.metric(("sink_records_total", ["sink"]), "Records that the sink has delivered", series(|it| it.records_sent));
    out.metric(
        ("sink_dead_letters_total", ["sink"]),
        "Records that its receiver has refused",
        series(|it| it.dead_letters),
    );
}

fn write_requests(traffic: &Traffic, out: &mut Exposition) {
    let all: Vec<_> = traffic.requests().map(|requests| (requests.durations.iter().sum::<u64>(), requests)).collect();
    let counts = all.iter().map(|(count, requests)| ([requests.api.as_str()], *count as f64));
    out.metric(("kafka_requests_total", ["api"]), "Kafka requests that were answered", counts);
    out.declare("kafka_request_duration_seconds", "histogram", "How long Kafka requests took to handle");
    let bounds = DURATION_BOUNDS.iter().map(|bound| bound.as_secs_f64().to_string()).chain(["+Inf".to_owned()]);
    let bounds: Vec<_> = bounds.collect();
    for (count, requests) in all.iter().filter(|(count, _)| *count > 0) {
        let (api, mut within) = (("api", requests.api.as_str()), 0);
        for (bound, more) in bounds.iter().zip(requests.durations) {
            within += more;
            out.sample("kafka_request_duration_seconds_bucket", [api, ("le", bound)], within as f64);
        }
        out.sample("kafka_request_duration_seconds_sum", [api], requests.duration.as_secs_f64());
        out.sample("kafka_request_duration_seconds_count", [api], *count as f64);
    }
    let (received, sent) =
        (all.iter().map(|(_, each)| each.received_bytes), all.iter().map(|(_, each)| each.sent_bytes));
    out.single("kafka_received_bytes_total", "The size of the Kafka requests that were answered", received.sum());
    out.single("kafka_sent_bytes_total", "The size of the answers to Kafka requests", sent.sum());
    out.single("kafka_connections", "Open Kafka connections", traffic.connections());
}
