//! MongoDB as a kind of source.

use async_trait::async_trait;
use capture::{
    Connector, DatabaseUrl, END_POSITION, EventSyntax, Finding, KeyError, NoOptions, PositionSyntax, Reader,
    SnapshotMode, SourceError, Survey,
};
use change::Secret;
use change::state::State;
use events::format::dialect::Dialect;
use serde_json::Value;

use crate::cluster_time::{self, ClusterTime};
use crate::dialect::MongoDialect;
use crate::options::MongoOptions;
use crate::reader::StreamReader;
use crate::{Options, check, scan, url};

#[derive(Clone, Debug, PartialEq)]
pub struct MongoDb;

#[async_trait]
impl Connector for MongoDb {
    const NAME: &'static str = "MongoDB";
    const SCHEMES: &'static [&'static str] = &["mongodb", url::SRV_SCHEME];
    const EXAMPLE_URL: &'static str = "mongodb://user:password@host:27017/database?replicaSet=rs0";
    const DIALECTS: &'static [&'static dyn Dialect] = &[&MongoDialect];
    const POSITIONS: PositionSyntax = cluster_time::POSITIONS;
    const EVENTS: Option<EventSyntax> = Some(cluster_time::EVENTS);

    type Url = DatabaseUrl;
    type RecordOptions = MongoOptions;
    type ReadOptions = NoOptions;

    fn parse_url(text: &str, password: Option<Secret>) -> Result<DatabaseUrl, KeyError> {
        url::parse(text, password, Self::EXAMPLE_URL)
    }

    fn default_name(url: &DatabaseUrl) -> String {
        url.database.clone().unwrap_or_else(|| "mongodb".to_owned())
    }

    fn takes_shared_key(key: &str) -> bool {
        key != "keys"
    }

    fn check_options(options: &Options) -> Result<(), KeyError> {
        let reading = &options.source.reading;
        if !options.source.records.keys.is_empty() {
            let message =
                "a document's key is its `_id`; in place of `rekey`, use `flatten` and then `key: {from_value: …}`";
            return Err(KeyError::new(&["routes"], message));
        }
        if reading.snapshot == SnapshotMode::WholeLog {
            return Err(KeyError::new(
                &["snapshot"],
                "a change stream does not say where the oplog starts; give `start`",
            ));
        }
        for filter in &reading.snapshots.filters {
            scan::parse_document(&filter.condition).map_err(|why| KeyError::new(&["snapshots", "filters"], why))?;
        }
        if let Some(command) = &reading.heartbeat_query {
            scan::parse_document(command).map_err(|why| KeyError::new(&["heartbeat_query"], why))?;
        }
        match reading.start.as_deref() {
            None | Some(END_POSITION) => Ok(()),
            Some(start) => start.parse::<ClusterTime>().map(drop).map_err(|message| KeyError::new(&["start"], message)),
        }
    }

    fn reader(options: Options) -> Box<dyn Reader> {
        Box::new(StreamReader::new(options))
    }

    async fn check(options: &Options, _state: &State) -> Vec<Finding> {
        check::check(options).await
    }

    async fn survey(options: &Options, _state: &State) -> Result<Survey, SourceError> {
        check::survey(options).await
    }

    async fn start_of_event(_options: &Options, event: &Value) -> Result<String, SourceError> {
        let seconds = event["sec"].as_u64().or_else(|| Some(event["ts_ms"].as_u64()? / 1000));
        let time = seconds.zip(event["ord"].as_u64()).and_then(|(seconds, order)| ClusterTime::of(seconds, order));
        let unknown = || SourceError::data("the connector's offset has no cluster time", "give the source a `start`");
        Ok(time.ok_or_else(unknown)?.to_string())
    }
}
