//! Turns a stored document into the configuration of this node.
//!
//! A reference that this node cannot resolve costs only the entry that has it, so that a restart without one secret
//! still serves everything else.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::env::VarError;

use anyhow::{anyhow, ensure};
use capture::Problem;
use change::Secret;

use super::Config;
use super::document::{LIVE_KEYS, Withheld};
use super::users::UserList;
use super::variables::{self, Environment, SECRET, WITHHELD};
use super::yaml::{self, Node, Value};

/// What an unresolved reference expands to. No file, variable or secret has this character.
const UNRESOLVED: &str = "\0";

pub struct Resolved {
    pub config: Config,
    /// The entries that are left out, or for a user the login, by section and name.
    pub lacking: BTreeMap<(&'static str, String), Problem>,
    /// The secrets that were read from files, which may change.
    secrets: Vec<(String, Option<Secret>)>,
}

impl Resolved {
    /// Those of a section's entries, be they in service or not.
    pub fn names(&self, section: &str) -> BTreeSet<&str> {
        let present = self.config.tree.get(section).into_iter().flat_map(Node::entries).map(|(name, _)| &**name);
        let lacking = self.lacking.keys().filter(|(of, _)| *of == section).map(|(_, name)| name.as_str());
        present.chain(lacking).collect()
    }

    pub fn has_stale_secrets(&self) -> bool {
        self.secrets.iter().any(|(name, read)| variables::look_up(name).ok().map(Secret::new) != *read)
    }
}

impl Config {
    /// This node's own settings, with the live sections of `document`.
    pub fn resolve(&self, document: &str, withheld: &Withheld) -> anyhow::Result<Resolved> {
        self.resolve_in(document, withheld, &variables::look_up)
    }

    pub(super) fn resolve_in(
        &self,
        document: &str,
        withheld: &Withheld,
        environment: Environment<'_>,
    ) -> anyhow::Result<Resolved> {
        let secrets = RefCell::new(Vec::new());
        let strict = |name: &str| {
            let found = with_withheld(withheld, environment, name);
            if name.starts_with(SECRET) {
                secrets.borrow_mut().push((name.to_owned(), found.clone().ok().map(Secret::new)));
            }
            found
        };
        // The document's lines are not those of any file.
        let unplaced = |error| anyhow!("{}", super::ConfigError { line: None, ..error });
        let mut root = yaml::parse(document, &strict, Some(UNRESOLVED)).map_err(unplaced)?;
        let lacking = prune(&mut root, &|name| with_withheld(withheld, environment, name));
        let live = Self::build(root).map_err(unplaced)?;
        let mut config = Self {
            sources: live.sources,
            views: live.views,
            sinks: live.sinks,
            users: live.users,
            tree: live.tree,
            ..self.clone()
        };
        config.place_sources();
        config.check_addresses()?;
        for name in config.listeners.iter().filter_map(|listener| listener.anonymous.as_ref()) {
            ensure!(config.users.has(name), "a listener's `anonymous` is `{name}`, so `users` must keep that user");
        }
        Ok(Resolved { config, lacking, secrets: secrets.into_inner() })
    }

    /// As if no version had been stored.
    pub fn without_live_sections(&self) -> Resolved {
        let users = UserList(Vec::new());
        let config = Self {
            sources: Vec::new(),
            views: Vec::new(),
            sinks: Vec::new(),
            users,
            tree: Default::default(),
            ..self.clone()
        };
        Resolved { config, lacking: BTreeMap::new(), secrets: Vec::new() }
    }

    /// Reads a file that is applied to a running node. Its references are the node's.
    pub fn applied(text: &str, withheld: &Withheld) -> Result<Self, String> {
        let environment = |name: &str| with_withheld(withheld, &variables::look_up, name);
        Self::parse(text, &environment).map_err(|error| error.to_string())
    }

    /// Whether the text had no key at all, as a file that is still being written.
    pub fn is_blank(&self) -> bool {
        self.tree.entries().is_empty()
    }

    /// Whether the text had any of the live sections, even an empty one.
    pub fn has_live_keys(&self) -> bool {
        LIVE_KEYS.iter().any(|key| self.tree.get(key).is_some())
    }
}

fn with_withheld(withheld: &Withheld, environment: Environment<'_>, name: &str) -> Result<String, VarError> {
    match name.strip_prefix(WITHHELD) {
        Some(id) => withheld.get(id).map(|secret| secret.reveal().to_owned()).ok_or(VarError::NotPresent),
        None => environment(name),
    }
}

/// Takes out the entries that have an unresolved reference. A user stays, with no permissions and no way to log in.
fn prune(root: &mut Node, environment: Environment<'_>) -> BTreeMap<(&'static str, String), Problem> {
    let mut lacking = BTreeMap::new();
    let Value::Map(sections) = &mut root.value else { return lacking };
    for (key, section) in sections {
        let (Some(key), Value::Map(entries)) =
            (LIVE_KEYS.into_iter().find(|live| *live == key.as_str()), &mut section.value)
        else {
            continue;
        };
        entries.retain(|name, entry| {
            let Some(cause) = unresolved(entry, environment) else { return true };
            let remedy = "give this node the secret, or apply the configuration again";
            lacking.insert((key, name.clone()), Problem::new(cause, remedy));
            entry.value = Value::Empty;
            key == "users"
        });
    }
    lacking
}

fn unresolved(node: &Node, environment: Environment<'_>) -> Option<String> {
    match &node.value {
        Value::Empty => None,
        Value::Scalar(scalar) => variables::expand(scalar.template.as_ref()?, environment, None, usize::MAX).err(),
        Value::List(items) => items.iter().find_map(|item| unresolved(item, environment)),
        Value::Map(entries) => entries.iter().find_map(|(_, value)| unresolved(value, environment)),
    }
}
