"""SeaweedFS, as a real S3 server with one bucket."""

import contextlib
import json
import subprocess
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.cluster import LOOPBACK, TIMEOUT_S, free_port, wait_until
from harness.programs import installed

BUCKET = "backups"
ACCESS_KEY, SECRET_KEY = "warren-test", "warren-test-secret"
WRITE_ONLY_KEY = "warren-writer"


@dataclass(frozen=True)
class S3:
    endpoint: str
    files: str
    """The address of the bucket in SeaweedFS's own API, which needs no signature."""

    @property
    def variables(self) -> dict[str, str]:
        return {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}

    def _call(self, path: str, method: str = "GET", body: bytes | None = None) -> bytes:
        headers = {"Accept": "application/json", "Content-Type": "application/octet-stream"}
        request = urllib.request.Request(f"{self.files}/{path}", body, headers, method=method)
        with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
            return response.read()

    def put(self, key: str, body: bytes) -> None:
        self._call(key, "PUT", body)

    def names(self, folder: str) -> list[str]:
        return sorted(Path(entry["FullPath"]).name for entry in json.loads(self._call(f"{folder}/"))["Entries"] or [])

    def _is_up(self) -> bool:
        try:
            self.put("probe", b"up")
            urllib.request.urlopen(f"{self.endpoint}/healthz", timeout=TIMEOUT_S).close()
        except OSError:
            return False
        return True


@contextlib.contextmanager
def s3_server(directory: Path, host: str = LOOPBACK) -> Iterator[S3]:
    directory.mkdir(parents=True, exist_ok=True)
    rights = {ACCESS_KEY: ["Admin", "Read", "Write", "List"], WRITE_ONLY_KEY: ["Write"]}
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET_KEY}], "actions": actions}
        for key, actions in rights.items()
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.{port}": free_port() for part in parts for port in ("port", "port.grpc")}
    options = ports | {
        "dir": directory,
        "ip": host,
        "ip.bind": host,
        "s3.config": directory / "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
    }
    command = [installed("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    with (
        (directory / "log").open("wb") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as weed,
    ):
        try:
            s3 = S3(f"http://{host}:{ports['s3.port']}", f"http://{host}:{ports['filer.port']}/buckets/{BUCKET}")
            wait_until(s3._is_up, "SeaweedFS to serve", timeout_s=120)
            yield s3
        finally:
            weed.kill()
