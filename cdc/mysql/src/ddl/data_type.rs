//! A column's type, under all the names that servers accept for it.

use super::lexer::Token;
use super::parser::{MAX_LABELS, Parsed, Parser};
use super::query::Mode;
use super::syntax::TypeSpec;
use crate::catalog::{Figures, SqlType, charset};

const MAX_FLOAT_PRECISION_BITS: u32 = 24;
const DEFAULT_DECIMAL_PRECISION: u32 = 10;
const DEFAULT_VECTOR_DIMENSIONS: u32 = 2048;

const BINARY_COLLATION: &str = "bin";

impl Parser<'_> {
    pub(super) fn data_type(&mut self) -> Parsed<TypeSpec> {
        let mut oracle = self.session.has(Mode::Oracle);
        let mut maxdb = self.session.has(Mode::Maxdb);
        if self.peek() == Token::Symbol(b'.') {
            let schema = self.option_value()?;
            oracle = schema == "oracle_schema";
            maxdb = schema == "maxdb_schema";
            self.advance();
        }
        let start = self.clone();
        let national = self.eat("NATIONAL") || self.token.is_any(&["NCHAR", "NVARCHAR"]);
        let keyword = self.name()?.to_ascii_uppercase();
        let name = self.full_type_name(&keyword);
        let mut labels = Vec::new();
        let mut figures = Figures::default();
        if matches!(name, "ENUM" | "SET") {
            labels =
                self.group(MAX_LABELS, |parser| parser.string().map_or_else(|| parser.unexpected("a label"), Ok))?;
        } else if self.at(b'(') {
            let numbers = self.group(2, Self::integer)?;
            figures.width = numbers.first().copied();
            figures.scale = numbers.get(1).copied();
        }
        let name = match name {
            "REAL" if self.session.has(Mode::RealAsFloat) => "FLOAT",
            "DATE" if oracle => "DATETIME",
            "TIMESTAMP" if maxdb => "DATETIME",
            "BLOB" if self.session.has(Mode::Oracle) && figures.width.is_none() => "LONGBLOB",
            "NUMBER" if figures.width.is_none() => "DOUBLE",
            "JSON" if self.session.is_mariadb() => "LONGTEXT",
            other => other,
        };
        let Some(base) = number_type(name, &mut figures).or_else(|| other_type(name, figures.width)) else {
            return start.unexpected("a type that logweir knows");
        };
        let charset = match keyword.as_str() {
            "JSON" => Some("utf8mb4"),
            _ => national.then_some("utf8mb3"),
        };
        let collation = (keyword == "JSON").then(|| BINARY_COLLATION.to_owned());
        Ok(TypeSpec { base, labels, charset: charset.map(str::to_owned), collation, keyword, figures })
    }

    /// Takes the rest of a type's name of several words, and gives its one-word synonym.
    fn full_type_name<'k>(&mut self, keyword: &'k str) -> &'k str {
        match keyword {
            "CHAR" | "CHARACTER" | "NCHAR" if self.eat_any(&["VARYING", "VARCHAR", "VARCHARACTER"]) => "VARCHAR",
            "DOUBLE" if self.eat("PRECISION") => "DOUBLE",
            "LONG" if self.eat("VARBINARY") => "MEDIUMBLOB",
            "LONG" => {
                self.eat_any(&["VARCHAR", "VARCHARACTER", "CHAR VARYING", "CHARACTER VARYING"]);
                "MEDIUMTEXT"
            }
            other => other,
        }
    }

    /// Takes a word that refines the type, if one comes next. Some may come after the column's other attributes.
    pub(super) fn type_attribute(&mut self, spec: &mut TypeSpec) -> Parsed<bool> {
        if self.eat("UNSIGNED") {
            spec.figures.unsigned = true;
        } else if self.eat("ZEROFILL") {
            spec.figures.unsigned = true;
            spec.figures.zerofill = true;
        } else if self.eat("ASCII") {
            spec.charset = Some("latin1".to_owned());
        } else if self.eat("UNICODE") {
            spec.charset = Some("ucs2".to_owned());
        } else if self.eat("BYTE") {
            spec.charset = Some(charset::BINARY.to_owned());
        } else if self.eat("BINARY") {
            // Here it picks a collation, and leaves the column text.
            spec.collation = Some(BINARY_COLLATION.to_owned());
        } else {
            return Ok(self.eat("SIGNED") || self.charset_clause(&mut spec.charset, &mut spec.collation)?);
        }
        Ok(true)
    }
}

fn small(number: u32) -> u8 {
    u8::try_from(number).unwrap_or(u8::MAX)
}

fn number_type(name: &str, figures: &mut Figures) -> Option<SqlType> {
    let integer = |bytes| SqlType::Integer { bytes, unsigned: false };
    Some(match name {
        "BOOL" | "BOOLEAN" => {
            figures.width = Some(1);
            integer(1)
        }
        "TINYINT" | "INT1" => integer(1),
        "SMALLINT" | "INT2" => integer(2),
        "MEDIUMINT" | "MIDDLEINT" | "INT3" => integer(3),
        "INT" | "INTEGER" | "INT4" => integer(4),
        "BIGINT" | "INT8" | "SERIAL" => integer(8),
        "DECIMAL" | "DEC" | "NUMERIC" | "FIXED" | "NUMBER" => SqlType::Decimal {
            precision: small(figures.width.filter(|&width| width > 0).unwrap_or(DEFAULT_DECIMAL_PRECISION)),
            scale: small(figures.scale.unwrap_or(0)),
        },
        "FLOAT" | "FLOAT4" if figures.scale.is_none() => match figures.width.take() {
            Some(bits) if bits > MAX_FLOAT_PRECISION_BITS => SqlType::Double,
            _ => SqlType::Float,
        },
        "FLOAT" | "FLOAT4" => SqlType::Float,
        "DOUBLE" | "FLOAT8" | "REAL" => SqlType::Double,
        _ => return None,
    })
}

fn other_type(name: &str, size: Option<u32>) -> Option<SqlType> {
    let length = size.unwrap_or(1);
    let digits = small(size.unwrap_or(0));
    Some(match name {
        "BIT" => SqlType::Bit { bits: small(length.max(1)) },
        "CHAR" | "CHARACTER" | "NCHAR" => SqlType::Char { length },
        "VARCHAR" | "VARCHARACTER" | "NVARCHAR" | "VARCHAR2" => SqlType::VarChar { length },
        "BINARY" => SqlType::Binary { length },
        "VARBINARY" | "RAW" => SqlType::VarBinary { length },
        "TINYTEXT" => SqlType::Text { length_bytes: 1 },
        "TEXT" => SqlType::Text { length_bytes: 2 },
        "MEDIUMTEXT" => SqlType::Text { length_bytes: 3 },
        "LONGTEXT" | "CLOB" => SqlType::Text { length_bytes: 4 },
        "TINYBLOB" => SqlType::Blob { length_bytes: 1 },
        "BLOB" => SqlType::Blob { length_bytes: 2 },
        "MEDIUMBLOB" => SqlType::Blob { length_bytes: 3 },
        "LONGBLOB" => SqlType::Blob { length_bytes: 4 },
        "ENUM" => SqlType::Enum { labels: Vec::new() },
        "SET" => SqlType::Set { labels: Vec::new() },
        "JSON" => SqlType::Json,
        "YEAR" | "SQL_TSI_YEAR" => SqlType::Year,
        "DATE" => SqlType::Date,
        "TIME" => SqlType::Time { digits },
        "DATETIME" => SqlType::DateTime { digits },
        "TIMESTAMP" => SqlType::Timestamp { digits },
        "GEOMETRY" | "POINT" | "LINESTRING" | "POLYGON" | "MULTIPOINT" | "MULTILINESTRING" | "MULTIPOLYGON" => {
            SqlType::Geometry { shape: name.to_owned() }
        }
        "GEOMETRYCOLLECTION" | "GEOMCOLLECTION" => SqlType::Geometry { shape: "GEOMETRYCOLLECTION".to_owned() },
        "VECTOR" => SqlType::Vector { dimensions: size.unwrap_or(DEFAULT_VECTOR_DIMENSIONS) },
        "UUID" => SqlType::Uuid,
        "INET4" => SqlType::Inet4,
        "INET6" => SqlType::Inet6,
        _ => return None,
    })
}
