//! From an attribute and the server's `pg_type` to a column.

use std::collections::HashMap;

use change::{Column, ColumnType};

use super::builtin::{self, Described};
use super::{array, default};

/// How many domains and arrays may rest on one another. A type that is deeper is text.
const DEPTH_MAX: usize = 256;

/// A column as `pg_attribute` or a Relation message has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub nullable: bool,
    /// What `pg_get_expr` gives.
    pub default: Option<String>,
}

/// The types that are not built in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TypeCatalog(HashMap<u32, Entry>);

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    name: String,
    form: Form,
}

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Base,
    Money {
        scale: i8,
    },
    Enum {
        labels: Vec<String>,
    },
    Domain {
        base: u32,
        modifier: i32,
    },
    Array {
        element: u32,
        delimiter: u8,
    },
    /// A composite, a range or a multirange.
    Opaque,
}

/// Whether [`column`] needs nothing from a [`TypeCatalog`] for this type.
pub fn is_builtin(oid: u32) -> bool {
    builtin::find(oid).is_some()
}

impl TypeCatalog {
    /// Reads the types in `$1`, an `oid[]`, and all that they rest on.
    pub const QUERY: &str = "\
        WITH RECURSIVE wanted(oid) AS (\
            SELECT pg_catalog.unnest($1::pg_catalog.oid[]) \
            UNION SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END \
            FROM wanted JOIN pg_catalog.pg_type t USING (oid)) \
        SELECT t.oid::text, t.typname::text, \
            CASE WHEN t.typtype = 'b' AND t.typinput = 'pg_catalog.array_in'::pg_catalog.regproc THEN 'array' \
                WHEN t.oid = 'pg_catalog.money'::pg_catalog.regtype THEN 'money' ELSE t.typtype::text END, \
            (CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END)::text, \
            CASE WHEN t.typtype = 'd' THEN t.typtypmod::text \
                WHEN t.typtype = 'e' THEN (SELECT pg_catalog.json_agg(e.enumlabel ORDER BY e.enumsortorder)::text \
                    FROM pg_catalog.pg_enum e WHERE e.enumtypid = t.oid) \
                WHEN t.oid = 'pg_catalog.money'::pg_catalog.regtype \
                    THEN pg_catalog.scale(0::pg_catalog.money::numeric)::text \
                ELSE (SELECT e.typdelim::text FROM pg_catalog.pg_type e WHERE e.oid = t.typelem) END \
        FROM wanted JOIN pg_catalog.pg_type t USING (oid)";

    /// Takes the rows of [`Self::QUERY`]. A type whose row makes no sense stays unknown.
    pub fn from_rows(rows: &[Vec<Option<String>>]) -> Self {
        Self(rows.iter().filter_map(|row| entry(row)).collect())
    }

    /// Whether any of the enums has the label.
    pub fn has_label(&self, label: &str) -> bool {
        self.0
            .values()
            .any(|entry| matches!(&entry.form, Form::Enum { labels } if labels.iter().any(|own| own == label)))
    }

    fn name(&self, oid: u32) -> Option<String> {
        match builtin::find(oid) {
            Some((name, is_array)) => Some(format!("{}{name}", if is_array { "_" } else { "" })),
            None => self.0.get(&oid).map(|entry| entry.name.clone()),
        }
    }

    fn is_domain(&self, oid: u32) -> bool {
        self.0.get(&oid).is_some_and(|entry| matches!(entry.form, Form::Domain { .. }))
    }

    fn describe(&self, oid: u32, modifier: i32, depth: usize) -> Described {
        let declared = u32::try_from(modifier).ok();
        if let Some((name, is_array)) = builtin::find(oid) {
            let described = builtin::describe(name, declared);
            return if is_array { list(described, b',', false) } else { described };
        }
        let Some(entry) = self.0.get(&oid).filter(|_| depth < DEPTH_MAX) else { return ColumnType::Other.into() };
        match &entry.form {
            Form::Base => builtin::describe(&entry.name, declared),
            Form::Money { scale } => ColumnType::Money { scale: *scale }.into(),
            Form::Enum { labels } => ColumnType::Enum { labels: labels.clone() }.into(),
            Form::Domain { base, modifier } => self.describe(*base, *modifier, depth + 1),
            Form::Array { element, delimiter } => {
                list(self.describe(*element, modifier, depth + 1), *delimiter, self.is_domain(*element))
            }
            Form::Opaque => ColumnType::Other.into(),
        }
    }
}

fn entry(row: &[Option<String>]) -> Option<(u32, Entry)> {
    let [Some(oid), Some(name), Some(form), Some(inner), detail] = row else { return None };
    let inner = inner.parse().ok()?;
    let detail = detail.as_deref();
    let form = match form.as_str() {
        "b" => Form::Base,
        "money" => Form::Money { scale: detail?.parse().ok().filter(|scale| (0..=10).contains(scale))? },
        "e" => Form::Enum { labels: serde_json::from_str(detail.unwrap_or("[]")).ok()? },
        "d" => Form::Domain { base: inner, modifier: detail?.parse().ok()? },
        "array" => Form::Array { element: inner, delimiter: detail?.bytes().next()? },
        _ => Form::Opaque,
    };
    Some((oid.parse().ok()?, Entry { name: name.clone(), form }))
}

fn list(element: Described, delimiter: u8, of_domain: bool) -> Described {
    let is_nested = matches!(element.kind, ColumnType::List { .. } | ColumnType::Embedding { .. });
    if is_nested || delimiter != array::delimiter(&element.kind) {
        return ColumnType::Other.into();
    }
    Described { kind: ColumnType::List { element: Box::new(element.kind), of_domain }, ..element }
}

/// A type that is unknown, or was dropped since, is stored as its text.
pub fn column(attribute: &Attribute, types: &TypeCatalog) -> Column {
    let Described { kind, length, scale } = types.describe(attribute.type_oid, attribute.modifier, 0);
    let name = types.name(attribute.type_oid).unwrap_or_else(|| "unknown".to_owned());
    let expression = attribute.default.as_deref().filter(|_| !types.is_domain(attribute.type_oid));
    let type_name = match (name.as_str(), expression.is_some_and(|expression| expression.starts_with("nextval("))) {
        ("int2", true) => "smallserial",
        ("int4", true) => "serial",
        ("int8", true) => "bigserial",
        (name, _) => name,
    };
    Column {
        name: attribute.name.clone(),
        id: None,
        former_names: Vec::new(),
        lineage: Default::default(),
        default: expression.and_then(|expression| default::parse(expression, &name, &kind, length)),
        kind,
        nullable: attribute.nullable,
        type_name: type_name.to_uppercase(),
        collation: None,
        length: Some(length),
        scale: Some(scale),
    }
}
