"""Table definitions follow the log."""

import pytest

from harness import fold
from random_ddl import fields_of


def rows(gateway, db, table):
    gateway.catch_up(db.server)
    # A table that the log did not explain is loaded from the server, which would hide the fault here.
    assert not [warning for warning in gateway.status()["warnings"] if "taken from the server" in str(warning)]
    return [record.after for record in gateway.read(db.topic(table)) if not record.is_tombstone]


GH_OST = [
    "create /* gh-ost */ table `_t_gho` like `t`",
    "alter /* gh-ost */ table `_t_gho` ADD n INT DEFAULT 4 FIRST, MODIFY v VARCHAR(9) CHARSET latin1",
    "insert /* gh-ost */ ignore into `_t_gho` (id, v) (select id, v from `t` force index (`PRIMARY`))",
    "create /* gh-ost */ table `_t_del` (id int auto_increment primary key) comment='ghost-cut-over-sentry'",
    "drop /* gh-ost */ table if exists `_t_del`",
    "rename /* gh-ost */ table `t` to `_t_del`, `_t_gho` to `t`",
    "drop /* gh-ost */ table if exists `_t_del`",
]
PT_ONLINE_SCHEMA_CHANGE = [
    "CREATE TABLE `_t_new` (`id` int NOT NULL, `v` varchar(5) DEFAULT NULL, PRIMARY KEY (`id`)) ENGINE=InnoDB",
    "ALTER TABLE `_t_new` ADD n INT DEFAULT 4 FIRST, MODIFY v VARCHAR(9) CHARSET latin1",
    "CREATE TRIGGER `pt_osc_ins` AFTER INSERT ON `t` FOR EACH ROW REPLACE INTO `_t_new` (id, v) VALUES (NEW.id, NEW.v)",
    "INSERT LOW_PRIORITY IGNORE INTO `_t_new` (id, v) SELECT id, v FROM `t` LOCK IN SHARE MODE /*pt-osc copy table*/",
    "ANALYZE TABLE `_t_new` /* pt-online-schema-change */",
    "RENAME TABLE `t` TO `_t_old`, `_t_new` TO `t`",
    "DROP TABLE IF EXISTS `_t_old`; DROP TRIGGER IF EXISTS `pt_osc_ins`",
]


@pytest.mark.parametrize("steps", [GH_OST, PT_ONLINE_SCHEMA_CHANGE], ids=["gh-ost", "pt-osc"])
def test_a_swap_across_restarts_keeps_the_topic_and_its_offsets(any_db, start_gateway, steps):
    db = any_db
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(5)); INSERT INTO t VALUES (1, 'é')")
    gateway = start_gateway(db, tables={"include": [rf"{db.name}\.t"]})
    db.execute(";".join([*steps[:4], "INSERT INTO t VALUES (2, 'é')"]))
    gateway.catch_up(db.server)
    gateway.stop()
    db.execute(";".join([*steps[4:], "INSERT INTO t VALUES (5, 3, 'é')"]))
    gateway.start().catch_up(db.server)
    gateway.kill()
    db.execute("INSERT INTO t VALUES (6, 4, 'é'); ALTER TABLE t DROP n")

    assert rows(gateway.start(), db, "t") == [
        {"id": 1, "v": "é"},
        {"id": 2, "v": "é"},
        {"n": 5, "id": 3, "v": "é"},
        {"n": 6, "id": 4, "v": "é"},
    ]
    assert [record.offset for record in gateway.read(db.topic("t"))] == [0, 1, 2, 3]


def test_awkward_statements_are_followed_by_a_gateway_that_is_behind(any_db, start_gateway):
    db = any_db
    gateway = start_gateway(db)
    gateway.stop()
    db.execute("""
        SET sql_mode = 'ANSI_QUOTES';
        CREATE TABLE /*! IF NOT EXISTS */ "t" (id INT PRIMARY KEY, "a b" TINYTEXT, KEY ia (id)) CHARSET latin1;
        SET sql_mode = DEFAULT;
        INSERT INTO t VALUES (1, 'é');
        ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
        ALTER TABLE t ADD COLUMN (x INT UNSIGNED, y TEXT);
        ALTER TABLE t DEFAULT CHARSET=latin1;
        ALTER TABLE t ADD COLUMN v VARCHAR(10) BINARY;
        ALTER TABLE t ENGINE=InnoDB, ROW_FORMAT=DYNAMIC;
        ALTER TABLE t COMMENT='orders';
        ALTER TABLE t RENAME INDEX ia TO ib;
        ALTER TABLE t PARTITION BY RANGE (id)
            (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN MAXVALUE);
        /*!40000 ALTER TABLE `t` DISABLE KEYS */;
        INSERT INTO t VALUES (2, '😀', 4000000000, '😀', 'é');
        ALTER TABLE t DROP x, DROP y, CHANGE v `select` ENUM('é') FIRST REMOVE PARTITIONING;
        INSERT INTO t VALUES ('é', 3, NULL);
        CREATE TABLE 4t (id INT PRIMARY KEY) ENGINE=InnoDB /*!50100 PARTITION BY HASH (id) PARTITIONS 4 */;
        INSERT INTO 4t VALUES (4);
        DROP TABLE t, 4t
    """)

    assert rows(gateway.start(), db, "t") == [
        {"id": 1, "a b": "é"},
        {"id": 2, "a b": "😀", "x": 4000000000, "y": "😀", "v": "é"},
        {"select": "é", "id": 3, "a b": None},
    ]
    assert rows(gateway, db, "4t") == [{"id": 4}]


@pytest.mark.parametrize(("charset", "codec", "word"), [("latin1", "cp1252", "größe"), ("sjis", "shift_jis", "表")])
def test_a_statement_is_read_in_the_character_set_of_its_client(any_db, start_gateway, charset, codec, word):
    gateway = start_gateway(any_db)
    with any_db.connect() as client:
        client.execute(f"SET NAMES {charset}")
        client.execute(f"CREATE TABLE t (`{word}` ENUM('{word}', 'x') PRIMARY KEY)".encode(codec))
    any_db.execute("INSERT INTO t VALUES (1)")
    assert rows(gateway, any_db, "t") == [{word: word}]


def test_labels_and_defaults_that_the_server_cannot_print_are_exact(any_db, start_gateway):
    any_db.execute("""CREATE TABLE t (e ENUM('😀', 'x😁', 'y?') NOT NULL DEFAULT 'x😁', s SET('a😀', 'b😁'),
        v VARCHAR(3) NOT NULL DEFAULT '😀?', f FLOAT NOT NULL DEFAULT 1.2345678, b VARBINARY(3) DEFAULT x'ff000a')""")
    gateway = start_gateway(any_db, format="connect-json")
    any_db.execute("INSERT INTO t (s) VALUES (3)")

    (record,) = gateway.read(any_db.topic("t"), 1)
    defaults = {"e": "x😁", "v": "😀?", "f": 1.2345678, "b": "/wAK"}
    assert record.after == defaults | {"s": "a😀,b😁"}
    fields = fields_of(record)
    assert {field["field"]: field["default"] for field in fields if "default" in field} == defaults
    assert fields[0]["parameters"]["allowed"] == "😀,x😁,y?"


def test_accounts_and_stored_programs_neither_stop_capture_nor_leave_their_text(any_db, start_gateway):
    db, user = any_db, f"user_{any_db.name}"
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    gateway = start_gateway(db, schema_change_topic=True, env={"RUST_LOG": "debug"})
    db.execute(f"""
        CREATE USER {user} IDENTIFIED BY 'first-Secret1'; ALTER USER {user} IDENTIFIED BY 'second-Secret2';
        GRANT SELECT ON t TO {user}; DROP USER {user};
        CREATE PROCEDURE p() BEGIN DROP TABLE t; END; CREATE VIEW v AS SELECT * FROM t; RENAME TABLE v TO w;
        OPTIMIZE TABLE t; FLUSH PRIVILEGES; ALTER TABLE t ADD n INT; INSERT INTO t VALUES (1, 2)
    """)

    assert rows(gateway, db, "t") == [{"id": 1, "n": 2}]
    live = [record.value["ddl"] for record in gateway.read("shop") if record.value["source"]["snapshot"] == "false"]
    assert live == ["ALTER TABLE t ADD n INT"]
    assert not any(text in gateway.log for text in (user, "Secret", "IDENTIFIED"))


def test_mariadb_hashes_history_and_sequences_stay_out_of_events(maria_db, start_gateway):
    db = maria_db
    tables = """
        CREATE TABLE h{0} (id INT PRIMARY KEY, body TEXT, n INT, UNIQUE (body), UNIQUE (n) USING HASH);
        CREATE TABLE v{0} (id INT PRIMARY KEY, n INT) WITH SYSTEM VERSIONING; CREATE SEQUENCE s{0} NOCACHE
    """
    db.execute(tables.format("_loaded"))
    gateway = start_gateway(db)
    db.execute(tables.format("_logged"))
    for origin in ("_loaded", "_logged"):
        db.execute(f"""
            INSERT INTO h{origin} VALUES (NEXTVAL(s{origin}), 'a', 1);
            ALTER TABLE h{origin} ALGORITHM=COPY; INSERT INTO h{origin} VALUES (2, 'b', 2);
            SET STATEMENT binlog_alter_two_phase=1 FOR ALTER TABLE h{origin} ADD m INT;
            INSERT INTO h{origin} VALUES (3, 'c', 3, 3);
            INSERT INTO v{origin} VALUES (1, 1); UPDATE v{origin} SET n = 2;
            SET STATEMENT system_versioning_alter_history=KEEP FOR ALTER TABLE v{origin} ADD m INT;
            DELETE FROM v{origin}
        """)
        assert [list(row.values()) for row in rows(gateway, db, f"h{origin}")] == [
            [1, "a", 1],
            [2, "b", 2],
            [3, "c", 3, 3],
        ]
        changes = [(record.op, record.after or record.before) for record in gateway.read(db.topic(f"v{origin}"))]
        assert changes == [
            ("c", {"id": 1, "n": 1}),
            ("u", {"id": 1, "n": 2}),
            ("d", {"id": 1, "n": 2, "m": None}),
            (None, None),
        ]


def test_mysql_functional_indexes_and_generated_keys_are_followed(db, start_gateway):
    db.execute("SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (a INT, UNIQUE ((a + 1)))")
    gateway = start_gateway(db)
    db.execute("CREATE TABLE u (a INT, KEY ((a * 2)))")
    for table in ("t", "u"):
        db.execute(f"ALTER TABLE {table} ADD b CHAR(1) FIRST; INSERT INTO {table} VALUES ('x', 7)")
        assert fold(gateway.read(db.topic(table), 1)) == {(1,): {"my_row_id": 1, "b": "x", "a": 7}}


def test_a_server_that_folds_names_is_followed_through_a_new_database(flavor, start_server, start_gateway):
    server = start_server(flavor, {"lower_case_table_names": 1})
    db = server.create_database("shop")
    gateway = start_gateway(db)
    gateway.stop()
    db.execute("""
        CREATE TABLE Orders (Id INT PRIMARY KEY); ALTER TABLE SHOP.ORDERS ADD n INT; INSERT INTO orders VALUES (1, 2);
        DROP DATABASE SHOP; CREATE DATABASE Shop CHARSET latin1; USE sHop;
        CREATE TABLE ORDERS (v VARCHAR(3)); INSERT INTO Orders VALUES ('é'); DROP TABLE orders
    """)
    assert rows(gateway.start(), db, "orders") == [{"Id": 1, "n": 2}, {"v": "é"}]


def test_a_schema_of_many_tables_is_loaded_as_its_statements_define_it(db, start_gateway):
    body = """(id INT UNSIGNED AUTO_INCREMENT, v VARCHAR(9) CHARSET latin1 NOT NULL DEFAULT 'é''\\\\' INVISIBLE,
        e ENUM('😀', 'a''b') DEFAULT 'a''b', b BIT(3) DEFAULT 5, g INT AS (b + 1), UNIQUE (v(4), id), KEY (id),
        made TIMESTAMP(3) DEFAULT NOW(3) ON UPDATE NOW(3), x DATE DEFAULT (CURDATE()), d DECIMAL(5,2) DEFAULT 1)"""
    db.execute(
        "".join(f"CREATE TABLE filler{n} (id INT) ENGINE=MEMORY;" for n in range(260)) + f"CREATE TABLE a {body}"
    )
    gateway = start_gateway(db, format="connect-json", tables={"include": [r".*\.[ab]"]})
    db.execute(f"SET timestamp = 1; CREATE TABLE b {body}; INSERT INTO a (e) VALUES (1); INSERT INTO b (e) VALUES (1)")

    (loaded,), (logged,) = (gateway.read(db.topic(table), 1) for table in "ab")
    assert (loaded.key, loaded.after) == ({"v": "é'\\", "id": 1}, logged.after)
    schemas = [fields_of(record) for record in (loaded, logged)]
    assert schemas[0] == schemas[1]


def test_a_timestamp_default_is_the_instant_that_the_server_stored(flavor, start_server, start_gateway, monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    db = start_server(flavor, {"default_time_zone": "SYSTEM"}).create_database()
    gateway = start_gateway(db, format="connect-json")
    db.execute("""
        CREATE TABLE t (winter TIMESTAMP DEFAULT '2020-03-29 01:30:00', summer TIMESTAMP DEFAULT '2020-03-29 03:30:00');
        SET time_zone = '-08:00'; ALTER TABLE t ADD west TIMESTAMP DEFAULT '2020-03-29 00:00:00';
        INSERT INTO t VALUES ()
    """)

    (record,) = gateway.read(db.topic("t"), 1)
    instants = ["2020-03-29T00:30:00Z", "2020-03-29T01:30:00Z", "2020-03-29T08:00:00Z"]
    assert [field["default"] for field in fields_of(record)] == list(record.after.values()) == instants
