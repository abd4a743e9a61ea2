"""The real service in real processes, for tests and benchmarks."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from dotenv import dotenv_values
from sqlalchemy import text

from clonespot.local import ports, supervisor
from clonespot.local.install import install_servers
from clonespot.store import database, keys

ROOT = Path(__file__).parents[2]
FAKE_MODELS = {
    "CLONESPOT_SCREEN": "tests.support.fakes:ExactCopyModel",
    "CLONESPOT_LOCALIZER": "tests.support.fakes:ExactCopyModel",
    "PYTHONPATH": str(ROOT),
}
FAKE_BATCH_MODELS = dict.fromkeys(
    ["CLONESPOT_SCREEN", "CLONESPOT_LOCALIZER"], "tests.support.fakes:ExactCopyBatchModel"
)
FLOWER_CREDENTIALS = ("admin", "test-password")
TIMEOUT_SECONDS = 90  # only ends a test that would hang; a passing test stays far below it


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, psutil.NoSuchProcess, *database.CONNECTION_ERRORS):
            if value := condition():
                return value
        time.sleep(0.05)
    raise AssertionError(f"the condition is still false after {timeout} s")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def send_signal(processes, signal_number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)


def list_process_tree(process):
    return [process, *process.children(recursive=True)]


@contextmanager
def suspend_processes(processes):
    send_signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        send_signal(processes, signal.SIGCONT)


def build_environment(env):
    """Add `env` to os.environ, minus variables that could point at a developer's service."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("CLONESPOT_")
    }
    return inherited | env


def run_clonespot(*arguments, env):
    command = [sys.executable, "-m", "clonespot", *map(str, arguments)]
    return subprocess.run(
        command, env=build_environment(env), capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )


class ServiceClient:
    """A client of the API and the database that `self.env` names."""

    def __init__(self, directory, env):
        self.directory, self.env = directory, env
        self._engine = self._http = None

    @property
    def engine(self):
        url = self.env["CLONESPOT_DATABASE_URL"]
        self._engine = self._engine or database.create_engine(url, pool_pre_ping=True)
        return self._engine

    @property
    def http(self):
        self._http = self._http or httpx.Client(
            base_url=self.env["CLONESPOT_URL"],
            headers=build_auth_headers(self.env["CLONESPOT_API_KEY"]),
            timeout=TIMEOUT_SECONDS,
            trust_env=False,
        )
        return self._http

    def execute_sql(self, statement, **parameters):
        with self.engine.begin() as db:
            result = db.execute(text(statement), parameters)
            return result.all() if result.returns_rows else None

    def create_key(self, owner=None, role="submit"):
        with self.engine.begin() as db:
            return keys.create_key(db, owner or uuid.uuid4().hex, keys.Role(role))

    def post_job(self, content, headers=None, **fields):
        files = {"file": ("image", content)}
        return self.http.post("/v1/jobs", files=files, data=fields, headers=headers)

    def post_frames(self, frames, **fields):
        files = [("frame", ("frame", content)) for content in frames.values()]
        return self.http.post("/v1/jobs", files=files, data={"timestamp_ms": list(frames)} | fields)

    def get_job(self, job):
        return self.http.get(f"/v1/jobs/{job['id']}").json()

    def list_frames(self, job):
        return self.http.get(f"/v1/jobs/{job['id']}/frames?limit=1000").json()["items"]

    def submit_job(self, content, headers=None, **fields):
        response = self.post_job(content, headers, **fields)
        assert response.status_code == 202, response.text
        return response.json()

    def wait_for_job(self, job):
        def get_finished_job():
            current = self.http.get(f"/v1/jobs/{job['id']}", params={"wait": 5}).json()
            return current["status"] in ("done", "failed") and current

        return wait_until(get_finished_job)

    def wait_until_ready(self):
        wait_until(lambda: self.http.get("/readyz").is_success)

    def disconnect(self):
        if self._http:
            self._http.close()
        if self._engine:
            self._engine.dispose()
        self._engine = self._http = None


def submit_with_retries(service, content, key, **fields):
    """Retry with the same idempotency key until the response is 202, as a client would."""

    def try_submit():
        response = service.post_job(content, {"Idempotency-Key": str(key)}, **fields)
        assert response.status_code in (202, 503), response.text
        return response.is_success and response.json()

    return wait_until(try_submit)


def make_unique(content):
    """Append a trailer that decoders ignore, so that the file is not treated as a repost."""
    return content + uuid.uuid4().bytes


def build_auth_headers(key):
    return {"Authorization": f"Bearer {key}"}


async def open_long_poll(service, job):
    """Start a long poll on a raw socket: httpx's pool is slow with hundreds of connections."""
    url = service.http.base_url
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(
        f"GET /v1/jobs/{job['id']}?wait=60 HTTP/1.1\r\nHost: test\r\nConnection: close\r\n"
        f"Authorization: {service.http.headers['Authorization']}\r\n\r\n".encode()
    )
    return reader, writer


async def read_long_poll(reader, writer):
    response = await reader.read()
    writer.close()
    return json.loads(response.partition(b"\r\n\r\n")[2])


class LocalService(ServiceClient):
    """`clonespot up` with its own data directory and ports."""

    def __init__(self, directory, env):
        super().__init__(directory, env | {"XDG_STATE_HOME": str(directory / "state")})
        self.data_directory = directory / "data"
        self.output_path = directory / "output"
        self.port, self.flower_port = ports.find_free_port(), ports.find_free_port()
        self.arguments = ["up", "--data", self.data_directory, "--port", self.port]
        self.arguments += ["--flower-port", self.flower_port]

    def __enter__(self):
        install_servers()
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.disconnect()
        with self.output_path.open("w") as output:
            self.process = psutil.Popen(
                [sys.executable, "-m", "clonespot", *map(str, self.arguments)],
                env=build_environment(self.env),
                stdout=output,
                stderr=output,
            )
        wait_until(
            lambda: "Next" in self.output_path.read_text() or self.process.poll() is not None
        )
        assert self.process.poll() is None, self.output_path.read_text()
        self.env |= dotenv_values(self.data_directory / "env")

    def stop(self, signal_number=signal.SIGTERM):
        self.disconnect()
        send_signal([self.process], signal_number)
        return self.process.wait(TIMEOUT_SECONDS)

    def get_process(self, name):
        """Return the running process of postgres, redis, api, worker or flower."""

        def find_child():
            for child in filter(is_alive, self.process.children()):
                if child.name().startswith(name) or child.cmdline()[4:5] == [name]:
                    return child

        return wait_until(find_child)

    def query_flower(self, path):
        credentials = tuple(self.env["CLONESPOT_FLOWER_AUTH"].split(":"))
        url = f"http://127.0.0.1:{self.flower_port}{path}"
        return httpx.get(url, auth=credentials, trust_env=False).json()


class ServiceCluster(ServiceClient):
    """Components started individually, with their own database, broker and media directory."""

    def __init__(self, directory, env):
        super().__init__(directory, {"CLONESPOT_STORAGE_URL": str(directory / "media")} | env)
        self._components = []

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def start(self, *arguments, **settings):
        env = self.env | {
            f"CLONESPOT_{name.upper()}": str(value) for name, value in settings.items()
        }
        component = supervisor.ManagedProcess.for_clonespot_command(arguments, self.directory, env)
        home = tempfile.mkdtemp(dir=self.directory)  # components must not share files by accident
        component.env = env | {"HOME": home, "TMPDIR": home}
        with chdir(home):
            component.start()
        self._components.append(component)
        return component.process

    def start_api(self, **settings):
        port = ports.find_free_port()
        self.env["CLONESPOT_URL"] = f"http://127.0.0.1:{port}"
        self.env["CLONESPOT_API_KEY"] = self.create_key(role="moderate")
        process = self.start("api", "--port", str(port), **settings)
        self.wait_until_ready()
        return process

    def start_flower(self):
        """Return Flower's origin. Log in with `FLOWER_CREDENTIALS`."""
        port = ports.find_free_port()
        self.start("flower", "--port", str(port), flower_auth=":".join(FLOWER_CREDENTIALS))
        wait_until(lambda: ports.is_listening(port))
        return f"http://127.0.0.1:{port}"

    def stop(self):
        self.disconnect()
        running = [
            component.process for component in self._components if component.process.poll() is None
        ]
        send_signal(
            [member for process in running for member in list_process_tree(process)], signal.SIGKILL
        )
        for process in running:
            process.wait()


@contextmanager
def kill_component(up, name):
    """Kill a component, and keep `up` from restarting it until the block ends."""
    processes = list_process_tree(up.get_process(name))
    with suspend_processes([up.process]):
        send_signal(processes, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, processes)))
        yield


def suspend_component(up, name):
    return suspend_processes(list_process_tree(up.get_process(name)))
