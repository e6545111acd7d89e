//! One value at a time, of every type.

use super::*;

/// A column's declaration, its type code and metadata in a table map, a value in a row image, and the stored value.
pub type Sample = (&'static str, &'static str, &'static str, &'static str);

pub const MYSQL: &[Sample] = &[
    ("TINYINT", "01", "80", "-128"),
    ("SMALLINT UNSIGNED", "02", "ffff", "65535"),
    ("MEDIUMINT", "09", "000080", "-8388608"),
    ("MEDIUMINT UNSIGNED", "09", "ffffff", "16777215"),
    ("INT", "03", "ffffffff", "-1"),
    ("BIGINT UNSIGNED", "08", "ffffffffffffffff", "18446744073709551615"),
    ("FLOAT", "0404", "51069e3f", "1.2345678"),
    ("DOUBLE", "0508", "0100000000000000", "5e-324"),
    ("DECIMAL(10,2)", "f60a02", "7ffffffffe", "-1"),
    ("DECIMAL(10,2)", "f60a02", "85f5e0ff63", "9999999999"),
    (
        "DECIMAL(65,30)",
        "f6411e",
        "7f439eb1ca484078caf1cb3fd0f8a086fffffffffffffffffffffffffffe",
        "-12345678901234567890123456789012345000000000000000000000000000001",
    ),
    ("BIT(9)", "100101", "0100", "256"),
    ("YEAR", "0d", "00", "0"),
    ("YEAR", "0d", "ff", "2155"),
    ("DATE", "0a", "210200", "-719162"),
    ("DATE", "0a", "5dd00f", "19782"),
    ("DATE", "0a", "5dce0f", r#"NULL {"v":"2023-02-29"}"#),
    ("DATE", "0a", "000000", r#"NULL {"v":"0000-00-00"}"#),
    ("TIME(2)", "1302", "7fffffe7", "-250000"),
    ("TIME(2)", "1302", "4b910500", "-3020399000000"),
    ("TIME(3)", "1303", "80c8b81ed2", "45296789000"),
    ("TIME(6)", "1306", "7fffffffffff", "-1"),
    ("DATETIME(6)", "1206", "99027f7efb03d090", "-750000"),
    ("DATETIME(6)", "1206", "80a4020000000000", "-60576249600000000"),
    ("DATETIME(1)", "1201", "99b340a51e32", r#"NULL {"v":"2024-05-00 10:20:30.5"}"#),
    ("TIMESTAMP(2)", "1102", "0000000000", r#"NULL {"v":"0000-00-00 00:00:00.00"}"#),
    ("CHAR(255)", "fecefc", "010061", "a"),
    ("VARCHAR(4) CHARSET latin1", "0f0400", "03808120", "€\u{81} "),
    ("TINYTEXT CHARSET utf16", "fc01", "04d83dde00", "😀"),
    ("BINARY(4)", "fefe04", "01ab", "ab000000"),
    ("VARBINARY(300)", "0f2c01", "0100ab", "ab"),
    ("MEDIUMBLOB", "fc03", "020000ff00", "ff00"),
    ("ENUM('a','b')", "fef701", "02", "b"),
    ("ENUM('a','b')", "fef701", "00", ""),
    ("SET('a','b','c')", "fef801", "05", "a,c"),
    ("SET('a','b','c')", "fef801", "00", ""),
    ("GEOMETRY", "ff04", "0d000000 110f0000010700000000000000", "110f0000010700000000000000"),
    ("VECTOR(1)", "f204", "040000000000803f", "0000803f"),
    ("JSON", "f504", "00000000", "null"),
    (
        "JSON",
        "f504",
        "470000000004004600200001002100010022000100230003000f26000b2c000a34000f3c00646675646179f60403028232\
         0000000000000840ffffffffffffffff0a08000000000086a519",
        r#"{"d": 2.50, "f": 3.0, "u": 18446744073709551615, "day": "2020-02-03"}"#,
    ),
    (
        "JSON",
        "f504",
        "400000000207003f000f19000f23000f27000b2d000b35000400000c3d000b08000000ff5ffeffff0f02cafef60403027ff5\
         00003426f56b0c4348afbc9af2d77a3e010a",
        r#"["-26:00:01.000000", "base64:type15:yv4=", -0.10, 1e15, 0.0000001, null, "\n"]"#,
    ),
];

pub const MARIADB: &[Sample] = &[
    ("TIME", "0b", "590a80", "-3020399000000"),
    ("TIME(2)", "0b", "1200c3a7", "-250000"),
    ("DATETIME", "0c", "77cfd7b8e8110000", "-1000000"),
    ("DATETIME(3)", "0c", "004065edf2fd12", "-750000"),
    ("TIMESTAMP NULL", "07", "01000000", "1000000"),
    ("TIMESTAMP(3) NULL", "07", "0000000101f4", "1500000"),
    // Built here: only MariaDB 11.5 and later reach the year 2106.
    ("TIMESTAMP NULL", "1100", "ffffffff", "4294967295000000"),
    ("UUID", "fefe10", "0f00112233445516778899aabbccddee", "00112233-4455-1677-8899-aabbccddee00"),
    ("INET4", "fefe04", "020102", "1.2.0.0"),
    ("INET6", "fefe10", "020001", "1::"),
    ("BLOB COMPRESSED", "8c02", "02000078", "78"),
    ("VARCHAR(255) COMPRESSED CHARSET latin1", "8d0001", "0000", ""),
];

/// A table of nullable columns without optional metadata, and the event that inserts the samples as one row.
pub fn table_of(flavor: Flavor, samples: &[Sample]) -> (Table, Vec<u8>) {
    let join = |part: &dyn Fn(&Sample) -> &str| samples.iter().map(part).collect::<String>();
    let (codes, metadata) = (join(&|sample| &sample.1[..2]), join(&|sample| &sample.1[2..]));
    let (count, bitmap_bytes) = (samples.len(), samples.len().div_ceil(8));
    let (all, none) = ("ff".repeat(bitmap_bytes), "00".repeat(bitmap_bytes));
    let columns: Vec<_> = (1..).zip(samples).map(|(n, sample)| format!("{} {}", "v".repeat(n), sample.0)).collect();
    let map = format!("0100000000000100 016100 017400 {count:02x} {codes} {:02x} {metadata} {all}", metadata.len() / 2);
    let event = format!("0100000000000100 {count:02x} {all} {none} {}", join(&|sample| sample.2));
    (Table::new(flavor, &format!("({})", columns.join(", ")), &map), hex(&event))
}

#[test]
fn every_type_decodes_to_the_value_that_was_inserted() {
    for (flavor, samples) in [(Flavor::Mysql, MYSQL), (Flavor::Mariadb, MARIADB)] {
        for sample in samples {
            let (table, event) = table_of(flavor, &[*sample]);
            assert_eq!(table.decode(INSERT, &event).unwrap().after.concat().join(" "), sample.3, "{sample:?}");
        }
    }
}

#[test]
fn values_that_their_type_rules_out_are_refused_with_the_column() {
    for (declaration, logged, value) in [
        ("ENUM('a','b')", "fef701", "03"),
        ("SET('a','b')", "fef801", "04"),
        ("DECIMAL(2,0)", "f60200", "e4"),
        ("JSON", "f504", "01000000 63"),
    ] {
        let (table, event) = table_of(Flavor::Mysql, &[(declaration, logged, value, "")]);
        let error = table.decode(INSERT, &event).unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(DecodeError::Value { column, .. }) if column == "v"), "{error}");
    }
}

#[test]
fn a_definition_of_another_type_or_size_never_gets_a_decoder() {
    let logged_as = |declaration| MYSQL.iter().find(|sample| sample.0 == declaration).unwrap().1;
    for (logged, defined) in [
        ("INT", "MEDIUMINT"),
        ("INT", "FLOAT"),
        ("DECIMAL(10,2)", "DECIMAL(10,3)"),
        ("TIME(2)", "TIME(1)"),
        ("DATETIME(6)", "TIMESTAMP(6)"),
        ("BIT(9)", "BIT(10)"),
        ("CHAR(255)", "VARCHAR(255)"),
        ("VARCHAR(4) CHARSET latin1", "VARCHAR(4) CHARSET utf8mb4"),
        ("MEDIUMBLOB", "BLOB"),
        ("SET('a','b','c')", "ENUM('a','b','c')"),
        ("JSON", "LONGTEXT"),
    ] {
        let (table, _) = table_of(Flavor::Mysql, &[(defined, logged_as(logged), "", "")]);
        assert!(matches!(table.decoder(), Err(Mismatch::Column { .. })), "{logged} as {defined}");
    }
}
