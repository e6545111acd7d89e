"""What users may and may not do, on every Kafka API and HTTP route."""

import struct
import subprocess

import pytest
from confluent_kafka import KafkaException
from confluent_kafka import admin as acl
from kafka.protocol import admin, consumer, metadata, producer, sasl

from harness import DEADLINE_SECONDS, Gateway, Reader, config_for, logweir
from harness.http import request
from harness.tools import tool
from kafka_logins import Connection, encoded, trusting
from kafka_requests import commit

PASSWORD = "every-user-password"
GROUP = "raw"
DENIED = {29, 30, 31, 53}


@pytest.fixture(scope="module")
def db(mysql):
    db = mysql.create_database()
    for table in ("orders", "order_lines", "salaries"):
        db.execute(f"CREATE TABLE {table} (id INT PRIMARY KEY); INSERT INTO {table} VALUES (1)")
    yield db
    db.drop()


@pytest.fixture(scope="module")
def gateway(db):
    acls = {
        "nobody": [],
        "billing": [{"allow": "read", "topics": db.topic("order") + "*", "groups": ["billing-*", "audit"]}],
        "viewer": [{"allow": "describe", "topics": "*", "cluster": True}],
    }
    users = {name: {"password": PASSWORD, "acls": granted} for name, granted in acls.items()}
    with Gateway(config_for(db)).secure(users).start() as gateway:
        for table in ("orders", "order_lines", "salaries"):
            gateway.read(db.topic(table), 1)
        assert commit(gateway, db.topic("salaries"), 1) == 0
        yield gateway


def connect(gateway, user=None):
    secure = gateway.sasl_ssl
    connection = Connection(secure.port, trusting(secure.authority))
    return connection.log_in(user, secure.password if user == secure.user else PASSWORD) if user else connection


MESSAGES = {
    request_class.API_KEY: (request_class, getattr(module, name.removesuffix("Request") + "Response"))
    for module in (admin, consumer, metadata, producer, sasl)
    for name, request_class in vars(module).items()
    if name.endswith("Request") and getattr(request_class, "API_KEY", None) is not None
}
# kafka-python lacks the new kinds of groups: each version's body, and where the answer has its error code.
BY_HAND = {
    68: lambda version: (b"\4raw\2m\0\0\0\5\0\0\0\0\0\1\1" + b"\0" * version + b"\0\1\0", 9),
    69: lambda _: (b"\2\4raw\0\0", 10),
    76: lambda _: (b"\4raw\2m\0\0\0\5\0\0\0", 9),
    77: lambda _: (b"\2\4raw\0\0", 10),
    78: lambda version: (b"\4raw\2m\0\0\0\5" + b"\0" * (18 + 2 * version) + b"\1\1\0", 9),
    79: lambda version: (b"\4raw\2m\0\0\0\5" + b"\0" * (version - 1) + b"\1\0", 9),
    90: lambda _: (b"\2\4raw\0\0\0", 15),
    91: lambda _: (b"\4raw\1\0", 9),
    92: lambda _: (b"\4raw\1\0", 9),
}
TRANSACTIONAL = {25, 26, 28}
BEFORE_LOGIN = {17: "SaslHandshake", 18: "ApiVersions", 36: "SaslAuthenticate"}
# As in Kafka. The first gives only the brokers' addresses, and the others leave out what the user may not see.
NO_PERMISSION_NEEDED = {60: "DescribeCluster", 16: "ListGroups", 66: "ListTransactions"}


def filled(message_class, version, values):
    """The keywords of a message that has one element in each array, and `values` in the fields of those names."""
    keywords = {}
    for name, field in message_class.fields.items():
        if field.for_version_q(version) and field.is_struct_array():
            keywords[name] = [field.data_class(**filled(field.data_class, version, values))]
        elif field.for_version_q(version) and name in values:
            keywords[name] = [values[name]] if field.is_array() else values[name]
    return keywords


def error_codes(value):
    if isinstance(value, dict):
        return {
            code
            for name, item in value.items()
            for code in ([item] if name.endswith("error_code") else error_codes(item))
        }
    return {code for item in value for code in error_codes(item)} if isinstance(value, list) else set()


def ask(connection, key, version, topic):
    """The error codes of a request about `topic` and the group, or `None` if the connection is closed."""
    if key in BY_HAND:
        body, at = BY_HAND[key](version)
        answer = connection.exchange(struct.pack(">hhihb", key, version, 1, -1, 0) + body)
        return answer and set(struct.unpack_from(">h", answer, at))
    request_class, response_class = MESSAGES[key]
    values = dict.fromkeys(["name", "topic", "topic_names", "resource_name"], topic.name)
    values |= dict.fromkeys(["group_id", "groups", "groups_names", "key", "coordinator_keys"], GROUP)
    values |= {"topic_id": topic.topic_id, "resource_type": 2, "acks": 1, "partition_indexes": 0, "records": b""}
    values |= {"transactional_id": "raw" if key in TRANSACTIONAL else None, "transactional_ids": "raw"}
    values |= {"session_epoch": -1, "partitions": 0, "v3_and_below_transactional_id": "raw", "topic_name": topic.name}
    keywords = filled(request_class, version, values)
    if key == admin.DeleteTopicsRequest.API_KEY and version >= 6:
        keywords["topics"][0].name = None
    answer = connection.exchange(encoded(request_class(version=version, **keywords)))
    return answer and error_codes(response_class.decode(answer, version=version, header=True).to_dict())


def advertised(gateway):
    with connect(gateway) as connection:
        apis = connection.call(metadata.ApiVersionsRequest(version=0), metadata.ApiVersionsResponse).api_keys
    return {api.api_key: range(api.min_version, api.max_version + 1) for api in apis}


def test_every_version_of_every_advertised_api_refuses_a_user_without_the_permission(gateway, db):
    wrong = []
    with connect(gateway, "root") as root, connect(gateway, "nobody") as nobody:
        (topic,) = [topic for topic in root.metadata().topics if topic.name == db.topic("salaries")]
        for key, versions in advertised(gateway).items():
            for version in () if key in BEFORE_LOGIN | NO_PERMISSION_NEEDED else versions:
                refused, allowed = ask(nobody, key, version, topic), ask(root, key, version, topic)
                # Before version 3, DescribeLogDirs has no error code of its own, and Kafka refuses by listing nothing.
                is_refused = refused == set() if key == 35 and version < 3 else refused and refused - {0} <= DENIED
                if not is_refused or refused == {0} or allowed & DENIED:
                    wrong.append((key, version, refused, allowed))
    assert not wrong, f"key, version, and the codes without and with the permission: {wrong}"


def test_every_advertised_api_but_those_of_the_login_closes_a_connection_that_has_not_logged_in(gateway):
    with connect(gateway, "root") as root:
        topic = root.metadata().topics[0]
    for key, versions in advertised(gateway).items():
        if key not in BEFORE_LOGIN:
            with connect(gateway) as stranger:
                assert ask(stranger, key, versions[-1], topic) is None, key


def test_lists_hold_only_what_the_user_may_see(gateway, db):
    def groups(connection):
        return [
            each.group_id
            for each in connection.call(admin.ListGroupsRequest(version=4), admin.ListGroupsResponse).groups
        ]

    assert commit(gateway, db.topic("salaries"), 1) == 0
    with (
        connect(gateway, "nobody") as nobody,
        connect(gateway, "billing") as billing,
        connect(gateway, "viewer") as viewer,
    ):
        assert (nobody.topics(), groups(nobody)) == ([], [])
        assert billing.topics() == [db.topic("order_lines"), db.topic("orders")]
        assert GROUP not in groups(billing)
        assert (len(viewer.topics()), GROUP in groups(viewer)) == (3, True)


def test_a_hidden_topic_looks_the_same_whether_or_not_it_exists(gateway, db):
    asked = [metadata.MetadataRequest.MetadataRequestTopic(name=db.topic(name)) for name in ("salaries", "absent")]
    with connect(gateway, "billing") as billing:
        topics = billing.call(metadata.MetadataRequest(version=12, topics=asked), metadata.MetadataResponse).topics
    assert [(topic.error_code, topic.topic_id, topic.partitions) for topic in topics] == [(29, None, [])] * 2


@pytest.mark.parametrize(
    ("group", "is_allowed"), [("billing-eu", True), ("audit", True), ("audit-2", False), ("billing", False)]
)
def test_kcat_consumes_only_in_a_group_that_a_name_or_a_prefix_allows(gateway, db, group, is_allowed):
    options = gateway.sasl_ssl.librdkafka(login=("billing", PASSWORD)) | {"auto.offset.reset": "earliest"}
    command = [tool("kcat"), *(f"-X{key}={value}" for key, value in options.items()), "-c1", "-G", group]
    result = subprocess.run([*command, db.topic("orders")], capture_output=True, timeout=DEADLINE_SECONDS, check=False)
    assert (b'"id":1' in result.stdout, b"no permission on this group" in result.stderr) == (is_allowed, not is_allowed)


def test_the_permission_to_describe_a_topic_does_not_read_it(gateway, db):
    options = gateway.sasl_ssl.librdkafka(login=("viewer", PASSWORD))
    with (
        Reader(gateway.sasl_ssl.broker, db.topic("orders"), 0, options, lambda: None) as reader,
        pytest.raises((AssertionError, KafkaException), match="AUTHORIZATION_FAILED"),
    ):
        reader.to_count(1)


def test_an_admin_client_sees_the_acls_of_the_file(gateway, db):
    client = acl.AdminClient(gateway.sasl_ssl.librdkafka())
    anyhow = (None, acl.AclOperation.ANY, acl.AclPermissionType.ANY)

    def describe(*resource_and_user):
        found = client.describe_acls(acl.AclBindingFilter(*resource_and_user, *anyhow)).result()
        return sorted(
            (each.principal, each.name, each.resource_pattern_type.name, each.operation.name) for each in found
        )

    kinds, patterns = acl.ResourceType, acl.ResourcePatternType
    assert describe(kinds.ANY, None, patterns.ANY, "User:billing") == [
        ("User:billing", "audit", "LITERAL", "READ"),
        ("User:billing", "billing-", "PREFIXED", "READ"),
        ("User:billing", db.topic("order"), "PREFIXED", "READ"),
    ]
    on_salaries = describe(kinds.TOPIC, db.topic("salaries"), patterns.MATCH, None)
    assert {user for user, *_ in on_salaries} == {"User:root", "User:viewer"}


def test_http_routes_need_their_permissions_and_health_routes_need_none(gateway, db):
    def statuses(path, method="GET", body=None):
        logins = [None, ("billing", "wrong"), *((user, PASSWORD) for user in ("nobody", "billing", "viewer"))]
        return [request(gateway.admin_port, path, method, body, login).status for login in logins]

    offset = "/v1/topics/{}/partitions/0/offsets/0"
    position = gateway.http(offset.format(db.topic("orders"))).json()["position"]
    assert statuses("/healthz") == statuses("/readyz") == [200] * 5
    assert statuses("/v1/sources") == statuses("/v1/sources/shop") == statuses("/metrics") == [401, 401, 403, 403, 200]
    assert statuses("/v1/sources/shop/snapshot", "POST", {}) == [401, 401, 403, 403, 403]
    assert statuses(offset.format(db.topic("orders"))) == [401, 401, 403, 200, 403]
    assert statuses(f"/v1/topics/{db.topic('salaries')}/offsets?position={position}") == [401, 401, 403, 403, 403]
    assert statuses("/no/such/route") == [401, 401, 404, 404, 404]


def test_commands_log_in_with_a_password_from_the_environment(gateway, db):
    def run(*arguments, password=PASSWORD):
        return logweir(*arguments, check=False, env={"LOGWEIR_PASSWORD": password})

    status = ("status", "--admin", gateway.admin)
    assert "shop" in run(*status, "--user", "viewer").stdout
    assert "lacks the permission `describe` on the cluster" in run(*status, "--user", "billing").stderr
    assert "LOGWEIR_PASSWORD" in run(*status).stderr

    secure = gateway.sasl_ssl
    tail = ("tail", db.topic("orders"), "--from-beginning", "-n1", "-b", secure.broker)
    tail += ("--tls-ca", secure.authority.certificate)
    assert '"id":1' in run(*tail, "--user", "billing").stdout
    assert "lacks the permission `read`" in run(*tail, "--user", "viewer").stderr
    assert "the user or the password is wrong" in run(*tail, "--user", "billing", password="other").stderr
    assert "LOGWEIR_PASSWORD" in run(*tail).stderr


def test_the_registry_extends_a_topics_permissions_to_its_subjects(gateway, db):
    def call(user, path, method="GET", body=None):
        return request(gateway.admin_port, path, method, body, user and (user, PASSWORD))

    own, other = (f"/subjects/{db.topic(table)}-value/versions" for table in ("orders", "salaries"))
    own_id = gateway.http(own, "POST", {"schema": '"int"'}).json()["id"]
    other_id = gateway.http(other, "POST", {"schema": '"long"'}).json()["id"]
    assert call(None, "/subjects").status == 401
    assert [call(user, "/subjects").json() for user in ("nobody", "billing")] == [[], [db.topic("orders") + "-value"]]
    assert [call("billing", path).status for path in (own, f"/schemas/ids/{own_id}", other)] == [200, 200, 403]
    assert call("billing", f"/schemas/ids/{other_id}").status in (403, 404)
    assert call("billing", own, "POST", {"schema": '"long"'}).status == 403
    assert call("billing", "/config", "PUT", {"compatibility": "NONE"}).status == 403
