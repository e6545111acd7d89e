"""The Helm chart against a real API server, and the binary on what the chart gives it."""

import json
import re
from contextlib import closing

import pytest
import yaml
from confluent_kafka import Consumer, TopicPartition

from harness import Authority, SteadyWrites, change_of, free_port, logweir, wait_until
from harness.chart import CHART, Pod, Release, helm, render
from harness.cluster import leader_among
from harness.prometheus import Prometheus

BUCKET = {"storage": {"url": "s3://changes"}, "replicaCount": 3}
MONITORING = {"monitoring": {part: {"enabled": True} for part in ("serviceMonitor", "alerts", "dashboard")}}
EXTERNAL = {"enabled": True, "advertise": "cdc-{id}.example.com:9094"}
VARIANTS = {
    "defaults": {},
    "open-on-ipv6": {"auth": {"enabled": False}, "bindAddress": "::", "persistence": {"existingClaim": "old"}},
    "autoscaled-with-tls": BUCKET
    | MONITORING
    | {
        "autoscaling": {"enabled": True},
        "tls": {"secretName": "tls", "clientAuth": "optional"},
        "external": EXTERNAL | {"annotations": {"dns": "cdc-{id}"}, "loadBalancerSourceRanges": ["192.0.2.0/24"]},
        "config": {"limits": {"fetch_memory_bytes": 104857600}},
    },
    "node-ports-on-etcd": BUCKET
    | {
        "cluster": {"coordinator": "etcd://127.0.0.1:2379", "etcd": {"user": "cdc", "password": "${POD_NAME}"}},
        "external": {"enabled": True, "type": "NodePort", "advertise": "${HOST_IP}:3000{id}"},
        "serviceAccount": {"name": "own", "annotations": {"role": "cdc"}},
        "podDisruptionBudget": {"maxUnavailable": "34%"},
        "podLabels": {"topology.kubernetes.io/zone": "a"},
        "tolerations": [{"operator": "Exists"}],
    },
}


@pytest.fixture(scope="module")
def api(kubernetes):
    """With the Prometheus Operator's two kinds, though not with its schemas of them."""
    path, group = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    for kind in ("ServiceMonitor", "PrometheusRule"):
        plural = f"{kind.lower()}s"
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
        created = kubernetes.http(path, "POST", {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
        assert created.status in (201, 409), created.text
        wait_until(lambda plural=plural: plural in kubernetes.http(f"/apis/{group}/v1").text, f"the kind {kind}")
    return kubernetes


@pytest.fixture
def release(api):
    release, authority = Release(api.create_namespace()), Authority()
    files = dict(zip(["tls.crt", "tls.key", "ca.crt"], [*authority.issue(), authority.certificate], strict=True))
    release.create_secret("tls", {name: path.read_text() for name, path in files.items()})
    return release


def capturing(release, database):
    """Values for one source, whose password is in a Secret."""
    password = database.url.rpartition("@")[0].rpartition(":")[2]
    release.create_secret("database", {"shop-password": password})
    source = {"url": database.url.replace(f":{password}@", "@"), "password": "${secret:shop-password}"}
    return {"secrets": ["database"], "sources": {"shop": source}}


def on(bucket):
    environment = [{"name": name, "value": value} for name, value in bucket.environment().items()]
    return {"storage": {"url": bucket.url}, "env": environment}


def selects(service, pod):
    return service["spec"]["selector"].items() <= pod.manifest["metadata"]["labels"].items()


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_api_server_and_the_binary_accept_what_the_chart_renders(variant, release, pg_db, cleanup):
    release.upgrade(VARIANTS[variant] | capturing(release, pg_db))

    pod = cleanup.enter_context(Pod(release, 0, keeps_addresses=True))
    assert "shop" in pod.cli("check", "--config", pod.write_config()).stdout
    assert pod.container["securityContext"]["readOnlyRootFilesystem"]
    for service in release.objects("services"):
        assert all(port["targetPort"] in pod.ports for port in service["spec"]["ports"])
        assert selects(service, pod) == (re.search(r"-external-[1-9]", service["metadata"]["name"]) is None)
    has_role = bool(release.objects("roles", "rbac.authorization.k8s.io/v1"))
    assert has_role == pod.manifest["spec"]["automountServiceAccountToken"] == (variant == "autoscaled-with-tls")
    schemas = release.namespace.server.http("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas").json()["items"]
    own = [each["spec"] for each in schemas if each["metadata"]["name"].startswith(f"{release.namespace.name}-")]
    assert [each["priorityLevelConfiguration"]["name"] for each in own] == ["leader-election"] * has_role


def test_the_longest_and_oddest_release_name_gives_valid_objects(api):
    release = Release(api.create_namespace(), "1." + "x" * 51)
    release.upgrade(BUCKET | MONITORING | {"external": EXTERNAL})
    # The controller adds a hash of 11 characters to it, in a label.
    assert len(release.stateful_set["metadata"]["name"]) <= 52
    release.admit_pod(2)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicaCount": 2}, "several replicas need a bucket"),
        ({"autoscaling": {"enabled": True}}, "several replicas need a bucket"),
        ({"replicaCount": 2, "storage": {"url": "/shared/folder"}}, "does not match pattern"),
        ({"replicas": 3}, "replicas.* not allowed"),
        ({"sources": {"shop": {"partitions": 2}}}, "url"),
        ({"config": {"listen": "0.0.0.0:1"}}, "config.listen is written by the chart"),
        ({"users": {"admin": {}}}, "the chart's own"),
        ({"ports": {"admin": 9092}}, "two of ports are the same"),
        (BUCKET | {"external": {"enabled": True, "advertise": "cdc:9094"}}, "needs {id}"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_reason(values, message):
    with pytest.raises(AssertionError, match=message):
        render(values)


def test_the_chart_passes_helms_linter_and_has_the_binarys_version():
    helm("lint", "--strict", values=BUCKET | MONITORING)
    version = logweir("--version").stdout.split()[-1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_one_node_on_a_volume_takes_a_new_view_from_an_upgrade_without_a_restart(release, pg_db, cleanup):
    pg_db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    values = capturing(release, pg_db)
    release.upgrade(values)
    template, secret = release.stateful_set["spec"]["template"], release.data("secrets", "cdc-logweir")
    pod = cleanup.enter_context(Pod(release, 0)).start()
    assert len(pod.read(pg_db.topic("t"), count=2)) == 2
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert pod.http(pod.container[probe]["httpGet"]["path"]).status == 200
    assert (pod.folder / "root/var/lib/logweir/bucket/logweir.bucket").exists()

    release.upgrade(values | {"views": {"second": {"from": pg_db.topic("t"), "where": "id = 2"}}})
    assert release.stateful_set["spec"]["template"] == template
    assert release.data("secrets", "cdc-logweir") == secret
    pod.write_config()
    wait_until(lambda: pod.http("/v1/topics/second").status == 200, "the view")
    assert [record.after for record in pod.read("second", count=1)] == [{"id": 2}]

    release.upgrade(values | {"config": {"fetch_compression": "lz4"}})
    assert release.stateful_set["spec"]["template"] != template


def test_three_pods_elect_and_fail_over_with_only_the_charts_permissions(release, db, bucket, cleanup):
    writes = SteadyWrites(db)
    release.upgrade(on(bucket) | {"replicaCount": 3, "tls": {"secretName": "tls"}} | capturing(release, db))
    pods = [cleanup.enter_context(Pod(release, index)).spawn() for index in range(3)]
    for pod in pods:
        pod.wait_until_ready()
    leader = leader_among(pods)

    others = [pod for pod in pods if pod is not leader]
    with others[0].reader(writes.topic) as reader:
        with writes:
            reader.to_count(10)
            leader.kill()
            leader_among(others)
            reader.to_count(len(writes.changes))
            leader.start()
            others[1].stop()
            leader_among([leader, others[0]])
        reader.to_count(len(writes.changes))
        assert [change_of(record) for record in reader.to_end()] == writes.changes
    assert not any("forbidden" in pod.log for pod in pods)

    namespace, token = release.namespace, release.namespace.issue_token("cdc-logweir")
    elsewhere = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
    for path in (namespace.path("secrets"), namespace.path("configmaps"), namespace.path("pods"), elsewhere):
        assert namespace.server.http(path, token=token).status == 403


def scrape_config(release, pod):
    """What the Prometheus Operator makes of the ServiceMonitor."""
    (monitor,) = release.objects("servicemonitors", "monitoring.coreos.com/v1")
    (endpoint,), wanted = monitor["spec"]["endpoints"], monitor["spec"]["selector"]["matchLabels"].items()
    (job,) = (each["metadata"] for each in release.objects("services") if wanted <= each["metadata"]["labels"].items())
    login = {part: release.data("secrets", ref["name"])[ref["key"]] for part, ref in endpoint["basicAuth"].items()}
    target = {"targets": [f"127.0.0.1:{pod.ports[endpoint['port']]}"], "labels": {"namespace": job["namespace"]}}
    return {"job_name": job["name"], "metrics_path": endpoint["path"], "basic_auth": login, "static_configs": [target]}


def test_prometheus_finds_data_for_every_panel_and_alert(release, pg_db, bucket, cleanup):
    pg_db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    sinks = {"out": {"from": [pg_db.topic("t")], "url": f"http://127.0.0.1:{free_port()}"}}
    release.upgrade(MONITORING | on(bucket) | capturing(release, pg_db) | {"sinks": sinks})
    pod = cleanup.enter_context(Pod(release, 0)).start()
    (alerts,), scrape = release.objects("prometheusrules", "monitoring.coreos.com/v1"), scrape_config(release, pod)
    prometheus = cleanup.enter_context(Prometheus(scrape, alerts["spec"]))
    pod.read(pg_db.topic("t"), count=1)
    with closing(Consumer({"bootstrap.servers": pod.broker, "group.id": "billing", **pod.login})) as consumer:
        consumer.commit(offsets=[TopicPartition(pg_db.topic("t"), 0, 0)], asynchronous=False)

    (dashboard,) = release.data("configmaps", "cdc-logweir-dashboard").values()
    dashboard = re.sub(r"\$__\w+", "5m", dashboard).replace("$job", scrape["job_name"]).replace("$namespace", ".*")
    panels = [target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
    rules = [rule["expr"] for group in alerts["spec"]["groups"] for rule in group["rules"]]
    series = [selector for rule in rules for selector in re.findall(r"\w+\{.*?\}", rule)]
    assert panels and len(series) >= len(rules)

    def empty():
        return [query for query in panels + series if not prometheus.query(query)]

    wait_until(lambda: not empty(), lambda: f"data for {empty()}")
    pod.kill()
    wait_until(lambda: prometheus.query('ALERTS{alertname="LogweirDown"}'), "the alert")
