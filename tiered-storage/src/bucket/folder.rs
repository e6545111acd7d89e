//! The lock that gives a local folder to one process, or to the nodes of a cluster.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use crate::layout::paths;
use crate::{Error, Result};

/// In a shared folder, a younger file may be another node's put in progress.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tenancy {
    Sole,
    Shared,
}

/// Released by the operating system when the process ends, however it ends.
pub(crate) struct Lock {
    _file: File,
}

impl Lock {
    pub(super) fn take(folder: &Path, tenancy: Tenancy) -> Result<Self> {
        let unusable = |error: io::Error| {
            Error::location(format!("{}: {error}; choose a folder that this user can write to", folder.display()))
        };
        fs::create_dir_all(folder).map_err(unusable)?;
        let file =
            File::options().create(true).read(true).append(true).open(folder.join("logweir.lock")).map_err(unusable)?;
        match if tenancy == Tenancy::Sole { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::Locked { folder: folder.display().to_string() }),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        for ours in [paths::JOURNALS, paths::TOPICS] {
            remove_unfinished_puts(&folder.join(ours), tenancy).map_err(unusable)?;
        }
        Ok(Self { _file: file })
    }
}

/// `object_store` writes to `name#1` and then renames. It never lists such a file, so one left by a crash would stay.
fn remove_unfinished_puts(root: &Path, tenancy: Tenancy) -> io::Result<()> {
    let mut folders = Vec::from_iter(root.is_dir().then(|| root.to_owned()));
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let suffix = name.to_str().and_then(|name| name.rsplit_once('#')).map(|(_, suffix)| suffix);
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else if suffix.is_some_and(|suffix| suffix.parse::<u32>().is_ok()) {
                match tenancy {
                    Tenancy::Sole => fs::remove_file(entry.path())?,
                    // Another node may finish it, or remove it first.
                    Tenancy::Shared if is_abandoned(&entry) => drop(fs::remove_file(entry.path())),
                    Tenancy::Shared => {}
                }
            }
        }
    }
    Ok(())
}

fn is_abandoned(entry: &fs::DirEntry) -> bool {
    let modified = entry.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|modified| modified.elapsed().is_ok_and(|age| age >= ABANDONED_AFTER))
}
