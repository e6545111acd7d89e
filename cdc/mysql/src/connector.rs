//! MySQL and MariaDB as a kind of source, and the keys that only they have.

use async_trait::async_trait;
use capture::{
    Connector, DatabaseUrl, EventSyntax, Finding, KeyError, PositionSyntax, Reader, Selection, SourceError, Survey,
};
use change::Secret;
use change::state::State;
use events::format::dialect::Dialect;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dialect::Flavor;
use crate::reader::{self, BinlogReader};
use crate::{Options, position, server};

const PORT: u16 = 3306;
/// The name of a source whose URL has no database.
const SERVER_SOURCE_NAME: &str = "mysql";

/// MariaDB is told from MySQL by asking the server.
#[derive(Clone, Debug, PartialEq)]
pub struct MySql;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MySqlRecordOptions {
    /// The databases. Default: the URL's, or else every user database.
    pub databases: Selection,
    /// Carries the statement in `source.query`, where the server logs it.
    pub include_query: bool,
    /// DDL on the topic `<source>`.
    pub schema_change_topic: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MySqlReadOptions {
    /// The replica id that logweir gives the server. Default: random.
    #[schemars(range(min = 1))]
    pub server_id: Option<u32>,
}

#[async_trait]
impl Connector for MySql {
    const NAME: &'static str = "MySQL";
    const SCHEMES: &'static [&'static str] = &["mysql", "mariadb"];
    const EXAMPLE_URL: &'static str = "mysql://user:password@host:3306/database";
    const DIALECTS: &'static [&'static dyn Dialect] = &[&Flavor::Mysql, &Flavor::Mariadb];
    const POSITIONS: PositionSyntax = PositionSyntax {
        split: position::split,
        names_stream: str::eq_ignore_ascii_case,
        expected: "a position is one GTID, as `3e11fa47-71ca-11e1-9e33-c80aa9429562:23` or `0-1-23`, or `file:offset`",
    };

    const EVENTS: Option<EventSyntax> = Some(position::EVENTS);

    type Url = DatabaseUrl;
    type RecordOptions = MySqlRecordOptions;
    type ReadOptions = MySqlReadOptions;

    fn parse_url(text: &str, password: Option<Secret>) -> Result<DatabaseUrl, KeyError> {
        DatabaseUrl::parse(text, password, PORT, Self::EXAMPLE_URL, &[])
    }

    fn default_name(url: &DatabaseUrl) -> String {
        url.database.as_deref().unwrap_or(SERVER_SOURCE_NAME).to_owned()
    }

    fn host_count(url: &DatabaseUrl) -> usize {
        url.hosts.len()
    }

    fn check_options(options: &Options) -> Result<(), KeyError> {
        if options.reading.server_id == Some(0) {
            return Err(KeyError::new(&["server_id"], format!("must be from 1 to {}", u32::MAX)));
        }
        if options.source.reading.start.as_deref().is_some_and(|start| reader::check_start(start).is_err()) {
            let message = "expected a GTID set (3e11fa47-71ca-11e1-9e33-c80aa9429562:1-23), MariaDB's GTIDs (0-1-23), or \
                           a file and an offset (binlog.000004:157)";
            return Err(KeyError::new(&["start"], message));
        }
        Ok(())
    }

    fn clash(one: &Options, other: &Options) -> Option<&'static str> {
        let is_same_id = one.reading.server_id.is_some() && one.reading.server_id == other.reading.server_id;
        (is_same_id && one.url.shares_host_with(&other.url)).then_some("server_id")
    }

    fn reader(options: Options) -> Box<dyn Reader> {
        Box::new(BinlogReader::new(options))
    }

    async fn check(options: &Options, _: &State) -> Vec<Finding> {
        server::check(options).await
    }

    async fn survey(options: &Options, _: &State) -> Result<Survey, SourceError> {
        server::survey(options).await
    }

    async fn start_of_event(options: &Options, event: &serde_json::Value) -> Result<String, SourceError> {
        reader::start_of_event(options, event).await
    }

    fn wrote_unnamed_state(state: &State) -> bool {
        reader::has_checkpoint(state)
    }
}
