//! Whom a request comes from. A principal may do what a grant or an ACL allows, unless an ACL denies it.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::access::{Grant, Operation, Pattern, Permissions, Resource, ResourceKind, Rules};
use super::acl::{self, Acl};
use super::quota::Quota;
use crate::clock;

/// The ACLs that admin clients have created, by user. Clones share them, so a change applies to open connections.
#[derive(Clone, Default)]
pub(super) struct StoredRules(Arc<RwLock<HashMap<String, Rules>>>);

impl StoredRules {
    pub fn replace<'a>(&self, acls: impl Iterator<Item = &'a Acl>) {
        let mut by_user = HashMap::<_, Rules>::new();
        for (user, acl) in acls.filter_map(|acl| Some((acl.user()?, acl))) {
            by_user.entry(user.to_owned()).or_default().add_acl(acl);
        }
        *self.0.write() = by_user;
    }
}

/// A user, or one login of that user. Clones share the quota.
#[derive(Clone)]
pub struct Principal {
    name: String,
    pub(crate) grants: Arc<[Grant]>,
    granted: Arc<Rules>,
    stored: StoredRules,
    pub(crate) quota: Option<Arc<Quota>>,
    /// Cancelled once the user is changed or removed, which ends its connections.
    pub(crate) revoked: CancellationToken,
    address: Option<IpAddr>,
    /// Of a login by a token: whom that was issued to, and when it expires.
    pub(super) token: Option<(String, Instant)>,
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Principal").field(&self.name).field(&self.grants).field(&self.rate()).finish()
    }
}

impl Principal {
    pub fn new(name: String, grants: Vec<Grant>, max_bytes_per_second: Option<NonZeroU64>) -> Self {
        let mut granted = Rules::default();
        grants.iter().for_each(|grant| granted.add_grant(grant));
        Self {
            name,
            grants: grants.into(),
            granted: Arc::new(granted),
            stored: StoredRules::default(),
            quota: max_bytes_per_second.map(|rate| Arc::new(Quota::new(rate))),
            revoked: CancellationToken::new(),
            address: None,
            token: None,
        }
    }

    /// The same permissions and rate, with a life of its own, and under these ACLs too.
    pub(super) fn renewed(&self, stored: &StoredRules) -> Self {
        Self { stored: stored.clone(), ..Self::new(self.name.clone(), self.grants.to_vec(), self.rate()) }
    }

    /// The user's login from an address.
    pub(super) fn at(&self, address: Option<IpAddr>) -> Self {
        Self { address, ..self.clone() }
    }

    pub(crate) fn rate(&self) -> Option<NonZeroU64> {
        self.quota.as_ref().map(|quota| quota.bytes_per_second)
    }

    /// Everyone, while there are no users.
    pub(crate) fn unrestricted() -> Self {
        let grant = |kind| Grant { kind, pattern: Pattern::Prefix(String::new()), operations: Operation::ALL.into() };
        Self::new("ANONYMOUS".into(), ResourceKind::ALL.map(grant).into(), None)
    }

    /// A client that has yet to log in.
    pub(crate) fn nobody() -> Self {
        Self::new(String::new(), Vec::new(), None)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    pub(crate) fn expires_at(&self) -> Option<Instant> {
        self.token.as_ref().map(|(_, expires_at)| *expires_at)
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires_at().is_some_and(|expires_at| clock::now() >= expires_at)
    }

    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.allowed(resource) & operation.bit() != 0
    }

    /// Logs who made a change. Clients' own text in it must be quoted.
    pub fn log_change(&self, change: fmt::Arguments<'_>) {
        let subject = self.token.as_ref().map(|(subject, _)| subject.as_str());
        let address = self.address.map(tracing::field::display);
        tracing::info!(target: "changes", user = self.name, subject, address, "change: {change}");
    }

    /// Waits until the user's quota has paid for earlier records, and charges it for these.
    pub async fn pace(&self, bytes: usize) {
        if let Some(quota) = &self.quota {
            quota.wait().await;
            quota.charge(bytes);
        }
    }

    pub(crate) fn may_write_idempotently(&self) -> bool {
        let on_some_topic =
            self.granted.on(ResourceKind::Topic, None, self.address).and(self.stored(ResourceKind::Topic, None));
        on_some_topic.allowed & Operation::Write.bit() != 0 || self.may(Operation::IdempotentWrite, Resource::Cluster)
    }

    /// What the principal may do with a resource, in the form of Kafka's `authorized_operations` fields.
    pub(crate) fn operations(&self, resource: Resource<'_>) -> i32 {
        self.allowed(resource) & resource.operations()
    }

    fn allowed(&self, resource: Resource<'_>) -> i32 {
        match resource {
            Resource::Topic(name) => self.allowed_on(ResourceKind::Topic, name),
            Resource::Group(name) => self.allowed_on(ResourceKind::Group, name),
            Resource::TransactionalId(name) => self.allowed_on(ResourceKind::TransactionalId, name),
            Resource::Subject(name) => {
                let topic = name.strip_suffix("-key").or_else(|| name.strip_suffix("-value"));
                self.allowed_on(ResourceKind::Subject, name)
                    | topic.map_or(0, |topic| self.allowed_on(ResourceKind::Topic, topic))
            }
            // No ACL takes the cluster from the configuration's operators, who could then never delete it.
            Resource::Cluster => {
                self.allowed_on(ResourceKind::Cluster, "")
                    | self.granted.on(ResourceKind::Cluster, Some(""), None).allowed
            }
        }
    }

    fn allowed_on(&self, kind: ResourceKind, name: &str) -> i32 {
        let permissions = self.granted.on(kind, Some(name), self.address).and(self.stored(kind, Some(name)));
        permissions.allowed & !permissions.denied
    }

    fn stored(&self, kind: ResourceKind, name: Option<&str>) -> Permissions {
        let by_user = self.stored.0.read();
        let rules = [self.name.as_str(), acl::WILDCARD].into_iter().filter_map(|user| by_user.get(user));
        rules.map(|rules| rules.on(kind, name, self.address)).fold(Permissions::default(), Permissions::and)
    }
}
