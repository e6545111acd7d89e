"""Under a role with few rights, `check` says ok exactly when capture works, and what it prints makes it work."""

import re

import pytest

from harness import logweir, wait_until
from watching import metric

PASSWORD = "reader-password"


def check(gateway):
    result = logweir("check", "--config", gateway.write_config(), check=False)
    return result.returncode, result.stdout + result.stderr


def failing(gateway):
    return {each["table"]: each["error"] for each in gateway.status()["failing_snapshots"]}


def ids(gateway, db, table, count):
    return sorted(record.key["id"] for record in gateway.read(db.topic(table), count))


@pytest.fixture
def role(pg_db):
    """One that can only replicate, and a publication of all that the tests create."""
    name = f"reader_{pg_db.name}"
    pg_db.server.create_user(name, PASSWORD)
    pg_db.root.execute("CREATE PUBLICATION logweir FOR ALL TABLES")
    return name


@pytest.fixture
def make_reader(pg_db, role, make_gateway):
    url, publication = pg_db.server.url(pg_db.name, role, PASSWORD), {"name": "logweir", "mode": "existing"}
    return lambda **keys: make_gateway(pg_db, url=url, publication=publication, **keys)


@pytest.fixture
def user(any_db):
    """One that can only replicate."""
    name = f"reader_{any_db.name}"
    any_db.server.create_user(name, PASSWORD, ["REPLICATION SLAVE", "REPLICATION CLIENT"])
    return name


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
@pytest.mark.parametrize(
    ("policies", "shows_all"),
    [
        (["USING (true)"], True),
        (["USING (id = 1)", "FOR SELECT TO {role} USING (true)", "AS RESTRICTIVE TO cdc USING (false)"], True),
        ([], False),
        (["USING (id = 1)", "FOR UPDATE USING (true)", "TO cdc USING (true)"], False),
        (["USING (true)", "AS RESTRICTIVE USING (id = 1)"], False),
    ],
)
def test_row_security_gives_every_row_or_none(pg_db, role, make_reader, key, policies, shows_all):
    pg_db.execute(f"CREATE TABLE t (id int {key}); INSERT INTO t VALUES (1), (2), (3); GRANT SELECT ON t TO {role}")
    pg_db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    for number, policy in enumerate(policies):
        pg_db.execute(f"CREATE POLICY p{number} ON t {policy.format(role=role)}")
    gateway = make_reader(snapshots={"chunk_rows": 2})
    code, output = check(gateway)
    gateway.start()

    assert (code == 0, "BYPASSRLS" in output) == (shows_all, not shows_all), output
    if not shows_all:
        assert "BYPASSRLS" in wait_until(lambda: failing(gateway), "the snapshot to fail")["public.t"]["remedy"]
        assert gateway.read(pg_db.topic("t")) == []
        pg_db.root.execute(re.findall(r"ALTER ROLE \S+ BYPASSRLS", output)[0])
    assert [record.after["id"] for record in gateway.read(pg_db.topic("t"), 3)] == [1, 2, 3]


def test_a_failing_snapshot_holds_up_no_other_table_and_no_repair(pg_db, role, make_reader):
    for table in "abc":
        pg_db.execute(f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1), (2)")
    pg_db.execute(f"GRANT SELECT ON a, c TO {role}")
    gateway = make_reader()
    code, output = check(gateway)
    assert (code, "may not read public.b" in output) == (1, True)

    assert ids(gateway.start(), pg_db, "c", 2) == [1, 2]
    assert list(wait_until(lambda: failing(gateway), "the failure")) == ["public.b"]
    assert (metric(gateway, "source_snapshots_failing"), gateway.status()["state"]) == (1, "snapshotting")
    assert "the snapshot of public.b is being retried" in gateway.cli("status").stdout
    pg_db.execute("INSERT INTO b VALUES (3); ALTER TABLE c ADD n int DEFAULT 7")
    assert [record.after["n"] for record in gateway.read(pg_db.topic("c"), 4)[2:]] == [7, 7]
    gateway.kill()
    gateway.start()
    wait_until(lambda: failing(gateway), "the failure")

    pg_db.execute(re.findall(r'GRANT SELECT ON "public".*', output)[0])
    gateway.wait_for_state()
    assert (ids(gateway, pg_db, "b", 3), failing(gateway)) == ([1, 2, 3], {})


def test_an_initial_only_source_is_not_done_while_a_table_fails(pg_db, role, make_reader):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway = make_reader(snapshot="initial-only").start()
    wait_until(lambda: failing(gateway), "the failure")
    pg_db.execute(f"GRANT SELECT ON t TO {role}")
    gateway.wait_for_state("paused")
    assert ids(gateway, pg_db, "t", 1) == [1]


def test_an_excluded_column_needs_no_grant_on_postgres(pg_db, role, make_reader):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY, n int, pin text NOT NULL); INSERT INTO t VALUES (1, 2, 'x')")
    gateway = make_reader(columns={"exclude": [r"public\.t\.pin"]})
    grant = re.findall(r"GRANT SELECT \(.*", check(gateway)[1])[0]
    assert '("id", "n")' in grant
    pg_db.execute(grant)

    assert (check(gateway)[0], check(make_reader())[0]) == (0, 1)
    assert [record.after for record in gateway.start().read(pg_db.topic("t"), 1)] == [{"id": 1, "n": 2}]
    assert gateway.cli("audit", "shop").returncode == 0


def test_an_excluded_column_needs_no_grant_on_mysql(any_db, user, make_gateway):
    any_db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT, pin ENUM('x') NOT NULL, doc JSON)")
    any_db.execute(f"INSERT INTO t VALUES (1, 2, 'x', '1'); GRANT SELECT (id, n) ON t TO {user}")
    keys = {"tables": {"include": [r".*\.t"]}, "columns": {"exclude": [r".*\.(pin|doc)"]}}
    gateway = make_gateway(any_db, url=any_db.server.url(any_db.name, user, PASSWORD), **keys)
    any_db.execute(re.findall(r"GRANT SHOW VIEW \S+ \S+ TO \S+", check(gateway)[1])[0])

    assert check(gateway)[0] == 0
    assert [record.after for record in gateway.start().read(any_db.topic("t"), 1)] == [{"id": 1, "n": 2}]


@pytest.mark.parametrize("is_written", [True, False])
def test_a_mysql_table_that_becomes_readable_is_backfilled(any_db, user, make_gateway, is_written):
    any_db.execute("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY)")
    any_db.execute(f"INSERT INTO b VALUES (1), (2); GRANT SELECT ON a TO {user}")
    url = any_db.server.url(any_db.name, user, PASSWORD)
    gateway = make_gateway(any_db, url=url)
    code, output = check(gateway)
    assert (code, f"GRANT SELECT ON `{any_db.name}`.* TO" in output) == (1, True)
    assert check(make_gateway(any_db, url=url, tables={"include": [r".*\.a"]}))[0] == 0

    gateway.start().wait_for_state()
    if is_written:
        any_db.execute("INSERT INTO b VALUES (3)")
        remedy = gateway.wait_for_state("failed")["error"]["remedy"]
        assert remedy.startswith("GRANT SELECT") and "skip" not in remedy
        any_db.execute(remedy.partition(", and")[0])
        gateway.cli("source", "retry", "shop")
    else:
        any_db.execute(f"GRANT SELECT ON b TO {user}")
    assert ids(gateway, any_db, "b", 2 + is_written) == [1, 2, 3][: 2 + is_written]


def test_a_role_that_owns_no_table_is_given_the_least_privilege_set_up_first(pg_db, role):
    pg_db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    result = logweir("check", pg_db.server.url(pg_db.name, role, PASSWORD), check=False)
    remedies = [line for line in result.stdout.splitlines() if "GRANT CREATE" in line or "owner's role" in line]
    assert (result.returncode, len(remedies)) == (1, 2)
    assert all(line.startswith("  to fix it: have the tables' owner run CREATE PUBLICATION") for line in remedies)


def test_a_failing_snapshot_ends_with_its_table(db, make_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    gateway = make_gateway(db, snapshots={"filters": [{"tables": r".*\.t", "where": "absent > 1"}]}).start()
    wait_until(lambda: failing(gateway), "the failure")
    db.execute("DROP TABLE t")
    assert gateway.wait_for_state()["failing_snapshots"] == []
