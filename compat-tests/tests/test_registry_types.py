"""Protobuf, JSON Schema and GUIDs in the registry."""

import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, text_format

from harness import logweir
from harness.http import request
from registered import ask_confluent, client, message_class

ITEM = """name: "item.proto" package: "shop" syntax: "proto3" dependency: "google/type/money.proto"
    message_type { name: "Item" field { name: "price" number: 1 type_name: ".google.type.Money" } }"""
ORDER = """name: "order.proto" package: "shop" syntax: "proto3" dependency: "item.proto"
    message_type { name: "Order"
        nested_type { name: "Line" field { name: "item" number: 1 type_name: ".shop.Item" } } }"""
ORDER_TEXT = """syntax = "proto3"; package shop; import "item.proto";
    // As Java sends it.
    message Order { message Line { Item item = 1; } }"""
# The bodies of a message. Each is compared with each.
BODIES = [
    *(f"{kind} a = 1;" for kind in ("int32", "uint64", "bool", "sint32", "fixed32", "sfixed32", "float", "double")),
    *(
        "",
        "string a = 1;",
        "bytes b = 1;",
        "repeated string a = 1;",
        "optional int32 a = 1;",
        "int32 a = 1; int32 b = 2;",
    ),
    *("E a = 1; enum E { X = 0; }", "N a = 1; message N { int32 n = 1; }", "N a = 1; message N { string n = 1; }"),
    *("O a = 1; message O { int32 n = 1; }", "map<string, int32> a = 1;", "map<string, string> a = 1;"),
    *("oneof o { int32 a = 1; }", "oneof o { int32 a = 1; int32 b = 2; }", "oneof o { string a = 1; int32 c = 3; }"),
    "google.protobuf.Timestamp a = 1;",
]


@pytest.fixture
def gateway(start_gateway):
    return start_gateway({"sources": {}})


def post(gateway, path, kind, schema, **more):
    text = schema if isinstance(schema, str) else json.dumps(schema)
    return gateway.http(path, "POST", {"schemaType": kind, "schema": text, **more})


def proto(body, syntax="proto3"):
    return f'syntax = "{syntax}"; import "google/protobuf/timestamp.proto"; message M {{ {body} }}'


def conflicts(gateway, subject, kind, schema):
    return post(gateway, f"/compatibility/subjects/{subject}/versions?verbose=true", kind, schema).json()["messages"]


@pytest.mark.parametrize("settings", [{}, {"schema.id.serializer": header_schema_id_serializer}])
def test_a_descriptor_and_its_text_have_one_id_that_outlasts_a_kill_and_an_import(gateway, start_gateway, settings):
    files = [text_format.Parse(text, descriptor_pb2.FileDescriptorProto()) for text in (ITEM, ORDER)]
    line = message_class(*files, name="shop.Order.Line")
    sent, context = line(item={"price": {"units": 3}}), SerializationContext("t", MessageField.VALUE, [])
    data = ProtobufSerializer(line, client(gateway), settings)(sent, context)

    gateway.kill()
    new = start_gateway({"sources": {}})
    logweir("import-registry", f"http://{gateway.start().admin}", "--admin", new.admin)

    assert new.http("/schemas").json() == gateway.http("/schemas").json()
    assert ProtobufDeserializer(line, {}, client(new))(data, context) == sent
    references = [{"name": "item.proto", "subject": "item.proto", "version": 1}]
    found = post(new, "/subjects/t-value", "PROTOBUF", ORDER_TEXT, references=references).json()
    assert (found["schemaType"], ".shop.Item item = 1;" in found["schema"]) == ("PROTOBUF", True)
    serialized = new.http(f"/schemas/guids/{found['guid']}?format=serialized").json()["schema"]
    assert descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(serialized)).dependency == ["item.proto"]
    assert "add a reference" in post(new, "/subjects/u/versions", "PROTOBUF", ORDER_TEXT).text


def test_protobuf_is_compatible_where_confluent_says_so(gateway):
    for index, body in enumerate(BODIES):
        post(gateway, f"/subjects/s{index}/versions", "PROTOBUF", proto(body)).json()
    pairs = [(index, old, new) for index, old in enumerate(BODIES) for new in BODIES]

    theirs = ask_confluent("compare", [(proto(old), proto(new)) for _, old, new in pairs])

    ours = [not conflicts(gateway, f"s{index}", "PROTOBUF", proto(new)) for index, _, new in pairs]
    assert [pair[1:] for pair, own, expected in zip(pairs, ours, theirs, strict=True) if own != expected] == []


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def test_a_conflict_says_where_and_why_at_every_level(gateway):
    text, number = {"type": "string"}, {"type": "number"}
    opened, patterned = {"additionalProperties": True}, {"patternProperties": {"^a": text}}
    for index, (level, versions, new, expected) in enumerate(
        [
            ("BACKWARD", [closed()], closed(a=text), None),
            ("BACKWARD", [closed() | opened], closed(a=text) | opened, "#/properties/a, it is added to an open"),
            ("FORWARD", [closed() | opened], closed(a=text) | opened, None),
            ("FULL", [closed()], closed(a=text), "#/properties/a, it is removed from a closed"),
            ("BACKWARD", [closed()], closed(a=text) | {"required": ["a"]}, "has become required"),
            ("BACKWARD", [closed()], closed(a=text | {"default": ""}) | {"required": ["a"]}, None),
            ("BACKWARD", [closed(ab=text)], closed() | patterned, None),
            ("BACKWARD", [closed(ab=number)], closed() | patterned, "a number cannot be read as a string"),
            ("BACKWARD", [{"type": "integer"}], {"type": ["null", "number"]}, None),
            ("BACKWARD", [{"oneOf": [text, number]}], {"oneOf": [text]}, "`oneOf` has fewer branches"),
            ("BACKWARD", [{"items": text}], {"items": text | {"maxLength": 1}}, "#/items, `maxLength` is added"),
            ("BACKWARD", [{"enum": [1, 2]}], {"enum": [2, 3]}, "`enum` lacks 1"),
            ("FORWARD", [{"enum": [1, 2]}], {"enum": [2]}, None),
            ("BACKWARD", [proto("int32 a = 1;"), proto("")], proto("string a = 1;"), None),
            ("FULL_TRANSITIVE", [proto("int32 a = 1;"), proto("")], proto("string a = 1;"), "in M, the field 1 (`a`)"),
            ("FORWARD_TRANSITIVE", [proto("")], proto("message N {}"), "the message M.N is removed"),
            ("BACKWARD", [proto("", "proto2")], proto("required int32 a = 1;", "proto2"), "is required"),
            ("BACKWARD", [proto("optional int32 a = 1;")], proto("repeated int32 a = 1;"), "label has changed"),
            ("BACKWARD", [proto("")], text, "PROTOBUF cannot be read as JSON"),
            ("NONE", [proto("")], text, None),
        ]
    ):
        gateway.http(f"/config/s{index}", "PUT", {"compatibility": level}).json()
        for schema in [*versions, new]:
            answer = post(
                gateway, f"/subjects/s{index}/versions", "PROTOBUF" if isinstance(schema, str) else "JSON", schema
            )
        assert (answer.status, (expected or "") in answer.text) == (409 if expected else 200, True), (index, answer)


def test_a_ref_names_a_registered_schema_and_is_never_fetched(gateway):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/item.json"
        order = {"title": "Order", "type": "object", "properties": {"item": {"$ref": address}}}
        refusal = post(gateway, "/subjects/t-value/versions", "JSON", order)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert (refusal.status, "add a reference" in refusal.text) == (422, True)

    for kind in ("integer", "number"):
        post(gateway, "/subjects/item/versions", "JSON", {"type": kind}).json()
    schema = Schema(json.dumps(order), "JSON", [SchemaReference(address, "item", 2)])
    context = SerializationContext("t", MessageField.VALUE)
    data = JSONSerializer(schema, client(gateway))({"item": 1.5}, context)

    assert JSONDeserializer(None, schema_registry_client=client(gateway))(data, context) == {"item": 1.5}
    narrower = [{"name": address, "subject": "item", "version": 1}]
    assert "#/properties/item" in post(gateway, "/subjects/t-value/versions", "JSON", order, references=narrower).text


@pytest.mark.parametrize(
    ("kind", "spellings"),
    [
        ("JSON", [{"type": "string", "title": "a"}, {"title": "a", "type": "string"}]),
        ("PROTOBUF", [proto("int32 b = 2; int32 a = 1;"), proto("int32 a = 1; int32 b = 2;")]),
    ],
)
def test_order_counts_unless_the_query_or_the_config_normalizes(gateway, kind, spellings):
    def ids(path):
        return {post(gateway, path, kind, schema).json()["id"] for schema in spellings}

    gateway.http("/config/set", "PUT", {"normalize": True}).json()
    gateway.restart()

    assert gateway.http("/config/set").json() == {"compatibilityLevel": "BACKWARD", "normalize": True}
    assert len(ids("/subjects/plain/versions")) == 2
    assert (
        len(ids("/subjects/asked/versions?normalize=true") | ids("/subjects/set/versions") | ids("/subjects/set")) == 1
    )


def test_a_guid_takes_the_permission_that_its_id_does(make_gateway):
    reader = {"password": "a-readers-password", "acls": [{"allow": "read", "topics": "t"}]}
    gateway = make_gateway({"sources": {}}).secure({"reader": reader}).start()
    guids = [post(gateway, f"/subjects/{it}-value/versions", "JSON", {"title": it}).json()["guid"] for it in "tu"]

    paths = [f"/schemas/guids/{guid}" for guid in [*guids, "0" * 32, "none"]]
    statuses = [request(gateway.admin_port, path, "GET", None, ("reader", reader["password"])).status for path in paths]

    assert statuses == [200, 403, 404, 404]
    assert gateway.http("/schemas/types").json() == ["JSON", "PROTOBUF", "AVRO"]


def test_every_node_gives_a_schema_by_its_guid_as_soon_as_one_has_registered_it(start_cluster):
    nodes = start_cluster({"sources": {}}).nodes
    for index, node in enumerate(nodes):
        schema = proto(f"int32 b = {index + 2}; int32 a = 1;")
        guid = post(node, "/subjects/s/versions?normalize=true", "PROTOBUF", schema).json()["guid"]
        assert all("a = 1;\n  int32 b" in it.http(f"/schemas/guids/{guid}").json()["schema"] for it in nodes)


def test_an_import_keeps_a_guid_and_goes_on_past_a_protobuf_schema_that_it_refuses(gateway):
    guid = "00000000-0000-0000-0000-000000000007"
    answers = {
        "/subjects": ["edition", "kept"],
        "/subjects/edition/versions/1": {"id": 1, "schemaType": "PROTOBUF", "schema": 'edition = "2023";'},
        "/subjects/kept/versions/1": {"id": 2, "schemaType": "JSON", "schema": "{}", "guid": guid},
        **{f"/subjects/{subject}/versions": [1] for subject in ("edition", "kept")},
    }

    class OldRegistry(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path.partition("?")[0])
            self.send_response(200 if answer else 404)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), OldRegistry) as old:
        threading.Thread(target=old.serve_forever, args=[0.02]).start()
        result = logweir(
            "import-registry", f"http://127.0.0.1:{old.server_port}", "--admin", gateway.admin, check=False
        )
        old.shutdown()

    assert (result.returncode, "cannot import version 1 of edition" in result.stderr) == (1, True)
    assert gateway.http(f"/schemas/guids/{guid}").json()["schema"] == "{}"
