"""`lines: json`: fields that views filter, and the lines that are rejected."""

import json

import pytest

from applying import apply
from harness import wait_until
from log_folder import SOURCE, LogFolder, headers, lines

LINES = [
    '{"level": "info", "status": 200}',
    '{"status": "503", "level": "error", "op": "login", "ok": false}',
    '{"level": "err\\u006fr", "status": 5e2, "ok": true, "http": {"path": "/a"}}',
    '{"status": "unknown", "level": null, "Level": "error", "__path": "forged"}',
    json.dumps({f"filler{number}": number for number in range(100)} | {"late": 7, "status": [500]}),
    '{"late": 12, "least": 9, "status": 99.5, "level": "error", "level": "warn"}',
]
# Each filter, and the lines that pass it.
FILTERS = {
    "level = 'error'": [1, 2],
    "level IS NULL": [3, 4],
    "status >= 500": [1, 2],
    "NOT status >= 500": [0, 5],
    "status IN (200, 'unknown')": [0, 3],
    "ok": [2],
    "ok = false": [1],
    "op = 'login'": [1],
    "\"Level\" = 'error'": [3],
    "late > 8": [5],
    "late > least": [5],
    "\"http.path\" LIKE '/%'": [2],
    "never_seen IS NULL AND __path LIKE '%/app.log' AND __line LIKE '%info%'": [0],
}


@pytest.fixture
def logs(tmp_path):
    return LogFolder(tmp_path)


def test_views_filter_on_fields_that_come_go_and_change_type_in_the_tail_and_in_parquet(logs, start_gateway):
    views = {f"view{number}": {"from": SOURCE, "where": where} for number, where in enumerate(FILTERS)}
    gateway = start_gateway(logs.config(lines="json") | {"views": views})
    logs.write("".join(f"{line}\n" for line in LINES))
    assert lines(gateway.read(SOURCE, len(LINES))) == LINES

    def passing():
        found = {keys["where"]: gateway.read(name) for name, keys in views.items()}
        assert all(lines(records) == [LINES[record.offset] for record in records] for records in found.values())
        return {where: [record.offset for record in records] for where, records in found.items()}

    assert passing() == FILTERS
    gateway.config["storage"]["parquet_after"] = "0s"
    gateway.restart()
    wait_until(lambda: list(gateway.storage.rglob("*.parquet")), "Parquet")
    gateway.restart()
    assert passing() == FILTERS


def test_a_line_that_is_no_json_object_is_rejected_with_the_reason(logs, start_gateway):
    bad = {
        b"plain text": "not JSON",
        b'{"a": 1} x': "trailing",
        b"[1]": "not an object",
        b"": "empty",
        b'{"a":"\xe9"}': "UTF-8",
    }
    logs.write(b'{"n": 1}\n' + b"".join(line + b"\n" for line in bad) + b"{}\n")
    gateway = start_gateway(logs.config(lines="json"))
    assert lines(gateway.read(SOURCE, 2)) == ['{"n": 1}', "{}"]
    rejected = gateway.read(f"{SOURCE}.rejected", len(bad))
    assert [record.raw_value for record in rejected] == list(bad)
    for record, reason in zip(rejected, bad.values(), strict=True):
        assert reason in headers(record)["reason"]
    assert headers(rejected[0])["offset"] == "9"


def test_what_would_seem_to_hide_a_field_is_refused_since_the_line_has_them_all(logs, start_gateway):
    logs.write('{"email": "ann@example.com"}\n')
    gateway = start_gateway(logs.config(lines="json"))
    gateway.read(SOURCE, 1)
    hiding = [
        ("columns", logs.config(lines="json", columns={"exclude": ".*email"})),
        ("columns", logs.config(lines="json") | {"views": {"safe": {"from": SOURCE, "columns": ["__path"]}}}),
        ("masks", logs.config(lines="json") | {"views": {"safe": {"from": SOURCE, "masks": {"email": "redact"}}}}),
    ]
    for key, config in hiding:
        refused = apply(gateway, config, check=False)
        assert refused.returncode == 1 and key in refused.stderr
