"""The Helm chart against a real API server, and the binary on what the chart gives it."""

import re

import pytest
import yaml

from harness import Authority, logweir, wait_until
from harness.chart import CHART, Pod, Release, helm, render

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
