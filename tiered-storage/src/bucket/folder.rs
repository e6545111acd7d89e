//! The lock that makes one process the only writer of a local folder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use crate::layout::paths;
use crate::{Error, Result};

/// Released by the operating system when the process ends, however it ends.
pub(crate) struct Lock {
    _file: File,
}

impl Lock {
    pub fn take(folder: &Path) -> Result<Self> {
        let unusable = |error: io::Error| {
            Error::location(format!("{}: {error}; choose a folder that this user can write to", folder.display()))
        };
        fs::create_dir_all(folder).map_err(unusable)?;
        let file = File::options().create(true).append(true).open(folder.join("logweir.lock")).map_err(unusable)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::Locked { folder: folder.display().to_string() }),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        for ours in [paths::JOURNALS, paths::TOPICS] {
            remove_unfinished_puts(&folder.join(ours)).map_err(unusable)?;
        }
        Ok(Self { _file: file })
    }
}

/// `object_store` writes to `name#1` and then renames. It never lists such a file, so one left by a crash would stay.
fn remove_unfinished_puts(root: &Path) -> io::Result<()> {
    let mut folders = Vec::from_iter(root.is_dir().then(|| root.to_owned()));
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let suffix = name.to_str().and_then(|name| name.rsplit_once('#')).map(|(_, suffix)| suffix);
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else if suffix.is_some_and(|suffix| suffix.parse::<u32>().is_ok()) {
                fs::remove_file(entry.path())?;
            }
        }
    }
    Ok(())
}
