//! PostgreSQL's changes as Debezium's connector for it renders them, and its values as the server compares them.

mod placeholders;
mod source;
mod types;

use change::{Column, Engine, TableName};
use events::comparison::{Collation, Comparison, Folding, Locale};
use events::format::dialect::{ColumnContext, ColumnMapping, Dialect, Placeholders, SourceBlock};
use events::format::{FormatOptions, MissingMode};

use crate::structure::NONDETERMINISTIC;

pub use self::source::WalOrigin;

pub const ENGINE: Engine = Engine::with_source_fields("postgres", source::stored_fields);

/// Types that are stored as text, and that the server does not order as text. Nor does it order ranges so.
const UNORDERED_TYPES: [&str; 4] = ["INET", "CIDR", "UUID", "ISBN"];

pub struct PostgresDialect;

impl Dialect for PostgresDialect {
    fn engine(&self) -> Engine {
        ENGINE
    }

    fn connector_name(&self) -> &'static str {
        "postgresql"
    }

    fn source_block(&self) -> SourceBlock {
        source::BLOCK
    }

    fn map_column(&self, column: &Column, context: ColumnContext<'_>) -> ColumnMapping {
        let ColumnContext { format, numeric_decimals, may_be_missing } = context;
        let (mut schema, codec) = types::column(column, format, numeric_decimals);
        schema.optional |= column.nullable || (may_be_missing && format.missing_values != MissingMode::Invented);
        let schema = schema.with_default(placeholders::default(column, codec));
        let placeholders = Placeholders {
            special: placeholders::special,
            unavailable: placeholders::unavailable(&column.kind, &schema, codec, format),
            invented: (may_be_missing && !schema.optional)
                .then(|| placeholders::invented(&column.kind, &schema, codec)),
        };
        ColumnMapping { schema, codec, placeholders: Some(placeholders) }
    }

    fn omits(&self, column: &Column, format: &FormatOptions) -> bool {
        types::is_omitted(column, format.unknown_types)
    }

    fn comparison(&self, column: &Column) -> Comparison {
        let name = column.type_name.as_str();
        let collation = Collation::new(if name == "CITEXT" { Folding::Lower } else { Folding::None })
            .ignoring_padding(name == "BPCHAR")
            .unordered(UNORDERED_TYPES.contains(&name) || name.ends_with("RANGE"))
            .under(match &column.collation {
                Some(locale) if locale.ends_with(NONDETERMINISTIC) => Locale::Equality,
                Some(_) => Locale::Order,
                None => Locale::Nothing,
            });
        Comparison {
            collation,
            takes_any_day: false,
            has_nan: true,
            rounds_quoted_floats: true,
            orders_by_declaration: true,
        }
    }

    fn old_rows_remedy(&self, table: &TableName) -> String {
        let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        format!(
            "give the source `before: full`, or run `ALTER TABLE {}.{} REPLICA IDENTITY FULL`",
            quoted(&table.namespace),
            quoted(&table.table)
        )
    }
}
