"""The configuration file and the flags, on the binary."""

import urllib.parse

import pytest

from harness import free_port, logweir

SOURCE = "sources:\n  shop:\n    url: mysql://cdc:hunter2@127.0.0.1:{port}/app\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("    partitons: 2", ["sources.shop.partitons", "did you mean `partitions`?"]),
        ("    snapshot: inital", ["sources.shop.snapshot", "did you mean `initial`?"]),
        ("    partitions: 0", ["sources.shop.partitions", "from 1 to 10000"]),
        ("    password: ${NO_SUCH_VARIABLE}", ["sources.shop.password", "NO_SUCH_VARIABLE is not set"]),
        ("   snapshot: never", ["not valid YAML"]),
        ("view: {}", ["did you mean `views`?"]),
    ],
)
def test_a_mistake_gives_its_file_and_line_and_never_the_password_above_it(tmp_path, line, expected):
    (tmp_path / "gateway.yaml").write_text(SOURCE.format(port=free_port()) + line + "\n")

    result = logweir("run", "--config", "gateway.yaml", check=False, cwd=tmp_path)

    assert result.returncode != 0
    for text in ["gateway.yaml, line 4", *expected]:
        assert text in result.stderr
    assert "hunter2" not in result.stdout + result.stderr
    assert not (tmp_path / "logweir-data").exists()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"# " + b"x" * (4 << 20), "larger than the limit of 4 MiB"),
        ("# café\n".encode("cp1252"), "save it as UTF-8"),
        (
            b"x-0: &a0 x\n" + b"".join(b"x-%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(30)),
            "with its aliases expanded",
        ),
    ],
    ids=["huge", "other encoding", "aliases of aliases"],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(tmp_path, content, expected):
    (tmp_path / "gateway.yaml").write_bytes(content)

    result = logweir("run", "--config", "gateway.yaml", check=False, cwd=tmp_path)

    assert result.returncode != 0
    assert expected in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["oracle://cdc:hunter2@127.0.0.1/app"],
        ["mysql://cdc:hunter2@127.0.0.1:port/app"],
        ["--config", "mysql://cdc:hunter2@127.0.0.1/app"],
        ["--storage", "mysql://cdc:hunter2@127.0.0.1/app"],
        ["--listen", "mysql://cdc:hunter2@127.0.0.1/app"],
    ],
)
def test_a_url_in_the_wrong_place_is_refused_without_its_password(arguments):
    result = logweir("run", *arguments, check=False)

    assert result.returncode != 0
    assert "hunter2" not in result.stdout + result.stderr


def test_a_windows_file_with_an_awkward_password_in_a_variable_captures(db, make_gateway, tmp_path):
    password = "p@ss:/?#%41 '\"\n- ${X}"
    user = f"awkward_{db.name}"
    db.server.create_user(user, password)
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    lines = [
        "# ${NOT_SET} is only a comment",
        "sources:",
        "  shop:",
        f"    url: mysql://{user}:${{PASSWORD}}@127.0.0.1:${{PORT}}/{db.name}",
        "    partitions: ${PARTITIONS:-3}",
    ]
    file = tmp_path / "gateway.yaml"
    file.write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")

    gateway = make_gateway(db, env={"PASSWORD": password, "PORT": str(db.server.port)}).start("--config", file)

    with gateway.reader(db.topic("t")) as reader:
        assert reader.partitions == [0, 1, 2]
        assert [record.after for record in reader.to_count(1)] == [{"id": 1}]
    assert password not in gateway.log
    assert urllib.parse.quote(password, safe="") not in gateway.log


def test_a_configuration_without_sources_serves_what_the_bucket_has(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    gateway = start_gateway(db)
    before = gateway.read(db.topic("t"), 2)

    gateway.config["sources"] = {}
    gateway.restart()

    assert gateway.read(db.topic("t"), 2) == before
