"""Views that thin a topic out or hold it back: `sample`, `delay` and `conflate`."""

import time

from harness import by_key, fold
from harness.tiers import QUICK, wait_for_parquet
from viewing import bounds, changes, fill, places, read_all, with_views

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, n INT)"
HOUR = 3600


def commit_at(db, seconds, statements):
    """As a replica would, with the commit time given."""
    db.execute(f"SET TIMESTAMP = {seconds}; {statements}; SET TIMESTAMP = DEFAULT")


def test_a_sample_has_every_change_of_the_same_keys_in_every_process(db, start_gateway):
    db.execute(TABLE)
    shares = {"tenth": "10%", "half": 0.5, "all": 1}
    views = {name: {"from": db.topic("t"), "sample": share} for name, share in shares.items()}
    gateway = start_gateway(with_views(db, views, partitions=2))
    fill(db, "t", 0, 2000, "0")
    db.execute("UPDATE t SET n = 1 WHERE id < 1000; DELETE FROM t WHERE id < 500; ALTER TABLE t MODIFY id BIGINT")
    db.execute("UPDATE t SET n = 2 WHERE id > 1500")
    gateway.catch_up(db.server)

    read = read_all(gateway, views, 2)
    tenth, half, every = ({record.key["id"] for record in read[name]} for name in shares)
    assert (150 < len(tenth) < 250, 900 < len(half) < 1100, len(every), tenth < half) == (True, True, 2000, True)
    assert places(read["tenth"]) == places([record for record in read["all"] if record.key["id"] in tenth])
    assert places(gateway.restart().read("tenth")) == places(read["tenth"])


def test_many_views_that_follow_small_transactions_together_each_get_their_own(db, start_gateway, cleanup):
    db.execute(TABLE)
    views = {f"v{n}": {"from": db.topic("t"), "where": f"n = {n}"} for n in range(12)}
    gateway = start_gateway(with_views(db, views))
    readers = [cleanup.enter_context(gateway.reader(name)) for name in views]
    for reader in readers:
        reader.to_end()
    for id_ in range(360):
        db.execute(f"INSERT INTO t (id, n) VALUES ({id_}, {id_ % 12}); DELETE FROM t WHERE id = {id_}")
        if id_ == 180:
            db.execute("ALTER TABLE t ADD note TEXT")
    for n, reader in enumerate(readers):
        expected = [3 * id_ + step for id_ in range(n, 360, 12) for step in range(3)]
        assert [record.offset for record in reader.to_count(90)] == expected


def test_a_delayed_view_serves_a_change_only_once_it_is_old_enough(maria_db, start_gateway):
    db = maria_db
    db.execute(TABLE)
    views = {
        "soon": {"from": db.topic("t"), "delay": "2s"},
        "later": {"from": db.topic("t"), "delay": "1h"},
        "of-later": {"from": "later", "where": "id > 0"},
    }
    gateway = start_gateway(with_views(db, views))
    commit_at(db, int(time.time()) - 2 * HOUR, "INSERT INTO t VALUES (1, 0)")
    with gateway.reader("soon") as reader:
        db.execute("INSERT INTO t VALUES (2, 0)")
        # It is old enough, but must not overtake the one before it.
        commit_at(db, int(time.time()) - 2 * HOUR, "INSERT INTO t VALUES (3, 0)")
        assert reader.to_count(2)[1].timestamp_ms + 2000 <= time.time() * 1000
        assert changes(reader.to_count(3)) == [("c", 1), ("c", 2), ("c", 3)]
    for view in ("later", "of-later"):
        assert (changes(gateway.read(view)), bounds(gateway, view)) == ([("c", 1)], (0, 1))


def test_a_conflated_view_has_each_keys_last_change_of_each_window(maria_db, start_gateway):
    db, start = maria_db, (int(time.time()) // HOUR - 3) * HOUR
    db.execute(TABLE)
    views = {
        "minutes": {"from": db.topic("t"), "conflate": "1m"},
        "small": {"from": "minutes", "where": "n < 2", "retractions": True},
        "days": {"from": db.topic("t"), "conflate": "1d", "where": "id = 9"},
    }
    gateway = start_gateway(with_views(db, views, QUICK))
    commit_at(db, start, "INSERT INTO t VALUES (1, 0), (2, 0), (3, 0); UPDATE t SET n = 1 WHERE id = 1")
    commit_at(db, start + 59, "DELETE FROM t WHERE id > 1; INSERT INTO t VALUES (3, 1)")
    commit_at(db, start + 60, "UPDATE t SET n = 2 WHERE id = 1; UPDATE t SET n = 3 WHERE id = 1")
    commit_at(db, start + 48 * HOUR, "INSERT INTO t VALUES (9, 9)")
    gateway.catch_up(db.server)

    records = gateway.read("minutes")
    assert changes(records) == [("u", 1), ("d", 2), (None, 2), ("c", 3), ("u", 1)]
    assert fold(records) == by_key(db.query("SELECT * FROM t WHERE id < 9"))
    assert fold(gateway.read("small")) == by_key(db.query("SELECT * FROM t WHERE n < 2"))
    assert (bounds(gateway, "minutes"), gateway.read("days")) == ((0, 11), [])
    wait_for_parquet(gateway)
    assert places(gateway.restart().read("minutes", offset=5)) == places(records[2:])


def test_the_last_window_is_served_once_it_is_over_though_nothing_follows(db, start_gateway):
    db.execute(TABLE)
    gateway = start_gateway(with_views(db, {"view": {"from": db.topic("t"), "conflate": "1s"}}))
    with gateway.reader("view") as reader:
        db.execute("BEGIN; INSERT INTO t VALUES (1, 0);" + "UPDATE t SET n = n + 1;" * 50 + "COMMIT")
        (record,) = reader.to_count(1)
        assert (record.offset, record.after) == (50, {"id": 1, "n": 50})
        assert (record.timestamp_ms // 1000 + 1) <= time.time()
