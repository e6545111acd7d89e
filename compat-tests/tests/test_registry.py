"""The schema registry, as producers and operators use it."""

import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import logweir
from harness.http import request


def record(*fields, name="R"):
    return {"type": "record", "name": name, "namespace": "a.b", "fields": list(fields)}


def field(kind, name="f", **more):
    return {"name": name, "type": kind, **more}


def enum(*symbols, **more):
    return {"type": "enum", "name": "E", "symbols": symbols, **more}


def body(schema, **more):
    return {"schema": json.dumps(schema, indent=1), **more}


def register(gateway, subject, schema, **more):
    return gateway.http(f"/subjects/{subject}/versions", "POST", body(schema, **more))


def refusal(response):
    return response.status, json.loads(response.text)["error_code"]


@pytest.fixture
def gateway(start_gateway):
    return start_gateway({"sources": {}})


def test_a_producers_schema_keeps_its_id_across_a_kill_and_in_any_spelling(gateway):
    schema, context = record(field("int"), field(enum("A"), "e")), SerializationContext("t", MessageField.VALUE)
    url = {"url": f"http://{gateway.admin}"}
    data = AvroSerializer(SchemaRegistryClient(url), json.dumps(schema))({"f": 1, "e": "A"}, context)

    gateway.kill()
    gateway.start()

    assert AvroDeserializer(SchemaRegistryClient(url))(data, context) == {"f": 1, "e": "A"}
    fields = [field({"type": "int"}), field(enum("A", namespace="a.b"), "e")]
    respelt = {"fields": fields, "name": "a.b.R", "type": "record"}
    found = gateway.http("/subjects/t-value", "POST", body(respelt)).json()
    assert (found["id"], found["version"]) == (int.from_bytes(data[1:5]), 1)
    assert register(gateway, "other", respelt).json() == {"id": found["id"], "guid": found["guid"]}
    assert register(gateway, "third", "int").json()["id"] == found["id"] + 1


def test_a_new_version_must_resolve_as_its_level_says(gateway):
    chain = record(field(["null", "R"]))
    for index, (level, versions, new, is_accepted) in enumerate(
        [
            ("BACKWARD", ["int"], "long", True),
            ("BACKWARD", ["long"], "int", False),
            ("FORWARD", ["long"], "int", True),
            ("FULL", ["int"], ["null", "int"], False),
            ("NONE", ["int"], "string", True),
            ("BACKWARD", [record()], record(field("int")), False),
            ("FULL", [record()], record(field("int", default=1)), True),
            ("BACKWARD", [record()], record(name="Other"), False),
            ("BACKWARD", [record(field("int"))], record(field("int", "g", aliases=["f"])), True),
            ("BACKWARD", [enum("A", "B")], enum("A"), False),
            ("BACKWARD", [enum("A", "B")], enum("A", default="A"), True),
            ("FULL", [chain], record(*chain["fields"], field("int", "g", default=0)), True),
            ("BACKWARD", [record(field("int")), record()], record(field("string", default="")), True),
            ("BACKWARD_TRANSITIVE", [record(field("int")), record()], record(field("string", default="")), False),
        ]
    ):
        gateway.http(f"/config/s{index}", "PUT", {"compatibility": level}).json()
        for version in versions:
            register(gateway, f"s{index}", version).json()
        tested = gateway.http(f"/compatibility/subjects/s{index}/versions", "POST", body(new)).json()
        assert tested == {"is_compatible": is_accepted}, index
        assert register(gateway, f"s{index}", new).status == (200 if is_accepted else 409), index


def test_refusals_have_confluents_codes(gateway):
    register(gateway, "s", "int").json()
    for method, path, sent, code in [
        ("GET", "/subjects/none/versions", None, 40401),
        ("GET", "/subjects/s/versions/2", None, 40402),
        ("GET", "/schemas/ids/99", None, 40403),
        ("POST", "/subjects/s", body("long"), 40403),
        ("DELETE", "/subjects/s?permanent=true", None, 40405),
        ("DELETE", "/subjects/s/versions/1?permanent=true", None, 40407),
        ("GET", "/config/s", None, 40408),
        ("GET", "/mode/s", None, 40409),
        ("POST", "/subjects/s/versions", body("Undefined"), 42201),
        ("POST", "/subjects/s/versions", body(record(field("int"), field("int"))), 42201),
        ("POST", "/subjects/s/versions", {"schema": "[" * 100_000}, 42201),
        ("POST", "/subjects/s/versions", body({}, schemaType="PROTOBUF"), 42201),
        ("GET", "/subjects/s/versions/0", None, 42202),
        ("PUT", "/config", {"compatibility": "SOME"}, 42203),
        ("PUT", "/mode", {"mode": "SOME"}, 42204),
        ("PUT", "/mode", {"mode": "IMPORT"}, 42205),
        ("POST", "/subjects/s/versions", body("long", id=7), 42205),
    ]:
        assert refusal(gateway.http(path, method, sent)) == (code // 100, code), path
    gateway.http("/mode", "PUT", {"mode": "READONLY"}).json()
    assert refusal(register(gateway, "s", "long")) == (422, 42205)


def test_a_deleted_subject_is_gone_but_its_id_still_decodes_and_is_not_reused(gateway):
    first = register(gateway, "s", "int").json()["id"]

    assert gateway.http("/subjects/s", "DELETE").json() == [1]
    assert (gateway.http("/subjects").json(), gateway.http("/subjects?deleted=true").json()) == ([], ["s"])
    assert gateway.http("/subjects/s?permanent=true", "DELETE").json() == [1]
    gateway.restart()

    assert gateway.http("/subjects?deleted=true").json() == []
    assert gateway.http(f"/schemas/ids/{first}").json()["schema"] == '"int"'
    assert register(gateway, "s", "string").json()["id"] > first


def test_an_import_keeps_ids_versions_references_deletions_and_levels(gateway, start_gateway):
    old = start_gateway({"sources": {}})
    old.http("/mode", "PUT", {"mode": "IMPORT"}).json()
    register(old, "a%2Fb", "int", id=40, version=3).json()
    register(old, "a%2Fb", enum("A"), id=41, version=5).json()
    register(old, "c", record(field("E")), id=70, references=[{"name": "E", "subject": "a/b", "version": 5}]).json()
    old.http("/subjects/a%2Fb/versions/3", "DELETE").json()
    old.http("/config/c", "PUT", {"compatibility": "FULL"}).json()

    for _ in range(2):
        logweir("import-registry", f"http://{old.admin}", "--admin", gateway.admin)

    for path in ["/schemas", "/schemas?deleted=true", "/config/c"]:
        assert gateway.http(path).json() == old.http(path).json()
    assert refusal(gateway.http("/subjects/a%2Fb", "DELETE")) == (422, 42206)
    own = register(gateway, "new", "long").json()["id"]
    assert own > 1_000_000_000

    register(old, "d", "string", id=own).json()
    result = logweir("import-registry", f"http://{old.admin}", "--admin", gateway.admin, check=False)
    assert (result.returncode, f"The id {own} belongs to another schema" in result.stderr) == (1, True)
    assert gateway.http("/mode").json() == {"mode": "READWRITE"}


def test_avro_connectors_move_one_at_a_time_while_both_registries_issue_ids(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    old, new = start_gateway({"sources": {}}), start_gateway(db, format="avro")
    register(old, "first", "int").json()
    logweir("import-registry", f"http://{old.admin}", "--admin", new.admin)
    db.execute("CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1)")
    (record,) = new.read(db.topic("u"), 1)
    later = [register(old, f"second-{kind}", kind).json()["id"] for kind in ("long", "string", "bytes")]

    logweir("import-registry", f"http://{old.admin}", "--admin", new.admin)

    assert [new.http(f"/schemas/ids/{id_}").json()["schema"] for id_ in later] == ['"long"', '"string"', '"bytes"']
    assert "Envelope" in new.http(f"/schemas/ids/{int.from_bytes(record.raw_value[1:5])}").json()["schema"]
    assert register(new, "own", "float").json()["id"] > 1_000_000_000


def test_a_topics_reader_sees_only_its_schemas_and_changes_nothing(make_gateway):
    reader = {"password": "a-readers-password", "acls": [{"allow": "read", "topics": "t"}]}
    gateway = make_gateway({"sources": {}}).secure({"reader": reader}).start()
    own, other = (register(gateway, *pair).json()["id"] for pair in [("t-value", "int"), ("u-value", "long")])

    def as_reader(path, method="GET", sent=None):
        return request(gateway.admin_port, path, method, sent, ("reader", reader["password"]))

    assert as_reader("/subjects").json() == ["t-value"]
    assert as_reader(f"/schemas/ids/{own}").json()["schema"] == '"int"'
    for call in [
        (f"/schemas/ids/{other}",),
        ("/subjects/u-value/versions/1",),
        ("/subjects/t-value/versions", "POST", body("long")),
        ("/subjects/t-value", "DELETE"),
        ("/config/t-value", "PUT", {"compatibility": "NONE"}),
        ("/mode", "PUT", {"mode": "READONLY"}),
    ]:
        assert refusal(as_reader(*call)) == (403, 40301), call
    assert request(gateway.admin_port, "/subjects").status == 401


def test_deleted_only_a_last_slash_and_a_rule_set(gateway):
    for subject, kind in [("gone", "int"), ("kept", "int"), ("kept", "long")]:
        register(gateway, subject, kind).json()
    gateway.http("/subjects/gone", "DELETE").json()
    gateway.http("/subjects/kept/versions/1", "DELETE").json()
    rules = {"domainRules": [{"name": "hide", "kind": "TRANSFORM", "type": "ENCRYPT", "mode": "WRITEREAD"}]}

    assert gateway.http("/subjects/?deletedOnly=true").json() == ["gone"]
    assert [gateway.http(f"/subjects/{it}/versions?deletedOnly=true").json() for it in ("gone", "kept")] == [[1], [1]]
    assert gateway.http("/config/").json() == gateway.http("/config").json()
    assert refusal(register(gateway, "new", "int", ruleSet=rules)) == (422, 42205)
    assert refusal(gateway.http("/config", "PUT", {"compatibility": "FULL", "defaultRuleSet": rules})) == (422, 42205)
    assert register(gateway, "new", "int", ruleSet={"domainRules": []}).status == 200
