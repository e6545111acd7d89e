//! An ACL in Kafka's terms, as admin clients create, filter and describe it.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub(crate) const ANY: i8 = 1;
/// The operation that stands for every other.
pub(crate) const ALL: i8 = 2;
pub(crate) const DENY: i8 = 2;
pub(crate) const ALLOW: i8 = 3;
const MATCH: i8 = 2;
pub(crate) const LITERAL: i8 = 3;
pub(crate) const PREFIXED: i8 = 4;
pub(crate) const CLUSTER: i8 = 4;
pub(crate) const CLUSTER_NAME: &str = "kafka-cluster";
pub(crate) const WILDCARD: &str = "*";
/// These two are by their codes, from 2 on.
const RESOURCE_TYPES: [&str; 6] = ["topic", "group", "cluster", "transactional id", "delegation token", "user"];
const OPERATIONS: [&str; 14] = [
    "all",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe",
    "cluster_action",
    "describe_configs",
    "alter_configs",
    "idempotent_write",
    "create_tokens",
    "describe_tokens",
    "two_phase_commit",
];
const NAME_MAX_BYTES: usize = 1024;

/// The numbers are Kafka's codes. The field names are part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Acl {
    pub resource_type: i8,
    pub name: String,
    pub pattern_type: i8,
    /// As `User:billing`.
    pub principal: String,
    pub host: String,
    pub operation: i8,
    pub permission: i8,
}

impl Acl {
    /// The error says what is wrong with it.
    pub fn check(&self) -> Result<(), &'static str> {
        let has_known_codes = word(&RESOURCE_TYPES, self.resource_type).is_some()
            && [LITERAL, PREFIXED].contains(&self.pattern_type)
            && word(&OPERATIONS, self.operation).is_some()
            && [ALLOW, DENY].contains(&self.permission);
        if !has_known_codes {
            Err("An ACL has one resource type, pattern type, operation and permission, and none is `any`.")
        } else if [&self.name, &self.principal].iter().any(|text| !(1..=NAME_MAX_BYTES).contains(&text.len())) {
            Err("An ACL's resource name and principal have 1 to 1,024 bytes.")
        } else if self.resource_type == CLUSTER && self.name != CLUSTER_NAME {
            Err("The only valid name for the CLUSTER resource is kafka-cluster.")
        } else if !self.principal.contains(':') {
            Err("A principal has a type and a name, as User:billing.")
        } else if self.host != WILDCARD && self.host.parse::<IpAddr>().is_err() {
            Err("An ACL's host is an IP address, or *.")
        } else {
            Ok(())
        }
    }

    pub fn user(&self) -> Option<&str> {
        self.principal.strip_prefix("User:")
    }
}

fn word(words: &[&'static str], code: i8) -> Option<&'static str> {
    words.get(usize::try_from(code).ok()?.checked_sub(2)?).copied()
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, principal, host, .. } = self;
        let permission = if self.permission == ALLOW { "allow" } else { "deny" };
        let operation = word(&OPERATIONS, self.operation).unwrap_or_default();
        let kind = word(&RESOURCE_TYPES, self.resource_type).unwrap_or_default();
        let prefix = if self.pattern_type == PREFIXED { " prefix" } else { "" };
        write!(f, "{permission} {principal:?} from {host} {operation} on the {kind}{prefix} {name:?}")
    }
}

/// A text that is `None`, and a code that is [`ANY`], let everything through.
#[derive(Clone)]
pub(crate) struct AclFilter {
    pub resource_type: i8,
    pub name: Option<String>,
    pub pattern_type: i8,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: i8,
    pub permission: i8,
}

impl AclFilter {
    pub fn take_from(&self, acls: &mut BTreeSet<Acl>) -> Vec<Acl> {
        acls.extract_if(.., |acl| self.passes(acl)).collect()
    }

    pub fn passes(&self, acl: &Acl) -> bool {
        let has_name = |wanted: &str| match (self.pattern_type, acl.pattern_type) {
            (MATCH, PREFIXED) => wanted.starts_with(&acl.name),
            (MATCH, _) => [wanted, WILDCARD].contains(&acl.name.as_str()),
            _ => wanted == acl.name,
        };
        [ANY, acl.resource_type].contains(&self.resource_type)
            && [ANY, MATCH, acl.pattern_type].contains(&self.pattern_type)
            && [ANY, acl.operation].contains(&self.operation)
            && [ANY, acl.permission].contains(&self.permission)
            && self.name.as_deref().is_none_or(has_name)
            && self.principal.as_ref().is_none_or(|wanted| *wanted == acl.principal)
            && self.host.as_ref().is_none_or(|wanted| *wanted == acl.host)
    }
}
