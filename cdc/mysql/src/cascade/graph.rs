//! The tables from which a cascade can reach one that is read, and the keys between them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use capture::ChangeBuffer;
use change::{TableName, TableSchema};

use super::Form;
use crate::catalog::{DefinitionCatalog, Reference, ReferentialAction, TableDef};

/// A cascading key, seen from its parent.
pub(crate) struct Edge {
    pub child: TableName,
    /// Its place among the links of the child's form.
    pub link: usize,
    /// `None` if they are not known.
    pub parent_columns: Option<Vec<usize>>,
    pub on_delete: Option<ReferentialAction>,
    pub on_update: Option<ReferentialAction>,
}

pub(crate) struct Node {
    /// `None` if its rows cannot be followed. A cascade from it or to it then brings a repair.
    pub form: Option<Arc<Form>>,
    /// In the order in which InnoDB follows them.
    pub children: Vec<Edge>,
}

#[derive(Default)]
pub(crate) struct Graph {
    nodes: HashMap<TableName, Arc<Node>>,
}

/// What a graph needs to know of a source's tables.
pub(crate) trait Tables {
    fn reads(&self, table: &TableName) -> bool;
    /// `None` if its rows cannot be followed.
    fn followed(&self, table: &TableName) -> Option<&Arc<TableDef>>;
    fn schema_of(&self, table: &TableName, definition: &TableDef) -> TableSchema;
}

/// Each key with its place among its child's, by the child's database and the key's name.
type Keys<'a> = BTreeMap<(&'a str, &'a str, &'a TableName), (usize, &'a Reference)>;

impl Graph {
    /// Forms that have not changed are taken from `self`.
    pub fn rebuilt(&self, catalog: &DefinitionCatalog, tables: &impl Tables, buffer: &ChangeBuffer) -> Self {
        let children = catalog.definitions().filter(|(_, table)| table.cascading_keys().next().is_some());
        let mut unvisited: HashMap<_, _> = children.collect();
        let mut pending: Vec<_> = unvisited.extract_if(|name, _| tables.reads(name)).collect();
        let mut keys_to: HashMap<TableName, Keys> = HashMap::new();
        while let Some((child, definition)) = pending.pop() {
            keys_to.entry(child.clone()).or_default();
            for (link, (name, reference)) in definition.cascading_keys().enumerate() {
                let parent = reference.parent_of(child);
                pending.extend(unvisited.remove_entry(&parent));
                keys_to.entry(parent).or_default().insert((&child.namespace, name, child), (link, reference));
            }
        }
        let node = |(name, keys): (TableName, Keys)| {
            let node = self.node_for(&name, keys, tables, buffer);
            (name, Arc::new(node))
        };
        Self { nodes: keys_to.into_iter().map(node).collect() }
    }

    fn node_for(&self, name: &TableName, keys: Keys, tables: &impl Tables, buffer: &ChangeBuffer) -> Node {
        let definition = tables.followed(name);
        let edge = |((.., child), (link, reference)): ((_, _, &TableName), (usize, &Reference))| Edge {
            child: child.clone(),
            link,
            parent_columns: definition.and_then(|definition| definition.places_of(&reference.parent_columns)),
            on_delete: reference.on_delete,
            on_update: reference.on_update,
        };
        let children: Vec<_> = keys.into_iter().map(edge).collect();
        let referenced: BTreeSet<_> =
            children.iter().filter_map(|edge| edge.parent_columns.clone()).flatten().collect();
        let referenced = Vec::from_iter(referenced);
        let is_read = tables.reads(name);
        let form = definition.map(|definition| match self.form(name) {
            Some(it)
                if Arc::ptr_eq(&it.definition, definition) && it.is_read == is_read && it.referenced == referenced =>
            {
                it.clone()
            }
            _ => {
                Arc::new(Form::new(definition.clone(), tables.schema_of(name, definition), is_read, referenced, buffer))
            }
        });
        Node { form, children }
    }

    pub fn node(&self, table: &TableName) -> Option<&Arc<Node>> {
        self.nodes.get(table)
    }

    pub fn form(&self, table: &TableName) -> Option<&Arc<Form>> {
        self.nodes.get(table)?.form.as_ref()
    }

    pub fn keeps(&self, table: &TableName) -> bool {
        self.form(table).is_some_and(|form| form.plan.is_some())
    }

    pub fn has_unread_tables(&self) -> bool {
        self.nodes.values().any(|node| node.form.as_ref().is_none_or(|form| !form.is_read))
    }

    pub fn forms(&self) -> impl Iterator<Item = &Arc<Form>> {
        self.nodes.values().filter_map(|node| node.form.as_ref())
    }

    /// A table, and all that a cascade can reach from it.
    pub fn reach<'a>(&'a self, table: &'a TableName) -> BTreeSet<&'a TableName> {
        let mut reached = BTreeSet::new();
        let mut pending = vec![table];
        while let Some(table) = pending.pop() {
            if reached.insert(table) {
                pending
                    .extend(self.nodes.get(table).into_iter().flat_map(|node| &node.children).map(|edge| &edge.child));
            }
        }
        reached
    }
}
