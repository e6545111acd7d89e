//! Fixed sets of threads. Those for work on history have low priority, so that the scheduler always prefers the tail.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, mpsc};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// A third of a normal thread's share of a busy core: the tail comes first, and history still moves.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 5;

type Job = Box<dyn FnOnce() + Send>;

/// The threads end when this is dropped. Every caller awaits its job, which bounds the queue.
pub struct Workers {
    jobs: mpsc::Sender<Job>,
}

impl Workers {
    pub(crate) fn start(name: &str, threads: usize) -> Result<Self> {
        Self::start_with(name, threads, lower_priority)
    }

    /// Threads that each run `prepare` first, and otherwise have normal priority.
    pub fn start_with(name: &str, threads: usize, prepare: fn()) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let queue = Arc::clone(&queue);
            let work = move || {
                prepare();
                loop {
                    let Ok(job) = queue.lock().recv() else { return };
                    // A panic in a codec fails its job, through the dropped sender, and no other.
                    let _ = catch_unwind(AssertUnwindSafe(job));
                }
            };
            let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(work);
            spawned.map_err(|error| Error::location(format!("cannot start a thread: {error}")))?;
        }
        Ok(Self { jobs })
    }

    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (sender, result) = oneshot::channel();
        let sent = self.jobs.send(Box::new(move || drop(sender.send(job()))));
        sent.map_err(Error::codec)?;
        result.await.map_err(|_| Error::codec("a worker panicked"))?
    }
}

/// Threads of low priority for moving history through sockets. They last as long as the process.
pub fn history_runtime() -> Result<Handle> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().thread_name("history-io").on_thread_start(lower_priority).enable_all().build()
    });
    let runtime = RUNTIME.as_ref().map_err(|error| Error::location(format!("cannot start a thread: {error}")))?;
    Ok(runtime.handle().clone())
}

/// Runs work that the tail waits for, off the async threads and at normal priority.
pub(crate) async fn blocking<T: Send + 'static>(job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(job).await.map_err(Error::codec)?
}

/// Makes the calling thread one for history. Only on Linux does a thread have a niceness of its own.
pub fn lower_priority() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::nice(NICENESS) {
        tracing::debug!(%error, "history is handled at normal priority");
    }
}
