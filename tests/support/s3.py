"""A real S3-compatible server for tests: SeaweedFS on loopback."""

import json
import secrets
import signal
import uuid
from contextlib import suppress
from functools import cached_property

import httpx
from obstore.exceptions import BaseError
from obstore.store import S3Store
lazy import boto3

from clonespot.local import ports, supervisor
from clonespot.local.install import install_packages
from tests.support.stack import send_signal, wait_until

COMPONENTS = ("master", "volume", "filer", "s3")


class SeaweedServer:
    def __init__(self, directory):
        self._ports = {name: ports.find_free_port() for name in COMPONENTS}
        secret_key = secrets.token_hex(16)
        identities = [
            {
                "name": name,
                "credentials": [{"accessKey": name, "secretKey": secret_key}],
                "actions": actions,
            }
            for name, actions in (("admin", ["Admin"]), ("reader", ["Read", "List"]))
        ]
        (directory / "s3.json").write_text(json.dumps({"identities": identities}))
        options = {
            "dir": directory,
            "ip": ports.LOOPBACK,
            "ip.bind": ports.LOOPBACK,
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 50,
            "volume.minFreeSpace": "10MiB",
            "s3": "true",
            "s3.config": directory / "s3.json",
            "s3.port.iceberg": 0,
        }
        for name, port in self._ports.items():
            options |= {f"{name}.port": port, f"{name}.port.grpc": ports.find_free_port()}
        command = [str(install_packages("seaweedfs", ["seaweedfs=4"]) / "weed"), "server"]
        command += [f"-{name}={value}" for name, value in options.items()]
        # One volume per bucket, so that no write waits for the master to allocate another.
        server_env = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        self._server = supervisor.ManagedProcess("seaweedfs", command, directory, server_env)
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3']}",
            "AWS_ACCESS_KEY_ID": "admin",
            "AWS_SECRET_ACCESS_KEY": secret_key,
        }
        self._has_started = False
        self.read_only_env = self.env | {"AWS_ACCESS_KEY_ID": "reader"}

    @property
    def process(self):
        return self._server.process

    def start(self):
        """Start the server. On the first start, wait until its bucket `media` accepts writes."""
        self._server.start()
        wait_until(lambda: ports.is_listening(self._ports["s3"]))
        httpx.post(f"http://127.0.0.1:{self._ports['filer']}/buckets/media/", trust_env=False)
        if not self._has_started:
            # The first write creates the volume. The master then delays the next one until its
            # 15 s warm-up ends, which must not happen during a request with a timeout.
            for _ in range(2):
                wait_until(self._is_writable)
        self._has_started = True

    def kill(self):
        send_signal([self.process], signal.SIGKILL)
        self.process.wait()

    def create_prefix_env(self):
        """Return the environment variables for media storage under a new, unique prefix."""
        return self.env | {"CLONESPOT_STORAGE_URL": f"s3://media/{uuid.uuid4().hex}"}

    def list_keys(self, env):
        """List the object keys under the prefix in `env`, relative to that prefix."""
        store = self.open_store(env["CLONESPOT_STORAGE_URL"])
        return [entry["path"] for entry in store.list().collect()]

    def open_store(self, url):
        config = {name.lower(): value for name, value in self.env.items()}
        return S3Store.from_url(url, config=config, client_options={"allow_http": True})

    def put_object(self, key, content):
        """Write to the bucket `media` with boto3, which accepts any `key` verbatim."""
        self._boto_client.put_object(Bucket="media", Key=key, Body=content)

    @cached_property
    def _boto_client(self):
        return boto3.client(
            "s3",
            endpoint_url=self.env["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"],
        )

    def _is_writable(self):
        with suppress(BaseError, OSError):  # a server that has just started has no volume yet
            return self.open_store("s3://media").put("ready", b"ready")
