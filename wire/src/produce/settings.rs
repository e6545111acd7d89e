//! A topic's settings, under Kafka's names and with Kafka's defaults.

use std::time::Duration;

use super::TopicError;
use crate::setting::Values::{AnyOf, Boolean, Int, Long, OneOf, Ratio, Replicas};
use crate::setting::{Edit, Given, Setting, items, setting};

const TRUSTED_LEAD_MS: i64 = 3_600_000;
const NEVER: &str = "9223372036854775807";

const CLEANUP: Setting = setting("cleanup.policy", "delete", AnyOf(&["compact", "delete"]));
const RETENTION_MS: Setting = setting("retention.ms", "604800000", Long(-1));
const RETENTION_BYTES: Setting = setting("retention.bytes", "-1", Long(i64::MIN));
const TOMBSTONE_MS: Setting = setting("delete.retention.ms", "86400000", Long(0));
const COMPACTION_LAG_MS: Setting = setting("min.compaction.lag.ms", "0", Long(0));
const BATCH_BYTES: Setting = setting("max.message.bytes", "1048588", Int(0));
const TIME_TYPE: Setting = setting("message.timestamp.type", "CreateTime", OneOf(&["CreateTime", "LogAppendTime"]));
const TIME_BEFORE_MS: Setting = setting("message.timestamp.before.max.ms", NEVER, Long(0));
const TIME_AFTER_MS: Setting = setting("message.timestamp.after.max.ms", NEVER, Long(0));

pub(crate) const SETTINGS: &[Setting] = &[
    CLEANUP,
    RETENTION_MS,
    RETENTION_BYTES,
    TOMBSTONE_MS,
    COMPACTION_LAG_MS,
    BATCH_BYTES,
    TIME_TYPE,
    TIME_BEFORE_MS,
    TIME_AFTER_MS,
    // The rest tune Kafka's own files and replicas. They are kept and shown, because applications set and read them.
    setting("compression.type", "producer", OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])),
    setting("compression.gzip.level", "-1", Int(-1)),
    setting("compression.lz4.level", "9", Int(1)),
    setting("compression.zstd.level", "3", Int(-131_072)),
    setting("file.delete.delay.ms", "60000", Long(0)),
    setting("flush.messages", NEVER, Long(1)),
    setting("flush.ms", NEVER, Long(0)),
    setting("follower.replication.throttled.replicas", "", Replicas),
    setting("index.interval.bytes", "4096", Int(0)),
    setting("leader.replication.throttled.replicas", "", Replicas),
    setting("local.retention.bytes", "-2", Long(-2)),
    setting("local.retention.ms", "-2", Long(-2)),
    setting("max.compaction.lag.ms", NEVER, Long(1)),
    setting("message.downconversion.enable", "true", Boolean),
    setting("message.timestamp.difference.max.ms", NEVER, Long(0)),
    setting("min.cleanable.dirty.ratio", "0.5", Ratio),
    setting("min.insync.replicas", "1", Int(1)),
    setting("preallocate", "false", Boolean),
    setting("remote.storage.enable", "false", Boolean),
    setting("segment.bytes", "1073741824", Int(14)),
    setting("segment.index.bytes", "10485760", Int(4)),
    setting("segment.jitter.ms", "0", Long(0)),
    setting("segment.ms", "604800000", Long(1)),
    setting("unclean.leader.election.enable", "false", Boolean),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub given: Given,
    /// The defaults that were set for brokers, under the names that topics have for them.
    pub inherited: Given,
    /// Clients can change neither the settings nor the records.
    pub is_read_only: bool,
}

impl Settings {
    pub fn of(given: Given) -> Self {
        Self { given, ..Self::default() }
    }

    /// Describes a topic that clients cannot change. It is compacted if it has a `tombstone_age`.
    pub fn read_only(max_age: Option<Duration>, max_bytes: Option<u64>, tombstone_age: Option<Duration>) -> Self {
        let number = |limit: Option<u128>| limit.map_or(-1, |limit| limit.try_into().unwrap_or(i64::MAX)).to_string();
        let policy = match tombstone_age {
            Some(_) if max_age.is_some() || max_bytes.is_some() => "compact,delete",
            Some(_) => "compact",
            None => "delete",
        };
        let given = [
            (CLEANUP, policy.to_owned()),
            (RETENTION_MS, number(max_age.map(|age| age.as_millis()))),
            (RETENTION_BYTES, number(max_bytes.map(u128::from))),
        ];
        let given = given.into_iter().chain(tombstone_age.map(|age| (TOMBSTONE_MS, number(Some(age.as_millis())))));
        Self {
            is_read_only: true,
            ..Self::of(given.map(|(setting, value)| (setting.name.to_owned(), value)).collect())
        }
    }

    pub fn max_age(&self) -> Option<Duration> {
        self.limit(&RETENTION_MS).filter(|_| self.cleans_by("delete")).map(Duration::from_millis)
    }

    pub fn max_bytes(&self) -> Option<u64> {
        self.limit(&RETENTION_BYTES).filter(|_| self.cleans_by("delete"))
    }

    /// `None` unless the topic is compacted.
    pub fn tombstone_age(&self) -> Option<Duration> {
        self.limit(&TOMBSTONE_MS).filter(|_| self.cleans_by("compact")).map(Duration::from_millis)
    }

    /// How old a record must be before it takes part in compaction.
    pub fn compaction_lag(&self) -> Duration {
        Duration::from_millis(self.limit(&COMPACTION_LAG_MS).unwrap_or(0))
    }

    pub(crate) fn is_only_compacted(&self) -> bool {
        self.cleans_by("compact") && !self.cleans_by("delete")
    }

    pub(crate) fn batch_max_bytes(&self) -> usize {
        self.limit(&BATCH_BYTES).map_or(usize::MAX, |bytes| bytes as usize)
    }

    pub(crate) fn uses_append_time(&self) -> bool {
        self.value(&TIME_TYPE) == "LogAppendTime"
    }

    /// How far a record's time may be before, and after, the broker's.
    pub(crate) fn timestamp_leeway_ms(&self) -> (i64, i64) {
        let leeway = |setting| self.value(setting).parse().unwrap_or(i64::MAX);
        (leeway(&TIME_BEFORE_MS), leeway(&TIME_AFTER_MS))
    }

    /// How far ahead of the broker's a record's time may be and still postpone its expiry. By default Kafka refuses a
    /// record beyond an hour, and here it ages from its arrival, so that one wrong clock cannot stop retention.
    pub(crate) fn trusted_lead_ms(&self) -> i64 {
        if [&self.given, &self.inherited].iter().any(|set| set.contains_key(TIME_AFTER_MS.name)) {
            self.timestamp_leeway_ms().1
        } else {
            TRUSTED_LEAD_MS
        }
    }

    pub(crate) fn value(&self, setting: &Setting) -> &str {
        self.given.get(setting.name).map_or_else(|| setting.value_in(&self.inherited), String::as_str)
    }

    pub(crate) fn edit(&mut self, name: &str, edit: &Edit) -> Result<(), TopicError> {
        let setting = Setting::among(SETTINGS.iter().copied(), "topic", name);
        setting.and_then(|setting| setting.edit(&mut self.given, edit)).map_err(TopicError::invalid_config)
    }

    fn cleans_by(&self, policy: &str) -> bool {
        items(self.value(&CLEANUP)).any(|item| item == policy)
    }

    /// A negative number is no limit.
    fn limit(&self, setting: &Setting) -> Option<u64> {
        self.value(setting).parse::<i64>().ok()?.try_into().ok()
    }
}
