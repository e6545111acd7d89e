//! A source's options without their connector's type, which is how the gateway holds them.

use std::any::Any;
use std::fmt::Debug;
use std::ops::{Deref, DerefMut};

use async_trait::async_trait;
use change::state::State;
use serde_json::Value;

use crate::{
    Connector, ConnectorKind, Finding, Options, Reader, Severity, SharedStatus, SnapshotMode, SourceError,
    SourceOptions, StateReader, StoredCommands, Survey, Teardown, TornDown, digest,
};

/// Raised by a release that would give the same log other offsets, whatever its connector.
const MAPPING_VERSION: u32 = 1;

/// The [`Options`] of any connector. It derefs to the part that all have.
#[derive(Debug)]
pub struct AnyOptions(Box<dyn DynOptions>);

impl AnyOptions {
    pub fn new<C: Connector>(options: Options<C>) -> Self {
        Self(Box::new(options))
    }

    /// `None` if they are another connector's.
    pub fn downcast<C: Connector>(&self) -> Option<&Options<C>> {
        let any: &dyn Any = &*self.0;
        any.downcast_ref()
    }

    pub fn kind(&self) -> ConnectorKind {
        self.0.kind()
    }

    pub fn host_count(&self) -> usize {
        self.0.host_count()
    }

    pub fn has_url_of(&self, other: &Self) -> bool {
        self.0.has_url_of(other)
    }

    /// These with the other's URL, or all of the other if that is another connector's.
    pub fn with_url_of(&self, other: &Self) -> Self {
        self.0.with_url_of(other)
    }

    /// See [`Connector::clash`].
    pub fn clash(&self, other: &Self) -> Option<&'static str> {
        self.0.clash(other)
    }

    /// See [`Connector::check`].
    pub async fn check(&self, state: &State) -> Vec<Finding> {
        self.0.check(state).await
    }

    /// Tests what depends on the source's history: whether it has stopped for good, and whether what it would use on
    /// the server is its own.
    pub async fn check_history(&self, stored: &dyn StateReader) -> Vec<Finding> {
        let commands = StoredCommands::restore(&stored.latest().await).unwrap_or_default();
        let error = commands.failure.and_then(|failure| failure.error(self.claim_digest()));
        let mut findings = self.0.check_ownership(stored).await;
        if findings.iter().all(|finding| finding.severity != Severity::Error) {
            findings.extend(error.as_ref().map(Finding::from));
        }
        findings
    }

    /// The tables that the source would capture, in the order of their names, with the keys that the options choose.
    pub async fn survey(&self, state: &State) -> Result<Survey, SourceError> {
        Ok(self.0.survey(state).await?.under(self))
    }

    /// See [`Connector::start_of_predecessor`].
    pub async fn start_of_predecessor(&self) -> Result<Option<String>, SourceError> {
        self.0.start_of_predecessor().await
    }

    /// See [`Connector::start_of_event`].
    pub async fn start_of_event(&self, event: &Value) -> Result<String, SourceError> {
        self.0.start_of_event(event).await
    }

    /// See [`Connector::tear_down`].
    pub async fn tear_down(&self, stored: &dyn StateReader, how: Teardown) -> Result<TornDown, SourceError> {
        self.0.tear_down(stored, how).await
    }

    pub(crate) async fn watch_remains(&self, state: &State, shared: &SharedStatus) {
        self.0.watch_remains(state, shared).await;
    }

    pub(crate) fn reader(&self) -> Box<dyn Reader> {
        self.0.reader()
    }

    pub(crate) fn claim_digest(&self) -> u64 {
        self.0.claim_digest()
    }

    /// Changes when the same log could give other records.
    pub(crate) fn records_digest(&self) -> u64 {
        // A source that only takes a snapshot passes the horizon without a replay.
        let follows_log = self.reading.snapshot != SnapshotMode::InitialOnly;
        digest(&(MAPPING_VERSION, follows_log, &self.records, self.0.own_records_digest()))
    }
}

impl Deref for AnyOptions {
    type Target = SourceOptions;

    fn deref(&self) -> &SourceOptions {
        self.0.source()
    }
}

impl DerefMut for AnyOptions {
    fn deref_mut(&mut self) -> &mut SourceOptions {
        self.0.source_mut()
    }
}

impl Clone for AnyOptions {
    fn clone(&self) -> Self {
        self.0.to_any()
    }
}

impl PartialEq for AnyOptions {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(other)
    }
}

/// The object-safe form of [`Connector`].
#[async_trait]
trait DynOptions: Any + Debug + Send + Sync {
    fn source(&self) -> &SourceOptions;
    fn source_mut(&mut self) -> &mut SourceOptions;
    fn to_any(&self) -> AnyOptions;
    fn equals(&self, other: &AnyOptions) -> bool;
    fn kind(&self) -> ConnectorKind;
    fn host_count(&self) -> usize;
    fn has_url_of(&self, other: &AnyOptions) -> bool;
    fn with_url_of(&self, other: &AnyOptions) -> AnyOptions;
    fn clash(&self, other: &AnyOptions) -> Option<&'static str>;
    fn reader(&self) -> Box<dyn Reader>;
    fn claim_digest(&self) -> u64;
    fn own_records_digest(&self) -> u64;
    async fn check(&self, state: &State) -> Vec<Finding>;
    async fn check_ownership(&self, stored: &dyn StateReader) -> Vec<Finding>;
    async fn survey(&self, state: &State) -> Result<Survey, SourceError>;
    async fn start_of_predecessor(&self) -> Result<Option<String>, SourceError>;
    async fn start_of_event(&self, event: &Value) -> Result<String, SourceError>;
    async fn watch_remains(&self, state: &State, shared: &SharedStatus);
    async fn tear_down(&self, stored: &dyn StateReader, how: Teardown) -> Result<TornDown, SourceError>;
}

#[async_trait]
impl<C: Connector> DynOptions for Options<C> {
    fn source(&self) -> &SourceOptions {
        &self.source
    }

    fn source_mut(&mut self) -> &mut SourceOptions {
        &mut self.source
    }

    fn to_any(&self) -> AnyOptions {
        AnyOptions::new(self.clone())
    }

    fn equals(&self, other: &AnyOptions) -> bool {
        other.downcast::<C>() == Some(self)
    }

    fn kind(&self) -> ConnectorKind {
        ConnectorKind::of::<C>()
    }

    fn host_count(&self) -> usize {
        C::host_count(&self.url)
    }

    fn has_url_of(&self, other: &AnyOptions) -> bool {
        other.downcast::<C>().is_some_and(|other| other.url == self.url)
    }

    fn with_url_of(&self, other: &AnyOptions) -> AnyOptions {
        match other.downcast::<C>() {
            Some(other) => AnyOptions::new(Self { url: other.url.clone(), ..self.clone() }),
            None => other.clone(),
        }
    }

    fn clash(&self, other: &AnyOptions) -> Option<&'static str> {
        C::clash(self, other.downcast()?)
    }

    fn reader(&self) -> Box<dyn Reader> {
        C::reader(self.clone())
    }

    fn claim_digest(&self) -> u64 {
        C::claim_digest(self)
    }

    fn own_records_digest(&self) -> u64 {
        digest(&(C::MAPPING_VERSION, &self.records))
    }

    async fn check(&self, state: &State) -> Vec<Finding> {
        C::check(self, state).await
    }

    async fn check_ownership(&self, stored: &dyn StateReader) -> Vec<Finding> {
        C::check_ownership(self, stored).await
    }

    async fn survey(&self, state: &State) -> Result<Survey, SourceError> {
        C::survey(self, state).await
    }

    async fn start_of_predecessor(&self) -> Result<Option<String>, SourceError> {
        C::start_of_predecessor(self).await
    }

    async fn start_of_event(&self, event: &Value) -> Result<String, SourceError> {
        C::start_of_event(self, event).await
    }

    async fn watch_remains(&self, state: &State, shared: &SharedStatus) {
        C::watch_remains(self, state, shared).await;
    }

    async fn tear_down(&self, stored: &dyn StateReader, how: Teardown) -> Result<TornDown, SourceError> {
        C::tear_down(self, stored, how).await
    }
}
