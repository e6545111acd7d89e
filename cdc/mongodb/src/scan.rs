//! Reads collections for snapshots. `capture::snapshot` says why the documents can be merged with the stream.
//!
//! A chunk is read as the collection was at the stream's own position, so it never waits for the stream. The server
//! keeps a few minutes of history for that. Beyond those it is read as it is now, and the stream has to catch up.
//!
//! Documents are read in the order of the index of `_id`, by its bounds. A condition would match only the ids of one type.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bson::RawBson;
use bson::{Document, RawDocumentBuf, cstr, rawdoc};
use capture::SourceError;
use capture::snapshot::{ChunkSender, ChunkSize, Cursor, Job, ScannedRows};
use change::document::{DOCUMENT, ID_FIELD, KEY};
use change::{RowBuilder, Rows};

use crate::client::{Batch, Connection, Error, Server};
use crate::cluster_time::ClusterTime;
use crate::collection::Table;
use crate::elements::{self, Value};

const CONDITION_MAX_BYTES: usize = 1 << 20;

/// The time of the last that the stream has taken, which scanners read at.
#[derive(Clone, Default)]
pub struct StreamTime(Arc<AtomicU64>);

impl StreamTime {
    pub fn get(&self) -> ClusterTime {
        ClusterTime(self.0.load(Ordering::Relaxed))
    }

    pub fn raise(&self, time: ClusterTime) {
        self.0.fetch_max(time.0, Ordering::Relaxed);
    }
}

/// An operator's filter or command.
pub fn parse_document(text: &str) -> Result<RawDocumentBuf, String> {
    if text.len() > CONDITION_MAX_BYTES {
        return Err(format!("it is longer than {CONDITION_MAX_BYTES} bytes"));
    }
    let expected = |error: &dyn std::fmt::Display| {
        format!(r#"expected a document in Extended JSON, as {{"total": {{"$gt": 100}}}}: {error}"#)
    };
    let object: serde_json::Map<_, _> =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| expected(&error))?;
    let document = Document::try_from(object).map_err(|error| expected(&error))?;
    RawDocumentBuf::try_from(&document).map_err(|error| expected(&error))
}

/// A job, with what it takes to read its collection.
pub struct Scan {
    pub job: Job,
    pub table: Table,
}

/// Returns whether every scan was finished, which they are not once `time_max` has passed.
pub async fn read(
    server: &Server,
    scans: Vec<Scan>,
    (stream_time, rows_max): (StreamTime, usize),
    time_max: Option<Duration>,
    out: &mut ChunkSender<ClusterTime>,
) -> Result<bool, SourceError> {
    let mut connection = server.connect().await?;
    // A filter may pass over most of a large collection.
    connection.timeout = Duration::MAX;
    let started = Instant::now();
    for scan in &scans {
        out.begin(scan.job.id, &scan.table.schema, vec![KEY])?;
        let mut size = ChunkSize::new(rows_max);
        let mut cursor = scan.job.cursor.clone();
        loop {
            if time_max.is_some_and(|most| started.elapsed() >= most) {
                return Ok(false);
            }
            let (piece, read_at) = scan.next_chunk(&mut connection, &cursor, &mut size, stream_time.get()).await?;
            let is_last = piece.is_last;
            cursor = piece.cursor.clone();
            out.after = Some(read_at);
            out.put(piece).await;
            if is_last {
                break;
            }
        }
    }
    Ok(true)
}

pub fn as_of(time: ClusterTime) -> RawDocumentBuf {
    rawdoc! {"level": "snapshot", "atClusterTime": time.timestamp()}
}

fn no_older_than(time: ClusterTime) -> RawDocumentBuf {
    rawdoc! {"level": "majority", "afterClusterTime": time.timestamp()}
}

/// The `_id` that a cursor is after, as a document.
fn bound_of(cursor: &Cursor) -> Option<RawDocumentBuf> {
    let Cursor::After { literals, .. } = cursor else { return None };
    RawDocumentBuf::from_bytes(STANDARD.decode(literals.first()?).ok()?).ok()
}

/// A range of the index ends before this id, and cannot start at it.
fn greatest() -> RawDocumentBuf {
    rawdoc! {"_id": RawBson::MaxKey}
}

fn id_of(bound: &RawDocumentBuf) -> Option<Value<'_>> {
    Value::document(bound.as_bytes()).get(ID_FIELD)
}

impl Scan {
    /// The documents from `min` on, which is among them.
    fn find(&self, min: Option<&RawDocumentBuf>, read_concern: RawDocumentBuf) -> Result<RawDocumentBuf, SourceError> {
        let collection = self.table.schema.name.table.as_str();
        let mut command =
            rawdoc! {"find": collection, "sort": {"_id": 1}, "hint": {"_id": 1}, "readConcern": read_concern};
        let condition = self.job.condition.as_deref().map(parse_document).transpose();
        let condition =
            condition.map_err(|cause| SourceError::data(cause, "correct the condition"))?.unwrap_or_default();
        match min {
            Some(min) if *min == greatest() => {
                command.append(cstr!("filter"), rawdoc! {"$and": [condition, greatest()]})
            }
            _ => {
                command.append(cstr!("filter"), condition);
                min.inspect(|min| command.append(cstr!("min"), *min));
            }
        }
        Ok(command)
    }

    async fn first(&self, connection: &mut Connection, mut find: RawDocumentBuf, limit: usize) -> Result<Batch, Error> {
        find.append(cstr!("limit"), limit as i64);
        find.append(cstr!("batchSize"), limit as i64 + 1);
        let batch = connection.first_batch(&self.table.schema.name.namespace, find).await?;
        connection.close_cursor(&batch).await.map(|()| batch)
    }

    /// Has the server judge the query.
    pub async fn try_out(&self, connection: &mut Connection, time: ClusterTime) -> Result<(), SourceError> {
        // Hardly any id is above it.
        let last = rawdoc! {"_id": RawBson::JavaScriptCode(String::new())};
        Ok(self.first(connection, self.find(Some(&last), no_older_than(time))?, 1).await.map(drop)?)
    }

    /// With a time that the stream must have reached before it takes them.
    async fn next_chunk(
        &self,
        connection: &mut Connection,
        cursor: &Cursor,
        size: &mut ChunkSize,
        time: ClusterTime,
    ) -> Result<(ScannedRows, ClusterTime), SourceError> {
        let min = bound_of(cursor);
        let limit = size.rows + usize::from(min.is_some());
        let mut read_concern = as_of(time);
        let mut read_at = time;
        let batch = match self.first(connection, self.find(min.as_ref(), read_concern.clone())?, limit).await {
            Err(error) if error.is_about_history() => {
                read_concern = no_older_than(time);
                let batch = self.first(connection, self.find(min.as_ref(), read_concern.clone())?, limit).await?;
                read_at = batch.reply.operation_time().ok_or(Error::Malformed)?;
                batch
            }
            other => other?,
        };
        let mut builder = size.builder(&self.table.schema);
        let mut is_whole = batch.cursor == 0;
        let mut last = None;
        let mut documents = batch.documents();
        while let Some((_, document)) = documents.read().map_err(Error::from)? {
            let id = document.get(ID_FIELD).ok_or(Error::Malformed)?;
            if !ChunkSize::has_room(&builder) {
                is_whole = false;
                break;
            } else if min.as_ref().and_then(id_of) != Some(id) {
                self.push(id, document, &mut builder)?;
                last = Some(id);
            }
        }
        let next;
        if last.is_none() && !is_whole {
            // The last document of the chunk before has filled the answer by itself.
            let mut find = self.find(min.as_ref(), read_concern.clone())?;
            find.append(cstr!("skip"), 1);
            next = self.first(connection, find, 1).await?;
            read_at = read_at.max(next.reply.operation_time().filter(|_| read_at > time).unwrap_or_default());
            if let Some((_, document)) = next.documents().next() {
                last = Some(document.get(ID_FIELD).ok_or(Error::Malformed)?);
                last.iter().try_for_each(|id| self.push(*id, document, &mut builder))?;
            }
        }
        let after =
            |id| Cursor::After { order: 0, literals: vec![STANDARD.encode(elements::document([(ID_FIELD, id)]))] };
        let mut reached = last.map_or_else(|| cursor.clone(), after);
        if is_whole && batch.documents().count() < limit && min.is_some_and(|min| min != greatest()) {
            let top = self.first(connection, self.find(Some(&greatest()), read_concern)?, 1).await?;
            read_at = read_at.max(top.reply.operation_time().filter(|_| read_at > time).unwrap_or_default());
            if let Some((_, document)) = top.documents().next() {
                let id = document.get(ID_FIELD).ok_or(Error::Malformed)?;
                self.push(id, document, &mut builder)?;
                reached = after(id);
            }
        }
        let mut piece = size.finish(builder, reached)?;
        piece.is_last &= is_whole;
        Ok((piece, read_at))
    }

    fn push(&self, id: Value<'_>, document: Value<'_>, builder: &mut RowBuilder) -> Result<(), Error> {
        builder.columns()[KEY].push_bytes(self.table.key(id)?.as_bytes());
        builder.columns()[DOCUMENT].push_bytes(self.table.document(document)?.as_bytes());
        builder.end_row();
        Ok(())
    }

    /// The documents after the job's cursor and up to `last`, as they are now.
    pub async fn read_range(
        &self,
        connection: &mut Connection,
        last: &Cursor,
        time: ClusterTime,
    ) -> Result<Rows, SourceError> {
        let (min, max) = (bound_of(&self.job.cursor), bound_of(last));
        let mut builder = RowBuilder::new(&self.table.schema);
        let Some(max) = max.filter(|max| Some(max) != min.as_ref()) else { return Ok(builder.finish()?) };
        let database = &self.table.schema.name.namespace;
        // The upper bound is not in its range, so its own document is the first from there on.
        let mut below = self.find(min.as_ref(), no_older_than(time))?;
        below.append(cstr!("max"), &max);
        let mut at = self.find(Some(&max), no_older_than(time))?;
        at.append(cstr!("limit"), 1);
        for (find, only) in [(below, None), (at, id_of(&max))] {
            let mut outcome = Ok(());
            let visit = |document: Value<'_>| {
                let id = document.get(ID_FIELD).filter(|id| only.is_none_or(|only| only == *id));
                if let Some(Err(error)) = id.map(|id| self.push(id, document, &mut builder)) {
                    outcome = Err(error);
                }
            };
            connection.for_each(database, find, visit).await?;
            outcome?;
        }
        Ok(builder.finish()?)
    }
}
