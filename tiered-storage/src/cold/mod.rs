//! Reads history for consumers: memory cache, disk cache, then the store, in chunks of one segment or row group.

mod cache;
mod caravan;
mod disk;
mod filter;
mod scan;
mod stored;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;
use futures::FutureExt;
use ids::Offset;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::cache::Cache;
use self::caravan::Caravans;
use self::disk::DiskCache;
pub(crate) use self::filter::OpenFile;
pub(crate) use self::scan::FileScan;
pub(crate) use self::stored::{Segment, Stored};
use crate::block::{BLOCK_BYTES, Block, Extent, Target, memory_bytes, overhead_bytes};
use crate::counter::Counter;
use crate::layout::Span;
use crate::layout::parquet::{FileEntry, Footer, RowGroup};
use crate::layout::segment::SchemaId;
use crate::store::Store;
use crate::workers::Workers;
use crate::{BucketOptions, Error, Result};

/// With a few MiB a chunk, this bounds the memory of loads in flight.
const CONCURRENT_LOADS: usize = 8;
/// A fetch of thousands of partitions wants them all. What is read for it must still be cached when it comes back.
const READS_UNDER_WAY_MAX: usize = 64;
const DECODER_THREADS_MAX: usize = 8;
const READ_AHEAD_MAX_BYTES: u64 = 16 << 20;
/// Footers get one part in this many of the memory cache.
const FOOTERS_SHARE: u64 = 8;
/// A cached chunk keeps its schema alive, and among thousands of tables it is the only one to do so.
const SCHEMA_BYTES_PER_CHUNK: u64 = 16 << 10;

/// A decoded segment or row group, served as blocks of a fixed number of rows.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub block: Block,
    rows_per_block: usize,
}

impl Chunk {
    pub fn whole(block: Block) -> Self {
        Self { rows_per_block: block.batch.num_rows().max(1), block }
    }

    /// Some or all rows of `group`, with the memory that they take.
    fn of_row_group(block: Block, group: &RowGroup) -> (Self, u64) {
        let blocks = group.decoded_bytes.div_ceil(BLOCK_BYTES).max(1);
        let memory_bytes = memory_bytes(&block.batch) + SCHEMA_BYTES_PER_CHUNK;
        (Self { block, rows_per_block: group.rows.div_ceil(blocks).max(1) as usize }, memory_bytes)
    }

    pub fn block_at(self, offset: Offset) -> Block {
        let start = self.block.row_at(offset) / self.rows_per_block * self.rows_per_block;
        self.block.slice(start, start + self.rows_per_block)
    }
}

/// A chunk before it is loaded.
#[derive(Clone)]
enum UnloadedChunk {
    Segment(Segment),
    RowGroup { path: Path, footer: Arc<Footer>, number: usize, group: RowGroup },
}

impl UnloadedChunk {
    fn describe(&self) -> (&Path, Span, Extent, u64) {
        match self {
            Self::Segment(Segment { path, entry, .. }) => (path, entry.span, entry.extent, entry.decoded_bytes),
            Self::RowGroup { path, group, .. } => (path, group.span, group.extent, group.decoded_bytes),
        }
    }
}

/// History's part of [`crate::Usage`].
pub(crate) struct CacheUsage {
    pub memory_reads: u64,
    pub disk_reads: u64,
    pub store_reads: u64,
    pub memory_cache_bytes: u64,
    pub disk_cache_bytes: u64,
    pub caravans: usize,
    pub caravans_max: usize,
}

pub(crate) struct Cold {
    store: Store,
    decoders: Workers,
    chunks: Cache<Chunk>,
    footers: Cache<Arc<Footer>>,
    memory_max_bytes: u64,
    disk: Option<DiskCache>,
    caravans: Mutex<Caravans>,
    loads: Semaphore,
    reads: Arc<Semaphore>,
    read_max_bytes_per_second: u64,
    /// When the reads so far are paid for, at the permitted rate.
    paid_at: Mutex<Instant>,
    /// One `Arc` for each schema in use, so that callers can key what they compile on its address.
    schemas: Mutex<HashMap<SchemaId, Weak<Schema>>>,
    disk_reads: Counter,
    store_reads: Counter,
}

impl Cold {
    /// A local folder is its own disk cache.
    pub async fn start(store: Store, options: &BucketOptions, remote: bool) -> Result<Arc<Self>> {
        let (bucket, disk_max_bytes) = (store.name().to_owned(), options.disk_cache_max_bytes);
        let disk = match options.cache_dir.clone().filter(|_| remote) {
            Some(root) => {
                Some(store.platform.blocking(move || Ok(DiskCache::open(&root, &bucket, disk_max_bytes))).await?)
            }
            None => None,
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(DECODER_THREADS_MAX);
        let footers_max_bytes = options.memory_cache_max_bytes / FOOTERS_SHARE;
        Ok(Arc::new(Self {
            decoders: store.platform.history_workers("history-reader", threads),
            chunks: Cache::new(options.memory_cache_max_bytes - footers_max_bytes),
            footers: Cache::new(footers_max_bytes),
            memory_max_bytes: options.memory_cache_max_bytes,
            disk,
            caravans: Mutex::new(Caravans::new(options.max_caravans)),
            loads: Semaphore::new(CONCURRENT_LOADS),
            reads: Arc::new(Semaphore::new(READS_UNDER_WAY_MAX)),
            read_max_bytes_per_second: options.read_max_bytes_per_second.max(1),
            paid_at: Mutex::new(store.platform.now()),
            store,
            schemas: Mutex::default(),
            disk_reads: Counter::default(),
            store_reads: Counter::default(),
        }))
    }

    pub fn usage(&self) -> CacheUsage {
        let (caravans, caravans_max) = self.caravans.lock().count(self.store.platform.now());
        CacheUsage {
            memory_reads: self.chunks.hits.get(),
            disk_reads: self.disk_reads.get(),
            store_reads: self.store_reads.get(),
            memory_cache_bytes: self.chunks.bytes() + self.footers.bytes(),
            disk_cache_bytes: self.disk.as_ref().map_or(0, DiskCache::bytes),
            caravans,
            caravans_max,
        }
    }

    /// Call each second.
    pub fn free_if_unused(&self) {
        self.chunks.clear_if_unused();
        self.footers.clear_if_unused();
    }

    /// The first chunk of `stored[0]` that reaches the target. A read by offset may start reading ahead.
    ///
    /// A read that is cancelled while it waits for its turn leaves nothing behind. After that it runs to its end.
    pub async fn read(self: &Arc<Self>, partition: &Path, stored: Vec<Stored>, target: Target) -> Result<Chunk> {
        if stored.first().is_none_or(|first| self.is_under_way(first, target)) {
            return self.read_now(partition, &stored, target).await;
        }
        let turn = Arc::clone(&self.reads).acquire_owned().await;
        let (cold, partition) = (Arc::clone(self), partition.clone());
        let reading = tokio::spawn(async move {
            let _turn = turn;
            cold.read_now(&partition, &stored, target).await
        });
        reading.await.map_err(Error::codec)?
    }

    /// Whether a read would start no load of its own.
    fn is_under_way(&self, stored: &Stored, target: Target) -> bool {
        let (path, span) = match stored {
            Stored::Segment(segment) => (&segment.path, segment.entry.span),
            Stored::File(path, entry) => {
                let key = (path.clone(), entry.footer);
                let Some(footer) = self.footers.peek(&key) else { return self.footers.is_loaded_or_loading(&key) };
                let wanted = footer.groups.get(target.position(&footer.groups, |group| &group.extent));
                let Some(group) = wanted else { return true };
                (path, group.span)
            }
        };
        self.chunks.is_loaded_or_loading(&(path.clone(), span))
    }

    async fn read_now(self: &Arc<Self>, partition: &Path, stored: &[Stored], target: Target) -> Result<Chunk> {
        let mut pieces = match stored.first() {
            Some(Stored::File(path, entry)) => row_groups(path, &self.footer(path, entry).await?, target),
            Some(Stored::Segment(segment)) => vec![UnloadedChunk::Segment(segment.clone())],
            None => Vec::new(),
        }
        .into_iter();
        let wanted = pieces.next().ok_or_else(|| Error::damaged(partition, "a file does not match the index"))?;
        let chunk = self.chunk(&wanted);
        if let Target::Offset(offset) = target {
            let (.., extent, _) = wanted.describe();
            self.caravans.lock().visit(partition, (offset, extent), self.store.platform.now(), |caravans| {
                let later = stored.get(1..).unwrap_or_default();
                let more = pieces.len() > 0 || !later.is_empty();
                let ahead = self.read_ahead(pieces.chain(self.known_pieces(later)), caravans);
                more.then_some(ahead.unwrap_or(extent.end))
            });
        }
        chunk.await
    }

    /// The pieces of `stored`, up to a file whose footer is not in memory. That footer starts loading.
    fn known_pieces<'a>(self: &'a Arc<Self>, stored: &'a [Stored]) -> impl Iterator<Item = UnloadedChunk> + 'a {
        let pieces = stored.iter().map_while(|stored| match stored {
            Stored::Segment(segment) => Some(vec![UnloadedChunk::Segment(segment.clone())]),
            Stored::File(path, entry) => {
                Some(row_groups(path, &self.footer(path, entry).now_or_never()?.ok()?, Target::Offset(Offset::ZERO)))
            }
        });
        pieces.flatten()
    }

    /// Starts loading as many pieces as one caravan's share of memory holds. Returns where they end.
    fn read_ahead(self: &Arc<Self>, pieces: impl Iterator<Item = UnloadedChunk>, caravans: usize) -> Option<Offset> {
        // The rest of the share holds what the caravan's slower members still need.
        let mut budget = (self.memory_max_bytes / 3 / caravans.max(1) as u64).min(READ_AHEAD_MAX_BYTES);
        let mut end = None;
        for piece in pieces {
            let (.., extent, decoded_bytes) = piece.describe();
            let Some(left) = budget.checked_sub(decoded_bytes) else { break };
            drop(self.chunk(&piece));
            (budget, end) = (left, Some(extent.end));
        }
        end
    }

    fn footer(self: &Arc<Self>, path: &Path, entry: &FileEntry) -> impl Future<Output = Result<Arc<Footer>>> + use<> {
        let cold = Arc::clone(self);
        let path = path.clone();
        let FileEntry { footer: span, schema, .. } = *entry;
        self.footers.get((path.clone(), span), move || {
            cold.load(path.clone(), span, move |cold, bytes| {
                let mut footer = Footer::decode(path.as_ref(), &bytes)?;
                footer.schema = cold.intern(schema, footer.schema);
                let memory_bytes = footer.memory_bytes();
                Ok((Arc::new(footer), memory_bytes))
            })
        })
    }

    fn chunk(self: &Arc<Self>, piece: &UnloadedChunk) -> impl Future<Output = Result<Chunk>> + use<> {
        let (path, span, _, decoded_bytes) = piece.describe();
        let cold = Arc::clone(self);
        let path = path.clone();
        let piece = piece.clone();
        self.chunks.get((path.clone(), span), move || {
            cold.load(path, span, move |cold, bytes| match piece {
                UnloadedChunk::Segment(segment) => {
                    let Block { batch, offsets, .. } = segment.decode(&bytes)?;
                    let (schema, columns, _) = batch.into_parts();
                    let batch = RecordBatch::try_new(cold.intern(segment.entry.schema, schema), columns);
                    let block = Block::new(batch.map_err(Error::codec)?, offsets);
                    // Its arrays are slices of one buffer.
                    let memory_bytes = decoded_bytes + overhead_bytes(&block.batch) + SCHEMA_BYTES_PER_CHUNK;
                    Ok((Chunk::whole(block), memory_bytes))
                }
                UnloadedChunk::RowGroup { footer, number, group, .. } => {
                    Ok(Chunk::of_row_group(footer.decode_row_group(number, bytes)?, &group))
                }
            })
        })
    }

    /// Gets a span from the disk cache or the store, checks it, and decodes it off the async threads.
    async fn load<T: Send + 'static>(
        self: Arc<Self>,
        path: Path,
        span: Span,
        decode: impl FnOnce(&Self, Bytes) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.loads.acquire().await.map_err(Error::codec)?;
        let cold = Arc::clone(&self);
        if self.disk.is_some() {
            let (reader, path) = (Arc::clone(&self), path.clone());
            let cached = self.decoders.run(move || Ok(reader.disk.as_ref().and_then(|disk| disk.get(&path, span))));
            if let Some(bytes) = cached.await? {
                self.disk_reads.add_one();
                return self.decoders.run(move || decode(&cold, bytes)).await;
            }
        }
        self.pace(span.length).await;
        self.store_reads.add_one();
        let bytes = self.store.get_range(&path, span.range()).await?;
        let work = move || {
            span.check(&path, &bytes)?;
            if let Some(disk) = &cold.disk {
                disk.put(&path, span, &bytes);
            }
            decode(&cold, bytes)
        };
        self.decoders.run(work).await
    }

    /// Waits until the earlier reads are paid for.
    async fn pace(&self, bytes: u64) {
        let (now, cost) = (self.store.platform.now(), bytes as f64 / self.read_max_bytes_per_second as f64);
        let turn = {
            let mut paid_at = self.paid_at.lock();
            let turn = now.max(*paid_at);
            *paid_at = turn + Duration::from_secs_f64(cost);
            turn
        };
        if turn > now {
            self.store.platform.sleep(turn - now).await;
        }
    }

    pub fn intern(&self, id: SchemaId, schema: SchemaRef) -> SchemaRef {
        let mut schemas = self.schemas.lock();
        if let Some(known) = schemas.get(&id).and_then(Weak::upgrade) {
            return known;
        }
        if schemas.len() == schemas.capacity() {
            schemas.retain(|_, schema| schema.strong_count() > 0);
        }
        schemas.insert(id, Arc::downgrade(&schema));
        schema
    }
}

/// A file's row groups from the first that reaches the target.
fn row_groups(path: &Path, footer: &Arc<Footer>, target: Target) -> Vec<UnloadedChunk> {
    let groups = footer.groups.iter().enumerate().skip(target.position(&footer.groups, |group| &group.extent));
    let piece =
        |(number, &group)| UnloadedChunk::RowGroup { path: path.clone(), footer: Arc::clone(footer), number, group };
    groups.map(piece).collect()
}
