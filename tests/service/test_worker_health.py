"""A worker that cannot do its work says why, and does not look healthy."""

import socket

import pytest

from clonespot.store import metrics
from tests.support.stack import run_clonespot, wait_until


def test_alive_file_stays_fresh_but_the_worker_is_not_counted_while_redis_is_down(
    cluster, tmp_path
):
    alive_file = tmp_path / "alive"
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        redis_url = f"redis://127.0.0.1:{closed_port.getsockname()[1]}/0"
        cluster.start("worker", "--alive-file", str(alive_file), concurrency=1, redis_url=redis_url)
        wait_until(alive_file.exists)
        alive_file.unlink()
        wait_until(alive_file.exists)
    with cluster.engine.begin() as db:
        assert set(metrics.count_workers(db).values()) == {0}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"all_proxy": "socks4://user:secret@127.0.0.1:1"}, "ALL_PROXY"),
        ({"CLONESPOT_SCREEN": "tests.support.fakes:load_broken_model"}, "no kernel image"),
    ],
)
def test_worker_exits_and_names_the_cause_if_a_child_cannot_start(
    cluster, tmp_path, variables, expected
):
    alive_file = tmp_path / "alive"
    process = run_clonespot("worker", "--alive-file", alive_file, env=cluster.env | variables)
    assert process.returncode == 2 and expected in process.stderr.splitlines()[-1]
    assert "secret@" not in process.stderr and not alive_file.exists()
