//! A transaction that is read again to notice a forked history: a reset or restored server reuses names and places.

use mysql_async::Conn;
use serde::{Deserialize, Serialize};

use crate::mysql::log::{Log, Transaction};
use crate::mysql::position::{FilePosition, Gtid, Resume};
use crate::mysql::server::{Server, log_files, mysql_gtids};
use crate::source::{SourceError, SourceOptions, now_us};

/// A beginning looks for its witness in this many of the newest files.
const FILES_SEARCHED_MAX: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Witness {
    pub name: String,
    pub gtid: Option<Gtid>,
    /// Its place on the checkpoint's server. `None` if it was read on another.
    pub start: Option<FilePosition>,
    pub digest: u64,
    pub committed_at_us: i64,
}

async fn first_after(
    server: &Server,
    options: &SourceOptions,
    from: &Resume,
) -> Result<Option<Box<Transaction>>, SourceError> {
    Log::scan(server, options, from).await?.first_head().await
}

impl Witness {
    pub fn of(transaction: &Transaction) -> Self {
        let Transaction { name, gtid, start, digest, committed_at_us, .. } = transaction;
        let (name, gtid, start) = (name.clone(), gtid.clone(), Some(start.clone()));
        Self { name, gtid, start, digest: *digest, committed_at_us: *committed_at_us }
    }

    /// For a source that has read no transaction yet: one from before its beginning, if the log has one.
    pub async fn before(
        server: &Server,
        conn: &mut Conn,
        options: &SourceOptions,
        resume: &Resume,
        place: &FilePosition,
    ) -> Result<Option<Self>, SourceError> {
        let starts = match resume {
            Resume::Mysql(set) => {
                let purged = mysql_gtids(conn, "gtid_purged").await?;
                let latest = set.without(&purged).latest(&server.identity());
                latest.iter().map(|gtid| Resume::Mysql(set.without(&gtid.into()))).collect()
            }
            Resume::Mariadb(_) | Resume::File(_) => {
                let start = |file: FilePosition| FilePosition { offset: FilePosition::FIRST_OFFSET, ..file };
                let files = log_files(conn).await?.into_iter().rev().map(start).filter(|at| place.has_reached(at));
                files.take(FILES_SEARCHED_MAX).map(Resume::File).collect::<Vec<_>>()
            }
        };
        for from in &starts {
            match first_after(server, options, from).await {
                // The beginning, not this transaction, is how current the source is.
                Ok(Some(found)) if resume.includes(found.gtid.as_ref(), &found.start) => {
                    return Ok(Some(Self { committed_at_us: now_us(), ..Self::of(&found) }));
                }
                // A damaged log may be the very reason for beginning again.
                Ok(_) | Err(SourceError::Gap(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Whether the server has another transaction in its stead. One that has been purged cannot be checked.
    /// `own_files` are the server's, if it is the checkpoint's.
    pub async fn is_replaced(
        &self,
        server: &Server,
        conn: &mut Conn,
        options: &SourceOptions,
        own_files: Option<&[FilePosition]>,
        by_gtid: bool,
    ) -> Result<bool, SourceError> {
        let differs = |found: &Transaction| found.name != self.name || found.digest != self.digest;
        if let Some(Gtid::Mysql(gtid)) = self.gtid.as_ref().filter(|_| by_gtid) {
            if mysql_gtids(conn, "gtid_purged").await?.contains(gtid) {
                return Ok(false);
            }
            // The server sends this one first, in whatever order it has logged the others.
            let others = mysql_gtids(conn, "gtid_executed").await?.without(&gtid.into());
            let found = first_after(server, options, &Resume::Mysql(others)).await?;
            return Ok(found.is_some_and(|found| found.name == self.name && differs(&found)));
        }
        let (Some(start), Some(files)) = (&self.start, own_files) else { return Ok(false) };
        if !files.iter().any(|file| file.file == start.file) {
            return Ok(!files.last().is_some_and(|end| end.has_reached(start)));
        }
        match first_after(server, options, &Resume::File(start.clone())).await {
            Ok(found) => Ok(found.is_none_or(|found| differs(&found))),
            // No event starts there any more.
            Err(SourceError::Gap(_)) => Ok(true),
            Err(error) => Err(error),
        }
    }
}
