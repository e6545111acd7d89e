//! Which collections are captured, and what each is as a table.

use std::borrow::Cow;
use std::sync::Arc;

use bson::rawdoc;
use capture::digest;
use change::document::{Documents, ID_FIELD, KEY};
use change::{Column, ColumnId, ColumnType, Content, TableId, TableName, TableSchema};
use events::route::{ColumnOptions, FieldPlace, FieldRules};
use ring::digest::SHA256;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::client::{Connection, Error};
use crate::dialect::ENGINE;
use crate::elements::{Malformed, Value};
use crate::options::{Completion, OldDocuments};
use crate::spelling::Spelling;
use crate::update::shown;

const SERVERS_DATABASES: [&str; 3] = ["admin", "config", "local"];

/// What is stored of a captured collection. One that was dropped stays, as an empty one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Collection {
    pub name: TableName,
    /// Whether the server keeps each document as it was before a change.
    pub has_images: bool,
    /// Those under which rules may name its fields.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<TableName>,
}

/// Whether it is the server's own, or one that a command fills and then renames.
pub fn is_internal(name: &TableName) -> bool {
    let collection = name.table.as_str();
    let (first, rest) = collection.split_once('.').unwrap_or((collection, ""));
    let is_being_copied = first.len() == "tmp12345".len()
        && first.starts_with("tmp")
        && (rest == "renameCollection" || rest.starts_with("convertToCapped."));
    SERVERS_DATABASES.contains(&name.namespace.as_str())
        || ["system.", "enxcol_.", "tmp.agg_out.", "tmp.mr."].iter().any(|start| collection.starts_with(start))
        || is_being_copied
}

pub fn is_selected(options: &Options, name: &TableName) -> bool {
    !is_internal(name)
        && selects_database(options, &name.namespace)
        && options.source.records.tables.selects(&name.to_string())
}

/// By its name, since whatever comes to have that goes to the same topic.
pub fn id_of(name: &TableName) -> TableId {
    TableId(digest(name))
}

fn selects_database(options: &Options, database: &str) -> bool {
    options.url.database.as_ref().is_none_or(|only| only == database) && options.records.databases.selects(database)
}

/// Reads the options that a collection was created or modified with.
pub fn has_images(options: Value<'_>) -> Option<bool> {
    options.at(&["changeStreamPreAndPostImages", "enabled"]).map(Value::is_true)
}

/// What the selected databases have now.
#[derive(Default)]
pub struct Listing {
    pub selected: Vec<Collection>,
    pub left_out: Vec<TableName>,
    /// Selected views and time series, of which a change stream says nothing.
    pub unwatchable: Vec<TableName>,
    /// The databases that the change stream covers, and the source leaves out.
    pub other_databases: Vec<String>,
}

impl Listing {
    pub async fn read(options: &Options, connection: &mut Connection) -> Result<Self, Error> {
        let mut listing = Self::default();
        let databases = match &options.url.database {
            Some(database) => vec![database.clone()],
            None => {
                let command = rawdoc! {"listDatabases": 1, "nameOnly": true, "authorizedDatabases": true};
                let reply = connection.command("admin", command).await?;
                let listed = reply.get("databases").into_iter().flat_map(Value::items);
                listed.filter_map(|database| Some(database.get("name")?.text()?.to_owned())).collect()
            }
        };
        for database in databases.into_iter().filter(|name| !SERVERS_DATABASES.contains(&name.as_str())) {
            if !selects_database(options, &database) {
                listing.other_databases.push(database);
                continue;
            }
            let command = rawdoc! {"listCollections": 1};
            connection.for_each(&database, command, |listed| listing.add(options, &database, listed)).await?;
        }
        listing.selected.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(listing)
    }

    fn add(&mut self, options: &Options, database: &str, listed: Value<'_>) {
        let text = |name| listed.get(name).and_then(Value::text).unwrap_or_default();
        let name = TableName::new(database, text("name"));
        match is_selected(options, &name) {
            _ if is_internal(&name) => {}
            false => self.left_out.push(name),
            true if text("type") != "collection" => self.unwatchable.push(name),
            true => {
                let has_images = listed.get("options").and_then(has_images).unwrap_or(false);
                self.selected.push(Collection { name, has_images, former_names: Vec::new() });
            }
        }
    }
}

/// A collection's table, and how its documents are stored there.
#[derive(Clone)]
pub struct Table {
    pub schema: TableSchema,
    pub rules: Option<Arc<FieldRules>>,
}

impl Table {
    /// `secret` is known to no client.
    pub fn new(options: &Options, collection: &Collection, columns: &ColumnOptions, secret: u64) -> Self {
        let names = [std::slice::from_ref(&collection.name), &collection.former_names].concat();
        let renames = &options.records.rename_fields;
        // It is stored, and the rules have salts.
        let settings = serde_json::to_vec(&(secret, columns, renames, &names)).unwrap_or_default();
        let fingerprint = digest(&ring::digest::digest(&SHA256, &settings).as_ref());
        let renames = renames.iter().map(|rename| (rename.field.clone(), rename.to.clone())).collect();
        let rules = FieldRules::of_source(columns, renames, names, &format!("{secret:x} {}", options.source.name));
        let shows_before = options.records.before == OldDocuments::Full;
        let documents = Documents { shows_before, rules: rules.as_ref().map_or(0, |_| fingerprint.max(1)) };
        let key = Column { id: Some(ColumnId(0)), nullable: false, ..Column::new(ID_FIELD, ColumnType::Text, "JSON") };
        let document = Column { id: Some(ColumnId(1)), ..Column::new("document", ColumnType::Json, "JSON") };
        let schema = TableSchema {
            engine: ENGINE,
            content: Content::Rows,
            source: options.source.name.clone(),
            name: collection.name.clone(),
            id: Some(id_of(&collection.name)),
            columns: vec![key, document],
            key: vec![KEY],
            database: String::new(),
            partial_before: Completion::of(options) != Completion::Exact && !shows_before,
            plain: None,
            documents: Some(documents),
        };
        Self { schema, rules: rules.map(Arc::new) }
    }

    pub fn key(&self, id: Value<'_>) -> Result<String, Malformed> {
        let key = Spelling::Key.text(id)?;
        Ok(match self.rules.as_ref().map(|rules| rules.key(&key)) {
            Some(Cow::Owned(token)) => token,
            Some(Cow::Borrowed(_)) | None => key,
        })
    }

    pub fn document(&self, document: Value<'_>) -> Result<String, Malformed> {
        let root = FieldPlace::default();
        shown(document, Spelling::Document, self.rules.as_deref().map(|rules| (rules, &root)))
    }
}
