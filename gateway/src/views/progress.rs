//! What the scans of a view's partition have found so far. Every scan adds to it and profits from it, so one that is
//! cancelled, as a fetch's is at its deadline, loses nothing.

use std::collections::BTreeMap;
use std::ops::Range;

/// A consumer in history needs one at a time.
const QUIET_RANGES_MAX: usize = 64;

#[derive(Default)]
pub struct ScanProgress {
    /// The last record that was found, plus one. It never falls.
    pub end: i64,
    /// Ranges without a record, apart from one another.
    quiet: BTreeMap<i64, i64>,
    revision: u64,
}

impl ScanProgress {
    /// Compaction gives records to offsets that had none, so what was known under another revision no longer holds.
    pub fn under(&mut self, revision: u64) -> &mut Self {
        if self.revision != revision {
            *self = Self { end: self.end, revision, ..Self::default() };
        }
        self
    }

    /// The first offset from `offset` on that may have a record.
    pub fn skip(&self, offset: i64) -> i64 {
        self.quiet.range(..=offset).next_back().map_or(offset, |(_, end)| offset.max(*end))
    }

    /// Notes that `scanned` has its first record and its last at these offsets, or none.
    pub fn note(&mut self, scanned: Range<i64>, records: Option<(i64, i64)>) {
        let Some((first, last)) = records else { return self.note_quiet(scanned) };
        self.end = self.end.max(last + 1);
        self.note_quiet(scanned.start..first);
        self.note_quiet(last + 1..scanned.end);
    }

    fn note_quiet(&mut self, Range { mut start, mut end }: Range<i64>) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) = self.quiet.range(..=end).next_back().filter(|(_, to)| **to >= start) {
            self.quiet.remove(&from);
            start = start.min(from);
            end = end.max(to);
        }
        if self.quiet.len() >= QUIET_RANGES_MAX {
            // The last is where consumers wait.
            let shortest = self.quiet.iter().rev().skip(1).min_by_key(|(from, to)| *to - *from).map(|(from, _)| *from);
            shortest.and_then(|from| self.quiet.remove(&from));
        }
        self.quiet.insert(start, end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scans_in_any_order_add_up_until_the_revision_changes() {
        let mut progress = ScanProgress::default();
        progress.note(20..30, None);
        progress.note(0..10, Some((2, 5)));
        assert_eq!([0, 2, 6, 10, 20].map(|offset| progress.skip(offset)), [2, 2, 10, 10, 30]);
        progress.note(8..20, None);
        progress.note(40..50, None);
        assert_eq!((progress.skip(6), progress.end), (30, 6));
        progress.note(30..45, None);
        assert_eq!(progress.skip(6), 50);
        let progress = progress.under(1);
        assert_eq!((progress.skip(6), progress.end), (6, 6));
    }

    #[test]
    fn at_the_bound_the_longest_range_and_the_last_are_kept() {
        let mut progress = ScanProgress::default();
        progress.note(0..1000, None);
        progress.note(9000..9001, None);
        (0..1000).for_each(|step| progress.note(1001 + 4 * step..1004 + 4 * step, None));
        assert_eq!((progress.skip(0), progress.skip(9000), progress.quiet.len()), (1000, 9001, QUIET_RANGES_MAX));
    }
}
