//! The kinds of change.

/// A record's kind. Its letter is what the `op` column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Op {
    Read = b'r',
    Create = b'c',
    Update = b'u',
    Delete = b'd',
    Truncate = b't',
    /// Follows a delete, and holds only its key, in `before`.
    Tombstone = b'x',
    Message = b'm',
}

impl Op {
    pub fn letter(self) -> &'static str {
        match self {
            Self::Read => "r",
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Truncate => "t",
            Self::Tombstone => "x",
            Self::Message => "m",
        }
    }

    pub fn parse(letter: &str) -> Option<Self> {
        if let [letter] = letter.as_bytes() { Self::from_byte(*letter) } else { None }
    }

    #[inline]
    pub fn from_byte(letter: u8) -> Option<Self> {
        Some(match letter {
            b'r' => Self::Read,
            b'c' => Self::Create,
            b'u' => Self::Update,
            b'd' => Self::Delete,
            b't' => Self::Truncate,
            b'x' => Self::Tombstone,
            b'm' => Self::Message,
            _ => return None,
        })
    }
}
