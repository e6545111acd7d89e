//! Which files a source may publish.
//!
//! Whoever may apply a configuration chooses the path, so what is off limits comes from the node alone. A file is
//! judged by its real path, which a symbolic link cannot change, and a private file by its inode too.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::Problem;

/// Folders, separated as in `PATH`. If it is set, only files under them are read.
const ROOTS_VARIABLE: &str = "LOGWEIR_FILE_ROOTS";

const SYSTEM_PATHS: [&str; 5] = ["/etc", "/proc", "/sys", "/run/secrets", "/var/run/secrets"];
const HOME_PATHS: [&str; 9] = [".aws", ".azure", ".config", ".docker", ".kube", ".my.cnf", ".netrc", ".pgpass", ".ssh"];
/// Each names a file of credentials for a store.
const CREDENTIAL_VARIABLES: [&str; 7] = [
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
];

#[derive(Clone, Debug, Default)]
pub struct Guard {
    private: Vec<PathBuf>,
    roots: Option<Vec<PathBuf>>,
}

/// A [`Guard`] with its links followed, as they are now.
#[derive(Default)]
pub struct ResolvedGuard {
    folders: Vec<PathBuf>,
    /// Each also covers the names that continue it, as those of an editor's backups do.
    files: Vec<String>,
    inodes: HashSet<(u64, u64)>,
    roots: Option<Vec<PathBuf>>,
}

impl Guard {
    /// `own` are the node's configuration, secrets, keys, cache and bucket.
    pub fn of_node(own: &[PathBuf]) -> Self {
        let mut private = own.to_vec();
        private.extend(SYSTEM_PATHS.map(PathBuf::from));
        private.extend(env::home_dir().iter().flat_map(|home| HOME_PATHS.map(|name| home.join(name))));
        private.extend(CREDENTIAL_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from));
        Self { private, roots: env::var_os(ROOTS_VARIABLE).map(|roots| env::split_paths(&roots).collect()) }
    }

    pub fn resolve(&self) -> ResolvedGuard {
        let real = |paths: &Vec<PathBuf>| Vec::from_iter(paths.iter().filter_map(|path| path.canonicalize().ok()));
        let mut resolved = ResolvedGuard { roots: self.roots.as_ref().map(real), ..ResolvedGuard::default() };
        for path in real(&self.private) {
            match fs::metadata(&path) {
                Ok(metadata) if !metadata.is_dir() => {
                    resolved.inodes.insert((metadata.dev(), metadata.ino()));
                    resolved.files.push(path.to_string_lossy().into_owned());
                }
                Ok(_) | Err(_) => resolved.folders.push(path),
            }
        }
        resolved
    }
}

impl ResolvedGuard {
    /// Why the file at this real path is off limits.
    pub fn refusal(&self, location: &str, device: u64, inode: u64) -> Option<Problem> {
        let path = Path::new(location);
        if self.roots.as_ref().is_some_and(|roots| !roots.iter().any(|root| path.starts_with(root))) {
            return Some(Problem::new(format!("it is outside {ROOTS_VARIABLE}"), "add its folder there, and restart"));
        }
        self.is_private(location, device, inode).then(|| {
            let cause = "it may hold the node's configuration, secrets or bucket";
            Problem::new(cause, "keep logs apart from those, and narrow `url`")
        })
    }

    fn is_private(&self, location: &str, device: u64, inode: u64) -> bool {
        location.ends_with("/.env")
            || self.inodes.contains(&(device, inode))
            || self.files.iter().any(|file| location.strip_prefix(file).is_some_and(|rest| !rest.contains('/')))
            || self.folders.iter().any(|folder| Path::new(location).starts_with(folder))
    }
}
