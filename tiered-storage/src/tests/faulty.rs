//! One process's connection to a store in memory, with faults.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::schedules::Simulation;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// Puts and gets fail.
    Down,
    /// Puts fail.
    Throttled,
    /// Puts of Parquet files fail.
    RefusesFiles,
    /// Puts fail if their path has this in it.
    RefusesPutsTo(&'static str),
    /// Puts and gets wait until the fault is lifted.
    Frozen,
    /// Puts wait until the fault is lifted.
    PutsFrozen,
    /// Puts are applied, and reported as failed.
    LosesReplies,
    /// Puts are applied, and answered once the fault is lifted.
    DelaysReplies,
    IgnoresCreateIfAbsent,
}

#[derive(Debug, Clone, Default)]
pub struct Counts {
    pub puts_begun: u64,
    pub heads: u64,
    /// Each get that returned data: the object and the bytes.
    pub gets: Vec<(Path, u64)>,
}

#[derive(Debug)]
pub struct Faulty {
    objects: Arc<InMemory>,
    fault: Mutex<Fault>,
    fault_changed: Notify,
    simulation: Option<Simulation>,
    pub counts: Mutex<Counts>,
}

fn failure() -> object_store::Error {
    object_store::Error::Generic { store: "faulty", source: "an injected fault".into() }
}

impl Faulty {
    pub fn new(objects: Arc<InMemory>, simulation: Option<Simulation>) -> Arc<Self> {
        let (fault, fault_changed, counts) = Default::default();
        Arc::new(Self { objects, fault, fault_changed, simulation, counts })
    }

    pub fn set(&self, fault: Fault) {
        *self.fault.lock() = fault;
        self.fault_changed.notify_waiters();
    }

    async fn fault_once_not(&self, frozen: &[Fault]) -> Fault {
        loop {
            let changed = self.fault_changed.notified();
            let fault = *self.fault.lock();
            if !frozen.contains(&fault) {
                return fault;
            }
            changed.await;
        }
    }

    async fn put_now(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        match self.fault_once_not(&[Fault::Frozen, Fault::PutsFrozen]).await {
            Fault::Down | Fault::Throttled => Err(failure()),
            Fault::RefusesFiles if path.extension() == Some("parquet") => Err(failure()),
            Fault::RefusesPutsTo(part) if path.as_ref().contains(part) => Err(failure()),
            Fault::LosesReplies => self.objects.put_opts(path, payload, options).await.and(Err(failure())),
            Fault::DelaysReplies => {
                let outcome = self.objects.put_opts(path, payload, options).await;
                self.fault_once_not(&[Fault::DelaysReplies]).await;
                outcome
            }
            Fault::IgnoresCreateIfAbsent => self.objects.put_opts(path, payload, PutOptions::default()).await,
            _ => self.objects.put_opts(path, payload, options).await,
        }
    }
}

/// In a simulation, a message to or from the store takes time, and is part of the history.
async fn travel(simulation: &Option<Simulation>, message: impl Hash) {
    if let Some(simulation) = simulation {
        simulation.record(message);
        simulation.delay().await;
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("faulty")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.counts.lock().puts_begun += 1;
        travel(&self.simulation, ("put", path, payload.as_ref())).await;
        let outcome = self.put_now(path, payload, options).await;
        travel(&self.simulation, outcome.is_ok()).await;
        outcome
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        travel(&self.simulation, ("get", path, options.head)).await;
        if self.fault_once_not(&[Fault::Frozen]).await == Fault::Down {
            return Err(failure());
        }
        if options.head {
            self.counts.lock().heads += 1;
            return self.objects.get_opts(path, options).await;
        }
        let found = self.objects.get_opts(path, options).await?;
        self.counts.lock().gets.push((path.clone(), found.range.end - found.range.start));
        Ok(found)
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let simulation = self.simulation.clone();
        let arriving = paths.then(move |path| {
            let simulation = simulation.clone();
            async move {
                travel(&simulation, ("delete", path.as_ref().ok().cloned())).await;
                path
            }
        });
        self.objects.delete_stream(arriving.boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let simulation = self.simulation.clone();
        let objects = Arc::clone(&self.objects);
        let prefix = prefix.cloned();
        let listing = async move {
            travel(&simulation, ("list", &prefix)).await;
            objects.list(prefix.as_ref())
        };
        futures::stream::once(listing).flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}
