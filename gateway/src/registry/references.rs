//! Parses a schema together with those that it refers to.

use std::collections::HashSet;

use events::format::SchemaKind;

use super::catalog::{Reference, SchemaCatalog, Stored};
use super::schema::{Parsed, Schema, Source};
use super::{Error, Result};

/// Of a schema together with all that it refers to.
pub const SCHEMA_MAX_BYTES: usize = 8 << 20;
const REFERENCES_MAX_DEPTH: usize = 64;

struct Gathering<'a> {
    catalog: &'a SchemaCatalog,
    source: Source<'a>,
    followed: HashSet<i32>,
    named: HashSet<(&'a str, i32)>,
    size_bytes: usize,
}

impl SchemaCatalog {
    /// Fills in `referred` first.
    pub(super) fn parse(&self, source: Source<'_>) -> Result<Schema> {
        let references = source.references;
        let size_bytes = source.text.len();
        let mut gathering =
            Gathering { catalog: self, source, followed: HashSet::new(), named: HashSet::new(), size_bytes };
        gathering.follow(references, 0).and_then(|()| gathering.source.parse()).map_err(Error::InvalidSchema)
    }

    pub(super) fn parse_stored(&self, stored: &Stored) -> Result<Schema> {
        self.parse(Source {
            kind: stored.kind,
            text: &stored.text,
            references: &stored.references,
            ..Source::default()
        })
    }

    /// For Protobuf, its descriptor in base64. The other kinds have only their text.
    pub fn serialized(&self, stored: &Stored) -> Result<String> {
        match (stored.kind == SchemaKind::Protobuf).then(|| self.parse_stored(stored)).transpose()? {
            Some(Schema { parsed: Parsed::Protobuf(schema), .. }) => schema.serialized().map_err(Error::InvalidSchema),
            _ => Ok(stored.text.clone()),
        }
    }
}

impl<'a> Gathering<'a> {
    fn follow(&mut self, references: &'a [Reference], depth: usize) -> std::result::Result<(), String> {
        if depth > REFERENCES_MAX_DEPTH {
            return Err(format!("its references are more than {REFERENCES_MAX_DEPTH} deep"));
        }
        for Reference { name, subject, version } in references {
            let missing = |_| format!("it refers to version {version} of '{subject}': register that first");
            let id = self.catalog.version(subject, Some(*version), true).map_err(missing)?.1.id;
            let stored = self.catalog.schema(id).map_err(missing)?;
            if stored.kind != self.source.kind {
                let [theirs, own] = [stored.kind, self.source.kind].map(SchemaKind::name);
                return Err(format!("it refers to version {version} of '{subject}', which is {theirs}, not {own}"));
            }
            let is_first = self.followed.insert(id);
            if is_first {
                self.follow(&stored.references, depth + 1)?;
            }
            // Avro makes no use of a reference's name.
            if self.named.insert((name, id)) && (is_first || stored.kind != SchemaKind::Avro) {
                self.size_bytes += stored.text.len();
                self.source.referred.push((name, &stored.text));
            }
        }
        match self.size_bytes > SCHEMA_MAX_BYTES {
            true => Err(format!("with its references it has more than {SCHEMA_MAX_BYTES} bytes")),
            false => Ok(()),
        }
    }
}
