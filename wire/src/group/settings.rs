//! A group's settings, under Kafka's names.

use std::time::Duration;

use crate::backend::{Isolation, OffsetQuery};
use crate::setting::Values::{Boolean, OffsetReset, OneOf, Within};
use crate::setting::{Given, Setting, reset_age, setting};

const SESSION_MS: Setting = setting("consumer.session.timeout.ms", "45000", Within(1000, 1_800_000));
const HEARTBEAT_MS: Setting = setting("consumer.heartbeat.interval.ms", "2000", Within(100, 60_000));
const SHARE_SESSION_MS: Setting = setting("share.session.timeout.ms", "45000", Within(1000, 1_800_000));
const SHARE_HEARTBEAT_MS: Setting = setting("share.heartbeat.interval.ms", "2000", Within(100, 60_000));
const RESET: Setting = setting("share.auto.offset.reset", "latest", OffsetReset);
const ISOLATION: Setting =
    setting("share.isolation.level", "read_uncommitted", OneOf(&["read_uncommitted", "read_committed"]));
const LOCK_MS: Setting = setting("share.record.lock.duration.ms", "30000", Within(1000, 3_600_000));
const DELIVERIES: Setting = setting("share.delivery.count.limit", "5", Within(1, 1000));
const LOCKS: Setting = setting("share.partition.max.record.locks", "10000", Within(1, 100_000));
const RENEWS: Setting = setting("share.renew.acknowledge.enable", "true", Boolean);

pub(crate) const GROUP_SETTINGS: &[Setting] = &[
    HEARTBEAT_MS,
    SESSION_MS,
    RESET,
    DELIVERIES,
    SHARE_HEARTBEAT_MS,
    ISOLATION,
    LOCKS,
    LOCK_MS,
    RENEWS,
    SHARE_SESSION_MS,
];

/// How a member shows that it lives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Liveness {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
}

impl Default for Liveness {
    fn default() -> Self {
        GroupSettings::default().consumer_liveness()
    }
}

#[derive(Clone, Default)]
pub(crate) struct GroupSettings(pub Given);

impl GroupSettings {
    /// For what no one setting shows.
    pub fn check(&self) -> Result<(), String> {
        let outlasts_a_beat = |each: &Liveness| each.heartbeat_interval < each.session_timeout;
        match [self.consumer_liveness(), self.share_liveness()].iter().all(outlasts_a_beat) {
            true => Ok(()),
            false => Err("A session's timeout must be longer than its heartbeat interval.".to_owned()),
        }
    }

    pub fn consumer_liveness(&self) -> Liveness {
        Liveness { session_timeout: self.duration(&SESSION_MS), heartbeat_interval: self.duration(&HEARTBEAT_MS) }
    }

    pub fn share_liveness(&self) -> Liveness {
        Liveness {
            session_timeout: self.duration(&SHARE_SESSION_MS),
            heartbeat_interval: self.duration(&SHARE_HEARTBEAT_MS),
        }
    }

    /// Where a share group starts in a topic.
    pub fn start(&self, now_ms: i64) -> OffsetQuery {
        match RESET.value_in(&self.0) {
            "earliest" => OffsetQuery::Start,
            other => reset_age(other).map_or(OffsetQuery::End, |age| {
                OffsetQuery::Timestamp(now_ms.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)).max(0))
            }),
        }
    }

    pub fn isolation(&self) -> Isolation {
        if ISOLATION.value_in(&self.0) == "read_committed" { Isolation::Committed } else { Isolation::Uncommitted }
    }

    pub fn lock_duration(&self) -> Duration {
        self.duration(&LOCK_MS)
    }

    pub fn deliveries_max(&self) -> i16 {
        self.number(&DELIVERIES) as i16
    }

    /// How many of a partition's records may be delivered and not yet done with.
    pub fn in_flight_max(&self) -> i64 {
        self.number(&LOCKS).into()
    }

    pub fn allows_renewal(&self) -> bool {
        RENEWS.value_in(&self.0).eq_ignore_ascii_case("true")
    }

    fn duration(&self, setting: &Setting) -> Duration {
        Duration::from_millis(self.number(setting).into())
    }

    /// Values are checked when they are set.
    fn number(&self, setting: &Setting) -> u32 {
        setting.value_in(&self.0).parse().unwrap_or(1)
    }
}
