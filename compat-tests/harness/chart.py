"""The Helm chart, installed into a real API server, and its pods as local processes."""

import base64
import json
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from harness.gateway import Gateway
from harness.http import Response, request
from harness.kubernetes import Namespace
from harness.process import LOOPBACK, free_port, output_of, scratch_folder
from harness.tools import CHECKOUT, tool
from harness.topics import Reader

CHART = CHECKOUT / "charts" / "logweir"
_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"

Object = dict[str, Any]


def helm(command: str, *arguments: str | Path, values: Mapping[str, Any]) -> str:
    home = scratch_folder("helm")
    (home / "values.json").write_text(json.dumps(values))
    return output_of([tool("helm"), command, *arguments, CHART, "--values", home / "values.json"], home)


def render(values: Mapping[str, Any]) -> list[Object]:
    return [each for each in yaml.safe_load_all(helm("template", "cdc", values=values)) if each]


class Release:
    """Installed by the first `upgrade`."""

    def __init__(self, namespace: Namespace, name: str = "cdc") -> None:
        self.namespace = namespace
        self.name = name

    def upgrade(self, values: Mapping[str, Any]) -> None:
        server = self.namespace.server
        flags = [
            f"--kube-apiserver=https://{LOOPBACK}:{server.port}",
            f"--kube-ca-file={server.authority.certificate}",
            f"--kube-token={server.admin_token}",
            f"--namespace={self.namespace.name}",
        ]
        helm("upgrade", "--install", *flags, self.name, values=values)

    def objects(self, plural: str, api_version: str = "v1") -> list[Object]:
        path = f"{self.namespace.path(plural, api_version)}?labelSelector=app.kubernetes.io/instance%3D{self.name}"
        return list(self.namespace.server.http(path).json()["items"])

    @property
    def stateful_set(self) -> Object:
        (only,) = self.objects("statefulsets", "apps/v1")
        return only

    def create_secret(self, name: str, data: Mapping[str, str]) -> None:
        secret = {"metadata": {"name": name}, "stringData": data}
        self.namespace.server.http(self.namespace.path("secrets"), "POST", secret).json()

    def data(self, plural: str, name: str) -> dict[str, str]:
        """The content of a ConfigMap or a Secret."""
        data: dict[str, str] = self.namespace.server.http(f"{self.namespace.path(plural)}/{name}").json()["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()} if plural == "secrets" else data

    def admit_pod(self, index: int) -> Object:
        """The pod that the StatefulSet's controller would create, as the API server admits it."""
        owner = self.stateful_set
        pod, name = owner["spec"]["template"], f"{owner['metadata']['name']}-{index}"
        pod["metadata"]["name"] = name
        pod["metadata"]["labels"] |= {
            "apps.kubernetes.io/pod-index": str(index),
            "statefulset.kubernetes.io/pod-name": name,
        }
        for claim in (template["metadata"]["name"] for template in owner["spec"].get("volumeClaimTemplates", [])):
            pod["spec"]["volumes"].append({"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}"}})
        return dict(self.namespace.server.http(f"{self.namespace.path('pods')}?dryRun=All", "POST", pod).json())


class Pod(Gateway):
    """Does the kubelet's part: sets the container's variables, and fills its mounts, which move into a folder.

    `keeps_addresses` is for a pod that is not started. Otherwise its addresses become loopback ones with free ports.
    """

    def __init__(self, release: Release, index: int, keeps_addresses: bool = False) -> None:
        super().__init__({})
        self.release = release
        self.node_id = index
        self.manifest = release.admit_pod(index)
        (self.container,) = self.manifest["spec"]["containers"]
        own = {"kafka": self.port, "admin": self.admin_port}
        self.ports = {port["name"]: own.get(port["name"]) or free_port() for port in self.container["ports"]}
        self._keeps_addresses = keeps_addresses
        self.env = {variable["name"]: self._value(variable) for variable in self.container["env"]}
        self.env |= {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": str(release.namespace.port)}
        self.config = yaml.safe_load(self.write_config().read_text())

    def write_config(self) -> Path:
        """Also brings a running pod's mounts up to date."""
        volumes = {volume["name"]: volume for volume in self.manifest["spec"]["volumes"]}
        for mount in self.container["volumeMounts"]:
            folder = Path(self._moved(mount["mountPath"]))
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in self._files(volumes[mount["name"]]).items():
                (folder / "..new").write_text(self._localised(content) if name == "logweir.yaml" else content)
                (folder / "..new").replace(folder / name)
        command, flag, path = self.container["args"]
        assert (command, flag) == ("run", "--config")
        return Path(self._moved(path))

    def http(self, path: str, method: str = "GET", body: object = None) -> Response:
        password = self.env.get("LOGWEIR_PASSWORD")
        tls = ssl.create_default_context(cafile=self._ca) if self._ca else None
        return request(self.admin_port, path, method, body, ("admin", password) if password else None, tls)

    def reader(self, topic: str, offset: int | None = None, options: Mapping[str, Any] | None = None) -> Reader:
        return super().reader(topic, offset, {**self.login, **(options or {})})

    @property
    def login(self) -> dict[str, str]:
        """librdkafka's settings for the user `admin`."""
        user = {"sasl.mechanism": "PLAIN", "sasl.username": "admin", "sasl.password": self.env["LOGWEIR_PASSWORD"]}
        tls = {"security.protocol": "SASL_SSL", "ssl.ca.location": self._ca} if self._ca else {}
        return {"security.protocol": "SASL_PLAINTEXT", **user, **tls}

    @property
    def _ca(self) -> str | None:
        return self.config["admin_tls"]["cert"].replace("tls.crt", "ca.crt") if "admin_tls" in self.config else None

    def _moved(self, text: str) -> str:
        mounts = "|".join(re.escape(mount["mountPath"]) for mount in self.container["volumeMounts"])
        return re.sub(mounts, lambda path: f"{self.folder}/root{path[0]}", text)

    def _localised(self, text: str) -> str:
        if not self._keeps_addresses:
            text = re.sub(r"\$\{POD_NAME\}\.[\w.-]+", "localhost", text).replace("0.0.0.0", LOOPBACK)
            ports = {str(port["containerPort"]): self.ports[port["name"]] for port in self.container["ports"]}
            text = re.sub(rf':({"|".join(ports)})"', lambda port: f':{ports[port[1]]}"', text)
        # The binary looks for these at their usual path, which a test cannot write to.
        token, ca = (self._moved(f"{_SERVICE_ACCOUNT}/{name}") for name in ("token", "ca.crt"))
        keys = {"token_file": token, "ca": ca, "namespace": self.release.namespace.name}
        coordinator = '  coordinator: "kubernetes"\n'
        return self._moved(text).replace(coordinator, f"{coordinator}  kubernetes: {json.dumps(keys)}\n")

    def _value(self, variable: Object) -> str:
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            return self.release.data("secrets", secret["name"])[secret["key"]]
        if field := source.get("fieldRef", {}).get("fieldPath"):
            metadata = self.manifest["metadata"]
            if label := re.fullmatch(r"metadata\.labels\['(.*)'\]", field):
                return str(metadata["labels"].get(label[1], ""))
            return str({"metadata.name": metadata["name"], "status.podIP": LOOPBACK, "status.hostIP": LOOPBACK}[field])
        return self._moved(variable["value"])

    def _files(self, volume: Object) -> dict[str, str]:
        namespace = self.release.namespace
        files: dict[str, str] = {}
        for source in volume.get("projected", {}).get("sources", [volume]):
            if "serviceAccountToken" in source:
                token = namespace.issue_token(self.manifest["spec"]["serviceAccountName"])
                return {"token": token, "ca.crt": namespace.server.authority.certificate.read_text()}
            if config := source.get("configMap"):
                files |= self.release.data("configmaps", config["name"])
            if secret := source.get("secret"):
                files |= self.release.data("secrets", secret.get("secretName") or secret["name"])
        return files
