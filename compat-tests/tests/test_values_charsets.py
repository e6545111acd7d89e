"""Every character of every character set, against the server's own conversion."""

from random_values.kinds import charsets

# Every code point of the basic plane but the surrogates, and a spread of the rest.
UNICODE = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x10000), *range(0x10000, 0x110000, 257), 0x10FFFF]))


def well_formed_sequences(charset, max_bytes):
    """A query for all the sequences that the server accepts, those that stand for no character included."""
    candidates = "SELECT CHAR(n) AS bytes FROM numbers"
    pairs = "CHAR(a.n, b.n) FROM numbers a, numbers b WHERE a.n > 127"
    if max_bytes > 1:
        candidates += f" UNION ALL SELECT {pairs}"
    if max_bytes == 3:
        candidates += f" UNION ALL SELECT {pairs.replace('CHAR(', 'CHAR(143, ')}"
    joined = f"CONVERT(GROUP_CONCAT(bytes SEPARATOR '') USING {charset})"
    return f"SELECT {joined} FROM ({candidates}) c WHERE HEX(CONVERT(bytes USING {charset})) = HEX(bytes)"


def test_every_character_set_matches_the_servers_conversion(any_db, start_gateway):
    db, sets = any_db, charsets(any_db)
    db.execute("SET sql_mode = '', group_concat_max_len = 1000000; CREATE TABLE numbers (n INT PRIMARY KEY)")
    db.insert("numbers", [(n,) for n in range(256)])
    db.execute(
        f"CREATE TABLE t (id INT PRIMARY KEY, {', '.join(f'{name} MEDIUMTEXT CHARSET {name}' for name in sets)})"
    )
    db.execute("SET @unicode = %s", UNICODE)
    db.execute(f"INSERT INTO t VALUES (1, {', '.join(f'CONVERT(@unicode USING {name})' for name in sets)}); ")
    db.execute("INSERT INTO t (id) VALUES (2)")
    for name, max_bytes in sets.items():
        if not name.startswith(("utf", "ucs")):
            db.execute(f"UPDATE t SET {name} = ({well_formed_sequences(name, max_bytes)}) WHERE id = 2")
            assert db.scalar(f"SELECT CHAR_LENGTH({name}) FROM t WHERE id = 2") >= 128, name
    expected = db.query(
        f"SELECT {', '.join(f'CONVERT({name} USING utf8mb4) {name}' for name in sets)} FROM t ORDER BY id"
    )

    gateway = start_gateway(db)
    db.execute("DELETE FROM t ORDER BY id")

    records = [record for record in gateway.read(db.topic("t"), 6) if not record.is_tombstone]
    assert [record.op for record in records] == ["r", "r", "d", "d"]
    for record, row in zip(records, expected * 2, strict=True):
        image = record.after or record.before
        assert [name for name in sets if image[name] != row[name]] == []
