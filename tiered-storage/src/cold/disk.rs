//! A disk cache of ranges of remote objects. Nothing in it is trusted, and no failure of it reaches a reader.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Once;

use bytes::Bytes;
use lru::LruCache;
use object_store::path::Path;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::layout::Span;

/// A file takes whole blocks of the disk.
const DISK_BLOCK_BYTES: u64 = 4096;

pub(super) struct DiskCache {
    folder: PathBuf,
    max_bytes: u64,
    files: Mutex<Files>,
    warned: Once,
}

struct Files {
    sizes: LruCache<u128, u64>,
    bytes: u64,
}

impl DiskCache {
    /// Takes over what an earlier process left for the same bucket. It blocks.
    pub fn open(root: &std::path::Path, bucket: &str, max_bytes: u64) -> Self {
        let folder = root.join(format!("{:016x}", xxh3_64(bucket.as_bytes())));
        let files = Mutex::new(Files { sizes: LruCache::unbounded(), bytes: 0 });
        let cache = Self { folder, max_bytes, files, warned: Once::new() };
        for entry in fs::read_dir(&cache.folder).into_iter().flatten().flatten() {
            let id = entry.file_name().to_str().and_then(|name| u128::from_str_radix(name, 16).ok());
            if let (Some(id), Ok(metadata)) = (id, entry.metadata()) {
                cache.admit(id, metadata.len());
            }
        }
        cache
    }

    pub fn bytes(&self) -> u64 {
        self.files.lock().bytes
    }

    pub fn get(&self, object: &Path, span: Span) -> Option<Bytes> {
        let id = id(object, span);
        self.files.lock().sizes.get(&id)?;
        let mut bytes = vec![0; span.length as usize];
        fs::File::open(self.path(id)).ok()?.read_exact(&mut bytes).ok()?;
        span.check(object, &bytes).is_ok().then(|| bytes.into())
    }

    pub fn put(&self, object: &Path, span: Span, bytes: &[u8]) {
        if span.length > self.max_bytes {
            return;
        }
        let id = id(object, span);
        self.admit(id, span.length);
        if let Err(error) = self.create_folder().and_then(|()| fs::write(self.path(id), bytes)) {
            self.remove(id);
            self.warned.call_once(|| {
                let folder = self.folder.display();
                tracing::warn!("cannot write to the cache in {folder}, so history is read from the store: {error}");
            });
        }
    }

    /// The cache holds the database's rows, so other users may not read it.
    fn create_folder(&self) -> std::io::Result<()> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.folder)
    }

    fn admit(&self, id: u128, bytes: u64) {
        let bytes = bytes.next_multiple_of(DISK_BLOCK_BYTES);
        let mut files = self.files.lock();
        files.bytes += bytes;
        files.bytes -= files.sizes.put(id, bytes).unwrap_or(0);
        while files.bytes > self.max_bytes
            && let Some((oldest, bytes)) = files.sizes.pop_lru()
        {
            files.bytes -= bytes;
            let _ = fs::remove_file(self.path(oldest));
        }
    }

    fn remove(&self, id: u128) {
        let mut files = self.files.lock();
        files.bytes -= files.sizes.pop(&id).unwrap_or(0);
        let _ = fs::remove_file(self.path(id));
    }

    fn path(&self, id: u128) -> PathBuf {
        self.folder.join(format!("{id:032x}"))
    }
}

fn id(object: &Path, span: Span) -> u128 {
    xxh3_128(format!("{object} {} {} {}", span.start, span.length, span.crc32c).as_bytes())
}
