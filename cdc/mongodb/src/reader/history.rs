//! Reads a document as it was before an event, where neither an image nor the row store has it.
//!
//! That is so while a collection is first being read. The server keeps a few minutes of history, and a read at a past
//! cluster time is exact. So no change gets a document from after its time. Since each read takes a round trip, it also
//! fetches the documents that the batch's later events will lack: none of those has changed in between.

use std::collections::HashMap;

use bson::{RawDocumentBuf, cstr, rawdoc};
use capture::SourceError;
use change::document::ID_FIELD;

use super::StreamSession;
use super::collections::Target;
use crate::client::Error;
use crate::cluster_time::ClusterTime;
use crate::elements::{self, ARRAY, Elements, Value};
use crate::event::{Event, Kind};
use crate::scan;

/// How many later events are looked at for one read.
const LOOK_AHEAD: usize = 2000;
const FETCHED_MAX_BYTES: usize = 16 << 20;
/// A read that the server has no history for is not tried again for the events of so many seconds.
const TOO_OLD_SECONDS: u32 = 10;

#[derive(Default)]
pub(super) struct History {
    /// By the bytes of a namespace and an id.
    fetched: HashMap<Vec<u8>, Fetched>,
    fetched_bytes: usize,
    too_old_until_seconds: u32,
}

pub(super) struct Fetched {
    document: Vec<u8>,
    as_of: ClusterTime,
}

fn name_of(namespace: Option<Value<'_>>, id: Value<'_>) -> Vec<u8> {
    [namespace.map_or(&[][..], |namespace| namespace.bytes), &[id.kind], id.bytes].concat()
}

impl History {
    pub fn forget_fetched(&mut self) {
        self.fetched = HashMap::new();
        self.fetched_bytes = 0;
    }

    /// Call for every write, since after it what was fetched of its document is out of date.
    #[inline]
    pub fn take_fetched(&mut self, event: &Event<'_>) -> Option<Fetched> {
        if self.fetched.is_empty() { None } else { self.fetched.remove(&name_of(event.namespace, event.id().ok()?)) }
    }
}

impl StreamSession<'_> {
    /// The document before the event. `unknown_since` is as the row store has it.
    pub(super) async fn recall(
        &mut self,
        target: &Target,
        event: &Event<'_>,
        (unknown_since, fetched): (Option<ClusterTime>, Option<Fetched>),
        upcoming: Elements<'_>,
    ) -> Result<Option<String>, SourceError> {
        self.decide_at_event();
        // A transaction over several shards is visible before the time of its events. And without the row store,
        // nothing tells of the changes that a transaction has made already.
        let is_unsure = event.transaction().is_some() && (self.server.is_sharded || target.plan.is_none());
        if is_unsure || unknown_since >= Some(event.time) {
            return Ok(None);
        }
        let mut fetched = fetched.filter(|fetched| unknown_since <= Some(fetched.as_of));
        let id = event.id().map_err(Error::from)?;
        if fetched.is_none() && event.time.seconds() >= self.history.too_old_until_seconds {
            let others = self.ids_lacking(target, event, upcoming);
            let is_alone = others.is_empty();
            let has_history = self.fetch(target, event, [vec![id], others].concat()).await?;
            fetched = self.history.take_fetched(event);
            // The answer may have been full before it had this one.
            if fetched.is_none() && has_history && !is_alone {
                self.fetch(target, event, vec![id]).await?;
                fetched = self.history.take_fetched(event);
            }
        }
        let spelt = fetched.map(|fetched| target.table.document(Value::document(&fetched.document)));
        Ok(spelt.transpose().map_err(Error::from)?)
    }

    fn ids_lacking<'e>(&mut self, target: &Target, event: &Event<'_>, upcoming: Elements<'e>) -> Vec<Value<'e>> {
        let mut ids = Vec::new();
        let mut bytes = 0;
        let events = upcoming.take(LOOK_AHEAD).map_while(|(_, later)| Event::read(later).ok());
        for later in events.filter(|later| later.namespace == event.namespace && later.kind() != Kind::Insert) {
            let Some((plan, id)) = target.plan.as_ref().zip(later.id().ok()) else { continue };
            let key = target.table.key(id).ok().and_then(|key| self.row_key(target, &key));
            if key.is_some_and(|key| !self.buffer.rows.may_have(plan.id, key)) && bytes < FETCHED_MAX_BYTES / 16 {
                bytes += id.bytes.len();
                ids.push(id);
            }
        }
        ids
    }

    /// Returns false if the server no longer has that time.
    async fn fetch(&mut self, target: &Target, event: &Event<'_>, ids: Vec<Value<'_>>) -> Result<bool, SourceError> {
        let name = &target.table.schema.name;
        let as_of = event.time.previous();
        let ids = elements::document(ids.into_iter().enumerate().map(|(index, id)| (index.to_string(), id)));
        let among = elements::document([("$in", Value { kind: ARRAY, bytes: &ids })]);
        let filter = elements::document([(ID_FIELD, Value::document(&among))]);
        let mut find = rawdoc! {"find": name.table.as_str(), "singleBatch": true, "batchSize": i32::MAX, "readConcern": scan::as_of(as_of)};
        find.append(cstr!("filter"), RawDocumentBuf::from_bytes(filter).map_err(|_| Error::Malformed)?);
        let mut connection = self.take_connection().await?;
        let found = match connection.first_batch(&name.namespace, find).await {
            Err(error) if error.is_about_history() => None,
            found => Some(found?),
        };
        self.connection = Some(connection);
        let Some(found) = found else {
            self.history.too_old_until_seconds = event.time.seconds().saturating_add(TOO_OLD_SECONDS);
            return Ok(false);
        };
        if self.history.fetched_bytes > FETCHED_MAX_BYTES {
            self.history.forget_fetched();
        }
        self.history.fetched_bytes += found.size_bytes();
        for (_, document) in found.documents() {
            let id = document.get(ID_FIELD).ok_or(Error::Malformed)?;
            self.history
                .fetched
                .insert(name_of(event.namespace, id), Fetched { document: document.bytes.to_vec(), as_of });
        }
        Ok(true)
    }
}
