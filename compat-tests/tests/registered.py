"""Confluent's own readers of records that name a schema, and its Protobuf classes as an oracle."""

import base64
import json
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from harness import Gateway, Record, scratch_folder
from harness.java import compiled, jars, java_command
from harness.tools import CHECKOUT

_LIBRARIES = [
    *("kafka-clients-*", "connect-*", "slf4j-api-*", "jackson-*", "guava-*", "failureaccess-*", "common-*", "avro-*"),
    *("kafka-connect-protobuf-*", "kafka-protobuf-*", "kafka-schema-*", "protobuf-java-*", "proto-google-common-*"),
    *("wire-*", "kotlin-*", "okio-*", "swagger-annotations-*", "jakarta.ws.*", "commons-compress-*"),
]
# Confluent's class loads these when it starts, and the jars have a release of Google's types from before them.
_LACKING = ["DateTime", "Decimal", "Interval", "Month", "PhoneNumber"]
_STAND_IN = """package com.google.type;
public class %sProto {
    public static com.google.protobuf.Descriptors.FileDescriptor getDescriptor() { return DateProto.getDescriptor(); }
}"""


def _stand_ins(libraries: list[Path]) -> Iterator[Path]:
    for name in _LACKING:
        source = scratch_folder("protobuf") / f"{name}Proto.java"
        source.write_text(_STAND_IN % name)
        yield compiled(source, libraries)


def ask_confluent(question: str, jobs: list[Any]) -> Any:
    given, results = (scratch_folder("protobuf") / name for name in ("given", "results"))
    given.write_text(json.dumps(jobs))
    libraries = jars(*_LIBRARIES)
    libraries += list(_stand_ins(libraries))
    classes = compiled(CHECKOUT / "compat-tests" / "pipelines" / "Protobuf.java", libraries)
    subprocess.run([*java_command(classes, *libraries), "Protobuf", question, given, results], check=True)
    return json.loads(results.read_text(encoding="utf-8"))


def client(gateway: Gateway) -> Any:
    return SchemaRegistryClient({"url": f"http://{gateway.admin}"})


def message_class(*files: Any, name: str | None = None) -> Any:
    """Of the last file, as `protoc` would generate it. Without a name, its first message."""
    pool: Any = descriptor_pool.DescriptorPool()

    def add(file: Any) -> Any:
        for known in (path for path in file.dependency if path.startswith(("google/", "confluent/"))):
            serialized = descriptor_pool.Default().FindFileByName(known).serialized_pb
            add(descriptor_pb2.FileDescriptorProto.FromString(serialized))
        return pool.AddSerializedFile(file.SerializeToString())

    last = [add(file) for file in files][-1]
    descriptor = pool.FindMessageTypeByName(name) if name else next(iter(last.message_types_by_name.values()))
    return message_factory.GetMessageClass(descriptor)


def plain(value: Any) -> Any:
    """A message as a dictionary, with `None` for a field that can be absent and is."""
    if hasattr(value, "DESCRIPTOR"):
        absent = {it.name for it in value.DESCRIPTOR.fields if it.has_presence and not value.HasField(it.name)}
        return {
            it.name: None if it.name in absent else plain(getattr(value, it.name)) for it in value.DESCRIPTOR.fields
        }
    return value if isinstance(value, str | bytes | int | float) else [plain(item) for item in value]


def decode(gateway: Gateway, record: Record, field: Any = MessageField.VALUE) -> Any:
    """The record's key or value, by the deserializer for its schema's type."""
    raw = record.raw_key if field == MessageField.KEY else record.raw_value
    if raw is None:
        return None
    header = dict(record.headers).get(f"__{field.value}_schema_id")
    path = f"guids/{uuid.UUID(bytes=header[1:17])}" if header else f"ids/{int.from_bytes(raw[1:5])}"
    schema = gateway.http(f"/schemas/{path}?format=serialized").json()
    context = SerializationContext(record.topic, field, list(record.headers))
    match schema.get("schemaType"):
        case "JSON":
            return JSONDeserializer(None, schema_registry_client=client(gateway))(raw, context)
        case "PROTOBUF":
            file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(schema["schema"]))
            return plain(ProtobufDeserializer(message_class(file), {}, client(gateway))(raw, context))
        case _:
            return AvroDeserializer(client(gateway))(raw, context)
