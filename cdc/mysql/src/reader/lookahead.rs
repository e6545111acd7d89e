//! What the log holds between a place in it and the present. The server shows only its present definitions, so those
//! of that place are found by undoing the DDL in between.

use capture::{SourceError, shell_word};

use super::Scope;
use crate::catalog::DefinitionCatalog;
use crate::ddl::{Ddl, Query, Statement};
use crate::log::{Item, Kind, Log, query_body};
use crate::position::{FilePosition, Gtid, MysqlGtids, Resume};
use crate::server::Server;

/// The most DDL that is kept to be undone.
const STATEMENTS_MAX_BYTES: usize = 64 << 20;

pub(super) struct Lookahead {
    /// MySQL's GTIDs, unless a transaction has none.
    pub gtids: Option<MysqlGtids>,
    /// The place of `present`.
    pub end: FilePosition,
    present: DefinitionCatalog,
    statements: Vec<Logged>,
}

/// A query event with DDL, and its transaction.
struct Logged {
    name: String,
    gtid: Option<Gtid>,
    start: FilePosition,
    body: Vec<u8>,
}

fn parse<'b>(body: &'b [u8], server: &Server) -> Option<(Ddl, Query<'b>)> {
    let query = Query::parse(body, &server.dialect).ok()?;
    if let Statement::Ddl(ddl) = Statement::parse(&query, &server.dialect) { Some((ddl, query)) } else { None }
}

impl Lookahead {
    pub async fn read(
        server: &Server,
        scope: Scope<'_>,
        from: &Resume,
        end: FilePosition,
        present: DefinitionCatalog,
    ) -> Result<Self, SourceError> {
        let mut ahead = Self { gtids: Some(MysqlGtids::default()), end, present, statements: Vec::new() };
        let mut log = Log::scan(server, scope.options, from).await?;
        let mut size_bytes = 0;
        while !log.boundary().has_reached(&ahead.end)
            && let Some(item) = log.next().await?
        {
            let Item::Transaction(transaction) = item else { continue };
            if transaction.start.has_reached(&ahead.end) {
                break;
            }
            match (&mut ahead.gtids, &transaction.gtid) {
                (Some(gtids), Some(Gtid::Mysql(gtid))) => gtids.insert(gtid),
                (gtids, _) => *gtids = None,
            }
            let mut events = transaction.events.into_reader()?;
            while let Some(event) = events.next()? {
                if Kind::of(event.event_type) == Kind::Query
                    && let Some(body) = query_body(event.event_type, event.body)
                    && parse(&body, server).is_some_and(|(ddl, _)| ddl.concerns(&|name| scope.tracks(name)))
                {
                    size_bytes += body.len() + size_of::<Logged>();
                    let name = transaction.name.clone();
                    let gtid = transaction.gtid.clone();
                    ahead.statements.push(Logged { name, gtid, start: transaction.start.clone(), body: body.into() });
                }
            }
            if size_bytes > STATEMENTS_MAX_BYTES {
                let source = shell_word(&scope.options.source.name);
                return Err(SourceError::data(
                    format!("the log has more than 64 MiB of DDL after {from}, so the definitions there are not known"),
                    format!("begin at a later position, or run `logweir source resnapshot {source}`"),
                ));
            }
        }
        Ok(ahead)
    }

    /// The definitions at `resume`, or for the rows of the transaction `inside` that follows it.
    pub fn catalog_at(
        &self,
        server: &Server,
        scope: Scope<'_>,
        resume: &Resume,
        inside: Option<&str>,
    ) -> DefinitionCatalog {
        let mut catalog = self.present.clone();
        let is_ahead = |it: &&Logged| !resume.includes(it.gtid.as_ref(), &it.start) && Some(it.name.as_str()) != inside;
        for (ddl, query) in self.statements.iter().rev().filter(is_ahead).filter_map(|it| parse(&it.body, server)) {
            catalog.undo(&ddl, &query, &server.dialect, &|name| scope.tracks(name));
        }
        catalog
    }
}
