//! A topic's settings, under Kafka's names and with Kafka's defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;

use self::Values::{AnyOf, Boolean, Int, Long, OneOf, Ratio, Replicas};
use super::TopicError;

const VALUE_MAX_BYTES: usize = 256;
const TRUSTED_LEAD_MS: i64 = 3_600_000;
const NEVER: &str = "9223372036854775807";

/// With their codes in DescribeConfigs.
#[derive(Clone, Copy)]
pub(crate) enum ValueType {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

#[derive(Clone, Copy)]
enum Values {
    Boolean,
    /// From this number up.
    Int(i32),
    Long(i64),
    Ratio,
    OneOf(&'static [&'static str]),
    AnyOf(&'static [&'static str]),
    Replicas,
}

pub(crate) struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    values: Values,
}

const fn setting(name: &'static str, default: &'static str, values: Values) -> Setting {
    Setting { name, default, values }
}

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

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn invalid(message: String) -> TopicError {
    TopicError::new(ResponseError::InvalidConfig, message)
}

impl Setting {
    fn named(name: &str) -> Result<&'static Self, TopicError> {
        let found = SETTINGS.iter().find(|setting| setting.name == name);
        found.ok_or_else(|| invalid(format!("Unknown topic config name: {name:.VALUE_MAX_BYTES$}")))
    }

    pub fn value_type(&self) -> ValueType {
        match self.values {
            Boolean => ValueType::Boolean,
            Int(_) => ValueType::Int,
            Long(_) => ValueType::Long,
            Ratio => ValueType::Double,
            OneOf(_) => ValueType::Text,
            AnyOf(_) | Replicas => ValueType::List,
        }
    }

    fn check(&self, value: &str) -> Result<(), TopicError> {
        let (is_valid, expected) = match self.values {
            Boolean => (value.to_lowercase().parse::<bool>().is_ok(), "true or false".to_owned()),
            Int(min) => (value.parse().is_ok_and(|int: i32| int >= min), format!("a 32-bit integer from {min}")),
            Long(min) => (value.parse().is_ok_and(|long: i64| long >= min), format!("a 64-bit integer from {min}")),
            Ratio => (value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)), "from 0 to 1".to_owned()),
            OneOf(words) => (words.contains(&value), format!("one of {}", words.join(", "))),
            AnyOf(words) => (items(value).all(|item| words.contains(&item)), format!("any of {}", words.join(", "))),
            Replicas => (true, format!("at most {VALUE_MAX_BYTES} bytes")),
        };
        if is_valid && value.len() <= VALUE_MAX_BYTES {
            return Ok(());
        }
        Err(invalid(format!("Invalid value {value:.VALUE_MAX_BYTES$} for {}: it must be {expected}.", self.name)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Those that do not follow the default.
    pub given: BTreeMap<String, String>,
    /// Clients can change neither the settings nor the records.
    pub is_read_only: bool,
}

impl Settings {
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
        Self { given: given.map(|(setting, value)| (setting.name.to_owned(), value)).collect(), is_read_only: true }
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
        if self.given.contains_key(TIME_AFTER_MS.name) { self.timestamp_leeway_ms().1 } else { TRUSTED_LEAD_MS }
    }

    pub(crate) fn value(&self, setting: &Setting) -> &str {
        self.given.get(setting.name).map_or(setting.default, String::as_str)
    }

    /// `None` goes back to the default.
    pub(crate) fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), TopicError> {
        let setting = Setting::named(name)?;
        match value.map(str::trim) {
            Some(value) => setting.check(value).map(|()| self.given.insert(name.to_owned(), value.to_owned()))?,
            None => self.given.remove(name),
        };
        Ok(())
    }

    pub(crate) fn edit_list(&mut self, name: &str, added: &str, removed: &str) -> Result<(), TopicError> {
        let setting = Setting::named(name)?;
        if !matches!(setting.value_type(), ValueType::List) {
            return Err(invalid(format!("{name} is not a list: set it instead.")));
        }
        setting.check(added).and_then(|()| setting.check(removed))?;
        let mut list = Vec::new();
        for item in items(self.value(setting)).chain(items(added)) {
            if !list.contains(&item) && items(removed).all(|gone| gone != item) {
                list.push(item);
            }
        }
        self.set(name, Some(&list.join(",")))
    }

    fn cleans_by(&self, policy: &str) -> bool {
        items(self.value(&CLEANUP)).any(|item| item == policy)
    }

    /// A negative number is no limit.
    fn limit(&self, setting: &Setting) -> Option<u64> {
        self.value(setting).parse::<i64>().ok()?.try_into().ok()
    }
}
