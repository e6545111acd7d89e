//! One process's connection to a store in memory, with faults.

use std::fmt;
use std::sync::Arc;

use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::watch;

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
    fault: watch::Sender<Fault>,
    pub counts: Mutex<Counts>,
}

fn failure() -> object_store::Error {
    object_store::Error::Generic { store: "faulty", source: "an injected fault".into() }
}

impl Faulty {
    pub fn new(objects: Arc<InMemory>) -> Arc<Self> {
        Arc::new(Self { objects, fault: watch::Sender::default(), counts: Mutex::default() })
    }

    pub fn set(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }

    async fn fault_once_not(&self, frozen: &[Fault]) -> Fault {
        *self.fault.subscribe().wait_for(|fault| !frozen.contains(fault)).await.unwrap()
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

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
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
        self.objects.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}
