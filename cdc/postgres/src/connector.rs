//! PostgreSQL as a kind of source.

use async_trait::async_trait;
use capture::{
    Connector, DatabaseUrl, END_POSITION, EventSyntax, Finding, Format1Table, KeyError, PositionSyntax, Reader,
    SharedStatus, SourceError, StateReader, Survey, Teardown, TornDown, digest,
};
use change::Secret;
use change::state::State;
use events::format::dialect::Dialect;

use crate::client::{STANDBY_ATTRS, TARGET_SESSION_ATTRS};
use crate::dialect::PostgresDialect;
use crate::options::{OldRows, PostgresOptions};
use crate::ownership::{self, OwnedObjects};
use crate::reader::{Checkpoint, WalReader};
use crate::{Lsn, Options, PostgresReadOptions, format_1, predecessor, server};

const PORT: u16 = 5432;

#[derive(Clone, Debug, PartialEq)]
pub struct Postgres;

/// The log is one stream.
fn split_position(position: &str) -> Option<(&str, u64)> {
    let Lsn(number) = position.parse().ok()?;
    Some(("wal", number))
}

#[async_trait]
impl Connector for Postgres {
    const NAME: &'static str = "PostgreSQL";
    const SCHEMES: &'static [&'static str] = &["postgres", "postgresql"];
    const EXAMPLE_URL: &'static str = "postgres://user:password@host:5432/database";
    const DIALECTS: &'static [&'static dyn Dialect] = &[&PostgresDialect];
    const POSITIONS: PositionSyntax = PositionSyntax {
        split: split_position,
        names_stream: str::eq_ignore_ascii_case,
        expected: "a position is an LSN, as `16/B374D848` or as the number in `source.lsn`",
    };
    const EVENTS: Option<EventSyntax> = Some(predecessor::EVENTS);
    const REMAINS: Option<&'static str> = Some(
        "its slot stays, and holds WAL until `logweir teardown` drops it. Until then the status has the source as `removed`",
    );

    type Url = DatabaseUrl;
    type RecordOptions = PostgresOptions;
    type ReadOptions = PostgresReadOptions;

    fn parse_url(text: &str, password: Option<Secret>) -> Result<DatabaseUrl, KeyError> {
        DatabaseUrl::parse(text, password, PORT, Self::EXAMPLE_URL, crate::client::PARAMETERS)
    }

    fn default_name(url: &DatabaseUrl) -> String {
        url.database_or_user().to_owned()
    }

    fn host_count(url: &DatabaseUrl) -> usize {
        url.hosts.len()
    }

    fn check_options(options: &Options) -> Result<(), KeyError> {
        options.records.check()?;
        let attrs = options.url.parameter(TARGET_SESSION_ATTRS);
        if options.url.hosts.len() > 1 && attrs.is_some_and(|attrs| STANDBY_ATTRS.contains(&attrs)) {
            return Err(KeyError::new(&["url"], "a slot on a standby is on no other server; name only that standby"));
        }
        if options.records.before == OldRows::Full && !options.source.records.exact_tables {
            return Err(KeyError::new(
                &["before"],
                "whole old rows come from the row store; remove `exact_tables: false`",
            ));
        }
        match options.source.reading.start.as_deref() {
            None | Some(END_POSITION) => Ok(()),
            Some(start) => start.parse::<Lsn>().map(drop).map_err(|message| KeyError::new(&["start"], message)),
        }
    }

    fn clash(one: &Options, other: &Options) -> Option<&'static str> {
        let is_same_slot = one.records.slot.name.is_some() && one.records.slot.name == other.records.slot.name;
        (is_same_slot && one.url.shares_host_with(&other.url)).then_some("slot.name")
    }

    fn reader(options: Options) -> Box<dyn Reader> {
        Box::new(WalReader::new(options))
    }

    async fn check(options: &Options, state: &State) -> Vec<Finding> {
        server::check(&ownership::as_stored(options, state)).await
    }

    async fn survey(options: &Options, state: &State) -> Result<Survey, SourceError> {
        server::survey(&ownership::as_stored(options, state)).await
    }

    async fn start_of_predecessor(options: &Options) -> Result<Option<String>, SourceError> {
        Ok(Some(predecessor::start(&ownership::as_stored(options, &State::new())).await?.to_string()))
    }

    fn claim_digest(options: &Options) -> u64 {
        let hosts: Vec<_> = options.url.hosts.iter().map(ToString::to_string).collect();
        let names = (&options.records.slot, &options.records.publication);
        let reading = &options.source.reading;
        digest(&(hosts, &options.url.database, names, reading.snapshot, &reading.start))
    }

    async fn check_ownership(options: &Options, stored: &dyn StateReader) -> Vec<Finding> {
        ownership::check_ownership(options, stored).await
    }

    /// The system id of the cluster that has the slot.
    fn server_of(state: &State) -> Option<String> {
        Some(OwnedObjects::stored(state).ok()??.system)
    }

    fn show_remains(source: &str, state: &State, shared: &SharedStatus) -> bool {
        ownership::show_remains(source, state, shared)
    }

    async fn watch_remains(options: &Options, state: &State, shared: &SharedStatus) {
        ownership::watch_remains(options, state, shared).await;
    }

    async fn tear_down(options: &Options, stored: &dyn StateReader, how: Teardown) -> Result<TornDown, SourceError> {
        ownership::tear_down(options, stored, how).await
    }

    fn wrote_unnamed_state(state: &State) -> bool {
        matches!(Checkpoint::restore(state), Ok(Some(_))) || matches!(OwnedObjects::stored(state), Ok(Some(_)))
    }

    fn format_1_tables(state: &State) -> Vec<Format1Table> {
        format_1::tables(state)
    }
}
