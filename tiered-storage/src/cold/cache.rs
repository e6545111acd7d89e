//! A memory cache in which everyone who wants a value shares one load of it.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Either, Shared, ready};
use lru::LruCache;
use object_store::path::Path;
use parking_lot::Mutex;

use crate::counter::Counter;
use crate::layout::Span;
use crate::{Error, Result};

/// The cache is emptied after this many calls of [`Cache::clear_if_unused`] without a read.
const UNUSED_CHECKS_MAX: u32 = 15;

pub(super) type Key = (Path, Span);

pub(super) struct Cache<V> {
    max_bytes: u64,
    entries: Arc<Mutex<Entries<V>>>,
    pub hits: Counter,
}

struct Entries<V> {
    loaded: LruCache<Key, (V, u64)>,
    loaded_bytes: u64,
    unused_checks: u32,
    loading: HashMap<Key, Shared<BoxFuture<'static, Result<V>>>>,
}

impl<V: Clone + Send + Sync + 'static> Cache<V> {
    pub fn new(max_bytes: u64) -> Self {
        let entries =
            Entries { loaded: LruCache::unbounded(), loaded_bytes: 0, unused_checks: 0, loading: HashMap::new() };
        Self { max_bytes, entries: Arc::new(Mutex::new(entries)), hits: Counter::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.entries.lock().loaded_bytes
    }

    pub fn clear_if_unused(&self) {
        let mut entries = self.entries.lock();
        entries.unused_checks = entries.unused_checks.saturating_add(1);
        if entries.unused_checks == UNUSED_CHECKS_MAX {
            entries.loaded = LruCache::unbounded();
            entries.loaded_bytes = 0;
        }
    }

    pub fn peek(&self, key: &Key) -> Option<V> {
        self.entries.lock().loaded.peek(key).map(|(value, _)| value.clone())
    }

    pub fn is_loaded_or_loading(&self, key: &Key) -> bool {
        let entries = self.entries.lock();
        entries.loaded.contains(key) || entries.loading.contains_key(key)
    }

    /// `load` gives the value and its size. It runs to its end even if nobody waits, and failures are not kept.
    pub fn get<F, L>(&self, key: Key, load: L) -> impl Future<Output = Result<V>> + use<V, F, L>
    where
        L: FnOnce() -> F,
        F: Future<Output = Result<(V, u64)>> + Send + 'static,
    {
        let mut entries = self.entries.lock();
        entries.unused_checks = 0;
        if let Some((value, _)) = entries.loaded.get(&key) {
            self.hits.add_one();
            return Either::Left(ready(Ok(value.clone())));
        }
        let loading = entries.loading.entry(key).or_insert_with_key(|key| {
            let key = key.clone();
            let load = load();
            let entries = Arc::clone(&self.entries);
            let max_bytes = self.max_bytes;
            let task = tokio::spawn(async move {
                let result = load.await;
                let mut entries = entries.lock();
                entries.loading.remove(&key);
                let (value, bytes) = result?;
                entries.insert(key, value.clone(), bytes, max_bytes);
                Ok(value)
            });
            task.map(|joined| joined.map_err(Error::codec)?).boxed().shared()
        });
        Either::Right(loading.clone())
    }
}

impl<V> Entries<V> {
    /// The newest value stays even if it alone is too large: a reader that gave up waiting must find it next time.
    fn insert(&mut self, key: Key, value: V, bytes: u64, max_bytes: u64) {
        while self.loaded_bytes + bytes > max_bytes
            && let Some((_, (_, evicted))) = self.loaded.pop_lru()
        {
            self.loaded_bytes -= evicted;
        }
        self.loaded.put(key, (value, bytes));
        self.loaded_bytes += bytes;
        self.unused_checks = 0;
    }
}
