//! The types that are known by their name: PostgreSQL's own, and those of common extensions.

use change::ColumnType;

/// The OID of each type, that of its array, and its name. They are the same on every server.
const BUILTIN: &[(u32, u32, &str)] = &[
    (16, 1000, "bool"),
    (17, 1001, "bytea"),
    (18, 1002, "char"),
    (19, 1003, "name"),
    (20, 1016, "int8"),
    (21, 1005, "int2"),
    (23, 1007, "int4"),
    (25, 1009, "text"),
    (26, 1028, "oid"),
    (114, 199, "json"),
    (142, 143, "xml"),
    (600, 1017, "point"),
    (650, 651, "cidr"),
    (700, 1021, "float4"),
    (701, 1022, "float8"),
    (774, 775, "macaddr8"),
    (829, 1040, "macaddr"),
    (869, 1041, "inet"),
    (1042, 1014, "bpchar"),
    (1043, 1015, "varchar"),
    (1082, 1182, "date"),
    (1083, 1183, "time"),
    (1114, 1115, "timestamp"),
    (1184, 1185, "timestamptz"),
    (1186, 1187, "interval"),
    (1266, 1270, "timetz"),
    (1560, 1561, "bit"),
    (1562, 1563, "varbit"),
    (1700, 1231, "numeric"),
    (2950, 2951, "uuid"),
    (3614, 3643, "tsvector"),
    (3802, 3807, "jsonb"),
    (3904, 3905, "int4range"),
    (3906, 3907, "numrange"),
    (3908, 3909, "tsrange"),
    (3910, 3911, "tstzrange"),
    (3912, 3913, "daterange"),
    (3926, 3927, "int8range"),
];

/// The modifiers of strings and decimals count a value's header.
const HEADER_BYTES: u32 = 4;
const DECIMAL_MAX_PRECISION: u16 = 76;
const SECOND_MAX_DIGITS: u32 = 6;
/// The length that JDBC, and so Debezium, gives a type that has none.
const UNLIMITED: u32 = i32::MAX as u32;

/// The name of a built-in type, or of the elements of a built-in array, and whether it is the array.
pub fn find(oid: u32) -> Option<(&'static str, bool)> {
    BUILTIN.iter().find(|(own, array, _)| [*own, *array].contains(&oid)).map(|(_, array, name)| (*name, *array == oid))
}

/// A type, with the length and the scale that JDBC reports for it.
pub struct Described {
    pub kind: ColumnType,
    pub length: u32,
    pub scale: u32,
}

impl From<ColumnType> for Described {
    fn from(kind: ColumnType) -> Self {
        Self { kind, length: UNLIMITED, scale: 0 }
    }
}

/// A base type. `modifier` is what was declared in parentheses after its name.
pub fn describe(name: &str, modifier: Option<u32>) -> Described {
    let sized = |kind, length, scale| Described { kind, length, scale };
    let digits = modifier.map_or(SECOND_MAX_DIGITS, |digits| digits.min(SECOND_MAX_DIGITS));
    let timed = |kind, whole: u32| sized(kind, if digits == 0 { whole } else { whole + 1 + digits }, digits);
    let declared = modifier.and_then(|modifier| modifier.checked_sub(HEADER_BYTES));
    let digits = digits as u8;
    match name {
        "bool" => sized(ColumnType::Boolean, 1, 0),
        "int2" => sized(ColumnType::Int16, 5, 0),
        "int4" => sized(ColumnType::Int32, 10, 0),
        "int8" => sized(ColumnType::Int64, 19, 0),
        "oid" => sized(ColumnType::UInt32, 10, 0),
        "float4" => sized(ColumnType::Float32, 8, 8),
        "float8" => sized(ColumnType::Float64, 17, 17),
        "numeric" => declared.map_or(sized(ColumnType::Numeric { declared: None }, 0, 0), decimal),
        "char" => sized(ColumnType::Text, 1, 0),
        "bpchar" | "varchar" => sized(ColumnType::Text, declared.unwrap_or(UNLIMITED), 0),
        "bit" if modifier == Some(1) => sized(ColumnType::Boolean, 1, 0),
        "bit" | "varbit" => sized(ColumnType::BitString, modifier.unwrap_or(UNLIMITED), 0),
        "date" => sized(ColumnType::Date, 13, 0),
        "time" => timed(ColumnType::TimeOfDay { digits }, 8),
        "timetz" => timed(ColumnType::ZonedTime, 14),
        "timestamp" => timed(ColumnType::DateTime { digits }, 22),
        "timestamptz" => timed(ColumnType::Timestamp { digits }, 28),
        "interval" => sized(ColumnType::Interval, 49, SECOND_MAX_DIGITS),
        other => without_modifier(other).into(),
    }
}

fn without_modifier(name: &str) -> ColumnType {
    match name {
        "text" | "name" | "citext" | "isbn" | "inet" | "cidr" | "macaddr" | "macaddr8" => ColumnType::Text,
        "int4range" | "int8range" | "numrange" | "daterange" | "tsrange" | "tstzrange" => ColumnType::Text,
        "bytea" => ColumnType::Binary,
        "json" | "jsonb" => ColumnType::Json,
        "uuid" => ColumnType::Uuid,
        "xml" => ColumnType::Xml,
        "tsvector" => ColumnType::TsVector,
        "point" => ColumnType::Point,
        "hstore" => ColumnType::Hstore,
        "ltree" => ColumnType::Ltree,
        "geometry" => ColumnType::Geometry,
        "geography" => ColumnType::Geography,
        "vector" => ColumnType::Embedding { half: false },
        "halfvec" => ColumnType::Embedding { half: true },
        "sparsevec" => ColumnType::SparseEmbedding,
        _ => ColumnType::Other,
    }
}

/// The precision is in the high half, and the scale is a signed number in the low eleven bits.
fn decimal(declared: u32) -> Described {
    let precision = (declared >> 16) as u16;
    let scale = ((declared & 0x7ff) as i16 ^ 0x400) - 0x400;
    let kind = match (1..=DECIMAL_MAX_PRECISION).contains(&precision) && (0..=precision as i16).contains(&scale) {
        true => ColumnType::Decimal { precision: precision as u8, scale: scale as i8 },
        false => ColumnType::Numeric { declared: Some((precision, scale)) },
    };
    Described { kind, length: precision.into(), scale: scale.try_into().unwrap_or(0) }
}
