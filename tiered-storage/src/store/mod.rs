//! The requests that storage makes, each with a deadline and with errors that name the object.

mod folder;
mod identity;
mod location;
mod patience;
mod versions;

use std::error::Error as _;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload};

pub(crate) use self::folder::{Lock, LockMode};
pub(crate) use self::identity::Identity;
pub(crate) use self::location::Location;
pub use self::patience::Patience;
use self::patience::WRITE_CONFLICT;
pub use self::versions::Versions;
use crate::counter::Counter;
use crate::layout::paths;
use crate::{Error, Platform, Result};

/// A request may take this long, plus the time to move its bytes at [`SLOWEST_BYTES_PER_SECOND`].
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Created {
    New,
    /// Possibly by this very request, if the client repeated it.
    Exists,
}

#[derive(Clone)]
pub(crate) struct Store {
    pub platform: Platform,
    objects: Arc<dyn ObjectStore>,
    name: Arc<str>,
    requests: Arc<Counter>,
    failures: Arc<Counter>,
    lock: Option<Arc<Lock>>,
    patience: Patience,
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>, name: String, platform: Platform) -> Self {
        Self {
            platform,
            objects,
            name: name.into(),
            requests: Arc::default(),
            failures: Arc::default(),
            lock: None,
            patience: Patience::default(),
        }
    }

    /// Holds a local folder's lock, and writes only while the folder is the one that was locked.
    pub fn under(self, lock: Option<Lock>) -> Self {
        Self { lock: lock.map(Arc::new), ..self }
    }

    pub fn is_locked_folder(&self) -> bool {
        self.lock.is_some()
    }

    /// How many requests were made, and how many of them failed.
    pub fn counts(&self) -> (u64, u64) {
        (self.requests.get(), self.failures.get())
    }

    /// The folder or URL, which holds no secret.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub async fn create(&self, path: &Path, payload: PutPayload) -> Result<Created> {
        let bytes = payload.content_length() as u64;
        let request = || async {
            match self.objects.put_opts(path, payload.clone(), PutMode::Create.into()).await {
                Ok(_) => Ok(Some(Created::New)),
                Err(error @ object_store::Error::AlreadyExists { .. })
                    if !describe(&error).contains(WRITE_CONFLICT) =>
                {
                    Ok(Some(Created::Exists))
                }
                Err(object_store::Error::NotImplemented { .. } | object_store::Error::NotSupported { .. }) => Ok(None),
                Err(error) => Err(error),
            }
        };
        // A put makes the folders that it lacks, so it succeeds also where all else has been deleted.
        self.require_lock().await?;
        let created = self.persist(bytes, || self.request(path, bytes, request())).await;
        let created = created.map_err(|error| self.no_such_bucket(error))?;
        self.require_lock().await?;
        created.ok_or_else(|| Error::NoCreateIfAbsent { bucket: self.name.to_string() })
    }

    /// Fails unless an object that is never deleted is still there.
    pub async fn require(&self, path: &Path) -> Result<()> {
        self.size(path).await?.map(drop).ok_or_else(|| self.gone(path))
    }

    async fn require_lock(&self) -> Result<()> {
        match &self.lock {
            Some(lock) if lock.is_gone().await => Err(self.gone(paths::LOCK)),
            _ => Ok(()),
        }
    }

    fn gone(&self, object: impl ToString) -> Error {
        Error::Gone { bucket: self.name.to_string(), object: object.to_string() }
    }

    /// For objects whose name fixes their content: whichever attempt landed, finding it there is success.
    pub async fn put(&self, path: &Path, payload: PutPayload) -> Result<()> {
        let bytes = payload.content_length() as u64;
        let failure = match self.create(path, payload).await {
            Ok(Created::New) => return Ok(()),
            Ok(Created::Exists) => Error::conflict(path),
            Err(error) if error.is_retriable() => error,
            Err(error) => return Err(error),
        };
        if self.size(path).await == Ok(Some(bytes)) { Ok(()) } else { Err(failure) }
    }

    pub async fn get(&self, path: &Path) -> Result<Bytes> {
        let found = self.persist(0, || self.request(path, 0, self.objects.get(path))).await?;
        self.request(path, found.meta.size, found.bytes()).await
    }

    /// Exactly the range, or an error.
    pub async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let (length, end) = (range.end.saturating_sub(range.start), range.end);
        let truncated = || Error::damaged(path, format!("it is truncated to less than {end} bytes"));
        match self.persist(length, || self.request(path, length, self.objects.get_range(path, range.clone()))).await {
            Ok(bytes) if bytes.len() as u64 == length => Ok(bytes),
            Ok(_) => Err(truncated()),
            // Stores report a range that starts past the end like any other failure.
            Err(error) if error.is_retriable() => match self.size(path).await {
                Ok(Some(size)) if size < end => Err(truncated()),
                _ => Err(error),
            },
            Err(error) => Err(error),
        }
    }

    /// `None` if there is no such object.
    pub async fn size(&self, path: &Path) -> Result<Option<u64>> {
        match self.persist(0, || self.request(path, 0, self.objects.head(path))).await {
            Ok(meta) => Ok(Some(meta.size)),
            Err(Error::Missing { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The objects under `folder`, at any depth and in no order; only those that sort after `after`, if given.
    pub async fn list(&self, folder: &Path, after: Option<&Path>) -> Result<Vec<ObjectMeta>> {
        // A listing has any size.
        self.persist(u64::MAX, || self.list_once(folder, after)).await
    }

    async fn list_once(&self, folder: &Path, after: Option<&Path>) -> Result<Vec<ObjectMeta>> {
        let mut listing = match after {
            Some(after) => self.objects.list_with_offset(Some(folder), after),
            None => self.objects.list(Some(folder)),
        };
        let mut objects = Vec::new();
        while let Some(object) = self.request(folder, 0, listing.try_next()).await? {
            objects.push(object);
        }
        Ok(objects)
    }

    pub async fn folders(&self, parent: &Path) -> Result<Vec<Path>> {
        let listing = || self.request(parent, 0, self.objects.list_with_delimiter(Some(parent)));
        Ok(self.persist(0, listing).await?.common_prefixes)
    }

    /// Deletes in bulk where the store can. An object that is already gone is no error.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let Some(first) = paths.first().cloned() else { return Ok(()) };
        self.requests.add_one();
        let mut results = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        loop {
            match self.request(&first, 0, results.try_next()).await {
                Ok(None) => return Ok(()),
                Ok(Some(_)) | Err(Error::Missing { .. }) => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn request<T>(
        &self,
        path: &Path,
        bytes: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let deadline = REQUEST_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
        let failure = match self.platform.timeout(deadline, request).await {
            Some(Ok(value)) => return Ok(value),
            Some(Err(object_store::Error::NotFound { .. })) => return Err(Error::Missing { object: path.to_string() }),
            Some(Err(error)) => Error::Store { object: path.to_string(), cause: describe(&error) },
            None => Error::no_answer(path, deadline),
        };
        self.failures.add_one();
        Err(failure)
    }

    /// A write that is "not found" has no bucket to go to.
    fn no_such_bucket(&self, error: Error) -> Error {
        match error {
            Error::Missing { .. } => Error::location(format!("the bucket of {} does not exist; create it", self.name)),
            other => other,
        }
    }
}

/// The error with its root cause, less what may hold credentials: queries of URLs, and all of an XML reply but its
/// code and message (a refused signature is echoed with the session token).
fn describe(error: &object_store::Error) -> String {
    let mut text = error.to_string();
    if let Some(root) = std::iter::successors(error.source(), |&cause| cause.source()).last().map(ToString::to_string)
        && !text.contains(&root)
    {
        text = format!("{text}: {root}");
    }
    if let Some((through_message, _)) = text.split_once("</Message>") {
        text = format!("{through_message}</Message>");
    }
    let words = text.split_whitespace().map(|word| match word.split_once('?') {
        Some((address, _)) if address.contains("://") => address,
        _ => word,
    });
    words.collect::<Vec<_>>().join(" ")
}
