//! Rules that need no server. The compatibility tests compare the same code with real ones.

mod fuzz;

use std::collections::BTreeMap;

use change::{DefaultValue, TableName};
use serde_json::{Value, json};

use super::apply::Applied;
use super::*;
use crate::ddl::tests::{event, sql_mode};
use crate::ddl::{Query, Statement};
use crate::dialect::Flavor;

/// A catalog that follows the database `app`.
#[derive(Clone)]
struct Log {
    catalog: DefinitionCatalog,
    dialect: SqlDialect,
    settings: Vec<u8>,
}

impl Log {
    fn new(flavor: Flavor) -> Self {
        let version = if flavor == Flavor::Mysql { 80_400 } else { 101_100 };
        Self { catalog: DefinitionCatalog::default(), dialect: SqlDialect::new(flavor, version), settings: Vec::new() }
    }

    fn run_event(&mut self, body: &[u8]) -> Option<Applied> {
        let query = Query::parse(body, &self.dialect).ok()?;
        let Statement::Ddl(ddl) = Statement::parse(&query, &self.dialect) else { return None };
        Some(self.catalog.apply(&ddl, &query, &self.dialect, &|database| database == "app"))
    }

    /// Runs statements that `; ` separates, and gives what the last one did.
    fn run(&mut self, script: &str) -> Applied {
        let applied = script.split("; ").map(|sql| self.run_event(&event(&self.settings, sql.as_bytes())).expect(sql));
        applied.collect::<Vec<_>>().pop().unwrap()
    }

    fn table(&self, table: &str) -> Option<Result<&TableDef, &str>> {
        Some(self.catalog.table(&name(table))?.map(AsRef::as_ref))
    }

    fn columns(&self, table: &str) -> Vec<&str> {
        self.table(table).unwrap().unwrap().columns.iter().map(|column| column.name.as_str()).collect()
    }
}

fn name(table: &str) -> TableName {
    TableName::new("app", table)
}

fn after(flavor: Flavor, script: &str) -> TableDef {
    let mut log = Log::new(flavor);
    log.run(script);
    log.table("t").unwrap().unwrap().clone()
}

#[test]
fn a_table_as_typed_equals_the_table_as_the_server_prints_it() {
    for (typed, printed) in [
        ("a BOOL, b SERIAL", "a tinyint(1), b bigint unsigned NOT NULL AUTO_INCREMENT, UNIQUE KEY b (b)"),
        ("a FLOAT(25), b REAL, c DEC DEFAULT 2.5", "a double, b double, c decimal(10,0) DEFAULT '3'"),
        ("a TEXT(64), b TEXT(255) COLLATE latin1_bin", "a text, b tinytext CHARACTER SET latin1 COLLATE latin1_bin"),
        ("a CHAR(2) CHARSET binary DEFAULT 'a'", r"a binary(2) DEFAULT 'a\0'"),
        ("a SET('x ', 'y') DEFAULT 'Y,x'", "a set('x','y') DEFAULT 'x,y'"),
        ("a INT, PRIMARY KEY (A)", "a int NOT NULL, PRIMARY KEY (a)"),
        ("a DATETIME(1) DEFAULT 991231235959.96", "a datetime(1) DEFAULT '2000-01-01 00:00:00.0'"),
    ] {
        let [typed_table, printed_table] =
            [typed, printed].map(|body| after(Flavor::Mysql, &format!("CREATE TABLE t ({body})")));
        assert_eq!(typed_table, printed_table, "{typed}");
    }
}

#[test]
fn clauses_name_old_columns_and_positions_name_new_ones() {
    let mut log = Log::new(Flavor::Mysql);
    log.run("CREATE TABLE t (a INT PRIMARY KEY, b TEXT, c INT)");
    log.run("ALTER TABLE t CHANGE a b INT, RENAME COLUMN b TO a, DROP c, ADD c DATE AFTER b, ADD d INT FIRST");
    assert_eq!(log.columns("t"), ["d", "b", "c", "a"]);
    assert_eq!(log.table("t").unwrap().unwrap().scan_key(), Some((PRIMARY.to_owned(), vec![1])));
}

#[test]
fn the_key_is_the_first_unique_index_without_a_nullable_column() {
    let create =
        "CREATE TABLE t (a INT UNIQUE, b CHAR(9) NOT NULL, c INT NOT NULL, UNIQUE (b(3)), UNIQUE (c, b), UNIQUE (c))";
    let key = |script: String| after(Flavor::Mysql, &script).event_key();
    assert_eq!(key(create.to_owned()), [2, 1]);
    assert_eq!(key(format!("{create}; DROP INDEX c ON t")), [2]);
    assert_eq!(key(format!("{create}; ALTER TABLE t DROP KEY c, DROP KEY c_2")), [1]);
}

#[test]
fn mariadb_ranks_a_key_before_a_later_primary_key_makes_its_column_required() {
    let script =
        "CREATE TABLE t (a INT UNIQUE, b INT NOT NULL UNIQUE, PRIMARY KEY (a)); ALTER TABLE t DROP PRIMARY KEY";
    assert_eq!([Flavor::Mysql, Flavor::Mariadb].map(|flavor| after(flavor, script).event_key()), [[0], [1]]);
}

#[test]
fn a_timestamp_default_is_read_in_the_zone_of_its_session() {
    for (zone, hours_east) in [("+00:00", 0), ("-08:00", -8), ("Europe/Berlin", 2), ("SYSTEM", 0)] {
        let mut log = Log::new(Flavor::Mysql);
        log.settings = [&[5, zone.len() as u8], zone.as_bytes()].concat();
        log.run("CREATE TABLE t (a TIMESTAMP DEFAULT '2020-07-01 12:00:00')");
        let default = &log.table("t").unwrap().unwrap().columns[0].default;
        assert_eq!(*default, Some(DefaultValue::Integer((1_593_604_800 - hours_east * 3600) * 1_000_000)), "{zone}");
    }
}

#[test]
fn the_sql_mode_decides_what_quotes_and_backslashes_mean() {
    let mut log = Log::new(Flavor::Mysql);
    log.settings = sql_mode(1 | 4 | 1 << 20);
    log.run(r#"CREATE TABLE "t" ("a""b" CHAR(2) DEFAULT '\', r REAL)"#);
    let expected = after(Flavor::Mysql, r#"CREATE TABLE t (`a"b` CHAR(2) DEFAULT "\\", r FLOAT)"#);
    assert_eq!(log.table("t"), Some(Ok(&expected)));
}

#[test]
fn a_clause_that_is_not_understood_spoils_one_table_and_follows_its_rename() {
    let mut log = Log::new(Flavor::Mysql);
    log.run("CREATE TABLE t (a INT); CREATE TABLE u (a INT); ALTER TABLE t SHUFFLE 'secret', RENAME TO v");
    let reason = log.table("v").unwrap().unwrap_err();
    assert!(reason.contains("`SHUFFLE`") && !reason.contains("secret"), "{reason}");
    assert_eq!((log.table("t"), log.columns("u")), (None, vec!["a"]));
    log.run("DROP TABLE v; CREATE TABLE v (b INT); RENAME TABLE elsewhere.w TO w");
    assert_eq!(log.columns("v"), ["b"]);
    assert!(log.table("w").unwrap().unwrap_err().contains("elsewhere.w"));
}

#[test]
fn a_temporary_table_hides_a_lasting_one_from_its_session_only() {
    let mut log = Log::new(Flavor::Mysql);
    let applied = log.run("CREATE TABLE t (a INT); CREATE TEMPORARY TABLE t (b INT); ALTER TABLE t ADD c INT");
    assert!(applied.changed.is_empty() && applied.notices.is_empty());
    assert!(log.catalog.is_temporary(7, &name("t")) && !log.catalog.is_temporary(8, &name("t")));
    log.run("CREATE TABLE u LIKE t; DROP /*!40005 TEMPORARY */ TABLE IF EXISTS t; ALTER TABLE t ADD d INT");
    assert_eq!((log.columns("t"), log.columns("u")), (vec!["a", "d"], vec!["b", "c"]));
}

#[test]
fn clauses_that_move_rows_without_events_are_reported() {
    let mut log = Log::new(Flavor::Mysql);
    log.run("CREATE TABLE t (a INT); CREATE TABLE u (a INT)");
    assert_eq!(log.run("ALTER TABLE t DROP PARTITION p0, p1").rows_moved, [name("t")]);
    assert_eq!(log.run("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u").rows_moved, [name("t"), name("u")]);
    assert_eq!(log.run("ALTER TABLE t COALESCE PARTITION 2").rows_moved, []);
}

#[test]
fn a_checkpoint_holds_only_what_changed_and_restores_the_whole() {
    let (mut log, mut state) = (Log::new(Flavor::Mariadb), BTreeMap::new());
    for (script, keys) in [
        (
            "CREATE DATABASE app CHARSET latin1; CREATE TABLE `a/b` (a TEXT UNIQUE, d DOUBLE DEFAULT 1.2345678901234567e-30); CREATE SEQUENCE s",
            4,
        ),
        ("CREATE TABLE t (a BIGINT UNSIGNED DEFAULT 18446744073709551615, d DOUBLE DEFAULT 0.9123456789012345e-7)", 2),
        ("RENAME TABLE t TO u; ALTER TABLE u SHUFFLE", 2),
        ("DROP DATABASE app", 4),
    ] {
        log.run(script);
        let changes = log.catalog.take_changes();
        assert_eq!(changes.len(), keys, "{script}");
        for (key, value) in changes {
            match value {
                Some(value) => state.insert(key, value),
                None => state.remove(&key),
            };
        }
        assert_eq!(DefinitionCatalog::restore(&state).unwrap(), log.catalog);
    }
    assert_eq!(Vec::from_iter(state.keys()), [r#"catalog/"last_id""#]);
}

#[test]
fn ids_last_through_renames_a_restart_and_a_reload_and_are_never_given_twice() {
    let ids = |log: &Log, table: &str| {
        let schema = log.table(table).unwrap().unwrap().table_schema(Flavor::Mysql, "shop", &name(table));
        (schema.id.unwrap().0, Vec::from_iter(schema.columns.iter().map(|column| column.id.unwrap().0)))
    };
    let mut log = Log::new(Flavor::Mysql);
    log.run("CREATE TABLE t (a INT, b INT, c INT); CREATE TABLE gone LIKE t; DROP TABLE gone");
    log.run("ALTER TABLE t CHANGE b a TEXT FIRST, RENAME COLUMN a TO b, DROP c, ADD c INT; RENAME TABLE t TO u");
    let state = log.catalog.take_changes().into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    log.catalog = DefinitionCatalog::restore(&state).unwrap();
    log.run("CREATE TABLE t LIKE u");
    assert_eq!([ids(&log, "u"), ids(&log, "t")], [(1, vec![2, 1, 4]), (3, vec![2, 1, 4])]);

    let mut server = Log::new(Flavor::Mysql);
    server.run("CREATE TABLE t (a TEXT, other INT, c INT); CREATE TABLE u (a TEXT, b INT, c INT, d INT)");
    log.catalog.replace(server.catalog);
    assert_eq!([ids(&log, "u"), ids(&log, "t")], [(1, vec![2, 1, 4, 5]), (4, vec![2, 5, 4])]);
}

#[test]
fn a_checkpoint_of_the_first_format_opens_and_a_newer_one_is_refused() {
    let restore = |format: u32| {
        let table = json!({"columns": [{"name": "a", "sql_type": "date", "nullable": true}], "charset": "latin1"});
        let entry = json!({"format": format, "value": {"Ok": table}}).to_string();
        DefinitionCatalog::restore(
            &[(r#"catalog/{"table":{"namespace":"app","table":"t"}}"#.to_owned(), entry.into())].into(),
        )
    };
    assert_eq!(restore(1).unwrap().table(&name("t")).unwrap().unwrap().columns, [ColumnDef::new("a", SqlType::Date)]);
    assert!(restore(1).unwrap().table(&name("t")).unwrap().unwrap().columns[0].identity.0.id.is_some());
    assert!(restore(2).unwrap_err().to_string().contains("newer logweir"));
}

#[test]
fn each_table_of_a_statement_gets_its_own_notice() {
    let mut log = Log::new(Flavor::Mysql);
    log.run("CREATE TABLE a (n INT NOT NULL); CREATE TABLE b (n INT)");
    let mut notices = |sql: &str| {
        let brief = |notice: SchemaNotice| {
            let changes: Value = serde_json::from_str(&notice.table_changes).unwrap();
            json!([notice.table, notice.ddl, changes[0]["type"]])
        };
        log.run(sql).notices.into_iter().map(brief).collect::<Value>()
    };
    assert_eq!(notices("CREATE INDEX i ON a (n)"), json!([["", "CREATE INDEX i ON a (n)", null]]));
    assert_eq!(notices("CREATE UNIQUE INDEX u ON a (n)"), json!([["a", "CREATE UNIQUE INDEX u ON a (n)", "ALTER"]]));
    let renames = json!([["c,a", "RENAME TABLE a TO c", "ALTER"], ["c,a", "RENAME TABLE b TO a", "ALTER"]]);
    assert_eq!(notices("RENAME TABLE a TO c, b TO a"), renames);
    let drops = json!([["a,c", "DROP TABLE `app`.`a`", "DROP"], ["a,c", "DROP TABLE `app`.`c`", "DROP"]]);
    assert_eq!(notices("DROP TABLE `a`,other.x,`c` /* generated by server */"), drops);
    let federated = json!([["f", "CREATE TABLE f (n INT) CONNECTION='***'", "CREATE"]]);
    assert_eq!(notices("CREATE TABLE f (n INT) CONNECTION='mysql://u:secret@h/d/t'"), federated);
}
