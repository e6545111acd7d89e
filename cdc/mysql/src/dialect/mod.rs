//! The changes of MySQL and MariaDB as Debezium's connectors render them, and their values as the servers compare them.

mod collation;
mod source;

use change::{Column, ColumnType, Engine};
use events::comparison::Comparison;
use events::format::codec::Codec;
use events::format::dialect::{ColumnContext, ColumnMapping, Dialect, SourceBlock};
use events::format::schema::Primitive;
use events::format::types;

pub use self::source::BinlogOrigin;

/// Which of the two a server is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Mysql,
    Mariadb,
}

impl Dialect for Flavor {
    fn engine(&self) -> Engine {
        let name = match self {
            Self::Mysql => "mysql",
            Self::Mariadb => "mariadb",
        };
        Engine::with_source_fields(name, source::stored_fields)
    }

    fn source_block(&self) -> SourceBlock {
        source::BLOCK
    }

    fn map_column(&self, column: &Column, context: ColumnContext<'_>) -> ColumnMapping {
        let name = column.type_name.as_str();
        // MariaDB has this type, and only its connector knows it.
        let is_uuid = name == "UUID" && context.format.connector != Some(Self::Mysql.engine());
        let (schema, mut codec) = match &column.kind {
            ColumnType::UInt32 if name.starts_with("MEDIUMINT") => (Primitive::Int32.required(), Codec::AsStored),
            ColumnType::Float32 if column.scale.is_some() => (Primitive::Double.required(), Codec::Widened),
            ColumnType::Text if is_uuid => types::named_text("io.debezium.data.Uuid"),
            ColumnType::Geometry => types::geometry(name == "POINT"),
            kind => types::standard(kind, context.format, context.numeric_decimals),
        };
        // A zero date is stored as null, which a `NOT NULL` column cannot be in an event.
        if let Codec::Temporal { required, .. } = &mut codec {
            *required = !column.nullable;
        }
        ColumnMapping::new(column, schema, codec)
    }

    fn comparison(&self, column: &Column) -> Comparison {
        Comparison { collation: collation::of(column), takes_any_day: true, ..Comparison::default() }
    }
}
