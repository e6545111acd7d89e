//! Posts a partition's records as JSON, one batch after another, at least once.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Bytes;
use capture::Problem;
use ids::Offset;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, StatusCode, redirect};
use ring::hmac;
use serde::ser::{Serialize, Serializer};
use serde_json::value::RawValue;
use tiered_storage::Block;
use tokio::time::{Instant, sleep_until};

use super::feed::{Feed, Interruption, Reach, Route};
use crate::config::HttpTarget;
use crate::moment;
use crate::registry::framing::Side;
use crate::render::{RenderedRecord, Renderers};

const CONNECT_WAIT: Duration = Duration::from_secs(10);
const ANSWER_WAIT: Duration = Duration::from_secs(30);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// A request ends with the record that takes its keys and values past this.
const BATCH_BYTES: usize = 1 << 20;
/// Standard Webhooks' mark of a secret in base64.
const ENCODED_SECRET: &str = "whsec_";

pub(super) struct HttpSink {
    name: String,
    config: HttpTarget,
    client: Client,
    key: Option<hmac::Key>,
    /// It falls when the receiver finds a request too large.
    batch_bytes: AtomicUsize,
    /// For all partitions, as the receiver has asked.
    not_before: Mutex<Instant>,
}

#[derive(Default)]
struct Batch {
    records: Vec<(Offset, RenderedRecord)>,
    size_bytes: usize,
    body: Bytes,
}

impl HttpSink {
    pub fn new(name: &str, config: &HttpTarget) -> anyhow::Result<Self> {
        let client = Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_WAIT)
            .timeout(ANSWER_WAIT)
            .user_agent(concat!("logweir/", env!("CARGO_PKG_VERSION")))
            .default_headers(HeaderMap::from_iter(config.headers.clone()));
        // For plain HTTP the machine needs no certificates.
        let client = match config.origin.starts_with("https") {
            true => client.tls_backend_preconfigured(config.tls.load()?),
            false => client.tls_certs_only([]),
        };
        let key = config.secret.as_ref().map(|secret| {
            let decoded = secret.reveal().strip_prefix(ENCODED_SECRET).and_then(|encoded| BASE64.decode(encoded).ok());
            hmac::Key::new(hmac::HMAC_SHA256, decoded.as_deref().unwrap_or(secret.reveal().as_bytes()))
        });
        Ok(Self {
            name: name.to_owned(),
            config: config.clone(),
            client: client.build()?,
            key,
            batch_bytes: BATCH_BYTES.into(),
            not_before: Mutex::new(Instant::now()),
        })
    }

    pub async fn deliver(&self, feed: &mut Feed<'_>) -> Result<Infallible, Interruption> {
        let start = feed.partition()?.stored().start_offset();
        let mut offset = feed.place.get_or_insert((start, String::new())).0;
        feed.save()?;
        loop {
            let _turn = feed.wait(offset, Reach::Served).await?;
            let (blocks, next) = feed.read(offset, self.config.batch_records, Reach::Served).await?;
            let limits = (self.config.batch_records, self.batch_bytes.load(Ordering::Relaxed));
            let place = (feed.route.topic.clone(), feed.route.partition);
            let batch = feed.context.render(move |renderers| Batch::of(&blocks, &place, limits, renderers)).await?;
            let mut sent = batch.records.len();
            offset = batch.records.last().map_or(next, |(last, _)| *last + 1);
            if sent > 0
                && let Some(refusal) = self.post(feed.route, &batch).await?
            {
                self.set_aside(feed, batch, refusal).await?;
                sent = 0;
            }
            feed.advance(offset, String::new(), sent)?;
        }
    }

    /// Returns the status, if that refuses the batch for good.
    async fn post(&self, route: &Route, batch: &Batch) -> Result<Option<StatusCode>, Interruption> {
        while let Some(until) = self.held_until() {
            sleep_until(until).await;
        }
        let mut request = self.client.post(self.config.url.reveal()).header(CONTENT_TYPE, "application/json");
        let (first, last) = batch.offsets();
        let id = format!("{}:{}:{}:{first}-{last}", self.name, route.topic, route.partition);
        let time = moment::now_ms() / 1000;
        if let Some(key) = &self.key {
            let mut signature = hmac::Context::with_key(key);
            signature.update(format!("{id}.{time}.").as_bytes());
            signature.update(&batch.body);
            request = request.header("webhook-signature", format!("v1,{}", BASE64.encode(signature.sign())));
        }
        let retry = |cause: String| {
            let cause = format!("{} {cause}", self.config.origin);
            Interruption::Retry(Problem::new(cause, "check the receiver; the sink goes on when that takes the batch"))
        };
        let sending =
            request.header("webhook-id", id).header("webhook-timestamp", time).body(batch.body.clone()).send();
        let response = sending
            .await
            .map_err(|error| retry(format!("does not answer: {:#}", anyhow::Error::new(error.without_url()))))?;
        match response.status() {
            status if status.is_success() => Ok(None),
            StatusCode::PAYLOAD_TOO_LARGE if batch.records.len() > 1 => {
                self.batch_bytes.fetch_min(batch.size_bytes / 2, Ordering::Relaxed);
                Err(Interruption::Restart)
            }
            status if status.is_server_error() || [408, 425, 429].contains(&status.as_u16()) => {
                if let Some(wait) =
                    response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?))
                {
                    let mut not_before = self.not_before.lock();
                    *not_before = (*not_before).max(Instant::now() + wait.min(RETRY_AFTER_MAX));
                }
                Err(retry(format!("answers {status}")))
            }
            status => Ok(Some(status)),
        }
    }

    fn held_until(&self) -> Option<Instant> {
        Some(*self.not_before.lock()).filter(|until| *until > Instant::now())
    }

    async fn set_aside(&self, feed: &Feed<'_>, batch: Batch, refusal: StatusCode) -> Result<(), Interruption> {
        let Route { topic, partition, .. } = feed.route;
        let (first, last) = batch.offsets();
        let origin = &self.config.origin;
        let cause =
            format!("{origin} answers {refusal} for offsets {first} to {last} of partition {partition} of {topic}");
        let Some(dead_letter) = &self.config.dead_letter else {
            let remedy = match refusal.is_redirection() {
                true => "redirects are not followed: give the sink the new `url`",
                false => "correct the receiver or set `dead_letter`",
            };
            return Err(Interruption::Stop(Problem::new(cause, remedy)));
        };
        let count = batch.records.len() as u64;
        let records = batch.records.into_iter().map(|(offset, mut record)| {
            let about = [
                ("sink", self.name.clone()),
                ("topic", topic.clone()),
                ("partition", partition.to_string()),
                ("offset", offset.to_string()),
                ("error", refusal.to_string()),
            ];
            record.headers.extend(about.map(|(name, value)| (format!("logweir.{name}"), Some(value.into_bytes()))));
            RenderedRecord { timestamp_ms: moment::now_ms(), ..record }
        });
        feed.context.produced.append(dead_letter, records.collect()).await.map_err(|why| {
            Interruption::Retry(Problem::new(
                format!("{cause}, and {dead_letter} takes no records: {why}"),
                "check `dead_letter`",
            ))
        })?;
        if feed.report.dead_letters.fetch_add(count, Ordering::Relaxed) == 0 {
            tracing::warn!(sink = self.name, "{cause}; such batches go to {dead_letter}");
        }
        Ok(())
    }
}

/// Seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let until =
        || SystemTime::from(chrono::DateTime::parse_from_rfc2822(value).ok()?).duration_since(SystemTime::now()).ok();
    value.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

impl Batch {
    fn of(
        blocks: &[Block],
        (topic, partition): &(String, u32),
        (records_max, bytes_max): (usize, usize),
        renderers: &Renderers,
    ) -> anyhow::Result<Self> {
        let mut batch = Self::default();
        let has_room = |batch: &Self| {
            batch.records.is_empty() || batch.records.len() < records_max && batch.size_bytes < bytes_max
        };
        for block in blocks {
            let before = batch.records.len();
            if has_room(&batch) {
                RenderedRecord::each(&block.batch, 0, renderers, |record| {
                    batch.size_bytes +=
                        1 + [&record.key, &record.value].into_iter().flatten().map(Vec::len).sum::<usize>();
                    batch.records.push((block.offset(batch.records.len() - before), record));
                    has_room(&batch)
                })?;
            }
        }
        let records = batch.records.iter().map(|(offset, record)| Posted {
            topic,
            partition: *partition,
            offset: offset.0,
            timestamp_ms: record.timestamp_ms,
            key: record.sides()[0].map(Content::of),
            value: record.sides()[1].map(Content::of),
            headers: Headers(&record.headers),
        });
        batch.body = serde_json::to_vec(&Body { records: records.collect() })?.into();
        Ok(batch)
    }

    fn offsets(&self) -> (Offset, Offset) {
        self.records.first().zip(self.records.last()).map(|(first, last)| (first.0, last.0)).unwrap_or_default()
    }
}

#[derive(serde::Serialize)]
struct Body<'a> {
    records: Vec<Posted<'a>>,
}

#[derive(serde::Serialize)]
struct Posted<'a> {
    topic: &'a str,
    partition: u32,
    offset: i64,
    timestamp_ms: i64,
    key: Option<Content<'a>>,
    value: Option<Content<'a>>,
    headers: Headers<'a>,
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Json(&'a RawValue),
    Text(&'a str),
    Binary { base64: String },
}

impl<'a> Content<'a> {
    fn of(side: Side<'a>) -> Self {
        match Self::plain(side) {
            Self::Text(text) => serde_json::from_str(text).map_or(Self::Text(text), Self::Json),
            other => other,
        }
    }

    fn plain(side: Side<'a>) -> Self {
        side.text().map_or_else(|| Self::Binary { base64: BASE64.encode(side.bytes) }, Self::Text)
    }
}

/// Of several with one name, the last counts, as it does for Kafka's clients.
struct Headers<'a>(&'a [(String, Option<Vec<u8>>)]);

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let last: indexmap::IndexMap<_, _> =
            self.0.iter().map(|(name, value)| (name, value.as_deref().map(Side::bare).map(Content::plain))).collect();
        last.serialize(serializer)
    }
}
