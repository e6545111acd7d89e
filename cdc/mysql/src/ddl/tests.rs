use change::TableName;

use super::*;
use crate::catalog::SqlDialect;
use crate::dialect::Flavor;

/// A query event of the session 7 in the database `app`.
pub(crate) fn event(settings: &[u8], sql: &[u8]) -> Vec<u8> {
    [&[7, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0, settings.len() as u8, 0], settings, b"app\0", sql].concat()
}

pub(crate) fn sql_mode(bits: u64) -> Vec<u8> {
    [&[1][..], &bits.to_le_bytes()].concat()
}

fn parse_with(settings: &[u8], sql: &str) -> Statement {
    let dialect = SqlDialect::new(Flavor::Mariadb, 101_100);
    Statement::parse(&Query::parse(&event(settings, sql.as_bytes()), &dialect).unwrap(), &dialect)
}

fn parse(sql: &str) -> Statement {
    parse_with(&[], sql)
}

#[test]
fn transaction_control_is_recognised_as_servers_log_it() {
    assert!(matches!(parse("BEGIN"), Statement::Begin));
    assert!(matches!(parse("commit /* x */"), Statement::Commit));
    assert!(matches!(parse("ROLLBACK"), Statement::Rollback));
    assert!(matches!(parse("SAVEPOINT `Sp``1`"), Statement::Savepoint(name) if name == "sp`1"));
    assert!(matches!(parse("ROLLBACK TO savepoint"), Statement::RollbackTo(name) if name == "savepoint"));
    assert!(matches!(parse_with(&sql_mode(4), "ROLLBACK TO \"s\""), Statement::RollbackTo(name) if name == "s"));
    assert!(matches!(parse("XA END X'61',X'',1"), Statement::XaEnd));
    let Statement::XaCommit { xid, one_phase: true } = parse("XA COMMIT X'61ff',X'',7 ONE PHASE") else { panic!() };
    assert_eq!(xid.to_string(), "X'61ff',X'',7");
    assert!(matches!(parse("XA START X'61ff',X'',7"), Statement::XaStart));
}

#[test]
fn a_write_logged_as_a_statement_names_the_tables_that_it_can_change() {
    for (sql, expected) in [
        ("INSERT LOW_PRIORITY IGNORE INTO t SELECT * FROM other", Some("app.t")),
        ("REPLACE `percona`.`checksums` (a) SELECT 1 FROM t", Some("percona.checksums")),
        ("UPDATE a AS x JOIN (b, db.c) USING (id) SET x.n = (SELECT 1 FROM d)", Some("app.a app.b db.c")),
        ("UPDATE a USE INDEX FOR JOIN (i), (SELECT 1 FROM d) z, b SET n = 1", Some("app.a app.b")),
        ("DELETE x FROM a x LEFT JOIN b ON f(a.i, b.i) WHERE 1", Some("app.a app.b")),
        ("DELETE FROM a.* USING a, b", Some("app.a app.a app.b")),
        ("DELETE FROM a ORDER BY x, y", Some("app.a")),
        ("WITH w AS (SELECT 1) UPDATE t SET n = 1", Some("app.t")),
        ("LOAD DATA LOCAL INFILE 'f' IGNORE INTO TABLE `t` (a)", Some("app.t")),
        ("SET STATEMENT max_statement_time=1 FOR INSERT t VALUES ()", Some("app.t")),
        ("CREATE TABLE t (a INT) AS (SELECT 1)", Some("app.t")),
        ("SELECT `app`.`f`()", None),
    ] {
        let Statement::Write { tables } = parse(sql) else { panic!("{sql}") };
        let names = tables.map(|tables| tables.iter().map(TableName::to_string).collect::<Vec<_>>().join(" "));
        assert_eq!(names.as_deref(), expected, "{sql}");
    }
}

#[test]
fn statements_about_accounts_and_stored_programs_are_passed_over() {
    for sql in [
        "CREATE USER 'table'@'%' IDENTIFIED BY 'secret'",
        "ALTER USER u IDENTIFIED WITH x AS '$A$005$\\'",
        "RENAME USER a TO b",
        "DROP USER t",
        "GRANT CREATE, DROP ON TABLE t TO u",
        "SET PASSWORD FOR u = 'secret'",
        "CREATE SERVER s FOREIGN DATA WRAPPER mysql OPTIONS (PASSWORD 'secret')",
        "CREATE DEFINER=`root`@`%` PROCEDURE p() BEGIN DROP TABLE t; END",
        "CREATE OR REPLACE ALGORITHM=MERGE VIEW v AS SELECT 1",
        "ANALYZE TABLE t",
        "/*!99999 DROP TABLE t */",
        "",
    ] {
        assert!(matches!(parse(sql), Statement::Other), "{sql}");
    }
}

#[test]
fn a_two_phase_alter_takes_effect_only_at_its_commit() {
    let phase = |flags: u8| parse_with(&[130, flags, 1, 0, 0, 0, 0, 0, 0, 0], "ALTER TABLE t ADD n INT");
    assert!(matches!([phase(2), phase(8), phase(4)], [Statement::Other, Statement::Other, Statement::Ddl(_)]));
}

#[test]
fn a_trailing_byte_that_looks_like_a_backslash_does_not_escape_the_quote() {
    let sql = b"'\x95\x5c' x";
    let dialect = SqlDialect::new(Flavor::Mysql, 80_400);
    let mut session = Query::printed("", sql, &dialect).session;
    session.client_charset = "sjis";
    let mut lexer = lexer::Lexer::new(sql, session);
    let (literal, _) = lexer.next();
    assert_eq!(lexer.unquote(literal), b"\x95\x5c");
    assert!(lexer.next().0.is("x"));
}

#[test]
fn an_event_cut_short_is_refused() {
    let (whole, dialect) = (event(&sql_mode(0), b""), SqlDialect::new(Flavor::Mysql, 80_400));
    assert!((0..whole.len()).all(|length| Query::parse(&whole[..length], &dialect).is_err()));
    assert_eq!(Query::parse(&whole, &dialect).unwrap().database, "app");
}
