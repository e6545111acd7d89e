//! The `users` section.

use std::collections::HashSet;
use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use change::Secret;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use wire::{Grant, Operation, Pattern, Principal, ResourceKind, User};

use super::error::{ConfigError, Under};
use super::quantity::{self, Size};

pub(super) const MAX_USERS: usize = 10_000;
const MAX_NAME_BYTES: usize = 255;
const MAX_PASSWORD_BYTES: usize = 4096;

#[derive(Clone)]
pub struct UserList(pub Vec<User>);

impl UserList {
    pub(super) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|user| user.principal.name() == name)
    }

    pub(super) fn build(keys: IndexMap<String, UserKeys>) -> Result<Self, ConfigError> {
        if keys.len() > MAX_USERS {
            return Err(format!("there may be at most {MAX_USERS} users").into());
        }
        let mut certificates = HashSet::new();
        let users = keys.into_iter().map(|(name, keys)| {
            if keys.certificate.as_ref().is_some_and(|certificate| !certificates.insert(certificate.clone())) {
                return Err("another user has this certificate").under("certificate").under(&name);
            }
            keys.build(&name).under(&name)
        });
        Ok(Self(users.collect::<Result<_, _>>()?))
    }
}

impl fmt::Debug for UserList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|user| &user.principal)).finish()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UserKeys {
    /// A secret: give it by reference.
    password: Option<Secret>,
    /// The name in a client certificate that stands for this user.
    certificate: Option<String>,
    /// A token with all of these claims stands for this user.
    claims: IndexMap<String, String>,
    /// The rate of fetching and producing.
    max_bytes_per_second: Option<Size>,
    /// What the user may do.
    acls: Vec<AclKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AclKeys {
    /// The permissions.
    allow: Vec<Permission>,
    /// Names, or prefixes with a final `*`.
    #[serde(default)]
    topics: Vec<String>,
    /// Names, or prefixes with a final `*`.
    #[serde(default)]
    groups: Vec<String>,
    /// Names, or prefixes with a final `*`.
    #[serde(default)]
    transactional_ids: Vec<String>,
    /// Names, or prefixes with a final `*`.
    #[serde(default)]
    subjects: Vec<String>,
    /// The cluster itself.
    #[serde(default)]
    cluster: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Permission {
    All,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    DescribeConfigs,
    AlterConfigs,
}

impl Permission {
    fn operations(self) -> &'static [Operation] {
        match self {
            Self::All => &Operation::ALL,
            Self::Read => &[Operation::Read],
            Self::Write => &[Operation::Write],
            Self::Create => &[Operation::Create],
            Self::Delete => &[Operation::Delete],
            Self::Alter => &[Operation::Alter],
            Self::Describe => &[Operation::Describe],
            Self::DescribeConfigs => &[Operation::DescribeConfigs],
            Self::AlterConfigs => &[Operation::AlterConfigs],
        }
    }
}

impl UserKeys {
    fn build(self, name: &str) -> Result<User, ConfigError> {
        wire::check_user_name(name)?;
        let password = self.password.map(|password| password.reveal().to_owned());
        if password.as_ref().is_some_and(|password| !(1..=MAX_PASSWORD_BYTES).contains(&password.len())) {
            return Err(format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes")).under("password");
        }
        let rate = quantity::size(self.max_bytes_per_second, 1 << 10..=1 << 40).under("max_bytes_per_second")?;
        let mut grants = Vec::new();
        for (index, acl) in self.acls.into_iter().enumerate() {
            grants.extend(acl.build().map_err(|error| error.in_item(index)).under("acls")?);
        }
        let principal = Principal::new(name.to_owned(), grants, rate.and_then(NonZeroU64::new));
        Ok(User {
            principal: Arc::new(principal),
            password,
            certificate: self.certificate,
            claims: self.claims.into_iter().collect(),
        })
    }
}

impl AclKeys {
    fn build(self) -> Result<Vec<Grant>, ConfigError> {
        let operations: Vec<_> = self.allow.iter().flat_map(|permission| permission.operations()).copied().collect();
        let grant = |kind, pattern| Grant { kind, pattern, operations: operations.clone() };
        let mut grants = Vec::new();
        for (key, kind, names) in [
            ("topics", ResourceKind::Topic, self.topics),
            ("groups", ResourceKind::Group, self.groups),
            ("transactional_ids", ResourceKind::TransactionalId, self.transactional_ids),
            ("subjects", ResourceKind::Subject, self.subjects),
        ] {
            for name in names {
                grants.push(grant(kind, pattern(&name).under(key)?));
            }
        }
        grants.extend(self.cluster.then(|| grant(ResourceKind::Cluster, Pattern::Prefix(String::new()))));
        if grants.is_empty() {
            return Err(
                "say what this applies to, with `topics`, `groups`, `transactional_ids`, `subjects` or `cluster: true`"
                    .into(),
            );
        }
        Ok(grants)
    }
}

fn pattern(text: &str) -> Result<Pattern, String> {
    let prefix = text.strip_suffix('*');
    if !(1..=MAX_NAME_BYTES).contains(&text.len()) || prefix.unwrap_or(text).contains('*') {
        return Err(format!("expected a name, or a prefix and a final `*`, in at most {MAX_NAME_BYTES} bytes"));
    }
    Ok(prefix.map_or_else(|| Pattern::Name(text.to_owned()), |prefix| Pattern::Prefix(prefix.to_owned())))
}
