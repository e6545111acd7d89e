//! Turns a column as it was typed into the column that the server makes of it.

use change::DefaultValue;

use super::definition::{Incidental, Spelling};
use super::{ColumnDef, Figures, SqlDialect, SqlType, charset, default};
use crate::ddl::Session;
use crate::ddl::syntax::{ColumnSpec, DEFAULT_CHARSET, Literal, TypeSpec};
use crate::ddl::text::{Encoder, decode_padded};

/// What a statement is interpreted in.
pub struct Context<'a> {
    pub session: Session<'a>,
    pub dialect: &'a SqlDialect,
    pub database_charset: &'a str,
    pub database_collation: Option<&'a str>,
}

const MYSQL_MAX_VARCHAR_BYTES: u64 = 65_535;
const MARIADB_MAX_VARCHAR_BYTES: u64 = 65_532;

impl ColumnDef {
    /// `converting` says that `CONVERT TO` imposes the table's character set, even on a column that names another.
    pub(super) fn resolve(spec: &ColumnSpec, table_charset: &str, converting: bool, context: &Context<'_>) -> Self {
        let typed = &spec.data_type;
        let named = typed.charset.as_deref().filter(|&name| name != DEFAULT_CHARSET);
        let charset = named.filter(|&name| !converting || name == charset::BINARY).unwrap_or(table_charset);
        let mut column = Self::new(&spec.name, sized_type(typed, charset));
        column.figures = normal_figures(typed, context);
        column.set_charset(charset, context);
        column.auto_increment = spec.auto_increment;
        column.generated = spec.generated;
        column.on_update = spec.on_update;
        column.hidden = spec.period_role;
        column.invisible = spec.invisible;
        column.compressed = spec.compressed;
        column.spelling =
            Incidental(Spelling { keyword: typed.keyword.clone(), length: typed.figures.width, default: None });
        let is_old_timestamp = matches!(column.sql_type, SqlType::Timestamp { .. })
            && !context.session.explicit_timestamp_defaults
            && !(spec.generated && context.session.is_mariadb());
        column.nullable = spec.nullable.unwrap_or(!is_old_timestamp) && spec.period_role.is_none();
        if let Some(literal) = &spec.default {
            column.set_default(literal, context);
        }
        column
    }

    /// Takes the collation that was typed, or else that of the character set that was, or else the table's.
    pub(super) fn collate(&mut self, typed: &TypeSpec, of_table: Option<&str>, context: &Context<'_>) {
        let Some(charset) = &self.charset else { return };
        self.collation = match (&typed.collation, typed.charset.as_deref()) {
            (Some(collation), _) => Some(collation.clone()),
            (None, None | Some(DEFAULT_CHARSET)) => of_table.map(str::to_owned),
            (None, Some(_)) => context.dialect.default_collation(charset),
        };
    }

    /// `CONVERT TO CHARACTER SET` keeps the number of characters that a column holds, so it can widen a `TEXT`.
    pub(super) fn convert(&mut self, to: &str, context: &Context<'_>) {
        let Some(from) = self.charset.clone().filter(|from| from != charset::BINARY && from != to) else { return };
        let mut encoder = Encoder::new(&from);
        if let SqlType::Enum { labels } | SqlType::Set { labels } = &mut self.sql_type {
            // Servers keep the bytes of the labels, and read them in the new character set.
            labels.iter_mut().for_each(|label| *label = decode_padded(to, &encoder.encode(label)));
        }
        let bytes = self.capacity() * charset::max_character_bytes(to);
        if let SqlType::Text { length_bytes } = &mut self.sql_type {
            *length_bytes = prefix_bytes(bytes);
        }
        self.set_charset(to, context);
        if let (None, Some(DefaultValue::Text(text))) = (&self.charset, &self.default) {
            let bytes = encoder.encode(text);
            self.default = Some(DefaultValue::Bytes(match self.sql_type {
                SqlType::Binary { length } => default::padded(bytes, length),
                _ => bytes,
            }));
        }
    }

    /// Under `CONVERT TO`, MySQL sizes a redefined `TEXT` or `BLOB` by the old column, whatever size was typed.
    pub(super) fn size_like(&mut self, old: &Self) {
        let bytes = old.capacity() * self.charset.as_deref().map_or(1, charset::max_character_bytes);
        if let SqlType::Text { length_bytes } | SqlType::Blob { length_bytes } = &mut self.sql_type {
            *length_bytes = prefix_bytes(bytes);
        }
    }

    /// How many characters `CONVERT TO` takes the column to hold.
    fn capacity(&self) -> u64 {
        let size = match self.sql_type {
            SqlType::Text { length_bytes } | SqlType::Blob { length_bytes } => (1 << (8 * length_bytes.min(4))) - 1,
            SqlType::Json | SqlType::Geometry { .. } => u32::MAX.into(),
            SqlType::Char { length }
            | SqlType::VarChar { length }
            | SqlType::Binary { length }
            | SqlType::VarBinary { length } => length.into(),
            _ => 0,
        };
        size / self.charset.as_deref().map_or(1, charset::max_character_bytes)
    }

    fn set_charset(&mut self, name: &str, context: &Context<'_>) {
        let limit = if context.session.is_mariadb() { MARIADB_MAX_VARCHAR_BYTES } else { MYSQL_MAX_VARCHAR_BYTES };
        let bytes = |length: u32| u64::from(length) * charset::max_character_bytes(name);
        // Outside strict mode, a VARCHAR that is too long becomes a TEXT.
        match self.sql_type {
            SqlType::VarChar { length } if bytes(length) > limit => {
                self.sql_type = SqlType::Text { length_bytes: prefix_bytes(bytes(length)) };
            }
            SqlType::VarBinary { length } if u64::from(length) > limit => {
                self.sql_type = SqlType::Blob { length_bytes: prefix_bytes(length.into()) };
            }
            _ => {}
        }
        if name == charset::BINARY {
            match self.sql_type {
                SqlType::Char { length } => self.sql_type = SqlType::Binary { length },
                SqlType::VarChar { length } => self.sql_type = SqlType::VarBinary { length },
                SqlType::Text { length_bytes } => self.sql_type = SqlType::Blob { length_bytes },
                _ => {}
            }
        }
        let is_text = matches!(
            self.sql_type,
            SqlType::Char { .. }
                | SqlType::VarChar { .. }
                | SqlType::Text { .. }
                | SqlType::Enum { .. }
                | SqlType::Set { .. }
        );
        self.charset = is_text.then(|| name.to_owned());
    }
}

/// The smallest length prefix that counts `bytes`.
fn prefix_bytes(bytes: u64) -> u8 {
    (1..4).find(|prefix| bytes >> (8 * prefix) == 0).unwrap_or(4)
}

fn sized_type(typed: &TypeSpec, charset: &str) -> SqlType {
    let mut encoder = Encoder::new(charset);
    let labels = typed.labels.iter().map(|literal| encoder.stored(label(literal, charset))).collect();
    match (&typed.base, typed.figures.width.map(u64::from)) {
        (SqlType::Integer { bytes, .. }, _) => SqlType::Integer { bytes: *bytes, unsigned: typed.figures.unsigned },
        (SqlType::Text { .. }, Some(length @ 1..)) => {
            SqlType::Text { length_bytes: prefix_bytes(length * charset::max_character_bytes(charset)) }
        }
        (SqlType::Blob { .. }, Some(length @ 1..)) => SqlType::Blob { length_bytes: prefix_bytes(length) },
        (SqlType::Enum { .. }, _) => SqlType::Enum { labels },
        (SqlType::Set { .. }, _) => SqlType::Set { labels },
        (other, _) => other.clone(),
    }
}

fn label(literal: &Literal, charset: &str) -> String {
    let text = default::text(literal, Some(charset)).unwrap_or_default();
    if charset == charset::BINARY { text } else { text.trim_end_matches(' ').to_owned() }
}

/// MySQL forgets most display widths, and MariaDB supplies those that are missing.
fn normal_figures(typed: &TypeSpec, context: &Context<'_>) -> Figures {
    let Figures { width, unsigned, zerofill, .. } = typed.figures;
    let is_mariadb = context.session.is_mariadb();
    match typed.base {
        SqlType::Integer { bytes, .. } => {
            let usual = match bytes {
                1 => 3,
                2 => 5,
                3 => 8,
                4 => 10,
                _ => 20,
            } + u32::from(!unsigned && bytes < 8);
            let width = width.filter(|&width| width > 0).unwrap_or(usual);
            let is_kept = is_mariadb || zerofill || (bytes == 1 && width == 1 && !unsigned);
            Figures { width: is_kept.then_some(width), scale: None, unsigned, zerofill }
        }
        SqlType::Decimal { .. } => Figures { unsigned, zerofill, ..Figures::default() },
        SqlType::Float | SqlType::Double => typed.figures,
        _ => Figures::default(),
    }
}
