//! Finds a database's files, and opens them for reading only. Any of them may be deleted or moved at any time.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use capture::SourceError;
use capture::file_guard::Guard;

use crate::Options;
use crate::format::Error;
use crate::format::log::LogFile;
use crate::format::manifest::Version;
use crate::format::sst::Table;

/// Of `CURRENT`, `IDENTITY`, and the part of an options file that is about the whole database.
const TEXT_MAX_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    logs: PathBuf,
    /// Whether the database moves a log that it no longer needs to its archive, and does not delete it.
    pub archives: bool,
}

/// The manifest as far as it has been read.
pub struct Manifest {
    log: LogFile,
    path: PathBuf,
    pub version: Version,
}

impl Folder {
    pub fn find(options: &Options) -> Result<Self, SourceError> {
        let guard = Guard::of_node(&options.source.private_paths).resolve();
        let allowed = |path: &Path| {
            let real = path.canonicalize().map_err(|error| Error::from(error).in_file(path))?;
            match guard.refusal(&real.to_string_lossy(), 0, 0) {
                Some(problem) => Err(SourceError::environment(
                    format!("{} is not read, since {}", path.display(), problem.cause),
                    problem.remedy,
                )),
                None => Ok(real),
            }
        };
        let path = allowed(&options.url)?;
        let newest = numbers(&path, "OPTIONS-", "")?.pop_last().map(|number| path.join(format!("OPTIONS-{number:06}")));
        let settings = newest.map(|file| text_of(&file)).transpose()?.flatten().unwrap_or_default();
        let setting = |name| {
            settings.lines().find_map(|line| line.trim().strip_prefix(name)).filter(|value| !matches!(*value, "" | "0"))
        };
        let logs = options.reading.wal_dir.clone().or(setting("wal_dir=").map(PathBuf::from));
        let logs = logs.map_or(Ok(path.clone()), |logs| allowed(&path.join(logs))).map_err(|error| {
            SourceError::environment(
                format!("the folder of its logs: {}", error.problem().cause),
                "name it with the source's `wal_dir`",
            )
        })?;
        Ok(Self { path, logs, archives: setting("WAL_ttl_seconds=").or(setting("WAL_size_limit_MB=")).is_some() })
    }

    /// It differs in another database, and in a copy that RocksDB has made of this one.
    pub fn identity(&self) -> Result<u64, SourceError> {
        Ok(capture::digest(&text_of(&self.path.join("IDENTITY"))?.unwrap_or_default().trim()))
    }

    fn manifest_path(&self) -> Result<PathBuf, SourceError> {
        let current = text_of(&self.path.join("CURRENT"))?.unwrap_or_default();
        let name = current.trim();
        match name.strip_prefix("MANIFEST-").map(str::parse::<u64>) {
            Some(Ok(_)) => Ok(self.path.join(name)),
            _ => Err(SourceError::environment(
                format!("{} holds no RocksDB database", self.path.display()),
                "name the folder that has the file CURRENT, or wait until the application has created it",
            )),
        }
    }

    pub fn manifest(&self) -> Result<Manifest, SourceError> {
        let path = self.manifest_path()?;
        let log = LogFile::open(required(&path)?, 0, 0).map_err(|error| error.in_file(&path))?;
        let mut manifest = Manifest { log, path, version: Version::new() };
        manifest.catch_up()?;
        // The first edit of every manifest that is whole has it.
        if manifest.version.next_file == 0 { Err(Error::Malformed.in_file(&manifest.path)) } else { Ok(manifest) }
    }

    /// False once the database has begun another, as it does whenever it is opened.
    pub fn has_manifest(&self, manifest: &Manifest) -> Result<bool, SourceError> {
        let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()));
        Ok(inode(fs::metadata(self.manifest_path()?)) == inode(manifest.log.file().metadata()))
    }

    /// A log only ever moves to the archive, so that is listed last.
    pub fn log_numbers(&self) -> Result<BTreeSet<u64>, SourceError> {
        let mut all = numbers(&self.logs, "", ".log")?;
        all.append(&mut numbers(&self.logs.join("archive"), "", ".log")?);
        Ok(all)
    }

    /// When a log was last created, moved or deleted, or any other file beside it.
    pub fn logs_changed_at(&self) -> Option<std::time::SystemTime> {
        fs::metadata(&self.logs).and_then(|metadata| metadata.modified()).ok()
    }

    pub fn log_path(&self, number: u64) -> PathBuf {
        self.logs.join(format!("{number:06}.log"))
    }

    /// `None` if it is gone.
    pub fn log(&self, number: u64, offset: u64) -> Result<Option<LogFile>, SourceError> {
        let path = self.log_path(number);
        let file = match open(&path)? {
            None => open(&self.logs.join(format!("archive/{number:06}.log")))?,
            live => live,
        };
        file.map(|file| LogFile::open(file, number, offset)).transpose().map_err(|error| error.in_file(&path))
    }

    pub fn table_path(&self, number: u64) -> PathBuf {
        self.path.join(format!("{number:06}.sst"))
    }

    /// `None` if it is gone.
    pub fn table(&self, number: u64) -> Result<Option<Table>, SourceError> {
        let path = self.table_path(number);
        open(&path)?.map(Table::open).transpose().map_err(|error| error.in_file(&path))
    }

    pub fn blob_files(&self) -> Result<Vec<(u64, File)>, SourceError> {
        let opened =
            |number| open(&self.path.join(format!("{number:06}.blob"))).map(|file| Some((number, file?))).transpose();
        numbers(&self.path, "", ".blob")?.into_iter().filter_map(opened).collect()
    }
}

impl Manifest {
    /// Returns whether it had more.
    pub fn catch_up(&mut self) -> Result<bool, SourceError> {
        let mut has_grown = false;
        while let Some((_, record)) = self.log.next().map_err(|error| error.in_file(&self.path))? {
            self.version.apply(&record).map_err(|error| error.in_file(&self.path))?;
            has_grown = true;
        }
        Ok(has_grown)
    }
}

/// Those of the files that are named so. A folder that is not there has none.
fn numbers(folder: &Path, prefix: &str, suffix: &str) -> Result<BTreeSet<u64>, SourceError> {
    let number =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok();
    let listed =
        fs::read_dir(folder).and_then(|entries| entries.filter_map(|entry| entry.map(number).transpose()).collect());
    Ok(unless_missing(listed, folder)?.unwrap_or_default())
}

fn unless_missing<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>, SourceError> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| Error::from(error).in_file(path)),
    }
}

/// A link is not followed, since it could lead past the guard, and to open a pipe would wait for ever.
fn open(path: &Path) -> Result<Option<File>, SourceError> {
    let opened = fs::symlink_metadata(path).and_then(|metadata| match metadata.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is a link, or no file")),
    });
    unless_missing(opened, path)
}

fn required(path: &Path) -> Result<File, SourceError> {
    open(path)?.ok_or_else(|| Error::Io(io::ErrorKind::NotFound.into()).in_file(path))
}

fn text_of(path: &Path) -> Result<Option<String>, SourceError> {
    let Some(file) = open(path)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(TEXT_MAX_BYTES).read_to_end(&mut bytes).map_err(|error| Error::from(error).in_file(path))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}
