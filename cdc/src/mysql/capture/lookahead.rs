//! What the log holds between a position that an operator gave and the present, at which the catalog was read.

use std::collections::BTreeSet;

use super::Scope;
use crate::change::TableName;
use crate::mysql::catalog::Catalog;
use crate::mysql::ddl::{Query, Statement};
use crate::mysql::log::{Item, Kind, Log, query_body};
use crate::mysql::position::{FilePosition, Gtid, MysqlGtids, Resume};
use crate::mysql::server::Server;
use crate::source::{SourceError, SourceOptions};

pub(super) struct Lookahead {
    /// MySQL's GTIDs, unless a transaction has none.
    pub gtids: Option<MysqlGtids>,
    /// The tables that DDL touches.
    pub altered: BTreeSet<TableName>,
}

impl Lookahead {
    /// `catalog` has the definitions that are taken to hold at `from`.
    pub async fn read(
        server: &Server,
        options: &SourceOptions,
        from: &Resume,
        until: &FilePosition,
        mut catalog: Catalog,
    ) -> Result<Self, SourceError> {
        let (scope, dialect) = (Scope::new(options, server), &server.dialect);
        let mut ahead = Self { gtids: Some(MysqlGtids::default()), altered: BTreeSet::new() };
        let mut log = Log::scan(server, options, from).await?;
        while !log.boundary().has_reached(until)
            && let Some(item) = log.next().await?
        {
            let Item::Transaction(transaction) = item else { continue };
            match (&mut ahead.gtids, &transaction.gtid) {
                (Some(gtids), Some(Gtid::Mysql(gtid))) => gtids.insert(gtid),
                (gtids, _) => *gtids = None,
            }
            let mut events = transaction.events.into_reader()?;
            while let Some(event) = events.next()? {
                if Kind::of(event.event_type) == Kind::Query
                    && let Some(body) = query_body(event.event_type, event.body)
                    && let Ok(query) = Query::parse(&body, dialect)
                    && let Statement::Ddl(ddl) = Statement::parse(&query, dialect)
                {
                    ahead.altered.extend(catalog.apply(&ddl, &query, dialect, &|name| scope.tracks(name)).changed);
                }
            }
        }
        Ok(ahead)
    }
}
