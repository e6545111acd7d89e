//! Whole events: optional metadata, partial JSON, versioned tables and compression.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::*;

const MIXED: &str = "(y YEAR, b BIT(3), s INT, u INT UNSIGNED, g POINT, v VARCHAR(3) CHARSET latin1, j JSON, \
                     e ENUM('é','?'), w ENUM('a') CHARSET ucs2, f FLOAT, z BINARY(2), c CHAR(3) CHARSET utf16, \
                     eb ENUM('a') CHARSET binary)";

/// With FULL metadata. The second label of `e` is an emoji, which the catalog shows as `?`.
pub fn mixed(flavor: Flavor, definition: &str) -> (Table, u8, Vec<u8>) {
    let (json, charsets, label_charsets) = match flavor {
        Flavor::Mariadb => ("fc", "03053f082e3f36", "0b032d233f"),
        _ => ("f5", "0303083f36", "0b05fcff00233f"),
    };
    let map = format!(
        "6d000000000001000174000161000d0d100303ff0f{json}fefe04fefefe11030004030004f701f70104fe02fe0cf701ff1f0101a0\
         {charsets}070101041b017901620173017501670176016a016501770166017a0163026562{label_charsets}\
         06100202c3a904f09f988001020061010161"
    );
    (Table::new(flavor, definition, &map), 30, hex("6d00000000000100 0200 0d ffff 7f12 02 01 0161 020061"))
}

/// `JSON_SET(j, '$."a b"[last]', 7, '$."a b"[0]', 5)`, then an update of `id` alone.
pub fn partial_json() -> (Table, u8, Vec<u8>) {
    let map = "7300000000000100017400017000 0303f5f5 020404 06";
    let before = |items: &str| {
        let pad = "78".repeat(40);
        format!("02 01000000 4f000000 0002004e0012000300150003000218000c250061206270616403000d00{items}28{pad}")
    };
    let edits = "0102 02 01000000 23000000 000d242e22612062225b6c6173745d03050700 000a242e22612062225b305d03050500";
    let (first, second) = (before("050100050200050300"), before("050500050200050700"));
    let event = format!("7300000000000100 0200 03ffff {first} {edits} {second} 0102 02 02000000 00000000");
    (Table::new(Flavor::Mysql, "(id INT PRIMARY KEY, k JSON, j JSON)", map), 39, hex(&event))
}

/// A compressed insert into a versioned table with a hash column.
pub fn versioned() -> (Table, u8, Vec<u8>) {
    let definition = "(id INT PRIMARY KEY, b TEXT, UNIQUE (b)) WITH SYSTEM VERSIONING";
    let map = "1a000000000001000174000168000503fc111108030206061201014002012d0425026964016209726f775f7374617274\
               07726f775f656e640d44425f524f575f484153485f3108020003";
    let event =
        "1a00000000000100051f814f789c7bc0c4c0c060c4904832c8d68b9061ab4aabffffff3fbf937d9d32433fd020060038de1b36";
    (Table::new(Flavor::Mariadb, definition, map), 166, hex(event))
}

pub fn compressed_column() -> (Table, u8, Vec<u8>) {
    let sample = ("VARCHAR(300) COMPRESSED", "8db104", "080089c84b4c1c1e0000", "");
    let (table, event) = samples::table_of(Flavor::Mariadb, &[sample]);
    (table, INSERT, event)
}

fn decoded((table, event_type, event): (Table, u8, Vec<u8>)) -> Decoded {
    table.decode(event_type, &event).unwrap()
}

#[test]
fn full_metadata_is_counted_as_each_server_counts_it_and_gives_exact_labels() {
    for flavor in [Flavor::Mysql, Flavor::Mariadb] {
        assert_eq!(decoded(mixed(flavor, MIXED)).after[0][7..], ["😀", "a", "NULL", "6100", "a", "NULL"]);
    }
}

pub fn recordings() -> [(Table, u8, Vec<u8>); 5] {
    [mixed(Flavor::Mysql, MIXED), mixed(Flavor::Mariadb, MIXED), partial_json(), versioned(), compressed_column()]
}

#[test]
fn optional_metadata_exposes_a_definition_of_the_same_layout() {
    for (flavor, right, wrong, column) in [
        (Flavor::Mariadb, "s INT", "s INT UNSIGNED", "s"),
        (Flavor::Mariadb, "u INT UNSIGNED", "u INT", "u"),
        (Flavor::Mysql, "s INT", "t INT", "t"),
        (Flavor::Mysql, "s INT", "s INT NOT NULL", "s"),
        (Flavor::Mysql, "CHARSET latin1", "CHARSET ascii", "v"),
        (Flavor::Mariadb, "CHARSET utf16", "CHARSET utf32", "c"),
        (Flavor::Mysql, "BINARY(2)", "CHAR(2) CHARSET latin1", "z"),
        (Flavor::Mysql, "'é','?'", "'è','?'", "e"),
        (Flavor::Mysql, "'é','?'", "'é'", "e"),
        (Flavor::Mysql, "POINT", "POLYGON", "g"),
    ] {
        let mismatch = mixed(flavor, &MIXED.replace(right, wrong)).0.decoder().err();
        assert!(matches!(&mismatch, Some(Mismatch::Column { column: named, .. }) if named == column), "{mismatch:?}");
    }
    let other_key = Table::new(
        Flavor::Mysql,
        "(a INT PRIMARY KEY, b INT NOT NULL)",
        "0100000000000100 016100 017400 02 0303 00 00 080101",
    );
    assert!(matches!(other_key.decoder(), Err(Mismatch::Column { column, .. }) if column == "a"));
    let shorter = mixed(Flavor::Mysql, &MIXED.replace("y YEAR,", "")).0;
    assert_eq!(shorter.decoder().err(), Some(Mismatch::ColumnCount { logged: 13, defined: 12 }));
}

#[test]
fn signs_after_a_year_are_accepted_from_mysql_with_or_without_a_bit_for_it() {
    for (bits, definition, fits) in [
        ("b0", "(y YEAR, a INT, b INT UNSIGNED, c INT UNSIGNED)", true),
        ("60", "(y YEAR, a INT, b INT UNSIGNED, c INT UNSIGNED)", true),
        ("b0", "(y YEAR, a INT, b INT UNSIGNED, c INT)", false),
    ] {
        let map = format!("0100000000000100 016100 017400 04 0d030303 00 0f 0101{bits}");
        assert_eq!(Table::new(Flavor::Mysql, definition, &map).decoder().is_ok(), fits, "{bits} {definition}");
    }
}

#[test]
fn an_image_without_a_column_is_refused_by_name() {
    let table = Table::new(Flavor::Mysql, "(a INT, b INT)", "0100000000000100 016100 017400 02 0303 00 03");
    let error = table.decode(24, &hex("0100000000000100 02 03 01 00 0100000002000000 00 05000000")).unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&DecodeError::PartialImage { column: "b".to_owned() }));
}

#[test]
fn partial_json_gives_whole_documents() {
    let rows = decoded(partial_json());
    let document = format!(r#"{{"a b": [5, 2, 7], "pad": "{}"}}"#, "x".repeat(40));
    assert_eq!(rows.after, [["1", "NULL", &document], ["2", "NULL", &document]]);
    assert_eq!(rows.steps, [Step::Update; 2]);
}

#[test]
fn skipping_and_looking_ahead_keep_their_place_among_the_rows() {
    let table = Table::new(Flavor::Mysql, "(a TINYINT, b TINYINT)", "0100000000000100 016100 017400 02 0101 00 03");
    // (1, NULL) to (NULL, 1), whose values are the same bytes; then (1, 2) to (1, 2).
    let body = hex("0100000000000100 02 03 03  0201 0101  000102 000102");
    let (decoder, mut scratch) = (table.decoder().unwrap(), Vec::new());
    let mut cursor = decoder.rows(&RowsEvent::parse(24, &body, &mut scratch).unwrap()).unwrap();
    let seen: Vec<_> = (0..3).map(|_| (cursor.next_is_unchanged(), cursor.skip().unwrap())).collect();
    assert_eq!(seen, [(false, true), (true, true), (false, false)]);
}

#[test]
fn a_versioned_table_gives_its_current_rows_and_no_history() {
    let (table, ..) = versioned();
    let current = "e0 01000000 010061 6b2e581c0671f9 7fffffff0f423f 9047b57000000000";
    let closed = "e0 01000000 010061 6b2e581c0671f9 6b2e581c0673d8 eb15f68b00000000";
    let renewed = "e0 01000000 010061 6b2e581c0673d8 7fffffff0f423f 9047b57000000000";
    for (event_type, images, step) in [
        (23, current.to_owned(), Step::Insert),
        (23, closed.to_owned(), Step::Nothing),
        (24, format!("1f {current} {renewed}"), Step::Update),
        (24, format!("1f {current} {closed}"), Step::Delete),
        (25, current.to_owned(), Step::Delete),
        (25, closed.to_owned(), Step::Nothing),
    ] {
        let rows = table.decode(event_type, &hex(&format!("1a00000000000100 05 1f {images}"))).unwrap();
        assert_eq!(rows.steps, [step]);
        let image_count = usize::from(step != Step::Nothing) + usize::from(step == Step::Update);
        assert_eq!([rows.before, rows.after].concat(), vec![["1", "a"]; image_count]);
    }
}

#[test]
fn compressed_events_and_columns_are_inflated() {
    assert_eq!(decoded(versioned()).after, [["2", &"a".repeat(50)]]);
    assert_eq!(decoded(compressed_column()).after, [["a".repeat(200)]]);
}

#[test]
fn inflation_trusts_neither_the_announced_length_nor_the_stream() {
    const LENGTH: u32 = 200_000;
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&vec![7; LENGTH as usize]).unwrap();
    let stream = encoder.finish().unwrap();
    for announced in [LENGTH, 0, 10, LENGTH - 1, LENGTH + 1, 1 << 30, u32::MAX] {
        let mut out = Vec::new();
        let result = inflate(&[&[0x84], &announced.to_be_bytes()[..], &stream].concat(), &mut out);
        assert_eq!(result.is_ok(), announced == LENGTH, "{announced}");
        assert!(out.len() <= announced as usize + 1 && out.capacity() <= 4 * LENGTH as usize, "{announced}");
    }
}
