//! One scan: gives each followed file its place in a listing, and takes up the files that are left.

use std::collections::{BTreeSet, HashMap};

use capture::Problem;

use super::Follower;
use super::content::Content;
use super::cursor::{Cursor, Phase};
use super::file::{Followed, Loss, Whereabouts};
use super::listing::{Found, Listing};
use super::names::{self, RotatedNames};
use crate::pattern::split;

impl Follower {
    /// Returns whether all is settled. If not, a file is sought or new, and another scan will tell more.
    pub(super) fn scan(&mut self, now_ns: i64) -> bool {
        self.scans += 1;
        let sought = Vec::from_iter(self.files.iter().filter(|(_, file)| file.is_sought()).map(|(number, _)| *number));
        let mut listing = self.list();
        let mut has_moved = false;
        for number in Vec::from_iter(self.files.keys().copied()) {
            has_moved |= self.find(number, &mut listing, now_ns);
        }
        has_moved |= self.search(&sought, &mut listing, now_ns);
        has_moved |= self.take_up(&mut listing, now_ns);
        // A new file may hold the bytes of one that is sought.
        let is_settled = !self.files.values().any(Followed::is_sought) && self.sort_out_copies(&listing, now_ns);
        self.problems = listing.problems;
        is_settled && !has_moved
    }

    /// What the glob matches, the followed files, their rotated relatives, and all that is near a sought file.
    fn list(&self) -> Listing {
        let pattern = &self.settings.pattern;
        let mut listing = Listing::of(pattern, self.settings.guard.resolve());
        let mut folders = HashMap::<&str, RotatedNames>::new();
        let mut searched = BTreeSet::new();
        for (number, file) in &self.files {
            let Cursor { home, location, .. } = &file.cursor;
            for folder in [split(home).0, split(location).0] {
                folders.entry(folder).or_default().add(*number, home, location);
                searched.extend(file.is_sought().then_some(folder));
            }
        }
        for (folder, names) in &folders {
            listing.add_relatives(folder, |name| {
                names.find(name).filter(|_| !pattern.excludes(&format!("{folder}/{name}")))
            });
        }
        self.files.values().for_each(|file| listing.add(&file.cursor.location, None));
        searched.into_iter().for_each(|folder| listing.add_all_near(folder));
        listing
    }

    /// Finds a file by its inode. Returns whether it has moved.
    fn find(&mut self, number: u64, listing: &mut Listing, now_ns: i64) -> bool {
        let Some(file) = self.files.get_mut(&number) else { return false };
        if matches!(file.whereabouts, Whereabouts::Sought(Loss::Truncated, _)) {
            return false;
        }
        let is_it = |index: &usize| is_same_file(file, &listing.files[*index]);
        let index = listing.at(&file.cursor.location).filter(is_it);
        let Some(index) = index.or_else(|| listing.with_inode(file.cursor.inode).find(is_it)) else {
            if !listing.inaccessible.contains(&file.cursor.location) {
                file.miss(self.scans, now_ns);
            }
            return false;
        };
        let has_moved = file.cursor.location != listing.files[index].location;
        let before = has_moved.then(|| file.cursor.clone());
        file.cursor.settle_at(index, listing);
        file.whereabouts = Whereabouts::Listed;
        if file.refresh(listing.files[index].stat, self.scans, now_ns) {
            listing.files[index].owner = Some(number);
        } else {
            // Where the file system has no birth times, an unrelated file may have got the inode.
            if let Some(before) = before {
                file.cursor = before;
            }
            file.lose_to_truncation();
        }
        if file.content.is_some() {
            self.limit_open_files(number);
        }
        has_moved
    }

    /// Starts to follow the listed files that belong to the source and to no cursor. Returns whether there were any.
    fn take_up(&mut self, listing: &mut Listing, now_ns: i64) -> bool {
        let mut absent = None;
        let mut has_added = false;
        for index in 0..listing.files.len() {
            let Some(new) = self.new_cursor(&listing.files[index]) else { continue };
            if self.files.len() >= self.settings.max_files {
                let (location, limit) = (&new.location, self.settings.max_files);
                let cause = format!("{location} and any later files are not read: the source follows {limit} already");
                let problem = Problem::new(cause, "raise `max_files`, narrow `url`, or delete old files");
                listing.problems.insert("max_files".to_owned(), problem);
                break;
            }
            let absent = absent.get_or_insert_with(|| AbsentIndex::new(self));
            let (number, mut cursor) = match self.take_returned(absent, &listing.files[index]) {
                Some((number, cursor)) => (number, Cursor { path: new.path, absence: None, ..cursor }),
                None => {
                    self.progress.last_number += 1;
                    (self.progress.last_number, new)
                }
            };
            cursor.settle_at(index, listing);
            let mut file = Followed::new(cursor);
            if !file.refresh(listing.files[index].stat, self.scans, now_ns) {
                file.lose_to_truncation();
            }
            listing.files[index].owner = Some(number);
            self.files.insert(number, file);
            self.limit_open_files(number);
            has_added = true;
        }
        has_added
    }

    fn new_cursor(&self, found: &Found) -> Option<Cursor> {
        let (path, home) = match (found.owner, &found.matched) {
            (Some(_), _) => return None,
            (None, Some(path)) => (path, &found.location),
            // It was written and rotated between two looks.
            (None, None) if found.stat.modified_ns >= self.progress.started_ns => {
                let relative = &self.files.get(&found.relative?)?.cursor;
                (&relative.path, &relative.home)
            }
            (None, None) => return None,
        };
        let location = found.location.clone();
        Some(Cursor { path: path.clone(), home: home.clone(), location, phase: Phase::New, ..Cursor::default() })
    }

    /// The cursor of an absent file, if this is that file.
    fn take_returned(&mut self, absent: &AbsentIndex, found: &Found) -> Option<(u64, Cursor)> {
        let is_it = |number: &u64| {
            let Some(cursor) = self.absent.get(number) else { return false };
            let has_bytes =
                |mut content: Content| Ok(cursor.has_head(&content.head()?) && cursor.continues_in(&mut content)?);
            // If it cannot be opened yet, its inode has to do. It is verified before it is read.
            let has_inode = cursor.has_inode(&found.stat);
            (has_inode || cursor.is_distinctive())
                && Content::open(&found.location, &found.stat).and_then(has_bytes).unwrap_or(has_inode)
        };
        let known = [absent.by_inode.get(&found.stat.inode), absent.by_location.get(&found.location)];
        let number = known.into_iter().flatten().copied().find(is_it)?;
        self.absent.remove_entry(&number)
    }
}

/// The numbers of the newest absent files.
struct AbsentIndex {
    by_inode: HashMap<u64, u64>,
    by_location: HashMap<String, u64>,
}

impl AbsentIndex {
    fn new(follower: &Follower) -> Self {
        let absent = || follower.absent.iter();
        Self {
            by_inode: absent().map(|(number, cursor)| (cursor.inode, *number)).collect(),
            by_location: absent().map(|(number, cursor)| (cursor.location.clone(), *number)).collect(),
        }
    }
}

fn is_same_file(file: &Followed, found: &Found) -> bool {
    let cursor = &file.cursor;
    let is_open = file.content.is_some();
    let is_on_device = !is_open || file.stat.is_some_and(|stat| stat.device == found.stat.device);
    // With no bytes and no birth time to compare, a used inode could lead to a file that is none of ours.
    let is_credible = is_open
        || cursor.head_bytes > 0
        || cursor.born_ns.and(found.stat.born_ns).is_some()
        || found.matched.is_some()
        || split(&found.location).1.starts_with(names::stem(&cursor.home));
    found.owner.is_none() && cursor.has_inode(&found.stat) && is_on_device && is_credible
}

impl Cursor {
    /// Notes that the file is this one of the listing.
    pub(super) fn settle_at(&mut self, index: usize, listing: &Listing) {
        let found = &listing.files[index];
        if self.location != found.location {
            let has_successor = listing.at(&self.home).is_some_and(|at_home| at_home != index);
            self.is_displaced = has_successor || names::is_rotation_of(&found.location, &self.home);
            self.location.clone_from(&found.location);
        }
        self.is_matched = found.matched.is_some() || (self.is_matched && !listing.is_whole);
        if let Some(path) = &found.matched {
            self.path.clone_from(path);
            if !self.is_displaced {
                self.home.clone_from(&found.location);
            }
        }
    }
}

impl Followed {
    /// A scan has not found it.
    fn miss(&mut self, scan: u64, now_ns: i64) {
        match (self.whereabouts, self.open_stat()) {
            (Whereabouts::Sought(..), _) => {}
            (Whereabouts::OnlyOpen, Some(stat)) => {
                if !self.refresh(stat, scan, now_ns) {
                    self.lose_to_truncation();
                }
            }
            (Whereabouts::Listed | Whereabouts::OnlyOpen, _) => {
                self.whereabouts = Whereabouts::Sought(Loss::Missing, 0)
            }
        }
    }

    fn lose_to_truncation(&mut self) {
        self.whereabouts = Whereabouts::Sought(Loss::Truncated, 0);
        self.content = None;
    }
}
