//! Which texts are equal, and in which order they come.
//!
//! A MySQL column is compared as its collation's name says: with or without regard to letter case, accents and trailing
//! spaces. The order is the server's for ASCII and accented Latin letters, and that of code points for the rest. Rules
//! for single languages are not followed, and under those accents count, so that too little matches and not too much.

use std::borrow::Cow;

use change::Column;
use unicode_normalization::char::decompose_canonical;

use crate::filter::sql::Case;

/// Types that are stored as text, and that the database does not order as text.
const UNORDERED_TYPES: [&str; 6] = ["INET", "CIDR", "INET4", "INET6", "UUID", "ISBN"];
/// The collations of Unicode that are for no one language and ignore accents, without `nopad`.
const ACCENT_BLIND: [&str; 6] =
    ["0900_ai_ci", "uca1400_ai_ci", "unicode_ci", "unicode_520_ci", "general_ci", "general_mysql500_ci"];
/// ASCII in the order of Unicode's collation algorithm.
const UNICODE_ORDER: &[u8] = b"\t\n\x0b\x0c\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz";
const UNICODE_RANKS: [u8; 128] = {
    // Control characters come first.
    let (mut ranks, mut index) = ([0; 128], 0);
    while index < 32 {
        ranks[index] = index as u8;
        index += 1;
    }
    index = 0;
    while index < UNICODE_ORDER.len() {
        ranks[UNICODE_ORDER[index] as usize] = 32 + index as u8;
        index += 1;
    }
    ranks[127] = 127;
    ranks
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Collation {
    /// What `LOWER` or `UPPER` first does to the column.
    pub case: Option<Case>,
    pub folding: Folding,
    pub ignores_padding: bool,
    /// Only `=` and `LIKE` agree with the database.
    pub is_unordered: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Folding {
    #[default]
    None,
    /// `citext` and `ILIKE`.
    Lower,
    /// MySQL's older collations, which order capitals by code point.
    Capitals {
        ignores_accents: bool,
    },
    Unicode {
        ignores_accents: bool,
    },
}

impl Collation {
    pub fn of(column: &Column) -> Self {
        let type_name = column.type_name.as_str();
        let is_unordered = UNORDERED_TYPES.contains(&type_name) || type_name.ends_with("RANGE");
        let Some((charset, rules)) = column.collation.as_deref().and_then(|name| name.split_once('_')) else {
            let folding = if type_name == "CITEXT" { Folding::Lower } else { Folding::None };
            return Self { case: None, folding, ignores_padding: type_name == "BPCHAR", is_unordered };
        };
        let is_unicode = charset.starts_with("utf") || charset == "ucs2";
        let ignores_accents = is_unicode && ACCENT_BLIND.contains(&rules.replace("nopad_", "").as_str());
        let folding = match rules.ends_with("_ci") {
            false => Folding::None,
            true if is_unicode && !rules.starts_with("general") => Folding::Unicode { ignores_accents },
            true => Folding::Capitals { ignores_accents },
        };
        Self { case: None, folding, ignores_padding: !rules.contains("0900") && !rules.contains("nopad"), is_unordered }
    }

    /// Whether a cell is compared as it is stored.
    pub fn is_plain(self) -> bool {
        self.case.is_none() && self.folding == Folding::None && !self.ignores_padding
    }

    /// The same, for the literals beside the column.
    pub fn without_case(self) -> Self {
        Self { case: None, ..self }
    }

    /// The text as `LIKE` sees it, a character for each of its own. `buffer` holds it if it differs.
    pub fn folded<'a>(self, text: &'a str, buffer: &'a mut String) -> &'a str {
        if self.case.is_none() && self.folding == Folding::None {
            return text;
        }
        buffer.clear();
        buffer.extend(self.cased(text).chars().map(|c| self.folding.apply(c)));
        buffer
    }

    fn cased(self, text: &str) -> Cow<'_, str> {
        self.case.map_or(text.into(), |case| case.apply(text).into())
    }

    /// Appends bytes that compare as the text does.
    pub fn write_key(self, text: &str, out: &mut Vec<u8>) {
        let text = self.cased(if self.ignores_padding { text.trim_end_matches(' ') } else { text });
        match self.folding {
            Folding::None => out.extend_from_slice(text.as_bytes()),
            Folding::Unicode { ignores_accents } => {
                let start = out.len();
                for c in text.chars().map(|c| self.folding.apply(c)) {
                    let mut buffer = [0; 4];
                    let letters =
                        expansion(c).filter(|_| ignores_accents).unwrap_or_else(|| c.encode_utf8(&mut buffer));
                    out.extend_from_slice(letters.as_bytes());
                }
                for byte in out.iter_mut().skip(start) {
                    *byte = UNICODE_RANKS.get(usize::from(*byte)).copied().unwrap_or(*byte);
                }
            }
            folding => text.chars().for_each(|c| out.extend(folding.apply(c).encode_utf8(&mut [0; 4]).bytes())),
        }
    }
}

impl Folding {
    /// One character for all that count as the same.
    #[inline]
    pub fn apply(self, c: char) -> char {
        match self {
            Self::None => c,
            Self::Capitals { .. } if c.is_ascii() => c.to_ascii_uppercase(),
            _ if c.is_ascii() => c.to_ascii_lowercase(),
            Self::Lower => only(c.to_lowercase(), c),
            Self::Capitals { ignores_accents: true } if c == 'ß' => 'S',
            Self::Capitals { ignores_accents } => capital(if ignores_accents { unaccented(c) } else { c }),
            Self::Unicode { ignores_accents: false } => only(c.to_lowercase(), c),
            Self::Unicode { ignores_accents: true } => match unaccented(c).to_lowercase().next().unwrap_or(c) {
                'ø' => 'o',
                'đ' | 'ð' => 'd',
                'ł' => 'l',
                'ħ' => 'h',
                'ς' => 'σ',
                'ё' => 'е',
                other => other,
            },
        }
    }
}

fn capital(c: char) -> char {
    only(c.to_uppercase(), c)
}

fn only(mut mapped: impl ExactSizeIterator<Item = char>, otherwise: char) -> char {
    if mapped.len() == 1 { mapped.next().unwrap_or(otherwise) } else { otherwise }
}

/// In other scripts than Latin and Greek, a mark often makes another letter.
fn unaccented(c: char) -> char {
    let mut base = None;
    decompose_canonical(c, |part| base = base.or(Some(part)));
    base.filter(|base| base.is_alphabetic() && *base < '\u{400}').unwrap_or(c)
}

fn expansion(c: char) -> Option<&'static str> {
    match c {
        'ß' => Some("ss"),
        'æ' => Some("ae"),
        'œ' => Some("oe"),
        // An accent that is a character of its own.
        '\u{300}'..='\u{362}' => Some(""),
        _ => None,
    }
}
