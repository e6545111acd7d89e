//! Character sets whose tables the server supplies.
//!
//! Only the shape of each set is known here: which byte sequences are well formed. The server converts all of them in
//! one string, each to exactly one character, so a sequence's rank among them finds its character.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::{UNMAPPED, push_char};

/// The values that one byte of a sequence may take.
type ByteClass = &'static [RangeInclusive<u8>];
/// All the sequences made of one byte from each class, in turn.
type Plane = &'static [ByteClass];

const ASCII: Plane = &[&[0..=0x7f]];
const EUC_BYTE: ByteClass = &[0xa1..=0xfe];
const KANA: ByteClass = &[0xa1..=0xdf];
const DIGIT: ByteClass = &[0x30..=0x39];
const GBK_LEAD: ByteClass = &[0x81..=0xfe];
const GBK_PAIRS: Plane = &[GBK_LEAD, &[0x40..=0x7e, 0x80..=0xfe]];

const SINGLE_BYTE: &[Plane] = &[&[&[0..=0xff]]];
const BIG5: &[Plane] = &[ASCII, &[&[0xa1..=0xf9], &[0x40..=0x7e, 0xa1..=0xfe]]];
const GB2312: &[Plane] = &[ASCII, &[&[0xa1..=0xf7], EUC_BYTE]];
const GBK: &[Plane] = &[ASCII, GBK_PAIRS];
const GB18030: &[Plane] = &[ASCII, GBK_PAIRS, &[&[0x81..=0x84], DIGIT, GBK_LEAD, DIGIT]];
const EUC_KR: &[Plane] = &[ASCII, &[&[0x81..=0xfe], &[0x41..=0x5a, 0x61..=0x7a, 0x81..=0xfe]]];
const SHIFT_JIS: &[Plane] = &[ASCII, &[KANA], &[&[0x81..=0x9f, 0xe0..=0xfc], &[0x40..=0x7e, 0x80..=0xfc]]];
const EUC_JP: &[Plane] =
    &[ASCII, &[EUC_BYTE, EUC_BYTE], &[&[0x8e..=0x8e], KANA], &[&[0x8f..=0x8f], EUC_BYTE, EUC_BYTE]];

/// These need no table: they count up from U+10000, and are unassigned where they are not in [`GB18030_ASTRAL`].
const GB18030_QUADS: Plane = &[GBK_LEAD, DIGIT, GBK_LEAD, DIGIT];
const GB18030_ASTRAL: Plane = &[&[0x90..=0xe3], DIGIT, GBK_LEAD, DIGIT];

macro_rules! mappings {
    ($($planes:ident: $($name:literal)+;)+) => {
        [$($(Mapping { name: $name, planes: $planes, table: OnceLock::new() },)+)+]
    };
}

static MAPPINGS: [Mapping; 32] = mappings! {
    SINGLE_BYTE: "armscii8" "cp1250" "cp1251" "cp1256" "cp1257" "cp850" "cp852" "cp866" "dec8" "geostd8" "greek"
        "hebrew" "hp8" "keybcs2" "koi8r" "koi8u" "latin2" "latin5" "latin7" "macce" "macroman" "swe7" "tis620";
    BIG5: "big5";
    GB2312: "gb2312";
    GBK: "gbk";
    GB18030: "gb18030";
    EUC_KR: "euckr";
    SHIFT_JIS: "sjis" "cp932";
    EUC_JP: "ujis" "eucjpms";
};

/// Asks the server for the tables of its character sets, about 1 MB in all. They are the same on MySQL and MariaDB
/// and are kept for the process, so a later call costs one small query.
pub async fn learn(conn: &mut Conn) -> Result<(), mysql_async::Error> {
    let offered: Vec<String> = conn.query("SELECT character_set_name FROM information_schema.character_sets").await?;
    for mapping in &MAPPINGS {
        if mapping.table.get().is_none() && offered.iter().any(|name| name == mapping.name) {
            let converted: Option<Option<Vec<u8>>> = conn.query_first(mapping.question()).await?;
            mapping.accept(&String::from_utf8_lossy(&converted.flatten().unwrap_or_default()));
        }
    }
    Ok(())
}

pub(super) struct Mapping {
    name: &'static str,
    planes: &'static [Plane],
    table: OnceLock<Table>,
}

struct Table {
    /// For each plane, its characters by rank.
    planes: Vec<Vec<char>>,
    keeps_ascii: bool,
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Mapping {
    pub(super) fn learnt(name: &str) -> Option<&'static Self> {
        MAPPINGS.iter().find(|mapping| mapping.name == name && mapping.table.get().is_some())
    }

    pub(super) fn max_char_bytes(&self) -> u8 {
        self.planes.iter().map(|plane| plane.len() as u8).max().unwrap_or(1)
    }

    fn question(&self) -> String {
        let mut sql = format!("SELECT CAST(CONVERT(_{} X'", self.name);
        for plane in self.planes {
            let spell = |class: &ByteClass| class.iter().cloned().flatten().map(|byte| format!("{byte:02x}")).collect();
            write_sequences("", &plane.iter().map(spell).collect::<Vec<_>>(), &mut sql);
        }
        sql + "' USING utf8mb4) AS BINARY)"
    }

    /// An answer of the wrong length leaves the set unknown, so that its columns are refused and not misread.
    fn accept(&self, converted: &str) {
        let sizes = self.planes.iter().map(|plane| plane.iter().map(|class| class_size(class)).product::<usize>());
        if converted.chars().count() != sizes.clone().sum::<usize>() {
            tracing::warn!(charset = self.name, "the server did not convert every character of this set");
            return;
        }
        let keeps_ascii = converted.bytes().take(0x80).eq(0..0x80);
        let mut characters = converted.chars();
        let planes = sizes.map(|size| characters.by_ref().take(size).collect()).collect();
        self.table.get_or_init(|| Table { planes, keeps_ascii });
    }

    pub(super) fn decode(&self, mut bytes: &[u8], out: &mut Vec<u8>) {
        let Some(table) = self.table.get() else { return };
        while let Some(&first) = bytes.first() {
            let (character, length) =
                if first.is_ascii() && table.keeps_ascii { (first.into(), 1) } else { self.first_char(table, bytes) };
            push_char(character, out);
            bytes = bytes.get(length..).unwrap_or_default();
        }
    }

    fn first_char(&self, table: &Table, bytes: &[u8]) -> (char, usize) {
        for (plane, characters) in self.planes.iter().zip(&table.planes) {
            if let Some(character) = rank(plane, bytes).and_then(|rank| characters.get(rank)) {
                return (*character, plane.len());
            }
        }
        if self.planes == GB18030 && rank(GB18030_QUADS, bytes).is_some() {
            let astral = rank(GB18030_ASTRAL, bytes).and_then(|rank| char::from_u32(0x1_0000 + rank as u32));
            return (astral.unwrap_or(UNMAPPED), GB18030_QUADS.len());
        }
        (UNMAPPED, 1)
    }
}

fn write_sequences(prefix: &str, classes: &[Vec<String>], out: &mut String) {
    match classes {
        [] => {}
        [last] => last.iter().for_each(|byte| out.extend([prefix, byte])),
        [first, rest @ ..] => first.iter().for_each(|byte| write_sequences(&format!("{prefix}{byte}"), rest, out)),
    }
}

fn class_size(class: ByteClass) -> usize {
    class.iter().map(ExactSizeIterator::len).sum()
}

/// Where the sequence that `bytes` starts with comes in the plane, if it is there.
fn rank(plane: Plane, bytes: &[u8]) -> Option<usize> {
    plane.iter().zip(bytes.get(..plane.len())?).try_fold(0, |rank, (class, byte)| {
        let (index, range) = class.iter().enumerate().find(|(_, range)| range.contains(byte))?;
        Some(rank * class_size(class) + class_size(&class[..index]) + usize::from(byte - range.start()))
    })
}
