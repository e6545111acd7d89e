//! A change stream's cursor, which a task of its own reads a batch ahead.

use std::time::Duration;

use bson::{RawArrayBuf, RawDocumentBuf, cstr, rawdoc};
use capture::{MemoryPool, MemoryShare, SourceError};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::Options;
use crate::client::{Batch, Connection, Error, Hello, Server, codes};
use crate::cluster_time::ClusterTime;
use crate::collection::Listing;
use crate::token::{self, Token};

/// The size that batches aim for. Each source has three on their way.
static BATCHES: MemoryPool = MemoryPool::new(16 << 20, 128 << 10, 2 << 20);
const FIRST_BATCH_EVENTS: usize = 256;

/// How long the server waits for an event. After some it waits briefly, since only an empty batch shows their end.
const WAIT_AFTER_EVENTS_MS: i64 = 5;
const WAIT_MS: i64 = 500;
/// How often a quiet member is asked whether it still has its role.
const ROLE_INTERVAL: Duration = Duration::from_secs(2);
/// The most collections, and the most databases, whose changes the server is asked to leave out.
const FILTERED_MAX: usize = 1000;

#[derive(Clone, Copy)]
pub enum Start<'a> {
    After(&'a str),
    At(ClusterTime),
}

/// What the events have besides their own content.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Extras {
    pub pre_images: bool,
    pub post_images: bool,
    /// The document as it is when the event is read.
    pub lookups: bool,
}

/// What to watch. It is the same for each cursor of a connection.
pub struct Watch {
    /// `None` for all.
    pub database: Option<String>,
    /// Leaves out the documents that the reader would pass over.
    filter: Option<RawDocumentBuf>,
}

impl Watch {
    pub fn all_of(database: Option<String>) -> Self {
        Self { database, filter: None }
    }

    pub fn new(options: &Options, listing: &Listing) -> Self {
        let mut unwanted = RawArrayBuf::new();
        let left_out = &listing.left_out[..listing.left_out.len().min(FILTERED_MAX)];
        for same in left_out.chunk_by(|one, other| one.namespace == other.namespace) {
            let collections: RawArrayBuf = same.iter().map(|name| name.table.as_str()).collect();
            unwanted.push(rawdoc! {"ns.db": same[0].namespace.as_str(), "ns.coll": {"$in": collections}});
        }
        if !listing.other_databases.is_empty() {
            let databases: RawArrayBuf =
                listing.other_databases.iter().take(FILTERED_MAX).map(String::as_str).collect();
            unwanted.push(rawdoc! {"ns.db": {"$in": databases}});
        }
        let filter = (!left_out.is_empty() || !listing.other_databases.is_empty()).then(|| {
            // A rename can bring a collection in from those.
            rawdoc! {"$or": [{"operationType": {"$in": ["rename", "invalidate"]}}, {"$nor": unwanted}]}
        });
        Self { database: options.url.database.clone(), filter }
    }

    /// Gives the cursor, with no event yet.
    pub async fn open(&self, connection: &mut Connection, start: Start<'_>, extras: Extras) -> Result<Batch, Error> {
        let mut stage = rawdoc! {"showExpandedEvents": true};
        match start {
            Start::After(token) => stage.append(cstr!("startAfter"), token::document_of(token)),
            Start::At(time) => stage.append(cstr!("startAtOperationTime"), time.timestamp()),
        }
        if self.database.is_none() {
            stage.append(cstr!("allChangesForCluster"), true);
        }
        if extras.post_images || extras.lookups {
            stage.append(cstr!("fullDocument"), if extras.lookups { "updateLookup" } else { "whenAvailable" });
        }
        if extras.pre_images {
            stage.append(cstr!("fullDocumentBeforeChange"), "whenAvailable");
        }
        let filter = self.filter.clone().map(|filter| rawdoc! {"$match": filter});
        let stages = [rawdoc! {"$changeStream": stage}].into_iter().chain(filter);
        let pipeline: RawArrayBuf = stages.chain([rawdoc! {"$changeStreamSplitLargeEvent": {}}]).collect();
        let command = rawdoc! {"aggregate": 1, "pipeline": pipeline, "cursor": {"batchSize": 0}};
        connection.first_batch(self.database.as_deref().unwrap_or("admin"), command).await
    }
}

/// At most so many further events.
pub async fn get_more(connection: &mut Connection, last: &Batch, events: usize, wait_ms: i64) -> Result<Batch, Error> {
    connection.next_batch(last, &[(cstr!("batchSize"), events as i64), (cstr!("maxTimeMS"), wait_ms)]).await
}

/// The token from which a stream gives all that follows the batch.
pub fn token_after(batch: &Batch) -> Result<(Token<'_>, ClusterTime), Error> {
    let token = Token::read(batch.reply.at(&["cursor", "postBatchResumeToken"]).ok_or(Error::Malformed)?)?;
    Ok((token, token.time()?))
}

/// `read_through` is how far the source has got.
pub fn explain(error: Error, source: &str, read_through: ClusterTime) -> SourceError {
    match error {
        Error::Refused { code: codes::CHANGE_STREAM_HISTORY_LOST, .. } => SourceError::gap(
            source,
            format!(
                "the oplog has rolled over, and no longer has the changes after {read_through}. A larger oplog, or \
                 `oplogMinRetentionHours`, keeps that from happening again"
            ),
        ),
        Error::Refused { code: codes::CHANGE_STREAM_FATAL, message, .. } => {
            let why = message.split(['{', ':']).next().unwrap_or_default().trim();
            SourceError::gap(source, format!("the server cannot go on after {read_through}: {why}"))
        }
        other => other.into(),
    }
}

pub struct ChangeStream {
    batches: mpsc::Receiver<Result<Batch, Error>>,
    pub extras: Extras,
    /// The time of the first events that it can have.
    pub opened_at: ClusterTime,
}

impl ChangeStream {
    pub async fn open(
        server: &Server,
        mut connection: Connection,
        watch: &Watch,
        (start, extras): (Start<'_>, Extras),
    ) -> Result<Self, Error> {
        let opened = watch.open(&mut connection, start, extras).await?;
        let opened_at = token_after(&opened)?.1;
        let (sender, batches) = mpsc::channel(1);
        let server = server.clone();
        tokio::spawn(async move {
            if let Err(error) = read_ahead(&server, &mut connection, opened, &sender).await {
                // Nobody listens once the stream is dropped.
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(Self { batches, extras, opened_at })
    }

    /// `None` if the cursor has ended, or its member has lost its role. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Batch, Error>> {
        self.batches.recv().await
    }
}

async fn read_ahead(
    server: &Server,
    connection: &mut Connection,
    mut last: Batch,
    sender: &mpsc::Sender<Result<Batch, Error>>,
) -> Result<(), Error> {
    let mut share = MemoryShare::of(&BATCHES);
    let mut events = FIRST_BATCH_EVENTS;
    let mut wait_ms = WAIT_AFTER_EVENTS_MS;
    let mut heard_at = Instant::now();
    while last.cursor != 0 {
        last = get_more(connection, &last, events, wait_ms).await?;
        let count = last.documents().count();
        if count > 0 {
            events = (share.take() * count / last.size_bytes()).max(1);
            heard_at = Instant::now();
        }
        share.note_emptied(last.size_bytes());
        wait_ms = if count > 0 { WAIT_AFTER_EVENTS_MS } else { WAIT_MS };
        if sender.send(Ok(last.clone())).await.is_err() {
            break;
        }
        if heard_at.elapsed() >= ROLE_INTERVAL {
            if !server.is_as_chosen(&Hello::ask(connection).await?) {
                break;
            }
            heard_at = Instant::now();
        }
    }
    connection.close_cursor(&last).await
}
