"""A real S3-compatible server, SeaweedFS, on loopback."""

import json
import subprocess
import uuid
from contextlib import suppress

import httpx
import pytest

from stepwell.blobs.s3 import S3Storage
from stepwell.core.errors import StepwellError
from tests.support.programs import free_port, require_program, wait_until

KEY, SECRET = "tester", "not-a-secret"


class S3Server:
    def __init__(self, folder):
        self.port, self._folder = free_port(), folder
        identity = {
            "name": KEY,
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def url(self, *, secret=SECRET, bucket="tests", port=None):
        """A prefix of its own. With a key in it, the client never asks the machine for a role."""
        endpoint = f"http://127.0.0.1:{port or self.port}"
        return f"s3://{KEY}:{secret}@{bucket}/{uuid.uuid4().hex}?endpoint={endpoint}"

    def __enter__(self):
        filer = free_port()
        ports = {"master": free_port(), "volume": free_port(), "filer": filer, "s3": self.port}
        command = [
            *(require_program("weed"), "server", "-s3", "-dir=.", "-s3.config=s3.json"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"-{name}.port={port}" for name, port in ports.items()),
            *(f"-{name}.port.grpc={free_port()}" for name in ports),
            *("-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=512", "-volume.max=32"),
        ]
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)

        def takes_objects():
            with suppress(httpx.TransportError, StepwellError):
                httpx.post(f"http://127.0.0.1:{filer}/buckets/tests/", trust_env=False)
                S3Storage(self.url()).write("probe/probe", [b"probe"], 5)
                return True
            return False

        try:
            wait_until(takes_objects, "SeaweedFS")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(params=["folder", "s3"])
def blob_url(request, tmp_path_factory):
    """An empty blob store of each kind."""
    if request.param == "s3":
        return request.getfixturevalue("s3_server").url()
    return tmp_path_factory.mktemp("blobs").as_uri()
