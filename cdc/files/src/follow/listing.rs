//! The files that one scan finds.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::{fs, io};

use capture::Problem;

use super::content::Stat;
use crate::pattern::{EXCLUDE_REMEDY, FilePattern, Walk, inaccessible, is_absent, split, unread};
use capture::file_guard::ResolvedGuard;

pub(super) struct Found {
    /// Its real path.
    pub location: String,
    pub stat: Stat,
    /// The path by which the glob matches it.
    pub matched: Option<String>,
    /// The number of a file of the log whose rotated names it has.
    pub relative: Option<u64>,
    /// The number of the followed file that it is.
    pub owner: Option<u64>,
}

/// Each file is here once, however many links it has, and only if it may be published.
pub(super) struct Listing {
    pub files: Vec<Found>,
    /// By what each is about.
    pub problems: BTreeMap<String, Problem>,
    /// False if the glob may match more.
    pub is_whole: bool,
    /// Paths at which there may be a file, though it is not listed.
    pub inaccessible: HashSet<String>,
    by_location: HashMap<String, usize>,
    by_inode: HashMap<u64, Vec<usize>>,
    guard: ResolvedGuard,
    /// Bounds the listing of folders apart from the glob's.
    walk: Walk,
}

impl Listing {
    pub fn of(pattern: &FilePattern, guard: ResolvedGuard) -> Self {
        let Walk { paths, problems, .. } = pattern.walk();
        let mut listing = Self {
            files: Vec::with_capacity(paths.len()),
            is_whole: problems.is_empty(),
            problems,
            inaccessible: HashSet::new(),
            by_location: HashMap::new(),
            by_inode: HashMap::new(),
            guard,
            walk: Walk::default(),
        };
        let mut real_folders = HashMap::new();
        for path in &paths {
            match resolve(path, &mut real_folders) {
                Ok((_, metadata)) if metadata.is_dir() && pattern.has_wildcard() => {}
                Ok((_, metadata)) if metadata.is_dir() => {
                    listing.refuse(path, &Problem::new("it is a folder", "add its files to `url`, as in `/*.log`"));
                }
                Ok((location, metadata)) => listing.insert(location, &metadata, Some(path), None),
                Err(error) if is_absent(&error) => {}
                Err(error) => {
                    listing.is_whole = false;
                    listing.refuse(path, &inaccessible(&error));
                }
            }
        }
        listing
    }

    fn refuse(&mut self, path: &str, why: &Problem) {
        self.problems.insert(path.to_owned(), unread(path, why));
    }

    fn insert(&mut self, location: String, metadata: &fs::Metadata, matched: Option<&str>, relative: Option<u64>) {
        let stat = Stat::from(metadata);
        let refusal = self.guard.refusal(&location, stat.device, stat.inode);
        let irregular = || (!metadata.is_file()).then(|| Problem::new("it is not a regular file", EXCLUDE_REMEDY));
        if let Some(why) = refusal.or_else(irregular) {
            matched.inspect(|path| self.refuse(path, &why));
            return;
        }
        let same_inode = self.by_inode.entry(stat.inode).or_default();
        let linked = same_inode.iter().copied().find(|index| self.files[*index].stat.device == stat.device);
        self.by_location.insert(location.clone(), linked.unwrap_or(self.files.len()));
        if linked.is_none() {
            same_inode.push(self.files.len());
            self.files.push(Found { location, stat, matched: matched.map(str::to_owned), relative, owner: None });
        }
    }

    /// Adds the file at a real path that the glob does not match, if there is one.
    pub fn add(&mut self, location: &str, relative: Option<u64>) {
        if self.by_location.contains_key(location) {
            return;
        }
        match fs::symlink_metadata(location) {
            Ok(metadata) => self.insert(location.to_owned(), &metadata, None, relative),
            Err(error) if is_absent(&error) => {}
            Err(error) => {
                self.refuse(location, &inaccessible(&error));
                self.inaccessible.insert(location.to_owned());
            }
        }
    }

    /// Adds the files of a folder for which `relative` has an answer.
    pub fn add_relatives(&mut self, folder: &str, relative: impl Fn(&str) -> Option<u64>) {
        for name in self.walk.list(folder, |name, _| relative(name).is_some()) {
            self.add(&format!("{folder}/{name}"), relative(&name));
        }
    }

    /// Adds all files of a folder and of the folders in it, as logrotate's `olddir` usually is.
    pub fn add_all_near(&mut self, folder: &str) {
        let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        let inner = self.walk.list(folder, |_, entry| is_folder(entry));
        for folder in inner.iter().map(|name| format!("{folder}/{name}")).chain([folder.to_owned()]) {
            for name in self.walk.list(&folder, |_, entry| !is_folder(entry)) {
                let location = format!("{folder}/{name}");
                // Nothing is wrong if an unrelated file is closed to us.
                if let (false, Ok(metadata)) =
                    (self.by_location.contains_key(&location), fs::symlink_metadata(&location))
                {
                    self.insert(location, &metadata, None, None);
                }
            }
        }
    }

    pub fn at(&self, location: &str) -> Option<usize> {
        self.by_location.get(location).copied()
    }

    pub fn with_inode(&self, inode: u64) -> impl Iterator<Item = usize> {
        self.by_inode.get(&inode).into_iter().flatten().copied()
    }
}

/// A path without its links, and what is there.
fn resolve<'a>(path: &'a str, real_folders: &mut HashMap<&'a str, String>) -> io::Result<(String, fs::Metadata)> {
    let real = |path: &str| {
        let real = fs::canonicalize(path)?.into_os_string().into_string();
        real.map_err(|_| io::Error::other("it leads to a name that is not UTF-8"))
    };
    let (folder, name) = split(path);
    if !real_folders.contains_key(folder) {
        real_folders.insert(folder, real(&format!("{folder}/"))?.trim_end_matches('/').to_owned());
    }
    let location = format!("{}/{name}", real_folders[folder]);
    let metadata = fs::symlink_metadata(&location)?;
    if !metadata.is_symlink() {
        return Ok((location, metadata));
    }
    let location = real(&location)?;
    let metadata = fs::symlink_metadata(&location)?;
    Ok((location, metadata))
}
