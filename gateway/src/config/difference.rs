//! What differs between two configurations. It names keys and never values, which may be secret.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Serialize;
use utoipa::ToSchema;

use super::document::LIVE_KEYS;
use super::yaml::{Node, Value};
use super::{Config, SourceConfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Add,
    Change,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    Source,
    View,
    Sink,
    User,
}

impl EntryKind {
    /// In the order of `LIVE_KEYS`.
    const ALL: [Self; LIVE_KEYS.len()] = [Self::Source, Self::View, Self::Sink, Self::User];
}

impl fmt::Display for EntryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = ConfigChange)]
pub struct Change {
    pub action: Action,
    pub kind: EntryKind,
    pub name: String,
    /// Of a changed entry, the keys that differ.
    pub keys: Vec<String>,
    /// What follows from it.
    pub effects: Vec<String>,
}

impl Config {
    /// The sources, views, sinks and users that `next` adds, changes or removes.
    pub fn changes_to(&self, next: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        for (section, kind) in LIVE_KEYS.into_iter().zip(EntryKind::ALL) {
            for (name, old, new) in paired(self.tree.get(section), next.tree.get(section)) {
                let keys = if old.is_some() && new.is_some() { differing_keys(old, new) } else { Vec::new() };
                let action = match (old, new) {
                    (None, _) => Action::Add,
                    (_, None) => Action::Remove,
                    _ => Action::Change,
                };
                changes.push(Change { action, kind, name: name.to_owned(), keys, effects: Vec::new() });
            }
        }
        let same = self.same_in(next);
        changes.retain(|change| !same.contains(&(change.kind, change.name.as_str())));
        changes
    }

    /// The entries that mean the same in both, however they are spelt.
    fn same_in<'a>(&'a self, next: &'a Self) -> HashSet<(EntryKind, &'a str)> {
        let is_same_source = |a: &SourceConfig, b: &SourceConfig| a.reads_as(b) && a.keeps_as(b);
        let sources = alike(&self.sources, &next.sources, |source| &source.options.name, is_same_source);
        let views = alike(&self.views, &next.views, |view| &view.name, PartialEq::eq);
        let users = alike(&self.users.0, &next.users.0, |user| user.principal.name(), PartialEq::eq);
        let sinks = alike(&self.sinks, &next.sinks, |sink| &sink.name, PartialEq::eq);
        let mut same = HashSet::new();
        same.extend(sinks.map(|name| (EntryKind::Sink, name)));
        same.extend(sources.map(|name| (EntryKind::Source, name)));
        same.extend(views.map(|name| (EntryKind::View, name)));
        same.extend(users.map(|name| (EntryKind::User, name)));
        same
    }

    /// The keys of the node itself to which `other` gives another value. With `is_whole`, leaving one out counts too.
    pub fn local_changes_to(&self, other: &Self, is_whole: bool) -> Vec<String> {
        let is_local = |key: &str| !LIVE_KEYS.contains(&key);
        let mut keys = Vec::new();
        for (key, own, given) in paired(Some(&self.tree), Some(&other.tree)) {
            if is_local(key) {
                collect(key.to_owned(), own, given, &mut keys);
            }
        }
        let is_given = |key: &str| key.split('.').try_fold(&*other.tree, Node::get).is_some();
        keys.retain(|key| !self.overridden.contains(&key.as_str()) && (is_whole || is_given(key)));
        keys
    }
}

fn alike<'a, T>(
    old: &'a [T],
    new: &'a [T],
    name: fn(&T) -> &str,
    is_same: fn(&T, &T) -> bool,
) -> impl Iterator<Item = &'a str> {
    let old: HashMap<_, _> = old.iter().map(|entry| (name(entry), entry)).collect();
    new.iter().filter(move |entry| old.get(name(entry)).is_some_and(|old| is_same(old, entry))).map(name)
}

type Pair<'a> = (&'a str, Option<&'a Node>, Option<&'a Node>);

/// The entries of two maps by key: those of the second in its order, then the rest of the first.
fn paired<'a>(old: Option<&'a Node>, new: Option<&'a Node>) -> Vec<Pair<'a>> {
    let entries = |node: Option<&'a Node>| node.into_iter().flat_map(Node::entries).map(|(key, node)| (&**key, node));
    let mut left: HashMap<_, _> = entries(old).collect();
    let mut pairs: Vec<_> = entries(new).map(|(key, node)| (key, left.remove(key), Some(node))).collect();
    pairs.extend(entries(old).filter(|(key, _)| left.contains_key(key)).map(|(key, node)| (key, Some(node), None)));
    pairs
}

fn differing_keys(old: Option<&Node>, new: Option<&Node>) -> Vec<String> {
    let mut keys = Vec::new();
    paired(old, new).into_iter().for_each(|(key, old, new)| collect(key.to_owned(), old, new, &mut keys));
    keys
}

fn collect(path: String, old: Option<&Node>, new: Option<&Node>, keys: &mut Vec<String>) {
    let [old_value, new_value] = [old, new].map(|node| node.map_or(&Value::Empty, |node| &node.value));
    let is_same = match (old_value, new_value) {
        (Value::Empty, Value::Empty) => true,
        (Value::Scalar(old), Value::Scalar(new)) => old.text == new.text,
        (Value::List(old), Value::List(new)) => {
            let mut inner = Vec::new();
            old.iter().zip(new).for_each(|(old, new)| collect(String::new(), Some(old), Some(new), &mut inner));
            old.len() == new.len() && inner.is_empty()
        }
        // An empty map is not the same as none: `retention: {}` keeps everything.
        (Value::Map(entries), Value::Empty) | (Value::Empty, Value::Map(entries)) if entries.is_empty() => false,
        (Value::Map(_) | Value::Empty, Value::Map(_) | Value::Empty) => {
            paired(old, new).into_iter().for_each(|(key, old, new)| collect(format!("{path}.{key}"), old, new, keys));
            true
        }
        _ => false,
    };
    if !is_same {
        keys.push(path);
    }
}
