//! A place in one server's binlog files.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FilePosition {
    pub file: Arc<str>,
    pub offset: u64,
}

impl FilePosition {
    /// The first event of a file comes after a magic number.
    pub const FIRST_OFFSET: u64 = 4;

    pub fn new(file: &str, offset: u64) -> Self {
        Self { file: file.into(), offset }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (file, offset) = text.rsplit_once(':')?;
        Some(Self::new(file, offset.parse().ok()?)).filter(|position| position.file_number().is_some())
    }

    /// Names do not sort as text: `binlog.1000000` follows `binlog.999999`.
    pub fn file_number(&self) -> Option<u64> {
        self.file.rsplit_once('.')?.1.parse().ok()
    }

    /// The file's number, and the offset.
    pub fn numbers(&self) -> Option<(u64, u64)> {
        Some((self.file_number()?, self.offset))
    }

    pub fn has_reached(&self, other: &Self) -> bool {
        (self.file_number(), self.offset) >= (other.file_number(), other.offset)
    }

    /// Moves to the position in an event's header, which has only the low 32 bits of an offset that never falls.
    pub fn advance_to(&mut self, low_bits: u32) {
        let offset = (self.offset & !u64::from(u32::MAX)) | u64::from(low_bits);
        self.offset = if offset < self.offset { offset + (1 << 32) } else { offset };
    }
}

/// Tells a binlog file from another that a restored or reset server gave the same name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogFile {
    pub name: Arc<str>,
    /// In seconds.
    pub created_at: u32,
}

impl fmt::Display for FilePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_keeps_rising_past_four_gibibytes() {
        let mut position = FilePosition::new("binlog.000001", 4_294_967_000);
        position.advance_to(100);
        assert_eq!(position.offset, 4_294_967_396);
        position.advance_to(200);
        assert_eq!(position.offset, 4_294_967_496);
    }

    #[test]
    fn files_are_ordered_by_number() {
        assert!(FilePosition::new("b.1000000", 4).has_reached(&FilePosition::new("b.999999", 900)));
    }
}
