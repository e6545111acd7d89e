//! How the rows of one version of a table take part in cascades.

use std::sync::Arc;

use capture::{ChangeBuffer, RowPlan, Wanted, digest};
use change::{Cell, TableSchema};

use crate::catalog::{Reference, SqlType, TableDef};

/// One cascading key of a child.
pub(crate) struct Link {
    /// Keeps its hashes apart from those of other keys. It changes when they would.
    pub seed: u64,
    pub columns: Vec<usize>,
    /// For each of them that is text, its character set and its collation.
    pub collations: Vec<Option<(String, String)>>,
}

pub(crate) struct Form {
    pub definition: Arc<TableDef>,
    pub schema: TableSchema,
    pub label: String,
    pub is_read: bool,
    /// The columns that the keys of its children refer to.
    pub referenced: Vec<usize>,
    /// In the order of [`TableDef::cascading_keys`].
    pub links: Vec<Link>,
    /// `None` unless its rows are kept.
    pub plan: Option<Arc<RowPlan>>,
    /// Empty for a table without a key, whose equal rows are counted.
    pub identity: Vec<usize>,
    /// The columns whose changes alone give no event.
    pub unseen: Vec<usize>,
    generated: Vec<usize>,
    /// Its `CHAR` columns, which lose their trailing spaces.
    padded: Vec<usize>,
}

impl Link {
    fn new(definition: &TableDef, schema: &TableSchema, reference: &Reference) -> Option<Self> {
        let columns = definition.places_of(&reference.columns)?;
        let shown: Vec<_> = definition.columns.iter().filter(|column| column.hidden.is_none()).collect();
        let collation = |place: &usize| match &shown.get(*place)?.charset {
            Some(charset) => Some(Some((charset.clone(), schema.columns[*place].collation.clone()?))),
            None => Some(None),
        };
        let collations: Vec<_> = columns.iter().map(collation).collect::<Option<_>>()?;
        let forms = columns
            .iter()
            .map(|place| (schema.columns[*place].id, schema.columns[*place].kind.data_type().to_string()));
        Some(Self { seed: digest(&(schema.id, Vec::from_iter(forms), &collations)), columns, collations })
    }
}

impl Form {
    pub fn new(
        definition: Arc<TableDef>,
        schema: TableSchema,
        is_read: bool,
        referenced: Vec<usize>,
        buffer: &ChangeBuffer,
    ) -> Self {
        let links = definition.cascading_keys().map(|(_, reference)| Link::new(&definition, &schema, reference));
        let links: Vec<_> = links.collect::<Option<_>>().unwrap_or_default();
        let identity = definition.row_identity();
        // Of a table that is not captured, no more is stored than a cascade needs on its way through.
        let is_needed = |place: &usize| {
            is_read
                || [&identity, &referenced]
                    .into_iter()
                    .chain(links.iter().map(|link| &link.columns))
                    .any(|it| it.contains(place))
        };
        let columns: Vec<_> = (0..schema.columns.len()).filter(is_needed).collect();
        let key = if identity.is_empty() { columns.clone() } else { identity.clone() };
        let mut seeds: Vec<_> = links.iter().map(|link| link.seed).collect();
        seeds.sort_unstable();
        let wanted = Wanted { key, columns, has_all_rows: true, links: digest(&seeds) };
        let plan = if links.is_empty() { None } else { buffer.plan_rows(&schema, wanted) };
        // Rows that are counted together must have the same links.
        let hides_link =
            |plan: &RowPlan| links.iter().flat_map(|link| &link.columns).any(|place| plan.is_hidden(*place));
        let plan = plan.filter(|plan| !identity.is_empty() || !hides_link(plan));
        let shown = || definition.columns.iter().filter(|column| column.hidden.is_none()).enumerate();
        let generated = shown().filter(|(_, column)| column.generated).map(|(place, _)| place).collect();
        let padded =
            shown().filter(|(_, it)| matches!(it.sql_type, SqlType::Char { .. })).map(|(place, _)| place).collect();
        let label = schema.name.to_string();
        let unseen = buffer.options.unseen_columns(&schema);
        Self { definition, schema, label, is_read, referenced, links, plan, identity, unseen, generated, padded }
    }

    /// A row after InnoDB has given some of its columns these values.
    pub fn updated(&self, old: &[Cell], values: impl Iterator<Item = (usize, Cell)>) -> Vec<Cell> {
        let mut new = old.to_vec();
        // Only the server can work these out, and they may follow from the others.
        self.generated.iter().for_each(|place| new[*place] = Cell::Unknown);
        for (place, mut value) in values {
            if let Cell::Value(text) = &mut value
                && self.padded.contains(&place)
            {
                text.truncate(text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1));
            }
            new[place] = value;
        }
        new
    }
}
