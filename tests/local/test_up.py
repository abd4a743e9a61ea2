import shutil
import signal
import socket
import stat
import subprocess
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
import redis
from celery import Celery
from dotenv import dotenv_values
from sqlalchemy.exc import OperationalError

from clonespot.errors import UserError
from clonespot.local import gpus, ports
from clonespot.local.install import install_servers
from clonespot.local.restore import restore_database
from clonespot.settings import Settings
from clonespot.store import database
from tests.support.images import FORGED_PNG
from tests.support.jobs import enqueue_job
from tests.support.stack import (
    LocalService,
    is_alive,
    list_process_tree,
    make_unique,
    run_clonespot,
    send_signal,
    wait_until,
)


def test_jobs_and_api_key_persist_across_sigint_and_sigkill(tmp_path, fake_env, barrier):
    with LocalService(tmp_path, fake_env) as up:
        first_env = (up.data_directory / "env").read_text()
        done = up.wait_for_job(up.submit_job(FORGED_PNG))
        processes = list_process_tree(up.process)
        send_signal([up.get_process("flower")], signal.SIGSTOP)
        assert up.stop(signal.SIGINT) == 0
        assert not any(map(is_alive, processes))

        up.start()  # now with the variables of its own `env` file set
        running, _ = barrier.submit_blocked_job(up)
        processes = list_process_tree(up.process)
        up.stop(signal.SIGKILL)
        barrier.release()

        up.start()
        assert not any(map(is_alive, processes))
        assert (up.data_directory / "env").read_text() == first_env
        assert up.wait_for_job(done) == done
        assert up.wait_for_job(running)["verdict"] == "forged"
        processes = list_process_tree(up.process)
    assert not any(map(is_alive, processes))


@pytest.fixture
def dump_path(up, tmp_path, finished_job):
    path = tmp_path / "clonespot.dump"
    pg_dump = [install_servers() / "pg_dump", "--format=custom", f"--file={path}"]
    subprocess.run([*pg_dump, up.env["CLONESPOT_DATABASE_URL"]], check=True)
    return path


@pytest.fixture
def finished_job(up):
    return up.wait_for_job(up.submit_job(make_unique(FORGED_PNG)))


def test_rejected_restore_changes_nothing(cluster, database_url, dump_path):
    cluster.create_key()
    dump_path.write_bytes(dump_path.read_bytes()[:-100])
    with pytest.raises(UserError, match="cannot restore"):
        restore_database(database_url, dump_path)
    with cluster.engine.begin() as db:
        enqueue_job(db)
    with pytest.raises(UserError, match="would replace existing jobs"):
        restore_database(database_url, dump_path)
    assert cluster.execute_sql("SELECT count(*) FROM api_keys, jobs") == [(1,)]


def test_backup_restores_into_a_new_up_whose_copy_uses_its_own_media(
    up, tmp_path, fake_env, dump_path, finished_job
):
    job, restored = finished_job, LocalService(tmp_path, fake_env | {"CLONESPOT_CONCURRENCY": "1"})
    shutil.copytree(up.data_directory / "media", restored.data_directory / "media")
    (restored.data_directory / "env").write_text("# ours\nCLONESPOT_THRESHOLD=0.97\n")
    restored.arguments += ["--restore", dump_path]
    with restored:
        assert restored.get_job(job) == job
        assert restored.http.get(job["overlay_url"]).is_success
        assert restored.wait_for_job(restored.submit_job(FORGED_PNG))["threshold"] == 0.97

    copy = LocalService(tmp_path / "copy", restored.env)  # with the original's `env` sourced
    copy.directory.mkdir()
    subprocess.run(["cp", "-a", restored.data_directory, copy.data_directory], check=True)
    original_media = set(restored.data_directory.glob("media/*/*/*"))
    with copy:
        assert copy.http.delete(f"/v1/jobs/{job['id']}").status_code == 204
        new_job = copy.submit_job(FORGED_PNG)
    assert set(restored.data_directory.glob("media/*/*/*")) == original_media
    copied_job_ids = {path.name for path in copy.data_directory.glob("media/*/*")}
    assert new_job["id"] in copied_job_ids and job["id"] not in copied_job_ids
    assert copy.env["CLONESPOT_DATABASE_URL"] != restored.env["CLONESPOT_DATABASE_URL"]
    assert (copy.data_directory / "env").read_text().startswith("# ours\n")


def test_up_prints_component_addresses_and_a_next_command(up):
    for expected in (up.env["CLONESPOT_URL"], f":{up.flower_port}", "Postgres", "Redis", "submit"):
        assert expected in up.output_path.read_text()


def test_env_file_is_private_and_complete(up):
    assert stat.S_IMODE((up.data_directory / "env").stat().st_mode) == 0o600
    names = "URL API_KEY DATABASE_URL REDIS_URL STORAGE_URL WEBHOOK_SECRET FLOWER_AUTH"
    names += " ALLOWED_URLS LEASE_SECONDS LOCALIZER SCREEN"  # from `fake_env`, without CONCURRENCY
    assert set(dotenv_values(up.data_directory / "env")) == {
        f"CLONESPOT_{name}" for name in names.split()
    }


def test_second_up_on_the_same_directory_is_rejected(up):
    result = run_clonespot(*up.arguments, env=up.env)
    assert result.returncode == 2
    assert "already running" in result.stderr
    assert up.wait_for_job(up.submit_job(FORGED_PNG))["status"] == "done"


@pytest.mark.parametrize("option", ["--port", "--flower-port"])
def test_port_in_use_is_named_in_the_error(tmp_path, fake_env, option):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run_clonespot(
            *LocalService(tmp_path, fake_env).arguments, option, port, env=fake_env
        )
    assert result.returncode == 2
    assert f"port {port}" in result.stderr and option in result.stderr


def test_up_uses_external_servers_from_the_settings(tmp_path, cluster):
    with LocalService(tmp_path, cluster.env) as up:
        assert up.wait_for_job(up.submit_job(FORGED_PNG))["verdict"] == "forged"
        assert len(up.process.children()) == 3
    assert cluster.execute_sql("SELECT verdict FROM jobs") == [("forged",)]


def test_up_exits_with_the_cause_when_a_model_cannot_be_loaded(tmp_path, cluster):
    env = cluster.env | {"CLONESPOT_LOCALIZER": "no-such-model"}
    result = run_clonespot(*LocalService(tmp_path, env).arguments, env=env)
    assert result.returncode == 2
    assert "no-such-model" in result.stderr


@pytest.mark.parametrize(
    ("usable_gpus", "device", "expected_devices"),
    [
        ([], "auto", [None]),
        (["cuda:0", "cuda:2"], "auto", ["cuda:0", "cuda:2"]),
        (["cuda:0", "cuda:1"], "cuda:1", [None]),
    ],
)
def test_each_usable_gpu_gets_a_worker_with_its_own_log(
    monkeypatch, tmp_path, usable_gpus, device, expected_devices
):
    monkeypatch.setattr(gpus, "list_gpus_to_pin", lambda: usable_gpus)

    workers = gpus.build_workers(Settings(device=device), tmp_path, {})

    assert [worker.env.get("CLONESPOT_DEVICE") for worker in workers] == expected_devices
    assert len({worker.log_path for worker in workers}) == len(expected_devices)


def test_killed_flower_is_restarted(up):
    up.get_process("flower").kill()
    name = f"worker-{up.get_process('worker').pid}@"
    assert wait_until(lambda: any(name in worker for worker in up.query_flower("/api/workers")))


def test_all_servers_bind_loopback_and_require_credentials(up):
    wait_until(lambda: ports.is_listening(up.flower_port))
    listening = {
        connection.laddr
        for process in up.process.children()
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert [address.ip for address in listening] == ["127.0.0.1"] * 4

    flower = f"http://127.0.0.1:{up.flower_port}"
    pages = [f"{flower}/{path}" for path in ("", "api/tasks", "metrics")]
    for url in (*pages, f"{up.env['CLONESPOT_URL']}/v1/jobs"):
        assert httpx.get(url, trust_env=False).status_code == 401
    port = urlsplit(up.env["CLONESPOT_REDIS_URL"]).port
    with (
        redis.Redis("127.0.0.1", port, retry=None) as anonymous_client,
        pytest.raises(redis.AuthenticationError),
    ):
        anonymous_client.ping()
    port = urlsplit(up.env["CLONESPOT_DATABASE_URL"]).port
    with pytest.raises(OperationalError, match="password"):
        database.create_engine(f"postgresql://clonespot@127.0.0.1:{port}/clonespot").connect()


def test_worker_rejects_non_json_messages(up):
    with Celery(broker=up.env["CLONESPOT_REDIS_URL"], set_as_current=False) as sender:
        sender.send_task("clonespot.screen", queue="screen", serializer="pickle")
    wait_until(
        lambda: "ContentDisallowed" in (up.data_directory / "logs" / "worker.log").read_text()
    )
    assert up.wait_for_job(up.submit_job(FORGED_PNG))["status"] == "done"


def test_secrets_do_not_leak_to_logs_command_lines_or_flower(tmp_path, fake_env):
    with LocalService(tmp_path, fake_env | {"CLONESPOT_LOG_LEVEL": "DEBUG"}) as up:
        up.wait_for_job(up.submit_job(FORGED_PNG))
        outputs = [str(wait_until(lambda: up.query_flower("/api/workers")))]
        outputs += [" ".join(process.cmdline()) for process in list_process_tree(up.process)]
        for name in ("redis", "postgres"):  # connection errors are the likeliest to log URLs
            up.get_process(name).kill()
        up.wait_for_job(
            wait_until(lambda: (response := up.post_job(FORGED_PNG)).is_success and response.json())
        )
    outputs += [log.read_text() for log in (up.output_path, *up.data_directory.glob("logs/*"))]
    secrets = [
        up.env["CLONESPOT_API_KEY"],
        up.env["CLONESPOT_WEBHOOK_SECRET"],
        up.env["CLONESPOT_FLOWER_AUTH"].partition(":")[2],
        urlsplit(up.env["CLONESPOT_DATABASE_URL"]).password,
        urlsplit(up.env["CLONESPOT_REDIS_URL"]).password,
    ]
    leaks = [
        line
        for line in "\n".join(outputs).splitlines()
        if any(secret in line for secret in secrets)
    ]
    assert leaks == []
