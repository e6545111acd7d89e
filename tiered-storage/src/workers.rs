//! Bounded sets of threads. Those for work on history have low priority, so that the scheduler always prefers the tail.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// A third of a normal thread's share of a busy core: the tail comes first, and history still moves.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 5;

/// The allocator keeps memory for each thread, and gives all of it back only when the thread ends.
const THREAD_IDLE_MAX: Duration = Duration::from_secs(5);

pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs that would hold up an async thread.
pub(crate) trait Executor: Send + Sync {
    fn execute(&self, job: Job) -> Result<()>;
}

/// Every caller awaits its job, which bounds the queue.
pub struct Workers(Arc<dyn Executor>);

struct BlockingThreads;

/// Threads start when there is work, and end when there has been none for a while.
struct Threads {
    name: &'static str,
    threads_max: usize,
    prepare: fn(),
    pool: Arc<Pool>,
}

#[derive(Default)]
struct Pool {
    state: Mutex<PoolState>,
    job_queued: Condvar,
}

#[derive(Default)]
struct PoolState {
    queue: VecDeque<Job>,
    threads: usize,
    idle_threads: usize,
}

impl Workers {
    /// Threads that each run `prepare` first, and otherwise have normal priority.
    pub fn new(name: &'static str, threads_max: usize, prepare: fn()) -> Self {
        Self(Arc::new(Threads { name, threads_max, prepare, pool: Arc::default() }))
    }

    /// The runtime's threads for blocking work.
    pub(crate) fn of_runtime() -> Self {
        Self(Arc::new(BlockingThreads))
    }

    pub(crate) fn on(executor: Arc<dyn Executor>) -> Self {
        Self(executor)
    }

    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (sender, result) = oneshot::channel();
        self.0.execute(Box::new(move || drop(sender.send(job()))))?;
        result.await.map_err(|_| Error::codec("a worker panicked"))?
    }
}

impl Executor for BlockingThreads {
    #[allow(clippy::disallowed_methods)]
    fn execute(&self, job: Job) -> Result<()> {
        drop(tokio::task::spawn_blocking(job));
        Ok(())
    }
}

impl Executor for Threads {
    fn execute(&self, job: Job) -> Result<()> {
        let mut state = self.pool.state.lock();
        if state.queue.len() >= state.idle_threads && state.threads < self.threads_max {
            match self.start_thread() {
                Ok(()) => state.threads += 1,
                Err(_) if state.threads > 0 => {}
                Err(error) => return Err(Error::location(format!("cannot start a thread: {error}"))),
            }
        }
        state.queue.push_back(job);
        self.pool.job_queued.notify_one();
        Ok(())
    }
}

impl Threads {
    fn start_thread(&self) -> std::io::Result<()> {
        let pool = Arc::clone(&self.pool);
        let prepare = self.prepare;
        let work = move || {
            prepare();
            pool.work_until_idle();
        };
        std::thread::Builder::new().name(self.name.to_owned()).spawn(work).map(drop)
    }
}

impl Pool {
    fn work_until_idle(&self) {
        let mut state = self.state.lock();
        loop {
            while let Some(job) = state.queue.pop_front() {
                // A panic in a codec fails its job, through the dropped sender, and no other.
                MutexGuard::unlocked(&mut state, || drop(catch_unwind(AssertUnwindSafe(job))));
            }
            state.idle_threads += 1;
            let waited = self.job_queued.wait_for(&mut state, THREAD_IDLE_MAX);
            state.idle_threads -= 1;
            if waited.timed_out() && state.queue.is_empty() {
                state.threads -= 1;
                return;
            }
        }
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

/// Makes the calling thread one for history. Only on Linux does a thread have a niceness of its own.
pub fn lower_priority() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::nice(NICENESS) {
        tracing::debug!(%error, "history is handled at normal priority");
    }
}
