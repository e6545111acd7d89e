//! Gives a local folder to one process, or to the nodes of a cluster, and keeps other users out of it.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::layout::paths;
use crate::{Error, Result};

/// In a shared folder, a younger file may be another node's put in progress.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const OWNER_ONLY: u32 = 0o700;
const OTHER_USERS: u32 = 0o007;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LockMode {
    Exclusive,
    Shared,
}

/// Released by the operating system when the process ends, however it ends.
pub(crate) struct Lock {
    _file: File,
    path: PathBuf,
    inode: u64,
}

impl Lock {
    pub fn take(folder: &Path, mode: LockMode, now: SystemTime) -> Result<Self> {
        let unusable = |error: io::Error| {
            Error::location(format!("{}: {error}; choose a folder that this user owns", folder.display()))
        };
        fs::create_dir_all(folder).map_err(unusable)?;
        let path = folder.join(paths::LOCK);
        let file = File::options().create(true).read(true).append(true).open(&path).map_err(unusable)?;
        match if mode == LockMode::Exclusive { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::Locked { folder: folder.display().to_string() }),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        keep_private(folder).map_err(unusable)?;
        for ours in [paths::JOURNALS, paths::TOPICS] {
            remove_unfinished_puts(&folder.join(ours), mode, now).map_err(unusable)?;
        }
        let inode = file.metadata().map_err(unusable)?.ino();
        Ok(Self { _file: file, path, inode })
    }

    /// Whether the folder was deleted, moved away or replaced. The open file keeps its inode from being used again.
    pub async fn is_gone(&self) -> bool {
        match tokio::fs::metadata(&self.path).await {
            Ok(found) => found.ino() != self.inode,
            Err(error) => matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory),
        }
    }
}

/// Closes the data to other users: at the root, or below it if the root holds more than a bucket or is not ours to
/// change, as the root of a volume may be.
fn keep_private(root: &Path) -> io::Result<()> {
    let folders = || paths::SERIES_FOLDERS.into_iter().chain([paths::JOURNALS, paths::TOPICS]);
    let mut is_only_a_bucket = true;
    for entry in fs::read_dir(root)? {
        let name = entry?.file_name();
        is_only_a_bucket &= folders().chain([paths::MARKER, paths::LOCK]).any(|ours| name == ours);
    }
    if is_only_a_bucket && close_to_others(root).is_ok() {
        return Ok(());
    }
    for folder in folders().map(|name| root.join(name)) {
        DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(&folder)?;
        close_to_others(&folder)?;
    }
    Ok(())
}

/// A folder that is open to its group alone was made so on purpose.
fn close_to_others(folder: &Path) -> io::Result<()> {
    if fs::metadata(folder)?.mode() & OTHER_USERS == 0 {
        return Ok(());
    }
    fs::set_permissions(folder, Permissions::from_mode(OWNER_ONLY))
}

/// `object_store` writes to `name#1` and then renames. It never lists such a file, so one left by a crash would stay.
fn remove_unfinished_puts(root: &Path, mode: LockMode, now: SystemTime) -> io::Result<()> {
    let mut folders = Vec::from_iter(root.is_dir().then(|| root.to_owned()));
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let suffix = name.to_str().and_then(|name| name.rsplit_once('#')).map(|(_, suffix)| suffix);
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else if suffix.is_some_and(|suffix| suffix.parse::<u32>().is_ok()) {
                match mode {
                    LockMode::Exclusive => fs::remove_file(entry.path())?,
                    // Another node may finish it, or remove it first.
                    LockMode::Shared if is_abandoned(&entry, now) => drop(fs::remove_file(entry.path())),
                    LockMode::Shared => {}
                }
            }
        }
    }
    Ok(())
}

fn is_abandoned(entry: &fs::DirEntry, now: SystemTime) -> bool {
    let modified = entry.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|modified| now.duration_since(modified).is_ok_and(|age| age >= ABANDONED_AFTER))
}
