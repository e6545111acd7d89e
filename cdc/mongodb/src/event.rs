//! An event of a change stream.

use change::TableName;
use change::document::ID_FIELD;

use crate::cluster_time::ClusterTime;
use crate::elements::{self, DOCUMENT, Malformed, Value};
use crate::token::Token;

/// Those that change no document.
const UNIMPORTANT: [&str; 14] = [
    "abortIndexBuild",
    "createIndexes",
    "dropDatabase",
    "dropIndexes",
    "endOfTransaction",
    "invalidate",
    "migrateChunkToNewShard",
    "migrateLastChunkFromShard",
    "refineCollectionShardKey",
    "reshardBegin",
    "reshardCollection",
    "reshardDoneCatchUp",
    "shardCollection",
    "startIndexBuild",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Insert,
    Update,
    Replace,
    Delete,
    Create,
    Modify,
    Drop,
    Rename,
    Unimportant,
    Unknown,
}

#[derive(Clone, Copy, Default)]
pub struct Event<'a> {
    pub token: Token<'a>,
    pub operation: &'a str,
    pub time: ClusterTime,
    pub wall_time_ms: i64,
    /// Its database and collection.
    pub namespace: Option<Value<'a>>,
    pub renamed_to: Option<Value<'a>>,
    /// The `_id`, and in a sharded collection the shard key too.
    pub document_key: Option<Value<'a>>,
    pub document: Option<Value<'a>>,
    pub old_document: Option<Value<'a>>,
    pub update: Option<Value<'a>>,
    /// The options of a collection that is created or modified.
    pub options: Option<Value<'a>>,
    session: Option<Value<'a>>,
    transaction_number: Option<i64>,
    /// Set for a fragment of an event that is too large to be sent whole: whether it is the last.
    pub is_last_fragment: Option<bool>,
}

impl<'a> Event<'a> {
    pub fn read(event: Value<'a>) -> Result<Self, Malformed> {
        let mut this = Self::default();
        let mut fields = event.elements();
        while let Some((name, value)) = fields.read()? {
            let document = Some(value).filter(|value| value.kind == DOCUMENT);
            match name {
                b"_id" => this.token = Token::read(value)?,
                b"operationType" => this.operation = value.text().ok_or(Malformed)?,
                b"clusterTime" => this.time = value.time().ok_or(Malformed)?,
                b"wallTime" => this.wall_time_ms = value.integer().ok_or(Malformed)?,
                b"ns" => this.namespace = document,
                b"to" => this.renamed_to = document,
                b"documentKey" => this.document_key = document,
                b"fullDocument" => this.document = document,
                b"fullDocumentBeforeChange" => this.old_document = document,
                b"updateDescription" => this.update = document,
                b"operationDescription" => this.options = document,
                b"lsid" => this.session = document,
                b"txnNumber" => this.transaction_number = value.integer(),
                b"splitEvent" => this.is_last_fragment = Some(value.get("fragment") == value.get("of")),
                _ => {}
            }
        }
        Ok(this)
    }

    pub fn kind(&self) -> Kind {
        match self.operation {
            "insert" => Kind::Insert,
            "update" => Kind::Update,
            "replace" => Kind::Replace,
            "delete" => Kind::Delete,
            "create" => Kind::Create,
            "modify" => Kind::Modify,
            "drop" => Kind::Drop,
            "rename" => Kind::Rename,
            other if UNIMPORTANT.contains(&other) => Kind::Unimportant,
            _ => Kind::Unknown,
        }
    }

    pub fn id(&self) -> Result<Value<'a>, Malformed> {
        self.document_key.or(self.document).and_then(|key| key.get(ID_FIELD)).ok_or(Malformed)
    }

    /// Its session, and its transaction's number in that.
    pub fn transaction(&self) -> Option<(Value<'a>, i64)> {
        self.session.zip(self.transaction_number)
    }
}

pub fn name_of(namespace: Option<Value<'_>>) -> Result<TableName, Malformed> {
    let part = |name| namespace.and_then(|namespace| namespace.get(name)?.text_bytes()).map(String::from_utf8_lossy);
    Ok(TableName::new(part("db").ok_or(Malformed)?, part("coll").unwrap_or_default()))
}

/// The event of these fragments. It has the token of the last, from which a stream goes on after all of them.
pub fn joined(fragments: &[Vec<u8>]) -> Vec<u8> {
    let fields = fragments.iter().flat_map(|fragment| Value::document(fragment).elements());
    elements::document(fields.filter(|(name, _)| *name != b"splitEvent"))
}
