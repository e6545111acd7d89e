//! Finds the bytes of a missing or truncated file in another: its copy, or its compressed form.
//!
//! To take a file for the continuation of another skips its beginning, which is a loss if that is wrong. So where few
//! bytes are known, the file's name and times must agree too, and a doubt is settled by repeating lines, with a note.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;

use xxhash_rust::xxh3::xxh3_64;

use super::content::Content;
use super::cursor::{Absence, Cursor, Phase};
use super::file::{Followed, Loss, TIME_GRAIN_NS, Whereabouts};
use super::listing::{Found, Listing};
use super::{Follower, names};
use crate::pattern::split;

/// A scan can miss a file that is renamed meanwhile, so one is not enough.
const SEARCHES_MAX: u8 = 2;
/// Of the files that begin alike, only this many with the nearest names are compared further.
pub(super) const COMPARISONS_MAX: usize = 32;

/// The listed files of which nothing is read yet.
struct Candidates {
    /// Each with its place in the listing.
    heads: HashMap<usize, Vec<u8>>,
    /// For a number of first bytes: the files by the hash of those.
    by_head: HashMap<usize, HashMap<u64, Vec<usize>>>,
}

impl Candidates {
    fn with_head(&mut self, cursor: &Cursor) -> &[usize] {
        let by_hash = self.by_head.entry(cursor.head_bytes).or_insert_with(|| {
            let mut by_hash = HashMap::<_, Vec<_>>::new();
            for (index, head) in &self.heads {
                head.get(..cursor.head_bytes).inspect(|head| by_hash.entry(xxh3_64(head)).or_default().push(*index));
            }
            by_hash
        });
        by_hash.get(&cursor.head_hash).map_or(&[], Vec::as_slice)
    }
}

struct Continuation {
    index: usize,
    content: Content,
    head: Vec<u8>,
    /// Where it ends, if that is before the last byte that was seen of the original.
    early_end: Option<u64>,
    /// Its last bytes, if it ends before the offset.
    last_bytes: Option<Vec<u8>>,
}

impl Follower {
    /// `listing` has all files near those of `sought`. Returns whether any has moved.
    pub(super) fn search(&mut self, sought: &[u64], listing: &mut Listing, now_ns: i64) -> bool {
        let mut candidates = None;
        let mut has_moved = false;
        for number in sought {
            let Some(file) = self.files.get_mut(number) else { continue };
            let Whereabouts::Sought(loss, searches) = file.whereabouts else { continue };
            file.whereabouts = Whereabouts::Sought(loss, searches + 1);
            let is_open_elsewhere = file.content.as_ref().is_some_and(|it| it.stat().is_ok_and(|it| !it.is_deleted));
            let is_copy = matches!(file.cursor.phase, Phase::CopyOf(_));
            if file.cursor.head_bytes > 0 && !is_open_elsewhere && !is_copy {
                let candidates = candidates.get_or_insert_with(|| self.candidates(sought, listing));
                if let Some(continuation) = self.continuation(*number, loss, candidates, listing) {
                    candidates.heads.remove(&continuation.index);
                    has_moved |= self.go_on_in(*number, loss, continuation, listing, now_ns);
                    continue;
                }
            }
            if searches + 1 >= SEARCHES_MAX {
                self.give_up(*number, loss, now_ns);
            }
        }
        has_moved
    }

    fn candidates(&self, sought: &[u64], listing: &Listing) -> Candidates {
        let earliest = sought.iter().filter_map(|number| Some(earliest_copy_ns(&self.files.get(number)?.cursor))).min();
        let head = |(index, found): (usize, &Found)| {
            let head = match found.owner.and_then(|owner| self.files.get(&owner)) {
                Some(owner) if owner.cursor.phase == Phase::Reading => return None,
                Some(owner) => owner.head.clone(),
                None if Some(found.stat.modified_ns) < earliest => return None,
                None => Content::open(&found.location, &found.stat).and_then(|mut content| content.head()).ok()?,
            };
            (!head.is_empty()).then_some((index, head))
        };
        Candidates { heads: listing.files.iter().enumerate().filter_map(head).collect(), by_head: HashMap::new() }
    }

    fn continuation(&self, number: u64, loss: Loss, all: &mut Candidates, listing: &Listing) -> Option<Continuation> {
        let file = self.files.get(&number)?;
        let cursor = &file.cursor;
        let is_linked = |found: &Found| {
            let owner = found.owner.and_then(|owner| self.files.get(&owner));
            owner.is_some_and(|owner| owner.cursor.phase == Phase::CopyOf(number))
        };
        let mut indexes = all.with_head(cursor).to_vec();
        // A copy can be shorter than the head, if lines were added before the truncation.
        if loss == Loss::Truncated {
            let is_short = |(index, head): &(&usize, &Vec<u8>)| {
                head.len() < cursor.head_bytes && (file.head.starts_with(head) || is_linked(&listing.files[**index]))
            };
            indexes.extend(all.heads.iter().filter(is_short).map(|(index, _)| *index));
        }
        indexes.retain(|index| {
            let found = &listing.files[*index];
            let is_itself = loss == Loss::Truncated && cursor.has_inode(&found.stat);
            all.heads.contains_key(index) && !is_itself && (is_linked(found) || may_continue(cursor, found))
        });
        indexes.sort_by_key(|index| {
            let Found { location, stat, .. } = &listing.files[*index];
            let nearness =
                (is_named_after(cursor, location), shared_prefix(location, &cursor.home).min(cursor.home.len()));
            (Reverse(nearness), location.ends_with(".gz"), stat.modified_ns, Reverse(names::generation(location)))
        });
        indexes.truncate(COMPARISONS_MAX);

        let whole = indexes.iter().find_map(|index| whole_copy(file, *index, listing).ok().flatten());
        let may_be_short = |index: &&usize| {
            let found = &listing.files[**index];
            is_linked(found) || (loss == Loss::Truncated && names::is_rotation_of(&found.location, &cursor.home))
        };
        let short = |index: &usize| short_copy(file, *index, listing).ok().flatten();
        whole.or_else(|| indexes.iter().filter(may_be_short).filter_map(short).max_by_key(|copy| copy.early_end))
    }

    /// Returns false if the file is not trusted after all, and is read from its start.
    fn go_on_in(&mut self, number: u64, loss: Loss, to: Continuation, listing: &mut Listing, now_ns: i64) -> bool {
        let Some(file) = self.files.get(&number) else { return false };
        let (cursor, found) = (&file.cursor, &listing.files[to.index]);
        let (from, location, offset) = (&cursor.location, &found.location, cursor.offset);
        let is_rotation = loss == Loss::Truncated
            || to.content.is_compressed()
            || found.matched.is_none()
            || names::is_rotation_of(location, &cursor.home);
        if !is_rotation && offset > 0 {
            let alike =
                format!("{from} is gone, and another file, {location}, begins with the {offset} bytes read of it");
            if !cursor.is_distinctive() {
                self.notes.push(format!("{alike}. They are too few to be sure, so its lines may be repeated"));
                self.files.remove(&number);
                return false;
            }
            self.notes.push(format!("{alike}. It is taken for the same, and read from there"));
        }
        if let Some(end) = to.early_end {
            let last = offset.max(end);
            self.notes.push(format!(
                "{from} was written to after it was copied to {location}, so the lines after its byte {last}, if any, are \
                 lost. Rotate by renaming"
            ));
        }
        // The archive is chosen if what it was made from has gone since the listing. That may be open still, and is no new file.
        let unpacked = location.strip_suffix(".gz").and_then(|unpacked| listing.at(unpacked));
        for index in [to.index].into_iter().chain(unpacked) {
            let owner = &mut listing.files[index].owner;
            let is_read =
                owner.and_then(|owner| self.files.get(&owner)).is_some_and(|it| it.cursor.phase == Phase::Reading);
            if !is_read && let Some(new) = owner.replace(number) {
                self.files.remove(&new);
            }
        }
        if let Some(file) = self.files.get_mut(&number) {
            file.move_into(to, is_rotation, listing, now_ns);
        }
        self.limit_open_files(number);
        true
    }

    fn give_up(&mut self, number: u64, loss: Loss, now_ns: i64) {
        let Some(mut file) = self.files.remove(&number) else { return };
        if let Some(stat) = file.open_stat() {
            file.whereabouts = Whereabouts::OnlyOpen;
            file.cursor.is_matched = false;
            if file.refresh(stat, self.scans, now_ns) {
                self.files.insert(number, file);
                return;
            }
        }
        let note = self.gap(&file, loss, now_ns);
        self.notes.extend(note);
        if loss == Loss::Missing && file.cursor.offset > 0 {
            self.absent.insert(number, Cursor { absence: Some(Absence::Missing), ..file.cursor });
        }
    }

    /// What may have been lost with a file.
    fn gap(&self, file: &Followed, loss: Loss, now_ns: i64) -> Option<String> {
        let Cursor { location, offset, .. } = &file.cursor;
        let fate = match loss {
            Loss::Missing => format!("{location} was deleted, or moved out of its folder"),
            Loss::Truncated => format!("{location} was truncated or overwritten, and no copy of it was found"),
        };
        if matches!(file.cursor.phase, Phase::CopyOf(_)) {
            let is_in_doubt = file.may_stop_being_a_copy() && !names::is_numbered(location);
            return is_in_doubt.then(|| format!("{fate}. It was taken for a copy, and not read"));
        }
        let is_copy_read = |other: &&Followed| {
            other.cursor.phase == Phase::Reading
                && other.cursor.offset > 0
                && file.cursor.has_head(&other.head)
                && other.cursor.location != *location
                && is_named_after(&file.cursor, &other.cursor.location)
                && other.cursor.born_ns > file.cursor.born_ns
        };
        let may_be_copied = loss == Loss::Truncated && *offset > 0;
        if let Some(copy) = self.files.values().filter(|_| may_be_copied).find(is_copy_read) {
            return Some(format!(
                "{location} was truncated long after {} began with the same bytes. If that is its copy, the lines before \
                 byte {offset} were repeated, and else any later ones are lost. Keep copies out of `url`",
                copy.cursor.location
            ));
        }
        let wait_ns = self.settings.rotate_wait_ns;
        let was_just_seen = file.stat.is_some() && now_ns.saturating_sub(self.looked_ns) <= wait_ns;
        let was_watched_at_rest = loss == Loss::Missing && was_just_seen && file.is_quiet_for(wait_ns, now_ns);
        match file.cursor.unread_bytes() {
            0 if file.cursor.is_finished || was_watched_at_rest => None,
            0 if *offset == 0 => Some(format!(
                "{fate}. It was empty when last seen. Any later lines are lost, unless a rotated file has them"
            )),
            0 => Some(format!("{fate}. The lines after its byte {offset}, if any, are lost")),
            unread => Some(format!("{fate}. At least {unread} bytes after its byte {offset} are lost")),
        }
    }
}

/// Whether the name and the times of a file with the right beginning allow it to be the cursor's.
fn may_continue(cursor: &Cursor, found: &Found) -> bool {
    let is_related = cursor.is_distinctive()
        || found.matched.is_some()
        || is_named_after(cursor, &found.location)
        || found.stat.born_ns.is_some_and(|born_ns| born_ns >= cursor.modified_ns);
    is_related && found.stat.modified_ns >= earliest_copy_ns(cursor)
}

/// A file that was last modified before this cannot have the cursor's last bytes.
fn earliest_copy_ns(cursor: &Cursor) -> i64 {
    cursor.modified_ns.saturating_sub(TIME_GRAIN_NS)
}

fn is_named_after(cursor: &Cursor, location: &str) -> bool {
    split(location).1.starts_with(names::stem(&cursor.home))
}

pub(super) fn shared_prefix(one: &str, other: &str) -> usize {
    one.bytes().zip(other.bytes()).take_while(|(one, other)| one == other).count()
}

/// The file, if it has all that was read.
fn whole_copy(file: &Followed, index: usize, listing: &Listing) -> io::Result<Option<Continuation>> {
    let (cursor, found) = (&file.cursor, &listing.files[index]);
    let mut content = Content::open(&found.location, &found.stat)?;
    // A deleted file that is open may still be written to, which its archive would not show.
    let open_size = file.content.as_ref().map(Content::length).transpose()?;
    if open_size.is_some_and(|size| content.is_compressed() || found.stat.size < size) {
        return Ok(None);
    }
    let head = content.head()?;
    if !cursor.has_head(&head) || !cursor.continues_in(&mut content)? {
        return Ok(None);
    }
    let has_unread = !cursor.is_compressed && cursor.unread_bytes() > 0;
    let early_end = has_unread.then(|| content.length()).transpose()?.filter(|length| *length < cursor.size);
    Ok(Some(Continuation { index, content, head, early_end, last_bytes: None }))
}

/// The file, if it ends before the last byte that was seen.
fn short_copy(file: &Followed, index: usize, listing: &Listing) -> io::Result<Option<Continuation>> {
    let (cursor, found) = (&file.cursor, &listing.files[index]);
    let mut content = Content::open(&found.location, &found.stat)?;
    let length = content.length()?;
    if file.content.is_some() || length >= cursor.offset.max(cursor.head_bytes as u64) {
        return Ok(None);
    }
    let head = content.head()?;
    let last_bytes = if length < cursor.offset { content.window(length)? } else { None };
    Ok(Some(Continuation { index, content, head, early_end: Some(length), last_bytes }))
}

impl Followed {
    fn move_into(&mut self, to: Continuation, is_rotation: bool, listing: &Listing, now_ns: i64) {
        self.cursor.settle_at(to.index, listing);
        self.cursor.is_displaced |= is_rotation;
        self.cursor.is_compressed = to.content.is_compressed();
        if let Some((end, last_bytes)) = to.early_end.zip(to.last_bytes) {
            self.cursor.move_to(end, &last_bytes);
        }
        self.take_stat(listing.files[to.index].stat);
        self.set_head(to.head);
        self.content = Some(to.content);
        self.whereabouts = Whereabouts::Listed;
        // Nobody writes to a copy, so there is nothing to wait for.
        self.quiet_since_ns = if is_rotation { 0 } else { now_ns };
        self.searched_to = 0;
        self.is_verified = self.cursor.is_compressed;
        self.problem = None;
    }
}
