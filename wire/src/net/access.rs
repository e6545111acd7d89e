//! Who may do what. A principal may do nothing but what one of its grants allows.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::ops::BitOr;

use tokio_util::sync::CancellationToken;

use crate::net::quota::Quota;

/// Kafka's operations, with their codes in its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    DescribeConfigs = 10,
    AlterConfigs = 11,
}

impl Operation {
    pub const ALL: [Self; 8] = [
        Self::Read,
        Self::Write,
        Self::Create,
        Self::Delete,
        Self::Alter,
        Self::Describe,
        Self::DescribeConfigs,
        Self::AlterConfigs,
    ];

    /// Its bit in Kafka's sets of operations.
    fn bit(self) -> i32 {
        1 << self as i32
    }

    /// The bits of the operation and of the one that it implies, as in Kafka.
    fn implied_bits(self) -> i32 {
        match self {
            Self::Read | Self::Write | Self::Delete | Self::Alter => self.bit() | Self::Describe.bit(),
            Self::AlterConfigs => self.bit() | Self::DescribeConfigs.bit(),
            Self::Create | Self::Describe | Self::DescribeConfigs => self.bit(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    /// Of the schema registry. A permission on a topic extends to the subjects `<topic>-key` and `<topic>-value`.
    Subject(&'a str),
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ResourceKind {
    Topic,
    Group,
    Subject,
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Name(String),
    /// The empty prefix matches every name.
    Prefix(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub kind: ResourceKind,
    pub pattern: Pattern,
    pub operations: Vec<Operation>,
}

/// The grants on one kind of resource, as sets of operations.
#[derive(Debug, Default)]
struct Index {
    names: HashMap<String, i32>,
    prefixes: Vec<(String, i32)>,
}

/// Whom a request comes from.
#[derive(Debug)]
pub struct Principal {
    name: String,
    indexes: HashMap<ResourceKind, Index>,
    pub(crate) grants: Vec<Grant>,
    pub(crate) quota: Option<Quota>,
    /// Cancelled once the user is changed or removed, which ends its connections.
    pub(crate) revoked: CancellationToken,
}

impl Principal {
    pub fn new(name: String, grants: Vec<Grant>, max_bytes_per_second: Option<NonZeroU64>) -> Self {
        let mut indexes = HashMap::<_, Index>::new();
        for grant in &grants {
            let bits = grant.operations.iter().map(|operation| operation.implied_bits()).fold(0, BitOr::bitor);
            let index = indexes.entry(grant.kind).or_default();
            match &grant.pattern {
                Pattern::Name(name) => *index.names.entry(name.clone()).or_default() |= bits,
                Pattern::Prefix(prefix) => index.prefixes.push((prefix.clone(), bits)),
            }
        }
        Self { name, indexes, grants, quota: max_bytes_per_second.map(Quota::new), revoked: CancellationToken::new() }
    }

    /// The same permissions and rate, with a life of its own.
    pub(crate) fn renewed(&self) -> Self {
        Self::new(self.name.clone(), self.grants.clone(), self.rate())
    }

    pub(crate) fn rate(&self) -> Option<NonZeroU64> {
        self.quota.as_ref().map(|quota| quota.bytes_per_second)
    }

    /// Everyone, while there are no users.
    pub(crate) fn unrestricted() -> Self {
        let kinds = [ResourceKind::Topic, ResourceKind::Group, ResourceKind::Subject, ResourceKind::Cluster];
        let grant = |kind| Grant { kind, pattern: Pattern::Prefix(String::new()), operations: Operation::ALL.into() };
        Self::new("ANONYMOUS".into(), kinds.map(grant).into(), None)
    }

    /// A client that has yet to log in.
    pub(crate) fn nobody() -> Self {
        Self::new(String::new(), Vec::new(), None)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.operations(resource) & operation.bit() != 0
    }

    /// Waits until the user's quota has paid for earlier records, and charges it for these.
    pub async fn pace(&self, bytes: usize) {
        if let Some(quota) = &self.quota {
            quota.wait().await;
            quota.charge(bytes);
        }
    }

    pub(crate) fn may_on_some_topic(&self, operation: Operation) -> bool {
        self.grants.iter().any(|grant| grant.kind == ResourceKind::Topic && grant.operations.contains(&operation))
    }

    /// What the principal may do with a resource, in the form of Kafka's `authorized_operations` fields.
    pub(crate) fn operations(&self, resource: Resource<'_>) -> i32 {
        match resource {
            Resource::Topic(name) => self.granted(ResourceKind::Topic, name),
            Resource::Group(name) => self.granted(ResourceKind::Group, name),
            Resource::Cluster => self.granted(ResourceKind::Cluster, ""),
            Resource::Subject(name) => {
                let topic = name.strip_suffix("-key").or_else(|| name.strip_suffix("-value"));
                self.granted(ResourceKind::Subject, name)
                    | topic.map_or(0, |topic| self.granted(ResourceKind::Topic, topic))
            }
        }
    }

    fn granted(&self, kind: ResourceKind, name: &str) -> i32 {
        let Some(index) = self.indexes.get(&kind) else { return 0 };
        let by_prefix = index.prefixes.iter().filter(|(prefix, _)| name.starts_with(prefix)).map(|(_, bits)| bits);
        by_prefix.chain(index.names.get(name)).fold(0, BitOr::bitor)
    }
}
