//! What the size of a column depends on in a character set.

pub const BINARY: &str = "binary";

/// Each character set of MySQL and MariaDB, with the bytes of its longest character.
#[rustfmt::skip]
const CHARSETS: &[(&str, u64)] = &[
    ("utf8mb4", 4), ("utf8mb3", 3), ("latin1", 1), (BINARY, 1), ("armscii8", 1), ("ascii", 1), ("big5", 2),
    ("cp1250", 1), ("cp1251", 1), ("cp1256", 1), ("cp1257", 1), ("cp850", 1), ("cp852", 1), ("cp866", 1), ("cp932", 2),
    ("dec8", 1), ("eucjpms", 3), ("euckr", 2), ("gb18030", 4), ("gb2312", 2), ("gbk", 2), ("geostd8", 1), ("greek", 1),
    ("hebrew", 1), ("hp8", 1), ("keybcs2", 1), ("koi8r", 1), ("koi8u", 1), ("latin2", 1), ("latin5", 1), ("latin7", 1),
    ("macce", 1), ("macroman", 1), ("sjis", 2), ("swe7", 1), ("tis620", 1), ("ucs2", 2), ("ujis", 3), ("utf16", 4),
    ("utf16le", 4), ("utf32", 4),
];

pub fn interned(name: &str) -> Option<&'static str> {
    CHARSETS.iter().map(|(known, _)| *known).find(|known| *known == name)
}

/// A collation's name without that of its character set, which some of MariaDB's lack anyway.
pub fn rules(collation: &str) -> Option<String> {
    let collation = collation.to_ascii_lowercase();
    let (prefix, rest) = collation.split_once('_')?;
    Some(if prefix == "uca1400" { &collation } else { rest }.to_owned())
}

pub fn max_character_bytes(name: &str) -> u64 {
    CHARSETS.iter().find(|(known, _)| *known == name).map_or(1, |(_, bytes)| *bytes)
}

/// Whether it has characters beyond U+FFFF, which servers print as `?` in a definition.
pub fn has_supplementary_characters(name: &str) -> bool {
    max_character_bytes(name) == 4
}
