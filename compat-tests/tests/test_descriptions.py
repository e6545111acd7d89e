"""The JSON Schema and the OpenAPI description are true to the binary and to the docs."""

import hashlib
import json
import re
import uuid

import pytest
import yaml
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from applying import apply
from harness import Gateway, config_for, free_port
from harness.process import LOOPBACK
from harness.tools import CHECKOUT
from kafka_requests import commit

DOCS = CHECKOUT / "docs"
SCHEMA = json.loads((DOCS / "logweir.schema.json").read_text())
OPENAPI = json.loads((DOCS / "openapi.json").read_text())
SOURCE_KEYS = SCHEMA["$defs"]["Source"]["properties"].keys()
AVRO = {"schema": '"string"'}
AVRO_GUID = uuid.UUID(bytes=hashlib.md5(b'"string"').digest())


@pytest.fixture(scope="module")
def gateway(mysql):
    db = mysql.create_database()
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    db.execute("CREATE TABLE gone LIKE t; INSERT INTO gone VALUES (1)")
    config = config_for(db, routes=[{"rename": {"from": r".*\.(\w+)", "to": "$1"}}]) | {"views": {"v": {"from": "t"}}}
    config["sinks"] = {"out": {"from": "t", "url": f"http://{LOOPBACK}:{free_port()}"}}
    with Gateway(config).start() as gateway:
        gateway.read("t", 1)
        gateway.read("gone", 1)
        db.execute("DROP TABLE gone")
        gateway.settle(mysql)
        assert commit(gateway, "t", 1) == 0
        yield gateway
    db.drop()


def faults(schema, value):
    return [f"{error.json_path}: {error.message}" for error in Draft202012Validator(schema).iter_errors(value)]


def examples():
    """The YAML of the docs that is a configuration, or a part of one source's."""
    for page in [CHECKOUT / "README.md", *sorted(DOCS.rglob("*.md"))]:
        for number, text in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.S | re.M)):
            keys = yaml.safe_load(text)
            if not isinstance(keys, dict):
                continue
            if keys.keys() <= SCHEMA["properties"].keys():
                yield pytest.param(keys, id=f"{page.stem}-{number}")
            elif keys.keys() <= SOURCE_KEYS:
                yield pytest.param({"sources": {"shop": {"url": "${URL}"} | keys}}, id=f"{page.stem}-{number}")


def test_the_binary_serves_the_published_descriptions_and_they_are_well_formed(gateway):
    assert gateway.http("/v1/config/schema").json() == SCHEMA
    assert gateway.http("/v1/openapi.json").json() == OPENAPI
    Draft202012Validator.check_schema(SCHEMA)
    validate(OPENAPI)


@pytest.mark.parametrize("example", list(examples()))
def test_an_example_of_the_docs_fits_the_schema_and_the_binary_reads_it(example, gateway):
    # Asking for a version that does not exist ends the change once it is read, before any database is contacted.
    words = set(re.findall(r"\w+", str(example)))
    engine = "postgres" if {"slot", "publication", "schemas", "before"} & words else "mysql"
    url = "file:///var/log/app/*.log" if "file:" in str(example) else f"{engine}://cdc@{LOOPBACK}:{free_port()}/app"
    sources = {name: keys | {"url": "${URL}"} for name, keys in example.get("sources", {}).items()}
    assert faults(SCHEMA, example | {"sources": sources}) == []
    text = yaml.safe_dump(example | {"sources": sources})
    text = text.replace("${URL}", url)
    text = re.sub(r"(?<!\$)\$\{[\w:.-]+\}", "1" * 32, text)
    assert "the current version is 1" in apply(gateway, text, "--dry-run", "--if-version", 99, check=False).stderr


@pytest.mark.parametrize(
    "text",
    [
        "sources: {shop: {url: x, snapshot: nevr}}",
        "sources: {shop: {url: x, partitions: 0}}",
        "sources: {shop: {url: x, routes: [{flatten: {}, outbox: {}}]}}",
        "sources: {shop: {partitions: 1}}",
        "storage: {parquet_after: 10}",
        "views: {v: {from: t, were: x}}",
        "views: {v: {from: t, flatten: {topic_column: a}}}",
        "sources: {shop: {url: x, keys: {tables: a, columns: b}}}",
        "sources: {shop: {url: x, columns: {mask: [{columns: a, length: 65536}]}}}",
        "sources: {.shop: {url: x}}",
    ],
)
def test_the_schema_marks_an_error(text):
    assert faults(SCHEMA, yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "sources: {shop: {url: x, partitions: '${N}', snapshot: '${MODE}', tombstones: '${FLAG}', heartbeat: '${T}'}}",
        "sources: {shop: {url: x, password: 7, skip_operations: delete, tables: {include: a}, retention: , keys: }}",
        "sources: {shop: {url: x, tls: {mode: verify-full}, columns: {hash: [{columns: a, salt: b, algorithm: md5}]}}}",
        "views: {v: {from: t, format: avro, flatten: 'on', masks: {a: redact, b: '${MASK}', c: {first: 2}}}}",
        "x-anchors: [1]",
    ],
)
def test_the_schema_allows_the_freedoms_of_the_file(text):
    assert faults(SCHEMA, yaml.safe_load(text)) == []


def properties_in(value):
    """Every entry of every `properties`."""
    if isinstance(value, dict):
        yield from value.get("properties", {}).items()
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from properties_in(inner)


def test_every_key_has_a_description():
    assert [name for name, schema in properties_in(SCHEMA) if "description" not in schema] == []


def test_the_docs_and_the_schema_have_the_same_keys():
    known, documented = {name for name, _ in properties_in(SCHEMA)}, set()
    for page in DOCS.rglob("*.md"):
        for table in re.findall(r"^\| Key\b.*\n((?:\|.*\n)+)", page.read_text(), re.M):
            for cell in re.findall(r"^\|([^|]*)\|", table, re.M):
                documented |= {word for code in re.findall(r"`(.*?)`", cell) for word in re.findall(r"[a-z_]+", code)}
    assert len(documented) > 100 and documented - known == set()
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in DOCS.rglob("*.md"))))
    assert known - words == set()


def filled(path, topic="t"):
    values = {"name": "shop", "command": "resume", "topic": topic, "partition": 0, "offset": 0, "group": "raw"}
    return path.format(**values, sink="out", subject="s", version=1, id=1, guid=AVRO_GUID, file="index.html")


def test_every_route_and_method_of_the_binary_is_described_and_no_other(gateway):
    routing = [path.name for path in (CHECKOUT / "gateway/src/http").rglob("*.rs") if ".route(" in path.read_text()]
    assert routing == ["openapi.rs"], "a route is added only from its description"
    for path, operations in OPENAPI["paths"].items():
        for method in {"get", "post", "put", "delete", "patch"} - set(operations):
            assert gateway.http(filled(path), method.upper()).status == 405, (method, path)


def closed(schema):
    """The description leaves room for later fields. Today's answers must have none that it lacks."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if "properties" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | strict


def test_every_answer_has_the_form_that_is_described(gateway):
    bodies = {
        "apply": gateway.config | {"views": {}},
        "tearDownSource": {"dry_run": True},
        "applyPlaces": gateway.http(filled("/v1/groups/{group}/places", "t")).json(),
        "resetGroup": {"to": {"at": "earliest"}},
        **dict.fromkeys(("registerSchema", "lookUpSchema", "testSubject", "testVersion"), AVRO),
        **{name: {"compatibility": "FULL"} for name in ("setGlobalLevel", "setSubjectLevel")},
        **{name: {"mode": "READWRITE"} for name in ("setGlobalMode", "setSubjectMode")},
    }
    queries = {"apply": "?dry_run=true", "findOffsets": "?at=latest", "growTopic": "?count=2&yes=true"}
    queries["deleteTopic"] = "?yes=true"
    operations = [(method, path, it) for path, item in OPENAPI["paths"].items() for method, it in item.items()]
    order = ["put", "post", "get", "delete"]
    gateway.http("/subjects/s/versions", "POST", AVRO).json()
    gateway.http("/subjects/s/versions", "POST", {"schema": '["string"]'}).json()
    for method, path, operation in sorted(
        operations, key=lambda it: (order.index(it[0]), "subjects" in it[1], -len(it[1]))
    ):
        name = operation["operationId"]
        target = filled(path, "gone" if name == "deleteTopic" else "t")
        answer = gateway.http(target + queries.get(name, ""), method.upper(), bodies.get(name))
        assert answer.status == (404 if name == "showCluster" else 200), (name, answer)
        media, content = next(iter(operation["responses"]["200"]["content"].items()))
        if media.endswith("json"):
            schema = content["schema"] if answer.status == 200 else {"$ref": "#/components/schemas/Error"}
            assert faults(closed(schema | {"components": OPENAPI["components"]}), json.loads(answer.text)) == [], name
