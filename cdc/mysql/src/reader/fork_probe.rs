//! A transaction that is read again to notice a forked history: a reset or restored server reuses names and places.

use capture::{SourceError, now_us};
use mysql_async::Conn;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::log::{Log, Transaction};
use crate::position::{FilePosition, Gtid, LogFile, MariadbGtid, Resume};
use crate::server::{Server, log_files, mariadb_logged, mysql_gtids};

/// A checkpoint has a fork probe for this many counters of GTIDs: servers and tags, or MariaDB's domains.
pub(super) const PROBES_MAX: usize = 4;
/// A beginning looks for its fork probe in this many of the newest files.
const FILES_SEARCHED_MAX: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ForkProbe {
    pub name: String,
    pub gtid: Option<Gtid>,
    /// Its place on the checkpoint's server. `None` if it was read on another.
    pub start: Option<FilePosition>,
    pub digest: u64,
    pub committed_at_us: i64,
    /// By the server's clock, the second by which it had begun. No copy of it begins later.
    #[serde(default)]
    begun_by: Option<i64>,
}

/// What a server says of a fork probe.
#[derive(PartialEq)]
pub(super) enum Verdict {
    Same,
    Replaced,
    /// It has been purged.
    Unknown,
}

impl Verdict {
    fn replaced_if(differs: bool) -> Self {
        if differs { Self::Replaced } else { Self::Same }
    }
}

/// Reads single transactions of one server's log.
pub(super) struct ProbeReader<'a> {
    pub server: &'a Server,
    pub conn: &'a mut Conn,
    pub options: &'a Options,
}

impl ForkProbe {
    pub fn of(transaction: &Transaction) -> Self {
        let Transaction { name, gtid, start, digest, committed_at_us, began_at, .. } = transaction;
        let name = name.clone();
        let gtid = gtid.clone();
        let start = Some(start.clone());
        let begun_by = Some((committed_at_us / 1_000_000).max(began_at.unwrap_or(0).into()));
        Self { name, gtid, start, digest: *digest, committed_at_us: *committed_at_us, begun_by }
    }

    pub fn shares_counter(&self, other: &Self) -> bool {
        self.gtid.as_ref().zip(other.gtid.as_ref()).is_none_or(|(one, other)| one.shares_counter(other))
    }
}

impl ProbeReader<'_> {
    /// For a source that has read no transaction yet: the last ones before its beginning. The likeliest to be the
    /// newest comes last.
    pub async fn probes_before(
        &mut self,
        resume: &Resume,
        place: &FilePosition,
    ) -> Result<Vec<ForkProbe>, SourceError> {
        let mut found = Vec::new();
        match resume {
            Resume::Mysql(set) => {
                let logged = set.without(&mysql_gtids(self.conn, "gtid_purged").await?);
                let own = logged.latest(&self.server.identity());
                let others = logged.highest().filter(|gtid| Some(gtid) != own.as_ref()).take(PROBES_MAX - 1);
                for gtid in others.chain(own.clone()).collect::<Vec<_>>() {
                    found.extend(self.first_after(&Resume::Mysql(set.without(&(&gtid).into()))).await?);
                }
            }
            Resume::Mariadb(set) => {
                let mut gtids: Vec<_> = set.iter().copied().collect();
                gtids.sort_by_key(|gtid| gtid.number);
                for gtid in gtids.split_off(gtids.len().saturating_sub(PROBES_MAX)) {
                    found.extend(self.mariadb_transaction(gtid).await?);
                }
            }
            // A restored server starts a new file, so it either lacks the rest of this one or has another in its stead.
            Resume::File(_) => {
                let start = |file: FilePosition| FilePosition { offset: FilePosition::FIRST_OFFSET, ..file };
                let files = log_files(self.conn).await?.into_iter().rev().map(start).filter(|at| place.has_reached(at));
                for file in files.take(FILES_SEARCHED_MAX) {
                    let first = self.first_after(&Resume::File(file)).await?;
                    found.extend(first.filter(|first| resume.includes(None, &first.start)));
                    if !found.is_empty() {
                        break;
                    }
                }
            }
        }
        found.retain(|found| resume.includes(found.gtid.as_ref(), &found.start));
        // The beginning, not such a transaction, is how current the source is.
        Ok(found.iter().map(|found| ForkProbe { committed_at_us: now_us(), ..ForkProbe::of(found) }).collect())
    }

    /// `own_files` are the server's, if it is the checkpoint's.
    pub async fn judge(
        &mut self,
        probe: &ForkProbe,
        own_files: Option<&[FilePosition]>,
        by_gtid: bool,
    ) -> Result<Verdict, SourceError> {
        let differs = |found: &Transaction| found.name != probe.name || found.digest != probe.digest;
        if let Some(Gtid::Mysql(gtid)) = probe.gtid.as_ref().filter(|_| by_gtid) {
            if mysql_gtids(self.conn, "gtid_purged").await?.contains(gtid) {
                return Ok(Verdict::Unknown);
            }
            // The server sends this one first, in whatever order it has logged the others.
            let others = mysql_gtids(self.conn, "gtid_executed").await?.without(&gtid.into());
            let found = Log::scan(self.server, self.options, &Resume::Mysql(others)).await?.first_head().await?;
            let found = found.filter(|found| found.name == probe.name);
            return Ok(found.map_or(Verdict::Unknown, |found| Verdict::replaced_if(differs(&found))));
        }
        if let (Some(start), Some(files)) = (&probe.start, own_files) {
            if files.iter().any(|file| file.file == start.file) {
                let found = self.first_after(&Resume::File(start.clone())).await?;
                return Ok(Verdict::replaced_if(found.is_none_or(|found| differs(&found))));
            }
            if !files.last().is_some_and(|end| end.has_reached(start)) {
                return Ok(Verdict::Replaced);
            }
        }
        // Each of MariaDB's servers logs a transaction in its own way, but with the times that it first had.
        let Some(Gtid::Mariadb(gtid)) = probe.gtid else { return Ok(Verdict::Unknown) };
        let is_own = self.server.variable("server_id") == gtid.server.to_string();
        if !is_own && self.server.variable("secure_timestamp") == "YES" {
            return Ok(Verdict::Unknown);
        }
        let times = self.mariadb_transaction(gtid).await?.and_then(|found| found.began_at).zip(probe.begun_by);
        Ok(times.map_or(Verdict::Unknown, |(began_at, begun_by)| Verdict::replaced_if(i64::from(began_at) > begun_by)))
    }

    /// A file of the server's log, unless it cannot be read.
    pub async fn file(&self, name: &str) -> Result<Option<LogFile>, SourceError> {
        let start = Resume::File(FilePosition::new(name, FilePosition::FIRST_OFFSET));
        let mut log = Log::scan(self.server, self.options, &start).await?;
        while log.file().is_none() && unless_unreadable(log.next().await)?.is_some() {}
        Ok(log.file().cloned())
    }

    async fn mariadb_transaction(&mut self, gtid: MariadbGtid) -> Result<Option<Box<Transaction>>, SourceError> {
        let mut others = mariadb_logged(self.conn).await?;
        others.insert(MariadbGtid { number: gtid.number.saturating_sub(1), ..gtid });
        let found = self.first_after(&Resume::Mariadb(others)).await?;
        Ok(found.filter(|found| found.gtid == Some(Gtid::Mariadb(gtid))))
    }

    async fn first_after(&self, from: &Resume) -> Result<Option<Box<Transaction>>, SourceError> {
        unless_unreadable(Log::scan(self.server, self.options, from).await?.first_head().await)
    }
}

/// Where the log is purged or damaged, or no event starts, there is nothing to be found.
fn unless_unreadable<T>(found: Result<Option<T>, SourceError>) -> Result<Option<T>, SourceError> {
    if matches!(found, Err(SourceError::Gap(_))) { Ok(None) } else { found }
}
