"""InnoDB logs nothing of what a foreign key does to child rows. Their events are worked out from the row store."""

import shutil

import pyarrow.parquet
import pytest

from capturing import Gate, numbers
from harness import Server, fold, wait_until
from harness.tiers import QUICK, wait_for_parquet
from true_tables import audit, ops, settle, wait_for_table

FAMILY = """
    CREATE TABLE p (id INT PRIMARY KEY);
    CREATE TABLE c (id INT PRIMARY KEY, p INT, note VARCHAR(30),
        FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE g (id INT PRIMARY KEY, c INT, FOREIGN KEY (c) REFERENCES c (id) ON DELETE SET NULL);
    INSERT INTO p VALUES (1), (2), (3);
    INSERT INTO c VALUES (10, 1, 'secret ten'), (11, 1, NULL), (20, 2, 'secret twenty');
    INSERT INTO g VALUES (100, 10), (200, 20)"""


@pytest.fixture(scope="module")
def mysql():
    """From 9.6 on, MySQL logs cascades unless it is told not to."""
    with Server("mysql", {"loose_innodb_native_foreign_keys": "ON"}) as server:
        yield server


def changes_of(gateway, db, table):
    """The topic's records from the log, once it has been read."""
    gateway.catch_up(db.server)
    return [record for record in wait_for_table(gateway, db, table) if record.op != "r" and not record.is_tombstone]


def assert_no_repair(gateway, db):
    settle(gateway, db)
    assert "repaired" not in gateway.log
    assert audit(gateway)[0] == 0


def test_children_and_grandchildren_change_inside_the_parents_transaction(any_db, start_gateway):
    any_db.execute(FAMILY)
    gateway = start_gateway(any_db, transaction_topic=True)
    any_db.execute("DELETE FROM p WHERE id = 1; UPDATE p SET id = 7 WHERE id = 2")

    parents, children, grandchildren = (changes_of(gateway, any_db, table) for table in "pcg")
    assert [(each.op, each.before, each.after) for each in children] == [
        ("d", {"id": 10, "p": 1, "note": "secret ten"}, None),
        ("d", {"id": 11, "p": 1, "note": None}, None),
        ("u", {"id": 20, "p": 2, "note": "secret twenty"}, {"id": 20, "p": 7, "note": "secret twenty"}),
    ]
    assert [(each.before, each.after) for each in grandchildren] == [({"id": 100, "c": 10}, {"id": 100, "c": None})]
    first = [each.value["transaction"] for each in (grandchildren[0], *children[:2], parents[0])]
    assert [each["total_order"] for each in first] == [1, 2, 3, 4]
    assert len({each["id"] for each in first}) == 1
    assert gateway.status()["warnings"] == []
    assert_no_repair(gateway, any_db)


def test_nothing_cascades_while_foreign_key_checks_are_off(any_db, start_gateway):
    any_db.execute(FAMILY)
    gateway = start_gateway(any_db)
    any_db.execute("SET foreign_key_checks = 0; DELETE FROM p WHERE id = 1; SET foreign_key_checks = 1")
    any_db.execute("DELETE FROM p WHERE id = 2")

    assert ops(changes_of(gateway, any_db, "c")) == [("d", 20)]
    assert_no_repair(gateway, any_db)


def test_cascades_come_once_under_the_servers_default_settings(start_server, create_database, start_gateway):
    db = create_database(start_server())
    db.execute(FAMILY)
    gateway = start_gateway(db)
    db.execute("DELETE FROM p WHERE id = 1; UPDATE p SET id = 7 WHERE id = 2")

    assert ops(changes_of(gateway, db, "c")) == [("d", 10), ("d", 11), ("u", 20)]
    assert_no_repair(gateway, db)


@pytest.mark.parametrize(
    ("collation", "parent", "children"),
    [
        ("utf8mb4_general_ci", "Cafe", ["cafe ", "CAFÉ", "cafes"]),
        ("utf8mb4_unicode_ci", "straße", ["STRASSE", "strase", "Strasse"]),
        ("utf8mb4_czech_ci", "chata", ["CHATA", "čhata", "chatá"]),
        ("utf8mb4_bin", "a", ["a ", "A", "a"]),
        ("latin1_swedish_ci", "Y", ["ü", "y", "u"]),
    ],
)
def test_children_are_matched_under_the_columns_collation(any_db, start_gateway, collation, parent, children):
    text = f"VARCHAR(20) COLLATE {collation}"
    any_db.execute(f"CREATE TABLE p (id {text} PRIMARY KEY); INSERT INTO p VALUES (%s)", parent)
    any_db.execute(
        f"CREATE TABLE c (id INT PRIMARY KEY, p {text}, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)"
    )
    any_db.execute("SET foreign_key_checks = 0; INSERT INTO c VALUES (0, %s)", children[0])
    gateway = start_gateway(any_db)
    any_db.execute("INSERT INTO c VALUES (1, %s), (2, %s); SET foreign_key_checks = 1", *children[1:])
    any_db.execute("DELETE FROM p")

    assert 0 < any_db.scalar("SELECT COUNT(*) FROM c") < 3
    wait_for_table(gateway, any_db, "c")
    assert_no_repair(gateway, any_db)


def test_a_cascade_passes_through_tables_that_are_not_captured_and_none_of_their_data_is_stored(any_db, start_gateway):
    any_db.execute(FAMILY)
    gateway = start_gateway(any_db, tables={"include": [r".*\.g"]})
    settle(gateway, any_db)
    any_db.execute("INSERT INTO c VALUES (30, 3, 'secret thirty'); INSERT INTO g VALUES (300, 30); DELETE FROM p")

    assert ops(changes_of(gateway, any_db, "g")) == [("c", 300), ("u", 100), ("u", 200), ("u", 300)]
    assert [topic["name"] for topic in gateway.http("/v1/topics").json()["topics"]] == [any_db.topic("g")]
    assert_no_repair(gateway, any_db)


def test_a_tree_a_cycle_a_moving_key_and_a_table_without_a_key(any_db, start_gateway):
    any_db.execute("""
        CREATE TABLE tree (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);
        CREATE TABLE p (id INT PRIMARY KEY);
        CREATE TABLE line (p INT, n INT, PRIMARY KEY (p, n), FOREIGN KEY (p) REFERENCES p (id) ON UPDATE CASCADE);
        CREATE TABLE tag (p INT, n INT, FOREIGN KEY (p, n) REFERENCES line (p, n) ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, 2), (5, NULL); UPDATE tree SET up = 3 WHERE id = 1;
        INSERT INTO p VALUES (1); INSERT INTO line VALUES (1, 1), (1, 2); INSERT INTO tag VALUES (1, 1), (1, 1)""")
    gateway = start_gateway(any_db)
    any_db.execute("DELETE FROM tree WHERE id = 1; INSERT INTO tag VALUES (1, 1); UPDATE p SET id = 2")
    any_db.execute("DELETE FROM tag LIMIT 1; DELETE FROM line WHERE n = 1")

    assert ops(changes_of(gateway, any_db, "tree")) == [("d", 3), ("d", 4), ("d", 2), ("d", 1)]
    wait_for_table(gateway, any_db, "line", "p", "n")
    tags = [each for each in gateway.read(any_db.topic("tag"), 9) if not each.is_tombstone]
    assert "".join(each.op for each in tags) == "rrcuuuddd"
    assert tags[-1].before == {"p": 2, "n": 1}
    assert_no_repair(gateway, any_db)


def test_renames_and_new_columns_do_not_lose_a_foreign_key(any_db, start_gateway):
    any_db.execute(FAMILY)
    gateway = start_gateway(any_db, tables={"include": [r".*\.c"]})
    any_db.execute("RENAME TABLE p TO q; ALTER TABLE q RENAME COLUMN id TO k; ALTER TABLE c RENAME COLUMN p TO q")
    any_db.execute("ALTER TABLE c ADD extra INT FIRST; UPDATE q SET k = k + 5")

    assert ops(changes_of(gateway, any_db, "c")) == [("u", 10), ("u", 11), ("u", 20)]
    assert_no_repair(gateway, any_db)


def test_a_foreign_key_that_is_added_later_and_a_column_with_a_default_never_give_a_wrong_row(any_db, start_gateway):
    any_db.execute("CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (id INT PRIMARY KEY, p INT)")
    any_db.execute("INSERT INTO p VALUES (1), (2), (3); INSERT INTO c VALUES (1, 1), (2, 2), (3, 3)")
    gateway = start_gateway(any_db)
    any_db.execute("ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL; DELETE FROM p WHERE id = 1")
    wait_for_table(gateway, any_db, "c")
    settle(gateway, any_db)
    any_db.execute("ALTER TABLE c ADD n INT NOT NULL DEFAULT 5; DELETE FROM p WHERE id = 2")
    wait_for_table(gateway, any_db, "c")
    settle(gateway, any_db)
    any_db.execute("DELETE FROM p")

    (change,) = changes_of(gateway, any_db, "c")
    assert (change.before, change.after) == ({"id": 3, "p": 3, "n": 5}, {"id": 3, "p": None, "n": 5})


def test_a_cascade_during_the_snapshot_leaves_no_row_behind(db, make_gateway):
    db.execute(FAMILY)
    db.execute(f"INSERT INTO c SELECT 1000 + i, 1 + i % 3, NULL FROM {numbers(900)}")
    db.execute("INSERT INTO g SELECT id, id FROM c WHERE id >= 1000")
    gate = Gate(db, 1500)
    gateway = make_gateway(db, snapshots=gate.snapshots("c", hold="0s")).start()
    gate.await_arrival()
    db.execute("DELETE FROM p WHERE id = 1; UPDATE p SET id = 9 WHERE id = 2")
    gateway.catch_up(db.server)
    gate.open()

    for table in "pcg":
        wait_for_table(gateway, db, table)


def test_a_source_without_a_snapshot_reads_its_children_once_and_emits_none_of_them(any_db, start_gateway):
    any_db.execute(FAMILY)
    gateway = start_gateway(any_db, snapshot="never")
    settle(gateway, any_db)
    any_db.execute("DELETE FROM p WHERE id = 2")

    assert ops(gateway.read(any_db.topic("c"), 2)) == [("d", 20)]


def test_a_kill_inside_a_large_cascade_repeats_no_child_and_loses_none(db, start_gateway):
    db.execute(FAMILY)
    db.execute(f"INSERT INTO c SELECT 1000 + i, 3, REPEAT('x', 30) FROM {numbers(60_000)}")
    gateway = start_gateway(db, storage={"commit_interval": "10ms"})
    with gateway.reader(db.topic("c"), 60_003) as reader:
        db.execute("DELETE FROM p WHERE id = 3")
        reader.to_count(10_000)
        gateway.kill()
        shutil.rmtree(gateway.cache, ignore_errors=True)
        gateway.start()

        assert ops(reader.to_count(120_000)) == [("d", 1000 + number) for number in range(60_000)]
    assert gateway.status()["jumps"] == 0


def test_hidden_columns_are_hidden_in_a_cascade_and_in_the_bucket(db, start_gateway):
    db.execute("""
        CREATE TABLE p (id INT PRIMARY KEY, mail VARCHAR(40) UNIQUE);
        CREATE TABLE c (id INT PRIMARY KEY, mail VARCHAR(40), pin VARCHAR(40), word VARCHAR(64),
            FOREIGN KEY (mail) REFERENCES p (mail) ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO p VALUES (1, 'secret-mail');
        INSERT INTO c VALUES (1, 'secret-mail', 'secret-pin', 'secret-word')""")
    hashed = [{"columns": r".*\.(word|mail)", "algorithm": "SHA-256", "salt": "pepper"}]
    gateway = start_gateway(db, storage=QUICK, columns={"exclude": [r".*\.pin"], "hash": hashed})
    db.execute("UPDATE p SET mail = 'secret-other'; DELETE FROM p")

    read, update, delete, _ = gateway.read(db.topic("c"), 4)
    assert (update.before, delete.before) == (read.after, update.after)
    assert update.after["word"] == read.after["word"]
    assert update.after["mail"] == gateway.read(db.topic("p"), 2)[1].after["mail"][:40] != read.after["mail"]
    wait_for_parquet(gateway)
    assert "secret-" not in stored_text(gateway)


def stored_text(gateway):
    files = wait_until(lambda: list(gateway.storage.glob("topics/*rows-*/*/*.parquet")), "the row store's files")
    return "".join(str(pyarrow.parquet.read_table(file).to_pylist()) for file in files)


@pytest.mark.parametrize("damage", ["removed", "flipped"])
def test_a_damaged_row_store_is_rebuilt(db, start_gateway, damage):
    db.execute(FAMILY)
    gateway = start_gateway(db, storage=QUICK)
    assert "secret ten" in stored_text(gateway)
    wait_for_parquet(gateway)
    gateway.stop()
    for file in gateway.storage.glob("topics/*rows-*/*/*.parquet"):
        if damage == "removed":
            file.unlink()
        else:
            file.write_bytes(bytes(byte ^ (20 < place < 200) for place, byte in enumerate(file.read_bytes())))
    db.execute("DELETE FROM p WHERE id = 1")
    gateway.start()

    wait_for_table(gateway, db, "c")
    settle(gateway, db)
    db.execute("DELETE FROM p WHERE id = 2")
    assert changes_of(gateway, db, "c")[-1].before == {"id": 20, "p": 2, "note": "secret twenty"}
    assert "rebuild the row store" in str(gateway.status()["interventions"])


def test_a_new_leader_goes_on_with_the_row_store_of_the_bucket(db, start_cluster):
    db.execute(FAMILY)
    cluster = start_cluster(db, size=2)
    leader = cluster.leader_of("shop")
    db.execute("UPDATE c SET note = 'newer' WHERE id = 20")
    leader.read(db.topic("c"), 4)
    leader.kill()
    db.execute("DELETE FROM p WHERE id = 2")

    (other,) = cluster.running
    assert other.read(db.topic("c"), 6)[4].before == {"id": 20, "p": 2, "note": "newer"}
    assert audit(other)[0] == 0


def test_without_exact_tables_children_are_left_as_debezium_leaves_them(db, start_gateway):
    db.execute(FAMILY)
    gateway = start_gateway(db, exact_tables=False)
    db.execute("DELETE FROM p; INSERT INTO c VALUES (99, NULL, NULL)")

    assert set(fold(gateway.read(db.topic("c"), 4))) == {(10,), (11,), (20,), (99,)}
    assert "cascade" in " ".join(gateway.status()["warnings"])
