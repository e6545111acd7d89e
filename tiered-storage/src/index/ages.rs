//! When a partition's records became readable, by the journal's clock.
//!
//! A record's own timestamp says nothing of that: a backlog has old ones, and a producer may write any. Nor do files,
//! which are merged. So each commit leaves a mark, and marks are thinned as they age: a year of writes keeps about 300.

use ids::Offset;
use serde::{Deserialize, Serialize};

/// A record seems younger than it is by at most one part in this many of its age,
const PARTS_PER_AGE: u64 = 12;
/// or by this much.
const ERROR_MIN_MS: u64 = 20;
/// Thinning goes through all marks, so it waits for several new ones.
const MARKS_PER_THINNING: usize = 16;

/// An offset, and a time by which all records before it were readable.
pub(crate) type Mark = (Offset, u64);

/// The field names are part of the stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ages {
    /// Both parts rise.
    marks: Vec<Mark>,
    /// Format 1 kept no times. Until [`Ages::date`], the records before this offset count as stored at the upgrade.
    pub undated_end: Offset,
}

impl Ages {
    /// Notes that the newest records, up to `end`, age from `at_ms` on. They never age before earlier ones.
    pub fn note(&mut self, end: Offset, at_ms: u64, now_ms: u64) {
        let later = self.marks.pop_if(|(_, last_ms)| *last_ms >= at_ms);
        self.marks.push((end, later.map_or(at_ms, |(_, last_ms)| last_ms)));
        if later.is_none() && self.marks.len().is_multiple_of(MARKS_PER_THINNING) {
            self.thin(now_ms);
        }
    }

    /// Takes times, in the order of their offsets, for the records that had none.
    pub fn date(&mut self, mut marks: Vec<Mark>, now_ms: u64) {
        // A record was readable no later than those after it.
        let mut next_ms = self.marks.first().map_or(now_ms, |&(_, upgraded_ms)| upgraded_ms);
        for (_, at_ms) in marks.iter_mut().rev() {
            next_ms = next_ms.min(*at_ms);
            *at_ms = next_ms;
        }
        self.drop_before(marks.last().map_or(Offset::MIN, |&(end, _)| end));
        self.marks.splice(..0, marks);
        self.undated_end = Offset::ZERO;
        self.thin(now_ms);
    }

    /// The offset before which all records are at least this old.
    pub fn end_of_older(&self, age_ms: u64, now_ms: u64) -> Option<Offset> {
        let latest_ms = now_ms.checked_sub(age_ms)?;
        let older = self.marks.partition_point(|&(_, at_ms)| at_ms <= latest_ms);
        self.marks.get(older.checked_sub(1)?).map(|&(end, _)| end)
    }

    pub fn drop_before(&mut self, start: Offset) {
        self.marks.drain(..self.marks.partition_point(|&(end, _)| end <= start));
    }

    /// Leaves out each mark whose neighbours are close enough to one another.
    fn thin(&mut self, now_ms: u64) {
        let mut kept = Vec::<Mark>::with_capacity(self.marks.len() + MARKS_PER_THINNING);
        for &(end, at_ms) in &self.marks {
            let error_max_ms = (now_ms.abs_diff(at_ms) / PARTS_PER_AGE).max(ERROR_MIN_MS);
            if matches!(kept.as_slice(), [.., (_, before_ms), _] if at_ms.saturating_sub(*before_ms) <= error_max_ms) {
                kept.pop();
            }
            kept.push((end, at_ms));
        }
        self.marks = kept;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_any_rate_few_marks_tell_any_age_never_early_and_at_most_a_twelfth_late() {
        for step_ms in [3, 500, 60_000, 3_600_000] {
            let mut ages = Ages::default();
            for record in 0..100_000_u64 {
                let now_ms = record * step_ms;
                ages.note(Offset(record as i64 + 1), now_ms, now_ms);
                for age_ms in [1_000, 20_000, 86_400_000].into_iter().filter(|age_ms| *age_ms <= now_ms) {
                    let first_kept = ages.end_of_older(age_ms, now_ms).unwrap().0 as u64;
                    assert!(now_ms - (first_kept - 1) * step_ms >= age_ms);
                    assert!(now_ms.saturating_sub(first_kept * step_ms) <= age_ms + age_ms / PARTS_PER_AGE);
                }
            }
            assert!(ages.marks.len() < 300, "{} marks", ages.marks.len());
        }
    }

    #[test]
    fn records_that_start_to_age_later_hold_back_those_after_them_and_none_before() {
        let mut ages = Ages::default();
        [(1, 1_000), (2, 9_000), (3, 3_000)].into_iter().for_each(|(end, at_ms)| ages.note(Offset(end), at_ms, 3_000));
        assert_eq!(
            [1_000, 8_999, 9_000].map(|now_ms| ages.end_of_older(0, now_ms)),
            [1, 1, 3].map(|end| Some(Offset(end)))
        );
    }

    #[test]
    fn a_file_that_was_rewritten_lately_is_as_old_as_those_after_it() {
        let mut ages = Ages { marks: vec![(Offset(30), 5_000), (Offset(40), 6_000)], undated_end: Offset(30) };
        ages.date(vec![(Offset(10), 4_000), (Offset(20), 2_000), (Offset(30), 7_000)], 8_000);
        assert_eq!(
            [1_999, 2_000, 5_000].map(|now_ms| ages.end_of_older(0, now_ms)),
            [None, Some(Offset(20)), Some(Offset(30))]
        );
    }
}
