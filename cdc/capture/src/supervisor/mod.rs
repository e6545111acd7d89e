//! Keeps a source running. A [`Supervisor`] outlasts the source's options, and is [`AttachedSource`] to each set of
//! them.

mod capture_loop;
mod handle;

use std::sync::Arc;

use change::state::State;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::capture_loop::CaptureLoop;
pub use self::handle::SourceHandle;
use crate::{
    AnyOptions, ChangeBuffer, ConnectorKind, Output, PositionIndex, Reader, Request, SharedStatus, SourceState,
};

/// Commands that may wait for the source at once.
const COMMANDS_MAX: usize = 16;
const NOT_READING: &str = "the source is not reading its database; see `logweir status` for why";

/// A source's status, and the commands that wait for it.
pub struct Supervisor {
    shared: Arc<SharedStatus>,
    requests: mpsc::Receiver<Request>,
    has_connected: bool,
}

impl Supervisor {
    pub fn new() -> (Self, SourceHandle) {
        let (sender, requests) = mpsc::channel(COMMANDS_MAX);
        let shared = Arc::new(SharedStatus::default());
        let handle = SourceHandle::new(shared.clone(), sender);
        (Self { shared, requests, has_connected: false }, handle)
    }

    /// Takes the positions from a journal's state, and clears the status of what was found under earlier options.
    /// `kind` is `None` for a source that is not configured and has no history.
    pub fn prepare(&self, state: &State, kind: Option<ConnectorKind>, is_paused: bool) {
        self.shared.clear_warnings();
        self.shared.set_state(if is_paused { SourceState::Paused } else { SourceState::Starting }, None);
        let Some(kind) = kind else { return };
        match PositionIndex::restore(state, kind.positions) {
            Ok(positions) => *self.shared.positions.lock() = positions,
            Err(error) => tracing::error!("positions cannot be looked up: {error}"),
        }
    }

    /// For a source that has no options to be read with. It never ends.
    pub async fn refuse_commands(&mut self) {
        while let Some(request) = self.requests.recv().await {
            request.answer(Err(NOT_READING.to_owned()));
        }
        std::future::pending().await
    }

    pub fn attach<O: Output>(self, mut options: AnyOptions, output: O) -> AttachedSource<O> {
        options.client_name = format!("{} {:08x}", options.client_name, rand::random::<u32>());
        let mut buffer = ChangeBuffer::new(&options, self.shared, output);
        buffer.has_connected = self.has_connected;
        AttachedSource {
            reader: options.reader(),
            claim_digest: options.claim_digest(),
            requests: self.requests,
            buffer,
        }
    }
}

/// A supervisor with one set of options, its reader and its output.
pub struct AttachedSource<O> {
    reader: Box<dyn Reader>,
    claim_digest: u64,
    requests: mpsc::Receiver<Request>,
    buffer: ChangeBuffer<O>,
}

impl<O: Output> AttachedSource<O> {
    /// Reads until the journal takes no more or, after `halt`, until it is between transactions and past the horizon,
    /// or has no connection. While paused it only obeys commands. Dropping the future stops it at its last step.
    pub async fn run(&mut self, is_paused: bool, halt: &CancellationToken) {
        self.buffer.halt = halt.clone();
        let Self { reader, claim_digest, requests, buffer } = self;
        CaptureLoop { buffer, requests, reader: &mut **reader, claim_digest: *claim_digest }.start(is_paused).await;
    }

    pub fn detach(self) -> (Supervisor, O) {
        let shared = self.buffer.shared.clone();
        let supervisor = Supervisor { shared, requests: self.requests, has_connected: self.buffer.has_connected };
        (supervisor, self.buffer.into_output())
    }
}
