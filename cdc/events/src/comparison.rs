//! How a database compares a column's values: which are equal, and in which order they come.
//!
//! Text is compared with or without regard to letter case, accents and trailing spaces. The order is the server's for
//! ASCII and accented Latin letters, and that of code points for the rest.

use std::borrow::Cow;

use unicode_normalization::char::decompose_canonical;

/// ASCII in the order of Unicode's collation algorithm.
const UNICODE_ORDER: &[u8] = b"\t\n\x0b\x0c\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz";
const UNICODE_RANKS: [u8; 128] = {
    // Control characters come first.
    let mut ranks = [0; 128];
    let mut index = 0;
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

/// What a dialect says of a column. Each field matters only for the types that it names.
#[derive(Clone, Copy, Debug, Default)]
pub struct Comparison {
    pub collation: Collation,
    /// A date may be one that the calendar lacks, such as the 30th of February.
    pub takes_any_day: bool,
    /// A float may be `NaN`.
    pub has_nan: bool,
    /// Beside a single-precision float, a literal in quotes is first rounded to that precision.
    pub rounds_quoted_floats: bool,
    /// An enum is ordered as its labels were declared, and not as text.
    pub orders_by_declaration: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Collation {
    /// What `LOWER` or `UPPER` first does to the column.
    pub(crate) case: Option<Case>,
    pub(crate) folding: Folding,
    pub(crate) ignores_padding: bool,
    /// Only `=` and `LIKE` agree with the database.
    pub(crate) is_unordered: bool,
    pub(crate) locale: Locale,
}

/// What the database's locale decides, and a filter cannot know.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Locale {
    #[default]
    Nothing,
    Order,
    /// Also which texts are equal.
    Equality,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Folding {
    #[default]
    None,
    /// `citext` and `ILIKE`.
    Lower,
    /// Orders capitals by code point.
    Capitals {
        ignores_accents: bool,
    },
    Unicode {
        ignores_accents: bool,
    },
}

/// `LOWER` or `UPPER`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Case {
    Lower,
    Upper,
}

impl Case {
    pub fn apply(self, text: &str) -> String {
        match self {
            Self::Lower => text.to_lowercase(),
            Self::Upper => text.to_uppercase(),
        }
    }
}

impl Collation {
    pub fn new(folding: Folding) -> Self {
        Self { folding, ..Self::default() }
    }

    /// With `ignores`, trailing spaces do not count.
    pub fn ignoring_padding(self, ignores: bool) -> Self {
        Self { ignores_padding: ignores, ..self }
    }

    /// With `is_unordered`, the column is stored as text, and the database does not order it as text.
    pub fn unordered(self, is_unordered: bool) -> Self {
        Self { is_unordered, ..self }
    }

    pub fn under(self, locale: Locale) -> Self {
        Self { locale, ..self }
    }

    /// What `COLLATE "C"` makes of it. A type that ignores letter case goes on doing so.
    pub(crate) fn by_code_points(self) -> Self {
        let folding = if self.folding == Folding::Lower { Folding::Lower } else { Folding::None };
        Self { folding, locale: Locale::Nothing, ..self }
    }

    /// Whether a cell is compared as it is stored.
    pub(crate) fn is_plain(self) -> bool {
        self.case.is_none() && self.folding == Folding::None && !self.ignores_padding
    }

    /// The same, for the literals beside the column.
    pub(crate) fn without_case(self) -> Self {
        Self { case: None, ..self }
    }

    /// The text as `LIKE` sees it, a character for each of its own. `buffer` holds it if it differs.
    pub(crate) fn folded<'a>(self, text: &'a str, buffer: &'a mut String) -> &'a str {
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
    pub(crate) fn write_key(self, text: &str, out: &mut Vec<u8>) {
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
    pub(crate) fn apply(self, c: char) -> char {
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
