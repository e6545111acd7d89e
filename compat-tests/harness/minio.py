"""A real MinIO server on a free loopback port, and a bucket in it."""

import io
import itertools
import shutil
from pathlib import Path

import minio
from minio.error import S3Error

from harness.http import request
from harness.process import LOOPBACK, Child, bare_environment, free_port, scratch_folder
from harness.resource import Resource
from harness.tools import tool
from harness.waiting import wait_until

ACCESS_KEY = "logweir-tests"
SECRET_KEY = "minio-s3cret-key"
REGION = "us-east-1"

_bucket_numbers = itertools.count(1)


class Minio(Resource):
    """A started server, which keeps its port and objects across `kill` and `start`."""

    def __init__(self) -> None:
        self.folder = scratch_folder("minio")
        self.log_file = self.folder / "server.log"
        self.port = free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.client = minio.Minio(
            self.address, access_key=ACCESS_KEY, secret_key=SECRET_KEY, secure=False, region=REGION
        )
        self.start()

    def start(self) -> None:
        environment = bare_environment(self.folder) | {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_PROMETHEUS_AUTH_TYPE": "public",
            "MINIO_API_ODIRECT": "off",
        }
        command = [str(tool("minio")), "server", "--quiet", "--address", self.address, str(self.folder / "data")]
        self.process = Child(command, self.log_file, environment)
        wait_until(self._answers, "MinIO to start")

    def kill(self) -> None:
        self.process.kill()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def create_bucket(self) -> "Bucket":
        bucket = Bucket(self, f"bucket{next(_bucket_numbers)}")
        self.client.make_bucket(bucket.name)
        return bucket

    def requests(self, operation: str = "") -> int:
        """How many S3 requests it has served since it started: all, or those of one operation such as `PutObject`."""
        return self._counter("minio_api_requests_total", f'name="{operation}"' if operation else "")

    def bytes_sent(self) -> int:
        return self._counter("minio_api_requests_traffic_sent_bytes", "")

    def _counter(self, name: str, label: str) -> int:
        lines = request(self.port, "/minio/metrics/v3/api/requests").text.splitlines()
        return sum(int(float(line.split()[-1])) for line in lines if line.startswith(name + "{") and label in line)

    def _answers(self) -> bool:
        self.process.expect_running()
        try:
            # The health routes answer before S3 requests do.
            return request(self.port, "/minio/health/cluster").status == 200 and self.client.list_buckets() is not None
        except (OSError, S3Error):
            return False


class Bucket:
    """An S3 bucket. `url` is a value for `storage.url`."""

    def __init__(self, server: Minio, name: str) -> None:
        self.server = server
        self.name = name
        self.url = f"s3://{name}"

    def environment(self, port: int | None = None) -> dict[str, str]:
        """What a gateway needs to reach the bucket. Give `port` to go through a proxy."""
        return {
            "AWS_ENDPOINT": f"http://{LOOPBACK}:{port or self.server.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
        }

    def objects(self, prefix: str = "") -> dict[str, int]:
        """The size of each object, by key."""
        listing = self.server.client.list_objects(self.name, prefix=prefix, recursive=True)
        return {entry.object_name: entry.size or 0 for entry in listing if entry.object_name}

    def get(self, key: str) -> bytes:
        return self.server.client.get_object(self.name, key).data

    def put(self, key: str, content: bytes) -> None:
        self.server.client.put_object(self.name, key, io.BytesIO(content), len(content))

    def delete(self, key: str) -> None:
        self.server.client.remove_object(self.name, key)

    def download(self, prefix: str = "") -> Path:
        """A local copy with the same layout, for DuckDB or pyarrow to read."""
        folder = scratch_folder("download")
        for key in self.objects(prefix):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(self.get(key))
        return folder
