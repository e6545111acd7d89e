//! What admin clients set for the whole cluster: ACLs, SCRAM users, and the settings of groups and brokers.
//!
//! It has no leader. A broker edits the newest version and stores the next, and starts again if another was first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use ids::NodeId;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::group::GroupSettings;
use crate::net::acl::Acl;
use crate::net::login::{Credential, Users};
use crate::produce::{SETTINGS, TopicError};
use crate::setting::Values::{Int, Long};
use crate::setting::{Given, Setting, setting};

const ACLS_MAX: usize = 20_000;
const USERS_MAX: usize = 10_000;
/// Of the groups, and of the brokers, that have settings.
const CONFIGURED_MAX: usize = 10_000;
const ATTEMPTS_MAX: usize = 20;

/// A broker's settings that are the defaults of produced topics, each with the topic's name for it.
const TOPIC_DEFAULTS: [(&str, &str); 15] = [
    ("compression.type", "compression.type"),
    ("log.cleaner.delete.retention.ms", "delete.retention.ms"),
    ("log.cleaner.min.cleanable.ratio", "min.cleanable.dirty.ratio"),
    ("log.cleaner.min.compaction.lag.ms", "min.compaction.lag.ms"),
    ("log.cleanup.policy", "cleanup.policy"),
    ("log.message.timestamp.after.max.ms", "message.timestamp.after.max.ms"),
    ("log.message.timestamp.before.max.ms", "message.timestamp.before.max.ms"),
    ("log.message.timestamp.type", "message.timestamp.type"),
    ("log.retention.bytes", "retention.bytes"),
    ("log.retention.ms", "retention.ms"),
    ("log.roll.ms", "segment.ms"),
    ("log.segment.bytes", "segment.bytes"),
    ("message.max.bytes", "max.message.bytes"),
    ("min.insync.replicas", "min.insync.replicas"),
    ("unclean.leader.election.enable", "unclean.leader.election.enable"),
];

/// These tune Kafka's own threads and replicas. They are kept and shown, because tools set and read them.
const INERT: [Setting; 9] = [
    setting("background.threads", "10", Int(1)),
    setting("follower.replication.throttled.rate", "9223372036854775807", Long(0)),
    setting("leader.replication.throttled.rate", "9223372036854775807", Long(0)),
    setting("log.cleaner.backoff.ms", "15000", Long(0)),
    setting("log.cleaner.threads", "1", Int(0)),
    setting("num.io.threads", "8", Int(1)),
    setting("num.network.threads", "3", Int(1)),
    setting("num.replica.fetchers", "1", Int(1)),
    setting("sasl.kerberos.min.time.before.relogin", "60000", Long(0)),
];

/// Those that can be changed while a broker runs.
pub(crate) fn broker_settings() -> impl Iterator<Item = Setting> {
    let of_topics = TOPIC_DEFAULTS.into_iter().filter_map(|(name, in_topic)| {
        let mut setting = *SETTINGS.iter().find(|setting| setting.name == in_topic)?;
        setting.name = name;
        Some(setting)
    });
    of_topics.chain(INERT)
}

/// The field names are part of the stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Administered {
    pub(crate) acls: BTreeSet<Acl>,
    /// By user, at most one for each hash.
    pub(crate) credentials: BTreeMap<String, Vec<Credential>>,
    pub(crate) groups: BTreeMap<String, Given>,
    /// By id. The empty name stands for all.
    pub(crate) brokers: BTreeMap<String, Given>,
    /// Whether a client has asked for `__consumer_offsets`, which is kept from then on.
    pub has_offsets_topic: bool,
}

impl Administered {
    pub(crate) fn group(&self, name: &str) -> GroupSettings {
        GroupSettings(self.groups.get(name).cloned().unwrap_or_default())
    }

    /// What the produced topics that a broker leads inherit.
    pub fn topic_defaults(&self, node: NodeId) -> Given {
        let mut defaults = Given::new();
        for given in [String::new(), node.to_string()].iter().filter_map(|name| self.brokers.get(name)) {
            let set = TOPIC_DEFAULTS.iter().filter_map(|(name, in_topic)| Some((in_topic, given.get(*name)?)));
            defaults.extend(set.map(|(name, value)| ((*name).to_owned(), value.clone())));
        }
        defaults
    }

    /// Puts its ACLs and its users in force.
    pub fn install_in(&self, users: &Users) {
        users.replace_stored(&self.acls, &self.credentials);
    }

    fn check_size(&self) -> Result<(), TopicError> {
        let counts = [
            ("ACLs", self.acls.len(), ACLS_MAX),
            ("SCRAM users", self.credentials.len(), USERS_MAX),
            ("groups and brokers with settings", self.groups.len() + self.brokers.len(), CONFIGURED_MAX),
        ];
        counts.into_iter().find(|(_, count, max)| count > max).map_or(Ok(()), |(what, _, max)| {
            Err(TopicError::new(ResponseError::PolicyViolation, format!("There may be {max} {what}: delete some.")))
        })
    }
}

/// An error says why the store has not answered.
pub trait AdminStore: Send + Sync {
    /// As it is in force on this broker.
    fn current(&self) -> Arc<Administered>;
    /// With its number, which is 0 before the first.
    fn newest(&self) -> BoxFuture<'_, Result<(u64, Arc<Administered>), String>>;
    /// Returns false if another version has the number. Otherwise it is in force on all brokers that answer.
    fn add(&self, number: u64, version: Administered) -> BoxFuture<'_, Result<bool, String>>;
}

/// One broker's way to the store. Its changes take turns.
pub(crate) struct Administration {
    store: Arc<dyn AdminStore>,
    turn: tokio::sync::Mutex<()>,
}

impl Administration {
    pub fn new(store: Arc<dyn AdminStore>) -> Self {
        Self { store, turn: tokio::sync::Mutex::default() }
    }

    pub fn current(&self) -> Arc<Administered> {
        self.store.current()
    }

    /// `edit` may be called more than once.
    pub async fn change<T>(&self, edit: impl Fn(&mut Administered) -> T) -> Result<T, TopicError> {
        // After a timeout the change may still happen, as in Kafka.
        let unanswered = |cause: String| {
            tracing::warn!("cannot store what an admin client has set: {cause}");
            TopicError::new(ResponseError::RequestTimedOut, "The broker's storage has not answered: try again.")
        };
        let _turn = self.turn.lock().await;
        for _ in 0..ATTEMPTS_MAX {
            let (number, old) = self.store.newest().await.map_err(unanswered)?;
            let mut new = Administered::clone(&old);
            let outcome = edit(&mut new);
            new.check_size()?;
            if new == *old || self.store.add(number + 1, new).await.map_err(unanswered)? {
                return Ok(outcome);
            }
        }
        Err(unanswered("other nodes keep changing it".to_owned()))
    }
}
