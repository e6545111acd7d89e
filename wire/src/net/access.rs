//! Who may do what: the operations, the resources, and the rules that grants and ACLs come to.

use std::collections::HashMap;
use std::net::IpAddr;

use super::acl::{self, Acl};

/// Kafka's operations, with their codes in its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

impl Operation {
    /// Those that the configuration can name. A grant of them all is one of every operation.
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
    pub(super) fn bit(self) -> i32 {
        1 << self as i32
    }

    pub(super) fn bits(operations: &[Self]) -> i32 {
        operations.iter().fold(0, |bits, operation| bits | operation.bit())
    }

    /// A set of operations with those that they imply, as in Kafka.
    fn with_implied(mut bits: i32) -> i32 {
        if bits & Self::bits(&[Self::Read, Self::Write, Self::Delete, Self::Alter]) != 0 {
            bits |= Self::Describe.bit();
        }
        if bits & Self::AlterConfigs.bit() != 0 {
            bits |= Self::DescribeConfigs.bit();
        }
        bits
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    /// Of the schema registry. A permission on a topic extends to the subjects `<topic>-key` and `<topic>-value`.
    Subject(&'a str),
    Cluster,
}

impl Resource<'_> {
    /// The operations that Kafka has for it.
    pub(super) fn operations(self) -> i32 {
        use Operation::{
            Alter, AlterConfigs, ClusterAction, Create, Delete, Describe, DescribeConfigs, IdempotentWrite, Read, Write,
        };
        Operation::bits(match self {
            Self::Topic(_) | Self::Subject(_) => &Operation::ALL,
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId(_) => &[Write, Describe],
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ResourceKind {
    Topic,
    Group,
    TransactionalId,
    Subject,
    Cluster,
}

impl ResourceKind {
    pub(super) const ALL: [Self; 5] = [Self::Topic, Self::Group, Self::TransactionalId, Self::Subject, Self::Cluster];

    /// Subjects have none in Kafka's protocol.
    fn code(self) -> Option<i8> {
        match self {
            Self::Topic => Some(2),
            Self::Group => Some(3),
            Self::Cluster => Some(acl::CLUSTER),
            Self::TransactionalId => Some(5),
            Self::Subject => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Name(String),
    /// The empty prefix matches every name.
    Prefix(String),
}

/// What the configuration allows a user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub kind: ResourceKind,
    pub pattern: Pattern,
    pub operations: Vec<Operation>,
}

impl Grant {
    pub(crate) fn acls(&self, user: &str) -> impl Iterator<Item = Acl> {
        let (name, pattern_type) = match &self.pattern {
            _ if self.kind == ResourceKind::Cluster => (acl::CLUSTER_NAME, acl::LITERAL),
            Pattern::Name(name) => (name.as_str(), acl::LITERAL),
            Pattern::Prefix(prefix) if prefix.is_empty() => (acl::WILDCARD, acl::LITERAL),
            Pattern::Prefix(prefix) => (prefix.as_str(), acl::PREFIXED),
        };
        let operations = match Operation::bits(&self.operations) == Operation::bits(&Operation::ALL) {
            true => vec![acl::ALL],
            false => self.operations.iter().map(|operation| *operation as i8).collect(),
        };
        operations.into_iter().filter_map(move |operation| {
            Some(Acl {
                resource_type: self.kind.code()?,
                name: name.to_owned(),
                pattern_type,
                principal: format!("User:{user}"),
                host: acl::WILDCARD.to_owned(),
                operation,
                permission: acl::ALLOW,
            })
        })
    }
}

/// Sets of operations.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Permissions {
    pub allowed: i32,
    pub denied: i32,
}

impl Permissions {
    pub fn and(self, other: Self) -> Self {
        Self { allowed: self.allowed | other.allowed, denied: self.denied | other.denied }
    }
}

#[derive(Debug)]
struct Rule {
    permissions: Permissions,
    /// `None` is every host.
    host: Option<IpAddr>,
}

impl Rule {
    /// A client whose address is not known gets all that is denied to any.
    fn at(&self, client: Option<IpAddr>) -> Permissions {
        match (self.host, client) {
            (Some(_), None) => Permissions { allowed: 0, ..self.permissions },
            (Some(host), Some(client)) if host.to_canonical() != client.to_canonical() => Permissions::default(),
            _ => self.permissions,
        }
    }
}

/// The rules on one kind of resource.
#[derive(Debug, Default)]
struct Index {
    names: HashMap<String, Vec<Rule>>,
    prefixes: Vec<(String, Rule)>,
}

/// Those of one user.
#[derive(Debug, Default)]
pub(super) struct Rules(HashMap<ResourceKind, Index>);

impl Rules {
    pub fn add_grant(&mut self, grant: &Grant) {
        let bits = Operation::bits(&grant.operations);
        let allowed = if bits == Operation::bits(&Operation::ALL) { !0 } else { Operation::with_implied(bits) };
        self.add(
            grant.kind,
            grant.pattern.clone(),
            Rule { permissions: Permissions { allowed, denied: 0 }, host: None },
        );
    }

    /// One on a kind of resource that logweir lacks has no effect.
    pub fn add_acl(&mut self, acl: &Acl) {
        let Some(kind) = ResourceKind::ALL.into_iter().find(|kind| kind.code() == Some(acl.resource_type)) else {
            return;
        };
        let pattern = match (acl.pattern_type, acl.name.as_str()) {
            _ if kind == ResourceKind::Cluster => Pattern::Prefix(String::new()),
            (acl::PREFIXED, prefix) => Pattern::Prefix(prefix.to_owned()),
            (_, acl::WILDCARD) => Pattern::Prefix(String::new()),
            (_, name) => Pattern::Name(name.to_owned()),
        };
        let bits = if acl.operation == acl::ALL { !0 } else { 1_i32.checked_shl(acl.operation as u32).unwrap_or(0) };
        let permissions = match acl.permission {
            acl::ALLOW => Permissions { allowed: Operation::with_implied(bits), denied: 0 },
            _ => Permissions { allowed: 0, denied: bits },
        };
        self.add(kind, pattern, Rule { permissions, host: acl.host.parse().ok() });
    }

    fn add(&mut self, kind: ResourceKind, pattern: Pattern, rule: Rule) {
        let index = self.0.entry(kind).or_default();
        match pattern {
            Pattern::Name(name) => index.names.entry(name).or_default().push(rule),
            Pattern::Prefix(prefix) => index.prefixes.push((prefix, rule)),
        }
    }

    /// Without a name, what holds for any resource of the kind.
    pub fn on(&self, kind: ResourceKind, name: Option<&str>, client: Option<IpAddr>) -> Permissions {
        let Some(index) = self.0.get(&kind) else { return Permissions::default() };
        let sum = |rules: &mut dyn Iterator<Item = &Rule>| {
            rules.map(|rule| rule.at(client)).fold(Permissions::default(), Permissions::and)
        };
        let by_prefix = index.prefixes.iter().filter(|(prefix, _)| name.is_none_or(|name| name.starts_with(prefix)));
        let by_name = match name {
            Some(name) => sum(&mut index.names.get(name).into_iter().flatten()),
            None => sum(&mut index.names.values().flatten()),
        };
        by_name.and(sum(&mut by_prefix.map(|(_, rule)| rule)))
    }
}
