//! What the scans of a view's partition have found so far. Every scan adds to it and profits from it, so one that is
//! cancelled, as a fetch's is at its deadline, loses nothing.

use ids::Offset;
use std::collections::BTreeMap;
use std::ops::Range;

/// A consumer in history needs one at a time.
const QUIET_RANGES_MAX: usize = 64;

#[derive(Default)]
pub struct ScanProgress {
    /// The last record that was found, plus one. It never falls.
    pub end: Offset,
    /// Ranges without a record, apart from one another.
    quiet: BTreeMap<Offset, Offset>,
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
    pub fn skip(&self, offset: Offset) -> Offset {
        self.quiet.range(..=offset).next_back().map_or(offset, |(_, end)| offset.max(*end))
    }

    /// Notes that `scanned` has its first record and its last at these offsets, or none.
    pub fn note(&mut self, scanned: Range<Offset>, records: Option<(Offset, Offset)>) {
        let Some((first, last)) = records else { return self.note_quiet(scanned) };
        self.end = self.end.max(last + 1);
        self.note_quiet(scanned.start..first);
        self.note_quiet(last + 1..scanned.end);
    }

    fn note_quiet(&mut self, Range { mut start, mut end }: Range<Offset>) {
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
            let shortest =
                self.quiet.iter().rev().skip(1).min_by_key(|(from, to)| **to - **from).map(|(from, _)| *from);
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
        progress.note(Offset(20)..Offset(30), None);
        progress.note(Offset(0)..Offset(10), Some((Offset(2), Offset(5))));
        assert_eq!([0, 2, 6, 10, 20].map(|offset| progress.skip(Offset(offset)).0), [2, 2, 10, 10, 30]);
        progress.note(Offset(8)..Offset(20), None);
        progress.note(Offset(40)..Offset(50), None);
        assert_eq!((progress.skip(Offset(6)), progress.end), (Offset(30), Offset(6)));
        progress.note(Offset(30)..Offset(45), None);
        assert_eq!(progress.skip(Offset(6)), Offset(50));
        let progress = progress.under(1);
        assert_eq!((progress.skip(Offset(6)), progress.end), (Offset(6), Offset(6)));
    }

    #[test]
    fn at_the_bound_the_longest_range_and_the_last_are_kept() {
        let mut progress = ScanProgress::default();
        progress.note(Offset(0)..Offset(1000), None);
        progress.note(Offset(9000)..Offset(9001), None);
        (0..1000).for_each(|step| progress.note(Offset(1001 + 4 * step)..Offset(1004 + 4 * step), None));
        assert_eq!(
            (progress.skip(Offset(0)), progress.skip(Offset(9000)), progress.quiet.len()),
            (Offset(1000), Offset(9001), QUIET_RANGES_MAX)
        );
    }
}
