//! Tells a new file from the copy of a followed one.
//!
//! Copy-and-truncate makes the copy first, so for a while both have the same bytes. A file whose every byte another has
//! is therefore held back. It is read after all once it has other bytes, or if the glob matches it and no truncation
//! follows: two logs may well be equal.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;

use super::Follower;
use super::cursor::Phase;
use super::file::{Followed, SECOND_NS};
use super::listing::Listing;
use super::search::{COMPARISONS_MAX, shared_prefix};

/// How long a truncation may follow its copy.
const COPY_WAIT_NS: i64 = 5 * SECOND_NS;
/// And longer for each byte, at 10 MB a second, since logrotate first has the copy written to the disk.
const COPY_WAIT_NS_PER_BYTE: i64 = 100;

enum Verdict {
    CopyOf(u64),
    Original,
    /// A file that it may be a copy of has changed since the scan.
    Unknown,
}

impl Followed {
    pub(super) fn may_stop_being_a_copy(&self) -> bool {
        self.cursor.is_matched && !self.cursor.is_compressed
    }

    fn has_waited_as_a_copy(&self, now_ns: i64) -> bool {
        let for_size_ns = i64::try_from(self.cursor.size).unwrap_or(i64::MAX).saturating_mul(COPY_WAIT_NS_PER_BYTE);
        self.may_stop_being_a_copy() && self.is_quiet_for(COPY_WAIT_NS.saturating_add(for_size_ns), now_ns)
    }

    /// Whether it is the kind of file of which rotation would make `copy`.
    fn may_be_original_of(&self, copy: &Self) -> bool {
        let is_older = self.cursor.born_ns.zip(copy.cursor.born_ns).is_none_or(|(own, copy)| own <= copy);
        let has_head = self.head.starts_with(&copy.head) || copy.head.starts_with(&self.head);
        let is_written = !self.cursor.is_rotated();
        match self.cursor.is_compressed {
            // A copy that was opened just before gzip replaced it, when its original has gone on in the archive.
            true => has_head && copy.is_deleted() && !copy.cursor.is_compressed,
            false => has_head && (copy.cursor.is_compressed || (is_written && is_older)),
        }
    }
}

impl Follower {
    /// Decides on the new files. Returns false if that needs another scan.
    pub(super) fn sort_out_copies(&mut self, listing: &Listing, now_ns: i64) -> bool {
        let (mut new, mut is_settled) = (Vec::new(), true);
        for (number, file) in &mut self.files {
            match file.cursor.phase {
                Phase::CopyOf(_) if file.has_waited_as_a_copy(now_ns) => file.cursor.phase = Phase::Reading,
                Phase::New if file.problem.is_some() || file.opening().is_none() => {}
                // Its original may have been empty when this scan passed it.
                Phase::New if file.opened_in_scan == self.scans => is_settled = false,
                // gzip is still at work.
                Phase::New if file.cursor.location.strip_suffix(".gz").and_then(|it| listing.at(it)).is_some() => {}
                Phase::New => {
                    new.push((file.cursor.is_compressed, file.cursor.born_ns, file.cursor.location.len(), *number))
                }
                Phase::CopyOf(_) | Phase::Reading => {}
            }
        }
        if new.is_empty() || !is_settled {
            return is_settled;
        }
        let mut originals = HashMap::<_, Vec<_>>::new();
        for (number, file) in self.files.iter().filter(|(_, file)| file.cursor.phase == Phase::Reading) {
            originals.entry(file.opening()).or_default().push(*number);
        }
        new.sort_unstable();
        for (.., number) in new {
            let Some(mut file) = self.files.remove(&number) else { continue };
            let alike = originals.entry(file.opening()).or_default();
            match self.judge(&mut file, alike, now_ns) {
                Ok(Verdict::CopyOf(original)) => file.cursor.phase = Phase::CopyOf(original),
                Ok(Verdict::Original) => {
                    file.cursor.phase = Phase::Reading;
                    alike.push(number);
                }
                Ok(Verdict::Unknown) => is_settled = false,
                Err(error) => file.fail(&error),
            }
            self.files.insert(number, file);
            self.limit_open_files(number);
        }
        is_settled
    }

    /// `alike` are the files that are being read and have the same first line.
    fn judge(&mut self, new: &mut Followed, alike: &[u64], now_ns: i64) -> io::Result<Verdict> {
        if new.has_waited_as_a_copy(now_ns) {
            return Ok(Verdict::Original);
        }
        let nearness = |number: &u64| {
            let original = self.files.get(number).filter(|original| original.may_be_original_of(new))?;
            Some((Reverse(shared_prefix(&original.cursor.location, &new.cursor.location)), Reverse(*number)))
        };
        let mut originals = Vec::from_iter(alike.iter().filter_map(nearness));
        if originals.is_empty() {
            return Ok(Verdict::Original);
        }
        originals.sort_unstable();
        let length = new.content()?.length()?;
        let Some(last_bytes) = new.content()?.window(length)? else { return Ok(Verdict::Unknown) };
        for (_, Reverse(number)) in originals.into_iter().take(COMPARISONS_MAX) {
            let Some(original) = self.files.get_mut(&number) else { continue };
            let has_them = original.content().and_then(|content| content.window(length));
            // An archive is of a whole file, unless that was written to after it was deleted.
            let has_size = !new.cursor.is_compressed || original.is_deleted() || original.cursor.size == length;
            let verdict = match has_them {
                Ok(Some(bytes)) if bytes == last_bytes && has_size => Some(Verdict::CopyOf(number)),
                Ok(_) if original.verify().is_ok_and(|is_intact| is_intact) => None,
                Err(_) if original.problem.is_some() => None,
                Ok(_) | Err(_) => {
                    original.is_verified = false;
                    Some(Verdict::Unknown)
                }
            };
            self.limit_open_files(number);
            if let Some(verdict) = verdict {
                return Ok(verdict);
            }
        }
        Ok(Verdict::Original)
    }
}
