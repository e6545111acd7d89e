"""Offsets map to positions in the database's log, and back."""

import json
import urllib.parse

from harness import wait_until

PARTITIONS = 2


def position_at(gateway, topic, record):
    return gateway.http(f"/v1/topics/{topic}/partitions/{record.partition}/offsets/{record.offset}").json()["position"]


def look_up(gateway, topic, position):
    return gateway.http(f"/v1/topics/{topic}/offsets?position={urllib.parse.quote(position)}")


def commit(database, sql):
    """The GTID of the statement, on a server that has only ever logged its own transactions in order."""
    database.execute(sql)
    logged = database.server.gtids()
    return logged if database.server.is_mariadb else logged.replace(":1-", ":")


def write_history(database):
    """The position of each transaction. The one with index n inserts rows whose `txn` is n, if any."""
    statements = [
        "INSERT INTO t VALUES (1, 0), (2, 0), (3, 0), (4, 0)",
        "INSERT INTO other VALUES (1)",
        "INSERT INTO t VALUES (5, 2)",
        "INSERT INTO t VALUES (6, 3), (7, 3), (8, 3)",
        "INSERT INTO other VALUES (2)",
    ]
    return [commit(database, sql) for sql in statements]


def create_tables(database):
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, txn INT); CREATE TABLE other (id INT PRIMARY KEY)")


def test_both_look_ups_agree_with_the_server_in_the_tail_in_segments_and_in_parquet(any_db, start_gateway):
    create_tables(any_db)
    gateway, topic = start_gateway(any_db, partitions=PARTITIONS), any_db.topic("t")
    positions = write_history(any_db)
    gateway.read(any_db.topic("other"), 2)
    records = gateway.read(topic, 8)

    def check():
        for record in records:
            assert position_at(gateway, topic, record) == positions[record.after["txn"]]
        for txn, position in enumerate(positions):
            earlier = [record.partition for record in records if record.after["txn"] < txn]
            expected = {str(partition): earlier.count(partition) for partition in range(PARTITIONS)}
            assert look_up(gateway, topic, position).json()["offsets"] == expected

    check()
    gateway.restart()
    check()
    gateway.config["storage"]["parquet_after"] = "1ms"
    gateway.restart()
    files = f"topics/{topic}/*/*.parquet"
    wait_until(lambda: len(list(gateway.storage.glob(files))) == PARTITIONS, "a Parquet file in each partition")
    gateway.restart()
    check()


def test_locate_prints_both_look_ups(db, start_gateway):
    create_tables(db)
    gateway, topic = start_gateway(db), db.topic("t")
    positions = write_history(db)
    gateway.read(topic, 8)

    assert json.loads(gateway.cli("locate", topic, "--offset", 4).stdout)["position"] == positions[2]
    assert json.loads(gateway.cli("locate", topic, "--position", positions[3]).stdout) == {"offsets": {"0": 5}}
    refused = gateway.cli("locate", "no.such.topic", "--offset", 0, check=False)
    assert refused.returncode == 1
    assert "no.such.topic" in refused.stderr


def test_positions_are_file_and_offset_where_gtids_are_off(start_server, start_gateway):
    database = start_server(gtids=False).create_database()
    create_tables(database)
    gateway, topic = start_gateway(database), database.topic("t")
    database.execute("INSERT INTO t VALUES (1, 0), (2, 0); FLUSH BINARY LOGS; INSERT INTO t VALUES (3, 1)")

    positions = [position_at(gateway, topic, record) for record in gateway.read(topic, 3)]
    assert [position.split(":")[0] for position in positions] == ["binlog.000001", "binlog.000001", "binlog.000002"]
    assert [look_up(gateway, topic, position).json()["offsets"]["0"] for position in positions] == [0, 0, 2]


def test_look_up_of_what_does_not_exist_is_refused_with_a_reason(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway, topic = start_gateway(db), db.topic("t")
    refusals = {
        "/v1/sources/other": 404,
        "/v1/topics/other/partitions/0/offsets/0": 404,
        f"/v1/topics/{topic}/partitions/1/offsets/0": 404,
        f"/v1/topics/{topic}/partitions/0/offsets/1": 404,
        f"/v1/topics/{topic}/partitions/0/offsets/-1": 404,
        f"/v1/topics/{topic}/partitions/0/offsets/first": 400,
        f"/v1/topics/{topic}/offsets": 400,
        f"/v1/topics/{topic}/offsets?position=yesterday": 400,
        f"/v1/topics/{topic}/offsets?position=11111111-1111-1111-1111-111111111111:1": 404,
    }
    answers = {path: gateway.http(path) for path in refusals}
    assert {path: answer.status for path, answer in answers.items()} == refusals
    assert all(answer.text for answer in answers.values())


def test_an_events_own_file_and_pos_are_a_position_on_a_source_with_gtids(any_db, start_gateway):
    create_tables(any_db)
    gateway, topic = start_gateway(any_db), any_db.topic("t")
    positions = write_history(any_db)
    source = gateway.read(topic, 8)[5].value["source"]
    own = f"{source['file']}:{source['pos']}"

    assert look_up(gateway, topic, own).json()["offsets"] == look_up(gateway, topic, positions[3]).json()["offsets"]
    later = start_gateway(any_db, start=own)
    assert [record.after["id"] for record in later.read(topic, 3)] == [6, 7, 8]


def test_an_events_own_lsn_is_a_position(pg_db, start_gateway):
    create_tables(pg_db)
    gateway, topic = start_gateway(pg_db), pg_db.topic("t")
    with pg_db.connect() as slow:
        slow.execute("BEGIN; INSERT INTO t VALUES (1, 0)")
        pg_db.execute("INSERT INTO t VALUES (2, 1)")
        slow.execute("COMMIT")
    records = gateway.read(topic, 2)

    assert [record.after["id"] for record in records] == [2, 1]
    for record in records:
        found = look_up(gateway, topic, str(record.value["source"]["lsn"])).json()
        assert found["offsets"] == look_up(gateway, topic, position_at(gateway, topic, record)).json()["offsets"]
