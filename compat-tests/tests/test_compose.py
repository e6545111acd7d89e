"""The Compose example, as far as it can be tried without a container engine."""

import json

import yaml

from harness import scratch_folder
from harness.cluster import leader_among
from harness.process import output_of
from harness.tools import CHECKOUT, tool

EXAMPLE = CHECKOUT / "examples" / "compose"


def test_the_examples_nodes_form_a_cluster_and_serve_its_table(pg_db, etcd, bucket, make_gateway):
    command = [tool("docker-compose"), "--file", EXAMPLE / "compose.yaml", "config", "--format", "json"]
    services = json.loads(output_of(command, scratch_folder("compose")))["services"]
    pg_db.execute((EXAMPLE / "orders.sql").read_text())

    nodes = []
    for service in (each for each in services.values() if "build" in each):
        # Only the addresses differ from the example's.
        config = yaml.safe_load((EXAMPLE / "logweir.yaml").read_text())
        number = service["environment"]["NODE"]
        outside = config.pop("listeners")["host"]
        mapping = service["ports"][0]
        assert outside["advertise"].replace("${NODE}", number) == f"{mapping['host_ip']}:{mapping['published']}"
        assert outside["listen"].endswith(f":{mapping['target']}")
        del config["advertise"], config["cluster"]["listen"]
        config["cluster"] |= etcd.cluster_keys()
        config["sources"]["shop"]["url"] = pg_db.url
        environment = {name: service["environment"][name] for name in ("NODE", "CLUSTER_SECRET")}
        nodes.append(make_gateway(config, bucket, environment).start())
        nodes[-1].node_id = int(number)

    leader_among(nodes)
    assert len(nodes) == 3
    for node in nodes:
        records = node.read("shop.public.orders", count=2)
        assert [record.after["item"] for record in records] == ["kettle", "teapot"]
