//! How many bytes of a server's log are still to be read.

/// A file's number and an offset in it. A log that has no files counts as one.
pub type Place = (u64, u64);

#[derive(Default)]
pub struct Backlog {
    /// How far the reader has got.
    pub read: Option<Place>,
    /// Where each file ended at the last look, from the reader's on. Empty while the server is not watched.
    pub ends: Vec<Place>,
}

impl Backlog {
    pub fn bytes(&self) -> Option<u64> {
        let (file, offset) = self.read.filter(|_| !self.ends.is_empty())?;
        let ahead = self.ends.iter().filter(|(number, _)| *number >= file);
        let unread = ahead.map(|&(number, size)| if number == file { size.saturating_sub(offset) } else { size });
        Some(unread.fold(0, u64::saturating_add))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_spans_files_and_is_zero_once_the_reader_has_passed_the_last_look() {
        let bytes = |read| Backlog { read, ends: vec![(7, 1000), (8, 500), (9, 30)] }.bytes();
        let places = [Some((7, 900)), Some((8, 500)), Some((9, 40)), Some((10, 4)), None];
        assert_eq!(places.map(bytes), [Some(630), Some(30), Some(0), Some(0), None]);
        assert_eq!(Backlog { read: Some((7, 900)), ends: Vec::new() }.bytes(), None);
    }
}
