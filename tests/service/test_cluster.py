"""Components that share nothing but Postgres, Redis and an S3 store."""

import io
import itertools
import os
import shutil
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import quote

import httpx
import numpy as np
import pytest
import trustme
from dotenv import dotenv_values
from sqlalchemy import text

from clonespot.local import ports, servers, supervisor
from clonespot.local.data_directory import DataDirectory
from clonespot.local.install import install_servers
from clonespot.media.errors import MediaError
from clonespot.media.sources import open_source, read_frame
from clonespot.media.timeline import FramePosition
from clonespot.migrations import migrate
from clonespot.queue.celery_app import create_celery
from clonespot.storage import s3 as s3_storage
from clonespot.store import database
from tests.support import images, videos
from tests.support.images import CLEAN_PNG, FORGED_PNG
from tests.support.stack import (
    FAKE_MODELS,
    FLOWER_CREDENTIALS,
    ServiceClient,
    ServiceCluster,
    kill_component,
    make_unique,
    run_clonespot,
    submit_with_retries,
    suspend_processes,
    wait_until,
)

NOISE = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)


def test_no_job_is_lost_while_workers_join_and_leave_under_load(cluster, s3):
    cluster.env |= s3.create_prefix_env()
    cluster.start_api()
    apis = [ServiceClient(cluster.directory, dict(cluster.env)), cluster]
    cluster.disconnect()
    cluster.start_api()
    stop_event = threading.Event()

    def submit_jobs():
        for index in itertools.takewhile(lambda _: not stop_event.is_set(), itertools.count()):
            yield submit_with_retries(
                apis[index % 2], make_unique(FORGED_PNG if index % 3 else CLEAN_PNG), index
            )
            time.sleep(0.1)

    def add_worker(queues, column):
        worker = cluster.start("worker", "--queues", queues, concurrency=1)
        labels = f"SELECT 1 FROM jobs WHERE {column} = ANY(:labels)"
        wait_until(
            lambda: cluster.execute_sql(
                labels, labels=[f"exact-copies@{c.pid}" for c in worker.children()]
            )
        )
        return worker

    with ThreadPoolExecutor() as pool:
        submitted = pool.submit(list, submit_jobs())
        try:
            screen_worker = add_worker("screen", "screen_model")
            localize_worker = add_worker("localize", "localizer_model")
            screen_worker.kill()
            localize_worker.terminate()
            add_worker("screen", "screen_model")
            add_worker("localize", "localizer_model")
        finally:
            stop_event.set()
    jobs = [apis[0].wait_for_job(job) for job in submitted.result()]
    assert [job["verdict"] for job in jobs] == [
        "forged" if n % 3 else "clean" for n in range(len(jobs))
    ]
    assert cluster.execute_sql("SELECT count(*) FROM frames") == [(len(jobs),)]
    assert (
        len({api.http.get(jobs[1]["overlay_url"]).raise_for_status().content for api in apis}) == 1
    )

    stored = f"{jobs[1]['id']}/0"
    assert stored in s3.list_keys(cluster.env)
    assert cluster.http.delete(f"/v1/jobs/{jobs[1]['id']}").status_code == 204
    assert stored not in s3.list_keys(cluster.env)
    apis[0].disconnect()


def test_s3_outage_returns_503_and_counts_no_retry(cluster, s3):
    cluster.env |= s3.create_prefix_env()
    cluster.start_api()
    job = submit_with_retries(
        cluster, videos.encode_video(videos.generate_frames(12, [(4, 8)])), "clip"
    )
    with suspend_processes([s3.process]):
        assert cluster.post_job(FORGED_PNG).json()["code"] == "storage_unavailable"
    s3.kill()
    cluster.start("worker", concurrency=1)
    for rejected in (cluster.post_job(FORGED_PNG), cluster.http.get("/readyz")):
        assert (rejected.status_code, "Retry-After" in rejected.headers) == (503, True)
    wait_until(lambda: "is unavailable" in cluster.read_log("worker"))
    assert cluster.execute_sql("SELECT crashes, lease_expirations FROM work") == [(0, 0)]
    s3.start()
    assert len(cluster.wait_for_job(job)["segments"]) == 1
    logs = cluster.read_log("worker") + cluster.read_log("api")
    assert s3.env["AWS_SECRET_ACCESS_KEY"] not in logs


@pytest.mark.parametrize("video", [False, True])
def test_s3_failure_during_a_read_is_not_reported_as_a_damaged_file(s3, monkeypatch, video):
    for name, value in s3.create_prefix_env().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(s3_storage, "BLOCK_BYTES", 2000)
    storage, job_id = s3_storage.S3Storage(os.environ["CLONESPOT_STORAGE_URL"]), uuid.uuid4()
    content = (
        videos.encode_video(videos.generate_frames(3), "matroska")
        if video
        else images.encode_image(NOISE)
    )

    def read_last_frame(source):
        times = source.read_timeline().timestamps_ms
        return read_frame(source, FramePosition(len(times) - 1, times[-1]), 10**6)

    wait_until(lambda: try_save(storage, job_id, content))
    expected = read_last_frame(open_source(io.BytesIO(content)))
    np.testing.assert_array_equal(read_last_frame(open_source(storage.open(job_id, 0))), expected)
    with pytest.raises(MediaError, match="missing from"):
        storage.open(job_id, 1)
    source = open_source(storage.open(job_id, 0))
    storage.delete(job_id)
    with pytest.raises(OSError, match="not found"):
        read_last_frame(source)


def try_save(storage, job_id, content):
    with suppress(OSError):  # a store that has just started has no volume yet
        return storage.save(job_id, 0, io.BytesIO(content)) is None


def test_worker_joins_a_running_up_with_only_its_env_file(up, tmp_path):
    other = ServiceCluster(tmp_path, dotenv_values(up.data_directory / "env") | FAKE_MODELS)
    try:
        worker = other.start("worker", concurrency=1)
        with kill_component(up, "worker"):
            label = up.wait_for_job(up.submit_job(make_unique(FORGED_PNG)))["models"]["localizer"]
        assert label.endswith(f"@{worker.children()[0].pid}")
    finally:
        other.stop()


def test_components_exit_on_an_unknown_schema_revision(cluster):
    running = cluster.start_api()
    cluster.execute_sql("UPDATE clonespot_version SET version_num = 'future'")
    assert running.wait(60) == 2 and "schema future" in cluster.read_log("api")
    cluster.execute_sql("DROP TABLE clonespot_version")
    rejected = run_clonespot("worker", env=cluster.env)
    assert (rejected.returncode, "clonespot migrate" in rejected.stderr) == (2, True)


def test_concurrent_migrations_succeed(up, database_url):
    engine = database.create_engine(database_url)
    with engine.begin() as db:
        db.execute(text("DROP SCHEMA public, moderation CASCADE; CREATE SCHEMA public"))
    engine.dispose()
    env = {"CLONESPOT_DATABASE_URL": database_url}
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: run_clonespot("migrate", env=env), range(2)))
    assert [run.returncode for run in runs] == [0, 0]


def test_restored_backup_keeps_finished_jobs_and_completes_queued_ones(cluster, up, tmp_path):
    done = up.wait_for_job(up.submit_job(make_unique(FORGED_PNG)))
    with kill_component(up, "worker"):
        queued = up.submit_job(make_unique(FORGED_PNG))
        dump = [install_servers() / "pg_dump", "--format=custom", up.env["CLONESPOT_DATABASE_URL"]]
        backup = subprocess.run(dump, capture_output=True, check=True).stdout
        shutil.copytree(up.data_directory / "media", tmp_path / "media")
    cluster.execute_sql("DROP SCHEMA public, moderation CASCADE; CREATE SCHEMA public")
    restore = [install_servers() / "pg_restore", "--no-owner", "--exit-on-error", "--dbname"]
    subprocess.run([*restore, cluster.env["CLONESPOT_DATABASE_URL"]], input=backup, check=True)
    cluster.start("worker", concurrency=1)
    cluster.start_api()
    assert cluster.get_job(done) == done and cluster.http.get(done["overlay_url"]).is_success
    assert cluster.wait_for_job(queued)["verdict"] == "forged"


def test_tls_connections_work_and_verify_the_certificate(fake_env, tmp_path):
    authority, directory = trustme.CA(), DataDirectory(tmp_path / "servers")
    root, pem = tmp_path / "root.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(root)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    pem.chmod(0o600)
    password = "p@ss/w:rd%"
    postgres_port, redis_port = ports.find_free_port(), ports.find_free_port()
    user_host = f"{quote(password, safe='')}@127.0.0.1"
    redis_url = f"rediss://default:{user_host}:{redis_port}"
    urls = {
        "CLONESPOT_DATABASE_URL": f"postgres://clonespot:{user_host}:{postgres_port}/clonespot"
        f"?sslmode=verify-full&channel_binding=require&sslrootcert={root}",
        "CLONESPOT_REDIS_URL": f"{redis_url}?ssl_ca_certs={root}",
    }
    cluster = ServiceCluster(tmp_path, fake_env | urls)
    server_supervisor = supervisor.Supervisor(tmp_path / "pids")
    with directory.lock(), ExitStack() as cleanup:
        cleanup.callback(server_supervisor.stop)
        cleanup.callback(cluster.stop)
        postgres, _ = servers.prepare_postgres(directory, postgres_port, password)
        postgres.command += ["--ssl=on", f"--ssl_cert_file={pem}", f"--ssl_key_file={pem}"]
        redis, _ = servers.prepare_redis(directory, 0, password)
        redis.command += ["--tls-port", str(redis_port), "--tls-auth-clients", "no"]
        redis.command += ["--tls-cert-file", str(pem), "--tls-key-file", str(pem)]
        server_supervisor.start(postgres, redis)
        server_supervisor.wait_until(lambda: database.is_reachable(cluster.engine), "Postgres")
        migrate(cluster.engine)
        cluster.start("worker", concurrency=1)
        cluster.start_api()
        assert cluster.wait_for_job(cluster.submit_job(FORGED_PNG))["verdict"] == "forged"
        url = f"{cluster.start_flower()}/api/queues/length"
        queues = httpx.get(url, auth=FLOWER_CREDENTIALS, trust_env=False).json()["active_queues"]
        assert [queue["name"] for queue in queues] == ["fetch", "screen", "localize"]

        with (
            create_celery(redis_url, publish_only=True).connection_for_write() as unverified,
            pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"),
        ):
            unverified.connect()
