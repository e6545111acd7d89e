//! A page of a topic's records, forward or backward from any offsets, and optionally through a filter.
//!
//! A request does a bounded amount of work, and says where the next one goes on. So a filter that passes little takes
//! many requests, never a long one.

mod cursor;
mod filter;
mod page;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use futures::future::select_all;
use ids::Offset;
use serde::Deserialize;
use tokio::time::{Instant, timeout, timeout_at};
use utoipa::IntoParams;
use wire::Operation;

use self::cursor::Cursor;
use self::filter::RecordFilter;
use self::page::Page;
use crate::http::error::bad_request;
use crate::http::{ApiError, Caller, Node, topics};
use crate::views::ReadableTopic;

const RECORDS_DEFAULT: usize = 100;
const RECORDS_MAX: usize = 10_000;
const WAIT_MAX_MS: u64 = 30_000;
/// No further block is read after this long. The first always is, however slow the store.
const SEARCH_TIME_MAX: Duration = Duration::from_secs(2);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct RecordsQuery {
    /// Where to start, as `0:17,1:5`. By default every partition, from its start or, backward, from its end.
    offsets: Option<String>,
    #[serde(default)]
    backward: bool,
    /// The most records. Default: 100.
    #[param(minimum = 1, maximum = 10000)]
    limit: Option<usize>,
    /// An SQL condition. It keeps the changes whose old or new row passes.
    #[serde(rename = "where")]
    filter: Option<String>,
    /// Gives what a view with the filter would hold instead.
    #[serde(default)]
    as_view: bool,
    /// How long to wait while every partition is at its end.
    #[serde(default)]
    #[param(maximum = 30000)]
    wait_ms: u64,
    /// Only what a Kafka client gets, and all of it.
    #[serde(default)]
    raw: bool,
}

/// A page of records; 416 for an offset outside its partition.
///
/// Needs `read` on the topic.
#[utoipa::path(get, path = "/v1/topics/{topic}/records", params(RecordsQuery), responses((status = 200, body = Page)))]
pub(super) async fn read_records(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    query: Result<Query<RecordsQuery>, QueryRejection>,
) -> Result<Json<Page>, ApiError> {
    let topic = topics::find(&node, &caller, Operation::Read, &name)?;
    let Query(query) = query?;
    let limit = query.limit.unwrap_or(RECORDS_DEFAULT);
    if !(1..=RECORDS_MAX).contains(&limit) || query.wait_ms > WAIT_MAX_MS {
        return Err(bad_request(format!("`limit` is from 1 to {RECORDS_MAX}, and `wait_ms` at most {WAIT_MAX_MS}")));
    }
    let mut filter = RecordFilter::new(&topic, &caller, query.filter.as_deref(), query.as_view).await?;
    let mut cursors = cursors(&topic, &query)?;
    if !query.backward && !cursors.is_empty() {
        let arrivals = cursors.iter().map(|cursor| Box::pin(cursor.arrival()));
        let _ = timeout(Duration::from_millis(query.wait_ms), select_all(arrivals)).await;
    }
    let mut page = Page::new(limit, query.raw);
    search(&node, &mut cursors, &mut filter, &mut page).await?;
    page.finish(&cursors, query.backward);
    caller.0.pace(page.size_bytes).await;
    Ok(Json(page))
}

fn cursors(topic: &ReadableTopic, query: &RecordsQuery) -> Result<Vec<Cursor>, ApiError> {
    let mut cursors = Vec::new();
    let Some(offsets) = &query.offsets else {
        for (number, partition) in topics::partitions(topic) {
            let offset =
                if query.backward { partition.stored().served_end() } else { partition.stored().start_offset() };
            cursors.push(Cursor { number, partition, offset, is_backward: query.backward });
        }
        return Ok(cursors);
    };
    let mut seen = HashSet::new();
    for pair in offsets.split(',') {
        let parsed = pair.split_once(':').and_then(|(number, offset)| number.parse().ok().zip(offset.parse().ok()));
        let parsed = parsed.filter(|&(number, offset): &(u32, i64)| offset >= 0 && seen.insert(number));
        let (number, offset) =
            parsed.ok_or_else(|| bad_request("`offsets` names partitions once each, with an offset, as `0:17,1:5`"))?;
        cursors.push(Cursor {
            number,
            partition: topics::partition(topic, number)?,
            offset: Offset(offset),
            is_backward: query.backward,
        });
    }
    Ok(cursors)
}

/// The partitions take turns, each for a block or its share of the page.
async fn search(
    node: &Node,
    cursors: &mut [Cursor],
    filter: &mut RecordFilter,
    page: &mut Page,
) -> Result<(), ApiError> {
    let share = page.room().div_ceil(cursors.len().max(1));
    let mut turns: VecDeque<_> = cursors.iter_mut().collect();
    let mut deadline = None;
    while let Some(cursor) = turns.pop_front().filter(|_| page.room() > 0) {
        let block = match deadline {
            None => cursor.block().await?,
            Some(deadline) if Instant::now() >= deadline => break,
            Some(deadline) => match timeout_at(deadline, cursor.block()).await {
                Ok(block) => block?,
                Err(_) => break,
            },
        };
        let Some(block) = block else { continue };
        deadline.get_or_insert(Instant::now() + SEARCH_TIME_MAX);
        let kept = filter.apply(&cursor.partition, &block).await?;
        let first = block.row_at(cursor.offset);
        let mut rows = cursor.rows(&kept);
        let mut last = None;
        for row in rows.by_ref().take(share) {
            page.add(cursor.number, &kept, row, &node.renderers)?;
            last = Some(kept.offset(row));
            if page.room() == 0 {
                break;
            }
        }
        let is_cut = page.room() == 0 || rows.next().is_some();
        cursor.pass(&block, last.filter(|_| is_cut));
        page.scanned += first.abs_diff(block.row_at(cursor.offset));
        turns.push_back(cursor);
        tokio::task::yield_now().await;
    }
    Ok(())
}
