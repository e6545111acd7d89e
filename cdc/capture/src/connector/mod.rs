//! The seam for a kind of source. A crate implements [`Connector`] and [`Reader`], and the gateway lists it once.

mod any;
mod kind;
mod places;
mod survey;

use std::fmt::Debug;

use async_trait::async_trait;
use change::Secret;
use change::state::State;
use events::format::dialect::Dialect;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;
use utoipa::ToSchema;

pub use self::any::AnyOptions;
pub use self::kind::ConnectorKind;
pub use self::places::{EventPlace, EventSyntax, SourceFields, StoredChange};
pub use self::survey::Survey;
use crate::{
    ChangeBuffer, Command, Finding, Format1Table, PositionSyntax, Request, SharedStatus, SourceError, SourceOptions,
};

/// A kind of source. The type itself holds nothing: a source's settings are its [`Options`].
#[async_trait]
pub trait Connector: Clone + Debug + PartialEq + Send + Sync + 'static {
    /// How messages name it. It is stored in each source's state, so it never changes.
    const NAME: &'static str;
    /// The schemes of its URLs, in lower case.
    const SCHEMES: &'static [&'static str];
    const EXAMPLE_URL: &'static str;
    const POSITIONS: PositionSyntax;
    /// `None` if its records do not say where they are from.
    const EVENTS: Option<EventSyntax> = None;
    /// One for each engine that its tables can have.
    const DIALECTS: &'static [&'static dyn Dialect];
    /// Whether reading the log again from a checkpoint gives the same changes in the same order. If not, each step is
    /// committed before it is served, and so there is no horizon and no jump after a kill.
    const REPLAYS: bool = true;
    /// Whether only one node can read the log, as when it is on that node's disk.
    const IS_PINNED: bool = false;
    /// Raised by a release in which this connector would give the same log other offsets.
    const MAPPING_VERSION: u32 = 1;
    /// What stays on the server when a source is removed, in words for the plan. `None` if nothing does.
    const REMAINS: Option<&'static str> = None;

    type Url: Clone + Debug + PartialEq + Send + Sync;
    /// Its keys that affect which records a log gives. All of them are in the fingerprint.
    type RecordOptions: OptionGroup + Serialize;
    /// Its keys that only say how to connect and read.
    type ReadOptions: OptionGroup;

    /// `password` is the key of that name. An error must not quote the URL, of which any part may be a password.
    fn parse_url(text: &str, password: Option<Secret>) -> Result<Self::Url, KeyError>;

    /// The name of the source in `logweir run URL`.
    fn default_name(url: &Self::Url) -> String;

    /// Of several hosts, one may be down without failing a check.
    fn host_count(_url: &Self::Url) -> usize {
        1
    }

    /// Whether a key that all sources could have, such as `tables` or `routes`, applies. The others are refused.
    fn takes_shared_key(_key: &str) -> bool {
        true
    }

    /// What can be told without asking the server.
    fn check_options(_options: &Options<Self>) -> Result<(), KeyError> {
        Ok(())
    }

    /// The key, if any, whose value two sources on one server have in common and must not.
    fn clash(_one: &Options<Self>, _other: &Options<Self>) -> Option<&'static str> {
        None
    }

    fn reader(options: Options<Self>) -> Box<dyn Reader>;

    /// Tests the connection, the permissions and the server's settings, on every host. It changes nothing.
    async fn check(options: &Options<Self>, state: &State) -> Vec<Finding>;

    /// The tables that the source would capture now, with their own keys. It changes nothing.
    async fn survey(options: &Options<Self>, state: &State) -> Result<Survey, SourceError>;

    // These are for a source that goes on where a Debezium connector has stopped. Each gives a `start`.

    /// Where the server itself knows that the connector has delivered all changes up to, if it keeps that.
    async fn start_of_predecessor(_options: &Options<Self>) -> Result<Option<String>, SourceError> {
        Ok(None)
    }

    /// The start of the transaction that an event's `source` block, or an offset that Connect has stored, points into.
    async fn start_of_event(_options: &Options<Self>, _event: &Value) -> Result<String, SourceError> {
        Err(SourceError::data("this kind of source has no events of Debezium to go on from", "name another source"))
    }

    // These are for a connector that keeps something on its server: see `REMAINS`.

    /// Changes with what a source would take on which server. That ends a [`SourceError::Refused`].
    fn claim_digest(_options: &Options<Self>) -> u64 {
        0
    }

    /// Tests whether what the source would use on the server is its own.
    async fn check_ownership(_options: &Options<Self>, _stored: &dyn StateReader) -> Vec<Finding> {
        Vec::new()
    }

    /// Identifies the server that has a source's remains, so that another source's login can reach them.
    fn server_of(_state: &State) -> Option<String> {
        None
    }

    /// Shows a removed source as such if its state says that it has left something, and returns whether it has.
    fn show_remains(_source: &str, _state: &State, _shared: &SharedStatus) -> bool {
        false
    }

    /// Keeps the status of a removed source true, and returns once its remains are gone.
    async fn watch_remains(_options: &Options<Self>, _state: &State, _shared: &SharedStatus) {}

    /// Removes from the server what the source created there, and nothing else.
    async fn tear_down(
        _options: &Options<Self>,
        _stored: &dyn StateReader,
        _how: Teardown,
    ) -> Result<TornDown, SourceError> {
        Ok(TornDown::default())
    }

    // These are for a connector that is as old as format 1.

    /// Whether it wrote this state, which does not name its connector.
    fn wrote_unnamed_state(_state: &State) -> bool {
        false
    }

    fn format_1_tables(_state: &State) -> Vec<Format1Table> {
        Vec::new()
    }
}

/// Reads one source under one set of options. It outlasts connections.
#[async_trait]
pub trait Reader: Send {
    /// Connects, and emits the changes from the checkpoint on until the connection ends. It starts with
    /// [`ChangeBuffer::restore`], and calls [`ChangeBuffer::bind`] before its first row.
    async fn read(
        &mut self,
        buffer: &mut ChangeBuffer,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError>;

    /// Keeps the status true while the source is paused, or has stopped for good.
    fn show_stored(&mut self, buffer: &ChangeBuffer, state: &State) -> Result<(), SourceError>;

    /// The position of one transaction that is still to be read, spelt as the reader spells it.
    fn transaction_to_skip(&self, state: &State, text: &str) -> Result<String, String>;

    /// May refuse a command before it is stored, as a rebind to what is no position.
    fn check_command(&self, state: &State, command: &Command) -> Result<(), String>;
}

/// Why a connection ended without an error.
pub enum SessionEnd {
    /// A command that is obeyed between connections.
    Request(Request),
    /// There is nothing more to read.
    Done,
    /// The reader wants a new connection at once.
    Again,
    /// The source was asked to halt, and has emitted whole transactions only.
    Halted,
}

/// All the settings of one source.
#[derive(Clone, Debug, PartialEq)]
pub struct Options<C: Connector> {
    pub source: SourceOptions,
    pub url: C::Url,
    pub records: C::RecordOptions,
    pub reading: C::ReadOptions,
}

/// Some of a source's keys, as a struct with `#[serde(default)]`.
///
/// Each group is decoded from the whole of the source's map, so it has neither `deny_unknown_fields` nor `flatten`.
/// The gateway refuses the keys that no group has. A field's comment is its description in the JSON Schema, and a
/// password or a token is a [`Secret`], which keeps it out of the bucket.
pub trait OptionGroup: Clone + Debug + Default + PartialEq + DeserializeOwned + JsonSchema + Send + Sync {}

impl<T: Clone + Debug + Default + PartialEq + DeserializeOwned + JsonSchema + Send + Sync> OptionGroup for T {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NoOptions {}

/// What is wrong with one of a source's keys. The gateway adds its line.
#[derive(Debug, PartialEq)]
pub struct KeyError {
    /// As `["slot", "name"]`.
    pub path: &'static [&'static str],
    pub message: String,
}

impl KeyError {
    pub fn new(path: &'static [&'static str], message: impl Into<String>) -> Self {
        Self { path, message: message.into() }
    }
}

/// Reads a source's state as of its last commit. The source may be running elsewhere, so each call can give a later
/// one.
#[async_trait]
pub trait StateReader: Sync {
    async fn latest(&self) -> State;
}

#[async_trait]
impl<F: Fn() -> State + Sync> StateReader for F {
    async fn latest(&self) -> State {
        self()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Teardown {
    pub is_dry_run: bool,
    /// Also removes what the source adopted and did not create.
    pub drops_adopted: bool,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct TornDown {
    /// What was removed, or would be.
    pub removed: Vec<String>,
    /// What was left alone, and why.
    pub kept: Vec<String>,
    /// Whether the server still keeps its log for the source.
    #[serde(skip)]
    pub holds_log: bool,
}
