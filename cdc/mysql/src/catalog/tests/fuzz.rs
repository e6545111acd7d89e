use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{DefinitionCatalog, Flavor, Log, Query, Statement, TableDef, event, sql_mode};

const ROUNDS: u64 = 20_000;

const SEEDS: &[&str] = &[
    "CREATE TABLE t ( a INT ( 11 ) UNSIGNED DEFAULT -1e3 PRIMARY KEY , b VARCHAR ( 9 ) CHARSET utf16 DEFAULT x'41' UNIQUE )",
    "CREATE OR REPLACE TABLE u ( e ENUM ( 'é' , 0x41 ) DEFAULT 1 , s SET ( 'a' ) DEFAULT 'a' ) WITH SYSTEM VERSIONING",
    "CREATE TABLE t ( a TIMESTAMP ( 6 ) DEFAULT '2020-01-01' , b TIME ( 2 ) DEFAULT '-1:2:3.5' , c DATE DEFAULT 200101 )",
    "CREATE TABLE t ( a DECIMAL ( 65 , 30 ) DEFAULT 9.5 , b FLOAT ( 7 , 3 ) DEFAULT .5 , c BINARY ( 3 ) DEFAULT b'1' )",
    "CREATE TABLE u ( a DATE , b DATE , PERIOD FOR p ( a , b ) , UNIQUE ( a , p WITHOUT OVERLAPS ) USING HASH )",
    "ALTER TABLE t CHANGE a b TEXT ( 70000 ) AFTER b , DROP b , ADD ( y YEAR DEFAULT '0' , KEY ( y ( 3 ) , ( y ) ) )",
    "ALTER TABLE t CONVERT TO CHARACTER SET binary , ALTER a SET DEFAULT ( 1 ) , RENAME COLUMN b TO c , RENAME u",
    "ALTER TABLE u ADD CONSTRAINT u_ibfk_4294967295 FOREIGN KEY ( a ) REFERENCES t ( a ) ON DELETE CASCADE",
    "SET STATEMENT a = 1 FOR /*!50100 CREATE UNIQUE INDEX i ON t ( a DESC ) */ -- x",
    "ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u",
    "RENAME TABLE t TO v , u TO t , v TO u",
    "CREATE TABLE u LIKE app . t",
    "DROP TEMPORARY TABLE IF EXISTS t , u",
    "UPDATE t JOIN ( u , v ) USING ( a ) SET a = 1",
    "XA COMMIT X'61' , X'' , 1 ONE PHASE",
];
#[rustfmt::skip]
const AWKWARD: &[&str] = &[
    "0", "255", "4294967295", "99999999999999999999", "1e-2147483648", "1e2147483647", "1e999", "'", "`", "\\", "/*",
    "/*M!", "''", "'😀é-+:'", "'9999-99-99 4294967295:4294967295:4294967295.9999999+99:99'", "'4294967295 4294967295'",
    "'20200101T'", "CASE", "{", "_ucs2", "N", "UUID", "BIT", "INET6", "FIRST",
];

fn mutated(random: &mut StdRng) -> Vec<u8> {
    let mut words: Vec<&str> = SEEDS.choose(random).unwrap().split(' ').collect();
    for _ in 0..random.random_range(0..4) {
        let others: Vec<&str> = SEEDS.choose(random).unwrap().split(' ').collect();
        let word = *[AWKWARD, &others].choose(random).unwrap().choose(random).unwrap();
        let at = random.random_range(0..words.len());
        match random.random_range(0..4) {
            0 => words.insert(at, word),
            1 if words.len() > 1 => drop(words.remove(at)),
            _ => words[at] = word,
        }
    }
    words.join(" ").into_bytes()
}

#[test]
fn mutated_statements_never_panic_and_leave_a_catalog_that_can_be_stored() {
    let mut random = StdRng::seed_from_u64(1);
    let mut logs = [Log::new(Flavor::Mysql), Log::new(Flavor::Mariadb)];
    let mut known = 0;
    for _ in 0..ROUNDS {
        let mode = if random.random_ratio(1, 5) { random.random() } else { 0 };
        let mut body = event(&sql_mode(mode), &mutated(&mut random));
        if random.random_ratio(1, 5) {
            let at = random.random_range(0..body.len());
            body[at] = random.random();
            body.truncate(random.random_range(at..=body.len()));
        }
        let log = &mut logs[random.random_range(0..2)];
        for name in log.run_event(&body).into_iter().flat_map(|applied| applied.changed) {
            if let Some(Ok(table)) = log.catalog.table(&name) {
                let schema = table.table_schema(log.dialect.flavor, "s", &name);
                assert!(schema.key.iter().all(|&at| !schema.columns[at].nullable));
                assert!(table.scan_key().is_none_or(|(_, key)| key.iter().all(|&at| at < table.columns.len())));
                known += 1;
            }
        }
    }
    assert!(known > ROUNDS / 10, "too few statements reached the catalog");
    for mut log in logs {
        let state: BTreeMap<_, _> =
            log.catalog.take_changes().into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        assert_eq!(DefinitionCatalog::restore(&state).unwrap(), log.catalog);
    }
}

#[test]
fn undoing_a_statement_gives_the_columns_and_the_key_from_before_it_or_nothing() {
    const CLAUSES: [&str; 16] = [
        "ADD d INT NOT NULL FIRST",
        "ADD e INT NOT NULL UNIQUE AFTER a",
        "DROP d",
        "DROP e",
        "RENAME COLUMN a TO b, RENAME COLUMN b TO a",
        "MODIFY b INT NOT NULL FIRST",
        "MODIFY b INT NOT NULL AFTER c",
        "ADD PRIMARY KEY (c)",
        "DROP PRIMARY KEY",
        "ADD UNIQUE (a)",
        "ADD UNIQUE k (b, c)",
        "ADD KEY (c)",
        "DROP KEY a",
        "DROP KEY k",
        "DROP CONSTRAINT k",
        "ALTER c SET DEFAULT 1",
    ];
    let shape = |table: &TableDef| (Vec::from_iter(table.columns.iter().map(|it| it.name.clone())), table.event_key());
    let (mut random, mut undone) = (StdRng::seed_from_u64(6), 0);
    for flavor in [Flavor::Mysql, Flavor::Mariadb].repeat(300) {
        let mut log = Log::new(flavor);
        log.run("CREATE TABLE t (a INT NOT NULL, b INT NOT NULL, c INT NOT NULL)");
        for _ in 0..8 {
            let [one, other] = [(); 2].map(|()| CLAUSES[random.random_range(0..CLAUSES.len())]);
            let sql =
                if one < other { format!("ALTER TABLE t {one}, {other}") } else { format!("ALTER TABLE t {one}") };
            let mut next = log.clone();
            next.run(&sql);
            // A server refuses a statement that would give two columns or two indexes one name.
            let is_valid = |table: &TableDef| {
                let columns = BTreeSet::from_iter(table.columns.iter().map(|column| &column.name));
                let indexes = BTreeSet::from_iter(table.indexes.iter().map(|index| &index.name));
                columns.len() == table.columns.len() && indexes.len() == table.indexes.len()
            };
            if !next.table("t").unwrap().is_ok_and(is_valid) {
                continue;
            }
            let (mut back, body) = (next.clone(), event(&[], sql.as_bytes()));
            let query = Query::parse(&body, &log.dialect).unwrap();
            let Statement::Ddl(ddl) = Statement::parse(&query, &log.dialect) else { panic!("{sql}") };
            back.catalog.undo(&ddl, &query, &log.dialect, &|_| true);
            if let Ok(before) = back.table("t").unwrap() {
                assert_eq!(shape(before), shape(log.table("t").unwrap().unwrap()), "{sql}");
                undone += 1;
            }
            log = next;
        }
    }
    assert!(undone > 1000, "only {undone} statements were undone");
}

#[test]
fn deep_nesting_is_stepped_over_and_an_endless_list_is_refused() {
    let mut log = Log::new(Flavor::Mariadb);
    let nested = format!("{}1{}", "(".repeat(100_000), ")".repeat(100_000));
    log.run(&format!("CREATE TABLE t (a INT DEFAULT {nested} CHECK {nested}, b INT AS {nested})"));
    assert_eq!(log.columns("t"), ["a", "b"]);
    log.run(&format!("CREATE TABLE u ({} a INT)", "a INT,".repeat(20_000)));
    log.run(&format!("ALTER TABLE t {} DROP a", "DROP a,".repeat(20_000)));
    assert!(["t", "u"].iter().all(|table| log.table(table).unwrap().unwrap_err().contains("more than 10000")));
}
