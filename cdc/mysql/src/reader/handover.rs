//! Finds the start of the transaction that a file and an offset point into.

use capture::SourceError;
use serde_json::Value;

use crate::Options;
use crate::log::{Item, Log};
use crate::position::{FilePosition, Gtid, MysqlGtids, Resume};
use crate::server::{Endpoint, Server, log_files, mysql_gtids};

/// A place between two transactions, and the GTIDs on both sides of it, as far as its file has them.
pub(super) struct Boundary {
    pub at: FilePosition,
    before: Option<Gtid>,
    after: Option<Gtid>,
}

/// Events cannot be read backwards, so this reads the file up to `place`.
pub(super) async fn boundary_at(
    server: &Server,
    options: &Options,
    place: &FilePosition,
) -> Result<Boundary, SourceError> {
    let mut boundary = Boundary { at: place.clone(), before: None, after: None };
    let file_start = Resume::File(FilePosition::new(&place.file, FilePosition::FIRST_OFFSET));
    let mut log = Log::scan(server, options, &file_start).await?;
    while !log.boundary().has_reached(place)
        && let Some(item) = log.next().await?
    {
        match item {
            Item::Transaction(inside) if !place.has_reached(&inside.end) => {
                return Ok(Boundary { at: inside.start, after: inside.gtid, ..boundary });
            }
            Item::Transaction(earlier) => boundary.before = earlier.gtid,
            Item::Between { .. } => {}
        }
    }
    Ok(boundary)
}

pub(crate) async fn start_of_event(options: &Options, event: &Value) -> Result<String, SourceError> {
    let place = event["file"].as_str().zip(event["pos"].as_u64()).map(|(file, offset)| FilePosition::new(file, offset));
    let place = place
        .ok_or_else(|| SourceError::data("the connector's events have no `file` and `pos`", "name another source"))?;
    let mut outcome = Err(SourceError::environment("the URL names no host", "add one"));
    for host in &options.url.hosts {
        outcome = async {
            let (endpoint, mut conn) = Endpoint::open(options, host).await?;
            let server = Server::inspect(endpoint, &mut conn).await?;
            let refusal = |cause: String| {
                let remedy = "give the source the server that the connector read, while that still has its log";
                SourceError::data(format!("{host} {cause}"), remedy)
            };
            let files = log_files(&mut conn).await?;
            if !files.iter().any(|end| end.file == place.file && end.has_reached(&place)) {
                return Err(refusal(format!("does not have {place}, where the connector has stopped")));
            }
            let boundary = boundary_at(&server, options, &place).await?;
            if !agrees(event, &boundary) {
                return Err(refusal(format!("has another transaction at {place} than the connector has read there")));
            }
            if let Resume::Mariadb(gtids) = server.resume_at(&mut conn, &boundary.at, None).await?
                && gtids.iter().next().is_some()
            {
                return Ok(gtids.to_string());
            }
            // Read first, so that it holds nothing that the scan misses.
            let executed = if server.has_gtids() { Some(mysql_gtids(&mut conn, "gtid_executed").await?) } else { None };
            Ok(gtids_before(&server, options, &boundary.at, executed).await?.unwrap_or_else(|| boundary.at.to_string()))
        }
        .await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// An event names its own transaction, and Connect's offset all that were read.
fn agrees(event: &Value, Boundary { before, after, .. }: &Boundary) -> bool {
    let is_own = event["gtid"].as_str().is_none_or(|named| {
        [before, after].into_iter().flatten().any(|gtid| gtid.to_string().eq_ignore_ascii_case(named))
    });
    let read = event["gtids"].as_str().and_then(|gtids| Resume::parse(gtids).ok());
    is_own && read.zip(before.as_ref()).is_none_or(|(read, gtid)| read.includes(Some(gtid), &FilePosition::default()))
}

/// Unlike a file and an offset, these stay right through a failover.
async fn gtids_before(
    server: &Server,
    options: &Options,
    at: &FilePosition,
    executed: Option<MysqlGtids>,
) -> Result<Option<String>, SourceError> {
    let Some(executed) = executed else { return Ok(None) };
    let mut later = MysqlGtids::default();
    let mut log = Log::scan(server, options, &Resume::File(at.clone())).await?;
    while let Some(item) = log.next().await? {
        match item {
            Item::Transaction(transaction) => match &transaction.gtid {
                Some(Gtid::Mysql(gtid)) if executed.contains(gtid) => later.insert(gtid),
                Some(Gtid::Mysql(_)) => break,
                _ => return Ok(None),
            },
            Item::Between { .. } => {}
        }
    }
    Ok(Some(executed.without(&later).to_string()).filter(|gtids| !gtids.is_empty()))
}
